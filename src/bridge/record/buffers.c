/* Each thread's buffer of events, from its first call to its exit, and across fork. */
#include "bridge/record/tracks.h"

static u64 last_stream;
static struct expected_hook expected_hook;

void buffers_publish_hook(struct expected_hook hook)
{
	struct session *session;

	expected_hook = hook;
	FOR_EACH_SESSION(session, active_ports) {
		if (session->local->buffers)
			session->local->buffers->hook = hook;
	}
}

static void batch_restart(struct session *session, struct track *track, u64 first)
{
	struct batch_header *header = &track->slot->batch.header;
	bool reached = header->buffers &&
		       __atomic_load_n(&session->local->buffers->reached, __ATOMIC_RELAXED);

	/* The recorder may be reading. It trusts a count only if `first` stays the same. */
	__atomic_store_n(&header->count, 0, __ATOMIC_RELAXED);
	__atomic_thread_fence(__ATOMIC_RELEASE);
	header->base = read_ticks(session);
	header->depth = track->sent_depth;
	header->key_high_bits = 0;
	header->flags = header->buffers && !reached ? BATCH_UNREACHED : 0;
	__atomic_store_n(&header->first, first, __ATOMIC_RELEASE);
	__atomic_thread_fence(__ATOMIC_RELEASE);
	track->limit = reached ? BATCH_EVENTS : 1;
}

void track_send(struct session *session, struct track *track)
{
	struct batch_header *header = &track->slot->batch.header;

	if (header->count || header->flags & BATCH_SETTLES)
		session->send(MESSAGE_BATCH, (u64)&track->slot->batch);
	batch_restart(session, track, header->first + header->count);
}

void buffer_rebase(struct session *session, struct track *track, u64 time)
{
	track_send(session, track);
	track->slot->batch.header.base = time;
}

/* NULL if there is no address space for it. */
static struct slot *map_slot(struct process_session *local, u32 slot)
{
	u32 size = 0;

	while (slot >= view_slots(size))
		size++;

	struct shared_buffers **view = &local->views.of_size[size];

	process_lock();
	if (!*view)
		*view = map_again(local->buffers, view_bytes(size), NULL);
	process_unlock();
	return *view ? &(*view)->slots[slot] : NULL;
}

void buffers_unmap(struct process_session *local)
{
	for (u32 size = 0; size < BUFFER_VIEWS; size++) {
		if (local->views.of_size[size])
			unmap_memory(local->views.of_size[size], view_bytes(size));
	}
}

static void take_slot(struct process_session *local, struct track *track)
{
	struct shared_buffers *buffers = local->buffers;
	u32 slot = 0;

	while (buffers && slot < SHARED_SLOTS &&
	       __atomic_exchange_n(&local->slot_taken[slot], 1, __ATOMIC_ACQUIRE))
		slot++;

	struct slot *shared = buffers && slot < SHARED_SLOTS ? map_slot(local, slot) : NULL;

	track->slot = shared ? shared : &track->own_slot;
	track->slot->batch.header.buffers = shared ? (u64)buffers : 0;
	track->slot->batch.header.nonce = local->nonce;
	track->slot->batch.header.slot = slot;
	track->nonce = local->nonce;
}

/*
 * An earlier capture's buffers are replaced, not cleared: its recorder may still be reading them.
 * Shared memory can't grow, so it is made whole, and only its views are kept.
 */
static void replace_views(struct process_session *local)
{
	void *whole = map_shared(sizeof(struct shared_buffers));

	for (u32 size = 0; size < BUFFER_VIEWS; size++) {
		struct shared_buffers **view = &local->views.of_size[size];

		if (*view || !size)
			*view = whole ? map_again(whole, view_bytes(size), *view) : NULL;
	}
	if (whole)
		unmap_memory(whole, sizeof(struct shared_buffers));
}

static void map_buffers(struct session *session)
{
	struct process_session *local = session->local;

	process_lock();
	if (!local->nonce) {
		u64 nonce = read_ticks(session) | 1;

		replace_views(local);
		if (local->buffers) {
			local->buffers->nonce = nonce;
			local->buffers->hook = expected_hook;
		}
		local->nonce = nonce;
	}
	process_unlock();
}

void buffer_take(struct session *session, struct track *track)
{
	if (track->nonce == session->local->nonce) {
		track_send(session, track);
	} else {
		map_buffers(session);
		take_slot(session->local, track);
	}
	track->slot->batch.header.stream = __atomic_add_fetch(&last_stream, 1, __ATOMIC_RELAXED);
	track->slot->unhooked = track->unhooked;
	track->sent_depth = 0;
	batch_restart(session, track, 0);
}

void buffer_release(struct session *session, struct track *track)
{
	const struct batch_header *header = &track->slot->batch.header;

	track_send(session, track);
	/* Short threads may be most of what a process costs. */
	if (!session->asleep && HEARTBEAT_INTERVAL - track->until_heartbeat >= BATCH_EVENTS)
		session->send(MESSAGE_HEARTBEAT, HEARTBEAT_INTERVAL - track->until_heartbeat);
	if (header->buffers)
		__atomic_store_n(&session->local->slot_taken[header->slot % SHARED_SLOTS], 0,
				 __ATOMIC_RELEASE);
}
