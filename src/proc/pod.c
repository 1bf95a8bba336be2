/*
 * The daemon has no network, so it can't ask the API server, and each runtime keeps its own state
 * in its own way. But under all of them the kubelet puts the pod's uid in its cgroup's name, has a
 * folder /var/log/pods/NAMESPACE_POD_UID, and mounts a file of .../pods/UID/containers/NAME/ in
 * each container.
 */
#include "proc/pod.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "proc/cgroup.h"

#define SHORTEST_UID 32 /* a static pod's is a hash, with no dashes */
#define NAME_CHARACTERS "[a-z0-9.-]"
#define MOST_MOUNTS 4096

/* The cgroupfs driver has .../podUID/..., and systemd's ...-podUID.slice with underscores. */
static char *find_uid(pid_t pid)
{
	AUTO_FREE char *name = cgroup_descriptive_name(pid);

	for (const char *at = name; at && (at = strstr(at + 1, "pod"));) {
		size_t size = strspn(at + strlen("pod"), "0123456789abcdef-_");

		if (size < SHORTEST_UID || !strchr("/-", at[-1]))
			continue;

		char *uid = must_format("%.*s", (int)size, at + strlen("pod"));

		for (char *dash = uid; (dash = strchr(dash, '_'));)
			*dash = '-';
		return uid;
	}
	return NULL;
}

/* With the host's pids, the first process has the node's root, even if we are in a container. */
static DIR *open_logs(void)
{
	AUTO_CLOSE int root = proc_open(1, "root", O_PATH | O_DIRECTORY);
	struct open_how how = { O_RDONLY | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT };

	return fdopendir((int)syscall(SYS_openat2, root, "var/log/pods", &how, sizeof(how)));
}

static void find_pod(const char *uid, struct pod_names *names)
{
	DIR *logs = open_logs();

	if (!logs)
		return;
	for (const struct dirent *entry; (entry = readdir(logs));) {
		const char *last = strrchr(entry->d_name, '_');

		if (last && !strcmp(last + 1, uid) &&
		    sscanf(entry->d_name, "%63" NAME_CHARACTERS "_%253" NAME_CHARACTERS,
			   names->namespace, names->pod) == 2)
			break;
	}
	closedir(logs);
}

static void find_container(pid_t pid, const char *uid, struct pod_names *names)
{
	AUTO_FCLOSE FILE *mounts = proc_stream(pid, "mountinfo");
	AUTO_FREE char *folder = must_format("/%s/containers/", uid);
	char line[1024];

	for (int i = 0; mounts && i < MOST_MOUNTS && fgets(line, sizeof(line), mounts); i++) {
		const char *found = strstr(line, folder);

		if (found &&
		    sscanf(found + strlen(folder), "%63" NAME_CHARACTERS, names->container) == 1)
			return;
	}
}

struct pod_names pod_names_of(pid_t pid)
{
	AUTO_FREE char *uid = find_uid(pid);
	struct pod_names names = { 0 };

	if (uid) {
		find_pod(uid, &names);
		find_container(pid, uid, &names);
	}
	return names;
}
