#include "replay/rule_survey.h"

#include <string.h>
#include <uthash.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "requests/routes.h"
#include "trace/labels.h"

/* When the latest file of one rule has a process, on the calendar. */
struct span {
	struct recorded_rule *rule;
	const struct input *input;
	u64 from, to;
	u64 seen_until; /* in earlier files, which a flight recorder's may overlap */
	struct span *next;
};

struct known {
	u64 id; /* of a process, or a capture */
	struct span *spans;
	UT_hash_handle hh;
};

struct survey {
	struct sink sink;
	struct rule_choice *choice;
	const struct fleet_filter *filter;
	const struct input *input;
	struct known *processes, *captures;
	bool only_names;
};

struct track {
	struct track_info info;
	bool has_begun;
	struct known *process;
	struct span *span; /* NULL if it has no rule, or isn't wanted */
};

static struct known *find(struct known *table, u64 id)
{
	struct known *known;

	HASH_FIND(hh, table, &id, sizeof(id), known);
	return known;
}

static struct known *add(struct known **table, u64 id)
{
	struct known *known = must_allocate(sizeof(*known));

	known->id = id;
	HASH_ADD(hh, *table, id, sizeof(id), known);
	return known;
}

static void forget(struct known *table)
{
	struct known *known = table;

	HASH_CLEAR(hh, table);
	while (known) {
		while (known->spans)
			free(TAKE(known->spans, known->spans->next));
		free(TAKE(known, known->hh.next));
	}
}

static struct span *find_span(const struct survey *survey, struct known *process,
			      struct recorded_rule *rule)
{
	struct span **link = &process->spans;

	while (*link && (*link)->rule != rule)
		link = &(*link)->next;

	struct span *span = *link = *link ?: must_allocate(sizeof(**link));

	if (span->input != survey->input)
		*span = (struct span){
			rule, survey->input, ~0ULL, 0, MAX(span->seen_until, span->to), span->next
		};
	return span;
}

/* A process has its labels by its first event. */
static void begin_track(struct survey *survey, struct track *track)
{
	const struct process_info *process = track->info.process;
	const char *host = survey->input->header.host;
	AUTO_FREE char *labels = labels_for_fleet(process, host);
	AUTO_FREE char *name = labels_value(labels, "rule");
	struct recorded_rule *rule = rule_choice_find(survey->choice, name);
	u64 id = labels_process_id(labels, process->pid);

	if (survey->only_names) {
		survey->sink.totals.limit = LIMIT_SLICES;
	} else if (rule && (!survey->filter ||
			    fleet_filter_passes_process(survey->filter, process, host))) {
		track->process = find(survey->processes, id) ?: add(&survey->processes, id);
		track->span = find_span(survey, track->process, rule);
	}
}

/* What an event at that time adds to; NULL if it counts for nothing. */
static struct rule_amounts *note(struct sink *sink, struct track *track, u64 time)
{
	struct survey *survey = (struct survey *)sink;

	if (!TAKE(track->has_begun, true))
		begin_track(survey, track);

	struct span *span = track->span;

	if (!span)
		return NULL;
	time += survey->input->header.realtime - survey->input->header.boottime;
	span->from = MIN(span->from, time);
	span->to = MAX(span->to, time);
	return time > span->seen_until ? &span->rule->amounts : NULL;
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
	struct rule_amounts *amounts = note(sink, track, time);

	if (amounts) {
		amounts->calls += symbol_is_call(symbol);
		amounts->requests += symbol->category == CATEGORY_REQUEST;
	}
}

static void end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		struct arguments arguments)
{
	note(sink, track, time);
}

static void mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	struct rule_amounts *amounts = note(sink, track, instant->time);
	struct route *route = NULL;

	if (!amounts || instant->category != CATEGORY_SERVING ||
	    strcmp(instant->name, MARK_ROUTE) != 0)
		return;
	routes_take_mark(&route, instant->arguments);
	amounts->requests += route ? route->durations.count : 0;
	routes_clear(&route);
}

static void sample(struct sink *sink, struct track *track, const struct sample *sample)
{
	struct rule_amounts *amounts = note(sink, track, sample->time);

	if (amounts) {
		amounts->samples += sample_ticks(sample);
		amounts->allocations += sample->memory.allocated;
	}
}

static void describe_track(struct sink *sink, struct track *track, const struct track_info *info)
{
	track_info_copy(&track->info, info);
}

static struct track *open_track(struct sink *sink, const struct track_info *info)
{
	struct track *track = must_allocate(sizeof(*track));

	describe_track(sink, track, info);
	return track;
}

static void close_track(struct sink *sink, struct track *track)
{
	const struct span *own = track->span;

	for (const struct span *other = own ? track->process->spans : NULL; other;
	     other = other->next) {
		if (other->from <= own->to && own->from <= other->to)
			rule_choice_add_overlap(((struct survey *)sink)->choice, own->rule->name,
						other->rule->name);
	}
	track_info_clear(&track->info);
	free(track);
}

static void play(struct survey *survey, struct inputs *inputs, struct input *input)
{
	survey->input = input;
	survey->sink.totals.limit = LIMIT_NONE;
	if (!input->chrome)
		inputs_play(inputs, input, &survey->sink);
}

void rule_survey(struct rule_choice *choice, struct inputs *inputs)
{
	struct survey survey = { { open_track, describe_track, close_track, begin, end,
				   .mark = mark, .sample = sample },
				 choice,
				 inputs->filter,
				 .only_names = true };
	struct input *all = inputs->entries;

	sink_complete(&survey.sink);
	for (size_t i = 0; i < inputs->count && inputs->count > 1 && choice->count < 2; i++) {
		if (find(survey.captures, all[i].header.capture))
			continue;
		play(&survey, inputs, &all[i]);
		if (survey.sink.totals.limit)
			add(&survey.captures, all[i].header.capture);
	}
	survey.only_names = false;
	for (size_t i = 0; i < inputs->count && choice->count > 1; i++)
		play(&survey, inputs, &all[i]);
	forget(survey.captures);
	forget(survey.processes);
}
