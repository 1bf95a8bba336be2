/* bpftrace-py view */
#include "base/cleanup.h"
#include "cli/playback.h"
#include "cli/subcommands.h"

static int write_report(void *context, int fd)
{
	struct playback *playback = context;
	CLEANUP(sink_destroy)
	struct sink *sink = format_open(
		format_of(".html"), (struct destination){ fd, .header = playback->replay.header });

	playback_run_into(playback, sink);
	return sink->finish(sink);
}

int view_main(struct options *options, struct error *error)
{
	CLEANUP(playback_close) struct playback playback;
	int result =
		playback_open(&playback, options, &options->fleet, options->operands, 1, error);

	if (result >= 0 && playback.inputs.count > 1)
		return error_set(error, -EINVAL,
				 "%s has several traces. Use merge to make one of them",
				 options->operands[0]);
	return result < 0 ? result :
			    view_serve(playback.inputs.entries, &options->view,
				       &(struct view_report){ write_report, &playback }, error);
}
