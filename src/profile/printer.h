/* The base of every sink that prints: a stdio stream, optionally gzipped, and its first error. */
#pragma once

#include <stdio.h>
#include <zlib.h>

#include "base/escape.h"
#include "trace/sink.h"

struct destination {
	int fd;
	bool shared; /* others write to it too, as to stdout; if not, it is truncated */
	bool gzip;
	bool live; /* the events come from a capture, which has a summary of its own */
	struct trace_header header;
	const char *source; /* the name of the file that the events come from, or NULL */
};

struct printer {
	struct sink sink;
	FILE *out;
	void (*on_finish)(struct printer *printer);  /* prints the rest; may be NULL */
	void (*on_destroy)(struct printer *printer); /* may be NULL */
	struct destination to;
	int error;
	bool begun;
	bool streams; /* it prints events as they come, and counts a call when it prints it */
	struct sink_totals whole; /* as of the last flush that worked */
	z_stream deflater;
};

/* Fills in the sink. `printer` must start a block from must_allocate(), which the sink frees. */
struct sink *printer_start(struct printer *printer, const struct destination *to);
/* Call this between events. After a failure, the file is cut back to such a point. */
void printer_between_events(struct printer *printer);
