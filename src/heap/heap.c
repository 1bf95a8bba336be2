#include "heap/heap.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"

#define TYPE_HAS_INLINE_VALUES (1UL << 2) /* from 3.13 */
#define TYPE_HAS_MANAGED_DICT (1UL << 4)  /* from 3.11 */
#define MOST_BASES 32
#define MOST_ENTRIES (1 << 20)
#define DIGIT_BITS 30

/* For heap_field(). The tests compare them with the headers. */
enum {
	TYPE_NAME = 1,
	TYPE_BASIC_SIZE = 2,
	TYPE_DICT_OFFSET = 34,
	DICT_VALUES = 3,
	SET_MASK = 2,
	SET_TABLE = 3,
};

static void read_type_name(struct reader reader, u64 type, char name[TYPE_NAME_SIZE])
{
	u64 at = heap_field(reader, type, TYPE_NAME);
	u32 first = MIN(TYPE_NAME_SIZE - 1, CACHE_BLOCK - at % CACHE_BLOCK);

	/* In two parts, since the next page may be missing. */
	memset(name, 0, TYPE_NAME_SIZE);
	if (read_memory(reader, name, first, at) && !memchr(name, 0, first))
		read_memory(reader, name + first, TYPE_NAME_SIZE - 1 - first, at + first);
}

void heap_type_name(struct reader reader, u64 object, char name[TYPE_NAME_SIZE])
{
	*name = '\0';
	if (object && object_flags(reader, read_object_type(reader, object)) & TYPE_IS_TYPE)
		read_type_name(reader, read_object_type(reader, object), name);
}

bool heap_is(struct reader reader, u64 object, const char *type)
{
	char name[TYPE_NAME_SIZE];

	heap_type_name(reader, object, name);
	return !strcmp(name, type) &&
	       (strchr(type, '.') || !(object_flags(reader, object) & TYPE_IS_HEAP));
}

u64 heap_base(struct reader reader, u64 object, const char *type)
{
	u64 base = object ? read_object_type(reader, object) : 0;
	char name[TYPE_NAME_SIZE];

	for (int i = 0; i < MOST_BASES && object_flags(reader, base) & TYPE_IS_TYPE; i++) {
		read_type_name(reader, base, name);
		if (!strcmp(name, type))
			return base;
		base = read_word(reader, base + reader.layout->type_base);
	}
	return 0;
}

u64 heap_basic_size(struct reader reader, u64 type)
{
	return heap_field(reader, type, TYPE_BASIC_SIZE);
}

char *heap_string(struct reader reader, u64 object)
{
	struct characters buffer;
	struct text text;

	if (!(object_flags(reader, object) & TYPE_IS_STRING) ||
	    !read_str(reader, &buffer, &text, object))
		return NULL;
	return utf8_clean(text.bytes, text.length);
}

bool heap_int(struct reader reader, u64 object, s64 *value)
{
	s64 tag = (s64)heap_field(reader, object, 0);
	bool tagged = reader.layout->minor >= 12, negative = tagged ? (tag & 3) == 2 : tag < 0;
	u64 count = tagged ? (u64)tag >> 3 : negative ? -(u64)tag : (u64)tag;
	u32 digits[3];
	unsigned __int128 size = 0;

	if (!heap_is(reader, object, "int") || count > ARRAY_SIZE(digits) ||
	    !read_memory(reader, digits, count * sizeof(u32),
			 object + reader.layout->object_header + 8))
		return false;
	while (count--)
		size = size << DIGIT_BITS | digits[count];
	*value = (s64)(negative ? -(u64)size : (u64)size);
	return size < (1ULL << 63) + negative;
}

u64 heap_tuple_item(struct reader reader, u64 tuple, u64 index)
{
	return index < heap_field(reader, tuple, 0) ?
		       read_word(reader, tuple + reader.layout->tuple_items + 8 * index) :
		       0;
}

static struct dict_cursor cursor_at(struct reader reader, u64 dict, u64 values)
{
	struct dict_cursor cursor = { .values = values && reader.layout->minor >= 13 ? values + 8 :
										       values };

	entries_begin(reader, &cursor.entries, dict);
	cursor.entries.left = MIN(cursor.entries.left, MOST_ENTRIES);
	return cursor;
}

struct dict_cursor heap_dict_begin(struct reader reader, u64 dict)
{
	/* Where the address is no object's, any word may stand for the flags. */
	if (!(object_flags(reader, dict) & TYPE_IS_DICT) || !heap_base(reader, dict, "dict"))
		return (struct dict_cursor){ 0 };
	return cursor_at(reader, dict, heap_field(reader, dict, DICT_VALUES));
}

bool heap_dict_next(struct reader reader, struct dict_cursor *cursor, u64 *key, u64 *value)
{
	u64 pair[2];

	while (cursor->entries.left &&
	       read_memory(reader, pair, sizeof(pair), entries_take(&cursor->entries))) {
		*key = pair[0];
		*value = pair[1];
		/* It has been freed. Each further entry would cost a read that fails. */
		if ((*key && !read_object_type(reader, *key)) ||
		    (cursor->values && !read_memory(reader, value, sizeof(*value),
						    TAKE(cursor->values, cursor->values + 8))))
			return false;
		if (*key && *value)
			return true;
	}
	return false;
}

static u64 find_value(struct reader reader, struct dict_cursor cursor, const char *name)
{
	for (u64 key, value; heap_dict_next(reader, &cursor, &key, &value);) {
		AUTO_FREE char *text =
			read_word(reader, key + reader.layout->str_length) == strlen(name) ?
				heap_string(reader, key) :
				NULL;

		if (text && !strcmp(text, name))
			return value;
	}
	return 0;
}

u64 heap_dict_get(struct reader reader, u64 dict, const char *key)
{
	return find_value(reader, heap_dict_begin(reader, dict), key);
}

/* From 3.11 an instance may have only values, whose keys its class keeps. */
static struct dict_cursor managed_dict_begin(struct reader reader, u64 object, u64 type)
{
	const struct layout *layout = reader.layout;
	u64 dict = read_word(reader, object - (layout->free_threaded ? 8 : 24)), values = 0;

	if (layout->minor == 11 && !dict)
		values = read_word(reader, object - 32);
	else if (layout->minor == 12 && dict & 1)
		values = dict + 1;
	else if (layout->minor >= 13 && !dict &&
		 object_flags(reader, object) & TYPE_HAS_INLINE_VALUES)
		values = object + heap_basic_size(reader, type);
	return values ? cursor_at(reader, type + layout->type_cached_keys - layout->dict_keys,
				  values) :
			heap_dict_begin(reader, dict);
}

u64 heap_attribute(struct reader reader, u64 object, const char *name)
{
	u64 type = object ? read_object_type(reader, object) : 0;
	s64 offset = (s64)heap_field(reader, type, TYPE_DICT_OFFSET);

	if (reader.layout->minor >= 11 && object_flags(reader, object) & TYPE_HAS_MANAGED_DICT)
		return find_value(reader, managed_dict_begin(reader, object, type), name);
	return offset > 0 ? heap_dict_get(reader, read_word(reader, object + offset), name) : 0;
}

void heap_set_members(struct reader reader, u64 set, struct addresses *members)
{
	bool weak = !heap_is(reader, set, "set");

	set = weak ? heap_attribute(reader, set, "data") : set;

	u64 slots = heap_is(reader, set, "set") ?
			    MIN(heap_field(reader, set, SET_MASK) + 1, 4ULL * MOST_ENTRIES) :
			    0;
	AUTO_FREE u64(*table)[2] = must_allocate((slots + 1) * sizeof(*table));

	if (!read_memory(reader, table, slots * sizeof(*table), heap_field(reader, set, SET_TABLE)))
		return;
	for (u64 i = 0; i < slots; i++) {
		if (table[i][0] && table[i][1] != ~0ULL) /* that hash marks a deleted key */
			addresses_add(members,
				      weak ? heap_field(reader, table[i][0], 0) : table[i][0]);
	}
}
