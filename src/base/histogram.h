/* Durations, to within 1%: 64 buckets for each power of two, made as they are needed. */
#pragma once

#include "portable.h"

#define HISTOGRAM_BUCKETS 64
#define HISTOGRAM_OCTAVES 59
#define HISTOGRAM_EXACT 6

struct histogram {
	u64 count, max;
	u64 first[HISTOGRAM_EXACT]; /* the first values; most functions need no buckets */
	u32 **octaves;
};

void histogram_add_slowly(struct histogram *histogram, u64 value);
/* Uses the nearest-rank method. */
u64 histogram_percentile(const struct histogram *histogram, u32 percent);
/* For saving one. *at starts at 0. Returns how many had about that value, or 0 after the last. */
u32 histogram_next(const struct histogram *histogram, u32 *at, u64 *value);
/* The middle of the bucket that the value falls in. */
u64 histogram_middle(u64 value);
void histogram_add_many(struct histogram *histogram, u64 value, u32 count);
void histogram_clear(struct histogram *histogram);

/* Octave 0 has the values below 64, and octave N those from 64 << (N - 1). */
INLINE u32 histogram_octave(u64 value)
{
	return HISTOGRAM_OCTAVES - 1 - __builtin_clzll(value | (HISTOGRAM_BUCKETS - 1));
}

INLINE u32 histogram_bucket(u64 value, u32 octave)
{
	return (value >> (octave - !!octave)) % HISTOGRAM_BUCKETS;
}

INLINE void histogram_add(struct histogram *histogram, u64 value)
{
	u32 octave = histogram_octave(value), bucket = histogram_bucket(value, octave);
	u32 *buckets = histogram->octaves ? histogram->octaves[octave] : NULL;

	if (__builtin_expect(buckets && buckets[bucket] != ~0U, 1))
		buckets[bucket]++;
	else
		histogram_add_slowly(histogram, value);
	histogram->count++;
	histogram->max = MAX(histogram->max, value);
}
