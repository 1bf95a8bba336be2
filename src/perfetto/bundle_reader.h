/* Reads a trace file: its header, and then its packets, inflated a bundle at a time. */
#pragma once

#include "base/error.h"
#include "base/protobuf.h"
#include "perfetto/perfetto.h"
#include "perfetto/step_numbers.h"

/* It is safe to read this many bytes past the end of a bundle's packets. */
#define BUNDLE_SLACK 48

struct bundle {
	struct pb_span packets;
	struct step_list steps;
};

/*
 * Reads from the current offset. -ENODATA: the file is empty. -ENOEXEC: it isn't our trace.
 * -EBADMSG: its header is cut or damaged. -EPROTONOSUPPORT: it is of a later format.
 */
int bundle_read_header(int fd, struct trace_header *header);

/* Starts after the header. `ahead` inflates on other threads, and needs a complete file. */
struct bundle_reader *bundle_reader_new(int fd, bool ahead);
/*
 * Returns how many bytes of the file it read, or 0 at the end; -EPIPE if the file is cut and
 * -EBADMSG if it is damaged. The bundle is valid until the next call. With `ahead`, there
 * must be none after those.
 */
int bundle_reader_next(struct bundle_reader *bundles, struct bundle *bundle);
void bundle_reader_free(struct bundle_reader *bundles);
