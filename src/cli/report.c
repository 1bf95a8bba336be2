/* bpftrace-py report */
#include <string.h>

#include "base/cleanup.h"
#include "cli/playback.h"
#include "cli/subcommands.h"
#include "report/imports.h"
#include "report/memory.h"
#include "report/requests.h"
#include "report/steps_print.h"

#define TABLE_LINES 30
#define TREE_LINES 100
#define SLOWEST_REQUESTS 10
#define SLOWEST_CALLS 10
#define MOST_SLOWEST_CALLS 1000

struct report {
	struct playback playback;
	struct report_style style;
	struct steps steps;
	size_t parts;
};

static struct report_style style_of(const struct options *options)
{
	struct report_style style = options->style;

	style.limit = options->line_limit;
	style.colour = report_may_colour();
	if (!settings_find(&options->settings, "limit") && !options->json)
		style.limit = style.requests && !style.only_routes ? SLOWEST_REQUESTS :
			      style.tree || style.imports	   ? TREE_LINES :
								     TABLE_LINES;
	return style;
}

static struct profile *new_profile(const struct options *options, struct report *report)
{
	size_t limit = options->line_limit ? options->line_limit : MOST_SLOWEST_CALLS;
	bool given = settings_find(&options->settings, "limit");
	size_t slowest = given ? MIN(limit, MOST_SLOWEST_CALLS) : SLOWEST_CALLS;
	struct profile_options wanted = { options->by,
					  options->style.tree || options->style.imports,
					  options->style.slowest || options->json ? slowest : 0,
					  options->slowest_of.filter.rule_count ?
						  &options->slowest_of.filter :
						  NULL,
					  .context = report,
					  .requests = options->style.requests };

	if (report && (report->steps.of || options->by == BY_PROCESS)) {
		wanted.on_slice = steps_take_slice;
		wanted.slice_context = &report->steps;
	}
	return profile_new(&(struct destination){ STDOUT_FILENO, .shared = true }, &wanted);
}

static void print_processes(FILE *out, struct profile *profile, const struct report *report)
{
	struct json_writer json = { out };

	if (!report->playback.options->json) {
		steps_print_ranks(out, &report->steps);
		report_print(out, profile, &report->style);
		return;
	}
	report_begin_json(&json, profile, &report->style);
	steps_put_ranks(&json, &report->steps);
	json_close(&json, '}');
}

static void print(FILE *out, struct profile *profile)
{
	struct report *report = profile->options.context;
	const struct options *options = report->playback.options;

	report->style.incomplete = inputs_are_incomplete(&report->playback.inputs);
	if (profile->options.slowest_of && !profile->slow_count && !options->limits.split)
		say("warning: --slowest-of matched no call. Check it against the names in a report");
	if (options->limits.split && !options->json)
		fprintf(out, "%spart %zu: ", report->parts > 1 ? "\n" : "", report->parts);
	steps_finish(&report->steps);
	if (report->steps.of && options->json)
		steps_print_json(out, &report->steps, &report->style, profile->first);
	else if (report->steps.of)
		steps_print(out, profile, &report->steps, &report->style);
	else if (report->style.imports)
		(options->json ? imports_print_json : imports_print)(out, profile, &report->style);
	else if (report->style.requests)
		(options->json ? requests_print_json : requests_print)(out, profile,
								       &report->style);
	else if (report->style.memory ||
		 (profile_is_of_memory(profile) && options->by != BY_THREAD))
		(options->json ? memory_print_json : memory_print)(out, profile, &report->style);
	else if (options->by == BY_PROCESS)
		print_processes(out, profile, report);
	else
		(options->json ? report_print_json : report_print)(out, profile, &report->style);
	steps_clear(&report->steps);
}

static int open_part(void *context, struct sink **sink)
{
	struct report *report = context;
	struct profile *profile = new_profile(report->playback.options, report);

	profile->options.print = print;
	report->parts++;
	*sink = &profile->printer.sink;
	return 0;
}

static int explain_write_error(int code, struct error *error)
{
	return code < 0 ? error_set(error, code,
				    "can't write the report: %s. Make room, or send it elsewhere",
				    strerror(-code)) :
			  0;
}

static int compare(const struct options *options, struct error *error)
{
	CLEANUP(playback_close) struct playback a = { 0 };
	CLEANUP(playback_close) struct playback b = { 0 };
	struct report_style style = style_of(options);

	if (playback_open(&a, options, options->operands, 1, error) < 0 ||
	    playback_open(&b, options, options->operands + 1, 1, error) < 0)
		return -EINVAL;

	CLEANUP(sink_destroy) struct sink *before = &new_profile(options, NULL)->printer.sink;
	CLEANUP(sink_destroy) struct sink *after = &new_profile(options, NULL)->printer.sink;

	playback_run_into(&a, before);
	playback_run_into(&b, after);
	style.incomplete = inputs_are_incomplete(&a.inputs) || inputs_are_incomplete(&b.inputs);
	if (style.memory || (profile_is_of_memory((struct profile *)before) &&
			     profile_is_of_memory((struct profile *)after)))
		memory_print_diff(stdout, (struct profile *)before, (struct profile *)after, &style,
				  options->json);
	else
		(options->json ? diff_print_json : diff_print)(stdout, (struct profile *)before,
							       (struct profile *)after, &style);
	return explain_write_error(fflush(stdout) ? error_errno() : 0, error);
}

int report_main(struct options *options, struct error *error)
{
	if (options->diff)
		return compare(options, error);

	struct report report = { .style = style_of(options),
				 { options->steps_of.filter.rule_count ? &options->steps_of.filter :
									 NULL } };
	int result = playback_open(&report.playback, options, options->operands,
				   options->operand_count, error);

	if (result >= 0)
		result = explain_write_error(playback_run(&report.playback, open_part, &report,
							  &(struct sink_totals){ 0 }),
					     error);
	playback_close(&report.playback);
	return result;
}
