#include "report/diff.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"

/* The name without the ids of a thread or process, which differ between runs. */
static char *stable_name(const struct row *row)
{
	return must_format("%.*s",
			   (int)(row->has_pid ? strrchr(row->name, '(') - 1 - row->name :
						(long)strlen(row->name)),
			   row->name);
}

bool diff_is_sum(enum column column)
{
	return column != COLUMN_CALLS && (column < COLUMN_P50 || column > COLUMN_MAX);
}

u64 diff_per_call(const u64 *values, enum column column)
{
	return diff_is_sum(column) && values[column] != UNKNOWN_TIME ?
		       values[column] / MAX(values[COLUMN_CALLS], 1) :
		       values[column];
}

/* The column that adds up to the whole, of which this one is a part. Callers' totals overlap. */
static enum column whole_of(enum column column)
{
	if (column == COLUMN_CPU)
		return COLUMN_SELF_CPU;
	return column == COLUMN_TOTAL || (column != COLUMN_CALLS && !diff_is_sum(column)) ?
		       COLUMN_SELF :
		       column;
}

double diff_share(const u64 *values, const u64 *sums, enum column column)
{
	u64 whole = sums[whole_of(column)], part = values[column];

	if (whole_of(column) == COLUMN_SELF && column != COLUMN_SELF)
		part = values[COLUMN_TOTAL] - values[COLUMN_AWAIT];
	return whole == UNKNOWN_TIME ? -1 : (double)part / (double)MAX(whole, 1);
}

/* Percentiles can't be added, so rows of one name have the greatest of theirs. */
static void combine(u64 *sum, const u64 *more)
{
	for (enum column column = 0; column < COLUMNS; column++) {
		u64 greater = MAX(sum[column], more[column]);

		sum[column] =
			greater != UNKNOWN_TIME && (column == COLUMN_CALLS || diff_is_sum(column)) ?
				sum[column] + more[column] :
				greater;
	}
}

static void add_rows(struct diff *diff, const struct profile *profile, bool after)
{
	CLEANUP(table_clear) struct table table = table_of(profile->rows, DEFAULT_RANKING);

	for (size_t i = 0; i < table.count; i++) {
		struct change *change = &diff->changes[diff->count++];

		change->name = stable_name(table.lines[i].row);
		change->sampled = table.lines[i].row->samples;
		memcpy(after ? change->after : change->before, table.lines[i].values,
		       sizeof(change->after));
		combine(after ? diff->after : diff->before, table.lines[i].values);
	}
}

static int compare_names(const void *first, const void *second)
{
	const struct change *a = first, *b = second;
	int order = strcmp(a->name, b->name);

	return order ? order : COMPARE(a->sampled, b->sampled);
}

static double distance(double a, double b)
{
	return a > b ? a - b : b - a;
}

/* The share of a side's time that each nanosecond of a row's mean accounts for. */
static double weight(const u64 *values, const u64 *sums, enum column column)
{
	return (double)values[COLUMN_CALLS] / (double)MAX(sums[whole_of(column)], 1);
}

/*
 * Neither term grows with the length of a run. The first finds a function that is called more for
 * the same work. The second tells one that got slower from those that it took a share from.
 */
static double size_of(const struct diff *diff, const struct change *change)
{
	enum column column = diff->column;
	const u64 *before = change->before, *after = change->after;
	double each = distance((double)diff_per_call(before, column),
			       (double)diff_per_call(after, column));

	if (!diff_is_sum(column))
		return each;
	/* With no calls to go by, a row that has only lost a share to others comes second. */
	if (change->sampled)
		return distance(diff_share(before, diff->before, column),
				diff_share(after, diff->after, column)) +
		       distance((double)before[column], diff->scale * (double)after[column]) /
			       MAX(MAX((double)diff->before[whole_of(column)],
				       diff->scale * (double)diff->after[whole_of(column)]),
				   1);
	return distance(diff_share(before, diff->before, column),
			diff_share(after, diff->after, column)) +
	       each * MIN(weight(before, diff->before, column), weight(after, diff->after, column));
}

static int compare_sizes(const void *a, const void *b)
{
	int order = COMPARE(((const struct change *)b)->size, ((const struct change *)a)->size);

	return order ? order : compare_names(a, b);
}

struct diff diff_of(const struct profile *before, const struct profile *after,
		    struct ranking ranking)
{
	struct diff diff = { must_allocate(
		(HASH_COUNT(before->rows) + HASH_COUNT(after->rows) + 1) * sizeof(struct change)) };

	diff.scale = ranking.by_rate ? (double)before->printer.sink.totals.samples /
					       (double)MAX(after->printer.sink.totals.samples, 1) :
				       1;
	diff.column = ranking_column(before->cpu_unknown || after->cpu_unknown ?
					     ranking_by_wall_time(ranking) :
					     ranking);
	add_rows(&diff, before, false);
	add_rows(&diff, after, true);
	SORT(diff.changes, diff.count, compare_names);
	for (size_t i = 0, all = TAKE(diff.count, 0); i < all; i++) {
		struct change *change = &diff.changes[i],
			      *last = diff.count ? &diff.changes[diff.count - 1] : NULL;

		if (last && !compare_names(last, change)) {
			combine(last->before, change->before);
			combine(last->after, change->after);
			free(change->name);
		} else {
			diff.changes[diff.count++] = *change;
		}
	}
	for (size_t i = 0; i < diff.count; i++)
		diff.changes[i].size = size_of(&diff, &diff.changes[i]);
	SORT(diff.changes, diff.count, compare_sizes);
	return diff;
}

void diff_clear(struct diff *diff)
{
	while (diff->count)
		free(diff->changes[--diff->count].name);
	free(diff->changes);
}
