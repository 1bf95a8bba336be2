/* Follows the calls and spans that triggers name, across their steps, and says which are slow. */
#pragma once

#include "trace/track_state.h"

struct trigger {
	u64 match; /* its bit in a symbol's `matches` */
	u64 min_duration;
	u32 max_depth;
};

struct triggers {
	const struct trigger *each;
	size_t count;
	u64 any;  /* the union of their bits */
	u64 seen; /* those that a call has matched, however short it was */
};

/* A call that has fired a trigger. */
struct fired_call {
	const struct symbol *symbol;
	u64 start, end;
	enum cut cut;  /* if there is one, it was longer than that */
	bool running;  /* `end` is only as far as it has got */
	bool reported; /* it fired earlier, while it was running */
};

/* One track's calls that a trigger matches. */
struct watched_calls {
	struct watched_call *open, *suspended; /* the latter by slot */
	size_t depth, capacity, slot_capacity;
};

typedef void (*fired_call_fn)(void *context, const struct fired_call *call);

/* For the innermost slice of `state`, and for its end. Only if its symbol is among `any`. */
void watched_calls_begin(struct watched_calls *calls, struct triggers *triggers,
			 const struct track_state *state, struct step step);
/* These two return whether the call fires, and then fill in `slow`. */
bool watched_calls_end(struct watched_calls *calls, u64 time, enum cut cut, struct step step,
		       struct fired_call *slow);
bool watched_calls_cut(struct watched_calls *calls, struct step step, struct fired_call *slow);

/* When the earliest call began that is overdue at `now` and hasn't been reported; or ~0. */
u64 watched_calls_first_overdue(const struct watched_calls *calls, u64 now);
/* Reports each of those calls. */
void watched_calls_report(struct watched_calls *calls, u64 now, fired_call_fn report,
			  void *context);
void watched_calls_clear(struct watched_calls *calls);
