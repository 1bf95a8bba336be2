/* Reads CPython's objects from the current process, by the offsets in a struct layout. */
#pragma once

#include "site.h"

#define STR_KIND(state) ((state)&7)
#define STR_COMPACT 8
#define STR_ASCII 16
/* __package__ is the third name that a module gets. */
#define PACKAGE_SEARCH_ENTRIES 6

INLINE u32 str_state(const struct layout *layout, u64 str)
{
	return read_int(str + layout->str_state) >> (layout->free_threaded ? 8 : 2);
}

/* The address that PyUnicode_AsUTF8() gave for this string, which is what a probe passes. */
INLINE u64 str_utf8(const struct layout *layout, u64 str)
{
	if (str_state(layout, str) & STR_ASCII)
		return str + layout->str_ascii_size;
	return read_word(str + layout->str_ascii_size + sizeof(u64));
}

struct transcoding {
	struct scratch *scratch;
	struct text *text;
	u32 kind;
};

static long transcode_step(u32 index, void *context)
{
	struct transcoding *t = context;
	const u8 *in = &t->scratch->characters[wrap(index * t->kind, STR_CHUNK)];
	u32 c = in[0] | in[1] << 8 | in[2] << 16 | (u32)in[3] << 24;

	text_add_char(t->text, c & (u32)((1ULL << 8 * t->kind) - 1));
	return STEP_AGAIN;
}

INLINE bool read_str(const struct layout *layout, struct scratch *scratch, struct text *text,
		     u64 str)
{
	u32 state = str_state(layout, str);
	u64 whole = read_word(str + layout->str_length);
	u32 length = wrap(MIN(whole, TEXT_SIZE - 1), TEXT_SIZE);
	struct transcoding t = { scratch, text, STR_KIND(state) };

	text_clear(text);
	if (!(state & STR_COMPACT))
		return false;
	if (state & STR_ASCII) {
		if (read_user(text->bytes, length, str + layout->str_ascii_size))
			return false;
		text->length = length;
		return true;
	}
	if (read_user(scratch->characters, wrap(length * t.kind, STR_CHUNK),
		      str + layout->str_compact_size))
		return false;
	repeat(length, transcode_step, &t);
	return true;
}

INLINE bool read_c_string(struct text *text, u64 address)
{
	long size = bpf_probe_read_user_str(text->bytes, TEXT_SIZE, (void *)address);

	/* That helper can't fault a page in, so touch both that the string may lie on. */
	if (size < 0 && sleepable) {
		read_int(address);
		read_int(address + TEXT_SIZE - sizeof(u32));
		size = bpf_probe_read_user_str(text->bytes, TEXT_SIZE, (void *)address);
	}
	text->length = size > 0 ? size - 1 : 0;
	return size > 0;
}

INLINE u64 frame_code(const struct layout *layout, u64 frame)
{
	return read_word(frame + layout->frame_code) & ~3ULL; /* a tagged reference from 3.14 */
}

INLINE bool code_has_name(const struct layout *layout, u64 code, u64 name)
{
	return code && str_utf8(layout, read_word(code + layout->code_name)) == name;
}

struct package_search {
	const struct layout *layout;
	struct scratch *scratch;
	u64 entries, entry_size;
};

static long package_step(u32 index, void *context)
{
	struct package_search *search = context;
	const struct layout *layout = search->layout;
	struct text *module = &search->scratch->found.function.texts[TEXT_MODULE];
	/* An entry ends with its key and value; some begin with a hash. */
	u64 end = search->entries + (index + 1) * search->entry_size;
	u64 key = read_word(end - 16) + layout->str_ascii_size;

	if (read_word(key) != 0x67616b6361705f5fULL || read_int(key + 8) != 0x005f5f65)
		return STEP_AGAIN; /* not "__package__" */

	u64 value = read_word(end - 8);

	/* None has no fields to read; it and str are told apart by their types. */
	if (read_word(value + layout->str_length - 8) ==
	    read_word(key - layout->str_ascii_size + layout->str_length - 8))
		read_str(layout, search->scratch, module, value);
	return STEP_DONE;
}

/* Leaves the frame's __package__ as the function's module, for function_place(). */
INLINE void read_package(const struct layout *layout, struct scratch *scratch, u64 frame)
{
	struct package_search search = { layout, scratch };

	text_clear(&scratch->found.function.texts[TEXT_MODULE]);
	if (!frame)
		return;

	u64 keys = read_word(read_word(frame + layout->frame_globals) + layout->dict_keys);
	u64 size = read_word(keys + 8);

	if (layout->minor >= 11) { /* three bytes: log2 of the size and of the index, and a kind */
		search.entries = keys + 32 + (1ULL << (size >> 8 & 63));
		search.entry_size = size >> 16 & 0xff ? 16 : 24;
	} else {
		search.entries = keys + 40 + size * (size <= 0xff ? 1 : size <= 0xffff ? 2 : 4);
		search.entry_size = 24;
	}
	repeat(PACKAGE_SEARCH_ENTRIES, package_step, &search);
}

struct frame_search {
	const struct layout *layout;
	struct scratch *scratch;
	struct thread_state *thread;
	u64 name;
};

/*
 * Visits one thread state of one interpreter. Before 3.11 those don't carry a tid, but the caller
 * holds the GIL and its frame has this very name object. Should another thread be in a function of
 * the same name, the one that starts nearest above the probe's line is the caller's.
 */
static long frame_search_step(u32 index, void *context)
{
	struct frame_search *search = context;
	const struct layout *layout = search->layout;
	struct scratch *scratch = search->scratch;
	struct function *function = &scratch->found.function;
	u64 thread = scratch->thread;

	if (!thread) {
		if (!scratch->interp)
			return STEP_DONE;
		scratch->thread = read_word(scratch->interp + layout->interp_threads);
		scratch->interp = read_word(scratch->interp + layout->interp_next);
		return STEP_AGAIN;
	}
	scratch->thread = read_word(thread + layout->thread_next);
	if (layout->thread_native_id &&
	    read_word(thread + layout->thread_native_id) != search->thread->own_tid)
		return STEP_AGAIN;

	u64 frame = read_word(thread + layout->thread_frame);
	u64 code = frame_code(layout, frame);

	if (!code_has_name(layout, code, search->name))
		return STEP_AGAIN;
	if (layout->thread_native_id) {
		scratch->frame = frame;
		search->thread->python_thread = thread;
		return STEP_DONE;
	}

	u32 line = read_int(code + layout->code_line);

	if (line <= scratch->line && (!scratch->frame || line > function->line)) {
		scratch->frame = frame;
		function->line = line;
	}
	return STEP_AGAIN;
}

/* The frame that a probe with this name argument fired in, or 0. */
INLINE u64 find_frame(void *ctx, const struct site *site, struct thread_state *thread,
		      struct scratch *scratch, u64 name)
{
	struct frame_search search = { &site->layout, scratch, thread, name };
	u64 runtime = read_register(ctx, site->ip_reg) + site->runtime;

	scratch->interp = read_word(runtime + site->layout.runtime_interpreters);
	scratch->thread = scratch->frame = 0;
	repeat(2 * MAX_THREADS, frame_search_step, &search);
	return scratch->frame;
}
