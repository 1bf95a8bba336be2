/* The functions that made most of a trace, and a filter that would cut it down. */
#pragma once

#include "trace/file_rotation.h"

#define MOST_HOTTEST 5

struct hottest {
	struct hot_function {
		const struct symbol *symbol;
		u64 calls;
	} functions[MOST_HOTTEST];
	size_t count;
	char *filter; /* has no single quote; or NULL */
	u64 dropped;  /* calls that it would reject, of any function with such a name */
};

void hottest_find(struct hottest *hottest, const struct symbols *symbols,
		  const struct file_rotation_tally *tally);
void hottest_clear(struct hottest *hottest);
