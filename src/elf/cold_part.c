/* The cold part has its own entry in the unwinding tables, and most jumps out of the function. */
#include "elf/cold_part.h"

#include <string.h>

#include "base/memory.h"
#include "elf/arch.h"

#define LONGEST_FUNCTION (1 << 20)
#define FEWEST_JUMPS 4 /* tail calls, and bytes that only look like jumps, are fewer */
#define TABLE_OFFSET 12

struct table_entry {
	s32 start, rules; /* from the start of the section */
};

static int compare_start(const void *offset, const void *element)
{
	struct table_entry entries[2];

	memcpy(entries, element, sizeof(entries));
	return *(const s64 *)offset < entries[0].start ? -1 :
							 *(const s64 *)offset >= entries[1].start;
}

struct code_range cold_part_find(struct elf_file *file, struct code_range function)
{
	static const u8 usual_header[] = { 1, 0x1b, 0x03,
					   0x3b }; /* a version, and three encodings */
	u64 base, size = MIN(function.size, LONGEST_FUNCTION);
	const Elf_Data *section = elf_file_section(file, ".eh_frame_hdr", &base);
	AUTO_FREE u8 *code = must_allocate(size + JUMP_BYTES);
	struct table_entry entries[2];

	if (!section || section->d_size < TABLE_OFFSET + sizeof(entries) ||
	    memcmp(section->d_buf, usual_header, sizeof(usual_header)) != 0 ||
	    elf_file_read(file, function.start, code, size) < 0)
		return (struct code_range){ 0 };

	const u8 *table = (const u8 *)section->d_buf + TABLE_OFFSET;
	size_t count = (section->d_size - TABLE_OFFSET) / sizeof(*entries) - 1, best = 0;
	AUTO_FREE u32 *jumps = must_allocate(count * sizeof(*jumps));

	for (u64 at = 0; at < size; at++) {
		u64 target = arch_jump_target(code + at, function.start + at);
		const u8 *found = target && target - function.start >= size ?
					  bsearch(&(s64){ target - base }, table, count,
						  sizeof(*entries), compare_start) :
					  NULL;
		size_t index = found ? (found - table) / sizeof(*entries) : 0;

		if (found && ++jumps[index] > jumps[best])
			best = index;
	}
	memcpy(entries, table + best * sizeof(*entries), sizeof(entries));
	return (struct code_range){ base + entries[0].start,
				    jumps[best] < FEWEST_JUMPS ?
					    0 :
					    (s64)entries[1].start - entries[0].start };
}
