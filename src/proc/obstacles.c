#include "proc/obstacles.h"

#include <fcntl.h>
#include <string.h>
#include <sys/klog.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "base/cleanup.h"
#include "base/system.h"

/* The kernel gives its first namespaces these inodes. */
#define HOST_PID_NAMESPACE 0xEFFFFFFCU
#define HOST_USER_NAMESPACE 0xEFFFFFFDU
#define SYSLOG_READ_ALL 3

#if defined(__x86_64__)
#define OWN_MACHINE "x86_64"
#else
#define OWN_MACHINE "aarch64"
#endif

struct line {
	char text[256];
};

/* Empty if there is no such file. */
static struct line first_line(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct line line = { "" };

	(void)!read(fd, line.text, sizeof(line.text) - 1);
	line.text[strcspn(line.text, "\n")] = '\0';
	return line;
}

static bool is_in_other_namespace(const char *path, ino_t hosts)
{
	struct stat file;

	return !stat(path, &file) && file.st_ino != hosts;
}

/* It claims to be a Linux of 2016, but its made-up boot log begins with its name. */
static enum obstacle_effect find_gvisor(struct error *problem)
{
	struct utsname system;
	char log[128] = "";

	uname(&system);
	if (strncmp(system.release, "4.", 2) != 0 && !strstr(system.release, "gvisor"))
		return OBSTACLE_ABSENT;
	klogctl(SYSLOG_READ_ALL, log, sizeof(log) - 1);
	if (!strstr(log, "gVisor") && !strstr(system.release, "gvisor") &&
	    !strstr(system.version, "Sun Jan 10 15:06:54 PST 2016"))
		return OBSTACLE_ABSENT;
	return error_set(
		problem, OBSTACLE_IS_NOT_LINUX,
		"this is a gVisor sandbox, which has no BPF and hides its processes from the host's. Run the program under runc or crun, or in a virtual machine");
}

static enum obstacle_effect find_wsl(struct error *problem)
{
	struct line release = first_line("/proc/sys/kernel/osrelease");

	if (strstr(release.text, "Microsoft"))
		return error_set(
			problem, OBSTACLE_IS_NOT_LINUX,
			"this is WSL 1, which has no Linux kernel. In Windows, run: wsl --set-version DISTRIBUTION 2");
	if (!strstr(release.text, "microsoft") || strverscmp(release.text, "6.1") >= 0)
		return OBSTACLE_ABSENT;
	return error_set(
		problem, OBSTACLE_REFUSES,
		"WSL's kernel %s is too old. In Windows, run wsl --update and then wsl --shutdown",
		release.text);
}

/* QEMU and Rosetta answer uname() themselves, but leave this file to the kernel. */
static enum obstacle_effect find_emulation(struct error *problem)
{
	struct line machine = first_line("/proc/sys/kernel/arch");

	if (!*machine.text || !strcmp(machine.text, OWN_MACHINE))
		return OBSTACLE_ABSENT;
	return error_set(
		problem, OBSTACLE_IS_NOT_LINUX,
		"this program is for " OWN_MACHINE
		", and is being emulated on %s. Install the one for that CPU; x86_64 and aarch64 have one",
		machine.text);
}

static enum obstacle_effect find_lockdown(struct error *problem)
{
	if (!strstr(first_line("/sys/kernel/security/lockdown").text, "[confidentiality]"))
		return OBSTACLE_ABSENT;
	return error_set(
		problem, OBSTACLE_REFUSES,
		"the kernel is locked down for confidentiality, which forbids BPF to read its memory. Boot with lockdown=integrity, which Secure Boot allows");
}

static enum obstacle_effect find_user_namespace(struct error *problem)
{
	if (!is_in_other_namespace("/proc/self/ns/user", HOST_USER_NAMESPACE))
		return OBSTACLE_ABSENT;
	return error_set(
		problem, OBSTACLE_REFUSES,
		"this is a rootless container, whose root may not use BPF. Run on the host, which can trace into it, or start the container as root with --userns=host");
}

static enum obstacle_effect find_yama(struct error *problem)
{
	long scope = strtol(first_line("/proc/sys/kernel/yama/ptrace_scope").text, NULL, 10);

	if (scope < 3)
		return OBSTACLE_ABSENT;
	return error_set(
		problem, OBSTACLE_REFUSES,
		"Yama forbids all ptrace, and reading any process's memory. Set kernel.yama.ptrace_scope to 2 in /etc/sysctl.d, and reboot, since it can't be lowered from 3");
}

static enum obstacle_effect find_selinux(struct error *problem)
{
	struct line context = first_line("/proc/self/attr/current");

	if (strcmp(first_line("/sys/fs/selinux/enforce").text, "1") != 0 &&
	    !strstr(context.text, ":container_t:"))
		return OBSTACLE_ABSENT;
	if (*first_line("/sys/fs/selinux/booleans/deny_ptrace").text == '1')
		return error_set(problem, OBSTACLE_REFUSES,
				 "SELinux forbids all ptrace. Run: setsebool -P deny_ptrace off");
	if (strstr(context.text, ":unconfined_") || strstr(context.text, ":spc_t:"))
		return error_set(
			problem, OBSTACLE_LIMITS,
			"SELinux is enforcing, and may keep the bridge out of a confined service. If it does, ausearch -m avc shows the rule, and --probes sample needs none");
	return error_set(
		problem, OBSTACLE_LIMITS,
		"SELinux confines this process, as %s. Run it unconfined; in a container, with --security-opt label=type:spc_t",
		context.text);
}

static enum obstacle_effect find_apparmor(struct error *problem)
{
	struct line profile = first_line("/proc/self/attr/apparmor/current");

	if (!strstr(profile.text, " (enforce)"))
		return OBSTACLE_ABSENT;
	return error_set(
		problem, OBSTACLE_LIMITS,
		"AppArmor confines this process, as %s, and a container's usual profile forbids tracefs and ptrace outside it. Start the container with --security-opt apparmor=unconfined",
		profile.text);
}

static enum obstacle_effect find_seccomp(struct error *problem)
{
	if (prctl(PR_GET_SECCOMP) <= 0)
		return OBSTACLE_ABSENT;
	return error_set(
		problem, OBSTACLE_LIMITS,
		"this process has a seccomp filter, so it can't enter another that has one, as most containers' do. Start the container with --security-opt seccomp=unconfined");
}

static enum obstacle_effect find_pid_namespace(struct error *problem)
{
	if (!is_in_other_namespace("/proc/self/ns/pid", HOST_PID_NAMESPACE))
		return OBSTACLE_ABSENT;
	return error_set(
		problem, OBSTACLE_LIMITS,
		"only the processes of this pid namespace can be traced. To reach other containers, start this one with --pid=host, or hostPID: true");
}

const struct obstacle obstacles[] = {
	{ "gvisor", find_gvisor },
	{ "wsl", find_wsl },
	{ "emulation", find_emulation },
	{ "lockdown", find_lockdown },
	{ "user_namespace", find_user_namespace },
	{ "yama", find_yama },
	{ "selinux", find_selinux },
	{ "apparmor", find_apparmor },
	{ "seccomp", find_seccomp },
	{ "pid_namespace", find_pid_namespace },
	{ NULL },
};

int obstacles_check(enum obstacle_effect least, struct error *error)
{
	struct error problem;

	for (const struct obstacle *obstacle = obstacles; obstacle->name; obstacle++) {
		if (obstacle->find(&problem) >= least)
			return error_set(error, -EPERM, "%s", problem.text);
	}
	return 0;
}
