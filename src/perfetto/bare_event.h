/* Nearly every packet that we write is a begin or an end and no more, and is matched by its bytes.
 */
#pragma once

#include <string.h>

#include "base/protobuf.h"
#include "perfetto/perfetto_fields.h"

#define TAG(field, wire) ((field) << 3 | (wire))

/* A packet's field about steps. */
struct step_field {
	u32 id; /* 0 if it has none */
	u64 value;
};

#define NO_STEP_FIELD ((struct step_field){ 0 })

/* The bytes between a packet's size and its event's, which are the same for a whole sequence. */
struct packet_head {
	u64 bytes, mask;
	size_t size;
};

struct bare_event {
	const u8 *next; /* packet */
	u64 delta;
	u64 iid; /* of its name; 0 for an end */
	struct step_field field;
};

/* Like all here, it relies on BUNDLE_SLACK. */
INLINE u64 load_word(const u8 *at)
{
	u64 word;

	memcpy(&word, at, sizeof(word));
	return word;
}

/* Reads up to four bytes. A longer varint fails the next comparison. */
INLINE u64 quick_varint(const u8 **at)
{
	u64 value = *(*at)++;

	if (__builtin_expect(value < 0x80, 1))
		return value;
	value &= 0x7f;
	for (u32 shift = 7; shift < 28; shift += 7) {
		value |= (u64)(**at & 0x7f) << shift;
		if (*(*at)++ < 0x80)
			return value;
	}
	--*at;
	return 0;
}

/* Nothing matches the head of a sequence whose number is too long for it. */
static inline struct packet_head packet_head_of(u64 sequence)
{
	u8 bytes[32] = { 0 }, *end = pb_number(bytes, PACKET_SEQUENCE, sequence);

	end = pb_number(end, PACKET_SEQUENCE_FLAGS, SEQUENCE_NEEDS_STATE);
	*end++ = TAG(PACKET_TRACK_EVENT, WIRE_BYTES);

	size_t size = end - bytes;

	if (size > sizeof(u64))
		return (struct packet_head){ 1 };
	return (struct packet_head){ load_word(bytes), ~0ULL >> 8 * (sizeof(u64) - size), size };
}

/* Only a guess, until bare_event_parse() agrees. */
INLINE u64 packet_sequence(const u8 *at)
{
	at += 3;
	return quick_varint(&at);
}

/* For a varint that must be `size` bytes. It has no branch on that, which can't be predicted. */
INLINE bool sized_varint(const u8 *at, size_t size, u64 *value)
{
	static const u32 masks[] = { 0xff, 0xffff, 0xffffff, 0xffffffff };

	if (size - 1 >= ARRAY_SIZE(masks))
		return false;

	u32 mask = masks[size - 1], word = load_word(at) & mask;

	*value = (word & 0x7f) | (word >> 1 & 0x3f80) | (word >> 2 & 0x1fc000) |
		 (word >> 3 & 0xfe00000);
	return (word & 0x80808080) == (mask >> 8 & 0x808080);
}

/* An event's first bytes, from its size on. */
#define BARE_END (2 | TAG(EVENT_TYPE, WIRE_VARINT) << 8 | TYPE_END << 16)
#define BARE_END_MASK 0xffffff
#define BARE_BEGIN                                              \
	(TAG(EVENT_TYPE, WIRE_VARINT) << 8 | TYPE_BEGIN << 16 | \
	 TAG(EVENT_CATEGORY_IID, WIRE_VARINT) << 24 | (u64)TAG(EVENT_NAME_IID, WIRE_VARINT) << 40)
#define BARE_BEGIN_MASK 0xff80ffffff00

/* Returns false if the packet is anything else, or has a step and `steps` is false. */
INLINE bool bare_event_parse(const u8 *at, const u8 *limit, struct packet_head head, bool steps,
			     struct bare_event *event)
{
	*event = (struct bare_event){ at + 2 + at[1] };
	if ((load_word(at) & 0x80ff) != TAG(TRACE_PACKET, WIRE_BYTES) || event->next > limit ||
	    (load_word(at + 2) & head.mask) != head.bytes)
		return false;
	at += 2 + head.size;

	u64 word = load_word(at);
	const u8 *time = at + 1 + *at;

	if (time >= event->next)
		return false;
	if (steps && *time > 0x7f) {
		if (quick_varint(&time) != TAG(PACKET_STEP, WIRE_VARINT))
			return false;
		event->field = (struct step_field){ PACKET_STEP, quick_varint(&time) };
	}
	if (*time++ != TAG(PACKET_TIMESTAMP, WIRE_VARINT) ||
	    !sized_varint(time, event->next - time, &event->delta))
		return false;
	if ((word & BARE_END_MASK) == BARE_END)
		return true;
	at += 6;
	event->iid = quick_varint(&at);
	return (word & BARE_BEGIN_MASK) == BARE_BEGIN && event->iid;
}
