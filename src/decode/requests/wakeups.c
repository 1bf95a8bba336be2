/*
 * Finds which of a request's threads and tasks it waited for, so that work which only ran beside
 * it doesn't explain its time.
 *
 * Going back from the request's end, a task is awaited until it last woke one that is. The kernel
 * says which thread ended a thread's wait. Nothing says who made a task of an event loop ready, so
 * every task that has run since the loop last slept may have.
 */
#include "decode/requests/state.h"

#define MOST_TASKS 256
/* A thread may leave its request, and wait for the GIL, before it hands its result to a loop. */
#define HAND_BACK_NS (20 * NS_PER_MS)

struct request_task *wakeups_task(struct open_request *request, u32 number)
{
	struct wakeups *all = &request->wakeups;

	return number && number <= all->task_count ? &all->tasks[number - 1] : NULL;
}

u32 wakeups_find_task(struct open_request *request, u32 tid, u32 key)
{
	struct wakeups *all = &request->wakeups;

	for (size_t i = all->task_count; i--;) {
		if (all->tasks[i].tid == tid && all->tasks[i].key == key)
			return i + 1;
	}
	if (all->task_count == MOST_TASKS)
		return UNKNOWN_TASK;
	GROW(all->tasks, all->task_capacity, all->task_count + 1)
	[all->task_count] = (struct request_task){ tid, key };
	return ++all->task_count;
}

void wakeups_add(struct open_request *request, struct wakeup wakeup)
{
	struct wakeups *all = &request->wakeups;

	if ((!wakeup.waker && !wakeup.since) || all->count > MOST_UNSUMMED)
		return;
	GROW(all->entries, all->capacity, all->count + 1)[all->count] = wakeup;
	all->count++;
}

void wakeups_forget(struct open_request *request, u64 until)
{
	struct wakeups *all = &request->wakeups;

	/* If some weren't added, it has to stay full. */
	for (size_t i = 0, count = all->count > MOST_UNSUMMED ? 0 : TAKE(all->count, 0); i < count;
	     i++) {
		if (all->entries[i].time > until)
			all->entries[all->count++] = all->entries[i];
	}
}

static u64 awaited_until(struct open_request *request, u32 number)
{
	const struct request_task *task = wakeups_task(request, number);

	return task && number != request->first_task && number != request->last_task ?
		       task->awaited_until :
		       STILL_OPEN;
}

static void mark_awaited(struct open_request *request, const struct interval *run, u64 time)
{
	struct request_task *task = run ? wakeups_task(request, run->task) : NULL;

	if (task)
		task->awaited_until = MAX(task->awaited_until, time);
}

static void mark_wakers(struct open_request *request, const struct wakeup *wakeup)
{
	const struct interval *wakers_last = NULL;

	for (size_t i = 0; i < request->intervals.count; i++) {
		const struct interval *run = &request->intervals.entries[i];

		if (run->rank != RANK_RUNS || run->start > wakeup->time)
			continue;
		if (wakeup->since &&
		    run->end + (run->tid == wakeup->tid ? 0 : HAND_BACK_NS) > wakeup->since)
			mark_awaited(request, run, wakeup->time);
		if (run->tid == wakeup->waker && (!wakers_last || run->start > wakers_last->start))
			wakers_last = run;
	}
	mark_awaited(request, wakers_last, wakeup->time);
}

static int compare_latest_first(const void *a, const void *b)
{
	return COMPARE(((const struct wakeup *)b)->time, ((const struct wakeup *)a)->time);
}

void wakeups_cut_unawaited(struct open_request *request)
{
	struct wakeups *all = &request->wakeups;
	struct intervals *intervals = &request->intervals;

	/* The search is quadratic. */
	if (all->task_count < 2 || all->count > MOST_UNSUMMED ||
	    intervals->count > 2 * MOST_UNSUMMED)
		return;
	SORT(all->entries, all->count, compare_latest_first);
	for (size_t i = 0; i < all->count; i++) {
		if (awaited_until(request, all->entries[i].task) >= all->entries[i].time)
			mark_wakers(request, &all->entries[i]);
	}
	for (size_t i = 0, count = TAKE(intervals->count, 0); i < count; i++) {
		struct interval interval = intervals->entries[i];

		interval.end = MIN(interval.end, awaited_until(request, interval.task));
		if (interval.end > interval.start)
			intervals->entries[intervals->count++] = interval;
	}
}

void wakeups_clear(struct open_request *request)
{
	free(request->wakeups.tasks);
	free(request->wakeups.entries);
}
