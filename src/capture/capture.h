/* One capture, from loading BPF to the last byte of the trace. */
#pragma once

#include "capture/outcome.h"
#include "target/selection.h"
#include "trace/sink.h"

struct capture_options {
	const struct filter *filter;
	enum probes probes;
	u64 duration; /* 0 for no limit */
	bool verbose;

	struct selection *selection;
	u64 asked; /* when the user named it */
	int gate;  /* at a launch: a byte written here lets the command call exec */
	int stop;  /* becomes readable when the capture should end */
	struct sink *sink;

	/* Called when all that was there to attach to is being recorded. */
	void (*on_ready)(void *context, const struct outcome *outcome);
	/* Called a few times a second, with the counts so far. */
	void (*on_progress)(void *context, const struct outcome *outcome);
	void *context;
};

/* Fails only before any process has been touched. Later faults are in the outcome. */
int capture_run(const struct capture_options *options, struct outcome *outcome,
		struct error *error);
