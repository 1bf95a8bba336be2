/* Each thread's buffer of events, from its first call to its exit, and across fork. */
#include "internal.h"

/* A process's nonce is odd, or 0 after a fork. */
#define NO_BUFFER 2

struct process *process;
u32 thread_key;

static u64 last_stream;

static void batch_restart(struct thread *thread, u64 first)
{
	struct batch_header *header = &thread->batch->header;
	bool reached = header->area && __atomic_load_n(&process->area->reached, __ATOMIC_RELAXED);

	/*
	 * The loader may be reading. It trusts a count only if `first` stayed the same around it.
	 */
	__atomic_store_n(&header->count, 0, __ATOMIC_RELAXED);
	__atomic_thread_fence(__ATOMIC_RELEASE);
	header->base = read_ticks();
	header->depth = thread->depth;
	header->flags = header->area && !reached ? BATCH_UNREACHED : 0;
	__atomic_store_n(&header->first, first, __ATOMIC_RELEASE);
	__atomic_thread_fence(__ATOMIC_RELEASE);

	/* A stream's first event goes alone too: it shows the loader whose slot this is. */
	thread->limit = reached && first ? BATCH_EVENTS : 1;
}

void thread_send(struct thread *thread)
{
	struct batch_header *header = &thread->batch->header;

	if (header->count)
		send_message(MESSAGE_BATCH, (u64)thread->batch);
	batch_restart(thread, header->first + header->count);
}

static void take_buffer(struct thread *thread)
{
	struct area *area = process->area;
	u32 slot = 0;

	while (area && slot < AREA_SLOTS &&
	       __atomic_exchange_n(&process->slot_taken[slot], 1, __ATOMIC_ACQUIRE))
		slot++;
	if (slot == AREA_SLOTS)
		area = NULL;

	thread->batch = area ? &area->slots[slot] : &thread->own_batch;
	thread->batch->header.stream = __atomic_add_fetch(&last_stream, 1, __ATOMIC_RELAXED);
	thread->batch->header.area = (u64)area;
	thread->batch->header.nonce = process->nonce;
	thread->batch->header.slot = slot;
	thread->nonce = process->nonce;
}

/* A forked child is inside the calls that its parent had open. */
static void replay_open_calls(struct thread *thread)
{
	u32 open = thread->depth;

	thread->depth = 0;
	batch_restart(thread, 0);
	for (u32 i = 0; i < open; i++) {
		thread->batch->header.flags |= BATCH_RUNNING;
		thread->limit = i + 1 < open ? BATCH_EVENTS : 1;
		thread_append(thread, i < REMEMBERED_CALLS ? thread->calls[i].id : ID_UNNAMED);
	}
}

static void process_prepare(void)
{
	process_lock();
	if (!process->nonce) {
		u64 nonce = read_ticks() | 1;

		process->area = map_memory(sizeof(struct area), MEMORY_SHARED);
		if (process->area)
			process->area->nonce = nonce;
		process->nonce = nonce;
	}
	process_unlock();
}

struct thread *thread_create(void)
{
	struct thread *thread = map_memory(sizeof(*thread), MEMORY_PRIVATE);

	if (thread && !api.pthread_setspecific(thread_key, thread)) {
		thread->nonce = NO_BUFFER;
		return thread;
	}
	if (thread)
		unmap_memory(thread, sizeof(*thread));
	send_message(MESSAGE_TROUBLE, TROUBLE_MEMORY);
	return NULL;
}

void thread_prepare(struct thread *thread)
{
	process_prepare();
	take_buffer(thread);
	replay_open_calls(thread);
}

/* Runs without the GIL. */
static void thread_finish(void *value)
{
	struct thread *thread = value;

	if (thread->nonce == process->nonce) {
		thread_send(thread);
		if (thread->batch->header.area)
			__atomic_store_n(&process->slot_taken[thread->batch->header.slot], 0,
					 __ATOMIC_RELEASE);
	}
	unmap_memory(thread, sizeof(*thread));
}

bool buffers_init(void)
{
	if (process)
		return true;
	if (api.pthread_key_create(&thread_key, thread_finish))
		return false;
	process = map_memory(sizeof(*process), MEMORY_WIPED_ON_FORK);
	return process != NULL;
}
