#include "proc/impersonate.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/privileges.h"
#include "base/system.h"
#include "base/threads.h"

struct job {
	struct fs_credentials credentials;
	char *path;
	char *(*read)(int fd);
};

void fs_credentials_of_tracer(struct fs_credentials *credentials)
{
	*credentials = (struct fs_credentials){ open("/", O_PATH | O_CLOEXEC),
						open(".", O_PATH | O_CLOEXEC) };
}

int fs_credentials_of(pid_t pid, struct fs_credentials *credentials)
{
	char status[8192];

	*credentials = (struct fs_credentials){ proc_open(pid, "root", O_PATH),
						proc_open(pid, "cwd", O_PATH) };

	bool known = proc_read(pid, "status", status, sizeof(status)) > 0;
	char *uid = known ? strstr(status, "\nUid:") : NULL,
	     *gid = known ? strstr(status, "\nGid:") : NULL;
	char *at = known ? strstr(status, "\nGroups:") : NULL;

	if (credentials->root < 0 || credentials->cwd < 0 || !uid || !gid || !at)
		return -ESRCH;
	credentials->owner = (struct owner){ strtoul(strchr(uid, ':') + 1, NULL, 10),
					     strtoul(strchr(gid, ':') + 1, NULL, 10) };
	for (at = strchr(at, ':') + 1; credentials->group_count < ARRAY_SIZE(credentials->groups) &&
				       at[strspn(at, " \t")] >= '0' &&
				       at[strspn(at, " \t")] <= '9';)
		credentials->groups[credentials->group_count++] = strtoul(at, &at, 10);
	return 0;
}

void fs_credentials_clear(struct fs_credentials *credentials)
{
	close_fd(&credentials->root);
	close_fd(&credentials->cwd);
}

/* The system calls act on this thread alone, where libc's wrappers would change them all. */
static bool drop_rights(const struct fs_credentials *credentials)
{
	const struct owner *owner = &credentials->owner;

	if (owner->uid == geteuid() && !privileges_held(PRIVILEGE(CAP_SETGID)))
		return privileges_keep(0);
	return !syscall(SYS_setgroups, credentials->group_count, credentials->groups) &&
	       !syscall(SYS_setresgid, -1, owner->gid, -1) &&
	       !syscall(SYS_setresuid, -1, owner->uid, -1) && privileges_keep(0);
}

/* With O_PATH first, since merely opening a device can act on it. */
static int open_inside(const struct fs_credentials *credentials, const char *path)
{
	struct open_how how = { O_PATH | O_CLOEXEC,
				.resolve = RESOLVE_NO_MAGICLINKS |
					   (*path == '/' ? RESOLVE_IN_ROOT : RESOLVE_BENEATH) };
	int folder = *path == '/' ? credentials->root : credentials->cwd;
	AUTO_CLOSE int found = (int)syscall(SYS_openat2, folder, path, &how, sizeof(how));
	struct stat file;

	if (fstat(found, &file) < 0 || !S_ISREG(file.st_mode))
		return -ENOENT;
	how.flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
	return (int)syscall(SYS_openat2, folder, path, &how, sizeof(how));
}

static void *work(void *context)
{
	AUTO_FREE struct job *job = context;
	char *text = drop_rights(&job->credentials) ?
			     job->read(open_inside(&job->credentials, job->path)) :
			     NULL;

	fs_credentials_clear(&job->credentials);
	free(job->path);
	return text;
}

int impersonate_read(struct fs_credentials *credentials, const char *path, char *(*read)(int fd),
		     char **text)
{
	struct job *job = must_allocate(sizeof(*job));
	struct timespec deadline;
	pthread_t thread;

	*job = (struct job){ *credentials, must_copy(path), read };
	*text = NULL;

	int failure = thread_create(&thread, NULL, work, job);

	if (failure) {
		free(job->path);
		free(job);
		return -failure;
	}
	credentials->root = credentials->cwd = -1;
	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec++;
	failure = pthread_clockjoin_np(thread, (void **)text, CLOCK_MONOTONIC, &deadline);
	if (failure)
		pthread_detach(thread);
	return -failure;
}

static char *keep_open(int fd)
{
	return fd < 0 ? NULL : memcpy(must_allocate(sizeof(fd)), &fd, sizeof(fd));
}

int impersonate_open(pid_t pid, const char *path)
{
	CLEANUP(fs_credentials_clear) struct fs_credentials credentials;
	AUTO_FREE char *result = NULL;
	int fd = -ENOENT;

	if (fs_credentials_of(pid, &credentials) >= 0 &&
	    impersonate_read(&credentials, path, keep_open, &result) >= 0 && result)
		memcpy(&fd, result, sizeof(fd));
	return fd;
}
