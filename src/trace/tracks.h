/* Describes a track, which is one row of the timeline, and its process. */
#pragma once

#include "portable.h"

#define LONGEST_LABELS 2048
/* In the label `process_role`: "rank 3", or "DataLoader worker 1 of rank 3". */
#define ROLE_KEY "process_role="
#define RANK_ROLE "rank "
#define OF_RANK " of " RANK_ROLE

/* Shared, since a sink may keep a track for longer than its process lives. */
struct process_info {
	u64 serial; /* unique in the trace, as a pid is not */
	u32 pid;
	const char *name;
	u32 references;
	char *labels; /* each ends with a newline, and ours are KEY=VALUE; or NULL */
};

enum track_kind {
	TRACK_OF_THREAD,
	TRACK_OF_SLICES, /* that belong to the process as a whole */
	TRACK_OF_COUNTER,
	TRACK_OF_TASK,	     /* like TRACK_OF_SLICES, but there may be very many, each with few */
	TRACK_BESIDE_THREAD, /* another tool's slices for a thread */
};

struct track_info {
	struct process_info *process;
	u32 tid;
	const char *name;
	enum track_kind kind;
	bool lacks_waits; /* they weren't all recorded, so its time on the CPU isn't known */
};

/* With one reference, and no name. */
struct process_info *process_info_new(u64 serial, u32 pid);
/* Stores a copy of `labels`, made valid UTF-8. */
void process_info_set_labels(struct process_info *process, const char *labels);
/* Adds the lines of `labels`, which may be NULL, that it doesn't have. */
void process_info_add_labels(struct process_info *process, const char *labels);
/* NULL for none. The caller frees what the second returns. */
void process_info_set_role(struct process_info *process, const char *role);
char *process_info_role(const struct process_info *process);
void process_info_release(struct process_info *process);
/* Replaces *to, which may be all zero. */
void track_info_copy(struct track_info *to, const struct track_info *from);
void track_info_clear(struct track_info *info);
