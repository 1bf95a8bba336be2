/* The requests and routes of a trace, gathered for a report. */
#pragma once

#include "requests/routes.h"

struct listed_operation {
	struct operation operation;    /* with no text if the trace lacks it */
	struct listed_request *caused; /* or NULL */
};

struct listed_request {
	u64 span;
	struct request_record record;	     /* with no name if only its operations came */
	struct listed_operation *operations; /* by index */
	size_t operation_count, operation_capacity;
	struct listed_request *caller;
	struct route *route;
	bool is_usual; /* it counts in its route's sums */
	char *trace;   /* the file that has it, if it comes from a store */
	/* How an earlier file had it, whose requests have been exported. */
	u64 seen_until;
	bool seen_whole;
	UT_hash_handle hh;
};

struct request_table {
	struct listed_request *by_span;
	struct route *routes;
	/* From request_table_finish(). */
	struct listed_request **requests; /* slowest first */
	size_t count;
	/* A store gives routes with every request in them, and only the slowest of those. */
	bool routes_are_whole;
	u64 unlisted;
};

struct listed_request *request_table_find(struct request_table *table, u64 span);
/* These keep the fuller of two that are the same. */
void request_table_take_request(struct request_table *table, u32 pid, u64 end,
				struct arguments arguments);
void request_table_take_operation(struct request_table *table, u64 start, u64 end, bool cut,
				  struct arguments arguments);
/* After an earlier file of the capture, before the one that is to be exported. */
void request_table_mark_seen(struct request_table *table);

/* For a slice or a mark on any track but a thread's. */
void request_table_take_slice(struct request_table *table, u32 pid, const struct symbol *symbol,
			      u64 start, u64 end, enum cut cut, struct arguments arguments);
void request_table_take_mark(struct request_table *table, u32 pid, const struct instant *instant);
/* Joins the requests, and adds them to their routes. */
void request_table_finish(struct request_table *table);
/* Puts the routes in order of their longest requests. */
void request_table_sort_routes(struct request_table *table);
void request_table_clear(struct request_table *table);

struct request_sums request_sums_of(const struct listed_request *request);
/* Sums over its route's other requests: those that weren't kept, and the quicker half of the rest.
 */
struct request_sums request_usual(const struct listed_request *request);
/* The span id of what caused it, or 0. */
u64 request_parent(const struct listed_request *request);

/* Operations with the same text, from the same line. */
struct operation_group {
	const struct listed_operation *longest;
	u64 count, total;
};

/* The caller frees them. The longest come first. */
struct operation_group *request_group_operations(const struct listed_request *request,
						 size_t *count);
