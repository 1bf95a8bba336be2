/* Finds the frame that one of CPython's probes fired in. */
#pragma once

#include "site.h"

/* A reader's `memory`, for a program that mustn't sleep on a page fault. */
#define NO_PAGE_FAULTS 1

INLINE bool read_memory(struct reader reader, void *to, u32 size, u64 from)
{
	if (__builtin_constant_p(reader.memory) && reader.memory == NO_PAGE_FAULTS)
		return !bpf_probe_read_user(to, size, (void *)from);
	return !read_user(to, size, from);
}

/* The address that PyUnicode_AsUTF8() gave for this string, which is what a probe passes. */
INLINE u64 str_utf8(struct reader reader, u64 str)
{
	if (str_state(reader, str) & STR_ASCII)
		return str + reader.layout->str_ascii_size;
	return read_word(reader, str + reader.layout->str_ascii_size + sizeof(u64));
}

INLINE bool read_c_string(struct text *text, u64 address)
{
	long size = read_user_text(text->bytes, address);

	text->length = MAX(size, 0);
	return size >= 0;
}

/* A name with no UTF-8 form comes as 0, and then any frame will do. */
INLINE bool frame_has_name(struct reader reader, u64 frame, u64 name)
{
	u64 code = frame_code(reader, frame);

	return code &&
	       (!name ||
		str_utf8(reader, read_word(reader, code + reader.layout->code_name)) == name);
}

INLINE bool state_has_tid(struct reader reader, u64 state, u32 tid)
{
	return guess_tid(reader, state, 1) == tid || guess_tid(reader, state, 0) == tid ||
	       guess_tid(reader, state, 2) == tid;
}

/* One step through all interpreters' thread states. Gives 0 where it goes on to an interpreter. */
INLINE u64 next_state(struct reader reader, u64 *interp, u64 *next)
{
	u64 state = *next;

	if (state) {
		*next = read_word(reader, state + reader.layout->thread_next);
	} else if (*interp) {
		*next = read_word(reader, *interp + reader.layout->interp_threads);
		*interp = read_word(reader, *interp + reader.layout->interp_next);
	}
	return state;
}

struct frame_search {
	struct reader reader;
	struct scratch *scratch;
	struct thread_state *thread;
};

/* Visits one thread state. A thread has one in each interpreter that it has run in. */
static long frame_search_step(u32 index, void *context)
{
	struct frame_search *search = context;
	struct reader reader = search->reader;
	struct scratch *scratch = search->scratch;
	u64 thread = next_state(reader, &scratch->interp, &scratch->thread);

	if (!thread)
		return scratch->thread || scratch->interp ? STEP_AGAIN : STEP_DONE;
	if (!state_has_tid(reader, thread, search->thread->own_tid))
		return STEP_AGAIN;

	u64 frame = top_frame(reader, thread);

	if (!frame_has_name(reader, frame, scratch->name))
		return STEP_AGAIN;
	scratch->frame = frame;
	search->thread->python_thread = thread;
	return STEP_DONE;
}

/*
 * From the scratch's `name` and `runtime`, sets its `frame`, or leaves that 0. Not static, here and
 * elsewhere, so that the verifier goes through it once and not for each caller.
 */
__noinline int find_frame(const struct site *site, struct thread_state *thread,
			  struct scratch *scratch)
{
	if (!site || !thread || !scratch)
		return 0;

	struct frame_search search = { { &site->layout }, scratch, thread };

	scratch->interp =
		read_word(search.reader, scratch->runtime + site->layout.runtime_interpreters);
	scratch->thread = scratch->frame = 0;
	repeat(2 * MAX_THREADS, frame_search_step, &search);
	return 0;
}

/* The same, but tries the thread state that it was last seen to run first. */
INLINE void find_own_frame(const struct site *site, struct thread_state *thread,
			   struct scratch *scratch)
{
	struct reader reader = { &site->layout };

	scratch->frame = top_frame(reader, thread->python_thread);
	if (!frame_has_name(reader, scratch->frame, scratch->name))
		find_frame(site, thread, scratch);
}
