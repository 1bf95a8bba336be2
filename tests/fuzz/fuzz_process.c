/*
 * A version of CPython, something to read, and then the answer to each read of its memory in turn.
 * So it may change between any two, as a running or a hostile process's does.
 */
#include <fcntl.h>

#include "cpython/interpreter.h"
#include "dump/values.h"
#include "fuzz.h"
#include "heap/cells.h"
#include "heap/roots.h"
#include "heap/tasks.h"
#include "heap/workers.h"

#define MEMORY_FD (-2)
#define ANYWHERE 0x10000
#define NEVER (~0ULL)

static const char *const versions[] = { "3.8",	"3.9",	 "3.10", "3.11",  "3.12",
					"3.13", "3.13t", "3.14", "3.14t", "3.15" };
static struct layout layouts[ARRAY_SIZE(versions)];
static struct bytes answers;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap gives these names
ssize_t __real_pread(int fd, void *to, size_t size, off_t from);
ssize_t __wrap_pread(int fd, void *to, size_t size, off_t from);

/* A long read takes only so many bytes as its first one says, and the rest are zeros. */
ssize_t __wrap_pread(int fd, void *to, size_t size, off_t from)
{
	if (fd != MEMORY_FD)
		return __real_pread(fd, to, size, from);
	if (!answers.size || from < 4096)
		return -1;

	size_t given = size > sizeof(u64) ? bytes_number(&answers, 1) : size;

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

static void read_lines(struct reader reader)
{
	CLEANUP(line_table_clear) struct line_table table = { 0 };

	stacks_read_lines(reader, ANYWHERE, &table);
	line_table_find(&table, (int16_t)bytes_number(&answers, 2));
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

	stacks_find_threads(reader, ANYWHERE, &(struct threads){ statuses, 2 }, &found);
}

static void read_stack(struct reader reader)
{
	CLEANUP(stack_clear) struct stack stack = { 0 };

	stacks_read(reader, ANYWHERE, 0, &stack);
	stack_clear(&stack);
	stacks_walk(reader, ANYWHERE, ANYWHERE, NEVER, &stack);
	free(workers_identify(reader, &stack));
}

static const struct stack_frame frame = { ANYWHERE, ANYWHERE, ANYWHERE };

static void read_function(struct reader reader)
{
	AUTO_FREE struct function *function = must_allocate(sizeof(*function));

	stacks_describe(reader, &frame, function);
}

static void read_variables(struct reader reader)
{
	CLEANUP(variables_clear) struct variables variables = { 0 };

	variables_read(reader, &frame, &variables);
}

static void read_tasks(struct reader reader)
{
	CLEANUP(tasks_clear) struct suspended_tasks tasks = { 0 };

	tasks_find(reader, ANYWHERE, ANYWHERE, ANYWHERE, NEVER, &tasks);
}

static void read_objects(struct reader reader)
{
	CLEANUP(addresses_clear) struct addresses members = { 0 };

	free(heap_string(reader, heap_attribute(reader, ANYWHERE, "a")));
	heap_int(reader, ANYWHERE, &(s64){ 0 });
	heap_set_members(reader, ANYWHERE, &members);
}

static void read_cell(struct reader reader)
{
	free(cells_read(reader, ANYWHERE, "/tmp/ipykernel_1/2.py", true).source);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	static void (*const parts[])(struct reader) = {
		read_lines,	decode_lines, read_threads, read_stack, read_function,
		read_variables, read_tasks,   read_objects, read_cell,
	};

	answers = (struct bytes){ data, size };

	const struct layout *layout = layout_of(bytes_number(&answers, 1) % ARRAY_SIZE(versions));

	parts[bytes_number(&answers, 1) % ARRAY_SIZE(parts)]((struct reader){ layout, MEMORY_FD });
	return 0;
}
