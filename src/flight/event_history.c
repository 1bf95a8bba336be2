/*
 * Events of all tracks go into one list of chunks as they arrive, at about five bytes a call. When
 * the oldest chunk is dropped, its events are applied to each track's `oldest` state, so the calls
 * that are open at the start of the history stay known.
 */
#include "flight/event_history.h"

#include <utlist.h>

#include "base/cleanup.h"
#include "base/protobuf.h"
#include "flight/event_log.h"

#define LONGEST_EVENT MAX(64 + 3 * TEXT_SIZE + MAX_ARGUMENT_BYTES, 128 + 10 * SAMPLE_DEEPEST)
#define CLOSED_TRACK_BYTES 1024 /* the memory charged for one, with its names and stacks */

static u8 *put_arguments(u8 *out, struct arguments arguments)
{
	out = pb_varint(out, arguments.size);
	return arguments.size ? mempcpy(out, arguments.bytes, arguments.size) : out;
}

static void free_track(struct event_history *history, struct event_history_track *track)
{
	DL_DELETE(history->tracks, track);
	track_info_clear(&track->info);
	while (track->annotation_capacity)
		arguments_clear(&track->annotations[--track->annotation_capacity].arguments);
	free(track->annotations);
	free(track->now.slices);
	free(track->oldest.slices);
	free(track);
}

static void drop_oldest(struct event_history *history)
{
	struct chunk *chunk = TAKE(history->oldest, history->oldest->next);
	struct event event = { chunk->first };

	for (const u8 *in = chunk->bytes; in < chunk->end;) {
		in = log_read_event(history->symbols, in, &event);

		struct track_state *oldest = &event.track->oldest;

		oldest->time += event.delta;
		if (event.kind == LOG_BEGIN) {
			track_state_push(oldest, event.symbol, event.cut);
		} else if (event.kind == LOG_END) {
			track_state_pop(oldest);
		} else if (event.kind == LOG_COUNT) {
			oldest->has_value = true;
			oldest->value = event.value;
		} else if (event.kind == LOG_CLOSE) {
			free_track(history, event.track);
			history->used -= CLOSED_TRACK_BYTES;
		}
	}
	history->horizon = MAX(history->horizon, chunk->latest);
	history->used -= sizeof(*chunk);
	chunk_release(chunk);
}

static void add_chunk(struct event_history *history, struct event_history_track *first)
{
	struct chunk *chunk = must_allocate(sizeof(*chunk));

	chunk->end = chunk->bytes;
	chunk->references = 1;
	*(history->newest ? &history->newest->next : &history->oldest) = chunk;
	history->newest = chunk;
	chunk->first = history->current = first;
	history->used += sizeof(*chunk);
	while (history->used > history->limit && history->oldest != chunk) {
		if (history->warn)
			history->warn(history->context, history->oldest->latest);
		drop_oldest(history);
	}
}

/* Returns where the rest of the event goes. The caller moves the chunk's end past that. */
INLINE u8 *start_event(struct event_history *history, struct event_history_track *track,
		       enum kind kind, enum cut cut, u64 time)
{
	u64 delta = 0;

	if (!history->newest ||
	    history->newest->end > history->newest->bytes + CHUNK_BYTES - LONGEST_EVENT ||
	    history->used > history->limit)
		add_chunk(history, track);

	u8 *out = history->newest->end;

	if (history->current != track)
		out = mempcpy(pb_varint(out, LOG_TRACK), &track, sizeof(void *));
	if (kind <= LOG_END_WITH_ARGUMENTS) {
		delta = time - track->logged;
		track->logged = track->now.time = time;
	}
	history->current = track;
	history->newest->latest = MAX(history->newest->latest, time);
	return pb_varint(out, (delta << CUT_BITS | cut) << KIND_BITS | kind);
}

struct event_history *event_history_new(u64 bytes, event_history_warning_fn warn, void *context)
{
	struct event_history *history = must_allocate(sizeof(*history));

	*history = (struct event_history){ .limit = bytes, .warn = warn, .context = context };
	return history;
}

void event_history_free(struct event_history *history)
{
	while (history->tracks)
		free_track(history, history->tracks);
	while (history->oldest)
		chunk_release(TAKE(history->oldest, history->oldest->next));
	free(history->symbols);
	free(history);
}

struct event_history_track *event_history_open(struct event_history *history,
					       const struct track_info *info)
{
	struct event_history_track *track = must_allocate(sizeof(*track));

	track_info_copy(&track->info, info);
	DL_APPEND(history->tracks, track);
	return track;
}

void event_history_close(struct event_history *history, struct event_history_track *track)
{
	u8 *out = start_event(history, track, LOG_CLOSE, CUT_NONE, 0);

	history->newest->end = out;
	history->used += CLOSED_TRACK_BYTES;
}

INLINE u8 *put_symbol(struct event_history *history, u8 *out, const struct symbol *symbol)
{
	if (symbol->index >= history->symbol_capacity)
		GROW(history->symbols, history->symbol_capacity, symbol->index + 1);
	history->symbols[symbol->index] = symbol;
	return pb_varint(out, symbol->index);
}

void event_history_begin(struct event_history *history, struct event_history_track *track, u64 time,
			 const struct symbol *symbol, enum cut cut)
{
	u8 *out = start_event(history, track, LOG_BEGIN, cut, time);

	history->newest->end = put_symbol(history, out, symbol);
	track_state_push(&track->now, symbol, cut);
}

const struct open_slice *event_history_end(struct event_history *history,
					   struct event_history_track *track, u64 time,
					   enum cut cut, struct arguments arguments)
{
	u8 *out = start_event(history, track, arguments.size ? LOG_END_WITH_ARGUMENTS : LOG_END,
			      cut & CUT_END, time);

	history->newest->end = arguments.size ? put_arguments(out, arguments) : out;
	return track_state_pop(&track->now);
}

void event_history_annotate(struct event_history_track *track, u64 start,
			    struct arguments arguments)
{
	size_t depth = track->now.depth;

	while (depth && track->now.slices[depth - 1].start != start)
		depth--;
	if (!depth)
		return;

	struct annotation *known =
		&GROW(track->annotations, track->annotation_capacity, depth)[depth - 1];

	if (known->start == start && known->arguments.size == arguments.size)
		return;
	known->start = start;
	arguments_clear(&known->arguments);
	arguments_add_all(&known->arguments, arguments);
}

void event_history_step(struct event_history *history, struct event_history_track *track,
			struct step step)
{
	u8 *out = pb_varint(start_event(history, track, LOG_STEP, CUT_NONE, step.time),
			    (u64)step.slot << STEP_ACT_BITS | step.act);

	history->newest->end = step.act < STEP_JOINS ? out : pb_varint(out, step.time);
}

void event_history_lost(struct event_history *history, struct event_history_track *track,
			const struct loss *loss)
{
	u8 *out = start_event(history, track, LOG_LOST, CUT_NONE, loss->end);

	history->newest->end = mempcpy(out, loss, sizeof(*loss));
}

void event_history_mark(struct event_history *history, struct event_history_track *track,
			const struct instant *instant)
{
	u8 *out = start_event(history, track, LOG_MARK, CUT_NONE, instant->time);

	*out++ = instant->category;
	*out++ = instant->step;
	out = pb_varint(out, instant->flow);
	out = put_arguments(pb_varint(out, instant->time), instant->arguments);
	history->newest->end = mempcpy(out, instant->name, strlen(instant->name) + 1);
}

void event_history_count(struct event_history *history, struct event_history_track *track, u64 time,
			 double value)
{
	u8 *out = pb_varint(start_event(history, track, LOG_COUNT, CUT_NONE, time), time);

	history->newest->end = mempcpy(out, &value, sizeof(value));
}

void event_history_sample(struct event_history *history, struct event_history_track *track,
			  const struct sample *sample)
{
	u8 *out = mempcpy(start_event(history, track, LOG_SAMPLE, CUT_NONE, sample->time), sample,
			  sizeof(*sample));

	for (size_t i = 0; i < sample->depth; i++)
		out = pb_varint(put_symbol(history, out, sample->frames[i].symbol),
				sample->frames[i].line);
	history->newest->end = out;
}

void event_history_forget(struct event_history *history, u64 time)
{
	while (history->oldest != history->newest && history->oldest->latest < time)
		drop_oldest(history);
}

u64 event_history_horizon(const struct event_history *history)
{
	return history->horizon;
}
