/*
 * Room for the end of every open slice is reserved, so a limit is never passed and no slice is left
 * without an end. A track is opened in a file only at its first event there.
 */
#include "trace/file_rotation.h"

#include <string.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "trace/step_relay.h"
#include "trace/track_state.h"

/* Upper bounds before compression: of an end, and of any other event without its texts. */
#define END_BYTES 48
#define EVENT_BYTES 4096
#define LONGEST_TEXTS (4 * LONGEST_TEXT + LONGEST_SOURCE)

struct rotated_track {
	struct track_info info;
	struct track *inner;
	struct track_state state;
	u64 settled, split_at;
	bool ended; /* by a limit */
	struct step step;
	struct step_relay relay;
	u64 file_start; /* when its last file ended */
	struct rotated_track *next, *prev;
};

struct file_rotation {
	struct sink sink;
	struct file_rotation_options options;
	struct file_rotation_tally tally;
	struct sink *file;
	int error;
	struct sink_totals earlier; /* of the files before this one */
	u64 slices, file_slices, carried;
	u64 open_slices; /* and suspended calls, which need an end too */
	struct rotated_track *tracks;
};

static struct file_rotation *file_rotation_of(struct sink *sink)
{
	return (struct file_rotation *)sink;
}

static struct rotated_track *track_of(struct track *track)
{
	return (struct rotated_track *)track;
}

/* The header goes out at once, so that no kill can leave a file that doesn't open. */
static void open_file(struct file_rotation *r)
{
	r->error = r->options.open(r->options.context, &r->file);
	if (!r->file)
		return;
	r->file->totals.previous_start = r->earlier.start;
	r->error = r->file->flush(r->file);
}

static int write_out(struct sink *sink, bool last)
{
	struct file_rotation *r = file_rotation_of(sink);

	if (!r->file && !r->error && !sink->totals.limit && !r->options.no_empty_file)
		open_file(r);
	if (!r->file)
		return r->error;

	int error = last ? r->file->finish(r->file) : r->file->flush(r->file);

	r->error = r->error ? r->error : error;
	r->tally.fullest = MAX(r->tally.fullest, r->file_slices);
	sink->totals.start = r->file->totals.start;
	sink->totals.calls = r->earlier.calls + r->file->totals.calls;
	sink->totals.samples = r->earlier.samples + r->file->totals.samples;
	sink->totals.bytes = r->earlier.bytes + r->file->totals.bytes;
	return r->error;
}

static int flush(struct sink *sink)
{
	return write_out(sink, false);
}

int file_rotation_finish_file(struct sink *sink)
{
	struct file_rotation *r = file_rotation_of(sink);

	write_out(sink, true);
	if (r->file)
		r->file->destroy(r->file);
	r->file = NULL;
	r->earlier = sink->totals;
	r->file_slices = r->carried = 0;
	return r->error;
}

INLINE bool slice_fits(const struct file_rotation *r)
{
	return !r->options.limits.max_slices || r->slices < r->options.limits.max_slices;
}

INLINE bool bytes_fit(const struct file_rotation *r, size_t texts)
{
	u64 bytes =
		r->earlier.bytes + (r->file ? r->file->totals.bytes + r->file->totals.buffered : 0);

	return !r->options.limits.max_bytes ||
	       bytes + r->open_slices * END_BYTES + EVENT_BYTES + texts <=
		       r->options.limits.max_bytes;
}

/* Whether an event with `texts` bytes fits. If not, records that the limit was reached. */
static bool check_bytes(struct file_rotation *r, size_t texts)
{
	/* A flush compresses the buffer, which frees most of what it counted for. */
	if (bytes_fit(r, texts) || (r->file && !flush(&r->sink) && bytes_fit(r, texts)))
		return true;
	if (!r->error && !r->sink.totals.limit)
		r->sink.totals.limit = LIMIT_BYTES;
	return false;
}

static size_t text_bytes(const struct symbol *symbol)
{
	return strlen(symbol->file) + 2 * strlen(symbol->name) + strlen(symbol->module) +
	       (symbol->source ? strlen(symbol->source) : 0);
}

/* Cuts the track's open slices in this file, but keeps them on its stack for the next. */
static void close_in_file(struct file_rotation *r, struct rotated_track *track)
{
	if (track->state.depth)
		sink_advance(&track->state.time, track->settled);
	track->split_at = track->state.depth ? track->settled : 0;
	for (size_t level = track->state.depth; track->inner && level--; r->open_slices--)
		r->file->end(r->file, track->inner, sink_advance(&track->state.time, 0),
			     track->state.slices[level].cut | CUT_END, NO_ARGUMENTS);
	track->file_start = MAX(track->state.time, track->settled);
	r->open_slices -= track->relay.count;
	step_relay_cut(&track->relay, r->file, track->inner, track->file_start);
	if (track->inner)
		r->file->close_track(r->file, TAKE_POINTER(track->inner));
}

/* Opens the file and the track if one more event fits. If not, ends the track for good. */
static bool prepare_event(struct file_rotation *r, struct rotated_track *track, u64 time,
			  size_t texts)
{
	enum limit *limit = &r->sink.totals.limit;

	if (!*limit && !slice_fits(r))
		*limit = LIMIT_SLICES;
	if (!*limit)
		check_bytes(r, texts);
	if (!*limit && !r->file && !r->error)
		open_file(r);
	if (*limit || r->error) {
		track->settled = time;
		close_in_file(r, track);
		track->state.depth = 0;
		track->ended = true;
		return false;
	}
	if (!track->inner)
		track->inner = r->file->open_track(r->file, &track->info);
	return true;
}

static void count_slice(struct file_rotation *r)
{
	r->slices++;
	r->file_slices++;
}

INLINE void tally(struct file_rotation *r, const struct symbol *symbol)
{
	if (__builtin_expect(symbol->index >= r->tally.capacity, 0))
		GROW(r->tally.calls, r->tally.capacity, symbol->index + 1);
	r->tally.calls[symbol->index]++;
}

static void put_step(struct file_rotation *r, struct rotated_track *track, struct step step)
{
	r->open_slices -= track->relay.count;
	step_relay_send(&track->relay, r->file, track->inner, step);
	r->open_slices += track->relay.count;
}

static void step(struct sink *sink, struct track *outer, struct step step)
{
	if (step.act == STEP_CUT)
		put_step(file_rotation_of(sink), track_of(outer), step);
	else
		track_of(outer)->step = step;
}

INLINE void put_begin(struct file_rotation *r, struct rotated_track *track, u64 time,
		      const struct symbol *symbol, enum cut cut, struct step resumed)
{
	/* The fast path assumes the longest texts, and so needs no strlen(). */
	if (!(r->file && track->inner && !r->sink.totals.limit && slice_fits(r) &&
	      bytes_fit(r, LONGEST_TEXTS)) &&
	    !prepare_event(r, track, time, text_bytes(symbol)))
		return;
	if (resumed.act) {
		resumed.time = MIN(MAX(resumed.time, track->file_start), time);
		put_step(r, track, resumed);
	}
	r->file->begin(r->file, track->inner, sink_advance(&track->state.time, time), symbol, cut);
	track_state_push(&track->state, symbol, cut);
	count_slice(r);
	r->open_slices++;
	if (symbol_is_call(symbol))
		tally(r, symbol);
}

static void count(struct sink *sink, struct track *outer, u64 time, double value)
{
	struct file_rotation *r = file_rotation_of(sink);
	struct rotated_track *track = track_of(outer);

	track->state.has_value = true;
	track->state.value = value;
	if (prepare_event(r, track, time, 0))
		r->file->count(r->file, track->inner, time, value);
}

static void reopen_slices(struct file_rotation *r, struct rotated_track *track, u64 time)
{
	struct track_state *state = &track->state;
	size_t depth = TAKE(state->depth, 0);

	for (size_t level = 0; level < depth && !track->ended; level++)
		put_begin(r, track, state->time, state->slices[level].symbol, CUT_START, NO_STEP);
	if (state->has_value)
		count(&r->sink, (struct track *)track, time, state->value);
}

/* Reopened slices count towards a split, but at least half of the limit is left for new ones. */
INLINE bool is_time_to_split(const struct file_rotation *r)
{
	const struct file_rotation_limits *limits = &r->options.limits;

	return limits->split &&
	       r->file_slices >= MAX(limits->split, r->carried + (limits->split + 1) / 2) &&
	       !r->sink.totals.limit && !r->error && slice_fits(r);
}

/* Each track is cut at its own latest time, since its next events may be from before `time`. */
static void next_file(struct file_rotation *r, u64 time)
{
	for (struct rotated_track *track = r->tracks; track; track = track->next)
		close_in_file(r, track);
	file_rotation_finish_file(&r->sink);
	for (struct rotated_track *track = r->tracks; track; track = track->next)
		reopen_slices(r, track, time);
	r->carried = r->file_slices;
}

static void split(struct file_rotation *r, struct rotated_track *cause, u64 time)
{
	/* Each end and each begin takes a nanosecond. */
	cause->settled = time - 2 - 2 * cause->state.depth;
	next_file(r, time);
}

int file_rotation_rotate(struct sink *sink, u64 time)
{
	struct file_rotation *r = file_rotation_of(sink);

	if (r->file_slices > r->carried)
		next_file(r, time);
	return r->error;
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
	struct file_rotation *r = file_rotation_of(sink);

	if (is_time_to_split(r))
		split(r, track_of(track), time);
	/* An entry that was held back may belong in the file before. */
	put_begin(r, track_of(track), time, symbol,
		  time < track_of(track)->split_at ? CUT_START : cut,
		  TAKE(track_of(track)->step, NO_STEP));
}

/* An upper bound: encoding adds less than three times their size. */
static size_t argument_bytes(struct arguments arguments)
{
	return 4 * arguments.size;
}

static void end(struct sink *sink, struct track *outer, u64 time, enum cut cut,
		struct arguments arguments)
{
	struct file_rotation *r = file_rotation_of(sink);
	struct rotated_track *track = track_of(outer);

	if (track->ended)
		return;
	if (arguments.size && !check_bytes(r, argument_bytes(arguments)))
		arguments = NO_ARGUMENTS;
	if (track->step.act)
		put_step(r, track, TAKE(track->step, NO_STEP));
	r->file->end(r->file, track->inner, sink_advance(&track->state.time, time),
		     track_state_pop(&track->state)->cut | cut, arguments);
	r->open_slices--;
}

/* Whether no limit and no split can come within the run. */
static bool has_room(const struct file_rotation *r, const struct call_run *run)
{
	const struct file_rotation_limits *limits = &r->options.limits;

	return r->file && !r->sink.totals.limit &&
	       (!limits->max_slices || r->slices + run->count < limits->max_slices) &&
	       (!limits->split || r->file_slices + run->count < limits->split) &&
	       bytes_fit(r, run->count * (EVENT_BYTES + LONGEST_TEXTS));
}

static void run(struct sink *sink, struct track *outer, const struct call_run *run)
{
	struct file_rotation *r = file_rotation_of(sink);
	struct rotated_track *track = track_of(outer);

	if (!track->inner || !has_room(r, run) ||
	    run->edges->time <= MAX(track->state.time, track->split_at)) {
		sink_run_singly(sink, outer, run);
		return;
	}
	r->file->run(r->file, track->inner, run);
	for (const struct call_edge *edge = run->edges; edge < run->edges + run->count; edge++) {
		if (edge->symbol)
			tally(r, edge->symbol);
	}
	for (u32 i = 0; i < run->open_count; i++) {
		track->state.time = run->edges[run->open[i]].time;
		track_state_push(&track->state, run->edges[run->open[i]].symbol, CUT_NONE);
	}
	track->state.time = run->edges[run->count - 1].time;
	r->slices += call_run_calls(run);
	r->file_slices += call_run_calls(run);
	r->open_slices += run->open_count;
}

static void lost(struct sink *sink, struct track *outer, const struct loss *loss)
{
	struct file_rotation *r = file_rotation_of(sink);
	struct rotated_track *track = track_of(outer);
	struct loss mark = *loss;

	if (!prepare_event(r, track, loss->start, 0))
		return;
	mark.start = sink_advance(&track->state.time, loss->start);
	mark.end = sink_advance(&track->state.time, loss->end);
	r->file->lost(r->file, track->inner, &mark);
	count_slice(r);
}

static void mark(struct sink *sink, struct track *outer, const struct instant *instant)
{
	struct file_rotation *r = file_rotation_of(sink);
	struct rotated_track *track = track_of(outer);

	if (is_time_to_split(r))
		split(r, track, instant->time);
	if (!prepare_event(r, track, instant->time,
			   strlen(instant->name) + strlen(instant_category(instant)) +
				   argument_bytes(instant->arguments)))
		return;
	r->file->mark(r->file, track->inner, instant);
	count_slice(r);
}

static void sample(struct sink *sink, struct track *outer, const struct sample *sample)
{
	struct file_rotation *r = file_rotation_of(sink);
	struct rotated_track *track = track_of(outer);
	size_t texts = 0;

	if (is_time_to_split(r))
		next_file(r, sample->time);
	for (size_t i = 0; r->options.limits.max_bytes && i < sample->depth; i++)
		texts += text_bytes(sample->frames[i].symbol) + END_BYTES;
	if (!prepare_event(r, track, sample->time, texts))
		return;
	r->file->sample(r->file, track->inner, sample);
	count_slice(r);
}

static void settle(struct sink *sink, struct track *track, u64 time)
{
	struct sink *file = file_rotation_of(sink)->file;

	track_of(track)->settled = time;
	if (track_of(track)->inner)
		file->settle(file, track_of(track)->inner, time);
}

static struct track *open_track(struct sink *sink, const struct track_info *info)
{
	struct rotated_track *track = must_allocate(sizeof(*track));

	track_info_copy(&track->info, info);
	DL_APPEND(file_rotation_of(sink)->tracks, track);
	return (struct track *)track;
}

static void describe_track(struct sink *sink, struct track *outer, const struct track_info *info)
{
	struct file_rotation *r = file_rotation_of(sink);
	struct rotated_track *track = track_of(outer);

	track_info_copy(&track->info, info);
	if (track->inner && bytes_fit(r, 0))
		r->file->describe_track(r->file, track->inner, info);
}

static void close_track(struct sink *sink, struct track *outer)
{
	struct rotated_track *track = track_of(outer);

	close_in_file(file_rotation_of(sink), track);
	DL_DELETE(file_rotation_of(sink)->tracks, track);
	track_info_clear(&track->info);
	free(track->state.slices);
	free(track);
}

static void destroy(struct sink *sink)
{
	struct file_rotation *r = file_rotation_of(sink);

	if (r->file)
		r->file->destroy(r->file);
	free(r->tally.calls);
	free(r);
}

struct sink *file_rotation_new(const struct file_rotation_options *options)
{
	struct file_rotation *r = must_allocate(sizeof(*r));

	r->sink = (struct sink){ open_track,
				 describe_track,
				 close_track,
				 begin,
				 end,
				 lost,
				 mark,
				 count,
				 settle,
				 flush,
				 file_rotation_finish_file,
				 destroy,
				 step,
				 .sample = sample,
				 .run = run };
	r->options = *options;
	return &r->sink;
}

bool file_rotation_has_file(struct sink *sink)
{
	return file_rotation_of(sink)->file;
}

const struct file_rotation_tally *file_rotation_tally(struct sink *sink)
{
	return &file_rotation_of(sink)->tally;
}
