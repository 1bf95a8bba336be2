/* Where one process is now: all that `dump` says of it. Every string is valid UTF-8. */
#pragma once

#include "dump/values.h"
#include "dump/waits.h"
#include "trace/excerpt.h"
#include "unwind/unwinder.h"

struct dumped_frame {
	const struct symbol *symbol; /* a function, or a label for frames that couldn't be read */
	u32 line;
	char *source; /* of that line, or NULL */
	struct variables variables;
};

struct dumped_stack {
	struct dumped_frame *frames; /* innermost first */
	size_t count, capacity;
};

struct dumped_thread {
	pid_t tid;
	char *name;
	u64 ident; /* as threading.get_ident() gives it; 0 if it runs no Python */
	struct thread_activity activity;
	bool holds_gil;
	u64 lock_owner; /* the ident of the owner of the RLock that it waits for */
	const struct dumped_thread *waits_for; /* that thread */
	struct dumped_stack stack;
};

struct snapshot {
	pid_t pid;
	char *python, *command;
	struct dumped_thread *threads;
	size_t thread_count;
	struct dumped_task {
		const char *kind;
		char *name;
		struct dumped_stack stack;
	} * tasks;
	size_t task_count, task_capacity;
	bool incomplete; /* some tasks, greenlets or frames may be missing */
};

/* What the snapshots of one command share. It starts zeroed, but for the options. */
struct dumper {
	bool native, values;
	struct symbols symbols;
	struct excerpts files;
	struct unwinder unwinder;
};

#define SNAPSHOT_SECONDS 10

void snapshot_take(struct snapshot *snapshot, struct dumper *dumper,
		   const struct process_view *process);
void snapshot_clear(struct snapshot *snapshot);
void dumper_clear(struct dumper *dumper);

/* Whether the thread waits for an RLock in a cycle, and has the lowest tid in it. */
bool snapshot_starts_cycle(const struct snapshot *snapshot, const struct dumped_thread *thread);
