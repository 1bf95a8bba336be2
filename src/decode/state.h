/* The decoder's private state: the processes and threads that a capture follows. */
#pragma once

#include <uthash.h>

#include "decode/decoder.h"
#include "trace/excerpt.h"
#include "trace/slice_builder.h"

#define MAX_FUNCTION_ENTRIES (32 << 20) /* in all tables; a fork has a copy of its parent's */

/* From a source's function ids to symbols. */
struct function_table {
	struct function_entry {
		const struct symbol *symbol, *as_caller;
		u32 calls;   /* since the overhead limit began to count */
		bool hidden; /* it isn't drawn, like those of our own package */
	} * entries;
	size_t capacity, received;
};

/* Why a process's calls aren't being drawn. */
enum gap_cause {
	GAP_NONE,
	GAP_STOPPED,
	GAP_DISABLED,
	GAP_PAUSED,
	GAP_DISPLACED,
	GAP_SANDBOXED,
	GAP_WAKING,
};

struct window {
	bool open, has_been_open;
	u32 disabled; /* kinds of event, by a script */
	enum gap_cause gap;
	u64 changed;		    /* when `gap` last changed */
	u64 counted;		    /* until when its time is in the outcome */
	enum gap_cause counted_gap; /* as it was then */
};

#define CALLER_BITS 4096

struct overhead_limit {
	enum sleep asleep;
	u32 sleeps;
	u64 fell_asleep, next_wake;
	u64 idle_events; /* sent outside a window */
	struct orders orders;
	u32 muted,
		marked; /* of the functions ordered muted: how many are, and how many are drawn */
	bool waiting;	/* for the process to mute or pause */
	double spent;	/* in nanoseconds, less the credit earned */
	u64 earned_until;
	u64 count_start, counted_events; /* that go with each function_entry's `calls` */
	/* A bit for each symbol seen to enclose a trigger's call, by its index modulo the size. */
	u64 callers[CALLER_BITS / 64];
};

/* What native probes cost a process, until it is handed over. */
struct native_cost {
	u64 earned_by; /* the time by which it will have earned that back */
	u64 charged;   /* the time of its last heartbeat */
	u64 run_delay; /* its threads' waits for a CPU that are still to be counted */
	bool asked;
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): grouped by subject */
struct process {
	struct process_info *info;
	u32 pid;
	bool named; /* by the user */
	bool had_thread;
	u64 started, execed;
	u64 since;    /* when calls that were running already are taken to have begun */
	u32 troubles; /* a bit for each that the trace shows */
	struct thread *threads;
	struct early_name *early_names; /* of threads that have sent no event yet */

	/* A copy of its entry in the outcome; or of its parent's, until a fork has made a call. */
	struct python_process python;
	size_t listed; /* 1 + that entry's index, or 0 */
	const struct source_traits *source;
	struct function_table *functions, own_functions; /* the first is the one its source uses */
	int buffers; /* the host's handle on the bridge's shared buffers, or -1 */
	bool tried_buffers;

	struct process_track *tracks;
	u32 span_tracks, counter_tracks;
	bool tracks_hidden;
	struct window window;
	struct overhead_limit limit;
	struct native_cost native_cost;
	struct role {
		unsigned long rank; /* 1 + its own or its parent's, or 0 */
		u32 parent, looks;
		u64 next_look;
	} role;
	u64 rule_calls[FILTER_RULES]; /* as the outcome's, for this process alone */

	u64 runtime; /* the address of _PyRuntime */
	struct layout layout;
	enum {
		RECHECK_NONE,
		RECHECK_ALL,
		RECHECK_MOVED,
	} recheck;	  /* which stacks to read from outside at the next check */
	u64 awaited;	  /* since when the helper has waited to enter it; or 0 */
	u64 hooked;	  /* when the bridge began to report calls; 0 until then */
	u64 hook_lost;	  /* since when another tool has had the frame evaluation hook; or 0 */
	u64 checked_hook; /* the complement of that hook's last value, before the bridge began */
	bool midway;	  /* threads may have calls open that they have never reported */
	bool moved;	  /* some stack had, at the last check */
	bool stack_grew;  /* as seen from outside */

	struct suspended_calls joined; /* for steps.c */

	/* For kinds/async.c, kinds/sampled_tasks.c and kinds/counters.c. */
	struct async_task *async_tasks, *latest_async_tasks; /* the second by address alone */
	struct sampled_tasks *sampled_tasks;
	struct process_requests *requests; /* from its first note about one */
	struct process_memory *memory;	   /* from its first sampled block */
	bool lacks_causes;		   /* of some long waits, which BPF only timed */
	struct usage {
		u64 time, cpu_time; /* at the last sample */
		u64 next_trigger, idle_samples;
		struct gauge {
			struct track *track;
			u64 value;
		} cpu, memory;
	} usage;

	UT_hash_handle hh;
};

/* How far the decoder has got with a thread's batches. */
struct stream {
	u64 id;
	u32 slot;
	u64 position; /* where the next batch starts */
	u32 taken;    /* words of that batch already read from the shared buffer */
	u32 taken_calls, taken_returns;
	bool behind; /* the buffer had later events than we could take */
};

struct calls {
	const struct symbol **symbols;
	size_t count, capacity;
};

/* What we know of a thread's stack from reading its memory. */
struct outside_view {
	bool has_events; /* so its own account takes over from snapshots */
	u64 state, top;	 /* its PyThreadState and innermost frame, at the last snapshot */
	size_t frames;
	struct calls snapshot;
	u64 snapshot_time; /* 0 once the trace has the snapshot */
	u64 drawn_time;	   /* that of the last one that it has */

	/* For unhooked.c. */
	u64 checked_top;
	bool frame_gone; /* found in this pass, with so many calls still running */
	u32 calls_left;
	struct ended_early {
		u64 time;  /* when we found calls gone; 0 once the thread has caught up */
		u32 alive; /* the depth that was left */
		u32 owed;  /* returns that it has yet to send for the rest */
	} ended;
};

struct thread {
	struct track_info info;
	u32 own_tid; /* as its own namespace sees it */
	bool has_python_name;
	u64 waits_since; /* as of threads_find_waits(); 0 if it ran after all that has settled */
	struct process *process;
	struct thread *next, *prev;
	struct stream stream;
	struct outside_view outside;
	u32 unconfirmed; /* innermost open calls that we drew before the thread reported them */
	enum cut unconfirmed_cut; /* how those end if it never does */
	bool moved;		  /* a call that it has suspended has resumed on another thread */
	bool stale;		  /* its open calls are from before its process slept */
	u64 run_delay;		  /* as read at its last heartbeat on native probes, or 0 */
	u64 earliest;		  /* that its next event can be */
	/* The words of a note that is still incomplete. */
	struct payload {
		u64 *words;
		size_t count, capacity;
	} payload;
	struct slice_builder slices;

	/* For kinds/async.c. */
	void (*before_return)(struct thread *thread, u64 time);
	struct loop {
		u32 steps; /* that are open; an eager task's begins inside another */
		const struct symbol *slow_call; /* in the current step */
		const struct symbol *user_call; /* the last to return in it, so the outermost */
		const struct symbol *blocker;	/* names the last step that was long */
		u64 blocked_from, blocked_until;
	} loop;
	/* For kinds/waits.c: who held the GIL when the thread last waited for it. */
	struct holder {
		const struct symbol *symbol;
		struct arguments arguments;
	} holder;
	struct thread_requests *requests;
	/* For kinds/samples.c. */
	struct sampled_thread {
		u64 time;	 /* until when its slices are known to have lasted */
		u64 counted;	 /* its waits are, until then */
		u64 wants_stack; /* the start of a wait that BPF has none for */
		u64 wait_start;	 /* of the wait that the rest is about, or 0 */
		u64 read_at; /* if its stack is from outside, and may be of a later moment than the
				wait */
		bool holds_gil, unreadable, drawn;
		enum stack_state state;
		struct sample_frame *frames;
		size_t depth, capacity;
	} sampled;

	UT_hash_handle hh;
};

struct decoder {
	struct decoder_options options;
	/* Short ways to the options that are used most. */
	struct decoder_host *host;
	const struct filter *filter;
	struct symbols *symbols;
	struct sink *sink;
	/* Stages, or NULL. Requests' own slices go through the last alone, and all else past it. */
	struct sink *request_filter, *duration_filter, *join_sink;
	struct outcome *outcome;

	struct event_decoder *handlers; /* of all kinds together */
	size_t record_size;		/* of the one being taken */
	u64 settled, signalled;		/* these four as in struct decoder_status */
	bool ready, recording;
	struct process *processes;
	struct thread *threads, *latest_thread;
	struct aux_event_rules aux_rules;
	struct function_table shared_functions;
	size_t function_entries; /* in all tables */
	const struct symbol *unnamed, *wait_symbols[FOR_COUNT][MAX_SYSCALLS + 1];
	struct excerpts excerpts;
	struct sampler *sampler;	    /* for kinds/samples.c, from its first use */
	u64 next_task_scan, task_scan_cost; /* for kinds/sampled_tasks.c */
	u64 memory_sites, memory_frames;    /* for kinds/memory.c: ever, and now */
	/* For requests/. */
	/* Only their names. The second has paths of requests that may yet be given a route. */
	struct route *routes, *unrouted;
	const struct symbol *serving_marks[2];
	u64 span_seed;
	bool is_dumping; /* so nothing may wait for a later turn */
	u32 span_names, event_names;
	u64 serials, flows;
	/* Events that BPF counted as lost, but that we had read from their shared buffer. */
	u64 saved_calls, saved_returns;
};

/*
 * A key for an object that a thread's notes name. Each thread's come in batches of its own, so
 * another thread may seem to be using the same address at the same time.
 */
struct thread_address {
	u64 address, tid;
};

static inline struct thread_address thread_address_of(const struct thread *thread, u64 address)
{
	return (struct thread_address){ address, thread->info.tid };
}
