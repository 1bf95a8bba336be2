/* Finds the asyncio tasks and the greenlets that are suspended, with their frames. */
#pragma once

#include "cpython/stacks.h"
#include "heap/collector.h"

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

/* Where tasks are kept. That is slower to find than the tasks are, and seldom changes. */
struct task_lists {
	u64 modules;		      /* the interpreter's sys.modules, which the caller sets */
	struct addresses sets, heads; /* asyncio's */
	struct addresses tasks;	      /* single ones, which may be gone */
	const char *other_scheduler;  /* a loaded library whose tasks aren't asyncio's; or NULL */
	struct collector collector;   /* which finds those */
	struct addresses others;      /* the greenlets and coroutines that it has found */
	u32 stack_start;	      /* which word of a greenlet has that, once it is known */
};

/* Each call searches the next part of the heap, if the scheduler is one that needs that. */
void tasks_find_lists(struct reader reader, u64 runtime, u64 interpreter, u64 deadline,
		      struct task_lists *lists);
/* Adds to `tasks`. */
void tasks_read(struct reader reader, struct task_lists *lists, u64 deadline,
		struct suspended_tasks *tasks);

/* Adds asyncio's tasks and all greenlets, in order of name. */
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
	addresses_clear(&lists->others);
	collector_clear(&lists->collector);
}
