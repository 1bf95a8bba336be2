/* A compiler moves a function's rare paths far away, where a stripped file has no symbol. */
#pragma once

#include "elf/elf_file.h"

struct code_range {
	u64 start, size;
};

/* Its size is 0 if the function has none. */
struct code_range cold_part_find(struct elf_file *file, struct code_range function);
