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

static inline u64 ticks_to_duration(const struct ticks *ticks, u64 count)
{
	return (u64)((unsigned __int128)count * ticks->rate >> 32);
}

static inline u64 ticks_to_time(const struct ticks *ticks, u64 value)
{
	return value >= ticks->ticks ? ticks->ns + ticks_to_duration(ticks, value - ticks->ticks) :
				       ticks->ns - ticks_to_duration(ticks, ticks->ticks - value);
}
