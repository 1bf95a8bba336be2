/* All that the target room knows of the CPU: arch_x86_64.c or arch_aarch64.c. */
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include "records.h"

/* Offsets in the kernel's struct pt_regs. The first gives -1 for a name that isn't a register. */
int arch_register_offset(const char *name, size_t size);
u16 arch_argument_register(unsigned int index);
u16 arch_ip_register(void);

/* The size of the branch-target mark that these bytes of a function begin with, if they do. */
size_t arch_landing_pad_size(const u8 code[4]);

/* Instructions that make the rt_sigreturn system call, as libc or the vDSO has them. */
extern const u8 arch_sigreturn_code[];
extern const size_t arch_sigreturn_size;

#define ARCH_FRAME_BYTES 8192

/* A signal frame, and where in the tracee it belongs. */
struct signal_frame {
	u64 address;
	u64 stack_pointer; /* with which rt_sigreturn finds it */
	size_t size;
	_Alignas(64) u8 bytes[ARCH_FRAME_BYTES];
};

/* Builds a frame, below the stack in use, from which rt_sigreturn resumes a stopped tracee. */
int arch_build_frame(pid_t pid, const struct user_regs_struct *regs, u64 signal_mask,
		     struct signal_frame *frame);

void arch_set_place(struct user_regs_struct *regs, u64 ip, u64 stack_pointer);

/* At a system call's entry: makes it another, which returns to the place in `regs`. */
int arch_replace_call(pid_t pid, struct user_regs_struct *regs, long number,
		      const u64 arguments[6]);
