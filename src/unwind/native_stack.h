/* A thread's native frames, and their places among its Python frames. */
#pragma once

#include "unwind/native_file.h"

#define NATIVE_FRAMES 256

struct native_stack {
	struct native_function *frames[NATIVE_FRAMES]; /* innermost first */
	size_t count;
	bool complete; /* it reaches the thread's start */
};

struct placed_frame {
	struct native_function *function; /* NULL for frames that couldn't be unwound */
	size_t inner;			  /* how many Python frames are inside it */
};

/*
 * Leaves out the interpreter's own frames, and those outside all Python frames. `is_entry` says of
 * each of those, innermost first, whether C called it. `placed` has room for NATIVE_FRAMES + 1.
 * Returns how many it has, innermost first.
 */
size_t native_stack_place(const struct native_stack *stack, const bool *is_entry,
			  size_t python_frames, struct placed_frame *placed);
