/*
 * A Python function as a probe source reads it: the input of function_place() and filter_judge().
 */
#pragma once

#include "portable.h"

/* A path or name keeps its first TEXT_SIZE - 1 bytes. */
#define TEXT_SIZE 1024

struct text {
	u32 length;
	u32 cut;		  /* a character didn't fit, so no later one may be added */
	u8 bytes[TEXT_SIZE + 16]; /* the slack lets a word or a keyword be read at any offset */
};

enum origin {
	ORIGIN_USER,
	ORIGIN_LIBRARY,
	ORIGIN_STDLIB,
	ORIGIN_CORE,
	ORIGIN_COUNT,
	ORIGIN_C = ORIGIN_COUNT, /* marks a C function */
};

static inline const char *origin_name(enum origin origin)
{
	static const char *const names[ORIGIN_COUNT] = { "user", "library", "stdlib", "core" };

	return names[origin];
}

enum {
	TEXT_FILE,
	TEXT_NAME,
	TEXT_MODULE,
	TEXT_COUNT
};

struct function {
	struct text texts[TEXT_COUNT];
	u32 line;
	u16 origin;
	u16 qualified; /* the name has its class and enclosing functions */
	/* See paths.h. In a bundle, the module's name begins at `bundle_root` in the path. */
	u32 bundled, bundle_root;
	/* From filter_judge(). */
	u64 matches; /* a bit for each of the filter's rules */
	u32 roles;

	/* Loop variables; see repeat(). */
	union {
		struct {
			u32 at, part, going_up, differs;
		} path;
		struct {
			u32 matched;
		} name;
		struct {
			u32 part, last_part, root;
		} place;
		struct {
			u32 rule, test, pattern, at, star, star_at, matched;
		} match;
	} loop;
};

INLINE void text_clear(struct text *text)
{
	text->length = 0;
	text->cut = 0;
}

INLINE u8 text_byte(const struct text *text, u32 at)
{
	return text->bytes[wrap(at, TEXT_SIZE)];
}

INLINE void text_add_byte(struct text *text, u8 byte)
{
	if (text->length < TEXT_SIZE - 1)
		text->bytes[wrap(text->length++, TEXT_SIZE)] = byte;
}

struct text_range {
	struct text *to;
	const struct text *from;
	u32 start;
};

static inline long text_append_step(u32 index, void *context)
{
	struct text_range *range = context;

	text_add_byte(range->to, text_byte(range->from, range->start + index));
	return STEP_AGAIN;
}

/* Adds what `from` has from `start` on. */
INLINE void text_append(struct text *to, const struct text *from, u32 start)
{
	struct text_range range = { to, from, start };

	repeat(from->length - MIN(start, from->length), text_append_step, &range);
}

INLINE void text_copy(struct text *to, const struct text *from)
{
	text_clear(to);
	text_append(to, from, 0);
}

#define text_is(text, word) ((text)->length == sizeof(word) - 1 && text_has(text, 0, word))
#define text_has(text, at, word) text_has_bytes(text, at, word, sizeof(word) - 1)
#define text_ends(text, end, word) \
	((end) >= sizeof(word) - 1 && text_has(text, (end) - (sizeof(word) - 1), word))

/* The first `size` bytes of a constant, of at most 8, as a word. */
INLINE u64 word_of(const char *bytes, u32 size)
{
	u64 word = 0;

	__builtin_memcpy(&word, bytes, size);
	return word;
}

/* 0 if they are the same in those bytes. */
INLINE u64 word_differs(u64 word, u64 wanted, u32 size)
{
	return (word ^ wanted) << (64 - 8 * size);
}

/* The same, for at most 16 bytes, without a branch for each that the verifier would explore. */
INLINE u64 bytes_differ(const u8 *bytes, const char *wanted, u32 size)
{
#ifdef __bpf__ /* where clang would read one that isn't aligned byte by byte */
	typedef u64 __attribute__((may_alias)) any_word;
#else
	typedef u64 __attribute__((may_alias, aligned(1))) any_word;
#endif
	const any_word *words = (const void *)bytes;
	u32 first = size < 8 ? size : 8, rest = size - first;

	return word_differs(words[0], word_of(wanted, first), first) |
	       (rest ? word_differs(words[1], word_of(wanted + first, rest), rest) : 0);
}

INLINE bool text_has_bytes(const struct text *text, u32 at, const char *word, u32 size)
{
	return !bytes_differ(&text->bytes[wrap(at, TEXT_SIZE)], word, size) &&
	       at + size <= text->length;
}

/* Adds a character as UTF-8. A surrogate, which stands for an undecodable byte, becomes U+FFFD. */
INLINE void text_add_char(struct text *text, u32 c)
{
	if (!c || c > 0x10ffff || (c & ~0x7ffU) == 0xd800)
		c = 0xfffd;

	u32 size = c < 0x80 ? 1 : c < 0x800 ? 2 : c < 0x10000 ? 3 : 4;

	if (text->cut || text->length + size >= TEXT_SIZE) {
		text->cut = 1;
		return;
	}

	u8 *out = &text->bytes[wrap(text->length, TEXT_SIZE)];

	text->length += size;
	out[0] = size == 1 ? c : (0xf00 >> size) | (c >> 6 * (size - 1));
	for (u32 i = 1; i < 4 && i < size; i++)
		out[i] = 0x80 | ((c >> 6 * (size - 1 - i)) & 0x3f);
}

INLINE u64 text_word(const struct text *text, u32 at)
{
	typedef u64 __attribute__((may_alias)) aligned_word;

	return *(const aligned_word *)&text->bytes[wrap(at, TEXT_SIZE) & ~7U];
}

INLINE u64 hash_mix(u64 hash, u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	return hash ^ (hash >> 29);
}

INLINE u64 hash_string(const char *string)
{
	u64 hash = 0;

	while (*string)
		hash = hash_mix(hash, (u8)*string++);
	return hash;
}

INLINE void text_hash(const struct text *text, u64 *hash)
{
	u32 length = wrap(text->length, TEXT_SIZE);
	u64 rest = text_word(text, length) & ((1ULL << length % 8 * 8) - 1), sum = *hash;

	/* Else the compiler drops the constant bound, and Linux 6.1 finds no end to the loop. */
	__asm__("" : "+r"(length));
	for (u32 at = 0; at < TEXT_SIZE && at + 8 <= length; at += 8)
		sum = hash_mix(sum, text_word(text, at));
	*hash = hash_mix(hash_mix(sum, rest), length);
}

/*
 * Whether it may be a method that dataclasses, attrs or namedtuple has compiled from a string. The
 * code of those has the same names for every class.
 */
INLINE bool function_may_be_generated(const struct function *function)
{
	const struct text *file = &function->texts[TEXT_FILE], *name = &function->texts[TEXT_NAME];

	return text_has(file, 0, "<") && !text_has(file, 0, "<frozen ") &&
	       (text_has(name, 0, "__") || text_is(name, "<lambda>"));
}

/*
 * Functions are identified by their names, because the addresses of code objects are reused. *hash
 * holds a seed on entry.
 */
INLINE void function_hash_names(const struct function *function, u64 *hash)
{
	text_hash(&function->texts[TEXT_FILE], hash);
	text_hash(&function->texts[TEXT_NAME], hash);
}
