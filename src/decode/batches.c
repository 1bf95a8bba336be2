/*
 * The bridge's events come in batches through the ring. Those that a thread hasn't sent yet are
 * read from its shared buffer, and skipped when their batch comes or is reported lost.
 */
#include "decode/calls.h"

INLINE u64 event_time(const struct ticks *ticks, const struct batch *batch, u64 word)
{
	if (WORD_SORT(word) >= WORD_PAYLOAD)
		return 0;
	return ticks_to_time(ticks,
			     batch->header.base + ((s64)without_key(word) >> EVENT_TIME_SHIFT));
}

/* Whether calls.h would do no more with a plain entry or return than draw it. */
static bool is_settled(const struct thread *thread)
{
	return !thread->unconfirmed && !thread->before_return && !thread->outside.ended.time &&
	       !thread->outside.ended.owed;
}

/* Gathers as many of the words from `first` on as make a run. */
static __attribute__((noinline)) void find_run(const struct ticks *ticks,
					       const struct thread *thread,
					       const struct batch *batch, u32 first, u32 count,
					       u64 latest, struct call_run *restrict run)
{
	const struct function_table table = *thread->process->functions;
	struct run_bounds bounds = slice_builder_bounds(&thread->slices);
	u64 base = batch->header.base, clock = bounds.clock,
	    earliest = MAX(thread->earliest, bounds.from);
	u64 before = MIN(bounds.before, latest);
	const u64 *words = batch->events + first;
	u32 open = 0, i = 0;

	for (count = MIN(count - first, RUN_EDGES); i < count; i++) {
		u32 id = LOW_BITS(words[i], EVENT_TIME_SHIFT);
		u64 time = ticks_to_time(ticks, base + ((s64)words[i] >> EVENT_TIME_SHIFT));
		const struct symbol *symbol = NULL;

		if (time >= before || time < earliest)
			break;
		if (id == ID_RETURN) {
			if (!open)
				break;
			open--;
		} else {
			/* Any flag or other sort of word makes it too large. */
			if (id >= table.capacity || id > EVENT_ID_MASK || open == bounds.open ||
			    !(symbol = table.entries[id].symbol) || table.entries[id].hidden)
				break;
			table.entries[id].calls++;
			run->open[open++] = i;
		}
		run->edges[i] = (struct call_edge){ sink_advance(&clock, time), symbol };
	}
	run->count = i;
	run->open_count = open;
}

/* Takes the batch's words from the first new one up to `count`, as being no later than `time`. */
static void take_events(struct decoder *decoder, struct thread *thread, const struct batch *batch,
			u32 count, u64 time)
{
	const struct ticks *ticks = decoder->options.ticks;
	struct stream *stream = &thread->stream;
	u32 calls = 0, returns = 0;
	u64 last = stream->taken ? batch->events[wrap(stream->taken - 1, BATCH_EVENTS)] : 0;
	struct call_run run;

	for (u32 i = stream->taken; i < count; i++) {
		u64 word = batch->events[i];

		if (LOW_BITS(word, EVENT_TIME_SHIFT) - 1 < EVENT_ID_MASK &&
		    WORD_SORT(last) != WORD_STEP && is_settled(thread)) {
			find_run(ticks, thread, batch, i, count, time, &run);
			if (run.count) {
				slice_builder_run(&thread->slices, &run);
				calls += call_run_calls(&run);
				returns += run.count - call_run_calls(&run);
				last = word;
				i += run.count - 1;
				continue;
			}
		}

		u64 step = WORD_SORT(last) == WORD_STEP ? payload_bytes(last) : 0;

		if (WORD_SORT(word) == WORD_SHORT_STEP) {
			step = short_step_key(word, batch->header.key_high_bits);
			word = without_key(word);
		}

		u32 event = word & EVENT_MASK;
		u64 when = event_time(ticks, batch, word);

		when = MAX(MIN(when, time), thread->earliest);
		last = word;
		if (WORD_SORT(word) != WORD_CALL) {
			if (WORD_SORT(word) < WORD_STEP)
				notes_take_word(decoder, thread, word, when);
		} else if (event == ID_RETURN) {
			returns++;
			calls_take_return(thread, when, step);
		} else {
			calls++;
			calls_take_entry(decoder, thread, event, when, step);
		}
	}
	stream->taken = MAX(stream->taken, count);
	stream->taken_calls += calls;
	stream->taken_returns += returns;
	decoder->outcome->ring_events += calls + returns;
}

static void stream_move(struct stream *stream, u64 id, u64 position)
{
	stream->id = id;
	stream->position = position;
	stream->taken = stream->taken_calls = stream->taken_returns = 0;
}

void batches_take(struct decoder *decoder, struct thread *thread, const struct record *record)
{
	const struct batch *batch = &((const struct batch_record *)record)->batch;
	const struct batch_header *header = &batch->header;
	struct process *process = thread->process;
	struct stream *stream = &thread->stream;

	/* Until we say that we have reached its buffers, the bridge sends each event alone. */
	if (header->buffers && !TAKE(process->tried_buffers, true)) {
		process->buffers = decoder->host->open_buffers((pid_t)process->pid, header);
		/* After an exec, or once the pid is another's, that memory isn't the sender's. */
		if (process->buffers >= 0 && process_is_current(decoder, process))
			BUFFERS_WRITE(decoder, process, reached, &(u64){ true });
		else
			decoder->host->close(&process->buffers);
	}
	if (header->stream != stream->id)
		initial_stacks_restart(decoder, thread);
	if (header->stream != stream->id || header->first != stream->position)
		stream_move(stream, header->stream, header->first);
	stream->slot = header->buffers ? header->slot : SHARED_SLOTS;
	take_events(decoder, thread, batch, record->value, record->time);
	stream_move(stream, header->stream, header->first + header->count);
	if (header->flags & BATCH_SETTLES)
		initial_stacks_end_list(decoder, thread, record->time);
}

/* Copies a thread's buffer as it changes. False if it went on to another batch meanwhile. */
static bool copy_buffer(struct decoder *decoder, const struct thread *thread, struct batch *batch)
{
	const struct process *process = thread->process;
	struct batch_header before, after, *header = &batch->header;
	u32 slot = thread->stream.slot;

	if (!BUFFERS_READ(decoder, process, slots[slot].batch.header, &before) ||
	    !BUFFERS_READ(decoder, process, slots[slot].batch.header, header) ||
	    header->count > BATCH_EVENTS)
		return false;
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	/* The thread changes `first` between one batch and the next. */
	if (decoder->host->read(process->buffers,
				offsetof(struct shared_buffers, slots[slot].batch.events),
				batch->events, header->count * sizeof(u64)) < 0 ||
	    !BUFFERS_READ(decoder, process, slots[slot].batch.header, &after))
		return false;
	header->key_high_bits = after.key_high_bits; /* it may have been set with the last word */
	return before.stream == after.stream && before.first == after.first &&
	       after.count >= header->count;
}

bool batches_take_unsent(struct decoder *decoder, struct thread *thread, u64 time, bool last)
{
	struct batch *unsent = decoder->host->unsent;
	struct stream *stream = &thread->stream;

	/* Without a shared buffer, events are sent immediately. */
	if (thread->process->buffers < 0 || !stream->id || stream->slot >= SHARED_SLOTS)
		return true;
	if (!copy_buffer(decoder, thread, unsent) || unsent->header.stream != stream->id ||
	    unsent->header.first != stream->position)
		return false;
	stream->behind = false;
	if (!unsent->header.count)
		return true;

	u32 passed = decoder->host->filter_unsent(decoder->host, last);
	u32 count = last ? passed : stream->taken;

	if (passed > BATCH_EVENTS) { /* as an error is too */
		decoder->outcome->kernel.lost_records++;
		return false;
	}
	/* Later events may depend on a function's name or a window's edge that is still in the
	 * ring. */
	while (count < passed &&
	       event_time(decoder->options.ticks, unsent, unsent->events[count]) <= time)
		count++;
	stream->behind = count < passed;
	take_events(decoder, thread, unsent, count, time);
	return true;
}

void batches_take_gap(struct decoder *decoder, struct thread *thread, const struct gap *gap)
{
	struct stream *stream = &thread->stream;
	u64 calls = MIN(stream->taken_calls, gap->calls);
	u64 returns = MIN(stream->taken_returns, gap->returns);
	/* A batch is found to be lost when it is sent, but its events are older. */
	struct loss loss = { gap->stream ? thread->slices.time : gap->time, gap->last,
			     gap->calls - calls, gap->returns - returns };

	if (gap->stream && gap->stream != stream->id)
		initial_stacks_restart(decoder, thread);
	initial_stacks_hand_over(decoder, thread, gap->time);
	thread->unconfirmed = 0;
	thread->outside.ended = (struct ended_early){ 0 };
	decoder->saved_calls += calls;
	CALL_KINDS(decoder, lose_events, thread, loss.start);
	decoder->saved_returns += returns;
	if (loss.calls || loss.returns)
		slice_builder_gap(&thread->slices, &loss, gap->floor, gap->depth);
	stream_move(stream, gap->stream, gap->position);
	stream->slot = gap->slot;
}
