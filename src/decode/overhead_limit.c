/*
 * Lowers what a process pays: to nearly nothing outside windows, and to --max-overhead inside.
 *
 * A source sends a heartbeat for every so many events, recorded or not. Each process earns credit
 * as time passes, and a heartbeat spends it. One that is overdrawn has its hottest functions muted
 * if that would do, and is otherwise paused until it has earned some back. Whatever it spends while
 * an order is on its way only makes the pause longer. Only the helper process can wake it.
 *
 * A pause could hide the very call that a trigger waits for. So with triggers, a process that can
 * mute functions is never paused: it mutes as many as it takes, but neither a trigger's function
 * nor its callers, since to cut a caller would cut the call.
 */
#include "decode/internal.h"
#include "steps.h"

/* Windows start exactly only in a process that is awake, so it stays so for this many events. */
#define IDLE_EVENTS (1U << 18)
#define WAKE_AGAIN_NS (5 * NS_PER_S)
/* Credit is kept for this long, so a burst can spend that much. */
#define SAVINGS_NS 1e9

/* How far muting goes, if a pause is the alternative and if there is none. */
struct muting {
	u32 most;
	double least_share; /* of the allowance, that a function must use up alone */
};

/* To use an eighth, a function must be called every few microseconds, so it is tiny. */
static const struct muting before_pausing = { 32, 1.0 / 8 };
static const struct muting without_pausing = { MAX_MUTED, 1.0 / 4096 };

static struct event_cost cost_of(const struct process *process)
{
	return process_uses_frame_hook(process) ? process->source->frame_hook_cost :
						  process->source->cost;
}

static bool can_sleep(const struct decoder *decoder, const struct process *process)
{
	const struct layout *layout = &process->layout;

	/* With its probes disarmed, it couldn't see the function that --start-on names. */
	if (process->source->pause == PAUSE_BY_HELPER)
		return !decoder->filter->kinds[RULE_START];
	return process->buffers >= 0 && layout->runtime_interpreters &&
	       (layout->minor < 11 || layout->interp_eval_frame) && decoder->host->can_wake;
}

void overhead_limit_restart_count(struct process *process, u64 time)
{
	for (size_t id = 0; id < process->own_functions.capacity; id++)
		process->own_functions.entries[id].calls = 0;
	process->limit.count_start = time;
	process->limit.counted_events = 0;
}

static double most_credit(const struct decoder *decoder)
{
	return decoder->options.settings.max_overhead * SAVINGS_NS;
}

static void earn(const struct decoder *decoder, struct process *process, u64 time)
{
	struct overhead_limit *limit = &process->limit;

	if (time > limit->earned_until)
		limit->spent -= decoder->options.settings.max_overhead *
				(double)(time - TAKE(limit->earned_until, time));
	limit->spent = MAX(limit->spent, 0);
}

static bool has_trigger(const struct decoder *decoder, const struct symbol *symbol)
{
	return symbol && symbol->matches & decoder->filter->kinds[RULE_TRIGGER];
}

static void note_caller(struct overhead_limit *limit, const struct symbol *symbol)
{
	if (symbol)
		limit->callers[symbol->index % CALLER_BITS / 64] |= 1ULL << symbol->index % 64;
}

static void note_open_callers(const struct decoder *decoder, struct thread *thread)
{
	const struct slice_builder *slices = &thread->slices;
	bool encloses = false;

	for (size_t level = slices->count; level--;) {
		if (encloses)
			note_caller(&thread->process->limit, slices->stack[level].symbol);
		encloses |= has_trigger(decoder, slices->stack[level].symbol);
	}
}

/* A greenlet's callers are suspended with it. A coroutine's can go without harm to it. */
static void note_suspended_callers(const struct decoder *decoder, struct thread *thread)
{
	const struct suspended_calls *calls = &thread->slices.suspended;
	u64 one_level = greenlet_key(0, 1) - greenlet_key(0, 0);

	for (const struct suspended_call *call = calls->slots;
	     call && call < calls->slots + calls->used; call++) {
		if (!has_trigger(decoder, call->symbol) || is_coroutine_key(call->key))
			continue;
		for (u64 key = call->key - one_level; !is_coroutine_key(key); key -= one_level) {
			u32 slot = suspended_calls_find(calls, key);

			if (slot == NO_SLOT)
				break;
			note_caller(&thread->process->limit, calls->slots[slot].symbol);
		}
	}
}

static bool may_mute(const struct decoder *decoder, const struct process *process,
		     const struct symbol *symbol)
{
	return symbol && !has_trigger(decoder, symbol) &&
	       !(symbol->matches & decoder->filter->kinds[RULE_WITHIN]) &&
	       !(process->limit.callers[symbol->index % CALLER_BITS / 64] >> symbol->index % 64 &
		 1);
}

struct candidate {
	u32 id;
	double saved;
};

static int compare_savings(const void *a, const void *b)
{
	return COMPARE(((const struct candidate *)b)->saved, ((const struct candidate *)a)->saved);
}

/* The functions whose muting would save more than `least`, hottest first. Returns their number. */
static size_t find_candidates(const struct decoder *decoder, const struct process *process,
			      double least, struct candidate **found)
{
	const struct function_table *table = &process->own_functions;
	size_t count = 0, capacity = 0;

	for (u32 id = 1; id < MIN(table->capacity, MUTABLE_IDS); id++) {
		double saved =
			2 * cost_of(process).saved_by_muting * (double)table->entries[id].calls;

		if (saved <= least || !may_mute(decoder, process, table->entries[id].symbol))
			continue;
		GROW(*found, capacity, count + 1)[count] = (struct candidate){ id, saved };
		count++;
	}
	SORT(*found, count, compare_savings);
	return count;
}

static bool is_muted(const struct orders *orders, u32 id)
{
	for (u32 i = 0; i < orders->muted_count; i++) {
		if (orders->muted[i] == id)
			return true;
	}
	return false;
}

/* Returns whether it has muted any. Before a pause, it does so only if that is enough. */
static bool try_muting(const struct decoder *decoder, struct process *process, u64 time,
		       const struct muting *muting)
{
	struct overhead_limit *limit = &process->limit;
	struct orders orders = limit->orders;
	double allowed = decoder->options.settings.max_overhead *
			 (double)(time - MIN(time, limit->count_start));
	double before = (double)limit->counted_events * cost_of(process).each, after = before;
	AUTO_FREE struct candidate *hottest = NULL;
	size_t count = find_candidates(decoder, process, allowed * muting->least_share, &hottest);

	for (size_t i = 0; i < count && after > allowed / 2 && orders.muted_count < muting->most;
	     i++) {
		if (is_muted(&orders, hottest[i].id))
			continue;
		orders.muted[orders.muted_count++] = hottest[i].id;
		after -= hottest[i].saved;
	}
	if (orders.muted_count == limit->orders.muted_count ||
	    (muting == &before_pausing && after > MAX(allowed, before / 4)))
		return false;
	limit->orders = orders;
	BUFFERS_WRITE(decoder, process, orders.muted, &orders.muted);
	BUFFERS_WRITE(decoder, process, orders.muted_count, &orders.muted_count);
	return true;
}

/* Leaves some credit, so that calls are counted for a while before the next decision. */
static void count_afresh(const struct decoder *decoder, struct process *process, u64 time)
{
	process->limit.spent = MIN(process->limit.spent, most_credit(decoder) * 7 / 8);
	overhead_limit_restart_count(process, time);
}

static void mute_around_triggers(struct decoder *decoder, struct process *process, u64 time)
{
	for (struct thread *thread = process->threads; thread; thread = thread->next) {
		note_open_callers(decoder, thread);
		note_suspended_callers(decoder, thread);
	}
	process->limit.waiting =
		process->buffers >= 0 && try_muting(decoder, process, time, &without_pausing);
	if (process->limit.waiting)
		return;
	decoder->outcome->over_budget_for_triggers = true;
	count_afresh(decoder, process, time);
}

static void mute_or_pause(struct decoder *decoder, struct process *process, u64 time)
{
	struct overhead_limit *limit = &process->limit;

	if (process->source->pause == PAUSE_BY_HELPER) {
		limit->waiting = decoder->host->ask_helper(decoder->host, ASK_TO_PAUSE,
							   process->pid, SLEEP_PAUSED);
	} else if (decoder->filter->kinds[RULE_TRIGGER] || decoder->request_filter) {
		mute_around_triggers(decoder, process, time);
	} else if (process->buffers >= 0 && try_muting(decoder, process, time, &before_pausing)) {
		limit->waiting = true;
	} else if (can_sleep(decoder, process)) {
		BUFFERS_WRITE(decoder, process, orders.pause, &(u32){ true });
		limit->waiting = true;
	} else {
		decoder->outcome->over_budget = true;
	}
}

static void order_sleep(struct decoder *decoder, struct process *process, u32 ticket)
{
	if (process->buffers >= 0 && TAKE(process->limit.orders.sleep, ticket) != ticket)
		BUFFERS_WRITE(decoder, process, orders.sleep, &ticket);
}

void overhead_limit_heartbeat(struct decoder *decoder, struct process *process,
			      const struct record *heartbeat)
{
	struct overhead_limit *limit = &process->limit;
	u32 events = HEARTBEAT_EVENTS(heartbeat->value),
	    ticket = heartbeat->value >> HEARTBEAT_TICKET_SHIFT;
	bool may_sleep = !process_records(process, KIND_PYTHON) && can_sleep(decoder, process);

	limit->idle_events = may_sleep ? limit->idle_events + events : 0;
	if (limit->idle_events >= IDLE_EVENTS && ticket)
		order_sleep(decoder, process, ticket);
	if (limit->idle_events >= IDLE_EVENTS && process->source->pause == PAUSE_BY_HELPER &&
	    !limit->asleep && !limit->waiting)
		limit->waiting = decoder->host->ask_helper(decoder->host, ASK_TO_PAUSE,
							   process->pid, SLEEP_STOPPED);
	if (!decoder->options.settings.max_overhead || process->source->pause == PAUSE_NEVER)
		return;

	struct thread *thread = thread_find(decoder, heartbeat->tid);

	if (thread)
		note_open_callers(decoder, thread);
	earn(decoder, process, heartbeat->time);
	limit->counted_events += events;
	if (!limit->spent)
		overhead_limit_restart_count(process, heartbeat->time);
	limit->spent += events * cost_of(process).each;
	decoder->outcome->overhead += (u64)(events * cost_of(process).each);
	if (limit->spent > most_credit(decoder) && !limit->asleep && !limit->waiting &&
	    (!may_sleep || process->source->pause == PAUSE_BY_HELPER))
		mute_or_pause(decoder, process, heartbeat->time);
}

void overhead_limit_charge_request(struct decoder *decoder, struct process *process, u64 time)
{
	if (!decoder->options.settings.max_overhead || !process->source->request_cost)
		return;
	earn(decoder, process, time);
	process->limit.spent += process->source->request_cost;
}

static void list_muted(struct outcome *outcome, const struct symbol *symbol)
{
	for (size_t i = 0; i < outcome->muted_count; i++) {
		if (outcome->muted[i] == symbol)
			return;
	}
	GROW(outcome->muted, outcome->muted_capacity, outcome->muted_count + 1);
	outcome->muted[outcome->muted_count++] = symbol;
}

void overhead_limit_mark_muted(struct decoder *decoder, struct process *process, u64 time)
{
	struct overhead_limit *limit = &process->limit;

	for (; limit->marked < limit->muted; limit->marked++) {
		const struct symbol *symbol =
			functions_symbol(process, limit->orders.muted[limit->marked]);

		if (!symbol)
			continue;

		AUTO_FREE char *name = must_format("%.500s (%.500s), by --max-overhead",
						   symbol->name, symbol->module);
		AUTO_FREE char *clean = utf8_clean(name, strlen(name));

		process_tracks_begin(decoder, process, CATEGORY_GAP, GAP_KEY_MUTED + limit->marked,
				     clean, time);
		list_muted(decoder->outcome, symbol);
	}
}

void overhead_limit_muted(struct decoder *decoder, struct process *process,
			  const struct record *record)
{
	struct overhead_limit *limit = &process->limit;

	limit->muted = MIN(record->value, limit->orders.muted_count);
	overhead_limit_mark_muted(decoder, process, record->time);
	/* Each thread now lists its calls again, but it has missed no step of a trigger's. */
	for (struct thread *thread = process->threads; thread; thread = thread->next)
		thread->slices.spared = decoder->filter->kinds[RULE_TRIGGER];
	limit->waiting = false;
	count_afresh(decoder, process, record->time);
}

static void count_time(struct outcome *outcome, struct process *process, u64 time)
{
	struct window *window = &process->window;
	u64 since = window->counted ? window->counted : process->since;
	enum gap_cause gap = window->counted	   ? window->counted_gap :
			     window->has_been_open ? GAP_NONE :
						     window->gap;

	window->counted = MAX(since, time);
	if (process->python.source && gap != GAP_STOPPED && gap != GAP_DISABLED) {
		outcome->traced_time += window->counted - since;
		outcome->missed_time += gap ? window->counted - since : 0;
	}
	window->counted_gap = window->gap;
}

void overhead_limit_review(struct decoder *decoder, struct process *process, u64 time)
{
	struct overhead_limit *limit = &process->limit;

	count_time(decoder->outcome, process, time);
	if (process_records(process, KIND_PYTHON)) {
		limit->idle_events = 0;
		order_sleep(decoder, process, 0);
	}
	if (!limit->asleep || limit->asleep >= SLEEP_DISPLACED || time < limit->next_wake)
		return;
	earn(decoder, process, time);
	/* A pause ends even outside a window, since a paused process can't open one itself. */
	if ((limit->asleep == SLEEP_PAUSED ? limit->spent <= most_credit(decoder) / 2 :
					     process_records(process, KIND_PYTHON)) &&
	    decoder->host->ask_helper(decoder->host, ASK_TO_WAKE, process->pid, limit->sleeps))
		limit->next_wake = time + WAKE_AGAIN_NS;
}
