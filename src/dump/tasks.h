/* Finds the asyncio tasks and the greenlets that are suspended, with their frames. */
#pragma once

#include "cpython/stacks.h"

struct suspended_tasks {
	struct suspended_task {
		const char *kind;
		char *name;
		struct stack stack;
	} * entries;
	size_t count, capacity;
	bool incomplete; /* the deadline passed, or a list changed as it was read */
};

/* `modules` is the interpreter's sys.modules. */
void tasks_find(struct reader reader, u64 runtime, u64 interpreter, u64 modules, u64 deadline,
		struct suspended_tasks *tasks);
void tasks_clear(struct suspended_tasks *tasks);
