/* How a kind of event plugs into the decoder. kinds/table.c lists them. */
#pragma once

#include "decode/state.h"

typedef void record_fn(struct decoder *, const struct record *);
typedef void process_record_fn(struct decoder *, struct process *, const struct record *);
typedef void thread_record_fn(struct decoder *, struct thread *, const struct record *);

/* A record's handler is one of these, by what the decoder should look up for it. */
struct record_handler {
	thread_record_fn *thread; /* these two add one whose own record was lost to a full ring */
	process_record_fn *process;
	process_record_fn *known_process;
	record_fn *plain;
};

/* include/kinds.h says what the number and the text of each note mean. */
struct decoded_note {
	struct decoder *decoder;
	struct thread *thread;
	u64 time, number;
	enum note type;
	const u8 *bytes; /* unchecked */
	size_t length;
	const char *text; /* the bytes up to the first NUL, as valid UTF-8 */
};

struct note_handler {
	void (*take)(const struct decoded_note *note);
	u32 kind; /* skipped while a script has disabled this; 0 for an end, which always counts */
};

/* Every member is optional. */
struct event_decoder {
	struct record_handler records[32]; /* by enum record_type */
	struct note_handler notes[NOTE_COUNT];
	void (*c_call)(struct decoder *decoder, struct thread *thread, u32 id, u64 time);

	/* A process has proved to be a Python, traced or not. */
	void (*find_python)(struct decoder *decoder, struct process *process);
	/* A process that was running already has got a source. */
	void (*attach)(struct decoder *decoder, struct process *process);
	/* Before tracks are settled, to add events that are still under way. */
	void (*poll)(struct decoder *decoder);
	/* As decoder_sample(), which starts *next at ~0. */
	void (*sample)(struct decoder *decoder, u64 *next);

	/* For kinds with tracks of their own: slice_builder_plan() and slice_builder_settle(). */
	void (*plan)(struct process *process, u64 time);
	void (*settle)(struct process *process, u64 time);
	/* A thread's events from this time on have been lost; and it has ended. */
	void (*lose_events)(struct thread *thread, u64 time);
	void (*end_thread)(struct thread *thread, u64 time);
	/* The request that has this id of the bridge's has ended. */
	void (*end_request)(struct decoder *decoder, struct process *process, u64 id,
			    const char *route);
	/* What the process was doing is over or unknown: at exec, after a sleep, and at exit. */
	void (*reset)(struct process *process, u64 time);
	/* At exec and at exit, after reset(). */
	void (*forget_program)(struct decoder *decoder, struct process *process);
	/* At exit, after that. */
	void (*close)(struct decoder *decoder, struct process *process);
	void (*destroy)(struct decoder *decoder);
};

#define CALL_KINDS(decoder, hook, ...)                                   \
	for (__auto_type kind = (decoder)->options.kinds; *kind; kind++) \
	(*kind)->hook ? (*kind)->hook(__VA_ARGS__) : (void)0
