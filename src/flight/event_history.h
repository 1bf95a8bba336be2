/* The flight recorder's buffer: the latest events, in bounded memory, ready to be replayed. */
#pragma once

#include "trace/track_state.h"

#define EVENT_HISTORY_LEAST_BYTES 1000000

struct event_history;

struct event_history_track {
	struct track_info info;
	struct track_state now; /* after its latest event */
	u64 settled;		/* the time of its last settle() */
	/* Private. */
	struct track_state oldest; /* before the oldest event that is kept */
	u64 logged;		   /* the time that the next delta counts from */
	/* By level. One is out of date unless the open slice there has its start. */
	struct annotation {
		u64 start;
		struct arguments arguments;
	} * annotations;
	size_t annotation_capacity;
	struct event_history_track *next, *prev;
};

/* Called before events up to `time` are dropped to make room. It may take a snapshot. */
typedef void (*event_history_warning_fn)(void *context, u64 time);

struct event_history *event_history_new(u64 bytes, event_history_warning_fn warn, void *context);
void event_history_free(struct event_history *history);

struct event_history_track *event_history_open(struct event_history *history,
					       const struct track_info *info);
/* The track is freed when the last of its events is dropped. */
void event_history_close(struct event_history *history, struct event_history_track *track);
void event_history_begin(struct event_history *history, struct event_history_track *track, u64 time,
			 const struct symbol *symbol, enum cut cut);
/* Returns the slice that ended, which is valid until the next begin. */
const struct open_slice *event_history_end(struct event_history *history,
					   struct event_history_track *track, u64 time,
					   enum cut cut, struct arguments arguments);
void event_history_annotate(struct event_history_track *track, u64 start,
			    struct arguments arguments);
void event_history_step(struct event_history *history, struct event_history_track *track,
			struct step step);
void event_history_lost(struct event_history *history, struct event_history_track *track,
			const struct loss *loss);
void event_history_mark(struct event_history *history, struct event_history_track *track,
			const struct instant *instant);
void event_history_count(struct event_history *history, struct event_history_track *track, u64 time,
			 double value);
void event_history_sample(struct event_history *history, struct event_history_track *track,
			  const struct sample *sample);

/* Frees the chunks that hold only events from before `time`. */
void event_history_forget(struct event_history *history, u64 time);
/* The history holds every event later than this time. */
u64 event_history_horizon(const struct event_history *history);
