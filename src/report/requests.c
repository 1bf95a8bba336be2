#include "report/requests.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "base/memory.h"
#include "requests/explain.h"

#define MOST_ROUTES 20

void requests_print(FILE *out, struct profile *profile, const struct report_style *style)
{
	struct request_table *table = &profile->requests;
	AUTO_FREE char *omissions = table_omissions(profile);

	request_table_finish(table);
	if (!table->routes) {
		fputs("The trace has no requests. Record a server with --slow, or --events +requests\n",
		      out);
		return;
	}

	size_t shown = style->only_routes ? 0 : report_shown(style, table->count);

	explain_answer(out, table);
	fprintf(out, "%s\n", omissions);
	explain_routes(out, table,
		       style->limit && !style->only_routes ? MAX(style->limit, MOST_ROUTES) :
							     style->limit);
	for (size_t i = 0; i < shown; i++) {
		fputs(style->colour ? "\n" BOLD : "\n", out);
		explain_heading(out, table->requests[i]);
		fputs(style->colour ? PLAIN "\n" : "\n", out);
		explain_request(out, table->requests[i], profile->first);
	}
	if (shown && shown < table->count + table->unlisted)
		fprintf(out, "\nand %s more, which --limit 0 shows\n",
			units_number(table->count + table->unlisted - shown).text);
}

static void put_text(struct json_writer *json, const char *key, const char *text)
{
	if (text)
		json_put_string(json, key, text);
	else
		json_put(json, key, "null");
}

static void put_span(struct json_writer *json, const char *key, u64 span)
{
	put_text(json, key, span ? span_id_text(span).text : NULL);
}

static void put_place(struct json_writer *json, const struct place *place)
{
	put_text(json, "function", place->function);
	put_text(json, "file", place->file);
	if (place->file)
		json_put_number(json, "line", place->line);
	else
		json_put(json, "line", "null");
}

static void put_route(struct json_writer *json, const struct route *route)
{
	json_open(json, NULL, '{');
	json_put_string(json, "name", route->name);
	json_put_number(json, "count", route->durations.count);
	json_put_number(json, "errors", route->errors);
	json_put_number(json, "p50_ns", histogram_percentile(&route->durations, 50));
	json_put_number(json, "p99_ns", histogram_percentile(&route->durations, 99));
	json_put_number(json, "max_ns", route->durations.max);
	json_close(json, '}');
}

static void put_lines(struct json_writer *json, const struct cause *cause)
{
	for (size_t i = 0; i < cause->line_count; i++) {
		json_open(json, NULL, '{');
		put_place(json, &cause->lines[i].place);
		json_put_number(json, "total_ns", cause->lines[i].total);
		json_close(json, '}');
	}
}

static void put_causes(struct json_writer *json, const struct request_record *record)
{
	const struct cause *end = record->causes ? record->causes + record->cause_count : NULL;

	json_open(json, "hot_lines", '[');
	for (const struct cause *cause = record->causes; cause < end; cause++) {
		if (cause->part == PART_CPU)
			put_lines(json, cause);
	}
	json_close(json, ']');
	json_open(json, "waits", '[');
	for (const struct cause *cause = record->causes; cause < end; cause++) {
		if (cause->part == PART_CPU)
			continue;
		json_open(json, NULL, '{');
		json_put_string(json, "name", cause->name);
		json_put_string(json, "kind", part_names[cause->part]);
		json_put_number(json, "total_ns", cause->total);
		put_text(json, "peer", cause->peer);
		put_text(json, "by", cause->by);
		json_open(json, "lines", '[');
		put_lines(json, cause);
		json_close(json, ']');
		json_close(json, '}');
	}
	json_close(json, ']');
}

/* Means, so that one request's are its own figures. */
static void put_split(struct json_writer *json, const char *key, const struct request_sums *sums)
{
	char name[32], number[32];

	if (!sums->count) {
		json_put(json, key, "null");
		return;
	}
	json_open(json, key, '{');
	json_put_number(json, "total_ns", sums->total / sums->count);
	for (u32 part = 0; part < PARTS; part++) {
		snprintf(name, sizeof(name), "%s_ns", part_names[part]);
		json_put_number(json, name, sums->times[part] / sums->count);
	}
	for (u32 kind = 0; kind < LISTED_KINDS; kind++) {
		snprintf(name, sizeof(name), "%s_count", part_names[kind]);
		snprintf(number, sizeof(number), "%.15g",
			 (double)sums->operations[kind] / (double)sums->count);
		json_put(json, name, number);
	}
	json_close(json, '}');
}

static void open_operation(struct json_writer *json, const struct operation *operation, u64 total)
{
	json_open(json, NULL, '{');
	json_put_string(json, "kind", part_names[operation->kind]);
	json_put_string(json, "text", operation->text);
	put_text(json, "peer", operation->peer);
	json_put_number(json, "total_ns", total);
	put_place(json, &operation->place);
}

static void put_operations(struct json_writer *json, const struct listed_request *request,
			   u64 first)
{
	size_t count;
	AUTO_FREE struct operation_group *groups = request_group_operations(request, &count);

	json_open(json, "operations", '[');
	for (size_t i = 0; i < request->operation_count; i++) {
		const struct listed_operation *listed = &request->operations[i];
		const struct operation *operation = &listed->operation;

		open_operation(json, operation, operation->end - operation->start);
		json_put_number(json, "start_ns", operation->start - MIN(first, operation->start));
		json_put(json, "unfinished", operation->cut ? "true" : "false");
		put_span(json, "caused", listed->caused ? listed->caused->span : 0);
		json_close(json, '}');
	}
	json_close(json, ']');
	json_open(json, "repeated", '[');
	for (size_t i = 0; i < count; i++) {
		if (groups[i].count < LEAST_REPEATS)
			continue;
		open_operation(json, &groups[i].longest->operation, groups[i].total);
		json_put_number(json, "count", groups[i].count);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_request(struct json_writer *json, const struct listed_request *request, u64 first)
{
	const struct request_record *record = &request->record;
	struct request_sums own = request_sums_of(request), usual = request_usual(request);

	json_open(json, NULL, '{');
	json_put_string(json, "name", record->name);
	json_put_string(json, "route", record->route);
	json_put_number(json, "status", record->status);
	json_put(json, "failed", request_is_error(record) ? "true" : "false");
	json_put(json, "unfinished", record->cut ? "true" : "false");
	json_put_string(json, "trace_id", trace_id_text(&record->context).text);
	put_span(json, "span_id", request->span);
	put_span(json, "parent_id", request_parent(request));
	if (request->trace)
		json_put_string(json, "trace", request->trace);
	json_put_number(json, "pid", record->pid);
	json_put_number(json, "start_ns", record->start - MIN(first, record->start));
	json_put_number(json, "total_ns", own.total);
	json_put_number(json, "cpu_ns", record->cpu);
	put_split(json, "split", &own);
	put_split(json, "usual", &usual);
	put_causes(json, record);
	put_operations(json, request, first);
	json_close(json, '}');
}

void requests_print_json(FILE *out, struct profile *profile, const struct report_style *style)
{
	struct request_table *table = &profile->requests;
	struct json_writer json = { out };

	request_table_finish(table);
	json_open(&json, NULL, '{');
	json_put(&json, "incomplete", style->incomplete ? "true" : "false");
	json_put_number(&json, "lost_events", profile->lost_calls);
	json_open(&json, "routes", '[');
	for (const struct route *route = table->routes; route; route = route->hh.next)
		put_route(&json, route);
	json_close(&json, ']');
	json_open(&json, "requests", '[');
	for (size_t i = 0; i < report_shown(style, table->count) && !style->only_routes; i++)
		put_request(&json, table->requests[i], profile->first);
	json_close(&json, ']');
	json_close(&json, '}');
}
