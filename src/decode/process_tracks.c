/*
 * The tracks of a process that aren't threads. Spans may overlap in any way, as those of two
 * coroutines do, so each takes a track to itself while it lasts. Perfetto merges tracks of one
 * name.
 */
#include <utlist.h>

#include "decode/internal.h"

#define MAX_TRACKS 1024 /* of spans in one process, and as many of counters */
#define MAX_SPAN_NAMES 65536

struct process_track {
	struct slice_builder slices;
	enum category category;
	u64 key;
	char *counter; /* the counter's name, or NULL on a track of slices */
	double value;
	struct process_track *next;
};

static struct process_track *add_track(struct decoder *decoder, struct process *process,
				       enum category category, const char *counter)
{
	const char *name = category == CATEGORY_GAP ? "not recorded" : "spans";
	struct track_info info = { process->info, 0, counter ? counter : name,
				   counter ? TRACK_OF_COUNTER : TRACK_OF_SLICES };
	struct sink *sink = decoder->sink;

	if (category != CATEGORY_GAP &&
	    (counter ? process->counter_tracks++ : process->span_tracks++) >= MAX_TRACKS)
		return NULL;

	struct process_track *track = must_allocate(sizeof(*track));

	track->slices.sink = sink;
	track->slices.track = sink->open_track(sink, &info);
	track->slices.hidden = category != CATEGORY_GAP && process->tracks_hidden;
	track->category = category;
	track->counter = counter ? must_copy(counter) : NULL;
	LL_APPEND(process->tracks, track);
	return track;
}

/* To a trigger, a span is a function of the user's that has no module and no file. */
static u64 match_triggers(struct decoder *decoder, const char *span)
{
	struct symbol function = {
		.category = ORIGIN_USER, .file = "", .name = span, .module = "", .qualified = true
	};
	u64 triggers = decoder->filter->kinds[RULE_TRIGGER], matches = 0;

	if (triggers)
		symbol_judge(&function, decoder->filter, &matches);
	decoder->outcome->matched_rules |= matches & triggers;
	return matches & triggers;
}

bool process_tracks_begin(struct decoder *decoder, struct process *process, enum category category,
			  u64 key, const char *name, u64 time)
{
	struct process_track *track = process->tracks;
	bool room = category == CATEGORY_GAP || decoder->span_names < MAX_SPAN_NAMES;
	struct symbol label = { .category = category,
				.file = "",
				.name = name,
				.module = "",
				.matches = category == CATEGORY_MARK ?
						   match_triggers(decoder, name) :
						   0 };
	const struct symbol *symbol = symbols_find(decoder->symbols, &label);

	while (track && (track->counter || track->category != category || track->slices.depth))
		track = track->next;
	decoder->outcome->too_many_span_names |= !symbol && !room;
	if ((!symbol && !room) ||
	    (!track && !(track = add_track(decoder, process, category, NULL))))
		return false;
	decoder->span_names += !symbol;
	track->key = key;
	slice_builder_enter(&track->slices, time,
			    symbol ? symbol : symbols_intern(decoder->symbols, &label), CUT_NONE);
	return true;
}

void process_tracks_end(struct process *process, enum category category, u64 key, u64 time)
{
	struct process_track *track = process->tracks;

	while (track && (track->category != category || track->key != key || !track->slices.depth))
		track = track->next;
	if (track)
		slice_builder_return(&track->slices, time, CUT_NONE);
}

static void draw_value(const struct process_track *track, u64 time)
{
	if (track->counter && !track->slices.hidden)
		track->slices.sink->count(track->slices.sink, track->slices.track, time,
					  track->value);
}

bool process_tracks_count(struct decoder *decoder, struct process *process, const char *name,
			  double value, u64 time)
{
	struct process_track *track = process->tracks;

	while (track && (!track->counter || strcmp(track->counter, name) != 0))
		track = track->next;
	if (!track && !(track = add_track(decoder, process, CATEGORY_MARK, name)))
		return false;
	track->value = value;
	draw_value(track, time);
	return true;
}

void process_tracks_show(struct process *process, bool shown, u64 time)
{
	if (TAKE(process->tracks_hidden, !shown) != shown)
		return;
	for (struct process_track *track = process->tracks; track; track = track->next) {
		if (track->category == CATEGORY_GAP)
			continue;
		slice_builder_plan(&track->slices, time);
		slice_builder_settle(&track->slices, time, 0);
		draw_value(track, time);
	}
}

void process_tracks_settle(struct process *process, u64 time)
{
	for (struct process_track *track = process->tracks; track; track = track->next)
		slice_builder_settle(&track->slices, time, 0);
}

void process_tracks_close(struct process *process, u64 time)
{
	while (process->tracks) {
		struct process_track *track = TAKE(process->tracks, process->tracks->next);

		slice_builder_close(&track->slices, time);
		free(track->counter);
		free(track);
	}
	process->span_tracks = process->counter_tracks = 0;
}
