/* Where a track stands: all that a file which starts at this point must be told of it. */
#pragma once

#include "base/memory.h"
#include "trace/sink.h"

struct standing {
	u64 time;
	struct open_slice {
		const struct symbol *symbol;
		u64 start;
		enum cut cut;
	} * slices;
	size_t depth, capacity;
	bool has_value;
	double value; /* a counter's */
};

static inline void standing_push(struct standing *standing, const struct symbol *symbol,
				 enum cut cut)
{
	if (standing->depth == standing->capacity)
		GROW(standing->slices, standing->capacity, standing->depth + 1);
	standing->slices[standing->depth++] = (struct open_slice){ symbol, standing->time, cut };
}

static inline const struct open_slice *standing_pop(struct standing *standing)
{
	return &standing->slices[--standing->depth];
}
