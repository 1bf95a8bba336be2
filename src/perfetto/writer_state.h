/* What the parts of the trace's writer share. */
#pragma once

#include "base/protobuf.h"
#include "perfetto/bundle_writer.h"
#include "perfetto/samples.h"
#include "perfetto/step_numbers.h"

#define SHORT_DELTA_BYTES 3
#define PREFIXES 8192
#define PREFIX_STRIDE 1571 /* spreads one function over different slots for each track */

enum prefix_kind {
	PREFIX_PLAIN,
	PREFIX_STEP, /* and one after it for each further code */
	PREFIX_KINDS = PREFIX_STEP + STEP_LISTED + 1,
};

/* The bytes of a begin or end without arguments, up to its time, cached for the next such event. */
struct prefix {
	u32 sequence, index, size;	/* the index counts a symbol's kinds of prefix */
	u64 offsets[SHORT_DELTA_BYTES]; /* of its latest copies in the stream, by the time's size */
	u8 bytes[40];
};

struct track {
	u64 time; /* of the last event, or 0 if the sequence hasn't started */
	u32 sequence;
	bool unsequenced; /* it has too few events to be worth a sequence of its own */
	u8 *interned;	  /* a bit for each symbol */
	size_t interned_size;
	u64 process; /* a thread's, by serial */
	u32 pid, tid;
	u64 thread_uuid; /* of the thread that it is drawn beside */
	struct prefix ends[PREFIX_STEP + 1];
	/* A field for the packet of its next begin or end, or 0. */
	u32 step_field;
	u64 step_value;
	u32 step_number;
	struct step_numbers numbers;
	u32 *number_of; /* by slot */
	size_t slot_capacity;
	struct track *next, *prev;
};

struct writer {
	struct sink sink;
	u32 sequences;
	u64 buffered_calls, buffered_samples;
	struct track *threads;
	struct written_sources sources;
	struct sample_writer samples;
	u64 latest_begin; /* its offset in the stream */
	struct bundle_writer file;
	struct prefix prefixes[PREFIXES];
};

static inline struct writer *writer_of(struct sink *sink)
{
	return (struct writer *)sink;
}

static inline int writer_flush(struct sink *sink)
{
	struct writer *w = writer_of(sink);

	w->file.least_time = sink->totals.previous_start + 1;

	int result = bundle_writer_flush(&w->file);

	sink->totals.start = w->file.header_time;
	sink->totals.bytes = w->file.written;
	sink->totals.calls += result ? 0 : w->buffered_calls;
	sink->totals.samples += result ? 0 : w->buffered_samples;
	w->buffered_calls = w->buffered_samples = sink->totals.buffered = 0;
	return result;
}

INLINE void move_end(struct writer *w, u8 *end)
{
	w->file.end = end;
	w->sink.totals.buffered = end - w->file.packets;
	if (w->sink.totals.buffered >= BUNDLE_BYTES)
		writer_flush(&w->sink);
}

static inline void commit(struct writer *w, u8 *packet, u8 *end)
{
	move_end(w, pb_close(packet, end));
}

/* Processes have odd uuids, their tracks even ones. */
static inline u64 track_uuid(const struct track *track)
{
	return 2ULL * track->sequence;
}

/* track_descriptors.c */
struct track *writer_open_track(struct sink *sink, const struct track_info *info);
void writer_describe_track(struct sink *sink, struct track *track, const struct track_info *info);
void writer_close_track(struct sink *sink, struct track *track);
