/* Every Python that is running, found without touching any. */
#pragma once

#include "target/candidate.h"

/* The strings are valid UTF-8. */
struct census_entry {
	pid_t pid;
	enum source source; /* that --pid would take */
	char *version, *executable, *command;
	char *reason, *unit, *container; /* each may be NULL */
};

struct census {
	struct census_entry *entries;
	size_t count, capacity;
};

void census_take(struct census *census);
void census_clear(struct census *census);
