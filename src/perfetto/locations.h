/* A function's symbol as a SourceLocation, which slices and samples share. */
#pragma once

#include "base/protobuf.h"
#include "trace/symbols.h"

/* The symbols whose source a file has. */
struct written_sources {
	bool *by_symbol;
	size_t capacity;
};

/* Puts the message's fields. The source goes only with the first in a file. */
u8 *location_put(u8 *out, const struct symbol *symbol, struct written_sources *sources);
/* `title` is "NAME (MODULE)". */
const struct symbol *location_take(struct symbols *symbols, u32 category, struct pb_span title,
				   struct pb_span location);
/* A field's text, made valid and bounded. */
char *field_text(struct pb_span message, u32 id);
