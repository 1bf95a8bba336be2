#include "cli/playback.h"

#include <string.h>

#include "base/cleanup.h"
#include "trace/excerpt.h"
#include "trace/file_rotation.h"

int playback_open(struct playback *playback, const struct options *options,
		  const struct fleet_filter *filter, char **paths, int count, struct error *error)
{
	struct inputs *inputs = &playback->inputs;
	bool prints = options->output ? options_prints(options) : options->limits.split;
	int result = 0;

	*playback = (struct playback){
		options, .inputs = { fleet_filter_is_set(filter) ? filter : NULL,
				     .meter = meter_new(!options->quiet &&
							!(prints && isatty(STDOUT_FILENO))) }
	};
	for (int i = 0; i < count && result >= 0; i++)
		result = inputs_add(inputs, paths[i], options->places == IN_MERGE, error);
	if (result >= 0 && !inputs->count && inputs->filtered_out)
		return error_set(
			error, -ENOENT,
			"none of the %s began at that time, on such a host, with those labels. Ask for more",
			units_count(inputs->filtered_out, "trace", "traces").text);
	if (result >= 0 && !inputs->count)
		return error_set(
			error, -ENOENT,
			"there is no trace to read. Name files, or folders with some that end in .pftrace, .json or .json.gz");
	if (result >= 0)
		result = replay_plan(&playback->replay, inputs, &options->replay, error);
	playback->replay.header.producer = PROGRAM_VERSION;
	return result;
}

void playback_run_into(struct playback *playback, struct sink *sink)
{
	const struct replay_options *options = &playback->options->replay;
	const struct filter_builder *filter = &options->filter;
	struct filter_sink_findings found = { 0 };

	replay_run(&playback->replay, sink, &found);
	if (options->pid_count && !found.any_process)
		say("warning: no process has that pid. bpftrace-py report --by process lists them");
	for (u32 i = 0; i < filter->filter.rule_count; i++) {
		if (!(found.matched_rules >> i & 1))
			say("warning: --%s '%s' matched no function. Check it against the names in a report",
			    option_for_rule(filter->rules[i].kind), filter->rules[i].text);
	}
	if (found.sources_over_limit)
		say("warning: the source of %s isn't embedded, since sources may take %d MiB in all. Leave some out with --filter",
		    units_count(found.sources_over_limit, "function", "functions").text,
		    EXCERPTS_MOST_BYTES >> 20);
	if (filter->names_a_class && found.plain_names)
		say("warning: the trace doesn't have every function's class, so func==Class.method matched by method alone. Add a module or file to narrow it");
}

int playback_run(struct playback *playback, int (*open)(void *context, struct sink **sink),
		 void *context, struct sink_totals *totals)
{
	struct file_rotation_options rotation = { { .split = playback->options->limits.split },
						  open,
						  context };
	CLEANUP(sink_destroy)
	struct sink *sink = rotation.limits.split ? file_rotation_new(&rotation) : NULL;
	int result = sink ? sink->flush(sink) : open(context, &sink);

	if (result < 0)
		return result;
	playback_run_into(playback, sink);
	result = sink->finish(sink);
	*totals = sink->totals;
	return result;
}

void playback_close(struct playback *playback)
{
	replay_clear(&playback->replay);
	inputs_clear(&playback->inputs);
}
