#include "attach/attach.h"

#include <bpf/bpf.h>

#include "attach/awaited.h"
#include "attach/source_native.h"

static bool read_state(struct target *target)
{
	bool followed = attacher_follows(target->attacher, target->pid, &target->state);

	target->source = followed ? source_find(target->state.source) : NULL;
	return followed;
}

/* A cgroup or a host has many processes, so BPF follows one only once it proves to be Python. */
static int open_followed(struct target *target, bool again)
{
	struct attacher *attacher = target->attacher;
	struct process_view *process = &target->process;

	if (!read_state(target)) {
		int result =
			attacher->selection->scope == SCOPE_WIDE ?
				process_view_open(process, &attacher->objects, target->pid, false) :
				-ESRCH;

		if (result != OBJECTS_FULL && (result < 0 || !process->python))
			return result;
		if (selection_follow(attacher->bpf, target->pid) < 0 || !read_state(target))
			return -ESRCH;
	}

	/* A process may have been forked while its parent was only partly entered. */
	bool unfinished =
		target->source ? target->source->enters_process && target->state.midway : again;

	if ((target->state.reported && !unfinished) ||
	    !selection_has(attacher->selection, target->pid))
		return -EALREADY;
	return process_view_open(process, &attacher->objects, target->pid,
				 sources_may_enter(attacher->options->probes));
}

/* Refuses a process without opening its files, since an earlier attempt may be stuck on those. */
static void refuse_unopened(struct attacher *attacher, pid_t pid, const struct error *why)
{
	TARGET(target, attacher, pid);

	if (!read_state(&target))
		return;
	target_describe(&target, target.state.exec_time);
	target_post(&target, NULL, why);
}

/* Once the recorder counts a process as awaited, an obstacle only makes the wait longer. */
static bool should_await(int result, const struct awaited *awaited, enum attempt attempt)
{
	if (result == CONNECT_UNWATCHED || (result == -EAGAIN && awaited->announced))
		return attempt != ATTEMPT_FIRST;
	return result == CONNECT_AWAITED || (result == -EBUSY && awaited->announced);
}

/* A library that is only partly mapped would read as a damaged interpreter, or as none. */
static bool is_mapping_python(struct attacher *attacher, const struct attach_cause *cause)
{
	struct object *object;

	return objects_find(&attacher->objects, mapping_open_pending(&cause->library), &object) >=
		       0 &&
	       object->python;
}

static enum attach_result connect_process(struct target *target, const struct attach_cause *cause,
					  enum attempt attempt)
{
	struct attacher *attacher = target->attacher;
	struct error error;

	if (attempt == ATTEMPT_ABANDONED) {
		error_write(
			&error,
			"it stopped responding: it waits for a disk or a file server, or has been frozen. Try again when it runs");
		refuse_unopened(attacher, target->pid, &error);
		return ATTACH_OBSTRUCTED;
	}
	if (!selection_has(attacher->selection, target->pid))
		return ATTACH_DONE;
	if (attempt != ATTEMPT_OVERDUE && is_mapping_python(attacher, cause))
		return ATTACH_BUSY;

	int result = open_followed(target, attempt == ATTEMPT_AGAIN);

	if (result == OBJECTS_FULL) {
		objects_explain(result, &error);
		refuse_unopened(attacher, target->pid, &error);
	}
	if (result < 0)
		return ATTACH_DONE;
	/* A later exec has its own request, and the exec watcher may be holding the process. */
	if (attacher->selection->scope != SCOPE_WIDE && cause->exec_time &&
	    cause->exec_time != target->state.exec_time)
		return ATTACH_DONE;
	if (!target->process.python)
		return ATTACH_NO_PYTHON;
	target_describe(target, target->state.exec_time);
	target->report.midway = true;
	result = sources_connect_running(target, &error);
	if (result == CONNECT_BUSY && attempt != ATTEMPT_OVERDUE)
		return ATTACH_BUSY;
	if (result == CONNECT_BUSY)
		result = -EAGAIN;
	if (!result) /* another attempt may have done the work */
		awaited_end(attacher, target->awaited);
	if (should_await(result, target->awaited, attempt)) {
		/* Reported now, so that the recorder shows its running calls. */
		if (target->state.source != target->source->id &&
		    target_post(target, target->source, NULL) != POST_TAKEN)
			return ATTACH_DONE;
		return ATTACH_AWAITED;
	}
	if ((result == -EAGAIN || result == CONNECT_UNWATCHED) && attempt == ATTEMPT_FIRST)
		return ATTACH_NOT_YET;
	/* BPF drops this report if the process has exited meanwhile. */
	if (result < 0)
		target_post(target, NULL, &error);
	return result == -EAGAIN || result == -EBUSY ? ATTACH_OBSTRUCTED : ATTACH_DONE;
}

static enum attach_result wake(struct target *target, enum attempt attempt)
{
	struct awaited *awaited = target->awaited;
	struct error error;
	int result = target->source->wake(target, &error);
	bool awaiting = should_await(result, awaited, attempt);

	if (result == CONNECT_BUSY && attempt != ATTEMPT_OVERDUE)
		return ATTACH_BUSY;
	if (result && !awaiting && attempt == ATTEMPT_FIRST)
		return ATTACH_NOT_YET;
	if (result && !awaiting)
		attacher_send(target->attacher, RECORD_TROUBLE, target->pid, TROUBLE_ASLEEP);
	else if (!awaited->announced)
		attacher_send(target->attacher, RECORD_AWAKE, target->pid, awaited->command.sleep);
	if (!result)
		awaited_end(target->attacher, awaited);
	return awaiting ? ATTACH_AWAITED : ATTACH_DONE;
}

static enum attach_result pause_or_wake(struct target *target, struct helper_command command,
					enum attempt attempt)
{
	if (!read_state(target) || !target->source)
		return ATTACH_DONE;
	if (attempt == ATTEMPT_ABANDONED) {
		attacher_send(target->attacher, RECORD_TROUBLE, target->pid, TROUBLE_ASLEEP);
	} else if (command.kind == HELPER_WAKE) {
		/* Since the awaited command, it may have woken by itself and paused again. */
		if (command.sleep > target->awaited->command.sleep) {
			target->awaited->command = command;
			target->awaited->announced = false;
		}
		return target->source->wake ? wake(target, attempt) : ATTACH_DONE;
	} else if (target->source->pause) {
		target->source->pause(target, command.sleep);
	}
	return ATTACH_DONE;
}

static enum attach_result release(struct target *target)
{
	struct error error;

	if (!read_state(target) || !target->source || !target->source->release)
		return ATTACH_DONE;

	int result = target->source->release(target, &error);

	return result == -EAGAIN || result > 0 ? ATTACH_NOT_YET : ATTACH_DONE;
}

/* The process is being recorded meanwhile, so no thread is awaited, and a refusal loses nothing. */
static enum attach_result hand_over(struct target *target, enum attempt attempt)
{
	struct attacher *attacher = target->attacher;
	enum probes probes = attacher->options->probes;
	struct error error;

	if (attempt == ATTEMPT_ABANDONED || !read_state(target) ||
	    target->state.source != SOURCE_NATIVE ||
	    process_view_open(&target->process, &attacher->objects, target->pid,
			      sources_may_enter(probes)) < 0 ||
	    !target->process.python)
		return ATTACH_DONE;
	target_describe(target, target->state.exec_time);
	target->report.hands_over = true;
	target->source = source_find(sources_hand_over(probes).to);

	int result = target->source->take_over(target, &error);

	if (result == CONNECT_BUSY && attempt != ATTEMPT_OVERDUE)
		return ATTACH_BUSY;
	if (result == -EAGAIN && attempt == ATTEMPT_FIRST)
		return ATTACH_NOT_YET;
	if (result)
		target_post(target, NULL, &error);
	return ATTACH_DONE;
}

static enum attach_result disarm(struct target *target)
{
	if (read_state(target) && target->state.source != SOURCE_NATIVE)
		native_source_disarm(target);
	return ATTACH_DONE;
}

enum attach_result attach_run(struct attacher *attacher, struct helper_command command,
			      const struct attach_cause *cause, enum attempt attempt)
{
	TARGET(target, attacher, command.pid);

	if (command.kind == HELPER_RELEASE)
		return attempt == ATTEMPT_ABANDONED ? ATTACH_DONE : release(&target);
	if (command.kind == HELPER_HAND_OVER)
		return hand_over(&target, attempt);
	if (command.kind == HELPER_DISARM)
		return disarm(&target);

	struct awaited *awaited = target.awaited = awaited_take(attacher, command);

	/* A request from an awaited thread doesn't say whether it was awaited for a wake. */
	if (command.kind == HELPER_ATTACH && awaited->command.kind == HELPER_WAKE)
		command = awaited->command;

	enum attach_result result = command.kind == HELPER_ATTACH ?
					    connect_process(&target, cause, attempt) :
					    pause_or_wake(&target, command, attempt);

	target_close(&target); /* unlocks the process for other tracers */
	if (result == ATTACH_AWAITED)
		awaited_announce(attacher, awaited);
	if ((awaited->announced || awaited->threads.count) &&
	    (result == ATTACH_AWAITED || result == ATTACH_NOT_YET || result == ATTACH_BUSY))
		awaited_put_back(attacher, awaited);
	else
		awaited_free(attacher, awaited);
	return result;
}

void attach_forget(struct attacher *attacher, pid_t pid)
{
	CLEANUP(pids_clear) struct pids keys = { 0 };
	int threads = attacher->bpf->threads;
	struct thread_state thread;

	if (bpf_map_delete_elem(attacher->bpf->processes, &pid) < 0)
		return;
	sources_forget(attacher, pid);
	selection_map_keys(threads, &keys);
	for (size_t i = 0; i < keys.count; i++) {
		if (bpf_map_lookup_elem(threads, &keys.entries[i], &thread) >= 0 &&
		    thread.pid == (u32)pid)
			bpf_map_delete_elem(threads, &keys.entries[i]);
	}
	attacher_send(attacher, RECORD_EXIT, pid, 0);
}
