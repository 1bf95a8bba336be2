/*
 * All that a process on the bridge can send the decoder, in any order: its batches, functions,
 * notes and requests, and its shared buffers. The input fills in what BPF passes on unchecked. BPF
 * itself is tried by tests/e2e/test_distrust.py, and is left out here for speed.
 */
#include "attach/sources.h"
#include "decode/decoder.h"
#include "decode/kinds/table.h"
#include "fuzz.h"
#include "trace/file_rotation.h"

#define FIRST_PID 10

static u64 now;
static struct batch unsent;
/* The shared buffers of two processes, up to the end of their first slot. A handle is an index. */
static u8 buffers[2][offsetof(struct shared_buffers, slots[1])];

static u64 read_clock(void)
{
	return now;
}

static bool is_followed(struct decoder_host *host, u32 pid, u64 program)
{
	return true;
}

static void visit_threads(struct decoder_host *host, thread_visitor visit, struct decoder *with)
{
}

static int filter_unsent(struct decoder_host *host, bool last)
{
	return (int)unsent.header.count;
}

static bool ask_helper(struct decoder_host *host, enum helper_request what, u32 pid, u32 sleep)
{
	return true;
}

static int open_memory(pid_t pid, bool writable)
{
	return -ESRCH;
}

static int open_buffers(pid_t pid, const struct batch_header *header)
{
	return pid - FIRST_PID;
}

static int read_buffers(int handle, u64 offset, void *bytes, size_t size)
{
	if (handle < 0 || offset + size > sizeof(*buffers))
		return -EFAULT;
	memcpy(bytes, buffers[handle] + offset, size);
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

/* With no memory to read, the decoder gets no further with stacks than read_word(). */
static struct decoder_host host = {
	.now = read_clock,
	.is_followed = is_followed,
	.visit_threads = visit_threads,
	.filter_unsent = filter_unsent,
	.unsent = &unsent,
	.ask_helper = ask_helper,
	.open_memory = open_memory,
	.open_buffers = open_buffers,
	.read = read_buffers,
	.write = write_buffers,
	.close = close_handle,
	.read_word = read_word,
	.labels = no_labels,
};

union any_record {
	struct record record;
	struct task_record task;
	struct batch_record batch;
	struct function_record function;
	struct gap_record gap;
	struct note_record note;
	struct script_record script;
	struct wait_record wait;
	struct attach_report_record report;
};

static size_t make_function(struct function_record *out, struct bytes *rest)
{
	size_t size = 0;

	out->source = SOURCE_BRIDGE;
	out->matches = bytes_number(rest, 1);
	out->origin = bytes_number(rest, 1);
	out->shown = out->qualified = bytes_number(rest, 1);
	for (u32 i = 0; i < TEXT_COUNT; i++)
		size += out->lengths[i] = bytes_number(rest, 1) * 4;
	bytes_take(rest, out->bytes, size);
	return offsetof(struct function_record, bytes) + size;
}

/* Returns its size. */
static size_t complete(union any_record *out, struct bytes *rest)
{
	struct record *record = &out->record;

	switch (record->type) {
	case RECORD_BATCH:
		record->value %= BATCH_EVENTS + 1;
		bytes_take(rest, &out->batch.batch,
			   sizeof(struct batch_header) + record->value * sizeof(u64));
		break;
	case RECORD_FUNCTION:
		return make_function(&out->function, rest);
	case RECORD_GAP:
		bytes_take(rest, &out->gap.gap, sizeof(struct gap));
		out->gap.gap.time = out->gap.gap.last = record->time;
		break;
	case RECORD_NOTE:
		out->note.note.note = bytes_number(rest, 1);
		out->note.note.number = bytes_number(rest, 1);
		bytes_take(rest, out->note.note.text,
			   out->note.note.length = record->value % TEXT_SIZE);
		break;
	case RECORD_SCRIPT:
		bytes_take(rest, stpcpy((char *)out->script.name, SCRIPT_PREFIX),
			   record->value %= 256);
		record->value += strlen(SCRIPT_PREFIX);
		break;
	case RECORD_WAIT:
		out->wait.wait = (struct wait){ record->time - record->value % 100000000,
						.what = bytes_number(rest, 1) % FOR_COUNT };
		break;
	case RECORD_FORK:
		record->value = record->pid ^ 1;
		break;
	case RECORD_ATTACH_REPORT:
		out->report = (struct attach_report_record){ *record, SOURCE_BRIDGE,
							     .version = "3.13.0" };
		break;
	default:
		break;
	}
	return sizeof(*out);
}

static void fill_buffer(u8 *shared, struct bytes *rest)
{
	size_t size = bytes_number(rest, 1);
	size_t offset = bytes_number(rest, 1) % 2 ? offsetof(struct slot, call_filter) : 0;

	bytes_take(rest, shared + offsetof(struct shared_buffers, slots) + offset, size);
}

static void step(struct decoder *decoder, struct bytes *rest)
{
	static const u8 types[] = { RECORD_BATCH,   RECORD_FUNCTION,	RECORD_GAP,
				    RECORD_NOTE,    RECORD_SCRIPT,	RECORD_WAIT,
				    RECORD_THREAD,  RECORD_THREAD_EXIT, RECORD_FORK,
				    RECORD_EXEC,    RECORD_EXIT,	RECORD_ATTACH_REPORT,
				    RECORD_TROUBLE, RECORD_SIGNAL,	RECORD_HOOKED,
				    RECORD_ASLEEP,  RECORD_HEARTBEAT,	RECORD_MUTED,
				    RECORD_SWITCH };
	static union any_record out;
	u8 which = bytes_number(rest, 1) % (ARRAY_SIZE(types) + 2), who = bytes_number(rest, 1);
	u32 pid = FIRST_PID + (who & 1);

	now += 1ULL << (who >> 3);
	if (which > ARRAY_SIZE(types)) {
		fill_buffer(buffers[who & 1], rest);
	} else if (which == ARRAY_SIZE(types)) {
		decoder_settle(decoder);
	} else {
		memset(&out, 0, sizeof(struct task_record));
		out.record = (struct record){ now, pid, pid + (who & 6), types[which],
					      bytes_number(rest, 4) };
		decoder_take(decoder, &out.record, complete(&out, rest));
	}
}

static int open_part(void *format, struct sink **file)
{
	*file = checker_new(*(u8 *)format);
	return 0;
}

static void choose_filter(struct filter_builder *filter, u8 choices)
{
	struct error error;

	filter_init(filter);
	filter->filter.events = ((1U << EVENT_KINDS) - 1) & ~(KIND_SAMPLES | KIND_NATIVE);
	filter_add_rule(filter, RULE_START, "starts", &error);
	filter_add_rule(filter, RULE_STOP, "stops", &error);
	if (choices & 1)
		filter_add(filter, "duration>1us", &error);
	if (choices & 2)
		filter_add_rule(filter, RULE_WITHIN, "outer", &error);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	struct bytes rest = { data, size };
	u8 choices = bytes_number(&rest, 1), format = choices >> 6;
	CLEANUP(symbols_clear) struct symbols symbols = { 0 };
	CLEANUP(outcome_clear) struct outcome outcome = { 0 };
	CLEANUP(sink_destroy)
	struct sink *sink = choices & 4 ? file_rotation_new(&(struct file_rotation_options){
						  { .split = 500 }, open_part, &format }) :
					  checker_new(format);
	static struct filter_builder filter;
	static const struct ticks ticks = { .history[0].rate = 1ULL << 32 };

	now = NS_PER_S;
	memset(buffers, 0, sizeof(buffers));
	choose_filter(&filter, choices);

	struct decoder *decoder = decoder_new(&(struct decoder_options){
		&host, event_decoders, source_traits_of, &ticks, &filter, &symbols, sink, &outcome,
		.settings = { .start_stopped = choices & 16,
			      .max_overhead = choices & 8 ? 0.05 : 0 } });

	while (rest.size)
		step(decoder, &rest);
	decoder_finish(decoder, (struct counters){ 0 });
	decoder_free(decoder);
	sink->finish(sink);
	return 0;
}
