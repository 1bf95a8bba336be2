/* An argument is its type, its name with a NUL, and either eight bytes or a text with a NUL. */
#include "trace/arguments.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

static u8 *extend(struct arguments *arguments, size_t more)
{
	size_t size = arguments->size, capacity = size;

	if (!more || size + more > MAX_ARGUMENT_BYTES)
		return NULL;
	arguments->size += more;
	return GROW(arguments->bytes, capacity, arguments->size) + size;
}

static bool has_text(enum argument_type type)
{
	return type == ARGUMENT_TEXT || type == ARGUMENT_PARAMETER || type == ARGUMENT_JSON;
}

bool arguments_add(struct arguments *arguments, const struct argument *argument)
{
	const void *value =
		has_text(argument->type) ? (const void *)argument->text : &argument->number;
	size_t size = has_text(argument->type) ? strlen(value) + 1 : sizeof(u64);
	u8 *out = extend(arguments, 1 + strlen(argument->name) + 1 + size);

	if (!out)
		return false;
	*out = argument->type;
	memcpy(stpcpy((char *)out + 1, argument->name) + 1, value, size);
	return true;
}

void arguments_add_number(struct arguments *arguments, const char *name, u64 number)
{
	arguments_add(arguments, &(struct argument){ ARGUMENT_NUMBER, name, NULL, number });
}

void arguments_add_text(struct arguments *arguments, const char *name, const char *text)
{
	arguments_add(arguments, &(struct argument){ ARGUMENT_TEXT, name, text });
}

void arguments_add_parameter(struct arguments *arguments, const char *name, const char *text)
{
	arguments_add(arguments, &(struct argument){ ARGUMENT_PARAMETER, name, text });
}

void arguments_add_flow(struct arguments *arguments, u64 flow)
{
	arguments_add(arguments, &(struct argument){ ARGUMENT_FLOW, "", NULL, flow });
}

u64 arguments_number(struct arguments arguments, const char *name)
{
	for (struct argument next; arguments_next(&arguments, &next);) {
		if (next.type == ARGUMENT_NUMBER && !strcmp(next.name, name))
			return next.number;
	}
	return 0;
}

const char *arguments_text(struct arguments arguments, const char *name)
{
	for (struct argument next; arguments_next(&arguments, &next);) {
		if (next.text && next.type != ARGUMENT_PARAMETER && !strcmp(next.name, name))
			return next.text;
	}
	return NULL;
}

void arguments_add_all(struct arguments *arguments, struct arguments more)
{
	u8 *out = extend(arguments, more.size);

	if (out)
		memcpy(out, more.bytes, more.size);
}

bool arguments_next(struct arguments *rest, struct argument *argument)
{
	if (!rest->size)
		return false;
	*argument = (struct argument){ rest->bytes[0], (const char *)rest->bytes + 1 };

	size_t size = 1 + strlen(argument->name) + 1;

	if (!has_text(argument->type)) {
		memcpy(&argument->number, rest->bytes + size, sizeof(u64));
		size += sizeof(u64);
	} else {
		argument->text = (const char *)rest->bytes + size;
		size += strlen(argument->text) + 1;
	}
	*rest = (struct arguments){ rest->bytes + size, rest->size - size };
	return true;
}

void arguments_clear(struct arguments *arguments)
{
	free(arguments->bytes);
	*arguments = NO_ARGUMENTS;
}
