#include "inject/arch.h"

#include <cpuid.h>
#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <ucontext.h>

#include "base/error.h"

#define RED_ZONE 128
#define DIRECTION_FLAG 0x400
#define SYSCALL_BYTES 2
#define XSAVE_LEGACY_BYTES 576 /* x87, SSE and the header */
#define XSAVE_FEATURES_AT 512
#define XSAVE_SOFTWARE_AT 464
#define UC_FP_XSTATE 1
#define UC_SIGCONTEXT_SS 2
#define UC_STRICT_RESTORE_SS 4

const u8 arch_sigreturn_code[] = { 0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05 };
const size_t arch_sigreturn_size = sizeof(arch_sigreturn_code);

void arch_read_call(pid_t tid, const struct user_regs_struct *regs, struct interrupted_call *call)
{
	long failure = (long)regs->orig_rax < 0 ? 0 : -(long)regs->rax;

	*call = (struct interrupted_call){
		failure == EINTR || (failure >= ERESTARTSYS && failure <= ERESTART_RESTARTBLOCK),
		failure == ERESTARTSYS ? ERESTARTSYS : ERESTARTNOHAND,
		(long)regs->orig_rax,
		{ regs->rdi, regs->rsi, regs->rdx, regs->r10, regs->r8, regs->r9 },
		regs->rip,
	};
}

void arch_rewind(struct user_regs_struct *regs, const struct interrupted_call *call)
{
	arch_set_place(regs, call->return_address - SYSCALL_BYTES, regs->rsp);
	arch_set_arguments(regs, call->arguments);
	regs->rax = call->number;
}

void arch_interrupt(struct user_regs_struct *regs, const struct interrupted_call *call,
		    bool at_signal_stop)
{
	arch_set_arguments(regs, call->arguments);
	regs->rax = -(long)call->code;
}

/* Returns the size. The kernel refuses one that has room for features the thread may not use. */
static long save_vectors(pid_t pid, u8 *out, size_t capacity)
{
	struct iovec request = { out, capacity - sizeof(u32) };
	struct _fpx_sw_bytes mark = { FP_XSTATE_MAGIC1, .xstate_size = XSAVE_LEGACY_BYTES };
	u32 end_mark = FP_XSTATE_MAGIC2;
	u64 features;

	request.iov_len &= ~63ULL;
	if (ptrace(PTRACE_GETREGSET, pid, NT_X86_XSTATE, &request) < 0) /* a CPU without XSAVE */
		return errno != ENODEV || ptrace(PTRACE_GETFPREGS, pid, 0, out) < 0 ?
			       error_errno() :
			       XSAVE_LEGACY_BYTES;
	memcpy(&features, out + XSAVE_FEATURES_AT, sizeof(features));
	for (unsigned int bit = 2; bit < 63; bit++) {
		unsigned int size = 0, offset = 0, unused[2];

		if (features >> bit & 1)
			__cpuid_count(0xd, bit, size, offset, unused[0], unused[1]);
		mark.xstate_size = MAX(mark.xstate_size, offset + size);
	}
	if (mark.xstate_size > request.iov_len)
		return -E2BIG;
	mark.extended_size = mark.xstate_size + sizeof(end_mark);
	/* SSE's control word counts even if its registers are clear. */
	mark.xstate_bv = features | 3;
	memcpy(out + XSAVE_SOFTWARE_AT, &mark, sizeof(mark));
	memcpy(out + mark.xstate_size, &end_mark, sizeof(end_mark));
	return mark.extended_size;
}

int arch_build_frame(pid_t pid, const struct user_regs_struct *regs, u64 signal_mask, u64 sigreturn,
		     struct signal_frame *frame)
{
	struct contents {
		u64 padding, return_address;
		ucontext_t context;
		_Alignas(64) u8 vectors[];
	} *out = memset(frame->bytes, 0, sizeof(frame->bytes));
	greg_t *saved = out->context.uc_mcontext.gregs;
	long size = save_vectors(pid, out->vectors, sizeof(frame->bytes) - sizeof(*out));

	if (size < 0)
		return (int)size;
	frame->size = sizeof(*out) + size;
	frame->address = (regs->rsp - RED_ZONE - frame->size) & ~63ULL;
	frame->stack_pointer = frame->address + offsetof(struct contents, context);
	out->return_address = sigreturn;
	out->context.uc_flags = UC_FP_XSTATE | UC_SIGCONTEXT_SS | UC_STRICT_RESTORE_SS;
	out->context.uc_stack.ss_flags = ARCH_KEEP_SIGNAL_STACK;
	out->context.uc_mcontext.fpregs = (fpregset_t)(frame->address + sizeof(*out));
	memcpy(&out->context.uc_sigmask, &signal_mask, sizeof(signal_mask));

	const u64 values[] = {
		regs->r8,  regs->r9,  regs->r10, regs->r11, regs->r12, regs->r13,
		regs->r14, regs->r15, regs->rdi, regs->rsi, regs->rbp, regs->rbx,
		regs->rdx, regs->rax, regs->rcx, regs->rsp, regs->rip, regs->eflags
	};

	_Static_assert(REG_R8 == 0 && REG_EFL == 17, "in the order of struct sigcontext");
	memcpy(saved, values, sizeof(values));
	saved[REG_CSGSFS] = (greg_t)(regs->cs | regs->ss << 48);
	return 0;
}

void arch_set_place(struct user_regs_struct *regs, u64 ip, u64 stack_pointer)
{
	regs->rip = ip;
	regs->rsp = stack_pointer;
	regs->orig_rax = -1; /* nothing to restart */
}

void arch_set_arguments(struct user_regs_struct *regs, const u64 arguments[6])
{
	regs->rdi = arguments[0];
	regs->rsi = arguments[1];
	regs->rdx = arguments[2];
	regs->r10 = arguments[3];
	regs->r8 = arguments[4];
	regs->r9 = arguments[5];
}

void arch_set_result(struct user_regs_struct *regs, long result)
{
	regs->rax = result;
}

void arch_call_function(struct user_regs_struct *regs, u64 function, const u64 arguments[6])
{
	arch_set_place(regs, function, regs->rsp - sizeof(u64)); /* the frame's return_address */
	arch_set_arguments(regs, arguments);
	regs->rcx = regs->r10;
	regs->eflags &= ~DIRECTION_FLAG;
}

int arch_replace_call(pid_t pid, struct user_regs_struct *regs, long number, const u64 arguments[6])
{
	struct user_regs_struct changed = *regs;

	changed.orig_rax = number;
	arch_set_arguments(&changed, arguments);
	return ptrace(PTRACE_SETREGS, pid, 0, &changed) < 0 ? error_errno() : 0;
}
