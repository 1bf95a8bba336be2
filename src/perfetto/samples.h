/*
 * Samples have one packet sequence, with interned names, frames and call stacks that are each
 * numbered from 1. It is cleared now and then, which bounds the memory of writer and reader alike.
 *
 * Only a sample on the CPU is a PerfSample. Perfetto gives each the same weight, and a packet for
 * every tick of every idle thread would be most of a file.
 */
#pragma once

#include "perfetto/locations.h"
#include "trace/sample.h"

#define MOST_INTERNED_WORDS (1 << 20) /* names, frames, and the frames of all call stacks */

/* Starts zeroed, but for the first two. */
struct sample_writer {
	u32 sequence;
	struct written_sources *sources;
	struct interned *names, *frames, *callstacks;
	size_t words;
};

/*
 * These write one packet at `out`, and return its end. Call the first until it returns NULL: it
 * sends what the sample needs and the sequence doesn't have yet.
 */
u8 *sample_writer_prepare(struct sample_writer *writer, u8 *out, const struct sample *sample);
u8 *sample_writer_put(struct sample_writer *writer, u8 *out, const struct sample *sample, u32 track,
		      u32 pid, u32 tid);
void sample_writer_clear(struct sample_writer *writer);

/* Starts zeroed. */
struct sample_reader {
	const struct symbol **names;
	struct sample_frame *frames, *stack_frames;
	size_t *stack_ends;
	size_t name_count, frame_count, stack_frame_count, stack_count;
	size_t name_capacity, frame_capacity, stack_frame_capacity, stack_capacity;
};

/* For a packet with PACKET_SAMPLE. False if it is damaged. The count is 0 if it has no sample. */
bool sample_reader_take(struct sample_reader *reader, struct symbols *symbols,
			struct pb_span packet, struct sample *sample);
void sample_reader_clear(struct sample_reader *reader);
