/* A trace on disk, ours or in Chrome's JSON. */
#pragma once

#include <sys/stat.h>

#include "base/error.h"
#include "formats/chrome.h"
#include "perfetto/perfetto.h"
#include "replay/fleet_filter.h"

struct input {
	char *path;
	struct stat file;
	int copy;		    /* of a pipe, which can be read only once; or -1 */
	struct chrome *chrome;	    /* NULL for a Perfetto trace */
	struct trace_header header; /* `realtime` is 0 if it isn't known */
	bool incomplete;	    /* cut or damaged; a warning has been printed */
	u64 start;		    /* on the calendar, as of its capture's first file */
	s64 shift;		    /* added to its times to reach the common clock */
	u64 run;		    /* inputs with the same run share their processes */
};

struct inputs {
	const struct fleet_filter *filter; /* or NULL */
	size_t filtered_out;
	struct input *entries;
	size_t count, capacity;
	struct symbols symbols;
	struct meter meter;
	struct stat *skipped;
	size_t skipped_count, skipped_capacity;
};

/*
 * Adds a file, or the traces in a folder and below it. With `skip`, and in a folder, one that can't
 * be read gets a warning.
 */
int inputs_add(struct inputs *inputs, const char *path, bool skip, struct error *error);
/* Plays all that can be read, up to the sink's limit, and warns of what can't. */
void inputs_play(struct inputs *inputs, struct input *input, struct sink *sink);
/* Puts each capture's files together, in the order that they were written. */
void inputs_sort_by_capture(struct inputs *inputs);
/* Whether `path` is the same file as an input, under any name. */
bool inputs_include(const struct inputs *inputs, const char *path);
bool inputs_are_incomplete(const struct inputs *inputs);
void inputs_clear(struct inputs *inputs);

static inline bool input_is_foreign(const struct input *input)
{
	return input->chrome && !input->chrome->ours;
}

int input_open(const struct input *input);
bool input_is_copy(const struct input *input, const struct input *other);
