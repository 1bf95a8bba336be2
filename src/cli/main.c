#include <fcntl.h>

#include "attach/command.h"
#include "base/cleanup.h"
#include "base/system.h"
#include "cli/subcommands.h"
#include "client/attach.h"
#include "client/elevate.h"
#include "client/launch.h"
#include "config/command_line.h"
#include "config/help.h"

static int capture_main(struct options *options, struct error *error)
{
	if (options->recorder_socket)
		return elevated_main(options);
	if (options->top)
		return top_main(options, error);
	return options->command ? launch_main(options) : attach_main(options);
}

static const struct subcommand {
	const char *name;
	u32 places; /* of the options that it takes */
	int (*run)(struct options *options, struct error *error);
} subcommands[] = {
	{ "top", IN_CAPTURE | IN_TOP, capture_main },
	{ "list", IN_INSPECT, list_main },
	{ "dump", IN_DUMP, dump_main },
	{ "doctor", IN_INSPECT, doctor_main },
	{ "report", IN_REPORT, report_main },
	{ "convert", IN_CONVERT, convert_main },
	{ "merge", IN_MERGE, convert_main },
	{ "view", IN_VIEW, view_main },
	{ "export", IN_EXPORT, export_main },
	{ "metrics", IN_METRICS, metrics_main },
	{ "daemon", IN_DAEMON, daemon_main },
	{ "ctl", IN_CTL | IN_CTL_START, ctl_main },
	{ NULL, IN_CAPTURE, capture_main },
};

/*
 * Otherwise a file that we open could take a closed stream's number, and get our messages. A
 * launched command still finds the stream closed.
 */
static void fill_closed_streams(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		if (fcntl(fd, F_GETFD) < 0)
			silence_fd(fd);
	}
}

int main(int argc, char **argv)
{
	const struct subcommand *subcommand = subcommands;
	CLEANUP(options_clear) struct options options;
	struct error error;

	fill_closed_streams();
	while (subcommand->name && (argc < 2 || strcmp(argv[1], subcommand->name) != 0))
		subcommand++;
	if (command_line_parse(&options, subcommand->places, argc, argv, &error) < 0) {
		say("%s", error.text);
		return options.command ? EXIT_LAUNCH_FAILED : EXIT_USAGE;
	}
	if (options.help || options.version) {
		options.help ? help_print(options.places) :
			       (void)puts("bpftrace-py " PROGRAM_VERSION);
		return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
	}

	int status = subcommand->run(&options, &error);

	if (status < 0)
		say("%s", error.text);
	return status < 0 ? EXIT_FAILURE : status;
}
