/* A frame's arguments and locals as text, by the same rules as src/bridge/kinds/values.c. */
#pragma once

#include "cpython/stacks.h"

struct variables {
	struct variable {
		char *name, *value;
		bool is_argument;
	} * entries;
	size_t count, capacity;
};

void variables_read(struct reader reader, const struct stack_frame *frame,
		    struct variables *variables);
void variables_clear(struct variables *variables);
