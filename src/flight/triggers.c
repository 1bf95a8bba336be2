#include "flight/triggers.h"

#include "base/cleanup.h"
#include "base/system.h"

/* A call that ends this soon after it has become slow gets one file, and not two. */
#define GRACE_NS (250 * NS_PER_MS)
#define NEVER (~0ULL)

struct watched_call {
	const struct symbol *symbol; /* NULL in a slot that has none */
	u64 start;
	u64 slow_at, overdue_at; /* from when it fires if it ends, and if it doesn't */
	enum cut cut;
	bool reported;
};

static size_t count_callers(const struct track_state *state)
{
	size_t calls = 0;

	for (size_t i = 0; i + 1 < state->depth; i++)
		calls += symbol_is_python(state->slices[i].symbol);
	return calls;
}

static struct watched_call first_step(struct triggers *triggers, const struct track_state *state,
				      struct step step)
{
	const struct open_slice *slice = &state->slices[state->depth - 1];
	struct watched_call call = { slice->symbol,
				     step.act == STEP_JOINS ? step.time : slice->start, NEVER,
				     NEVER, step.act ? CUT_START : slice->cut };

	for (const struct trigger *trigger = triggers->each;
	     trigger < triggers->each + triggers->count; trigger++) {
		u64 slow_at = call.start + MIN(trigger->min_duration, NEVER / 2);

		if (!(call.symbol->matches & trigger->match) ||
		    (state->depth > trigger->max_depth &&
		     count_callers(state) >= trigger->max_depth))
			continue;
		triggers->seen |= trigger->match;
		call.slow_at = MIN(call.slow_at, slow_at);
		if (trigger->min_duration)
			call.overdue_at = MIN(call.overdue_at, slow_at + GRACE_NS);
	}
	return call;
}

static struct watched_call take_slot(struct watched_calls *calls, u32 slot)
{
	struct watched_call none = { 0 };

	return slot < calls->slot_capacity ? TAKE(calls->suspended[slot], none) : none;
}

void watched_calls_begin(struct watched_calls *calls, struct triggers *triggers,
			 const struct track_state *state, struct step step)
{
	if (calls->depth == calls->capacity)
		GROW(calls->open, calls->capacity, calls->depth + 1);
	calls->open[calls->depth++] = step.act == STEP_RESUMES ? take_slot(calls, step.slot) :
								 first_step(triggers, state, step);
}

static bool fires(struct watched_call call, u64 end, enum cut cut, struct fired_call *slow)
{
	*slow = (struct fired_call){ call.symbol, call.start, MAX(end, call.start), call.cut | cut,
				     .reported = call.reported };
	return call.symbol && end >= call.slow_at;
}

bool watched_calls_end(struct watched_calls *calls, u64 time, enum cut cut, struct step step,
		       struct fired_call *slow)
{
	struct watched_call call = calls->open[--calls->depth];

	if (step.act != STEP_SUSPENDS)
		return fires(call, time, cut, slow);
	GROW(calls->suspended, calls->slot_capacity, step.slot + 1)[step.slot] = call;
	return false;
}

bool watched_calls_cut(struct watched_calls *calls, struct step step, struct fired_call *slow)
{
	return fires(take_slot(calls, step.slot), step.time, CUT_END, slow);
}

/* Counts through the open calls and then the slots. NULL unless that one is overdue. */
static struct watched_call *overdue_call(const struct watched_calls *calls, size_t index, u64 now)
{
	struct watched_call *call = index < calls->depth ? &calls->open[index] :
							   &calls->suspended[index - calls->depth];

	return call->symbol && !call->reported && now >= call->overdue_at ? call : NULL;
}

u64 watched_calls_first_overdue(const struct watched_calls *calls, u64 now)
{
	u64 first = NEVER;

	for (size_t i = 0; i < calls->depth + calls->slot_capacity; i++) {
		const struct watched_call *call = overdue_call(calls, i, now);

		if (call)
			first = MIN(first, call->start);
	}
	return first;
}

void watched_calls_report(struct watched_calls *calls, u64 now, fired_call_fn report, void *context)
{
	for (size_t i = 0; i < calls->depth + calls->slot_capacity; i++) {
		struct watched_call *call = overdue_call(calls, i, now);

		if (!call)
			continue;
		report(context, &(struct fired_call){ call->symbol, call->start, now, call->cut,
						      .running = true });
		call->reported = true;
	}
}

void watched_calls_clear(struct watched_calls *calls)
{
	free(calls->open);
	free(calls->suspended);
}
