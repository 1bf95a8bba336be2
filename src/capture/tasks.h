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

/* What running.c is to read from outside at its next tick. */
enum watch {
	WATCH_NONE,
	WATCH_ALL,
	WATCH_MOVES,
};

struct process {
	struct process_info info;
	u64 started;
	bool described; /* the sink knows of it */
	bool named;	/* by the user */
	u64 execed;
	struct thread *threads;

	/* For one that was admitted midway; else `runtime` is 0. */
	u64 runtime;
	struct layout layout;
	enum watch watch;
	bool hooked;
	bool called; /* we have seen a stack grow, from outside */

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

struct calls {
	const struct symbol **symbols;
	size_t count, capacity;
};

/* What running.c knows of a thread. */
struct running {
	bool heard;	/* it has had an event */
	u64 state, top; /* its PyThreadState and innermost frame, if we have seen it from outside */
	size_t frames;	/* how many it had then */
	u64 sighted;	/* when; 0 once the trace has that */
	struct calls calls; /* what we saw; or, once heard, its own list so far */
	bool confirming;
	u32 confirmed; /* how many of its open calls */
};

struct thread {
	struct thread_info info;
	struct process *process;
	struct thread *next, *prev;
	struct stream stream;
	struct running running;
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
