#include "heap/cells.h"

#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "heap/roots.h"

#define MOST_LINES 4096
#define BOUND_SELF 1
#define LIST_ITEMS 1
#define ENTRY_LINES 2

static char *read_source(struct reader reader, u64 modules, const char *file)
{
	u64 cache = heap_attribute(reader, heap_dict_get(reader, modules, "linecache"), "cache");
	u64 lines = heap_tuple_item(reader, heap_dict_get(reader, cache, file), ENTRY_LINES);
	u64 count = heap_is(reader, lines, "list") ? heap_field(reader, lines, 0) : 0;
	u64 items = heap_field(reader, lines, LIST_ITEMS);
	char *source = NULL;
	size_t size;
	FILE *out = count ? must_have(open_memstream(&source, &size)) : NULL;

	for (u64 i = 0; i < MIN(count, MOST_LINES); i++) {
		AUTO_FREE char *line = heap_string(reader, read_word(reader, items + 8 * i));

		fprintf(out, "%.*s\n", line ? (int)strcspn(line, "\n") : 0, line ? line : "");
	}
	close_file(&out);
	return source;
}

struct cell cells_read(struct reader reader, u64 interpreter, const char *file, bool wants_source)
{
	u64 modules = roots_find_modules(reader, interpreter);
	u64 getter =
		heap_attribute(reader, heap_dict_get(reader, modules, "__main__"), "get_ipython");
	u64 compiler = heap_attribute(reader, heap_field(reader, getter, BOUND_SELF), "compile");
	s64 number;

	if (!heap_int(
		    reader,
		    heap_dict_get(reader, heap_attribute(reader, compiler, "_filename_map"), file),
		    &number) ||
	    number <= 0)
		return (struct cell){ 0 };
	return (struct cell){ number, wants_source ? read_source(reader, modules, file) : NULL };
}
