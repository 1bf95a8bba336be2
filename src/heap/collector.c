#include "heap/collector.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/system.h"
#include "heap/roots.h"

#define GC_HEADER 16
#define FINALIZED_FLAG 1ULL
#define LISTS 4 /* three generations, and what gc.freeze() has set aside */
/* These change as they are read, and what stays in them is soon moved to an older one. */
#define YOUNG_LISTS 2
#define LIST_ATTEMPTS 3
#define HEADS_BYTES 96
#define OLD_COLLECTOR_BYTES 1024 /* where its lists lie before 3.13 */
/* A new object goes at the end of a list, which is moved to the end of another at 2,000. */
#define NEW_OBJECTS 2500

struct node {
	u64 next, previous, references, type;
};

static bool visit(struct collector *collector, struct reader reader, u64 address, struct node *node,
		  struct addresses *found)
{
	if (!read_memory(reader, node, sizeof(*node), address))
		return false;

	u64 *verdict = &collector->verdicts[hash_mix(0, node->type) % TYPE_VERDICTS];

	if ((*verdict & ~1ULL) != node->type) {
		*verdict = node->type;
		for (size_t i = 0; i < ARRAY_SIZE(collector->types); i++)
			*verdict |= collector->types[i] &&
				    heap_base(reader, address + GC_HEADER, collector->types[i]);
	}
	if (*verdict & 1)
		addresses_add(found, address + GC_HEADER);
	return true;
}

static bool is_head(const struct collector *collector, u64 address)
{
	for (size_t i = 0; i < collector->heads.count; i++) {
		if (collector->heads.entries[i] == address)
			return true;
	}
	return false;
}

/* Returns whether it got round. It comes to another head if its node was moved to that list. */
static bool walk_list(struct collector *collector, struct reader reader,
		      const struct collector_place *from, u64 deadline, struct addresses *found)
{
	u64 last = from->nodes[0];
	struct node node = { last ? last : read_word(reader, from->head) };

	if (last && !collector_tracks(reader, last + GC_HEADER))
		return false;
	for (u64 at; (at = node.next & ~LINK_FLAGS) != from->head;) {
		if (now_ns() >= deadline) {
			collector->stopped_at = (struct collector_place){ from->head, { at } };
			memcpy(collector->stopped_at.nodes + 1, from->nodes,
			       sizeof(from->nodes) - sizeof(u64));
			return false;
		}
		if (is_head(collector, at) || !visit(collector, reader, at, &node, found))
			return false;
	}
	return true;
}

/* A list ends in objects that don't live long, so a walk that loses its way goes back a little. */
static bool search_list(struct collector *collector, struct reader reader,
			struct collector_place *from, u64 deadline, struct addresses *found)
{
	for (int attempt = 0; attempt < LIST_ATTEMPTS && !collector->stopped_at.head; attempt++) {
		if (walk_list(collector, reader, from, deadline, found))
			return true;
		memmove(from->nodes, from->nodes + 1, sizeof(from->nodes) - sizeof(u64));
		from->nodes[RESUME_NODES - 1] = 0;
	}
	return false;
}

/* The interpreter has other lists too, but only the collector's heads lie side by side. */
static void find_adjacent_heads(struct reader reader, u64 start, size_t size,
				struct addresses *heads)
{
	CLEANUP(addresses_clear) struct addresses all = { 0 };

	roots_find_lists(reader, start, size, &all);
	for (size_t i = 0; i < all.count; i++) {
		const u64 *head = &all.entries[i];

		if ((i && head[0] - head[-1] <= HEADS_BYTES) ||
		    (i + 1 < all.count && head[1] - head[0] <= HEADS_BYTES))
			addresses_add(heads, *head);
	}
}

/*
 * The head of a list that is being collected can't be recognised, so the most that were ever found
 * are kept. With more than before, the search starts again.
 */
static void find_heads(struct collector *collector, struct reader reader, u64 runtime,
		       u64 interpreter)
{
	u32 minor = reader.layout->minor;

	for (int attempt = 0; attempt < LIST_ATTEMPTS && collector->heads.count < LISTS;
	     attempt++) {
		CLEANUP(addresses_clear) struct addresses heads = { 0 };

		find_adjacent_heads(reader, minor == 8 ? runtime : interpreter,
				    minor < 13 ? OLD_COLLECTOR_BYTES : INTERPRETER_SEARCH_BYTES,
				    &heads);
		if (heads.count > collector->heads.count) {
			heads = TAKE(collector->heads, heads);
			collector->stopped_at = (struct collector_place){ 0 };
		}
	}
}

bool collector_find_all(struct collector *collector, struct reader reader, u64 runtime,
			u64 interpreter, u64 deadline, struct addresses *found)
{
	if (reader.layout->free_threaded)
		return false;
	find_heads(collector, reader, runtime, interpreter);

	struct collector_place from = TAKE(collector->stopped_at, (struct collector_place){ 0 });
	bool whole = collector->heads.count >= LISTS;

	addresses_clear(&collector->tails);
	memset(collector->verdicts, 0, sizeof(collector->verdicts));
	for (size_t i = 0; i < collector->heads.count; i++) {
		u64 head = collector->heads.entries[i];

		addresses_add(&collector->tails, 0);
		if (from.head && from.head != head)
			continue;
		from.head = head;

		bool got_round = search_list(collector, reader, &from, deadline, found);

		if (!got_round && !collector->stopped_at.head && i >= YOUNG_LISTS)
			collector->stopped_at = from;
		from = (struct collector_place){ 0 };
		whole &= got_round;
	}
	collector->is_unfinished = collector->stopped_at.head || collector->heads.count < LISTS;
	return whole;
}

void collector_find_new(struct collector *collector, struct reader reader, struct addresses *found)
{
	for (size_t i = 0; i < collector->heads.count; i++) {
		u64 head = collector->heads.entries[i];
		struct node node = { .previous = read_word(reader, head + sizeof(u64)) };

		/* The youngest list comes first. There the same address is often another object. */
		if (TAKE(collector->tails.entries[i], node.previous) == node.previous && i)
			continue;
		for (u64 left = NEW_OBJECTS, at; left &&
						 (at = node.previous & ~LINK_FLAGS) != head &&
						 visit(collector, reader, at, &node, found);)
			left--;
	}
}

/* During a collection this link is a count that may be 0, with another flag. */
bool collector_tracks(struct reader reader, u64 object)
{
	return read_word(reader, object - sizeof(u64)) & ~FINALIZED_FLAG;
}
