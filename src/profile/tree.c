/* The index is open-addressed, since uthash's handle would be larger than a node. */
#include "profile/tree.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"

#define NODES_FOR_A_WAIT 10

static const struct symbol await_symbol = { ~0U, 0, CATEGORY_IDLE, "", "await", "" };

static u32 *slot_of(const struct tree *tree, u32 parent, const struct symbol *symbol)
{
	for (u64 at = hash_mix(0, (u64)parent << 32 | symbol->index) >> 24;; at++) {
		u32 *slot = &tree->slots[at & (tree->slot_count - 1)];

		if (!*slot ||
		    (tree->nodes[*slot].symbol == symbol && tree->nodes[*slot].parent == parent))
			return slot;
	}
}

static void reindex(struct tree *tree, size_t slot_count)
{
	free(tree->slots);
	tree->slots = must_allocate(slot_count * sizeof(u32));
	tree->slot_count = slot_count;
	for (u32 i = 1; i < tree->count; i++)
		*slot_of(tree, tree->nodes[i].parent, tree->nodes[i].symbol) = i;
}

void tree_init(struct tree *tree)
{
	/* Pages that are never touched cost nothing, and growing would need room for two copies. */
	*tree = (struct tree){ must_allocate((TREE_MOST_NODES + 1) * sizeof(struct tree_node)), 1 };
	reindex(tree, 1024);
}

u32 tree_child(struct tree *tree, u32 parent, const struct symbol *symbol)
{
	u32 *slot = parent == TREE_NO_NODE ? &parent : slot_of(tree, parent, symbol);

	if (*slot)
		return *slot;
	if (tree->count > TREE_MOST_NODES || tree->nodes[parent].depth == TREE_DEEPEST) {
		tree->full = true;
		return TREE_NO_NODE;
	}

	u32 index = *slot = tree->count++;

	tree->nodes[index] = (struct tree_node){ symbol, .parent = parent,
						 .depth = tree->nodes[parent].depth + 1 };
	if (tree->count * 2 > tree->slot_count)
		reindex(tree, tree->slot_count * 2);
	return index;
}

struct ordering {
	const struct tree_node *nodes;
	enum tree_order order;
};

static int compare_nodes(const void *first, const void *second, void *context)
{
	const struct ordering *by = context;
	const struct tree_node *a = &by->nodes[*(const u32 *)first],
			       *b = &by->nodes[*(const u32 *)second];
	int order = by->order == TREE_BY_NAME ?
			    0 :
			    COMPARE(node_size(b, by->order), node_size(a, by->order));

	return order ? order : symbol_compare(a->symbol, b->symbol);
}

static u32 *sorted_nodes(const struct tree *tree, enum tree_order order)
{
	u32 *indexes = must_allocate(tree->count * sizeof(u32));

	for (u32 i = 1; i < tree->count; i++)
		indexes[i - 1] = i;
	qsort_r(indexes, tree->count - 1, sizeof(u32), compare_nodes,
		&(struct ordering){ tree->nodes, order });
	return indexes;
}

/* What a node's children add up to. */
struct sum {
	u64 total, cpu, await, width;
};

static u64 less(u64 amount, u64 part)
{
	return (s64)(amount - part) > 0 ? amount - part : 0;
}

static void sum_children(struct tree *tree)
{
	AUTO_FREE struct sum *sums = must_allocate(tree->count * sizeof(*sums));

	for (size_t i = tree->count; i--;) {
		struct tree_node *node = &tree->nodes[i];
		const struct sum *below = &sums[i];
		struct sum *beside = &sums[node->parent];

		if (i == TREE_ROOT || node->symbol->caller_only) {
			node->total = below->total;
			node->cpu = below->cpu;
			node->await = below->await;
			node->moved = node->moved_cpu = 0;
		}

		u64 await = less(node->await, below->await);
		u32 child = await ? tree_child(tree, i, &await_symbol) : TREE_NO_NODE;

		if (child != TREE_NO_NODE) {
			tree->nodes[child].calls = node->calls;
			tree->nodes[child].total = tree->nodes[child].width = await;
		}
		node->width =
			less(node->total - node->await + node->moved, below->total - below->await) +
			await + below->width;
		tree->nodes[node->parent].cpu_unknown |= node->cpu_unknown;
		*beside = (struct sum){ beside->total + node->total, beside->cpu + node->cpu,
					beside->await + node->await, beside->width + node->width };
	}
}

void tree_finish(struct tree *tree, enum tree_order order)
{
	sum_children(tree);

	AUTO_FREE u32 *indexes = sorted_nodes(tree, order);

	for (size_t i = tree->count - 1; i--;) {
		struct tree_node *node = &tree->nodes[indexes[i]];

		node->sibling = TAKE(tree->nodes[node->parent].child, indexes[i]);
	}
}

u64 tree_threshold(const struct tree *tree, enum tree_order order, size_t count)
{
	if (!count || count >= tree->count - 1)
		return 0;

	AUTO_FREE u32 *indexes = sorted_nodes(tree, order);

	return node_size(&tree->nodes[indexes[count - 1]], order);
}

static void show_with_callers(struct tree *tree, u32 index)
{
	for (; index != TREE_ROOT && !tree->nodes[index].shown; index = tree->nodes[index].parent)
		tree->nodes[index].shown = true;
}

void tree_choose(struct tree *tree, enum tree_order order, size_t count)
{
	u64 least = tree_threshold(tree, order, count);
	AUTO_FREE u32 *longest = least ? sorted_nodes(tree, TREE_BY_TOTAL) : NULL;
	size_t waits = 0, most_waits = longest ? MAX(count / NODES_FOR_A_WAIT, 1) : 0;

	for (u32 i = 1; i < tree->count; i++) {
		if (node_size(&tree->nodes[i], order) >= least)
			show_with_callers(tree, i);
	}
	for (size_t i = 0; waits < most_waits && i < tree->count - 1; i++) {
		const struct tree_node *node = &tree->nodes[longest[i]];

		if (symbol_is_wait(node->symbol) && (!waits++ || node->width >= least))
			show_with_callers(tree, longest[i]);
	}
}

struct tree_node tree_self(const struct tree *tree, u32 index, bool keep_waits)
{
	struct tree_node self = tree->nodes[index];
	u32 at;

	self.total += self.moved - TAKE(self.await, 0);
	self.cpu += self.moved_cpu;
	FOR_EACH_CHILD(tree, at, index) {
		const struct tree_node *child = &tree->nodes[at];

		if (child->symbol == &await_symbol)
			self.await = child->total;
		else if (!keep_waits || !symbol_is_wait(child->symbol))
			self.total = less(self.total, child->total - child->await);
		if (!keep_waits || !symbol_is_wait(child->symbol))
			self.samples = less(self.samples, child->samples);
		self.cpu = less(self.cpu, child->cpu);
	}
	return self;
}

void tree_zero(struct tree *tree)
{
	for (struct tree_node *node = tree->nodes; node < tree->nodes + tree->count; node++)
		*node = (struct tree_node){ node->symbol, .parent = node->parent,
					    .depth = node->depth, node->cpu_unknown };
}

void tree_clear(struct tree *tree)
{
	free(tree->nodes);
	free(tree->slots);
}
