/* Turns filter expressions into the program that include/matcher.h runs. */
#pragma once

#include "base/error.h"
#include "matcher.h"

struct filter_builder {
	struct filter filter;
	u32 tests, pattern_bytes;
	bool names_a_class; /* some func pattern is qualified, which not every source can tell */
};

/* Starts with a filter that accepts every call. */
void filter_init(struct filter_builder *builder);

/* From now on a call must pass this expression too. */
int filter_add(struct filter_builder *builder, const char *expression, struct error *error);
