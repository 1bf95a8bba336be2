#include <utlist.h>

#include "decode/internal.h"

#define MAX_EARLY_NAMES 4096

struct early_name {
	u32 own_tid;
	char *name;
	UT_hash_handle hh;
};

static void drop_early_name(struct process *process, struct early_name *early)
{
	HASH_DEL(process->early_names, early);
	free(early->name);
	free(early);
}

struct process *process_find(struct decoder *decoder, u32 pid)
{
	struct process *process;

	HASH_FIND(hh, decoder->processes, &pid, sizeof(pid), process);
	return process;
}

struct thread *thread_find(struct decoder *decoder, u32 tid)
{
	if (!decoder->latest_thread || decoder->latest_thread->info.tid != tid)
		HASH_FIND(hh, decoder->threads, &tid, sizeof(tid), decoder->latest_thread);
	return decoder->latest_thread;
}

/* Returns whether the name changed. */
static bool set_name(const char **name, const char *bytes)
{
	AUTO_FREE char *old = (char *)*name;

	*name = utf8_clean(bytes, strlen(bytes));
	return !old || strcmp(old, *name) != 0;
}

void process_set_source(struct decoder *decoder, struct process *process, enum source source)
{
	/* A process whose fork record was lost sends events from a source that we don't know. */
	static const struct source_traits unknown = { .cost = { 80, 40 } };

	process->python.source = source;
	process->source = source ? decoder->options.source_traits(source) : &unknown;
	process->functions = process->source->shared_function_ids ? &decoder->shared_functions :
								    &process->own_functions;
}

struct process *process_add(struct decoder *decoder, u32 pid, const char *name, u64 time)
{
	struct process *process = must_allocate(sizeof(*process));

	*process = (struct process){
		.pid = pid,
		.info = process_info_new(++decoder->serials, pid),
		.started = time,
		.since = time,
		.tracks_hidden = !decoder->recording,
		.window = { decoder->recording, .gap = decoder->recording ? GAP_NONE : GAP_STOPPED,
			    .changed = time },
		.buffers = -1,
	};
	set_name(&process->info->name, name);
	process_set_source(decoder, process, SOURCE_NONE);
	HASH_ADD(hh, decoder->processes, pid, sizeof(pid), process);
	return process;
}

bool process_is_current(const struct decoder *decoder, const struct process *process)
{
	return decoder->host->is_followed(decoder->host, process->pid,
					  MAX(process->execed, process->started));
}

bool process_descends_from(struct decoder *decoder, const struct process *process,
			   const struct process *ancestor)
{
	/* A pid that is used again could make a cycle. */
	for (u32 left = HASH_COUNT(decoder->processes); process && process != ancestor && left;
	     left--)
		process = process_find(decoder, process->role.parent);
	return process == ancestor;
}

static struct function_table copy_table(struct decoder *decoder, struct function_table table)
{
	size_t size = table.capacity * sizeof(*table.entries);

	if (!size || decoder->function_entries + table.capacity > MAX_FUNCTION_ENTRIES)
		return (struct function_table){ .received = table.received };
	decoder->function_entries += table.capacity;
	table.entries = memcpy(must_allocate(size), table.entries, size);
	return table;
}

void process_inherit(struct decoder *decoder, struct process *child, const struct process *parent)
{
	set_name(&child->info->name, parent->info->name);
	process_info_set_labels(child->info, parent->info->labels);
	process_info_set_role(child->info, NULL);
	child->role = (struct role){ parent->role.rank, parent->pid };
	child->python = parent->python;
	child->python.stayed = NULL;
	process_set_source(decoder, child, parent->python.source);
	child->own_functions = copy_table(decoder, parent->own_functions);
	child->window.open = parent->window.open;
	child->window.disabled = parent->window.disabled;
	child->limit =
		(struct overhead_limit){ parent->limit.asleep, .orders = parent->limit.orders };
	child->limit.orders.sleep = 0;
	child->limit.muted = child->limit.orders.muted_count = parent->limit.muted;
	child->midway = parent->midway;
	child->runtime = parent->runtime;
	child->layout = parent->layout;
	child->hooked = parent->hooked;
}

void process_describe(struct decoder *decoder, struct process *process)
{
	for (struct thread *thread = process->threads; thread; thread = thread->next)
		decoder->sink->describe_track(decoder->sink, thread->slices.track, &thread->info);
}

void process_set_name(struct decoder *decoder, struct process *process, const char *name)
{
	if (set_name(&process->info->name, name))
		process_describe(decoder, process);
}

void process_list_in_outcome(struct decoder *decoder, struct process *process)
{
	struct outcome *outcome = decoder->outcome;
	struct python_process *python = &process->python;

	if (outcome->python_count == MAX_LISTED_PYTHONS)
		outcome->by_kind = outcome->list_is_full = true;
	for (size_t i = 0; outcome->by_kind && i < outcome->python_count; i++) {
		if (outcome_alike(python, &outcome->pythons[i])) {
			*python = outcome->pythons[i];
			process->listed = i + 1;
			return;
		}
	}
	python->pid = process->pid;
	python->version = must_copy(python->version);
	python->executable = must_copy(python->executable);
	python->reason = python->reason ? must_copy(python->reason) : NULL;
	python->stayed = python->stayed ? must_copy(python->stayed) : NULL;
	GROW(outcome->pythons, outcome->python_capacity, outcome->python_count + 1);
	outcome->pythons[outcome->python_count++] = *python;
	process->listed = outcome->python_count;
}

void process_forget_program(struct decoder *decoder, struct process *process)
{
	while (process->early_names)
		drop_early_name(process, process->early_names);
	suspended_calls_clear(&process->joined);
	free(process->own_functions.entries);
	decoder->function_entries -= process->own_functions.capacity;
	process->limit = (struct overhead_limit){ 0 };
	process->native_cost = (struct native_cost){ 0 };
	decoder->host->close(&process->buffers);
	process->own_functions = (struct function_table){ 0 };
	process->python = (struct python_process){ 0 };
	process_set_source(decoder, process, SOURCE_NONE);
	process->listed = process->runtime = process->hooked = process->troubles = 0;
	process->recheck = RECHECK_NONE;
	process->stack_grew = process->midway = process->tried_buffers = false;
}

void process_remove(struct decoder *decoder, struct process *process)
{
	process_forget_program(decoder, process);
	HASH_DEL(decoder->processes, process);
	process_info_release(process->info);
	free(process);
}

static bool lacks_waits(const struct decoder *decoder, const struct process *process)
{
	return !(decoder->filter->events & KIND_IDLE) || !process_wants(process, KIND_IDLE) ||
	       decoder->outcome->no_scheduler;
}

struct thread *thread_add(struct decoder *decoder, struct process *process, u32 tid,
			  const char *name)
{
	struct thread *thread = must_allocate(sizeof(*thread));
	struct sink *sink = decoder->sink;
	AUTO_FREE char *comm = name ? NULL : decoder->host->thread_name((pid_t)tid);

	if (!process->listed && process->python.version)
		process_list_in_outcome(decoder, process);
	process->had_thread = true;
	thread->info = (struct track_info){ process->info, tid,
					    .lacks_waits = lacks_waits(decoder, process) };
	set_name(&thread->info.name, name ? name : comm);
	thread->process = process;
	thread->slices.sink = sink;
	thread->slices.rules = &decoder->aux_rules;
	thread->slices.track = sink->open_track(sink, &thread->info);
	thread->slices.time = process->started;
	thread->slices.hidden = process->window.gap;
	thread->slices.last_edge =
		process->window.changed > process->started ? process->window.changed : 0;
	HASH_ADD(hh, decoder->threads, info.tid, sizeof(tid), thread);
	DL_APPEND(process->threads, thread);
	return thread;
}

void thread_set_name(struct thread *thread, const char *name)
{
	struct sink *sink = thread->slices.sink;

	if (set_name(&thread->info.name, name))
		sink->describe_track(sink, thread->slices.track, &thread->info);
}

struct thread *thread_find_own(const struct process *process, u32 own_tid)
{
	struct thread *thread = process->threads;

	while (thread && thread->own_tid != own_tid)
		thread = thread->next;
	return thread;
}

void thread_set_own_tid(struct thread *thread, u32 own_tid)
{
	struct early_name *early;

	thread->own_tid = own_tid;
	HASH_FIND(hh, thread->process->early_names, &own_tid, sizeof(own_tid), early);
	if (!early)
		return;
	thread->has_python_name = true;
	thread_set_name(thread, early->name);
	drop_early_name(thread->process, early);
}

void thread_set_python_name(struct process *process, u32 own_tid, const char *name)
{
	struct thread *thread = thread_find_own(process, own_tid);
	struct early_name *early;

	HASH_FIND(hh, process->early_names, &own_tid, sizeof(own_tid), early);
	if (early)
		drop_early_name(process, early);
	/* The oldest name belongs to a thread that never made a recorded call. */
	if (HASH_COUNT(process->early_names) >= MAX_EARLY_NAMES)
		drop_early_name(process, process->early_names);
	early = must_allocate(sizeof(*early));
	*early = (struct early_name){ own_tid, must_copy(name) };
	HASH_ADD(hh, process->early_names, own_tid, sizeof(own_tid), early);
	if (thread)
		thread_set_own_tid(thread, own_tid);
}

void thread_check_waits(struct decoder *decoder, struct thread *thread)
{
	if (lacks_waits(decoder, thread->process) && !TAKE(thread->info.lacks_waits, true))
		decoder->sink->describe_track(decoder->sink, thread->slices.track, &thread->info);
}

void thread_remove(struct decoder *decoder, struct thread *thread, u64 time)
{
	thread_check_waits(decoder, thread);
	CALL_KINDS(decoder, end_thread, thread, time);
	slice_builder_close(&thread->slices, time);
	decoder->outcome->too_deep += thread->slices.too_deep;

	HASH_DEL(decoder->threads, thread);
	DL_DELETE(thread->process->threads, thread);
	decoder->latest_thread = NULL;
	free(thread->outside.snapshot.symbols);
	free(thread->payload.words);
	free(thread->sampled.frames);
	arguments_clear(&thread->holder.arguments);
	free((char *)thread->info.name);
	free(thread);
}

static void note_wait(struct decoder *decoder, const struct thread_state *state)
{
	struct thread *thread = thread_find(decoder, state->tid);

	if (thread && state->wait.start <= decoder->settled)
		thread->waits_since = state->wait.start;
}

void threads_find_waits(struct decoder *decoder)
{
	for (struct thread *thread = decoder->threads; thread; thread = thread->hh.next)
		thread->waits_since = 0;
	decoder->host->visit_threads(decoder->host, note_wait, decoder);
}
