#include "kernel/host_links.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/threads.h"

#define POLL_US 500000
/* One poll can miss a process that forks and exits meanwhile, or is about to be reported. */
#define IDLE_POLLS 3

static bool any_is_traced(int processes)
{
	struct process_state state;
	u32 pid;

	for (u32 *last = NULL; bpf_map_get_next_key(processes, last, &pid) >= 0; last = &pid) {
		if (bpf_map_lookup_elem(processes, &pid, &state) >= 0 && state.source)
			return true;
	}
	return false;
}

static void *detach_when_idle(void *context)
{
	struct host_links *links = context;

	for (bool attached = true; attached;) {
		usleep(POLL_US);

		bool needed = any_is_traced(links->bpf->processes);

		pthread_mutex_lock(&links->lock);
		links->idle_polls = needed ? 0 : links->idle_polls + 1;
		attached = links->watched = links->idle_polls < IDLE_POLLS;
		if (!attached) {
			close_fd(&links->switches);
			close_fd(&links->wakeups);
		}
		while (!attached && links->timer_count)
			close(links->timers[--links->timer_count]);
		pthread_mutex_unlock(&links->lock);
	}
	return NULL;
}

static void start_timers(struct host_links *links)
{
	struct perf_event_attr attr = { PERF_TYPE_SOFTWARE, sizeof(attr), PERF_COUNT_SW_CPU_CLOCK,
					.sample_period = links->sample_period,
					.exclude_idle = true };

	for (int cpu = 0; cpu < libbpf_num_possible_cpus(); cpu++) {
		AUTO_CLOSE int event =
			(int)syscall(SYS_perf_event_open, &attr, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);
		int link = event < 0 ? -errno :
				       bpf_link_create(links->bpf->on_tick, event, BPF_PERF_EVENT,
						       NULL);

		if (link >= 0) {
			GROW(links->timers, links->timer_capacity, links->timer_count + 1);
			links->timers[links->timer_count++] = link;
		} else if (link != -ENODEV) { /* which is for a CPU that is offline */
			links->bpf->shared->timers_refused = -link;
		}
	}
}

void host_links_need(struct host_links *links, bool timers)
{
	const struct bpf_handles *bpf = links->bpf;
	pthread_t thread;

	pthread_mutex_lock(&links->lock);
	links->idle_polls = 0;
	if (links->switches < 0 && bpf->on_switch >= 0) {
		links->switches = bpf_raw_tracepoint_open(NULL, bpf->on_switch);
		bpf->shared->switches_refused |= links->switches < 0;
	}
	if (links->wakeups < 0 && bpf->on_wakeup >= 0) {
		links->wakeups = bpf_raw_tracepoint_open(NULL, bpf->on_wakeup);
		bpf->shared->switches_refused |= links->wakeups < 0;
	}
	if (timers && !links->timer_count)
		start_timers(links);
	/* Without the thread, they stay until the capture ends. */
	if (!links->watched && (links->switches >= 0 || links->timer_count)) {
		links->watched = !thread_create(&thread, NULL, detach_when_idle, links);
		if (links->watched)
			pthread_detach(thread);
	}
	pthread_mutex_unlock(&links->lock);
}
