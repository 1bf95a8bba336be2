/* It is printed as it goes, since a trace may have millions of functions. */
#include "base/cleanup.h"
#include "base/json.h"
#include "report/diff.h"
#include "report/report.h"

static void put_number(struct json_writer *json, const char *key, u64 number)
{
	if (number == UNKNOWN_TIME)
		json_put(json, key, "null");
	else
		json_put_number(json, key, number);
}

static void put_symbol_at(struct json_writer *json, const struct symbol *symbol, u32 line)
{
	json_put_string(json, "name", symbol->name);
	json_put_string(json, "category", symbol_category(symbol));
	if (symbol_has_file(symbol)) {
		json_put_string(json, "module", symbol->module);
		json_put_string(json, "file", symbol->file);
	}
	if (symbol_is_python(symbol))
		put_number(json, "line", line);
	if (symbol->is_function)
		json_put_string(json, "origin", origin_name(symbol->origin));
}

void report_put_symbol(struct json_writer *json, const struct symbol *symbol)
{
	put_symbol_at(json, symbol, symbol->line);
}

static void put_values(struct json_writer *json, const u64 *values, enum column count)
{
	for (enum column column = 0; column < COLUMNS; column++) {
		if ((column < count || column == COLUMN_SAMPLES) && table_has_value(values, column))
			put_number(json, table_columns[column].field, values[column]);
	}
}

static void put_rows(struct json_writer *json, const char *key, const struct row *rows,
		     const struct report_style *style, enum column columns, enum grouping by)
{
	CLEANUP(table_clear) struct table table = table_of(rows, style->ranking);

	json_open(json, key, '[');
	for (size_t i = 0; i < report_shown(style, table.count); i++) {
		const struct row *row = table.lines[i].row;

		json_open(json, NULL, '{');
		if (row->symbol)
			put_symbol_at(json, row->symbol,
				      by == BY_LINE ? row->line : row->symbol->line);
		else
			json_put_string(json, "name", row->name);
		if (row->has_pid)
			put_number(json, "pid", row->pid);
		if (row->role)
			json_put_string(json, "role", row->role);
		if (row->tid)
			put_number(json, "tid", row->tid);
		put_values(json, table.lines[i].values, columns);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_totals(struct json_writer *json, const struct profile *profile)
{
	const struct report_style all = { { COLUMN_TOTAL, true } };

	put_number(json, "calls", profile->printer.sink.totals.calls);
	put_number(json, "samples", profile->printer.sink.totals.samples);
	put_number(json, "duration_ns", profile_duration(profile));
	put_number(json, "lost_events", profile->lost_calls);
	put_number(json, "lost_returns", profile->lost_returns);
	put_number(json, "too_deep", profile->too_deep);
	put_rows(json, "not_recorded", profile->gaps, &all, COLUMN_TOTAL + 1, BY_FUNCTION);
	put_rows(json, "waits", profile->waits, &all, COLUMN_TOTAL + 1, BY_FUNCTION);
}

static void put_slow_call(struct json_writer *json, const struct slow_call *call, u64 first)
{
	json_open(json, NULL, '{');
	report_put_symbol(json, call->stack[0]);
	put_number(json, "start_ns", call->start - first);
	put_number(json, "total_ns", call->duration);
	put_number(json, "await_ns", call->await);
	put_number(json, "cpu_ns", call->cpu);
	put_number(json, "pid", call->pid);
	put_number(json, "tid", call->tid);
	if (call->cut)
		json_put_string(json, "cut", cut_name(call->cut));
	json_open(json, "callers", '[');
	for (size_t level = 1; level < call->depth; level++) {
		json_open(json, NULL, '{');
		report_put_symbol(json, call->stack[level]);
		json_close(json, '}');
	}
	json_close(json, ']');
	json_close(json, '}');
}

static void put_children(struct json_writer *json, const char *key, const struct tree *tree,
			 u32 parent)
{
	u32 index;

	json_open(json, key, '[');
	FOR_EACH_CHILD(tree, index, parent) {
		const struct tree_node *node = &tree->nodes[index];

		if (!node->shown)
			continue;
		json_open(json, NULL, '{');
		report_put_symbol(json, node->symbol);
		put_values(json,
			   (u64[COLUMNS]){ node->calls, node->total,
					   tree_self(tree, index, false).total,
					   node_cpu(node), [COLUMN_SAMPLES] = node->samples },
			   COLUMN_CPU + 1);
		put_number(json, "await_ns", node->await);
		put_children(json, "children", tree, index);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void start(struct json_writer *json, const struct profile *profile,
		  const struct report_style *style)
{
	json_open(json, NULL, '{');
	json_put(json, "incomplete", style->incomplete || profile->tree.full ? "true" : "false");
	json_put_string(json, "by", grouping_names[profile->options.by]);
}

void report_begin_json(struct json_writer *json, struct profile *profile,
		       const struct report_style *style)
{
	struct report_style ranked = *style;

	ranked.ranking = ranking_for(profile, style->ranking);
	if (style->tree)
		report_prepare_tree(profile, style);
	start(json, profile, style);
	put_totals(json, profile);
	put_rows(json, "rows", profile->rows, &ranked, COLUMNS, profile->options.by);
	json_open(json, "slowest", '[');
	for (size_t i = 0; i < profile->slow_count; i++)
		put_slow_call(json, &profile->slowest[i], profile->first);
	json_close(json, ']');
	if (style->tree)
		put_children(json, "tree", &profile->tree, TREE_ROOT);
}

void report_print_json(FILE *out, struct profile *profile, const struct report_style *style)
{
	struct json_writer json = { out };

	report_begin_json(&json, profile, style);
	json_close(&json, '}');
}

static void put_share(struct json_writer *json, const u64 *values, const u64 *sums,
		      enum column column)
{
	double share = diff_share(values, sums, column);
	char text[64];

	snprintf(text, sizeof(text), "%.6f", share);
	json_put(json, table_columns[column].field, share < 0 ? "null" : text);
}

static void put_side(struct json_writer *json, const char *key, const u64 *values, const u64 *sums,
		     bool sampled)
{
	static const enum column times[] = { COLUMN_TOTAL, COLUMN_AWAIT, COLUMN_SELF, COLUMN_CPU,
					     COLUMN_SELF_CPU };
	u64 kind[COLUMNS] = { [COLUMN_SAMPLES] = sampled }; /* a side may have no samples */

	json_open(json, key, '{');
	for (enum column column = 0; column < COLUMNS; column++) {
		if (table_has_value(kind, column))
			put_number(json, table_columns[column].field, values[column]);
	}
	if (!sampled) {
		json_open(json, "per_call", '{');
		for (size_t i = 0; i < ARRAY_SIZE(times); i++)
			put_number(json, table_columns[times[i]].field,
				   diff_per_call(values, times[i]));
		json_close(json, '}');
	}
	json_open(json, "share", '{');
	if (!sampled)
		put_share(json, values, sums, COLUMN_CALLS);
	for (size_t i = 0; i < ARRAY_SIZE(times); i++) {
		if (table_has_value(kind, times[i]))
			put_share(json, values, sums, times[i]);
	}
	json_close(json, '}');
	json_close(json, '}');
}

void diff_print_json(FILE *out, const struct profile *before, const struct profile *after,
		     const struct report_style *style)
{
	CLEANUP(diff_clear) struct diff diff = diff_of(before, after, style->ranking);
	struct json_writer json = { out };

	start(&json, before, style);
	json_open(&json, "a", '{');
	put_totals(&json, before);
	json_close(&json, '}');
	json_open(&json, "b", '{');
	put_totals(&json, after);
	json_close(&json, '}');
	json_open(&json, "rows", '[');
	for (size_t i = 0; i < report_shown(style, diff.count); i++) {
		json_open(&json, NULL, '{');
		json_put_string(&json, "name", diff.changes[i].name);
		put_side(&json, "a", diff.changes[i].before, diff.before, diff.changes[i].sampled);
		put_side(&json, "b", diff.changes[i].after, diff.after, diff.changes[i].sampled);
		json_close(&json, '}');
	}
	json_close(&json, ']');
	json_close(&json, '}');
}
