/* Each thread's state, and what a hook can record on it besides calls. */
#pragma once

#include "bridge/record/tracks.h"

extern bool memory_is_unwanted;

bool threads_init(void);
struct thread *thread_find(void);
bool thread_create_tracks(struct thread *thread);
/* Unmaps all that sessions used, if none is left. A thread that is IN_USE does so later. */
void threads_release_memory(void);

/* Stacks are whole pages apart. */
INLINE struct thread **thread_cache_slot(void)
{
	return &process->threads[(thread_pointer() >> 12) % CACHED_THREADS];
}

/* Saves a call of pthread_getspecific(). It may miss. */
INLINE struct thread *cached_thread(void)
{
	struct thread *thread = __atomic_load_n(thread_cache_slot(), __ATOMIC_RELAXED);

	return likely(thread && thread->pointer == thread_pointer()) ? thread : NULL;
}

/* NULL if there is no memory for it. */
INLINE struct thread *current_thread(void)
{
	return cached_thread() ?: thread_find();
}

INLINE void thread_end_use(struct thread **thread)
{
	if (*thread && !--(*thread)->uses && unlikely(memory_is_unwanted))
		threads_release_memory();
}

/*
 * Other threads can run whenever we call into Python, and may end the last session. So code that
 * does both keeps the tracks and buffers mapped with `IN_USE struct thread *x = thread_use()`. That
 * is NULL if there is no session, or no memory.
 */
#define IN_USE __attribute__((cleanup(thread_end_use)))

INLINE struct thread *thread_use(struct thread *thread)
{
	if (unlikely(!thread))
		return NULL;
	thread->uses++;
	if (likely(__atomic_load_n(&active_ports, __ATOMIC_ACQUIRE) &&
		   (thread->tracks || thread_create_tracks(thread))))
		return thread;
	thread_end_use(&thread);
	return NULL;
}

/* c_stack.c */

extern u32 stack_limit_changes;

INLINE bool c_stack_has_room(const struct thread *thread)
{
	char here;

	return (u64)&here - thread->stack.floor <= thread->stack.room;
}

/* Sets `deep` for where the thread is now. */
void c_stack_check(struct thread *thread);
/* Whether the thread keeps the hook out for all, on 3.11. */
void c_stack_count(struct thread *thread, bool counted);

/* notes.c */

/* How many calls have passed the filter, but for their depth and duration. */
INLINE u32 track_level(const struct session *session, const struct track *track)
{
	return session->filters_calls ? track->slot->call_filter.depth : track->sent_depth;
}

/* Makes the track ready for events, at a time when its innermost frame is running. */
struct track *notes_open_track(struct session *session, struct thread *thread);
/* The notes_put functions need a track that has started. `text` may be NULL. */
void notes_put(struct session *session, struct track *track, enum note note, u64 number,
	       const struct text *text);
void notes_put_word(struct session *session, struct track *track, enum word_sort sort, u32 event);
/* To each session that wants the kind. Safe at any time, since it runs no Python code. */
void notes_send(u32 kind, enum note note, u64 number, const struct text *text);

/* windows.c */

/* For an event while asleep, or of a function with ROLE_SWITCH. Returns whether to record it. */
bool windows_on_call(struct session *session, struct thread *thread, enum edge edge, u32 verdict,
		     bool is_step);
/* For a call of sys.audit() whose event name begins with SCRIPT_PREFIX. */
void windows_on_script(void *name);
/* After every HEARTBEAT_INTERVAL events: reports their number, and obeys the recorder's orders. */
void windows_heartbeat(struct session *session, struct track *track, enum edge edge);
bool windows_wake_is_requested(void);
/* Wakes the sessions whose tracers have asked. Needs the change lock. */
void windows_wake_requested(void);
