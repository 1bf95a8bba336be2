#include "otlp/message.h"

#include <endian.h>

#include "base/memory.h"
#include "base/protobuf.h"

#define MOST_OVERHEAD 24 /* of a tag, with a number or a size */

enum {
	KEY_VALUE_KEY = 1,
	KEY_VALUE_VALUE = 2,
	ANY_STRING = 1,
	ANY_INT = 3,
};

/* Returns the end, with room after it. */
static u8 *reserve(struct message *message, size_t size)
{
	return GROW(message->bytes, message->capacity, message->size + size + MOST_OVERHEAD) +
	       message->size;
}

static void end_at(struct message *message, const u8 *end)
{
	message->size = end - message->bytes;
}

size_t message_open(struct message *message, u32 field)
{
	end_at(message, pb_open(reserve(message, 0), field));
	return message->size;
}

void message_close(struct message *message, size_t start)
{
	u8 *end = reserve(message, 0);

	end_at(message, pb_close(message->bytes + start, end));
}

void message_number(struct message *message, u32 field, u64 number)
{
	end_at(message, pb_number(reserve(message, 0), field, number));
}

void message_fixed(struct message *message, u32 field, u64 number)
{
	end_at(message, pb_fixed64(reserve(message, 0), field, &number));
}

void message_text(struct message *message, u32 field, const char *text)
{
	end_at(message, pb_string(reserve(message, strlen(text)), field, text));
}

void message_id(struct message *message, u32 field, const u64 *words, size_t count)
{
	u8 *out =
		pb_bytes_header(reserve(message, count * sizeof(u64)), field, count * sizeof(u64));

	for (size_t i = 0; i < count; i++)
		out = mempcpy(out, &(u64){ htobe64(words[i]) }, sizeof(u64));
	end_at(message, out);
}

static void add_attribute(struct message *message, u32 field, const char *key, const char *text,
			  u64 number)
{
	size_t pair = message_open(message, field);

	message_text(message, KEY_VALUE_KEY, key);

	size_t value = message_open(message, KEY_VALUE_VALUE);

	if (text)
		message_text(message, ANY_STRING, text);
	else
		message_number(message, ANY_INT, number);
	message_close(message, value);
	message_close(message, pair);
}

void message_text_attribute(struct message *message, u32 field, const char *key, const char *text)
{
	if (text && *text)
		add_attribute(message, field, key, text, 0);
}

void message_number_attribute(struct message *message, u32 field, const char *key, u64 number)
{
	if (number)
		add_attribute(message, field, key, NULL, number);
}
