#include "inject/arch.h"

#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/uio.h>
#include <ucontext.h>

#include "inject/tracee.h"

const u8 arch_sigreturn_code[] = { 0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4 };
const size_t arch_sigreturn_size = sizeof(arch_sigreturn_code);

#define SVC 0xd4000001
#define LINK_REGISTER 30
#define BRANCH_TYPE 0xc00 /* in pstate: the last instruction was an indirect branch */

/* The start of what ptrace gives for NT_ARM_SVE. The registers follow as in a signal frame. */
struct sve_header {
	u32 size, max_size;
	u16 length, max_length, is_live, reserved;
};

static bool is_system_call(pid_t tid, u64 address)
{
	return (u32)ptrace(PTRACE_PEEKTEXT, tid, address, 0) == SVC;
}

/*
 * The kernel has rewound a call that it means to restart, so that looks like one about to begin. It
 * has put the result of any other in place of the first argument.
 */
void arch_read_call(pid_t tid, const struct user_regs_struct *regs, struct interrupted_call *call)
{
	struct interrupted_call before = *call;

	*call = (struct interrupted_call){
		false, ERESTARTNOHAND, (long)regs->regs[8], { 0 }, regs->pc
	};
	memcpy(call->arguments, regs->regs, sizeof(call->arguments));
	if (is_system_call(tid, regs->pc)) {
		call->interrupted = true;
		call->return_address += sizeof(u32);
	} else if (regs->pc == before.return_address) {
		call->interrupted = (long)regs->regs[0] == -EINTR;
		call->arguments[0] = before.arguments[0];
	}
}

void arch_rewind(struct user_regs_struct *regs, const struct interrupted_call *call)
{
	regs->pc = call->return_address - sizeof(u32);
	arch_set_arguments(regs, call->arguments);
}

/* On arm64 the kernel reads the restart code before a signal stop, so there we must rewind. */
void arch_interrupt(struct user_regs_struct *regs, const struct interrupted_call *call,
		    bool at_signal_stop)
{
	arch_rewind(regs, call);
	if (at_signal_stop)
		return;
	regs->pc = call->return_address;
	regs->regs[0] = -(long)call->code;
}

#define REGISTERS_OF_GCS 0x410

/* Our system calls would clear the upper parts of these registers. */
static int save_sve(pid_t pid, u8 *out, size_t capacity)
{
	struct iovec request = { out, capacity / 16 * 16 };
	struct sve_header header = { 0 };

	if (ptrace(PTRACE_GETREGSET, pid, NT_ARM_SVE, &request) >= 0)
		memcpy(&header, out, sizeof(header));

	size_t size =
		header.is_live & 1 ? (SVE_SIG_CONTEXT_SIZE(header.length / 16) + 15) / 16 * 16 : 0;
	struct sve_context context = { .head = { SVE_MAGIC, size }, .vl = header.length };

	if (size + sizeof(struct _aarch64_ctx) > capacity)
		return -EAGAIN;
	memcpy(out, &context, sizeof(context));
	memset(out + size, 0, capacity - size);
	return 0;
}

/* With a guarded control stack, the kernel would kill it for a frame that it didn't make itself. */
static bool has_shadow_stack(pid_t pid)
{
	u64 state[3] = { 0 };

	tracee_regset(PTRACE_GETREGSET, pid, REGISTERS_OF_GCS, state, sizeof(state));
	return state[0] & 1;
}

int arch_build_frame(pid_t pid, const struct user_regs_struct *regs, u64 signal_mask, u64 sigreturn,
		     struct signal_frame *frame)
{
	struct contents {
		siginfo_t info;
		ucontext_t context;
	} *out = memset(frame->bytes, 0, sizeof(*out));
	mcontext_t *saved = &out->context.uc_mcontext;
	struct fpsimd_context *vectors = (struct fpsimd_context *)saved->__reserved;
	struct user_fpsimd_struct now;

	if (has_shadow_stack(pid))
		return -EOPNOTSUPP;
	if (tracee_regset(PTRACE_GETREGSET, pid, NT_PRFPREG, &now, sizeof(now)) < 0)
		return -errno;
	vectors->head = (struct _aarch64_ctx){ FPSIMD_MAGIC, sizeof(*vectors) };
	vectors->fpsr = now.fpsr;
	vectors->fpcr = now.fpcr;
	memcpy(vectors->vregs, now.vregs, sizeof(now.vregs));

	frame->size = sizeof(*out);
	frame->stack_pointer = frame->address = (regs->sp - sizeof(*out)) & ~15ULL;
	out->context.uc_stack.ss_flags = ARCH_KEEP_SIGNAL_STACK;
	memcpy(&out->context.uc_sigmask, &signal_mask, sizeof(signal_mask));
	memcpy(saved->regs, regs->regs, sizeof(saved->regs));
	saved->sp = regs->sp;
	saved->pc = regs->pc;
	saved->pstate = regs->pstate;
	return save_sve(pid, (u8 *)(vectors + 1), sizeof(saved->__reserved) - sizeof(*vectors));
}

void arch_set_place(struct user_regs_struct *regs, u64 ip, u64 stack_pointer)
{
	regs->pc = ip;
	regs->sp = stack_pointer;
	regs->pstate &= ~BRANCH_TYPE;
}

void arch_set_arguments(struct user_regs_struct *regs, const u64 arguments[6])
{
	memcpy(regs->regs, arguments, 6 * sizeof(u64));
}

void arch_set_result(struct user_regs_struct *regs, long result)
{
	regs->regs[0] = result;
}

void arch_call_function(struct user_regs_struct *regs, u64 function, const u64 arguments[6])
{
	regs->regs[LINK_REGISTER] = regs->pc;
	regs->pc = function;
	arch_set_arguments(regs, arguments);
}

/* Should we die between the two writes, rt_sigreturn still finds its frame. */
int arch_replace_call(pid_t pid, struct user_regs_struct *regs, long number, const u64 arguments[6])
{
	struct user_regs_struct changed = *regs;

	arch_set_arguments(&changed, arguments);

	int result = tracee_regset(PTRACE_SETREGSET, pid, NT_PRSTATUS, &changed, sizeof(changed));

	return result < 0 ? result :
			    tracee_regset(PTRACE_SETREGSET, pid, NT_ARM_SYSTEM_CALL,
					  &(int){ (int)number }, sizeof(int));
}
