#pragma once

#include <stddef.h>

#define MOST_PARALLEL_THREADS 4

/* How many threads are worth having, the caller's included. */
size_t parallel_threads(void);
/* Calls `job` for each index below `count`, on a few threads, starting them in order. */
void parallel_run(size_t count, void (*job)(void *context, size_t index), void *context);
