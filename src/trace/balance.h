/*
 * Turns one thread's entries and returns, with gaps and missing ends, into properly nested slices.
 * It follows the stack at all times, and draws it only inside the windows of a schedule.
 */
#pragma once

#include "trace/sink.h"

/* Perfetto's reader goes wrong past this; deeper calls are counted and left out. */
#define BALANCE_MAX_DEPTH 255

/* The times, in order, at which drawing stops and starts again. */
struct schedule {
	u64 *edges;
	size_t count, capacity;
};

struct open_call {
	const struct symbol *symbol; /* NULL if it isn't to be drawn */
	enum cut cut;
};

struct balance {
	struct sink *sink;
	struct track *track;
	struct schedule schedule; /* the edges that are still ahead, from `next_edge` on */
	size_t next_edge;
	u64 last_edge;
	bool hidden;
	u64 time;
	u64 too_deep;
	u32 depth;
	struct open_call calls[BALANCE_MAX_DEPTH];
};

/* Adds an edge to the schedule. It takes effect among the events, by its time. */
void balance_plan(struct balance *balance, u64 time);
/* No event before `time` is still to come, but for entries up to `lag` earlier. */
void balance_settle(struct balance *balance, u64 time, u64 lag);

/* `cut` is CUT_START for a call that was running already. */
void balance_enter(struct balance *balance, u64 time, const struct symbol *symbol, enum cut cut);
/* `cut` is CUT_END for a call that goes on unseen. */
void balance_return(struct balance *balance, u64 time, enum cut cut);
/* During the loss the stack fell to `floor` calls; afterwards it has `depth`. */
void balance_gap(struct balance *balance, const struct loss *loss, u32 floor, u32 depth);
/* Ends the calls that are still open. */
void balance_cut(struct balance *balance, u64 time);
/* The same, and closes the track. */
void balance_close(struct balance *balance, u64 time);
