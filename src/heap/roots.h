/* Where an interpreter keeps its objects. These are found by value, since their offsets move. */
#pragma once

#include "heap/heap.h"

#define LINK_FLAGS 3ULL /* the collector keeps some in the low bits of its links */

/* sys.modules, or 0. */
u64 roots_find_modules(struct reader reader, u64 interpreter);
/* Adds the heads of the circular lists that begin in so many bytes. */
void roots_find_lists(struct reader reader, u64 start, size_t size, struct addresses *heads);

/* As far as the lists of the collector and of asyncio lie into each of these. */
#define INTERPRETER_SEARCH_BYTES (16 << 10)
#define THREAD_SEARCH_BYTES 1536
