/*
 * A training job: each call of its step function, with what came since the last; what each rank
 * waited for; and what the loaders' workers did meanwhile.
 */
#pragma once

#include <uthash.h>

#include "profile/profile.h"

#define MOST_STEPS (1 << 20)
#define STEP_CALLEES 8

/* Parts of a step, which never overlap each other. */
enum step_wait {
	STEP_DATA,
	STEP_RANKS,
	STEP_GC,
	STEP_OTHER,
	STEP_WAITS,
};

struct timed_symbol {
	const struct symbol *symbol;
	u64 time;
};

struct training_step {
	u64 start, call, end; /* it starts where the last ended */
	u64 waits[STEP_WAITS];
	u64 data_from, data_to; /* its longest wait for data */
	struct timed_symbol callees[STEP_CALLEES];
	bool cut;
	/* From steps_finish(). An outlier has one cause: a wait, or else a callee or none. */
	bool is_outlier;
	enum step_wait cause;
	const struct symbol *slow_callee, *workers_in;
};

struct periods {
	struct period {
		u64 start, end;
	} * entries;
	size_t count, capacity;
};

/* A thread. */
struct stepper {
	struct stepper_key {
		u64 process, tid;
	} key;
	struct track_info info;
	char *role;
	long rank; /* its own, or that which it works for; or less than 0 */
	bool is_rank, loads_data;
	u64 waits[STEP_WAITS]; /* in all its time */
	u64 first_rank_wait, last_rank_wait;
	struct periods imports, rank_waits; /* the outermost; those outside its imports */
	u64 time_together; /* from its first wait for a rank to its last, less imports */
	struct training_step next, *steps;
	size_t count, capacity;
	const struct symbol *function;
	/* A worker's calls of the user's code, and how deep each was. */
	struct worker_call {
		const struct symbol *symbol;
		u64 start, end, depth;
	} * calls;
	size_t call_count, call_capacity;
	/* From steps_finish(): medians, and sums. */
	struct training_step usual, sum;
	UT_hash_handle hh;
};

/* Starts zeroed, but for the first. */
struct steps {
	const struct filter *of; /* the step function matches its RULE_WITHIN; or NULL */
	u8 *kinds;		 /* by symbol */
	size_t kind_capacity, count;
	struct stepper *threads;
	bool is_full;
};

profile_slice_fn steps_take_slice;
/* Sorts the threads by rank. */
void steps_finish(struct steps *steps);
void steps_clear(struct steps *steps);

static inline u64 step_time_in(const struct training_step *step, const struct symbol *callee)
{
	for (size_t i = 0; i < STEP_CALLEES; i++) {
		if (step->callees[i].symbol == callee)
			return step->callees[i].time;
	}
	return 0;
}

static inline u64 step_total(const struct training_step *step)
{
	return step->end - step->start;
}
