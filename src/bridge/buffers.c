/* Each thread's buffer of events, from its first call to its exit, and across fork. */
#include "internal.h"

/* A share's nonce is odd, or 0 after a fork. */
#define NO_BUFFER 2

u32 thread_key;

static u64 last_stream;

static void batch_restart(struct session *session, struct track *track, u64 first)
{
	struct batch_header *header = &track->batch->header;
	bool reached =
		header->area && __atomic_load_n(&session->share->area->reached, __ATOMIC_RELAXED);

	/* The loader may be reading. It trusts a count only if `first` stayed the same around it.
	 */
	__atomic_store_n(&header->count, 0, __ATOMIC_RELAXED);
	__atomic_thread_fence(__ATOMIC_RELEASE);
	header->base = read_ticks(session);
	header->depth = track->depth;
	header->flags = header->area && !reached ? BATCH_UNREACHED : 0;
	__atomic_store_n(&header->first, first, __ATOMIC_RELEASE);
	__atomic_thread_fence(__ATOMIC_RELEASE);

	/* A stream's first event goes alone too: it shows the loader whose slot this is. */
	track->limit = reached && first ? BATCH_EVENTS : 1;
}

void track_send(struct session *session, struct track *track)
{
	struct batch_header *header = &track->batch->header;

	if (header->count)
		session->send(MESSAGE_BATCH, (u64)track->batch);
	batch_restart(session, track, header->first + header->count);
}

static void take_buffer(struct share *share, struct track *track)
{
	struct area *area = share->area;
	u32 slot = 0;

	while (area && slot < AREA_SLOTS &&
	       __atomic_exchange_n(&share->slot_taken[slot], 1, __ATOMIC_ACQUIRE))
		slot++;
	if (slot == AREA_SLOTS)
		area = NULL;

	track->batch = area ? &area->slots[slot] : &track->own_batch;
	track->batch->header.stream = __atomic_add_fetch(&last_stream, 1, __ATOMIC_RELAXED);
	track->batch->header.area = (u64)area;
	track->batch->header.nonce = share->nonce;
	track->batch->header.slot = slot;
	track->nonce = share->nonce;
}

/* After a fork or an attach, the thread is inside calls whose starts the loader never saw. */
static void replay_open_calls(struct session *session, struct track *track)
{
	u32 open = track->depth;

	track->depth = 0;
	batch_restart(session, track, 0);
	for (u32 i = 0; i < open; i++) {
		track->batch->header.flags |= BATCH_RUNNING;
		track->limit = i + 1 < open ? BATCH_EVENTS : 1;
		track_append(session, track,
			     i < REMEMBERED_CALLS ? track->calls[i].id : ID_UNNAMED);
	}
}

/* An earlier capture's area is replaced, not cleared: its loader may still be reading it. */
static void share_prepare(struct session *session)
{
	struct share *share = session->share;

	process_lock();
	if (!share->nonce) {
		u64 nonce = read_ticks(session) | 1;

		share->area = map_memory(share->area, sizeof(struct area), MEMORY_SHARED);
		if (share->area)
			share->area->nonce = nonce;
		share->nonce = nonce;
	}
	process_unlock();
}

void track_prepare(struct session *session, struct track *track)
{
	share_prepare(session);
	take_buffer(session->share, track);
	replay_open_calls(session, track);
}

/* Counts the accepted calls from `frame` outwards. Given their number, it remembers them too. */
static u32 walk_frames(struct session *session, struct track *track, u64 frame, u32 total)
{
	u32 count = 0;

	for (u32 i = 0; frame && i < MAX_RUNNING_FRAMES;
	     i++, frame = calling_frame(OWN_MEMORY, frame)) {
		if (!frame_is_call(OWN_MEMORY, frame))
			continue;

		u64 code = frame_code(OWN_MEMORY, frame);
		u32 id = function_id(session, (void *)code, FIELD(frame, python.frame_globals));

		if (id != REJECTED && total - ++count < REMEMBERED_CALLS)
			track->calls[total - count] =
				(struct call){ id, (u32)(python.minor == 12 ? code : frame) };
	}
	return count;
}

void track_start(struct session *session, struct track *track, enum edge edge)
{
	track->tag = session->tag;
	track->nonce = NO_BUFFER;
	track->depth = 0;
	if (!session->offer->midway)
		return;

	u64 frame = top_frame(OWN_MEMORY, (u64)api.PyThreadState_Get());

	if (frame && edge <= EDGE_THROW)
		frame = calling_frame(OWN_MEMORY, frame);
	while (edge == EDGE_THROW && frame && frame_passes_throw(OWN_MEMORY, frame))
		frame = calling_frame(OWN_MEMORY, frame);
	track->depth = walk_frames(session, track, frame, walk_frames(session, track, frame, 0));
}

struct thread *thread_create(void)
{
	struct thread *thread = map_memory(NULL, sizeof(*thread), MEMORY_PRIVATE);

	if (thread && !api.pthread_setspecific(thread_key, thread))
		return thread;
	if (thread)
		unmap_memory(thread, sizeof(*thread));
	sessions_report(active_ports, TROUBLE_MEMORY);
	return NULL;
}

/* Runs without the GIL. */
static void thread_finish(void *value)
{
	struct thread *thread = value;
	struct session *session;

	FOR_EACH_SESSION(session, __atomic_load_n(&active_ports, __ATOMIC_ACQUIRE)) {
		struct track *track = &thread->tracks[session->port];

		if (!session_is_live(session) || track->tag != session->tag ||
		    track->nonce != session->share->nonce)
			continue;
		track_send(session, track);
		if (track->batch->header.area)
			__atomic_store_n(
				&session->share->slot_taken[track->batch->header.slot % AREA_SLOTS],
				0, __ATOMIC_RELEASE);
	}
	unmap_memory(thread, sizeof(*thread));
}

bool buffers_init(void)
{
	return !api.pthread_key_create(&thread_key, thread_finish);
}
