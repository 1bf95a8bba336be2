#include "scripted_host.h"

#include "fuzz.h"

struct world world;
static struct batch unsent;

static u64 read_clock(void)
{
	return world.now;
}

static bool is_followed(struct decoder_host *host, u32 pid, u64 program)
{
	return !world.processes.is_gone;
}

static int filter_unsent(struct decoder_host *host, bool last)
{
	return (int)unsent.header.count;
}

static bool ask_helper(struct decoder_host *host, enum helper_request what, u32 pid, u32 sleep)
{
	return !world.processes.helper_is_busy;
}

static int open_memory(pid_t pid, bool writable)
{
	return pid - FIRST_PID;
}

static int open_buffers(pid_t pid, const struct batch_header *header)
{
	return pid - FIRST_PID;
}

static int read_buffers(int handle, u64 offset, void *bytes, size_t size)
{
	if (handle < 0 || offset + size > sizeof(*world.buffers))
		return -EFAULT;
	memcpy(bytes, world.buffers[handle] + offset, size);
	return 0;
}

static int write_buffers(int handle, u64 offset, const void *bytes, size_t size)
{
	REQUIRE(handle >= 0 && offset + size <= offsetof(struct shared_buffers, hook));
	return 0;
}

static void close_handle(int *handle)
{
	*handle = -1;
}

static char *no_labels(pid_t pid)
{
	return must_copy("");
}

static void for_process(struct decoder_host *host, u32 pid)
{
}

static bool no_call_filter(struct decoder_host *host, u32 tid, struct call_filter *filter)
{
	return false;
}

static void forget_code(struct decoder_host *host, u64 id)
{
}

static void visit_threads(struct decoder_host *host, thread_visitor visit, struct decoder *with)
{
	for (u32 i = 0; i < THREADS_EACH; i++) {
		u8 wait = world.processes.waits[i];
		u64 start = world.now - MIN(1ULL << wait % 32, world.now - 1);
		struct thread_state state = {
			FIRST_PID, FIRST_PID + 2 * i, .lacks_cause = wait >> 7,
			.wait = { start, .what = world.processes.cause % FOR_COUNT },
			.gap = { world.processes.has_gap ? start : 0, start, 1 }
		};

		if (wait)
			visit(with, &state);
	}
}

static u64 any_word(struct reader reader, u64 address)
{
	return world.processes.word;
}

/* A thread's state is its number from 1, and a frame's address is its depth. */
static u64 frame_on_top(struct reader reader, u64 state)
{
	return world.processes.depths[(state - 1) % THREADS_EACH];
}

static u64 frame_below(struct reader reader, u64 frame)
{
	return frame - 1;
}

static void find_threads(struct reader reader, pid_t pid, u64 runtime, struct python_threads *found)
{
	for (u32 i = 0; i < THREADS_EACH; i++) {
		if (!world.processes.depths[i])
			continue;
		GROW(found->entries, found->capacity, found->count + 1);
		found->entries[found->count++] =
			(struct python_thread){ pid + 2 * (pid_t)i, i + 1 };
	}
}

static void make_stack(struct stack *stack, u8 depth)
{
	stack->top = depth;
	stack->count = depth == UINT8_MAX ? SAMPLE_FRAMES + 1 : depth;
	GROW(stack->frames, stack->capacity, stack->count);
	for (size_t i = 0; i < stack->count; i++) {
		u64 level = stack->count - i;

		stack->frames[i] = (struct stack_frame){
			level, world.processes.codes[level % ARRAY_SIZE(world.processes.codes)] + 1
		};
	}
}

static bool read_stack(struct reader reader, u64 state, u64 deadline, struct stack *stack)
{
	make_stack(stack, frame_on_top(reader, state));
	return !world.processes.is_restless;
}

static void set_text(struct text *text, const char *bytes)
{
	text_clear(text);
	while (*bytes)
		text_add_byte(text, *bytes++);
}

static void place(struct reader reader, const struct stack_frame *frame, struct function *function)
{
	set_text(&function->texts[TEXT_MODULE], "main");
	function->origin = (frame->code >> 5) % ORIGIN_COUNT;
}

static bool describe(struct reader reader, const struct stack_frame *frame,
		     struct function *function)
{
	static const char *const names[] = { "leaf", "outer", "starts", "stops" };
	u64 code = frame->code - 1;

	set_text(&function->texts[TEXT_NAME], names[code % ARRAY_SIZE(names)]);
	set_text(&function->texts[TEXT_FILE], code & 4 ? "/tmp/ipykernel_1/2.py" : "/x.py");
	function->line = code >> 3 & 3;
	place(reader, frame, function);
	return code < UINT8_MAX;
}

static bool no_lines(struct reader reader, u64 code, struct line_table *table)
{
	return false;
}

static bool holds_gil(struct reader reader, u64 runtime, u64 state)
{
	return state == 1;
}

static bool no_last_stack(struct decoder_host *host, u32 tid, struct sample_record *sample)
{
	return false;
}

static u64 read_run_delay(pid_t tid)
{
	return world.processes.cpu * NS_PER_MS;
}

static bool read_usage(pid_t pid, u64 *cpu_time, u64 *resident_bytes)
{
	*cpu_time = world.processes.cpu * NS_PER_MS;
	if (resident_bytes)
		*resident_bytes = (u64)world.processes.resident << 20;
	return *cpu_time;
}

static int read_source(struct decoder_host *host, u32 pid, u64 program, const struct owner *owner,
		       const char *path, char **text)
{
	if (world.processes.is_restless)
		return -ETIMEDOUT;
	*text = must_copy("def leaf():\n    pass\n");
	return 0;
}

static void find_task_lists(struct decoder_host *host, struct reader reader, u64 runtime,
			    u64 deadline, struct task_lists *lists)
{
	if (!lists->sets.count && world.processes.word)
		addresses_add(&lists->sets, 1);
}

static void read_tasks(struct decoder_host *host, struct reader reader, struct task_lists *lists,
		       u64 deadline, struct suspended_tasks *tasks)
{
	for (size_t i = 0; i < ARRAY_SIZE(world.processes.task_depths); i++) {
		struct suspended_task task = { i % 2 ? "task" : "greenlet", .address = i + 1 };

		if (!world.processes.task_depths[i])
			continue;
		task.name = must_copy("name");
		make_stack(&task.stack, world.processes.task_depths[i] - 1);
		GROW(tasks->entries, tasks->capacity, tasks->count + 1);
		tasks->entries[tasks->count++] = task;
	}
}

static long read_rank(pid_t pid, pid_t *parent)
{
	*parent = pid ^ 1;
	return world.processes.has_role ? world.processes.cause : -1;
}

static char *identify_worker(struct decoder_host *host, struct reader reader,
			     const struct stack *stack)
{
	return world.processes.has_role ? must_copy("worker 1") : NULL;
}

static struct cell read_cell(struct decoder_host *host, struct reader reader, u64 runtime,
			     const char *file, bool wants_source)
{
	u8 number = world.processes.cause;

	return (struct cell){ number, number && wants_source ? must_copy("leaf()") : NULL };
}

struct decoder_host scripted_host = {
	.now = read_clock,
	.is_followed = is_followed,
	.visit_threads = visit_threads,
	.register_threads = for_process,
	.read_call_filter = no_call_filter,
	.filter_unsent = filter_unsent,
	.unsent = &unsent,
	.ask_helper = ask_helper,
	.can_wake = true,
	.open_memory = open_memory,
	.open_buffers = open_buffers,
	.read = read_buffers,
	.write = write_buffers,
	.close = close_handle,
	.read_word = any_word,
	.top_frame = frame_on_top,
	.calling_frame = frame_below,
	.find_threads = find_threads,
	.read_stack = read_stack,
	.describe = describe,
	.thread_name = no_labels,
	.labels = no_labels,
	.read_usage = read_usage,
	.read_run_delay = read_run_delay,
	.read_source = read_source,
	.place = place,
	.read_lines = no_lines,
	.holds_gil = holds_gil,
	.read_last_stack = no_last_stack,
	.forget_code = forget_code,
	.find_task_lists = find_task_lists,
	.read_tasks = read_tasks,
	.read_rank = read_rank,
	.identify_worker = identify_worker,
	.read_cell = read_cell,
};
