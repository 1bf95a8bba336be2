/*
 * name_frame() for nearly every call before 3.11, in four reads of the process in place of ten.
 * Reads are most of what a hit costs beyond the trap.
 *
 * They can't fault a page in, which leaves that case to name_frame(). For one that can, a hardened
 * kernel looks the scratch up under a lock that all CPUs share.
 */
#pragma once

#include "frame_search.h"

#define CODE_WORDS 15  /* as far as co_name */
#define STR_WORDS 32   /* with the header */
#define HEADER_WORDS 6 /* of an ASCII string */

/* Room for the words of a string, or of a code object. */
INLINE u64 *words_of(struct scratch *scratch)
{
	return (u64 *)scratch->work.characters.bytes;
}

INLINE u64 word_at(const u64 *words, u32 offset)
{
	return words[wrap(offset / sizeof(u64), STR_WORDS)];
}

/* Fails unless it is short and ASCII, or if what follows it isn't mapped. */
INLINE bool read_short_str(const struct layout *layout, struct scratch *scratch, struct text *text,
			   u64 str)
{
	u64 *words = words_of(scratch);

	if (bpf_probe_read_user(words, STR_WORDS * sizeof(u64), (void *)str))
		return false;

	u64 length = word_at(words, layout->str_length);
	u32 state = (u32)word_at(words, layout->str_state) >> (layout->str_kind_shift & 31);

	if (!(state & STR_COMPACT) || !(state & STR_ASCII) ||
	    length > (STR_WORDS - HEADER_WORDS) * sizeof(u64))
		return false;
#pragma unroll
	for (u32 i = HEADER_WORDS; i < STR_WORDS; i++)
		((volatile u64 *)text->bytes)[i - HEADER_WORDS] = words[i];
	text_clear(text);
	text->length = length;
	return true;
}

/* Returns whether it could. */
__noinline int name_frame_quickly(const struct site *site, struct scratch *scratch)
{
	if (!site || !scratch)
		return false;

	const struct layout *layout = &site->layout;
	struct function *function = &scratch->found.function;
	u64 *code = words_of(scratch);

	if (bpf_probe_read_user(code, CODE_WORDS * sizeof(u64),
				(void *)frame_code((struct reader){ layout }, scratch->frame)))
		return false;

	u64 file = word_at(code, layout->code_file), name = word_at(code, layout->code_name);

	function->line = (u32)word_at(code, layout->code_line);
	function->qualified = false;
	scratch->code_flags = word_at(code, layout->code_flags) >> layout->code_flags % 8 * 8;
	return read_short_str(layout, scratch, &function->texts[TEXT_FILE], file) &&
	       read_short_str(layout, scratch, &function->texts[TEXT_NAME], name);
}
