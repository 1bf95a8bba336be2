/* Reads the stacks of a Python's threads from outside, without stopping it. */
#pragma once

#include "cpython/lines.h"
#include "function.h"
#include "proc/memory.h"
#include "proc/procfs.h"

struct python_threads {
	struct python_thread {
		pid_t tid;
		u64 state; /* the address of its PyThreadState */
	} * entries;
	size_t count, capacity;
};

/* The threads that are in Python code: each once, in the newest interpreter that it runs in. */
void stacks_find_threads(struct reader reader, u64 runtime, const struct threads *threads,
			 struct python_threads *found);
/* 0 if it isn't among them. */
static inline u64 python_threads_state(const struct python_threads *found, pid_t tid)
{
	for (size_t i = 0; i < found->count; i++) {
		if (found->entries[i].tid == tid)
			return found->entries[i].state;
	}
	return 0;
}

void python_threads_clear(struct python_threads *found);

struct stack {
	struct stack_frame {
		u64 address, code;
		u64 state;    /* its thread's, or 0 if that isn't known */
		u64 globals;  /* as they were, since the frame may be gone */
		s64 position; /* as from frame_position() */
	} * frames;	      /* the calls, innermost first */
	size_t count, capacity;
	u64 top;  /* top_frame() as it was */
	bool cut; /* the walk didn't reach the outermost frame */
};

/* False if the thread is too busy to be read twice with the same result by the deadline. */
bool stacks_read(struct reader reader, u64 state, u64 deadline, struct stack *stack);
/* Reads once, from `frame` outwards. For frames that can't change, as a suspended greenlet's. */
void stacks_walk(struct reader reader, u64 frame, u64 state, u64 deadline, struct stack *stack);
void stack_clear(struct stack *stack);

/* Finds the names, module and origin of a frame's function. */
bool stacks_describe(struct reader reader, const struct stack_frame *frame,
		     struct function *function);
/* The rest of that, for a function that has its names. */
void stacks_place(struct reader reader, const struct stack_frame *frame, struct function *function);

/* Reads its code, its globals and its position. */
struct stack_frame stacks_frame_at(struct reader reader, u64 address, u64 state);
bool stacks_read_lines(struct reader reader, u64 code, struct line_table *table);
