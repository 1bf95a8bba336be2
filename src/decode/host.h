/* All that the decoder needs from outside. src/capture implements it, and unit tests script it. */
#pragma once

#include "cpython/stacks.h"
#include "heap/cells.h"
#include "heap/tasks.h"
#include "samples.h"
#include "unwind/native_stack.h"

struct decoder;

#define ANY_PROGRAM (~0ULL)

enum helper_request {
	ASK_TO_ATTACH,
	ASK_TO_PAUSE,
	ASK_TO_WAKE,
	ASK_TO_HAND_OVER,
	ASK_TO_DISARM,
};

typedef void (*thread_visitor)(struct decoder *decoder, const struct thread_state *state);

struct decoder_host {
	u64 (*now)(void);

	/* BPF. A process that has called exec after `program` doesn't count as followed. */
	bool (*is_followed)(struct decoder_host *host, u32 pid, u64 program);
	void (*visit_threads)(struct decoder_host *host, thread_visitor visit,
			      struct decoder *with);
	/* Has BPF watch the waits of threads that may never make a call. */
	void (*register_threads)(struct decoder_host *host, u32 pid);
	bool (*read_call_filter)(struct decoder_host *host, u32 tid, struct call_filter *filter);
	/* Filters `unsent` in place, as BPF would a batch. Returns the count left, or an error. */
	int (*filter_unsent)(struct decoder_host *host, bool last);
	struct batch *unsent;

	/* The helper process. `sleep` is the number of the sleep to end, or the kind to begin.
	 * False if it is busy. */
	bool (*ask_helper)(struct decoder_host *host, enum helper_request what, u32 pid, u32 sleep);
	bool can_wake;

	/* A process's memory and its shared buffers, by handles that are negative on failure. */
	int (*open_memory)(pid_t pid, bool writable);
	int (*open_buffers)(pid_t pid, const struct batch_header *header);
	int (*read)(int handle, u64 address, void *bytes, size_t size);
	int (*write)(int handle, u64 address, const void *bytes, size_t size);
	void (*close)(int *handle);

	/* Its Python stacks, as in frames.h and cpython/stacks.h. */
	u64 (*read_word)(struct reader reader, u64 address);
	u64 (*top_frame)(struct reader reader, u64 state);
	u64 (*calling_frame)(struct reader reader, u64 frame);
	void (*find_threads)(struct reader reader, pid_t pid, u64 runtime,
			     struct python_threads *found);
	bool (*read_stack)(struct reader reader, u64 state, u64 deadline, struct stack *stack);
	bool (*describe)(struct reader reader, const struct stack_frame *frame,
			 struct function *to);

	/* /proc. The caller frees the strings. */
	char *(*thread_name)(pid_t tid);
	char *(*labels)(pid_t pid);
	bool (*read_usage)(pid_t pid, u64 *cpu_time,
			   u64 *resident_bytes); /* the last may be NULL */
	u64 (*read_run_delay)(pid_t tid);	 /* how long it has waited for a CPU in all, or 0 */
	/* With the rights of `owner`, or if that is NULL of the process. May give -ETIMEDOUT. */
	int (*read_source)(struct decoder_host *host, u32 pid, u64 program,
			   const struct owner *owner, const char *path, char **text);

	/* For samples. The first two are as in cpython/stacks.h, and the last two as in
	 * unwind/unwinder.h. */
	void (*place)(struct reader reader, const struct stack_frame *frame,
		      struct function *function);
	bool (*read_lines)(struct reader reader, u64 code, struct line_table *table);
	bool (*holds_gil)(struct reader reader, u64 runtime, u64 state);
	bool (*read_last_stack)(struct decoder_host *host, u32 tid, struct sample_record *sample);
	void (*forget_code)(struct decoder_host *host, u64 id); /* so that BPF sends it again */
	void (*unwind)(struct decoder_host *host, u32 pid, const struct native_stack_copy *copy,
		       struct native_stack *stack);
	void (*forget_mappings)(struct decoder_host *host, u32 pid);

	/* As in heap/tasks.h. */
	void (*find_task_lists)(struct decoder_host *host, struct reader reader, u64 runtime,
				u64 deadline, struct task_lists *lists);
	void (*read_tasks)(struct decoder_host *host, struct reader reader,
			   struct task_lists *lists, u64 deadline, struct suspended_tasks *tasks);

	/* These may be NULL. The first gives less than 0 if it has no rank. */
	long (*read_rank)(pid_t pid, pid_t *parent);
	/* As in heap/workers.h and heap/cells.h. */
	char *(*identify_worker)(struct decoder_host *host, struct reader reader,
				 const struct stack *stack);
	struct cell (*read_cell)(struct decoder_host *host, struct reader reader, u64 runtime,
				 const char *file, bool wants_source);
};
