/*
 * The GIL is a condition variable and a mutex inside _PyRuntime, which every build exports, and
 * nothing else there is waited on. Just before them lie the thread state that holds it and a count
 * of its changes of hands. Their offset moves between patch releases, so it is found by value.
 */
#pragma once

#include "frame_search.h"
#include "ring.h"

#define GIL_SEARCH_WORDS 32
#define GIL_SWITCH_NUMBER 16 /* from the holder */

struct holder_search {
	struct image *image;
	u64 futex;
};

static long holder_search_step(u32 index, void *context)
{
	struct holder_search *search = context;
	struct image *image = search->image;
	struct reader reader = { &image->layout, NO_PAGE_FAULTS };
	u64 field = (search->futex & ~7ULL) - index * sizeof(u64), state = read_word(reader, field);
	u64 interpreter = read_main_interpreter(reader, image->runtime);

	if (!state || !interpreter ||
	    read_word(reader, state + image->layout.thread_interp) != interpreter)
		return STEP_AGAIN;
	image->gil_holder = field;
	return STEP_DONE;
}

/* The GIL's holder runs on meanwhile, so its frame is a sample, and may be inconsistent. */
__noinline int send_gil_holder(const struct image *image, struct thread_state *thread,
			       struct scratch *scratch)
{
	if (!image || !thread || !scratch)
		return 0;

	struct reader reader = { &image->layout, NO_PAGE_FAULTS };
	struct function *function = &scratch->found.function;
	u64 state = read_word(reader, image->gil_holder), frame = top_frame(reader, state);
	u32 tid = guess_tid(reader, state, 0);

	if (!tid || tid > MOST_TIDS)
		tid = guess_tid(reader, state, 1);
	if (!tid || tid > MOST_TIDS)
		tid = guess_tid(reader, state, 2);
	if (tid == thread->own_tid) /* it is handing the GIL over */
		tid = 0;
	if (!frame_is_call(reader, frame))
		frame = calling_frame(reader, frame);
	if (!read_names(reader, &scratch->work, function, frame, frame_code(reader, frame)))
		text_clear(&function->texts[TEXT_NAME]);
	text_clear(&function->texts[TEXT_MODULE]);
	scratch->found.id = tid;
	if (!function_send(thread, scratch, RECORD_HOLDER))
		count(lost_details, 1);
	return 0;
}

/* Returns whether the futex is the GIL's. Only the current thread's memory can be read. */
__noinline int check_gil_wait(struct thread_state *thread, u64 futex, bool is_current)
{
	struct image *image = thread ? image_of(thread) : NULL;
	struct holder_search search = { image, futex };

	if (!thread || !image || futex - image->runtime >= image->runtime_size)
		return false;
	if (!is_current)
		return image->gil_holder != 0;
	if (!image->gil_holder)
		repeat(GIL_SEARCH_WORDS, holder_search_step, &search);
	if (!image->gil_holder)
		return false;

	struct reader reader = { &image->layout, NO_PAGE_FAULTS };
	u32 episode = read_int(reader, image->gil_holder + GIL_SWITCH_NUMBER) | 1U << 31;
	struct scratch *scratch = episode != thread->wait.episode ? scratch_claim() : NULL;

	thread->wait.episode = episode;
	if (scratch) {
		send_gil_holder(image, thread, scratch);
		scratch_release(scratch);
	}
	return true;
}
