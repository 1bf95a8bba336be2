/* The table by function, for a spreadsheet. */
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "formats/formats.h"
#include "profile/table.h"

/* A spreadsheet runs a cell that starts like a formula, quoted or not. */
static void print_cell(FILE *out, const char *text)
{
	AUTO_FREE char *copy = must_copy(text);
	char first = text[strspn(text, " ")];

	utf8_replace_controls(copy, false);
	fputs(first && strchr("=+-@", first) ? "\"'" : "\"", out);
	for (const char *c = copy; *c; c++)
		fputs(*c == '"' ? "\"\"" : (char[]){ *c, 0 }, out);
	fputs("\",", out);
}

static void print(FILE *out, struct profile *profile)
{
	CLEANUP(table_clear)
	struct table table = table_of(profile->rows, ranking_for(profile, DEFAULT_RANKING));
	enum column columns = profile->sample_count ? COLUMNS : COLUMN_SAMPLES;

	table_warn(profile);
	fputs("name,module,category,file,line", out);
	for (enum column column = 0; column < columns; column++)
		fprintf(out, ",%s", table_columns[column].field);
	for (size_t i = 0; i < table.count; i++) {
		const struct symbol *symbol = table.lines[i].row->symbol;

		fputs("\r\n", out);
		print_cell(out, symbol->name);
		print_cell(out, symbol->module);
		print_cell(out, symbol_category(symbol));
		print_cell(out, symbol->file);
		fprintf(out, "%u", symbol->line);
		for (enum column column = 0; column < columns; column++) {
			fputc(',', out);
			if (table.lines[i].values[column] != UNKNOWN_TIME &&
			    table_has_value(table.lines[i].values, column))
				fprintf(out, "%llu", table.lines[i].values[column]);
		}
	}
	fputs("\r\n", out);
}

static const struct profile_options options = { .print = print };
const struct format csv_format = { ".csv", .profile = &options };
