#include "report/memory.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "base/memory.h"
#include "report/memory_rows.h"

#define AUTO_ROWS CLEANUP(memory_rows_free) struct memory_row *
#define WIDTH 10

static const char *const trend_names[TRENDS] = { NULL, "leak", "level", "peak", "recent" };
static const char *const trend_titles[TRENDS] = { "", "leaks", "levelled off", "passing peak",
						  "grew at the end" };

static struct memory_row *rows_of(struct profile *profile, const struct report_style *style)
{
	memory_finish(&profile->memory, TREE_BY_TOTAL, style->memory_column);
	tree_choose(&profile->memory.tree, TREE_BY_TOTAL, style->limit);
	return memory_rows(&profile->memory, profile->options.by, style->memory_column);
}

static u64 duration_of(const struct memory_profile *memory)
{
	u64 first = ~0ULL, last = 0;

	for (const struct memory_process *process = memory->processes; process;
	     process = process->hh.next) {
		first = MIN(first, process->first);
		last = MAX(last, process->last);
	}
	return last - MIN(first, last);
}

static struct amount signed_bytes(s64 bytes)
{
	struct amount amount;

	snprintf(amount.text, sizeof(amount.text), "%s%.40s",
		 bytes > 0 ? "+" :
		 bytes	   ? "-" :
			     "",
		 units_bytes(llabs(bytes)).text);
	return amount;
}

static void print_heading(FILE *out, const char *label, const struct profile *profile)
{
	const struct memory_profile *memory = &profile->memory;
	AUTO_FREE char *omissions = table_omissions(profile);
	s64 resident, live;

	fprintf(out,
		"%s%s still held after %s, of %s allocated; %s at the peak. Bytes are estimates\n",
		label, units_bytes(memory->bytes[MEMORY_LIVE]).text,
		units_time(duration_of(memory)).text,
		units_bytes(memory->bytes[MEMORY_ALLOCATED]).text,
		units_bytes(memory->bytes[MEMORY_PEAK]).text);
	if (memory_growth(memory, &resident, &live))
		fprintf(out, "resident memory changed by %s; %s of growth is unexplained\n",
			signed_bytes(resident).text,
			units_bytes(MAX(resident - MAX(live, 0), 0)).text);
	fputs(omissions, out);
}

static void print_bytes(FILE *out, const u64 *bytes)
{
	for (u32 column = 0; column < MEMORY_COLUMNS; column++)
		fprintf(out, "%*s  ", WIDTH, units_bytes(bytes[column]).text);
}

static void print_row(FILE *out, const struct memory_row *row)
{
	AUTO_FREE char *trend = must_format(
		"%s%s%s%s", trend_titles[row->trend], row->trend == TREND_LEAK ? " " : "",
		row->trend == TREND_LEAK ? units_bytes((u64)MAX(row->growth * 60, 0)).text : "",
		row->trend == TREND_LEAK ? "/min" : "");

	print_bytes(out, row->bytes);
	fprintf(out, "%-19s ", trend);
	print_for_terminal(out, row->name);
	if (row->via && row->frame.symbol) {
		AUTO_FREE char *via = symbol_line(row->via);

		fprintf(out, ", via %s", via);
	}
	fputc('\n', out);
}

/* Returns how many lines it printed. */
static size_t print_children(FILE *out, const struct memory_profile *memory, u32 parent)
{
	size_t lines = 0;
	u32 index;

	FOR_EACH_CHILD(&memory->tree, index, parent) {
		const struct tree_node *node = &memory->tree.nodes[index];
		AUTO_FREE char *title = symbol_line(node->symbol);

		if (!node->shown || !node->total)
			continue;
		print_bytes(out, memory->of_nodes[index]);
		fprintf(out, "%*s%s\n", 2 * (node->depth - 1), "", title);
		lines += 1 + print_children(out, memory, index);
	}
	return lines;
}

void memory_print(FILE *out, struct profile *profile, const struct report_style *style)
{
	AUTO_ROWS rows = rows_of(profile, style);
	size_t shown = report_shown(style, HASH_COUNT(rows)), count = 0;
	enum memory_column by = style->memory_column;
	AUTO_FREE char *titles =
		must_format("      LIVE%c       PEAK%c  ALLOCATED%c %s", " *"[by == MEMORY_LIVE],
			    " *"[by == MEMORY_PEAK], " *"[by == MEMORY_ALLOCATED],
			    style -> tree ? "" : "TREND               ");

	if (!rows) {
		fputs("The trace has no sampled memory. Record with --events memory\n", out);
		return;
	}
	print_heading(out, "", profile);
	report_print_title_line(out, style, titles,
				grouping_names[style->tree ? BY_FUNCTION : profile->options.by]);
	if (style->tree) {
		print_children(out, &profile->memory, TREE_ROOT);
		return;
	}
	for (const struct memory_row *row = rows; row && count++ < shown; row = row->hh.next)
		print_row(out, row);
	report_print_rest(out, shown, HASH_COUNT(rows));
}

static void put_bytes(struct json_writer *json, const u64 *bytes)
{
	for (u32 column = 0; column < MEMORY_COLUMNS; column++) {
		AUTO_FREE char *key = must_format("%s_bytes", memory_column_names[column]);

		json_put_number(json, key, bytes[column]);
	}
}

static void put_signed(struct json_writer *json, const char *key, s64 number, bool is_known)
{
	AUTO_FREE char *text = must_format("%lld", number);

	json_put(json, key, is_known ? text : "null");
}

static void put_function(struct json_writer *json, const struct symbol *symbol, u32 line)
{
	json_put_string(json, "name", symbol->name);
	if (!symbol_has_file(symbol))
		return;
	json_put_string(json, "module", symbol->module);
	json_put_string(json, "file", symbol->file);
	json_put_number(json, "line", line);
}

static void open_row(struct json_writer *json, const struct memory_row *row)
{
	json_open(json, NULL, '{');
	if (row->frame.symbol)
		put_function(json, row->frame.symbol, row->frame.line);
	else
		json_put_string(json, "name", row->name);
	if (row->process)
		json_put_number(json, "pid", row->process->pid);
}

static void put_row(struct json_writer *json, const struct memory_row *row)
{
	open_row(json, row);
	put_bytes(json, row->bytes);
	if (row->trend)
		json_put_string(json, "trend", trend_names[row->trend]);
	else
		json_put(json, "trend", "null");
	put_signed(json, "bytes_per_second", (s64)MIN(MAX(row->growth, -1e18), 1e18), true);
	if (row->via && row->frame.symbol) {
		json_open(json, "via", '{');
		put_function(json, row->via, row->via->line);
		json_close(json, '}');
	}
	json_close(json, '}');
}

static void put_children(struct json_writer *json, const char *key,
			 const struct memory_profile *memory, u32 parent)
{
	u32 index;

	json_open(json, key, '[');
	FOR_EACH_CHILD(&memory->tree, index, parent) {
		const struct tree_node *node = &memory->tree.nodes[index];

		if (!node->shown)
			continue;
		json_open(json, NULL, '{');
		put_function(json, node->symbol, node->symbol->line);
		put_bytes(json, memory->of_nodes[index]);
		put_children(json, "children", memory, index);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_totals(struct json_writer *json, const struct memory_profile *memory)
{
	s64 resident, live;
	bool is_known = memory_growth(memory, &resident, &live);

	json_put_number(json, "duration_ns", duration_of(memory));
	put_bytes(json, memory->bytes);
	put_signed(json, "resident_growth_bytes", resident, is_known);
	put_signed(json, "unexplained_bytes", MAX(resident - MAX(live, 0), 0), is_known);
}

static void open_report(struct json_writer *json, const struct profile *profile,
			const struct report_style *style)
{
	json_open(json, NULL, '{');
	json_put(json, "incomplete", style->incomplete ? "true" : "false");
	json_put_string(json, "by", grouping_names[profile->options.by]);
}

void memory_print_json(FILE *out, struct profile *profile, const struct report_style *style)
{
	AUTO_ROWS rows = rows_of(profile, style);
	size_t left = report_shown(style, HASH_COUNT(rows));
	struct json_writer json = { out };

	open_report(&json, profile, style);
	put_totals(&json, &profile->memory);
	json_open(&json, "rows", '[');
	for (const struct memory_row *row = rows; row && left--; row = row->hh.next)
		put_row(&json, row);
	json_close(&json, ']');
	if (style->tree)
		put_children(&json, "tree", &profile->memory, TREE_ROOT);
	json_close(&json, '}');
}

/* Adds those that only `a` has to `b`, with no bytes, and ranks `b` by how much each has changed.
 */
static void join_rows(struct memory_row *a, struct memory_row **b, enum memory_column column)
{
	for (struct memory_row *other; a; a = a->hh.next) {
		HASH_FIND_STR(*b, a->name, other);
		if (!other) {
			other = must_allocate(sizeof(*other));
			*other = (struct memory_row){ must_copy(a->name), a->frame, a->process };
			HASH_ADD_KEYPTR(hh, *b, other->name, strlen(other->name), other);
		}
		other->before = a->bytes;
		other->rank = llabs((s64)(other->bytes[column] - a->bytes[column]));
	}
	memory_rows_sort(b);
}

static void put_sides(struct json_writer *json, const u64 *a, const u64 *b)
{
	for (const char *side = "a\0b\0"; *side; side += 2) {
		json_open(json, side, '{');
		put_bytes(json, *side == 'a' ? a : b);
		json_close(json, '}');
	}
}

static const u64 *bytes_before(const struct memory_row *row)
{
	static const u64 none[MEMORY_COLUMNS];

	return row->before ? row->before : none;
}

static void print_changes(FILE *out, const struct memory_row *rows, enum grouping by,
			  const struct report_style *style)
{
	enum memory_column column = style->memory_column;
	size_t shown = report_shown(style, HASH_COUNT(rows)), count = 0;

	report_print_title_line(out, style, "    CHANGE           A           B  ",
				grouping_names[by]);
	for (const struct memory_row *row = rows; row && count++ < shown; row = row->hh.next) {
		u64 before = bytes_before(row)[column], after = row->bytes[column];

		fprintf(out, "%*s  %*s  %*s  ", WIDTH, signed_bytes((s64)(after - before)).text,
			WIDTH, units_bytes(before).text, WIDTH, units_bytes(after).text);
		print_for_terminal(out, row->name);
		fputc('\n', out);
	}
	report_print_rest(out, shown, HASH_COUNT(rows));
}

void memory_print_diff(FILE *out, struct profile *before, struct profile *after,
		       const struct report_style *style, bool as_json)
{
	AUTO_ROWS a = rows_of(before, style);
	AUTO_ROWS b = rows_of(after, style);
	struct json_writer json = { out };

	join_rows(a, &b, style->memory_column);
	if (!as_json) {
		print_heading(out, "A: ", before);
		print_heading(out, "B: ", after);
		print_changes(out, b, before->options.by, style);
		return;
	}

	size_t left = report_shown(style, HASH_COUNT(b));

	open_report(&json, before, style);
	put_sides(&json, before->memory.bytes, after->memory.bytes);
	json_open(&json, "rows", '[');
	for (const struct memory_row *row = b; row && left--; row = row->hh.next) {
		open_row(&json, row);
		put_sides(&json, bytes_before(row), row->bytes);
		json_close(&json, '}');
	}
	json_close(&json, ']');
	json_close(&json, '}');
}
