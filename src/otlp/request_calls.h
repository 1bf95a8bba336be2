/* Finds the slowest calls that threads made for each request. */
#pragma once

#include <uthash.h>

#include "trace/sink.h"

#define MOST_CALL_SPANS 50
#define SHORTEST_CALL_SPAN_NS 1000000

struct served_call {
	u64 request;	/* its span id, or 0 */
	u64 id, parent; /* the second is 0, or a call that may not be kept */
	u64 start, end;
	const struct symbol *symbol;
	u32 tid;
};

struct request_calls {
	u64 request;
	struct served_call calls[MOST_CALL_SPANS];
	size_t count;
	u64 omitted; /* that were long enough */
	UT_hash_handle hh;
};

/* One thread's state. Start it as { tid }. */
struct serving_thread {
	u32 tid;
	u64 request;
	struct step step;
	struct served_call *open, *suspended; /* the second by slot */
	size_t depth, open_capacity, slot_capacity;
};

void request_calls_begin(struct serving_thread *thread, u64 time, const struct symbol *symbol);
void request_calls_end(struct request_calls **all, struct serving_thread *thread, u64 time);
void request_calls_step(struct request_calls **all, struct serving_thread *thread,
			struct step step);
void request_calls_mark(struct serving_thread *thread, const struct instant *instant);
void serving_thread_clear(struct serving_thread *thread);

/* NULL if it has none. */
struct request_calls *request_calls_find(struct request_calls *all, u64 request);
void request_calls_clear(struct request_calls **all);
