/*
 * Whether each process is being recorded, and the gaps when it isn't. A source reports calls even
 * outside a window, until overhead_limit.c puts it to sleep. Each start or stop becomes an edge in
 * every thread's schedule, which the slice builder applies by time. So a window is exact in all
 * threads and processes, however late their batches come.
 */
#include "decode/internal.h"

/* To stop a process's probes and start them again. */
#define PAUSE_COST_NS 2e6

static const char *const gap_names[] = {
	[GAP_STOPPED] = "stopped",
	[GAP_DISABLED] = "python events disabled",
	[GAP_PAUSED] = "paused by --max-overhead",
	[GAP_DISPLACED] = "displaced by another tool",
	[GAP_SANDBOXED] = "forbidden by a seccomp filter",
	[GAP_WAKING] = "starting",
};

static enum gap_cause find_gap(const struct process *process)
{
	if (!process_records(process, KIND_PYTHON))
		return process->window.open ? GAP_DISABLED : GAP_STOPPED;
	if (process->limit.asleep == SLEEP_DISPLACED)
		return GAP_DISPLACED;
	if (process->limit.asleep == SLEEP_SANDBOXED)
		return GAP_SANDBOXED;
	if (process->limit.asleep)
		return process->limit.asleep == SLEEP_PAUSED ? GAP_PAUSED : GAP_WAKING;
	return GAP_NONE;
}

static bool is_forced(enum gap_cause gap)
{
	return gap == GAP_PAUSED || gap == GAP_DISPLACED || gap == GAP_SANDBOXED;
}

/* A stop is drawn only once it has ended, or one short window would be lost in a long timeline. */
static void draw_gaps(struct decoder *decoder, struct process *process, enum gap_cause next,
		      u64 time)
{
	const struct window *window = &process->window;

	if (window->gap == GAP_WAKING ||
	    (window->gap && !is_forced(window->gap) && window->has_been_open))
		process_tracks_begin(decoder, process, CATEGORY_GAP, GAP_KEY_WINDOW,
				     gap_names[window->gap], window->changed);
	process_tracks_end(process, CATEGORY_GAP, GAP_KEY_WINDOW, time);
	if (is_forced(next))
		process_tracks_begin(decoder, process, CATEGORY_GAP, GAP_KEY_WINDOW,
				     gap_names[next], time);
}

void windows_update(struct decoder *decoder, struct process *process, u64 time)
{
	struct window *window = &process->window;
	enum gap_cause gap = find_gap(process);

	time = MAX(time, window->changed);
	decoder->outcome->ever_recorded |= process_records(process, KIND_PYTHON);
	process_tracks_show(process, process_records(process, KIND_MARK), time);
	if (gap != window->gap) {
		window->has_been_open |= !window->gap && process->had_thread;
		if (process->python.source)
			draw_gaps(decoder, process, gap, time);
		for (struct thread *thread = process->threads; thread && (!gap || !window->gap);
		     thread = thread->next)
			slice_builder_plan(&thread->slices, time);
		if (!gap || !window->gap)
			CALL_KINDS(decoder, plan, process, time);
		window->gap = gap;
		window->changed = time;
	}
	overhead_limit_review(decoder, process, time);
}

static void switch_all(struct decoder *decoder, bool open, u64 time)
{
	decoder->recording = open;
	decoder->outcome->ever_recorded |= open;
	for (struct process *process = decoder->processes; process; process = process->hh.next) {
		process->window.open = open;
		windows_update(decoder, process, time);
	}
}

void windows_take_signal(struct decoder *decoder, const struct record *record)
{
	switch_all(decoder, record->value, record->time);
	decoder->signalled = record->time;
}

static void switch_family(struct decoder *decoder, const struct process *head, bool open, u64 time)
{
	for (struct process *process = decoder->processes; process; process = process->hh.next) {
		if (!process_descends_from(decoder, process, head))
			continue;
		process->window.open = open;
		windows_update(decoder, process, time);
	}
}

/* `counts` is false for a call that can't be numbered, or has been already. */
static void switch_on_call(struct decoder *decoder, struct process *process,
			   const struct symbol *symbol, bool counts, u64 time)
{
	bool acts[RULE_KINDS] = { false }, acts_on_all = false;

	for (u64 left = symbol ? symbol->matches : 0; left; left &= left - 1) {
		u32 index = __builtin_ctzll(left);
		const struct rule *rule = &decoder->options.filter->rules[index];
		/* Ranks all take the same steps. */
		bool alone = rule->in_each_process || (rule->only_call && process->role.rank);
		u64 *most = &decoder->outcome->rule_calls[index];
		u64 calls = *(alone ? &process->rule_calls[index] : most) += counts;
		bool is_due = !rule->only_call || (counts && calls == rule->only_call);

		*most = MAX(*most, calls);
		acts[rule->kind] |= is_due;
		acts_on_all |=
			is_due && !alone && (rule->kind == RULE_START || rule->kind == RULE_STOP);
	}

	bool opens = acts[RULE_START] && !(acts[RULE_STOP] && process->window.open);

	if (acts_on_all)
		switch_all(decoder, opens, time);
	else if (opens || acts[RULE_STOP])
		switch_family(decoder, process, opens, time);
}

/* The thread is about to enter a function that --start-on or --stop-on names. */
void windows_take_switch(struct decoder *decoder, struct thread *thread,
			 const struct record *record)
{
	switch_on_call(decoder, thread->process,
		       functions_symbol(thread->process, record->value & EVENT_ID_MASK),
		       !(record->value & EVENT_RUNNING), record->time);
	windows_catch_up(decoder, thread, record->time);
}

void windows_take_sampled_call(struct decoder *decoder, struct process *process,
			       const struct symbol *symbol, u64 time)
{
	switch_on_call(decoder, process, symbol, false, time);
}

/* The bridge's clock and the kernel's may differ by a little, so order counts and not time. */
void windows_catch_up(struct decoder *decoder, struct thread *thread, u64 time)
{
	if (!thread->process->limit.asleep)
		initial_stacks_hand_over(decoder, thread, time);
	if (decoder->filter->min_duration) /* entries that are held back are yet to come */
		return;
	slice_builder_settle(&thread->slices, time, 0);
	if (!decoder->filter->kinds[RULE_WITHIN])
		thread->earliest = MAX(time, thread->slices.last_edge);
}

void windows_take_asleep(struct decoder *decoder, struct process *process,
			 const struct record *record)
{
	struct overhead_limit *limit = &process->limit;
	bool paused = record->value == SLEEP_PAUSED;

	limit->asleep =
		record->value && record->value <= SLEEP_SANDBOXED ? record->value : SLEEP_STOPPED;
	limit->fell_asleep = record->time;
	limit->sleeps++;
	limit->next_wake = limit->orders.sleep = 0;
	limit->waiting = false;
	limit->spent += PAUSE_COST_NS;
	decoder->outcome->pauses += paused;
	windows_update(decoder, process, record->time);
}

/* What a process had open when it fell asleep is no longer known. */
static void cut_at_sleep(struct decoder *decoder, struct process *process)
{
	u64 time = process->limit.fell_asleep;

	for (struct thread *thread = process->threads; thread; thread = thread->next) {
		/* A thread that has started a new stream has its last batch still in the ring. */
		thread->stale = !batches_take_unsent(decoder, thread, decoder->settled, false);
		if (thread->stale)
			continue;
		initial_stacks_draw(decoder, thread, time);
		pending_calls_draw(decoder, thread, time);
		initial_stacks_forget(thread, time);
	}
	CALL_KINDS(decoder, reset, process, time);
}

/* The helper's RECORD_AWAKE may come after the bridge's RECORD_HOOKED, or even in a later sleep. */
void windows_take_awake(struct decoder *decoder, struct process *process,
			const struct record *record)
{
	bool from_bridge = record->type == RECORD_HOOKED;

	if (!from_bridge && !(process->limit.asleep && record->value == process->limit.sleeps))
		return;
	process->hooked = from_bridge ? record->time : 0;
	if (!process->limit.asleep)
		return;
	cut_at_sleep(decoder, process);
	process->limit.asleep = SLEEP_NONE;
	process->limit.idle_events = 0;
	overhead_limit_restart_count(process, record->time);
	process->since = record->time;
	windows_update(decoder, process, record->time);
	initial_stacks_read(decoder, process);
}
