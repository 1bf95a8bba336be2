/* One capture, from loading BPF to the last byte of the trace. */
#pragma once

#include "attach/selection.h"
#include "decode/outcome.h"
#include "decode/settings.h"
#include "filter/filter.h"
#include "trace/sink.h"

/* A byte on the control socket. */
enum capture_command {
	COMMAND_STOP, /* closes every window; the capture goes on */
	COMMAND_START,
	COMMAND_DUMP,
};

struct capture_options {
	const struct filter_builder *filter;
	enum probes probes;
	u64 duration;	/* 0 for no limit */
	u32 ring_bytes; /* a power of two */
	struct decoder_settings decoding;
	bool verbose;
	bool acts_as_others; /* the sink makes files as a user */

	struct selection *selection;
	u64 asked;   /* when the user named the selection */
	int gate;    /* at a launch: a byte written here lets the command call exec */
	int control; /* a socket that brings commands, and is shut when the capture should end */
	struct sink *sink;
	bool flight;		 /* the sink is from flight_new() */
	struct symbols *symbols; /* that the sink and the outcome will point into */

	/*
	 * Called, if it is set, after each flush while recording. It may wait for a slow reader,
	 * but not past `deadline`, nor while `control` is readable. A failure is a write error.
	 */
	int (*deliver)(void *context, u64 deadline);
	/* Called when all that was there to attach to is being recorded. */
	void (*on_ready)(void *context, const struct outcome *outcome);
	/* Called with the counts so far: a few times a second, or once a second while idle. */
	void (*on_progress)(void *context, const struct outcome *outcome);
	/* Called when a command to start or stop has taken effect. */
	void (*on_switch)(void *context, bool recording);
	/* Called, if it is set, after COMMAND_DUMP. All events so far have reached the sink. */
	void (*on_dump)(void *context, const struct outcome *outcome);
	finished_request_fn *on_request; /* may be NULL */
	void *context;
};

/* Fails only before any process has been touched. Later faults are in the outcome. */
int capture_run(const struct capture_options *options, struct outcome *outcome,
		struct error *error);
