#include "clickhouse/readers.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/memory.h"
#include "profile/rows.h"

#define NUMBER(key) clickhouse_number_at(row, key)

struct symbol_by_id {
	u64 id;
	const struct symbol *symbol;
	UT_hash_handle hh;
};

void read_totals(void *context, json_object *row)
{
	struct loaded_profile *loaded = context;
	struct profile *profile = loaded->profile;

	loaded->chunks += NUMBER("_chunks");
	loaded->incomplete |= !!NUMBER("_incomplete");
	profile->printer.sink.totals.calls += NUMBER("_calls");
	profile->printer.sink.totals.samples = profile->sample_count += NUMBER("_samples");
	profile->first = MIN(profile->first, NUMBER("_first_ns") ?: ~0ULL);
	profile->last = MAX(profile->last, NUMBER("_last_ns"));
	profile->lost_calls += NUMBER("_lost_calls");
	profile->lost_returns += NUMBER("_lost_returns");
	profile->too_deep += NUMBER("_too_deep");
	profile->has_steps |= !!NUMBER("_suspends");
	profile->tree.full |= profile->options.tree && NUMBER("_tree_full");
}

/* `count` if it is none of the first so many. */
static u32 category_at(json_object *row, const char *key, u32 count)
{
	const char *name = json_string_at(row, key) ?: "";
	u32 category = 0;

	while (category < count && strcmp(name, category_name(category)) != 0)
		category++;
	return category;
}

static struct symbol_by_id *find_id(const struct loaded_profile *loaded, u64 id)
{
	struct symbol_by_id *known;

	HASH_FIND(hh, loaded->by_id, &id, sizeof(id), known);
	return known;
}

void read_symbol(void *context, json_object *row)
{
	struct loaded_profile *loaded = context;
	AUTO_FREE char *file = clickhouse_text_at(row, "_file");
	AUTO_FREE char *name = clickhouse_text_at(row, "_name");
	AUTO_FREE char *module = clickhouse_text_at(row, "_module");
	u32 category = category_at(row, "_category", CATEGORY_FOREIGN),
	    origin = category_at(row, "_origin", ORIGIN_COUNT);
	bool is_function = category == CATEGORY_SAMPLE && origin < ORIGIN_COUNT;

	if (find_id(loaded, NUMBER("id")))
		return;

	struct symbol_by_id *known = must_allocate(sizeof(*known));

	known->id = NUMBER("id");
	known->symbol = symbols_intern(
		&loaded->symbols, &(struct symbol){ 0, NUMBER("_line"), category, file, name,
						    module, .caller_only = NUMBER("_caller_only"),
						    is_function, is_function ? origin : 0 });
	HASH_ADD(hh, loaded->by_id, id, sizeof(known->id), known);
}

/* A trace may arrive between two of our queries. */
static const struct symbol *symbol_of(struct loaded_profile *loaded, u64 id)
{
	const struct symbol_by_id *known = find_id(loaded, id);

	return known ? known->symbol :
		       symbols_intern(&loaded->symbols,
				      &(struct symbol){ .file = "", "<name lost>", "?" });
}

static void read_durations(struct histogram *histogram, json_object *row)
{
	json_object *buckets = json_object_object_get(row, "_buckets"),
		    *values = json_item(buckets, 0), *counts = json_item(buckets, 1), *one;
	json_object *exact = json_object_object_get(row, "_exact_ns");
	u64 all = 0, most = 0, before = histogram->count,
	    longest = MAX(histogram->max, NUMBER("_max_ns"));

	for (size_t i = 0; (one = json_item(counts, i)); i++) {
		all += clickhouse_number(one);
		most = MAX(most, clickhouse_number(one));
	}
	for (size_t i = 0; all <= HISTOGRAM_EXACT && i < all && (one = json_item(exact, i)); i++)
		histogram_add(histogram, clickhouse_number(one));

	/* A fleet's counts can overflow a bucket. Dividing them all keeps the percentiles. */
	u64 scale = most / INT32_MAX + 1;

	for (size_t i = 0; all > HISTOGRAM_EXACT && (one = json_item(counts, i)); i++)
		histogram_add_many(histogram, clickhouse_number(json_item(values, i)),
				   clickhouse_number(one) / scale);
	if (histogram->octaves)
		histogram->count = before + all;
	histogram->max = longest;
}

void read_function(void *context, json_object *row)
{
	struct loaded_profile *loaded = context;
	struct profile *profile = loaded->profile;
	const struct symbol *symbol = symbol_of(loaded, NUMBER("_symbol"));
	struct row *to = symbol_is_wait(symbol) && NUMBER("_samples") ?
				 rows_of_sampled_wait(profile, symbol) :
				 rows_info(profile, symbol)->row;

	if (!to)
		return;
	times_add(&to->times, &(struct times){ NUMBER("_calls"), 0, NUMBER("_total_ns"),
					       NUMBER("_cpu_ns"), NUMBER("_self_ns"),
					       NUMBER("_self_cpu_ns"), NUMBER("_await_ns") });
	to->samples += NUMBER("_samples");
	to->gil += NUMBER("_gil_ns");
	to->cpu_unknown |= !!NUMBER("_cpu_unknown");
	profile->cpu_unknown |= to->cpu_unknown;
	read_durations(&to->durations, row);
}

void read_stack(void *context, json_object *row)
{
	struct loaded_profile *loaded = context;
	struct tree *tree = &loaded->profile->tree;
	json_object *path = json_object_object_get(row, "_symbols"), *id;
	u64 samples = NUMBER("_samples"), total = NUMBER("_self_ns"), cpu = NUMBER("_cpu_ns"),
	    await = NUMBER("_await_ns");
	struct tree_node *node = NULL;
	u32 index = TREE_ROOT;

	for (size_t i = 0; (id = json_item(path, i)); i++) {
		const struct symbol *symbol = symbol_of(loaded, clickhouse_number(id));

		if (!rows_info(loaded->profile, symbol)->row ||
		    (index = tree_child(tree, index, symbol)) == TREE_NO_NODE)
			return;
		node = &tree->nodes[index];
		node->samples += samples;
		node->total += total;
		node->cpu += cpu;
		node->await += await;
	}
	if (!node)
		return;
	node->calls += NUMBER("_calls");
	node->moved += NUMBER("_moved_ns");
	node->moved_cpu += NUMBER("_moved_cpu_ns");
	node->cpu_unknown |= !!NUMBER("_cpu_unknown");
}

static struct route *route_of(const struct loaded_profile *loaded, json_object *row)
{
	AUTO_FREE char *name = clickhouse_text_at(row, "route");

	return routes_find(&loaded->profile->requests.routes, name);
}

void read_route(void *context, json_object *row)
{
	struct route *route = route_of(context, row);

	route->errors += NUMBER("_errors");
	read_durations(&route->durations, row);
}

void read_usual(void *context, json_object *row)
{
	struct request_sums sums = { NUMBER("_requests"), NUMBER("_total_ns") };
	char key[32];

	for (u32 part = 0; part < PARTS; part++) {
		snprintf(key, sizeof(key), "_%s_ns", part_names[part]);
		sums.times[part] = NUMBER(key);
		snprintf(key, sizeof(key), "_%s_count", part_names[part]);
		if (part < LISTED_KINDS)
			sums.operations[part] = NUMBER(key);
	}
	request_sums_add(&route_of(context, row)->usual, &sums);
}

void read_request_count(void *context, json_object *row)
{
	((struct loaded_profile *)context)->profile->requests.unlisted = NUMBER("_kept");
}

/* `texts` names the columns that are text, between spaces. The rest are numbers. */
static struct arguments arguments_of(json_object *row, const char *texts)
{
	struct arguments arguments = NO_ARGUMENTS;

	json_object_object_foreach(row, key, value) {
		AUTO_FREE char *word = must_format(" %s ", key);
		AUTO_FREE char *text = strstr(texts, word) ? clickhouse_text_at(row, key) : NULL;

		if (!text && clickhouse_number(value) && strcmp(key, "start_ns") != 0 &&
		    strcmp(key, "pid") != 0 && strcmp(key, "trace_file") != 0)
			arguments_add_number(&arguments, key, clickhouse_number(value));
		else if (text && *text)
			arguments_add_text(&arguments, key, text);
	}
	return arguments;
}

void read_request(void *context, json_object *row)
{
	struct request_table *table = &((struct loaded_profile *)context)->profile->requests;
	CLEANUP(arguments_clear)
	struct arguments arguments =
		arguments_of(row, " span_id trace_id parent_id link request route target causes ");
	u64 span = arguments_span(arguments), end = NUMBER("start_ns") + NUMBER("total_ns");

	if (!span)
		return;
	request_table_take_request(table, NUMBER("pid"), end, arguments);

	struct listed_request *request = request_table_find(table, span);

	if (request->record.end == end)
		free(TAKE(request->trace, clickhouse_text_at(row, "trace_file")));
}

void read_operation(void *context, json_object *row)
{
	CLEANUP(arguments_clear)
	struct arguments arguments =
		arguments_of(row, " span_id trace_id parent_id link kind text peer function file ");

	request_table_take_operation(&((struct loaded_profile *)context)->profile->requests,
				     NUMBER("start_ns"), NUMBER("start_ns") + NUMBER("total_ns"),
				     NUMBER("unfinished"), arguments);
}

void loaded_profile_clear(struct loaded_profile *loaded)
{
	struct symbol_by_id *known = loaded->by_id;

	HASH_CLEAR(hh, loaded->by_id);
	while (known)
		free(TAKE(known, known->hh.next));
	if (loaded->profile)
		sink_destroy(&(struct sink *){ &loaded->profile->printer.sink });
	symbols_clear(&loaded->symbols);
}
