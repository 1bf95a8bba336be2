/*
 * Puts Chrome's events in the order that a sink needs. A slice that overlaps another without
 * nesting, or is too deep, moves to an extra row beside its track. Equal times are moved apart by a
 * nanosecond.
 */
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "formats/chrome.h"
#include "trace/slice_builder.h"

/* A slice may outlast its parent by this, from rounding. */
#define ROUNDING_NS 10
/* When the rows run out, slices on the last are cut to make room. */
#define MOST_ROWS 256

static int compare_times(const void *first, const void *second)
{
	const struct chrome_event *a = first, *b = second;

	return a->time != b->time ? COMPARE(a->time, b->time) : COMPARE(a->order, b->order);
}

static int compare_nesting(const void *first, const void *second)
{
	const struct chrome_event *a = first, *b = second;
	int order = COMPARE(a->time, b->time);

	order = order ? order : COMPARE(b->kind == CHROME_BEFORE, a->kind == CHROME_BEFORE);
	order = order ? order : COMPARE(b->end, a->end);
	order = order ? order : COMPARE(a->kind, b->kind);
	return order ? order : COMPARE(a->order, b->order);
}

/* Matches an end to a begin by name, since equal times can put begins out of order. */
static size_t find_begin(struct chrome_event *const *open, size_t depth,
			 const struct chrome_event *end)
{
	for (size_t level = depth; level-- && depth - level <= SLICE_BUILDER_MAX_DEPTH;) {
		if (!strcmp(open[level]->symbol->name, end->symbol->name))
			return level;
	}
	return depth - 1;
}

static void pair(struct chrome *chrome, struct chrome_track *track)
{
	AUTO_FREE struct chrome_event **open = must_allocate((track->count + 1) * sizeof(void *));
	size_t depth = 0;

	SORT(track->events, track->count, compare_times);
	for (size_t i = 0, count = TAKE(track->count, 0); i < count; i++) {
		struct chrome_event event = track->events[i];

		if (event.kind == CHROME_BEGIN) {
			event = (struct chrome_event){ event.time,	     chrome->last,
						       event.symbol,	     event.arguments,
						       .order = event.order, CHROME_SLICE,
						       .cut = CUT_END };
			open[depth++] = &track->events[track->count];
		}
		if (event.kind != CHROME_END) {
			track->events[track->count++] = event;
			continue;
		}
		if (depth) {
			size_t level = find_begin(open, depth, &event);

			open[level]->end = event.time;
			open[level]->cut = CUT_NONE;
			arguments_add_all(&open[level]->arguments, event.arguments);
			memmove(open + level, open + level + 1, (--depth - level) * sizeof(void *));
		} else {
			chrome->skipped++;
		}
		arguments_clear(&event.arguments);
	}
	SORT(track->events, track->count, compare_nesting);
}

/* Our own arrows were written as points, each at the start of the slice or mark that had it. */
static void rejoin_flows(struct chrome_track *track)
{
	for (size_t i = 0, count = TAKE(track->count, 0); i < count; i++) {
		const struct chrome_event *event = &track->events[i];
		struct chrome_event *last = track->count ? &track->events[track->count - 1] : NULL;

		if (event->step && event->symbol->category != CATEGORY_FOREIGN && last &&
		    last->time == event->time && !last->step && last->kind != CHROME_CUT_CALL)
			arguments_add_flow(&last->arguments, event->flow);
		else
			track->events[track->count++] = *event;
	}
}

void chrome_arrange(struct chrome *chrome)
{
	s64 later = MAX(1 - chrome->first, 0);

	for (struct chrome_track *track = chrome->tracks; track; track = track->hh.next) {
		pair(chrome, track);
		rejoin_flows(track);
		for (size_t i = 0; later && i < track->count; i++) {
			track->events[i].time += later;
			track->events[i].end += later;
		}
	}
	chrome->first += later;
	chrome->last += later;
	chrome->base -= later;
	chrome->header.boottime += chrome->header.boottime ? later : 0;
}

struct row {
	struct track *track;
	u64 time;
	size_t depth;
	const struct chrome_event *open[SLICE_BUILDER_MAX_DEPTH];
};

struct player {
	struct sink *sink;
	struct track_info info;
	struct row *rows;
	size_t count, capacity, latest;
	bool ours;
	struct suspended_calls suspended; /* on the first row, by the file's slots */
};

/* Tells the sink that the call in the file's `slot` resumes or is cut. False if there is none. */
static bool release_call(struct player *player, enum step_act act, u32 slot, u64 time)
{
	struct step step = { act, suspended_calls_find(&player->suspended, slot), time };

	if (step.slot == NO_SLOT)
		return false;
	suspended_calls_remove(&player->suspended, step.slot);
	player->sink->step(player->sink, player->rows->track, step);
	return true;
}

static void suspend(struct player *player, const struct chrome_event *slice)
{
	release_call(player, STEP_CUT, slice->suspends, slice->time);

	struct suspended_call call = { slice->suspends, slice->symbol };
	u32 slot = suspended_calls_add(&player->suspended, call);

	if (slot != NO_SLOT)
		player->sink->step(player->sink, player->rows->track,
				   (struct step){ STEP_SUSPENDS, slot });
}

static void resume(struct player *player, const struct chrome_event *slice)
{
	u64 since = slice->time - MIN((u64)slice->time, slice->suspended_for);

	if (!release_call(player, STEP_RESUMES, slice->resumes, 0))
		player->sink->step(player->sink, player->rows->track,
				   (struct step){ STEP_JOINS, 0, since });
}

static bool has_steps(const struct player *player, const struct row *row)
{
	return row == player->rows && player->info.tid;
}

static void end_innermost(struct player *player, struct row *row, s64 time)
{
	const struct chrome_event *slice = row->open[--row->depth];
	struct sink *sink = player->sink;
	s64 end = MIN(slice->end, time);

	if (slice->suspends && has_steps(player, row))
		suspend(player, slice);
	sink->end(sink, row->track, sink_advance(&row->time, end),
		  slice->cut | (end < slice->end ? CUT_END : 0), slice->arguments);
}

static struct row *row_at(struct player *player, size_t index, s64 time)
{
	struct track_info info = player->info;

	if (index == player->count) {
		if (index && info.kind == TRACK_OF_THREAD)
			info.kind = TRACK_BESIDE_THREAD;
		GROW(player->rows, player->capacity, ++player->count);
		player->rows[index].track = player->sink->open_track(player->sink, &info);
	}

	struct row *row = &player->rows[index];

	while (row->depth && row->open[row->depth - 1]->end <= time)
		end_innermost(player, row, time);
	return row;
}

static bool fits(const struct row *row, const struct chrome_event *slice)
{
	return !row->depth || (row->depth < SLICE_BUILDER_MAX_DEPTH &&
			       slice->end <= row->open[row->depth - 1]->end + ROUNDING_NS);
}

static void play_slice(struct player *player, const struct chrome_event *slice)
{
	struct row *row = row_at(player, player->latest = 0, slice->time);

	while (!fits(row, slice) && player->latest + 1 < MOST_ROWS)
		row = row_at(player, ++player->latest, slice->time);
	while (!fits(row, slice))
		end_innermost(player, row, slice->time);
	row->open[row->depth++] = slice;
	if ((slice->resumes || slice->joins) && has_steps(player, row))
		resume(player, slice);
	player->sink->begin(player->sink, row->track, sink_advance(&row->time, slice->time),
			    slice->symbol, CUT_NONE);
}

/* A point at the very end of a slice is still inside it. */
static void play_point(struct player *player, const struct chrome_event *point)
{
	s64 time = point->time - (point->kind != CHROME_BEFORE);
	struct row *row = row_at(player, player->latest, time);

	if (!row->depth)
		row = row_at(player, 0, time);
	if (!player->ours) /* whose times are apart already */
		row->time = MAX(row->time, (u64)point->time);

	const struct symbol *symbol = point->symbol;

	player->sink->mark(player->sink, row->track,
			   &(struct instant){ player->ours ? (u64)point->time : row->time,
					      point->step ? CATEGORY_FOREIGN : symbol->category,
					      symbol->name, point->arguments,
					      symbol_category(symbol), point->step, point->flow });
}

static void play_loss(struct player *player, const struct chrome_event *event)
{
	struct row *row = row_at(player, 0, event->time);
	struct loss loss = { .calls = arguments_number(event->arguments, "calls"),
			     .returns = arguments_number(event->arguments, "returns") };

	loss.start = sink_advance(&row->time, event->time);
	loss.end = sink_advance(&row->time, event->end);
	player->sink->lost(player->sink, row->track, &loss);
}

static void play(struct player *player, const struct chrome_event *event)
{
	struct sink *sink = player->sink;

	if (event->kind == CHROME_SLICE) {
		play_slice(player, event);
	} else if (event->kind == CHROME_VALUE) {
		sink->count(sink, row_at(player, 0, 0)->track, event->time, event->value);
	} else if (event->kind == CHROME_SAMPLE) {
		event->sample->time = event->time;
		if (track_takes_sample(&player->info, event->sample))
			sink->sample(sink, row_at(player, 0, 0)->track, event->sample);
	} else if (event->kind == CHROME_LOSS) {
		play_loss(player, event);
	} else if (event->kind == CHROME_CUT_CALL) {
		row_at(player, 0, event->time);
		release_call(player, STEP_CUT, event->resumes, MAX(event->end, 1));
	} else {
		play_point(player, event);
	}
}

static void close_rows(struct player *player, u64 last)
{
	struct suspended_calls *calls = &player->suspended;

	for (; player->count; player->count--) {
		struct row *row = row_at(player, player->count - 1, INT64_MAX);

		for (size_t slot = 0; row == player->rows && slot < calls->used; slot++) {
			if (calls->slots[slot].symbol)
				release_call(player, STEP_CUT, calls->slots[slot].key, last);
		}
		player->sink->close_track(player->sink, row->track);
	}
	suspended_calls_clear(calls);
	free(player->rows);
}

void chrome_play(const struct chrome *chrome, struct sink *sink)
{
	for (const struct chrome_track *track = chrome->tracks; track; track = track->hh.next) {
		struct player player = { sink, track->info, .ours = chrome->ours };

		for (size_t i = 0; i < track->count; i++)
			play(&player, &track->events[i]);
		close_rows(&player, chrome->last);
	}
}
