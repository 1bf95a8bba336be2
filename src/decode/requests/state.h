/* What the decoder keeps about requests. Each file here uses only those that are listed before it.
 */
#pragma once

#include <netinet/in.h>

#include "decode/internal.h"
#include "requests/routes.h"

#define PEER_SIZE (INET6_ADDRSTRLEN + sizeof("[]:65535"))
#define STILL_OPEN (~0ULL)
#define LONGEST_NAME 600
/* Past so many intervals and samples, a request's time is summed up while it runs. */
#define MOST_UNSUMMED 1024

struct line_ref {
	const struct symbol *function; /* NULL if it isn't known */
	u32 line;
};

/* Where several hold at one moment, the last of these is what the request was doing. */
enum rank {
	RANK_OTHERS_COLLECT, /* it counts only in place of the GIL or a blocked loop */
	RANK_SUSPENDED,	     /* all that is known is the line */
	RANK_HELPER_LOCKED,  /* a thread that it started, which may be a pool's with no work */
	RANK_AWAITS,	     /* an operation, which may have been ready to go on */
	RANK_BLOCKED,
	RANK_SLEEPS,
	RANK_LOCKED, /* often for another of its threads */
	/* A request that runs an event loop of its own, as with asyncio.run(), never suspends. */
	RANK_POLLS,
	RANK_AWAITS_IN_OWN_LOOP,
	RANK_SLEEPS_IN_OWN_LOOP,
	RANK_HELPER_WAITS,
	RANK_WAITS,
	RANK_RUNS,
	RANK_OPERATES, /* without having suspended */
	RANK_WANTS_GIL,
	RANK_COLLECTS,
};

struct interval {
	u64 start, end;
	enum rank rank;
	enum part part;
	const struct symbol *name, *by; /* either may be NULL */
	struct line_ref at;		/* if it has none, samples give it */
	char peer[PEER_SIZE];
	bool by_helper;	   /* a thread other than the one that the request began on */
	bool awaits_reply; /* so a sleep meanwhile is another task's timeout or heartbeat */
	u32 tid;	   /* whose samples count for it */
	u32 task;	   /* whose work it is */
};

struct intervals {
	struct interval *entries;
	size_t count, capacity;
};

struct weighted_line {
	struct line_ref at;
	u64 weight, time; /* this and the next are a sample's */
	u32 tid;
};

struct weighted_lines {
	struct weighted_line *entries;
	size_t count, capacity;
};

/* A thread, an asyncio task or a greenlet that works for a request, which numbers them from 1. */
#define UNKNOWN_TASK 0

struct request_task {
	u32 tid, key; /* the second is the bridge's */
	u64 stopped;  /* when it last left its thread */
	u64 left;     /* and when it did so from one of the user's coroutines */
	u64 awaited_until;
};

/* A task went on at `time`, on thread `tid`. */
struct wakeup {
	u32 task, tid;
	u32 waker; /* the thread that ended that thread's sleep, or 0 */
	u64 since; /* whatever has run since then may have woken it too; or 0 */
	u64 time;
};

struct wakeups {
	struct request_task *tasks;
	size_t task_count, task_capacity;
	struct wakeup *entries;
	size_t count, capacity;
};

struct open_operation {
	struct thread_address key;
	struct open_request *request;
	struct operation operation; /* its place is made only to be written */
	struct line_ref at;
	u64 stretch;			  /* of its thread, as it began */
	u32 task;			  /* that waits for it */
	u64 ordinal;			  /* among its request's of its kind */
	struct open_operation *continues; /* for a fetch: its query, if that is listed */
	u64 cursor;			  /* for a listed query: what it returned */
	bool is_listed, is_fetch, written;
	struct open_operation *next, *prev;
	UT_hash_handle hh, by_cursor;
};

struct open_request {
	u64 id; /* the bridge's */
	struct request_record record;
	char *prefix, *pattern;	   /* of the framework's route */
	u32 tid;		   /* that it began on */
	u32 first_task, last_task; /* that it began and ended in */
	u64 noticed;		   /* the time of the first note about it */
	u64 left;		   /* when a thread last left the user's coroutines in it */
	u64 done;		   /* 0 until then; its `end` may be earlier */
	bool decided, kept;
	struct lane *lane; /* that its slice is open on */

	/* What is known from `accounted` on, and the sums until then. */
	struct intervals intervals;
	struct weighted_lines samples;
	struct wakeups wakeups;
	u64 accounted;
	struct summed_cause {
		struct interval sort; /* with no times */
		u64 total;
		struct weighted_lines lines;
	} * causes;
	size_t cause_count, cause_capacity;
	struct open_operation *operations, *cursors;
	u32 operation_count, listed_count;
	UT_hash_handle hh;
};

/* Perfetto shows a process's tracks of one name as one. */
struct lanes {
	struct lane {
		struct track *track;
		u64 time;
		bool busy;
		struct lane *next;
	} * first;
	size_t count;
};

struct process_requests {
	struct decoder *decoder;
	struct process *process;
	struct open_request *open;
	struct open_operation *operations; /* that are open, by key */
	struct intervals collections;	   /* the latest long ones */
	struct route *routes;		   /* since they were last written */
	u64 routes_due;
	bool has_router; /* a framework has given some request its route */
	struct lanes request_lanes, operation_lanes;
	struct track *routes_track;
};

#define REMEMBERED_BLOCKS 16

struct thread_requests {
	u64 serving,
		shown; /* a request's id or the like; and the span id that the trace has for it */
	u64 stretch, began; /* how often that has changed, and when it last did */
	u32 task;	    /* in the request that it serves */
	u32 waker;	    /* the thread that ended its last sleep outside any work, or 0 */
	u64 woken;	    /* and when */
	u64 since;	    /* its time is accounted for until then */
	u64 operation;	    /* the address of the one that it is in, or 0 */
	u64 last_operation; /* and of the last that it began */
	u64 idle_until;	    /* when it last came back from a wait with nothing to do */
	u64 collection;	    /* when the current one began, or 0 */
	/* These come earlier than the notes that say whose they are. */
	struct pending_wait {
		struct interval interval;
		u16 local_port;
		u32 waker;
	} * waits;
	size_t wait_count, wait_capacity;
	struct weighted_lines samples;
	struct weighted_line hottest, latest; /* of the samples in this stretch */
	struct interval awaited;	      /* before this stretch */
	bool ran_coroutine;		      /* of the user's, in it */
	char peer[PEER_SIZE];
	u16 local_port;
	struct interval blocks[REMEMBERED_BLOCKS]; /* stretches that were long, latest last */
	u64 blockers[REMEMBERED_BLOCKS];
	size_t block_count;
};

/* wakeups.c */
/* NULL for UNKNOWN_TASK. */
struct request_task *wakeups_task(struct open_request *request, u32 number);
/* Adds it if it is new. UNKNOWN_TASK if there are too many. */
u32 wakeups_find_task(struct open_request *request, u32 tid, u32 key);
void wakeups_add(struct open_request *request, struct wakeup wakeup);
void wakeups_forget(struct open_request *request, u64 until);
/* For a request that has ended: cuts the intervals of each task off where it was last awaited. */
void wakeups_cut_unawaited(struct open_request *request);
void wakeups_clear(struct open_request *request);

/* causes.c */
void intervals_add(struct intervals *intervals, const struct interval *interval);
void weighted_lines_add(struct weighted_lines *lines, struct weighted_line line);
/* The interval of an operation, as far as it is known. */
struct interval causes_of_operation(struct decoder *decoder, const struct open_operation *open);
/* Sums up the request's time as far as `until`. No interval may come for that time later. */
void causes_account(struct process_requests *state, struct open_request *request, u64 until);
/* The same to its end, and without the work that it never waited for. */
void causes_finish(struct process_requests *state, struct open_request *request);
void causes_sum(const struct open_request *request, u64 *times);
/* Replaces those of its record. */
void causes_record(struct open_request *request);
/* The same for one that is running, whose time is left to be summed up later. */
void causes_record_so_far(struct process_requests *state, struct open_request *request, u64 until);
struct place place_of(struct line_ref at);
void causes_clear(struct open_request *request);

/* output.c */
/* Sets the name and the route of its record, by what is known so far. */
void request_output_name(struct process_requests *state, struct open_request *request);
/* For one that is kept: as it stands at `time`, or whole. */
void request_output_running(struct process_requests *state, struct open_request *request, u64 time);
void request_output_whole(struct process_requests *state, struct open_request *request);
/* For one that has ended, kept or not. */
void request_output_count(struct process_requests *state, struct open_request *request);
void request_output_settle(struct process_requests *state, u64 time);
void request_output_close(struct process_requests *state, u64 time);

/* thread_time.c */
struct thread_requests *thread_time_of(struct thread *thread);
/* Gives the thread's time until then to what it serves. `runs`: it has an event at that time. */
void thread_time_advance(struct thread *thread, u64 time, bool runs);
/* `key` tells the thread's tasks apart. */
void thread_time_switch(struct thread *thread, u64 serving, u32 key, u64 time);
void thread_time_take_resumed(const struct decoded_note *note);
void thread_time_end(struct thread *thread, u64 time);

/* operations.c */
void operations_begin(const struct decoded_note *note);
void operations_describe(const struct decoded_note *note);
void operations_fetch(const struct decoded_note *note);
void operations_end(const struct decoded_note *note);
void operations_free(struct process_requests *state, struct open_operation *open);

static inline struct process_requests *requests_of(const struct decoded_note *note)
{
	struct process *process = note->thread->process;

	if (!process->requests) {
		process->requests = must_allocate(sizeof(*process->requests));
		*process->requests = (struct process_requests){ note->decoder, process };
	}
	return process->requests;
}

static inline struct open_request *open_request_find(const struct process_requests *state, u64 id)
{
	struct open_request *request = NULL;

	if (state && id > SERVING_OTHER_WORK)
		HASH_FIND(hh, state->open, &id, sizeof(id), request);
	return request;
}

static inline struct open_operation *open_operation_find(const struct process_requests *state,
							 struct thread_address key)
{
	struct open_operation *open = NULL;

	if (state && key.address)
		HASH_FIND(hh, state->operations, &key, sizeof(key), open);
	return open;
}
