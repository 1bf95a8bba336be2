/* What `report` prints. */
#pragma once

#include "base/json.h"
#include "profile/table.h"

#define BOLD "\033[1m"
#define PLAIN "\033[m"

struct report_style {
	struct ranking ranking;
	size_t limit;	    /* of lines; 0 for none */
	bool tree, slowest; /* as text, these take the table's place */
	bool colour;
	bool requests, only_routes, memory, imports;
	enum memory_column memory_column;
	bool incomplete; /* an input was cut or damaged */
};

/* Whether standard output is a terminal, and NO_COLOR is unset. */
bool report_may_colour(void);

void report_print(FILE *out, struct profile *profile, const struct report_style *style);
void report_print_json(FILE *out, struct profile *profile, const struct report_style *style);
/* The same, with the object left open for more. */
void report_begin_json(struct json_writer *json, struct profile *profile,
		       const struct report_style *style);

/* Finishes the tree, and marks the nodes to show. */
void report_prepare_tree(struct profile *profile, const struct report_style *style);

/* These three print no final newline. */
void report_print_headline(FILE *out, const struct profile *profile);
void report_print_titles(FILE *out, const struct profile *profile, struct ranking ranking);
void report_print_line(FILE *out, const struct profile *profile, const struct line *line);
void report_print_table(FILE *out, const struct profile *profile, const struct table *table,
			const struct report_style *style);

/* After an empty line. `last` is put in capitals. */
void report_print_title_line(FILE *out, const struct report_style *style, const char *titles,
			     const char *last);
void report_print_rest(FILE *out, size_t shown, size_t count);

/* A function's fields, into the object that is open. */
void report_put_symbol(struct json_writer *json, const struct symbol *symbol);

void diff_print(FILE *out, const struct profile *before, const struct profile *after,
		const struct report_style *style);
void diff_print_json(FILE *out, const struct profile *before, const struct profile *after,
		     const struct report_style *style);

static inline size_t report_shown(const struct report_style *style, size_t count)
{
	return style->limit ? MIN(count, style->limit) : count;
}
