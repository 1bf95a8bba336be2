#include "elf/arch.h"

#include <errno.h>
#include <string.h>

/* struct pt_regs begins as struct user_regs_struct does. */
#define REG(name) offsetof(struct user_regs_struct, name)

const u16 arch_argument_registers[SITE_ARGUMENTS] = { REG(rdi), REG(rsi), REG(rdx) };
const u16 arch_syscall_registers[7] = { REG(orig_rax), REG(rdi), REG(rsi), REG(rdx),
					REG(r10),      REG(r8),	 REG(r9) };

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
	return -ENOENT;
}

u16 arch_ip_register(void)
{
	return REG(rip);
}

u16 arch_sp_register(void)
{
	return REG(rsp);
}

size_t arch_dwarf_registers(const u16 **offsets)
{
	static const u16 all[] = { REG(rax), REG(rdx), REG(rcx), REG(rbx), REG(rsi), REG(rdi),
				   REG(rbp), REG(rsp), REG(r8),	 REG(r9),  REG(r10), REG(r11),
				   REG(r12), REG(r13), REG(r14), REG(r15) };

	*offsets = all;
	return ARRAY_SIZE(all);
}

u64 arch_perf_registers(const u16 **offsets)
{
	static const u16 all[] = { REG(rax), REG(rbx), REG(rcx), REG(rdx), REG(rsi), REG(rdi),
				   REG(rbp), REG(rsp), REG(rip), REG(r8),  REG(r9),  REG(r10),
				   REG(r11), REG(r12), REG(r13), REG(r14), REG(r15) };

	*offsets = all;
	return 0xff01ff; /* without the flags and the segments */
}

u64 arch_jump_target(const u8 code[JUMP_BYTES], u64 address)
{
	u32 opcode_size = code[0] == 0xe9 ? 1 : code[0] == 0x0f && code[1] >> 4 == 8 ? 2 : 0;
	s32 distance;

	memcpy(&distance, code + opcode_size, sizeof(distance));
	return opcode_size ? address + opcode_size + sizeof(distance) + distance : 0;
}
