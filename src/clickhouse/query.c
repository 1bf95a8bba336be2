/* A sum's name starts with an underscore, since an alias would hide the column of its name. */
#include "clickhouse/query.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "clickhouse/schema.h"
#include "clickhouse/selection.h"

#define MOST_STACKS 200000

#define AGGREGATE(function, column) ", " function "(" column ") AS _" column
#define SUM(column) AGGREGATE("sum", column)
#define MOST(column) AGGREGATE("max", column)
#define ANY(column) AGGREGATE("any", column)
#define DURATIONS      \
	MOST("max_ns") \
	", sumMap(bucket_ns, bucket_counts) AS _buckets" AGGREGATE("groupArrayArray(6)", "exact_ns")
#define SUM_OF_PART(part, name, title) SUM(name "_ns")
#define SPAN_COLUMNS "span_id, trace_id, parent_id, link, start_ns, total_ns, unfinished"

/* Runs a query on the server of `scope`, and gives its rows to a reader. */
#define LOAD(reader, ...) \
	clickhouse_run(&scope->server, reader, scope->loaded, scope->error, __VA_ARGS__)

struct scope {
	struct clickhouse server;
	struct loaded_profile *loaded;
	struct error *error;
	const char *database;
	struct selection selection;
};

static void scope_clear(struct scope *scope)
{
	clickhouse_close(&scope->server);
	selection_clear(&scope->selection);
}

static int load_tiers(struct scope *scope, int (*load)(struct scope *, const struct tier *))
{
	int result = 0;

	for (size_t i = 0; i < scope->selection.tier_count && result >= 0; i++)
		result = load(scope, &scope->selection.tiers[i]);
	return result;
}

static int load_totals(struct scope *scope, const struct tier *tier)
{
	return LOAD(read_totals,
		    "SELECT count() AS _chunks, minIf(first_ns, first_ns > 0) AS _first_ns" MOST(
			    "last_ns") SUM("calls") SUM("samples") SUM("lost_calls")
			    SUM("lost_returns") SUM("too_deep") MOST("suspends") MOST("tree_full")
				    MOST("incomplete") " FROM %s.chunks%s WHERE %s",
		    scope->database, tier->suffix, tier->rows);
}

static int load_symbols(struct scope *scope)
{
	return LOAD(read_symbol,
		    "SELECT id" ANY("name") ANY("module") ANY("file") ANY("line") ANY("category")
			    ANY("origin")
				    ANY("caller_only") " FROM %s.symbols WHERE %s GROUP BY id",
		    scope->database, scope->selection.names);
}

/* A wait has one row for its slices, and another for its samples. One key is faster than two. */
static int load_functions(struct scope *scope, const struct tier *tier)
{
	return LOAD(read_function,
		    "SELECT any(symbol) AS _symbol" SUM("calls") SUM("samples") SUM("total_ns")
			    SUM("await_ns") SUM("self_ns") SUM("cpu_ns") SUM("self_cpu_ns")
				    SUM("gil_ns") MOST("cpu_unknown") DURATIONS
		    " FROM %s.functions%s WHERE %s GROUP BY symbol + (samples > 0)",
		    scope->database, tier->suffix, tier->rows);
}

struct counted_stacks {
	struct loaded_profile *loaded;
	size_t count;
};

static void take_stack(void *context, json_object *row)
{
	struct counted_stacks *stacks = context;

	stacks->count++;
	read_stack(stacks->loaded, row);
}

static int load_stacks(struct scope *scope, const struct tier *tier)
{
	struct counted_stacks stacks = { scope->loaded };
	int result = clickhouse_run(
		&scope->server, take_stack, &stacks, scope->error,
		"SELECT _symbols, _calls, _samples, _self_ns, _cpu_ns, _await_ns, _moved_ns, _moved_cpu_ns, _cpu_unknown"
		" FROM (SELECT id AS path" ANY(
			"symbols") " FROM %s.paths WHERE %s GROUP BY id) AS names"
				   " GLOBAL ALL INNER JOIN (SELECT path" SUM("calls") SUM(
					   "samples") SUM("self_ns") SUM("cpu_ns") SUM("await_ns")
					   SUM("moved_ns") SUM("moved_cpu_ns") MOST(
						   "cpu_unknown") " FROM %s.stacks%s WHERE %s GROUP BY path ORDER BY abs(_self_ns) DESC LIMIT %d) AS figures USING (path)",
		scope->database, scope->selection.names, scope->database, tier->suffix, tier->rows,
		MOST_STACKS);

	if (stacks.count >= MOST_STACKS) {
		scope->loaded->incomplete = true;
		say("warning: only the 200,000 stacks with the most time of their own are shown. Narrow it with --since, --host or --label");
	}
	return result;
}

/* A route's usual requests are those that weren't kept, and the kept ones up to its median. */
static int load_usual(struct scope *scope)
{
	AUTO_FREE char *ids = must_copy("0");
	AUTO_FREE char *medians = must_copy("0");

	for (const struct route *route = scope->loaded->profile->requests.routes; route;
	     route = route->hh.next) {
		free(TAKE(ids, must_format("%s, %llu", ids, hash_string(route->name))));
		free(TAKE(medians, must_format("%s, %llu", medians,
					       histogram_percentile(&route->durations, 50))));
	}
	return LOAD(
		read_usual,
		"SELECT route" SUM("requests") SUM("total_ns") EACH_PART(SUM_OF_PART) SUM(
			"sql_count") SUM("http_count") SUM("cache_count")
			SUM("task_count") " FROM %s.routes WHERE %s AND (kept = 0 OR total_ns <= arrayElement([%s], indexOf([%s], route_id))) GROUP BY route",
		scope->database, scope->selection.requests, medians, ids);
}

static char *condition_for_id(const char *id)
{
	char *text = NULL;
	size_t size;
	FILE *out = must_have(open_memstream(&text, &size));

	for (int i = 0; id && i < 2; i++) {
		fputs(i ? ") OR trace_id = lower(" : " AND (span_id = lower(", out);
		clickhouse_print_text(out, id);
	}
	fputs(id ? "))" : "", out);
	fclose(out);
	return must_have(text);
}

static int load_requests(struct scope *scope, const struct fleet_query *query)
{
	struct request_table *table = &scope->loaded->profile->requests;
	const char *database = scope->database;
	AUTO_FREE char *id = condition_for_id(query->request);
	AUTO_FREE char *slowest = must_format(
		"%s AND span_id GLOBAL IN (SELECT span_id FROM %s.requests WHERE %s%s GROUP BY span_id ORDER BY max(total_ns) DESC, span_id LIMIT %zu)",
		scope->selection.requests, database, scope->selection.requests, id,
		MIN(query->requests ?: MOST_LOADED_REQUESTS, MOST_LOADED_REQUESTS));
	int result = LOAD(read_route,
			  "SELECT route" SUM("errors") DURATIONS
			  " FROM %s.routes WHERE %s GROUP BY route ORDER BY sum(requests) DESC",
			  database, scope->selection.requests);

	if (result >= 0)
		result = load_usual(scope);
	if (result >= 0)
		result = LOAD(read_request_count,
			      "SELECT uniqExact(span_id) AS _kept FROM %s.requests WHERE %s%s",
			      database, scope->selection.requests, id);
	if (result >= 0)
		result = LOAD(
			read_request,
			"SELECT " SPAN_COLUMNS
			", cpu_ns, status, failed, sql, http, cache, task, request, route, target, causes, pid, trace_file FROM %s.requests WHERE %s",
			database, slowest);
	table->unlisted -= MIN(table->unlisted, HASH_COUNT(table->by_span));
	table->routes_are_whole = true;
	if (result >= 0 && table->unlisted &&
	    (!query->requests || query->requests > MOST_LOADED_REQUESTS))
		say("warning: only the slowest 10,000 requests are listed. Narrow it with --since, --host or --label");
	return result < 0 ?
		       result :
		       LOAD(read_operation,
			    "SELECT " SPAN_COLUMNS
			    ", `index`, kind, text, peer, line, `function`, file FROM %s.operations WHERE %s",
			    database, slowest);
}

int query_load(struct loaded_profile *loaded, const struct fleet_query *query, struct error *error)
{
	const struct profile_options *options = &loaded->profile->options;
	CLEANUP(scope_clear) struct scope scope = { .loaded = loaded, error };
	int result = clickhouse_open(&scope.server, query->url, error);

	if (result >= 0)
		result = schema_check(&scope.server, error);
	if (result < 0)
		return result;
	scope.database = scope.server.database;
	result = selection_make(&scope.selection, &scope.server, query->filter, query->summed,
				error);
	if (result >= 0)
		result = load_tiers(&scope, load_totals);
	if (result >= 0 && !loaded->chunks)
		return error_set(
			error, -ENOENT,
			"%s has no trace that began at that time, on such a host, with those labels. Ask for more",
			scope.server.url);
	if (result >= 0 && query->functions)
		result = load_symbols(&scope);
	if (result >= 0 && query->functions)
		result = load_tiers(&scope, load_functions);
	if (result >= 0 && options->tree)
		result = load_tiers(&scope, load_stacks);
	return result >= 0 && options->requests ? load_requests(&scope, query) : result;
}
