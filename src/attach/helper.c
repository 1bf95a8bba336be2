/*
 * The helper needs nothing from the recorder, and goes on if that is stopped or slow. A hold ends
 * whatever happens to either: bpf/hold.h bounds the wait to be seized, the kernel releases the
 * helper's tracees if it dies, and the watchdog continues or kills it if it stops.
 */
#include "attach/helper.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "attach/exec_watcher.h"
#include "base/cleanup.h"
#include "base/system.h"
#include "base/threads.h"
#include "inject/watchdog.h"
#include "kernel/host_links.h"
#include "kernel/programs.h"

#define LONGEST_EXIT_MS 10000
#define HIGH_FD 1023

static void end_holding(const struct bpf_handles *bpf)
{
	__atomic_store_n(&bpf->shared->holding, false, __ATOMIC_SEQ_CST);
}

static int start_threads(struct attacher *attacher, struct attach_queue **queue,
			 struct error *error)
{
	if (sources_start(attacher, error) < 0)
		return -EIO;
	/* Attached now, since at the first attach report a process would be waiting. */
	if (attacher->selection->scope != SCOPE_WIDE)
		host_links_need(attacher->bpf->host_links, false);
	*queue = watchdog_start() < 0 ? NULL : attach_queue_start(attacher);
	if (!*queue || exec_watcher_start(attacher, *queue) < 0)
		return error_set(
			error, -ENOMEM,
			"can't start a thread or a timer: out of memory, or over the limit on tasks or pending signals. Free some and try again");
	return 0;
}

/*
 * A dying process's files are released from the highest down, and each uprobe takes 60 ms. So this
 * tells the recorder at once. It also grows the table, which is slow once there are threads.
 */
static int move_above_probes(int socket)
{
	int high = fcntl(socket, F_DUPFD_CLOEXEC, HIGH_FD);

	if (high < 0)
		return socket;
	close(socket);
	return high;
}

static _Noreturn void run_helper(int socket, struct bpf_handles *bpf,
				 const struct helper_options *options)
{
	int needed[1 + BPF_HANDLE_FDS + MOST_OBJECT_FDS] = { socket };
	struct host_links host_links = { bpf, options->sample_period, PTHREAD_MUTEX_INITIALIZER, -1,
					 -1 };
	struct attacher attacher = {
		bpf,
		options,
		options->selection,
		.objects.lock = PTHREAD_MUTEX_INITIALIZER,
		.stop_links = NO_STOP_LINKS,
		.handled = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER },
		.awaited = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER }
	};
	struct error error = { "" };
	struct attach_queue *queue = NULL;
	sigset_t all;
	struct helper_command command;

	bpf->host_links = &host_links;
	/* Signals aimed at the recorder, by process group or by name, must miss the helper. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	setsid();
	rename_process(HELPER_NAME);
	memcpy(needed + 1, bpf, BPF_HANDLE_FDS * sizeof(int));
	programs_list_fds(bpf->programs, needed + 1 + BPF_HANDLE_FDS);
	close_others(STDERR_FILENO + 1, needed, ARRAY_SIZE(needed));
	silence_fd(STDERR_FILENO);
	socket = move_above_probes(socket);
	threads_drop_descriptors_early();
	/* When our access grows a tracee's stack, the kernel applies our limit, not its own. */
	setrlimit(RLIMIT_STACK, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY });

	int result = start_threads(&attacher, &queue, &error);

	if (send(socket, &error, sizeof(error), MSG_NOSIGNAL) > 0 && result >= 0) {
		while (TEMP_FAILURE_RETRY(read(socket, &command, sizeof(command))) ==
		       sizeof(command))
			attach_queue_add_command(queue, command);
	}
	end_holding(bpf);
	attach_queue_stop(queue);
	sources_stop(&attacher);
	if (queue)
		attach_queue_release_all(queue);
	/* Our exit would kill a thread that is removing a uprobe, and so leave that in. */
	pthread_mutex_lock(&attacher.awaited.removing);
	_exit(0);
}

int helper_start(struct helper *helper, const struct bpf_handles *bpf,
		 const struct helper_options *options, struct error *error)
{
	struct bpf_handles own = *bpf;
	int pair[2];

	*helper = (struct helper){ .bpf = bpf, .pid = -1, .socket = -1 };
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0) {
		helper->pid = fork();
		if (!helper->pid)
			run_helper(pair[1], &own, options);
		helper->socket = pair[0];
		close_fd(&pair[1]);
	}
	if (helper->pid < 0 || TEMP_FAILURE_RETRY(read(helper->socket, error, sizeof(*error))) <= 0)
		return error_set(
			error, error_errno(),
			"can't start a helper process: %s. Check the limits on tasks and files",
			strerror(errno));
	if (error->text[0])
		return -EIO;
	bpf->shared->helper_pid = helper->pid;
	bpf->shared->holding = true;
	return 0;
}

bool helper_send(const struct helper *helper, struct helper_command command)
{
	return send(helper->socket, &command, sizeof(command), MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

void helper_check(const struct helper *helper)
{
	siginfo_t info = { 0 };

	if (helper->pid > 0 && !waitid(P_PID, helper->pid, &info, WSTOPPED | WNOHANG) &&
	    info.si_pid)
		kill(helper->pid, SIGCONT);
}

/* A traced process can block the helper for good, for example on its own FUSE mount. */
static bool ends_in_time(pid_t pid)
{
	AUTO_CLOSE int handle = (int)syscall(SYS_pidfd_open, pid, 0);

	return handle < 0 || poll(&(struct pollfd){ handle, POLLIN }, 1, LONGEST_EXIT_MS);
}

static bool stop(struct helper *helper, bool wait_for_exit)
{
	int status = 0;

	close_fd(&helper->socket);
	if (helper->pid <= 0)
		return false;
	kill(helper->pid, SIGCONT);
	end_holding(helper->bpf);
	if (wait_for_exit && !ends_in_time(helper->pid))
		kill(helper->pid, SIGKILL);
	else
		TEMP_FAILURE_RETRY(waitpid(helper->pid, &status, wait_for_exit ? 0 : WNOHANG));
	helper->pid = -1;
	return WIFSIGNALED(status);
}

bool helper_stop(struct helper *helper)
{
	return stop(helper, true);
}

bool helper_stop_nowait(struct helper *helper)
{
	return stop(helper, false);
}
