/*
 * The rules for calls are those of a capture, from call_filter.h and matcher.h. The stack is this
 * file's own, because it also holds waits and other slices, and a file can have too many tracks to
 * give each a struct call_filter. As in a capture, a begin is held back until its slice, or one
 * inside it, is known to be wanted.
 */
#include "trace/filter_sink.h"

#include <string.h>
#include <uthash.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "call_filter.h"
#include "trace/excerpt.h"
#include "trace/step_relay.h"

/* Flags that share a cached verdict with its roles. */
#define JUDGED 1
#define EXCLUDED 2
#define INCLUDED 4

/* An open slice. `scope` and the later fields start as those of the enclosing slice. */
struct level {
	const struct symbol *symbol;
	u64 start;
	u64 waits; /* nanoseconds of short waits, and of waits that were filtered out */
	bool kept, sent;
	struct step resumed;
	struct call_scope scope;
	u32 calls; /* the depth, as a filter counts it */
	bool too_deep;
	bool passes;  /* the innermost call passes the filter */
	bool in_kept; /* this slice, or one that encloses it, is kept */
};

/* When a thread was inside --within. Another tool's slices for it come later, on other tracks. */
struct matches {
	u64 thread[2]; /* its process's serial, and its tid */
	struct match {
		u64 start, end;
	} * entries;
	size_t count, capacity;
	UT_hash_handle hh;
};

struct track {
	struct track *inner;
	struct matches *matches; /* NULL without --within */
	bool beside;
	struct level *levels; /* the first stands for the track */
	size_t depth, capacity;
	u64 time;
	bool wanted, of_thread;
	bool has_value; /* a counter had `value` before the time range */
	double value;
	struct step step;
	struct suspension {
		u64 time;
		u32 roles;
	} * suspended; /* by slot */
	size_t slot_capacity;
	struct step_relay relay;
};

struct filter_sink {
	struct sink sink, *next;
	struct filter_sink_options options;
	struct call_filter_rules rules;
	struct filter_sink_findings *findings, unread_findings;
	struct judgement {
		u32 verdict;
		const struct symbol *as_caller;
	} * verdicts; /* by symbol */
	size_t verdict_capacity;
	struct excerpts excerpts;
	struct matches *matches;
};

static void find_source(struct filter_sink *f, const struct symbol *symbol)
{
	if (excerpts_are_full(&f->excerpts)) {
		f->findings->sources_over_limit++;
		return;
	}

	const struct excerpt_file *file = excerpts_find(&f->excerpts, symbol->file);

	if (!file)
		file = excerpts_keep(&f->excerpts, symbol->file, excerpt_read_python(symbol->file));
	excerpts_attach(&f->excerpts, symbol, file->text);
}

static u32 verdict_of(struct filter_sink *f, const struct symbol *symbol)
{
	const struct filter *filter = f->options.filter;
	u32 *verdict =
		&GROW(f->verdicts, f->verdict_capacity, symbol->index + 1)[symbol->index].verdict;
	u64 matches;

	if (*verdict)
		return *verdict;
	*verdict = JUDGED | symbol_judge(symbol, filter, &matches);
	*verdict |= (matches & (filter->kinds[RULE_EXCLUDE] | filter->kinds[RULE_HIDE]) ? EXCLUDED :
											  0) |
		    (matches & filter->kinds[RULE_INCLUDE] ? INCLUDED : 0);
	f->findings->matched_rules |= matches;
	f->findings->plain_names |= symbol_is_python(symbol) && !symbol->qualified;
	if (f->options.find_sources && symbol_is_python(symbol) && *verdict & ROLE_SHOWN &&
	    !symbol->source)
		find_source(f, symbol);
	return *verdict;
}

static bool wants_kind(const struct filter *filter, enum category category)
{
#define KIND(category, name, kind) [category] = (kind),
	static const u32 kinds[CATEGORY_COUNT] = { EACH_CATEGORY(KIND) };

	return (filter->events & kinds[category]) == kinds[category];
}

/* Like may_draw() in slice_builder.c, but keeps an event that was recorded outside any call. */
static bool keeps_aux_event(const struct filter_sink *f, const struct track *track,
			    const struct level *outer, enum category category)
{
	const struct filter *filter = f->options.filter;

	if (!track->of_thread || category == CATEGORY_MARK || category == CATEGORY_FOREIGN ||
	    category == CATEGORY_SERVING)
		return wants_kind(filter, category);
	return wants_kind(filter, category) &&
	       call_is_within(&outer->scope, f->rules, outer - track->levels) &&
	       (outer->in_kept || outer == track->levels || !(filter->events & KIND_PYTHON) ||
		category == CATEGORY_TASK || category == CATEGORY_C);
}

static void judge_call(struct filter_sink *f, struct level *level, u32 callers, u32 carried)
{
	u32 verdict = verdict_of(f, level->symbol) | carried;
	struct judgement *known = &f->verdicts[level->symbol->index];

	level->passes = call_scope_enter(&level->scope, verdict, callers) &&
			verdict & (ROLE_SHOWN | ROLE_PASSES);
	if (level->passes)
		level->too_deep =
			!filter_accepts_depth(f->options.filter->max_depth, &level->calls, true);
	level->kept = level->passes && verdict & ROLE_SHOWN && !level->too_deep;
	if (!level->kept || !f->rules.within || level->scope.inside_at || !f->options.symbols)
		return;
	if (!known->as_caller)
		known->as_caller = symbols_caller(f->options.symbols, level->symbol);
	level->symbol = known->as_caller;
}

static bool keeps_c_call(struct filter_sink *f, const struct level *level)
{
	u32 verdict = verdict_of(f, level->symbol);

	return !(verdict & EXCLUDED) && (level->passes || verdict & INCLUDED) &&
	       !level->scope.hidden_at && !level->too_deep;
}

static void send_held(struct filter_sink *f, struct track *track)
{
	size_t first = track->depth + 1;

	while (first > 1 && !track->levels[first - 1].sent)
		first--;
	for (struct level *level = track->levels + first; level <= track->levels + track->depth;
	     level++) {
		level->sent = true;
		if (level->resumed.act)
			step_relay_send(&track->relay, f->next, track->inner, level->resumed);
		if (level->kept)
			f->next->begin(
				f->next, track->inner,
				sink_advance(&track->time, MAX(level->start, f->options.from)),
				level->symbol,
				level->start < f->options.from ? CUT_START : CUT_NONE);
	}
}

static bool in_range(const struct filter_sink *f, u64 start, u64 end)
{
	return end > f->options.from && start < f->options.to;
}

static void step(struct sink *sink, struct track *track, struct step step)
{
	struct filter_sink *f = (struct filter_sink *)sink;

	if (step.act != STEP_CUT) {
		track->step = step;
		return;
	}
	step.time = MIN(step.time, f->options.to);
	step_relay_send(&track->relay, f->next, track->inner, step);
}

static bool has_steps(const struct level *level)
{
	return level->kept && !level->symbol->caller_only;
}

/* For a slice that resumes a call. If it isn't passed on as that, the call's earlier part is cut.
 */
static void resume(struct filter_sink *f, struct track *track, struct level *level,
		   struct step resumed)
{
	bool joins = resumed.act == STEP_JOINS;

	if (has_steps(level) && level->start >= f->options.from && level->start < f->options.to) {
		level->resumed = resumed;
		level->resumed.time =
			MAX(joins ? resumed.time : track->suspended[resumed.slot].time,
			    f->options.from);
	} else if (!joins) {
		step(&f->sink, track, (struct step){ STEP_CUT, resumed.slot, level->start });
	}
}

static struct matches *matches_of(struct filter_sink *f, const struct track_info *info)
{
	u64 thread[2];
	struct matches *matches;

	memset(thread, 0, sizeof(thread)); /* it is hashed as bytes */
	thread[0] = info->process->serial;
	thread[1] = info->tid;
	HASH_FIND(hh, f->matches, thread, sizeof(thread), matches);
	if (!matches) {
		matches = must_allocate(sizeof(*matches));
		memcpy(matches->thread, thread, sizeof(thread));
		HASH_ADD(hh, f->matches, thread, sizeof(thread), matches);
	}
	return matches;
}

static int compare_match(const void *time, const void *entry)
{
	const struct match *match = entry;

	return *(const u64 *)time < match->start ? -1 : *(const u64 *)time >= match->end;
}

/* The roles that a slice has from elsewhere than the slices that enclose it. */
static u32 carried_roles(const struct track *track, struct step resumed, u64 time)
{
	const struct matches *matches = track->matches;

	if (resumed.act == STEP_RESUMES)
		return track->suspended[resumed.slot].roles;
	return track->beside && matches && matches->count &&
			       bsearch(&time, matches->entries, matches->count,
				       sizeof(struct match), compare_match) ?
		       ROLE_WITHIN :
		       0;
}

static void note_match(struct track *track, const struct level *level, u64 end)
{
	struct matches *matches = track->matches;

	if (!matches || track->beside || !level->scope.inside_at || level[-1].scope.inside_at)
		return;
	GROW(matches->entries, matches->capacity, matches->count + 1);
	matches->entries[matches->count++] = (struct match){ level->start, end };
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
	struct filter_sink *f = (struct filter_sink *)sink;

	if (!track->wanted)
		return;

	struct level *level =
		&GROW(track->levels, track->capacity, track->depth + 2)[track->depth + 1];

	struct step resumed = TAKE(track->step, NO_STEP);

	track->depth++;
	*level = level[-1];
	level->symbol = symbol;
	level->start = time;
	level->waits = level->sent = 0;
	level->resumed = NO_STEP;
	if (track->of_thread && (symbol_is_python(symbol) || symbol->category == CATEGORY_FOREIGN))
		judge_call(f, level, track->depth - 1, carried_roles(track, resumed, time));
	else
		level->kept = keeps_aux_event(f, track, level - 1, symbol->category) &&
			      (symbol->category != CATEGORY_C || keeps_c_call(f, level));
	level->in_kept |= level->kept;
	if (resumed.act)
		resume(f, track, level, resumed);
}

static void send_end(struct filter_sink *f, struct track *track, u64 time, enum cut cut,
		     struct arguments rest, struct step suspended)
{
	const struct filter_sink_options *options = &f->options;
	const struct level *level = &track->levels[track->depth];
	CLEANUP(arguments_clear) struct arguments kept = NO_ARGUMENTS;
	bool values = options->filter->events & KIND_VALUES || !symbol_is_call(level->symbol);

	for (struct argument next; arguments_next(&rest, &next);) {
		if (next.type == ARGUMENT_NUMBER ? strcmp(next.name, SHORT_WAITS) != 0 : values)
			arguments_add(&kept, &next);
	}
	if (level->waits && options->filter->events & KIND_IDLE)
		arguments_add_number(&kept, SHORT_WAITS, level->waits);
	cut |= (level->start < options->from ? CUT_START : 0) | (time > options->to ? CUT_END : 0);
	if (suspended.act && has_steps(level) && time <= options->to)
		step_relay_send(&track->relay, f->next, track->inner, suspended);
	f->next->end(f->next, track->inner, sink_advance(&track->time, MIN(time, options->to)), cut,
		     kept);
}

static void end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		struct arguments arguments)
{
	struct filter_sink *f = (struct filter_sink *)sink;

	if (!track->wanted)
		return;

	struct level *level = &track->levels[track->depth];
	struct step suspended = TAKE(track->step, NO_STEP);
	u64 length = time - level->start;
	bool shown = in_range(f, level->start, time);
	u64 part = shown ? MIN(time, f->options.to) - MAX(level->start, f->options.from) : 0;

	/* Summed waits have no times of their own, so a cut slice gets its share of them. */
	if (arguments.size)
		level->waits +=
			(unsigned __int128)arguments_number(arguments, SHORT_WAITS) * part / length;
	if (suspended.act) {
		GROW(track->suspended, track->slot_capacity, suspended.slot + 1);
		track->suspended[suspended.slot] =
			(struct suspension){ time, call_scope_roles(&level->scope) };
	}
	note_match(track, level, time);
	if (shown && level->kept &&
	    (!track->of_thread || call_is_within(&level->scope, f->rules, track->depth)))
		send_held(f, track);
	if (level->kept && level->sent)
		send_end(f, track, time, cut, arguments, suspended);
	else
		level[-1].waits += symbol_is_wait(level->symbol) ? part : level->waits;
	track->depth--;
}

static void lost(struct sink *sink, struct track *track, const struct loss *loss)
{
	struct filter_sink *f = (struct filter_sink *)sink;
	struct loss part = *loss;

	if (!track->wanted || !in_range(f, loss->start, loss->end))
		return;
	send_held(f, track);
	part.start = sink_advance(&track->time, MAX(loss->start, f->options.from));
	part.end = sink_advance(&track->time, MIN(loss->end, f->options.to));
	f->next->lost(f->next, track->inner, &part);
}

static void mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	struct filter_sink *f = (struct filter_sink *)sink;
	const struct level *level = &track->levels[track->depth];

	if (!track->wanted || !in_range(f, instant->time, instant->time + 1) ||
	    !keeps_aux_event(f, track, level, instant->category) ||
	    (instant->step && track->depth && !level->kept))
		return;
	/* Send the enclosing begins first, for formats that print events in order. */
	if (call_is_within(&level->scope, f->rules, track->depth) && level->start < f->options.to &&
	    level->start <= instant->time)
		send_held(f, track);
	f->next->mark(f->next, track->inner, instant);
}

static void send_earlier_value(struct filter_sink *f, struct track *track)
{
	if (TAKE(track->has_value, false))
		f->next->count(f->next, track->inner, f->options.from, track->value);
}

static void count(struct sink *sink, struct track *track, u64 time, double value)
{
	struct filter_sink *f = (struct filter_sink *)sink;

	if (!track->wanted || time >= f->options.to)
		return;
	if (time < f->options.from) {
		track->has_value = true;
		track->value = value;
		return;
	}
	send_earlier_value(f, track);
	f->next->count(f->next, track->inner, time, value);
}

static void sample(struct sink *sink, struct track *track, const struct sample *sample)
{
	struct filter_sink *f = (struct filter_sink *)sink;
	const struct filter *filter = f->options.filter;
	struct sample_frame frames[SAMPLE_DEEPEST];
	struct sample kept = *sample;

	if (!track->wanted || !sample_clip(&kept, f->options.from, f->options.to) ||
	    (sample->memory.site && !(filter->events & KIND_MEMORY)) ||
	    (sample->beside_calls && !(filter->events & KIND_SAMPLES)) ||
	    (sample->wait && !wants_kind(filter, sample->wait->category)))
		return;
	for (size_t i = 0; i < sample->depth; i++) {
		frames[i] = sample->frames[i];
		frames[i].roles =
			symbol_is_python(frames[i].symbol) ? verdict_of(f, frames[i].symbol) : 0;
	}
	kept.frames = frames;
	if (sample_filter(&kept, filter,
			  !(filter->events & KIND_PYTHON) &&
				  (sample->memory.site || filter->events & KIND_SAMPLES)))
		f->next->sample(f->next, track->inner, &kept);
}

static struct track_info filtered_info(const struct filter_sink *f, const struct track_info *info)
{
	struct track_info filtered = *info;

	filtered.lacks_waits |= info->tid && !(f->options.filter->events & KIND_IDLE);
	return filtered;
}

static struct track *open_track(struct sink *sink, const struct track_info *info)
{
	struct filter_sink *f = (struct filter_sink *)sink;
	struct track *track = must_allocate(sizeof(*track));
	struct track_info filtered = filtered_info(f, info);

	track->wanted = !f->options.pid_count;
	for (size_t i = 0; i < f->options.pid_count; i++)
		track->wanted |= f->options.pids[i] == info->process->pid;
	f->findings->any_process |= track->wanted;
	track->wanted &=
		info->kind != TRACK_OF_COUNTER || f->options.filter->events & KIND_COUNTERS;
	track->wanted &= !f->options.only_memory || info->kind == TRACK_OF_COUNTER ||
			 (!info->tid && !strcmp(info->name, ALLOCATIONS_TRACK));
	track->of_thread = info->tid;
	track->beside = info->kind == TRACK_BESIDE_THREAD;
	track->matches = f->rules.within && info->tid ? matches_of(f, info) : NULL;
	GROW(track->levels, track->capacity, 1);
	if (track->wanted)
		track->inner = f->next->open_track(f->next, &filtered);
	return track;
}

static void describe_track(struct sink *sink, struct track *track, const struct track_info *info)
{
	struct filter_sink *f = (struct filter_sink *)sink;
	struct track_info filtered = filtered_info(f, info);

	if (track->wanted)
		f->next->describe_track(f->next, track->inner, &filtered);
}

static void close_track(struct sink *sink, struct track *track)
{
	struct filter_sink *f = (struct filter_sink *)sink;

	send_earlier_value(f, track);
	if (track->wanted)
		f->next->close_track(f->next, track->inner);
	free(track->levels);
	free(track->suspended);
	free(track->relay.taken);
	free(track);
}

static void destroy(struct sink *sink)
{
	struct filter_sink *f = (struct filter_sink *)sink;
	struct matches *matches = f->matches;

	HASH_CLEAR(hh, f->matches);
	while (matches) {
		free(matches->entries);
		free(TAKE(matches, matches->hh.next));
	}
	excerpts_clear(&f->excerpts);
	free(f->verdicts);
	free(sink);
}

struct sink *filter_sink_new(struct sink *next, const struct filter_sink_options *options,
			     struct filter_sink_findings *findings)
{
	struct filter_sink *f = must_allocate(sizeof(*f));

	f->sink = (struct sink){
		open_track, describe_track,	close_track,  begin,	       end, lost, mark,
		count,	    .destroy = destroy, .step = step, .sample = sample
	};
	f->next = next;
	f->options = *options;
	f->rules = (struct call_filter_rules){ .within = options->filter->kinds[RULE_WITHIN] };
	f->findings = findings ? findings : &f->unread_findings;
	return sink_complete(&f->sink);
}
