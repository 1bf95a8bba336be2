/* What came of a capture: all that the summary says. */
#pragma once

#include "kernel/source_traits.h"
#include "requests/record.h"

#define MAX_LISTED_PYTHONS 100000
#define MAX_LABELS 65536      /* names of imports, audit events and the like */
#define MAX_ASYNC_TASKS 65536 /* alive in one process */

/* The strings are valid UTF-8. */
struct python_process {
	u32 pid;
	enum source source;
	char *version, *executable;
	char *reason;	  /* why it wasn't traced, or wasn't wholly; or NULL */
	u32 missing;	  /* kinds of event that it couldn't give */
	bool plain_names; /* its functions came without their classes */
	bool handed_over; /* from native probes */
	char *stayed;	  /* why it wasn't, though they cost it too much; or NULL */
};

struct running_process {
	u32 pid;
	char *name;
};

/* For each request as it ends, and for one that is kept as it is written unfinished. */
typedef void finished_request_fn(void *context, const struct request_record *request, bool kept);

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): grouped by subject */
struct outcome {
	bool started;	/* the command got to run, or we got to attach */
	bool refused;	/* nothing that was named could be traced; `pythons` says why */
	bool timed_out; /* the duration was reached */
	bool helper_died, kept_privileges;
	bool no_scheduler; /* the kernel refused what `idle` and `gil` need */
	bool too_many_tasks, too_many_labels, too_many_span_names;
	bool sources_timed_out;
	u64 missing_sources, sources_over_limit, skipped_events;
	u64 late_execs; /* programs that ran before the helper had them */
	int write_error;
	u64 duration;

	u64 calls, bytes, too_deep, unnamed_calls;
	/* All that were written; and of all that were taken, those that lack frames, for each
	 * cause. */
	u64 samples, unreadable_samples, deep_samples, skipped_samples;
	/* Suspended calls that a trigger on samples can miss: a library's, or some of asyncio's. */
	const char *unsampled_tasks;
	bool too_many_awaits;
	int no_timers;	 /* the errno with which the kernel refused them */
	u32 files_held;	 /* open, by the helper */
	u32 followed;	 /* Pythons being traced now */
	u64 ring_events; /* entries and returns that reached the recorder */
	struct counters kernel;
	enum limit limit;   /* that ended the recording */
	bool ever_recorded; /* some window was open */
	u64 matched_rules;
	u64 rule_calls[FILTER_RULES]; /* that matched each --start-on and --stop-on */

	u64 requests, kept_requests; /* the first have ended */
	u64 lost_requests,
		crowded_requests; /* the second were kept for want of memory to wait in */
	bool too_many_routes;
	u64 allocations, unfollowed_blocks;
	bool too_many_sites, unhooked_allocators, displaced_allocators;

	/* Scripts' requests that were ignored: how many, and the first. */
	u64 ignored_requests;
	char *ignored_request;
	const char *ignored_because;

	/* By --max-overhead. */
	u64 overhead; /* its estimate, in nanoseconds */
	u64 pauses;
	const struct symbol **muted;
	size_t muted_count, muted_capacity;
	bool over_budget;	       /* some process was over the limit, and couldn't be paused */
	bool over_budget_for_triggers; /* or wasn't, since a trigger might have been missed */
	/* Summed over processes: inside windows, and of that, while their calls went unseen. */
	u64 traced_time, missed_time;

	bool by_kind; /* processes that are alike share an entry, so that the list stays short */
	bool list_is_full; /* by_kind was set because the list reached its limit */
	struct python_process *pythons;
	size_t python_count, python_capacity;
	struct running_process *running; /* descendants that outlived the command */
	size_t running_count, running_capacity;
};

/* Whether two processes differ only in their pids. */
bool outcome_alike(const struct python_process *a, const struct python_process *b);
/* How many of its Pythons have a source. */
size_t outcome_traced(const struct outcome *outcome);

void outcome_clear(struct outcome *outcome);
