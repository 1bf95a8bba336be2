/* A thread's stack at one tick of the sampler, or at each of a run of ticks that it waited. */
#pragma once

#include "trace/symbols.h"

#define SAMPLE_DEEPEST 768 /* Python and native frames together */

/* The slice of a long step, on the track of a task that is sampled. */
#define TASK_RUNS "running"

struct sample_frame {
	/* A Python call's own symbol if that call is recorded too; else one that is sampled. */
	const struct symbol *symbol;
	u32 line;  /* the current one, or 0 */
	u32 roles; /* for sample_filter(), which keeps the bits that it doesn't know */
};

#define ALLOCATIONS_TRACK "allocations"
#define RESIDENT_MEMORY "resident memory (bytes)"
#define ROUTE_FRAME "request " /* and a route: a label that is a site's outermost frame */

/* What one stack has allocated. All are estimates, in bytes. */
struct site_bytes {
	u64 site;	  /* its number in the capture, from 1 */
	u64 live, before; /* now, and at its last sample */
	u64 allocated;	  /* since then */
};

struct sample {
	u64 time;		   /* of the last tick */
	u32 period, count;	   /* it stands for their product, in nanoseconds */
	const struct symbol *wait; /* NULL on the CPU */
	bool holds_gil;
	bool beside_calls; /* its thread's calls and waits are recorded too */
	size_t depth;
	struct sample_frame *frames; /* outermost first; at least one */
	struct site_bytes memory;    /* if it has a site, it stands for no time */
};

static inline u64 sample_first_tick(const struct sample *sample)
{
	return sample->time - (u64)(sample->count - 1) * sample->period;
}

static inline u64 sample_ticks(const struct sample *sample)
{
	return sample->memory.site ? 0 : sample->count;
}

/* A trigger on resident size fires at `threshold`, and at each tenth more. *next starts at 0. */
static inline bool resident_crosses(u64 *next, u64 threshold, u64 bytes)
{
	if (bytes < threshold - threshold / 10)
		*next = 0;
	if (!threshold || bytes < MAX(threshold, *next))
		return false;
	*next = bytes + bytes / 10;
	return true;
}

/* Whether numbers from a file make sense. */
bool sample_is_sound(u64 time, u64 period, u64 count);

/* Leaves the ticks from `from` and before `to`. Returns whether there are any. */
bool sample_clip(struct sample *sample, u64 from, u64 to);

/*
 * Applies the filter to the frames, by their roles. The time of a frame that goes counts for its
 * caller. Returns false if nothing of the sample is wanted.
 */
bool sample_filter(struct sample *sample, const struct filter *filter, bool keeps_rejected);
