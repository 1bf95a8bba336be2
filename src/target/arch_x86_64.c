#include "target/arch.h"

#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <ucontext.h>

#include "base/error.h"

#define RED_ZONE 128
#define UC_SIGCONTEXT_SS 2
#define UC_STRICT_RESTORE_SS 4

/* struct pt_regs begins as struct user_regs_struct does. */
#define REG(name) offsetof(struct user_regs_struct, name)

const u8 arch_sigreturn_code[] = { 0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05 };
const size_t arch_sigreturn_size = sizeof(arch_sigreturn_code);

int arch_register_offset(const char *name, size_t size)
{
	static const struct {
		const char *names[2];
		int offset;
	} registers[] = {
		{ { "rax", "eax" }, REG(rax) },	 { { "rbx", "ebx" }, REG(rbx) },
		{ { "rcx", "ecx" }, REG(rcx) },	 { { "rdx", "edx" }, REG(rdx) },
		{ { "rsi", "esi" }, REG(rsi) },	 { { "rdi", "edi" }, REG(rdi) },
		{ { "rbp", "ebp" }, REG(rbp) },	 { { "rsp", "esp" }, REG(rsp) },
		{ { "r8", "r8d" }, REG(r8) },	 { { "r9", "r9d" }, REG(r9) },
		{ { "r10", "r10d" }, REG(r10) }, { { "r11", "r11d" }, REG(r11) },
		{ { "r12", "r12d" }, REG(r12) }, { { "r13", "r13d" }, REG(r13) },
		{ { "r14", "r14d" }, REG(r14) }, { { "r15", "r15d" }, REG(r15) },
	};

	for (size_t i = 0; i < 2 * ARRAY_SIZE(registers); i++) {
		const char *known = registers[i / 2].names[i % 2];

		if (strlen(known) == size && !memcmp(known, name, size))
			return registers[i / 2].offset;
	}
	return -1;
}

u16 arch_argument_register(unsigned int index)
{
	static const u16 registers[SITE_ARGUMENTS] = { REG(rdi), REG(rsi), REG(rdx) };

	return registers[index];
}

u16 arch_ip_register(void)
{
	return REG(rip);
}

size_t arch_landing_pad_size(const u8 code[4])
{
	return memcmp(code, "\xf3\x0f\x1e\xfa", 4) ? 0 : 4; /* endbr64 */
}

int arch_build_frame(pid_t pid, const struct user_regs_struct *regs, u64 signal_mask,
		     struct signal_frame *frame)
{
	struct contents {
		struct user_fpregs_struct vectors;
		ucontext_t context;
	} *out = memset(frame->bytes, 0, sizeof(*out));
	greg_t *saved = out->context.uc_mcontext.gregs;

	/* The dynamic loader, where we stop a process, keeps nothing in the wider registers. */
	if (ptrace(PTRACE_GETFPREGS, pid, 0, &out->vectors) < 0)
		return error_errno();
	memset(out->vectors.padding, 0, sizeof(out->vectors.padding));

	frame->size = sizeof(*out);
	frame->address = (regs->rsp - RED_ZONE - sizeof(*out)) & ~63ULL;
	frame->stack_pointer = frame->address + offsetof(struct contents, context);
	out->context.uc_flags = UC_SIGCONTEXT_SS | UC_STRICT_RESTORE_SS;
	out->context.uc_stack.ss_flags = SS_DISABLE;
	out->context.uc_mcontext.fpregs = (fpregset_t)frame->address;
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

int arch_replace_call(pid_t pid, struct user_regs_struct *regs, long number, const u64 arguments[6])
{
	regs->orig_rax = number;
	regs->rdi = arguments[0];
	regs->rsi = arguments[1];
	regs->rdx = arguments[2];
	regs->r10 = arguments[3];
	regs->r8 = arguments[4];
	regs->r9 = arguments[5];
	return ptrace(PTRACE_SETREGS, pid, 0, regs) < 0 ? error_errno() : 0;
}
