/*
 * A slice's arguments come with its end, which may be past the range or yet to come. So a track's
 * slices aren't cut until its later events have been searched for those ends.
 */
#include "flight/history_snapshot.h"

#include <uthash.h>

#include "base/cleanup.h"
#include "flight/event_log.h"
#include "trace/slice_builder.h"

#define NO_KEY (~0ULL) /* a call's key is its slot */

/* A copy of a track, and its state during the replay. */
struct replay {
	const void *original; /* only a key: it may have been freed */
	struct track_info info;
	struct track_state oldest; /* its time and value move on with the replay */
	u64 known;		   /* until when the track's events are */
	struct arguments *open;	   /* of the slices that were open at the snapshot, by level */
	size_t open_count;

	struct slice_builder slices;
	bool ended;
	struct step step; /* for its next begin or end */
	/* Past the range: slices that have begun since and are open, and earlier ones that ended.
	 */
	size_t later, returned;
	UT_hash_handle hh;
};

struct history_snapshot {
	struct held_chunk {
		struct chunk *chunk;
		const u8 *end;
	} * chunks;
	size_t count, capacity;
	const struct symbol **symbols;
	struct replay *tracks;
};

struct range {
	u64 from, to;
	struct sink *sink;
};

static void *copy_array(const void *array, size_t bytes)
{
	return bytes ? memcpy(must_allocate(bytes), array, bytes) : NULL;
}

/* The original is renamed and released without a lock. */
static struct process_info *copy_process(const struct process_info *process)
{
	struct process_info *copy = copy_array(process, sizeof(*process));

	copy->references = 1;
	copy->name = process->name ? must_copy(process->name) : NULL;
	copy->labels = process->labels ? must_copy(process->labels) : NULL;
	return copy;
}

static struct replay *copy_track(const struct event_history_track *track)
{
	struct replay *replay = must_allocate(sizeof(*replay));

	*replay =
		(struct replay){ track, track->info, track->oldest,
				 MAX(track->now.time, track->settled),
				 .open_count = MIN(track->now.depth, track->annotation_capacity) };
	replay->info.process = copy_process(track->info.process);
	replay->info.name = must_copy(track->info.name);
	replay->oldest.slices =
		copy_array(track->oldest.slices, track->oldest.depth * sizeof(struct open_slice));
	if (replay->open_count)
		replay->open = must_allocate(replay->open_count * sizeof(*replay->open));
	for (size_t level = 0; level < replay->open_count; level++) {
		if (track->annotations[level].start == track->now.slices[level].start)
			arguments_add_all(&replay->open[level],
					  track->annotations[level].arguments);
	}
	return replay;
}

struct history_snapshot *history_snapshot_new(struct event_history *history)
{
	struct history_snapshot *snapshot = must_allocate(sizeof(*snapshot));

	for (struct chunk *chunk = history->oldest; chunk; chunk = chunk->next) {
		GROW(snapshot->chunks, snapshot->capacity, snapshot->count + 1);
		snapshot->chunks[snapshot->count++] = (struct held_chunk){ chunk, chunk->end };
		chunk->references++;
	}
	snapshot->symbols = copy_array(history->symbols, history->symbol_capacity * sizeof(void *));
	for (struct event_history_track *track = history->tracks; track; track = track->next) {
		struct replay *replay = copy_track(track);

		HASH_ADD_PTR(snapshot->tracks, original, replay);
	}
	return snapshot;
}

void history_snapshot_free(struct history_snapshot *snapshot)
{
	struct replay *replay = snapshot->tracks;

	HASH_CLEAR(hh, snapshot->tracks);
	while (replay) {
		while (replay->open_count)
			arguments_clear(&replay->open[--replay->open_count]);
		track_info_clear(&replay->info);
		free(replay->open);
		free(replay->oldest.slices);
		free(TAKE(replay, replay->hh.next));
	}
	while (snapshot->count)
		chunk_release(snapshot->chunks[--snapshot->count].chunk);
	free(snapshot->chunks);
	free(snapshot->symbols);
	free(snapshot);
}

static void start_replay(struct replay *replay, const struct range *range)
{
	const struct track_state *oldest = &replay->oldest;
	struct sink *sink = range->sink;

	if (replay->slices.sink)
		return;
	replay->slices = (struct slice_builder){ sink, sink->open_track(sink, &replay->info),
						 .hidden = true };
	slice_builder_plan(&replay->slices, range->from);
	slice_builder_plan(&replay->slices, range->to);
	for (size_t i = 0; i < oldest->depth; i++)
		slice_builder_enter(&replay->slices, oldest->slices[i].start,
				    oldest->slices[i].symbol, oldest->slices[i].cut);
}

/* A counter may have had its value since before the range. */
static void send_earlier_value(struct replay *replay, const struct range *range)
{
	if (TAKE(replay->oldest.has_value, false))
		range->sink->count(range->sink, replay->slices.track, range->from,
				   replay->oldest.value);
}

/* For a slice that the range cuts. Its result and its sums belong to the part that is left out. */
static void keep_arguments(struct stacked *slice, struct arguments all)
{
	for (struct argument one; slice->symbol && arguments_next(&all, &one);) {
		if (one.type == ARGUMENT_PARAMETER || symbol_is_wait(slice->symbol))
			arguments_add(&slice->arguments, &one);
	}
}

static void end_replay(struct replay *replay, const struct range *range)
{
	size_t still_open = replay->slices.count - replay->returned;

	for (size_t level = 0; level < MIN(still_open, replay->open_count); level++)
		keep_arguments(&replay->slices.stack[level], replay->open[level]);
	if (replay->known >= range->from)
		send_earlier_value(replay, range);
	slice_builder_close(&replay->slices, MIN(replay->known, range->to));
	replay->ended = true;
}

static void look_past_range(struct replay *replay, const struct event *event)
{
	struct slice_builder *slices = &replay->slices;

	if (event->kind == LOG_BEGIN)
		replay->later++;
	else if (replay->later)
		replay->later--;
	else if (replay->returned < slices->count)
		keep_arguments(&slices->stack[slices->count - ++replay->returned],
			       event->arguments);
}

static void play_slice_event(struct replay *replay, const struct event *event)
{
	struct slice_builder *slices = &replay->slices;
	struct step step = TAKE(replay->step, NO_STEP);
	u64 time = replay->oldest.time;

	if (event->arguments.size)
		slice_builder_describe(slices, event->arguments);
	if (event->kind == LOG_BEGIN && step.act)
		slice_builder_resume(slices, time, event->symbol,
				     step.act == STEP_JOINS ? NO_KEY : step.slot, step.time);
	else if (event->kind == LOG_BEGIN)
		slice_builder_enter(slices, time, event->symbol, event->cut);
	else if (step.act)
		slice_builder_suspend(slices, time, step.slot);
	else
		slice_builder_return(slices, time, event->cut);
}

static void play_event(struct replay *replay, const struct event *event, const struct range *range)
{
	struct slice_builder *slices = &replay->slices;
	bool inside = event->time >= range->from && event->time <= range->to;

	replay->oldest.time += event->delta;
	if (event->kind <= LOG_END && replay->oldest.time >= range->to) {
		look_past_range(replay, event);
	} else if (event->kind <= LOG_END) {
		play_slice_event(replay, event);
	} else if (event->kind == LOG_STEP && event->step.act != STEP_CUT) {
		replay->step = event->step;
	} else if (event->kind == LOG_STEP && event->step.time < range->to) {
		slice_builder_cut_suspended(slices, event->step.time, event->step.slot);
	} else if (event->kind == LOG_LOST && event->loss.start < range->to) {
		slice_builder_gap(slices, &event->loss, slices->depth, slices->depth);
	} else if (event->kind == LOG_CLOSE) {
		end_replay(replay, range);
	} else if (event->kind == LOG_MARK && inside) {
		range->sink->mark(range->sink, slices->track,
				  &(struct instant){ event->time, event->category, event->name,
						     event->arguments, event->name,
						     event->flow_step, event->flow });
	} else if (event->kind == LOG_COUNT && inside) {
		send_earlier_value(replay, range);
		range->sink->count(range->sink, slices->track, event->time, event->value);
	} else if (event->kind == LOG_COUNT && event->time < range->from) {
		replay->oldest.has_value = true;
		replay->oldest.value = event->value;
	}
}

static void play_sample(const struct history_snapshot *snapshot, const struct replay *replay,
			const struct event *event, const struct range *range)
{
	struct sample_frame frames[SAMPLE_DEEPEST];
	struct sample sample = event->sample;

	if (!sample_clip(&sample, range->from, range->to))
		return;
	sample.frames = frames;
	log_read_frames(snapshot->symbols, event->frames, sample.depth, frames);
	range->sink->sample(range->sink, replay->slices.track, &sample);
}

static void play_chunk(const struct history_snapshot *snapshot, struct held_chunk held,
		       const struct range *range)
{
	struct event event = { held.chunk->first };
	struct replay *replay = NULL;

	for (const u8 *in = held.chunk->bytes; in < held.end;) {
		in = log_read_event(snapshot->symbols, in, &event);
		if (!replay || replay->original != event.track) {
			HASH_FIND_PTR(snapshot->tracks, &event.track, replay);
			replay = must_have(replay); /* a track outlives its events */
			start_replay(replay, range);
		}
		if (event.kind == LOG_SAMPLE)
			play_sample(snapshot, replay, &event, range);
		else
			play_event(replay, &event, range);
	}
}

void history_snapshot_play(struct history_snapshot *snapshot, u64 from, u64 to, struct sink *sink)
{
	struct range range = { from, to, sink };

	for (size_t i = 0; i < snapshot->count; i++)
		play_chunk(snapshot, snapshot->chunks[i], &range);
	for (struct replay *replay = snapshot->tracks; replay; replay = replay->hh.next) {
		start_replay(replay, &range);
		if (!replay->ended)
			end_replay(replay, &range);
	}
}
