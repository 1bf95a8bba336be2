/* What a thread is doing in the kernel, from /proc. */
#pragma once

#include "cpython/process_view.h"
#include "frames.h"
#include "kernel/syscalls.h"
#include "samples.h"

struct thread_activity {
	char cause[WAIT_NAME_SIZE]; /* "running", "gil", or as a wait is named in a trace */
	u64 futex;		    /* if it waits on one */
	u64 stack_pointer, instruction_pointer; /* unless it is running */
};

void activity_read(const struct process_view *process, const struct thread_status *thread,
		   struct thread_activity *activity);

/* The id, as threading.get_ident() gives it, of the owner of an RLock that the frame waits for; or
 * 0. */
u64 activity_lock_owner(struct reader reader, const struct thread_activity *activity, u64 frame);

/* Returns whether it could. `all_registers` is as for unwinder_run(). */
bool activity_copy_stack(const struct process_view *process, pid_t tid,
			 const struct thread_activity *activity, struct native_stack_copy *copy,
			 bool *all_registers);
