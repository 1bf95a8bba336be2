/* A slice's arguments, packed into one buffer so that they can be copied as bytes. */
#pragma once

#include "portable.h"

#define MAX_ARGUMENT_BYTES 4096

enum argument_type {
	ARGUMENT_NUMBER,
	ARGUMENT_TEXT,
	ARGUMENT_PARAMETER, /* text too, under a name that the program chose */
	ARGUMENT_FLOW,	    /* an arrow from the last slice that ended with this number */
	/* Only other tools' traces have these. */
	ARGUMENT_BOOL,
	ARGUMENT_REAL, /* the number has a double's bits */
	ARGUMENT_JSON, /* text */
};

struct argument {
	enum argument_type type;
	const char *name, *text; /* valid UTF-8 */
	u64 number;
};

struct arguments {
	u8 *bytes;
	size_t size;
};

#define NO_ARGUMENTS ((struct arguments){ 0 })

/* These leave out whatever would go past MAX_ARGUMENT_BYTES. */
bool arguments_add(struct arguments *arguments, const struct argument *argument);
void arguments_add_number(struct arguments *arguments, const char *name, u64 number);
void arguments_add_text(struct arguments *arguments, const char *name, const char *text);
void arguments_add_parameter(struct arguments *arguments, const char *name, const char *text);
void arguments_add_flow(struct arguments *arguments, u64 flow);
void arguments_add_all(struct arguments *arguments, struct arguments more);

/* Removes the first argument from `rest`. False if there is none. */
bool arguments_next(struct arguments *rest, struct argument *argument);
/* The number with that name, or 0. */
u64 arguments_number(struct arguments arguments, const char *name);
/* The text or JSON with that name, or NULL. */
const char *arguments_text(struct arguments arguments, const char *name);
void arguments_clear(struct arguments *arguments);
