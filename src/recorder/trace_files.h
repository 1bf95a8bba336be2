/* The recorder's chain of sinks, and the files at its end. */
#pragma once

#include "recorder/recorder.h"

struct trace_files {
	const struct options *options;
	const struct recorder_request *request;
	int fd, folder;
	char **paths; /* of the files so far; the last may be one that couldn't be made */
	size_t count, capacity, made;
	struct trigger triggers[FILTER_RULES];
	struct trace_header header;
	struct sink *rotation, *sink;
};

/* `fd` is the first file, and `folder` is where it is. */
void trace_files_open(struct trace_files *files, const struct options *options,
		      const struct recorder_request *request, int fd, int folder);
void trace_files_close(struct trace_files *files);
