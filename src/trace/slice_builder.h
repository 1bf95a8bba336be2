/*
 * Turns one thread's entries and returns, with gaps and missing ends, into properly nested slices,
 * and fits its auxiliary events in among them by their times. It follows the stack at all times,
 * and draws it only inside the windows of a schedule.
 */
#pragma once

#include "trace/event_queue.h"
#include "trace/suspended_calls.h"

/* Perfetto's reader goes wrong past this; deeper calls are counted and left out. */
#define SLICE_BUILDER_MAX_DEPTH 512

/* The times, in order, at which drawing stops and starts again. */
struct schedule {
	u64 *edges;
	size_t count, capacity;
};

/* Which auxiliary events are drawn. */
struct aux_event_rules {
	u64 min_duration;
	u64 min_wait;  /* shorter ones are summed */
	bool within;   /* only inside a call that is more than a caller */
	bool anywhere; /* if false, only inside another slice */
};

struct stacked {
	const struct symbol *symbol; /* NULL if it isn't to be drawn */
	u64 start;
	u64 drawn_at;	 /* the time of its latest begin() */
	u64 short_waits; /* in nanoseconds */
	struct arguments arguments;
	enum cut cut;
	u32 aux; /* its category; 0 for a call */
};

struct slice_builder {
	struct sink *sink;
	struct track *track;
	const struct aux_event_rules *rules; /* needed for auxiliary events only */
	u64 time;
	u64 due; /* no edge and no queued event is earlier than this */
	u64 too_deep, marked_too_deep;
	u32 depth;     /* open calls, with those too deep for the stack */
	u32 drawn;     /* slices on the stack that have a symbol */
	u32 unstacked; /* open auxiliary events that did not fit on the stack */
	struct stacked *stack;
	size_t count, capacity;
	struct schedule schedule; /* the edges that are still ahead, from `next_edge` on */
	size_t next_edge;
	u64 last_edge;
	bool hidden;
	struct event_queue queued;
	struct aux_event wait; /* the wait on top of the stack, if any */
	struct suspended_calls suspended;
	u64 all_cut; /* when the suspended calls were last cut */
	u64 spared; /* the next slice_builder_cut_all_suspended() keeps calls that match these rules
		     */
	u64 outlived; /* the start of a wait that an event ended before the kernel did */
};

/* Adds an edge to the schedule. It takes effect when the events reach its time. */
void slice_builder_plan(struct slice_builder *slices, u64 time);
/* Copies another track's windows, from that track's latest event on. */
void slice_builder_follow(struct slice_builder *slices, const struct slice_builder *other);
/* Promises no more events before `time`, except entries up to `lag` earlier. */
void slice_builder_settle(struct slice_builder *slices, u64 time, u64 lag);

/* `cut` is CUT_START for a call that was running already. */
void slice_builder_enter(struct slice_builder *slices, u64 time, const struct symbol *symbol,
			 enum cut cut);
/* `cut` is CUT_END for a call that continues unrecorded. */
void slice_builder_return(struct slice_builder *slices, u64 time, enum cut cut);

/* What a run may hold, so that it is drawn just as its entries and returns would be. */
struct run_bounds {
	u64 clock;	  /* the time of the last event that was drawn */
	u64 from, before; /* its own times */
	u32 open;	  /* calls at once; 0 if there can be no run now */
};

static inline struct run_bounds slice_builder_bounds(const struct slice_builder *slices)
{
	u32 depth = MIN(MAX(slices->depth, slices->drawn), SLICE_BUILDER_MAX_DEPTH);

	if (slices->hidden || slices->unstacked || slices->too_deep != slices->marked_too_deep)
		depth = SLICE_BUILDER_MAX_DEPTH;
	return (struct run_bounds){ slices->time, slices->last_edge, slices->due,
				    SLICE_BUILDER_MAX_DEPTH - depth };
}

void slice_builder_run(struct slice_builder *slices, const struct call_run *run);

/* A process could give a C function's number for a coroutine. */
static inline bool slice_builder_has_steps(const struct slice_builder *slices,
					   const struct symbol *symbol)
{
	return symbol && symbol_is_call(symbol) && !symbol->caller_only && !slices->hidden;
}

/*
 * As an entry and a return, for the call that has this key. One that was never seen to suspend is
 * cut at the start. It was suspended as the window opened, or else `since`, if that isn't 0.
 */
void slice_builder_resume(struct slice_builder *slices, u64 time, const struct symbol *symbol,
			  u64 key, u64 since);
void slice_builder_suspend(struct slice_builder *slices, u64 time, u64 key);
/* Returns false if no suspended call has the key. */
bool slice_builder_cut_suspended(struct slice_builder *slices, u64 time, u64 key);
void slice_builder_cut_all_suspended(struct slice_builder *slices, u64 time);
/* Returns from `calls` calls, at no cost for those that are too deep. */
void slice_builder_unwind(struct slice_builder *slices, u32 calls, u64 time, enum cut cut);
/* Copies the arguments to the innermost call. */
void slice_builder_describe(struct slice_builder *slices, struct arguments arguments);
/* The call that is open at this depth, the outermost being 1; or NULL. */
const struct stacked *slice_builder_call(const struct slice_builder *slices, u32 depth);

/* Queues an auxiliary event until the calls reach its time. */
void slice_builder_add(struct slice_builder *slices, struct aux_event aux);
/* Draws the queued events up to `time`. No earlier event may follow. */
void slice_builder_catch_up(struct slice_builder *slices, u64 time);

/* Marks lost events. The stack fell to `floor` calls meanwhile, and now has `depth`. */
void slice_builder_gap(struct slice_builder *slices, const struct loss *loss, u32 floor, u32 depth);
/* Ends the calls that are still open. */
void slice_builder_cut(struct slice_builder *slices, u64 time);
/* Ends the open calls, closes the track and frees the builder's memory. */
void slice_builder_close(struct slice_builder *slices, u64 time);
