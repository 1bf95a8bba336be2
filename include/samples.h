/* The sampler's records. A frame names its code by an id, which a code record explains once. */
#pragma once

#include "allocations.h"
#include "records.h"

#define DEFAULT_RATE 99 /* a prime, so that it keeps step with little else */
#define MOST_RATE 1000
#define SAMPLE_FRAMES 480 /* as many as the kernel allocates for a map entry at once */
#define HASHED_FRAMES 128
#define LINE_TABLE_BYTES 8192
#define NATIVE_STACK_BYTES (32 << 10)
#define REGISTER_WORDS 33 /* of struct pt_regs, on the CPU that has the most */

/* A frame is one word: its code's id, 1 + its frame_position(), and whether C called it. */
#define FRAME_IS_ENTRY 1ULL
#define FRAME_POSITION_BITS 19
#define FRAME_POSITION_UNKNOWN ((1U << FRAME_POSITION_BITS) - 1)
#define FRAME_CODE_SHIFT (1 + FRAME_POSITION_BITS)
#define FRAME_CODE_ID(frame) ((frame) >> FRAME_CODE_SHIFT)
#define FRAME_POSITION(frame) ((frame) >> 1 & FRAME_POSITION_UNKNOWN)

enum stack_state {
	STACK_WHOLE,
	STACK_TOO_DEEP,	  /* it lacks the outer frames */
	STACK_UNREADABLE, /* this and the next have no frames */
	STACK_SKIPPED,	  /* a wait's, to keep the cost down */
};

/* `value` is the number of frames. Also each thread's latest, in the `last_stacks` map. */
struct sample_record {
	struct record record;
	union {
		struct wait
			wait; /* its start is 0 for a sample on the CPU. Else `time` is its end */
		struct allocation allocation;
	};
	u32 kept;  /* outer frames that may be the same calls as in the thread's last record */
	u16 state; /* an enum stack_state */
	u16 holds_gil;
	u64 frames[SAMPLE_FRAMES];   /* innermost first */
	u8 variables[HASHED_FRAMES]; /* a hash of each frame's; never sent */
};

/* `value` is the number of bytes in `table`. */
struct code_record {
	struct record record;
	u64 id;
	u64 code, frame, globals, thread; /* addresses, for what the recorder reads itself */
	struct owner owner;
	u32 line;
	u32 has_names, has_table; /* BPF can't read a page that isn't resident */
	struct text file, name;
	u8 table[LINE_TABLE_BYTES];
};

struct native_stack_copy {
	u64 size; /* of `bytes`, which are from the stack pointer up */
	u64 registers[REGISTER_WORDS];
	u8 bytes[NATIVE_STACK_BYTES];
};

struct native_sample_record {
	struct sample_record sample;
	struct native_stack_copy stack;
};

/* Waits are sampled at the multiples of the period. Returns how many lie in (start, end]. */
INLINE u64 ticks_between(u64 start, u64 end, u64 period)
{
	return end > start ? end / period - start / period : 0;
}
