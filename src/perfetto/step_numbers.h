/*
 * How a trace says which call a step resumes, in few bits. The writer and the reader number a
 * track's suspended calls alike, so a suspension needs no number. Nor does a resumption that both
 * can foresee: a chain of awaits resumes in the reverse of the order that it was suspended, and
 * chains often take turns. A chain is the calls that suspend with no resumption between them.
 *
 * Other numbers go in a list beside the bundle, since deflate would nearly double their size.
 */
#pragma once

#include "trace/sink.h"

/* Codes. */
enum {
	STEP_OF_EARLIER, /* the call that was suspended just before the one that last resumed */
	STEP_OF_LATER,	 /* the last of the chain after the last chain that began to resume */
	STEP_LISTED,	 /* its number is the next in the bundle's list */
};

#define NO_STEP_NUMBER (~0U)

struct step_numbers {
	struct step_number {
		bool taken;
		u32 link;  /* the call suspended before it, or if it is free the next that is */
		u32 later; /* if it ends a chain: 1 + the call that ends the next */
	} * entries;
	size_t used, capacity;
	u32 free_count, first_free;
	u32 last_suspended, earlier, later;
	u32 last_chain; /* the call that ended the chain before the latest */
	bool in_chain;
};

/* For a call that suspends. NO_STEP_NUMBER if there are too many. */
u32 step_numbers_take(struct step_numbers *numbers);
/* For a call that resumes or is cut. */
void step_numbers_release(struct step_numbers *numbers, u32 number);
u32 step_numbers_encode(const struct step_numbers *numbers, u32 number);

/* Numbers, each in as few bits as its track needs at the time, lowest first. */
struct step_list {
	u8 *bytes;
	size_t bits; /* written so far, or that there are to read */
	size_t read;
};

/* The list needs zeroed room for the number. */
void step_list_add(struct step_list *list, const struct step_numbers *numbers, u32 number);
/* NO_STEP_NUMBER if the code is of no suspended call. */
u32 step_numbers_decode(const struct step_numbers *numbers, u64 code, struct step_list *list);

static inline bool step_numbers_have(const struct step_numbers *numbers, u64 number)
{
	return number < numbers->used && numbers->entries[number].taken;
}
