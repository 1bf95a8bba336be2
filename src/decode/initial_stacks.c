/*
 * Calls open at attach come from the thread's own frame walk at its first event, which is exact.
 * But it may never have an event, so we also take a snapshot of each stack from outside. That is
 * drawn once we know that no event came before it, and the thread's own list later corrects it.
 *
 * The bridge starts at the process's next call, so returns before that one go unreported. Until
 * then we take new snapshots, to end those calls at about the right time. With the frame evaluation
 * hook that goes on until the thread itself has made a call, and then unhooked.c takes over.
 */
#include "decode/internal.h"

/* The ring isn't drained during a scan. A thread that we don't get to lists its own calls later. */
#define LONGEST_SCAN_NS (NS_PER_S / 2)

/* One pass over a process's stacks. */
struct scan {
	struct decoder *decoder;
	struct decoder_host *host;
	struct process *process;
	struct reader reader;
	u64 deadline;
	/* Code objects die and their addresses are reused, so this lasts for one scan only. */
	struct known_code {
		u64 address;
		const struct symbol *symbol; /* NULL if it isn't drawn */
		u32 roles;
		UT_hash_handle hh;
	} * codes;
};

void initial_stacks_end_unconfirmed(struct thread *thread, u64 time)
{
	slice_builder_unwind(&thread->slices, TAKE(thread->unconfirmed, 0), time,
			     thread->unconfirmed_cut);
}

bool initial_stacks_confirm(struct thread *thread, const struct symbol *symbol, u64 time)
{
	u32 depth = thread->slices.depth - thread->unconfirmed + 1;
	const struct stacked *call = slice_builder_call(&thread->slices, depth);
	bool same = thread->unconfirmed &&
		    (depth > SLICE_BUILDER_MAX_DEPTH || (call && call->symbol == symbol));

	if (same)
		thread->unconfirmed--;
	else
		initial_stacks_end_unconfirmed(thread, time);
	return same;
}

static void expect_list(struct thread *thread, enum cut unconfirmed_cut)
{
	thread->unconfirmed = thread->slices.depth;
	thread->unconfirmed_cut = unconfirmed_cut;
}

static bool is_long(const struct decoder *decoder, const struct thread *thread, u64 time)
{
	return time >= thread->process->since + decoder->filter->min_duration;
}

void initial_stacks_draw(struct decoder *decoder, struct thread *thread, u64 time)
{
	const struct calls *snapshot = &thread->outside.snapshot;
	u64 taken_at = is_long(decoder, thread, time) ? TAKE(thread->outside.snapshot_time, 0) : 0;

	if (!taken_at)
		return;
	expect_list(thread, CUT_NONE);
	for (size_t i = 0; i < snapshot->count; i++) {
		if (!initial_stacks_confirm(thread, snapshot->symbols[i], taken_at))
			slice_builder_enter(&thread->slices, thread->process->since,
					    snapshot->symbols[i], CUT_START);
	}
	initial_stacks_end_unconfirmed(thread, taken_at);
	thread->outside.drawn_time = taken_at;
}

static bool reports_returns_since(const struct process *process, u64 time)
{
	if (!process->source->starts_late)
		return time >= process->since;
	return process->hooked && time > process->hooked && !process_uses_frame_hook(process);
}

/*
 * A list leaves out the call that its thread is entering. If a snapshot has one more, and no return
 * since can have gone unreported, it is that call, and its entry will confirm it. With a duration,
 * though, that entry may never be sent.
 */
void initial_stacks_end_list(const struct decoder *decoder, struct thread *thread, u64 time)
{
	if (!reports_returns_since(thread->process, TAKE(thread->outside.drawn_time, 0)) ||
	    thread->unconfirmed != 1 || decoder->filter->min_duration)
		initial_stacks_end_unconfirmed(thread, time);
}

/* A snapshot from after `time` is dropped: it may hold the call whose entry is about to come. */
void initial_stacks_hand_over(struct decoder *decoder, struct thread *thread, u64 time)
{
	struct outside_view *outside = &thread->outside;

	if (TAKE(outside->has_events, true) || !outside->state)
		return;
	if (outside->snapshot_time <= time)
		initial_stacks_draw(decoder, thread, time);
	outside->snapshot_time = outside->snapshot.count = 0;
	expect_list(thread, CUT_NONE);
}

bool initial_stacks_is_drawn(const struct decoder *decoder, const struct thread *thread, u64 time)
{
	return thread->outside.snapshot_time ? !is_long(decoder, thread, time) : !thread->stale;
}

void initial_stacks_forget(struct thread *thread, u64 time)
{
	slice_builder_cut(&thread->slices, time);
	free(thread->outside.snapshot.symbols);
	thread->outside = (struct outside_view){ 0 };
	thread->unconfirmed = thread->stale = 0;
}

void initial_stacks_expect_list(struct thread *thread)
{
	thread->outside.has_events = false;
	expect_list(thread, CUT_NONE);
}

void initial_stacks_restart(struct decoder *decoder, struct thread *thread)
{
	if (thread->stale)
		initial_stacks_forget(thread, thread->process->limit.fell_asleep);
	thread->outside.ended = (struct ended_early){ 0 };
	if (thread->outside.has_events && thread->stream.id) {
		expect_list(thread, CUT_END);
		slice_builder_cut_all_suspended(&thread->slices, thread->slices.time);
	}
	initial_stacks_hand_over(decoder, thread, thread->process->hooked);
}

static struct scan scan_begin(struct decoder *decoder, struct process *process)
{
	struct decoder_host *host = decoder->host;
	struct reader reader = { &process->layout, host->open_memory((pid_t)process->pid, false) };

	return (struct scan){ decoder, host, process, reader, host->now() + LONGEST_SCAN_NS };
}

static void scan_end(struct scan *scan)
{
	struct known_code *known = scan->codes;

	HASH_CLEAR(hh, scan->codes);
	while (known)
		free(TAKE(known, known->hh.next));
	scan->host->close(&scan->reader.memory);
}

/* The first interpreter, or with `index` 1 the main one. 0 after an exit or an exec. */
static u64 read_interpreter(const struct scan *scan, u32 index)
{
	u64 first = scan->process->runtime + scan->process->layout.runtime_interpreters;

	return scan->host->read_word(scan->reader, first + index * sizeof(u64));
}

static struct known_code describe(struct scan *scan, const struct stack_frame *frame)
{
	struct decoder *decoder = scan->decoder;
	struct known_code known = { frame->code };
	struct function function = { 0 };
	const struct text *texts = function.texts;

	if (!scan->host->describe(scan->reader, frame, &function))
		return known;
	known.roles = filter_judge(decoder->filter, &function);
	decoder->outcome->matched_rules |= function.matches;
	if (!(known.roles & ROLE_SHOWN)) {
		/* The snapshot must have the same levels as the thread's own list. */
		if (scan->process->source->lists_hidden_calls &&
		    !filter_is_selective(decoder->filter))
			known.roles = ROLE_SHOWN;
		return known;
	}

	const u8 *bytes[] = { texts[0].bytes, texts[1].bytes, texts[2].bytes };
	u32 lengths[] = { texts[0].length, texts[1].length, texts[2].length };
	struct symbol wanted = { 0, function.line, function.origin, .matches = function.matches,
				 .qualified = function.qualified };

	known.symbol = functions_intern(decoder, wanted, bytes, lengths);
	if (known.symbol)
		functions_embed_source(decoder, scan->process, known.symbol, NULL);
	else
		known.symbol = decoder->unnamed;
	return known;
}

static const struct known_code *code_of(struct scan *scan, const struct stack_frame *frame)
{
	struct known_code *known;

	HASH_FIND(hh, scan->codes, &frame->code, sizeof(frame->code), known);
	if (!known) {
		known = must_allocate(sizeof(*known));
		*known = describe(scan, frame);
		HASH_ADD(hh, scan->codes, address, sizeof(known->address), known);
	}
	return known;
}

/* Reads the calls that the thread itself would report, once they are long enough. */
static bool read_calls(struct scan *scan, u64 state, struct outside_view *view)
{
	const struct filter *filter = scan->decoder->filter;
	struct call_filter_rules rules = { 0, filter->kinds[RULE_WITHIN] };
	struct call_filter call_filter = { 0 };
	struct stack stack = { 0 };
	struct calls calls = { 0 };
	bool read = scan->host->read_stack(scan->reader, state, scan->deadline, &stack);

	for (size_t i = read ? stack.count : 0; i--;) {
		const struct known_code *known = code_of(scan, &stack.frames[i]);
		const struct symbol *symbol = known->symbol;

		call_filter_enter(&call_filter, rules, known->roles, 0, 0);
		if (call_filter.depth == calls.count)
			continue;
		if (symbol && rules.within && !call_filter.scope.inside_at)
			symbol = symbols_caller(scan->decoder->symbols, symbol);
		GROW(calls.symbols, calls.capacity, calls.count + 1);
		calls.symbols[calls.count++] = symbol;
	}
	calls.count = MIN(call_filter_ready(&call_filter, rules, 0), filter->max_depth);
	if (!calls.count)
		free(TAKE_POINTER(calls.symbols));
	free(stack.frames);
	*view = (struct outside_view){ false,	    state, stack.top,
				       stack.count, calls, scan->host->now() };
	return read;
}

static void take_snapshot(struct scan *scan, const struct python_thread *found)
{
	struct process *process = scan->process;
	struct thread *thread = thread_find(scan->decoder, found->tid);
	struct outside_view view;

	if (thread && (thread->outside.has_events || thread->stale || thread->process != process))
		return;
	if (!read_calls(scan, found->state, &view) || (!thread && !view.snapshot.count))
		return;
	if (!thread)
		thread = thread_add(scan->decoder, process, found->tid, NULL);
	process->stack_grew |= thread->outside.state && view.frames > thread->outside.frames;
	free(thread->outside.snapshot.symbols);
	thread->outside = view;
}

/* Returns whether any thread has moved. Each counts as out of Python until it is found again. */
static bool clear_moved_threads(const struct scan *scan)
{
	bool any = false;

	for (struct thread *thread = scan->process->threads; thread; thread = thread->next) {
		struct outside_view *outside = &thread->outside;

		if (!outside->has_events && outside->top &&
		    scan->host->top_frame(scan->reader, outside->state) != outside->top) {
			outside->top = outside->snapshot.count = 0;
			outside->snapshot_time = scan->host->now();
			any = true;
		}
	}
	return any;
}

/* A tool that lets go of the frame hook also removes the trigger that starts the bridge. */
static void renew_trigger(const struct scan *scan, bool moved)
{
	struct process *process = scan->process;
	u64 address = read_interpreter(scan, 1) + process->layout.interp_eval_frame;
	u64 hook = ~scan->host->read_word(scan->reader, address);
	u32 sleeps = process->limit.sleeps;

	if (!process->hooked && !process->awaited &&
	    (TAKE(process->checked_hook, hook) != hook || moved))
		scan->host->ask_helper(scan->host, sleeps ? ASK_TO_WAKE : ASK_TO_ATTACH,
				       process->pid, sleeps);
}

/* Else the start of a wait would count as CPU time of a call that had returned. */
static void draw_waiting_threads(struct decoder *decoder)
{
	threads_find_waits(decoder);
	for (struct thread *thread = decoder->threads; thread; thread = thread->hh.next) {
		if (!thread->process->moved || !thread->outside.snapshot_time ||
		    !thread->waits_since)
			continue;
		thread->outside.snapshot_time = thread->waits_since;
		initial_stacks_draw(decoder, thread, decoder->settled);
	}
}

/* Returns whether it read the stacks. */
static bool scan_process(struct decoder *decoder, struct process *process, bool only_if_moved)
{
	CLEANUP(scan_end) struct scan scan = scan_begin(decoder, process);
	struct python_threads found = { 0 };

	/* The record of its exit or exec is still in the ring. */
	if (!process_is_current(decoder, process) || !read_interpreter(&scan, 0))
		return false;

	bool moved = !only_if_moved || clear_moved_threads(&scan);

	if (only_if_moved)
		renew_trigger(&scan, moved);
	if (moved)
		scan.host->find_threads(scan.reader, (pid_t)process->pid, process->runtime, &found);
	for (size_t i = 0; i < found.count; i++)
		take_snapshot(&scan, &found.entries[i]);
	free(found.entries);
	return moved;
}

static bool has_unreported_returns(const struct process *process)
{
	const struct thread *thread = process->threads;

	while (thread && (thread->outside.has_events || !thread->outside.top))
		thread = thread->next;
	return process->source->starts_late &&
	       (!process->hooked || (thread && process_uses_frame_hook(process)));
}

void initial_stacks_read(struct decoder *decoder, struct process *process)
{
	process->midway = true;
	if (process->source->gives_samples)
		return;
	scan_process(decoder, process, false);
	process->recheck = has_unreported_returns(process) ? RECHECK_MOVED : RECHECK_NONE;
}

bool initial_stacks_count(struct decoder *decoder, struct process *process, u64 state,
			  size_t *count)
{
	CLEANUP(scan_end) struct scan scan = scan_begin(decoder, process);
	struct outside_view view;
	bool read = read_calls(&scan, state, &view);

	*count = view.snapshot.count;
	free(view.snapshot.symbols);
	return read && read_interpreter(&scan, 0);
}

void decoder_check_stacks(struct decoder *decoder)
{
	bool any_moved = false;

	for (struct thread *thread = decoder->threads; thread; thread = thread->hh.next) {
		const struct overhead_limit *limit = &thread->process->limit;

		initial_stacks_draw(decoder, thread,
				    limit->asleep ? limit->fell_asleep : decoder->settled);
	}
	for (struct process *process = decoder->processes; process; process = process->hh.next) {
		process->moved = false;
		if (process->limit.asleep) {
			process->recheck = RECHECK_NONE;
		} else if (process->recheck == RECHECK_ALL) {
			initial_stacks_read(decoder, process);
		} else if (process->recheck == RECHECK_MOVED) {
			/* A last scan finds what happened just before the bridge started. */
			if (!has_unreported_returns(process))
				process->recheck = RECHECK_NONE;
			process->moved = scan_process(decoder, process, true);
			any_moved |= process->moved;
		}
	}
	if (any_moved)
		draw_waiting_threads(decoder);
}
