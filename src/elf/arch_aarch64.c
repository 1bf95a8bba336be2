#include "elf/arch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

const u16 arch_argument_registers[SITE_ARGUMENTS] = { 0, 8, 16 };
/* syscallno, orig_x0, and x1 to x5 */
const u16 arch_syscall_registers[7] = { 280, 272, 8, 16, 24, 32, 40 };

/* struct pt_regs begins as struct user_regs_struct does. */
int arch_register_offset(const char *name, size_t size)
{
	if (size == 2 && !memcmp(name, "sp", 2))
		return offsetof(struct user_regs_struct, sp);
	if (size < 2 || (name[0] != 'x' && name[0] != 'w'))
		return -ENOENT;

	char *end;
	unsigned long number = strtoul(name + 1, &end, 10);

	return end == name + size && number <= 30 ? (int)(number * sizeof(u64)) : -ENOENT;
}

u16 arch_ip_register(void)
{
	return offsetof(struct user_regs_struct, pc);
}

u16 arch_sp_register(void)
{
	return offsetof(struct user_regs_struct, sp);
}

/* x0 to x30, sp and pc: DWARF, perf and the kernel agree on their order. */
static const u16 general_registers[] = { 0,   8,   16,	24,  32,  40,  48,  56,	 64,  72,  80,
					 88,  96,  104, 112, 120, 128, 136, 144, 152, 160, 168,
					 176, 184, 192, 200, 208, 216, 224, 232, 240, 248, 256 };

size_t arch_dwarf_registers(const u16 **offsets)
{
	*offsets = general_registers;
	return ARRAY_SIZE(general_registers) - 1;
}

u64 arch_perf_registers(const u16 **offsets)
{
	*offsets = general_registers;
	return (1ULL << ARRAY_SIZE(general_registers)) - 1;
}

u64 arch_jump_target(const u8 code[JUMP_BYTES], u64 address)
{
	u32 word;

	memcpy(&word, code, sizeof(word));
	return address % 4 || word >> 26 != 5 /* b */ ? 0 : address + ((s32)(word << 6) >> 4);
}
