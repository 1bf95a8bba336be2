/* Hands a tracee a descriptor over a socket pair of its own, so that it needs no path to the file.
 */
#pragma once

#include "descriptor_passing.h"
#include "inject/remote.h"

/* The two sockets and the file, which a fork that another thread makes meanwhile inherits. */
struct lent_descriptors {
	struct lent_descriptor {
		int fd;
		u64 device, inode; /* 0 if it was never open */
	} entries[3];
};

/*
 * Returns the tracee's new descriptor, or -EACCES if the kernel left it out of the message. The
 * sockets have been closed.
 */
long descriptors_pass(struct remote *remote, pid_t pid, int fd, struct lent_descriptors *lent);

/*
 * The same, for a function that has been started: it receives the descriptor, maps it and closes
 * it. Returns the first failure of its calls.
 */
int descriptors_pass_to_function(struct remote *remote, pid_t pid, int fd,
				 struct lent_descriptors *lent);

/* Closes those that the tracee has inherited. */
void descriptors_reclaim(struct remote *remote, pid_t pid, const struct lent_descriptors *lent);
