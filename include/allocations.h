/* What the bridge says of the blocks of memory that it samples. */
#pragma once

#include "portable.h"

#define DEFAULT_MEMORY_RATE (512U << 10)
#define LEAST_MEMORY_RATE 1024U
#define MOST_MEMORY_RATE (1U << 30)
#define MAX_SAMPLED_BLOCKS (1 << 17) /* in one process */
#define SAMPLERS_FOR_A_CPU 4	     /* in BPF, for threads that are preempted while they use one */

enum allocation_event {
	BLOCK_ALLOCATED,
	BLOCK_FREED,	   /* but for `size` bytes of it */
	BLOCK_UNFOLLOWED,  /* there was no room for it */
	BLOCKS_FINAL,	   /* the interpreter is ending, and what it frees from now on isn't told */
	BLOCKS_INCOMPLETE, /* some allocators can't be hooked */
	BLOCKS_FORGOTTEN,  /* another tool has taken the hooks, so frees may have been missed */
};

struct allocation {
	u64 address, size;
	u64 weight;  /* the bytes that it stands for */
	u64 request; /* the id of the one that its thread served, or 0 */
	u64 event;   /* an enum allocation_event */
};
