/*
 * The calls that a thread on native probes had open when we attached. It walks its own frames at
 * its first event, so they can't change meanwhile. They go innermost first, and the loader turns
 * them round.
 */
#pragma once

#include "verdicts.h"

struct walk {
	const struct site *site;
	struct thread_state *thread;
	struct scratch *scratch;
};

INLINE void send_running(struct thread_state *thread, struct scratch *scratch, u32 id)
{
	struct record out = record_of(thread, RECORD_RUNNING, id);

	if (!scratch->failed && !ring_send(&out, sizeof(out), SEND_QUIETLY))
		scratch->failed = true;
}

static long walk_step(u32 index, void *context)
{
	struct walk *walk = context;
	struct reader reader = { &walk->site->layout };
	struct scratch *scratch = walk->scratch;

	if (!scratch->frame)
		return STEP_DONE;
	scratch->throwing = scratch->throwing && frame_passes_throw(reader, scratch->frame);
	if (!scratch->throwing && frame_is_call(reader, scratch->frame)) {
		name_frame(walk->site, scratch);

		u32 id = look_up(walk->site, walk->thread, scratch, true);

		if (id != REJECTED) {
			walk->thread->depth++;
			send_running(walk->thread, scratch, id);
		}
	}
	scratch->frame = calling_frame(reader, scratch->frame);
	return STEP_AGAIN;
}

/* The scratch is as the event left it. */
__noinline int send_running_calls(const struct site *site, struct thread_state *thread,
				  struct scratch *scratch)
{
	if (!site || !thread || !scratch)
		return 0;

	struct walk walk = { site, thread, scratch };
	struct reader reader = { &site->layout };

	if (site->kind == SITE_EVAL) /* its frame isn't linked in yet */
		scratch->frame = top_frame(reader, thread->python_thread);
	else if (!scratch->frame)
		find_frame(site, thread, scratch);
	if (site->kind == SITE_ENTRY)
		scratch->frame = calling_frame(reader, scratch->frame);

	scratch->throwing = site->kind == SITE_EVAL;
	thread->unwalked = false;
	scratch->failed = !thread_catch_up(thread);
	repeat(MAX_RUNNING_FRAMES, walk_step, &walk);
	send_running(thread, scratch, ID_RETURN);
	if (scratch->failed) {
		u32 lost = MIN(thread->depth, max_depth);

		thread->gap.time = thread->gap.last = bpf_ktime_get_boot_ns();
		thread->gap.calls = thread->gap.depth = lost;
		count(lost_calls, lost);
	}
	return 0;
}
