/* Plays inputs into a sink, on one clock, through the filter and time range of the options. */
#pragma once

#include "filter/filter.h"
#include "replay/input.h"
#include "replay/rule_choice.h"
#include "trace/filter_sink.h"

struct replay_options {
	struct filter_builder filter;
	bool filtered;
	u64 from, to; /* since the start; `to` is 0 for no end */
	u32 *pids;
	size_t pid_count, pid_capacity;
	bool find_sources, only_memory;
	const char *request; /* a trace id or a span id; or NULL */
	struct summed summed;
	bool keeps_pids; /* as for a merge */
	bool align;
	const char *mark; /* to align by; NULL for their starts */
};

struct replay {
	const struct replay_options *options;
	struct inputs *inputs;
	struct trace_header header; /* for the output */
	u64 start;		    /* of the earliest event, if there is a time range */
	struct rule_choice rules;
	bool many_hosts;
	bool picks_requests;
	u64 *spans; /* of those that it picks */
	size_t span_count;
};

/* Sorts the inputs, of which there must be one, and works out their clocks. */
int replay_plan(struct replay *replay, struct inputs *inputs, const struct replay_options *options,
		struct error *error);
/* The caller finishes the sink. */
void replay_run(const struct replay *replay, struct sink *sink,
		struct filter_sink_findings *findings);
void replay_clear(struct replay *replay);
