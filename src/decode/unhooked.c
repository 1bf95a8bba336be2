/*
 * Finds from outside what the bridge's frame evaluation hook misses.
 *
 * A frame that was running at attach gives no event when it ends. Its thread finds it gone at the
 * next call, but may first wait or compute for any time. So we look for the frame regularly, end
 * its call if it is gone, and skip the return when that comes.
 *
 * A tool that replaces the hook leaves the bridge with no events, so we have the helper wake it.
 */
#include "decode/internal.h"

/* A tool that passes calls on to our hook has this long to show that. */
#define HOOK_GRACE_NS (NS_PER_S / 5)
#define WAKE_AGAIN_NS (5 * NS_PER_S)

static bool read_unhooked(struct decoder *decoder, struct thread *thread,
			  struct unhooked_frames *to)
{
	u32 slot = thread->stream.slot;

	return thread->stream.id && slot < SHARED_SLOTS &&
	       BUFFERS_READ(decoder, thread->process, slots[slot].unhooked, to);
}

static void end_calls(struct thread *thread, u32 alive, u64 time)
{
	struct ended_early *ended = &thread->outside.ended;
	u32 gone = thread->slices.depth - MIN(thread->slices.depth, alive);
	u32 held = MIN(gone, thread->unconfirmed);

	thread->unconfirmed -= held;
	*ended = (struct ended_early){ time, alive, ended->owed + gone - held };
	slice_builder_unwind(&thread->slices, gone, time, CUT_NONE);
}

/* Returns whether the frame is gone, and if so leaves the calls to end_gone_calls(). */
static bool check_thread(struct decoder *decoder, struct thread *thread, struct reader reader)
{
	struct unhooked_frames before, after;
	size_t alive;

	if (!thread->outside.has_events || thread->stale ||
	    !read_unhooked(decoder, thread, &before) || !before.thread_state)
		return false;

	u64 frame = decoder->host->top_frame(reader, before.thread_state);
	u64 seen = frame ^ before.innermost;

	if (seen == thread->outside.checked_top)
		return false;
	for (u32 i = 0; frame && frame != before.innermost && i < MAX_RUNNING_FRAMES; i++)
		frame = decoder->host->calling_frame(reader, frame);
	if (!frame) {
		/* A thread that has made a call meanwhile has reported the returns itself. */
		if (!initial_stacks_count(decoder, thread->process, before.thread_state, &alive) ||
		    !batches_take_unsent(decoder, thread, decoder->settled, false) ||
		    thread->stream.behind || !read_unhooked(decoder, thread, &after) ||
		    after.innermost != before.innermost ||
		    !process_is_current(decoder, thread->process))
			return false;
		pending_calls_draw(decoder, thread, decoder->settled);
		thread->outside.calls_left = alive;
		thread->outside.frame_gone = true;
	}
	thread->outside.checked_top = seen;
	return !frame;
}

static void end_gone_calls(struct decoder *decoder)
{
	threads_find_waits(decoder);
	for (struct thread *thread = decoder->threads; thread; thread = thread->hh.next) {
		if (TAKE(thread->outside.frame_gone, false))
			end_calls(thread, thread->outside.calls_left,
				  thread->waits_since ?: decoder->settled);
	}
}

static void check_hook(struct decoder *decoder, struct process *process, struct reader reader)
{
	struct expected_hook expected = { 0 };
	bool needed = BUFFERS_READ(decoder, process, hook, &expected) && expected.address;
	u64 hook = needed ? decoder->host->read_word(reader, expected.address) : 0;

	if (!needed || hook == expected.values[0] || hook == expected.values[1])
		process->hook_lost = 0;
	else if (!process->hook_lost)
		process->hook_lost = decoder->settled;
	else if (decoder->settled >= process->hook_lost + HOOK_GRACE_NS &&
		 decoder->host->ask_helper(decoder->host, ASK_TO_WAKE, process->pid, 0))
		process->hook_lost = decoder->settled + WAKE_AGAIN_NS;
}

static bool check_process(struct decoder *decoder, struct process *process)
{
	struct decoder_host *host = decoder->host;
	bool any_gone = false;

	if (!process_uses_frame_hook(process) || process->buffers < 0 || process->limit.asleep)
		return false;

	struct reader reader = { &process->layout, host->open_memory((pid_t)process->pid, false) };

	if (host->read_word(reader, process->runtime + process->layout.runtime_interpreters)) {
		check_hook(decoder, process, reader);
		for (struct thread *thread = process->threads; thread; thread = thread->next)
			any_gone |= check_thread(decoder, thread, reader);
	}
	host->close(&reader.memory);
	return any_gone;
}

void unhooked_check(struct decoder *decoder)
{
	bool any_gone = false;

	for (struct process *process = decoder->processes; process; process = process->hh.next)
		any_gone |= check_process(decoder, process);
	if (any_gone)
		end_gone_calls(decoder);
}
