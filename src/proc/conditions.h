/* What a rule or a capture of pods asks of a process. It must meet one value of each kind that has
 * any. */
#pragma once

#include <sys/types.h>

#include "portable.h"

enum condition_kind {
	CONDITION_UNIT,	  /* a glob, with or without .service */
	CONDITION_CGROUP, /* a glob on its name, or that of one above it */
	CONDITION_USER,	  /* the real uid */
	CONDITION_COMMAND,
	/* Globs on the names that Kubernetes gives. */
	CONDITION_NAMESPACE,
	CONDITION_POD,
	CONDITION_CONTAINER,
	CONDITION_KINDS,
};

struct conditions {
	struct condition {
		enum condition_kind kind;
		const char *text;
		uid_t uid;
	} * entries;
	size_t count, capacity;
};

bool conditions_are_met(const struct conditions *conditions, pid_t pid);
/* Checks only unit and cgroup: a worker may rename itself or drop its rights, and stay traced. */
bool conditions_still_hold(const struct conditions *conditions, pid_t pid);
