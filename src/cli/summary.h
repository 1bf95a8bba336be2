/* What a capture came to, for people (summary.c) and for programs (summary_json.c). */
#pragma once

#include "capture/outcome.h"
#include "cli/options.h"

void summary_print(const struct options *options, const char *trace, const struct outcome *outcome);

/* For a command that was ended before it ran. */
void summary_print_refusal(const struct python_process *python);

/* `path` is the name of `fd`, for a message if writing fails. */
void summary_write_json(int fd, const char *path, const char *trace, const struct outcome *outcome);

static inline const char *source_name(enum source source)
{
	return source == SOURCE_NATIVE ? "native" : "bridge";
}
