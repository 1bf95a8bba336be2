#include "heap/roots.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"

#define FIRST_MODULES 8	 /* sys and builtins are among them */
#define HEAD_ALIGNMENT 4 /* as in Debian's 3.13; other builds have 8 */

/* Returns how many words there are, since the structure may end sooner. */
static size_t read_words(struct reader reader, u64 start, size_t size, u64 **words)
{
	*words = must_allocate(size);

	ssize_t got = pread(reader.memory, *words, size, (off_t)start);

	return MAX(got, 0) / sizeof(u64);
}

static bool is_user_address(u64 word)
{
	return word >> 16 && !(word >> 48);
}

static bool may_be_pointer(u64 word)
{
	return is_user_address(word) && !(word % sizeof(u64));
}

static bool is_modules(struct reader reader, u64 dict)
{
	struct dict_cursor cursor = heap_dict_begin(reader, dict);
	u64 key, value;

	for (int i = 0; i < FIRST_MODULES && heap_dict_next(reader, &cursor, &key, &value); i++) {
		if (str_is(reader, key, "builtins"))
			return heap_is(reader, value, "module");
	}
	return false;
}

u64 roots_find_modules(struct reader reader, u64 interpreter)
{
	AUTO_FREE u64 *words;
	size_t count = read_words(reader, interpreter, INTERPRETER_SEARCH_BYTES, &words);

	for (size_t i = 0; i < count; i++) {
		if (may_be_pointer(words[i]) && is_modules(reader, words[i]))
			return words[i];
	}
	return 0;
}

void roots_find_lists(struct reader reader, u64 start, size_t size, struct addresses *heads)
{
	AUTO_FREE u64 *words;
	size_t count = read_words(reader, start, size, &words);

	for (size_t at = 0; at + 2 * sizeof(u64) <= count * sizeof(u64); at += HEAD_ALIGNMENT) {
		u64 links[2];

		memcpy(links, (const char *)words + at, sizeof(links));

		u64 head = start + at, next = links[0] & ~LINK_FLAGS;

		/* Only the first link is checked, since the end of a list is what changes. */
		if (is_user_address(next) && is_user_address(links[1]) &&
		    (read_word(reader, next + sizeof(u64)) & ~LINK_FLAGS) == head)
			addresses_add(heads, head);
	}
}
