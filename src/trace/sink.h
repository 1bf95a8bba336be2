/*
 * The event stream, as an output format receives it. On each track, times rise strictly and every
 * begin() gets its end(); src/trace/balance.c sees to that.
 */
#pragma once

#include "trace/symbols.h"

/* Which edges of a slice are the recording's and not the call's. */
enum cut {
	CUT_NONE = 0,
	CUT_START = 1,
	CUT_END = 2,
	CUT_BOTH = CUT_START | CUT_END,
};

struct process_info {
	u64 serial; /* unique in the trace, as a pid is not */
	u32 pid;
	const char *name;
};

struct thread_info {
	const struct process_info *process;
	u32 tid;
	const char *name;
};

struct loss {
	u64 start, end;
	u64 calls, returns;
};

struct sink_totals {
	u64 calls, bytes; /* that have reached the file */
};

/* A sink's own state for one thread. */
struct track;

/* A failed write is remembered; flush() reports it, and later events are dropped. */
struct sink {
	void (*describe_process)(struct sink *sink, const struct process_info *process);
	struct track *(*open_track)(struct sink *sink, const struct thread_info *thread);
	void (*describe_track)(struct sink *sink, struct track *track,
			       const struct thread_info *thread);
	void (*close_track)(struct sink *sink, struct track *track);

	void (*begin)(struct sink *sink, struct track *track, u64 time,
		      const struct symbol *symbol);
	void (*end)(struct sink *sink, struct track *track, u64 time, enum cut cut);
	void (*lost)(struct sink *sink, struct track *track, const struct loss *loss);

	int (*flush)(struct sink *sink);
	void (*destroy)(struct sink *sink);

	struct sink_totals totals;
};
