/*
 * A Perfetto file: a plain header, and then bundles. Packets gather in a buffer, which is deflated
 * into one bundle at each flush. The file is valid after every bundle.
 */
#pragma once

#include "perfetto/deflate.h"
#include "perfetto/perfetto.h"
#include "perfetto/perfetto_fields.h"
#include "perfetto/step_numbers.h"

/* Perfetto wants a bundle under 512 KB. */
#define BUNDLE_BYTES (256 << 10)
/* More than any one operation adds: four texts and a source, or arguments. */
#define PACKET_ROOM ((24 << 10) + LONGEST_SOURCE)
#define SHORTEST_PACKET 12
#define BUNDLE_HEADER_BYTES 16
#define STEP_LIST_BYTES ((BUNDLE_BYTES / SHORTEST_PACKET + 1) * sizeof(u32))
#define DESCRIPTOR_SEQUENCE 1

struct bundle_writer {
	int fd, error;
	u64 written;
	struct trace_header header;
	bool header_written;
	bool header_only; /* the file has only a header, which can still be rewritten */
	u64 first_time, least_time, header_time;
	struct deflater *deflater;
	u8 *end;
	u64 origin; /* the offset of `packets` in the stream of all packets; never near 0 */
	size_t repeat_count;
	struct repeat repeats[BUNDLE_BYTES / SHORTEST_PACKET + 1];
	u8 packets[BUNDLE_BYTES + PACKET_ROOM];
	struct step_list steps;
	u8 step_bytes[STEP_LIST_BYTES];
	u8 bundle[2 * BUNDLE_HEADER_BYTES + DEFLATE_ROOM(BUNDLE_BYTES + PACKET_ROOM) +
		  STEP_LIST_BYTES];
};

/* The writer must start zeroed. The caller frees its deflater. */
void bundle_writer_init(struct bundle_writer *writer, int fd, const struct trace_header *header);
/* After a failure, nothing more is written. */
int bundle_writer_flush(struct bundle_writer *writer);
u8 *bundle_writer_put_clock(u8 *out, u32 id, u64 time);
