/* The rows of two profiles, matched by name, since a line or an id differs between runs. */
#pragma once

#include "profile/table.h"

struct diff {
	struct change {
		char *name;
		bool sampled;
		u64 before[COLUMNS], after[COLUMNS];
		double size;
	} * changes; /* the greatest first */
	size_t count;
	enum column column;		     /* that they are ranked by */
	u64 before[COLUMNS], after[COLUMNS]; /* of all the rows */
	double scale; /* that makes the second side's sampled times comparable with the first's */
};

struct diff diff_of(const struct profile *before, const struct profile *after,
		    struct ranking ranking);
void diff_clear(struct diff *diff);

/* Whether the column is a sum of times, which grows with the work that a run was given. */
bool diff_is_sum(enum column column);
/* The mean for such a column, and the value itself for any other. */
u64 diff_per_call(const u64 *values, enum column column);
/* A row's part of its side's `sums`, from 0 to 1; negative if it isn't known. */
double diff_share(const u64 *values, const u64 *sums, enum column column);
