#include "target/arch.h"

#include <elf.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <ucontext.h>

#include "base/error.h"

const u8 arch_sigreturn_code[] = { 0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4 };
const size_t arch_sigreturn_size = sizeof(arch_sigreturn_code);

/* struct pt_regs begins as struct user_regs_struct does. */
int arch_register_offset(const char *name, size_t size)
{
	if (size == 2 && !memcmp(name, "sp", 2))
		return offsetof(struct user_regs_struct, sp);
	if (size < 2 || (name[0] != 'x' && name[0] != 'w'))
		return -1;

	char *end;
	unsigned long number = strtoul(name + 1, &end, 10);

	return end == name + size && number <= 30 ? (int)(number * sizeof(u64)) : -1;
}

u16 arch_argument_register(unsigned int index)
{
	return index * sizeof(u64);
}

u16 arch_ip_register(void)
{
	return offsetof(struct user_regs_struct, pc);
}

size_t arch_landing_pad_size(const u8 code[4])
{
	u32 instruction;

	memcpy(&instruction, code, sizeof(instruction));
	/* bti c, paciasp and pacibsp */
	return instruction == 0xd503245f || instruction == 0xd503233f || instruction == 0xd503237f ?
		       4 :
		       0;
}

int arch_build_frame(pid_t pid, const struct user_regs_struct *regs, u64 signal_mask,
		     struct signal_frame *frame)
{
	struct contents {
		siginfo_t info;
		ucontext_t context;
	} *out = memset(frame->bytes, 0, sizeof(*out));
	mcontext_t *saved = &out->context.uc_mcontext;
	struct fpsimd_context *vectors = (struct fpsimd_context *)saved->__reserved;
	struct user_fpsimd_struct now;
	struct iovec request = { &now, sizeof(now) };

	/* A system call keeps nothing of the SVE registers beyond these. */
	if (ptrace(PTRACE_GETREGSET, pid, NT_PRFPREG, &request) < 0)
		return error_errno();
	vectors->head = (struct _aarch64_ctx){ FPSIMD_MAGIC, sizeof(*vectors) };
	vectors->fpsr = now.fpsr;
	vectors->fpcr = now.fpcr;
	memcpy(vectors->vregs, now.vregs, sizeof(now.vregs));

	frame->size = sizeof(*out);
	frame->stack_pointer = frame->address = (regs->sp - sizeof(*out)) & ~15ULL;
	out->context.uc_stack.ss_flags = SS_DISABLE;
	memcpy(&out->context.uc_sigmask, &signal_mask, sizeof(signal_mask));
	memcpy(saved->regs, regs->regs, sizeof(saved->regs));
	saved->sp = regs->sp;
	saved->pc = regs->pc;
	saved->pstate = regs->pstate;
	return 0;
}

void arch_set_place(struct user_regs_struct *regs, u64 ip, u64 stack_pointer)
{
	regs->pc = ip;
	regs->sp = stack_pointer;
}

/* Should we die between the two writes, rt_sigreturn still finds its frame. */
int arch_replace_call(pid_t pid, struct user_regs_struct *regs, long number, const u64 arguments[6])
{
	int call = (int)number;
	struct iovec registers = { regs, sizeof(*regs) }, system_call = { &call, sizeof(call) };

	memcpy(regs->regs, arguments, 6 * sizeof(u64));
	if (ptrace(PTRACE_SETREGSET, pid, NT_PRSTATUS, &registers) < 0 ||
	    ptrace(PTRACE_SETREGSET, pid, NT_ARM_SYSTEM_CALL, &system_call) < 0)
		return error_errno();
	return 0;
}
