#include "formats/html_requests.h"

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/units.h"
#include "requests/explain.h"

#define MOST_REQUESTS 100
#define MOST_BARS 200

/* Takes plain text, to be printed as part of the page. */
struct plain_text {
	FILE *out;
	char *text;
	size_t size;
};

static FILE *begin_text(struct plain_text *plain)
{
	return plain->out = must_have(open_memstream(&plain->text, &plain->size));
}

static void end_text(FILE *out, struct plain_text *plain, const char *tag)
{
	fclose(plain->out);
	fprintf(out, "<%s>", tag);
	print_xml(out, plain->text);
	fprintf(out, "</%s>\n", tag);
	free(plain->text);
}

static double percent_of(const struct request_record *record, u64 time)
{
	return MIN(100 * (double)time / (double)MAX(record->end - record->start, 1), 100);
}

static void print_split(FILE *out, const struct request_record *record)
{
	fputs("<div class=split>", out);
	for (u32 part = 0; part < PARTS; part++) {
		u64 time = request_time_in(record, part);

		if (time)
			fprintf(out,
				"<span class=%s style=\"width:%.2f%%\" title=\"%s: %s\">%s</span>",
				part_names[part], percent_of(record, time), part_titles[part],
				units_time(time).text, part_titles[part]);
	}
	fputs("</div>\n", out);
}

static void print_bar(FILE *out, const struct request_record *record,
		      const struct listed_operation *listed)
{
	const struct operation *operation = &listed->operation;
	u64 time = operation->end - operation->start;

	fprintf(out,
		"<li><i><b class=%s style=\"margin-left:%.2f%%;width:%.2f%%\"></b></i><span>%s  ",
		part_names[operation->kind],
		percent_of(record, operation->start - MIN(operation->start, record->start)),
		percent_of(record, time), units_time(time).text);
	if (listed->caused)
		fprintf(out, "<a href=#request-%s>", span_id_text(listed->caused->span).text);
	print_xml(out, operation->text);
	fputs(listed->caused ? "</a></span>\n" : "</span>\n", out);
}

static void print_request(FILE *out, const struct listed_request *request, u64 first, bool open)
{
	struct plain_text plain;

	fputs(open ? "<details open>" : "<details>", out);
	explain_heading(begin_text(&plain), request);
	end_text(out, &plain, "summary");
	fprintf(out, "<div id=request-%s>", span_id_text(request->span).text);
	print_split(out, &request->record);
	explain_request(begin_text(&plain), request, first);
	end_text(out, &plain, "pre");
	fputs("<ol class=waterfall>\n", out);
	for (size_t i = 0; i < MIN(request->operation_count, MOST_BARS); i++)
		print_bar(out, &request->record, &request->operations[i]);
	if (request->operation_count > MOST_BARS)
		fprintf(out, "<li>and %zu more\n", request->operation_count - MOST_BARS);
	fputs("</ol></div></details>\n", out);
}

void html_print_requests(FILE *out, struct profile *profile)
{
	struct request_table *table = &profile->requests;
	struct plain_text plain;

	request_table_finish(table);
	if (!table->routes)
		return;
	fputs("<section id=requests>\n", out);
	explain_answer(begin_text(&plain), table);
	end_text(out, &plain, "h3");
	explain_routes(begin_text(&plain), table, 0);
	end_text(out, &plain, "pre");
	for (size_t i = 0; i < MIN(table->count, MOST_REQUESTS); i++)
		print_request(out, table->requests[i], profile->first, !i);
	if (table->count > MOST_REQUESTS)
		fprintf(out, "<p>and %s more, which report --requests shows</p>\n",
			units_number(table->count - MOST_REQUESTS).text);
	fputs("</section>\n", out);
}
