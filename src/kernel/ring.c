#include "kernel/ring.h"

#include <linux/bpf.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "samples.h"

/* The kernel maps the start again after the end, so a record that wraps round is in one piece. */
#define LARGEST_RECORD (64 << 10)
/* Every producer reads `consumed`, so each store takes its cache line from them. */
#define BYTES_FOR_A_STORE (8 << 10)

_Static_assert(sizeof(struct native_sample_record) + BPF_RINGBUF_HDR_SZ <= LARGEST_RECORD,
	       "the largest record must be mapped whole");

static size_t mapped_bytes(const struct ring *ring)
{
	return getpagesize() + ring->size + LARGEST_RECORD;
}

int ring_open(struct ring *ring, int map, size_t size)
{
	*ring = (struct ring){ .size = size };

	void *consumed = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, map, 0);

	if (consumed == MAP_FAILED)
		return error_errno();
	ring->consumed = consumed;
	ring->produced = mmap(NULL, mapped_bytes(ring), PROT_READ, MAP_SHARED, map, getpagesize());
	return ring->produced == MAP_FAILED ? error_errno() : 0;
}

void ring_close(struct ring *ring)
{
	if (!ring->consumed)
		return;
	munmap(ring->consumed, getpagesize());
	if (ring->produced != MAP_FAILED)
		munmap((void *)ring->produced, mapped_bytes(ring));
}

struct ring_progress ring_read(const struct ring *ring, size_t most, ring_record_fn *take,
			       void *context)
{
	const u8 *records = (const u8 *)ring->produced + getpagesize();
	u64 start = *ring->consumed, at = start, stored = start, end = start;

	while (at - start < most &&
	       (at < end || at < (end = __atomic_load_n(ring->produced, __ATOMIC_ACQUIRE)))) {
		const u8 *record = records + (at & (ring->size - 1));
		u32 header = __atomic_load_n((const u32 *)record, __ATOMIC_ACQUIRE);
		u32 size = header & ~BPF_RINGBUF_DISCARD_BIT;

		if (header & BPF_RINGBUF_BUSY_BIT)
			break;
		if (header == size)
			take(context, record + BPF_RINGBUF_HDR_SZ, size);
		at += (BPF_RINGBUF_HDR_SZ + size + 7) & ~7U;
		if (at - stored >= BYTES_FOR_A_STORE)
			__atomic_store_n(ring->consumed, stored = at, __ATOMIC_RELEASE);
	}
	if (at != stored)
		__atomic_store_n(ring->consumed, at, __ATOMIC_RELEASE);
	return (struct ring_progress){ at - start, at == end && at - start < most };
}
