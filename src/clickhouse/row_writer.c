#include "clickhouse/row_writer.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"

#define FIRST_NAME_SLOTS ((size_t)1 << 12)
#define MOST_NAME_SLOTS ((size_t)1 << 20)

void row_writer_open(struct row_writer *writer)
{
	for (enum table_id table = 0; table < TABLES; table++)
		writer->tables[table].out = must_have(
			open_memstream(&writer->tables[table].text, &writer->tables[table].size));
}

void row_writer_close(struct row_writer *writer)
{
	for (enum table_id table = 0; table < TABLES; table++) {
		fclose(writer->tables[table].out);
		free(writer->tables[table].text);
	}
}

void sent_names_clear(struct sent_names *sent)
{
	free(sent->slots);
	*sent = (struct sent_names){ 0 };
}

static u64 day_of(const struct row_writer *writer)
{
	return writer->started - writer->started % DAY_SECONDS;
}

/* NULL if the store has that name. Forgetting one only has it sent again. */
static FILE *begin_name(struct row_writer *writer, enum table_id table, u64 id)
{
	struct sent_names *sent = writer->sent;
	u64 key = hash_mix(id, day_of(writer)) | 1, at = key >> 32;

	if (sent->count >= sent->capacity / 2) {
		size_t capacity = MIN(MAX(4 * sent->capacity, FIRST_NAME_SLOTS), MOST_NAME_SLOTS);

		sent_names_clear(sent);
		*sent = (struct sent_names){ must_allocate(capacity * sizeof(u64)), 0, capacity };
	}

	size_t mask = sent->capacity - 1;

	while (sent->slots[at & mask] && sent->slots[at & mask] != key)
		at++;
	if (TAKE(sent->slots[at & mask], key))
		return NULL;
	sent->count++;
	writer->count++;
	fprintf(writer->tables[table].out, "{\"started\":%llu,\"id\":%llu", day_of(writer), id);
	return writer->tables[table].out;
}

FILE *row_writer_begin(struct row_writer *writer, enum table_id table)
{
	writer->count++;
	fputs(writer->source, writer->tables[table].out);
	return writer->tables[table].out;
}

static void put_text(FILE *out, const char *key, const char *text)
{
	fprintf(out, ",\"%s\":", key);
	print_json_string(out, text);
}

/* A column that is left out is 0. */
static void put_number(FILE *out, const char *key, u64 number)
{
	if (number)
		fprintf(out, ",\"%s\":%llu", key, number);
}

static void put_signed(FILE *out, const char *key, u64 number)
{
	if (number)
		fprintf(out, ",\"%s\":%lld", key, (s64)number);
}

static u64 write_symbol(struct row_writer *writer, const struct symbol *symbol)
{
	const u64 parts[] = {
		hash_string(symbol->name), hash_string(symbol->module),
		hash_string(symbol->file), symbol->line,
		symbol->category,	   symbol->is_function ? 1 + symbol->origin : 0,
		symbol->caller_only
	};
	u64 id = 1;

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		id = hash_mix(id, parts[i]);

	FILE *out = begin_name(writer, TABLE_SYMBOLS, id);

	if (!out)
		return id;
	put_text(out, "name", symbol->name);
	put_text(out, "module", symbol->module);
	put_text(out, "file", symbol->file);
	put_number(out, "line", symbol->line);
	put_text(out, "category", category_name(symbol->category));
	put_text(out, "origin", symbol->is_function ? origin_name(symbol->origin) : "");
	put_number(out, "caller_only", symbol->caller_only);
	fputs("}\n", out);
	return id;
}

enum listed {
	LIST_BUCKETS,
	LIST_COUNTS,
	LIST_VALUES,
};

static void put_list(FILE *out, const char *key, const struct histogram *histogram,
		     enum listed what)
{
	u64 value;

	fprintf(out, ",\"%s\":[", key);
	for (u32 at = 0, count, first = true; (count = histogram_next(histogram, &at, &value));
	     first = false)
		fprintf(out, "%s%llu", first ? "" : ",",
			what == LIST_BUCKETS ? histogram_middle(value) :
			what == LIST_COUNTS  ? count :
					       value);
	fputc(']', out);
}

/* The buckets are the same everywhere, so adding their counts merges any number of rows exactly. */
static void put_durations(FILE *out, const struct histogram *histogram)
{
	if (!histogram->count)
		return;
	put_number(out, "max_ns", histogram->max);
	put_list(out, "bucket_ns", histogram, LIST_BUCKETS);
	put_list(out, "bucket_counts", histogram, LIST_COUNTS);
	if (histogram->count <= HISTOGRAM_EXACT)
		put_list(out, "exact_ns", histogram, LIST_VALUES);
}

static void write_functions(struct row_writer *writer, const struct row *rows)
{
	for (const struct row *row = rows; row; row = row->hh.next) {
		const struct times *times = &row->times;

		if (!row->samples && !times->calls && !times->self && !times->cpu && !times->total)
			continue;

		u64 symbol = write_symbol(writer, row->symbol);
		FILE *out = row_writer_begin(writer, TABLE_FUNCTIONS);

		put_number(out, "symbol", symbol);
		put_number(out, "calls", times->calls);
		put_number(out, "samples", row->samples);
		put_number(out, "total_ns", times->total);
		put_number(out, "await_ns", times->await);
		put_number(out, "self_ns", times->self);
		put_number(out, "cpu_ns", times->cpu);
		put_number(out, "self_cpu_ns", times->self_cpu);
		put_number(out, "gil_ns", row->gil);
		put_number(out, "cpu_unknown", row->cpu_unknown);
		put_durations(out, &row->durations);
		fputs("}\n", out);
	}
}

struct stack {
	u64 symbol, path;
	u64 samples, total, cpu, await; /* its children's */
};

static void print_path(FILE *out, const struct tree *tree, const struct stack *stacks, u32 index)
{
	u32 parent = tree->nodes[index].parent;

	if (parent != TREE_ROOT)
		print_path(out, tree, stacks, parent);
	fprintf(out, "%s%llu", parent == TREE_ROOT ? "" : ",", stacks[index].symbol);
}

/* A row has what a node adds to its children, so most nodes of samples need none. */
static void write_stack(struct row_writer *writer, const struct tree *tree,
			const struct stack *stacks, u32 index)
{
	const struct tree_node *node = &tree->nodes[index];
	const struct stack *stack = &stacks[index];

	if (!node->calls && !node->moved && !node->moved_cpu && node->samples == stack->samples &&
	    node->total == stack->total && node->cpu == stack->cpu && node->await == stack->await)
		return;

	FILE *out = begin_name(writer, TABLE_PATHS, stack->path);

	if (out) {
		fputs(",\"symbols\":[", out);
		print_path(out, tree, stacks, index);
		fputs("]}\n", out);
	}
	out = row_writer_begin(writer, TABLE_STACKS);
	put_number(out, "path", stack->path);
	put_number(out, "calls", node->calls);
	put_signed(out, "samples", node->samples - stack->samples);
	put_signed(out, "self_ns", node->total - stack->total);
	put_signed(out, "cpu_ns", node->cpu - stack->cpu);
	put_signed(out, "await_ns", node->await - stack->await);
	put_signed(out, "moved_ns", node->moved);
	put_signed(out, "moved_cpu_ns", node->moved_cpu);
	put_number(out, "cpu_unknown", node->cpu_unknown);
	fputs("}\n", out);
}

static void write_stacks(struct row_writer *writer, const struct profile *profile)
{
	const struct tree *tree = &profile->tree;
	AUTO_FREE struct stack *stacks = must_allocate(tree->count * sizeof(*stacks));
	AUTO_FREE u64 *ids = must_allocate((profile->info_capacity + 1) * sizeof(u64));

	for (u32 i = 1; i < tree->count; i++) {
		const struct tree_node *node = &tree->nodes[i];
		struct stack *parent = &stacks[node->parent];
		u64 *id = &ids[node->symbol->index];

		stacks[i].symbol = *id = *id ?: write_symbol(writer, node->symbol);
		stacks[i].path = hash_mix(parent->path, *id);
		parent->samples += node->samples;
		parent->total += node->total;
		parent->cpu += node->cpu;
		parent->await += node->await;
	}
	for (u32 i = 1; i < tree->count; i++)
		write_stack(writer, tree, stacks, i);
}

static void write_route(struct row_writer *writer, const struct route *route, bool kept)
{
	FILE *out = row_writer_begin(writer, TABLE_ROUTES);
	char key[32];

	put_text(out, "route", route->name);
	put_number(out, "route_id", hash_string(route->name));
	put_number(out, "kept", kept);
	put_number(out, "requests", route->usual.count);
	put_number(out, "errors", route->errors);
	put_number(out, "total_ns", route->usual.total);
	for (u32 part = 0; part < PARTS; part++) {
		snprintf(key, sizeof(key), "%s_ns", part_names[part]);
		put_number(out, key, route->usual.times[part]);
		snprintf(key, sizeof(key), "%s_count", part_names[part]);
		put_number(out, key, part < LISTED_KINDS ? route->usual.operations[part] : 0);
	}
	put_durations(out, &route->durations);
	fputs("}\n", out);
}

void row_writer_add_profile(struct row_writer *writer, struct profile *profile)
{
	write_functions(writer, profile->rows);
	write_functions(writer, profile->waits);
	write_functions(writer, profile->gaps);
	write_stacks(writer, profile);
	for (const struct route *route = profile->requests.routes; route; route = route->hh.next)
		write_route(writer, route, false);
}

/* The columns are named as a trace names the arguments. Frees them. */
static void put_arguments(FILE *out, struct arguments arguments)
{
	struct arguments rest = arguments;

	for (struct argument one; arguments_next(&rest, &one);) {
		if (one.type == ARGUMENT_NUMBER)
			put_number(out, one.name, one.number);
		else if (one.type != ARGUMENT_FLOW)
			put_text(out, one.name, one.text);
	}
	arguments_clear(&arguments);
}

void row_writer_add_request(struct row_writer *writer, const struct listed_request *request)
{
	const struct request_record *record = &request->record;
	struct route route = { record->route, request_is_error(record),
			       .usual = request_sums_of(request) };
	FILE *out = row_writer_begin(writer, TABLE_REQUESTS);

	put_arguments(out, request_to_arguments(record));
	put_number(out, "start_ns", record->start + writer->to_realtime);
	put_number(out, "pid", record->pid);
	put_text(out, "trace_file", writer->file);
	fputs("}\n", out);
	for (size_t i = 0; i < request->operation_count; i++) {
		const struct operation *operation = &request->operations[i].operation;

		if (!operation->text)
			continue;
		out = row_writer_begin(writer, TABLE_OPERATIONS);
		put_arguments(out, operation_to_arguments(operation));
		put_number(out, "start_ns", operation->start + writer->to_realtime);
		put_number(out, "total_ns", operation->end - operation->start);
		put_number(out, "unfinished", operation->cut);
		fputs("}\n", out);
	}
	histogram_add(&route.durations, route.usual.total);
	if (!record->cut)
		write_route(writer, &route, true);
}
