/* A map from one word to another, in memory of its own. */
#pragma once

#include "portable.h"

struct word_map {
	struct word_entry {
		u64 key, value; /* an entry without a value is free */
	} * entries;
	u32 count, capacity;
};

/* A value of 0 removes the key. So does a lack of memory. */
void word_map_put(struct word_map *map, u64 key, u64 value);
/* These give 0 if there is no entry. The second removes it. */
u64 word_map_get(const struct word_map *map, u64 key);
u64 word_map_take(struct word_map *map, u64 key);
void word_map_clear(struct word_map *map);
