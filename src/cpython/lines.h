/* A code object's table from instructions to lines, in any version's format. */
#pragma once

#include "portable.h"

struct line_table {
	struct line_range {
		u32 start; /* the index of its first instruction */
		u32 line;
	} * ranges;
	size_t count, capacity;
	u32 first_line;
};

/* The bytes may be anything. `table` must start zeroed. */
void line_table_decode(struct line_table *table, u32 minor, u32 first_line, const u8 *bytes,
		       size_t size);
/* `position` is as from frame_position(). An instruction that has no line gets the one before. */
u32 line_table_find(const struct line_table *table, s64 position);
void line_table_clear(struct line_table *table);
