#include "report/steps.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "profile/rows.h"
#include "report/ranks.h"

#define SHORTEST_WORKER_CALL_NS NS_PER_MS
#define MOST_WORKER_CALLS (1 << 20) /* of one */
#define SHORTEST_PERIOD_NS NS_PER_MS
#define MOST_PERIODS (1 << 16) /* of a thread; those that matter come first */
#define LEAST_STEPS_FOR_OUTLIERS 4

enum symbol_kind {
	KIND_UNKNOWN,
	IS_PLAIN,
	IS_STEP,
	IMPORTS,
	LOADS_DATA,
	GETS_ITEM, /* a Dataset's, if it is called between steps */
	COMMUNICATES,
	COLLECTS,
	POLLS, /* as for a queue that workers fill */
	WAITS_FOR_PEER,
	WAITS,
};

static bool begins_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

static enum symbol_kind classify(const struct steps *steps, const struct symbol *symbol)
{
	const char *name = symbol->name, *dot = strrchr(name, '.'), *plain = dot ? dot + 1 : name;

	if (symbol->category == CATEGORY_GC)
		return COLLECTS;
	if (symbol->category == CATEGORY_IMPORT)
		return IMPORTS;
	if (symbol_is_wait(symbol) ||
	    (symbol->category == CATEGORY_SAMPLE && !symbol->is_function && *name != '<'))
		return begins_with(name, "poll") || begins_with(name, "pipe")	 ? POLLS :
		       begins_with(name, "lock") || begins_with(name, "network") ? WAITS_FOR_PEER :
										   WAITS;
	if (steps->of && symbol_is_python(symbol) &&
	    symbol_judge(symbol, steps->of, &(u64){ 0 }) & ROLE_WITHIN)
		return IS_STEP;
	if (!strcmp(symbol->module, "torch.utils.data.dataloader") && !strcmp(plain, "__next__"))
		return LOADS_DATA;
	if (!strcmp(symbol->module, "torch.distributed.distributed_c10d") ||
	    begins_with(symbol->category == CATEGORY_C ? name : symbol->module, "mpi4py."))
		return COMMUNICATES;
	return symbol_is_users(symbol) && begins_with(plain, "__getitem") ? GETS_ITEM : IS_PLAIN;
}

static enum symbol_kind kind_of(struct steps *steps, const struct symbol *symbol)
{
	u8 *kind = &GROW(steps->kinds, steps->kind_capacity, symbol->index + 1)[symbol->index];

	return *kind = *kind ? *kind : classify(steps, symbol);
}

static void read_role(struct stepper *thread)
{
	free(TAKE(thread->role, process_info_role(thread->info.process)));

	const char *role = thread->role ? thread->role : "", *rank = strstr(role, RANK_ROLE);

	thread->rank = rank ? strtol(rank + strlen(RANK_ROLE), NULL, 10) : -1;
	thread->is_rank = rank == role && thread->info.tid == thread->info.process->pid;
	thread->loads_data = begins_with(role, "DataLoader");
}

static struct stepper *find_thread(struct steps *steps, const struct track_info *info)
{
	struct stepper_key key = { info->process->serial, info->tid };
	struct stepper *thread;

	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): all bytes are set */
	HASH_FIND(hh, steps->threads, &key, sizeof(key), thread);
	if (thread)
		return thread;
	thread = must_allocate(sizeof(*thread));
	thread->key = key;
	track_info_copy(&thread->info, info);
	HASH_ADD(hh, steps->threads, key, sizeof(key), thread);
	return thread;
}

/* Past the limit, the shortest gives way. */
static void add_callee(struct training_step *step, struct timed_symbol callee)
{
	struct timed_symbol *least = step->callees;

	for (struct timed_symbol *known = step->callees; known < step->callees + STEP_CALLEES;
	     known++) {
		if (known->symbol == callee.symbol) {
			known->time += callee.time;
			return;
		}
		least = known->time < least->time ? known : least;
	}
	*least = callee.time > least->time ? callee : *least;
}

static void add_period(struct periods *periods, u64 start, u64 end)
{
	if (end - start < SHORTEST_PERIOD_NS || periods->count == MOST_PERIODS)
		return;
	GROW(periods->entries, periods->capacity, periods->count + 1)
	[periods->count] = (struct period){ start, end };
	periods->count++;
}

static void add_wait(struct stepper *thread, enum step_wait wait, u64 start, u64 end,
		     bool is_in_import)
{
	struct training_step *step = &thread->next;

	thread->waits[wait] += end - start;
	step->waits[wait] += end - start;
	if (wait == STEP_RANKS) {
		thread->first_rank_wait = thread->first_rank_wait ?: start;
		thread->last_rank_wait = end;
		if (!is_in_import)
			add_period(&thread->rank_waits, start, end);
	}
	if (wait == STEP_DATA && end - start > step->data_to - step->data_from) {
		step->data_from = start;
		step->data_to = end;
	}
}

static void end_step(struct steps *steps, struct stepper *thread, const struct frame *frame,
		     u64 end, enum cut cut)
{
	struct training_step step = TAKE(thread->next, (struct training_step){ end });

	step.start = step.start ? MIN(step.start, frame->start) : frame->start;
	step.call = frame->start;
	step.end = end;
	step.cut = cut;
	thread->function = frame->symbol;
	steps->is_full |= steps->count == MOST_STEPS;
	if (steps->is_full)
		return;
	steps->count++;
	GROW(thread->steps, thread->capacity, thread->count + 1)[thread->count] = step;
	thread->count++;
}

/* What the slices round one make of it. */
struct surroundings {
	size_t step; /* the depth of the outermost step, or 0 */
	bool is_counted,
		is_nested; /* one of them counts as a wait; one is a call inside the step */
	bool is_in_import;
};

static struct surroundings look_outwards(struct steps *steps, const struct frame *frames,
					 size_t depth)
{
	struct surroundings around = { 0 };

	for (size_t i = 1; i < depth; i++) {
		enum symbol_kind kind = kind_of(steps, frames[i].symbol);

		around.is_counted |= kind >= LOADS_DATA && !(kind == GETS_ITEM && around.step);
		around.is_in_import |= kind == IMPORTS;
		around.is_nested |= around.step && frames[i].kind == FRAME_CALL;
		around.step = !around.step && kind == IS_STEP ? i : around.step;
	}
	return around;
}

static void add_worker_call(struct stepper *thread, struct worker_call call)
{
	if (call.end - call.start < SHORTEST_WORKER_CALL_NS ||
	    thread->call_count == MOST_WORKER_CALLS)
		return;
	GROW(thread->calls, thread->call_capacity, thread->call_count + 1)
	[thread->call_count] = call;
	thread->call_count++;
}

void steps_take_slice(void *context, const struct track_info *info, const struct frame *frames,
		      size_t depth, u64 time, enum cut cut)
{
	struct steps *steps = context;
	const struct frame *frame = &frames[depth];
	enum symbol_kind kind = kind_of(steps, frame->symbol);

	if (kind == IS_PLAIN && !steps->of)
		return;

	struct stepper *thread = find_thread(steps, info);
	struct surroundings around = look_outwards(steps, frames, depth);

	/* All that came before the first step isn't part of it. */
	if (!thread->next.start && (around.step || kind == IS_STEP))
		thread->next =
			(struct training_step){ frames[around.step ? around.step : depth].start };
	if (around.step && !around.is_nested &&
	    (symbol_is_python(frame->symbol) || frame->symbol->category == CATEGORY_C))
		add_callee(&thread->next,
			   (struct timed_symbol){ frame->symbol, time - frame->start });
	if (steps->of && !around.step && !cut && symbol_is_users(frame->symbol) && kind != IS_STEP)
		add_worker_call(thread,
				(struct worker_call){ frame->symbol, frame->start, time, depth });
	if (kind == IS_STEP && !around.step)
		end_step(steps, thread, frame, time, cut);
	else if (kind == IMPORTS && !around.is_in_import && !cut)
		add_period(&thread->imports, frame->start, time);
	else if (kind >= LOADS_DATA && !around.is_counted && !(kind == GETS_ITEM && around.step))
		add_wait(thread,
			 kind == COLLECTS				      ? STEP_GC :
			 kind == COMMUNICATES || kind == WAITS_FOR_PEER	      ? STEP_RANKS :
			 kind <= GETS_ITEM || (kind == POLLS && !around.step) ? STEP_DATA :
										STEP_OTHER,
			 frame->start, time, around.is_in_import);
}

static int compare_times(const void *a, const void *b)
{
	return COMPARE(*(const u64 *)a, *(const u64 *)b);
}

#define MEDIAN(thread, step, value)                                                   \
	({                                                                            \
		AUTO_FREE u64 *values = must_allocate((thread)->count * sizeof(u64)); \
		for (size_t at = 0; at < (thread)->count; at++) {                     \
			const struct training_step *(step) = &(thread)->steps[at];    \
			values[at] = value;                                           \
		}                                                                     \
		qsort(values, (thread)->count, sizeof(u64), compare_times);           \
		values[((thread)->count - 1) / 2];                                    \
	})

static void sum_steps(struct stepper *thread)
{
	struct training_step *usual = &thread->usual, *sum = &thread->sum;

	for (struct training_step *step = thread->steps; step < thread->steps + thread->count;
	     step++) {
		/* Alone, it has no peers: a lock or a socket is some other wait. */
		if (!thread->is_rank)
			step->waits[STEP_OTHER] += TAKE(step->waits[STEP_RANKS], 0);
		sum->end += step_total(step);
		for (u32 wait = 0; wait < STEP_WAITS; wait++)
			sum->waits[wait] += step->waits[wait];
		for (u32 i = 0; i < STEP_CALLEES; i++)
			add_callee(sum, step->callees[i]);
	}
	usual->end = MEDIAN(thread, step, step_total(step));
	for (u32 wait = 0; wait < STEP_WAITS; wait++)
		usual->waits[wait] = MEDIAN(thread, step, step->waits[wait]);
	for (u32 i = 0; i < STEP_CALLEES; i++)
		usual->callees[i] =
			(struct timed_symbol){ sum->callees[i].symbol,
					       MEDIAN(thread, step,
						      step_time_in(step, sum->callees[i].symbol)) };
}

static u64 excess(u64 time, u64 usual)
{
	return time - MIN(time, usual);
}

/* A wait for data, ranks or a collection is the cause if it makes up half of the excess. */
static void find_cause(const struct training_step *usual, struct training_step *step)
{
	u64 most = excess(step_total(step), step_total(usual)) / 2;

	step->cause = STEP_WAITS;
	for (u32 wait = 0; wait < STEP_OTHER; wait++) {
		if (excess(step->waits[wait], usual->waits[wait]) > most) {
			step->cause = wait;
			return;
		}
	}
	for (u32 i = 0; i < STEP_CALLEES; i++) {
		u64 more =
			excess(step->callees[i].time, step_time_in(usual, step->callees[i].symbol));

		if (more > most) {
			most = more;
			step->slow_callee = step->callees[i].symbol;
		}
	}
	if (!step->slow_callee && excess(step->waits[STEP_OTHER], usual->waits[STEP_OTHER]) > most)
		step->cause = STEP_OTHER;
}

static void add_overlaps(const struct stepper *worker, u64 from, u64 to,
			 struct training_step *overlaps, u64 *depths)
{
	size_t ended = COUNT_AT_MOST(worker->calls, worker->call_count, end, from);

	/* One that encloses the wait may end long after it, but its callees say more. */
	for (const struct worker_call *call = worker->calls + ended;
	     call < worker->calls + worker->call_count && call->end < 2 * to - from; call++) {
		if (call->start >= to)
			continue;
		add_callee(overlaps,
			   (struct timed_symbol){ call->symbol,
						  MIN(call->end, to) - MAX(call->start, from) });
		for (u32 i = 0; i < STEP_CALLEES; i++)
			depths[i] = overlaps->callees[i].symbol == call->symbol ? call->depth :
										  depths[i];
	}
}

/* The deepest function that has half as much of their time as any. With no workers, its own. */
static const struct symbol *find_workers_function(const struct steps *steps,
						  const struct stepper *thread,
						  const struct training_step *step)
{
	struct training_step overlaps = { 0 };
	u64 depths[STEP_CALLEES] = { 0 }, most = 0, deepest = 0;
	const struct symbol *found = NULL;

	for (const struct stepper *worker = steps->threads; worker; worker = worker->hh.next) {
		if (worker == thread || (worker->loads_data && worker->rank == thread->rank))
			add_overlaps(worker, step->data_from, step->data_to, &overlaps, depths);
	}
	for (u32 i = 0; i < STEP_CALLEES; i++)
		most = MAX(most, overlaps.callees[i].time);
	for (u32 i = 0; i < STEP_CALLEES; i++) {
		if (overlaps.callees[i].time > most / 2 && depths[i] > deepest) {
			deepest = depths[i];
			found = overlaps.callees[i].symbol;
		}
	}
	return found;
}

/* Half as long again as the median, and far outside the usual spread. */
static void mark_outliers(const struct steps *steps, struct stepper *thread)
{
	u64 median = step_total(&thread->usual);
	u64 spread = MEDIAN(thread, step,
			    excess(step_total(step), median) + excess(median, step_total(step)));

	for (struct training_step *step = thread->steps; step < thread->steps + thread->count;
	     step++) {
		step->is_outlier = thread->count >= LEAST_STEPS_FOR_OUTLIERS &&
				   step_total(step) > median + MAX(median / 2, 4 * spread);
		if (step->is_outlier)
			find_cause(&thread->usual, step);
		if (step->waits[STEP_DATA] > step_total(step) / 10)
			step->workers_in = find_workers_function(steps, thread, step);
	}
}

static int compare_threads(const struct stepper *a, const struct stepper *b)
{
	return COMPARE(a->rank, b->rank) ?: COMPARE(a->info.tid, b->info.tid);
}

void steps_finish(struct steps *steps)
{
	struct stepper *thread;

	for (thread = steps->threads; thread; thread = thread->hh.next)
		read_role(thread);
	HASH_SORT(steps->threads, compare_threads);
	ranks_leave_out_imports(steps);
	for (thread = steps->threads; thread; thread = thread->hh.next) {
		if (thread->count) {
			sum_steps(thread);
			mark_outliers(steps, thread);
		}
	}
}

void steps_clear(struct steps *steps)
{
	struct stepper *thread = steps->threads;

	HASH_CLEAR(hh, steps->threads);
	while (thread) {
		track_info_clear(&thread->info);
		free(thread->role);
		free(thread->steps);
		free(thread->calls);
		free(thread->imports.entries);
		free(thread->rank_waits.entries);
		free(TAKE(thread, thread->hh.next));
	}
	free(steps->kinds);
	*steps = (struct steps){ steps->of };
}
