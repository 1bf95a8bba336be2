/*
 * Moves a process from native probes to a cheaper source, once they have cost it too much.
 *
 * BPF switches to the bridge at one instant; see take_over() in bpf/batches.h. Each thread then
 * lists the calls that it has open, which only confirms those that are drawn. Samples can't
 * continue a call, so for those the open calls are cut.
 */
#include "decode/internal.h"

/* A process may spend its share of this long in one burst, as it does on its imports. */
#define BURST_NS NS_PER_S

/* Entries of the outcome may be shared, so a process that changes gets one of its own. */
static void update_outcome(struct decoder *decoder, struct process *process, const char *stayed)
{
	struct outcome *outcome = decoder->outcome;

	process->python.stayed = (char *)stayed;
	if (!process->listed || outcome->by_kind) {
		process_list_in_outcome(decoder, process);
		return;
	}

	struct python_process *python = &outcome->pythons[process->listed - 1];

	python->source = process->python.source;
	python->handed_over = process->python.handed_over;
	free(python->stayed);
	process->python.stayed = python->stayed = stayed ? must_copy(stayed) : NULL;
}

/* Since the last heartbeat. The recorder may be behind, so what doesn't fit is kept for the next.
 */
static u64 take_run_delay(struct decoder *decoder, struct native_cost *cost,
			  const struct record *heartbeat)
{
	struct thread *thread = thread_find(decoder, heartbeat->tid);

	if (thread) {
		u64 total = decoder->host->read_run_delay((pid_t)heartbeat->tid);
		u64 before = TAKE(thread->run_delay, total);

		cost->run_delay += before ? total - MIN(before, total) : 0;
	}

	u64 last = TAKE(cost->charged, heartbeat->time);
	u64 delay = MIN(cost->run_delay, heartbeat->time - MIN(last, heartbeat->time));

	cost->run_delay -= delay;
	return delay;
}

void hand_over_charge(struct decoder *decoder, struct process *process,
		      const struct record *heartbeat)
{
	struct hand_over plan = decoder->options.hand_over;
	struct native_cost *cost = &process->native_cost;
	double limit = decoder->options.settings.max_overhead;

	if (!plan.to || process->source->pause != PAUSE_BY_HELPER || cost->asked)
		return;
	/* In time to spare it the pause that --max-overhead would order. */
	if (limit)
		plan.share = MIN(plan.share, limit * 0.9);
	/* Waiting for a CPU earns nothing, or a starved process would never be handed over. */
	cost->earned_by += take_run_delay(decoder, cost, heartbeat);
	cost->earned_by = MAX(cost->earned_by, heartbeat->time) +
			  (u64)(heartbeat->value * process->source->cost.each / plan.share);
	if (cost->earned_by < heartbeat->time + BURST_NS)
		return;
	cost->asked = decoder->host->ask_helper(decoder->host, ASK_TO_HAND_OVER, process->pid, 0);
	process->limit.waiting |=
		cost->asked && decoder->options.source_traits(plan.to)->gives_samples;
}

static void change_source(struct decoder *decoder, struct process *process, enum source source,
			  u64 time)
{
	process->limit.waiting = false;
	process->limit.spent = 0;
	process->limit.idle_events = 0;
	process->python.handed_over = true;
	process_set_source(decoder, process, source);
	update_outcome(decoder, process, NULL);
	process->since = time;
}

static void start_sampling(struct decoder *decoder, struct process *process, u64 time)
{
	for (struct thread *thread = process->threads; thread; thread = thread->next) {
		initial_stacks_hand_over(decoder, thread, time);
		pending_calls_draw(decoder, thread, time);
		initial_stacks_forget(thread,
				      process->limit.asleep ? process->limit.fell_asleep : time);
	}
	CALL_KINDS(decoder, reset, process, time);
	change_source(decoder, process, SOURCE_SAMPLE, time);
	process->limit.asleep = SLEEP_NONE;
	process->recheck = RECHECK_NONE;
	process->midway = true;
	windows_update(decoder, process, time);
	decoder->host->register_threads(decoder->host, process->pid);
	CALL_KINDS(decoder, attach, decoder, process);
}

void hand_over_take_report(struct decoder *decoder, struct process *process,
			   const struct record *record)
{
	const struct attach_report_record *report = (const void *)record;

	if (!process->python.source)
		return;
	if (report->source == SOURCE_SAMPLE) {
		start_sampling(decoder, process, record->time);
	} else if (report->source) {
		process->layout = report->image.layout;
		update_outcome(
			decoder, process,
			"no moment came when the bridge could take over exactly, as in a coroutine that never awaits. Start with --probes bridge");
	} else {
		update_outcome(decoder, process, report->reason);
	}
}

void hand_over_take_hooked(struct decoder *decoder, struct process *process,
			   const struct record *record)
{
	bool takes_over = process->source->pause == PAUSE_BY_HELPER, asleep = process->limit.asleep;

	if (takes_over) {
		decoder->host->ask_helper(decoder->host, ASK_TO_DISARM, process->pid, 0);
		for (struct thread *thread = process->threads; thread && !asleep;
		     thread = thread->next) {
			initial_stacks_hand_over(decoder, thread, record->time);
			initial_stacks_expect_list(thread);
		}
		change_source(decoder, process, SOURCE_BRIDGE, record->time);
	}
	windows_take_awake(decoder, process, record);
	if (takes_over && !asleep)
		initial_stacks_read(decoder, process);
}
