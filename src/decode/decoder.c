#include "decode/internal.h"
#include "requests/join_sink.h"
#include "requests/request_filter.h"
#include "requests/routes.h"
#include "trace/duration_filter.h"

/* The longest from exec until the helper has found the Python in a process. */
#define ATTACH_NS (NS_PER_S / 2)

static void take_gap(struct decoder *decoder, struct thread *thread, const struct record *record)
{
	batches_take_gap(decoder, thread, &((const struct gap_record *)record)->gap);
}

static void take_ready(struct decoder *decoder, const struct record *record)
{
	decoder->ready = true;
}

/* A note that was sent outside a batch. */
static void take_note(struct decoder *decoder, struct process *process, const struct record *record)
{
	if (process_was_handed_to_samples(process))
		return;

	const struct whole_note *note = &((const struct note_record *)record)->note;
	struct thread *thread = lifecycle_aux_thread(decoder, record);

	if (thread) {
		notes_dispatch((struct decoded_note){ decoder, thread, record->time, note->number,
						      note->note, note->text, note->length });
	} else if (note->note == NOTE_THREAD_NAME) { /* it comes before the thread's first call */
		AUTO_FREE char *name = utf8_clean(note->text, note->length);

		thread_set_python_name(process, note->number, name);
	}
}

static void take_thread_name(const struct decoded_note *note)
{
	thread_set_python_name(note->thread->process, note->number, note->text);
}

static void take_attach_report(struct decoder *decoder, struct process *process,
			       const struct record *record)
{
	bool hands_over = ((const struct attach_report_record *)record)->hands_over;

	(hands_over ? hand_over_take_report : attach_reports_take)(decoder, process, record);
}

static void take_heartbeat(struct decoder *decoder, struct process *process,
			   const struct record *record)
{
	hand_over_charge(decoder, process, record);
	overhead_limit_heartbeat(decoder, process, record);
}

/* What every capture needs, whichever kinds of event it has. */
static const struct event_decoder common = {
	.records = {
		[RECORD_BATCH].thread = batches_take,
		[RECORD_GAP].thread = take_gap,
		[RECORD_FUNCTION].process = functions_take,
		[RECORD_NOTE].known_process = take_note,
		[RECORD_THREAD].plain = lifecycle_take_thread,
		[RECORD_THREAD_EXIT].plain = lifecycle_take_thread,
		[RECORD_FORK].plain = lifecycle_take_fork,
		[RECORD_EXEC].process = lifecycle_take_exec,
		[RECORD_EXIT].process = lifecycle_take_exit,
		[RECORD_ATTACH_REPORT].process = take_attach_report,
		[RECORD_TROUBLE].process = attach_reports_trouble,
		[RECORD_AWAIT].process = attach_reports_entry,
		[RECORD_READY].plain = take_ready,
		[RECORD_SIGNAL].plain = windows_take_signal,
		[RECORD_SWITCH].thread = windows_take_switch,
		[RECORD_ASLEEP].known_process = windows_take_asleep,
		[RECORD_AWAKE].known_process = windows_take_awake,
		[RECORD_HOOKED].known_process = hand_over_take_hooked,
		[RECORD_HEARTBEAT].known_process = take_heartbeat,
		[RECORD_MUTED].known_process = overhead_limit_muted,
	},
	.notes[NOTE_THREAD_NAME] = { take_thread_name },
};

static void add_handlers(struct event_decoder *all, const struct event_decoder *kind)
{
	for (size_t i = 0; i < ARRAY_SIZE(kind->records); i++) {
		if (memcmp(&kind->records[i], &(struct record_handler){ 0 },
			   sizeof(*kind->records)) != 0)
			all->records[i] = kind->records[i];
	}
	for (size_t i = 0; i < ARRAY_SIZE(kind->notes); i++) {
		if (kind->notes[i].take)
			all->notes[i] = kind->notes[i];
	}
	if (kind->c_call)
		all->c_call = kind->c_call;
}

static void add_request_stages(struct decoder *decoder)
{
	const struct decoder_options *options = &decoder->options;
	struct request_filter_options keeping = { !options->settings.slow &&
							  !options->filter->names_a_request,
						  .bytes = options->settings.request_bytes };

	decoder->sink = decoder->request_filter = request_filter_new(decoder->sink, &keeping);
	decoder->join_sink = join_sink_new(options->sink);
	decoder->serving_marks[false] =
		symbols_label(decoder->symbols, CATEGORY_SERVING, MARK_SERVED);
	decoder->serving_marks[true] =
		symbols_label(decoder->symbols, CATEGORY_SERVING, MARK_SERVING);
}

static void flush_request_stages(struct decoder *decoder)
{
	if (!decoder->request_filter)
		return;
	request_filter_drain(decoder->request_filter);
	decoder->outcome->crowded_requests = request_filter_overflows(decoder->request_filter);
	decoder->join_sink->flush(decoder->join_sink);
}

struct decoder *decoder_new(const struct decoder_options *options)
{
	static const struct symbol unnamed = { .file = "", .name = "<name lost>", .module = "?" };
	const struct filter *filter = &options->filter->filter;
	const struct pids *named = &options->named;
	struct decoder *decoder = must_allocate(sizeof(*decoder));

	*decoder = (struct decoder){
		*options,
		options->host,
		filter,
		options->symbols,
		options->sink,
		.outcome = options->outcome,
		.handlers = memcpy(must_allocate(sizeof(common)), &common, sizeof(common)),
		.recording = !options->settings.start_stopped,
		.aux_rules = { filter->min_duration,
			       MAX(filter->min_duration, options->settings.min_wait),
			       filter->kinds[RULE_WITHIN], !(filter->events & KIND_PYTHON) },
		.unnamed = symbols_intern(options->symbols, &unnamed)
	};
	if (filter->min_duration)
		decoder->sink = decoder->duration_filter =
			duration_filter_new(options->sink, filter->min_duration, true);
	if (filter->events & KIND_REQUESTS)
		add_request_stages(decoder);
	for (size_t i = 0; options->kinds[i]; i++)
		add_handlers(decoder->handlers, options->kinds[i]);
	decoder->outcome->ever_recorded = decoder->recording;
	for (size_t i = 0; i < named->count; i++)
		process_add(decoder, named->entries[i], "", decoder->host->now())->named = true;
	return decoder;
}

void decoder_free(struct decoder *decoder)
{
	CALL_KINDS(decoder, destroy, decoder);
	sink_destroy(&decoder->request_filter);
	sink_destroy(&decoder->duration_filter);
	sink_destroy(&decoder->join_sink);
	routes_clear(&decoder->routes);
	routes_clear(&decoder->unrouted);
	excerpts_clear(&decoder->excerpts);
	free(decoder->shared_functions.entries);
	free(decoder->handlers);
	free(decoder);
}

void decoder_take(struct decoder *decoder, const struct record *record, size_t size)
{
	const struct record_handler *handler = &decoder->handlers->records[record->type];
	struct process *process =
		handler->known_process ? process_find(decoder, record->pid) : NULL;

	decoder->record_size = size;
	decoder->settled = MAX(decoder->settled, record->time);
	if (handler->thread)
		handler->thread(decoder, lifecycle_thread(decoder, record, ""), record);
	else if (handler->process)
		handler->process(decoder, lifecycle_process(decoder, record), record);
	else if (process)
		handler->known_process(decoder, process, record);
	else if (handler->plain)
		handler->plain(decoder, record);
}

void decoder_drained(struct decoder *decoder, u64 time)
{
	decoder->settled = MAX(decoder->settled, time);
}

/* Returns the time up to which we have all the thread's events. */
static u64 settle_thread(struct decoder *decoder, struct thread *thread, u64 time)
{
	thread_check_waits(decoder, thread);
	if (!batches_take_unsent(decoder, thread, time, false))
		return thread->slices.time;
	steps_cut_moved(thread);
	pending_calls_draw(decoder, thread, time);
	if (initial_stacks_is_drawn(decoder, thread, time))
		slice_builder_settle(&thread->slices, time, decoder->filter->min_duration);
	return time;
}

void decoder_settle(struct decoder *decoder)
{
	u64 time = decoder->settled;

	unhooked_check(decoder);
	CALL_KINDS(decoder, poll, decoder);
	for (struct process *process = decoder->processes; process; process = process->hh.next) {
		u64 all = time;

		for (struct thread *thread = process->threads; thread; thread = thread->next) {
			u64 own = settle_thread(decoder, thread, time);

			all = MIN(all, own);
		}
		if (all == time)
			suspended_calls_clear(&process->joined);
		CALL_KINDS(decoder, settle, process, all);
		process_tracks_settle(process, time);
		overhead_limit_review(decoder, process, time);
	}
	flush_request_stages(decoder);
	decoder->is_dumping = false;
}

void decoder_prepare_dump(struct decoder *decoder)
{
	decoder->is_dumping = true;
}

u64 decoder_sample(struct decoder *decoder)
{
	u64 next = ~0ULL;

	CALL_KINDS(decoder, sample, decoder, &next);
	return next;
}

/* A living thread may be in a gap that it hasn't been able to report. */
static void take_open_gap(struct decoder *decoder, const struct thread_state *state)
{
	struct record record = { state->gap.time, state->pid, state->tid };

	if (state->gap.time)
		batches_take_gap(decoder, lifecycle_thread(decoder, &record, ""), &state->gap);
}

static void list_if_running(struct decoder *decoder, const struct process *process)
{
	struct outcome *outcome = decoder->outcome;

	if (!decoder->options.launched ||
	    !decoder->host->is_followed(decoder->host, process->pid, ANY_PROGRAM))
		return;
	GROW(outcome->running, outcome->running_capacity, outcome->running_count + 1);
	outcome->running[outcome->running_count++] =
		(struct running_process){ process->pid, must_copy(process->info->name) };
}

void decoder_finish(struct decoder *decoder, struct counters counters)
{
	u64 time = decoder->settled = decoder->host->now();

	CALL_KINDS(decoder, poll, decoder);
	decoder->host->visit_threads(decoder->host, take_open_gap, decoder);
	for (struct thread *thread; (thread = decoder->threads);) {
		initial_stacks_hand_over(decoder, thread, time);

		/* A busy thread's recording ends with the last of its events that we have. */
		bool up_to_date = batches_take_unsent(decoder, thread, time, false);

		steps_cut_moved(thread);
		if (up_to_date)
			pending_calls_draw(decoder, thread, time);
		thread_remove(decoder, thread, up_to_date ? time : thread->slices.time);
	}
	for (struct process *process; (process = decoder->processes);) {
		list_if_running(decoder, process);
		lifecycle_take_exit(decoder, process, &(struct record){ time });
	}
	flush_request_stages(decoder);
	sink_destroy(&(struct sink *){ TAKE_POINTER(decoder->join_sink) }); /* it closes tracks */
	counters.lost_calls -= decoder->saved_calls;
	counters.lost_returns -= decoder->saved_returns;
	counters.lost_records += decoder->outcome->kernel.lost_records;
	decoder->outcome->kernel = counters;
}

struct decoder_status decoder_status(const struct decoder *decoder)
{
	return (struct decoder_status){ decoder->settled, decoder->signalled, decoder->ready,
					decoder->recording, decoder->processes };
}

u32 decoder_count_traced(const struct decoder *decoder)
{
	u32 count = 0;

	for (struct process *process = decoder->processes; process; process = process->hh.next)
		count += !!process->python.source;
	return count;
}

bool decoder_has_targets(const struct decoder *decoder)
{
	struct decoder_host *host = decoder->host;

	for (struct process *process = decoder->processes; process; process = process->hh.next) {
		bool expected = process->named || host->now() - process->execed < ATTACH_NS;

		if ((process->python.version ? process->python.source : expected) &&
		    host->is_followed(host, process->pid, ANY_PROGRAM))
			return true;
	}
	return false;
}

bool decoder_is_waking(const struct decoder *decoder)
{
	const struct process *process = decoder->processes;

	while (process && process->window.gap != GAP_WAKING)
		process = process->hh.next;
	return process;
}
