/* System calls made by a tracee on our behalf. */
#pragma once

#include "cpython/process_view.h"
#include "inject/arch.h"
#include "inject/seccomp.h"
#include "inject/tracee.h"

#define REMOTE_SCRATCH_BYTES 512

struct remote {
	/* The caller sets these. */
	struct tracee *tracee;
	int memory;
	u64 sigreturn;
	struct seccomp seccomp;

	bool begun;
	struct user_regs_struct regs; /* at the call of rt_sigreturn */
	u64 signal_mask;	      /* the tracee's own */
	u64 scratch;		      /* memory in the tracee for the calls' arguments */
};

/* Returns the address of code that calls rt_sigreturn, or 0. The process may be running. */
u64 remote_find_sigreturn(int memory, const struct process_view *process);

/*
 * The tracee is at a stop that leads to user space. It needs no matching end: when it is released,
 * or we die, it puts itself back and goes on with `resume`.
 */
int remote_begin(struct remote *remote, const struct user_regs_struct *resume);

/* Returns the call's result, or a negative errno. */
long remote_call_with(struct remote *remote, long number, const u64 arguments[6]);

#define remote_call(remote, number, ...) \
	remote_call_with(remote, number, (const u64[6]){ __VA_ARGS__ })

/* Runs a function that is safe at any point of the program, and makes no system call. */
int remote_run(struct remote *remote, u64 function, u64 first, u64 second);

struct followed_call {
	long number, result;
	u64 arguments[6];
};

/* For such a function that makes some. If we die, it still runs to its end. */
int remote_start(struct remote *remote, u64 function, u64 first, u64 second);
/*
 * Runs it to the end of its next system call and returns 1, or to its own end and returns 0. A call
 * that the seccomp filters forbid fails with EPERM.
 */
int remote_follow(struct remote *remote, struct followed_call *call);

/*
 * Puts the tracee back as it was when it was interrupted in a call, with `stopped`. The kernel then
 * restarts the call, or fails it for a signal that came meanwhile. By way of rt_sigreturn that
 * signal would come before the call, and wake nobody.
 */
int remote_resume_call(struct remote *remote, const struct user_regs_struct *stopped,
		       const struct interrupted_call *call);
