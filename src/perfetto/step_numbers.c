#include "perfetto/step_numbers.h"

#include "base/cleanup.h"
#include "base/memory.h"

u32 step_numbers_take(struct step_numbers *numbers)
{
	u32 number = numbers->free_count ? numbers->first_free : numbers->used;

	if (number == MAX_SUSPENDED_CALLS)
		return NO_STEP_NUMBER;
	if (numbers->free_count) {
		numbers->free_count--;
		numbers->first_free = numbers->entries[number].link;
	} else {
		GROW(numbers->entries, numbers->capacity, ++numbers->used);
	}
	if (!TAKE(numbers->in_chain, true))
		numbers->last_chain = numbers->last_suspended;
	numbers->entries[numbers->last_chain].later = number + 1;
	numbers->entries[number] =
		(struct step_number){ true, TAKE(numbers->last_suspended, number) };
	return number;
}

void step_numbers_release(struct step_numbers *numbers, u32 number)
{
	if (numbers->entries[number].later)
		numbers->later = numbers->entries[number].later - 1;
	numbers->in_chain = false;
	numbers->earlier = numbers->entries[number].link;
	numbers->entries[number] = (struct step_number){ false, TAKE(numbers->first_free, number) };
	numbers->free_count++;
}

u32 step_numbers_encode(const struct step_numbers *numbers, u32 number)
{
	return number == numbers->earlier ? STEP_OF_EARLIER :
	       number == numbers->later	  ? STEP_OF_LATER :
					    STEP_LISTED;
}

static u32 width_of(const struct step_numbers *numbers)
{
	return 32 - __builtin_clz((numbers->used - 1) | 1);
}

void step_list_add(struct step_list *list, const struct step_numbers *numbers, u32 number)
{
	u8 *out = list->bytes + list->bits / 8;

	for (u64 rest = (u64)number << list->bits % 8; rest; rest >>= 8)
		*out++ |= rest;
	list->bits += width_of(numbers);
}

static u32 take_listed(struct step_list *list, u32 width)
{
	size_t first = TAKE(list->read, list->read + width);
	u64 bits = 0;

	if (list->read > list->bits)
		return NO_STEP_NUMBER;
	for (size_t at = (list->read + 7) / 8; at-- > first / 8;)
		bits = bits << 8 | list->bytes[at];
	return bits >> first % 8 & ((1ULL << width) - 1);
}

u32 step_numbers_decode(const struct step_numbers *numbers, u64 code, struct step_list *list)
{
	u32 number = code == STEP_OF_EARLIER ? numbers->earlier :
		     code == STEP_OF_LATER   ? numbers->later :
		     code == STEP_LISTED     ? take_listed(list, width_of(numbers)) :
					       NO_STEP_NUMBER;

	return step_numbers_have(numbers, number) ? number : NO_STEP_NUMBER;
}
