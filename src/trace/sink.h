/*
 * The event stream, as a stage or an output format receives it. On each track, the times of slices
 * rise strictly and every begin() gets its end(); slice_builder.c ensures that.
 */
#pragma once

#include "trace/arguments.h"
#include "trace/sample.h"
#include "trace/symbols.h"
#include "trace/tracks.h"

/* Where and when a stream was recorded. */
struct trace_header {
	const char *producer;
	char host[65];
	u64 boottime, monotonic, realtime; /* one moment, on three clocks */
	u64 capture;			   /* random, and the same in each of its files */
};

/* Of a new capture on this host. All take the same room, so one can overwrite another as it is
 * read. */
struct trace_header trace_header_new(void);
void trace_header_read_clocks(struct trace_header *header);

/* Which edges of a slice were set by the recording, and not by the call starting or ending. */
enum cut {
	CUT_NONE = 0,
	CUT_START = 1,
	CUT_END = 2,
	CUT_BOTH = CUT_START | CUT_END,
};

/*
 * A call that suspends has a slice for each of its steps. Between two it has a slot: a small number
 * that no other suspended call on its track has. Each one resumes or is cut before the track
 * closes.
 */
struct step {
	enum step_act {
		STEP_NONE,
		STEP_SUSPENDS, /* the next event is an end, which leaves its call in `slot` */
		STEP_RESUMES,  /* the next event is a begin, which continues the call in `slot` */
		STEP_JOINS, /* the same for a call that is cut at the start, suspended since `time`
			     */
		STEP_CUT,   /* the call in `slot` is cut at `time`, which needn't be in order */
	} act;
	u32 slot;
	u64 time;
};

#define NO_STEP ((struct step){ STEP_NONE })
#define MAX_SUSPENDED_CALLS (1 << 20) /* on one track */

struct loss {
	u64 start, end;
	u64 calls, returns;
};

/* A format shows a loss as a slice like this. The caller clears the arguments. */
#define LOSS_CATEGORY "lost"
#define LOSS_NAME "lost events"
struct arguments loss_arguments(const struct loss *loss);

struct instant {
	u64 time;
	enum category category;
	const char *name;
	struct arguments arguments;
	/* For CATEGORY_FOREIGN. */
	const char *own_category;
	enum flow_step {
		FLOW_NONE, /* any other makes it a point on an arrow between slices, not a mark */
		FLOW_START,
		FLOW_STEP,
		FLOW_END,
		FLOW_END_AT_NEXT, /* at the next slice, and not the one that it is in */
		FLOW_STEPS,
	} step;
	u64 flow;
};

/* Chrome's phase letter for each flow_step. */
#define FLOW_PHASES " stff"

static inline const char *instant_category(const struct instant *instant)
{
	return instant->category == CATEGORY_FOREIGN ? instant->own_category :
						       category_name(instant->category);
}

static inline const char *cut_name(enum cut cut)
{
	static const char *const names[] = { "", "start", "end", "both" };

	return names[cut];
}

/* A track's next time. Clocks step back between CPUs, and a reader can't order equal times. */
static inline u64 sink_advance(u64 *clock, u64 time)
{
	return *clock = MAX(time, *clock + 1);
}

static inline bool track_takes_sample(const struct track_info *track, const struct sample *sample)
{
	return track->tid ||
	       (track->kind == TRACK_OF_SLICES && (sample->wait || sample->memory.site));
}

/* Arguments that readers of a trace act on. */
#define SHORT_WAITS "short_waits_ns"
#define TOO_DEEP "too_deep"

/* The limit that has stopped a sink from taking events. */
enum limit {
	LIMIT_NONE,
	LIMIT_SLICES,
	LIMIT_BYTES,
};

struct sink_totals {
	u64 calls, bytes; /* that have reached the file */
	u64 buffered;	  /* the most that a flush would add to the bytes */
	enum limit limit;
	u64 samples;
	/* The time in the file's header, which orders a capture's files, and the last one's. */
	u64 start, previous_start;
};

#define RUN_EDGES 512

/*
 * Consecutive begins and ends of Python calls on a thread, with no cut, step or argument. Nearly
 * all events are such, and taking many at once costs a stage a third as much. Each end closes a
 * call that began in the run.
 */
struct call_run {
	u32 count, open_count;
	u16 open[RUN_EDGES]; /* the edges of the calls that it leaves open, outermost first */
	struct call_edge {
		u64 time;
		const struct symbol *symbol; /* NULL for an end */
	} edges[RUN_EDGES];
};

INLINE u32 call_run_calls(const struct call_run *run)
{
	return (run->count + run->open_count) / 2;
}

/* A sink's own state for one track. */
struct track;

/* A failed write is remembered; flush() reports it, and later events are dropped. */
struct sink {
	struct track *(*open_track)(struct sink *sink, const struct track_info *info);
	/* Called when the name of the track, or of its process, has changed. */
	void (*describe_track)(struct sink *sink, struct track *track,
			       const struct track_info *info);
	void (*close_track)(struct sink *sink, struct track *track);
	void (*begin)(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		      enum cut cut);
	/* `cut` includes that of the begin. */
	void (*end)(struct sink *sink, struct track *track, u64 time, enum cut cut,
		    struct arguments arguments);
	void (*lost)(struct sink *sink, struct track *track, const struct loss *loss);
	/* Marks and counts needn't be in time order with the slices. */
	void (*mark)(struct sink *sink, struct track *track, const struct instant *instant);
	void (*count)(struct sink *sink, struct track *track, u64 time, double value);
	/* The track's open slices are known to have lasted until `time`. */
	void (*settle)(struct sink *sink, struct track *track, u64 time);
	int (*flush)(struct sink *sink);
	/* A last flush. No track is open, and only destroy() follows. */
	int (*finish)(struct sink *sink);
	void (*destroy)(struct sink *sink);
	/* Only for Python calls, on a thread's track. */
	void (*step)(struct sink *sink, struct track *track, struct step step);
	/*
	 * May be NULL. Before a settle(): the arguments so far of the open slice that began at
	 * `start`, if the sink has one. Its end() has them too.
	 */
	void (*annotate)(struct sink *sink, struct track *track, u64 start,
			 struct arguments arguments);
	/*
	 * On a thread's track, or for a suspended call or memory on a TRACK_OF_SLICES. Samples are
	 * in order among themselves, but not with its slices.
	 */
	void (*sample)(struct sink *sink, struct track *track, const struct sample *sample);
	void (*run)(struct sink *sink, struct track *track, const struct call_run *run);
	struct sink_totals totals;
};

/* Fills in the sink's missing operations with ones that do nothing, and run() with the next. */
struct sink *sink_complete(struct sink *sink);
void sink_run_singly(struct sink *sink, struct track *track, const struct call_run *run);
/* For CLEANUP(). */
void sink_destroy(struct sink **sink);
