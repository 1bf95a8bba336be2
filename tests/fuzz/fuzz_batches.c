/*
 * All that a process can send the decoder, in any order: its batches, calls, functions, notes,
 * requests, samples and allocations, its shared buffers and its stacks. The input fills in what BPF
 * passes on unchecked. BPF itself is tried by tests/e2e/test_distrust.py, and is left out here for
 * speed.
 */
#include "attach/sources.h"
#include "decode/kinds/table.h"
#include "fuzz.h"
#include "scripted_host.h"
#include "trace/file_rotation.h"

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
		u64 lasted = MIN(bytes_number(rest, 1) << 22, world.now - 1);

		out->wait = (struct wait){ lasted ? world.now - lasted : 0,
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
	static const u32 sources[] = { SOURCE_BRIDGE, SOURCE_SAMPLE, SOURCE_NATIVE, SOURCE_NONE };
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
		record->value = record->pid + (record->value & 6);
		break;
	case RECORD_FORK:
		record->value = record->pid ^ 1;
		break;
	case RECORD_ATTACH_REPORT:
		out->report = (struct attach_report_record){
			*record,
			sources[record->value % ARRAY_SIZE(sources)],
			.midway = record->value >> 16 & 1,
			.hands_over = record->value >> 17 & 1,
			.reloaded = record->value >> 18 & 1,
			.ended = record->value >> 19 & 1,
			.image.layout = { .minor = 15 - (record->value >> 8) % 8,
					  .runtime_interpreters = 8,
					  .interp_eval_frame = 8 },
			.version = "3.13.0",
			.reason = "a reason",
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
	static const size_t offsets[] = { offsetof(struct shared_buffers, slots),
					  offsetof(struct shared_buffers, slots[0].call_filter),
					  offsetof(struct shared_buffers, slots[0].unhooked),
					  offsetof(struct shared_buffers, hook) };
	size_t size = bytes_number(rest, 1);
	size_t offset = offsets[bytes_number(rest, 1) % ARRAY_SIZE(offsets)];

	bytes_take(rest, shared + offset, MIN(size, sizeof(*world.buffers) - offset));
}

/* All that a capture does at a tick. */
static void run_timers(struct decoder *decoder, bool dumps)
{
	decoder_drained(decoder, world.now);
	decoder_sample(decoder);
	if (dumps)
		decoder_prepare_dump(decoder);
	decoder_check_stacks(decoder);
	decoder_settle(decoder);
	REQUIRE(decoder_count_traced(decoder) <= 2);
	decoder_has_targets(decoder);
	decoder_is_waking(decoder);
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

	world.now += 1ULL << (who >> 3);
	if (which > ARRAY_SIZE(types) && who & 2) {
		bytes_take(rest, &world.processes, sizeof(world.processes));
	} else if (which > ARRAY_SIZE(types)) {
		fill_buffer(world.buffers[who & 1], rest);
	} else if (which == ARRAY_SIZE(types) && who & 2) {
		run_timers(decoder, who & 4);
	} else if (which == ARRAY_SIZE(types)) {
		decoder_drained(decoder, world.now);
		decoder_settle(decoder);
	} else {
		memset(&out, 0, sizeof(struct task_record));
		out.record = (struct record){ world.now, pid, pid + (who & 6), types[which],
					      bytes_number(rest, 4) };
		decoder_take(decoder, &out.record, complete(&out, rest));
	}
}

static int open_part(void *format, struct sink **file)
{
	*file = checker_new(*(u8 *)format);
	return 0;
}

static void choose_filter(struct filter_builder *filter, u8 choices, u8 more)
{
	struct error error;

	filter_init(filter);
	filter->filter.events = ((1U << EVENT_KINDS) - 1) & ~KIND_NATIVE &
				~(more & 4 ? KINDS_OF_SCHEDULER : 0) &
				~(more & 8 ? KIND_REQUESTS : 0);
	filter->filter.memory_rate = LEAST_MEMORY_RATE;
	if (choices & 32) {
		filter_add_rule(filter, RULE_START, "starts", &error);
		filter_add_rule(filter, RULE_STOP, "stops", &error);
	}
	if (more & 16)
		filter_add_rule(filter, RULE_TRIGGER, "func==outer && duration>1ms", &error);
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

	memset(&world, 0, sizeof(world));
	world.now = NS_PER_S;
	choose_filter(&filter, choices, more);

	struct decoder *decoder = decoder_new(&(struct decoder_options){
		&scripted_host, event_decoders, source_traits_of, &ticks, &filter, &symbols, sink,
		&outcome,
		.settings = { .start_stopped = choices & 16,
			      .embed_source = more & 32,
			      .resident_trigger = 100 << 20,
			      .max_overhead = choices & 8 ? 0.05 : 0,
			      .rate = DEFAULT_RATE,
			      .slow = more & 1 ? NS_PER_MS : 0,
			      .request_bytes = more & 2 ? 4096 : 1 << 20 },
		sources_hand_over(more & 64 ? PROBES_PASSIVE : PROBES_AUTO) });

	while (rest.size)
		step(decoder, &rest);
	decoder_finish(decoder, (struct counters){ 0 });
	decoder_free(decoder);
	sink->finish(sink);
	return 0;
}
