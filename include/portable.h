/* The little that code shared by BPF, the bridge and the recorder may rely on: no libc. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>
#include <stddef.h>

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;
typedef __s32 s32;
typedef __s64 s64;

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* Each side is evaluated once: a second read of a process's memory could give anything. */
// NOLINTBEGIN(bugprone-macro-parentheses): `first` and `second` are names
#define PICK(a, order, b, first, second)                                \
	({                                                              \
		__typeof__(true ? (a) : (b)) first = (a), second = (b); \
		first order second ? first : second;                    \
	})
// NOLINTEND(bugprone-macro-parentheses)
#define PICK_NUMBERED(a, order, b, number) PICK(a, order, b, first##number, second##number)
#define PICK_COUNTED(a, order, b, counter) PICK_NUMBERED(a, order, b, counter)
#define MIN(a, b) PICK_COUNTED(a, <, b, __COUNTER__)
#define MAX(a, b) PICK_COUNTED(a, >, b, __COUNTER__)

#define INLINE static inline __attribute__((always_inline))

/*
 * The verifier can't follow a loop of unknown length, so shared loops are written as a step
 * function for repeat(). The context must be on the stack; what changes from step to step
 * belongs behind a pointer in it, where the verifier doesn't track values.
 */
enum {
	STEP_AGAIN,
	STEP_DONE
};
typedef long (*step_fn)(u32 index, void *context);

#ifdef __bpf__
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#define repeat(count, step, context) bpf_loop(count, step, context, 0)
#else
INLINE void repeat(u32 count, step_fn step, void *context)
{
	for (u32 i = 0; i < count && step(i, context) == STEP_AGAIN; i++)
		;
}
#endif

/* Wraps an index into an array whose size is a power of two, in a way the verifier can see. */
INLINE u32 wrap(u32 index, u32 size)
{
#ifdef __bpf__
	asm volatile("" : "+r"(index));
#endif
	return index & (size - 1);
}
