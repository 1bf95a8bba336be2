/*
 * A uprobe goes on the instruction that each thread's call returns to, in this process alone. No
 * function of the interpreter would do: it may be inlined, and a call may be made with the GIL
 * held.
 */
#include "attach/awaited.h"

#include <bpf/bpf.h>
#include <fcntl.h>

#include "base/memory.h"
#include "base/system.h"
#include "base/threads.h"

/* A busy process is in system calls briefly too, and is best entered before it is announced. */
#define LEAST_BLOCKED_NS (50 * NS_PER_MS)

static u32 state_of(const struct bpf_handles *bpf, pid_t tid)
{
	u32 state = AWAIT_MISSED;

	bpf_map_lookup_elem(bpf->awaited_threads, &tid, &state);
	return state;
}

bool awaited_has(struct attacher *attacher, pid_t pid)
{
	struct awaited *awaited;

	pthread_mutex_lock(&attacher->awaited.lock);
	HASH_FIND(hh, attacher->awaited.by_pid, &pid, sizeof(pid), awaited);
	pthread_mutex_unlock(&attacher->awaited.lock);
	return awaited;
}

struct awaited *awaited_take(struct attacher *attacher, struct helper_command command)
{
	struct process_state state = { 0 };
	struct awaited *awaited;

	pthread_mutex_lock(&attacher->awaited.lock);
	HASH_FIND(hh, attacher->awaited.by_pid, &command.pid, sizeof(command.pid), awaited);
	if (awaited)
		HASH_DEL(attacher->awaited.by_pid, awaited);
	pthread_mutex_unlock(&attacher->awaited.lock);

	attacher_follows(attacher, command.pid, &state);
	if (awaited && awaited->exec_time != state.exec_time)
		awaited_free(attacher, TAKE_POINTER(awaited));
	if (!awaited) {
		awaited = must_allocate(sizeof(*awaited));
		*awaited =
			(struct awaited){ command, state.exec_time, .table = &attacher->awaited };
	}
	/* A thread that was stopped for a failed attempt has run on too. */
	for (size_t i = 0; awaited->announced && i < awaited->threads.count; i++)
		awaited->missed |=
			state_of(attacher->bpf, awaited->threads.entries[i]) >= AWAIT_STOPPED;
	return awaited;
}

void awaited_put_back(struct attacher *attacher, struct awaited *awaited)
{
	struct awaited *other; /* left by an attempt that timed out, and then finished */

	pthread_mutex_lock(&attacher->awaited.lock);
	HASH_REPLACE(hh, attacher->awaited.by_pid, command.pid, sizeof(pid_t), awaited, other);
	pthread_mutex_unlock(&attacher->awaited.lock);
	if (other)
		awaited_free(attacher, other);
}

static void release_threads(const struct attacher *attacher, struct awaited *awaited)
{
	for (size_t i = 0; i < awaited->threads.count; i++)
		bpf_map_delete_elem(attacher->bpf->awaited_threads, &awaited->threads.entries[i]);
	pids_clear(&awaited->threads);
}

/*
 * If SIGKILL comes while a probe is being closed, Linux 6.1 and 6.12 leave it in the process. The
 * release of a second event, which is ours alone, takes it out then.
 */
static void remove_probe(const struct return_probe *probe)
{
	int spare = uprobe_open_file(probe->file, probe->offset, 0, getpid());

	close(probe->link);
	close_fd(&spare);
	close(probe->file);
}

/* Removing a uprobe takes 60 ms under a host-wide kernel lock, so we remove one at a time. */
static void *remove_probes(void *context)
{
	AUTO_FREE struct awaited *awaited = context;

	for (size_t i = 0; i < awaited->probe_count; i++) {
		pthread_mutex_lock(&awaited->table->removing);
		remove_probe(&awaited->probes[i]);
		pthread_mutex_unlock(&awaited->table->removing);
	}
	return NULL;
}

void awaited_free(struct attacher *attacher, struct awaited *awaited)
{
	pthread_t thread;

	release_threads(attacher, awaited);
	if (awaited->probe_count && !thread_create(&thread, NULL, remove_probes, awaited))
		pthread_detach(thread);
	else
		remove_probes(awaited);
}

static bool has_probe(const struct awaited *awaited, u64 address)
{
	for (size_t i = 0; i < awaited->probe_count; i++) {
		if (awaited->probes[i].address == address)
			return true;
	}
	return false;
}

static void add_probe(struct awaited *awaited, const struct thread_choice *choice,
		      const struct thread_view *view)
{
	const struct process_view *process = choice->process;
	const struct mapping *code = mappings_find(&process->mappings, view->return_address);

	if (!code || !code->inode || has_probe(awaited, view->return_address) ||
	    awaited->probe_count == MAX_RETURN_PROBES)
		return;

	u64 offset = view->return_address - code->start + code->offset;
	AUTO_CLOSE int file = mapping_open(process->pid, code->start, code->end, O_PATH);
	AUTO_CLOSE int event =
		file < 0 ? file : uprobe_open_file(file, offset, 0, (pid_t)view->tid);

	if (event < 0)
		return;

	int link = bpf_link_create(choice->bpf->on_call_return, event, BPF_PERF_EVENT, NULL);

	if (link < 0)
		remove_probe(&(struct return_probe){ 0, offset, TAKE_FD(file), TAKE_FD(event) });
	else
		awaited->probes[awaited->probe_count++] =
			(struct return_probe){ view->return_address, offset, TAKE_FD(file), link };
}

static u64 cpu_time_of(pid_t pid)
{
	clockid_t clock;

	return clock_getcpuclockid(pid, &clock) ? 0 : clock_ns(clock);
}

static void watch_thread(struct awaited *awaited, const struct thread_choice *choice,
			 const struct thread_view *view)
{
	pid_t tid = (pid_t)view->tid;

	if (view->number != NOT_IN_CALL)
		add_probe(awaited, choice, view);
	if (state_of(choice->bpf, tid) < AWAIT_STOPPED)
		return;
	awaited->blocked_since = now_ns();
	awaited->cpu_time = cpu_time_of(choice->process->pid);
	bpf_map_update_elem(choice->bpf->awaited_threads, &tid, &(u32){ AWAIT_IN_CALL }, BPF_ANY);
	if (!pids_have(&awaited->threads, tid))
		pids_add(&awaited->threads, tid);
}

/* A thread may have moved on, or started another, while the probes were being set. */
static bool is_covered(const struct awaited *awaited, struct thread_choice *choice)
{
	const struct threads *threads = &choice->process->threads;
	size_t known = 0;

	thread_views_read(&choice->views);
	for (size_t i = 0; i < threads->count; i++) {
		const struct thread_status *thread = &threads->entries[i];
		const struct thread_view *view = thread_views_find(&choice->views, thread->tid);

		known += view != NULL;
		if (view && thread_choice_runs_python(choice, thread) &&
		    (view->number == NOT_IN_CALL || !has_probe(awaited, view->return_address) ||
		     state_of(choice->bpf, thread->tid) != AWAIT_IN_CALL))
			return false;
	}
	return known == choice->views.count;
}

/* A runnable thread is in a long call only if it has had a CPU for long. */
static bool has_settled(const struct awaited *awaited, pid_t pid, bool any_runnable)
{
	return now_ns() - awaited->blocked_since >= LEAST_BLOCKED_NS &&
	       (!any_runnable || cpu_time_of(pid) - awaited->cpu_time >= LEAST_BLOCKED_NS);
}

int awaited_watch(struct awaited *awaited, struct thread_choice *choice)
{
	const struct threads *threads = &choice->process->threads;
	bool any_runnable = false, any_unwatched = false;

	for (size_t i = 0; i < threads->count; i++) {
		const struct thread_status *thread = &threads->entries[i];
		const struct thread_view *view = thread_views_find(&choice->views, thread->tid);

		if (!view || !thread_choice_runs_python(choice, thread))
			continue;

		bool can_stop = thread_choice_can_stop(choice, thread, view);

		if (can_stop)
			watch_thread(awaited, choice, view);
		any_runnable |= can_stop && view->activity == THREAD_RUNNING;
		any_unwatched |= !can_stop || !has_probe(awaited, view->return_address);
	}

	bool settled = has_settled(awaited, choice->process->pid, any_runnable);

	if (is_covered(awaited, choice) && (awaited->announced || settled))
		return CONNECT_AWAITED;
	return any_unwatched && settled && !any_runnable ? CONNECT_UNWATCHED : CONNECT_BUSY;
}

void awaited_announce(struct attacher *attacher, struct awaited *awaited)
{
	if (!TAKE(awaited->announced, true))
		attacher_send(attacher, RECORD_AWAIT, awaited->command.pid, AWAITED_BEGAN);
}

void awaited_end(struct attacher *attacher, struct awaited *awaited)
{
	bool any_held = false;

	for (size_t i = 0; i < awaited->threads.count; i++) {
		u32 state = state_of(attacher->bpf, awaited->threads.entries[i]);

		any_held |= state != AWAIT_IN_CALL;
		awaited->missed |= state == AWAIT_MISSED;
	}
	/* If no thread was held, one has returned to Python without hitting a probe. */
	if (TAKE(awaited->announced, false))
		attacher_send(attacher, RECORD_AWAIT, awaited->command.pid,
			      awaited->missed || !any_held ? AWAITED_LATE : AWAITED_IN_TIME);
	release_threads(attacher, awaited);
}
