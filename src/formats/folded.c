/* Folded stacks: a line for each, with the nanoseconds spent or bytes held in it, and no deeper. */
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "formats/formats.h"
#include "profile/table.h"

static void print_children(FILE *out, const struct tree *tree, u32 parent, const char *callers)
{
	u32 index;

	FOR_EACH_CHILD(tree, index, parent) {
		AUTO_FREE char *title = symbol_line(tree->nodes[index].symbol);

		for (char *c = title; (c = strchr(c, ';'));)
			*c = ':';

		AUTO_FREE char *stack =
			must_format("%s%s%s", callers, parent == TREE_ROOT ? "" : ";", title);

		fprintf(out, "%s %llu\n", stack, tree_self(tree, index, false).total);
		print_children(out, tree, index, stack);
	}
}

static void print(FILE *out, struct profile *profile)
{
	const struct tree *tree = profile_finish_tree(profile);

	table_warn(profile);
	print_children(out, tree, TREE_ROOT, "");
}

static const struct profile_options options = { .tree = true, .print = print };
const struct format folded_format = { ".folded", .profile = &options };
