/* The loader's picture of the processes and threads that a capture follows. */
#pragma once

#include <uthash.h>

#include "capture/outcome.h"
#include "trace/balance.h"

/* From a source's function numbers to symbols. */
struct function_table {
	const struct symbol **symbols;
	size_t capacity, received;
};

struct process {
	struct process_info info;
	u64 started;
	bool described; /* the sink knows of it */
	struct thread *threads;

	/* Its entry in the outcome; or its parent's, until a fork has made a call of its own. */
	struct python_process python;
	size_t listed; /* 1 + that entry's index, or 0 */

	struct function_table functions; /* the bridge's */
	int area;			 /* the bridge's shared buffers, or -1 */
	u64 area_nonce;

	/* Native: the calls that its parent's thread had open at the fork. */
	struct balance *inherited;
	UT_hash_handle hh;
};

/* How far the loader has got with a thread's batches. */
struct stream {
	u64 id;
	u32 slot;
	u64 position;		/* where the next batch starts */
	u32 taken, taken_calls; /* events of that batch already read from the buffer */
};

struct thread {
	struct thread_info info;
	struct process *process;
	struct thread *next, *prev;
	struct stream stream;
	struct balance balance;
	UT_hash_handle hh;
};

struct tasks {
	struct sink *sink;
	struct outcome *outcome;
	struct process *processes;
	struct thread *threads, *latest;
	u64 serials;
};

struct process *tasks_process(struct tasks *tasks, u32 pid);
struct thread *tasks_thread(struct tasks *tasks, u32 tid);

/* `name` need not be valid UTF-8, here and below. */
struct process *tasks_add_process(struct tasks *tasks, u32 pid, const char *name, u64 time);
void tasks_inherit(struct process *child, const struct process *parent,
		   const struct thread *forker);
void tasks_name_process(struct tasks *tasks, struct process *process, const char *name);

/* Puts the process's Python in the outcome. */
void tasks_list_python(struct tasks *tasks, struct process *process);

/* Forgets the program that a process was running. */
void tasks_reset_process(struct process *process);

/* It must have no threads left. */
void tasks_remove_process(struct tasks *tasks, struct process *process);

struct thread *tasks_add_thread(struct tasks *tasks, struct process *process, u32 tid,
				const char *name);
void tasks_name_thread(struct tasks *tasks, struct thread *thread, const char *name);

/* Cuts its open calls at `time`. */
void tasks_remove_thread(struct tasks *tasks, struct thread *thread, u64 time);
