/*
 * Sums sampled blocks by the stack that allocated them. The trace gets snapshots of the sums that
 * have changed, so its size doesn't follow the rate of allocation; and one at each new peak, so
 * that a reader can find that.
 */
#include "decode/kinds/memory.h"

#include <utlist.h>

#include "decode/kinds/sampled_stacks.h"
#include "request_notes.h"

/* Between snapshots: this part of the capture so far, within these bounds. */
#define SNAPSHOTS 32
#define SHORTEST_PERIOD_NS (5 * NS_PER_MS)
#define LONGEST_PERIOD_NS (2 * NS_PER_S)
#define WHOLE_PERIOD_NS (20 * NS_PER_S) /* so that each file of a capture stands alone */
#define YOUNG_NS (10 * NS_PER_MS)
#define MOST_FRAMES (1 << 21) /* of all sites together */
#define MOST_CHARGES 65536
#define MOST_BLOCK_BYTES (1ULL << 44) /* so that no sum overflows */

struct allocation_site {
	struct site_bytes bytes; /* its `before` and `allocated` go by the last snapshot */
	u64 at_peak,
		peak;	/* its live bytes at the peak of that number, if they have changed since */
	bool is_listed; /* among those that have changed */
	struct allocation_site *next_changed;
	size_t depth;
	UT_hash_handle hh;
	struct sample_frame frames[];
};

struct block {
	u64 address, size, time;
	u64 weight;
	/*
	 * A class that churns is sampled rarely, and a block then stands for very many. Those
	 * are never all live at once, so this part of its weight counts only if it lasts.
	 */
	u64 withheld;
	struct allocation_site *site;
	struct charge *charge;
	struct block *next, *prev; /* among those with weight withheld */
	UT_hash_handle hh;
};

/* A request's route is known only when it ends. */
struct charge {
	struct allocation_site *site;
	struct block *block; /* NULL once it is freed */
	u64 allocated;
	struct charge *next;
};

struct request_charges {
	u64 id;
	struct charge *charges;
	UT_hash_handle hh;
};

struct process_memory {
	struct allocation_site *sites, *changed;
	struct block *blocks, *young;
	struct request_charges *requests;
	size_t charge_count;
	u64 live, most, peak, peak_time; /* the third counts the peaks */
	bool has_new_peak;
	u64 ended; /* when the interpreter began to end, or 0 */
	u64 began, written, written_whole, written_live;
	struct track *track, *counter;
};

static struct allocation_site *find_site(struct decoder *decoder, struct process_memory *memory,
					 const struct sample_frame *frames, size_t depth)
{
	struct sample_frame other = { 0 };
	struct allocation_site *site;

	HASH_FIND(hh, memory->sites, frames, depth * sizeof(*frames), site);
	if (!site && decoder->memory_frames + depth > MOST_FRAMES) {
		other.symbol = symbols_label(decoder->symbols, CATEGORY_SAMPLE, "<other stacks>");
		decoder->outcome->too_many_sites = true;
		frames = &other;
		depth = 1;
		/* All of the key's bytes are set. */
		/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult) */
		/* All of the key's bytes are set. */
		/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult) */
		HASH_FIND(hh, memory->sites, frames, sizeof(*frames), site);
	}
	if (site)
		return site;
	site = must_allocate(sizeof(*site) + depth * sizeof(*frames));
	site->bytes.site = ++decoder->memory_sites;
	site->peak = memory->peak;
	site->depth = depth;
	decoder->memory_frames += depth;
	memcpy(site->frames, frames, depth * sizeof(*frames));
	HASH_ADD(hh, memory->sites, frames, depth * sizeof(*frames), site);
	return site;
}

static void change(struct process_memory *memory, struct allocation_site *site, s64 live,
		   u64 allocated)
{
	if (TAKE(site->peak, memory->peak) != memory->peak)
		site->at_peak = site->bytes.live;
	if (!TAKE(site->is_listed, true))
		site->next_changed = TAKE(memory->changed, site);
	site->bytes.live += live;
	site->bytes.allocated += allocated;
	memory->live += live;
}

static void note_peak(struct process_memory *memory, u64 time)
{
	if (memory->live <= memory->most)
		return;
	memory->most = memory->live;
	memory->peak++;
	memory->peak_time = time;
	memory->has_new_peak = true;
}

static void count_withheld(struct process_memory *memory, u64 time)
{
	for (struct block *block; (block = memory->young) && block->time + YOUNG_NS <= time;) {
		DL_DELETE(memory->young, block);
		block->weight += block->withheld;
		change(memory, block->site, (s64)TAKE(block->withheld, 0), 0);
		note_peak(memory, block->time + YOUNG_NS);
	}
}

static void write_site(struct decoder *decoder, struct process_memory *memory,
		       struct allocation_site *site, u64 live)
{
	struct sink *sink = decoder->options.sink;
	struct sample sample = { memory->written, 1,	      1, .depth = site->depth,
				 site->frames,	  site->bytes };

	sample.memory.live = site->bytes.before = live;
	site->bytes.allocated = 0;
	sink->sample(sink, memory->track, &sample);
}

static void write_total(struct decoder *decoder, struct process_memory *memory, u64 live)
{
	if (TAKE(memory->written_live, live) != live)
		decoder->options.sink->count(decoder->options.sink, memory->counter,
					     memory->written, (double)live);
}

static void write_peak(struct decoder *decoder, struct process_memory *memory)
{
	sink_advance(&memory->written, memory->peak_time);
	for (struct allocation_site *site = memory->changed; site; site = site->next_changed) {
		u64 live = site->peak == memory->peak ? site->at_peak : site->bytes.live;

		if (live != site->bytes.before)
			write_site(decoder, memory, site, live);
	}
	write_total(decoder, memory, memory->most);
}

static void write_snapshot(struct decoder *decoder, struct process_memory *memory, u64 time,
			   bool whole)
{
	count_withheld(memory, time);
	if (TAKE(memory->has_new_peak, false) && memory->live < memory->most)
		write_peak(decoder, memory);
	sink_advance(&memory->written, time);
	whole |= time > memory->written_whole + WHOLE_PERIOD_NS;
	memory->written_whole = whole ? time : memory->written_whole;
	for (struct allocation_site *site = whole ? memory->sites : NULL; site;
	     site = site->hh.next) {
		if (site->bytes.live && !site->is_listed)
			write_site(decoder, memory, site, site->bytes.live);
	}
	for (struct allocation_site *site; (site = memory->changed);) {
		memory->changed = site->next_changed;
		site->is_listed = false;
		if (site->bytes.allocated || site->bytes.live || site->bytes.before)
			write_site(decoder, memory, site, site->bytes.live);
	}
	write_total(decoder, memory, memory->live);
}

static void write_if_due(struct decoder *decoder, struct process_memory *memory, u64 time)
{
	u64 period = (time - MIN(time, memory->began)) / SNAPSHOTS;

	if (time > memory->written + MIN(MAX(period, SHORTEST_PERIOD_NS), LONGEST_PERIOD_NS))
		write_snapshot(decoder, memory, time, false);
}

void memory_write_all(struct decoder *decoder, struct process *process, u64 time)
{
	if (process->memory)
		write_snapshot(decoder, process->memory, process->memory->ended ?: time, true);
}

/* Leaves `size` bytes of it. */
static void free_block(struct process_memory *memory, struct block *block, u64 size)
{
	u64 weight = size < block->size ?
			     (u64)((double)block->weight * (double)size / (double)block->size) :
			     block->weight;

	change(memory, block->site, (s64)(weight - block->weight), 0);
	block->weight = weight;
	block->size = size;
	if (size)
		return;
	if (block->withheld)
		DL_DELETE(memory->young, block);
	if (block->charge)
		block->charge->block = NULL;
	HASH_DEL(memory->blocks, block);
	free(block);
}

/* With no `route`, the charges stay where they are. */
static void settle_charges(struct decoder *decoder, struct process_memory *memory,
			   struct request_charges *request, const struct symbol *route)
{
	for (struct charge *charge; (charge = request->charges); memory->charge_count--) {
		struct sample_frame frames[SAMPLE_DEEPEST] = { { route } };
		struct allocation_site *from = charge->site, *to = from;
		s64 live = charge->block ? (s64)charge->block->weight : 0;

		if (route && from->depth < SAMPLE_DEEPEST) {
			memcpy(frames + 1, from->frames, from->depth * sizeof(*frames));
			to = find_site(decoder, memory, frames, from->depth + 1);
		}
		change(memory, from, -live, 0);
		change(memory, to, live, charge->allocated);
		if (charge->block) {
			charge->block->site = to;
			charge->block->charge = NULL;
		}
		free(TAKE(request->charges, charge->next));
	}
	HASH_DEL(memory->requests, request);
	free(request);
}

static void take_route(struct decoder *decoder, struct process *process, u64 id, const char *route)
{
	struct request_charges *request = NULL;

	if (process->memory)
		HASH_FIND(hh, process->memory->requests, &id, sizeof(id), request);
	if (!request)
		return;

	AUTO_FREE char *name = must_format(ROUTE_FRAME "%s", route);

	settle_charges(decoder, process->memory, request,
		       symbols_label(decoder->symbols, CATEGORY_SAMPLE, name));
}

static void charge_request(struct decoder *decoder, struct process_memory *memory,
			   struct block *block, u64 id)
{
	struct request_charges *request;

	while (memory->requests && memory->charge_count >= MOST_CHARGES)
		settle_charges(decoder, memory, memory->requests, NULL);
	HASH_FIND(hh, memory->requests, &id, sizeof(id), request);
	if (!request) {
		request = must_allocate(sizeof(*request));
		request->id = id;
		HASH_ADD(hh, memory->requests, id, sizeof(id), request);
	}
	block->charge = must_allocate(sizeof(*block->charge));
	*block->charge = (struct charge){ block->site, block, block->weight + block->withheld,
					  request->charges };
	request->charges = block->charge;
	memory->charge_count++;
}

static struct allocation_site *site_of(struct decoder *decoder, struct process *process,
				       const struct native_sample_record *record)
{
	bool has_native = decoder->record_size > sizeof(record->sample);

	sampled_stacks_decode(decoder, process, &record->sample,
			      has_native ? &record->stack : NULL);

	struct sample sample = { .depth = decoder->sampler->depth, decoder->sampler->frames };

	if (!sample_filter(&sample, decoder->filter, true))
		return NULL;
	for (size_t i = 0; i < sample.depth; i++)
		sample.frames[i].roles = 0;
	return find_site(decoder, process->memory, sample.frames, sample.depth);
}

static void add_block(struct decoder *decoder, struct process *process,
		      const struct native_sample_record *record)
{
	const struct allocation *sent = &record->sample.allocation;
	struct process_memory *memory = process->memory;
	u64 size = MAX(sent->size, 1), weight = MIN(sent->weight, MOST_BLOCK_BYTES);
	u64 at_once = MIN(weight, 2 * MAX(size, decoder->filter->memory_rate));
	bool has_request = sent->request > SERVING_OTHER_WORK && decoder->request_filter;

	if (HASH_COUNT(memory->blocks) >= 2 * MAX_SAMPLED_BLOCKS) {
		decoder->outcome->unfollowed_blocks++;
		return;
	}

	struct allocation_site *site = site_of(decoder, process, record);
	struct block *block = site ? must_allocate(sizeof(*block)) : NULL;

	if (!block)
		return;
	*block = (struct block){ sent->address,	   size, record->sample.record.time, at_once,
				 weight - at_once, site };
	HASH_ADD(hh, memory->blocks, address, sizeof(block->address), block);
	if (block->withheld)
		DL_APPEND(memory->young, block);
	if (has_request)
		charge_request(decoder, memory, block, sent->request);
	change(memory, site, (s64)at_once, has_request ? 0 : weight);
	note_peak(memory, block->time);
	decoder->outcome->allocations++;
}

static void start(struct decoder *decoder, struct process *process, u64 time)
{
	struct sink *sink = decoder->options.sink;
	struct process_memory *memory = process->memory = must_allocate(sizeof(*memory));

	memory->began = memory->written = memory->written_whole = time;
	memory->track = sink->open_track(
		sink, &(struct track_info){ process->info, 0, ALLOCATIONS_TRACK, TRACK_OF_SLICES });
	memory->counter = sink->open_track(
		sink,
		&(struct track_info){ process->info, 0, "live memory (bytes)", TRACK_OF_COUNTER });
}

static void free_all_blocks(struct process_memory *memory)
{
	while (memory->blocks)
		free_block(memory, memory->blocks, 0);
}

static void take_allocation(struct decoder *decoder, struct process *process,
			    const struct record *record)
{
	const struct allocation *sent = &((const struct sample_record *)record)->allocation;
	bool is_new = sent->event == BLOCK_ALLOCATED;
	struct block *block;

	decoder->outcome->unfollowed_blocks += sent->event == BLOCK_UNFOLLOWED;
	decoder->outcome->unhooked_allocators |= sent->event == BLOCKS_INCOMPLETE;
	decoder->outcome->displaced_allocators |= sent->event == BLOCKS_FORGOTTEN;
	if (!process->memory && is_new && process_records(process, KIND_MEMORY))
		start(decoder, process, record->time);

	struct process_memory *memory = process->memory;

	if (!memory || memory->ended)
		return;
	count_withheld(memory, record->time);
	write_if_due(decoder, memory, record->time);
	HASH_FIND(hh, memory->blocks, &sent->address, sizeof(sent->address), block);
	if (block && (is_new || sent->event == BLOCK_FREED))
		free_block(memory, block, is_new ? 0 : sent->size);
	if (is_new && process_records(process, KIND_MEMORY))
		add_block(decoder, process, (const void *)record);
	else if (sent->event == BLOCKS_FORGOTTEN)
		free_all_blocks(memory);
	else if (sent->event == BLOCKS_FINAL)
		memory->ended = record->time;
}

static void poll_processes(struct decoder *decoder)
{
	if (!(decoder->filter->events & KIND_MEMORY))
		return;
	sampled_stacks_sweep(decoder);
	for (struct process *process = decoder->processes; process; process = process->hh.next) {
		if (decoder->is_dumping)
			memory_write_all(decoder, process, decoder->settled);
		else if (process->memory && !process->memory->ended)
			write_if_due(decoder, process->memory, decoder->settled);
	}
}

/* At exec, too, the trace keeps what the last program held. */
static void forget_program(struct decoder *decoder, struct process *process)
{
	struct process_memory *memory = process->memory;

	if (!memory)
		return;
	while (memory->requests)
		settle_charges(decoder, memory, memory->requests, NULL);
	memory_write_all(decoder, process, decoder->settled);
	free_all_blocks(memory);

	struct allocation_site *site = memory->sites;

	HASH_CLEAR(hh, memory->sites);
	while (site) {
		decoder->memory_frames -= site->depth;
		free(TAKE(site, site->hh.next));
	}
	decoder->options.sink->close_track(decoder->options.sink, memory->track);
	decoder->options.sink->close_track(decoder->options.sink, memory->counter);
	free(TAKE_POINTER(process->memory));
}

const struct event_decoder memory_decoder = {
	.records[RECORD_ALLOCATION].known_process = take_allocation,
	.end_request = take_route,
	.poll = poll_processes,
	.forget_program = forget_program,
};
