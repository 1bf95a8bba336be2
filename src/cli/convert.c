/* bpftrace-py convert and merge, which differ only in how many inputs they take. */
#include <signal.h>
#include <string.h>

#include "base/cleanup.h"
#include "cli/atomic_file.h"
#include "cli/playback.h"
#include "cli/subcommands.h"

#define IS_AN_INPUT (-ETXTBSY)

struct conversion {
	struct playback playback;
	struct atomic_file file;
	char *path; /* of the latest file */
	size_t files;
};

static int open_next(void *context, struct sink **sink)
{
	struct conversion *conversion = context;
	const char *output = conversion->playback.options->output;
	struct destination to = { STDOUT_FILENO, !strcmp(output, "-"),
				  .header = conversion->playback.replay.header };
	const struct inputs *inputs = &conversion->playback.inputs;
	int result = conversion->files ? atomic_file_commit(&conversion->file) : 0;

	to.source = inputs->count == 1 ? basename(inputs->entries->path) : NULL;
	if (result < 0)
		return result;
	atomic_file_clear(&conversion->file);
	free(TAKE(conversion->path, format_number_path(output, ++conversion->files)));
	if (!to.shared) {
		result = inputs_include(&conversion->playback.inputs, conversion->path) ?
				 IS_AN_INPUT :
				 atomic_file_open(&conversion->file, conversion->path);
		to.fd = conversion->file.fd;
	}
	if (result >= 0)
		*sink = format_open(format_of(output), to);
	return result;
}

/* An earlier, longer run's would be taken for parts of this one. */
static void remove_later_parts(const struct conversion *conversion)
{
	for (size_t number = conversion->files + 1;; number++) {
		AUTO_FREE char *path =
			format_number_path(conversion->playback.options->output, number);

		if (inputs_include(&conversion->playback.inputs, path) || unlink(path) < 0)
			return;
	}
}

static int write_files(struct conversion *conversion, struct error *error)
{
	const struct options *options = conversion->playback.options;
	struct sink_totals totals = { 0 };
	int result = playback_run(&conversion->playback, open_next, conversion, &totals);

	if (result >= 0)
		result = atomic_file_commit(&conversion->file);
	if (result == IS_AN_INPUT)
		return error_set(
			error, result,
			"%s is an input, and would be replaced. Choose another file with --output",
			conversion->path);
	if (result < 0)
		return error_set(
			error, result,
			"can't write %s: %s. Make room, or choose another file with --output",
			conversion->path, strerror(-result));
	if (options->limits.split && !options_prints(options))
		remove_later_parts(conversion);
	if (!options->quiet && !options_prints(options))
		say("wrote %s from %s to %s%s%s", units_events(totals.calls, totals.samples).text,
		    units_count(conversion->playback.inputs.count, "trace", "traces").text,
		    options->output, conversion->files > 1 ? " and on to " : "",
		    conversion->files > 1 ? conversion->path : "");
	return 0;
}

int convert_main(struct options *options, struct error *error)
{
	struct conversion conversion = { .file = NO_ATOMIC_FILE };
	int result = playback_open(&conversion.playback, options, &options->fleet,
				   options->operands, options->operand_count, error);

	signal(SIGXFSZ, SIG_IGN);
	if (result >= 0)
		result = write_files(&conversion, error);
	atomic_file_clear(&conversion.file);
	playback_close(&conversion.playback);
	free(conversion.path);
	return result;
}
