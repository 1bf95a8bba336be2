#include "capture/events.h"

#include <bpf/bpf.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "capture/area.h"
#include "capture/running.h"

/*
 * The bridge numbers in order. One far ahead of those received is false, and would cost us memory.
 */
#define MAX_SKIPPED_IDS 65536

void events_function(struct decoder *decoder, struct process *process,
		     const struct function_record *record, size_t size)
{
	bool native = record->source == SOURCE_NATIVE;
	struct function_table *table = native ? &decoder->native_functions : &process->functions;
	const u32 *lengths = record->lengths;
	u32 id = record->record.value;

	if ((!native && id > table->received + MAX_SKIPPED_IDS) || id >= ID_UNNAMED ||
	    record->origin >= ORIGIN_COUNT ||
	    offsetof(struct function_record, bytes) + lengths[0] + lengths[1] + lengths[2] > size)
		return;

	AUTO_FREE char *file = utf8_clean(record->bytes, lengths[TEXT_FILE]);
	AUTO_FREE char *name = utf8_clean(record->bytes + lengths[0], lengths[TEXT_NAME]);
	AUTO_FREE char *module =
		utf8_clean(record->bytes + lengths[0] + lengths[1], lengths[TEXT_MODULE]);
	struct symbol symbol = { 0, record->line, record->origin, file, name, module };

	table->received++;
	GROW(table->symbols, table->capacity, id + 1);
	table->symbols[id] = symbols_intern(&decoder->symbols, &symbol);
}

static const struct symbol *symbol_of(const struct decoder *decoder,
				      const struct function_table *table, u32 id)
{
	return id < table->capacity && table->symbols[id] ? table->symbols[id] : decoder->unnamed;
}

void events_call(struct decoder *decoder, struct thread *thread, const struct record *record)
{
	thread->running.heard = true; /* any running calls have come before */
	decoder->tasks.outcome->ring_events++;
	if (record->value == ID_RETURN)
		balance_return(&thread->balance, record->time);
	else
		balance_enter(&thread->balance, record->time,
			      symbol_of(decoder, &decoder->native_functions, record->value),
			      CUT_NONE);
}

void events_running(struct decoder *decoder, struct thread *thread, const struct record *record)
{
	running_collect(decoder, thread,
			record->value == ID_RETURN ?
				NULL :
				symbol_of(decoder, &decoder->native_functions, record->value),
			record->time);
}

/* Takes the batch's events from the first that is new up to `count`. None is later than `time`. */
static void take_events(struct decoder *decoder, struct thread *thread, const struct batch *batch,
			u32 count, u64 time)
{
	struct stream *stream = &thread->stream;
	bool running = batch->header.flags & BATCH_RUNNING;
	u64 base = ticks_to_time(&decoder->ticks, batch->header.base);

	running_hear(thread, base);
	if (!running)
		running_settle(thread, MIN(base, time));
	for (; stream->taken < count; stream->taken++) {
		u64 event = batch->events[stream->taken];
		u64 when = MIN(base + ticks_to_duration(&decoder->ticks, event >> EVENT_ID_BITS),
			       time);
		u32 id = event & EVENT_ID_MASK;

		decoder->tasks.outcome->ring_events++;
		if (id == ID_RETURN) {
			balance_return(&thread->balance, when);
			continue;
		}
		stream->taken_calls++;

		const struct symbol *symbol = symbol_of(decoder, &thread->process->functions, id);

		if (running)
			running_confirm(thread, symbol, when);
		else
			balance_enter(&thread->balance, when, symbol, CUT_NONE);
	}
}

static void stream_move(struct stream *stream, u64 id, u64 position)
{
	stream->id = id;
	stream->position = position;
	stream->taken = stream->taken_calls = 0;
}

void events_batch(struct decoder *decoder, struct thread *thread, const struct batch_record *record)
{
	const struct batch_header *header = &record->batch.header;
	struct process *process = thread->process;
	struct stream *stream = &thread->stream;

	/* Tried once: if it fails, the bridge goes on sending each event alone. */
	if (header->area && !process->area_nonce) {
		process->area_nonce = header->nonce | 1;
		process->area = area_open((pid_t)process->info.pid, header);
	}
	if (header->stream != stream->id || header->first != stream->position)
		stream_move(stream, header->stream, header->first);
	stream->slot = header->area ? header->slot : AREA_SLOTS;
	take_events(decoder, thread, &record->batch, record->record.value, record->record.time);
	stream_move(stream, header->stream, header->first + header->count);
}

/* The events before the first whose function's name is still on its way through the ring. */
static u32 count_named(const struct decoder *decoder, const struct thread *thread,
		       const struct batch *batch, u32 count)
{
	for (u32 i = thread->stream.taken; i < count; i++) {
		u32 id = batch->events[i] & EVENT_ID_MASK;

		if (id != ID_RETURN && id != ID_UNNAMED &&
		    symbol_of(decoder, &thread->process->functions, id) == decoder->unnamed)
			return i;
	}
	return count;
}

bool events_tail(struct decoder *decoder, struct thread *thread, u64 time, bool last)
{
	u64 argument = last;
	struct batch *tail = &decoder->kernel->handles.shared->tail;
	const struct stream *stream = &thread->stream;
	LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &argument, .ctx_size_in = sizeof(argument));

	if (thread->process->area < 0 || !area_read(thread->process->area, stream->slot, tail) ||
	    tail->header.stream != stream->id)
		return true;
	/* There are batches still in the ring that must come first. */
	if (tail->header.first != stream->position)
		return false;
	if (bpf_prog_test_run_opts(decoder->kernel->filter_tail, &run) < 0 ||
	    run.retval > BATCH_EVENTS) {
		decoder->tasks.outcome->kernel.lost_records++;
		return false;
	}

	u32 count = last ? run.retval : count_named(decoder, thread, tail, run.retval);

	take_events(decoder, thread, tail, count, time);
	return count == run.retval;
}

void events_gap(struct decoder *decoder, struct thread *thread, const struct gap *gap)
{
	struct stream *stream = &thread->stream;
	u64 calls = MIN(stream->taken_calls, gap->calls);
	u64 returns = MIN(stream->taken - stream->taken_calls, gap->returns);
	/* A batch is found to be lost when it is sent, but its events are older. */
	struct loss loss = { gap->stream ? thread->balance.time : gap->time, gap->last,
			     gap->calls - calls, gap->returns - returns };

	running_hear(thread, gap->time);
	thread->running.confirming = false;
	decoder->saved_calls += calls;
	decoder->saved_returns += returns;
	if (loss.calls || loss.returns)
		balance_gap(&thread->balance, &loss, gap->floor, gap->depth);
	stream_move(stream, gap->stream, gap->position);
	stream->slot = gap->slot;
}
