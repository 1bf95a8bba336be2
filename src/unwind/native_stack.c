/* Each frame of the evaluation loop runs the Python frames up to one that C called. */
#include "unwind/native_stack.h"

#include <string.h>

static bool is_eval_loop(const struct native_function *function)
{
	return function->file->is_interpreter && !strcmp(function->name, EVAL_LOOP);
}

/* As the loop begins or ends, its frame is there and no Python frame of its own is. */
static bool has_extra_loop(const struct native_stack *stack, const bool *is_entry,
			   size_t python_frames)
{
	size_t loops = 0, entries = 0;

	for (size_t i = 0; i < stack->count; i++)
		loops += is_eval_loop(stack->frames[i]);
	for (size_t i = 0; i < python_frames; i++)
		entries += is_entry[i];
	return stack->complete && loops == entries + 1;
}

size_t native_stack_place(const struct native_stack *stack, const bool *is_entry,
			  size_t python_frames, struct placed_frame *placed)
{
	bool skips = has_extra_loop(stack, is_entry, python_frames), in_interpreter = false;
	size_t count = 0, certain = 0, inner = 0;

	for (size_t i = 0; i < stack->count && (inner < python_frames || !python_frames); i++) {
		struct native_function *function = stack->frames[i];

		in_interpreter = function->file->is_interpreter;
		if (is_eval_loop(function) && !TAKE(skips, false)) {
			while (inner < python_frames && !is_entry[inner++])
				;
			certain = count;
		} else if (!in_interpreter &&
			   (function->symbol || !count || placed[count - 1].function != function)) {
			placed[count++] = (struct placed_frame){ function, inner };
		}
	}
	/* Frames past the last loop that was reached may be outside a greenlet, or be cut short. */
	if (inner)
		return certain;
	if ((!stack->complete || python_frames) && !in_interpreter)
		placed[count++] = (struct placed_frame){ NULL };
	return count;
}
