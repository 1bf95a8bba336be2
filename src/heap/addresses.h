#pragma once

#include "base/memory.h"
#include "portable.h"

struct addresses {
	u64 *entries;
	size_t count, capacity;
};

static inline void addresses_add(struct addresses *addresses, u64 address)
{
	GROW(addresses->entries, addresses->capacity, addresses->count + 1);
	addresses->entries[addresses->count++] = address;
}

static inline void addresses_clear(struct addresses *addresses)
{
	free(addresses->entries);
	*addresses = (struct addresses){ 0 };
}
