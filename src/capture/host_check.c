#include "capture/host_check.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/privileges.h"
#include "base/system.h"
#include "filter/filter.h"
#include "inject/bridge_image.h"
#include "inject/tracee.h"
#include "kernel/kernel.h"
#include "kernel/tracefs.h"
#include "proc/obstacles.h"
#include "proc/procfs.h"

static int check_procfs(struct error *error)
{
	char self[16] = "";

	/* In another namespace's /proc, our pids would name other processes. */
	if (readlink("/proc/self", self, sizeof(self) - 1) <= 0 ||
	    strtol(self, NULL, 10) != getpid())
		return error_set(
			error, -ENOENT,
			"/proc is missing, or belongs to another pid namespace. Mount this namespace's own");
	if (procfs_clock_shift(getpid())) /* BPF's clock knows nothing of time namespaces */
		return error_set(
			error, -EINVAL,
			"this time namespace shifts the clock, so no time in a trace would be right. Run the tracer outside it");
	return 0;
}

int host_check_system(struct error *error)
{
	return obstacles_check(OBSTACLE_IS_NOT_LINUX, error) < 0 ? -EPERM : check_procfs(error);
}

int host_check_privileges(struct error *error)
{
	if (privileges_held(PRIVILEGE(CAP_SYS_ADMIN) | PRIVILEGE(CAP_SYS_PTRACE)))
		return 0;
	if (!geteuid())
		return error_set(
			error, -EPERM,
			"root lacks CAP_SYS_ADMIN or CAP_SYS_PTRACE here, as in most containers. Run on the host, or start the container with --privileged, or with --cap-add SYS_ADMIN --cap-add SYS_PTRACE");

	/* sudo's PATH has no virtual environment. */
	AUTO_FREE char *self = realpath("/proc/self/exe", NULL);

	return error_set(error, -EPERM, "tracing needs root. Run this with sudo %s",
			 self ?: "bpftrace-py");
}

/* Tries ptrace on a child of our own. */
static int check_ptrace(struct error *error)
{
	struct tracee tracee;
	pid_t child = fork();

	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		sleep(10);
		_exit(0);
	}

	int result = child < 0 ? error_errno() : tracee_seize(&tracee, child);

	if (child > 0) {
		kill(child, SIGKILL);
		for (int status = 0; waitpid(child, &status, 0) > 0 && WIFSTOPPED(status);)
			;
	}
	if (result < 0)
		return error_set(
			error, result,
			"ptrace is refused (%s), so no process can be held at exec. Run without a debugger, and with kernel.yama.ptrace_scope below 3",
			strerror(-result));
	return 0;
}

static int check_tracefs(struct error *error)
{
	AUTO_CLOSE int tracefs = tracefs_open();
	AUTO_CLOSE int events = tracefs < 0 ? tracefs : tracefs_open_events(tracefs);

	if (events < 0)
		return error_set(
			error, events,
			"tracefs has no uprobe events for us (%s), which native probes need. Use --probes bridge",
			strerror(-events));
	return 0;
}

static bool set_finding(struct host_check *host, enum check check, int result)
{
	host->checks[check].finding = result < 0 ? FINDING_LACKING : FINDING_OK;
	return result >= 0;
}

static bool run(struct host_check *host, enum check check, int (*try)(struct error *))
{
	return set_finding(host, check, try(&host->checks[check].problem));
}

void host_check(struct host_check *host)
{
	struct filter_builder everything;
	CLEANUP(kernel_unload) struct kernel kernel = { 0 };
	struct bridge_image image = { .fd = -1, .event = -1, .link = -1 };

	*host = (struct host_check){ 0 };
	filter_init(&everything);

	bool procfs = run(host, CHECK_PROCFS, check_procfs);

	if (!run(host, CHECK_PRIVILEGES, host_check_privileges) || !procfs ||
	    obstacles_check(OBSTACLE_IS_NOT_LINUX, &(struct error){ 0 }) < 0)
		return;

	bool ptrace = run(host, CHECK_PTRACE, check_ptrace);
	bool tracefs = run(host, CHECK_TRACEFS, check_tracefs);
	bool memfd = set_finding(host, CHECK_MEMFD,
				 bridge_image_create(&image, &host->checks[CHECK_MEMFD].problem));
	bool bpf =
		set_finding(host, CHECK_BPF,
			    kernel_load(&kernel,
					&(struct kernel_options){ &everything.filter, true, true,
								  .scope = SCOPE_PIDS,
								  .ring_bytes = LEAST_RING_BYTES },
					&host->checks[CHECK_BPF].problem));

	/* The bridge's own file is the only one that is ours to put a probe on. */
	bool uprobes = bpf && memfd &&
		       set_finding(host, CHECK_UPROBES,
				   bridge_image_arm(&image, &kernel.handles,
						    &host->checks[CHECK_UPROBES].problem));

	host->native =
		bpf && ptrace && tracefs && host->checks[CHECK_UPROBES].finding != FINDING_LACKING;
	host->bridge = ptrace && uprobes;
	close_fd(&image.link);
	close_fd(&image.event);
	close_fd(&image.fd);
}
