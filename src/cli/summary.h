/* What a capture came to, for people (summary.c) and for programs (summary_json.c). */
#pragma once

#include "capture/outcome.h"
#include "cli/options.h"

void summary_print(const struct options *options, const char *trace, const struct outcome *outcome);

/* For an attach, once every call is being recorded. */
void summary_print_ready(const struct options *options, const struct outcome *outcome);

void summary_print_refusal(const struct options *options, const struct outcome *outcome);

/* `path` is the name of `fd`, for a message if writing fails. */
void summary_write_json(int fd, const char *path, const char *trace, const struct outcome *outcome);

static inline const char *source_name(enum source source)
{
	return source == SOURCE_NATIVE ? "native" : "bridge";
}
