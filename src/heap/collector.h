/* Finds objects of some types in the garbage collector's lists. Free-threaded builds have none. */
#pragma once

#include "heap/heap.h"

#define TYPE_VERDICTS 1024
#define RESUME_NODES 16

struct collector {
	const char *types[2]; /* that are wanted, with their subclasses. Either may be NULL */
	struct addresses heads;
	struct addresses tails; /* of those lists, when they were last read */
	struct collector_place {
		u64 head, nodes[RESUME_NODES]; /* where searches of it stopped, the latest first */
	} stopped_at;			       /* where the next search goes on, or zeros */
	bool is_unfinished;	     /* the searches so far have left out part of an old list */
	u64 verdicts[TYPE_VERDICTS]; /* types; the lowest bit is set in a wanted one */
};

/*
 * These two add to `found`, maybe twice. The first goes on from `stopped_at`, and returns whether
 * it got through the remaining lists.
 */
bool collector_find_all(struct collector *collector, struct reader reader, u64 runtime,
			u64 interpreter, u64 deadline, struct addresses *found);
/* Among the objects that were made lately. Only after collector_find_all(). */
void collector_find_new(struct collector *collector, struct reader reader, struct addresses *found);

/* False once the object has been freed, unless another has its place. */
bool collector_tracks(struct reader reader, u64 object);

static inline void collector_clear(struct collector *collector)
{
	addresses_clear(&collector->heads);
	addresses_clear(&collector->tails);
}
