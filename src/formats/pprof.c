/* pprof's profile.proto, with a sample for each stack. */
#include "base/cleanup.h"
#include "base/protobuf.h"
#include "formats/formats.h"
#include "profile/rows.h"
#include "profile/table.h"

enum {
	PROFILE_SAMPLE_TYPE = 1,
	PROFILE_SAMPLE = 2,
	PROFILE_LOCATION = 4,
	PROFILE_FUNCTION = 5,
	PROFILE_STRING = 6,
	PROFILE_TIME = 9,
	PROFILE_DURATION = 10,
	TYPE_NAME = 1,
	TYPE_UNIT = 2,
	SAMPLE_LOCATION = 1,
	SAMPLE_VALUE = 2,
	LOCATION_ID = 1,
	LOCATION_LINE = 4,
	LINE_FUNCTION = 1,
	LINE_NUMBER = 2,
	FUNCTION_ID = 1,
	FUNCTION_NAME = 2,
	FUNCTION_FILE = 4,
	FUNCTION_LINE = 5,
};

struct writer {
	FILE *out;
	u64 strings;
	u8 message[6 * TREE_DEEPEST + 64]; /* the longest is a sample, with six bytes a level */
};

static void put(struct writer *writer, const u8 *end)
{
	fwrite(writer->message, 1, end - writer->message, writer->out);
}

/* Returns the string's index in the string table. */
static u64 put_string(struct writer *writer, const char *text)
{
	AUTO_FREE char *escaped = escape_controls(text);

	put(writer, pb_bytes_header(writer->message, PROFILE_STRING, strlen(escaped)));
	fputs(escaped, writer->out);
	return writer->strings++;
}

static void put_type(struct writer *writer, const char *name, const char *unit)
{
	u64 name_number = put_string(writer, name), unit_number = put_string(writer, unit);
	u8 *type = pb_open(writer->message, PROFILE_SAMPLE_TYPE);

	put(writer, pb_close(type, pb_number(pb_number(type, TYPE_NAME, name_number), TYPE_UNIT,
					     unit_number)));
}

static void put_function(struct writer *writer, const struct row *row)
{
	u64 name = put_string(writer, row->name), file = put_string(writer, row->symbol->file);
	u8 *part = pb_open(writer->message, PROFILE_FUNCTION);
	u8 *out = pb_number(pb_number(part, FUNCTION_ID, row->index + 1), FUNCTION_NAME, name);

	out = pb_number(pb_number(out, FUNCTION_FILE, file), FUNCTION_LINE, row->symbol->line);
	put(writer, pb_close(part, out));
}

static void put_location(struct writer *writer, u64 id, const struct row *row, u32 number)
{
	u8 *part = pb_open(writer->message, PROFILE_LOCATION);
	u8 *line = pb_open(pb_number(part, LOCATION_ID, id), LOCATION_LINE);
	u8 *out = pb_number(pb_number(line, LINE_FUNCTION, row->index + 1), LINE_NUMBER, number);

	put(writer, pb_close(part, pb_close(line, out)));
}

static void put_sample(struct writer *writer, const struct profile *profile, u32 index)
{
	const struct tree_node *nodes = profile->tree.nodes;
	struct tree_node self = tree_self(&profile->tree, index, true);
	u8 *sample = pb_open(writer->message, PROFILE_SAMPLE), *out = sample;

	for (; index != TREE_ROOT; index = nodes[index].parent) {
		if (!symbol_is_wait(nodes[index].symbol))
			out = pb_number(out, SAMPLE_LOCATION,
					profile_row(profile, nodes[index].symbol)->index + 1);
	}
	if (self.symbol->caller_only)
		return;
	if (!table_is_sampled(profile))
		out = pb_number(out, SAMPLE_VALUE, self.calls);
	if (profile->sample_count)
		out = pb_number(out, SAMPLE_VALUE, self.samples);
	if (!profile->cpu_unknown)
		out = pb_number(out, SAMPLE_VALUE, self.cpu);
	put(writer, pb_close(sample, pb_number(out, SAMPLE_VALUE, self.total + self.await)));
}

/* Each frame gets a location of its own for its line. */
static void put_site(struct writer *writer, struct profile *profile, const struct memory_site *site,
		     u64 *locations)
{
	static const enum memory_column columns[] = { MEMORY_ALLOCATED, MEMORY_PEAK, MEMORY_LIVE };

	for (size_t i = 0; i < site->depth; i++)
		put_location(writer, *locations + i + 1,
			     rows_info(profile, site->frames[i].symbol)->row, site->frames[i].line);

	u8 *sample = pb_open(writer->message, PROFILE_SAMPLE), *out = sample;

	for (size_t i = site->depth; i; i--)
		out = pb_number(out, SAMPLE_LOCATION, *locations + i);
	for (size_t i = 0; i < ARRAY_SIZE(columns); i++)
		out = pb_number(out, SAMPLE_VALUE, site->bytes[columns[i]]);
	put(writer, pb_close(sample, out));
	*locations += site->depth;
}

static void put_memory(struct writer *writer, struct profile *profile)
{
	u64 locations = 0;

	put_type(writer, "alloc_space", "bytes");
	put_type(writer, "peak_space", "bytes");
	put_type(writer, "inuse_space", "bytes");
	for (const struct memory_site *site = profile->memory.sites; site; site = site->hh.next)
		put_site(writer, profile, site, &locations);
}

static void put_times(struct writer *writer, const struct profile *profile)
{
	if (!table_is_sampled(profile))
		put_type(writer, "calls", "count");
	if (profile->sample_count)
		put_type(writer, "samples", "count");
	if (!profile->cpu_unknown)
		put_type(writer, "cpu", "nanoseconds");
	put_type(writer, "wall", "nanoseconds"); /* the last is the default */
	for (const struct row *row = profile->rows; row; row = row->hh.next)
		put_location(writer, row->index + 1, row, row->symbol->line);
	for (u32 i = 1; i < profile->tree.count; i++) {
		if (!symbol_is_wait(profile->tree.nodes[i].symbol))
			put_sample(writer, profile, i);
	}
}

static void print(FILE *out, struct profile *profile)
{
	const struct trace_header *header = &profile->printer.to.header;
	struct writer writer = { out };

	profile_finish_tree(profile);
	table_warn(profile);
	put_string(&writer, "");
	put(&writer, pb_number(pb_number(writer.message, PROFILE_TIME, header->realtime),
			       PROFILE_DURATION, profile_duration(profile)));
	if (profile_is_of_memory(profile))
		put_memory(&writer, profile);
	else
		put_times(&writer, profile);
	for (const struct row *row = profile->rows; row; row = row->hh.next)
		put_function(&writer, row);
}

static const struct profile_options options = { .tree = true, .print = print };
const struct format pprof_format = { ".pprof", ".pb.gz", .profile = &options, .gzip = true };
