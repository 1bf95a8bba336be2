/* Turns the packets of one of our traces back into the event stream that made them. */
#pragma once

#include "perfetto/bundle_reader.h"
#include "trace/sink.h"

struct trace_reader *reader_new(struct sink *sink, struct symbols *symbols);

/* Plays one bundle's packets. -EBADMSG if one is damaged, after playing those before it. */
int reader_take(struct trace_reader *reader, struct bundle bundle);

/* Closes the tracks and frees the reader. Returns whether it had to cut open slices. */
bool reader_finish(struct trace_reader *reader);
