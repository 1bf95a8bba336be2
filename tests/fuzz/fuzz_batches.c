/*
 * All that a process can send the decoder, in any order: its batches, calls, functions, notes,
 * requests, samples and allocations, and its shared buffers. The input fills in what BPF passes on
 * unchecked. BPF itself is tried by tests/e2e/test_distrust.py, and is left out here for speed.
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
	.thread_name = no_labels,
	.register_threads = for_process,
	.read_call_filter = no_call_filter,
	.forget_code = forget_code,
	.place = stacks_place,
	.describe = stacks_describe,
	.read_lines = stacks_read_lines,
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
	struct step_record step;
	struct peer_record peer;
	struct sample_record sample;
	struct code_record code;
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

static void take_text(struct text *text, struct bytes *rest)
{
	AUTO_FREE char *bytes = bytes_text(rest);

	text_clear(text);
	for (const char *c = bytes; *c; c++)
		text_add_byte(text, *c);
}

static size_t make_code(struct code_record *out, struct bytes *rest)
{
	out->id = bytes_number(rest, 1);
	out->has_names = bytes_number(rest, 1);
	out->has_table = out->has_names & 2;
	out->has_names &= 1;
	out->line = bytes_number(rest, 1);
	take_text(&out->file, rest);
	take_text(&out->name, rest);
	bytes_take(rest, out->table, out->record.value %= LINE_TABLE_BYTES + 1);
	return sizeof(*out);
}

static size_t make_sample(struct sample_record *out, struct bytes *rest)
{
	if (out->record.type == RECORD_ALLOCATION) {
		out->allocation.event = bytes_number(rest, 1);
		out->allocation.address = bytes_number(rest, 1);
		out->allocation.size = 1ULL << bytes_number(rest, 1) % 64;
		out->allocation.weight = ~0ULL >> bytes_number(rest, 1) % 64;
		out->allocation.request = bytes_number(rest, 1);
		out->state = out->kept = 0;
	} else {
		u64 lasted = MIN(bytes_number(rest, 1) << 22, now - 1);

		out->wait = (struct wait){ lasted ? now - lasted : 0,
					   .what = bytes_number(rest, 1) % FOR_COUNT };
		out->state = bytes_number(rest, 1) % (STACK_SKIPPED + 1);
		out->kept = bytes_number(rest, 1);
	}
	out->record.value %= SAMPLE_FRAMES + 1;
	for (u32 i = 0; i < out->record.value; i++)
		out->frames[i] = bytes_number(rest, 4);
	return sizeof(*out);
}

/* Returns its size. */
static size_t complete(union any_record *out, struct bytes *rest)
{
	static const u32 sources[] = { SOURCE_BRIDGE, SOURCE_SAMPLE, SOURCE_NATIVE };
	struct record *record = &out->record;

	switch (record->type) {
	case RECORD_BATCH:
		record->value %= BATCH_EVENTS + 1;
		bytes_take(rest, &out->batch.batch,
			   sizeof(struct batch_header) + record->value * sizeof(u64));
		break;
	case RECORD_FUNCTION:
	case RECORD_HOLDER:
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
		out->report = (struct attach_report_record){
			*record, sources[record->value % ARRAY_SIZE(sources)],
			.image.layout.minor = 15 - (record->value >> 8) % 8, .version = "3.13.0"
		};
		break;
	case RECORD_SAMPLE:
	case RECORD_ALLOCATION:
		return make_sample(&out->sample, rest);
	case RECORD_CODE:
		return make_code(&out->code, rest);
	case RECORD_PEER:
		bytes_take(rest, &out->peer.family, sizeof(out->peer) - sizeof(*record));
		break;
	case RECORD_STEP:
		out->step.key = bytes_number(rest, 5) ?: 1;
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
				    RECORD_SWITCH,  RECORD_SAMPLE,	RECORD_ALLOCATION,
				    RECORD_CODE,    RECORD_PEER,	RECORD_CALL,
				    RECORD_STEP,    RECORD_SETTLE,	RECORD_HOLDER,
				    RECORD_AWAIT,   RECORD_AWAKE,	RECORD_READY };
	static union any_record out;
	u8 which = bytes_number(rest, 1) % (ARRAY_SIZE(types) + 2), who = bytes_number(rest, 1);
	u32 pid = FIRST_PID + (who & 1);

	now += 1ULL << (who >> 3);
	if (which > ARRAY_SIZE(types)) {
		fill_buffer(buffers[who & 1], rest);
	} else if (which == ARRAY_SIZE(types)) {
		decoder_drained(decoder, now);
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
	filter->filter.events = ((1U << EVENT_KINDS) - 1) & ~KIND_NATIVE;
	filter->filter.memory_rate = LEAST_MEMORY_RATE;
	if (choices & 32) {
		filter_add_rule(filter, RULE_START, "starts", &error);
		filter_add_rule(filter, RULE_STOP, "stops", &error);
	}
	if (choices & 1)
		filter_add(filter, "duration>1us", &error);
	if (choices & 2)
		filter_add_rule(filter, RULE_WITHIN, "outer", &error);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	struct bytes rest = { data, size };
	u8 choices = bytes_number(&rest, 1), format = choices >> 6, more = bytes_number(&rest, 1);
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
			      .max_overhead = choices & 8 ? 0.05 : 0,
			      .rate = DEFAULT_RATE,
			      .slow = more & 1 ? NS_PER_MS : 0,
			      .request_bytes = more & 2 ? 4096 : 1 << 20 } });

	while (rest.size)
		step(decoder, &rest);
	decoder_finish(decoder, (struct counters){ 0 });
	decoder_free(decoder);
	sink->finish(sink);
	return 0;
}
