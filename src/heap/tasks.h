/* Finds the asyncio tasks and the greenlets that are suspended, with their frames. */
#pragma once

#include "cpython/stacks.h"
#include "heap/addresses.h"

struct suspended_tasks {
	struct suspended_task {
		const char *kind;
		char *name;
		struct stack stack; /* empty for a task that is running */
		u64 address;
	} * entries;
	size_t count, capacity;
	bool incomplete; /* the deadline passed, or a list changed as it was read */
};

/* Where asyncio keeps its tasks. That is slower to find than the tasks are, and seldom changes. */
struct task_lists {
	u64 modules; /* for the caller to keep */
	struct addresses sets, heads;
	struct addresses tasks;	     /* single ones, which may be gone */
	const char *other_scheduler; /* a loaded library whose tasks aren't asyncio's; or NULL */
};

/* These two add to their last argument. `modules` is the interpreter's sys.modules. */
void tasks_find_lists(struct reader reader, u64 interpreter, u64 modules, u64 deadline,
		      struct task_lists *lists);
void tasks_read(struct reader reader, const struct task_lists *lists, u64 deadline,
		struct suspended_tasks *tasks);

/* Both of those, with greenlets, in order of name. */
void tasks_find(struct reader reader, u64 runtime, u64 interpreter, u64 modules, u64 deadline,
		struct suspended_tasks *tasks);

static inline void tasks_clear(struct suspended_tasks *tasks)
{
	for (size_t i = 0; i < tasks->count; i++) {
		free(tasks->entries[i].name);
		free(tasks->entries[i].stack.frames);
	}
	free(tasks->entries);
}

static inline void task_lists_clear(struct task_lists *lists)
{
	addresses_clear(&lists->sets);
	addresses_clear(&lists->heads);
	addresses_clear(&lists->tasks);
}
