/* A count and a latency histogram for each route, on their way from a worker to Prometheus. */
#pragma once

#include <stdio.h>
#include <uthash.h>

#include "requests/record.h"

#define LATENCY_BUCKETS 14

struct route_counts {
	u64 count, errors, total;
	u64 buckets[LATENCY_BUCKETS]; /* each has only those above the one before */
};

struct route_metric {
	char *name;
	struct route_counts counts;
	UT_hash_handle hh;
};

struct route_counts route_counts_of(const struct request_record *request);
/* Past MAX_ROUTES, the rest are one. */
void route_metrics_add(struct route_metric **routes, const char *name,
		       const struct route_counts *counts);
void route_metrics_clear(struct route_metric **routes);

enum route_family {
	FAMILY_REQUESTS,
	FAMILY_ERRORS,
	FAMILY_DURATIONS,
	FAMILIES,
};

/* Prometheus wants all lines of one family together, under one heading. */
void route_metrics_print_heading(FILE *out, enum route_family family);
void route_metrics_print(FILE *out, enum route_family family, const char *rule,
			 const struct route_metric *routes);
