/* Sandboxes and security policies that stand in the way of tracing, each with its remedy. */
#pragma once

#include "base/error.h"

enum obstacle_effect {
	OBSTACLE_ABSENT,
	OBSTACLE_LIMITS, /* some processes can't be traced, or it depends on a policy */
	OBSTACLE_REFUSES,
	OBSTACLE_IS_NOT_LINUX, /* no privilege helps */
};

struct obstacle {
	const char *name;
	/* Writes the cause and the remedy, unless it is absent. */
	enum obstacle_effect (*find)(struct error *problem);
};

/* The last has no name. */
extern const struct obstacle obstacles[];

/* Fails with the first that has at least this effect. */
int obstacles_check(enum obstacle_effect least, struct error *error);
