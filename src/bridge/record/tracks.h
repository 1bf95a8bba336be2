/* What the bridge keeps for each thread, and how one entry or return is recorded. */
#pragma once

#include "bridge/record/functions.h"
#include "bridge/record/interpreters.h"
#include "steps.h"

#define FIRST_CALLS 1024
#define HEARTBEAT_INTERVAL 16384
#define NO_BUFFER 2 /* a process_session's nonce is odd, or 0 after a fork */

typedef int (*trace_fn)(void *object, void *frame, int what, void *argument);

/* An eager task takes its first step inside its creator's. */
#define NESTED_STEPS 16

/* The token tells a call from its caller. It is that of its frame, or else of its code. */
struct call {
	u32 verdict, token;
};

/* On 3.12 the frame is dear to find, and only a call that suspends needs it. */
INLINE bool is_known_by_code(const void *code)
{
	return python.minor == 12 && !(code_flags(OWN_MEMORY, (u64)code) & CO_AWAITS);
}

/* One thread's calls in one session. */
struct track {
	u64 nonce; /* differs from the process_session's after a fork */
	struct slot *slot;
	u32 tag, epoch; /* the session's */
	u32 limit;	/* send at this many events */
	u32 until_heartbeat;
	u32 depth;	/* of `calls` */
	u32 sent_depth; /* of those that passed the call filter */
	u64 since;	/* for the call filter: the open calls began no later than this */
	struct call *calls;
	u32 capacity; /* less than the depth only if memory ran out */
	/* Caches track_end_gone(): at this depth, no call is open from these frames inwards. */
	struct checked {
		u32 depth;
		u64 near, far;
	} checked;
	struct unhooked_frames unhooked;
	struct word_map step_roles; /* the call_scope_roles() of suspended coroutines, by key */
	u64 serving;		    /* as the recorder was last told */
	bool noted_coroutine;	    /* of the user's, since then */
	u32 step_count;
	struct step {
		void *task;
		/* Its coroutine, or before 3.11 the frame of that. NULL if it has none. */
		void *root;
		u32 open; /* frames of coroutines */
	} steps[NESTED_STEPS];
	struct call first_calls[FIRST_CALLS];
	struct slot own_slot; /* when the shared buffers are all taken */
};

/* This is small, and stays until the thread ends. Its tracks go with the last session. */
struct thread {
	_Alignas(64) struct track *tracks; /* one for each port */
	u64 pointer;			   /* its thread_pointer() */
	/* hooks/fast_path.h */
	struct fast_path {
		u32 round;    /* one more than the process's, while the rest holds */
		u64 rejected; /* what a code object's slot has for rejected code */
		u64 shown; /* and for shown code, less its number, if that may be recorded here */
		struct batch *batch;
	} fast;
	u32 uses; /* see thread_use() */
	u32 sessions_round;
	bool taken;

	/* eval.c */
	bool in_hooked_frame; /* so no frame that went round the hook can end */
	void *entered;	      /* the latest frame that the hook has dealt with, while that runs */
	/* c_stack.c: the hook may be used from `floor` to `floor + room`. */
	struct c_stack {
		u64 floor, room;
		u64 low, size;
		u32 measured; /* stack_limit_changes, when it was */
		u32 counted_in;
		bool deep;
	} stack;
	/* profile.c */
	struct profile {
		/* The program's own functions, where ours have taken their place. */
		trace_fn own_profile, own_trace;
		void *own_object;
		void *state;  /* whose they are, as a thread has one in each interpreter */
		void *root;   /* the outermost open frame whose entry it recorded */
		void *pinned; /* the outermost whose return records more than a time */
		u32 open_c_calls;
		bool counting; /* the C calls that the program's function has been told of */
		bool installed, forwarding, reported;
	} profile;
	/* greenlets.c: the program's own trace function, or None, while ours has its place. */
	void *greenlet_trace;
	u32 greenlets_round;

	u32 creating; /* how many tasks */

	/* requests/serving.c */
	u64 serving, served_outside; /* now, and before uvloop entered a context */
	const void *task;	     /* the context or greenlet that it last entered */
	u32 open_contexts;
	const void *querying; /* methods.c: the frame that is in such a method */
};

enum edge {
	EDGE_ENTRY,
	EDGE_RESUME, /* before 3.12, only of a call that was suspended */
	EDGE_THROW,  /* an entry too, where the interpreter tells them apart */
	EDGE_RETURN,
	EDGE_YIELD,
	EDGE_UNWIND, /* an exception can end a call before the interpreter has reported its start */
};

/* buffers.c */

/* Shows the recorder which frame evaluation hook the bridge depends on. */
void buffers_publish_hook(struct expected_hook hook);
/* Begins a new stream, in the buffer that the track has or else in a new one. */
void buffer_take(struct session *session, struct track *track);
/* Makes room for an event at a time that is too far from the batch's. */
void buffer_rebase(struct session *session, struct track *track, u64 time);
/* For a thread that is ending. */
void buffer_release(struct session *session, struct track *track);
void buffers_unmap(struct process_session *local);
void track_send(struct session *session, struct track *track);

/* tracks.c */

/* Starts a track for a new epoch, at an event of the innermost frame. */
void track_start(struct session *session, struct track *track, enum edge edge);
void track_prepare(struct session *session, struct track *track);
/* Makes room for this many calls, if it can. */
void track_grow(struct track *track, u32 count);
void track_free(struct track *track);
void track_filter(struct session *session, struct track *track, bool entry, u32 verdict, u64 step);
/* Sends all that came before this event. */
void track_catch_up(struct session *session, struct track *track, enum edge edge);
/* Suspends the calls of the greenlet that the thread has left, and resumes those of its new one. */
void track_switch(struct session *session, struct track *track, void *origin, void *target);
/* Before 3.12: ends the calls whose frames are neither this one nor its callers. */
void track_end_gone(struct session *session, struct track *track, u64 frame);
void track_end_all(struct session *session, struct track *track);
/* Before 3.12: some of the open calls will give no event when they end. */
void track_mark_unhooked(struct session *session, struct track *track);
/* Sends the held entries that have become long, before something that may lie inside them. */
void track_release_overdue(struct session *session, struct track *track, u64 now);

INLINE void track_put_at(struct session *session, struct track *track, u32 count, u64 word,
			 u32 limit)
{
	struct batch *batch = &track->slot->batch;

	batch->events[wrap(count, BATCH_EVENTS)] = word;
	__atomic_store_n(&batch->header.count, count + 1, __ATOMIC_RELEASE);
	if (unlikely(count + 1 >= limit))
		track_send(session, track);
}

INLINE void track_put(struct session *session, struct track *track, u64 word, u32 limit)
{
	track_put_at(session, track, track->slot->batch.header.count, word, limit);
}

INLINE u64 track_stamp(struct session *session, struct track *track, u64 time)
{
	const struct batch_header *header = &track->slot->batch.header;

	if (unlikely(time - header->base + EVENT_MAX_TICKS > 2 * EVENT_MAX_TICKS))
		buffer_rebase(session, track, time);
	return (time - header->base) << EVENT_TIME_SHIFT;
}

/* `step` is 0 unless the event resumes or suspends a call. */
INLINE void track_append(struct session *session, struct track *track, u32 event, u64 time,
			 u64 step)
{
	struct batch *batch = &track->slot->batch;

	if (step && unlikely(batch->header.count + 2 > BATCH_EVENTS))
		track_send(session, track);

	u64 word = track_stamp(session, track, time) | event;
	u32 count = batch->header.count;

	/* The recorder must see the key and its event together. */
	if (step)
		batch->events[wrap(count++, BATCH_EVENTS)] = payload_word(WORD_STEP, step);
	track->sent_depth += event == ID_RETURN ? -1 : 1;
	track_put_at(session, track, count, word, track->limit);
}

/* Whether the call that is ending was seen to start. No token is needed where it must have been. */
INLINE bool track_is_in(const struct track *track, u32 token)
{
	return likely(track->depth) && (!token || track->depth > track->capacity ||
					track->calls[track->depth - 1].token == token);
}

INLINE void record(struct session *session, struct track *track, enum edge edge, u32 verdict,
		   u32 token, u64 step)
{
	bool entry = edge <= EDGE_THROW;

	if (!(verdict & ROLES_NESTED) || (!entry && !track_is_in(track, token)))
		return;
	/* Put off until there is an event, so that a fork which only execs leaves no trace. */
	if (unlikely(track->nonce != session->local->nonce))
		track_prepare(session, track);
	if (entry && unlikely(track->depth == track->capacity))
		track_grow(track, track->depth + 1);
	if (entry && likely(track->depth < track->capacity))
		track->calls[track->depth] = (struct call){ verdict, token };
	track->depth += entry ? 1 : -1;
	if (unlikely(session->filters_calls))
		track_filter(session, track, entry, verdict, step);
	else
		track_append(session, track, entry ? verdict & EVENT_ID_MASK : ID_RETURN,
			     read_ticks(session), step);
}
