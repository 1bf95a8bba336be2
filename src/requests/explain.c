#include "requests/explain.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/escape.h"
#include "base/memory.h"
#include "base/units.h"

#define LEAST_SHARE 50 /* a cause that took under one part in so many isn't shown */
#define MOST_GROUPS 3
#define SHOWN_BYTES 200

struct explanation {
	FILE *out;
	const struct request_record *record;
	u64 least;
	struct request_sums usual;
	const struct operation_group *groups;
	size_t group_count;
};

static void print_text(FILE *out, const char *before, const char *text)
{
	if (!text)
		return;
	fputs(before, out);
	print_for_terminal(out, text);
}

static void print_place(FILE *out, const char *before, const struct place *place)
{
	if (!place->file)
		return;
	print_text(out, before, place->file);
	fprintf(out, ":%u", place->line);
	print_text(out, " in ", place->function);
}

/* A long query is cut in the middle, since its table and its condition come last. */
static void print_operation_text(FILE *out, const char *text)
{
	size_t size = strlen(text), head = SHOWN_BYTES / 4,
	       tail = size - MIN(size, SHOWN_BYTES - head);

	if (size > SHOWN_BYTES) {
		while ((text[head] & 0xc0) == 0x80)
			head--;
		while ((text[tail] & 0xc0) == 0x80)
			tail++;

		AUTO_FREE char *start = must_format("%.*s ... ", (int)head, text);

		print_for_terminal(out, start);
		text += tail;
	}
	print_for_terminal(out, *text ? text : "(no text)");
}

static void print_group(FILE *out, const struct operation_group *group)
{
	const struct operation *operation = &group->longest->operation;
	const struct listed_request *caused = group->longest->caused;

	fprintf(out, "%20s  ", units_time(group->total).text);
	if (group->count > 1)
		fprintf(out, "%s times: ", units_number(group->count).text);
	print_operation_text(out, operation->text);
	fputs(operation->cut ? ", unfinished" : "", out);
	if (operation->place.file || operation->peer)
		fprintf(out, "\n%21s", "");
	print_place(out, " at ", &operation->place);
	print_text(out, operation->place.file ? ", to " : " to ", operation->peer);
	if (caused)
		fprintf(out, "\n%22sit caused request %s", "", span_id_text(caused->span).text);
	fputc('\n', out);
}

static bool print_groups(const struct explanation *e, enum part part, bool prints)
{
	size_t shown = 0;

	for (const struct operation_group *group = e->groups; group < e->groups + e->group_count;
	     group++) {
		bool repeats = group->count >= LEAST_REPEATS;

		if ((u32)group->longest->operation.kind != part ||
		    (shown >= MOST_GROUPS && !repeats) || (group->total < e->least && !repeats))
			continue;
		shown++;
		if (prints)
			print_group(e->out, group);
	}
	return shown;
}

static void print_cause_details(FILE *out, const struct cause *cause)
{
	if (strcmp(cause->name, part_names[cause->part]) != 0)
		print_text(out, " ", cause->name);
	print_text(out, " to ", cause->peer);
	print_text(out, " by ", cause->by);
}

static void print_cause(const struct explanation *e, const struct cause *cause)
{
	size_t shown = 0;

	for (; shown < cause->line_count && (!shown || cause->lines[shown].total >= e->least);
	     shown++) {
		fprintf(e->out, "%20s ",
			units_time(cause->line_count > 1 ? cause->lines[shown].total : cause->total)
				.text);
		print_cause_details(e->out, cause);
		print_place(e->out, " at ", &cause->lines[shown].place);
		fputc('\n', e->out);
	}
	if (shown ||
	    !(cause->peer || cause->by || strcmp(cause->name, part_names[cause->part]) != 0))
		return;
	fprintf(e->out, "%20s ", units_time(cause->total).text);
	print_cause_details(e->out, cause);
	fputc('\n', e->out);
}

static void print_part(const struct explanation *e, enum part part, u64 total)
{
	const struct request_record *record = e->record;
	bool is_listed = part < LISTED_KINDS, has_groups = print_groups(e, part, false);

	if (total < e->least && !has_groups)
		return;
	fprintf(e->out, "%10s  %s", units_time(total).text, part_titles[part]);
	if (is_listed)
		fprintf(e->out, " (%s)", units_number(record->counts[part]).text);
	if (e->usual.count && !e->usual.times[part])
		fputs("; usually none", e->out);
	else if (e->usual.count)
		fprintf(e->out, "; usually %s",
			units_time(e->usual.times[part] / e->usual.count).text);
	if (is_listed && e->usual.count && e->usual.times[part])
		fprintf(e->out, " (%.3g)",
			(double)e->usual.operations[part] / (double)e->usual.count);
	fputc('\n', e->out);
	print_groups(e, part, true);
	for (size_t i = 0; i < record->cause_count && !has_groups; i++) {
		if (record->causes[i].part == part && record->causes[i].total >= e->least)
			print_cause(e, &record->causes[i]);
	}
}

void explain_heading(FILE *out, const struct listed_request *request)
{
	const struct request_record *record = &request->record;
	struct request_sums usual = request_usual(request);

	print_for_terminal(out, record->name);
	fprintf(out, record->cut ? " was unfinished after %s" : " took %s",
		units_time(record->end - record->start).text);
	if (usual.count)
		fprintf(out, "; usually %s", units_time(usual.total / usual.count).text);
}

void explain_request(FILE *out, const struct listed_request *request, u64 first)
{
	const struct request_record *record = &request->record;
	struct explanation e = { out, record, (record->end - record->start) / LEAST_SHARE + 1,
				 request_usual(request) };
	AUTO_FREE struct operation_group *groups =
		request_group_operations(request, &e.group_count);
	u64 times[PARTS];

	e.groups = groups;
	fprintf(out, "  request %s at %.3f s, pid %u", span_id_text(request->span).text,
		(double)(record->start - MIN(first, record->start)) / 1e9, record->pid);
	if (record->status)
		fprintf(out, ", status %u", record->status);
	fputs(record->failed ? ", failed" : "", out);
	if (request->caller)
		fprintf(out, ", caused by %s", span_id_text(request->caller->span).text);
	if (record->context.parent)
		fprintf(out, ", trace %s", trace_id_text(&record->context).text);
	print_text(out, "\n  in ", request->trace);
	fputc('\n', out);
	for (u32 part = 0; part < PARTS; part++)
		times[part] = request_time_in(record, part) + 1;
	for (u32 left = PARTS; left--;) {
		enum part longest = 0;

		for (u32 part = 0; part < PARTS; part++)
			longest = times[part] > times[longest] ? part : longest;
		print_part(&e, longest, TAKE(times[longest], 0) - 1);
	}
}

void explain_answer(FILE *out, const struct request_table *table)
{
	u64 count = 0, errors = 0;

	for (const struct route *route = table->routes; route; route = route->hh.next) {
		count += route->durations.count;
		errors += route->errors;
	}
	fprintf(out, "%s, %s", units_count(count, "request", "requests").text,
		units_count(errors, "error", "errors").text);
	if (!table->count) {
		fputc('\n', out);
		return;
	}

	const struct request_record *slowest = &table->requests[0]->record;
	const struct cause *cause = slowest->causes;

	fprintf(out, ", %s kept. The slowest, ", units_number(table->count + table->unlisted).text);
	print_for_terminal(out, slowest->name);
	fprintf(out, slowest->cut ? ", was unfinished after %s" : ", took %s",
		units_time(slowest->end - slowest->start).text);
	if (slowest->cause_count) {
		fprintf(out, ": %s of %s", units_time(cause->total).text, part_titles[cause->part]);
		print_text(out, ", by ", cause->by);
		if (cause->line_count)
			print_place(out, " at ", &cause->lines[0].place);
	}
	fputc('\n', out);
}

void explain_routes(FILE *out, const struct request_table *table, size_t limit)
{
	size_t shown = 0, count = HASH_COUNT(table->routes);

	fprintf(out, "%11s  %8s  %8s  %8s  %8s  ROUTE\n", "COUNT", "ERRORS", "P50", "P99", "MAX");
	for (const struct route *route = table->routes; route && (!limit || shown < limit);
	     route = route->hh.next, shown++) {
		const struct histogram *durations = &route->durations;

		fprintf(out, "%11s  %8s  ", units_number(durations->count).text,
			units_number(route->errors).text);
		if (durations->count)
			fprintf(out, "%8s  %8s  %8s  ",
				units_time(histogram_percentile(durations, 50)).text,
				units_time(histogram_percentile(durations, 99)).text,
				units_time(durations->max).text);
		else
			fprintf(out, "%8s  %8s  %8s  ", "-", "-", "-");
		print_for_terminal(out, route->name);
		fputc('\n', out);
	}
	if (shown < count)
		fprintf(out, "and %s more\n", units_number(count - shown).text);
}
