/*
 * Requests, from the bridge's notes. Each thread's notes come in batches of its own, so another
 * thread's work for a request may arrive before its start, or after its end. A request is therefore
 * summed up only once all of its process's threads have caught up.
 */
#include <sys/random.h>

#include "decode/requests/state.h"
#include "decode/requests/thread_time.h"
#include "requests/request_filter.h"

/* A request that ends this soon after it has become slow is written only once. */
#define GRACE_NS (500 * NS_PER_MS)
/* Its route is usually known by then, which a filter may need. */
#define ROUTING_NS (100 * NS_PER_MS)
/* No thread is waited for longer. */
#define LONGEST_LAG_NS (5 * NS_PER_S)
#define KEPT_COLLECTIONS 64

/* NULL if that is no request's id, or there are too many. */
static struct open_request *find_or_add(const struct decoded_note *note)
{
	struct process_requests *state = requests_of(note);
	struct open_request *request = open_request_find(state, note->number);
	struct decoder *decoder = note->decoder;

	if (request || note->number <= SERVING_OTHER_WORK)
		return request;
	if (HASH_COUNT(state->open) >= 4 * MAX_OPEN_REQUESTS) {
		decoder->outcome->lost_requests += note->type == NOTE_REQUEST;
		return NULL;
	}
	if (!decoder->span_seed)
		(void)!getrandom(&decoder->span_seed, sizeof(decoder->span_seed), GRND_NONBLOCK);
	request = must_allocate(sizeof(*request));
	request->id = note->number;
	request->noticed = note->time;
	request->record.span =
		hash_mix(hash_mix(decoder->span_seed, state->process->info->serial), note->number) |
		1;
	request->record.pid = state->process->pid;
	HASH_ADD(hh, state->open, id, sizeof(request->id), request);
	request_filter_open(decoder->request_filter, request->record.span);
	return request;
}

static void take_request(const struct decoded_note *note)
{
	struct open_request *request =
		process_records(note->thread->process, KIND_REQUESTS) ? find_or_add(note) : NULL;

	if (!request || request->record.target)
		return;

	struct request_record *record = &request->record;
	AUTO_FREE char *traceparent = note_field(note, REQUEST_TRACEPARENT, LONGEST_NAME);

	record->target = note_field(note, REQUEST_NAME, LONGEST_NAME) ?: must_copy("request");
	record->link = note_field(note, REQUEST_LINK, LONGEST_NAME / 4);
	record->start = note->time;
	if (traceparent)
		record->context = traceparent_parse(traceparent);
	if (!record->context.parent)
		record->context = (struct trace_context){ { hash_mix(record->span, 1),
							    hash_mix(record->span, 2) } };
	request->tid = note->thread->info.tid;
	thread_time_switch(note->thread, request->id, 0, note->time);
	request->first_task = thread_time_of(note->thread)->task;
}

static void note_last_task(const struct decoded_note *note, struct open_request *request)
{
	const struct thread_requests *own = thread_time_of(note->thread);

	if (!request->record.end && own->serving == request->id)
		request->last_task = own->task;
}

static void take_detail(const struct decoded_note *note)
{
	struct open_request *request = find_or_add(note);

	if (!request)
		return;
	if (note->type == NOTE_ROUTE) {
		requests_of(note)->has_router = true;
		free(TAKE(request->pattern,
			  utf8_clean_within(note->text, strlen(note->text), LONGEST_NAME / 2)));
	} else if (note->type == NOTE_ROUTE_PREFIX) {
		AUTO_FREE char *both =
			must_format("%s%s", request->prefix ? request->prefix : "", note->text);

		free(TAKE(request->prefix,
			  utf8_clean_within(both, strlen(both), LONGEST_NAME / 4)));
	} else if (note->type == NOTE_STATUS) {
		request->record.status = strtoul(note->text, NULL, 10) % 1000;
	} else if (note->type == NOTE_FAILURE) {
		request->record.failed = true;
	} else if (!request->record.end) {
		note_last_task(note, request);
		request->record.end = note->time;
	}
}

static bool passes_filter(struct process_requests *state, struct open_request *request)
{
	const struct filter_builder *filter = state->decoder->options.filter;

	if (!filter->names_a_request)
		return true;
	request_output_name(state, request);
	return filter_passes_request(filter, request->record.name, request->record.route);
}

static void decide(struct process_requests *state, struct open_request *request, u64 time)
{
	const struct request_record *record = &request->record;
	u64 slow = state->decoder->options.settings.slow;

	if (TAKE(request->decided, true))
		return;

	bool keeps = record->target && time - MIN(time, record->start) >= slow &&
		     passes_filter(state, request);

	request->kept =
		request_filter_decide(state->decoder->request_filter, record->span, keeps) &&
		record->target;
}

static void end_request(struct process_requests *state, struct open_request *request, u64 time,
			bool cut)
{
	struct request_record *record = &request->record;

	if (request->done)
		return;
	request->done = time;
	record->cut = cut && !record->end;
	record->end = MAX(record->end ? record->end : time, record->start + 1);
	if (record->target)
		decide(state, request, record->end);
}

static void take_done(const struct decoded_note *note)
{
	struct open_request *request = find_or_add(note);

	if (!request)
		return;
	note_last_task(note, request);
	end_request(requests_of(note), request, note->time, false);
}

static void take_serving(const struct decoded_note *note)
{
	const struct open_request *request = find_or_add(note);
	struct thread_requests *own = thread_time_of(note->thread);
	struct aux_event aux = { AUX_INSTANT, CATEGORY_SERVING };
	u64 span = request ? request->record.span : 0;
	u32 key = 0;

	if (note->length == sizeof(key))
		memcpy(&key, note->bytes, sizeof(key));
	thread_time_switch(note->thread, note->number, key, note->time);
	if (TAKE(own->shown, span) == span)
		return;
	aux.symbol = note->decoder->serving_marks[!!span];
	if (span) {
		arguments_add_span(&aux.arguments, span);
		arguments_add_flow(&aux.arguments, span);
	}
	notes_draw(note, aux);
}

static void take_too_many(const struct decoded_note *note)
{
	note->decoder->outcome->lost_requests++;
}

static void finish_request(struct process_requests *state, struct open_request *request)
{
	decide(state, request, request->record.end);
	if (request->record.target) {
		request->record.end = MAX(request->record.end, request->record.start + 1);
		causes_finish(state, request);
		if (request->kept)
			request_output_whole(state, request);
		else
			request_output_name(state, request);
		request_output_count(state, request);
		CALL_KINDS(state->decoder, end_request, state->decoder, state->process, request->id,
			   request->record.route);
	}
	request_filter_close(state->decoder->request_filter, request->record.span);
	HASH_DEL(state->open, request);
	while (request->operations)
		operations_free(state, request->operations);
	causes_clear(request);
	wakeups_clear(request);
	request_clear(&request->record);
	free(request->prefix);
	free(request->pattern);
	free(request);
}

/* All of its events until `time` have come. */
static void review(struct process_requests *state, struct open_request *request, u64 time)
{
	const struct request_record *record = &request->record;
	u64 slow = state->decoder->options.settings.slow, age = time - MIN(time, record->start);

	if (record->target ? request->done && request->done <= time : request->noticed < time) {
		finish_request(state, request);
		return;
	}
	if (!record->target || record->end)
		return;
	/* One that is held up before it is routed may yet get a route that passes. */
	if (!request->decided && age >= MAX(slow, ROUTING_NS) &&
	    (request->pattern || record->status || passes_filter(state, request)))
		decide(state, request, time);

	if (request->intervals.count + request->samples.count > MOST_UNSUMMED) {
		causes_account(state, request, time);
		wakeups_forget(request, time);
	}
	if (request->kept && !request->lane && age >= slow + GRACE_NS)
		request_output_running(state, request, time);
}

static void settle(struct process *process, u64 time)
{
	struct process_requests *state = process->requests;
	struct open_request *request, *next;

	if (state)
		time = MAX(time,
			   state->decoder->settled - MIN(state->decoder->settled, LONGEST_LAG_NS));
	for (struct thread *thread = process->threads; thread; thread = thread->next) {
		if (thread->requests)
			thread_time_advance(thread, time, false);
	}
	if (!state)
		return;
	HASH_ITER(hh, state->open, request, next)
		review(state, request, time);
	if (state->collections.count > 2 * KEPT_COLLECTIONS)
		memcpy(state->collections.entries,
		       state->collections.entries +
			       TAKE(state->collections.count, KEPT_COLLECTIONS) - KEPT_COLLECTIONS,
		       KEPT_COLLECTIONS * sizeof(struct interval));
	request_output_settle(state, time);
}

/* The ends of its requests may be among what was lost. */
static void lose_events(struct thread *thread, u64 time)
{
	struct process_requests *state = thread->process->requests;

	if (!state)
		return;
	thread_time_switch(thread, SERVING_NOTHING, 0, time);
	thread->requests->shown = 0;
	for (struct open_request *request = state->open; request; request = request->hh.next) {
		if (request->tid != thread->info.tid || request->done)
			continue;
		end_request(state, request, time, true);
		state->decoder->outcome->lost_requests += request->record.cut;
	}
}

static void reset(struct process *process, u64 time)
{
	struct process_requests *state = process->requests;

	for (struct thread *thread = process->threads; state && thread; thread = thread->next)
		thread_time_switch(thread, SERVING_NOTHING, 0, time);
	while (state && state->open) {
		end_request(state, state->open, time, true);
		finish_request(state, state->open);
	}
}

static void close_process(struct decoder *decoder, struct process *process)
{
	struct process_requests *state = TAKE_POINTER(process->requests);

	if (!state)
		return;
	request_output_close(state, decoder->settled);
	free(state->collections.entries);
	free(state);
}

const struct event_decoder requests_decoder = {
	.records[RECORD_PEER].plain = thread_time_take_peer,
	.notes = {
		[NOTE_REQUEST] = { take_request, KIND_REQUESTS },
		[NOTE_ROUTE] = { take_detail },
		[NOTE_ROUTE_PREFIX] = { take_detail },
		[NOTE_STATUS] = { take_detail },
		[NOTE_FAILURE] = { take_detail },
		[NOTE_RESPONDED] = { take_detail },
		[NOTE_REQUEST_DONE] = { take_done },
		[NOTE_SERVING] = { take_serving },
		[NOTE_TOO_MANY] = { take_too_many },
		[NOTE_RESUMED] = { thread_time_take_resumed },
		[NOTE_OPERATION] = { operations_begin },
		[NOTE_OPERATION_DETAIL] = { operations_describe },
		[NOTE_FETCH] = { operations_fetch },
		[NOTE_OPERATION_DONE] = { operations_end },
	},
	.settle = settle,
	.lose_events = lose_events,
	.end_thread = thread_time_end,
	.reset = reset,
	.close = close_process,
};
