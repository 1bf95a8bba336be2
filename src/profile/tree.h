/* The call tree: a node for each distinct stack. */
#pragma once

#include "trace/slice_builder.h"

#define TREE_ROOT 0
#ifndef TREE_MOST_NODES
#define TREE_MOST_NODES 1000000
#endif
/* A call that resumes keeps its first place, so the tree can be deeper than any stack. */
#define TREE_DEEPEST (2 * SLICE_BUILDER_MAX_DEPTH)
#define UNKNOWN_TIME (~0ULL)
#define TREE_NO_NODE (~0U) /* the tree is full; the time stays with the caller */

enum tree_order {
	TREE_BY_NAME,
	TREE_BY_TOTAL,
	TREE_BY_CPU,
};

struct tree_node {
	const struct symbol *symbol; /* NULL for the root */
	u64 calls, total, cpu;
	u64 samples; /* in place of calls */
	u64 await;   /* the part of `total` that its calls were suspended */
	/* Of its children's steps that ran elsewhere, less others' that ran in it. May wrap round.
	 */
	u64 moved, moved_cpu;
	u64 width; /* from tree_finish(): `total`, and what children that overlap add to it */
	u32 parent, child, sibling; /* a child or sibling of TREE_ROOT means none */
	u16 depth;
	bool cpu_unknown;
	bool shown; /* from tree_choose() */
};

struct tree {
	struct tree_node *nodes; /* a parent comes before its children */
	size_t count;
	u32 *slots;
	size_t slot_count;
	bool full;
};

void tree_init(struct tree *tree);
u32 tree_child(struct tree *tree, u32 parent, const struct symbol *symbol);
/*
 * Sums the root and the nodes that are only callers, and adds a wait `await` to each node that has
 * awaited more than its children. Orders each node's children: by name, or else the greatest first.
 */
void tree_finish(struct tree *tree, enum tree_order order);
/* The least size for which there are at most `count` nodes of that size or more, but for ties. */
u64 tree_threshold(const struct tree *tree, enum tree_order order, size_t count);
/*
 * Marks as shown the `count` greatest nodes, or all for 0. A wait takes no CPU and may lie deep, so
 * the longest ones are shown too, with their callers.
 */
void tree_choose(struct tree *tree, enum tree_order order, size_t count);
/* Keeps the nodes, without their figures. Not after tree_finish(). */
void tree_zero(struct tree *tree);
void tree_clear(struct tree *tree);

/* A node's times less its children's. `total` lacks `await`, and its waits unless `keep_waits`. */
struct tree_node tree_self(const struct tree *tree, u32 index, bool keep_waits);

static inline u64 node_cpu(const struct tree_node *node)
{
	return node->cpu_unknown ? UNKNOWN_TIME : node->cpu;
}

static inline u64 node_size(const struct tree_node *node, enum tree_order order)
{
	return order == TREE_BY_CPU ? node->cpu : node->width;
}

#define FOR_EACH_CHILD(tree, index, of) \
	for ((index) = (tree)->nodes[of].child; index; (index) = (tree)->nodes[index].sibling)
