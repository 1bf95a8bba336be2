/*
 * A byte of choices, and then a whole file, or one bundle's list of steps and its packets. The
 * latter, because hardly any change to deflated bytes gets past their checksum.
 */
#include <zlib.h>

#include "base/protobuf.h"
#include "base/system.h"
#include "perfetto/perfetto_fields.h"
#include "replaying.h"

static void write_trace(int fd, struct bytes packets)
{
	CLEANUP(sink_destroy)
	struct sink *header =
		perfetto_writer_new(fd, &(struct trace_header){ "fuzz", "", 1, 1, 1 });
	u8 steps[UINT8_MAX], step_count = bytes_number(&packets, 1);

	bytes_take(&packets, steps, step_count);

	uLongf size = compressBound(packets.size);
	AUTO_FREE u8 *deflated = must_allocate(size);
	u8 inner[16], outer[16], list[16];

	header->finish(header);
	compress2(deflated, &size, packets.at, packets.size, Z_NO_COMPRESSION);

	size_t inner_size = pb_bytes_header(inner, PACKET_COMPRESSED, size) - inner;
	size_t list_size = pb_bytes_header(list, PACKET_STEP_LIST, step_count) - list;
	size_t total = inner_size + size + list_size + step_count;

	write_all(fd, outer, pb_bytes_header(outer, TRACE_PACKET, total) - outer);
	write_all(fd, inner, inner_size);
	write_all(fd, deflated, size);
	write_all(fd, list, list_size);
	write_all(fd, steps, step_count);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	struct bytes rest = { data, size };
	u8 choices = bytes_number(&rest, 1);
	AUTO_CLOSE int fd = file_of(rest.at, choices & 128 ? rest.size : 0);

	if (!(choices & 128))
		write_trace(fd, rest);
	replay(fd, choices);
	return 0;
}
