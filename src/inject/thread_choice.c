#include "inject/thread_choice.h"

#include <string.h>
#include <sys/syscall.h>

#include "inject/thread_stop.h"
#include "kernel/programs.h"

/* A busy thread is soon found between two calls, which is quicker than setting a uprobe. */
#define POLLING_NS (5 * NS_PER_MS)
#define POLL_US 100

/* How good a thread is to interrupt. The best comes last. */
enum rank {
	UNFIT,
	BLOCKED,
	IN_KERNEL, /* or just out of it */
	/* While the main thread is stopped, signals go to another, which may not wake it. */
	MAIN_THREAD,
	/* SIGCHLD is aimed at it. Under ptrace even an ignored one interrupts another thread. */
	PARENT,
	RUNNING,
	WAITING,
};

int thread_choice_open(struct thread_choice *choice, const struct bpf_handles *bpf,
		       const struct process_view *process, struct reader reader,
		       struct error *error)
{
	const struct threads *threads = &process->threads;

	*choice = (struct thread_choice){
		bpf, process, NO_THREAD_VIEWS, { &process->program, reader }, .sampler = -1
	};

	int result = programs_require(bpf->programs, PROGRAMS_INTERRUPT, error);

	if (result < 0)
		return result;
	stacks_find_threads(reader, program_runtime(&process->program), threads,
			    &choice->caller.pythons);
	/* The bridge will run on all threads, so we need to see the strictest one's filters. */
	for (size_t i = 0; i < threads->count; i++)
		choice->filters = MAX(choice->filters, threads->entries[i].seccomp_filters);
	result = thread_views_open(&choice->views, bpf, process->pid);
	if (result >= 0)
		return 0;
	return error_set(
		error, result,
		"BPF couldn't list its threads: %s. Boot Linux 6.1 or later, and check the limit on files",
		strerror(-result));
}

void thread_choice_close(struct thread_choice *choice)
{
	thread_views_close(&choice->views);
	python_threads_clear(&choice->caller.pythons);
	close_fd(&choice->sampler);
}

bool thread_choice_runs_python(const struct thread_choice *choice,
			       const struct thread_status *thread)
{
	return thread->tid == thread->pid || caller_python_state(&choice->caller, thread->tid);
}

bool thread_choice_can_stop(const struct thread_choice *choice, const struct thread_status *thread,
			    const struct thread_view *view)
{
	return view && view->stop_signal && !thread->shadow_stack &&
	       thread->seccomp_filters == choice->filters;
}

static enum rank rank_thread(const struct thread_choice *choice, const struct thread_status *thread,
			     const struct thread_view *view)
{
	if (!thread_choice_can_stop(choice, thread, view))
		return UNFIT;

	bool stoppable = thread_stop_is_possible(view, &choice->caller);

	/* Another runtime's thread may be on a tiny stack, but doesn't wait for a futex there. */
	if (!(stoppable && view->number == SYS_futex) && !thread_choice_runs_python(choice, thread))
		return UNFIT;
	if (!stoppable)
		return view->activity == THREAD_RUNNING ? IN_KERNEL : BLOCKED;
	if (thread->tid == thread->pid)
		return MAIN_THREAD;
	if (view->has_children)
		return PARENT;
	return view->activity == THREAD_RUNNING ? RUNNING : WAITING;
}

static enum rank find_best(struct thread_choice *choice, const struct thread_status **chosen)
{
	const struct threads *threads = &choice->process->threads;
	enum rank best = UNFIT;

	thread_views_read(&choice->views);
	for (size_t i = 0; i < threads->count && best != WAITING; i++) {
		const struct thread_status *thread = &threads->entries[i];
		enum rank rank =
			rank_thread(choice, thread, thread_views_find(&choice->views, thread->tid));

		if (rank > best) {
			best = rank;
			*chosen = thread;
		}
	}
	return best;
}

/* A CPU timer shows when a running thread is in user mode, and can stop it there. */
static void sample_if_running(struct thread_choice *choice, pid_t tid)
{
	if (thread_views_find(&choice->views, tid)->activity == THREAD_RUNNING &&
	    TAKE(choice->sampled, tid) != tid) {
		close_fd(&choice->sampler);
		choice->sampler = thread_stop_sample(choice->bpf, tid);
	}
}

int thread_choice_make(struct thread_choice *choice, const struct thread_status **chosen,
		       struct error *error)
{
	enum rank best;

	for (u64 until = 0; (best = find_best(choice, chosen)) > BLOCKED; usleep(POLL_US)) {
		sample_if_running(choice, (*chosen)->tid);
		until = until ? until : now_ns() + POLLING_NS;
		if (best > IN_KERNEL || now_ns() > until)
			break;
	}
	if (choice->views.count && choice->views.entries[0].activity == THREAD_FROZEN)
		return error_set(error, -EBUSY,
				 "it is frozen, so the bridge can't be loaded. Thaw its cgroup");
	if (best == UNFIT)
		return error_set(
			error, -EAGAIN,
			"none of its threads can be stopped without a risk to it: it is init, uses shadow stacks, or handles all of SIGURG, SIGWINCH and SIGCONT. Launch it under bpftrace-py");
	if (best <= IN_KERNEL)
		*chosen = NULL;
	return 0;
}
