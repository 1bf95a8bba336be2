/* Settings and maps. include/records.h describes the values. */
#pragma once

#include "bridge.h"
#include "samples.h"

/* Fixed before loading, so that the verifier drops what a capture doesn't use. */
const volatile u32 max_depth = FILTER_NO_DEPTH;
const volatile bool filtering; /* else a return needn't be looked up */
const volatile bool filters_calls;
const volatile struct call_filter_rules call_filter_rules;
const volatile bool limits_overhead; /* by --max-overhead */
const volatile u64 hash_seed;
const volatile u32 scope; /* an enum scope */
const volatile bool follow_forks;
const volatile u32 ip_register; /* its offset in struct pt_regs */
const volatile s32 mmap_call;	/* its number */
const volatile u32 ring_bytes;
const volatile u32 kinds; /* of event */
const volatile struct syscalls syscalls;
const volatile bool holds;	  /* processes, at exec and as they map an interpreter */
const volatile u64 sample_period; /* 0 if no process will be sampled */
const volatile u32 sp_register;

struct filter filter;
bool ended;	/* the recording is over, though probes may still be armed */
bool greenlets; /* some process on native probes has loaded greenlet */
u64 tracer_namespace, tracer_root;
u32 tracer_level;
u32 last_function_id;
u64 matched_rules;
u64 memory_barrier; /* BPF has none but an exchange */

#define MAP(name, kind, key_type, value_type, entries) \
	struct {                                       \
		__uint(type, BPF_MAP_TYPE_##kind);     \
		__uint(max_entries, entries);          \
		__type(key, key_type);                 \
		__type(value, value_type);             \
	} name SEC(".maps")

#define RING(name, bytes)                           \
	struct {                                    \
		__uint(type, BPF_MAP_TYPE_RINGBUF); \
		__uint(max_entries, bytes);         \
	} name SEC(".maps")

MAP(processes, HASH, u32, struct process_state, MAX_PROCESSES);
MAP(threads, HASH, u32, struct thread_state, MAX_THREADS);
/* A bit for each tid, set for all that are in `threads`: a test that is cheaper than its lookup. */
#define MOST_TIDS (1 << 22)
MAP(thread_bits, ARRAY, u32, u64, MOST_TIDS / 64);
/* For native threads, by their ids as the tracer sees them. Too large to allocate beforehand. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_THREADS);
	__type(key, u32);
	__type(value, struct call_filter);
} call_filters SEC(".maps");
/* For sampled threads, likewise. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_THREADS);
	__type(key, u32);
	__type(value, struct sample_record);
} last_stacks SEC(".maps");
MAP(images, LRU_HASH, u64, struct image, MAX_PROCESSES);
/* The helper's enum file_verdict on each program or library that was held. */
MAP(known_files, LRU_HASH, struct file_key, u32, 4096);
/* From a function's hashes to its verdict and its number. What is evicted is worked out again. */
MAP(functions, LRU_HASH, u64, u32, 131072);
MAP(sites, ARRAY, u32, struct site, MAX_SITES);
MAP(counters, PERCPU_ARRAY, u32, struct counters, 1);

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct shared);
} shared SEC(".maps");

RING(ring, DEFAULT_RING_BYTES);
RING(attach_requests, 256 << 10);

/* Linux 6.1 takes a key from the stack, but not from what a global function was passed. */
INLINE void *entry_of(void *map, u32 key)
{
	return bpf_map_lookup_elem(map, &key);
}

INLINE struct image *image_of(const struct thread_state *thread)
{
	u64 key = thread->exec_time;

	return bpf_map_lookup_elem(&images, &key);
}

INLINE bool is_sampled(const struct process_state *process)
{
	return sample_period && process &&
	       (process->source == SOURCE_SAMPLE || (process->source && kinds & KIND_SAMPLES));
}

INLINE void *only_entry(void *map)
{
	return entry_of(map, 0);
}

/* Atomic, because uprobe programs can be preempted. */
#define count(field, amount)                                          \
	do {                                                          \
		struct counters *totals = only_entry(&counters);      \
		if (totals)                                           \
			__sync_fetch_and_add(&totals->field, amount); \
	} while (0)
