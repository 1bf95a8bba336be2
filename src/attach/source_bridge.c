/*
 * To enter a running process, one interrupted thread maps the bridge and swaps two pointers: the
 * frame evaluation hook and sys.audit(). It calls nothing of libc's or Python's, so the locks that
 * it holds don't matter, and no other thread is stopped. All that can be worked out beforehand is,
 * to keep the pause short.
 */
#include "attach/source_bridge.h"

#include <bpf/bpf.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>

#include "attach/awaited.h"
#include "base/threads.h"
#include "cpython/opt_out.h"
#include "cpython/sys_audit.h"
#include "inject/bridge_load.h"
#include "inject/thread_interrupt.h"
#include "inject/trigger.h"

/* One attempt to make a running process call the bridge. */
struct injection {
	struct target *target;
	enum {
		TO_CONNECT,
		TO_WAKE,
		TO_RELEASE
	} purpose;
	struct error *error;
	struct mapped_bridge bridge;
	struct bridge_setup setup;
	struct interrupted_thread thread;
	struct trigger trigger;
};

int bridge_source_start(struct attacher *attacher, struct error *error)
{
	attacher->loans.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	attacher->bridge =
		(struct bridge_image){ .event = -1,
				       .link = -1,
				       .filter = attacher->options->filter,
				       .min_duration = attacher->options->min_duration,
				       .cycle_counter = attacher->options->cycle_counter,
				       .follow_forks = !attacher->selection->no_children };

	int result = bridge_image_create(&attacher->bridge, error);

	return result < 0 ? result : bridge_image_arm(&attacher->bridge, attacher->bpf, error);
}

/* A thread that is stuck on a dead file server would keep these open past the helper's exit. */
void bridge_source_stop(struct attacher *attacher)
{
	pid_t any;

	if (attacher->bridge.link >= 0 &&
	    !bpf_map_get_next_key(attacher->bpf->processes, NULL, &any))
		bridge_image_disarm_again_at_exit(&attacher->bridge);
	close_fd(&attacher->bridge.link);
	close_fd(&attacher->bridge.event);
}

static int check_thread(const struct thread_status *thread, struct error *error)
{
	char name[32];

	if (thread->tracer) {
		procfs_name(thread->tracer, name, sizeof(name));
		return error_set(
			error, !name[0] || !strcmp(name, HELPER_NAME) ? CONNECT_BUSY : -EBUSY,
			"it is under a debugger (%s, pid %d), so the bridge can't be loaded. Detach that first",
			name, thread->tracer);
	}
	if (thread->state == 'T')
		return error_set(
			error, -EBUSY,
			"it is stopped, so the bridge can't be loaded. Continue it with kill -CONT %d",
			thread->pid);
	if (thread->seccomp_mode == 1)
		return error_set(
			error, -EPERM,
			"it is in seccomp's strict mode, which would kill it for loading the bridge. Use a Python with native probes");
	return thread->seccomp_filters && prctl(PR_GET_SECCOMP) > 0 ?
		       bridge_explain_unreadable_seccomp(error) :
		       0;
}

/* Whether it is safe to enter the process now. */
static int check_state(const struct process_view *process, struct error *error)
{
	const struct layout *layout = &process->python->layout;
	struct reader reader = { layout, process->memory };
	u64 runtime = program_runtime(&process->program);
	int result = 0;

	if (!layout->runtime_interpreters || (layout->minor >= 11 && !layout->interp_eval_frame))
		return error_set(
			error, -ENOTSUP,
			"this build's internals aren't laid out in a way that is known, so it can't be entered safely. Launch it under bpftrace-py");
	for (size_t i = 0; i < process->threads.count && !result; i++)
		result = check_thread(&process->threads.entries[i], error);
	if (result)
		return result;
	if (read_word(reader, runtime + layout->runtime_finalizing))
		return error_set(
			error, -ESHUTDOWN,
			"its interpreter is shutting down, so it can't be entered. Attach earlier, or launch it under bpftrace-py");
	if (!read_int(reader, runtime + layout->runtime_initialized))
		return error_set(error, -EAGAIN,
				 "its interpreter hasn't started. Attach once it runs Python code");
	return 0;
}

static int check_process(struct target *target, struct error *error)
{
	/* The state first: the opt-out is certain only once the interpreter has started. */
	int state = check_state(&target->process, error);

	return opt_out_check(&target->process, error) < 0 ? -EPERM : state;
}

int bridge_source_check(struct target *target, struct error *error)
{
	int result = check_process(target, error);

	return MIN(result, 0);
}

int bridge_source_connect_at_exec(struct target *target, struct error *error)
{
	return bridge_load(&target->attacher->bridge, target->tracee, &target->process, error);
}

/* Reads the trigger first, because the bridge answers the offer before it clears the trigger. */
static bool is_done(struct injection *injection)
{
	bool triggered = trigger_is_set(&injection->trigger);
	int state = bridge_choose_port(&injection->bridge);

	if (injection->purpose == TO_RELEASE)
		return triggered || !bridge_is_dormant(&injection->bridge);
	if (injection->purpose == TO_WAKE)
		return triggered || !bridge_wake_is_pending(&injection->bridge);
	return state == OFFER_TAKEN || state == OFFER_REFUSED || (state == OFFER_MADE && triggered);
}

static int explain_busy(struct error *error)
{
	return error_set(error, CONNECT_BUSY,
			 "it was never still for long enough, or got no CPU. Try again");
}

/* After an exec, every address that we have is wrong. */
static bool is_unchanged(const struct target *target, const struct thread_status *before)
{
	struct thread_status status;
	struct process_state now;

	return attacher_follows(target->attacher, target->pid, &now) &&
	       now.exec_time == target->state.exec_time && now.reported == target->state.reported &&
	       procfs_thread(before->tid, &status) >= 0 && status.pid == target->pid &&
	       status.seccomp_filters == before->seccomp_filters;
}

static void note_loan(const struct target *target, const struct lent_descriptors *lent)
{
	struct loans *loans = &target->attacher->loans;

	pthread_mutex_lock(&loans->lock);
	loans->latest[loans->next++ % MAX_LOANS] =
		(struct loan){ target->state.exec_time, target->pid, *lent };
	pthread_mutex_unlock(&loans->lock);
}

/* It may have been forked while its parent, or one before that, was being entered. */
static void reclaim_loans(const struct target *target, struct remote *remote)
{
	struct loans *loans = &target->attacher->loans;

	for (size_t i = 0; i < MAX_LOANS; i++) {
		pthread_mutex_lock(&loans->lock);

		struct loan loan = loans->latest[i];

		pthread_mutex_unlock(&loans->lock);
		if (loan.pid && loan.pid != target->pid &&
		    loan.exec_time == target->state.exec_time)
			descriptors_reclaim(remote, target->pid, &loan.lent);
	}
}

static int make_offer(struct injection *injection)
{
	struct target *target = injection->target;
	struct process_state now;

	/* The bridge may be taking an earlier attempt's offer. Another would restart its session.
	 */
	if ((target->state.source == SOURCE_BRIDGE || target->state.awaits_bridge) &&
	    bridge_choose_port(&injection->bridge) > OFFER_NONE)
		return 0;
	reclaim_loans(target, &injection->thread.remote);

	int result = bridge_map(&injection->bridge, &injection->thread.remote, target->pid,
				&injection->setup);

	/* With one thread, it can't have forked. */
	if (target->process.threads.count > 1)
		note_loan(target, &injection->bridge.lent);
	target->report.image.layout.interp_eval_frame = injection->setup.layout.interp_eval_frame;
	if (result >= 0 && target_post(target, target->source, NULL) != POST_TAKEN &&
	    target->state.source != SOURCE_BRIDGE)
		result = -EAGAIN;
	if (result >= 0 && !attacher_follows(target->attacher, target->pid, &now))
		result = -ESRCH;
	return result < 0 ? result :
			    bridge_offer(&injection->bridge, target->process.threads.entries,
					 target->report.hands_over ? ARRIVAL_TAKING_OVER :
								     ARRIVAL_MIDWAY,
					 now.reported);
}

static int install(struct injection *injection, struct error *error)
{
	int result = thread_interrupt_take_over(&injection->thread);

	if (result >= 0 && injection->purpose == TO_CONNECT)
		result = make_offer(injection);
	if (result >= 0 && trigger_find(&injection->trigger, error) < 0)
		return -EAGAIN;
	if (result >= 0)
		result = trigger_set(&injection->trigger, &injection->thread.remote);
	if (result == -EAGAIN || result == -ESRCH || (result >= 0 && !is_done(injection)))
		return explain_busy(error);
	if (result >= 0 && injection->target->awaited)
		awaited_end(injection->target->attacher, injection->target->awaited);
	if (result >= 0)
		return 0;
	bridge_explain_failure(result, error);
	return result == -ENOSPC ? -EAGAIN : result;
}

static int explain_no_stop(int code, struct error *error)
{
	if (code == -EPERM)
		return error_set(
			error, -EAGAIN,
			"ptrace was refused. Check that no debugger has it, that kernel.yama.ptrace_scope is below 3, and the security policy");
	if (code != -ENOTSUP)
		return explain_busy(error);
	return error_set(
		error, code,
		"the kernel refused the BPF programs that stop a thread safely, on the tracepoints sys_exit and hrtimer_cancel. Check the limit on files, or launch it under bpftrace-py");
}

/* Runs on a thread of its own that then ends, as thread_interrupt_begin() requires. */
static void *interrupt_and_install(void *context)
{
	struct injection *injection = context;
	struct interrupted_thread *thread = &injection->thread;
	struct error *error = injection->error;
	long result = thread_interrupt_begin(thread);

	if (result < 0)
		return (void *)(long)explain_no_stop((int)result, error);
	if (!is_unchanged(injection->target, &thread->status))
		result = explain_busy(error);
	else if (thread->seccomp_failure)
		result = bridge_explain_unreadable_seccomp(error);
	else
		result = bridge_check_seccomp(&thread->remote.seccomp, error);
	if (!result)
		result = install(injection, error);
	thread_interrupt_end(thread);
	return (void *)result;
}

static int enter_or_await(struct injection *injection)
{
	struct attacher *attacher = injection->target->attacher;
	struct awaited *awaited = injection->target->awaited;
	const struct process_view *process = &injection->target->process;
	struct interrupted_thread *thread = &injection->thread;
	const struct thread_status *chosen = NULL;
	CLEANUP(thread_choice_close) struct thread_choice choice;
	int result = thread_choice_open(
		&choice, attacher->bpf, process,
		(struct reader){ &injection->setup.layout, process->memory }, injection->error);
	pthread_t tracer;
	void *outcome;

	thread->remote.memory = process->memory;
	thread->remote.sigreturn = remote_find_sigreturn(process->memory, process);
	if (result >= 0)
		result = thread_choice_make(&choice, &chosen, injection->error);
	if (result < 0)
		return result;
	if (!chosen) {
		explain_busy(injection->error);
		return awaited ? awaited_watch(awaited, &choice) : CONNECT_BUSY;
	}
	thread->status = *chosen;
	thread->stop = (struct thread_stop){ attacher->bpf, &attacher->stop_links, &choice.caller,
					     &choice.views };
	if (thread_create(&tracer, NULL, interrupt_and_install, injection))
		return error_set(
			injection->error, -EAGAIN,
			"the tracer can't start a thread: it is out of memory or over the limit on tasks. Free some and try again");
	pthread_join(tracer, &outcome);
	return (int)(long)outcome;
}

static int enter_unless_done(struct injection *injection)
{
	int result = trigger_find(&injection->trigger, injection->error);

	return result < 0 || is_done(injection) ? result : enter_or_await(injection);
}

static int prepare(struct injection *injection)
{
	CLEANUP(mappings_clear) struct mappings mappings = { 0 };
	const struct process_view *process = &injection->target->process;
	int result = bridge_prepare_setup(&process->program, &injection->setup, injection->error);

	injection->trigger = (struct trigger){ &injection->bridge, &injection->setup };
	if (result < 0)
		return result;
	/* Two tracers at once would each load a bridge. Closing the target unlocks it. */
	if (flock(process->memory, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
		return error_set(injection->error, CONNECT_BUSY,
				 "another tracer is entering it, and hasn't finished. Try again");
	mappings_read(process->pid, &mappings);
	injection->bridge =
		bridge_find(&injection->target->attacher->bridge, process->memory, &mappings);
	return 0;
}

/* By an earlier attempt, or as a fork of a process that was. */
static bool is_connected(struct target *target)
{
	const struct process_view *process = &target->process;
	struct error ignored;
	struct injection injection = { target, TO_CONNECT, &ignored };

	if (target->state.source != SOURCE_BRIDGE ||
	    bridge_prepare_setup(&process->program, &injection.setup, &ignored) < 0)
		return false;
	injection.bridge =
		bridge_find(&target->attacher->bridge, process->memory, &process->mappings);
	injection.trigger = (struct trigger){ &injection.bridge, &injection.setup };
	trigger_find(&injection.trigger, &ignored);
	return is_done(&injection);
}

int bridge_source_connect_running(struct target *target, struct error *error)
{
	struct injection injection = { target, TO_CONNECT, error };

	/* First, or an obstacle that has come since would end a recording that works. */
	if (is_connected(target))
		return 0;

	int result = check_process(target, error);

	if (!result)
		result = prepare(&injection);
	if (!result)
		result = trigger_find(&injection.trigger, error);
	if (result)
		return result;
	if (bridge_choose_port(&injection.bridge) < 0)
		return error_set(
			error, -EAGAIN,
			"%d other captures are on its bridge, which is the limit. End one of them",
			PORTS);
	if (!injection.bridge.base)
		injection.setup.audit = (void *)sys_audit_find(&target->process);
	return enter_or_await(&injection);
}

/* Without the GIL, calls go on as the hooks go in. A call filter's held entries are in the source.
 */
static bool can_ever_take_over(const struct target *target)
{
	return !target->process.python->layout.free_threaded &&
	       !filter_needs_call_filter(target->attacher->options->filter);
}

/* The two sources know a greenlet by different keys. */
bool bridge_source_can_take_over(const struct target *target)
{
	return can_ever_take_over(target) && !target->process.program.has_greenlet;
}

int bridge_source_take_over(struct target *target, struct error *error)
{
	if (target->state.has_switched)
		return error_set(
			error, -ENOTSUP,
			"it has suspended greenlets, whose calls would be counted twice. Start with --probes bridge");
	/* It would have started on the bridge, so that was refused, and can say why. */
	if (!can_ever_take_over(target))
		return check_process(target, error) < 0 ?
			       -EPERM :
			       error_set(
				       error, -ENOTSUP,
				       "the bridge was refused at first, and can't take over exactly. Start again");
	return bridge_source_connect_running(target, error);
}

void bridge_source_add_remedy(struct error *error)
{
	struct error why = *error;

	error_write(error, "%.440s. --probes sample needs no bridge", why.text);
}

static int open_python(struct target *target)
{
	int result =
		process_view_open(&target->process, &target->attacher->objects, target->pid, true);

	return result >= 0 && !target->process.python ? -ESRCH : result;
}

/* On success the bridge has woken, or will at the process's next call. */
int bridge_source_wake(struct target *target, struct error *error)
{
	struct injection injection = { target, TO_WAKE, error };
	int result = open_python(target);

	if (result >= 0)
		result = prepare(&injection);
	if (!result && bridge_choose_port(&injection.bridge) != OFFER_TAKEN)
		result = -ESRCH;
	if (!result && !target->awaited->announced)
		result = bridge_request_wake(&injection.bridge);
	if (result)
		return result;
	/* Even if we can't get in, any event that still reaches the bridge now wakes it. */
	result = check_state(&target->process, error);
	if (!result)
		result = enter_unless_done(&injection);
	return is_done(&injection) ? 0 : result;
}

/* Ends the session. The bridge gives back its memory at the process's next call. */
int bridge_source_release(struct target *target, struct error *error)
{
	struct injection injection = { target, TO_RELEASE, error };
	const struct process_view *process = &target->process;
	struct process_state now;

	/* If it is still followed after being opened, its pid hasn't been reused. */
	if (open_python(target) < 0 || !attacher_follows(target->attacher, target->pid, &now))
		return 0;
	injection.bridge =
		bridge_find(&target->attacher->bridge, process->memory, &process->mappings);
	if (!bridge_find_own_port(&injection.bridge))
		return 0;
	bridge_withdraw(&injection.bridge);
	if (!bridge_is_dormant(&injection.bridge))
		return 0;

	int result = check_state(process, error);

	if (!result)
		result = prepare(&injection);
	return result ? result : enter_unless_done(&injection);
}
