#include "perfetto/bundle_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/protobuf.h"
#include "base/system.h"

static void write_whole(struct bundle_writer *b, const u8 *bytes, size_t size)
{
	if (b->error)
		return;
	b->error = write_all(b->fd, bytes, size);
	if (!b->error)
		b->written += size;
	else /* Remove the partial packet. On a pipe this fails, harmlessly. */
		(void)!ftruncate(b->fd, (off_t)b->written);
}

u8 *bundle_writer_put_clock(u8 *out, u32 id, u64 time)
{
	u8 *clock = pb_open(out, SNAPSHOT_CLOCK);

	out = pb_number(clock, CLOCK_FIELD_ID, id);
	out = pb_number(out, CLOCK_FIELD_TIME, time);
	if (id == CLOCK_ID_SEQUENCE)
		out = pb_number(out, CLOCK_FIELD_INCREMENTAL, true);
	return pb_close(clock, out);
}

static u8 *put_metadata(u8 *out, const char *name, const char *string, u64 number)
{
	u8 *entry = pb_open(out, CHROME_METADATA);

	out = pb_string(entry, METADATA_NAME, name);
	return pb_close(entry, string ? pb_string(out, METADATA_STRING, string) :
					pb_number(out, METADATA_INT, number));
}

/* The header isn't deflated, so that a file can be identified by its first bytes. */
static size_t encode_header(u8 *start, const struct trace_header *header, u64 time)
{
	u64 later = time - header->boottime;
	u8 *packet = pb_open(start, TRACE_PACKET);
	u8 *part = pb_open(packet, PACKET_CHROME_EVENTS);
	u8 *out = put_metadata(part, METADATA_FORMAT, NULL, TRACE_FORMAT_VERSION);

	out = put_metadata(out, METADATA_VERSION, header->producer, 0);
	out = put_metadata(out, METADATA_HOST, header->host, 0);
	out = put_metadata(out, METADATA_CAPTURE, NULL, header->capture);
	out = pb_number(pb_close(part, out), PACKET_TIMESTAMP, time);
	out = pb_number(out, PACKET_CLOCK, CLOCK_ID_BOOTTIME);
	out = pb_close(packet, pb_number(out, PACKET_SEQUENCE, DESCRIPTOR_SEQUENCE));

	packet = pb_open(out, TRACE_PACKET);
	part = pb_open(pb_number(packet, PACKET_SEQUENCE, DESCRIPTOR_SEQUENCE),
		       PACKET_CLOCK_SNAPSHOT);
	out = bundle_writer_put_clock(part, CLOCK_ID_BOOTTIME, time);
	out = bundle_writer_put_clock(out, CLOCK_ID_MONOTONIC, header->monotonic + later);
	out = bundle_writer_put_clock(out, CLOCK_ID_REALTIME, header->realtime + later);
	return pb_close(packet, pb_close(part, out)) - start;
}

static void write_header(struct bundle_writer *b)
{
	/* Perfetto's timeline starts at the header's time, so use the first event's if known. */
	u64 time = b->header_time = MAX(b->first_time ?: b->header.boottime, b->least_time);
	u8 bytes[1024];
	size_t size = encode_header(bytes, &b->header, time);
	struct stat file;

	/* A pipe or an append-only file can't be rewritten. */
	b->header_only = !fstat(b->fd, &file) && S_ISREG(file.st_mode) &&
			 !(fcntl(b->fd, F_GETFL) & O_APPEND);
	if (b->header_only && !b->error)
		b->error = prepare_overwrite(b->fd, size);
	b->written = 0;
	write_whole(b, bytes, size);
	b->header_written = true;
}

static void write_bundle(struct bundle_writer *b)
{
	u8 *deflated = b->bundle + BUNDLE_HEADER_BYTES;
	size_t size = deflater_run(b->deflater,
				   (struct deflate_input){ b->packets, b->end - b->packets,
							   b->repeats, b->repeat_count },
				   deflated);
	u8 inner[BUNDLE_HEADER_BYTES], both[BUNDLE_HEADER_BYTES];
	size_t inner_size = pb_bytes_header(inner, PACKET_COMPRESSED, size) - inner;
	size_t listed = (b->steps.bits + 7) / 8;

	if (listed)
		size = (u8 *)mempcpy(pb_bytes_header(deflated + size, PACKET_STEP_LIST, listed),
				     b->step_bytes, listed) -
		       deflated;

	u8 *end =
		mempcpy(pb_bytes_header(both, TRACE_PACKET, inner_size + size), inner, inner_size);
	size_t prefix = end - both;

	write_whole(b, memcpy(deflated - prefix, both, prefix), prefix + size);
}

int bundle_writer_flush(struct bundle_writer *b)
{
	if (!b->header_written || (b->header_only && b->first_time))
		write_header(b);
	b->header_only &= b->end == b->packets;
	if (b->end > b->packets && !b->error)
		write_bundle(b);
	memset(b->step_bytes, 0, (TAKE(b->steps.bits, 0) + 7) / 8);
	b->repeat_count = 0;
	b->origin += b->end - b->packets + DEFLATE_WINDOW; /* a frame can't refer to another */
	b->end = b->packets;
	return b->error;
}

void bundle_writer_init(struct bundle_writer *b, int fd, const struct trace_header *header)
{
	b->fd = fd;
	b->header = *header;
	b->end = b->packets;
	b->origin = DEFLATE_WINDOW + 1;
	b->steps.bytes = b->step_bytes;
	b->deflater = deflater_new();
}
