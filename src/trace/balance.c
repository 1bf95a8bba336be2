#include "trace/balance.h"

/* Clocks step back between CPUs and calibrations, and a reader can't order equal times. */
static u64 advance(struct balance *balance, u64 time)
{
	balance->time = MAX(time, balance->time + 1);
	return balance->time;
}

void balance_enter(struct balance *balance, u64 time, const struct symbol *symbol, enum cut cut)
{
	u32 level = balance->depth++;

	if (level >= BALANCE_MAX_DEPTH) {
		balance->too_deep += symbol != NULL;
		return;
	}
	balance->calls[level] = (struct open_call){ symbol, cut };
	if (symbol)
		balance->sink->begin(balance->sink, balance->track, advance(balance, time), symbol);
}

static void leave(struct balance *balance, u64 time, enum cut cut)
{
	u32 level = --balance->depth;

	if (level < BALANCE_MAX_DEPTH && balance->calls[level].symbol)
		balance->sink->end(balance->sink, balance->track, advance(balance, time),
				   balance->calls[level].cut | cut);
}

void balance_return(struct balance *balance, u64 time)
{
	if (balance->depth)
		leave(balance, time, CUT_NONE);
}

static void cut_down_to(struct balance *balance, u64 time, u32 depth)
{
	balance->depth = MIN(balance->depth, BALANCE_MAX_DEPTH);
	while (balance->depth > depth)
		leave(balance, time, CUT_END);
}

void balance_gap(struct balance *balance, const struct loss *loss, u32 floor, u32 depth)
{
	struct loss mark = *loss;

	/* The mark is a slice too, and needs a level. */
	cut_down_to(balance, loss->start, MIN(MIN(floor, depth), BALANCE_MAX_DEPTH - 1));
	mark.start = advance(balance, loss->start);
	mark.end = advance(balance, loss->end);
	balance->sink->lost(balance->sink, balance->track, &mark);

	while (balance->depth < MIN(depth, BALANCE_MAX_DEPTH))
		balance_enter(balance, mark.end, NULL, CUT_NONE);
	balance->depth = depth;
}

void balance_cut(struct balance *balance, u64 time)
{
	cut_down_to(balance, time, 0);
}
