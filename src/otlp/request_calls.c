#include "otlp/request_calls.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "requests/record.h"

struct request_calls *request_calls_find(struct request_calls *all, u64 request)
{
	struct request_calls *found;

	HASH_FIND(hh, all, &request, sizeof(request), found);
	return found;
}

static u64 duration_of(const struct served_call *call)
{
	return call->end - call->start;
}

/* A caller is at least as long as its callee and ends later, so the tree keeps its upper part. */
static void keep(struct request_calls **all, const struct served_call *call)
{
	if (!call->request || !call->symbol || call->end < call->start + SHORTEST_CALL_SPAN_NS)
		return;

	struct request_calls *own = request_calls_find(*all, call->request);

	if (!own) {
		own = must_allocate(sizeof(*own));
		own->request = call->request;
		HASH_ADD(hh, *all, request, sizeof(own->request), own);
	}
	if (own->count < MOST_CALL_SPANS) {
		own->calls[own->count++] = *call;
		return;
	}

	struct served_call *shortest = own->calls;

	for (struct served_call *other = own->calls; other < own->calls + own->count; other++)
		shortest = duration_of(other) < duration_of(shortest) ? other : shortest;
	if (duration_of(call) > duration_of(shortest))
		*shortest = *call;
	own->omitted++;
}

void request_calls_begin(struct serving_thread *thread, u64 time, const struct symbol *symbol)
{
	struct step step = TAKE(thread->step, NO_STEP);

	GROW(thread->open, thread->open_capacity, thread->depth + 1);

	const struct served_call *outer = thread->depth ? &thread->open[thread->depth - 1] : NULL;
	u64 parent = outer && outer->request == thread->request ? outer->id : 0;
	struct served_call *call = &thread->open[thread->depth++];

	if (step.act == STEP_RESUMES)
		*call = thread->suspended[step.slot];
	else if (!symbol_is_call(symbol)) /* what is inside it belongs to its caller */
		*call = (struct served_call){ thread->request, parent };
	else
		*call = (struct served_call){
			thread->request,
			hash_mix(hash_mix(thread->request, thread->tid), time) | 1,
			parent,
			step.act == STEP_JOINS ? MIN(step.time, time) : time,
			.symbol = symbol,
			thread->tid
		};
}

void request_calls_end(struct request_calls **all, struct serving_thread *thread, u64 time)
{
	struct step step = TAKE(thread->step, NO_STEP);
	struct served_call *call = &thread->open[--thread->depth];

	call->end = time;
	if (step.act)
		GROW(thread->suspended, thread->slot_capacity, step.slot + 1)[step.slot] = *call;
	else
		keep(all, call);
}

void request_calls_step(struct request_calls **all, struct serving_thread *thread, struct step step)
{
	if (step.act != STEP_CUT) {
		thread->step = step;
		return;
	}
	thread->suspended[step.slot].end = step.time;
	keep(all, &thread->suspended[step.slot]);
}

void request_calls_mark(struct serving_thread *thread, const struct instant *instant)
{
	if (instant->category == CATEGORY_SERVING)
		thread->request = strcmp(instant->name, MARK_SERVING) != 0 ?
					  0 :
					  arguments_span(instant->arguments);
}

void serving_thread_clear(struct serving_thread *thread)
{
	free(thread->open);
	free(thread->suspended);
}

void request_calls_clear(struct request_calls **all)
{
	struct request_calls *own = *all;

	HASH_CLEAR(hh, *all);
	while (own)
		free(TAKE(own, own->hh.next));
}
