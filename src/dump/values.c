#include "dump/values.h"

#include <math.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "classes.h"
#include "heap/heap.h"

#define MOST_VARIABLES 256
#define VALUE_BYTES 120
#define VALUE_LEVELS 3
#define CO_OPTIMIZED 0x1
#define CO_VARARGS 0x4
#define CO_VARKEYWORDS 0x8
#define KIND_IN_CELL (0x40 | 0x80) /* from 3.11: a cell or a free variable */
#define CODE_FREE_NAMES 80	   /* before 3.11 */
#define TAG_OF_INT 3		   /* from 3.14 a slot may hold a number in place of an object */

static bool is_full(FILE *out)
{
	return ftell(out) >= VALUE_BYTES;
}

static void put_character(FILE *out, u32 c, bool is_byte)
{
	struct text text = { 0 };

	if (c == '\n' || c == '\'' || c == '\\') {
		fprintf(out, "\\%c", c == '\n' ? 'n' : c);
	} else if (c < ' ' || (c >= 0x7f && (is_byte || c < 0xa0))) {
		fprintf(out, "\\x%02x", c);
	} else {
		text_add_char(&text, c);
		fwrite(text.bytes, 1, text.length, out);
	}
}

static void put_quoted(FILE *out, struct reader reader, u64 object, bool is_bytes)
{
	const struct layout *layout = reader.layout;
	u32 state = is_bytes ? 0 : str_state(reader, object),
	    size = is_bytes ? 1 : MIN(STR_KIND(state), 4);
	u64 start = object + (is_bytes		? layout->object_header + BYTES_CONTENTS :
			      state & STR_ASCII ? layout->str_ascii_size :
						  layout->str_compact_size);
	u64 length = heap_field(reader, object, 0), i;

	fputs(is_bytes ? "b'" : "'", out);
	for (i = 0; i < length && !is_full(out) && (is_bytes || state & STR_COMPACT); i++) {
		u32 c = 0;

		if (!read_memory(reader, &c, size, start + i * size))
			break;
		put_character(out, c, is_bytes);
	}
	fputs(i < length ? "...'" : "'", out);
}

/* As repr() does: the fewest digits that read back as the same number. */
static void put_real(FILE *out, struct reader reader, u64 object, u32 field, const char *sign,
		     bool whole)
{
	u64 bits = heap_field(reader, object, field);
	char text[40];
	double value;
	int digits = 0;

	memcpy(&value, &bits, sizeof(value));
	fputs(signbit(value) && !isnan(value) ? "" : sign, out);
	if (!isfinite(value)) {
		fputs(isnan(value) ? "nan" : value < 0 ? "-inf" : "inf", out);
		return;
	}
	do
		snprintf(text, sizeof(text), "%.*e", digits++ % 17, value);
	while (strtod(text, NULL) != value && digits < 17);

	int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);

	if (exponent < -4 || exponent >= 16)
		fputs(text, out);
	else
		fprintf(out, "%.*f", MAX(digits - 1 - exponent, !whole), value);
}

static void put_complex(FILE *out, struct reader reader, u64 object)
{
	bool has_real = heap_field(reader, object, 0);

	if (has_real) {
		fputc('(', out);
		put_real(out, reader, object, 0, "", true);
	}
	put_real(out, reader, object, 1, has_real ? "+" : "", true);
	fputs(has_real ? "j)" : "j", out);
}

/* NOLINTBEGIN(misc-no-recursion): `levels` bounds it */
static void put_value(FILE *out, struct reader reader, u64 object, u32 levels);

static void put_items(FILE *out, struct reader reader, u64 sequence, bool is_list, u32 levels)
{
	u64 items =
		is_list ? heap_field(reader, sequence, 1) : sequence + reader.layout->tuple_items;
	u64 length = heap_field(reader, sequence, 0), i;

	fputc(is_list ? '[' : '(', out);
	for (i = 0; i < length && levels && !is_full(out); i++) {
		put_value(out, reader, read_word(reader, items + 8 * i), levels - 1);
		fputs(i + 1 < length ? ", " : length == 1 && !is_list ? "," : "", out);
	}
	fprintf(out, "%s%c", i < length ? "..." : "", is_list ? ']' : ')');
}

static void put_entries(FILE *out, struct reader reader, u64 dict, u32 levels)
{
	struct dict_cursor cursor = heap_dict_begin(reader, dict);
	u64 left = heap_field(reader, dict, 0), key, value;

	fputc('{', out);
	while (levels && left && !is_full(out) && heap_dict_next(reader, &cursor, &key, &value)) {
		put_value(out, reader, key, levels - 1);
		fputs(": ", out);
		put_value(out, reader, value, levels - 1);
		fputs(--left ? ", " : "", out);
	}
	fputs(left ? "...}" : "}", out);
}

static void put_value(FILE *out, struct reader reader, u64 object, u32 levels)
{
	char type[TYPE_NAME_SIZE];
	s64 number;

	heap_type_name(reader, object, type);

	/* A class of the program's may have the same name as a built-in one. */
	const char *builtin = object_flags(reader, object) & TYPE_IS_HEAP ? "" : type;

	if (heap_int(reader, object, &number))
		fprintf(out, "%lld", number);
	else if (!strcmp(builtin, "NoneType"))
		fputs("None", out);
	else if (!strcmp(builtin, "bool"))
		fputs(heap_field(reader, object, 0) >> (reader.layout->minor >= 12 ? 3 : 0) ?
			      "True" :
			      "False",
		      out);
	else if (!strcmp(builtin, "float"))
		put_real(out, reader, object, 0, "", false);
	else if (!strcmp(builtin, "complex"))
		put_complex(out, reader, object);
	else if (!strcmp(builtin, "str") || !strcmp(builtin, "bytes"))
		put_quoted(out, reader, object, *builtin == 'b');
	else if (!strcmp(builtin, "list") || !strcmp(builtin, "tuple"))
		put_items(out, reader, object, *builtin == 'l', levels);
	else if (!strcmp(builtin, "dict"))
		put_entries(out, reader, object, levels);
	else
		fprintf(out, "<%s>", *type ? type : "unreadable");
}
/* NOLINTEND(misc-no-recursion) */

static char *format_value(struct reader reader, u64 object)
{
	AUTO_FREE char *text = NULL;
	size_t size;
	FILE *out = must_have(open_memstream(&text, &size));

	put_value(out, reader, object, VALUE_LEVELS);
	fclose(out);
	return utf8_clean(text, size);
}

static u32 count_parameters(struct reader reader, u64 code, u32 flags)
{
	const struct layout *layout = reader.layout;
	u64 count =
		code + (layout->minor < 11 ? CODE_ARGUMENT_COUNT :
					     layout->code_flags + (layout->minor == 11 ? 8 : 4));

	/* The count of keyword-only ones follows that of the positional-only. */
	return read_int(reader, count) + read_int(reader, count + 8) + !!(flags & CO_VARARGS) +
	       !!(flags & CO_VARKEYWORDS);
}

/* The name of a slot, or 0 past the last. Before 3.11 the cells and free variables follow the rest.
 */
static u64 name_of_slot(struct reader reader, u64 code, u64 index, bool *in_cell)
{
	const struct layout *layout = reader.layout;
	const u32 tuples[] = { layout->code_local_names, CODE_CELL_NAMES, CODE_FREE_NAMES };
	u64 names = read_word(reader, code + tuples[0]);
	u8 kind = 0;

	for (size_t i = 1;
	     layout->minor < 11 && i < ARRAY_SIZE(tuples) && index >= heap_field(reader, names, 0);
	     i++) {
		index -= heap_field(reader, names, 0);
		names = read_word(reader, code + tuples[i]);
		kind = KIND_IN_CELL;
	}
	if (layout->minor >= 11)
		read_memory(reader, &kind, 1,
			    read_word(reader, code + tuples[0] + 8) + layout->object_header +
				    BYTES_CONTENTS + index);
	*in_cell = kind & KIND_IN_CELL;
	return heap_tuple_item(reader, names, index);
}

static bool is_parameter(struct reader reader, u64 code, u64 name, u32 parameters)
{
	u64 names = read_word(reader, code + reader.layout->code_local_names);

	for (u32 i = 0; i < MIN(parameters, MOST_VARIABLES); i++) {
		if (heap_tuple_item(reader, names, i) == name)
			return true;
	}
	return false;
}

void variables_read(struct reader reader, const struct stack_frame *frame,
		    struct variables *variables)
{
	const struct layout *layout = reader.layout;
	u32 flags = read_int(reader, frame->code + layout->code_flags);
	u32 parameters = count_parameters(reader, frame->code, flags);
	bool in_cell;
	u64 name;

	for (u64 i = 0; flags & CO_OPTIMIZED && i < MOST_VARIABLES &&
			(name = name_of_slot(reader, frame->code, i, &in_cell));
	     i++) {
		u64 slot = read_word(reader, frame->address + layout->frame_locals + 8 * i);
		u64 value = (slot & TAG_OF_INT) == TAG_OF_INT ? 0 : slot & ~3ULL;

		if (in_cell && heap_is(reader, value, "cell"))
			value = heap_field(reader, value, 0);

		char *text = value ? heap_string(reader, name) : NULL;

		if (!text)
			continue;
		GROW(variables->entries, variables->capacity, variables->count + 1);
		variables->entries[variables->count++] =
			(struct variable){ text, format_value(reader, value),
					   is_parameter(reader, frame->code, name, parameters) };
	}
}

void variables_clear(struct variables *variables)
{
	while (variables->count--) {
		free(variables->entries[variables->count].name);
		free(variables->entries[variables->count].value);
	}
	free(variables->entries);
}
