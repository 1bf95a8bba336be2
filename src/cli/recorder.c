#include "cli/recorder.h"

#include <signal.h>

#include "base/system.h"
#include "capture/capture.h"
#include "cli/progress.h"
#include "cli/summary.h"
#include "trace/perfetto.h"

/* Signals are the client's business. The recording ends when it says so, or dies. */
static void detach(int socket)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	signal(SIGCHLD, SIG_DFL);
	setsid();
	close_others(STDERR_FILENO + 1, &socket, 1);
	silence_fd(STDIN_FILENO);
	silence_fd(STDOUT_FILENO);
}

static struct sink *open_sink(int fd)
{
	struct trace_header header = { PROGRAM_VERSION, "", now_ns(), clock_ns(CLOCK_MONOTONIC),
				       clock_ns(CLOCK_REALTIME) };

	gethostname(header.host, sizeof(header.host) - 1);
	return perfetto_writer_new(fd, &header);
}

struct feedback {
	const struct options *options;
	struct progress progress;
};

static void on_ready(void *context, const struct outcome *outcome)
{
	summary_print_ready(((struct feedback *)context)->options, outcome);
}

static void on_progress(void *context, const struct outcome *outcome)
{
	progress_update(&((struct feedback *)context)->progress, outcome);
}

static enum recorder_reply record(const struct options *options,
				  const struct recorder_request *request, const int *fds,
				  int socket, pid_t client)
{
	struct feedback feedback = { options, progress_new(client, !options->quiet) };
	struct selection selection = options->selection;
	struct capture_options capture = {
		.filter = &options->filter.filter,
		.probes = options->probes,
		.duration = options->duration,
		.verbose = options->verbose,
		.selection = &selection,
		.asked = request->began,
		.gate = fds[REQUEST_GATE],
		.stop = socket,
		.sink = open_sink(fds[REQUEST_TRACE]),
		.on_ready = on_ready,
		.on_progress = on_progress,
		.context = &feedback,
	};
	CLEANUP(outcome_clear) struct outcome outcome = { 0 };
	struct error error;

	if (options->command)
		pids_add(&selection.pids, request->command);

	int result = capture_run(&capture, &outcome, &error);

	capture.sink->destroy(capture.sink);
	progress_hide(&feedback.progress);
	if (result < 0)
		say("%s", error.text);
	else if (outcome.refused)
		summary_print_refusal(options, &outcome);
	if (outcome.started)
		summary_print(options, request->output, &outcome);
	if (outcome.started && options->summary)
		summary_write_json(fds[REQUEST_SUMMARY], options->summary, request->output,
				   &outcome);
	if (result < 0 || outcome.refused)
		return REPLY_REFUSED;
	return outcome.write_error || outcome.keeper_died ? REPLY_CUT_SHORT : REPLY_DONE;
}

void recorder_main(const struct options *options, int socket, pid_t client)
{
	struct recorder_request request;
	int fds[REQUEST_FDS];

	detach(socket);
	if (receive_with_fds(socket, &request, sizeof(request), fds, REQUEST_FDS) !=
		    sizeof(request) ||
	    (options->command && proc_status(request.command, "PPid", 10) != (u64)client))
		_exit(EXIT_FAILURE);
	request.output[sizeof(request.output) - 1] = '\0';
	dup2(fds[REQUEST_STDERR], STDERR_FILENO);
	close(fds[REQUEST_STDERR]);

	u8 reply = record(options, &request, fds, socket, client);

	write_all(socket, &reply, sizeof(reply));
	_exit(EXIT_SUCCESS);
}
