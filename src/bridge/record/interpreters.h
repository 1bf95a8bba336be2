/*
 * What the bridge keeps for each interpreter. From 3.12 a subinterpreter may have a GIL of its own,
 * so only its own threads touch its objects: after a change to the sessions, each interpreter gets
 * the trigger, and adjusts its hooks at its next call.
 */
#pragma once

#include "bridge/record/sessions.h"

enum context_variable {
	CONTEXT_REQUEST,
	CONTEXT_QUEUE, /* the address of the one that the request was taken from, or 0 */
	CONTEXT_VARIABLES,
};

struct interpreter {
	u32 round;	/* of `sessions_round`, when it last adjusted its hooks */
	u64 own_extras; /* a bit for each slot of code objects that it has given us */
	long next_extra;
	/* monitoring.c */
	struct monitoring {
		void *module;
		int tool;      /* 0 while we have none */
		int last_tool; /* which the program may be about to take */
		long listened; /* the events that have a callback of ours */
	} monitoring;
	/* runtime.c */
	void *gc_callbacks, *gc_callback;
	void *variables[CONTEXT_VARIABLES]; /* requests/serving.c */
	/* tasks.c */
	struct asyncio {
		void *get_running_loop, *get_name;
		void *current; /* current_task(), or before 3.12 a dictionary by loop */
	} asyncio;
};

extern u32 sessions_round;	   /* changes when sessions start, wake or end */
extern u32 monitored_interpreters; /* that have a tool id of ours */

/* The calling thread's. NULL if it has never been added. */
struct interpreter *interpreter_find(void);
/* NULL if there is no memory. */
struct interpreter *interpreter_add(void);
/* True once after each Py_Finalize(). */
bool interpreters_were_finalized(void);

/* Asks the interpreter for a new slot in code objects. Less than 0 if it has none left. */
long interpreter_take_extra(void);
/* Whether the slot is ours in this interpreter, as it isn't if another tool got it first. */
bool interpreter_has_extra(long index);

INLINE void *current_interpreter(void)
{
	return FIELD(api.PyThreadState_Get(), python.thread_interp);
}

/* This calls nothing, so a borrowed thread may use it. NULL if the build's layout isn't known. */
INLINE void *newest_interpreter(void)
{
	return python.runtime_interpreters ?
		       FIELD(bridge_setup.runtime, python.runtime_interpreters) :
		       NULL;
}

INLINE bool has_subinterpreters(void)
{
	void *newest = newest_interpreter();

	return newest && newest != FIELD(bridge_setup.runtime, python.runtime_interpreters + 8);
}

/* These need the lock below. Before 3.12, the GIL will do for the first. */
#define FOR_EACH_INTERPRETER(interpreter)                               \
	for (void *(interpreter) = newest_interpreter(); (interpreter); \
	     (interpreter) = FIELD(interpreter, python.interp_next))
#define FOR_EACH_THREAD_STATE(state, interpreter)                                \
	for (void *(state) = FIELD(interpreter, python.interp_threads); (state); \
	     (state) = FIELD(state, python.thread_next))

/*
 * The lock on the lists of interpreters and of their threads. The interpreter's own way of taking
 * it may give up the GIL, and reads a clock, which clock.c may forbid.
 */
bool interpreters_try_lock(void);
/* Waits a little. If the lock stays taken, the lists can't change either. */
bool interpreters_lock(void);
void interpreters_unlock(void);

/* For a PyMutex, without calling the interpreter unless a thread has gone to sleep on it. */
bool mutex_try_lock(u8 *mutex);
void mutex_unlock(u8 *mutex);
