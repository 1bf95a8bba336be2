/*
 * There are two accounts of them. A thread walks its own frames at its first event, which is exact.
 * But it may never have one, so we also read each stack from outside. Such a sighting goes into the
 * trace once we know that no event came before it, and the thread's own list later corrects it.
 *
 * The bridge hooks at the process's next call, so returns before that one go unreported. Until then
 * we look again at each tick, to end those calls at about the right time.
 */
#include "capture/running.h"

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "target/stacks.h"

/* The ring isn't drained meanwhile. A thread that we don't get to lists its own calls later. */
#define LONGEST_LOOK_NS (NS_PER_S / 2)

/* A code object's symbol, or NULL if it is rejected. Addresses hold only for one look. */
struct known_code {
	u64 address;
	const struct symbol *symbol;
	UT_hash_handle hh;
};

struct looking {
	struct decoder *decoder;
	struct reader reader;
	u64 deadline;
	struct known_code *codes;
};

static void calls_add(struct calls *calls, const struct symbol *symbol)
{
	GROW(calls->symbols, calls->capacity, calls->count + 1);
	calls->symbols[calls->count++] = symbol;
}

static void return_to(struct thread *thread, u32 depth, u64 time)
{
	while (thread->balance.depth > depth)
		balance_return(&thread->balance, time);
}

void running_confirm(struct thread *thread, const struct symbol *symbol, u64 time)
{
	struct balance *balance = &thread->balance;
	struct running *running = &thread->running;

	if (!TAKE(running->confirming, true))
		running->confirmed = 0;

	u32 level = running->confirmed++;

	if (level < balance->depth &&
	    (level >= BALANCE_MAX_DEPTH || balance->calls[level].symbol == symbol))
		return;
	return_to(thread, level, time);
	balance_enter(balance, thread->process->started, symbol, CUT_START);
}

void running_settle(struct thread *thread, u64 time)
{
	if (TAKE(thread->running.confirming, false))
		return_to(thread, thread->running.confirmed, time);
}

static void expect_list(struct running *running)
{
	running->confirming = true;
	running->confirmed = 0;
}

static void show_sighting(struct thread *thread)
{
	struct running *running = &thread->running;
	u64 time = TAKE(running->sighted, 0);

	if (!time)
		return;
	expect_list(running);
	for (size_t i = 0; i < running->calls.count; i++)
		running_confirm(thread, running->calls.symbols[i], time);
	running_settle(thread, time);
}

void running_hear(struct thread *thread, u64 time)
{
	struct running *running = &thread->running;

	if (TAKE(running->heard, true) || !running->state)
		return;
	if (running->sighted <= time)
		show_sighting(thread);
	running->sighted = running->calls.count = 0;
	expect_list(running);
}

void running_collect(struct decoder *decoder, struct thread *thread, const struct symbol *symbol,
		     u64 time)
{
	struct calls *calls = &thread->running.calls;

	running_hear(thread, time);
	if (symbol) {
		calls_add(calls, symbol);
		return;
	}
	for (u32 depth = 0; calls->count && depth < decoder->filter->max_depth; depth++)
		running_confirm(thread, calls->symbols[--calls->count], time);
	calls->count = 0;
	running_settle(thread, time);
}

static const struct symbol *describe(struct looking *looking, const struct stack_frame *frame)
{
	struct function function = { 0 };
	const struct text *texts = function.texts;

	if (!stacks_describe(looking->reader, frame, &function) ||
	    !filter_accepts(looking->decoder->filter, &function))
		return NULL;

	AUTO_FREE char *file = utf8_clean(texts[TEXT_FILE].bytes, texts[TEXT_FILE].length);
	AUTO_FREE char *name = utf8_clean(texts[TEXT_NAME].bytes, texts[TEXT_NAME].length);
	AUTO_FREE char *module = utf8_clean(texts[TEXT_MODULE].bytes, texts[TEXT_MODULE].length);

	return symbols_intern(
		&looking->decoder->symbols,
		&(struct symbol){ 0, function.line, function.origin, file, name, module });
}

static const struct symbol *symbol_of(struct looking *looking, const struct stack_frame *frame)
{
	struct known_code *known;

	HASH_FIND(hh, looking->codes, &frame->code, sizeof(frame->code), known);
	if (!known) {
		known = must_allocate(sizeof(*known));
		*known = (struct known_code){ frame->code, describe(looking, frame) };
		HASH_ADD(hh, looking->codes, address, sizeof(known->address), known);
	}
	return known->symbol;
}

static void looking_clear(struct looking *looking)
{
	struct known_code *known = looking->codes;

	HASH_CLEAR(hh, looking->codes);
	while (known)
		free(TAKE(known, known->hh.next));
	close_fd(&looking->reader.memory);
}

static struct thread *add_thread(struct decoder *decoder, struct process *process, pid_t tid)
{
	char name[COMM_SIZE + 1];

	proc_read(tid, "comm", name, sizeof(name));
	name[strcspn(name, "\n")] = '\0';
	return tasks_add_thread(&decoder->tasks, process, tid, name);
}

static void sight(struct looking *looking, struct process *process,
		  const struct python_thread *found)
{
	struct thread *thread = tasks_thread(&looking->decoder->tasks, found->tid);
	CLEANUP(stack_clear) struct stack stack = { 0 };
	struct calls calls = { 0 };

	if ((thread && (thread->running.heard || thread->process != process)) ||
	    !stacks_read(looking->reader, found->state, looking->deadline, &stack))
		return;
	for (size_t i = stack.count; i-- && calls.count < looking->decoder->filter->max_depth;) {
		const struct symbol *symbol = symbol_of(looking, &stack.frames[i]);

		if (symbol)
			calls_add(&calls, symbol);
	}
	if (!thread && !calls.count)
		return;
	if (!thread)
		thread = add_thread(looking->decoder, process, found->tid);
	process->called |= thread->running.state && stack.count > thread->running.frames;
	free(thread->running.calls.symbols);
	thread->running = (struct running){ .state = found->state,
					    .frames = stack.count,
					    .top = stack.top,
					    .sighted = now_ns(),
					    .calls = calls };
}

static bool has_moved(const struct looking *looking, const struct thread *thread)
{
	return !thread->running.heard && thread->running.top &&
	       top_frame(looking->reader, thread->running.state) != thread->running.top;
}

/* Returns whether any has. Each is taken to have left Python, until it is found in it. */
static bool note_moves(const struct looking *looking, struct process *process)
{
	bool any = false;

	for (struct thread *thread = process->threads; thread; thread = thread->next) {
		if (has_moved(looking, thread)) {
			thread->running.top = thread->running.calls.count = 0;
			thread->running.sighted = now_ns();
			any = true;
		}
	}
	return any;
}

static void look(struct decoder *decoder, struct process *process, bool only_if_moved)
{
	pid_t pid = (pid_t)process->info.pid;
	CLEANUP(looking_clear)
	struct looking looking = { decoder,
				   { &process->layout, memory_open(pid, false) },
				   now_ns() + LONGEST_LOOK_NS };
	CLEANUP(python_threads_clear) struct python_threads found = { 0 };
	CLEANUP(threads_clear) struct threads threads = { 0 };

	/* Else it has exited or called exec, which the ring is about to say. */
	if (!decoder_is_current(decoder, process) ||
	    !read_word(looking.reader, process->runtime + process->layout.runtime_interpreters) ||
	    (only_if_moved && !note_moves(&looking, process)) || procfs_threads(pid, &threads) < 0)
		return;
	stacks_find_threads(looking.reader, process->runtime,
			    process->python.source == SOURCE_BRIDGE, &threads, &found);
	for (size_t i = 0; i < found.count; i++)
		sight(&looking, process, &found.entries[i]);
}

void running_look(struct decoder *decoder, struct process *process)
{
	look(decoder, process, false);
	process->watch = process->python.source == SOURCE_BRIDGE && !process->hooked ? WATCH_MOVES :
										       WATCH_NONE;
}

void running_tick(struct decoder *decoder)
{
	for (struct thread *thread = decoder->tasks.threads; thread; thread = thread->hh.next)
		show_sighting(thread);
	for (struct process *process = decoder->tasks.processes; process;
	     process = process->hh.next) {
		if (process->watch == WATCH_ALL) {
			running_look(decoder, process);
		} else if (process->watch == WATCH_MOVES) {
			if (process->hooked) /* this last look sees what happened before that */
				process->watch = WATCH_NONE;
			look(decoder, process, true);
		}
	}
}
