/* The tests compare every number here with the headers of real interpreters. */
#include "target/offsets.h"

#include <string.h>

/* The same in 3.8, 3.9 and 3.10. */
static const struct layout before_3_11 = {
	.runtime_interpreters = 32,
	.interp_next = 0,
	.interp_threads = 8,
	.thread_next = 8,
	.thread_frame = 24,
	.thread_profile = 56,
	.thread_tracing = 48,
	.frame_code = 32,
	.frame_globals = 48,
	.code_name = 112,
	.code_line = 40,
	.dict_keys = 32,
	.str_length = 16,
	.str_state = 32,
	.str_ascii_size = 48,
	.str_compact_size = 72,
};

void offsets_for_version(u32 minor, bool free_threaded, struct layout *layout)
{
	static const u32 code_extra[NEWEST_MINOR - OLDEST_MINOR + 1] = { 144, 144, 144, 176,
									 184, 192, 200, 200 };

	if (minor < 11)
		*layout = before_3_11;
	else if (minor == 11)
		*layout =
			(struct layout){ .thread_profile = 64, .frame_data = 24, .frame_code = 32 };
	else
		*layout = (struct layout){ .cfunction_vectorcall = free_threaded ? 64 : 48,
					   .thread_frame = minor >= 13 ? 72 : 0 };
	layout->minor = minor;
	layout->free_threaded = free_threaded;
	layout->thread_interp = 16;
	layout->code_extra = code_extra[minor - OLDEST_MINOR] + (free_threaded ? 16 : 0);
}

/* Indexes into 3.15's _Py_DebugOffsets, which is a row of 64-bit words. */
enum {
	WORD_INTERPRETERS_HEAD = 5,
	WORD_INTERP_NEXT = 8,
	WORD_INTERP_THREADS = 9,
	WORD_THREAD_NEXT = 24,
	WORD_THREAD_FRAME = 26,
	WORD_THREAD_NATIVE_ID = 31,
	WORD_FRAME_CODE = 41,
	WORD_FRAME_OWNER = 44,
	WORD_CODE_FILE = 48,
	WORD_CODE_NAME = 49,
	WORD_CODE_QUALNAME = 50,
	WORD_CODE_LINE = 52,
	WORD_CODE_ARGCOUNT = 53,
	WORD_DICT_KEYS = 79,
	WORD_STR_STATE = 90,
	WORD_STR_LENGTH = 91,
	WORD_STR_ASCII_SIZE = 92,
	WORD_STR_COMPACT_SIZE = 93,
	WORD_COUNT,
};

int offsets_read_published(struct elf_file *file, u64 runtime, struct layout *layout)
{
	u64 words[WORD_COUNT];

	if (elf_file_read(file, runtime, words, sizeof(words)) < 0 ||
	    memcmp(words, "xdebugpy", 8) != 0)
		return -ENOTSUP;
	/* Neighbours that are no longer neighbours show a table that has been rearranged. */
	if (words[WORD_CODE_NAME] != words[WORD_CODE_FILE] + 8 ||
	    words[WORD_CODE_QUALNAME] != words[WORD_CODE_NAME] + 8 ||
	    words[WORD_STR_STATE] != words[WORD_STR_LENGTH] + 16 ||
	    words[WORD_STR_COMPACT_SIZE] != words[WORD_STR_ASCII_SIZE] + 16)
		return -ENOTSUP;

	layout->runtime_interpreters = words[WORD_INTERPRETERS_HEAD];
	layout->interp_next = words[WORD_INTERP_NEXT];
	layout->interp_threads = words[WORD_INTERP_THREADS];
	layout->thread_next = words[WORD_THREAD_NEXT];
	layout->thread_frame = words[WORD_THREAD_FRAME];
	layout->thread_native_id = words[WORD_THREAD_NATIVE_ID];
	layout->frame_code = words[WORD_FRAME_CODE];
	layout->frame_owner = words[WORD_FRAME_OWNER];
	layout->code_file = words[WORD_CODE_FILE];
	layout->code_name = words[WORD_CODE_NAME];
	layout->code_qualname = words[WORD_CODE_QUALNAME];
	layout->code_line = words[WORD_CODE_LINE];
	layout->dict_keys = words[WORD_DICT_KEYS];
	layout->str_state = words[WORD_STR_STATE];
	layout->str_length = words[WORD_STR_LENGTH];
	layout->str_ascii_size = words[WORD_STR_ASCII_SIZE];
	layout->str_compact_size = words[WORD_STR_COMPACT_SIZE];

	/* These two aren't published. */
	layout->frame_globals = 24;
	layout->code_flags = words[WORD_CODE_ARGCOUNT] - sizeof(int);
	return 0;
}
