#include "profile/table.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"

const struct column_info table_columns[COLUMNS] = {
	{ "calls", "calls" },	  { "total", "total_ns" },	 { "self", "self_ns" },
	{ "cpu", "cpu_ns" },	  { "self-cpu", "self_cpu_ns" }, { "p50", "p50_ns" },
	{ "p99", "p99_ns" },	  { "max", "max_ns" },		 { "await", "await_ns" },
	{ "samples", "samples" }, { "gil", "gil_ns" },
};

const char *const grouping_names[BY_LOCATION] = { "function", "module", "thread",
						  "process",  "line",	"route" };

int table_parse_column(const char *text, enum column *column, struct error *error)
{
	for (*column = 0; *column < COLUMNS; ++*column) {
		if (!strcasecmp(text, table_columns[*column].title))
			return 0;
	}
	return error_set(
		error, -EINVAL,
		"--sort takes calls, total, await, self, cpu, self-cpu, p50, p99, max, samples or gil, not '%s'",
		text);
}

int table_parse_grouping(const char *text, enum grouping *by, struct error *error)
{
	for (*by = 0; *by < BY_LOCATION; ++*by) {
		if (!strcasecmp(text, grouping_names[*by]))
			return 0;
	}
	return error_set(error, -EINVAL,
			 "--by takes function, module, thread, process, line or route, not '%s'",
			 text);
}

enum column ranking_column(struct ranking ranking)
{
	if (ranking.idle || (ranking.column != COLUMN_TOTAL && ranking.column != COLUMN_SELF))
		return ranking.column;
	return ranking.column == COLUMN_TOTAL ? COLUMN_CPU : COLUMN_SELF_CPU;
}

struct ranking ranking_by_wall_time(struct ranking ranking)
{
	return (struct ranking){ ranking.column == COLUMN_CPU	   ? COLUMN_TOTAL :
				 ranking.column == COLUMN_SELF_CPU ? COLUMN_SELF :
								     ranking.column,
				 true };
}

struct ranking ranking_for(const struct profile *profile, struct ranking ranking)
{
	if (!profile->cpu_unknown)
		return ranking;
	for (const struct row *row = profile->rows; row; row = row->hh.next) {
		if ((row->times.calls || row->samples) && !row->cpu_unknown)
			return (struct ranking){ ranking.column, true };
	}
	return ranking_by_wall_time(ranking);
}

static void add_times(u64 *values, const struct times *times)
{
	values[COLUMN_CALLS] += times->calls;
	values[COLUMN_TOTAL] += times->total;
	values[COLUMN_AWAIT] += times->await;
	values[COLUMN_SELF] += times->self;
	values[COLUMN_CPU] += times->cpu;
	values[COLUMN_SELF_CPU] += times->self_cpu;
}

static struct table list_rows(const struct row *rows)
{
	struct table table = { must_allocate((HASH_COUNT(rows) + 1) * sizeof(struct line)) };

	for (const struct row *row = rows; row; row = row->hh.next) {
		struct line *line = &table.lines[table.count++];

		line->row = row;
		add_times(line->values, &row->times);
		line->values[COLUMN_SAMPLES] = row->samples;
		line->values[COLUMN_GIL] = row->gil;
		line->values[COLUMN_P50] = histogram_percentile(&row->durations, 50);
		line->values[COLUMN_P99] = histogram_percentile(&row->durations, 99);
		line->values[COLUMN_MAX] = row->durations.max;
	}
	return table;
}

static bool is_empty(const struct line *line)
{
	return !line->values[COLUMN_CALLS] && !line->values[COLUMN_SAMPLES];
}

static int compare_lines(const void *first, const void *second, void *column)
{
	const struct line *a = first, *b = second;
	enum column by = *(enum column *)column;
	int order = COMPARE(is_empty(a), is_empty(b));

	/* Adding one puts UNKNOWN_TIME last. */
	order = order ? order : COMPARE(b->values[by] + 1, a->values[by] + 1);
	return order ? order : strcmp(a->row->name, b->row->name);
}

static struct table rank(struct table table, struct ranking ranking)
{
	for (struct line *line = table.lines; line < table.lines + table.count; line++) {
		if (line->row->cpu_unknown)
			line->values[COLUMN_CPU] = line->values[COLUMN_SELF_CPU] = UNKNOWN_TIME;
	}
	qsort_r(table.lines, table.count, sizeof(struct line), compare_lines,
		&(enum column){ ranking_column(ranking) });
	while (table.count && is_empty(&table.lines[table.count - 1]))
		table.count--;
	return table;
}

struct table table_of(const struct row *rows, struct ranking ranking)
{
	return rank(list_rows(rows), ranking);
}

static void add_open(void *context, const struct row *row, const struct times *times)
{
	u64 *values = ((struct table *)context)->lines[row->index].values;

	add_times(values, times);
	values[COLUMN_MAX] = MAX(values[COLUMN_MAX], times->total);
}

struct table table_of_live(struct profile *profile, struct ranking ranking, u64 now)
{
	struct table table = list_rows(profile->rows);

	profile_visit_open(profile, now, add_open, &table);
	return rank(table, ranking_for(profile, ranking));
}

void table_clear(struct table *table)
{
	free(table->lines);
}

const enum column *table_shown_columns(const struct profile *profile)
{
	static const enum column shown[][COLUMNS + 1] = {
		{ COLUMN_CALLS, COLUMN_TOTAL, COLUMN_SELF, COLUMN_CPU, COLUMN_SELF_CPU, COLUMN_P50,
		  COLUMN_P99, COLUMN_MAX, COLUMNS },
		{ COLUMN_CALLS, COLUMN_TOTAL, COLUMN_AWAIT, COLUMN_SELF, COLUMN_CPU,
		  COLUMN_SELF_CPU, COLUMN_P50, COLUMN_P99, COLUMN_MAX, COLUMNS },
		{ COLUMN_CALLS, COLUMN_SAMPLES, COLUMN_TOTAL, COLUMN_SELF, COLUMN_CPU,
		  COLUMN_SELF_CPU, COLUMN_P50, COLUMN_P99, COLUMN_MAX, COLUMNS },
		{ COLUMN_CALLS, COLUMN_SAMPLES, COLUMN_TOTAL, COLUMN_AWAIT, COLUMN_SELF, COLUMN_CPU,
		  COLUMN_SELF_CPU, COLUMN_P50, COLUMN_P99, COLUMN_MAX, COLUMNS },
	};
	static const enum column sampled[][COLUMNS + 1] = {
		{ COLUMN_SAMPLES, COLUMN_TOTAL, COLUMN_SELF, COLUMN_CPU, COLUMN_SELF_CPU,
		  COLUMN_GIL, COLUMNS },
		{ COLUMN_SAMPLES, COLUMN_TOTAL, COLUMN_AWAIT, COLUMN_SELF, COLUMN_CPU,
		  COLUMN_SELF_CPU, COLUMN_GIL, COLUMNS },
	};

	return table_is_sampled(profile) ? sampled[profile->has_steps] :
					   shown[2 * !!profile->sample_count + profile->has_steps];
}

bool table_is_sampled(const struct profile *profile)
{
	return profile->options.by == BY_LINE ||
	       (profile->sample_count && !profile->printer.sink.totals.calls);
}

static bool is_count(enum column column)
{
	return column == COLUMN_CALLS || column == COLUMN_SAMPLES;
}

struct amount table_cell(enum column column, u64 value)
{
	if (value == UNKNOWN_TIME)
		return (struct amount){ "-" };
	return is_count(column) ? units_number(value) : units_time(value);
}

bool table_has_value(const u64 *values, enum column column)
{
	if (column >= COLUMN_SAMPLES)
		return values[COLUMN_SAMPLES];
	return !values[COLUMN_SAMPLES] || column == COLUMN_AWAIT ||
	       (column != COLUMN_CALLS && column < COLUMN_P50);
}

struct amount table_cell_of(const u64 *values, enum column column)
{
	return table_cell(column, table_has_value(values, column) ? values[column] : UNKNOWN_TIME);
}

int table_width(enum column column)
{
	return is_count(column) ? 11 : 8;
}

char *table_omissions(const struct profile *profile)
{
	char *text = NULL;
	size_t size;
	FILE *out = must_have(open_memstream(&text, &size));

	if (profile->lost_calls || profile->lost_returns)
		fprintf(out,
			"%s and %s were lost while recording; their time counts for their callers\n",
			units_count(profile->lost_calls, "call", "calls").text,
			units_count(profile->lost_returns, "return", "returns").text);
	if (profile->too_deep)
		fprintf(out, "%s nested too deep to be recorded\n",
			units_count(profile->too_deep, "call was", "calls were").text);
	for (const struct row *gap = profile->gaps; gap; gap = gap->hh.next) {
		fprintf(out, "not recorded for %s: ", units_time(gap->times.total).text);
		print_for_terminal(out, gap->name);
		fputc('\n', out);
	}
	if (profile->options.by == BY_LINE && !profile->sample_count &&
	    profile->printer.sink.totals.calls)
		fputs("only samples have lines, and there are none. Record with --events +samples\n",
		      out);
	if (profile->options.by == BY_LOCATION && profile->sample_count)
		fputs("samples are left out, since this format needs counts of calls. Convert to .pprof or .folded\n",
		      out);
	if (profile->options.by == BY_LOCATION && profile_is_of_memory(profile))
		fputs("memory is left out, since this format needs counts of calls. Convert to .pprof or .folded\n",
		      out);
	if (profile->tree.full || profile->memory.tree.full)
		fprintf(out,
			"there are over %s different stacks or %s levels, and the later ones count for their callers. Use --filter\n",
			units_number(TREE_MOST_NODES).text, units_number((u64)TREE_DEEPEST).text);
	fclose(out);
	return text;
}

void table_warn(const struct profile *profile)
{
	AUTO_FREE char *text = table_omissions(profile);
	char *rest = NULL;

	if (profile->printer.to.live && !profile->tree.full)
		return;
	for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
		say("warning: %s", line);
}
