/*
 * Chooses which blocks to sample, and recognises them when they are freed. This runs inside
 * allocators, on any thread, so it takes no lock and calls nothing of Python's.
 *
 * A thread's bytes are cut into strata, and the block that holds one random byte of each stands for
 * all of it. Each class of size has strata of its own, so a line that churns adds no noise to one
 * that leaks blocks of another size.
 */
#pragma once

#include "allocations.h"
#include "bridge/base/system.h"

#define STRIPE_BITS 7
#define SIZE_CLASSES 64
#define BUCKET_BITS 14
#define BUCKET_SLOTS (MAX_SAMPLED_BLOCKS >> BUCKET_BITS)
#define FILTER_SIZE 32768
#define MOST_MAPPINGS 4096

/* The bridge has no thread-local storage. Threads that share one may rarely miscount a block. */
struct stripe {
	u64 inside; /* the thread that is in an allocator, whose own allocations are part of that */
	s64 left[SIZE_CLASSES]; /* until the next chosen byte */
	struct stratum {
		u64 size, rest; /* the second is from that byte to its end */
		u64 busy_until;
		u32 doublings;
	} strata[SIZE_CLASSES];
	u64 random, reviewed;
};

struct blocks {
	struct stripe stripes[1 << STRIPE_BITS];
	u64 slots[1 << BUCKET_BITS][BUCKET_SLOTS];
	/* These can be unmapped in part. */
	struct sampled_mapping {
		u64 address; /* that it is known by; 0 for none */
		u64 start, end, size;
	} mappings[MOST_MAPPINGS];
	u32 mapping_count;
	bool is_final;
};

/* NULL unless some session wants memory. A fork starts with none sampled. */
extern struct blocks *blocks;
/*
 * How many sampled blocks begin in each 512 bytes, modulo its size. Neighbours are freed together,
 * so few of its lines are ever in the caches.
 */
extern u16 sampled_near[FILTER_SIZE];
/* For Python's small blocks where a GIL guards them, which is quicker to find than a thread's. */
extern struct stripe shared_stripe;
/* Of the table of imports: while this holds that, no other tool has taken our hooks. */
extern struct canary {
	void **slot, *value;
	bool has_failed; /* nothing more is sampled until the last session has ended */
} canary;

/* False if there is no memory. */
bool blocks_start(u32 rate);
void blocks_stop(void);
void blocks_report(enum allocation_event event);

/* For a block that has used up its `left`. */
void blocks_sample(struct blocks *own, struct stripe *stripe, void *block, u64 size,
		   bool is_mapping);
void blocks_release(const void *block);
/* Returns whether any of it was sampled. */
bool blocks_release_range(struct blocks *own, u64 start, u64 size);

INLINE u32 spread(u64 word, u32 bits)
{
	return word * 0x9e3779b97f4a7c15ULL >> (64 - bits);
}

INLINE struct stripe *blocks_stripe(struct blocks *own)
{
	return &own->stripes[spread(thread_pointer(), STRIPE_BITS)];
}

INLINE u32 size_class(u64 size)
{
	return 63 - __builtin_clzll(size | 1);
}

INLINE u16 *blocks_near(const void *block)
{
	return &sampled_near[(u64)block / 512 % FILTER_SIZE];
}

INLINE void blocks_count(struct blocks *own, struct stripe *stripe, void *block, u64 size,
			 bool is_mapping)
{
	if (likely(block) && unlikely((stripe->left[size_class(size)] -= (s64)size) < 0))
		blocks_sample(own, stripe, block, size, is_mapping);
}
