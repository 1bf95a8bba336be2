#pragma once

#include "fuzz.h"
#include "replay/replay.h"

/* As convert and merge would. `choices` picks the format, the cuts and how many copies. */
static inline void replay(int fd, u8 choices)
{
	AUTO_FREE char *path = must_format("/proc/self/fd/%d", fd);
	CLEANUP(inputs_clear) struct inputs inputs = { 0 };
	CLEANUP(sink_destroy) struct sink *sink = checker_new(choices & 15);
	struct replay_options options = { .filtered = choices & 16,
					  .from = choices & 32 ? 1000 : 0 };
	struct replay replay;
	struct error error;

	filter_init(&options.filter);
	if (options.filtered)
		filter_add(&options.filter, "func!=leaf, depth<=3, duration>1us", &error);
	for (int copies = choices & 64 ? 2 : 1; copies--;) {
		if (inputs_add(&inputs, path, false, &error) < 0)
			return;
	}
	if (replay_plan(&replay, &inputs, &options, &error) < 0)
		return;
	replay_run(&replay, sink, &(struct filter_sink_findings){ 0 });
	sink->finish(sink);
}
