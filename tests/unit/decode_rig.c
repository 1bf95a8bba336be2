#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "decode/kinds/table.h"
#include "decode_sink.h"
#include "decode_world.h"

static const struct source_traits *source_traits_of(enum source source)
{
	static const struct source_traits sources[] = {
		[SOURCE_NATIVE] = { .cost = { 2500, 0 },
				    .pause = PAUSE_BY_HELPER,
				    .shared_function_ids = true,
				    .filters_in_bpf = true,
				    .lists_hidden_calls = true },
		[SOURCE_BRIDGE] = { .cost = { 50, 50 },
				    .frame_hook_cost = { 80, 40 },
				    .request_cost = 2500,
				    .frame_hook_before = 12,
				    .starts_late = true },
		[SOURCE_SAMPLE] = { .pause = PAUSE_NEVER, .gives_samples = true },
	};

	return &sources[source];
}

struct rig rig;
struct world world;

static u64 now(void)
{
	return rig.now;
}

u64 next_time(void)
{
	return rig.now += 1000;
}

void pass_ms(u64 ms)
{
	rig.now += ms * MS;
}

u32 id_of(const char *name, size_t length)
{
	u32 id = 1;

	while (world.names[id] &&
	       (strlen(world.names[id]) != length || strncmp(world.names[id], name, length) != 0))
		id++;
	assert_true(id + 1 < MOST_NAMES);
	if (!world.names[id])
		world.names[id] = strndup(name, length);
	return id;
}

void fill_function(u32 id, struct function *function)
{
	const char *texts[] = { "/app.py", world.names[id], "app" };

	*function = (struct function){ .line = id, .qualified = true };
	for (u32 i = 0; i < TEXT_COUNT; i++)
		function->texts[i].length =
			sprintf((char *)function->texts[i].bytes, "%s", texts[i]);
}

struct shared_buffers *buffers_of(u32 pid)
{
	if (!world.processes[pid].buffers)
		world.processes[pid].buffers = must_allocate(BUFFERS_SIZE);
	return world.processes[pid].buffers;
}

/* The host. A handle is a pid, a thread's state is its tid, and a code object is a function id. */

static bool is_followed(struct decoder_host *host, u32 pid, u64 program)
{
	return world.processes[pid].followed;
}

static void visit_threads(struct decoder_host *host, thread_visitor visit, struct decoder *decoder)
{
	for (u32 tid = 0; tid < RIG_IDS; tid++) {
		if (rig.tasks[tid].state.tid)
			visit(decoder, &rig.tasks[tid].state);
	}
}

static void register_threads(struct decoder_host *host, u32 pid)
{
}

static bool read_call_filter(struct decoder_host *host, u32 tid, struct call_filter *filter)
{
	*filter = rig.tasks[tid].call_filter;
	return true;
}

static int filter_unsent(struct decoder_host *host, bool last)
{
	return (int)host->unsent->header.count;
}

static bool ask_helper(struct decoder_host *host, enum helper_request what, u32 pid, u32 sleep)
{
	static const char *const verbs[] = { "attach", "pause", "wake" };
	size_t used = strlen(rig.asked);

	snprintf(rig.asked + used, sizeof(rig.asked) - used, "%s %u; ", verbs[what], pid);
	return true;
}

static int open_memory(pid_t pid, bool writable)
{
	return pid;
}

static int open_buffers(pid_t pid, const struct batch_header *header)
{
	return pid;
}

static int read_buffers(int pid, u64 offset, void *bytes, size_t size)
{
	if (pid < 0)
		return -EBADF;
	memcpy(bytes, (char *)buffers_of(pid) + offset, size);
	return 0;
}

static int write_buffers(int pid, u64 offset, const void *bytes, size_t size)
{
	memcpy((char *)buffers_of(pid) + offset, bytes, size);
	return 0;
}

static void close_handle(int *handle)
{
	*handle = -1;
}

static u64 any_word(struct reader reader, u64 address)
{
	return 1;
}

/* A frame's address is the length of the stack's text up to its end. */
static u64 top_of(struct reader reader, u64 tid)
{
	return rig.tasks[tid].stack ? strlen(rig.tasks[tid].stack) : 0;
}

static u64 caller_of(struct reader reader, u64 frame)
{
	return frame - 1;
}

static void find_threads(struct reader reader, pid_t pid, u64 runtime, struct python_threads *found)
{
	found->entries = must_allocate(10 * sizeof(*found->entries));
	for (pid_t tid = pid; tid < pid + 10; tid++) {
		if (top_of(reader, tid))
			found->entries[found->count++] = (struct python_thread){ tid, tid };
	}
}

static bool read_stack(struct reader reader, u64 tid, u64 deadline, struct stack *stack)
{
	const char *text = rig.tasks[tid].stack;

	stack->top = top_of(reader, tid);
	for (size_t end = stack->top, start; end; end = start - !!start) {
		for (start = end; start && text[start - 1] != ' ';)
			start--;
		GROW(stack->frames, stack->capacity, stack->count + 1);
		stack->frames[stack->count++] =
			(struct stack_frame){ end, id_of(text + start, end - start) };
	}
	return true;
}

static bool describe(struct reader reader, const struct stack_frame *frame, struct function *to)
{
	fill_function(frame->code, to);
	return true;
}

static char *thread_name(pid_t tid)
{
	return must_format("t%d", tid);
}

static char *no_name(pid_t pid)
{
	return NULL;
}

static u64 no_run_delay(pid_t tid)
{
	return 0;
}

static bool read_usage(pid_t pid, u64 *cpu_time, u64 *resident_bytes)
{
	*cpu_time = rig.tasks[pid].cpu_time;
	if (resident_bytes)
		*resident_bytes = rig.tasks[pid].resident;
	return rig.tasks[pid].resident;
}

/* The capture. */

static int open_file(void *context, struct sink **file)
{
	fputs(world.file_count++ ? "--\n" : "", world.out);
	*file = text_sink_new(world.out, world.options.times);
	return 0;
}

static void on_dump(void *context, const struct flight_dump *written)
{
	size_t used = strlen(rig.fired);

	if (written->triggers)
		snprintf(rig.fired + used, sizeof(rig.fired) - used, "%llu: %s %llu ms%s%s%s; ",
			 written->triggers, written->slowest->name, written->duration / NS_PER_MS,
			 written->slowest_is_running ? " running" : "",
			 written->slowest_cut ? " cut " : "", cut_name(written->slowest_cut));
}

static void add_rule(enum rule_kind kind, const char *text)
{
	struct error error;

	assert_true(!text || filter_add_rule(&world.filter, kind, text, &error) >= 0);
}

static void build_filter(const struct rig_options *options)
{
	struct error error;

	filter_init(&world.filter);
	world.filter.filter.events = options->kinds ?
					     options->kinds :
					     (KIND_MARK - 1) & ~(KIND_SAMPLES | KIND_NATIVE |
								 KIND_REQUESTS | KIND_MEMORY);
	assert_true(!options->filter || filter_add(&world.filter, options->filter, &error) >= 0);
	add_rule(RULE_TRIGGER, options->trigger);
	world.trigger = (struct trigger){ 1, world.filter.rules[0].limits.min_duration,
					  world.filter.rules[0].limits.max_depth };
	add_rule(RULE_START, options->start_on);
	world.filter.rules[!!options->trigger].only_call = options->only_call;
	add_rule(RULE_STOP, options->stop_on);
	add_rule(RULE_WITHIN, options->within);
}

void rig_start(const struct rig_options *options)
{
	rig_teardown(NULL);
	rig.now = TRACE_EPOCH_NS;
	rig.host = (struct decoder_host){ now,
					  is_followed,
					  visit_threads,
					  register_threads,
					  read_call_filter,
					  filter_unsent,
					  &world.unsent,
					  ask_helper,
					  true,
					  open_memory,
					  open_buffers,
					  read_buffers,
					  write_buffers,
					  close_handle,
					  any_word,
					  top_of,
					  caller_of,
					  find_threads,
					  read_stack,
					  describe,
					  thread_name,
					  no_name,
					  read_usage,
					  no_run_delay };
	world.options = *options;
	world.audit[0] = options->audit;
	world.ticks.history[0].rate = 1ULL << 32;
	world.out = open_memstream(&world.text, &world.size);
	build_filter(options);
	world.sink = world.files =
		file_rotation_new(&(struct file_rotation_options){ options->limits, open_file });
	if (options->flight.last) {
		world.options.flight.bytes = 1 << 20;
		world.sink = flight_new(&(struct flight_options){
			world.options.flight, &world.trigger, !!options->trigger, world.files,
			on_dump, NULL, now });
	}
	rig.decoder = decoder_new(&(struct decoder_options){
		&rig.host, event_decoders, source_traits_of, &world.ticks, &world.filter,
		&world.symbols, world.sink, &rig.outcome,
		.settings = { .start_stopped = options->stopped,
			      .max_overhead = options->max_overhead,
			      .min_wait = options->min_wait,
			      .audit_patterns = options->audit ? world.audit : NULL } });
}

void tick(void)
{
	decoder_drained(rig.decoder, next_time());
	decoder_check_stacks(rig.decoder);
	decoder_settle(rig.decoder);
	assert_int_equal(world.sink->flush(world.sink), 0);
	if (world.sink != world.files)
		flight_wait(world.sink);
}

void dump(void)
{
	tick();
	flight_dump(world.sink, rig.now, false);
	flight_wait(world.sink);
}

const char *rig_finish(void)
{
	next_time();
	decoder_finish(rig.decoder, rig.counters);
	if (world.sink != world.files)
		flight_dump(world.sink, rig.now, true);
	assert_int_equal(world.sink->finish(world.sink), 0);
	rig.outcome.limit = world.sink->totals.limit;
	fflush(world.out);
	return world.text;
}

int rig_teardown(void **state)
{
	if (!rig.decoder)
		return 0;
	decoder_free(rig.decoder);
	if (world.sink != world.files)
		sink_destroy(&world.sink);
	sink_destroy(&world.files);
	fclose(world.out);
	free(world.text);
	for (u32 i = 0; i < MOST_NAMES; i++)
		free(world.names[i]);
	for (u32 i = 0; i < RIG_IDS; i++)
		free(world.processes[i].buffers);
	outcome_clear(&rig.outcome);
	symbols_clear(&world.symbols);
	memset(&world, 0, sizeof(world));
	memset(&rig, 0, sizeof(rig));
	return 0;
}
