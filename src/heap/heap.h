/*
 * Reads Python objects from outside. The process runs on, and may be lying, so any address may be
 * anything: each function gives 0 or false for what isn't there, and every loop is bounded.
 */
#pragma once

#include "heap/addresses.h"
#include "names.h"
#include "proc/memory.h"

#define TYPE_NAME_SIZE 128

/* The field that is so many words past an object's header. */
static inline u64 heap_field(struct reader reader, u64 object, u32 index)
{
	return object ? read_word(reader,
				  object + reader.layout->object_header + index * sizeof(u64)) :
			0;
}

/* As C has it, such as "_thread.RLock". Empty if that can't be read. */
void heap_type_name(struct reader reader, u64 object, char name[TYPE_NAME_SIZE]);
bool heap_is(struct reader reader, u64 object, const char *type);
/* The type of that name among the object's type and its bases, or 0. */
u64 heap_base(struct reader reader, u64 object, const char *type);
u64 heap_basic_size(struct reader reader, u64 type);

/* The caller frees it. NULL if it is no string. */
char *heap_string(struct reader reader, u64 object);
/* False if it is no int, or doesn't fit. */
bool heap_int(struct reader reader, u64 object, s64 *value);
u64 heap_tuple_item(struct reader reader, u64 tuple, u64 index);

struct dict_cursor {
	struct entries entries;
	u64 values; /* the next, if they are apart from the keys */
};

struct dict_cursor heap_dict_begin(struct reader reader, u64 dict);
bool heap_dict_next(struct reader reader, struct dict_cursor *cursor, u64 *key, u64 *value);
u64 heap_dict_get(struct reader reader, u64 dict, const char *key);
/* From the instance's own dict, wherever that is kept; or a module's. */
u64 heap_attribute(struct reader reader, u64 object, const char *name);

/* Adds the members of a set, or of a WeakSet. */
void heap_set_members(struct reader reader, u64 set, struct addresses *members);
