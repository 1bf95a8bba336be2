/* A hash table with linear probing, which is at most half full. */
#include "bridge/base/word_map.h"

#include "bridge/base/system.h"

#define FIRST_CAPACITY 512

static u32 home_of(const struct word_map *map, u64 key)
{
	return hash_mix(0, key) >> 32 & (map->capacity - 1);
}

static struct word_entry *find(const struct word_map *map, u64 key)
{
	u32 at = home_of(map, key);

	while (map->entries[at].value && map->entries[at].key != key)
		at = (at + 1) & (map->capacity - 1);
	return &map->entries[at];
}

void word_map_clear(struct word_map *map)
{
	if (map->entries)
		unmap_memory(map->entries, map->capacity * sizeof(*map->entries));
	*map = (struct word_map){ 0 };
}

static bool grow(struct word_map *map)
{
	struct word_map larger = { NULL, map->count, MAX(4 * map->capacity, FIRST_CAPACITY) };

	larger.entries = map_memory(larger.capacity * sizeof(*larger.entries), MEMORY_PRIVATE);
	if (!larger.entries)
		return false;
	for (u32 i = 0; i < map->capacity; i++) {
		if (map->entries[i].value)
			*find(&larger, map->entries[i].key) = map->entries[i];
	}
	word_map_clear(map);
	*map = larger;
	return true;
}

void word_map_put(struct word_map *map, u64 key, u64 value)
{
	word_map_take(map, key);
	if (!value || (2 * map->count >= map->capacity && !grow(map)))
		return;
	*find(map, key) = (struct word_entry){ key, value };
	map->count++;
}

u64 word_map_get(const struct word_map *map, u64 key)
{
	return map->count ? find(map, key)->value : 0;
}

u64 word_map_take(struct word_map *map, u64 key)
{
	struct word_entry *found = map->count ? find(map, key) : NULL;
	u64 value = found ? found->value : 0;
	u32 mask = map->capacity - 1;

	if (!value)
		return 0;

	u32 hole = found - map->entries;

	/* Move up each later entry that a search would no longer reach. */
	for (u32 at = (hole + 1) & mask; map->entries[at].value; at = (at + 1) & mask) {
		if (((at - home_of(map, map->entries[at].key)) & mask) >= ((at - hole) & mask)) {
			map->entries[hole] = map->entries[at];
			hole = at;
		}
	}
	map->entries[hole].value = 0;
	map->count--;
	return value;
}
