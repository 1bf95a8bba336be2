/* bpftrace-py report */
#include <string.h>

#include "base/cleanup.h"
#include "cli/atomic_file.h"
#include "cli/playback.h"
#include "cli/subcommands.h"
#include "clickhouse/query.h"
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

	report->style.incomplete |= inputs_are_incomplete(&report->playback.inputs);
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

/* One side of a --diff, from files or from the store. */
struct side {
	struct fleet_filter filter;
	struct playback playback;
	struct loaded_profile loaded;
};

static void side_clear(struct side *side)
{
	loaded_profile_clear(&side->loaded);
	playback_close(&side->playback);
	fleet_filter_clear(&side->filter);
}

static bool has_named_sides(const struct options *options)
{
	return options->export.clickhouse || options->operand_count == 3;
}

static int side_read(struct side *side, const struct options *options, int index,
		     struct error *error)
{
	bool is_named = has_named_sides(options);
	const struct fleet_filter *filter = is_named ? &side->filter : &options->fleet;
	/* The folder may come before the two sides, or after them. */
	bool folder_is_first = options->operand_count == 3 && !access(options->operands[0], F_OK);
	const char *name = options->operands[index + folder_is_first];

	side->loaded.profile = new_profile(options, NULL);
	if (is_named && fleet_filter_narrow(&side->filter, &options->fleet, name) < 0)
		return error_set(
			error, -EINVAL,
			"a side of that --diff is a label such as version=2, or a time such as 2h..1h, not '%s'",
			name);
	if (options->export.clickhouse)
		return query_load(&side->loaded,
				  &(struct fleet_query){ options->export.clickhouse, filter, true,
							 .summed = options->replay.summed },
				  error);
	if (playback_open(&side->playback, options, filter,
			  options->operands + (is_named ? 2 * !folder_is_first : index), 1,
			  error) < 0)
		return -EINVAL;
	playback_run_into(&side->playback, &side->loaded.profile->printer.sink);
	side->loaded.incomplete = inputs_are_incomplete(&side->playback.inputs);
	return 0;
}

static int compare(const struct options *options, struct error *error)
{
	CLEANUP(side_clear) struct side a = { 0 };
	CLEANUP(side_clear) struct side b = { 0 };
	struct report_style style = style_of(options);

	if (side_read(&a, options, 0, error) < 0 || side_read(&b, options, 1, error) < 0)
		return -EINVAL;

	struct profile *before = a.loaded.profile, *after = b.loaded.profile;

	style.ranking.by_rate = has_named_sides(options);
	style.incomplete = a.loaded.incomplete || b.loaded.incomplete;
	if (style.memory || (profile_is_of_memory(before) && profile_is_of_memory(after)))
		memory_print_diff(stdout, before, after, &style, options->json);
	else
		(options->json ? diff_print_json : diff_print)(stdout, before, after, &style);
	return explain_write_error(fflush(stdout) ? error_errno() : 0, error);
}

static int report_on_store(const struct options *options, struct report *report,
			   struct error *error)
{
	CLEANUP(atomic_file_clear) struct atomic_file file = NO_ATOMIC_FILE;
	CLEANUP(loaded_profile_clear) struct loaded_profile loaded = { 0 };
	struct sink *sink;
	int result = options->output ?
			     explain_write_error(atomic_file_open(&file, options->output), error) :
			     0;

	if (result < 0)
		return result;
	report->playback.options = options;
	if (options->output)
		sink = format_open(options->format, (struct destination){ file.fd });
	else
		open_part(report, &sink);
	loaded.profile = (struct profile *)sink;
	result = query_load(
		&loaded,
		&(struct fleet_query){ options->export.clickhouse, &options->fleet,
				       options->output || !report->style.requests,
				       report->style.only_routes ? 1 : report->style.limit,
				       options->replay.request, options->replay.summed },
		error);
	if (result < 0)
		return result;
	report->style.incomplete = loaded.incomplete;
	result = sink->finish(sink);
	return explain_write_error(
		result >= 0 && options->output ? atomic_file_commit(&file) : result, error);
}

int report_main(struct options *options, struct error *error)
{
	if (options->diff)
		return compare(options, error);

	struct report report = { .style = style_of(options),
				 { options->steps_of.filter.rule_count ? &options->steps_of.filter :
									 NULL } };

	if (options->export.clickhouse)
		return report_on_store(options, &report, error);

	int result = playback_open(&report.playback, options, &options->fleet, options->operands,
				   options->operand_count, error);

	if (result >= 0)
		result = explain_write_error(playback_run(&report.playback, open_part, &report,
							  &(struct sink_totals){ 0 }),
					     error);
	playback_close(&report.playback);
	return result;
}
