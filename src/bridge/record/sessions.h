/* The state of each capture that uses the bridge, and the clock that times its events. */
#pragma once

#include "bridge/base/objects.h"
#include "bridge/base/word_map.h"

#define ALL_PORTS ((1U << PORTS) - 1)

#define RECENT_FUNCTIONS 1024
#define C_VERDICTS 8192
#define CACHED_THREADS 512

/* A session's part of struct process. */
struct process_session {
	u64 nonce;
	union {
		struct shared_buffers *buffers;
		struct buffer_views {
			struct shared_buffers *of_size[BUFFER_VIEWS];
		} views;
	};
	bool took_offer; /* this very process did, and not an ancestor */
	u8 slot_taken[SHARED_SLOTS];
};

/* All zero in a forked child, whichever way it was forked. */
struct process {
	u8 lock;	  /* see process_lock() */
	void *lock_owner; /* the thread state that holds the change lock */
	u64 locked_at;
	u32 changes;	     /* that have ended */
	u32 fork_generation; /* c_stack.c */
	u32 deep_threads;
	u32 sandbox_passes; /* that are due; see sandbox_hook_libraries() */
	u32 fast_round;	    /* see sessions_end_fast_paths() */
	struct process_session sessions[PORTS];
	struct thread *threads[CACHED_THREADS]; /* by their thread pointers */
};

/* What following requests needs to know of a code object, beyond its verdict. */
union code_facts {
	u64 word;
	struct {
		u32 user_id;   /* its number, if it is the user's own, even if it is rejected */
		u8 adapter;    /* an index, or 0 */
		u8 parameters; /* how many are positional */
		bool shows_awaits : 1; /* it is a coroutine's of the user's own */
		bool is_watched : 1;   /* for imports or thread names too */
	};
};

/* The capture that one port serves. */
struct session {
	struct offer *offer;
	struct process_session *local;
	/* Above zero while the tracer listens. The kernel lowers it even if that is killed. */
	volatile u16 *semaphore;
	void (*send)(enum message message, u64 value);
	u32 port;
	u32 tag;    /* differs from that of each earlier capture on this port */
	u32 epoch;  /* changes whenever threads must list their running calls afresh */
	u32 ticket; /* changes whenever a window may have opened */
	enum sleep asleep;
	bool filters_calls;
	bool cycle_counter;
	bool midway;	  /* calls may have been running before the hooks were in */
	bool has_extra;	  /* `extra_index` is set */
	u64 clock_offset; /* from CLOCK_BOOTTIME to ticks, without that */
	u64 min_duration; /* in ticks */
	u64 since;	  /* when those calls are taken to have begun */
	u64 matched;	  /* the rules that the recorder has been told of */
	u32 muted_count;
	u32 last_id;

	long extra_index; /* in code objects */
	/* By name, so that compiling the same source again and again doesn't use up the ids. */
	struct recent {
		u64 hash;
		u32 verdict;
		union code_facts facts;
	} recent[RECENT_FUNCTIONS];
	struct word_map facts;	     /* by the code's address */
	u64 *c_verdicts;	     /* c_calls.c */
	u64 muted[MUTABLE_IDS / 64]; /* a bit for each function's number */
};

struct thread;

/* An event can change which hooks are needed. The code that sets those up is reached from here. */
struct handlers {
	void (*retire)(void); /* ends the sessions whose tracers are gone */
	void (*wake)(struct session *session, u64 since); /* `since` is 0 for now */
	void (*sleep)(void);				  /* after a session has fallen asleep */
	void (*greenlet_switch)(struct thread *thread);	  /* before 3.12 */
	void (*greenlet_frame)(
		void *code);	/* from 3.12: for a frame that may have been switched out */
	void (*catch_up)(void); /* with what another interpreter has changed */
	void (*release_memory)(void);
	void (*hook_new_libraries)(void);
	union code_facts (*find_adapter)(const struct function *function, void *code);
	void (*set_triggers)(void); /* in every interpreter but the caller's */
	eval_fn trigger;	    /* only to be recognised */
};

extern char bridge_hidden_ports[];
extern struct handlers handlers;
extern struct process *process;
extern struct session sessions[PORTS];
extern u32 active_ports; /* a bit for each session that records */
extern u32 wanted_kinds; /* of event, by any of them */
extern u32 thread_key;	 /* the pthread key of struct thread */
extern bool has_greenlets;

#define FOR_EACH_SESSION(session, ports)                                               \
	for (u32 left = (ports); left && ((session) = &sessions[__builtin_ctz(left)]); \
	     left &= left - 1)

/* Returns false if there is no memory. */
bool sessions_create(void);

/* The ports whose offers wait to be taken. */
u32 sessions_offered(void);

/* The change lock lets one thread at a time start, wake or end sessions. False if it is taken. */
bool sessions_try_lock(void);
/* For a thread without the GIL. `who` is any address of the caller's own. */
bool sessions_try_lock_as(void *who);
/* Waits for up to half a second, with the GIL released. */
bool sessions_lock(void);
void sessions_unlock(void);

/*
 * A thread checks the sessions once, and then only that `fast_round` is the same. So whatever
 * changes them calls this afterwards. Taking the change lock does, and nothing is checked under it.
 */
void sessions_end_fast_paths(void);

void sessions_report(u32 ports, enum trouble trouble);

INLINE bool session_is_live(const struct session *session)
{
	const volatile struct offer *offer = session->offer;

	return offer->state == OFFER_TAKEN && *session->semaphore &&
	       (!offer->only_pid || session->local->took_offer);
}

INLINE bool session_wants(const struct session *session, u32 kind)
{
	return (session->offer->filter.events & kind) == kind && !session->asleep &&
	       session_is_live(session);
}

INLINE bool session_mutes(const struct session *session, u64 id)
{
	return unlikely(session->muted_count) && id < MUTABLE_IDS &&
	       session->muted[id / 64] >> id % 64 & 1;
}

/* Makes each thread list its running calls again, as having begun at `since`. */
INLINE void session_restart(struct session *session, u64 since)
{
	session->since = since;
	session->midway = true;
	session->epoch++;
}

INLINE bool session_wants_only_memory(const struct session *session)
{
	return (session->offer->filter.events & ~(KIND_NATIVE | KIND_COUNTERS | KIND_MARK)) ==
	       KIND_MEMORY;
}

/* Whether any session needs the hooks on calls. */
INLINE bool sessions_listen(void)
{
	struct session *session;
	bool any = false;

	FOR_EACH_SESSION(session, active_ports) {
		const u64 *kinds = session->offer->filter.kinds;

		any |= !(session->asleep || session_wants_only_memory(session)) ||
		       kinds[RULE_START] || kinds[RULE_STOP];
	}
	return any;
}

INLINE void sessions_check(void)
{
	struct session *session;

	FOR_EACH_SESSION(session, active_ports) {
		if (unlikely(!session_is_live(session)))
			handlers.retire();
	}
}

/*
 * The GIL serves as the lock where there is one. During finalization only one thread runs, and the
 * lock may have been handed to another that never will.
 */
INLINE bool process_needs_lock(void)
{
	return python.free_threaded && !(python.runtime_finalizing && bridge_setup.runtime &&
					 FIELD(bridge_setup.runtime, python.runtime_finalizing));
}

/* A PyMutex lets the world stop while we wait. From 3.12, interpreters may each have a GIL. */
INLINE void process_lock(void)
{
	if (process_needs_lock())
		api.PyMutex_Lock(&process->lock);
	while (python.minor >= 12 && !python.free_threaded &&
	       __atomic_exchange_n(&process->lock, true, __ATOMIC_ACQUIRE))
		yield_cpu();
}

INLINE void process_unlock(void)
{
	if (process_needs_lock())
		api.PyMutex_Unlock(&process->lock);
	if (!python.free_threaded)
		__atomic_store_n(&process->lock, false, __ATOMIC_RELEASE);
}

/* clock.c */

void clock_start(struct session *session);
/* Before a thread first reads the time, if it may have run while we weren't watching. */
void clock_check(void);
/* Gives up the cycle counter for good. */
void clock_fall_back(void);
u64 clock_read(void);

/* sandbox.c */

/* Needs the GIL, and gives it up meanwhile. */
void sandbox_hook_libraries(void);
/* Where the address is of what to call in place of that function of libc's; or NULL. */
void **sandbox_hook_for(void *function);
void sandbox_end_session(struct session *session);

/* In foreign_calls.c: wraps the modules through which a program loads libraries and calls them. */
void foreign_calls_scan(bool fresh);
/* Calls _imp.exec_builtin() or _imp.exec_dynamic(), which may be setting up such a module. */
void *foreign_calls_exec_module(void *(*real)(void *, void *), void *imp, void *module);

INLINE u64 read_ticks(const struct session *session)
{
	return likely(session->cycle_counter) ? read_cycle_counter() :
						clock_read() + session->clock_offset;
}
