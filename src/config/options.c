#include "config/options.h"

#include <errno.h>

#include "base/memory.h"
#include "base/system.h"
#include "config/values.h"
#include "samples.h"

void options_init(struct options *options)
{
	*options = (struct options){
		.format = format_of(".pftrace"),
		.limits.max_bytes = 1ULL << 30,
		.decoding.min_wait = NS_PER_MS / 10,
		.decoding.rate = DEFAULT_RATE,
		.memory_rate = DEFAULT_MEMORY_RATE,
		.ring_bytes = DEFAULT_RING_BYTES,
		.flight = { .bytes = 32 << 20, .cooldown = NS_PER_S },
		.style.ranking = DEFAULT_RANKING,
		.view = { VIEW_DEFAULT_UI, -1 },
		.daemon_config = DEFAULT_CONFIG,
		.daemon = { DEFAULT_SPOOL, DEFAULT_SOCKET, "bpftrace-py", .spool_bytes = 1ULL << 30,
			    .spool_age = NS_PER_S * 3600 * 24 * 7, NO_GROUP },
		.rule = { .enabled = true, .rotate = 60 * NS_PER_S },
	};
	filter_init(&options->filter);
	filter_init(&options->slowest_of);
	filter_init(&options->steps_of);
}

int options_apply(struct options *options, const struct settings *settings, u32 places,
		  struct error *error)
{
	for (size_t i = 0; i < settings->count; i++) {
		const struct setting *setting = &settings->entries[i];
		const struct option_parser *parser = &setting->option->parser;
		struct option_value value = { options, setting->option,
					      (char *)options + parser->offset, setting->value };

		if (!(setting->option->flags & places) || !setting_applies(setting) ||
		    !parser->parse || parser->parse(&value, error) >= 0)
			continue;
		if (parser->expected)
			value_refuse(&value, parser->expected, error);
		return setting_locate_error(setting, error);
	}
	return 0;
}

/* Asking for what only the bridge can give is asking for the bridge. */
static int need_bridge(struct options *options, const char *who_needs, struct error *error)
{
	if (!setting_is_on(settings_find(&options->settings, "probes")))
		options->probes = PROBES_AUTO;
	if (!sources_allow(options->probes, SOURCE_BRIDGE))
		return error_set(
			error, -EINVAL,
			"%s the bridge, which that --probes rules out. Give it auto or bridge, or leave it out",
			who_needs);
	return 0;
}

static int complete_memory(struct options *options, struct error *error)
{
	struct filter *filter = &options->filter.filter;

	filter->memory_rate = options->memory_rate;
	options->decoding.resident_trigger = options->flight.resident;
	/* They have the resident size. */
	if (options->flight.resident || filter->events & KIND_MEMORY)
		filter->events |= KIND_COUNTERS;
	return filter->events & KIND_MEMORY ? need_bridge(options, "memory needs", error) : 0;
}

static int complete_requests(struct options *options, struct error *error)
{
	struct filter *filter = &options->filter.filter;
	bool picks = options->decoding.slow || options->filter.names_a_request;

	if (options->top && options->style.requests) {
		options->decoding.slow = ONLY_ROUTES;
		options->removed_events = ~0U;
		filter->events = KIND_REQUESTS;
	}
	filter->events |= picks ? KIND_REQUESTS : 0;
	filter->sql_literals = options->sql_literals;
	options->decoding.request_bytes = options->flight.bytes;
	if (!(filter->events & KIND_REQUESTS))
		return 0;
	/* These tell which line it was, and the GIL from other locks. */
	filter->events |= (KIND_SAMPLES | (filter->events & KIND_IDLE ? KIND_GIL : 0)) &
			  ~options->removed_events;
	if (need_bridge(options, "--slow and requests need", error) < 0)
		return -EINVAL;
	if (options->decoding.slow && options->flight.last)
		return error_set(
			error, -EINVAL,
			"--slow writes each slow request as it ends, so it can't be given with --last or --trigger. Leave one out");
	return 0;
}

static int complete_events(struct options *options, struct error *error)
{
	struct filter *filter = &options->filter.filter;

	filter->events |= (options->decoding.audit_patterns ? KIND_AUDIT : 0) |
			  (filter->kinds[RULE_VALUES] ? KIND_VALUES : 0);
	if (filter->events & KIND_NATIVE && !(filter->events & KIND_MEMORY))
		filter->events |= KIND_SAMPLES;
	if (!(filter->events & KIND_SAMPLES) && !sources_allow(options->probes, SOURCE_SAMPLE))
		options->decoding.rate = 0;
	if (!filter->events)
		return error_set(error, -EINVAL,
				 "--events leaves nothing to record. Name a kind, such as python");
	if (!(filter->events & KIND_PYTHON) &&
	    (filter->events & KINDS_OF_CALLS || filter->kinds[RULE_WITHIN] ||
	     filter->kinds[RULE_TRIGGER]))
		return error_set(
			error, -EINVAL,
			"values, --within and --trigger go by Python calls, which --events leaves out. Add python to it");
	return 0;
}

static int check_duration(const struct options *options, struct error *error)
{
	const struct filter_builder *filter = &options->filter;
	u64 longest = MAX(filter->filter.min_duration, options->top ? 0 : options->decoding.slow);

	for (u32 i = 0; i < filter->filter.rule_count; i++)
		longest = MAX(longest, filter->rules[i].limits.min_duration);
	if (options->duration && longest > options->duration)
		return error_set(
			error, -EINVAL,
			"--duration would end the recording before any call was as long as the filter, trigger or --slow asks. Give it longer");
	return 0;
}

int options_complete(struct options *options, struct error *error)
{
	const struct filter *filter = &options->filter.filter;

	options->decoding.start_stopped |= filter->kinds[RULE_START] != 0;
	options->decoding.embed_source |= options->format->has_sources;
	if (options_have_trigger(options) && !options->flight.last)
		options->flight.last = NS_PER_S;
	if (complete_requests(options, error) < 0 || complete_memory(options, error) < 0 ||
	    complete_events(options, error) < 0)
		return -EINVAL;
	return check_duration(options, error);
}

void options_clear(struct options *options)
{
	settings_clear(&options->settings);
	pids_clear(&options->selection.pids);
	free(options->selection.conditions.entries);
	free(options->decoding.audit_patterns);
	free(options->replay.pids);
	fleet_filter_clear(&options->fleet);
	free(options->decoding.labels);
}

size_t options_triggers(const struct options *options, struct trigger *triggers)
{
	size_t count = 0;

	for (u32 i = 0; i < options->filter.filter.rule_count; i++) {
		const struct rule *rule = &options->filter.rules[i];

		if (rule->kind == RULE_TRIGGER)
			triggers[count++] = (struct trigger){ 1ULL << i, rule->limits.min_duration,
							      rule->limits.max_depth };
	}
	return count;
}

struct capture_options options_for_capture(const struct options *options)
{
	return (struct capture_options){
		.filter = &options->filter,
		.probes = options->probes,
		.duration = options->duration,
		.ring_bytes = options->ring_bytes,
		.decoding = options->decoding,
		.verbose = options->verbose,
		.acts_as_others = options->limits.split || options->flight.last,
		.flight = options->flight.last,
	};
}
