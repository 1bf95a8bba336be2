#include "report/report.h"

#include <ctype.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "report/diff.h"

#define MOST_CAUSES 4

bool report_may_colour(void)
{
	const char *refusal = getenv("NO_COLOR");

	return is_capable_terminal(STDOUT_FILENO) && !(refusal && *refusal);
}

void report_print_headline(FILE *out, const struct profile *profile)
{
	CLEANUP(table_clear)
	struct table waits = table_of(profile->waits, (struct ranking){ COLUMN_TOTAL, true });

	fprintf(out, "%s in %s",
		units_events(profile->printer.sink.totals.calls,
			     profile->printer.sink.totals.samples)
			.text,
		units_time(profile_duration(profile)).text);
	if (profile->sample_count)
		fputs(table_is_sampled(profile) ? "; times are estimates" :
						  "; times from samples are estimates",
		      out);
	for (size_t i = 0; i < MIN(waits.count, MOST_CAUSES); i++) {
		fprintf(out, "%s%s ", i ? ", " : "; waits: ",
			units_time(waits.lines[i].values[COLUMN_TOTAL]).text);
		print_for_terminal(out, waits.lines[i].row->name);
	}
}

static void print_heading(FILE *out, const char *label, const struct profile *profile)
{
	AUTO_FREE char *omissions = table_omissions(profile);

	fputs(label, out);
	report_print_headline(out, profile);
	fprintf(out, "\n%s", omissions);
}

static void print_upper(FILE *out, const char *text)
{
	while (*text)
		fputc(toupper(*text++), out);
}

void report_print_titles(FILE *out, const struct profile *profile, struct ranking ranking)
{
	enum column ranked = ranking_column(ranking_for(profile, ranking));

	for (const enum column *at = table_shown_columns(profile); *at != COLUMNS; at++) {
		enum column column = *at;

		fprintf(out, "%*s", table_width(column) - (int)strlen(table_columns[column].title),
			"");
		print_upper(out, table_columns[column].title);
		fputs(column == ranked ? "* " : "  ", out);
	}
	print_upper(out, grouping_names[profile->options.by]);
}

void report_print_line(FILE *out, const struct profile *profile, const struct line *line)
{
	for (const enum column *at = table_shown_columns(profile); *at != COLUMNS; at++)
		fprintf(out, "%*s  ", table_width(*at), table_cell_of(line->values, *at).text);
	if (line->row->role) {
		print_for_terminal(out, line->row->role);
		fputs(": ", out);
	}
	print_for_terminal(out, line->row->name);
}

static void start_titles(FILE *out, const struct report_style *style)
{
	fputs(style->colour ? "\n" BOLD : "\n", out);
}

static void end_titles(FILE *out, const struct report_style *style)
{
	fputs(style->colour ? PLAIN "\n" : "\n", out);
}

void report_print_title_line(FILE *out, const struct report_style *style, const char *titles,
			     const char *last)
{
	start_titles(out, style);
	fputs(titles, out);
	print_upper(out, last);
	end_titles(out, style);
}

void report_print_rest(FILE *out, size_t shown, size_t count)
{
	if (shown < count)
		fprintf(out, "and %s more, which --limit 0 shows\n",
			units_number(count - shown).text);
}

void report_print_table(FILE *out, const struct profile *profile, const struct table *table,
			const struct report_style *style)
{
	size_t shown = report_shown(style, table->count);

	print_heading(out, "", profile);
	start_titles(out, style);
	report_print_titles(out, profile, style->ranking);
	end_titles(out, style);
	for (size_t i = 0; i < shown; i++) {
		report_print_line(out, profile, &table->lines[i]);
		fputc('\n', out);
	}
	report_print_rest(out, shown, table->count);
}

static void print_symbol(FILE *out, int indent, const char *before, const struct symbol *symbol)
{
	AUTO_FREE char *title = symbol_line(symbol);

	fprintf(out, "%*s%s%s", indent, "", before, title);
}

/* A column that only a trace with calls that suspend has. */
static void print_await(FILE *out, const struct profile *profile, const char *text)
{
	if (profile->has_steps)
		fprintf(out, "%8s  ", text);
}

/* Returns how many lines it printed. */
static size_t print_children(FILE *out, const struct profile *profile, u32 parent)
{
	const struct tree *tree = &profile->tree;
	size_t lines = 0;
	u32 index;

	FOR_EACH_CHILD(tree, index, parent) {
		const struct tree_node *node = &tree->nodes[index];

		if (!node->shown)
			continue;
		if (!table_is_sampled(profile))
			fprintf(out, "%11s  ",
				node->samples && !node->calls ? "-" :
								units_number(node->calls).text);
		if (profile->sample_count)
			fprintf(out, "%11s  ",
				node->samples ? units_number(node->samples).text : "-");
		fprintf(out, "%8s  ", units_time(node->total).text);
		print_await(out, profile, units_time(node->await).text);
		fprintf(out, "%8s  %8s  ", units_time(tree_self(tree, index, false).total).text,
			table_cell(COLUMN_CPU, node_cpu(node)).text);
		print_symbol(out, 2 * (node->depth - 1), "", node->symbol);
		fputc('\n', out);
		lines += 1 + print_children(out, profile, index);
	}
	return lines;
}

void report_prepare_tree(struct profile *profile, const struct report_style *style)
{
	enum tree_order order =
		style->ranking.idle || profile->cpu_unknown ? TREE_BY_TOTAL : TREE_BY_CPU;

	tree_finish(&profile->tree, order);
	tree_choose(&profile->tree, order, style->limit);
}

static void print_tree(FILE *out, struct profile *profile, const struct report_style *style)
{
	report_prepare_tree(profile, style);
	start_titles(out, style);
	if (!table_is_sampled(profile))
		fprintf(out, "%11s  ", "CALLS");
	if (profile->sample_count)
		fprintf(out, "%11s  ", "SAMPLES");
	fprintf(out, "%8s  ", "TOTAL");
	print_await(out, profile, "AWAIT");
	fprintf(out, "%8s  %8s  FUNCTION", "SELF", "CPU");
	end_titles(out, style);
	report_print_rest(out, print_children(out, profile, TREE_ROOT), profile->tree.count - 1);
}

static void print_slowest(FILE *out, const struct profile *profile,
			  const struct report_style *style)
{
	start_titles(out, style);
	fprintf(out, "%8s  ", "TOTAL");
	print_await(out, profile, "AWAIT");
	fprintf(out, "%8s  %12s  %7s  CALL", "CPU", "AT", "THREAD");
	end_titles(out, style);
	for (size_t i = 0; i < profile->slow_count; i++) {
		const struct slow_call *call = &profile->slowest[i];

		fprintf(out, "%8s  ", units_time(call->duration).text);
		print_await(out, profile, units_time(call->await).text);
		fprintf(out, "%8s  %11.6fs  %7u", table_cell(COLUMN_CPU, call->cpu).text,
			(double)(call->start - profile->first) / 1e9, call->tid);
		print_symbol(out, 2, "", call->stack[0]);
		fputs(call->cut ? ", cut\n" : "\n", out);
		for (size_t level = 1; level < call->depth; level++) {
			print_await(out, profile, "");
			print_symbol(out, 45, "from ", call->stack[level]);
			fputc('\n', out);
		}
	}
}

void report_print(FILE *out, struct profile *profile, const struct report_style *style)
{
	CLEANUP(table_clear)
	struct table table = table_of(profile->rows, ranking_for(profile, style->ranking));

	if (style->tree || style->slowest)
		print_heading(out, "", profile);
	else
		report_print_table(out, profile, &table, style);
	if (style->tree)
		print_tree(out, profile, style);
	if (style->slowest)
		print_slowest(out, profile, style);
}

static void print_change(FILE *out, const struct diff *diff, const struct change *change,
			 bool all_sampled)
{
	enum column column = diff->column,
		    counted = change->sampled ? COLUMN_SAMPLES : COLUMN_CALLS;
	u64 before = diff_per_call(change->before, column),
	    after = diff_per_call(change->after, column);
	char amount[64], percent[32] = "new";

	snprintf(amount, sizeof(amount), "%s%s",
		 after > before ? "+" :
		 after < before ? "-" :
				  "",
		 table_cell(column, MAX(before, after) - MIN(before, after)).text);
	if (!change->after[counted])
		snprintf(percent, sizeof(percent), "gone");
	else if (change->before[counted])
		snprintf(percent, sizeof(percent), "%+.0f%%",
			 ((double)after - (double)before) * 100 / (double)MAX(before, 1));
	fprintf(out, "%11s  %7s  %15s  %15s  %6.1f%%  %6.1f%%  %11s  %11s  ", amount, percent,
		table_cell(column, before).text, table_cell(column, after).text,
		100 * diff_share(change->before, diff->before, column),
		100 * diff_share(change->after, diff->after, column),
		units_number(change->before[counted]).text,
		units_number(change->after[counted]).text);
	print_for_terminal(out, change->name);
	fputs(change->sampled && !all_sampled ? ", in samples and not per call\n" : "\n", out);
}

void diff_print(FILE *out, const struct profile *before, const struct profile *after,
		const struct report_style *style)
{
	CLEANUP(diff_clear) struct diff diff = diff_of(before, after, style->ranking);
	bool sampled = table_is_sampled(before) && table_is_sampled(after);
	AUTO_FREE char *title = must_format("%s%s", table_columns[diff.column].title,
					    diff_is_sum(diff.column) && !sampled ? "/call" : "");
	size_t shown = report_shown(style, diff.count);

	print_heading(out, "A: ", before);
	print_heading(out, "B: ", after);
	start_titles(out, style);
	fprintf(out, "%11s  %7s", "CHANGE", "");
	for (const char *side = "AB"; *side; side++) {
		fprintf(out, "%*s", 15 - (int)strlen(title), "");
		print_upper(out, title);
		fprintf(out, " %c", *side);
	}
	fprintf(out, "  SHARE A  SHARE B  %11s  %11s  ", sampled ? "SAMPLES A" : "CALLS A",
		sampled ? "SAMPLES B" : "CALLS B");
	print_upper(out, grouping_names[before->options.by]);
	end_titles(out, style);
	for (size_t i = 0; i < shown; i++)
		print_change(out, &diff, &diff.changes[i], sampled);
	report_print_rest(out, shown, diff.count);
}
