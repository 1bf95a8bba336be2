/*
 * Greenlets on native probes. No probe fires at a switch, so each event checks that it follows on
 * from the thread's last: an entry is made from the `top` frame, and a return is that frame's.
 * If not, the open calls are suspended, and the thread resumes those of the frames that it has now.
 * A greenlet is known by its outermost frame.
 *
 * A throw() links in the coroutines that await its target, though they don't run. So an entry may
 * be some frames away from the top, and its return must then go back to where it came from.
 */
#pragma once

#include "calls.h"
#include "frame_search.h"

#define MOST_LINKED_FRAMES 128

struct chain {
	const struct layout *layout;
	u64 *frame;
	u64 wanted; /* 0 for any call */
};

static long chain_step(u32 index, void *context)
{
	struct chain *chain = context;
	struct reader reader = { chain->layout, NO_PAGE_FAULTS };
	u64 frame = *chain->frame;

	if (!frame || (chain->wanted ? frame == chain->wanted : frame_is_call(reader, frame)))
		return STEP_DONE;
	*chain->frame = calling_frame(reader, frame);
	return STEP_AGAIN;
}

/* From `frame` outwards, as far as `wanted`. */
INLINE u64 follow_chain(const struct layout *layout, struct scratch *scratch, u64 frame, u64 wanted)
{
	struct chain chain = { layout, &scratch->thread, wanted };

	scratch->thread = frame;
	repeat(MOST_LINKED_FRAMES, chain_step, &chain);
	return scratch->thread;
}

static long unwind_step(u32 index, void *context)
{
	call_send(*(struct thread_state **)context, ID_RETURN, 0, STEP_OF_GREENLET);
	return STEP_AGAIN;
}

INLINE void leave_stack(struct thread_state *thread)
{
	struct process_state *process = entry_of(&processes, thread->pid);

	if (process)
		process->has_switched = true;
	release_held(thread, true);
	clear_call_filter(thread);
	repeat(thread->depth, unwind_step, &thread);
	thread->unwalked = WALK_SWITCH;
	thread->root = 0;
}

struct root_search {
	const struct layout *layout;
	u64 *frame, *root;
};

static long root_step(u32 index, void *context)
{
	struct root_search *search = context;
	struct reader reader = { search->layout, NO_PAGE_FAULTS };
	u64 frame = *search->frame;

	if (!frame)
		return STEP_DONE;
	if (frame_is_call(reader, frame))
		*search->root = frame;
	*search->frame = calling_frame(reader, frame);
	return STEP_AGAIN;
}

/* From the scratch's frame, or if there is none from the thread's innermost. */
__noinline int find_root(const struct site *site, struct thread_state *thread,
			 struct scratch *scratch)
{
	if (!site || !thread || !scratch)
		return 0;

	struct root_search search = { &site->layout, &scratch->thread, &thread->root };

	thread->root = scratch->thread = scratch->frame;
	if (site->kind == SITE_EVAL || !scratch->frame) /* a thrown frame isn't linked in yet */
		scratch->thread =
			top_frame((struct reader){ &site->layout }, thread->python_thread);
	repeat(MAX_RUNNING_FRAMES, root_step, &search);
	return 0;
}

/* The event's frame is the scratch's. Returns whether the thread is on another stack. */
__noinline int stack_has_changed(const struct site *site, struct thread_state *thread,
				 struct scratch *scratch)
{
	if (!site || !thread || !scratch)
		return false;

	struct reader reader = { &site->layout };
	u64 frame = scratch->frame, top = thread->top;
	u64 caller = site->kind == SITE_EVAL ? top_frame(reader, thread->python_thread) :
					       calling_frame(reader, frame);
	bool known = top != TOP_UNKNOWN && !thread->unwalked;

	caller = follow_chain(reader.layout, scratch, caller, 0);
	if (site->kind == SITE_RETURN) {
		thread->top = frame == thread->thrown ? thread->thrower : caller;
		thread->thrown = frame == thread->thrown ? 0 : thread->thrown;
		return known && frame != top;
	}
	thread->top = frame;
	if (!known || caller == top)
		return false;
	if (!top || follow_chain(reader.layout, scratch, caller, top) != top)
		return true;
	thread->thrown = frame;
	thread->thrower = top;
	return false;
}

/* As the thread goes to sleep: gevent's hub waits in C, with no event since the switch to it. */
__noinline int stack_is_left(const struct image *image, struct thread_state *thread)
{
	if (!image || !thread || !thread->top || thread->top == TOP_UNKNOWN || thread->unwalked)
		return false;

	struct scratch *scratch = scratch_claim();

	if (!scratch)
		return false;

	u64 frame =
		top_frame((struct reader){ &image->layout, NO_PAGE_FAULTS }, thread->python_thread);
	bool left = follow_chain(&image->layout, scratch, frame, thread->top) != thread->top;

	scratch_release(scratch);
	return left;
}
