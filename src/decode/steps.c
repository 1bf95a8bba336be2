/*
 * A call that resumes on a thread where it wasn't seen to suspend is cut at the start. If its loop
 * has moved from another thread, the part there is cut at the same moment. That thread's batch may
 * come later, so such calls are remembered until all threads have caught up.
 */
#include "decode/internal.h"

/* When the call was last known to be suspended already, or 0 if that is only now. */
static u64 join(struct decoder *decoder, struct thread *thread, struct suspended_call call)
{
	struct process *process = thread->process;

	for (struct thread *other = process->threads; other; other = other->next) {
		if (other != thread &&
		    slice_builder_cut_suspended(&other->slices, call.time, call.key))
			return call.time;
	}
	if (suspended_calls_find(&process->joined, call.key) == NO_SLOT)
		suspended_calls_add(&process->joined, call);
	/* Its earlier steps may have been deeper. */
	if (decoder->filter->max_depth != FILTER_NO_DEPTH)
		return call.time;
	/* A process that was entered late may have begun the call meanwhile. */
	if (process->listed && decoder->outcome->pythons[process->listed - 1].reason)
		return MAX(process->since, process->hooked);
	return process->since == process->execed ? 0 : process->since;
}

void steps_resume(struct decoder *decoder, struct thread *thread, const struct symbol *symbol,
		  u64 time, u64 key)
{
	struct slice_builder *slices = &thread->slices;
	bool is_new = slice_builder_has_steps(slices, symbol) &&
		      suspended_calls_find(&slices->suspended, key) == NO_SLOT;

	slice_builder_resume(
		slices, time, symbol, key,
		is_new ? join(decoder, thread, (struct suspended_call){ key, symbol, time }) :
			 thread->process->since);
}

void steps_suspend(struct thread *thread, u64 time, u64 key)
{
	struct suspended_calls *joined = &thread->process->joined;
	u32 slot = suspended_calls_find(joined, key);

	slice_builder_suspend(&thread->slices, time, key);
	if (slot != NO_SLOT && joined->slots[slot].time > time)
		thread->moved = true;
}

void steps_cut_moved(struct thread *thread)
{
	const struct suspended_calls *joined = &thread->process->joined;

	for (size_t slot = TAKE(thread->moved, false) ? joined->used : 0; slot--;) {
		const struct suspended_call *call = &joined->slots[slot];
		const struct suspended_calls *own = &thread->slices.suspended;
		u32 found = suspended_calls_find(own, call->key);

		if (found != NO_SLOT && own->slots[found].time < call->time)
			slice_builder_cut_suspended(&thread->slices, call->time, call->key);
	}
}
