/*
 * Functions return a negative errno. Those that can explain a failure to the user also fill in a
 * struct error, with cause and remedy, and the caller at the top prints it once.
 */
#pragma once

#include <stdbool.h>

struct error {
	char text[2048];
	bool denied; /* for want of access to a file */
};

void error_write(struct error *error, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Evaluates to `code`. */
#define error_set(error, code, ...)              \
	({                                       \
		int error_code = (code);         \
		error_write(error, __VA_ARGS__); \
		error_code;                      \
	})

/* -errno, and never 0. */
int error_errno(void);

/* One message on standard error. Control characters, other than line ends, are made visible. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
