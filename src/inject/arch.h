/* A tracee's registers and signal frames, for this CPU: arch_x86_64.c or arch_aarch64.c. */
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include "portable.h"

/* Instructions that make the rt_sigreturn system call, as libc or the vDSO has them. */
extern const u8 arch_sigreturn_code[];
extern const size_t arch_sigreturn_size;

/* The kernel's own error numbers for a call that it means to restart. */
enum restart_code {
	ERESTARTSYS = 512,
	ERESTARTNOHAND = 514,	     /* unless a handler runs first */
	ERESTART_RESTARTBLOCK = 516, /* likewise, by restart_syscall(), which knows the time left */
};

/* The system call that a thread was in when we interrupted it. */
struct interrupted_call {
	bool interrupted;	/* it means to restart, or has failed with EINTR */
	enum restart_code code; /* that would have it made again */
	long number;
	u64 arguments[6];
	u64 return_address;
};

/*
 * For a thread that stopped on its way to user mode. On entry, `call` is its last known system
 * call; on arm64 that may be the only copy of the first argument.
 */
void arch_read_call(pid_t tid, const struct user_regs_struct *regs, struct interrupted_call *call);

/* Makes `regs` those of a thread that is about to make the call. */
void arch_rewind(struct user_regs_struct *regs, const struct interrupted_call *call);

/*
 * Makes `regs` those of a thread that leaves the call with its restart code. `at_signal_stop`: the
 * thread stopped on its way to user mode, and not at a call's exit.
 */
void arch_interrupt(struct user_regs_struct *regs, const struct interrupted_call *call,
		    bool at_signal_stop);

#define ARCH_FRAME_BYTES 12288
/* Invalid, which makes rt_sigreturn leave the thread's alternate stack as it is. */
#define ARCH_KEEP_SIGNAL_STACK 0x7f

/* A signal frame, and where in the tracee it belongs. */
struct signal_frame {
	u64 address;
	u64 stack_pointer; /* with which rt_sigreturn finds it */
	size_t size;
	_Alignas(64) u8 bytes[ARCH_FRAME_BYTES];
};

/*
 * Builds a frame, below the stack in use, from which rt_sigreturn resumes a stopped tracee with
 * `regs`. `sigreturn` is the address of that call.
 */
int arch_build_frame(pid_t pid, const struct user_regs_struct *regs, u64 signal_mask, u64 sigreturn,
		     struct signal_frame *frame);

void arch_set_place(struct user_regs_struct *regs, u64 ip, u64 stack_pointer);
void arch_set_arguments(struct user_regs_struct *regs, const u64 arguments[6]);
void arch_set_result(struct user_regs_struct *regs, long result);

/* With `regs` pointing at rt_sigreturn: calls a function, which returns to there. */
void arch_call_function(struct user_regs_struct *regs, u64 function, const u64 arguments[6]);

/* At a system call's entry: makes it another, which returns to the place in `regs`. */
int arch_replace_call(pid_t pid, struct user_regs_struct *regs, long number,
		      const u64 arguments[6]);
