#include "bridge/memory/blocks.h"

#include "bridge/record/threads.h"

/* A class that is sampled more often than this, after a burst, gets strata twice as large. */
#define SAMPLE_PERIOD_NS 2000000
#define BURST_NS 1000000000ULL
#define MOST_DOUBLINGS 8

struct blocks *blocks;
struct canary canary;
u16 sampled_near[FILTER_SIZE];
struct stripe shared_stripe;

/* A hook may still be using it, so it is never unmapped. */
static struct blocks *mapped;
static u64 bytes_a_sample;

bool blocks_start(u32 rate)
{
	if (!mapped)
		mapped = map_memory(sizeof(*mapped), MEMORY_WIPED_ON_FORK);
	for (u32 i = 0; !blocks && i < FILTER_SIZE; i++)
		sampled_near[i] = 0;
	if (!blocks)
		shared_stripe = (struct stripe){ 0 };
	bytes_a_sample = MAX(rate, LEAST_MEMORY_RATE);
	__atomic_store_n(&blocks, mapped, __ATOMIC_RELEASE);
	return mapped;
}

void blocks_stop(void)
{
	if (__atomic_exchange_n(&blocks, NULL, __ATOMIC_SEQ_CST))
		zero_memory(mapped, sizeof(*mapped));
}

static void send(struct allocation allocation)
{
	struct session *session;
	bool is_wanted = false;

	KEEP_FRAME_POINTER;
	FOR_EACH_SESSION(session, __atomic_load_n(&active_ports, __ATOMIC_ACQUIRE)) {
		if (!(session->offer->filter.events & KIND_MEMORY) || !session_is_live(session))
			continue;
		is_wanted = true;
		if (allocation.event != BLOCK_ALLOCATED || session->asleep != SLEEP_STOPPED)
			session->send(MESSAGE_ALLOCATION, (u64)&allocation);
	}
	/* The tracer has died, or this is a fork that it doesn't want. No call may come to say so.
	 */
	if (!is_wanted && !process->lock_owner)
		blocks_stop();
}

void blocks_report(enum allocation_event event)
{
	send((struct allocation){ .event = event });
}

/* What a program leaked is freed as the interpreter ends, and would then be missed. */
static bool is_final(struct blocks *own)
{
	if (!own->is_final && python.runtime_finalizing && bridge_setup.runtime &&
	    FIELD(bridge_setup.runtime, python.runtime_finalizing)) {
		own->is_final = true;
		blocks_report(BLOCKS_FINAL);
	}
	return own->is_final;
}

static u64 next_random(struct stripe *stripe, u64 now)
{
	return stripe->random = hash_mix(stripe->random, now);
}

static void adapt(struct stratum *stratum, u64 now)
{
	stratum->busy_until = MAX(stratum->busy_until, now) + SAMPLE_PERIOD_NS;
	if (stratum->busy_until > now + BURST_NS && stratum->doublings < MOST_DOUBLINGS) {
		stratum->doublings++;
		stratum->busy_until -= BURST_NS / 16;
	} else if (stratum->busy_until < now + BURST_NS / 2 && stratum->doublings) {
		stratum->doublings--;
	}
}

/* A class that has gone quiet would wait long for the chosen byte of a large stratum. */
static void restart_quiet_classes(struct stripe *stripe, u64 now)
{
	stripe->reviewed = now;
	for (u32 i = 0; i < SIZE_CLASSES; i++) {
		if (stripe->left[i] > 0 && stripe->strata[i].size > bytes_a_sample &&
		    stripe->strata[i].busy_until < now) {
			stripe->strata[i] = (struct stratum){ 0 };
			stripe->left[i] = 0;
		}
	}
}

/* A block as large as a stratum stands for itself. Returns 0 if the class has only now begun. */
static u64 take_weight(struct stripe *stripe, u64 size)
{
	u32 class = size_class(size);
	struct stratum stratum = stripe->strata[class];
	s64 left = MAX(stripe->left[class], -(s64)size);
	u64 now = read_kernel_clock(), weight = 0;

	adapt(&stratum, now);

	u64 next = bytes_a_sample << stratum.doublings;
	bool is_exact = 1ULL << class >= next;

	for (weight = is_exact && !stratum.size ? size : 0; left < 0 && !(is_exact && weight);) {
		u64 offset = next_random(stripe, now) % next;

		weight += stratum.size;
		left += (s64)(stratum.rest + offset);
		stratum.size = next;
		stratum.rest = next - offset;
	}
	if (is_exact) {
		weight = MAX(weight, size);
		stratum.size = stratum.rest = left = 0;
	}
	stripe->strata[class] = stratum;
	stripe->left[class] = left;
	if (now > stripe->reviewed + BURST_NS)
		restart_quiet_classes(stripe, now);
	return weight;
}

static bool claim(u64 *slot, u64 from, u64 to)
{
	return *slot == from && __atomic_compare_exchange_n(slot, &from, to, false,
							    __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

static bool add_block(struct blocks *own, u64 address)
{
	u32 bucket = spread(address, BUCKET_BITS);

	for (u32 i = 0; i < BUCKET_SLOTS; i++) {
		if (claim(&own->slots[bucket][i], 0, address)) {
			__atomic_add_fetch(blocks_near((void *)address), 1, __ATOMIC_SEQ_CST);
			return true;
		}
	}
	return false;
}

static bool add_mapping(struct blocks *own, u64 address, u64 size)
{
	for (u32 i = 0; i < MOST_MAPPINGS; i++) {
		struct sampled_mapping *mapping = &own->mappings[i];

		if (!claim(&mapping->address, 0, address))
			continue;
		mapping->start = address;
		mapping->size = size;
		__atomic_store_n(&mapping->end, address + size, __ATOMIC_RELEASE);
		for (u32 count = own->mapping_count;
		     count <= i &&
		     !__atomic_compare_exchange_n(&own->mapping_count, &count, i + 1, false,
						  __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);)
			;
		return true;
	}
	return false;
}

static void check_canary(void)
{
	void **slot = canary.slot;

	if (slot && *slot != canary.value &&
	    __atomic_exchange_n(&canary.slot, NULL, __ATOMIC_SEQ_CST)) {
		canary.has_failed = true;
		blocks_report(BLOCKS_FORGOTTEN);
		blocks_stop();
	}
}

void blocks_sample(struct blocks *own, struct stripe *stripe, void *block, u64 size,
		   bool is_mapping)
{
	struct allocation allocation = { (u64)block, size, take_weight(stripe, size) };
	const struct thread *thread = api.pthread_getspecific(thread_key);

	KEEP_FRAME_POINTER;
	check_canary();
	if (!allocation.weight || !blocks || is_final(own))
		return;
	allocation.request = thread ? thread->serving : 0;
	if (!(is_mapping ? add_mapping(own, (u64)block, size) : add_block(own, (u64)block)))
		allocation.event = BLOCK_UNFOLLOWED;
	send(allocation);
	KEEP_FRAME_POINTER;
}

void blocks_release(const void *block)
{
	struct blocks *own = blocks;
	u32 bucket = spread((u64)block, BUCKET_BITS);

	for (u32 i = 0; own && block && i < BUCKET_SLOTS; i++) {
		if (!claim(&own->slots[bucket][i], (u64)block, 0))
			continue;
		__atomic_sub_fetch(blocks_near(block), 1, __ATOMIC_SEQ_CST);
		if (!is_final(own))
			send((struct allocation){ (u64)block, .event = BLOCK_FREED });
	}
}

bool blocks_release_range(struct blocks *own, u64 start, u64 size)
{
	bool found = false;

	for (u32 i = 0; i < own->mapping_count; i++) {
		struct sampled_mapping *mapping = &own->mappings[i];
		u64 end = __atomic_load_n(&mapping->end, __ATOMIC_ACQUIRE);
		u64 from = MAX(start, mapping->start), to = MIN(start + size, end);

		if (from >= to)
			continue;

		struct allocation left = { mapping->address,
					   mapping->size - MIN(mapping->size, to - from),
					   .event = BLOCK_FREED };

		/* After a hole in its middle, only how much is left is known. */
		mapping->size = left.size;
		mapping->start = from == mapping->start ? to : mapping->start;
		mapping->end = !left.size ? 0 : to == end ? from : end;
		if (!left.size)
			__atomic_store_n(&mapping->address, 0, __ATOMIC_RELEASE);
		if (!is_final(own))
			send(left);
		found = true;
	}
	return found;
}
