/*
 * A suspended coroutine is on no thread's stack, so a trigger on samples would never see it. For a
 * trigger with a duration we therefore also read tasks and greenlets from outside, once a period.
 * Those with a trigger's function in their chain of awaits are drawn, and get samples.
 *
 * A task that resumes as it is read seems to have left its calls, and a set that grows to have
 * lost its members. So a call ends only if a second read of its task confirms that.
 */
#include "decode/kinds/sampled_stacks.h"

/* Each of these two jobs takes at most one part in so many of a CPU. */
#define SCAN_COST_FACTOR 20
#define LISTS_COST_FACTOR 100
#define LONGEST_SCAN_NS (NS_PER_S / 10)
#define LISTS_LAST_NS (NS_PER_S / 4)
#define CODES_LAST_NS (5 * NS_PER_S) /* since a code object's address may be reused */
#define MOST_TRACKS 4096
#define FIRST_SEARCH_COST_FACTOR 3
#define MOST_FIRST_SEARCHES 250

struct sampled_task {
	u64 id; /* from its address and name */
	u64 address;
	bool is_asyncio;
	u64 call; /* from the frame of the outermost call that a trigger matches */
	u64 seen; /* the last scan that had that call */
	struct slice_builder slices;
	struct sample awaits; /* its chain, with no depth while it runs; counted up to `time` */
	size_t capacity;
	u64 running_since;
	struct sampled_task *next, *next_idle;
	UT_hash_handle hh;
};

struct sampled_tasks {
	struct task_lists lists;
	struct sampled_code *codes;
	u64 lists_expire, lists_cost, codes_expire;
	u32 first_searches; /* that it has taken to get through the heap once */
	bool has_searched_all;
	u64 scanned, cpu_time; /* the last scan, and the process's use of the CPU by then */
	bool rescan;	       /* even if it has used none since, as when a task blocks its loop */
	bool ran_out_of_time;  /* in the last scan */
	struct sampled_task *all, *busy, *idle;
	size_t track_count;
};

struct scan {
	struct decoder *decoder;
	struct process *process;
	struct sampled_tasks *tasks;
	struct reader reader;
	u64 time;
	/* For calls that began or ended since the last scan. These are halfway if that was a period
	 * ago; else they err on the long side, so that no slow call is missed. */
	u64 start, end;
};

static void count_awaits(struct sampled_task *task, u64 until)
{
	struct sample sample = task->awaits;
	struct sink *sink = task->slices.sink;

	task->awaits.time = MAX(sample.time, until);
	if (!sample.depth)
		return;
	sample.count = ticks_between(sample.time, until, sample.period);
	sample.time = until - until % sample.period;
	if (sample.count)
		sink->sample(sink, task->slices.track, &sample);
}

static void release(struct sampled_tasks *tasks, struct sampled_task *task, u64 time, enum cut cut)
{
	count_awaits(task, time);
	task->awaits.depth = task->running_since = 0;
	slice_builder_unwind(&task->slices, task->slices.depth, time, cut);
	HASH_DEL(tasks->busy, task);
	task->next_idle = TAKE(tasks->idle, task);
}

/* For when the next scan is too far off to tell a slow call from a quick one. */
static void cut_calls(struct sampled_tasks *tasks)
{
	while (tasks->busy)
		release(tasks, tasks->busy, tasks->scanned, CUT_END);
	tasks->scanned = 0;
}

static struct sampled_task *claim(const struct scan *scan, u64 id)
{
	struct sampled_tasks *tasks = scan->tasks;
	struct sink *sink = scan->decoder->sink;
	struct sampled_task **link = &tasks->idle;

	while (*link && (*link)->slices.time > scan->start)
		link = &(*link)->next_idle;

	struct sampled_task *task = *link;

	if (task) {
		*link = task->next_idle;
	} else if (tasks->track_count < MOST_TRACKS) {
		tasks->track_count++;
		task = must_allocate(sizeof(*task));
		task->next = TAKE(tasks->all, task);
		task->awaits.period = NS_PER_S / scan->decoder->options.settings.rate;
		task->awaits.wait = symbols_label(scan->decoder->symbols, CATEGORY_IDLE, "await");
		task->slices.sink = sink;
		task->slices.hidden = scan->process->window.gap;
		task->slices.track = sink->open_track(
			sink, &(struct track_info){ scan->process->info, 0, "sampled tasks",
						    TRACK_OF_SLICES });
	} else {
		scan->decoder->outcome->too_many_awaits = true;
		return NULL;
	}
	task->id = id;
	HASH_ADD(hh, tasks->busy, id, sizeof(id), task);
	return task;
}

/* Sets the sampler's latest stack. Returns what `call` would be, or 0 if no trigger matches. */
static u64 read_chain(const struct scan *scan, struct stack stack)
{
	struct decoder *decoder = scan->decoder;
	size_t extra = stack.count - MIN(stack.count, SAMPLE_FRAMES);

	stack.frames += extra;
	stack.count -= extra;
	sampled_stacks_read(decoder, scan->process, scan->reader, &stack, &scan->tasks->codes);
	for (size_t i = 0; i < stack.count; i++) {
		const struct stack_frame *frame = &stack.frames[stack.count - 1 - i];

		if (decoder->sampler->frames[i].symbol->matches &
		    decoder->filter->kinds[RULE_TRIGGER])
			return hash_mix(frame->address, frame->code) | 1;
	}
	return 0;
}

static bool is_same_chain(const struct sample *a, const struct sample *b)
{
	for (size_t i = 0; i < a->depth && a->depth == b->depth; i++) {
		if (a->frames[i].symbol != b->frames[i].symbol ||
		    a->frames[i].line != b->frames[i].line)
			return false;
	}
	return a->depth == b->depth;
}

static void set_awaits(const struct scan *scan, struct sampled_task *task,
		       const struct sample *chain)
{
	if (is_same_chain(&task->awaits, chain))
		return;
	count_awaits(task, scan->start);
	GROW(task->awaits.frames, task->capacity, chain->depth + 1);
	for (size_t i = 0; i < chain->depth; i++)
		task->awaits.frames[i] = chain->frames[i];
	task->awaits.depth = chain->depth;
}

/* Its thread has samples for that time. A long step is drawn, so that it triggers only once. */
static void take_running(const struct scan *scan, struct sampled_task *task)
{
	struct slice_builder *slices = &task->slices;

	set_awaits(scan, task, &(struct sample){ 0 });
	scan->tasks->rescan |= !task->running_since;
	if (!task->running_since)
		task->running_since = scan->start;
	else if (slices->count && symbol_is_python(slices->stack[slices->count - 1].symbol))
		slice_builder_enter(
			slices, task->running_since,
			symbols_label(scan->decoder->symbols, CATEGORY_SAMPLE, TASK_RUNS),
			CUT_NONE);
}

static void draw_chain(const struct scan *scan, struct sampled_task *task)
{
	struct slice_builder *slices = &task->slices;
	struct sampler *sampler = scan->decoder->sampler;
	struct sample chain = { .depth = sampler->depth, .frames = sampler->frames };
	size_t same = 0;

	if (!sample_filter(&chain, scan->decoder->filter, false))
		chain.depth = 0;
	set_awaits(scan, task, &chain);
	task->running_since = 0;
	while (same < MIN(chain.depth, slices->count) &&
	       slices->stack[same].symbol == chain.frames[same].symbol)
		same++;
	slice_builder_unwind(slices, slices->depth - same, scan->start, CUT_NONE);
	for (; same < chain.depth; same++)
		slice_builder_enter(slices, scan->start, chain.frames[same].symbol,
				    scan->tasks->scanned ? CUT_NONE : CUT_START);
}

static void take_task(const struct scan *scan, const struct suspended_task *found, bool again)
{
	u64 id = hash_mix(hash_string(found->name), found->address);
	u64 call = found->stack.count ? read_chain(scan, found->stack) : 0;
	struct sampled_task *task;

	HASH_FIND(hh, scan->tasks->busy, &id, sizeof(id), task);
	if (task && found->stack.count && call != task->call) {
		if (!again)
			return;
		release(scan->tasks, TAKE_POINTER(task), scan->end, CUT_NONE);
	}
	if (!task && (!call || !(task = claim(scan, id))))
		return;
	task->address = found->address;
	task->is_asyncio = !strcmp(found->kind, "task");
	task->seen = scan->time;
	if (call) {
		task->call = call;
		draw_chain(scan, task);
	} else {
		take_running(scan, task);
	}
}

/* Returns false if the time ran out, so that some may have been missed. */
static bool take_tasks(const struct scan *scan, struct task_lists *lists, bool again)
{
	struct decoder_host *host = scan->decoder->host;
	CLEANUP(tasks_clear) struct suspended_tasks found = { 0 };
	u64 deadline = host->now() + LONGEST_SCAN_NS;

	host->read_tasks(host, scan->reader, lists, deadline, &found);

	bool in_time = host->now() < deadline;
	size_t taken = 0;

	while (taken < found.count && host->now() < deadline + LONGEST_SCAN_NS)
		take_task(scan, &found.entries[taken++], again);
	return in_time && taken == found.count;
}

static bool has_lists(const struct sampled_tasks *tasks)
{
	return tasks->lists.sets.count || tasks->lists.collector.heads.count;
}

/* Returns the time that it took, or 0 if it has no scheduler. */
static u64 follow_tasks(const struct scan *scan)
{
	struct sampled_tasks *tasks = scan->tasks;
	CLEANUP(task_lists_clear)
	struct task_lists unseen = { .stack_start = tasks->lists.stack_start };
	u64 start = scan->decoder->host->now();

	if (!has_lists(tasks))
		return 0;

	bool ran_out_of_time = !take_tasks(scan, &tasks->lists, false);

	/* Once may be a preemption, which the next scan makes up for. */
	if (TAKE(tasks->ran_out_of_time, ran_out_of_time) && ran_out_of_time)
		scan->decoder->outcome->too_many_awaits = true;
	tasks->rescan |= ran_out_of_time;
	for (const struct sampled_task *task = tasks->busy; task; task = task->hh.next) {
		if (task->seen != scan->time)
			addresses_add(task->is_asyncio ? &unseen.tasks : &unseen.others,
				      task->address);
	}
	if ((unseen.tasks.count || unseen.others.count) && !take_tasks(scan, &unseen, true))
		scan->decoder->outcome->too_many_awaits = true;
	for (struct sampled_task *task = tasks->busy, *next; task; task = next) {
		next = task->hh.next;
		if (task->seen != scan->time)
			release(tasks, task, scan->end, CUT_NONE);
	}
	tasks->scanned = scan->time;
	return scan->decoder->host->now() - start + 1;
}

static void find_lists(const struct scan *scan)
{
	struct decoder_host *host = scan->decoder->host;
	struct sampled_tasks *tasks = scan->tasks;

	if (scan->time >= tasks->codes_expire) {
		sampled_stacks_end_scan(&tasks->codes);
		tasks->codes_expire = scan->time + CODES_LAST_NS;
	}
	host->find_task_lists(host, scan->reader, scan->process->runtime,
			      scan->time + LONGEST_SCAN_NS, &tasks->lists);
	if (tasks->lists.other_scheduler && !tasks->lists.collector.heads.count)
		scan->decoder->outcome->unsampled_tasks = tasks->lists.other_scheduler;

	/* The lesser of two, since the first search is the longest, and any may be preempted. */
	u64 last = TAKE(tasks->lists_cost, host->now() - scan->time);
	u64 cost = MIN(last, tasks->lists_cost) * HASH_COUNT(scan->decoder->processes);

	tasks->lists_expire = scan->time + MAX(LISTS_LAST_NS, cost * LISTS_COST_FACTOR);
	tasks->has_searched_all |= !tasks->lists.collector.is_unfinished;
	if (tasks->has_searched_all)
		return;
	/* Greenlets from before the capture may lie anywhere in the heap, so that is read soon. */
	if (++tasks->first_searches < MOST_FIRST_SEARCHES)
		tasks->lists_expire = scan->time + cost * FIRST_SEARCH_COST_FACTOR;
	else
		scan->decoder->outcome->too_many_awaits = true;
}

static bool has_run(const struct decoder *decoder, const struct process *process)
{
	u64 cpu_time;

	return !decoder->host->read_usage((pid_t)process->pid, &cpu_time, NULL) ||
	       TAKE(process->sampled_tasks->cpu_time, cpu_time) != cpu_time;
}

static u64 shortest_duration(const struct decoder *decoder)
{
	u64 shortest = ~0ULL;

	for (u32 i = 0; i < FILTER_RULES; i++) {
		u64 duration = decoder->options.filter->rules[i].limits.min_duration;

		if (decoder->filter->kinds[RULE_TRIGGER] >> i & 1 && duration)
			shortest = MIN(shortest, duration);
	}
	return shortest;
}

static u64 scan_process(struct decoder *decoder, struct process *process, u64 longest_gap)
{
	struct decoder_host *host = decoder->host;
	struct sampled_tasks *tasks = process->sampled_tasks;
	u64 now = host->now();

	if (!tasks)
		tasks = process->sampled_tasks = must_allocate(sizeof(*tasks));
	if (!has_lists(tasks) && now < tasks->lists_expire)
		return 0;
	tasks->rescan |= !tasks->has_searched_all && now >= tasks->lists_expire;
	if (!has_run(decoder, process) && tasks->scanned && !TAKE(tasks->rescan, false)) {
		tasks->scanned = now;
		return 1;
	}
	if (tasks->scanned && now > tasks->scanned + longest_gap) {
		/* A slow call may be among those that are cut, or have fitted in the gap. */
		decoder->outcome->too_many_awaits |=
			tasks->busy ||
			(has_lists(tasks) && now > tasks->scanned + shortest_duration(decoder));
		cut_calls(tasks);
	}
	if (!process_is_current(decoder, process))
		return 0;

	u64 half = MIN(NS_PER_S / decoder->options.settings.rate, now - tasks->scanned) / 2;
	struct reader reader = { &process->layout, host->open_memory((pid_t)process->pid, false) };
	u64 start = tasks->scanned ? tasks->scanned + half : now;
	struct scan scan = { decoder, process, tasks, reader, now, start, now - half };

	if (now >= tasks->lists_expire)
		find_lists(&scan);

	u64 cost = follow_tasks(&scan);

	host->close(&scan.reader.memory);
	return cost;
}

static void reset(struct process *process, u64 time)
{
	struct sampled_tasks *tasks = process->sampled_tasks;

	if (!tasks)
		return;
	while (tasks->busy)
		release(tasks, tasks->busy, time, CUT_END);
	while (tasks->all) {
		slice_builder_close(&tasks->all->slices, time);
		free(tasks->all->awaits.frames);
		free(TAKE(tasks->all, tasks->all->next));
	}
	task_lists_clear(&tasks->lists);
	sampled_stacks_end_scan(&tasks->codes);
	free(TAKE_POINTER(process->sampled_tasks));
}

/* Returns how long to wait for the next scan. */
static u64 scan_processes(struct decoder *decoder, u64 period, u64 longest_gap)
{
	u64 cost = 0;

	for (struct process *process = decoder->processes; process; process = process->hh.next) {
		if (process->source->gives_samples && process_records(process, KIND_PYTHON))
			cost += scan_process(decoder, process, longest_gap);
		else
			reset(process, decoder->host->now());
	}
	/* One scan that was preempted mustn't count for much. */
	decoder->task_scan_cost = (3 * decoder->task_scan_cost +
				   MIN(cost, 4 * decoder->task_scan_cost + 2 * NS_PER_MS)) /
				  4;

	u64 needed = decoder->task_scan_cost * SCAN_COST_FACTOR;

	for (struct process *process = decoder->processes; process && needed > longest_gap;
	     process = process->hh.next) {
		decoder->outcome->too_many_awaits = true;
		if (process->sampled_tasks)
			cut_calls(process->sampled_tasks);
	}
	return cost ? MAX(period, needed) : LISTS_LAST_NS;
}

static void sample(struct decoder *decoder, u64 *next)
{
	u64 now = decoder->host->now(), rate = decoder->options.settings.rate;
	u64 shortest = rate ? shortest_duration(decoder) : ~0ULL;

	if (shortest == ~0ULL)
		return;
	if (now >= decoder->next_task_scan)
		decoder->next_task_scan =
			now + scan_processes(decoder, NS_PER_S / rate,
					     MAX(3 * NS_PER_S / rate, shortest / 4));
	*next = MIN(*next, decoder->next_task_scan);
}

static void settle(struct process *process, u64 time)
{
	struct sampled_tasks *tasks = process->sampled_tasks;

	if (tasks && tasks->scanned)
		time = MIN(time, tasks->scanned);
	for (struct sampled_task *task = tasks ? tasks->all : NULL; task; task = task->next) {
		count_awaits(task, time);
		slice_builder_settle(&task->slices, time, 0);
	}
}

static void plan(struct process *process, u64 time)
{
	struct sampled_tasks *tasks = process->sampled_tasks;

	for (struct sampled_task *task = tasks ? tasks->all : NULL; task; task = task->next)
		slice_builder_plan(&task->slices, time);
}

const struct event_decoder sampled_tasks_decoder = {
	.sample = sample,
	.plan = plan,
	.settle = settle,
	.reset = reset,
};
