#include "heap/collector.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/system.h"
#include "heap/roots.h"

#define GC_HEADER 16
#define LIST_ATTEMPTS 3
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
		      struct collector_place from, u64 deadline, struct addresses *found)
{
	bool resumes = from.node && collector_tracks(reader, from.node + GC_HEADER);
	struct node node = { resumes ? from.node : read_word(reader, from.head) };

	for (u64 at; (at = node.next & ~LINK_FLAGS) != from.head;) {
		if (now_ns() >= deadline) {
			collector->stopped_at = (struct collector_place){ from.head, at };
			return false;
		}
		if (is_head(collector, at) || !visit(collector, reader, at, &node, found))
			return false;
	}
	return true;
}

bool collector_find_all(struct collector *collector, struct reader reader, u64 runtime,
			u64 interpreter, u64 deadline, struct addresses *found)
{
	u32 minor = reader.layout->minor;
	bool whole = !reader.layout->free_threaded;
	struct collector_place from = TAKE(collector->stopped_at, (struct collector_place){ 0 });

	collector_clear(collector);
	memset(collector->verdicts, 0, sizeof(collector->verdicts));
	if (whole)
		roots_find_lists(reader, minor == 8 ? runtime : interpreter,
				 minor < 13 ? OLD_COLLECTOR_BYTES : INTERPRETER_SEARCH_BYTES,
				 &collector->heads);
	if (!is_head(collector, from.head))
		from = (struct collector_place){ 0 };
	for (size_t i = 0; i < collector->heads.count; i++) {
		u64 head = collector->heads.entries[i];
		bool got_round = false;

		addresses_add(&collector->tails, 0);
		if (from.head && from.head != head)
			continue;
		for (int attempt = 0;
		     attempt < LIST_ATTEMPTS && !got_round && !collector->stopped_at.head;
		     attempt++) {
			struct collector_place start = { head, TAKE(from.node, 0) };

			got_round = walk_list(collector, reader, start, deadline, found);
		}
		from.head = 0;
		whole &= got_round;
	}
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

bool collector_tracks(struct reader reader, u64 object)
{
	return read_word(reader, object - sizeof(u64)) & ~LINK_FLAGS;
}
