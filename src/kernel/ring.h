/*
 * Reads the BPF ring buffer. libbpf's reader maps all of it twice, which doubles its part of the
 * recorder's resident size, and doesn't return while producers keep up.
 */
#pragma once

#include "portable.h"

struct ring {
	u64 *consumed;	     /* NULL until it is open */
	const u64 *produced; /* the records begin a page after this */
	size_t size;
};

typedef void ring_record_fn(void *context, const void *record, size_t size);

int ring_open(struct ring *ring, int map, size_t size);
void ring_close(struct ring *ring);

struct ring_progress {
	size_t bytes;
	/* It took all there was. A writer that is preempted holds back all records after its own.
	 */
	bool is_empty;
};

/* Stops at a record that is still being written, or past `most` bytes. */
struct ring_progress ring_read(const struct ring *ring, size_t most, ring_record_fn *take,
			       void *context);
