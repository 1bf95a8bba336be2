/* A process's labels, as a fleet's queries see them: lines of KEY=VALUE. */
#pragma once

#include "trace/tracks.h"

/*
 * Its own but for its role, with `host` and `service` wherever those can be told. `host` is the
 * trace's. The caller frees them.
 */
char *labels_for_fleet(const struct process_info *process, const char *host);
/* A copy of the key's last value; empty if it has none. */
char *labels_value(const char *labels, const char *key);
/* The same in each rule's traces of that process. */
u64 labels_process_id(const char *labels, u32 pid);
bool labels_have(const char *labels, const char *label);

/* `label` is the start of each line, and `size` its length without the newline. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH_LABEL(label, size, labels)                                                   \
	for (const char *label = (labels) ?: ""; ((size) = strcspn(label, "\n")) || *(label); \
	     (label) += (size) + !!(label)[size])
// NOLINTEND(bugprone-macro-parentheses)
