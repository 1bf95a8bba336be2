/* Opens the traces that report, convert, merge and view are given, and plays them into sinks. */
#pragma once

#include "config/options.h"

struct playback {
	const struct options *options;
	struct inputs inputs;
	struct replay replay;
};

int playback_open(struct playback *playback, const struct options *options,
		  const struct fleet_filter *filter, char **paths, int count, struct error *error);
/* Into one sink, or with --split into several. `open` makes each, and this finishes it. */
int playback_run(struct playback *playback, int (*open)(void *context, struct sink **sink),
		 void *context, struct sink_totals *totals);
/* Into a sink that the caller finishes. */
void playback_run_into(struct playback *playback, struct sink *sink);
void playback_close(struct playback *playback);
