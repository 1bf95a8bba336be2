/* Adds the thread's stack to each block of memory that the bridge has sampled. */
#pragma once

#include "sampler.h"

/* The bridge's probe can be interrupted, so it can't use the sampler of its CPU. */
struct claimed_sampler {
	u64 busy;
	struct sampler sampler;
};

MAP(allocation_samplers, ARRAY, u32, struct claimed_sampler, 1);

INLINE struct claimed_sampler *sampler_claim(void)
{
	for (u32 i = 0; i < SAMPLERS_FOR_A_CPU; i++) {
		struct claimed_sampler *claimed = entry_of(
			&allocation_samplers, bpf_get_smp_processor_id() * SAMPLERS_FOR_A_CPU + i);

		if (claimed && !__sync_lock_test_and_set(&claimed->busy, 1))
			return claimed;
	}
	return NULL;
}

/* A free may use the part of the ring that events leave, since a lost one looks like a leak. */
INLINE bool send_allocation(struct sampler *sampler, struct thread_state *thread, u64 address)
{
	struct sample_record *sample = &sampler->sample;

	if (!sample_prepare(sampler, thread) ||
	    read_user(&sample->allocation, sizeof(sample->allocation), address))
		return false;

	bool is_new = sample->allocation.event == BLOCK_ALLOCATED;

	sample->kept = 0;
	sample->record.type = RECORD_ALLOCATION;
	if (is_new)
		sample_walk(sampler, thread);

	u64 size = is_new && kinds & KIND_NATIVE ? copy_native_stack(sampler) : sample_size(sample);

	sample->record.type = RECORD_ALLOCATION; /* again, after that copy */
	return ring_send(sample, size, is_new ? SEND_EVENTS : SEND_QUIETLY);
}

INLINE void receive_allocation(struct thread_state *thread, u64 address)
{
	struct claimed_sampler *claimed = sampler_claim();

	if (!claimed || !send_allocation(&claimed->sampler, thread, address))
		count(lost_allocations, 1);
	if (claimed)
		__sync_lock_test_and_set(&claimed->busy, 0);
}
