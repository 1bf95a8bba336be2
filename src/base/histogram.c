#include "base/histogram.h"

#include <string.h>

#include "base/memory.h"

#define ALL_BUCKETS (HISTOGRAM_OCTAVES * HISTOGRAM_BUCKETS)

static u32 *bucket_at(const struct histogram *histogram, u32 index)
{
	u32 *buckets = histogram->octaves[index / HISTOGRAM_BUCKETS];

	return buckets ? &buckets[index % HISTOGRAM_BUCKETS] : NULL;
}

static void put(struct histogram *histogram, u64 value)
{
	u32 octave = histogram_octave(value), **buckets = &histogram->octaves[octave];

	if (!*buckets)
		*buckets = must_allocate(HISTOGRAM_BUCKETS * sizeof(u32));

	u32 *bucket = *buckets + histogram_bucket(value, octave);

	/* When a bucket is full, halve them all, which keeps the percentiles. */
	for (u32 i = *bucket == ~0U ? ALL_BUCKETS : 0; i--;) {
		if (bucket_at(histogram, i))
			*bucket_at(histogram, i) /= 2;
	}
	++*bucket;
}

void histogram_add_slowly(struct histogram *histogram, u64 value)
{
	if (histogram->count < HISTOGRAM_EXACT) {
		histogram->first[histogram->count] = value;
		return;
	}
	if (!histogram->octaves) {
		histogram->octaves = must_allocate(HISTOGRAM_OCTAVES * sizeof(u32 *));
		for (u32 i = 0; i < HISTOGRAM_EXACT; i++)
			put(histogram, histogram->first[i]);
	}
	put(histogram, value);
}

static u64 rank_among(u64 count, u32 percent)
{
	return (count * percent + 99) / 100;
}

static int compare_values(const void *a, const void *b)
{
	return COMPARE(*(const u64 *)a, *(const u64 *)b);
}

static u64 exact_percentile(const struct histogram *histogram, u32 percent)
{
	u64 values[HISTOGRAM_EXACT];

	memcpy(values, histogram->first, sizeof(values));
	qsort(values, histogram->count, sizeof(u64), compare_values);
	return histogram->count ? values[rank_among(histogram->count, percent) - 1] : 0;
}

static u64 middle_at(u32 index)
{
	if (index < HISTOGRAM_BUCKETS)
		return index;

	u64 width = 1ULL << (index / HISTOGRAM_BUCKETS - 1);

	return (HISTOGRAM_BUCKETS + index % HISTOGRAM_BUCKETS) * width + width / 2;
}

static u64 middle_of(const struct histogram *histogram, u32 index)
{
	return MIN(middle_at(index), histogram->max);
}

u64 histogram_middle(u64 value)
{
	u32 octave = histogram_octave(value);

	return middle_at(octave * HISTOGRAM_BUCKETS + histogram_bucket(value, octave));
}

u32 histogram_next(const struct histogram *histogram, u32 *at, u64 *value)
{
	if (!histogram->octaves) {
		*value = *at < histogram->count ? histogram->first[*at] : 0;
		return (*at)++ < histogram->count;
	}
	for (; *at < ALL_BUCKETS; ++*at) {
		if (bucket_at(histogram, *at) && *bucket_at(histogram, *at)) {
			*value = middle_of(histogram, *at);
			return *bucket_at(histogram, (*at)++);
		}
	}
	return 0;
}

void histogram_add_many(struct histogram *histogram, u64 value, u32 count)
{
	for (u32 alone = 0; count && alone <= HISTOGRAM_EXACT; alone++, count--)
		histogram_add(histogram, value);
	if (!count)
		return;

	u32 octave = histogram_octave(value);
	u32 *bucket = &histogram->octaves[octave][histogram_bucket(value, octave)];

	*bucket += MIN(count, ~0U - *bucket);
	histogram->count += count;
}

u64 histogram_percentile(const struct histogram *histogram, u32 percent)
{
	u64 count = 0, seen = 0;
	u32 index = 0;

	if (!histogram->octaves)
		return exact_percentile(histogram, percent);
	for (u32 i = 0; i < ALL_BUCKETS; i++)
		count += bucket_at(histogram, i) ? *bucket_at(histogram, i) : 0;
	while ((seen += bucket_at(histogram, index) ? *bucket_at(histogram, index) : 0) <
	       rank_among(count, percent))
		index++;
	return middle_of(histogram, index);
}

void histogram_clear(struct histogram *histogram)
{
	for (u32 i = 0; histogram->octaves && i < HISTOGRAM_OCTAVES; i++)
		free(histogram->octaves[i]);
	free(histogram->octaves);
	*histogram = (struct histogram){ 0 };
}
