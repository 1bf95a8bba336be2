/*
 * The bridge: the library that runs inside an interpreter whose own probes don't work.
 *
 * It has no libc, no Python headers and no relocations, so that one build runs in every process and
 * a few mmap() calls load it. The tracer writes the addresses it needs into bridge_setup. No
 * variable here may be initialised with a pointer; the link fails if one is.
 */
#pragma once

#pragma GCC visibility push(hidden)

#include "bridge.h"
#include "frames.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define NOINLINE __attribute__((noinline))
/* The bridge has no unwinding tables, so this is how a native stack trace gets past its frames. */
#define KEEP_FRAME_POINTER __asm__ volatile("" : : "r"(__builtin_frame_address(0)))

extern struct bridge_setup bridge_setup;
#define api (bridge_setup.imports)
#define python (bridge_setup.layout)

/* A pointer-sized field of one of the interpreter's structures. */
#define FIELD(object, offset) (*(void **)((char *)(object) + (offset)))

/* For the tracer to find. Our own code uses hidden names, which need no relocation. */
#define EXPORTED __attribute__((visibility("default")))

#define OWN_MEMORY ((struct reader){ &python, 0 })

INLINE bool read_memory(struct reader reader, void *to, u32 size, u64 from)
{
	__builtin_memcpy(to, (const void *)from, size);
	return true;
}

INLINE bool equal(const char *a, const char *b)
{
	for (; *a && *a == *b; a++)
		b++;
	return *a == *b;
}

INLINE u64 thread_pointer(void)
{
	u64 pointer;

#if defined(__x86_64__)
	__asm__("mov %%fs:0, %0" : "=r"(pointer));
#else
	__asm__("mrs %0, tpidr_el0" : "=r"(pointer));
#endif
	return pointer;
}

/* By a seccomp filter. The functions below then fail without making any. */
extern bool system_calls_are_forbidden;

enum memory_kind {
	MEMORY_PRIVATE,
	MEMORY_WIPED_ON_FORK,
};

/* These return NULL on failure. */
void *map_memory(size_t size, enum memory_kind kind);
/* Only for map_again(). It isn't passed on by fork. */
void *map_shared(size_t size);
/* Maps the start of shared memory again, in place of our own mapping at `over` unless that is NULL.
 */
void *map_again(void *shared, size_t size, void *over);
void unmap_memory(void *memory, size_t size);
bool set_writable(void *page, size_t size, bool writable);
/* Gives its pages back, and leaves it mapped. */
void zero_memory(void *memory, size_t size);
u32 own_pid(void);
u32 own_tid(void);
bool is_own_thread(u32 tid);

void yield_cpu(void);
/* CLOCK_BOOTTIME, without the vDSO. */
u64 read_kernel_clock(void);
bool cycle_counter_is_forbidden(void); /* to this thread */
u64 main_stack_limit(void);
bool read_peer_address(int fd, void *address, u32 size);

typedef void *(*eval_fn)(void *, void *, void *);

/* The interpreter's frame evaluation hook. */
INLINE eval_fn *eval_hook(void *interpreter)
{
	return (eval_fn *)((char *)interpreter + python.interp_eval_frame);
}

/* Its value when nobody has one. */
INLINE eval_fn no_eval_hook(void)
{
	return python.minor >= 11 ? NULL : api._PyEval_EvalFrameDefault;
}

/* A tracer may be changing it too. */
INLINE bool swap_eval_hook(void *interpreter, eval_fn from, eval_fn to)
{
	return __atomic_compare_exchange_n(eval_hook(interpreter), &from, to, false,
					   __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}
