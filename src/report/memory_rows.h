/* Memory by function, line, module, process or route, and how each row's changed over time. */
#pragma once

#include "profile/profile.h"

#define TREND_POINTS 33

enum trend {
	TREND_NONE,
	TREND_LEAK,
	TREND_LEVEL,
	TREND_PEAK,
	TREND_RECENT,
	TRENDS,
};

struct memory_row {
	char *name;
	struct sample_frame frame;	      /* no symbol for a module, a process or a route */
	const struct memory_process *process; /* if it is one */
	u64 bytes[MEMORY_COLUMNS];
	const u64 *before; /* in a comparison: the other trace's, or NULL */
	u64 rank;
	u64 live[TREND_POINTS]; /* at even steps through each process's time */
	enum trend trend;
	double growth; /* bytes a second, over the second half */
	/* The innermost function of its largest site, unless that is its own. */
	const struct symbol *via;
	u64 via_bytes;
	UT_hash_handle hh;
};

/* Of a finished profile, with the greatest in that column first. */
struct memory_row *memory_rows(const struct memory_profile *memory, enum grouping by,
			       enum memory_column column);
/* Sorts by `rank`, and then by the columns. */
void memory_rows_sort(struct memory_row **rows);
void memory_rows_free(struct memory_row **rows);
