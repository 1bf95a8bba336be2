/* Works out what a thread's seccomp filters would do with a system call, before it is made. */
#pragma once

#include <sys/types.h>

#include "seccomp_filter.h"

struct seccomp {
	struct sock_fprog *filters;
	size_t count, capacity;
};

/* The thread is stopped under our ptrace. The kernel refuses if we are under a filter ourselves. */
int seccomp_read(struct seccomp *seccomp, pid_t tid, u32 filters);
void seccomp_clear(struct seccomp *seccomp);

bool seccomp_allows(const struct seccomp *seccomp, long number, const u64 arguments[6]);
