/*
 * A request's threads, tasks and operations overlap. Each moment counts once, for the interval of
 * the highest rank, so its causes add up to its duration.
 */
#include <utlist.h>

#include "decode/requests/state.h"

#define MOST_CAUSES 32
#define MOST_LINES 32
#define LEAST_SHARE 50 /* one in so many */
#define MOST_INTERVALS (1 << 18)
#define MOST_OVERLAPPING 256

void intervals_add(struct intervals *intervals, const struct interval *interval)
{
	if (interval->end <= interval->start || intervals->count == MOST_INTERVALS)
		return;
	if (intervals->count == intervals->capacity)
		GROW(intervals->entries, intervals->capacity, intervals->count + 1);
	intervals->entries[intervals->count++] = *interval;
}

void weighted_lines_add(struct weighted_lines *lines, struct weighted_line line)
{
	GROW(lines->entries, lines->capacity, lines->count + 1);
	lines->entries[lines->count++] = line;
}

struct interval causes_of_operation(struct decoder *decoder, const struct open_operation *open)
{
	const struct operation *operation = &open->operation;
	const struct thread *thread = thread_find(decoder, open->key.tid);
	bool has_suspended =
		!thread || !thread->requests || thread->requests->stretch != open->stretch;
	struct interval interval = { operation->start,
				     operation->end,
				     has_suspended		     ? RANK_AWAITS :
				     operation->kind >= LISTED_KINDS ? RANK_AWAITS_IN_OWN_LOOP :
								       RANK_OPERATES,
				     (enum part)operation->kind,
				     .at = open->at,
				     .by_helper = open->key.tid != open->request->tid,
				     .tid = open->key.tid,
				     .task = open->task };

	/* A socket that never gives anything may be a connection's reader, which is always waiting.
	 */
	interval.awaits_reply =
		operation->kind < LISTED_KINDS ||
		(operation->kind == OPERATION_SOCKET && operation->end != STILL_OPEN);
	if (operation->kind == OPERATION_SLEEP) {
		double seconds = strtod(operation->text, NULL);

		interval.rank = has_suspended ? RANK_SLEEPS : RANK_SLEEPS_IN_OWN_LOOP;
		interval.end = MIN(interval.end,
				   interval.start +
					   (u64)(seconds > 0 && seconds < 1e9 ? seconds * 1e9 : 0));
	}
	if (operation->peer)
		memcpy(interval.peer, operation->peer,
		       strnlen(operation->peer, sizeof(interval.peer) - 1));
	return interval;
}

static struct summed_cause *find_cause(struct open_request *request,
				       const struct interval *interval)
{
	struct interval plain = { .part = interval->part };
	const struct interval *sort = request->cause_count >= MOST_CAUSES ? &plain : interval;

	for (size_t i = 0; i < request->cause_count; i++) {
		const struct interval *known = &request->causes[i].sort;

		if (known->part == sort->part && known->name == sort->name &&
		    known->by == sort->by && !strcmp(known->peer, sort->peer))
			return &request->causes[i];
	}
	GROW(request->causes, request->cause_capacity, request->cause_count + 1);
	request->causes[request->cause_count].sort = *sort;
	return &request->causes[request->cause_count++];
}

/* Past the limit a new line takes the place of the lightest, so that a hot one gets in. */
static void add_to_line(struct weighted_lines *lines, struct line_ref at, u64 weight)
{
	struct weighted_line *lightest = lines->entries;

	for (size_t i = 0; i < lines->count; i++) {
		struct weighted_line *line = &lines->entries[i];

		if (line->at.function == at.function && line->at.line == at.line) {
			line->weight += weight;
			return;
		}
		lightest = line->weight < lightest->weight ? line : lightest;
	}
	if (lines->count < MOST_LINES)
		weighted_lines_add(lines, (struct weighted_line){ at, weight });
	else
		*lightest = (struct weighted_line){ at, weight };
}

struct sweep {
	struct open_request *request;
	const struct interval *next, *last;
	const struct interval *active[MOST_OVERLAPPING];
	size_t count, samples;
};

/* Whether the request's own thread has something else to do than to wait for its helpers. */
static bool is_occupied(const struct interval *own)
{
	return own->rank >= RANK_WAITS ||
	       (own->rank == RANK_AWAITS && own->part < (enum part)LISTED_KINDS);
}

static bool awaits_reply(const struct sweep *sweep)
{
	for (size_t i = 0; i < sweep->count; i++) {
		if (sweep->active[i]->awaits_reply)
			return true;
	}
	return false;
}

/* Of two tasks that are suspended, the later is usually the one that the other awaits. */
static bool outranks(const struct interval *a, const struct interval *b)
{
	return a->rank > b->rank ||
	       (a->rank == RANK_SUSPENDED && b->rank == RANK_SUSPENDED && a->start > b->start);
}

/* Returns the interval that counts at `time`, and lowers *until to when that may change. */
static const struct interval *find_top(struct sweep *sweep, u64 time, u64 *until)
{
	static const struct interval awaits = { .part = PART_AWAIT };
	const struct interval *top = &awaits, *own = &awaits, *collection = NULL;

	for (size_t i = 0, all = TAKE(sweep->count, 0); i < all; i++) {
		if (sweep->active[i]->end > time)
			sweep->active[sweep->count++] = sweep->active[i];
	}
	for (; sweep->next < sweep->last && sweep->next->start <= time; sweep->next++) {
		if (sweep->next->end >
		    time) /* with too many, the latest takes the last one's place */
			sweep->active[sweep->count < MOST_OVERLAPPING ? sweep->count++ :
									sweep->count - 1] =
				sweep->next;
	}
	if (sweep->next < sweep->last)
		*until = MIN(*until, sweep->next->start);

	bool ignores_sleeps = awaits_reply(sweep);

	for (size_t i = 0; i < sweep->count; i++) {
		const struct interval *interval = sweep->active[i];

		*until = MIN(*until, interval->end);
		if (ignores_sleeps &&
		    (interval->rank == RANK_SLEEPS || interval->rank == RANK_SLEEPS_IN_OWN_LOOP))
			continue;
		if (interval->rank == RANK_OTHERS_COLLECT)
			collection = interval;
		else if (outranks(interval, top))
			top = interval;
		if (!interval->by_helper && interval->rank > own->rank)
			own = interval;
	}
	top = is_occupied(own) ? own : top;
	return collection && (top->part == PART_GIL || top->part == PART_LOOP) ? collection : top;
}

static void add_stretch(struct sweep *sweep, const struct interval *top, u64 start, u64 end)
{
	const struct weighted_lines *samples = &sweep->request->samples;
	struct summed_cause *cause = find_cause(sweep->request, top);

	cause->total += end - start;
	if (top->at.function)
		add_to_line(&cause->lines, top->at, end - start);
	for (; sweep->samples < samples->count && samples->entries[sweep->samples].time <= end;
	     sweep->samples++) {
		const struct weighted_line *sample = &samples->entries[sweep->samples];

		if (!top->at.function &&
		    (top->rank >= RANK_LOCKED || top->rank == RANK_HELPER_LOCKED) &&
		    sample->tid == top->tid)
			add_to_line(&cause->lines, sample->at, sample->weight);
	}
}

static int compare_intervals(const void *a, const void *b)
{
	return COMPARE(((const struct interval *)a)->start, ((const struct interval *)b)->start);
}

static int compare_times(const void *a, const void *b)
{
	return COMPARE(((const struct weighted_line *)a)->time,
		       ((const struct weighted_line *)b)->time);
}

/* These are added again each time, so they are cut off where this time ends. */
static void add_unfinished(struct process_requests *state, struct open_request *request, u64 until)
{
	const struct open_operation *open;

	DL_FOREACH(request->operations, open)
	{
		if (open->operation.end != STILL_OPEN)
			continue;

		struct interval interval = causes_of_operation(state->decoder, open);

		interval.end = MIN(interval.end, until);
		intervals_add(&request->intervals, &interval);
	}
	for (size_t i = state->collections.count; i--;) {
		struct interval interval = state->collections.entries[i];

		interval.end = MIN(interval.end, until);
		if (interval.end > MAX(request->accounted, request->record.start))
			intervals_add(&request->intervals, &interval);
	}
}

static void sum_up(struct open_request *request, u64 until)
{
	struct intervals *intervals = &request->intervals;
	struct weighted_lines *samples = &request->samples;
	struct sweep sweep;

	request->accounted = MAX(request->accounted, request->record.start);
	SORT(intervals->entries, intervals->count, compare_intervals);
	SORT(samples->entries, samples->count, compare_times);
	sweep.request = request;
	sweep.next = intervals->entries;
	sweep.last = intervals->count ? intervals->entries + intervals->count : intervals->entries;
	sweep.count = sweep.samples = 0;
	while (request->accounted < until) {
		u64 end = until;
		const struct interval *top = find_top(&sweep, request->accounted, &end);

		add_stretch(&sweep, top, TAKE(request->accounted, end), end);
	}
	for (size_t i = 0, all = TAKE(intervals->count, 0); i < all; i++) {
		if (intervals->entries[i].end > until)
			intervals->entries[intervals->count++] = intervals->entries[i];
	}
	if (sweep.samples)
		memmove(samples->entries, samples->entries + sweep.samples,
			(samples->count -= sweep.samples) * sizeof(*samples->entries));
}

void causes_account(struct process_requests *state, struct open_request *request, u64 until)
{
	add_unfinished(state, request, until);
	sum_up(request, until);
}

void causes_finish(struct process_requests *state, struct open_request *request)
{
	add_unfinished(state, request, request->record.end);
	if (!request->record.cut)
		wakeups_cut_unawaited(request);
	sum_up(request, request->record.end);
}

void causes_sum(const struct open_request *request, u64 *times)
{
	for (size_t i = 0; i < request->cause_count; i++)
		times[request->causes[i].sort.part] += request->causes[i].total;
}

struct place place_of(struct line_ref at)
{
	if (!at.function)
		return (struct place){ 0 };
	return (struct place){ must_copy(at.function->name), must_copy(at.function->file),
			       at.line };
}

static int compare_weights(const void *a, const void *b)
{
	return COMPARE(((const struct weighted_line *)b)->weight,
		       ((const struct weighted_line *)a)->weight);
}

static int compare_causes(const void *a, const void *b)
{
	return COMPARE(((const struct cause *)b)->total, ((const struct cause *)a)->total);
}

void causes_record(struct open_request *request)
{
	struct request_record *record = &request->record;

	request_clear_causes(record);
	for (size_t i = 0; i < request->cause_count; i++) {
		struct summed_cause *summed = &request->causes[i];
		const struct interval *sort = &summed->sort;
		struct cause cause = {
			sort->part,
			must_copy(sort->name ? sort->name->name : part_names[sort->part]),
			*sort->peer ? utf8_clean(sort->peer, strlen(sort->peer)) : NULL,
			sort->by ? must_copy(sort->by->name) : NULL,
			summed->total,
			.line_count = MIN(summed->lines.count, CAUSE_LINES)
		};

		SORT(summed->lines.entries, summed->lines.count, compare_weights);
		/* The rest was awaited in a library, and mustn't seem to be this line's. */
		if (cause.part == PART_AWAIT && cause.line_count &&
		    summed->lines.entries->weight < cause.total / LEAST_SHARE)
			cause.line_count = 0;
		for (size_t j = 0; j < cause.line_count; j++)
			cause.lines[j] = (struct hot_line){ place_of(summed->lines.entries[j].at),
							    MIN(summed->lines.entries[j].weight,
								cause.total) };
		GROW(record->causes, record->cause_capacity, record->cause_count + 1);
		record->causes[record->cause_count++] = cause;
	}
	SORT(record->causes, record->cause_count, compare_causes);
}

/* Gives an array a copy of its entries, in place of those that it shares. */
#define UNSHARE(entries, capacity, count)                                                   \
	((capacity) = (count),                                                              \
	 (entries) = (count) ? memcpy(must_allocate((count) * sizeof(*(entries))), entries, \
				      (count) * sizeof(*(entries))) :                       \
			       NULL)

void causes_record_so_far(struct process_requests *state, struct open_request *request, u64 until)
{
	struct open_request copy = *request;

	UNSHARE(copy.intervals.entries, copy.intervals.capacity, copy.intervals.count);
	UNSHARE(copy.samples.entries, copy.samples.capacity, copy.samples.count);
	UNSHARE(copy.causes, copy.cause_capacity, copy.cause_count);
	for (size_t i = 0; i < copy.cause_count; i++) {
		struct weighted_lines *lines = &copy.causes[i].lines;

		UNSHARE(lines->entries, lines->capacity, lines->count);
	}
	causes_account(state, &copy, until);
	causes_record(&copy);
	request->record = copy.record;
	causes_clear(&copy);
}

void causes_clear(struct open_request *request)
{
	while (request->cause_count)
		free(request->causes[--request->cause_count].lines.entries);
	free(request->causes);
	free(request->intervals.entries);
	free(request->samples.entries);
}
