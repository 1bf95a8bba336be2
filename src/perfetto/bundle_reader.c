#include "perfetto/bundle_reader.h"

#include <libdeflate.h>
#include <pthread.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/system.h"
#include "base/utf8.h"
#include "perfetto/bundle_writer.h"

/* Perfetto's limit on a bundle, deflated or not. */
#define MOST_BYTES (512 << 10)
#define MOST_HEADER_BYTES (16 << 10)
#define SLOTS (2 * MOST_PARALLEL_THREADS)

struct slot {
	int result;
	bool is_ready;
	size_t size;
	struct pb_span steps; /* in `raw` */
	struct libdeflate_decompressor *inflater;
	u8 raw[MOST_BYTES], packets[MOST_BYTES + BUNDLE_SLACK];
};

/* Bundles are read in turn, and inflated by whichever thread is free, the caller's too. */
struct bundle_reader {
	int fd;
	bool ahead, has_ended;
	bool is_taking;	 /* the caller has the bundle after those taken */
	u64 read, taken; /* bundles */
	size_t slot_count, thread_count;
	pthread_t threads[MOST_PARALLEL_THREADS - 1];
	pthread_mutex_t lock;
	pthread_cond_t has_room, has_bundle;
	struct slot *slots[SLOTS];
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

static void inflate_slot(struct slot *slot, struct pb_span packet)
{
	slot->steps = pb_find(packet, PACKET_STEP_LIST).span;
	packet = pb_find(packet, PACKET_COMPRESSED).span;
	if (slot->result > 0 &&
	    libdeflate_zlib_decompress(slot->inflater, packet.at, pb_size(packet), slot->packets,
				       MOST_BYTES, &slot->size))
		slot->result = -EBADMSG;
}

static struct slot *slot_new(void)
{
	struct slot *slot = must_allocate(sizeof(*slot));

	slot->inflater = must_have(libdeflate_alloc_decompressor());
	return slot;
}

/* Called with the lock. Returns false if there is nothing to do for now. */
static bool fill_next(struct bundle_reader *bundles)
{
	if (bundles->has_ended || bundles->read == bundles->taken + bundles->slot_count)
		return false;

	struct slot **place = &bundles->slots[bundles->read++ % bundles->slot_count];
	struct slot *slot = *place = *place ?: slot_new();
	struct pb_span packet;

	slot->is_ready = false;
	slot->result = read_packet(bundles->fd, slot->raw, MOST_BYTES, &packet);
	bundles->has_ended = bundles->ahead && slot->result <= 0;
	pthread_mutex_unlock(&bundles->lock);
	inflate_slot(slot, packet);
	pthread_mutex_lock(&bundles->lock);
	slot->is_ready = true;
	pthread_cond_signal(&bundles->has_bundle);
	return true;
}

static void *read_ahead(void *context)
{
	struct bundle_reader *bundles = context;

	pthread_mutex_lock(&bundles->lock);
	while (!bundles->has_ended) {
		if (!fill_next(bundles))
			pthread_cond_wait(&bundles->has_room, &bundles->lock);
	}
	pthread_mutex_unlock(&bundles->lock);
	return NULL;
}

struct bundle_reader *bundle_reader_new(int fd, bool ahead)
{
	struct bundle_reader *bundles = must_allocate(sizeof(*bundles));
	size_t threads = ahead ? parallel_threads() : 1;

	*bundles = (struct bundle_reader){ fd,
					   ahead,
					   .slot_count = threads > 1 ? 2 * threads : 1,
					   .lock = PTHREAD_MUTEX_INITIALIZER,
					   PTHREAD_COND_INITIALIZER,
					   PTHREAD_COND_INITIALIZER };
	while (bundles->thread_count + 1 < threads &&
	       !pthread_create(&bundles->threads[bundles->thread_count], NULL, read_ahead, bundles))
		bundles->thread_count++;
	return bundles;
}

int bundle_reader_next(struct bundle_reader *bundles, struct bundle *bundle)
{
	pthread_mutex_lock(&bundles->lock);
	bundles->taken += TAKE(bundles->is_taking, true);
	pthread_cond_signal(&bundles->has_room);

	struct slot **place = &bundles->slots[bundles->taken % bundles->slot_count];

	while (bundles->read == bundles->taken || !(*place)->is_ready) {
		if (!fill_next(bundles))
			pthread_cond_wait(&bundles->has_bundle, &bundles->lock);
	}
	pthread_mutex_unlock(&bundles->lock);

	struct slot *slot = *place;

	*bundle = (struct bundle){ { slot->packets, slot->packets + slot->size },
				   { (u8 *)slot->steps.at, 8 * pb_size(slot->steps) } };
	return slot->result;
}

void bundle_reader_free(struct bundle_reader *bundles)
{
	pthread_mutex_lock(&bundles->lock);
	bundles->has_ended = true;
	pthread_cond_broadcast(&bundles->has_room);
	pthread_mutex_unlock(&bundles->lock);
	while (bundles->thread_count)
		pthread_join(bundles->threads[--bundles->thread_count], NULL);
	for (size_t i = 0; i < bundles->slot_count && bundles->slots[i]; i++) {
		libdeflate_free_decompressor(bundles->slots[i]->inflater);
		free(bundles->slots[i]);
	}
	free(bundles);
}
