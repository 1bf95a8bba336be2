#include "cpython/stacks.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "main_script.h"
#include "place.h"
#include "records.h"

#define READ_ATTEMPTS 4
#define LONGEST_LINE_TABLE (16 << 20)

static int compare_own_tids(const void *a, const void *b)
{
	return ((const struct thread_status *)a)->own_tid -
	       ((const struct thread_status *)b)->own_tid;
}

static struct thread_status *owner_of(struct reader reader, u64 state, struct thread_status *sorted,
				      size_t count)
{
	struct thread_status *owner = NULL;

	for (u32 guess = 0; !owner && guess < TID_GUESSES; guess++) {
		struct thread_status key = { .own_tid = (pid_t)(guess_tid(reader, state, guess) &
								0x7fffffff) };

		owner = bsearch(&key, sorted, count, sizeof(key), compare_own_tids);
	}
	return owner;
}

/* On 3.11 and 3.12 the way to the frame leads through the C stack, which a busy thread reuses. */
static bool is_in_python(struct reader reader, u64 state)
{
	for (int i = 0; i < (reader.layout->thread_cframe ? 2 * READ_ATTEMPTS : 1); i++) {
		if (top_frame(reader, state))
			return true;
	}
	return false;
}

void stacks_find_threads(struct reader reader, u64 runtime, const struct threads *threads,
			 struct python_threads *found)
{
	const struct layout *layout = reader.layout;
	size_t size = threads->count * sizeof(*threads->entries);
	AUTO_FREE struct thread_status *sorted =
		memcpy(must_allocate(size), threads->entries, size);
	u64 interp = read_word(reader, runtime + layout->runtime_interpreters);
	u64 state = 0;

	qsort(sorted, threads->count, sizeof(*sorted), compare_own_tids);
	/* Bounded, because the lists may be changing, or false. */
	for (u32 i = 0; (state || interp) && i < 2 * MAX_THREADS; i++) {
		if (!state) {
			state = read_word(reader, interp + layout->interp_threads);
			interp = read_word(reader, interp + layout->interp_next);
			continue;
		}

		struct thread_status *owner =
			is_in_python(reader, state) ?
				owner_of(reader, state, sorted, threads->count) :
				NULL;

		if (owner && owner->tid) {
			GROW(found->entries, found->capacity, found->count + 1);
			found->entries[found->count++] =
				(struct python_thread){ TAKE(owner->tid, 0), state };
		}
		state = read_word(reader, state + layout->thread_next);
	}
}

void python_threads_clear(struct python_threads *found)
{
	free(found->entries);
	*found = (struct python_threads){ 0 };
}

struct stack_frame stacks_frame_at(struct reader reader, u64 address, u64 state)
{
	const struct layout *layout = reader.layout;
	u32 code_word = layout->frame_code / 8 % FRAME_WORDS,
	    globals_word = layout->frame_globals / 8 % FRAME_WORDS;
	u64 words[FRAME_WORDS] = { 0 };

	/* In one read, since the frame's memory may soon be that of another module's function. */
	read_memory(reader, words, (MAX(code_word, globals_word) + 1) * 8, address);

	u64 code = code_in_field(words[code_word]);
	u64 field = read_word(reader, address + layout->frame_instruction);

	return (struct stack_frame){ address, code, state, words[globals_word],
				     frame_position(reader, address, code, field) };
}

void stacks_walk(struct reader reader, u64 frame, u64 state, u64 deadline, struct stack *stack)
{
	u64 visited = 0; /* Brent's test for a cycle */

	stack->top = frame;
	stack->count = 0;
	for (u32 i = 0; frame && frame != visited && i < MAX_RUNNING_FRAMES && now_ns() < deadline;
	     i++, frame = calling_frame(reader, frame)) {
		if (!(i & (i - 1)))
			visited = frame;
		if (!frame_is_running(reader, frame))
			continue;
		GROW(stack->frames, stack->capacity, stack->count + 1);
		stack->frames[stack->count++] = stacks_frame_at(reader, frame, state);
	}
	stack->cut = frame;
}

static bool have_same_calls(const struct stack *a, const struct stack *b)
{
	bool same = a->count == b->count;

	for (size_t i = 0; same && i < a->count; i++)
		same = a->frames[i].address == b->frames[i].address &&
		       a->frames[i].code == b->frames[i].code;
	return same;
}

bool stacks_read(struct reader reader, u64 state, u64 deadline, struct stack *stack)
{
	CLEANUP(stack_clear) struct stack again = { 0 };

	for (int i = 0; i < READ_ATTEMPTS; i++) {
		stacks_walk(reader, top_frame(reader, state), state, deadline, stack);
		stacks_walk(reader, top_frame(reader, state), state, deadline, &again);
		if (now_ns() >= deadline)
			break;
		if (have_same_calls(stack, &again))
			return true;
	}
	return false;
}

void stack_clear(struct stack *stack)
{
	free(stack->frames);
	*stack = (struct stack){ 0 };
}

/* Reads one of the links in /proc that lie beside the reader's memory. */
static bool read_process_link(struct reader reader, const char *name, char target[PATH_MAX])
{
	AUTO_FREE char *own = must_format("/proc/self/fd/%d", reader.memory);
	char memory[64];
	ssize_t size = readlink(own, memory, sizeof(memory));

	if (size < (ssize_t)strlen("mem"))
		return false;

	AUTO_FREE char *link = must_format("%.*s%s", (int)(size - strlen("mem")), memory, name);

	size = readlink(link, target, PATH_MAX - 1);
	target[MAX(size, 0)] = '\0';
	return size > 0;
}

/* As the process sees it, from its own root. */
static void read_working_directory(struct reader reader, struct text *folder)
{
	char root[PATH_MAX], here[PATH_MAX];

	text_clear(folder);
	if (!read_process_link(reader, "root", root) || !read_process_link(reader, "cwd", here))
		return;

	size_t skip = root[1] ? strlen(root) : 0;

	if (strncmp(here, root, skip) != 0)
		return;
	for (const char *at = here[skip] ? here + skip : "/"; *at; at++)
		text_add_byte(folder, *at);
}

static void locate(struct reader reader, struct workspace *work, struct function *function,
		   const struct stack_frame *frame)
{
	bool needs_folder = path_may_be_relative(&function->texts[TEXT_FILE]);

	function->bundled = function->bundle_root = 0;
	if (needs_folder) {
		read_module_file(reader, work, frame->globals);
		needs_folder = path_needs_folder(function, &work->text);
	}
	text_clear(&work->text);
	if (needs_folder)
		read_working_directory(reader, &work->text);
	if (!function->bundled)
		path_resolve(function, &work->text);
	if (needs_folder)
		correct_main_script(
			reader, work, function,
			main_script_folders(reader, work, frame->address, frame->state));
}

void stacks_place(struct reader reader, const struct stack_frame *frame, struct function *function)
{
	struct workspace work = { 0 };
	struct stack_frame known = *frame;

	if (frame_code(reader, known.address) != known.code)
		known.address = 0;
	read_class_of_code(reader, &work, function, known.address, known.code, known.globals);
	locate(reader, &work, function, &known);
	read_package(reader, &work, function, known.globals);
	function_place(function);
}

bool stacks_describe(struct reader reader, const struct stack_frame *frame,
		     struct function *function)
{
	struct workspace work = { 0 };

	if (!read_names(reader, &work, function, frame->address, frame->code))
		return false;
	stacks_place(reader, frame, function);
	return true;
}

bool stacks_read_lines(struct reader reader, u64 code, struct line_table *table)
{
	const struct layout *layout = reader.layout;
	u64 bytes = read_word(reader, code + layout->code_lines);
	u64 size = read_word(reader, bytes + layout->object_header);
	AUTO_FREE u8 *copy = bytes && size <= LONGEST_LINE_TABLE ? must_allocate(size + 1) : NULL;

	if (!copy ||
	    !read_memory(reader, copy, size, bytes + layout->object_header + BYTES_CONTENTS))
		return false;
	line_table_decode(table, layout->minor, read_int(reader, code + layout->code_line), copy,
			  size);
	return true;
}
