#include "proc/cgroup.h"

#include <fts.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"

#define CONTAINER_ID_DIGITS 64
#define SHORT_ID_DIGITS 12

static void cgroup_clear(struct cgroup *cgroup)
{
	free(cgroup->folder);
	free(cgroup->name);
}

/* Where the hierarchy is mounted, and the name of the cgroup that is there. */
static int find_mount(struct cgroup *top, struct error *error)
{
	AUTO_FCLOSE FILE *file = proc_stream(getpid(), "mountinfo");
	AUTO_FREE char *line = NULL;
	char root[PATH_MAX], folder[PATH_MAX];
	size_t capacity = 0;

	while (file && getline(&line, &capacity, file) > 0) {
		if (strstr(line, " - cgroup2 ") &&
		    sscanf(line, "%*s %*s %*s %4095s %4095s", root, folder) == 2) {
			*top = (struct cgroup){ must_copy(folder), must_copy(root[1] ? root : "") };
			return 0;
		}
	}
	return error_set(
		error, -ENOENT,
		"no cgroup2 file system is mounted here, and version 1 won't do. Mount one, or use --pid");
}

/* What follows `top` in `path`, or NULL if that isn't at or below it. */
static const char *below(const char *top, const char *path)
{
	size_t size = strlen(top);

	return !strncmp(path, top, size) && (!path[size] || path[size] == '/') ? path + size : NULL;
}

static bool from_folder(struct cgroup *cgroup, const struct cgroup *top, const char *path)
{
	AUTO_FREE char *folder = realpath(path, NULL);
	const char *rest = folder ? below(top->folder, folder) : NULL;
	struct stat file;

	if (!rest || stat(folder, &file) < 0 || !S_ISDIR(file.st_mode))
		return false;
	cgroup->name = must_format("%s%s", top->name, rest);
	cgroup->folder = TAKE_POINTER(folder);
	return true;
}

int cgroup_from_path(struct cgroup *cgroup, const char *path, struct error *error)
{
	CLEANUP(cgroup_clear) struct cgroup top = { 0 };

	if (find_mount(&top, error) < 0)
		return -ENOENT;

	const char *rest = below(top.name, path);
	AUTO_FREE char *by_name = must_format("%s/%s", top.folder, rest ? rest : path);

	if (from_folder(cgroup, &top, path) || from_folder(cgroup, &top, by_name))
		return 0;
	return error_set(
		error, -ENOENT,
		"there is no cgroup '%s'. Give a folder under %s, or the name after 0:: in /proc/PID/cgroup",
		path, top.folder);
}

static FTS *walk_from(char *folder)
{
	return fts_open((char *[]){ folder, NULL },
			FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT | FTS_XDEV, NULL);
}

/* From the folders, so that it works without systemctl, as in a container. */
int cgroup_from_unit(struct cgroup *cgroup, const char *unit, struct error *error)
{
	CLEANUP(cgroup_clear) struct cgroup top = { 0 };
	AUTO_FREE char *service = must_format("%s.service", unit);
	AUTO_FREE char *found = NULL;
	AUTO_FREE char *duplicate = NULL;
	int level = INT_MAX;

	if (find_mount(&top, error) < 0)
		return -ENOENT;

	FTS *walk = walk_from(top.folder);

	/* The host's own units are nearer the top than those of users and containers. */
	for (const FTSENT *at; walk && (at = fts_read(walk));) {
		if (at->fts_info != FTS_D || !at->fts_level || at->fts_level > level ||
		    (strcmp(at->fts_name, unit) != 0 && strcmp(at->fts_name, service) != 0))
			continue;
		free(duplicate);
		duplicate = TAKE_POINTER(found);
		if (at->fts_level < level)
			free(TAKE_POINTER(duplicate));
		found = must_copy(at->fts_path);
		level = at->fts_level;
	}
	if (walk)
		fts_close(walk);
	if (duplicate)
		return error_set(error, -EINVAL,
				 "both %s and %s are the unit '%s'. Choose with --cgroup",
				 duplicate, found, unit);
	if (found && from_folder(cgroup, &top, found))
		return 0;
	return error_set(
		error, -ENOENT,
		"no unit '%s' is running. Check its name with systemctl status, or start it", unit);
}

static void add_processes(const char *folder, struct pids *pids)
{
	AUTO_FREE char *path = must_format("%s/cgroup.procs", folder);
	AUTO_FCLOSE FILE *file = fopen(path, "re");
	char line[32];

	while (file && fgets(line, sizeof(line), file)) {
		long pid = strtol(line, NULL, 10);

		if (pid > 0) /* else it is outside our pid namespace */
			pids_add(pids, (pid_t)pid);
	}
}

void cgroup_members(const struct cgroup *cgroup, struct pids *pids)
{
	FTS *walk = walk_from(cgroup->folder);

	if (!walk)
		return;
	for (const FTSENT *at; (at = fts_read(walk));) {
		if (at->fts_info == FTS_D)
			add_processes(at->fts_path, pids);
	}
	fts_close(walk);
}

/* The name that follows `hierarchy` in /proc/PID/cgroup. */
static char *name_in(pid_t pid, const char *hierarchy)
{
	AUTO_FCLOSE FILE *file = proc_stream(pid, "cgroup");
	AUTO_FREE char *line = NULL;
	size_t capacity = 0, size = strlen(hierarchy);

	while (file && getline(&line, &capacity, file) > 0) {
		char *at = line + strspn(line, "0123456789");

		at[strcspn(at, "\n")] = '\0';
		if (!strncmp(at, hierarchy, size))
			return must_copy(at + size);
	}
	return NULL;
}

char *cgroup_name_of(pid_t pid)
{
	return name_in(pid, "::");
}

bool cgroup_has(const struct cgroup *cgroup, pid_t pid)
{
	AUTO_FREE char *name = name_in(pid, "::");

	return name && below(cgroup->name, name);
}

char *cgroup_descriptive_name(pid_t pid)
{
	AUTO_FREE char *name = name_in(pid, "::");

	return name && name[1] ? TAKE_POINTER(name) : name_in(pid, ":name=systemd:");
}

char *cgroup_unit_of(pid_t pid)
{
	AUTO_FREE char *name = cgroup_descriptive_name(pid);

	for (char *slash; name && (slash = strrchr(name, '/')); *slash = '\0') {
		const char *suffix = strrchr(slash, '.');

		if (suffix && (!strcmp(suffix, ".service") || !strcmp(suffix, ".scope")))
			return must_copy(slash + 1);
	}
	return NULL;
}

/* Docker, containerd, CRI-O and Podman all put the container's id in its cgroup's name. */
char *cgroup_container_of(pid_t pid)
{
	AUTO_FREE char *name = cgroup_descriptive_name(pid);
	AUTO_FREE char *link = must_format("/proc/%d/ns/pid", pid);
	struct stat ours, theirs;

	for (const char *at = name; at && *at; at++) {
		if (strspn(at, "0123456789abcdef") == CONTAINER_ID_DIGITS)
			return must_format("%.*s", SHORT_ID_DIGITS, at);
	}
	if (stat("/proc/self/ns/pid", &ours) < 0 || stat(link, &theirs) < 0 ||
	    ours.st_ino == theirs.st_ino)
		return NULL;
	return must_format("pid:[%llu]", (u64)theirs.st_ino);
}
