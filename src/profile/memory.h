/* The sites that allocate in a trace, what each held over time, and the tree of their stacks. */
#pragma once

#include <uthash.h>

#include "profile/tree.h"
#include "trace/sample.h"

/* At the end of the trace; at their process's peak; and in all. */
enum memory_column {
	MEMORY_LIVE,
	MEMORY_PEAK,
	MEMORY_ALLOCATED,
	MEMORY_COLUMNS,
};

extern const char *const memory_column_names[MEMORY_COLUMNS];

struct timed_bytes {
	struct bytes_at {
		u64 time, bytes;
	} * entries;
	size_t count, capacity;
};

struct memory_process {
	u64 serial;
	u32 pid;
	char *name;
	u64 first, last; /* times */
	u64 initial, live, most, peak_time;
	struct timed_bytes resident;
	UT_hash_handle hh;
};

struct memory_site {
	struct site_key {
		struct memory_process *process;
		u64 number;
	} key;
	u64 initial; /* live before its first sample here */
	u64 bytes[MEMORY_COLUMNS];
	struct timed_bytes live;
	UT_hash_handle hh;
	size_t depth;
	struct sample_frame frames[];
};

struct memory_profile {
	struct memory_process *processes;
	struct memory_site *sites;
	/* From memory_finish(). The tree's `total` is one column, and `of_nodes` has them all. */
	u64 bytes[MEMORY_COLUMNS];
	struct tree tree;
	u64 (*of_nodes)[MEMORY_COLUMNS];
};

/* Also renames it. */
struct memory_process *memory_find_process(struct memory_profile *memory,
					   const struct process_info *info);
void memory_take_resident(struct memory_process *process, u64 time, double bytes);
void memory_take_sample(struct memory_profile *memory, struct memory_process *process,
			const struct sample *sample);
void memory_finish(struct memory_profile *memory, enum tree_order order, enum memory_column column);
void memory_clear(struct memory_profile *memory);

u64 memory_site_live_at(const struct memory_site *site, u64 time);
/* Over the processes whose resident size is known. False if there are none. */
bool memory_growth(const struct memory_profile *memory, s64 *resident, s64 *live);
