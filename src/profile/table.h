/* A profile's rows, ranked, and the columns that every table has. */
#pragma once

#include "base/error.h"
#include "base/units.h"
#include "profile/profile.h"

enum column {
	COLUMN_CALLS,
	COLUMN_TOTAL,
	COLUMN_SELF,
	COLUMN_CPU,
	COLUMN_SELF_CPU,
	COLUMN_P50,
	COLUMN_P99,
	COLUMN_MAX,
	COLUMN_AWAIT,
	COLUMN_SAMPLES,
	COLUMN_GIL,
	COLUMNS,
};

struct column_info {
	const char *title;
	const char *field; /* in JSON and CSV; scripts rely on it */
};

extern const struct column_info table_columns[COLUMNS];
extern const char *const grouping_names[BY_LOCATION];

struct ranking {
	enum column column;
	bool idle;    /* if false, `total` and `self` rank by their time on the CPU */
	bool by_rate; /* a diff's sides are parts of a fleet, which may be of any size */
};

#define DEFAULT_RANKING ((struct ranking){ COLUMN_SELF })

struct line {
	const struct row *row;
	u64 values[COLUMNS]; /* those of the CPU may be UNKNOWN_TIME */
};

struct table {
	struct line *lines;
	size_t count;
};

int table_parse_column(const char *text, enum column *column, struct error *error);
int table_parse_grouping(const char *text, enum grouping *by, struct error *error);
enum column ranking_column(struct ranking ranking);
/* Ranks by wall time if any row's CPU time isn't known; by a CPU column, only if none is. */
struct ranking ranking_for(const struct profile *profile, struct ranking ranking);
struct ranking ranking_by_wall_time(struct ranking ranking);

/* Leaves out rows without calls or samples. The caller clears the table. */
struct table table_of(const struct row *rows, struct ranking ranking);
/* As table_of(), counting open calls as if they ended at `now`. */
struct table table_of_live(struct profile *profile, struct ranking ranking, u64 now);
void table_clear(struct table *table);

/* The columns for people to read, in order, and then COLUMNS. */
const enum column *table_shown_columns(const struct profile *profile);
/* Whether it has only rows from samples. */
bool table_is_sampled(const struct profile *profile);
struct amount table_cell(enum column column, u64 value);
/* Whether a line has that column: it has either calls or samples, each with its own figures. */
bool table_has_value(const u64 *values, enum column column);
/* As table_cell(), or a dash. */
struct amount table_cell_of(const u64 *values, enum column column);
int table_width(enum column column);

/* What the profile lacks, a sentence a line. The caller frees it. */
char *table_omissions(const struct profile *profile);
/* Prints the omissions as warnings, for a format that has no place for them. */
void table_warn(const struct profile *profile);
