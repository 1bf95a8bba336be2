/*
 * Turns one thread's entries and returns, with gaps and missing ends, into properly nested slices.
 */
#pragma once

#include "trace/sink.h"

/* Perfetto's reader goes wrong past this; deeper calls are counted and left out. */
#define BALANCE_MAX_DEPTH 255

struct open_call {
	const struct symbol *symbol; /* NULL if its entry was lost */
	enum cut cut;
};

struct balance {
	struct sink *sink;
	struct track *track;
	u64 time;
	u64 too_deep;
	u32 depth;
	struct open_call calls[BALANCE_MAX_DEPTH];
};

/* `cut` is CUT_START for a call that was running already. */
void balance_enter(struct balance *balance, u64 time, const struct symbol *symbol, enum cut cut);

void balance_return(struct balance *balance, u64 time);

/* During the loss the stack fell to `floor` calls; afterwards it has `depth`. */
void balance_gap(struct balance *balance, const struct loss *loss, u32 floor, u32 depth);

/* Ends the calls that are still open. */
void balance_cut(struct balance *balance, u64 time);
