/*
 * Linked into the static program alone, with the linker's --wrap for each function here.
 *
 * A static glibc still loads the host's modules, for NSS and character sets, and they may belong to
 * another version and crash it. So nothing is ever loaded. Accounts that aren't in /etc, as with
 * LDAP or systemd-homed, then come from the host's own getent.
 */
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/memory.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker names these */
#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name

WRAPPED(getpwuid);
WRAPPED(getpwnam);
WRAPPED(getgrnam);
WRAPPED(getgrouplist);
void *__wrap_dlopen(const char *path, int flags);
void *__wrap___libc_dlopen_mode(const char *path, int flags);

void *__wrap_dlopen(const char *path, int flags)
{
	return NULL;
}

void *__wrap___libc_dlopen_mode(const char *path, int flags)
{
	return NULL;
}

/* What it printed, or NULL. */
static FILE *run_getent(const char *database, const char *key)
{
	const char *words[] = { "/usr/bin/getent", database, "--", key, NULL };
	AUTO_CLOSE int output = memfd_create("getent", MFD_CLOEXEC);
	posix_spawn_file_actions_t files;
	pid_t pid;

	posix_spawn_file_actions_init(&files);

	bool started =
		!posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO) &&
		!posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY,
						  0) &&
		!posix_spawn(&pid, words[0], &files, NULL, (char **)words, (char *[]){ NULL });

	posix_spawn_file_actions_destroy(&files);
	if (!started)
		return NULL;
	TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	return lseek(output, 0, SEEK_SET) ? NULL : fdopen(TAKE_FD(output), "r");
}

static struct passwd *ask_for_user(const char *key)
{
	AUTO_FCLOSE FILE *answer = run_getent("passwd", key);

	return answer ? fgetpwent(answer) : NULL;
}

struct passwd *__wrap_getpwuid(uid_t uid)
{
	AUTO_FREE char *key = must_format("%u", uid);

	return __real_getpwuid(uid) ?: ask_for_user(key);
}

struct passwd *__wrap_getpwnam(const char *name)
{
	return __real_getpwnam(name) ?: ask_for_user(name);
}

struct group *__wrap_getgrnam(const char *name)
{
	struct group *local = __real_getgrnam(name);
	AUTO_FCLOSE FILE *answer = local ? NULL : run_getent("group", name);

	return answer ? fgetgrent(answer) : local;
}

/* Even a local user may be in a directory's groups. */
int __wrap_getgrouplist(const char *user, gid_t group, gid_t *groups, int *count)
{
	AUTO_FCLOSE FILE *answer = run_getent("initgroups", user);
	AUTO_FREE char *line = NULL;
	int room = *count;

	if (!answer || getline(&line, &(size_t){ 0 }, answer) <= (ssize_t)strlen(user))
		return __real_getgrouplist(user, group, groups, count);
	groups[0] = group;
	*count = 1;
	for (char *at = line + strlen(user), *end; *count < room; at = end) {
		groups[*count] = strtoul(at, &end, 10);
		if (end == at)
			break;
		*count += groups[*count] != group;
	}
	return *count;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
