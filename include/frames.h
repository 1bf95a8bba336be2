/*
 * Walks CPython's threads and frames. BPF, the bridge and the recorder all do, and must agree on
 * what a running call is. Each defines read_memory().
 */
#pragma once

#include "layout.h"

#define CO_SUSPENDS (0x20 | 0x80 | 0x200) /* a generator, a coroutine or both */
#define FRAME_OWNED_BY_THREAD 0
#define FRAME_OWNED_BY_GENERATOR 1
#define FRAME_OWNED_BY_FRAME_OBJECT 2 /* later owners are the interpreter's own markers */
/* Outer calls past this many aren't shown as running. */
#define MAX_RUNNING_FRAMES 65536

#define BYTES_CONTENTS 16 /* past the header of a bytes object: its size and hash come first */

#define TYPE_IS_HEAP (1UL << 9)
#define TYPE_HAS_VECTORCALL (1UL << 11)
#define TYPE_IS_INT (1UL << 24)
#define TYPE_IS_LIST (1UL << 25)
#define TYPE_IS_TUPLE (1UL << 26)
#define TYPE_IS_BYTES (1UL << 27)
#define TYPE_IS_STRING (1UL << 28)
#define TYPE_IS_DICT (1UL << 29)
#define TYPE_IS_TYPE (1UL << 31)

struct reader {
	const struct layout *layout;
	int memory; /* these two are for read_memory() */
	struct memory_cache *cache;
};

INLINE bool read_memory(struct reader reader, void *to, u32 size, u64 from);

/* These give 0 for memory that can't be read. */
INLINE u64 read_word(struct reader reader, u64 address)
{
	u64 value = 0;

	read_memory(reader, &value, sizeof(value), address);
	return value;
}

INLINE u32 read_int(struct reader reader, u64 address)
{
	u32 value = 0;

	read_memory(reader, &value, sizeof(value), address);
	return value;
}

INLINE u64 read_main_interpreter(struct reader reader, u64 runtime)
{
	return read_word(reader, runtime + reader.layout->runtime_interpreters + 8);
}

INLINE u64 read_object_type(struct reader reader, u64 object)
{
	return read_word(reader, object + reader.layout->object_header - 8);
}

#define TID_GUESSES 3

/*
 * A thread state has no kernel id before 3.11, and in some later releases a fork leaves it stale.
 * libc's is always right, and the offset for the other libc gives nothing that could be an id.
 */
INLINE u32 guess_tid(struct reader reader, u64 thread, u32 guess)
{
	const struct layout *layout = reader.layout;

	if (guess < ARRAY_SIZE(layout->pthread_tids))
		return read_int(reader, read_word(reader, thread + layout->thread_id) +
						layout->pthread_tids[guess]);
	return layout->thread_native_id ? read_int(reader, thread + layout->thread_native_id) : 0;
}

INLINE u64 top_frame(struct reader reader, u64 thread)
{
	if (reader.layout->thread_cframe)
		thread = read_word(reader, thread + reader.layout->thread_cframe);
	return read_word(reader, thread + reader.layout->thread_frame);
}

INLINE u64 calling_frame(struct reader reader, u64 frame)
{
	return read_word(reader, frame + reader.layout->frame_previous);
}

#define FRAME_WORDS 16 /* which hold the fields that are read in one go */

INLINE u64 code_in_field(u64 field)
{
	return field & ~3ULL; /* tagged from 3.14 */
}

INLINE u64 frame_code(struct reader reader, u64 frame)
{
	return code_in_field(read_word(reader, frame + reader.layout->frame_code));
}

/* From 3.11. */
INLINE u8 frame_owner(struct reader reader, u64 frame)
{
	u8 owner = 0;

	read_memory(reader, &owner, sizeof(owner), frame + reader.layout->frame_owner);
	return owner;
}

/*
 * From 3.11 some frames are no calls: the interpreter's markers, a generator that is only being
 * made, and what a specialised Class() call puts under __init__.
 */
INLINE bool frame_is_call(struct reader reader, u64 frame)
{
	const struct layout *layout = reader.layout;

	if (layout->minor < 11)
		return true;

	u8 owner = frame_owner(reader, frame);

	if (owner > FRAME_OWNED_BY_FRAME_OBJECT)
		return false;

	u64 code = frame_code(reader, frame);

	if (owner == FRAME_OWNED_BY_THREAD &&
	    read_int(reader, code + layout->code_flags) & CO_SUSPENDS)
		return false;
	if (read_int(reader, code + layout->code_line))
		return true;

	u64 file = read_word(reader, code + layout->code_file);

	return !file || file != read_word(reader, code + layout->code_name);
}

/* Whether C called it, so that it has a frame of the evaluation loop to itself and its callees. */
INLINE bool frame_is_entry(struct reader reader, u64 frame)
{
	if (reader.layout->minor == 11)
		return (u8)read_int(reader, frame + reader.layout->frame_entry);
	return reader.layout->minor < 11 ||
	       frame_owner(reader, calling_frame(reader, frame)) > FRAME_OWNED_BY_FRAME_OBJECT;
}

/* False too for a thread that runs without one. */
INLINE bool thread_holds_gil(struct reader reader, u64 runtime, u64 thread)
{
	const struct layout *layout = reader.layout;

	if (layout->runtime_current_thread)
		return thread &&
		       read_word(reader, runtime + layout->runtime_current_thread) == thread;
	return read_int(reader, thread + layout->thread_gil) & layout->thread_gil_mask;
}

/*
 * The index of a frame's current instruction, or -1 before its first. `field` is the word at the
 * layout's `frame_instruction`.
 */
INLINE s64 frame_position(struct reader reader, u64 frame, u64 code, u64 field)
{
	const struct layout *layout = reader.layout;

	if (layout->minor < 11)
		return layout->minor == 10 ? (s32)field : (s32)field >> 1;

	u32 copy = layout->frame_copy ? read_int(reader, frame + layout->frame_copy) : 0;
	u64 first = copy ? read_word(reader, read_word(reader, code + layout->code_copies) + 8 +
						     8ULL * copy) :
			   code + layout->code_instructions;

	return (s64)(field - first) >> 1;
}

/* From 3.11. */
INLINE bool frame_is_in_generator(struct reader reader, u64 frame)
{
	return frame_owner(reader, frame) == FRAME_OWNED_BY_GENERATOR;
}

/*
 * While a coroutine handles a throw(), those that await it are linked into the stack, though they
 * don't run. Only one that runs has its exception state linked in too.
 */
INLINE bool frame_is_running(struct reader reader, u64 frame)
{
	const struct layout *layout = reader.layout;

	if (layout->minor < 11) {
		u64 generator = read_word(reader, frame + layout->frame_generator);

		return !generator || read_word(reader, generator + layout->generator_link);
	}
	return frame_is_in_generator(reader, frame) ?
		       read_word(reader, frame - layout->generator_link) != 0 :
		       frame_is_call(reader, frame);
}
