/*
 * Samples, and for a process that has nothing else, the slices that they imply.
 *
 * A wait is reported when it ends, and meanwhile at each poll, for the ticks since the last. One
 * that BPF has no stack for, as at attach, has it read from outside; the result counts only once
 * the wait is known to have outlasted the read.
 */
#include "decode/kinds/sampled_stacks.h"
#include "decode/kinds/waits.h"
#include "decode/requests/thread_time.h"

#define LONGEST_SCAN_NS (NS_PER_S / 10)
/* Without `idle`, a thread with no sample for so many periods is taken to have left its calls. */
#define SILENT_PERIODS 4

static u64 period_of(const struct decoder *decoder)
{
	return NS_PER_S / decoder->options.settings.rate;
}

static bool is_sampled(const struct decoder *decoder, const struct process *process)
{
	return process->source->gives_samples ||
	       (process->python.source && decoder->filter->events & KIND_SAMPLES);
}

static bool is_drawn(const struct sample_frame *frame)
{
	return frame->symbol->category != CATEGORY_NATIVE;
}

/* The calls that the sample lacks end half a period after the last that had them. */
static void draw(struct decoder *decoder, struct thread *thread, const struct sample *sample,
		 u64 start)
{
	struct slice_builder *slices = &thread->slices;
	u64 last = thread->sampled.time, period = sample->period;
	size_t next = 0, same = 0;

	for (; next < sample->depth; next++) {
		const struct sample_frame *frame = &sample->frames[next];

		if (!is_drawn(frame))
			continue;
		if (same == slices->count || slices->stack[same].symbol != frame->symbol ||
		    !(frame->roles & FRAME_CONTINUES))
			break;
		same++;
	}
	start = MAX(start, MAX(last, thread->process->since));
	slice_builder_unwind(slices, slices->depth - MIN(same, slices->depth),
			     MIN(start, last + period / 2), CUT_NONE);

	enum cut cut = thread->process->midway && last < thread->process->since &&
				       start < thread->process->since + 2 * period ?
			       CUT_START :
			       CUT_NONE;

	for (; next < sample->depth; next++) {
		if (is_drawn(&sample->frames[next]))
			slice_builder_enter(slices, start, sample->frames[next].symbol, cut);
	}
	if (sample->wait && sample->depth)
		slice_builder_enter(
			slices, start,
			symbols_label(decoder->symbols, CATEGORY_SAMPLE, sample->wait->name), cut);
}

/* Before the filter, which needn't show the functions that --start-on and --stop-on name. */
static void switch_windows(struct decoder *decoder, struct process *process,
			   const struct sample *sample, u64 time)
{
	for (size_t i = 0; i < sample->depth; i++) {
		const struct sample_frame *frame = &sample->frames[i];

		if (frame->roles & ROLE_SWITCH && !(frame->roles & FRAME_CONTINUES))
			windows_take_sampled_call(decoder, process, frame->symbol, time);
	}
}

/* Filters the sampler's latest stack, and draws it from `start`. Its depth is 0 if nothing is left.
 */
static struct sample begin_sample(struct decoder *decoder, struct thread *thread,
				  const struct symbol *wait, enum stack_state state, u64 start)
{
	struct sampler *sampler = decoder->sampler;
	bool beside = !thread->process->source->gives_samples;
	struct sample sample = {
		0, period_of(decoder), 1, wait, false, beside, sampler->depth, sampler->frames
	};

	if (!beside)
		switch_windows(decoder, thread->process, &sample, start);
	if (!sample_filter(&sample, decoder->filter,
			   beside || !(decoder->filter->events & KIND_PYTHON)))
		sample.depth = 0;
	if (!beside && state <= STACK_TOO_DEEP)
		draw(decoder, thread, &sample, start);
	return sample;
}

static void put_sample(struct decoder *decoder, struct thread *thread, const struct sample *sample,
		       enum stack_state state)
{
	struct outcome *outcome = decoder->outcome;

	if (!sample->depth || !sample->count || !process_records(thread->process, KIND_SAMPLES))
		return;
	outcome->unreadable_samples += state == STACK_UNREADABLE ? sample->count : 0;
	outcome->deep_samples += state == STACK_TOO_DEEP ? sample->count : 0;
	outcome->skipped_samples += state == STACK_SKIPPED ? sample->count : 0;
	if (decoder->request_filter)
		thread_time_take_sample(thread, sample);
	decoder->sink->sample(decoder->sink, thread->slices.track, sample);
}

static enum stack_state state_of(const struct decoder *decoder, enum stack_state state)
{
	return decoder->sampler->unreadable ? STACK_UNREADABLE : state;
}

/* Keeps the sampler's latest stack as that of the thread's wait. */
static void keep_stack(struct decoder *decoder, struct thread *thread, u64 wait_start,
		       enum stack_state state, bool holds_gil)
{
	struct sampled_thread *sampled = &thread->sampled;
	const struct sampler *sampler = decoder->sampler;

	GROW(sampled->frames, sampled->capacity, sampler->depth + 1);
	memcpy(sampled->frames, sampler->frames, sampler->depth * sizeof(*sampled->frames));
	sampled->depth = sampler->depth;
	sampled->wait_start = wait_start;
	sampled->state = state;
	sampled->unreadable = sampler->unreadable;
	sampled->holds_gil = holds_gil;
	sampled->read_at = sampled->drawn = 0;
}

static void keep_record(struct decoder *decoder, struct thread *thread,
			const struct sample_record *record)
{
	sampled_stacks_decode(decoder, thread->process, record, NULL);
	/* A thread that runs no Python has waits that would tell nothing. */
	if (record->state == STACK_WHOLE && !record->record.value)
		decoder->sampler->depth = 0;
	keep_stack(decoder, thread, record->wait.start, record->state, record->holds_gil);
}

/* The thread has the wait's stack, and the wait has lasted until `end`. */
static void count_wait(struct decoder *decoder, struct thread *thread, const struct wait *wait,
		       u64 end)
{
	struct sampled_thread *sampled = &thread->sampled;
	struct process *process = thread->process;
	u64 period = period_of(decoder);
	const struct symbol *cause = wait->what == FOR_GIL ?
					     symbols_label(decoder->symbols, CATEGORY_GIL, "GIL") :
					     waits_symbol(decoder, wait);

	if (!TAKE(sampled->drawn, true)) {
		memcpy(decoder->sampler->frames, sampled->frames,
		       sampled->depth * sizeof(*sampled->frames));
		decoder->sampler->depth = sampled->depth;
		sampled->depth =
			begin_sample(decoder, thread, cause, sampled->state, wait->start).depth;
		memcpy(sampled->frames, decoder->sampler->frames,
		       sampled->depth * sizeof(*sampled->frames));
	}

	u64 start = MAX(MAX(wait->start, sampled->counted),
			MAX(process->window.changed, process->since));
	struct sample sample = { end - end % period,
				 period,
				 ticks_between(start, end, period),
				 cause,
				 sampled->holds_gil,
				 !process->source->gives_samples,
				 sampled->depth,
				 sampled->frames };

	sampled->counted = MAX(sampled->counted, end);
	sampled->time = MAX(sampled->time, end);
	if (process_wants(process, KIND_IDLE))
		put_sample(decoder, thread, &sample,
			   sampled->unreadable ? STACK_UNREADABLE : sampled->state);
}

static void take_wait(struct decoder *decoder, struct thread *thread,
		      const struct sample_record *record)
{
	struct sampled_thread *sampled = &thread->sampled;
	const struct slice_builder *slices = &thread->slices;
	u64 end = record->record.time;

	if (sampled->wait_start != record->wait.start || sampled->read_at > end)
		keep_record(decoder, thread, record);
	count_wait(decoder, thread, &record->wait, end);
	if (thread->process->source->gives_samples && sampled->depth &&
	    sampled->state <= STACK_TOO_DEEP && slices->depth)
		slice_builder_return(&thread->slices, end, CUT_NONE);
	sampled->wait_start = 0;
}

static void take_sample(struct decoder *decoder, struct process *process,
			const struct record *record)
{
	const struct native_sample_record *whole = (const void *)record;
	const struct sample_record *sent = &whole->sample;
	bool has_nothing = sent->wait.start && sent->state == STACK_WHOLE && !record->value;

	if (!is_sampled(decoder, process) || (has_nothing && !thread_find(decoder, record->tid)))
		return;

	struct thread *thread = lifecycle_thread(decoder, record, NULL);

	if (sent->wait.start) {
		take_wait(decoder, thread, sent);
		return;
	}
	sampled_stacks_decode(decoder, process, sent,
			      record->type == RECORD_NATIVE_SAMPLE ? &whole->stack : NULL);

	struct sample sample = begin_sample(decoder, thread, NULL, sent->state,
					    record->time - period_of(decoder) / 2);

	sample.time = record->time;
	sample.holds_gil = sent->holds_gil;
	thread->sampled.time = MAX(thread->sampled.time, record->time);
	put_sample(decoder, thread, &sample, state_of(decoder, sent->state));
}

/* Reads the stacks of the threads that find_stack() has left with a wait and no stack. */
static void read_from_outside(struct decoder *decoder, struct process *process)
{
	struct decoder_host *host = decoder->host;
	struct reader reader = { &process->layout, host->open_memory((pid_t)process->pid, false) };
	CLEANUP(sampled_stacks_end_scan) struct sampled_code *scan = NULL;
	struct python_threads found = { 0 };
	struct stack stack = { 0 };
	u64 deadline = host->now() + LONGEST_SCAN_NS;

	if (!process_is_current(decoder, process) ||
	    !host->read_word(reader, process->runtime + process->layout.runtime_interpreters))
		deadline = 0;
	else
		host->find_threads(reader, (pid_t)process->pid, process->runtime, &found);
	for (struct thread *thread = process->threads; thread && host->now() < deadline;
	     thread = thread->next) {
		if (!thread->sampled.wants_stack)
			continue;

		u64 state = python_threads_state(&found, (pid_t)thread->info.tid);

		stack.count = 0;
		if (state && !host->read_stack(reader, state, deadline, &stack))
			continue;
		sampled_stacks_read(decoder, process, reader, &stack, &scan);
		if (!stack.count)
			decoder->sampler->depth = 0;
		keep_stack(decoder, thread, TAKE(thread->sampled.wants_stack, 0),
			   stack.count > SAMPLE_FRAMES ? STACK_TOO_DEEP : STACK_WHOLE,
			   state && host->holds_gil(reader, process->runtime, state));
		thread->sampled.read_at = host->now();
	}
	free(stack.frames);
	free(found.entries);
	host->close(&reader.memory);
}

static struct thread *waiting_thread(struct decoder *decoder, const struct thread_state *state,
				     u64 by)
{
	const struct process *process = process_find(decoder, state->pid);

	if (!state->wait.start || state->wait.start > by || !process ||
	    !is_sampled(decoder, process))
		return NULL;
	return lifecycle_thread(decoder,
				&(struct record){ decoder->settled, state->pid, state->tid }, NULL);
}

static void find_stack(struct decoder *decoder, const struct thread_state *state)
{
	/* A later wait's code records may still be in the ring, unless it is one from an attach. */
	struct thread *thread = waiting_thread(
		decoder, state, decoder->settled - (state->wait.cut ? 0 : period_of(decoder)));
	struct sample_record last;

	if (!thread || thread->sampled.wait_start == state->wait.start)
		return;
	thread->process->lacks_causes |= state->lacks_cause;
	if (decoder->host->read_last_stack(decoder->host, state->tid, &last) &&
	    last.wait.start == state->wait.start && last.state <= STACK_TOO_DEEP &&
	    last.record.value <= SAMPLE_FRAMES)
		keep_record(decoder, thread, &last);
	else
		thread->sampled.wants_stack = state->wait.start;
}

static void count_wait_so_far(struct decoder *decoder, const struct thread_state *state)
{
	struct thread *thread = waiting_thread(decoder, state, decoder->settled);

	if (!thread || thread->sampled.wait_start != state->wait.start)
		return;
	thread->sampled.read_at = 0;
	count_wait(decoder, thread, &state->wait, decoder->settled);
}

static bool wants_stacks(const struct process *process)
{
	const struct thread *thread = process->threads;

	while (thread && !thread->sampled.wants_stack)
		thread = thread->next;
	return thread;
}

static void find_stacks(struct decoder *decoder)
{
	decoder->host->visit_threads(decoder->host, find_stack, decoder);
	for (struct process *process = decoder->processes; process; process = process->hh.next) {
		if (TAKE(process->lacks_causes, false))
			decoder->host->register_threads(decoder->host, process->pid);
		if (wants_stacks(process))
			read_from_outside(decoder, process);
		for (struct thread *thread = process->threads; thread; thread = thread->next)
			thread->sampled.wants_stack = 0;
	}
}

static void attach(struct decoder *decoder, struct process *process)
{
	if (is_sampled(decoder, process) && decoder->filter->events & KIND_IDLE)
		find_stacks(decoder);
}

static void end_silent_calls(struct decoder *decoder)
{
	u64 period = period_of(decoder);

	for (struct thread *thread = decoder->threads; thread; thread = thread->hh.next) {
		if (thread->process->source->gives_samples &&
		    decoder->settled > thread->sampled.time + SILENT_PERIODS * period)
			slice_builder_unwind(&thread->slices, thread->slices.depth,
					     thread->sampled.time + period / 2, CUT_END);
	}
}

static void poll_threads(struct decoder *decoder)
{
	if (!decoder->options.settings.rate)
		return;
	sampled_stacks_sweep(decoder);
	if (decoder->filter->events & KIND_IDLE) {
		find_stacks(decoder);
		decoder->host->visit_threads(decoder->host, count_wait_so_far, decoder);
	} else {
		end_silent_calls(decoder);
	}
}

static void forget_program(struct decoder *decoder, struct process *process)
{
	if (decoder->filter->events & KIND_NATIVE)
		decoder->host->forget_mappings(decoder->host, process->pid);
}

const struct event_decoder samples_decoder = {
	.records = { [RECORD_SAMPLE].known_process = take_sample,
		     [RECORD_NATIVE_SAMPLE].known_process = take_sample,
		     [RECORD_CODE].known_process = sampled_stacks_take_code },
	.attach = attach,
	.poll = poll_threads,
	.forget_program = forget_program,
	.destroy = sampled_stacks_close,
};
