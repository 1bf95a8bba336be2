/* Converts the bridge's ticks to CLOCK_BOOTTIME. */
#pragma once

#include "portable.h"

struct ticks {
	bool cycle_counter; /* else ticks are that clock's nanoseconds already */
	u64 ticks, ns;	    /* the latest moment that we know on both */
	u64 rate;	    /* nanoseconds a tick, times 2^32; 0 until first measured */
};

void ticks_init(struct ticks *ticks);

/* Measures the rate since the last call. Regular calls keep up with the kernel's corrections. */
void ticks_calibrate(struct ticks *ticks);

static inline s64 ticks_to_span(const struct ticks *ticks, s64 count)
{
	return (s64)((__int128)count * (s64)ticks->rate >> 32);
}

/* Rounded up. */
static inline u64 ticks_in(const struct ticks *ticks, u64 duration)
{
	return (u64)((((unsigned __int128)duration << 32) + ticks->rate - 1) / ticks->rate);
}

static inline u64 ticks_to_time(const struct ticks *ticks, u64 value)
{
	return ticks->ns + ticks_to_span(ticks, (s64)(value - ticks->ticks));
}
