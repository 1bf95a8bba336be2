/* Each thread's state, from its first call to its exit; and freeing the sessions' memory. */
#include "bridge/record/threads.h"

#include "bridge/record/open_requests.h"

#define BLOCK_THREADS 63

/* Never unmapped, so any thread may look through them. */
struct block {
	struct block *next;
	struct thread threads[BLOCK_THREADS];
};

bool memory_is_unwanted;

static struct block *blocks;

#define FOR_EACH_THREAD(thread)                                                            \
	for (struct block *block = __atomic_load_n(&blocks, __ATOMIC_ACQUIRE); block;      \
	     block = block->next)                                                          \
		for ((thread) = block->threads; (thread) < block->threads + BLOCK_THREADS; \
		     (thread)++)

static struct thread *take_free_thread(void)
{
	struct thread *thread;

	FOR_EACH_THREAD(thread) {
		if (!thread->taken && !__atomic_exchange_n(&thread->taken, true, __ATOMIC_ACQUIRE))
			return thread;
	}

	struct block *fresh = map_memory(sizeof(*fresh), MEMORY_PRIVATE);

	if (!fresh)
		return NULL;
	fresh->threads[0].taken = true;
	while (!__atomic_compare_exchange_n(&blocks, &fresh->next, fresh, false, __ATOMIC_RELEASE,
					    __ATOMIC_RELAXED))
		;
	return fresh->threads;
}

static struct thread *thread_create(void)
{
	struct thread *thread = take_free_thread();

	if (thread && !api.pthread_setspecific(thread_key, thread))
		return thread;
	if (thread)
		__atomic_store_n(&thread->taken, false, __ATOMIC_RELEASE);
	sessions_report(active_ports, TROUBLE_MEMORY);
	return NULL;
}

struct thread *thread_find(void)
{
	struct thread *thread = api.pthread_getspecific(thread_key) ?: thread_create();
	struct thread **slot = thread_cache_slot();

	/* Threads that run at once would take it from each other all the time. */
	if (thread && !(python.free_threaded && *slot && (*slot)->pointer)) {
		thread->pointer = thread_pointer();
		__atomic_store_n(slot, thread, __ATOMIC_RELAXED);
	}
	return thread;
}

bool thread_create_tracks(struct thread *thread)
{
	thread->tracks = map_memory(PORTS * sizeof(struct track), MEMORY_PRIVATE);
	if (!thread->tracks)
		sessions_report(active_ports, TROUBLE_MEMORY);
	return thread->tracks;
}

static void free_tracks(struct thread *thread)
{
	struct track *tracks = __atomic_exchange_n(&thread->tracks, NULL, __ATOMIC_ACQ_REL);

	if (!tracks)
		return;
	for (u32 port = 0; port < PORTS; port++)
		track_free(&tracks[port]);
	unmap_memory(tracks, PORTS * sizeof(*tracks));
}

static bool any_is_in_use(void)
{
	struct thread *thread;
	u32 uses = 0;

	FOR_EACH_THREAD(thread)
		uses |= __atomic_load_n(&thread->uses, __ATOMIC_SEQ_CST);
	return uses;
}

void threads_release_memory(void)
{
	struct session *session;
	struct thread *thread;

	/* With no tool id left in any interpreter, only IN_USE threads need the memory. */
	if (!memory_is_unwanted || __atomic_load_n(&monitored_interpreters, __ATOMIC_SEQ_CST) ||
	    !sessions_try_lock_as(&thread))
		return;
	memory_is_unwanted &= !active_ports;
	if (memory_is_unwanted && !any_is_in_use()) {
		memory_is_unwanted = false;
		FOR_EACH_THREAD(thread)
			free_tracks(thread);
		FOR_EACH_SESSION(session, ALL_PORTS) {
			buffers_unmap(session->local);
			*session->local = (struct process_session){ 0 };
			if (session->c_verdicts)
				unmap_memory(session->c_verdicts, C_VERDICTS * sizeof(u64));
			session->c_verdicts = NULL;
			word_map_clear(&session->facts);
		}
		open_requests_unmap();
	}
	sessions_unlock();
}

static void finish_track(struct session *session, struct track *track)
{
	if (!session_is_live(session) || track->tag != session->tag ||
	    track->nonce != session->local->nonce)
		return;
	if (track->epoch != session->epoch)
		clock_check();
	/* Finalization ends a daemon thread where it stands; any other has left all its frames. */
	else if (python.minor < 12 && !session->asleep && api.Py_IsInitialized())
		track_end_all(session, track);
	buffer_release(session, track);
}

/* Runs without the GIL. */
static void thread_finish(void *value)
{
	struct thread *thread = value;
	struct session *session;

	__atomic_add_fetch(&thread->uses, 1, __ATOMIC_SEQ_CST);
	FOR_EACH_SESSION(session, __atomic_load_n(&active_ports, __ATOMIC_SEQ_CST)) {
		if (thread->tracks)
			finish_track(session, &thread->tracks[session->port]);
	}
	c_stack_count(thread, false);
	free_tracks(thread);
	*thread = (struct thread){ .taken = true };
	__atomic_store_n(&thread->taken, false, __ATOMIC_SEQ_CST);
	threads_release_memory();
}

bool threads_init(void)
{
	return !api.pthread_key_create(&thread_key, thread_finish);
}
