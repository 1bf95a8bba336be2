/* Counts and times for each route. A trace has them as marks, for the requests that it lacks. */
#pragma once

#include <uthash.h>

#include "base/histogram.h"
#include "requests/record.h"

#define MAX_ROUTES 1000
#define OTHER_METHOD "_OTHER" /* as OpenTelemetry has it */
#define OTHER_ROUTES "(other routes)"

/*
 * For any table of routes. If a new one has no room, this changes `name` to OTHER_ROUTES. That
 * takes no room itself, since it can come before some of the routes that were given a place.
 */
#define ROUTES_LOOK_UP(routes, name, route)                      \
	do {                                                     \
		HASH_FIND_STR(routes, name, route);              \
		if ((route) || HASH_COUNT(routes) < MAX_ROUTES)  \
			break;                                   \
		HASH_FIND_STR(routes, OTHER_ROUTES, route);      \
		if ((route) && HASH_COUNT(routes) == MAX_ROUTES) \
			(route) = NULL;                          \
		else                                             \
			(name) = OTHER_ROUTES;                   \
	} while (0)

/* Sums over some requests. */
struct request_sums {
	u64 count, total;
	u64 times[PARTS], operations[LISTED_KINDS];
};

struct route {
	char *name;
	u64 errors;
	struct histogram durations; /* its count is the route's */
	struct request_sums usual;
	u64 median; /* for request_table.c */
	UT_hash_handle hh;
};

/* Adds it if it is new. Past MAX_ROUTES, the rest are one. */
struct route *routes_find(struct route **routes, const char *name);
void routes_clear(struct route **routes);

void request_sums_add(struct request_sums *sums, const struct request_sums *more);

/* A request's name, with `{id}` for each part of its path that looks like one. The caller frees it.
 */
char *route_fold(const char *name);

/* Writes a route's figures as marks, and starts them again from zero. */
void route_write(struct route *route, struct sink *sink, struct track *track, u64 time);
void routes_take_mark(struct route **routes, struct arguments arguments);
