/*
 * The bridge: the library that runs inside an interpreter whose own probes don't work.
 *
 * It has no libc, no Python headers and no relocations, so that one build runs in every process and
 * two mmap() calls load it. The tracer writes the addresses it needs into bridge_setup. No variable
 * here may be initialised with a pointer; the link fails if one is.
 */
#pragma once

#pragma GCC visibility push(hidden)

#include "bridge.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

extern struct bridge_setup bridge_setup;
#define api (bridge_setup.imports)
#define python (bridge_setup.layout)

/* A pointer-sized field of one of the interpreter's structures. */
#define FIELD(object, offset) (*(void **)((char *)(object) + (offset)))

/* system.c */

/* The kernel keeps this above zero while a tracer listens, and lowers it even if that is killed. */
extern volatile u16 bridge_semaphore;

void send_message(enum message message, u64 value);

enum memory_kind {
	MEMORY_PRIVATE,
	MEMORY_WIPED_ON_FORK,
	MEMORY_SHARED
};

/* Returns NULL on failure. Shared memory isn't passed on by fork. */
void *map_memory(size_t size, enum memory_kind kind);
void unmap_memory(void *memory, size_t size);

INLINE u64 read_ticks(void)
{
	if (likely(bridge_setup.cycle_counter))
		return read_cycle_counter();

	u64 time[2];

	api.clock_gettime(7 /* CLOCK_BOOTTIME */, time);
	return time[0] * 1000000000 + time[1];
}

/* buffers.c */

#define REMEMBERED_CALLS 1024

typedef int (*trace_fn)(void *object, void *frame, int what, void *argument);

struct thread {
	u64 nonce; /* differs from the process's once it has forked */
	struct batch *batch;
	u32 limit; /* send at this many events */
	u32 depth;
	/* profile.c: the program's own functions, where ours have taken their place. */
	trace_fn profile, trace;
	void *profile_object;
	bool forwarding, just_set;
	struct {
		u32 id, token;
	} calls[REMEMBERED_CALLS];
	struct batch own_batch; /* when the area has no slot left */
};

/* All zero in a forked child, whichever way it was forked. */
struct process {
	u64 nonce;
	struct area *area;
	u8 lock; /* a PyMutex */
	u8 slot_taken[AREA_SLOTS];
};

extern struct process *process;
extern u32 thread_key;

bool buffers_init(void);
struct thread *thread_create(void);
void thread_prepare(struct thread *thread);
void thread_send(struct thread *thread);

/* The GIL serves as the lock where there is one. A PyMutex lets the world stop while we wait. */
INLINE void process_lock(void)
{
	if (python.free_threaded)
		api.PyMutex_Lock(&process->lock);
}

INLINE void process_unlock(void)
{
	if (python.free_threaded)
		api.PyMutex_Unlock(&process->lock);
}

/* NULL if there is no memory for it. */
INLINE struct thread *current_thread(void)
{
	struct thread *thread = api.pthread_getspecific(thread_key);

	return likely(thread) ? thread : thread_create();
}

/* Put off until there is an event, so that a fork which only execs leaves no trace. */
INLINE void need_buffer(struct thread *thread)
{
	if (unlikely(thread->nonce != process->nonce))
		thread_prepare(thread);
}

INLINE void thread_append(struct thread *thread, u32 id)
{
	struct batch *batch = thread->batch;
	u64 elapsed = read_ticks() - batch->header.base;

	if (unlikely(elapsed > EVENT_MAX_TICKS)) {
		thread_send(thread);
		elapsed = 0;
	}

	u32 count = batch->header.count;

	thread->depth += id == ID_RETURN ? -1 : 1;
	batch->events[wrap(count, BATCH_EVENTS)] = elapsed << EVENT_ID_BITS | id;
	__atomic_store_n(&batch->header.count, count + 1, __ATOMIC_RELEASE);
	if (unlikely(count + 1 >= thread->limit))
		thread_send(thread);
}

/* The token is any address that tells this call from its caller. */
INLINE void record_entry(struct thread *thread, u32 id, const void *token)
{
	need_buffer(thread);
	if (likely(thread->depth < REMEMBERED_CALLS)) {
		thread->calls[thread->depth].id = id;
		thread->calls[thread->depth].token = (u32)(u64)token;
	}
	thread_append(thread, id);
}

INLINE void record_return(struct thread *thread)
{
	if (unlikely(!thread->depth))
		return;
	need_buffer(thread);
	thread_append(thread, ID_RETURN);
}

/* An exception can end a call before the interpreter has reported its start. */
INLINE void record_unwind(struct thread *thread, const void *token)
{
	if (thread->depth - 1 >= REMEMBERED_CALLS ||
	    thread->calls[thread->depth - 1].token == (u32)(u64)token)
		record_return(thread);
}

/* functions.c */

#define REJECTED 0
/* Beside the id in a code object's extra slot; without the GIL a reader can find that half made. */
#define ID_TAG 0x62707970U

extern long extra_index;
extern int (*get_extra)(void *code, long index, void **extra);

bool functions_init(void);
u32 function_meet(void *code);

/* The id lives in the code object and dies with it, so a reused address inherits nothing. */
INLINE u32 function_id(void *code)
{
	void *extra = NULL;

	get_extra(code, extra_index, &extra);
	return likely((u64)extra >> 32 == ID_TAG) ? (u32)(u64)extra : function_meet(code);
}

/* monitoring.c (3.12 and later) and profile.c */

bool monitoring_install(void);
bool profile_install(void *interpreter);
