#include "perfetto/bundle_reader.h"

#include <libdeflate.h>
#include <pthread.h>
#include <semaphore.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/utf8.h"
#include "perfetto/bundle_writer.h"

/* Perfetto's limit on a bundle, deflated or not. */
#define MOST_BYTES (512 << 10)
#define MOST_HEADER_BYTES (16 << 10)
#define SLOTS 4

struct slot {
	int result;
	size_t size, step_bytes;
	u8 packets[MOST_BYTES + BUNDLE_SLACK];
	u8 steps[STEP_LIST_BYTES];
};

struct bundle_reader {
	int fd;
	bool ahead, stopping;
	pthread_t thread;
	sem_t filled, emptied;
	u64 taken;
	struct libdeflate_decompressor *inflater;
	u8 raw[MOST_BYTES];
	struct slot slots[SLOTS];
};

/* Reads one packet and no further, so that poll() on a pipe stays accurate. */
static int read_packet(int fd, u8 *buffer, size_t most, struct pb_span *packet)
{
	u8 prefix[4] = { 0 };
	size_t used = 0;
	u64 size = 0;

	*packet = (struct pb_span){ buffer, buffer };
	while (used < 2 || !pb_take_varint(&(struct pb_span){ prefix + 1, prefix + used }, &size)) {
		ssize_t got = used < sizeof(prefix) ? read_all(fd, prefix + used, 1) : -EBADMSG;

		if (got <= 0)
			return got || !used ? (int)got : -EPIPE;
		if (prefix[0] != (TRACE_PACKET << 3 | WIRE_BYTES))
			return -EBADMSG;
		used++;
	}

	ssize_t got = size <= most ? read_all(fd, buffer, size) : -EBADMSG;

	if (got < 0)
		return (int)got;
	packet->end += got;
	return (u64)got < size ? -EPIPE : (int)(used + size);
}

static u64 take_metadata(struct pb_span rest, struct trace_header *header)
{
	u64 format = 0;

	for (struct pb_field entry; pb_next(&rest, &entry);) {
		struct pb_span name = pb_find(entry.span, METADATA_NAME).span;
		struct pb_span text = pb_find(entry.span, METADATA_STRING).span;
		u64 number = pb_find(entry.span, METADATA_INT).number;
		AUTO_FREE char *clean =
			utf8_clean_within(text.at, pb_size(text), sizeof(header->host) - 1);

		if (pb_is(name, METADATA_FORMAT))
			format = number;
		else if (pb_is(name, METADATA_CAPTURE))
			header->capture = number;
		else if (pb_is(name, METADATA_HOST))
			snprintf(header->host, sizeof(header->host), "%s", clean);
	}
	return format;
}

static void take_clocks(struct pb_span rest, struct trace_header *header)
{
	for (struct pb_field clock; pb_next(&rest, &clock);) {
		u64 id = pb_find(clock.span, CLOCK_FIELD_ID).number;
		u64 time = pb_find(clock.span, CLOCK_FIELD_TIME).number;

		if (id == CLOCK_ID_BOOTTIME)
			header->boottime = time;
		else if (id == CLOCK_ID_MONOTONIC)
			header->monotonic = time;
		else if (id == CLOCK_ID_REALTIME)
			header->realtime = time;
	}
}

int bundle_read_header(int fd, struct trace_header *header)
{
	u8 buffer[MOST_HEADER_BYTES];
	struct pb_span packet;
	int result = read_packet(fd, buffer, sizeof(buffer), &packet);

	*header = (struct trace_header){ "" };
	if (!result)
		return -ENODATA;
	if (result < 0 && result != -EPIPE && result != -EBADMSG)
		return result;
	if (result < 0)
		return memmem(buffer, pb_size(packet), METADATA_FORMAT, strlen(METADATA_FORMAT)) ?
			       -EBADMSG :
			       -ENOEXEC;

	u64 format = take_metadata(pb_find(packet, PACKET_CHROME_EVENTS).span, header);

	if (!format || format > TRACE_FORMAT_VERSION)
		return format ? -EPROTONOSUPPORT : -ENOEXEC;
	if (read_packet(fd, buffer, sizeof(buffer), &packet) <= 0)
		return -EBADMSG;
	take_clocks(pb_find(packet, PACKET_CLOCK_SNAPSHOT).span, header);
	return header->realtime ? 0 : -EBADMSG;
}

static int fill(struct bundle_reader *bundles, struct slot *slot)
{
	struct pb_span packet;

	slot->result = read_packet(bundles->fd, bundles->raw, sizeof(bundles->raw), &packet);

	struct pb_span steps = pb_find(packet, PACKET_STEP_LIST).span;

	packet = pb_find(packet, PACKET_COMPRESSED).span;
	slot->step_bytes = MIN(pb_size(steps), sizeof(slot->steps));
	if (slot->step_bytes)
		memcpy(slot->steps, steps.at, slot->step_bytes);
	if (slot->result > 0 &&
	    libdeflate_zlib_decompress(bundles->inflater, packet.at, pb_size(packet), slot->packets,
				       MOST_BYTES, &slot->size))
		slot->result = -EBADMSG;
	return slot->result;
}

static void *read_ahead(void *context)
{
	struct bundle_reader *bundles = context;

	for (u64 next = 0;; next++) {
		TEMP_FAILURE_RETRY(sem_wait(&bundles->emptied));
		if (__atomic_load_n(&bundles->stopping, __ATOMIC_RELAXED))
			return NULL;

		int result = fill(bundles, &bundles->slots[next % SLOTS]);

		sem_post(&bundles->filled);
		if (result <= 0)
			return NULL;
	}
}

struct bundle_reader *bundle_reader_new(int fd, bool ahead)
{
	struct bundle_reader *bundles = must_allocate(sizeof(*bundles));

	bundles->fd = fd;
	bundles->inflater = must_have(libdeflate_alloc_decompressor());
	sem_init(&bundles->filled, false, 0);
	sem_init(&bundles->emptied, false, SLOTS - 1);
	bundles->ahead = ahead && !pthread_create(&bundles->thread, NULL, read_ahead, bundles);
	return bundles;
}

int bundle_reader_next(struct bundle_reader *bundles, struct bundle *bundle)
{
	struct slot *slot = &bundles->slots[bundles->ahead ? bundles->taken++ % SLOTS : 0];

	if (bundles->ahead) {
		sem_post(&bundles->emptied);
		TEMP_FAILURE_RETRY(sem_wait(&bundles->filled));
	} else {
		fill(bundles, slot);
	}
	*bundle = (struct bundle){ { slot->packets, slot->packets + slot->size },
				   { slot->steps, 8 * slot->step_bytes } };
	return slot->result;
}

void bundle_reader_free(struct bundle_reader *bundles)
{
	if (bundles->ahead) {
		__atomic_store_n(&bundles->stopping, true, __ATOMIC_RELAXED);
		sem_post(&bundles->emptied);
		pthread_join(bundles->thread, NULL);
	}
	libdeflate_free_decompressor(bundles->inflater);
	free(bundles);
}
