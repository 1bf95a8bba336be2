/* One capture, from loading BPF to the last byte of the trace. */
#pragma once

#include "capture/outcome.h"
#include "target/admit.h"
#include "trace/sink.h"

struct capture_options {
	const struct filter *filter;
	enum probes probes;
	u64 duration; /* 0 for no limit */
	bool verbose;

	pid_t pid; /* the command's process, which waits to call exec */
	int gate;  /* a byte written here lets it */
	int stop;  /* becomes readable when the capture should end */
	struct sink *sink;

	/* Called a few times a second, with the counts so far. */
	void (*on_progress)(void *context, const struct outcome *outcome);
	void *context;
};

/* Fails only before the command has been let go. Later faults are in the outcome. */
int capture_run(const struct capture_options *options, struct outcome *outcome,
		struct error *error);
