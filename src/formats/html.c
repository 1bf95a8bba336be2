/* One page with the flame graph, the table and the sources. No text of the trace is in a script. */
#include <string.h>

#include "base/cleanup.h"
#include "base/embed.h"
#include "base/memory.h"
#include "formats/flame.h"
#include "formats/formats.h"
#include "formats/html_requests.h"
#include "profile/table.h"

EMBED(page_script, "src/formats/assets/page.js");
EMBED(page_style, "src/formats/assets/page.css");

static void print_table(FILE *out, const struct table *table, const enum column *shown)
{
	fputs("<main><input type=search placeholder=Filter aria-label=Filter><table><thead><tr>",
	      out);
	for (const enum column *column = shown; *column != COLUMNS; column++)
		fprintf(out, "<th>%s", table_columns[*column].title);
	fputs("<th>function<tbody>\n", out);
	for (const struct line *line = table->lines; line < table->lines + table->count; line++) {
		fprintf(out, "<tr data-row=%u>", line->row->index);
		for (const enum column *column = shown; *column != COLUMNS; column++)
			fprintf(out, "<td data-value=%lld>%s", (s64)line->values[*column],
				table_cell_of(line->values, *column).text);
		fputs("<td>", out);
		print_xml(out, line->row->name);
		fputs("</tr>\n", out);
	}
	fputs("</table></main>\n", out);
}

/* Each line has the wall time and the CPU time of the samples that it was in. */
static void print_timed_lines(FILE *out, const struct profile *profile, const struct symbol *symbol)
{
	AUTO_FREE char *source = must_copy(symbol->source);
	u64 most = MAX(profile_row(profile, symbol)->times.total, 1);
	u32 number = symbol->line;

	fprintf(out, "<b>%8s  %8s  %5s</b>\n", "total", "cpu", "line");
	for (char *rest = source; rest && *rest; number++) {
		const struct row *row = profile_line(profile, symbol->file, number);

		fprintf(out, "<span data-line=%u style=\"--share:%.2f\">", number,
			row ? MIN((double)row->times.total / (double)most, 1) : 0);
		fprintf(out, "%8s  %8s  %5u  ", row ? units_time(row->times.total).text : "",
			row ? units_time(row->times.cpu).text : "", number);
		print_xml(out, strsep(&rest, "\n"));
		fputs("</span>\n", out);
	}
}

static void print_source(FILE *out, const struct profile *profile, const struct row *row)
{
	const struct symbol *symbol = row->symbol;

	fprintf(out, "<article data-row=%u><h3>", row->index);
	print_xml(out, row->name);
	fputs("</h3>", out);
	print_xml(out, symbol->file);
	if (symbol_is_python(symbol)) {
		fprintf(out, ", line %u<pre>\n", symbol->line);
		if (symbol->source && profile->sample_count)
			print_timed_lines(out, profile, symbol);
		else
			print_xml(
				out,
				symbol->source ?
					symbol->source :
					"Its source wasn't found. Record or convert with --embed-source.");
		fputs("</pre>", out);
	}
	fputs("</article>\n", out);
}

static void print(FILE *out, struct profile *profile)
{
	CLEANUP(table_clear)
	struct table table = table_of(profile->rows, ranking_for(profile, DEFAULT_RANKING));

	fprintf(out,
		"<!doctype html>\n<html lang=en><meta charset=utf-8><title>bpftrace-py</title>\n"
		"<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'\">\n"
		"<style>\n%s</style>\n<header><p>%s in %s</p></header>\n",
		page_style,
		units_events(profile->printer.sink.totals.calls,
			     profile->printer.sink.totals.samples)
			.text,
		units_time(profile_duration(profile)).text);
	html_print_requests(out, profile);
	fputs("<div id=graph>", out);
	flame_print(out, profile);
	fputs("</div>\n", out);
	print_table(out, &table, table_shown_columns(profile));
	fputs("<aside>\n", out);
	for (size_t i = 0; i < table.count; i++)
		print_source(out, profile, table.lines[i].row);
	fprintf(out, "</aside>\n<script>\n%s</script>\n", page_script);
}

static const struct profile_options options = {
	.tree = true, .print = print, .lines = true, .requests = true
};
const struct format html_format = { ".html", .profile = &options, .has_sources = true };
