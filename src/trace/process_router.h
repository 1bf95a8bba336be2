/* A sink that passes each process's tracks on to a sink of its own, or to none. */
#pragma once

#include "trace/sink.h"

struct process_router_options {
	/* Asked at a track's first event, when its process has its labels. NULL drops it. */
	struct sink *(*choose)(void *context, const struct track_info *track);
	/* May be NULL. Before each event that has a time. */
	void (*advance)(struct sink *next, u64 time);
	void *context;
};

/* The caller owns and finishes the sinks that it chooses. */
struct sink *process_router_new(const struct process_router_options *options);
