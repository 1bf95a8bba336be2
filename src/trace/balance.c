#include "trace/balance.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* Clocks step back between CPUs and calibrations, and a reader can't order equal times. */
static u64 advance(struct balance *balance, u64 time)
{
	balance->time = MAX(time, balance->time + 1);
	return balance->time;
}

static void draw_begin(struct balance *balance, u64 time, const struct open_call *call)
{
	if (call->symbol)
		balance->sink->begin(balance->sink, balance->track, advance(balance, time),
				     call->symbol, call->cut);
}

static void draw_end(struct balance *balance, u64 time, const struct open_call *call, enum cut cut)
{
	if (call->symbol)
		balance->sink->end(balance->sink, balance->track, advance(balance, time),
				   call->cut | cut);
}

static u64 next_edge(const struct balance *balance)
{
	return balance->next_edge < balance->schedule.count ?
		       balance->schedule.edges[balance->next_edge] :
		       ~0ULL;
}

static void pass_edge(struct balance *balance)
{
	u32 levels = MIN(balance->depth, BALANCE_MAX_DEPTH);
	u64 time = balance->last_edge = balance->schedule.edges[balance->next_edge++];

	balance->hidden = !balance->hidden;
	for (u32 i = 0; i < levels; i++) {
		if (balance->hidden) {
			draw_end(balance, time, &balance->calls[levels - 1 - i], CUT_END);
		} else {
			balance->calls[i].cut = CUT_START;
			draw_begin(balance, time, &balance->calls[i]);
		}
	}
	if (!balance->hidden)
		balance->too_deep += balance->depth - levels;
}

INLINE void pass_edges(struct balance *balance, u64 time)
{
	while (__builtin_expect(balance->next_edge < balance->schedule.count, 0) &&
	       next_edge(balance) <= time)
		pass_edge(balance);
}

void balance_plan(struct balance *balance, u64 time)
{
	struct schedule *schedule = &balance->schedule;

	/* Those that have been passed are dropped once they are the greater part. */
	if (balance->next_edge > schedule->count / 2) {
		schedule->count -= balance->next_edge;
		memmove(schedule->edges, schedule->edges + balance->next_edge,
			schedule->count * sizeof(u64));
		balance->next_edge = 0;
	}
	GROW(schedule->edges, schedule->capacity, schedule->count + 1);
	schedule->edges[schedule->count++] = time;
}

void balance_settle(struct balance *balance, u64 time, u64 lag)
{
	pass_edges(balance, time - MIN(time, lag));
	balance->sink->settle(balance->sink, balance->track, MIN(time, next_edge(balance)));
}

void balance_enter(struct balance *balance, u64 time, const struct symbol *symbol, enum cut cut)
{
	pass_edges(balance, time);

	u32 level = balance->depth++;

	if (level >= BALANCE_MAX_DEPTH) {
		balance->too_deep += symbol && !balance->hidden;
		return;
	}
	/* An entry that was held back may be from before the window. */
	balance->calls[level] =
		(struct open_call){ symbol, time < balance->last_edge ? CUT_START : cut };
	if (!balance->hidden)
		draw_begin(balance, MAX(time, balance->last_edge), &balance->calls[level]);
}

void balance_return(struct balance *balance, u64 time, enum cut cut)
{
	pass_edges(balance, time);
	if (balance->depth && --balance->depth < BALANCE_MAX_DEPTH && !balance->hidden)
		draw_end(balance, time, &balance->calls[balance->depth], cut);
}

static void cut_down_to(struct balance *balance, u64 time, u32 depth)
{
	pass_edges(balance, time);
	balance->depth = MIN(balance->depth, BALANCE_MAX_DEPTH);
	while (balance->depth > depth)
		balance_return(balance, time, CUT_END);
}

void balance_gap(struct balance *balance, const struct loss *loss, u32 floor, u32 depth)
{
	struct loss mark = *loss;

	/* The mark is a slice too, and needs a level. */
	cut_down_to(balance, loss->start, MIN(MIN(floor, depth), BALANCE_MAX_DEPTH - 1));
	/* It goes in the first window that it touches. */
	if (balance->hidden && next_edge(balance) <= loss->end)
		pass_edge(balance);
	if (!balance->hidden) {
		mark.start = advance(balance, MAX(loss->start, balance->last_edge));
		mark.end = advance(balance, MIN(loss->end, next_edge(balance)));
		balance->sink->lost(balance->sink, balance->track, &mark);
	}
	while (balance->depth < MIN(depth, BALANCE_MAX_DEPTH))
		balance_enter(balance, loss->end, NULL, CUT_NONE);
	balance->depth = depth;
}

void balance_cut(struct balance *balance, u64 time)
{
	cut_down_to(balance, time, 0);
}

void balance_close(struct balance *balance, u64 time)
{
	balance_cut(balance, time);
	balance->sink->close_track(balance->sink, balance->track);
	free(balance->schedule.edges);
}
