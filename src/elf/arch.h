/* Where a BPF program finds registers: offsets in the kernel's struct pt_regs, for this CPU. */
#pragma once

#include <sys/user.h>

#include "records.h"

/* For a register in a USDT operand. -ENOENT if the name isn't one. */
int arch_register_offset(const char *name, size_t size);
u16 arch_ip_register(void);
u16 arch_sp_register(void);
/* Those that unwinding needs, by their numbers in DWARF. Returns how many there are. */
size_t arch_dwarf_registers(const u16 **offsets);
/* Those and the instruction pointer, in the order that perf has them. Returns its mask for them. */
u64 arch_perf_registers(const u16 **offsets);

/* Where a long jump at `address` leads; 0 if these bytes aren't one. */
#define JUMP_BYTES 6
u64 arch_jump_target(const u8 code[JUMP_BYTES], u64 address);

/* At a function's entry: its first arguments. */
extern const u16 arch_argument_registers[SITE_ARGUMENTS];
/* During a system call: its number, and then its arguments. */
extern const u16 arch_syscall_registers[7];
