/* CPython describes the formats in Objects/lnotab_notes.txt and InternalDocs/code_objects.md. */
#include "cpython/lines.h"

#include "base/memory.h"

#define NO_LINE_IN_3_10 (-128)

/* The kinds of entry, from 3.11. Those below the first stay on the same line. */
enum {
	ONE_LINE_0 = 10,
	NO_COLUMNS = 13,
	LONG_FORM = 14,
};

static void add_range(struct line_table *table, u32 start, u32 line)
{
	if (line == (table->count ? table->ranges[table->count - 1].line : table->first_line))
		return;
	GROW(table->ranges, table->capacity, table->count + 1);
	table->ranges[table->count++] = (struct line_range){ start, line };
}

/* Pairs of a length in bytes and a change of line. The change comes first from 3.10. */
static void decode_pairs(struct line_table *table, u32 minor, const u8 *at, const u8 *end)
{
	u32 offset = 0, line = table->first_line;

	for (; end - at >= 2; at += 2) {
		s32 change = at[1] < 0x80 ? at[1] : at[1] - 0x100;

		line += minor == 10 && change == NO_LINE_IN_3_10 ? 0 : change;
		add_range(table, (minor == 10 ? offset : offset + at[0]) / 2, line);
		offset += at[0];
	}
}

static u32 signed_varint(const u8 *at, const u8 *end)
{
	u32 value = 0;

	for (u32 shift = 0; at < end && shift < 32; shift += 6) {
		value |= (u32)(*at & 0x3f) << shift;
		if (!(*at++ & 0x40))
			break;
	}
	return value & 1 ? -(value >> 1) : value >> 1;
}

/* Only an entry's first byte has its top bit set. */
static void decode_locations(struct line_table *table, const u8 *at, const u8 *end)
{
	u32 start = 0, line = table->first_line;

	for (; at < end; at++) {
		u32 kind = *at >> 3 & 15;

		if (!(*at & 0x80))
			continue;
		if (kind == NO_COLUMNS || kind == LONG_FORM)
			line += signed_varint(at + 1, end);
		else if (kind >= ONE_LINE_0 && kind < NO_COLUMNS)
			line += kind - ONE_LINE_0;
		add_range(table, start, line);
		start += (*at & 7) + 1;
	}
}

void line_table_decode(struct line_table *table, u32 minor, u32 first_line, const u8 *bytes,
		       size_t size)
{
	table->first_line = first_line;
	if (minor < 11)
		decode_pairs(table, minor, bytes, bytes + size);
	else
		decode_locations(table, bytes, bytes + size);
}

u32 line_table_find(const struct line_table *table, s64 position)
{
	size_t begun = COUNT_AT_MOST(table->ranges, table->count, start, position);

	/* A module's first instruction is on line 0. */
	return begun && table->ranges[begun - 1].line ? table->ranges[begun - 1].line :
							table->first_line;
}

void line_table_clear(struct line_table *table)
{
	free(table->ranges);
	*table = (struct line_table){ 0 };
}
