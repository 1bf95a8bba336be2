#include "requests/request_table.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "requests/joins.h"

#define MOST_CALLERS 256 /* in a chain, which in a damaged trace may be a loop */

struct listed_request *request_table_find(struct request_table *table, u64 span)
{
	struct listed_request *request;

	HASH_FIND(hh, table->by_span, &span, sizeof(span), request);
	if (!request) {
		request = must_allocate(sizeof(*request));
		request->span = span;
		HASH_ADD(hh, table->by_span, span, sizeof(span), request);
	}
	return request;
}

/* One may come as it stood and again as it ended, or in two files. */
void request_table_take_request(struct request_table *table, u32 pid, u64 end,
				struct arguments arguments)
{
	CLEANUP(request_clear) struct request_record record;

	if (!request_from_arguments(&record, arguments, end))
		return;

	struct request_record *known = &request_table_find(table, record.span)->record;

	record.pid = pid;
	if (!known->name || (known->cut && (!record.cut || record.end > known->end)))
		record = TAKE(*known, record);
}

void request_table_take_operation(struct request_table *table, u64 start, u64 end, bool cut,
				  struct arguments arguments)
{
	CLEANUP(operation_clear) struct operation operation = { 0 };

	if (!operation_from_arguments(&operation, arguments))
		return;

	struct listed_request *request = request_table_find(table, operation.request);
	struct operation *known = &GROW(request->operations, request->operation_capacity,
					operation.index + 1)[operation.index]
					   .operation;

	request->operation_count = MAX(request->operation_count, operation.index + 1);
	operation.start = start;
	operation.end = end;
	operation.cut = cut;
	if (!known->text || end - start > known->end - known->start)
		operation = TAKE(*known, operation);
}

void request_table_take_slice(struct request_table *table, u32 pid, const struct symbol *symbol,
			      u64 start, u64 end, enum cut cut, struct arguments arguments)
{
	if (symbol->category == CATEGORY_REQUEST)
		request_table_take_request(table, pid, end, arguments);
	else if (symbol->category == CATEGORY_OPERATION)
		request_table_take_operation(table, start, end, cut & CUT_END, arguments);
}

void request_table_take_mark(struct request_table *table, u32 pid, const struct instant *instant)
{
	if (instant->category != CATEGORY_SERVING)
		return;
	if (!strcmp(instant->name, MARK_ROUTE))
		routes_take_mark(&table->routes, instant->arguments);
	else if (!strcmp(instant->name, MARK_RUNNING))
		request_table_take_request(table, pid, instant->time, instant->arguments);
}

void request_table_mark_seen(struct request_table *table)
{
	for (struct listed_request *request = table->by_span; request; request = request->hh.next) {
		request->seen_until = request->record.end;
		request->seen_whole = request->record.name && !request->record.cut;
	}
}

static u64 duration_of(const struct listed_request *request)
{
	return request->record.end - request->record.start;
}

struct request_sums request_sums_of(const struct listed_request *request)
{
	struct request_sums sums = { 1, duration_of(request) };

	for (u32 part = 0; part < PARTS; part++)
		sums.times[part] = request_time_in(&request->record, part);
	memcpy(sums.operations, request->record.counts, sizeof(sums.operations));
	return sums;
}

static void add_to_routes(struct request_table *table)
{
	for (size_t i = 0; i < table->count; i++) {
		struct listed_request *request = table->requests[i];

		request->route = routes_find(&table->routes, request->record.route);
		if (request->record.cut || table->routes_are_whole)
			continue;
		histogram_add(&request->route->durations, duration_of(request));
		request->route->errors += request_is_error(&request->record);
	}
	for (struct route *route = table->routes; route; route = route->hh.next)
		route->median = histogram_percentile(&route->durations, 50);
	for (size_t i = 0; i < table->count; i++) {
		struct listed_request *request = table->requests[i];
		struct request_sums sums = request_sums_of(request);

		request->is_usual = !request->record.cut && sums.total <= request->route->median;
		if (request->is_usual && !table->routes_are_whole)
			request_sums_add(&request->route->usual, &sums);
	}
}

static void join(void *table, const struct join_end *call, const struct join_end *request)
{
	struct listed_operation *operation = call->user;

	operation->caused = request->user;
	operation->caused->caller = request_table_find(table, operation->operation.request);
}

/* One that came with no traceparent is in the trace of whatever caused it. */
static void inherit_trace(struct listed_request *request)
{
	const struct listed_request *root = request;

	for (u32 i = 0; i < MOST_CALLERS && root->caller && !root->record.context.parent; i++)
		root = root->caller;
	memmove(request->record.context.trace, root->record.context.trace,
		sizeof(root->record.context.trace));
}

static void join_all(struct request_table *table)
{
	struct join_ends calls = { 0 }, requests = { 0 };

	for (size_t i = 0; i < table->count; i++) {
		struct listed_request *request = table->requests[i];

		joins_add_request(&requests, &request->record, request);
		for (size_t j = 0; j < request->operation_count; j++)
			joins_add_call(&calls, &request->operations[j].operation,
				       &request->operations[j]);
	}
	joins_find(&calls, &requests, join, table);
	for (size_t i = 0; i < table->count; i++)
		inherit_trace(table->requests[i]);
	free(calls.entries);
	free(requests.entries);
}

static int compare_requests(const void *first, const void *second)
{
	const struct listed_request *a = *(void *const *)first, *b = *(void *const *)second;
	int order = COMPARE(duration_of(b), duration_of(a));

	return order ? order : COMPARE(a->span, b->span);
}

static int compare_routes(const struct route *a, const struct route *b)
{
	int order = COMPARE(b->durations.max, a->durations.max);

	return order ? order : strcmp(a->name, b->name);
}

void request_table_sort_routes(struct request_table *table)
{
	HASH_SORT(table->routes, compare_routes);
}

static void close_gaps(struct listed_request *request)
{
	for (size_t i = 0, all = TAKE(request->operation_count, 0); i < all; i++) {
		if (request->operations[i].operation.text)
			request->operations[request->operation_count++] = request->operations[i];
	}
}

void request_table_finish(struct request_table *table)
{
	table->requests = must_allocate((HASH_COUNT(table->by_span) + 1) * sizeof(void *));
	for (struct listed_request *request = table->by_span; request; request = request->hh.next) {
		close_gaps(request);
		if (request->record.name)
			table->requests[table->count++] = request;
	}
	qsort(table->requests, table->count, sizeof(void *), compare_requests);
	add_to_routes(table);
	request_table_sort_routes(table);
	join_all(table);
}

void request_table_clear(struct request_table *table)
{
	struct listed_request *request = table->by_span;

	HASH_CLEAR(hh, table->by_span);
	while (request) {
		while (request->operation_count)
			operation_clear(&request->operations[--request->operation_count].operation);
		free(request->operations);
		free(request->trace);
		request_clear(&request->record);
		free(TAKE(request, request->hh.next));
	}
	routes_clear(&table->routes);
	free(table->requests);
}

struct request_sums request_usual(const struct listed_request *request)
{
	struct request_sums usual = request->route->usual, own = request_sums_of(request);

	if (!request->is_usual)
		return usual;
	usual.count--;
	usual.total -= own.total;
	for (u32 part = 0; part < PARTS; part++)
		usual.times[part] -= own.times[part];
	for (u32 kind = 0; kind < LISTED_KINDS; kind++)
		usual.operations[kind] -= own.operations[kind];
	return usual;
}

u64 request_parent(const struct listed_request *request)
{
	return request->caller ? request->caller->span : request->record.context.parent;
}

static bool is_same(const struct operation *a, const struct operation *b)
{
	return a->kind == b->kind && a->place.line == b->place.line && !strcmp(a->text, b->text) &&
	       !strcmp(a->place.file ? a->place.file : "", b->place.file ? b->place.file : "");
}

static int compare_groups(const void *first, const void *second)
{
	return COMPARE(((const struct operation_group *)second)->total,
		       ((const struct operation_group *)first)->total);
}

struct operation_group *request_group_operations(const struct listed_request *request,
						 size_t *count)
{
	struct operation_group *groups =
		must_allocate((request->operation_count + 1) * sizeof(*groups));

	*count = 0;
	for (const struct listed_operation *listed = request->operations;
	     listed && listed < request->operations + request->operation_count; listed++) {
		const struct operation *operation = &listed->operation;
		struct operation_group *group = groups;

		while (group->longest && !is_same(&group->longest->operation, operation))
			group++;
		*count += !group->count++;
		group->total += operation->end - operation->start;
		if (!group->longest ||
		    operation->end - operation->start >
			    group->longest->operation.end - group->longest->operation.start)
			group->longest = listed;
	}
	SORT(groups, *count, compare_groups);
	return groups;
}
