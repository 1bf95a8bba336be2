/*
 * BPF says when a process maps an interpreter, but no event says when that has started, which the
 * bridge needs. So such an attach is retried after ever longer waits, for a few seconds.
 */
#include "attach/attach_queue.h"

#include <uthash.h>

#include "attach/attach.h"
#include "attach/awaited.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/threads.h"
#include "proc/stall.h"

#define FIRST_WAIT_NS NS_PER_MS
#define LONGEST_WAIT_NS (4 * NS_PER_S)
/* The recording waits for the processes that were there at the start, so they get less time. */
#define LONGEST_INITIAL_WAIT_NS (500 * NS_PER_MS)
/* A cgroup or a host is watched for long enough that an obstacle such as a debugger may go. */
#define FIRST_RETRY_NS (5 * NS_PER_S)
#define LONGEST_RETRY_NS (200 * NS_PER_S)
/* Awaited processes are polled too, since one may exit or return to Python past its probes. */
#define AWAITED_NS NS_PER_S
/* An attempt is given up when the process has blocked it at so many checks in a row. */
#define STALL_CHECK_NS (100 * NS_PER_MS)
#define STALL_CHECKS 10
/* A busy host, or a busy process, only delays an attach: for this long at most. */
#define PATIENCE_NS (30 * NS_PER_S)
#define LONGEST_BUSY_WAIT_NS (16 * NS_PER_MS)
#define URGENT_WAIT_US 10000 /* it runs at real-time priority, so must leave the CPU to others */
#define RELEASE_TRIES 3
#define RELEASE_NS (3 * NS_PER_S) /* for all processes together */
#define RESCAN_NS (250 * NS_PER_MS)
/* With conditions, a scan reads every process, so the pause is this many times its CPU time. */
#define RESCAN_PAUSE_FACTOR 5000
#define LEAST_RESCAN_PAUSE_NS (2 * NS_PER_S)

struct job {
	struct helper_command command; /* the key */
	bool initial;
	u64 due, wait;
	struct attach_cause cause;
	u64 retry;	/* the last delay after ATTACH_OBSTRUCTED, or 0 */
	u64 busy_since; /* the first of a run of ATTACH_BUSY, or 0 */
	bool awaited;	/* this job only polls an awaited process */
	UT_hash_handle hh;

	/* Only in a copy that is handed to a thread. */
	struct attach_queue *queue;
	enum attempt attempt;
};

struct attach_queue {
	struct attacher *attacher;
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t wake, attempt_ended;
	struct pids in_attempt;
	bool stopping;
	u32 urgent_threads; /* jobs running on threads of their own */
	u64 initial_until;  /* processes found before this count as initial */
	struct job *jobs;
	struct pids members; /* of the selection at the last scan, sorted */
};

static struct timespec time_after(u64 wait)
{
	u64 time = clock_ns(CLOCK_MONOTONIC) + wait;

	return (struct timespec){ (time_t)(time / NS_PER_S), (long)(time % NS_PER_S) };
}

/* Needs the lock. A job that is already scheduled keeps the sooner of the two times. */
static void schedule(struct attach_queue *queue, struct job wanted)
{
	struct job *job;

	HASH_FIND(hh, queue->jobs, &wanted.command, sizeof(wanted.command), job);
	if (!job) {
		job = must_allocate(sizeof(*job));
		*job = wanted;
		HASH_ADD(hh, queue->jobs, command, sizeof(job->command), job);
	}
	job->cause.exec_time = MAX(job->cause.exec_time, wanted.cause.exec_time);
	if (wanted.cause.library_time > job->cause.library_time) {
		job->cause.library = wanted.cause.library;
		job->cause.library_time = wanted.cause.library_time;
	}
	job->initial |= wanted.initial;
	job->busy_since = MAX(job->busy_since, wanted.busy_since);
	job->awaited &= wanted.awaited;
	job->retry = MIN(job->retry, wanted.retry);
	job->due = MIN(job->due, wanted.due);
	job->wait = MIN(job->wait, wanted.wait);
}

static void submit(struct attach_queue *queue, struct job job)
{
	pthread_mutex_lock(&queue->lock);
	schedule(queue, job);
	pthread_cond_signal(&queue->wake);
	pthread_mutex_unlock(&queue->lock);
}

static void submit_attach(struct attach_queue *queue, pid_t pid, struct attach_cause cause,
			  bool initial)
{
	/* A new process is often about to call exec, or to exit. */
	submit(queue, (struct job){ { HELPER_ATTACH, pid },
				    initial,
				    initial ? 0 : now_ns() + FIRST_WAIT_NS,
				    FIRST_WAIT_NS,
				    cause });
}

void attach_queue_add_command(struct attach_queue *queue, struct helper_command command)
{
	submit(queue, (struct job){ command, .wait = FIRST_WAIT_NS });
}

static void *work(void *context)
{
	AUTO_FREE struct job *job = context;

	return (void *)(long)attach_run(job->queue->attacher, job->command, &job->cause,
					job->attempt);
}

static bool join_unless_stalled(const struct attach_queue *queue, pid_t pid, pthread_t worker,
				void **result)
{
	u64 patient_until = now_ns() + PATIENCE_NS;

	for (int stalled = 0; stalled < STALL_CHECKS; stalled++) {
		struct timespec deadline = time_after(STALL_CHECK_NS);

		if (!pthread_clockjoin_np(worker, result, CLOCK_MONOTONIC, &deadline))
			return true;
		if (!__atomic_load_n(&queue->stopping, __ATOMIC_RELAXED) &&
		    now_ns() < patient_until && stall_is_contention(pid))
			stalled = 0;
	}
	return false;
}

/* Each attempt has its own thread, because neither ptrace nor a dead file server times out. */
static enum attach_result try(struct attach_queue *queue, const struct job *job,
			      enum attempt attempt)
{
	struct job *copy = must_allocate(sizeof(*copy));
	pthread_t worker;
	void *result;

	*copy = (struct job){ job->command, .cause = job->cause, .queue = queue,
			      .attempt = attempt };
	if (thread_create(&worker, NULL, work, copy))
		return (enum attach_result)(long)work(copy);
	if (join_unless_stalled(queue, job->command.pid, worker, &result))
		return (enum attach_result)(long)result;
	pthread_detach(worker);
	return attempt == ATTEMPT_ABANDONED ? ATTACH_DONE : try(queue, job, ATTEMPT_ABANDONED);
}

static void release(struct attach_queue *queue, pid_t pid)
{
	const struct job job = { { HELPER_RELEASE, pid } };

	for (int i = 0; i < RELEASE_TRIES && try(queue, &job, ATTEMPT_FIRST) == ATTACH_NOT_YET; i++)
		;
}

/* BPF reports no child that a process forked before it was followed. */
static void submit_children(struct attach_queue *queue, const struct job *job)
{
	CLEANUP(pids_clear) struct pids children = { 0 };
	struct process_state state;

	if (queue->attacher->selection->scope != SCOPE_WIDE ||
	    !attacher_follows(queue->attacher, job->command.pid, &state))
		return;
	procfs_children(job->command.pid, &children);
	for (size_t i = 0; i < children.count; i++)
		submit_attach(queue, children.entries[i], (struct attach_cause){ 0 }, job->initial);
}

static bool is_last(const struct job *job)
{
	return job->wait >= (job->initial ? LONGEST_INITIAL_WAIT_NS : LONGEST_WAIT_NS);
}

static enum attempt attempt_of(const struct job *job)
{
	if (job->busy_since && now_ns() - job->busy_since > PATIENCE_NS)
		return ATTEMPT_OVERDUE;
	return job->retry ? ATTEMPT_AGAIN : is_last(job) ? ATTEMPT_LAST : ATTEMPT_FIRST;
}

static bool is_settled(enum attach_result result)
{
	return result != ATTACH_NOT_YET && result != ATTACH_BUSY;
}

/* Needs the lock, and releases it meanwhile. Two attempts on one process would thwart each other.
 */
static enum attach_result try_in_turn(struct attach_queue *queue, const struct job *job)
{
	pid_t pid = job->command.pid;

	while (pids_have(&queue->in_attempt, pid))
		pthread_cond_wait(&queue->attempt_ended, &queue->lock);
	if (job->awaited && !awaited_has(queue->attacher, pid))
		return ATTACH_DONE;
	pids_add(&queue->in_attempt, pid);
	pthread_mutex_unlock(&queue->lock);

	enum attach_result result = try(queue, job, attempt_of(job));

	if (is_settled(result) && result != ATTACH_NO_PYTHON && !job->awaited &&
	    job->command.kind == HELPER_ATTACH)
		submit_children(queue, job);
	pthread_mutex_lock(&queue->lock);
	pids_remove(&queue->in_attempt, pid);
	pthread_cond_broadcast(&queue->attempt_ended);
	return result;
}

/* Needs the lock. */
static void schedule_retry(struct attach_queue *queue, struct job job, enum attach_result result)
{
	u64 now = now_ns();

	if (result == ATTACH_BUSY) {
		job.busy_since = job.busy_since ? job.busy_since : now;
		job.due =
			now + MIN(FIRST_WAIT_NS + (now - job.busy_since) / 2, LONGEST_BUSY_WAIT_NS);
		schedule(queue, job);
		return;
	}
	if (result == ATTACH_OBSTRUCTED && queue->attacher->selection->scope == SCOPE_WIDE &&
	    job.retry < LONGEST_RETRY_NS) {
		u64 retry = MAX(2 * job.retry, FIRST_RETRY_NS);

		schedule(queue, (struct job){ job.command, false, now_ns() + retry, LONGEST_WAIT_NS,
					      .retry = retry });
	}
	if (result == ATTACH_AWAITED)
		schedule(queue, (struct job){ job.command, false, now_ns() + AWAITED_NS,
					      FIRST_WAIT_NS, .awaited = true });
	if (is_settled(result) || is_last(&job))
		return;
	job.due = now + job.wait;
	job.busy_since = 0;
	job.wait *= 2;
	schedule(queue, job);
}

/* It retries by itself while the hold lasts, since the queue's thread may be busy for longer. */
static void *run_urgent(void *context)
{
	AUTO_FREE struct job *job = context;
	struct attach_queue *queue = job->queue;
	u64 until = now_ns() + LONGEST_AWAIT_NS;
	enum attach_result result;

	pthread_mutex_lock(&queue->lock);
	while ((result = try_in_turn(queue, job)) == ATTACH_BUSY && now_ns() < until &&
	       !queue->stopping) {
		pthread_mutex_unlock(&queue->lock);
		usleep(URGENT_WAIT_US);
		pthread_mutex_lock(&queue->lock);
	}
	schedule_retry(queue, *job, result);
	queue->urgent_threads--;
	pthread_cond_broadcast(&queue->wake);
	pthread_mutex_unlock(&queue->lock);
	return NULL;
}

/*
 * An awaited process spins until it is seized, and many may wake at once. So each gets a thread,
 * which inherits the caller's real-time priority.
 */
static bool start_urgent(struct attach_queue *queue, pid_t pid)
{
	struct job *job = must_allocate(sizeof(*job));
	pthread_t thread;

	*job = (struct job){ { HELPER_ATTACH, pid }, .wait = FIRST_WAIT_NS, .queue = queue };
	pthread_mutex_lock(&queue->lock);

	bool started = !queue->stopping && !thread_create(&thread, NULL, run_urgent, job);

	queue->urgent_threads += started;
	pthread_mutex_unlock(&queue->lock);
	if (started)
		pthread_detach(thread);
	else
		free(job);
	return started;
}

void attach_queue_add_request(struct attach_queue *queue, const struct attach_request *request)
{
	pid_t pid = (pid_t)request->pid;
	struct attach_cause cause = { request->exec_time, library_of(request),
				      request->loader ? now_ns() : 0 };

	if (!request->exec_time && awaited_has(queue->attacher, pid) && start_urgent(queue, pid))
		return;
	/* A child forked while we enter its parent must be attached before RECORD_READY. */
	submit_attach(queue, pid, cause,
		      now_ns() < __atomic_load_n(&queue->initial_until, __ATOMIC_RELAXED));
}

static int compare_pids(const void *a, const void *b)
{
	return COMPARE(*(const pid_t *)a, *(const pid_t *)b);
}

static bool is_among(const struct pids *sorted, pid_t pid)
{
	return sorted->count &&
	       bsearch(&pid, sorted->entries, sorted->count, sizeof(pid), compare_pids);
}

/* Finds what BPF doesn't report: changes of cgroup, user or name. Returns the next scan's time. */
static u64 scan(struct attach_queue *queue, bool initial)
{
	u64 began = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	struct attacher *attacher = queue->attacher;
	CLEANUP(pids_clear) struct pids followed = { 0 };
	CLEANUP(pids_clear) struct pids before = queue->members;

	queue->members = (struct pids){ 0 };
	selection_members(attacher->selection, attacher->bpf, &queue->members);
	SORT(queue->members.entries, queue->members.count, compare_pids);
	for (size_t i = 0; i < queue->members.count; i++) {
		if (!is_among(&before, queue->members.entries[i]))
			submit_attach(queue, queue->members.entries[i], (struct attach_cause){ 0 },
				      initial);
	}

	selection_map_keys(attacher->bpf->processes, &followed);
	for (size_t i = 0; i < followed.count; i++) {
		pid_t pid = followed.entries[i];

		if (is_among(&queue->members, pid) || selection_keeps(attacher->selection, pid))
			continue;
		release(queue, pid);
		attach_forget(attacher, pid);
	}
	if (attacher->selection->scope == SCOPE_WIDE && attacher->selection->conditions.count)
		return now_ns() +
		       MAX((clock_ns(CLOCK_THREAD_CPUTIME_ID) - began) * RESCAN_PAUSE_FACTOR,
			   LEAST_RESCAN_PAUSE_NS);
	return attacher->selection->cgroup.folder ? now_ns() + RESCAN_NS : ~0ULL;
}

static struct job *soonest_job(const struct attach_queue *queue, bool *any_initial)
{
	struct job *soonest = queue->jobs;

	*any_initial = false;
	for (struct job *job = queue->jobs; job; job = job->hh.next) {
		*any_initial |= job->initial;
		if (job->due < soonest->due)
			soonest = job;
	}
	return soonest;
}

static void *run(void *context)
{
	struct attach_queue *queue = context;
	struct attacher *attacher = queue->attacher;
	bool ready = attacher->selection->scope == SCOPE_LAUNCH, any_initial;
	u64 next_scan = ready ? ~0ULL : scan(queue, true);

	pthread_mutex_lock(&queue->lock);
	while (!queue->stopping) {
		struct job *job = soonest_job(queue, &any_initial);
		u64 now = now_ns(), next = MIN(job ? job->due : ~0ULL, next_scan);

		if (!any_initial && !TAKE(ready, true)) {
			__atomic_store_n(&queue->initial_until, 0, __ATOMIC_RELAXED);
			attacher_send(attacher, RECORD_READY, 0, 0);
		}
		if (now >= next_scan) {
			pthread_mutex_unlock(&queue->lock);
			next_scan = scan(queue, false);
			pthread_mutex_lock(&queue->lock);
		} else if (job && now >= job->due) {
			struct job due = *job;

			HASH_DEL(queue->jobs, job);
			free(job);
			schedule_retry(queue, due, try_in_turn(queue, &due));
		} else {
			struct timespec until = time_after(MIN(next - now, 3600 * NS_PER_S));

			if (!any_initial && !queue->urgent_threads)
				stop_links_close(&attacher->stop_links);
			pthread_cond_clockwait(&queue->wake, &queue->lock, CLOCK_MONOTONIC, &until);
		}
	}
	while (queue->urgent_threads)
		pthread_cond_wait(&queue->wake, &queue->lock);
	pthread_mutex_unlock(&queue->lock);
	return NULL;
}

struct attach_queue *attach_queue_start(struct attacher *attacher)
{
	AUTO_FREE struct attach_queue *queue = must_allocate(sizeof(*queue));

	*queue = (struct attach_queue){ .attacher = attacher,
					.lock = PTHREAD_MUTEX_INITIALIZER,
					.wake = PTHREAD_COND_INITIALIZER,
					.attempt_ended = PTHREAD_COND_INITIALIZER };
	if (attacher->selection->scope != SCOPE_LAUNCH)
		queue->initial_until = now_ns() + LONGEST_INITIAL_WAIT_NS;
	return thread_create(&queue->thread, NULL, run, queue) ? NULL : TAKE_POINTER(queue);
}

void attach_queue_stop(struct attach_queue *queue)
{
	if (!queue)
		return;
	pthread_mutex_lock(&queue->lock);
	queue->stopping = true;
	pthread_cond_signal(&queue->wake);
	pthread_mutex_unlock(&queue->lock);
	pthread_join(queue->thread, NULL);
}

void attach_queue_release_all(struct attach_queue *queue)
{
	CLEANUP(pids_clear) struct pids followed = { 0 };
	u64 until = now_ns() + RELEASE_NS;

	selection_map_keys(queue->attacher->bpf->processes, &followed);
	for (size_t i = 0; i < followed.count && now_ns() < until; i++)
		release(queue, followed.entries[i]);
}
