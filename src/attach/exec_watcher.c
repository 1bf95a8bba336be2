/*
 * A held process spins in the kernel until it is seized, and once it has given up its CPU
 * it must be seized before it gets one back. So the watchers are real-time threads, in two groups
 * that are each tied to a CPU, and nothing between reading a request and seizing can block.
 *
 * The thread that seizes a process must do all the ptrace work on it. So a watcher stays with its
 * process, and each group has spares, since starting a thread can block.
 *
 * BPF's other requests, mostly forks and exits, go in order through one more thread.
 */
#include "attach/exec_watcher.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sched.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/threads.h"

#define GROUPS ARRAY_SIZE(((struct shared *)0)->watcher_cpus)
#define SPARES 4
#define WRITER_NEEDS_US 20
#define LONGEST_RUN_US 1000000
#define THREAD_STACK_BYTES (512 << 10)
#define GOT_ONE (-ECANCELED)

struct request_ring {
	pthread_mutex_t lock;
	struct ring_buffer *ring;
	struct attach_request latest;
};

struct watcher {
	struct attacher *attacher;
	struct attach_queue *queue;
	cpu_set_t cpus;
	struct request_ring execs, attach_requests;
	struct group {
		struct watcher *watcher;
		cpu_set_t cpu;
		int poller;
		int idle;
	} groups[GROUPS];
};

enum seizure {
	SEIZED,
	SEIZED_LATE,
	MISSED,
	MISSED_BUT_ATTACHED, /* only a stop, or the end of our thread, undoes that */
	FORBIDDEN,
};

/* Applies to this thread and those that it starts. Returns whether that was allowed. */
static bool set_real_time(bool real_time, const cpu_set_t *cpus)
{
	struct sched_param priority = { .sched_priority = real_time };
	bool allowed = !sched_setscheduler(0, real_time ? SCHED_FIFO : SCHED_OTHER, &priority);

	sched_setaffinity(0, sizeof(*cpus), cpus);
	return allowed;
}

static bool start_thread(void *(*run)(void *), void *context)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);

	int failure = thread_create(&thread, &attributes, run, context);

	pthread_attr_destroy(&attributes);
	return !failure;
}

static int take_one(void *context, void *data, size_t size)
{
	((struct request_ring *)context)->latest = *(const struct attach_request *)data;
	return GOT_ONE;
}

static bool ring_open(struct request_ring *queue, int map)
{
	*queue = (struct request_ring){ PTHREAD_MUTEX_INITIALIZER,
					ring_buffer__new(map, take_one, queue, NULL) };
	return queue->ring != NULL;
}

static struct attach_request ring_next(struct request_ring *queue, int poller)
{
	for (;;) {
		struct epoll_event event;

		epoll_wait(poller, &event, 1, -1);
		pthread_mutex_lock(&queue->lock);

		bool got = ring_buffer__consume(queue->ring) == GOT_ONE;
		struct attach_request request = queue->latest;

		pthread_mutex_unlock(&queue->lock);
		if (got)
			return request;
		/* We may have preempted the BPF program that is writing a request. */
		usleep(WRITER_NEEDS_US);
	}
}

static void *handle_attach_requests(void *context)
{
	struct watcher *watcher = context;
	struct native *native = watcher->attacher->native;

	for (;;) {
		struct attach_request request =
			ring_next(&watcher->attach_requests,
				  ring_buffer__epoll_fd(watcher->attach_requests.ring));

		if (request.type == REQUEST_FORK)
			native_forked(native, (pid_t)request.parent, (pid_t)request.pid);
		else if (request.type == REQUEST_EXIT)
			native_exited(native, (pid_t)request.pid);
		else
			attach_queue_add_request(watcher->queue, &request);
		attacher_count_request(watcher->attacher);
	}
	return NULL;
}

enum hold_action {
	KEEP_HOLD,
	END_HOLD
};

/* Returns whether the process has run none of its own code since it was held. */
static bool check_hold(const struct bpf_handles *bpf, const struct attach_request *request,
		       enum hold_action action)
{
	u64 arguments[] = { request->pid, request->exec_time, action };
	LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments, .ctx_size_in = sizeof(arguments));

	return bpf_prog_test_run_opts(bpf->check_hold, &run) >= 0 && run.retval;
}

/*
 * The hold is checked at each step: we may be delayed, and interrupting a program that has begun to
 * run could change the result of a system call.
 */
static enum seizure seize(const struct bpf_handles *bpf, const struct attach_request *request,
			  struct tracee *tracee)
{
	if (request->type == REQUEST_DEBUGGED)
		return FORBIDDEN;
	if (!check_hold(bpf, request, KEEP_HOLD))
		return MISSED;
	if (tracee_attach(tracee, (pid_t)(request->loader ? request->loader : request->pid)) < 0)
		return FORBIDDEN;
	if (!check_hold(bpf, request, KEEP_HOLD) || tracee_interrupt(tracee) < 0)
		return MISSED_BUT_ATTACHED;
	return check_hold(bpf, request, END_HOLD) ? SEIZED : SEIZED_LATE;
}

/* Returns false if the process is to be attached to as it runs. */
static bool handle_miss(struct watcher *watcher, const struct attach_request *request,
			enum seizure seizure)
{
	bool refused = seizure == FORBIDDEN && !request->loader &&
		       watcher->attacher->selection->scope == SCOPE_LAUNCH;

	if (refused)
		exec_attach_missed(watcher->attacher, request);
	check_hold(watcher->attacher->bpf, request, END_HOLD);
	return refused;
}

/* The same. */
static bool handle_hold(struct watcher *watcher, const struct attach_request *request,
			enum seizure seizure, struct tracee *tracee)
{
	bool done = seizure == SEIZED;

	if (seizure != SEIZED && seizure != SEIZED_LATE)
		return handle_miss(watcher, request, seizure);
	if (request->loader && (!done || !exec_attach_wants_library(watcher->attacher, request))) {
		tracee_release_at_first_stop(tracee);
		return done;
	}
	/* Handled late, this process's fork or an earlier exit of its pid would undo its probes. */
	attacher_wait_for_requests(watcher->attacher, request->earlier);
	if (tracee_start(tracee) < 0)
		return true;
	if (request->loader)
		done = exec_attach_library(watcher->attacher, request, tracee);
	else if (done)
		exec_attach(watcher->attacher, request, tracee);
	tracee_release(tracee, 0);
	return done;
}

static int count_idle(struct group *group, int change)
{
	return __atomic_add_fetch(&group->idle, change, __ATOMIC_RELAXED);
}

static void *watch_execs(void *context);

static bool add_thread(struct group *group)
{
	bool started = start_thread(watch_execs, group);

	count_idle(group, started);
	return started;
}

static void *watch_execs(void *context)
{
	struct group *group = context;
	struct watcher *watcher = group->watcher;

	for (;;) {
		struct attach_request request = ring_next(&watcher->execs, group->poller);
		struct tracee tracee;
		enum seizure seizure = seize(watcher->attacher->bpf, &request, &tracee);

		if (count_idle(group, -1) < SPARES)
			add_thread(group);
		set_real_time(false, &watcher->cpus);
		if (!handle_hold(watcher, &request, seizure, &tracee))
			attach_queue_add_request(watcher->queue, &request);
		if (seizure == MISSED_BUT_ATTACHED || count_idle(group, 0) >= 2 * SPARES)
			return NULL;
		set_real_time(true, &group->cpu);
		count_idle(group, 1);
	}
}

static bool open_group(struct watcher *watcher, struct group *group, int cpu)
{
	struct epoll_event event = { .events = EPOLLIN };

	*group = (struct group){ .watcher = watcher, .poller = epoll_create1(EPOLL_CLOEXEC) };
	watcher->attacher->bpf->shared->watcher_cpus[group - watcher->groups] = cpu;
	CPU_SET(cpu, &group->cpu);
	set_real_time(true, &group->cpu);

	bool started =
		!epoll_ctl(group->poller, EPOLL_CTL_ADD, watcher->attacher->bpf->execs, &event);

	for (int i = 0; started && i < SPARES; i++)
		started = add_thread(group);
	return started;
}

/*
 * Without real-time priority, the hold is renewed at page faults. That costs the command a little
 * at each one. If this fails, more execs are late, and the summary counts those.
 */
static void hold_at_page_faults(const struct attacher *attacher)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.config = PERF_COUNT_SW_PAGE_FAULTS,
					.sample_period = 1,
					.exclude_kernel = true,
					.inherit = true,
					.inherit_thread = attacher->selection->no_children };
	AUTO_CLOSE int event = uprobe_open_event(&attr, attacher->selection->pids.entries[0]);

	bpf_link_create(attacher->bpf->on_page_fault, event, BPF_PERF_EVENT, NULL);
}

int exec_watcher_start(struct attacher *attacher, struct attach_queue *queue)
{
	struct watcher *watcher = must_allocate(sizeof(*watcher));
	/* Processes of a cgroup or a host are never held. */
	int groups = attacher->selection->scope == SCOPE_WIDE ? 0 : (int)GROUPS;

	*watcher = (struct watcher){ .attacher = attacher, .queue = queue };
	/* This fails with more CPUs than a set holds. */
	if (sched_getaffinity(0, sizeof(watcher->cpus), &watcher->cpus) < 0)
		memset(&watcher->cpus, 0xff, sizeof(watcher->cpus));
	/* A bug that made a real-time thread spin would otherwise take a CPU from the host. */
	setrlimit(RLIMIT_RTTIME, &(struct rlimit){ LONGEST_RUN_US, LONGEST_RUN_US });
	if (!set_real_time(true, &watcher->cpus) && attacher->selection->scope == SCOPE_LAUNCH)
		hold_at_page_faults(attacher);

	bool started = ring_open(&watcher->execs, attacher->bpf->execs) &&
		       ring_open(&watcher->attach_requests, attacher->bpf->attach_requests) &&
		       start_thread(handle_attach_requests, watcher);

	for (int cpu = 0, count = 0; started && cpu < CPU_SETSIZE && count < groups; cpu++) {
		if (CPU_ISSET(cpu, &watcher->cpus))
			started = open_group(watcher, &watcher->groups[count++], cpu);
	}
	set_real_time(false, &watcher->cpus);
	return started ? 0 : -ENOMEM;
}
