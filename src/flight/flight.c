/*
 * A trigger's file runs from --last before the call began until it ended, or until now if it
 * hasn't. Triggers that fire before that file is begun share it, which limits the rate of files
 * without missing a slow call.
 *
 * A thread writes each file from a snapshot, so that the ring is drained meanwhile. One more
 * snapshot may wait for it. That bounds the memory: a third file stays pending, and if its events
 * are dropped by the time that its turn comes, it is reported as short.
 */
#include "flight/flight.h"

#include <pthread.h>
#include <string.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "flight/history_snapshot.h"
#include "trace/file_rotation.h"

#define NO_TIME (~0ULL)
/* The thread that drains the ring must get a CPU first. */
#define WRITER_NICENESS 5

struct track {
	struct event_history_track *history;
	struct step step; /* for its next begin or end */
	struct watched_calls watched;
	u64 ran_from, ran_to; /* a sampled task's latest long step */
	u64 next_resident;
	struct track *next, *prev;
};

struct flight_file {
	struct history_snapshot *snapshot; /* NULL if there is no such file */
	u64 from, to;
	struct flight_dump dump;
	u64 repeated; /* triggers that an earlier file was for too */
};

struct flight {
	struct sink sink;
	struct flight_options options;
	struct event_history *history;
	struct track *tracks;
	struct triggers triggers;
	const struct track *firing;
	u64 first, now;		/* the earliest and latest times seen */
	u64 next_dump, written; /* the end of the cooldown, and of the last trigger's file */
	u64 overdue;		/* the start of the first running call that needs a file */
	u64 asked;		/* the time of a flight_dump() that has no snapshot yet */
	struct flight_file pending, waiting, writing;
	struct flight_tally tally;
	pthread_t writer;
	int error, write_error; /* the second is the writer's */
};

static struct flight *flight_of(struct sink *sink)
{
	return (struct flight *)sink;
}

static u64 window_start(const struct flight *flight, u64 time)
{
	return time - MIN(time, flight->options.limits.last);
}

static void write_file(struct flight *flight)
{
	const struct flight_file *file = &flight->writing;

	history_snapshot_play(file->snapshot, file->from, file->to, flight->options.files);
	flight->write_error = file_rotation_finish_file(flight->options.files);
}

static void *run_writer(void *flight)
{
	(void)!nice(WRITER_NICENESS); /* Linux applies it to this thread alone */
	write_file(flight);
	return NULL;
}

static void add_to_tally(struct flight_tally *tally, const struct flight_file *file)
{
	tally->triggers += file->dump.triggers - file->repeated;
	tally->cut += file->dump.cut;
	tally->running += file->dump.running;
	tally->short_files += file->dump.held < file->dump.wanted;
}

static void announce_file(struct flight *flight)
{
	const struct sink *files = flight->options.files;
	const struct flight_dump *dump = &flight->writing.dump;

	history_snapshot_free(TAKE_POINTER(flight->writing.snapshot));
	flight->error = flight->write_error;
	if (!flight->error && (dump->triggers || files->totals.bytes > flight->sink.totals.bytes)) {
		add_to_tally(&flight->tally, &flight->writing);
		flight->options.on_dump(flight->options.context, dump);
	}
	flight->sink.totals = files->totals;
}

static void start_writer(struct flight *flight)
{
	struct sink *files = flight->options.files;

	if (flight->error || flight->sink.totals.limit) {
		history_snapshot_free(TAKE_POINTER(flight->waiting.snapshot));
		return;
	}
	flight->writing = TAKE(flight->waiting, (struct flight_file){ 0 });
	/* This opens the file, which may change the user of every thread for a moment. */
	files->flush(files);
	if (pthread_create(&flight->writer, NULL, run_writer, flight)) {
		write_file(flight);
		announce_file(flight);
	}
}

/* Moves on to the next file if the writer has finished. Returns whether one more may wait. */
static bool advance_files(struct flight *flight)
{
	if (flight->writing.snapshot && !pthread_tryjoin_np(flight->writer, NULL))
		announce_file(flight);
	if (flight->waiting.snapshot && !flight->writing.snapshot)
		start_writer(flight);
	return !flight->waiting.snapshot;
}

void flight_wait(struct sink *sink)
{
	struct flight *flight = flight_of(sink);

	for (advance_files(flight); flight->writing.snapshot; advance_files(flight)) {
		pthread_join(flight->writer, NULL);
		announce_file(flight);
	}
}

/* No other file may be waiting. */
static void queue_file(struct flight *flight, struct flight_file file)
{
	file.dump.wanted = file.to - MIN(MAX(file.from, flight->first), file.to);
	file.from = MIN(MAX(file.from, event_history_horizon(flight->history)), file.to);
	file.dump.held = MIN(file.to - file.from, file.dump.wanted);
	file.snapshot = history_snapshot_new(flight->history);
	flight->waiting = file;
	advance_files(flight);
}

/* Whether this is a thread's slice for a step of a call that has a track of its own. */
static bool is_sampled_step(const struct flight *flight, const struct fired_call *call)
{
	const struct track_info *thread = &flight->firing->history->info;
	u64 middle = call->start + (call->end - call->start) / 2;

	if (!thread->tid || !symbol_is_sampled(call->symbol))
		return false;
	for (const struct track *track = flight->tracks; track; track = track->next) {
		if (track->history->info.process == thread->process && track->ran_from <= middle &&
		    middle < track->ran_to &&
		    track->ran_from + (middle - call->start) > call->start)
			return true;
	}
	return false;
}

static void fire(void *context, const struct fired_call *call)
{
	struct flight *flight = context;
	struct flight_file *file = &flight->pending;
	struct flight_dump *dump = &file->dump;
	u64 from = window_start(flight, call->start);

	if (is_sampled_step(flight, call))
		return;
	if (call->end - call->start >= dump->duration) {
		dump->slowest = call->symbol;
		dump->duration = call->end - call->start;
		dump->slowest_cut = call->cut;
		dump->slowest_is_running = call->running;
	}
	file->from = dump->triggers++ ? MIN(file->from, from) : from;
	/* The end of a range is exclusive, and the file must include the last return. */
	file->to = MAX(file->to, call->end + 1);
	file->repeated += call->reported;
	dump->running += call->running;
	dump->cut += call->cut && !call->running;
}

/* Until when the track's open and suspended calls are known to have lasted. */
static u64 known_until(const struct track *track)
{
	return MAX(track->history->now.time, track->history->settled);
}

static void queue_triggers(struct flight *flight)
{
	for (struct track *track = flight->tracks; track; track = track->next) {
		flight->firing = track;
		watched_calls_report(&track->watched, known_until(track), fire, flight);
	}
	flight->overdue = NO_TIME;
	if (!flight->pending.dump.triggers)
		return;
	flight->next_dump = flight->options.clock() + flight->options.limits.cooldown;
	flight->written = flight->pending.to;
	queue_file(flight, TAKE(flight->pending, (struct flight_file){ 0 }));
}

/* The earliest time that the next trigger's file needs, or NO_TIME if none is due. */
static u64 triggers_need(const struct flight *flight)
{
	return MIN(flight->pending.dump.triggers ? flight->pending.from : NO_TIME,
		   flight->overdue == NO_TIME ? NO_TIME : window_start(flight, flight->overdue));
}

static void queue_asked(struct flight *flight, bool last)
{
	u64 time = TAKE(flight->asked, 0);

	queue_file(flight, (struct flight_file){
				   NULL, window_start(flight, time), time, { .last = last } });
}

/* Cuts the cooldown short rather than drop events that a trigger needs, once a full buffer. */
static void before_dropping(void *context, u64 time)
{
	struct flight *flight = context;

	if (time >= triggers_need(flight) &&
	    (time >= flight->written || flight->options.clock() >= flight->next_dump) &&
	    advance_files(flight))
		queue_triggers(flight);
}

void flight_dump(struct sink *sink, u64 time, bool last)
{
	struct flight *flight = flight_of(sink);

	if (last) {
		flight_wait(sink);
		queue_triggers(flight);
	}
	flight->asked = time;
	if (advance_files(flight))
		queue_asked(flight, last);
	if (last)
		flight_wait(sink);
}

static int flush(struct sink *sink)
{
	struct flight *flight = flight_of(sink);

	flight->overdue = NO_TIME;
	for (struct track *track = flight->tracks; track; track = track->next) {
		u64 start = watched_calls_first_overdue(&track->watched, known_until(track));

		flight->overdue = MIN(flight->overdue, start);
	}
	if (advance_files(flight) && flight->asked)
		queue_asked(flight, false);
	/* A snapshot that had to wait would lack the triggers that fire meanwhile. */
	if (triggers_need(flight) != NO_TIME && flight->options.clock() >= flight->next_dump &&
	    !flight->writing.snapshot)
		queue_triggers(flight);
	/* How far back a trigger reaches isn't known until it fires. */
	if (!flight->triggers.any && !flight->asked && !flight->pending.dump.triggers)
		event_history_forget(flight->history, window_start(flight, flight->now));
	return flight->error;
}

bool flight_is_writing(struct sink *sink)
{
	return flight_of(sink)->writing.snapshot;
}

static bool was_asked_for(const struct flight_file *file)
{
	return file->snapshot && !file->dump.triggers;
}

bool flight_owes_dump(struct sink *sink)
{
	const struct flight *flight = flight_of(sink);

	return flight->asked || was_asked_for(&flight->waiting) || was_asked_for(&flight->writing);
}

struct flight_tally flight_tally(struct sink *sink)
{
	return flight_of(sink)->tally;
}

u64 flight_unmatched_triggers(struct sink *sink, const struct filter *filter,
			      const struct symbols *symbols)
{
	u64 unmatched = flight_of(sink)->triggers.any & ~flight_of(sink)->triggers.seen;

	/* Short calls then never arrive, but a source still names the functions that it shows. */
	for (const struct symbol *symbol = NULL;
	     unmatched && filter->min_duration && (symbol = symbols_next(symbols, symbol));)
		unmatched &= ~symbol->matches;
	return unmatched;
}

void flight_listen(struct sink *sink, flight_dump_fn on_dump, void *context)
{
	flight_of(sink)->options.on_dump = on_dump;
	flight_of(sink)->options.context = context;
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
	struct flight *flight = flight_of(sink);

	flight->first = MIN(flight->first, time);
	event_history_begin(flight->history, track->history, time, symbol, cut);
	if (symbol->matches & flight->triggers.any)
		watched_calls_begin(&track->watched, &flight->triggers, &track->history->now,
				    track->step);
	if (symbol->category == CATEGORY_SAMPLE && !symbol->is_function &&
	    !strcmp(symbol->name, TASK_RUNS)) {
		track->ran_from = time;
		track->ran_to = NO_TIME;
	}
	track->step.act = STEP_NONE;
}

static void end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		struct arguments arguments)
{
	struct flight *flight = flight_of(sink);
	const struct open_slice *slice =
		event_history_end(flight->history, track->history, time, cut, arguments);
	struct fired_call slow;

	flight->now = MAX(flight->now, time);
	flight->firing = track;
	if (slice->symbol->matches & flight->triggers.any &&
	    watched_calls_end(&track->watched, time, cut, track->step, &slow))
		fire(flight, &slow);
	if (track->ran_to == NO_TIME)
		track->ran_to = time;
	track->step.act = STEP_NONE;
}

static void step(struct sink *sink, struct track *track, struct step step)
{
	struct fired_call slow;

	event_history_step(flight_of(sink)->history, track->history, step);
	flight_of(sink)->firing = track;
	if (step.act != STEP_CUT)
		track->step = step;
	else if (watched_calls_cut(&track->watched, step, &slow))
		fire(sink, &slow);
}

static void annotate(struct sink *sink, struct track *track, u64 start, struct arguments arguments)
{
	event_history_annotate(track->history, start, arguments);
}

static void lost(struct sink *sink, struct track *track, const struct loss *loss)
{
	event_history_lost(flight_of(sink)->history, track->history, loss);
}

static void mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	event_history_mark(flight_of(sink)->history, track->history, instant);
}

static void count(struct sink *sink, struct track *track, u64 time, double value)
{
	struct flight *flight = flight_of(sink);
	struct flight_file *file = &flight->pending;
	u64 threshold = flight->options.limits.resident;

	event_history_count(flight->history, track->history, time, value);
	if (!threshold || strcmp(track->history->info.name, RESIDENT_MEMORY) != 0)
		return;
	flight->first = MIN(flight->first, time);
	flight->now = MAX(flight->now, time);
	if (!resident_crosses(&track->next_resident, threshold, (u64)value))
		return;
	file->from = MIN(file->dump.triggers ? file->from : NO_TIME, window_start(flight, time));
	file->dump.triggers++;
	file->to =
		MAX(file->to, time + NS_PER_MS); /* the snapshot of its memory may be just after */
	file->dump.resident = MAX(file->dump.resident, (u64)value);
}

static void sample(struct sink *sink, struct track *track, const struct sample *sample)
{
	event_history_sample(flight_of(sink)->history, track->history, sample);
}

static void settle(struct sink *sink, struct track *track, u64 time)
{
	track->history->settled = time;
	flight_of(sink)->now = MAX(flight_of(sink)->now, time);
}

static struct track *open_track(struct sink *sink, const struct track_info *info)
{
	struct track *track = must_allocate(sizeof(*track));

	track->history = event_history_open(flight_of(sink)->history, info);
	DL_APPEND(flight_of(sink)->tracks, track);
	return track;
}

static void describe_track(struct sink *sink, struct track *track, const struct track_info *info)
{
	track_info_copy(&track->history->info, info);
}

static void close_track(struct sink *sink, struct track *track)
{
	DL_DELETE(flight_of(sink)->tracks, track);
	event_history_close(flight_of(sink)->history, track->history);
	watched_calls_clear(&track->watched);
	free(track);
}

static void destroy(struct sink *sink)
{
	flight_wait(sink);
	event_history_free(flight_of(sink)->history);
	free(sink);
}

struct sink *flight_new(const struct flight_options *options)
{
	struct flight *flight = must_allocate(sizeof(*flight));

	*flight = (struct flight){
		{ open_track, describe_track, close_track, begin, end, lost, mark, count, settle,
		  flush, flush, destroy, step, annotate, sample, sink_run_singly },
		*options,
		event_history_new(options->limits.bytes, before_dropping, flight),
		.triggers = { options->triggers, options->trigger_count },
		.first = NO_TIME,
		.overdue = NO_TIME,
	};
	flight->options.clock = options->clock ? options->clock : now_ns;
	for (size_t i = 0; i < options->trigger_count; i++)
		flight->triggers.any |= options->triggers[i].match;
	return &flight->sink;
}
