/*
 * The common clock is that of our earliest input. Others come to it through CLOCK_REALTIME. JSON
 * that doesn't say what its clock is, as from an older VizTracer, is taken to be on that input's
 * CLOCK_MONOTONIC.
 */
#include "replay/replay.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "profile/profile.h"
#include "replay/merge.h"
#include "replay/rule_survey.h"
#include "requests/join_sink.h"
#include "requests/request_filter.h"
#include "trace/duration_filter.h"
#include "trace/labels.h"
#include "trace/process_router.h"

/* A sink for a first pass over an input, which finds its first event and the --align mark. */
struct time_scan {
	struct sink sink;
	const char *name;
	u64 first, mark;
};

static void note(struct sink *sink, u64 time, const char *name)
{
	struct time_scan *found = (struct time_scan *)sink;

	found->first = MIN(found->first, time);
	if (name && found->name && time < found->mark && !strcmp(name, found->name))
		found->mark = time;
}

static void note_slice(struct sink *sink, struct track *track, u64 time,
		       const struct symbol *symbol, enum cut cut)
{
	note(sink, time, symbol->name);
}

static void note_mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	note(sink, instant->time, instant->name);
}

static void note_value(struct sink *sink, struct track *track, u64 time, double value)
{
	note(sink, time, NULL);
}

static void note_sample(struct sink *sink, struct track *track, const struct sample *sample)
{
	note(sink, sample_first_tick(sample), NULL);
}

static struct time_scan scan_times(struct inputs *inputs, struct input *input, const char *name)
{
	struct time_scan found = { { .begin = note_slice,
				     .mark = note_mark,
				     .count = note_value,
				     .sample = note_sample },
				   name,
				   ~0ULL,
				   ~0ULL };

	inputs_play(inputs, input, sink_complete(&found.sink));
	found.first = found.first == ~0ULL ? input->header.boottime : found.first;
	return found;
}

static int compare_inputs(const void *first, const void *second)
{
	const struct input *a = first, *b = second;
	int order = COMPARE(input_is_foreign(a), input_is_foreign(b));

	order = order ? order : COMPARE(!a->header.realtime, !b->header.realtime);
	order = order ? order : COMPARE(a->start, b->start);
	return order ? order : strverscmp(a->path, b->path);
}

/* The previous file of the same capture, or NULL. A copy of a file counts as another capture. */
static const struct input *find_previous_file(const struct inputs *inputs,
					      const struct input *input)
{
	for (const struct input *other = input;
	     input->header.capture && other-- > inputs->entries;) {
		if (other->header.capture == input->header.capture)
			return other->header.boottime == input->header.boottime &&
					       input_is_copy(input, other) ?
				       NULL :
				       other;
	}
	return NULL;
}

static void set_clock(const struct inputs *inputs, struct input *input)
{
	const struct trace_header *base = &inputs->entries->header, *own = &input->header;
	const struct input *previous = find_previous_file(inputs, input);

	input->run = previous ? previous->run : hash_mix(1, input - inputs->entries);
	if (previous)
		input->shift = previous->shift;
	else if (own->realtime)
		input->shift =
			(s64)(own->realtime - own->boottime - (base->realtime - base->boottime));
	else
		input->shift = (s64)(base->boottime - base->monotonic);
}

static void begin_meter(struct inputs *inputs)
{
	u64 bytes = 0;

	for (size_t i = 0; i < inputs->count; i++)
		bytes += inputs->entries[i].file.st_size;
	meter_begin(&inputs->meter, bytes);
}

/* The files of one capture move together, by the earliest point in any of them. */
static int align(struct inputs *inputs, const struct time_scan *found, bool by_mark,
		 struct error *error)
{
	u64 base = 0;

	for (struct input *input = inputs->entries; input < inputs->entries + inputs->count;
	     input++) {
		u64 point = ~0ULL;

		for (size_t i = 0; i < inputs->count; i++) {
			if (inputs->entries[i].run == input->run)
				point = MIN(point, by_mark ? found[i].mark : found[i].first);
		}
		if (point == ~0ULL)
			return error_set(
				error, -ENOENT,
				"%s has no mark or slice named '%s'. Give --align one that every input has, or start",
				input->path, found->name);
		base = base ? base : point;
		input->shift = (s64)(base - point);
	}
	return 0;
}

/*
 * The output's capture id. Files that share one are assumed to agree where they overlap, and on
 * their processes' serials. Filtered or merged output doesn't, so it gets a new id.
 */
static u64 capture_of(const struct replay *replay)
{
	const struct inputs *inputs = replay->inputs;
	const struct filter *filter = &replay->options->filter.filter;
	u64 capture = inputs->entries->header.capture;

	if (!capture)
		return 0;
	for (size_t i = 0; inputs->count > 1 && i < inputs->count; i++)
		capture = hash_mix(capture, inputs->entries[i].header.boottime);
	for (size_t i = 0; replay->options->filtered && i < sizeof(*filter); i++)
		capture = hash_mix(capture, ((const u8 *)filter)[i]);
	return replay->options->request ? hash_mix(capture, hash_string(replay->options->request)) :
					  capture;
}

static void choose_header(struct replay *replay, s64 start)
{
	struct inputs *inputs = replay->inputs;
	struct trace_header *header = &replay->header;
	/* Another host's events may be from before this one was booted. */
	s64 later = MAX(1 - start, 0);

	*header = inputs->entries->header;
	header->realtime = header->realtime ? header->realtime : header->boottime;
	header->boottime += later;
	header->capture = capture_of(replay);
	replay->start = start + later;
	for (struct input *input = inputs->entries; input < inputs->entries + inputs->count;
	     input++) {
		input->shift += later;
		replay->many_hosts |=
			!input_is_foreign(input) && strcmp(input->header.host, header->host) != 0;
	}
	if (replay->many_hosts)
		header->host[0] = '\0';
}

struct track_choice {
	const struct replay *replay;
	const char *host;
	struct sink *next;
};

static struct sink *choose_track(void *context, const struct track_info *track)
{
	const struct track_choice *choice = context;
	const struct fleet_filter *filter = choice->replay->inputs->filter;
	AUTO_FREE char *rule = labels_value(track->process->labels, "rule");

	if (filter && !fleet_filter_passes_process(filter, track->process, choice->host))
		return NULL;
	return rule_choice_leaves_out(&choice->replay->rules, rule, figure_of_track(track)) ?
		       NULL :
		       choice->next;
}

static void play_one(const struct replay *replay, struct input *input, struct sink *sink)
{
	const struct fleet_filter *filter = replay->inputs->filter;
	struct track_choice choice = { replay, input->header.host, sink };
	CLEANUP(sink_destroy)
	struct sink *router =
		replay->rules.count > 1 || (filter && fleet_filter_picks_processes(filter)) ?
			process_router_new(&(struct process_router_options){ choose_track,
									     .context = &choice }) :
			NULL;

	inputs_play(replay->inputs, input, router ? router : sink);
}

static void play_all(const struct replay *replay, struct sink *sink)
{
	struct inputs *inputs = replay->inputs;
	CLEANUP(sink_destroy)
	struct sink *merge =
		inputs->count > 1 ?
			merge_new(sink, (struct merge_options){ replay->many_hosts,
								replay->options->align,
								replay->options->keeps_pids }) :
			NULL;

	begin_meter(inputs);
	for (size_t i = 0; i < inputs->count; i++) {
		if (merge)
			merge_switch(merge, &inputs->entries[i]);
		play_one(replay, &inputs->entries[i], merge ? merge : sink);
	}
	meter_hide(&inputs->meter);
}

static bool is_picked(const struct replay_options *options, const struct listed_request *request)
{
	const struct request_record *record = &request->record;

	return (!options->request ||
		!strcasecmp(options->request, span_id_text(request->span).text) ||
		!strcasecmp(options->request, trace_id_text(&record->context).text)) &&
	       filter_passes_request(&options->filter, record->name, record->route);
}

/* A request's slice comes after its calls, so this takes a pass of its own. */
static int pick_requests(struct replay *replay, struct error *error)
{
	struct profile *profile = profile_new(&(struct destination){ -1 },
					      &(struct profile_options){ .requests = true });
	CLEANUP(sink_destroy) struct sink *sink = &profile->printer.sink;
	struct request_table *table = &profile->requests;

	play_all(replay, sink);
	request_table_finish(table);
	replay->picks_requests = true;
	replay->spans = must_allocate((table->count + 1) * sizeof(u64));
	for (size_t i = 0; i < table->count; i++) {
		if (is_picked(replay->options, table->requests[i]))
			replay->spans[replay->span_count++] = table->requests[i]->span;
	}
	return replay->span_count ?
		       0 :
		       error_set(
			       error, -ENOENT,
			       "no request that the trace has kept has that %s. bpftrace-py report --requests lists them",
			       replay->options->request ? "id" : "name");
}

void replay_clear(struct replay *replay)
{
	free(replay->spans);
	rule_choice_clear(&replay->rules);
}

int replay_plan(struct replay *replay, struct inputs *inputs, const struct replay_options *options,
		struct error *error)
{
	AUTO_FREE struct time_scan *found = must_allocate(inputs->count * sizeof(*found));
	s64 start = INT64_MAX;

	*replay = (struct replay){ options, inputs };
	/* The calendar may be set between two files of a capture, which mustn't swap them. */
	inputs_sort_by_capture(inputs);
	SORT(inputs->entries, inputs->count, compare_inputs);
	begin_meter(inputs);
	for (size_t i = 0; i < inputs->count; i++) {
		set_clock(inputs, &inputs->entries[i]);
		found[i].first = inputs->entries[i].header.boottime;
		if (options->align || options->from || options->to)
			found[i] = scan_times(inputs, &inputs->entries[i], options->mark);
	}
	if (options->summed.figures)
		rule_survey(&replay->rules, inputs);
	meter_hide(&inputs->meter);
	rule_choice_decide(&replay->rules, options->summed);
	rule_choice_announce(&replay->rules);
	if (options->align && align(inputs, found, options->mark, error) < 0)
		return -ENOENT;
	for (size_t i = 0; i < inputs->count; i++)
		start = MIN(start, (s64)found[i].first + inputs->entries[i].shift);
	choose_header(replay, start);
	return options->request || options->filter.names_a_request ? pick_requests(replay, error) :
								     0;
}

/* The stages that filter the stream, from the last to the first. */
struct stages {
	struct sink *first, *all[5];
	size_t count;
};

static void add_stage(struct stages *stages, struct sink *stage)
{
	stages->first = stages->all[stages->count++] = stage;
}

static void stages_destroy(struct stages *stages)
{
	while (stages->count)
		sink_destroy(&stages->all[--stages->count]);
}

static void add_filters(const struct replay *replay, struct stages *stages,
			struct filter_sink_findings *findings)
{
	static const struct filter everything = { FILTER_ACCEPT, FILTER_NO_DEPTH, .events = ~0U };
	const struct replay_options *options = replay->options;
	const struct filter *filter = &options->filter.filter;
	struct filter_sink_options filtering = { filter,
						 options->from ? replay->start + options->from : 0,
						 options->to ? replay->start + options->to : ~0ULL,
						 options->pids,
						 options->pid_count,
						 options->find_sources,
						 &replay->inputs->symbols,
						 options->only_memory };

	/* A call is timed before --from and --to cut it. */
	if (filter->min_duration && (options->from || options->to)) {
		struct filter_sink_options range = { &everything, TAKE(filtering.from, 0),
						     TAKE(filtering.to, ~0ULL) };

		add_stage(stages, filter_sink_new(stages->first, &range, NULL));
	}
	if (filter->min_duration)
		add_stage(stages, duration_filter_new(stages->first, filter->min_duration, false));
	if (options->filtered || options->from || options->to || options->pid_count ||
	    options->find_sources)
		add_stage(stages, filter_sink_new(stages->first, &filtering, findings));
}

void replay_run(const struct replay *replay, struct sink *sink,
		struct filter_sink_findings *findings)
{
	CLEANUP(stages_destroy) struct stages stages = { sink };

	if (replay->inputs->count > 1 || replay->picks_requests)
		add_stage(&stages, join_sink_new(stages.first));
	add_filters(replay, &stages, findings);
	if (replay->picks_requests)
		add_stage(&stages,
			  request_filter_new(stages.first, &(struct request_filter_options){
								   .filters_tracks = true }));
	for (size_t i = 0; i < replay->span_count; i++) {
		request_filter_open(stages.first, replay->spans[i]);
		request_filter_decide(stages.first, replay->spans[i], true);
	}
	play_all(replay, stages.first);
}
