/*
 * A version of CPython, something to read and where, and then the answer to each read of its memory
 * in turn. So it may change between any two, as a running or a hostile process's does.
 *
 * With ANSWERS_OF=PID it reads that process instead, and prints the answers, to make a seed.
 */
#include <fcntl.h>

#include "cpython/interpreter.h"
#include "dump/values.h"
#include "fuzz.h"
#include "heap/cells.h"
#include "heap/roots.h"
#include "heap/tasks.h"
#include "heap/workers.h"

#define ANSWER_FAILS 255
#define ANSWER_IS_LONG 254
#define NEVER (~0ULL)
#define DESCRIBED_FRAMES 4

static const char *const versions[] = { "3.8",	"3.9",	 "3.10", "3.11",  "3.12",
					"3.13", "3.13t", "3.14", "3.14t", "3.15" };
static struct layout layouts[ARRAY_SIZE(versions)];
static struct bytes answers;
static int real_memory = -1;
static int memory = -1; /* our own, and never read: it leads to a working directory */
static struct {
	u64 runtime, interpreter, modules, thread, object, coroutine;
} at;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap gives these names
ssize_t __real_pread(int fd, void *to, size_t size, off_t from);
ssize_t __wrap_pread(int fd, void *to, size_t size, off_t from);

static ssize_t print_answer(u8 *to, size_t size, off_t from)
{
	ssize_t got = __real_pread(real_memory, to, size, from);
	u16 given = MIN(size, UINT16_MAX);

	if (got != (ssize_t)size) {
		putchar(ANSWER_FAILS);
		return -1;
	}
	while (given && !to[given - 1])
		given--;
	putchar(MIN(given, ANSWER_IS_LONG));
	fwrite(&given, sizeof(given), given >= ANSWER_IS_LONG, stdout);
	fwrite(to, 1, given, stdout);
	return got;
}

/* An answer begins with its size, and zeros stand for the rest. */
ssize_t __wrap_pread(int fd, void *to, size_t size, off_t from)
{
	if (fd != memory)
		return __real_pread(fd, to, size, from);
	if (real_memory >= 0)
		return print_answer(to, size, from);

	size_t given = answers.size ? bytes_number(&answers, 1) : ANSWER_FAILS;

	if (given == ANSWER_FAILS)
		return -1;
	given = given == ANSWER_IS_LONG ? bytes_number(&answers, 2) : given;
	bytes_take(&answers, memset(to, 0, size), MIN(given, size));
	return (ssize_t)size;
}
// NOLINTEND(bugprone-reserved-identifier)

static const struct layout *layout_of(size_t index)
{
	if (layouts[index].minor)
		return &layouts[index];

	AUTO_FREE char *path =
		must_format("%s/conda-%s/bin/python", getenv("RIG"), versions[index]);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	CLEANUP(elf_file_close_p) struct elf_file *file = NULL;
	struct interpreter python;

	REQUIRE(elf_file_open(fd, &file) >= 0 && interpreter_inspect(file, &python));
	layouts[index] = python.layout;
	return &layouts[index];
}

static void decode_lines(struct reader reader)
{
	CLEANUP(line_table_clear) struct line_table table = { 0 };

	line_table_decode(&table, reader.layout->minor, 1, answers.at, answers.size);
	for (size_t i = 1; i < table.count; i++) {
		const struct line_range *range = &table.ranges[i - 1];

		REQUIRE(range->start <= range[1].start);
		REQUIRE(range->start == range[1].start ||
			line_table_find(&table, range->start) == (range->line ?: 1));
	}
}

static void read_threads(struct reader reader)
{
	CLEANUP(python_threads_clear) struct python_threads found = { 0 };
	struct thread_status statuses[2] = { { .tid = 1 }, { .tid = 2 } };

	stacks_find_threads(reader, at.runtime, &(struct threads){ statuses, 2 }, &found);
}

static void read_stack(struct reader reader)
{
	CLEANUP(stack_clear) struct stack stack = { 0 };

	stacks_read(reader, at.thread, NEVER, &stack);
	free(workers_identify(reader, &stack));
}

static void read_function(struct reader reader)
{
	CLEANUP(stack_clear) struct stack stack = { 0 };
	CLEANUP(line_table_clear) struct line_table table = { 0 };
	AUTO_FREE struct function *function = must_allocate(sizeof(*function));

	stacks_read(reader, at.thread, NEVER, &stack);
	if (!stack.count)
		return;
	stacks_describe(reader, stack.frames, function);
	stacks_read_lines(reader, stack.frames->code, &table);
	line_table_find(&table, stack.frames->position);
	for (size_t i = 1; i < MIN(stack.count, DESCRIBED_FRAMES); i++)
		stacks_describe(reader, &stack.frames[i], function);
}

static void read_variables(struct reader reader)
{
	CLEANUP(stack_clear) struct stack stack = { 0 };
	CLEANUP(variables_clear) struct variables variables = { 0 };

	stacks_read(reader, at.thread, NEVER, &stack);
	if (stack.count)
		variables_read(reader, stack.frames, &variables);
}

static void find_tasks(struct reader reader)
{
	CLEANUP(tasks_clear) struct suspended_tasks tasks = { 0 };

	tasks_find(reader, at.runtime, at.interpreter, at.modules, NEVER, &tasks);
}

static void read_task(struct reader reader)
{
	CLEANUP(tasks_clear) struct suspended_tasks tasks = { 0 };
	CLEANUP(task_lists_clear) struct task_lists lists = { 0 };

	addresses_add(&lists.tasks, at.object);
	addresses_add(&lists.others, at.coroutine);
	tasks_read(reader, &lists, NEVER, &tasks);
}

static void find_lists(struct reader reader)
{
	CLEANUP(tasks_clear) struct suspended_tasks tasks = { 0 };
	CLEANUP(task_lists_clear) struct task_lists lists = { at.modules };

	tasks_find_lists(reader, at.runtime, at.interpreter, NEVER, &lists);
	tasks_read(reader, &lists, NEVER, &tasks);
}

static void read_collector(struct reader reader)
{
	CLEANUP(collector_clear) struct collector collector = { { "coroutine" } };
	CLEANUP(addresses_clear) struct addresses found = { 0 };

	collector_find_all(&collector, reader, at.runtime, at.interpreter, NEVER, &found);
	collector_find_new(&collector, reader, &found);
}

static void find_modules(struct reader reader)
{
	roots_find_modules(reader, at.interpreter);
}

static void read_objects(struct reader reader)
{
	CLEANUP(addresses_clear) struct addresses members = { 0 };

	free(heap_string(reader, heap_attribute(reader, at.object, "text")));
	heap_int(reader, heap_attribute(reader, at.object, "number"), &(s64){ 0 });
	heap_set_members(reader, heap_attribute(reader, at.object, "members"), &members);
}

static void read_cell(struct reader reader)
{
	free(cells_read(reader, at.interpreter, "/tmp/ipykernel_1/2.py", true).source);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	static void (*const parts[])(struct reader) = {
		decode_lines,	read_threads, read_stack, read_function,
		read_variables, find_tasks,   read_task,  read_collector,
		find_modules,	read_objects, read_cell,  find_lists,
	};
	const char *pid = getenv("ANSWERS_OF");

	if (memory < 0)
		memory = memory_open(getpid(), false);
	if (real_memory < 0 && pid)
		real_memory = memory_open((pid_t)strtol(pid, NULL, 10), false);
	answers = (struct bytes){ data, size };

	const struct layout *layout = layout_of(bytes_number(&answers, 1) % ARRAY_SIZE(versions));
	u8 part = bytes_number(&answers, 1) % ARRAY_SIZE(parts);

	bytes_take(&answers, &at, sizeof(at));
	parts[part]((struct reader){ layout, memory });
	return 0;
}
