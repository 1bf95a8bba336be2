/* Each frame is an <svg> of its own, which clips its text, placed in percent so that it scales. */
#include "formats/flame.h"

#include "base/cleanup.h"
#include "base/embed.h"
#include "base/memory.h"
#include "formats/formats.h"
#include "profile/table.h"

#define MOST_FRAMES 20000 /* only the widest are drawn; more would slow a browser */
#define ROW_PIXELS 18
#define TOP_PIXELS 28

EMBED(flame_script, "src/formats/assets/flame.js");

struct canvas {
	FILE *out;
	const struct profile *profile;
	const struct tree *tree;
	u64 least;
};

static u32 hue_of(const struct symbol *symbol)
{
	static const u16 hues[CATEGORY_COUNT] = {
		[ORIGIN_USER] = 15,	[ORIGIN_LIBRARY] = 42,	 [ORIGIN_STDLIB] = 85,
		[ORIGIN_CORE] = 120,	[CATEGORY_C] = 160,	 [CATEGORY_IDLE] = 200,
		[CATEGORY_GIL] = 255,	[CATEGORY_GC] = 300,	 [CATEGORY_FOREIGN] = 325,
		[CATEGORY_IMPORT] = 60, [CATEGORY_NATIVE] = 160, [CATEGORY_SAMPLE] = 340,
	};

	return hues[symbol->is_function ? symbol->origin : symbol->category] +
	       hash_string(symbol->name) % 20;
}

static void print_frame(const struct canvas *canvas, const struct tree_node *node, u64 start,
			u32 depth)
{
	const struct symbol *symbol = node->symbol;
	double scale = 100.0 / (double)MAX(canvas->tree->nodes[TREE_ROOT].width, 1);
	AUTO_FREE char *title = symbol ? symbol_title(symbol) : must_copy("all");
	FILE *out = canvas->out;
	bool is_memory = profile_is_of_memory(canvas->profile);

	fprintf(out,
		"<svg class=\"frame\" x=\"%.4f%%\" width=\"%.4f%%\" y=\"%u\" height=\"%u\" data-start=\"%llu\" data-ns=\"%llu\" data-calls=\"%llu\"",
		(double)start * scale, (double)node->width * scale, TOP_PIXELS + depth * ROW_PIXELS,
		ROW_PIXELS - 1, start, node->width, node->calls);
	if (symbol && !symbol_is_wait(symbol) && !is_memory)
		fprintf(out, " data-row=\"%u\"", profile_row(canvas->profile, symbol)->index);
	fputs("><title>", out);
	print_xml(out, title);
	fprintf(out, ": %s %s, %.2f%%", units_number(node->width).text, is_memory ? "bytes" : "ns",
		(double)node->width * scale);
	if (!is_memory && !node->cpu_unknown && !(symbol && symbol_is_wait(symbol)))
		fprintf(out, ", %s on the CPU", units_time(node->cpu).text);
	if (symbol && !is_memory)
		fprintf(out, ", %s",
			node->samples ? units_count(node->samples, "sample", "samples").text :
					units_count(node->calls, "time", "times").text);
	fprintf(out,
		"</title><rect width=\"100%%\" height=\"100%%\" fill=\"hsl(%u,%u%%,75%%)\"/><text x=\"3\" y=\"13\">",
		symbol ? hue_of(symbol) : 0, symbol ? 80 : 0);
	print_xml(out, title);
	fputs("</text></svg>\n", out);
}

/* Returns the greatest depth below the node. Prints nothing if canvas->out is NULL. */
static u32 print_from(const struct canvas *canvas, u32 index, u64 start, u32 depth)
{
	const struct tree *tree = canvas->tree;
	u32 child, deepest = depth;

	if (canvas->out)
		print_frame(canvas, &tree->nodes[index], start, depth);
	FOR_EACH_CHILD(tree, child, index) {
		u32 reached = tree->nodes[child].width >= canvas->least ?
				      print_from(canvas, child, start, depth + 1) :
				      depth;

		deepest = MAX(deepest, reached);
		start += tree->nodes[child].width;
	}
	return deepest;
}

void flame_print(FILE *out, struct profile *profile)
{
	const struct tree *tree = profile_finish_tree(profile);
	bool is_memory = profile_is_of_memory(profile);
	struct canvas canvas = { NULL, profile, tree,
				 MAX(tree_threshold(tree, TREE_BY_TOTAL, MOST_FRAMES), is_memory) };
	AUTO_FREE char *omissions = table_omissions(profile);

	fprintf(out,
		"<svg id=\"flame\" xmlns=\"http://www.w3.org/2000/svg\" width=\"100%%\" height=\"%u\" font-family=\"sans-serif\" font-size=\"12\">\n"
		"<style>.frame,#search{cursor:pointer}.frame rect{stroke:#fff}.frame text{pointer-events:none}.found rect{fill:#e6e}</style>\n"
		"<text id=\"search\" x=\"3\" y=\"18\" fill=\"#05a\">Search</text><text id=\"status\" x=\"60\" y=\"18\">%s. Click to zoom. ",
		TOP_PIXELS + (print_from(&canvas, TREE_ROOT, 0, 0) + 1) * ROW_PIXELS,
		is_memory ? "Live bytes, estimated from samples" : "Wall time");
	if (profile->sample_count)
		fputs("Times from samples are estimates. ", out);
	if (canvas.least > is_memory)
		fprintf(out, "Frames under %s aren't drawn. ",
			(is_memory ? units_bytes : units_time)(canvas.least).text);
	print_xml(out, omissions);
	fputs("</text>\n", out);
	canvas.out = out;
	print_from(&canvas, TREE_ROOT, 0, 0);
	fprintf(out, "<script><![CDATA[\n%s]]></script>\n</svg>\n", flame_script);
}

static const struct profile_options options = { .tree = true, .print = flame_print };
const struct format flame_format = { ".svg", .profile = &options };
