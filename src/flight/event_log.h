/* How an event history is stored. Only event_history.c and history_snapshot.c include this. */
#pragma once

#include <string.h>

#include "flight/event_history.h"

#define CHUNK_BYTES (64 << 10)

/* An event begins with a varint: its time since the track's last slice event, a cut, and a kind. */
enum kind {
	LOG_BEGIN, /* the symbol's index follows */
	LOG_END,
	LOG_END_WITH_ARGUMENTS,
	LOG_LOST,
	LOG_MARK,
	LOG_COUNT,
	LOG_CLOSE,
	LOG_TRACK,		 /* the address of the track that the next events are on */
	LOG_STEP = LOG_LOST + 8, /* only a slice's event has a cut, so others can use those bits */
	LOG_SAMPLE = LOG_MARK + 8,
};

#define STEP_ACT_BITS 3
#define KIND_BITS 3
#define CUT_BITS 2

/* Bytes are only ever added, so another thread can read those that a snapshot has. */
struct chunk {
	struct chunk *next;
	struct event_history_track *first; /* the track of its first event */
	u64 latest;
	u32 references; /* the history's, and one for each snapshot */
	u8 *end;
	u8 bytes[CHUNK_BYTES];
};

static inline void chunk_release(struct chunk *chunk)
{
	if (!--chunk->references)
		free(chunk);
}

struct event_history {
	u64 limit, used, horizon;
	event_history_warning_fn warn;
	void *context;
	struct chunk *oldest, *newest;
	struct event_history_track *tracks, *current;
	const struct symbol **symbols;
	size_t symbol_capacity;
};

struct event {
	struct event_history_track *track;
	enum kind kind;
	enum cut cut;
	u64 delta, time; /* a mark or a count has a time of its own, and no delta */
	const struct symbol *symbol;
	struct loss loss;
	const char *name;
	enum category category;
	enum flow_step flow_step;
	u64 flow;
	struct arguments arguments;
	double value;
	struct step step;
	struct sample sample; /* without its frames, which are still encoded */
	const u8 *frames;
};

static inline const u8 *log_read_varint(const u8 *in, u64 *value)
{
	*value = 0;
	for (u32 shift = 0;; shift += 7) {
		*value |= (u64)(*in & 0x7f) << shift;
		if (*in++ < 0x80)
			return in;
	}
}

static inline const u8 *log_read_bytes(const u8 *in, void *to, size_t size)
{
	memcpy(to, in, size);
	return in + size;
}

static inline const u8 *log_read_arguments(const u8 *in, struct arguments *arguments)
{
	u64 size;

	in = log_read_varint(in, &size);
	*arguments = (struct arguments){ (u8 *)in, size };
	return in + size;
}

/* `frames` may be NULL to skip them. */
static inline const u8 *log_read_frames(const struct symbol *const *symbols, const u8 *in,
					size_t depth, struct sample_frame *frames)
{
	for (size_t i = 0; i < depth; i++) {
		u64 index, line;

		in = log_read_varint(log_read_varint(in, &index), &line);
		if (frames)
			frames[i] = (struct sample_frame){ symbols[index], line };
	}
	return in;
}

/* On entry `event` holds the previous event, whose track carries over. */
INLINE const u8 *log_read_event(const struct symbol *const *symbols, const u8 *in,
				struct event *event)
{
	u64 word;

	in = log_read_varint(in, &word);
	if (word == LOG_TRACK)
		in = log_read_varint(log_read_bytes(in, &event->track, sizeof(void *)), &word);
	event->kind = word == LOG_STEP || word == LOG_SAMPLE ? word : word & ((1 << KIND_BITS) - 1);
	event->cut = word >> KIND_BITS & CUT_BOTH;
	event->delta = word >> (KIND_BITS + CUT_BITS);
	event->arguments = NO_ARGUMENTS;
	switch (event->kind) {
	case LOG_BEGIN:
		in = log_read_varint(in, &word);
		event->symbol = symbols[word];
		return in;
	case LOG_END_WITH_ARGUMENTS:
		event->kind = LOG_END;
		return log_read_arguments(in, &event->arguments);
	case LOG_STEP:
		in = log_read_varint(in, &word);
		event->step =
			(struct step){ word & ((1 << STEP_ACT_BITS) - 1), word >> STEP_ACT_BITS };
		return event->step.act < STEP_JOINS ? in : log_read_varint(in, &event->step.time);
	case LOG_SAMPLE:
		event->frames = log_read_bytes(in, &event->sample, sizeof(event->sample));
		return log_read_frames(symbols, event->frames, event->sample.depth, NULL);
	case LOG_LOST:
		return log_read_bytes(in, &event->loss, sizeof(event->loss));
	case LOG_MARK:
		event->category = *in++;
		event->flow_step = *in++;
		in = log_read_varint(in, &event->flow);
		event->name = (const char *)log_read_arguments(log_read_varint(in, &event->time),
							       &event->arguments);
		return (const u8 *)event->name + strlen(event->name) + 1;
	case LOG_COUNT:
		return log_read_bytes(log_read_varint(in, &event->time), &event->value,
				      sizeof(double));
	default:
		return in;
	}
}
