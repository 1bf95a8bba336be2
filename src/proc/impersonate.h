/* Reads a file as a traced process could, since it chose the name and we are root. */
#pragma once

#include <sys/types.h>

#include "records.h"

/* A process's root, working directory, user and groups. They stay valid after it exits. */
struct fs_credentials {
	int root, cwd;
	gid_t groups[64];
	size_t group_count;
	struct owner owner;
};

/* The tracer's root and working directory, with no groups. */
void fs_credentials_of_tracer(struct fs_credentials *credentials);
int fs_credentials_of(pid_t pid, struct fs_credentials *credentials);
void fs_credentials_clear(struct fs_credentials *credentials);

/*
 * Calls `read` with the open file, or an error, on a thread that has only the owner's rights. Gives
 * up with -ETIMEDOUT after a second, as for a dead file server. It takes over the credentials.
 */
int impersonate_read(struct fs_credentials *credentials, const char *path, char *(*read)(int fd),
		     char **text);
/* Opens a regular file for reading in that way, as a process is now. */
int impersonate_open(pid_t pid, const char *path);
