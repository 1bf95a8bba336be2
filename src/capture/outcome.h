/* What came of a capture: all that the summary says. */
#pragma once

#include "records.h"

/* The strings are valid UTF-8. */
struct python_process {
	u32 pid;
	enum source source;
	char *version, *executable;
	char *reason;	  /* why it wasn't traced, or wasn't wholly; or NULL */
	bool plain_names; /* its functions came without their classes */
};

struct running_process {
	u32 pid;
	char *name;
};

struct outcome {
	bool started;	/* the command got to run */
	bool refused;	/* we ended it first; pythons[0] says why */
	bool timed_out; /* the duration was reached */
	bool keeper_died;
	int write_error;
	u64 duration;

	u64 calls, bytes, too_deep;
	u64 ring_events; /* entries and returns that reached the loader */
	struct counters kernel;

	struct python_process *pythons;
	size_t python_count, python_capacity;
	struct running_process *running; /* descendants that outlived the command */
	size_t running_count, running_capacity;
};

void outcome_clear(struct outcome *outcome);
