/*
 * This process is only the command's parent, and needs no privileges. The recorder runs beside it
 * in a session of its own, so nothing that happens at the terminal interrupts the recording.
 */
#include "cli/launch.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/system.h"
#include "capture/survey.h"
#include "cli/elevate.h"
#include "cli/output.h"
#include "cli/recorder.h"
#include "target/command.h"
#include "target/relay.h"

struct launch {
	const struct options *options;
	struct user user;
	sigset_t mask;
	struct output trace, summary;
	struct command command;
	struct recorder recorder;
	struct error error;
};

/* As the user. This and the functions below return 0 or the status to exit with. */
static int check_and_open(struct launch *launch)
{
	const struct options *options = launch->options;
	struct error *error = &launch->error;
	int status = command_check(options->command[0], error);

	if (status)
		return status;
	if ((options->output ?
		     output_open(&launch->trace, options->output, "--output", error) :
		     output_create_default(&launch->trace, options->command, error)) < 0 ||
	    (options->summary &&
	     output_open(&launch->summary, options->summary, "--summary", error) < 0))
		return EXIT_LAUNCH_FAILED;
	if (output_same_file(&launch->trace, &launch->summary))
		return error_set(error, EXIT_LAUNCH_FAILED,
				 "--output and --summary name the same file. Give each its own");
	return 0;
}

static int prepare(struct launch *launch)
{
	if (survey_procfs(&launch->error) < 0 || user_find(&launch->user, &launch->error) < 0)
		return EXIT_LAUNCH_FAILED;

	int result = user_borrow(&launch->user);
	int status =
		result < 0 ?
			error_set(
				&launch->error, EXIT_LAUNCH_FAILED,
				"can't act as the user behind sudo: %s. Unset SUDO_UID to run the command as root",
				strerror(-result)) :
			check_and_open(launch);

	user_resume_root(&launch->user);
	/* In a root shell from sudo -i, it is a surprise that we are not root. */
	if (status && result >= 0 && launch->user.behind_sudo &&
	    strstr(launch->error.text, strerror(EACCES))) {
		struct error first = launch->error;

		error_write(
			&launch->error,
			"%.1500s. This is done as uid %u, who ran sudo; unset SUDO_UID to do it as root",
			first.text, launch->user.uid);
	}
	return status;
}

static void hand_over(struct launch *launch)
{
	struct recorder_request request = { .command = launch->command.pid };
	const int fds[REQUEST_FDS] = { STDERR_FILENO, launch->command.gate, launch->trace.fd,
				       launch->summary.fd };

	memcpy(request.output, launch->trace.path, sizeof(request.output));
	/* If this fails the recorder is gone, which finish_recorder() finds. */
	send_with_fds(launch->recorder.socket, &request, sizeof(request), fds,
		      launch->summary.fd < 0 ? REQUEST_SUMMARY : REQUEST_FDS);
}

/* A pipe that the command closes must be closed, so we keep no copy of what it inherited. */
static void drop_inherited_files(const struct launch *launch)
{
	const int own[] = { launch->command.failure, launch->recorder.socket, launch->trace.fd,
			    launch->summary.fd };

	silence_fd(STDIN_FILENO);
	silence_fd(STDOUT_FILENO);
	close_others(STDERR_FILENO + 1, own, ARRAY_SIZE(own));
}

static enum recorder_reply finish_recorder(struct recorder *recorder)
{
	u8 reply = REPLY_NONE;

	shutdown(recorder->socket, SHUT_WR);
	(void)!TEMP_FAILURE_RETRY(read(recorder->socket, &reply, sizeof(reply)));
	close_fd(&recorder->socket);
	if (recorder->pid > 0)
		waitpid(recorder->pid, NULL, 0);
	return reply;
}

static int run(struct launch *launch)
{
	int status = command_fork(&launch->command, launch->options->command, &launch->user,
				  &launch->mask, &launch->error);

	if (status)
		return status;
	signal(SIGCHLD, SIG_DFL); /* were it ignored, we would get no exit status */

	bool recording = elevate_recorder(&launch->recorder, launch->options, &launch->mask,
					  &launch->error) >= 0;

	if (recording)
		hand_over(launch);
	drop_inherited_files(launch);
	status = relay_run(launch->command.pid);
	if (!recording) {
		if (status != EXIT_LAUNCH_FAILED) /* Ctrl-C at sudo's prompt */
			launch->error.text[0] = '\0';
		return status;
	}

	enum recorder_reply reply = finish_recorder(&launch->recorder);
	int failure = command_exec_failure(&launch->command, &launch->error);

	if (reply == REPLY_NONE)
		error_write(
			&launch->error,
			"the recorder was killed, so %s ends early. Check the kernel's log for the cause",
			launch->trace.path);
	return failure ? failure : reply == REPLY_REFUSED ? EXIT_LAUNCH_FAILED : status;
}

int launch_main(const struct options *options)
{
	struct launch launch = { .options = options, .trace.fd = -1, .summary.fd = -1 };
	int status = prepare(&launch);

	relay_block_signals(&launch.mask);
	if (!status)
		status = run(&launch);
	if (launch.error.text[0])
		say("%s", launch.error.text);

	if (!user_borrow(&launch.user)) {
		output_close(&launch.trace);
		output_close(&launch.summary);
	}
	user_clear(&launch.user);
	return status;
}
