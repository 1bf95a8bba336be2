#include "report/ranks.h"

#include "base/cleanup.h"
#include "base/memory.h"

static int compare_starts(const void *a, const void *b)
{
	return COMPARE(((const struct period *)a)->start, ((const struct period *)b)->start);
}

/* When any rank was in an import, in order and without overlaps. */
static struct periods join_imports(const struct steps *steps)
{
	struct periods all = { 0 };
	size_t count = 0;

	for (const struct stepper *rank = steps->threads; rank; rank = rank->hh.next) {
		for (size_t i = 0; rank->is_rank && i < rank->imports.count; i++) {
			GROW(all.entries, all.capacity, count + 1);
			all.entries[count++] = rank->imports.entries[i];
		}
	}
	SORT(all.entries, count, compare_starts);
	for (size_t i = 0; i < count; i++) {
		if (all.count && all.entries[i].start <= all.entries[all.count - 1].end)
			all.entries[all.count - 1].end =
				MAX(all.entries[all.count - 1].end, all.entries[i].end);
		else
			all.entries[all.count++] = all.entries[i];
	}
	return all;
}

static u64 overlap(const struct periods *periods, struct period with)
{
	u64 time = 0;

	for (size_t i = COUNT_AT_MOST(periods->entries, periods->count, end, with.start);
	     i < periods->count && periods->entries[i].start < with.end; i++)
		time += MIN(periods->entries[i].end, with.end) -
			MAX(periods->entries[i].start, with.start);
	return time;
}

void ranks_leave_out_imports(struct steps *steps)
{
	struct periods imports = join_imports(steps);

	for (struct stepper *rank = steps->threads; rank; rank = rank->hh.next) {
		struct period together = { rank->first_rank_wait, rank->last_rank_wait };

		rank->time_together = together.end - together.start;
		/* A job that runs inside an import has nothing to leave out. */
		if (!rank->rank_waits.count)
			continue;
		rank->time_together -= overlap(&imports, together);
		for (size_t i = 0; i < rank->rank_waits.count; i++)
			rank->waits[STEP_RANKS] -= overlap(&imports, rank->rank_waits.entries[i]);
	}
	free(imports.entries);
}

u64 ranks_wait(const struct steps *steps, const struct stepper *rank)
{
	return steps->of ? rank->sum.waits[STEP_RANKS] : rank->waits[STEP_RANKS];
}

const struct stepper *ranks_slowest(const struct steps *steps)
{
	const struct stepper *slowest = NULL;
	u64 next = ~0ULL, duration = 0;

	for (const struct stepper *rank = steps->threads; rank; rank = rank->hh.next) {
		if (!rank->is_rank)
			continue;

		const struct stepper *other =
			!slowest || ranks_wait(steps, rank) < ranks_wait(steps, slowest) ?
				TAKE(slowest, rank) :
				rank;

		next = other ? MIN(next, ranks_wait(steps, other)) : next;
		duration = MAX(duration, steps->of ? step_total(&rank->sum) : rank->time_together);
	}
	return next != ~0ULL && next > ranks_wait(steps, slowest) + duration / 20 ? slowest : NULL;
}

const struct symbol *ranks_slow_callee(const struct steps *steps, const struct stepper *slowest)
{
	struct timed_symbol found = { 0 };

	for (u32 i = 0; i < STEP_CALLEES; i++) {
		struct timed_symbol callee = slowest->sum.callees[i];
		u64 others = 0;

		for (const struct stepper *rank = steps->threads; rank; rank = rank->hh.next)
			others = rank->is_rank && rank != slowest ?
					 MAX(others, step_time_in(&rank->sum, callee.symbol)) :
					 others;
		callee.time -= MIN(callee.time, others);
		found = callee.time > found.time ? callee : found;
	}
	return found.symbol;
}
