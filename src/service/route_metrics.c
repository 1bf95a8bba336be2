#include "service/route_metrics.h"

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "requests/routes.h"

/* In milliseconds, as OpenTelemetry advises for HTTP servers. */
static const u32 bounds[LATENCY_BUCKETS] = { 5,	  10,  25,   50,   75,	 100,  250,
					     500, 750, 1000, 2500, 5000, 7500, 10000 };

static const struct {
	const char *name, *type, *help;
} families[FAMILIES] = {
	{ "bpftrace_py_requests_total", "counter", "Requests that ended." },
	{ "bpftrace_py_request_errors_total", "counter", "Of those, the ones that failed." },
	{ "bpftrace_py_request_duration_seconds", "histogram", "How long they took." },
};

struct route_counts route_counts_of(const struct request_record *request)
{
	struct route_counts counts = { 1, request_is_error(request),
				       request->end - request->start };
	u32 bucket = 0;

	while (bucket < LATENCY_BUCKETS && counts.total > bounds[bucket] * NS_PER_MS)
		bucket++;
	if (bucket < LATENCY_BUCKETS)
		counts.buckets[bucket] = 1;
	return counts;
}

void route_metrics_add(struct route_metric **routes, const char *name,
		       const struct route_counts *counts)
{
	struct route_metric *route;

	ROUTES_LOOK_UP(*routes, name, route);
	if (!route) {
		route = must_allocate(sizeof(*route));
		route->name = must_copy(name);
		HASH_ADD_KEYPTR(hh, *routes, route->name, strlen(name), route);
	}
	route->counts.count += counts->count;
	route->counts.errors += counts->errors;
	route->counts.total += counts->total;
	for (u32 i = 0; i < LATENCY_BUCKETS; i++)
		route->counts.buckets[i] += counts->buckets[i];
}

void route_metrics_clear(struct route_metric **routes)
{
	struct route_metric *route = *routes;

	HASH_CLEAR(hh, *routes);
	while (route) {
		free(route->name);
		free(TAKE(route, route->hh.next));
	}
}

void route_metrics_print_heading(FILE *out, enum route_family family)
{
	fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", families[family].name, families[family].help,
		families[family].name, families[family].type);
}

/* Up to its labels' closing brace. */
static void print_series(FILE *out, enum route_family family, const char *suffix, const char *rule,
			 const char *route)
{
	fprintf(out, "%s%s{rule=\"%s\",route=\"", families[family].name, suffix, rule);
	for (; *route; route++) {
		if (*route == '"' || *route == '\\')
			fputc('\\', out);
		fputc(*route, out);
	}
	fputc('"', out);
}

static void print_histogram(FILE *out, const char *rule, const char *route,
			    const struct route_counts *counts)
{
	u64 below = 0;

	for (u32 i = 0; i < LATENCY_BUCKETS; i++) {
		print_series(out, FAMILY_DURATIONS, "_bucket", rule, route);
		fprintf(out, ",le=\"%g\"} %llu\n", bounds[i] / 1000.0, below += counts->buckets[i]);
	}
	print_series(out, FAMILY_DURATIONS, "_bucket", rule, route);
	fprintf(out, ",le=\"+Inf\"} %llu\n", counts->count);
	print_series(out, FAMILY_DURATIONS, "_sum", rule, route);
	fprintf(out, "} %.6f\n", (double)counts->total / NS_PER_S);
	print_series(out, FAMILY_DURATIONS, "_count", rule, route);
	fprintf(out, "} %llu\n", counts->count);
}

void route_metrics_print(FILE *out, enum route_family family, const char *rule,
			 const struct route_metric *routes)
{
	for (const struct route_metric *route = routes; route; route = route->hh.next) {
		if (family == FAMILY_DURATIONS) {
			print_histogram(out, rule, route->name, &route->counts);
			continue;
		}
		print_series(out, family, "", rule, route->name);
		fprintf(out, "} %llu\n",
			family == FAMILY_ERRORS ? route->counts.errors : route->counts.count);
	}
}
