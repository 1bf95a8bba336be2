#include "trace/slice_builder.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"

/* More than can be drawn, since an undrawn auxiliary event must still be matched with its end. */
#define MAX_STACKED 2048
#define MAX_QUEUED_EVENTS 65536
/* With more edges pending than this, a track passes the oldest early. */
#define MAX_SCHEDULE (1 << 20)
/* The longest pause between two waits of one episode. */
#define EPISODE_PAUSE_NS 1000000

INLINE void draw_begin(struct slice_builder *slices, u64 time, struct stacked *slice)
{
	if (!slice->symbol)
		return;
	slice->drawn_at = sink_advance(&slices->time, time);
	slices->sink->begin(slices->sink, slices->track, slice->drawn_at, slice->symbol,
			    slice->cut);
}

INLINE void draw_end(struct slice_builder *slices, u64 time, struct stacked *slice, enum cut cut)
{
	size_t size = slice->arguments.size;

	if (!slice->symbol)
		return;
	if (slice->short_waits)
		arguments_add_number(&slice->arguments, SHORT_WAITS, TAKE(slice->short_waits, 0));
	if (slices->too_deep != slices->marked_too_deep)
		arguments_add_number(&slice->arguments, TOO_DEEP,
				     slices->too_deep -
					     TAKE(slices->marked_too_deep, slices->too_deep));
	slices->sink->end(slices->sink, slices->track, sink_advance(&slices->time, time),
			  slice->cut | cut, slice->arguments);
	slice->arguments.size = size; /* a later window has a sum of its own */
}

INLINE void push(struct slice_builder *slices, u64 time, struct stacked slice)
{
	if (slices->count == slices->capacity)
		GROW(slices->stack, slices->capacity, slices->count + 1);
	/* An entry that was held back may be from before the window. */
	if (time < slices->last_edge)
		slice.cut = CUT_START;
	slice.start = time;
	slices->stack[slices->count++] = slice;
	slices->drawn += !!slice.symbol;
	if (!slices->hidden)
		draw_begin(slices, MAX(time, slices->last_edge), &slices->stack[slices->count - 1]);
}

INLINE struct stacked *top(const struct slice_builder *slices)
{
	return &slices->stack[slices->count - 1];
}

INLINE void pop(struct slice_builder *slices, u64 time, enum cut cut)
{
	struct stacked *slice = top(slices);

	if (!slices->hidden)
		draw_end(slices, time, slice, cut);
	if (slice->arguments.bytes)
		arguments_clear(&slice->arguments);
	slices->drawn -= !!slice->symbol;
	slices->count--;
}

static u64 next_edge(const struct slice_builder *slices)
{
	return slices->next_edge < slices->schedule.count ?
		       slices->schedule.edges[slices->next_edge] :
		       ~0ULL;
}

static void pop_wait(struct slice_builder *slices, u64 time, enum cut cut)
{
	if (TAKE(slices->wait.act, AUX_NOTHING))
		pop(slices, time, cut);
}

static void cut_slot(struct slice_builder *slices, u32 slot, u64 time)
{
	time = MAX(time, slices->suspended.slots[slot].time);
	slices->sink->step(slices->sink, slices->track, (struct step){ STEP_CUT, slot, time });
	suspended_calls_remove(&slices->suspended, slot);
}

static void cut_slots(struct slice_builder *slices, u64 time)
{
	for (u32 slot = 0; slot < slices->suspended.used; slot++) {
		if (slices->suspended.slots[slot].symbol)
			cut_slot(slices, slot, time);
	}
	suspended_calls_clear(&slices->suspended);
	slices->all_cut = MAX(slices->all_cut, time);
}

static void pass_edge(struct slice_builder *slices)
{
	u64 time = slices->last_edge = slices->schedule.edges[slices->next_edge++];

	if (slices->wait.end && slices->wait.end <= time)
		pop_wait(slices, slices->wait.end, CUT_NONE);
	slices->hidden = !slices->hidden;
	cut_slots(slices, time);
	for (size_t i = 0; i < slices->count; i++) {
		if (slices->hidden) {
			draw_end(slices, time, top(slices) - i, CUT_END);
		} else {
			slices->stack[i].cut = CUT_START;
			draw_begin(slices, time, &slices->stack[i]);
		}
	}
	if (!slices->hidden)
		slices->too_deep += slices->depth - MIN(slices->depth, SLICE_BUILDER_MAX_DEPTH);
}

static void pass_edges(struct slice_builder *slices, u64 time)
{
	while (slices->next_edge < slices->schedule.count && next_edge(slices) <= time)
		pass_edge(slices);
}

/* Any event ends the open wait. `cut` applies if the wait has no known end. */
static void pass_edges_and_wait(struct slice_builder *slices, u64 time, enum cut cut)
{
	const struct aux_event *wait = &slices->wait;

	pass_edges(slices, time);
	if (wait->act && !wait->end && !cut && time > wait->time)
		slices->outlived = wait->time;
	if (wait->end && (wait->end <= time || time < wait->time))
		pop_wait(slices, wait->end, CUT_NONE);
	else
		pop_wait(slices, time, wait->end ? CUT_NONE : cut);
}

static bool may_draw(const struct slice_builder *slices, u32 category)
{
	const struct aux_event_rules *rules = slices->rules;
	bool inside = false;

	if (slices->drawn >= SLICE_BUILDER_MAX_DEPTH || slices->depth > SLICE_BUILDER_MAX_DEPTH)
		return false;
	if (category == CATEGORY_SERVING)
		return true;
	/*
	 * A task's step is drawn even without its callers, and a C call was filtered at its source.
	 */
	if (!rules->within)
		return slices->drawn || rules->anywhere || category == CATEGORY_TASK ||
		       category == CATEGORY_C;
	for (size_t i = 0; i < slices->count && !inside; i++)
		inside = slices->stack[i].symbol && !slices->stack[i].aux &&
			 !slices->stack[i].symbol->caller_only;
	return inside;
}

static void push_aux_event(struct slice_builder *slices, struct aux_event *aux)
{
	push(slices, aux->time,
	     (struct stacked){ may_draw(slices, aux->category) ? aux->symbol : NULL,
			       .arguments = TAKE(aux->arguments, NO_ARGUMENTS),
			       .cut = aux->cut ? CUT_START : CUT_NONE, .aux = aux->category });
}

static void add_short_wait(struct slice_builder *slices, u64 time)
{
	size_t level = slices->count;

	while (level && !slices->stack[level - 1].symbol)
		level--;
	if (level && !slices->hidden)
		slices->stack[level - 1].short_waits += time;
}

static void draw_wait(struct slice_builder *slices, struct aux_event *wait)
{
	if (slices->wait.act && aux_event_join(&slices->wait, wait))
		return;
	if (wait->time == slices->outlived)
		return;
	pass_edges_and_wait(slices, wait->time, CUT_NONE);
	if (wait->end && (wait->end - wait->time < slices->rules->min_wait ||
			  slices->drawn >= SLICE_BUILDER_MAX_DEPTH)) {
		add_short_wait(slices, wait->end - wait->time);
		return;
	}
	push_aux_event(slices, wait);
	slices->wait = *wait;
	slices->due = 0; /* the next event ends it, even one that claims to be earlier */
}

static void draw_other(struct slice_builder *slices, struct aux_event *aux)
{
	pass_edges_and_wait(slices, aux->time, CUT_NONE);
	if (slices->depth > SLICE_BUILDER_MAX_DEPTH)
		return;
	if (aux->act == AUX_BEGIN && slices->count < MAX_STACKED) {
		push_aux_event(slices, aux);
	} else if (aux->act == AUX_BEGIN) {
		slices->unstacked++;
	} else if (aux->act == AUX_END && slices->unstacked) {
		slices->unstacked--;
	} else if (aux->act == AUX_END && slices->count && top(slices)->aux == aux->category) {
		arguments_add_all(&top(slices)->arguments, aux->arguments);
		pop(slices, aux->time, CUT_NONE);
	} else if (aux->act == AUX_VALUES && aux->depth == slices->depth) {
		slice_builder_describe(slices, aux->arguments);
	} else if (aux->act == AUX_INSTANT && !slices->hidden && may_draw(slices, aux->category)) {
		slices->sink->mark(slices->sink, slices->track,
				   &(struct instant){ sink_advance(&slices->time, aux->time),
						      aux->category, aux->symbol->name,
						      aux->arguments });
	}
}

static void draw_next_queued(struct slice_builder *slices)
{
	struct aux_event aux = event_queue_take(&slices->queued);

	if (aux.act == AUX_WAIT)
		draw_wait(slices, &aux);
	else if (aux.act)
		draw_other(slices, &aux);
	arguments_clear(&aux.arguments);
}

void slice_builder_catch_up(struct slice_builder *slices, u64 time)
{
	while (event_queue_size(&slices->queued) && event_queue_due(&slices->queued) <= time)
		draw_next_queued(slices);
}

static void advance_slowly(struct slice_builder *slices, u64 time, enum cut cut)
{
	slice_builder_catch_up(slices, time);
	pass_edges_and_wait(slices, time, cut);
	slices->due = MIN(next_edge(slices), event_queue_due(&slices->queued));
}

INLINE void advance_to(struct slice_builder *slices, u64 time, enum cut cut)
{
	if (__builtin_expect(time >= slices->due, 0))
		advance_slowly(slices, time, cut);
}

void slice_builder_add(struct slice_builder *slices, struct aux_event aux)
{
	if (event_queue_size(&slices->queued) == MAX_QUEUED_EVENTS)
		draw_next_queued(slices);
	event_queue_add(&slices->queued, aux, slices->rules->min_duration);
	slices->due = 0;
}

void slice_builder_plan(struct slice_builder *slices, u64 time)
{
	struct schedule *schedule = &slices->schedule;

	if (schedule->count - slices->next_edge == MAX_SCHEDULE)
		pass_edge(slices);
	/* Drop the passed edges once they are more than half of the array. */
	if (slices->next_edge > schedule->count / 2) {
		schedule->count -= slices->next_edge;
		memmove(schedule->edges, schedule->edges + slices->next_edge,
			schedule->count * sizeof(u64));
		slices->next_edge = 0;
	}
	GROW(schedule->edges, schedule->capacity, schedule->count + 1);
	schedule->edges[schedule->count++] = time;
	slices->due = 0;
}

void slice_builder_follow(struct slice_builder *slices, const struct slice_builder *other)
{
	slices->hidden = other->hidden;
	slices->last_edge = other->last_edge;
	for (size_t i = other->next_edge; i < other->schedule.count; i++)
		slice_builder_plan(slices, other->schedule.edges[i]);
}

static void annotate_open_slices(const struct slice_builder *slices)
{
	for (size_t i = 0; i < slices->count; i++) {
		const struct stacked *slice = &slices->stack[i];

		if (slice->symbol && slice->arguments.size)
			slices->sink->annotate(slices->sink, slices->track, slice->drawn_at,
					       slice->arguments);
	}
}

void slice_builder_settle(struct slice_builder *slices, u64 time, u64 lag)
{
	const struct aux_event *wait = &slices->wait;
	u64 sure = time - MIN(time, lag);

	slice_builder_catch_up(slices, sure);
	pass_edges(slices, sure);
	if (wait->end && (!wait->episode || wait->end + EPISODE_PAUSE_NS < sure))
		pass_edges_and_wait(slices, wait->end, CUT_NONE);
	if (wait->act && wait->end)
		time = MIN(time, wait->end);
	slices->due = 0;
	if (slices->sink->annotate && !slices->hidden)
		annotate_open_slices(slices);
	slices->sink->settle(slices->sink, slices->track, MIN(time, next_edge(slices)));
}

void slice_builder_enter(struct slice_builder *slices, u64 time, const struct symbol *symbol,
			 enum cut cut)
{
	advance_to(slices, time, cut ? CUT_END : CUT_NONE);
	slices->depth += slices->depth != UINT32_MAX;
	if (slices->depth > SLICE_BUILDER_MAX_DEPTH || slices->drawn >= SLICE_BUILDER_MAX_DEPTH)
		slices->too_deep += TAKE_POINTER(symbol) && !slices->hidden;
	if (slices->depth <= SLICE_BUILDER_MAX_DEPTH)
		push(slices, time, (struct stacked){ symbol, .cut = cut });
}

INLINE void pop_aux_events(struct slice_builder *slices, u64 time)
{
	slices->unstacked = 0;
	while (slices->count && top(slices)->aux)
		pop(slices, time, CUT_END);
}

void slice_builder_return(struct slice_builder *slices, u64 time, enum cut cut)
{
	advance_to(slices, time, cut);
	if (!slices->depth || slices->depth-- > SLICE_BUILDER_MAX_DEPTH)
		return;
	pop_aux_events(slices, time);
	pop(slices, time, cut);
}

void slice_builder_run(struct slice_builder *slices, const struct call_run *run)
{
	if (slices->count + run->open_count > slices->capacity)
		GROW(slices->stack, slices->capacity, slices->count + run->open_count);
	for (u32 i = 0; i < run->open_count; i++) {
		const struct call_edge *edge = &run->edges[run->open[i]];

		slices->stack[slices->count++] =
			(struct stacked){ edge->symbol, edge->time, edge->time };
	}
	slices->depth += run->open_count;
	slices->drawn += run->open_count;
	slices->time = run->edges[run->count - 1].time;
	slices->sink->run(slices->sink, slices->track, run);
}

void slice_builder_resume(struct slice_builder *slices, u64 time, const struct symbol *symbol,
			  u64 key, u64 since)
{
	advance_to(slices, time, CUT_NONE);

	u32 slot = suspended_calls_find(&slices->suspended, key);
	bool drawn = slice_builder_has_steps(slices, symbol) &&
		     MAX(slices->depth, slices->drawn) < SLICE_BUILDER_MAX_DEPTH;
	struct step step = { STEP_RESUMES, slot };

	if (slot != NO_SLOT && drawn && slices->suspended.slots[slot].symbol == symbol) {
		suspended_calls_remove(&slices->suspended, slot);
	} else {
		since = slot != NO_SLOT ? 0 : MAX(since, MAX(slices->all_cut, slices->last_edge));
		step = (struct step){ STEP_JOINS, 0, since ? MIN(since, time) : time };
		if (slot != NO_SLOT)
			cut_slot(slices, slot, 0);
	}
	if (drawn)
		slices->sink->step(slices->sink, slices->track, step);
	slice_builder_enter(slices, time, symbol, CUT_NONE);
}

void slice_builder_suspend(struct slice_builder *slices, u64 time, u64 key)
{
	u32 slot = NO_SLOT;
	enum cut cut = CUT_NONE;

	advance_to(slices, time, CUT_NONE);
	/* A call that has the key already was dropped without another step. */
	slice_builder_cut_suspended(slices, 0, key);
	if (slices->depth && slices->depth <= SLICE_BUILDER_MAX_DEPTH) {
		pop_aux_events(slices, time);
		if (slice_builder_has_steps(slices, top(slices)->symbol)) {
			slot = suspended_calls_add(
				&slices->suspended,
				(struct suspended_call){ key, top(slices)->symbol,
							 MAX(time, slices->time + 1) });
			cut = slot == NO_SLOT ? CUT_END : CUT_NONE;
		}
	}
	if (slot != NO_SLOT)
		slices->sink->step(slices->sink, slices->track,
				   (struct step){ STEP_SUSPENDS, slot });
	slice_builder_return(slices, time, cut);
}

bool slice_builder_cut_suspended(struct slice_builder *slices, u64 time, u64 key)
{
	u32 slot = suspended_calls_find(&slices->suspended, key);

	if (slot != NO_SLOT)
		cut_slot(slices, slot, MIN(time, next_edge(slices)));
	return slot != NO_SLOT;
}

void slice_builder_cut_all_suspended(struct slice_builder *slices, u64 time)
{
	u64 spared = TAKE(slices->spared, 0);

	time = MIN(time, next_edge(slices));
	for (u32 slot = 0; slot < slices->suspended.used; slot++) {
		const struct symbol *symbol = slices->suspended.slots[slot].symbol;

		if (symbol && !(symbol->matches & spared))
			cut_slot(slices, slot, time);
	}
	slices->all_cut = MAX(slices->all_cut, time);
}

void slice_builder_unwind(struct slice_builder *slices, u32 calls, u64 time, enum cut cut)
{
	u32 left = slices->depth - MIN(slices->depth, calls);

	if (calls)
		advance_to(slices, time, cut);
	slices->depth = MIN(slices->depth, MAX(left, SLICE_BUILDER_MAX_DEPTH));
	while (slices->depth > left)
		slice_builder_return(slices, time, cut);
}

const struct stacked *slice_builder_call(const struct slice_builder *slices, u32 depth)
{
	u32 level = MIN(slices->depth, SLICE_BUILDER_MAX_DEPTH);

	for (size_t i = slices->count; i--;) {
		if (!slices->stack[i].aux && level-- == depth)
			return &slices->stack[i];
	}
	return NULL;
}

void slice_builder_describe(struct slice_builder *slices, struct arguments arguments)
{
	struct stacked *call = (struct stacked *)slice_builder_call(slices, slices->depth);

	if (call)
		arguments_add_all(&call->arguments, arguments);
}

static void cut_down_to(struct slice_builder *slices, u64 time, u32 depth)
{
	advance_to(slices, time, CUT_END);
	slice_builder_unwind(
		slices, slices->depth - MIN(slices->depth, MIN(depth, SLICE_BUILDER_MAX_DEPTH)),
		time, CUT_END);
	pop_aux_events(slices, time);
}

void slice_builder_gap(struct slice_builder *slices, const struct loss *loss, u32 floor, u32 depth)
{
	struct loss mark = *loss;

	cut_down_to(slices, loss->start, MIN(floor, depth));
	/* Any of them may have ended meanwhile. */
	cut_slots(slices, loss->start);
	slices->all_cut = MAX(slices->all_cut, loss->end);
	/* The mark is a slice too, and needs a level. */
	while (slices->drawn >= SLICE_BUILDER_MAX_DEPTH)
		cut_down_to(slices, loss->start, slices->depth - 1);
	/* Drop the events queued during the loss, since their callers aren't known. */
	while (event_queue_due(&slices->queued) < loss->end)
		free(event_queue_take(&slices->queued).arguments.bytes);
	/* The mark goes in the first window that the loss overlaps. */
	if (slices->hidden && next_edge(slices) <= loss->end)
		pass_edge(slices);
	if (!slices->hidden) {
		mark.start = sink_advance(&slices->time, MAX(loss->start, slices->last_edge));
		mark.end = sink_advance(&slices->time, MIN(loss->end, next_edge(slices)));
		slices->sink->lost(slices->sink, slices->track, &mark);
	}
	while (slices->depth < MIN(depth, SLICE_BUILDER_MAX_DEPTH))
		slice_builder_enter(slices, loss->end, NULL, CUT_NONE);
	slices->depth = depth;
}

void slice_builder_cut(struct slice_builder *slices, u64 time)
{
	cut_down_to(slices, time, 0);
	cut_slots(slices, time);
}

void slice_builder_close(struct slice_builder *slices, u64 time)
{
	slice_builder_cut(slices, time);
	slices->sink->close_track(slices->sink, slices->track);
	event_queue_clear(&slices->queued);
	free(slices->schedule.edges);
	free(slices->stack);
}
