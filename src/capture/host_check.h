/* What this host allows, found by doing what a capture does, short of touching a process. */
#pragma once

#include "base/error.h"
#include "portable.h"

enum check {
	CHECK_PROCFS,
	CHECK_PRIVILEGES,
	CHECK_BPF,
	CHECK_UPROBES,
	CHECK_PTRACE,
	CHECK_TRACEFS,
	CHECK_MEMFD,
	CHECK_COUNT,
};

enum finding {
	FINDING_UNKNOWN,
	FINDING_OK,
	FINDING_LACKING
};

struct host_check {
	struct {
		enum finding finding; /* unknown if it depends on a check that failed */
		struct error problem;
	} checks[CHECK_COUNT];
	bool native, bridge; /* whether the source can be used */
};

void host_check(struct host_check *host);

/* A launch makes these before it starts anything. The first is for a real Linux, and its /proc. */
int host_check_system(struct error *error);
int host_check_privileges(struct error *error);
