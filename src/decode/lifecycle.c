/* Forks, execs and exits. Any of their records may be lost, so ids are also checked for reuse. */
#include "decode/internal.h"

static const char *comm_of(const struct record *record)
{
	return ((const struct task_record *)record)->comm;
}

static void take_last_events(struct decoder *decoder, struct thread *thread, u64 time)
{
	initial_stacks_hand_over(decoder, thread, time);
	batches_take_unsent(decoder, thread, time, true);
	steps_cut_moved(thread);
	pending_calls_draw(decoder, thread, time);
}

static void end_thread(struct decoder *decoder, struct thread *thread, u64 time)
{
	take_last_events(decoder, thread, time);
	thread_remove(decoder, thread, time);
}

void lifecycle_take_exit(struct decoder *decoder, struct process *process, const struct record *end)
{
	attach_reports_close(decoder, process, end->time);
	while (process->threads)
		end_thread(decoder, process->threads, end->time);
	process_tracks_close(process, end->time);
	CALL_KINDS(decoder, reset, process, end->time);
	CALL_KINDS(decoder, forget_program, decoder, process);
	CALL_KINDS(decoder, close, decoder, process);
	process_remove(decoder, process);
}

struct process *lifecycle_process(struct decoder *decoder, const struct record *record)
{
	struct process *process = process_find(decoder, record->pid);

	return process ? process : process_add(decoder, record->pid, "", record->time);
}

struct thread *lifecycle_thread(struct decoder *decoder, const struct record *record,
				const char *name)
{
	struct thread *thread = thread_find(decoder, record->tid);

	if (thread && thread->process->pid == record->pid)
		return thread;
	if (thread)
		end_thread(decoder, thread, record->time);

	struct process *process = lifecycle_process(decoder, record);

	overhead_limit_mark_muted(decoder, process, process->started);
	return thread_add(decoder, process, record->tid, name);
}

struct thread *lifecycle_aux_thread(struct decoder *decoder, const struct record *record)
{
	struct thread *thread = thread_find(decoder, record->tid);

	if (thread && thread->process->pid == record->pid)
		return thread;
	if (decoder->aux_rules.anywhere && process_find(decoder, record->pid))
		return lifecycle_thread(decoder, record, NULL);
	return NULL;
}

void lifecycle_take_thread(struct decoder *decoder, const struct record *record)
{
	bool starts = record->type == RECORD_THREAD;
	struct thread *thread = starts ? lifecycle_thread(decoder, record, comm_of(record)) :
					 thread_find(decoder, record->tid);

	if (!thread)
		return;
	if (starts)
		thread_set_own_tid(thread, record->value);
	if (!thread->has_python_name)
		thread_set_name(thread, comm_of(record));
	if (!starts)
		end_thread(decoder, thread, record->time);
}

void lifecycle_take_fork(struct decoder *decoder, const struct record *record)
{
	struct process *stale = process_find(decoder, record->pid);

	if (stale)
		lifecycle_take_exit(decoder, stale, record);

	struct process *child = process_add(decoder, record->pid, comm_of(record), record->time);
	const struct process *parent = process_find(decoder, record->value);
	const struct thread *forker = thread_find(decoder, record->tid);

	if (!parent)
		return;
	process_inherit(decoder, child, parent);
	if (process_was_handed_to_samples(parent) &&
	    ((const struct task_record *)record)->source == SOURCE_NATIVE) {
		child->python.handed_over = false;
		process_set_source(decoder, child, SOURCE_NATIVE);
	}
	if (child->midway && !child->source->gives_samples &&
	    !(forker && forker->outside.has_events))
		child->recheck = RECHECK_ALL;
	windows_update(decoder, child, record->time);
}

void lifecycle_take_exec(struct decoder *decoder, struct process *process,
			 const struct record *record)
{
	for (struct thread *thread = process->threads, *next; thread; thread = next) {
		next = thread->next;
		if (thread->info.tid != record->pid) {
			end_thread(decoder, thread, record->time);
			continue;
		}
		/* The main thread keeps its track. */
		take_last_events(decoder, thread, record->time);
		initial_stacks_forget(thread, record->time);
		thread->stream = (struct stream){ 0 };
		thread->has_python_name = false;
	}
	process->execed = process->since = record->time;
	process_tracks_close(process, record->time);
	CALL_KINDS(decoder, reset, process, record->time);
	CALL_KINDS(decoder, forget_program, decoder, process);
	process_forget_program(decoder, process);
	windows_update(decoder, process, record->time);
	if (!process->had_thread)
		process_set_name(decoder, process, comm_of(record));
	if (decoder->options.launched && record->pid == (u32)decoder->options.named.entries[0])
		decoder->outcome->started = true;
}
