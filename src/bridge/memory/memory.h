/* Hooks the process's allocators while some session wants memory. All of these need the GIL. */
#pragma once

#include "bridge/memory/blocks.h"

/* memory.c: after an import, and after sessions have started, woken or ended. */
void memory_adjust(void);
/* For a moment at which C code may have loaded a library. */
void memory_catch_up(void);

/* While a thread tries an allocator, this shows which of our hooks it reaches. */
extern struct probe {
	u64 thread, raw_size;
	bool reached_calloc;
} probe;

/* python_allocators.c */

void python_allocators_hook(void);
void python_allocators_unhook(void);

/* c_allocators.c */

/* Again, for libraries that have been loaded since. This and the last let other threads run. */
void c_allocators_hook(void);
bool c_allocators_are_behind(void);
void c_allocators_unhook(void);

/*
 * The body of a hook. Python's allocators call each other and malloc(), and only the outermost
 * counts. A block that has the address of a sampled one shows that its free was missed.
 */
#define ALLOCATE(call, size, is_mapping)                                                      \
	({                                                                                    \
		struct blocks *own = blocks;                                                  \
		struct stripe *stripe = own ? blocks_stripe(own) : NULL;                      \
		if (unlikely(!own || stripe->inside == thread_pointer()))                     \
			return call;                                                          \
		KEEP_FRAME_POINTER;                                                           \
		stripe->inside = thread_pointer();                                            \
		void *block = call;                                                           \
		stripe->inside = 0;                                                           \
		before_free(block);                                                           \
		blocks_count(own, stripe, (is_mapping) && block == (void *)-1 ? NULL : block, \
			     size, is_mapping);                                               \
		block;                                                                        \
	})

/* Before the real call, since another thread may get the address straight after. */
INLINE void before_free(void *block)
{
	if (unlikely(*blocks_near(block)))
		blocks_release(block);
}
