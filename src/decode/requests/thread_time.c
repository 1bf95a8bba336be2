/*
 * Divides a thread's time among the requests that it serves.
 *
 * While one step blocks a loop, timers and sockets aren't polled, so nothing says which requests
 * were ready. Those that run straight after it are taken to have been.
 */
#include "decode/requests/thread_time.h"

#include <arpa/inet.h>

#include "decode/requests/state.h"
#include "kernel/syscalls.h"

#define BLOCKING_NS (20 * NS_PER_MS)
#define IDLE_NS NS_PER_MS
#define LONG_COLLECTION_NS NS_PER_MS
#define MOST_PENDING 65536

struct thread_requests *thread_time_of(struct thread *thread)
{
	if (!thread->requests)
		thread->requests = must_allocate(sizeof(*thread->requests));
	return thread->requests;
}

void thread_time_take_peer(struct decoder *decoder, const struct record *record)
{
	const struct peer_record *peer = (const void *)record;
	struct thread *thread = lifecycle_aux_thread(decoder, record);
	char address[INET6_ADDRSTRLEN];

	if (!thread)
		return;

	struct thread_requests *own = thread_time_of(thread);
	bool is_known =
		peer->port && inet_ntop(peer->family, peer->address, address, sizeof(address));

	own->local_port = is_known ? peer->local_port : 0;
	*own->peer = '\0';
	if (is_known)
		snprintf(own->peer, sizeof(own->peer),
			 peer->family == AF_INET6 ? "[%s]:%u" : "%s:%u", address,
			 ntohs(peer->port));
}

static struct interval interval_of(const struct wait *wait, const struct symbol *name)
{
	static const enum part parts[FOR_COUNT] = { [FOR_CPU] = PART_PREEMPTED,
						    [FOR_SOCKET] = PART_SOCKET,
						    [FOR_TIME] = PART_SLEEP,
						    [FOR_LOCK] = PART_LOCK,
						    [FOR_GIL] = PART_GIL };
	enum part part = parts[syscalls_cause(wait)] ?: PART_WAIT;

	return (struct interval){ wait->start, STILL_OPEN,
				  part == PART_GIL	  ? RANK_WANTS_GIL :
				  part == PART_LOCK	  ? RANK_LOCKED :
				  syscalls_is_epoll(wait) ? RANK_POLLS :
							    RANK_WAITS,
				  part, part == PART_GIL || part == PART_PREEMPTED ? NULL : name };
}

void thread_time_take_wait(struct thread *thread, const struct wait *wait,
			   const struct symbol *name, u64 end, u32 waker)
{
	struct thread_requests *own = thread_time_of(thread);
	struct pending_wait pending = { interval_of(wait, name), .waker = waker };

	if (own->wait_count && own->waits[own->wait_count - 1].interval.end == STILL_OPEN)
		own->wait_count--;
	if (own->wait_count == MOST_PENDING)
		thread_time_advance(thread, wait->start, false);
	if (end)
		pending.interval.end = end;
	if (wait->what == FOR_SOCKET) {
		memcpy(pending.interval.peer, own->peer, sizeof(own->peer));
		pending.local_port = own->local_port;
	}
	GROW(own->waits, own->wait_capacity, own->wait_count + 1)[own->wait_count] = pending;
	own->wait_count++;
}

/* The innermost line of the user's own, or else of any Python. */
static struct line_ref line_of(const struct sample *sample)
{
	struct line_ref found = { 0 };

	for (size_t i = sample->depth; i--;) {
		const struct sample_frame *frame = &sample->frames[i];

		if (symbol_is_users(frame->symbol))
			return (struct line_ref){ frame->symbol, frame->line };
		if (!found.function && symbol_is_python(frame->symbol))
			found = (struct line_ref){ frame->symbol, frame->line };
	}
	return found;
}

void thread_time_take_sample(struct thread *thread, const struct sample *sample)
{
	struct weighted_lines *samples = &thread_time_of(thread)->samples;
	struct line_ref at = line_of(sample);

	if (at.function && samples->count < MOST_PENDING)
		weighted_lines_add(samples,
				   (struct weighted_line){ at, (u64)sample->count * sample->period,
							   sample->time, thread->info.tid });
}

/* Keeps the line that has most of the weight, if one has (Boyer and Moore's vote). */
static void vote(struct weighted_line *leader, struct weighted_line line)
{
	if (leader->at.function == line.at.function && leader->at.line == line.at.line)
		leader->weight += line.weight;
	else if (leader->weight > line.weight)
		leader->weight -= line.weight;
	else
		*leader = (struct weighted_line){ line.at, line.weight - leader->weight };
}

static void give_samples(struct thread_requests *own, struct open_request *request, u64 time)
{
	struct weighted_lines *samples = &own->samples;
	size_t given = 0;

	for (; given < samples->count && samples->entries[given].time <= time; given++) {
		own->latest = samples->entries[given];
		vote(&own->hottest, own->latest);
		if (request)
			weighted_lines_add(&request->samples, own->latest);
	}
	if (given)
		memmove(samples->entries, samples->entries + given,
			(samples->count -= given) * sizeof(*samples->entries));
}

static void give_run(const struct thread *thread, struct open_request *request, u64 until)
{
	struct thread_requests *own = thread->requests;

	if (until <= own->since)
		return;
	if (request) {
		request->record.cpu += until - own->since;
		intervals_add(&request->intervals,
			      &(struct interval){ own->since, until, RANK_RUNS, PART_CPU,
						  .by_helper = request->tid != thread->info.tid,
						  .tid = thread->info.tid, .task = own->task });
	}
	own->since = until;
}

/* The kernel knows what a client library may not have said. */
static void describe_operation(struct open_operation *open, const struct pending_wait *wait)
{
	struct operation *operation = open && *wait->interval.peer ? &open->operation : NULL;

	if (operation && !operation->peer)
		operation->peer = must_copy(wait->interval.peer);
	if (operation && operation->kind == OPERATION_HTTP)
		free(TAKE(operation->link, must_format("%u", wait->local_port)));
}

/* For a wait that has ended. A loop that a request runs itself may be called while it is awake. */
static void note_wakeup(const struct thread *thread, struct open_request *request,
			const struct pending_wait *wait)
{
	struct thread_requests *own = thread->requests;
	const struct interval *slept = &wait->interval;

	if (slept->part == PART_GIL || slept->part == PART_PREEMPTED)
		return;
	if (request) {
		wakeups_add(request, (struct wakeup){ own->task, thread->info.tid, wait->waker,
						      slept->rank == RANK_POLLS ? slept->end : 0,
						      slept->end });
	} else if (!own->serving && slept->end - slept->start > IDLE_NS) {
		own->waker = wait->waker;
		own->woken = slept->end;
	}
}

static void give_wait(struct thread *thread, struct open_request *request,
		      const struct pending_wait *wait, u64 until)
{
	struct thread_requests *own = thread->requests;
	struct interval interval = wait->interval;

	give_run(thread, request, interval.start);
	interval.start = own->since;
	own->since = interval.end = MAX(MIN(interval.end, until), own->since);
	if (!own->serving && (interval.rank == RANK_WAITS || interval.rank == RANK_POLLS) &&
	    interval.part != PART_PREEMPTED && interval.end - interval.start > IDLE_NS)
		own->idle_until = interval.end;
	if (wait->interval.end <= until)
		note_wakeup(thread, request, wait);
	if (!request)
		return;
	interval.tid = thread->info.tid;
	interval.task = own->task;
	interval.by_helper = request->tid != interval.tid;
	if (interval.by_helper && (interval.rank == RANK_LOCKED || interval.rank == RANK_WAITS))
		interval.rank =
			interval.rank == RANK_LOCKED ? RANK_HELPER_LOCKED : RANK_HELPER_WAITS;
	intervals_add(&request->intervals, &interval);
	describe_operation(open_operation_find(thread->process->requests,
					       thread_address_of(thread, own->operation)),
			   wait);
}

void thread_time_advance(struct thread *thread, u64 time, bool runs)
{
	struct thread_requests *own = thread_time_of(thread);
	struct open_request *request = open_request_find(thread->process->requests, own->serving);
	size_t given = 0;

	while (given < own->wait_count && own->waits[given].interval.start < time) {
		give_wait(thread, request, &own->waits[given], time);
		if (own->waits[given].interval.end > time &&
		    !(runs && own->waits[given].interval.end == STILL_OPEN))
			break;
		given++;
	}
	if (given)
		memmove(own->waits, own->waits + given,
			(own->wait_count -= given) * sizeof(*own->waits));
	give_run(thread, request, time);
	give_samples(own, request, time);
}

void thread_time_take_collection(struct thread *thread, bool begins, u64 time)
{
	struct thread_requests *own = thread_time_of(thread);
	struct process_requests *state = thread->process->requests;
	u64 start = TAKE(own->collection, begins ? time : 0);

	if (begins || !start || !state)
		return;
	thread_time_advance(thread, time, true);

	struct open_request *request = open_request_find(state, own->serving);
	struct interval interval = {
		start, time, RANK_COLLECTS, PART_GC, .tid = thread->info.tid, .task = own->task
	};

	if (own->latest.time > start)
		interval.at = own->latest.at;
	if (request)
		intervals_add(&request->intervals, &interval);
	if (time - start < LONG_COLLECTION_NS)
		return;
	interval.rank = RANK_OTHERS_COLLECT;
	interval.task = UNKNOWN_TASK;
	intervals_add(&state->collections, &interval);
}

static void remember_block(struct thread *thread, u64 time)
{
	struct thread_requests *own = thread->requests;
	struct process_requests *state = thread->process->requests;
	struct open_request *request = open_request_find(state, own->serving);
	struct interval block = { own->began, time, RANK_BLOCKED, PART_LOOP,
				  .at = own->hottest.at };

	if (request && request->record.target) {
		request_output_name(state, request);
		block.by = functions_label(state->decoder, CATEGORY_REQUEST, request->record.route,
					   OTHER_ROUTES);
	}
	if (own->block_count == REMEMBERED_BLOCKS) {
		memmove(own->blocks, own->blocks + 1, --own->block_count * sizeof(*own->blocks));
		memmove(own->blockers, own->blockers + 1,
			own->block_count * sizeof(*own->blockers));
	}
	own->blockers[own->block_count] = own->serving;
	own->blocks[own->block_count++] = block;
}

static void charge_blocks(const struct thread_requests *own, struct open_request *request, u64 time)
{
	for (size_t i = own->block_count; i--;) {
		struct interval block = own->blocks[i];

		if (block.end <= MAX(own->idle_until, request->record.start) ||
		    own->blockers[i] == request->id ||
		    time > block.end + (block.end - block.start) / 2)
			return;
		block.task = own->task;
		intervals_add(&request->intervals, &block);
		time = block.start;
	}
}

/* Frames are resumed from the outside in, so the last counts. */
void thread_time_take_resumed(const struct decoded_note *note)
{
	struct thread_requests *own = thread_time_of(note->thread);

	own->ran_coroutine = true;
	if (note->number)
		own->awaited.at =
			(struct line_ref){ functions_symbol(note->thread->process,
							    note->number >> RESUMED_LINE_BITS),
					   note->number % (1 << RESUMED_LINE_BITS) };
}

static void leave_request(struct thread_requests *own, struct open_request *request, u64 time)
{
	struct request_task *task = wakeups_task(request, own->task);

	if (own->awaited.at.function)
		intervals_add(&request->intervals, &own->awaited);
	/* A library's callback, as gather() has, often runs just before the await ends. */
	if (own->ran_coroutine || !request->left)
		request->left = MAX(request->left, time);
	if (task && (own->ran_coroutine || !task->left))
		task->left = time;
	if (task)
		task->stopped = time;
}

static void enter_request(struct thread *thread, struct open_request *request, u32 key, u64 time)
{
	struct thread_requests *own = thread->requests;
	u32 tid = thread->info.tid;

	own->task = wakeups_find_task(request, tid, key);

	const struct request_task *task = wakeups_task(request, own->task);
	bool has_slept = !task || own->woken > task->stopped;

	own->awaited.task = own->task;
	own->awaited.start = task && task->left ? task->left : request->left ?: time;
	wakeups_add(request, (struct wakeup){ own->task, tid, has_slept ? own->waker : 0,
					      has_slept ? own->woken : task->stopped, time });
	/* A pool's thread that was busy with another request is no loop. */
	if (request->tid == tid)
		charge_blocks(own, request, time);
}

void thread_time_switch(struct thread *thread, u64 serving, u32 key, u64 time)
{
	struct thread_requests *own = thread_time_of(thread);
	struct open_request *last = open_request_find(thread->process->requests, own->serving);
	struct open_request *next = open_request_find(thread->process->requests, serving);

	thread_time_advance(thread, time, true);
	own->woken = own->woken ?: time;
	if (own->serving == serving) {
		/* The note of a request's start doesn't have its task. */
		if (next && wakeups_task(next, own->task))
			wakeups_task(next, own->task)->key = key;
		return;
	}
	if (last)
		leave_request(own, last, time);
	own->awaited = (struct interval){ time, time, RANK_SUSPENDED, PART_AWAIT };
	own->task = UNKNOWN_TASK;
	if (own->serving && time >= own->began + BLOCKING_NS)
		remember_block(thread, time);
	if (next)
		enter_request(thread, next, key, time);
	own->serving = serving;
	own->stretch++;
	own->began = time;
	own->operation = 0;
	own->ran_coroutine = false;
	own->hottest = (struct weighted_line){ 0 };
}

void thread_time_end(struct thread *thread, u64 time)
{
	if (!thread->requests)
		return;
	thread_time_advance(thread, time, false);
	free(thread->requests->waits);
	free(thread->requests->samples.entries);
	free(TAKE_POINTER(thread->requests));
}
