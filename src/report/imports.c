#include "report/imports.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/json.h"

#define PREFIX "import "

static const char *module_of(const struct tree_node *node)
{
	const char *name = node->symbol->name;

	return name + (strncmp(name, PREFIX, strlen(PREFIX)) != 0 ? 0 : strlen(PREFIX));
}

static bool is_shown(const struct tree_node *node)
{
	return node->shown && node->symbol->category == CATEGORY_IMPORT;
}

/* Returns how many there are, and their time without counting any twice. */
static u64 prepare(struct profile *profile, const struct report_style *style, u64 *time)
{
	const struct tree *tree = &profile->tree;
	u64 count = 0;

	tree_finish(&profile->tree, TREE_BY_TOTAL);
	tree_choose(&profile->tree, TREE_BY_TOTAL, style->limit);
	*time = 0;
	for (const struct tree_node *node = tree->nodes + 1; node < tree->nodes + tree->count;
	     node++) {
		count += node->symbol->category == CATEGORY_IMPORT;
		*time += node->symbol->category == CATEGORY_IMPORT && node->parent == TREE_ROOT ?
				 node->total :
				 0;
	}
	return count;
}

/* Returns how many lines it printed. */
static size_t print_children(FILE *out, const struct tree *tree, u32 parent)
{
	size_t lines = 0;
	u32 index;

	FOR_EACH_CHILD(tree, index, parent) {
		const struct tree_node *node = &tree->nodes[index];

		if (!is_shown(node))
			continue;
		fprintf(out, "%8s  %8s  %*s", units_time(node->total).text,
			units_time(tree_self(tree, index, true).total).text, 2 * (node->depth - 1),
			"");
		print_for_terminal(out, module_of(node));
		fputc('\n', out);
		lines += 1 + print_children(out, tree, index);
	}
	return lines;
}

void imports_print(FILE *out, struct profile *profile, const struct report_style *style)
{
	AUTO_FREE char *omissions = table_omissions(profile);
	u64 time, count = prepare(profile, style, &time);

	if (!count) {
		fputs("The trace has no imports. Record the program from its start, with import in --events\n",
		      out);
		return;
	}
	fprintf(out, "%s took %s\n%s", units_count(count, "import", "imports").text,
		units_time(time).text, omissions);
	report_print_title_line(out, style, "   TOTAL       OWN  ", "module");
	report_print_rest(out, print_children(out, &profile->tree, TREE_ROOT), count);
}

static void put_children(struct json_writer *json, const struct tree *tree, u32 parent)
{
	u32 index;

	json_open(json, "imports", '[');
	FOR_EACH_CHILD(tree, index, parent) {
		if (!is_shown(&tree->nodes[index]))
			continue;
		json_open(json, NULL, '{');
		json_put_string(json, "module", module_of(&tree->nodes[index]));
		json_put_number(json, "total_ns", tree->nodes[index].total);
		json_put_number(json, "self_ns", tree_self(tree, index, true).total);
		put_children(json, tree, index);
		json_close(json, '}');
	}
	json_close(json, ']');
}

void imports_print_json(FILE *out, struct profile *profile, const struct report_style *style)
{
	struct json_writer json = { out };
	u64 time;

	prepare(profile, style, &time);
	json_open(&json, NULL, '{');
	json_put(&json, "incomplete", style->incomplete ? "true" : "false");
	json_put_number(&json, "total_ns", time);
	put_children(&json, &profile->tree, TREE_ROOT);
	json_close(&json, '}');
}
