/* The dynamic section of a loaded library, or of the program, as it lies in memory. */
#pragma once

#include <linux/elf.h>

#include "bridge/base/system.h"

/* struct dl_phdr_info */
struct listed_library {
	u64 base;
	const char *name;
	const Elf64_Phdr *segments;
	u16 segment_count;
	u64 loads, unloads;
};

struct library {
	u64 base, start, end, read_only_start, read_only_end;
	const Elf64_Phdr *segments;
	u16 segment_count;
	const Elf64_Sym *symbols;
	const char *strings;
	const u32 *gnu_hash, *hash;
	struct {
		const Elf64_Rela *entries;
		u64 count;
	} relocations[2];
};

struct library library_read(const struct listed_library *listed);
/* One that it defines, or NULL. dlsym() may give the program's own stub for an import instead. */
const Elf64_Sym *library_symbol(const struct library *library, const char *name, u32 type);
/* Far quicker than going through its relocations. */
bool library_imports(const struct library *library, const char *name);

INLINE bool holds(const struct library *library, const void *address)
{
	return (u64)address >= library->start && (u64)address < library->end;
}
