#include "client/client.h"

#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "attach/command.h"
#include "base/cleanup.h"
#include "base/messages.h"
#include "base/system.h"
#include "capture/capture.h"
#include "capture/host_check.h"

static int open_output(struct client *client, struct output *output, const char *path,
		       const char *option)
{
	u64 duration = client->options->duration;

	return output_open(output, path, option,
			   duration ? client->began + duration + READER_GRACE_S * NS_PER_S :
				      NO_DEADLINE,
			   &client->error);
}

static int open_trace(struct client *client, char *const *subject)
{
	const struct options *options = client->options;

	if (options->top || options_prints(options))
		return output_adopt(&client->trace,
				    options->top ? options->top_pipe : STDOUT_FILENO,
				    &client->error);
	return options->output ? open_output(client, &client->trace, options->output, "--output") :
				 output_create_default(&client->trace, subject, &client->error);
}

/* Runs with the user's rights. */
static int check_and_open(struct client *client, char *const *subject)
{
	const struct options *options = client->options;
	struct error *error = &client->error;
	int status = options->command ? command_check(options->command[0], error) : 0;

	if (status)
		return status;
	if (open_trace(client, subject) < 0 ||
	    (options->summary &&
	     open_output(client, &client->summary, options->summary, "--summary") < 0))
		return EXIT_LAUNCH_FAILED;
	if (output_same_file(&client->trace, &client->summary))
		return error_set(error, EXIT_LAUNCH_FAILED,
				 "--output and --summary name the same file. Give each its own");
	if ((options->limits.split || options->flight.last) &&
	    output_open_folder(&client->trace, error) < 0)
		return EXIT_LAUNCH_FAILED;
	output_prepare(&client->trace, options->format);
	return 0;
}

int client_open(struct client *client, const struct options *options, char *const *subject)
{
	*client = (struct client){ options, now_ns(), .trace = NO_OUTPUT, .summary = NO_OUTPUT,
				   .cancel = -1 };
	messages_start(SIZE_MAX);
	if (host_check_system(&client->error) < 0 || user_find(&client->user, &client->error) < 0)
		return EXIT_LAUNCH_FAILED;

	int result = user_assume_or_explain(&client->user, &client->error);
	int status = result < 0 ? EXIT_LAUNCH_FAILED : check_and_open(client, subject);

	user_resume_root(&client->user);
	/* In a root shell from sudo -i, the user won't expect to be denied a file. */
	if (status && result >= 0 && client->user.behind_sudo && client->error.denied) {
		struct error first = client->error;

		error_write(
			&client->error,
			"%.1500s. This is done as uid %u, who ran sudo; unset SUDO_UID to do it as root",
			first.text, client->user.uid);
	}
	return status;
}

void client_drop_root(struct user *user)
{
	if (!user_drop_root(user))
		say("warning: this process couldn't give up root's privileges. Allow it setuid, capset and prctl in the security policy");
}

int client_start_recorder(struct client *client, const sigset_t *mask, pid_t command, int gate)
{
	struct recorder_request request = { command, client->began, umask(0) };
	int fds[REQUEST_FDS] = { STDERR_FILENO, client->trace.fd, gate, client->summary.fd,
				 client->trace.folder };

	umask(request.umask);

	int result = elevate_recorder(&client->recorder, client->options, mask, &client->error);

	client_drop_root(&client->user);
	if (result < 0)
		return result;

	/* The pipe is made after the fork, so that no other process holds its writing end. */
	int cancel[2] = { -1, -1 };

	(void)!pipe2(cancel, O_CLOEXEC);
	fds[REQUEST_CANCEL] = cancel[0];
	client->cancel = cancel[1];
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		fds[i] = fds[i] < 0 ? client->trace.fd : fds[i];
	memcpy(request.output, client->trace.path, sizeof(request.output));
	/* If this fails the recorder is gone, which client_finish_recorder() finds. */
	send_with_fds(client->recorder.socket, &request, sizeof(request), fds, REQUEST_FDS);
	close_fd(&cancel[0]);
	return 0;
}

/* A shell starts a background job with SIGINT ignored, and yet that is how a script ends us. */
sigset_t client_ending_signals(void)
{
	struct sigaction hangup;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	if (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN) /* as under nohup */
		sigaddset(&signals, SIGHUP);
	return signals;
}

void client_add_signals(const struct options *options, sigset_t *signals)
{
	/* A launched command keeps these for itself, unless recording can start and stop. */
	if (!options->command || options->decoding.start_stopped ||
	    options->filter.filter.kinds[RULE_STOP]) {
		sigaddset(signals, SIGUSR1);
		sigaddset(signals, SIGUSR2);
	}
	if (options->flight.last)
		sigaddset(signals, SIGQUIT);
}

bool client_forward_signal(void *context, int signal, bool for_the_group)
{
	struct client *client = context;
	u8 command = signal == SIGQUIT ? COMMAND_DUMP :
		     signal == SIGUSR1 ? COMMAND_START :
					 COMMAND_STOP;
	sigset_t ours, ending = client_ending_signals();

	client->got_ending_signal |= sigismember(&ending, signal) == 1;
	sigemptyset(&ours);
	client_add_signals(client->options, &ours);
	/* A signal to the whole group is the command's, but Ctrl-\ also writes a flight file. */
	if (sigismember(&ours, signal) != 1 || (for_the_group && signal != SIGQUIT))
		return false;
	send(client->recorder.socket, &command, sizeof(command), MSG_DONTWAIT | MSG_NOSIGNAL);
	return true;
}

/* Returns at the recorder's reply, or at a signal. */
static void wait_for_readers(struct client *client)
{
	sigset_t ending = client_ending_signals();
	AUTO_CLOSE int signals = signalfd(-1, &ending, SFD_CLOEXEC);
	struct pollfd waits[] = { { signals, POLLIN }, { client->recorder.socket, POLLIN } };

	TEMP_FAILURE_RETRY(poll(waits, ARRAY_SIZE(waits), -1));
}

enum recorder_reply client_finish_recorder(struct client *client)
{
	struct recorder *recorder = &client->recorder;
	u8 reply = REPLY_NONE;

	shutdown(recorder->socket, SHUT_WR);
	if (!client->got_ending_signal && !client->options->duration)
		wait_for_readers(client);
	close_fd(&client->cancel);
	(void)!TEMP_FAILURE_RETRY(read(recorder->socket, &reply, sizeof(reply)));
	close_fd(&recorder->socket);
	if (recorder->pid > 0)
		waitpid(recorder->pid, NULL, 0);
	if (reply == REPLY_NONE)
		error_write(
			&client->error,
			"the recorder was killed, so %s ends early. Check the kernel's log for the cause",
			client->trace.path);
	return reply;
}

void client_close(struct client *client)
{
	if (client->error.text[0])
		say("%s", client->error.text);
	messages_finish(&(struct wait_limit){ .cancel = -1, .grace = READER_GRACE_S * NS_PER_S });
	if (!user_assume(&client->user)) {
		output_close(&client->trace);
		output_close(&client->summary);
	}
	user_clear(&client->user);
}
