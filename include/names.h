/* Reads a frame's names without the interpreter's help, for BPF and the recorder. */
#pragma once

#include "frames.h"
#include "function.h"

#define STR_KIND(state) ((state)&7)
#define STR_COMPACT 8
#define STR_ASCII 16
#define STR_CHUNK (4 * TEXT_SIZE)
/* The names that we look for are among the first that a module gets. */
#define MOST_SEARCHED_ENTRIES 256
#define CLASS_SEARCH_OBJECTS 32

/* Room for a string as the interpreter keeps it. */
struct characters {
	u8 bytes[STR_CHUNK + 4];
};

/* The entries of a dict that are still to be read. Each ends with its key and value. */
struct entries {
	u64 next;
	u32 left, size;
};

/* What doesn't fit on BPF's stack, and the variables of loops; see repeat(). */
struct workspace {
	struct characters characters;
	struct text text;
	struct entries entries;
	u64 found;
	/* For classes.h. */
	struct class_search {
		u64 code, name, mro, metaclass_mro, owner;
		struct entries global_entries;
		u32 stage, base, any_key, taken, added, last_part, is_local;
		/* Those from `taken` to `added` are waiting. The slack is for the verifier. */
		u64 objects[2 * CLASS_SEARCH_OBJECTS];
		u8 type_name[16];
	} search;
};

INLINE u64 object_flags(struct reader reader, u64 object)
{
	return object ? read_word(reader,
				  read_object_type(reader, object) + reader.layout->type_flags) :
			0;
}

INLINE u32 str_state(struct reader reader, u64 str)
{
	return read_int(reader, str + reader.layout->str_state) >>
	       (reader.layout->str_kind_shift & 31);
}

struct transcoding {
	const struct characters *from;
	struct text *text;
	u32 kind;
};

static inline long transcode_step(u32 index, void *context)
{
	struct transcoding *t = context;
	const u8 *in = &t->from->bytes[wrap(index * t->kind, STR_CHUNK)];
	u32 c = in[0] | in[1] << 8 | in[2] << 16 | (u32)in[3] << 24;

	text_add_char(t->text, c & (u32)((1ULL << 8 * t->kind) - 1));
	return STEP_AGAIN;
}

INLINE bool read_str(struct reader reader, struct characters *buffer, struct text *text, u64 str)
{
	const struct layout *layout = reader.layout;
	u32 state = str_state(reader, str);
	u64 whole = read_word(reader, str + layout->str_length);
	u32 length = wrap(MIN(whole, TEXT_SIZE - 1), TEXT_SIZE);
	struct transcoding t = { buffer, text, STR_KIND(state) };

	text_clear(text);
	if (!(state & STR_COMPACT))
		return false;
	if (state & STR_ASCII) {
		if (!read_memory(reader, text->bytes, length, str + layout->str_ascii_size))
			return false;
		text->length = length;
		return true;
	}
	if (!read_memory(reader, buffer->bytes, wrap(length * t.kind, STR_CHUNK),
			 str + layout->str_compact_size))
		return false;
	repeat(length, transcode_step, &t);
	return true;
}

/* From 3.11. */
INLINE u64 frame_qualname(struct reader reader, u64 frame)
{
	u64 function = read_word(reader, frame + reader.layout->frame_function) & ~3ULL;

	return function ? read_word(reader, function + reader.layout->function_qualname) : 0;
}

/*
 * From 3.11, for a function that may be generated: its maker has given it the name that its code
 * lacks. dataclasses gives __repr__'s to a wrapper, which is then the caller.
 */
INLINE u64 generated_name(struct reader reader, const struct text *name, u64 frame)
{
	u64 caller = calling_frame(reader, frame);

	if (caller && text_has(name, 0, "__create_fn__.") &&
	    text_ends(name, name->length, ".__repr__") && frame_is_call(reader, caller))
		frame = caller;
	return frame_qualname(reader, frame);
}

/* Gives a generated method its class, from 3.11. */
INLINE void read_generated_name(struct reader reader, struct workspace *work,
				struct function *function, u64 frame)
{
	struct text *name = &function->texts[TEXT_NAME];
	u64 str = function->qualified && function_may_be_generated(function) ?
			  generated_name(reader, name, frame) :
			  0;

	if (str && read_str(reader, &work->characters, &work->text, str) &&
	    text_ends(&work->text, work->text.length, "__"))
		text_copy(name, &work->text);
}

/* Fills in the file as the code has it, the name and the line. */
INLINE bool read_names(struct reader reader, struct workspace *work, struct function *function,
		       u64 frame, u64 code)
{
	const struct layout *layout = reader.layout;
	u32 name = layout->code_qualname ? layout->code_qualname : layout->code_name;

	function->line = read_int(reader, code + layout->code_line);
	function->qualified = layout->code_qualname != 0;

	bool has_file = read_str(reader, &work->characters, &function->texts[TEXT_FILE],
				 read_word(reader, code + layout->code_file));

	if (!read_str(reader, &work->characters, &function->texts[TEXT_NAME],
		      read_word(reader, code + name)))
		return false;
	read_generated_name(reader, work, function, frame);
	return has_file;
}

INLINE void entries_begin(struct reader reader, struct entries *entries, u64 dict)
{
	const struct layout *layout = reader.layout;
	u64 keys = read_word(reader, dict + layout->dict_keys);
	u64 size = read_word(reader, keys + 8);
	u32 header = layout->minor >= 11 ? layout->keys_header : 40;

	entries->left = read_int(reader, keys + header - 8);
	if (layout->minor >= 11) { /* three bytes: log2 of the size and of the index, and a kind */
		entries->next = keys + header + (1ULL << (size >> 8 & 63));
		entries->size = size >> 16 & 0xff ? 16 : 24;
	} else {
		entries->next = keys + header + size * (size <= 0xff ? 1 : size <= 0xffff ? 2 : 4);
		entries->size = 24;
	}
}

/* Moves past an entry. Returns the address of its key, which its value follows. */
INLINE u64 entries_take(struct entries *entries)
{
	entries->left--;
	entries->next += entries->size;
	return entries->next - 16;
}

/* Compares the length and the first 8 bytes, which tells apart the names that we look for. */
#define str_is(reader, str, name) str_begins(reader, str, first_word(name), sizeof(name) - 1)
#define first_word(name) word_of(name, MIN(sizeof(name) - 1, 8))

INLINE bool str_begins(struct reader reader, u64 str, u64 word, u32 length)
{
	return str && read_word(reader, str + reader.layout->str_length) == length &&
	       !word_differs(read_word(reader, str + reader.layout->str_ascii_size), word,
			     MIN(length, 8));
}

struct key_search {
	struct reader reader;
	struct workspace *work;
	u64 word;
	u32 length;
};

static inline long key_step(u32 index, void *context)
{
	struct key_search *search = context;
	struct reader reader = search->reader;
	u64 entry = entries_take(&search->work->entries);

	if (!str_begins(reader, read_word(reader, entry), search->word, search->length))
		return STEP_AGAIN;
	search->work->found = read_word(reader, entry + 8);
	return STEP_DONE;
}

/* The value of a name in a module's dict, or 0. */
#define read_member(reader, work, dict, name) \
	find_key((struct key_search){ reader, work, first_word(name), sizeof(name) - 1 }, dict)

INLINE u64 find_key(struct key_search search, u64 dict)
{
	struct workspace *work = search.work;

	work->found = 0;
	entries_begin(search.reader, &work->entries, dict);
	repeat(MIN(work->entries.left, MOST_SEARCHED_ENTRIES), key_step, &search);
	return work->found;
}

INLINE u64 frame_globals(struct reader reader, u64 frame)
{
	return read_word(reader, frame + reader.layout->frame_globals);
}

/* Leaves the text empty for what isn't a string. */
INLINE void read_if_str(struct reader reader, struct workspace *work, struct text *text, u64 object)
{
	text_clear(text);
	if (object_flags(reader, object) & TYPE_IS_STRING)
		read_str(reader, &work->characters, text, object);
}

/* Leaves __package__ as the function's module, for function_place(). */
INLINE void read_package(struct reader reader, struct workspace *work, struct function *function,
			 u64 globals)
{
	read_if_str(reader, work, &function->texts[TEXT_MODULE],
		    read_member(reader, work, globals, "__package__"));
}

/* Leaves __file__ as the workspace's text. */
INLINE void read_module_file(struct reader reader, struct workspace *work, u64 globals)
{
	read_if_str(reader, work, &work->text, read_member(reader, work, globals, "__file__"));
}
