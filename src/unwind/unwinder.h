/* Unwinds a copy of a thread's registers and stack, by the tables in the files that it maps. */
#pragma once

#include "samples.h"
#include "unwind/native_stack.h"

/* Starts zeroed. */
struct unwinder {
	struct unwound_process *processes;
	struct native_file *files;
};

/* Without `all_registers`, only its instruction and stack pointers are known. */
void unwinder_run(struct unwinder *unwinder, pid_t pid, const struct native_stack_copy *copy,
		  bool all_registers, struct native_stack *stack);
/* At exec and exit. Functions that it gave are freed unless another process maps their files. */
void unwinder_forget(struct unwinder *unwinder, pid_t pid);
void unwinder_clear(struct unwinder *unwinder);
