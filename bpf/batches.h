/*
 * The bridge's probe: one batch a hit. The bridge has run the matcher and the call filter itself,
 * since only it can make rejected code free; depth is decided here. Pid and tid come from the
 * kernel, so a process can't speak for another.
 */
#pragma once

#include "allocations.h"
#include "notes.h"

struct batch_loop {
	struct scratch *scratch;
	struct batch *batch;
	struct gap *gap;
};

INLINE u64 *event_at(struct batch *batch, u32 index)
{
	return &batch->events[wrap(index, BATCH_EVENTS)];
}

static long depth_step(u32 index, void *context)
{
	struct batch_loop *s = context;
	u64 word = *event_at(s->batch, index), event = without_key(word);
	bool entry = (event & EVENT_ID_MASK) != ID_RETURN;

	if (WORD_SORT(event) != WORD_CALL ||
	    filter_accepts_depth(max_depth, &s->scratch->depth, entry)) {
		*event_at(s->batch, s->scratch->kept++) = word;
		return STEP_AGAIN;
	}
	s->scratch->filtered += entry;
	if (s->scratch->kept && WORD_SORT(*event_at(s->batch, s->scratch->kept - 1)) == WORD_STEP)
		s->scratch->kept--;
	return STEP_AGAIN;
}

/* Moves the events that pass to the front, and returns their number. */
INLINE u32 filter_by_depth(struct scratch *scratch, struct batch *batch, u32 events)
{
	struct batch_loop s = { scratch, batch };

	scratch->filtered = 0;
	if (max_depth == FILTER_NO_DEPTH)
		return events;
	scratch->depth = batch->header.depth;
	scratch->kept = 0;
	repeat(events, depth_step, &s);
	return scratch->kept;
}

static long lose_step(u32 index, void *context)
{
	struct batch_loop *s = context;
	u64 event = without_key(*event_at(s->batch, index));
	bool entry = (event & EVENT_ID_MASK) != ID_RETURN;

	if (WORD_SORT(event) != WORD_CALL)
		count(lost_details, WORD_SORT(event) < WORD_PAYLOAD);
	else if (filter_accepts_depth(FILTER_NO_DEPTH, &s->scratch->depth, entry))
		gap_add(s->gap, s->scratch->batch_record.record.time, entry, s->scratch->depth);
	return STEP_AGAIN;
}

/* The size of so many events, in a way the verifier can bound. */
INLINE u64 events_size(u32 events)
{
	u64 size = (u64)events * sizeof(u64);

	asm volatile("" : "+r"(size));
	return size > BATCH_EVENTS * sizeof(u64) ? BATCH_EVENTS * sizeof(u64) : size;
}

INLINE void receive_batch(struct thread_state *thread, struct scratch *scratch, u64 address)
{
	struct batch_record *out = &scratch->batch_record;
	struct batch_header *header = &out->batch.header;

	if (read_user(header, sizeof(*header), address) || header->count > BATCH_EVENTS ||
	    read_user(out->batch.events, events_size(header->count), address + sizeof(*header))) {
		count(lost_records, 1);
		return;
	}

	u32 kept = filter_by_depth(scratch, &out->batch, header->count);
	u64 size = __builtin_offsetof(struct batch_record, batch.events) + events_size(kept);
	/* The bridge is slow until the recorder has this batch, but it mustn't fill the reserve. */
	bool urgent = header->flags & BATCH_UNREACHED &&
		      bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < RING_EVENT_BYTES;

	count(filtered_calls, scratch->filtered);
	out->record = record_of(thread, RECORD_BATCH, kept);
	if (thread_catch_up(thread) && ring_send(out, size, urgent ? SEND_NOW : SEND_EVENTS))
		return;

	struct batch_loop s = { scratch, &out->batch, &thread->gap };

	scratch->depth = MIN(header->depth, max_depth);
	repeat(kept, lose_step, &s);
	thread->gap.stream = header->stream;
	thread->gap.slot = header->buffers ? header->slot : SHARED_SLOTS;
	thread->gap.position = header->first + header->count;
}

/*
 * The bridge says that its hooks are in while it has the GIL, and before it records a call. So with
 * one store, each call is either the native probes' or the bridge's. Returns whether it took over.
 */
__noinline int take_over(u64 message)
{
	struct process_state *process = entry_of(&processes, visible_pid(current_task()));

	if (message != MESSAGE_HOOKED || !process || process->source != SOURCE_NATIVE ||
	    !process->awaits_bridge || process->has_switched)
		return false;
	process->source = SOURCE_BRIDGE;
	process->paused = false;
	return true;
}

SEC("uprobe.s")
int on_bridge_probe(void *ctx)
{
	const struct site *site = site_of(ctx);
	struct thread_state *thread = traced_thread(SOURCE_BRIDGE);

	if (!site)
		return 0;

	u64 message = site_argument(ctx, site, 0), value = site_argument(ctx, site, 1);

	if (!thread && take_over(message))
		thread = traced_thread(SOURCE_BRIDGE);
	if (!thread)
		return 0;
	if (message == MESSAGE_ALLOCATION) {
		if (kinds & KIND_MEMORY)
			receive_allocation(thread, value);
		return 0;
	}

	struct scratch *scratch = scratch_claim();

	if (!scratch) {
		count(lost_records, 1);
		return 0;
	}
	if (message == MESSAGE_BATCH) {
		receive_batch(thread, scratch, value);
	} else if (message == MESSAGE_FUNCTION) {
		if (read_user(&scratch->found, sizeof(scratch->found), value) ||
		    !function_send(thread, scratch, RECORD_FUNCTION))
			count(lost_records, 1);
	} else if (message == MESSAGE_MATCHED) {
		__sync_fetch_and_or(&matched_rules, value);
	} else if (message == MESSAGE_SCRIPT) {
		if (script_read(scratch, value))
			script_send(thread, scratch);
	} else if (message == MESSAGE_NOTE) {
		if (!read_user(&scratch->note_record.note, sizeof(struct whole_note), value))
			note_send(thread, &scratch->note_record);
	} else if (message >= MESSAGE_HOOKED && message <= MESSAGE_SWITCH) {
		thread_send(thread, RECORD_HOOKED + message - MESSAGE_HOOKED, value);
	} else {
		thread_send(thread, RECORD_TROUBLE, value);
	}
	scratch_release(scratch);
	return 0;
}

/* The recorder runs this on events that it took from a thread's buffer. Returns how many pass. */
SEC("raw_tp")
int filter_tail(struct bpf_raw_tracepoint_args *ctx)
{
	struct shared *state = only_entry(&shared);
	struct scratch *scratch = state ? scratch_claim() : NULL;

	if (!state || !scratch)
		return -1;

	u32 kept =
		filter_by_depth(scratch, &state->tail, MIN(state->tail.header.count, BATCH_EVENTS));

	if (ctx->args[0]) /* the thread will never send them itself */
		count(filtered_calls, scratch->filtered);
	scratch_release(scratch);
	return kept;
}
