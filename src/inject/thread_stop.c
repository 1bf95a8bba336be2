/*
 * Between checking a thread and PTRACE_INTERRUPT, it could leave its wait and begin a transfer. So
 * the deciding check comes after it is seized, with a stop request in place. From then on it stops
 * itself as it leaves any call, and the interrupt finds it either in the same wait or stopped.
 */
#include "inject/thread_stop.h"

#include <bpf/bpf.h>
#include <sched.h>
#include <signal.h>

#include "base/cleanup.h"
#include "base/system.h"

#define SAMPLE_NS 250000
#define FIRST_POLL_US 50
#define LATER_POLL_US 400
/* A thread in user mode may have to wait for a CPU. */
#define LONGEST_WAIT_NS (200 * NS_PER_MS)
/* While it is seized, a signal that it ignores would interrupt its call. */
#define LONGEST_CALL_NS (NS_PER_MS / 2)

void stop_links_close(struct stop_links *links)
{
	pthread_mutex_lock(&links->lock);
	close_fd(&links->call_exit);
	close_fd(&links->timer_cancel);
	pthread_mutex_unlock(&links->lock);
}

/* Returns a descriptor of our own, since the shared one may be closed at any time. */
static int share_link(struct stop_links *links, int *link, const char *tracepoint, int program)
{
	pthread_mutex_lock(&links->lock);
	if (*link < 0)
		*link = bpf_raw_tracepoint_open(tracepoint, program);

	int own = *link < 0 ? -1 : dup(*link);

	pthread_mutex_unlock(&links->lock);
	return own;
}

int thread_stop_sample(const struct bpf_handles *bpf, pid_t tid)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.config = PERF_COUNT_SW_CPU_CLOCK,
					.sample_period = SAMPLE_NS,
					.exclude_kernel = true };
	AUTO_CLOSE int event = uprobe_open_event(&attr, tid);

	return event < 0 ? event :
			   bpf_link_create(bpf->on_user_sample, event, BPF_PERF_EVENT, NULL);
}

static bool is_in_safe_wait(const struct thread_view *view, const struct caller *caller)
{
	return view->activity == THREAD_SLEEPING && view->stop_signal && is_safe_wait(view, caller);
}

bool thread_stop_is_possible(const struct thread_view *view, const struct caller *caller)
{
	return is_in_safe_wait(view, caller) || (view->activity == THREAD_RUNNING &&
						 view->stop_signal && view->number == NOT_IN_CALL);
}

/* Such a thread stops itself as soon as it has a CPU, before it can make another call. */
static bool is_held(const struct thread_stop *stop)
{
	u32 state = AWAIT_MISSED;

	bpf_map_lookup_elem(stop->bpf->awaited_threads, &stop->tracee.pid, &state);
	return state == AWAIT_HELD;
}

/* Returns whether it has stopped or is about to. `wait` is set if we interrupted one. */
static bool watch_until_stopped(struct thread_stop *stop, struct thread_view *wait)
{
	pid_t tid = stop->tracee.pid;
	u64 start = now_ns(), last_in_user_mode = start;

	/* Drop any real-time priority: the tracee now needs a CPU more than we do. */
	sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 });
	for (u32 interval = FIRST_POLL_US; !tracee_has_stopped(&stop->tracee);
	     interval = MIN(2 * interval, LATER_POLL_US)) {
		thread_views_read(stop->views);

		const struct thread_view *view = thread_views_find(stop->views, tid);
		u64 now = now_ns();

		if (view && is_in_safe_wait(view, stop->caller)) {
			*wait = *view;
			return tracee_interrupt(&stop->tracee) >= 0;
		}
		if (is_held(stop))
			start = now;
		if (view && view->number == NOT_IN_CALL)
			last_in_user_mode = now;
		if (!view || now - start > LONGEST_WAIT_NS ||
		    now - last_in_user_mode > LONGEST_CALL_NS ||
		    (view->number != NOT_IN_CALL && view->activity == THREAD_SLEEPING))
			return tracee_has_stopped(&stop->tracee);
		usleep(interval);
	}
	return true;
}

static void classify_stop(struct thread_stop *stop, int code)
{
	stop->is_foreign = code != TRACEE_INTERRUPTED && code != (int)stop->request.signal;
	stop->foreign_signal = stop->is_foreign && !(code >> 8) ? code : 0;
}

int thread_stop(struct thread_stop *stop, pid_t tid)
{
	const struct bpf_handles *bpf = stop->bpf;
	AUTO_CLOSE int call_exit =
		share_link(stop->links, &stop->links->call_exit, "sys_exit", bpf->on_call_exit);
	AUTO_CLOSE int timer_cancel = share_link(stop->links, &stop->links->timer_cancel,
						 "hrtimer_cancel", bpf->on_timer_cancel);
	struct thread_view wait = { .number = NOT_IN_CALL };

	stop->request = (struct stop_request){ 0 };
	if (call_exit < 0 || timer_cancel < 0 ||
	    bpf_map_update_elem(bpf->stop_requests, &tid, &stop->request, BPF_ANY) < 0)
		return -ENOTSUP;

	/* Making the links takes long enough for the thread to have moved on. */
	thread_views_read(stop->views);

	const struct thread_view *view = thread_views_find(stop->views, tid);
	int code = view && thread_stop_is_possible(view, stop->caller) ?
			   tracee_attach(&stop->tracee, tid) :
			   -EAGAIN;

	if (code >= 0)
		code = watch_until_stopped(stop, &wait) ? tracee_wait(&stop->tracee) : -EAGAIN;
	bpf_map_lookup_and_delete_elem(bpf->stop_requests, &tid, &stop->request);
	if (code == -EAGAIN && stop->request.signal)
		code = tracee_wait(&stop->tracee);
	if (code < 0)
		return code;
	if (!stop->request.call.tid)
		stop->request.call = wait;
	classify_stop(stop, code);
	return 0;
}

/* Our other signals are ignored on delivery, but a blocked SIGCONT would stay pending. */
void thread_stop_discard_signal(struct thread_stop *stop)
{
	pid_t tid = stop->tracee.pid;
	u64 mask = 0, bit = 1ULL << (SIGCONT - 1);

	ptrace(PTRACE_GETSIGMASK, tid, sizeof(mask), &mask);
	if (stop->request.signal != SIGCONT || !(mask & bit) ||
	    !(proc_status(tid, "SigPnd", 16) & bit))
		return;

	int code;

	ptrace(PTRACE_SETSIGMASK, tid, sizeof(mask), &(u64){ mask & ~bit });
	do {
		ptrace(PTRACE_CONT, tid, 0, 0);
		code = tracee_wait(&stop->tracee);
	} while (code == TRACEE_INTERRUPTED);
	ptrace(PTRACE_SETSIGMASK, tid, sizeof(mask), &mask);
	classify_stop(stop, MAX(code, 0));
}
