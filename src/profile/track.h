/* A profile's state for one track, and what the files that add its calls up share. */
#pragma once

#include "profile/rows.h"

struct track {
	struct frame *frames; /* the first stands for the thread */
	size_t depth, capacity;
	u64 time;
	struct row *row; /* of its thread or process */
	struct track_info info;
	u32 pid, tid;
	bool lacks_waits, is_resident_size;
	struct memory_process *memory;
	struct step step;
	struct whole_call **suspended; /* by slot */
	size_t slot_capacity;
	struct track *next, *prev;
};

INLINE struct tree_node *node_at(const struct profile *profile, u32 index)
{
	return profile->options.tree && index != TREE_NO_NODE ? &profile->tree.nodes[index] : NULL;
}

/* Time on the CPU is what the waits leave, and other tools record none. */
INLINE bool is_cpu_unknown(const struct track *track, const struct symbol *symbol)
{
	return track->lacks_waits || symbol->category == CATEGORY_FOREIGN;
}

/* A recursive call adds no total time, because the outermost call includes it. */
INLINE void discount_recursion(struct times *times, struct row *row)
{
	if (--row->active)
		times->outermost_calls = times->total = times->cpu = 0;
}

/* slowest.c */
/* The innermost call and its callers, for a call that may be among the slowest. */
void slowest_copy_stack(const struct track *track, size_t depth, struct slow_call *call);
/* Takes over the call's stack. */
void slowest_keep(struct profile *profile, const struct track *track, struct slow_call call);

/* whole_calls.c */
void whole_calls_take_step(struct sink *sink, struct track *track, struct step step);
void whole_calls_resume(struct profile *profile, struct track *track, struct frame *frame);
void whole_calls_end_step(struct profile *profile, struct track *track, struct frame *frame,
			  struct times times, enum cut cut);
/* What a call would add to its row if it ended now, in a step that has run so long. */
struct times whole_calls_so_far(const struct track *track, const struct whole_call *call,
				struct times step, u64 running, u64 now);
void whole_calls_visit_suspended(const struct track *track, u64 now, profile_visit_fn *add,
				 void *context);
