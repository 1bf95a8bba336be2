/*
 * Nothing stops the process, so a busy thread's frames change as they are read. Only frames that
 * two walks agree on, from the outermost, are given; a label stands for any inside those.
 */
#include "dump/snapshot.h"

#include <string.h>

#include "base/memory.h"
#include "base/utf8.h"
#include "heap/roots.h"
#include "heap/tasks.h"
#include "proc/impersonate.h"

#define WALKS 32
#define WALKS_NS (20 * NS_PER_MS)
#define MOST_INTERPRETERS 256
#define LONGEST_SOURCE_LINE 200

struct known_code {
	u64 address;
	const struct symbol *symbol; /* NULL if it couldn't be read */
	struct line_table lines;
	UT_hash_handle hh;
};

struct reading {
	struct snapshot *snapshot;
	struct dumper *dumper;
	const struct process_view *process;
	struct reader reader;
	u64 runtime, deadline;
	struct known_code *codes;
};

static const struct symbol *intern_function(struct symbols *symbols,
					    const struct function *function)
{
	const struct text *texts = function->texts;
	AUTO_FREE char *file = utf8_clean(texts[TEXT_FILE].bytes, texts[TEXT_FILE].length);
	AUTO_FREE char *name = utf8_clean(texts[TEXT_NAME].bytes, texts[TEXT_NAME].length);
	AUTO_FREE char *module = utf8_clean(texts[TEXT_MODULE].bytes, texts[TEXT_MODULE].length);

	return symbols_intern(symbols, &(struct symbol){ 0, function->line, function->origin, file,
							 name, module });
}

static const struct known_code *code_of(struct reading *reading, const struct stack_frame *frame)
{
	struct known_code *known;
	struct function function = { 0 };

	HASH_FIND(hh, reading->codes, &frame->code, sizeof(frame->code), known);
	if (known)
		return known;
	known = must_allocate(sizeof(*known));
	known->address = frame->code;
	if (stacks_describe(reading->reader, frame, &function) &&
	    stacks_read_lines(reading->reader, frame->code, &known->lines))
		known->symbol = intern_function(&reading->dumper->symbols, &function);
	HASH_ADD(hh, reading->codes, address, sizeof(known->address), known);
	return known;
}

/* With the process's rights, since it chose the file's name. */
static char *source_line(struct reading *reading, const char *path, u32 line)
{
	struct excerpts *files = &reading->dumper->files;
	AUTO_FREE char *key = must_format("%d %s", reading->process->pid, path);
	const struct excerpt_file *file = excerpts_find(files, key);

	if (!file)
		file = excerpts_keep(
			files, key,
			*path == '<' ? NULL :
				       excerpt_read(impersonate_open(reading->process->pid, path)));

	const char *start = file->text ? excerpt_line(file->text, line) : "";

	start += strspn(start, " \t\f");
	return *start ? utf8_clean_within(start, strcspn(start, "\r\n"), LONGEST_SOURCE_LINE) :
			NULL;
}

static struct dumped_frame *add_frame(struct dumped_stack *stack, const struct symbol *symbol)
{
	GROW(stack->frames, stack->capacity, stack->count + 1);
	stack->frames[stack->count].symbol = symbol;
	return &stack->frames[stack->count++];
}

static void add_label(struct reading *reading, struct dumped_stack *stack, const char *name)
{
	add_frame(stack, symbols_label(&reading->dumper->symbols, CATEGORY_SAMPLE, name));
}

static void add_python_frame(struct reading *reading, struct dumped_stack *stack,
			     const struct stack_frame *frame)
{
	const struct known_code *known = code_of(reading, frame);

	if (!known->symbol) {
		add_label(reading, stack, "<unreadable>");
		return;
	}

	struct dumped_frame *dumped = add_frame(stack, known->symbol);

	dumped->line = line_table_find(&known->lines, frame->position);
	dumped->source = source_line(reading, known->symbol->file, dumped->line);
	if (reading->dumper->values)
		variables_read(reading->reader, frame, &dumped->variables);
}

static void add_native_frame(struct reading *reading, struct dumped_stack *stack,
			     const struct native_function *function)
{
	if (!function) {
		add_label(reading, stack, "<unreadable>");
		return;
	}

	const char *path = function->file->path;

	add_frame(stack, symbols_intern(&reading->dumper->symbols,
					&(struct symbol){ 0, 0, CATEGORY_NATIVE, path,
							  function->name, basename(path) }));
}

static void add_frames(struct reading *reading, struct dumped_stack *dumped,
		       const struct stack *stack, const struct placed_frame *native, size_t natives)
{
	for (size_t inner = 0, next = 0; inner < stack->count || next < natives;) {
		if (now_ns() >= reading->deadline) {
			reading->snapshot->incomplete = true;
			add_label(reading, dumped, "<outer frames>");
			return;
		}
		if (inner >= stack->count || (next < natives && native[next].inner <= inner))
			add_native_frame(reading, dumped, native[next++].function);
		else
			add_python_frame(reading, dumped, &stack->frames[inner++]);
	}
}

static size_t count_common(const struct stack *a, const struct stack *b)
{
	size_t common = 0;

	while (common < MIN(a->count, b->count)) {
		const struct stack_frame *first = &a->frames[a->count - 1 - common],
					 *second = &b->frames[b->count - 1 - common];

		if (first->address != second->address || first->code != second->code)
			break;
		common++;
	}
	return common;
}

/* A walk through a frame that has ended meanwhile stops short, or goes astray. */
static bool ends_well(struct reading *reading, const struct stack *stack)
{
	if (!stack->count || stack->cut)
		return false;

	const struct stack_frame *outermost = &stack->frames[stack->count - 1];
	struct reader reader = reading->reader;
	u64 frame = outermost->address;

	if (reader.layout->minor >= 11 ?
		    frame_is_in_generator(reader, frame) :
		    read_word(reader, frame + reader.layout->frame_generator) ||
			    !read_word(reader, frame) /* its reference count */)
		return false;
	return code_of(reading, outermost)->symbol;
}

static void keep_outermost(struct stack *to, const struct stack *from, size_t count)
{
	GROW(to->frames, to->capacity, count + 1);
	to->count = count;
	for (size_t i = 0; i < count; i++)
		to->frames[i] = from->frames[from->count - count + i];
}

/* Returns whether the stack is whole. */
static bool read_stack(struct reading *reading, u64 state, bool running, struct stack *best)
{
	struct reader reader = reading->reader;
	CLEANUP(stack_clear) struct stack last = { 0 };
	CLEANUP(stack_clear) struct stack next = { 0 };
	u64 until = clock_ns(CLOCK_THREAD_CPUTIME_ID) + WALKS_NS;
	int alike = 0, rooted = 0; /* how many walks in a row agreed wholly, or in the outermost */

	for (int i = 0; i <= alike + 1 ||
			(clock_ns(CLOCK_THREAD_CPUTIME_ID) < until && (i < WALKS || !best->count));
	     i++) {
		stacks_walk(reader, top_frame(reader, state), state, reading->deadline, &next);

		size_t common = count_common(&last, &next);
		bool whole = i && common == last.count && common == next.count;
		bool is_complete = ends_well(reading, &next);

		alike = whole ? alike + 1 : 0;
		if (is_complete)
			rooted = common ? rooted + 1 : 0;
		else if (alike < WALKS / 2)
			common = 0;

		bool certain = alike >= WALKS / 2 || (common && rooted >= (running ? 6 : 1));

		if (certain && (whole || common > best->count))
			keep_outermost(best, &next, common);
		if (certain && whole)
			return true;
		if (common || !rooted || is_complete)
			last = TAKE(next, last);
	}
	return false;
}

static size_t place_native_frames(struct reading *reading, const struct dumped_thread *thread,
				  const struct stack *stack, struct placed_frame *placed)
{
	AUTO_FREE struct native_stack_copy *copy = must_allocate(sizeof(*copy));
	AUTO_FREE bool *is_entry = must_allocate(stack->count + 1);
	struct native_stack native = { .count = 0 };
	bool all_registers;

	if (activity_copy_stack(reading->process, thread->tid, &thread->activity, copy,
				&all_registers))
		unwinder_run(&reading->dumper->unwinder, reading->process->pid, copy, all_registers,
			     &native);
	for (size_t i = 0; i < stack->count; i++)
		is_entry[i] = frame_is_entry(reading->reader, stack->frames[i].address);
	return native_stack_place(&native, is_entry, stack->count, placed);
}

static void read_thread(struct reading *reading, struct dumped_thread *thread,
			const struct thread_status *status, u64 state)
{
	struct reader reader = reading->reader;
	CLEANUP(stack_clear) struct stack stack = { 0 };
	struct placed_frame native[NATIVE_FRAMES + 1];
	char name[COMM_SIZE + 1] = "";

	proc_read(status->tid, "comm", name, sizeof(name));
	thread->tid = status->tid;
	thread->name = utf8_clean(name, strcspn(name, "\n"));
	activity_read(reading->process, status, &thread->activity);

	bool whole = !state || read_stack(reading, state, status->state == 'R', &stack);

	if (state) {
		thread->ident = read_word(reader, state + reader.layout->thread_id);
		thread->holds_gil = thread_holds_gil(reader, reading->runtime, state);
	}
	if (whole && stack.count)
		thread->lock_owner =
			activity_lock_owner(reader, &thread->activity, stack.frames[0].address);
	if (!whole)
		add_label(reading, &thread->stack, "<changing too fast to read>");
	add_frames(reading, &thread->stack, &stack, native,
		   whole && reading->dumper->native ?
			   place_native_frames(reading, thread, &stack, native) :
			   0);
}

static struct dumped_thread *thread_with_ident(const struct snapshot *snapshot, u64 ident)
{
	for (size_t i = 0; ident && i < snapshot->thread_count; i++) {
		if (snapshot->threads[i].ident == ident)
			return &snapshot->threads[i];
	}
	return NULL;
}

static void read_threads(struct reading *reading)
{
	const struct threads *threads = &reading->process->threads;
	struct snapshot *snapshot = reading->snapshot;
	CLEANUP(python_threads_clear) struct python_threads found = { 0 };

	stacks_find_threads(reading->reader, reading->runtime, threads, &found);
	snapshot->threads = must_allocate((threads->count + 1) * sizeof(*snapshot->threads));
	for (size_t i = 0; i < threads->count; i++)
		read_thread(reading, &snapshot->threads[snapshot->thread_count++],
			    &threads->entries[i],
			    python_threads_state(&found, threads->entries[i].tid));
	for (size_t i = 0; i < threads->count; i++)
		snapshot->threads[i].waits_for =
			thread_with_ident(snapshot, snapshot->threads[i].lock_owner);
}

static void name_threads(struct reading *reading, u64 modules)
{
	struct reader reader = reading->reader;
	struct dict_cursor active = heap_dict_begin(
		reader,
		heap_attribute(reader, heap_dict_get(reader, modules, "threading"), "_active"));

	for (u64 key, value;
	     now_ns() < reading->deadline && heap_dict_next(reader, &active, &key, &value);) {
		s64 ident = 0;
		struct dumped_thread *thread = heap_int(reader, key, &ident) ?
						       thread_with_ident(reading->snapshot, ident) :
						       NULL;
		char *name =
			thread ? heap_string(reader, heap_attribute(reader, value, "_name")) : NULL;

		if (name)
			free(TAKE(thread->name, name));
	}
}

static void read_tasks(struct reading *reading, u64 interpreter, u64 modules)
{
	struct snapshot *snapshot = reading->snapshot;
	CLEANUP(tasks_clear) struct suspended_tasks tasks = { 0 };

	/* Half of the time is left to read the frames of those that are found. */
	tasks_find(reading->reader, reading->runtime, interpreter, modules,
		   now_ns() / 2 + reading->deadline / 2, &tasks);
	snapshot->incomplete |= tasks.incomplete;
	for (size_t i = 0; i < tasks.count; i++) {
		if (!tasks.entries[i].stack.count)
			continue;
		GROW(snapshot->tasks, snapshot->task_capacity, snapshot->task_count + 1);

		struct dumped_task *task = &snapshot->tasks[snapshot->task_count++];

		*task = (struct dumped_task){ tasks.entries[i].kind,
					      TAKE_POINTER(tasks.entries[i].name) };
		add_frames(reading, &task->stack, &tasks.entries[i].stack, NULL, 0);
	}
}

void snapshot_take(struct snapshot *snapshot, struct dumper *dumper,
		   const struct process_view *process)
{
	const struct layout *layout = &process->python->layout;
	struct reading reading = { snapshot,
				   dumper,
				   process,
				   { layout, process->memory },
				   program_runtime(&process->program),
				   now_ns() + SNAPSHOT_SECONDS * NS_PER_S };
	u64 interpreter = read_word(reading.reader, reading.runtime + layout->runtime_interpreters);
	char command[4096];

	procfs_command(process->pid, false, command, sizeof(command));
	*snapshot = (struct snapshot){ process->pid, must_copy(process->python->version),
				       utf8_clean(command, strlen(command)) };
	read_threads(&reading);
	for (int i = 0; interpreter && i < MOST_INTERPRETERS && now_ns() < reading.deadline; i++) {
		u64 modules = roots_find_modules(reading.reader, interpreter);

		name_threads(&reading, modules);
		read_tasks(&reading, interpreter, modules);
		interpreter = read_word(reading.reader, interpreter + layout->interp_next);
	}

	struct known_code *known = reading.codes;

	HASH_CLEAR(hh, reading.codes);
	for (; known; free(TAKE(known, known->hh.next)))
		line_table_clear(&known->lines);
}

bool snapshot_starts_cycle(const struct snapshot *snapshot, const struct dumped_thread *thread)
{
	const struct dumped_thread *next = thread->waits_for;

	for (size_t i = 0; i < snapshot->thread_count && next && next->tid > thread->tid; i++)
		next = next->waits_for;
	return next == thread;
}

static void clear_stack(struct dumped_stack *stack)
{
	for (size_t i = 0; i < stack->count; i++) {
		free(stack->frames[i].source);
		variables_clear(&stack->frames[i].variables);
	}
	free(stack->frames);
}

void snapshot_clear(struct snapshot *snapshot)
{
	for (size_t i = 0; i < snapshot->thread_count; i++) {
		free(snapshot->threads[i].name);
		clear_stack(&snapshot->threads[i].stack);
	}
	for (size_t i = 0; i < snapshot->task_count; i++) {
		free(snapshot->tasks[i].name);
		clear_stack(&snapshot->tasks[i].stack);
	}
	free(snapshot->threads);
	free(snapshot->tasks);
	free(snapshot->python);
	free(snapshot->command);
}

void dumper_clear(struct dumper *dumper)
{
	symbols_clear(&dumper->symbols);
	excerpts_clear(&dumper->files);
	unwinder_clear(&dumper->unwinder);
}
