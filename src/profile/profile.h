/* A sink that aggregates the stream. Every table, graph and profile format is printed from one. */
#pragma once

#include <uthash.h>

#include "base/histogram.h"
#include "profile/memory.h"
#include "profile/printer.h"
#include "profile/tree.h"
#include "requests/request_table.h"

enum grouping {
	BY_FUNCTION,
	BY_MODULE,
	BY_THREAD,
	BY_PROCESS,
	BY_LINE,
	BY_ROUTE,    /* only as an option: routes have a table of their own */
	BY_LOCATION, /* a function, whatever module it was loaded as */
};

/* In nanoseconds. `total` and `cpu` count a call only if it isn't inside another of its row. */
struct times {
	u64 calls, outermost_calls;
	u64 total, cpu;
	u64 self, self_cpu; /* without the time of its callees */
	u64 await; /* the part of `total` that it was suspended; no other has any of that */
};

struct row {
	struct times times;
	u32 active; /* its open calls, on the track that last had an event */
	u32 index;  /* in its table */
	u32 pid, tid;
	bool has_pid;	  /* another tool's may be 0 */
	bool cpu_unknown; /* of any of its calls, so its `cpu` and `self_cpu` mean nothing */
	/* A row has either calls or samples. These are those whose stacks it is in. */
	u64 samples, last_sample;
	u64 gil;  /* of their time, that with the GIL held */
	u32 line; /* for BY_LINE */
	struct histogram durations;
	const struct symbol *symbol; /* NULL unless it is one function, or one cause of waits */
	char *name, *role;	     /* the second is a process's, or NULL */
	char *key;
	UT_hash_handle hh;
};

struct slow_call {
	u64 start, duration, cpu, await; /* `cpu` may be UNKNOWN_TIME */
	u32 pid, tid;
	enum cut cut;
	size_t depth;
	const struct symbol **stack; /* itself, and then its callers */
};

struct frame;
struct profile;

/* For a thread's slice that ends at `time`. It is frames[depth], and frames[1] is the outermost. */
typedef void profile_slice_fn(void *context, const struct track_info *thread,
			      const struct frame *frames, size_t depth, u64 time, enum cut cut);

struct profile_options {
	enum grouping by;
	bool tree;
	size_t slowest;			 /* how many calls to keep */
	const struct filter *slowest_of; /* if it is set, they must match a RULE_WITHIN */
	void (*print)(FILE *out, struct profile *profile); /* at the end, if set */
	void *context;
	bool lines; /* as for BY_LINE, but beside the rows */
	bool requests;
	profile_slice_fn *on_slice;
	void *slice_context;
};

struct profile {
	struct printer printer;
	struct profile_options options;
	struct row *rows, *waits, *gaps, *lines;
	struct tree tree;
	struct request_table requests;
	struct memory_profile memory;
	struct slow_call *slowest; /* slowest first */
	size_t slow_count;
	u64 first, last; /* times */
	u64 lost_calls, lost_returns, too_deep;
	bool has_steps;
	bool cpu_unknown; /* of any row */

	u64 slow_threshold, track_count;
	u64 sample_count;
	bool sample_awaits; /* the one being added is of a suspended call */
	struct sampled_line *sampled_lines;
	struct symbol_info *infos;
	size_t info_capacity;
	struct track *tracks, *current;
};

struct profile *profile_new(const struct destination *to, const struct profile_options *options);

/* Zeroes its rows, tree, routes and totals. The calls that are open still count when they end. */
void profile_restart(struct profile *profile);

/* For BY_FUNCTION and BY_LOCATION. */
struct row *profile_row(const struct profile *profile, const struct symbol *symbol);

/* The tree for a graph, by name: of times, or of live bytes if it is of memory. */
const struct tree *profile_finish_tree(struct profile *profile);

/* With the option `lines`. NULL if no sample was there. */
const struct row *profile_line(const struct profile *profile, const char *file, u32 line);

typedef void profile_visit_fn(void *context, const struct row *row, const struct times *times);

/* Calls `add` with what each unfinished call would add to its row, were it to end at `now`. */
void profile_visit_open(struct profile *profile, u64 now, profile_visit_fn *add, void *context);

static inline u64 profile_duration(const struct profile *profile)
{
	return profile->last - MIN(profile->first, profile->last);
}

/* If it has nothing else, its tables and graphs are of memory. */
static inline bool profile_is_of_memory(const struct profile *profile)
{
	return profile->memory.sites && !profile->printer.sink.totals.calls &&
	       !profile->sample_count;
}

INLINE void times_add(struct times *sum, const struct times *more)
{
	sum->calls += more->calls;
	sum->outermost_calls += more->outermost_calls;
	sum->total += more->total;
	sum->cpu += more->cpu;
	sum->await += more->await;
	sum->self += more->self;
	sum->self_cpu += more->self_cpu;
}
