/* The functions of one trace, each stored once however many processes ran it. */
#pragma once

#include "function.h"

struct symbol {
	u32 index; /* from 0, in order of appearance */
	u32 line;
	enum origin origin;
	const char *file, *name, *module; /* valid UTF-8 */
};

struct symbols {
	struct symbol_entry *entries;
	u32 count;
};

/* `wanted` needs no index, and its strings are copied. The result lives as long as the table. */
const struct symbol *symbols_intern(struct symbols *symbols, const struct symbol *wanted);

void symbols_clear(struct symbols *symbols);
