/* The contract between bpf/interrupt.h and the helper. Both maps are by the tracer's tids. */
#pragma once

#include "portable.h"

#define NOT_IN_CALL (-1)

enum thread_activity {
	THREAD_RUNNING,
	THREAD_SLEEPING, /* a signal would wake it */
	THREAD_BLOCKED,	 /* in any other way */
	THREAD_FROZEN,
};

/* A thread as the kernel sees it. */
struct thread_view {
	u32 tid;
	/* For a running thread this call may be over, since only an interrupt clears it. */
	s32 number;
	u64 arguments[6];
	u64 return_address;
	u8 activity;
	u8 stop_signal; /* one that would stop it under ptrace, and do nothing otherwise; or 0 */
	u8 plain_file;	/* argument 0 is a pipe, or a socket with no timeout or low-water mark */
	u8 has_children;
};

/* The `stop_requests` map: the thread is to stop itself as soon as it is seized and in no call. */
struct stop_request {
	u64 deadline;		 /* of the wait that it was interrupted in, or 0 */
	struct thread_view call; /* the one that it came out of; its tid is 0 if there was none */
	s64 result;		 /* of that call */
	u32 signal;		 /* that it has sent itself, or 0 */
};

/* The `awaited_threads` map. */
enum await_state {
	AWAIT_IN_CALL,
	AWAIT_HELD,    /* it has returned, and waits for the helper */
	AWAIT_STOPPED, /* and then stopped itself */
	AWAIT_MISSED,  /* or went on */
};

#define LONGEST_AWAIT_NS 500000000 /* that a thread is held for */
