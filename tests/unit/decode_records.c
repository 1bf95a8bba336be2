/* Makes the records and batches that BPF and the bridge would send. */
#include <ctype.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "decode_world.h"

void post_as(enum record_type type, u32 pid, u32 tid, u32 value)
{
	struct task_record task = { { next_time(), pid, tid, type, value },
				    .source = world.processes[PID(tid)].source };

	snprintf(task.comm, sizeof(task.comm), "t%u", tid);
	decoder_take(rig.decoder, &task.record, sizeof(task));
	if (type == RECORD_THREAD || type == RECORD_THREAD_EXIT)
		world.announced[tid] = type == RECORD_THREAD;
	if (type == RECORD_EXEC || type == RECORD_EXIT || type == RECORD_FORK) {
		free(world.processes[pid].buffers);
		world.processes[pid] = (struct traced){ .followed = type != RECORD_EXIT };
		memset(&world.announced[pid], 0, 10);
	}
}

void post(enum record_type type, u32 tid, u32 value)
{
	post_as(type, PID(tid), tid, value);
}

/* As BPF does before a thread's first event. */
static struct record header(enum record_type type, u32 tid, u32 value)
{
	if (!world.announced[tid])
		post(RECORD_THREAD, tid, tid);
	return (struct record){ next_time(), PID(tid), tid, type, value };
}

static void report(u32 pid, enum source source, bool midway)
{
	struct attach_report_record out = { { next_time(), pid, pid, RECORD_ATTACH_REPORT },
					    source,
					    .midway = midway,
					    .version = "3",
					    .executable = "python",
					    .command = "app" };

	out.image.layout = (struct layout){ world.options.minor ? world.options.minor : 13,
					    .runtime_interpreters = 8, .interp_eval_frame = 8 };
	world.processes[pid].source = source;
	world.processes[pid].followed = true;
	decoder_take(rig.decoder, &out.record, sizeof(out));
}

void launch(u32 pid, enum source source)
{
	post(RECORD_EXEC, pid, 0);
	report(pid, source, false);
	if (source == SOURCE_BRIDGE)
		post(RECORD_HOOKED, pid, 0);
}

void attach(u32 pid, enum source source)
{
	report(pid, source, true);
}

void hand_over_to_samples(u32 pid)
{
	struct attach_report_record out = { { next_time(), pid, pid, RECORD_ATTACH_REPORT },
					    SOURCE_SAMPLE,
					    .hands_over = true };

	decoder_take(rig.decoder, &out.record, sizeof(out));
}

void fork_from(u32 tid, u32 child)
{
	post_as(RECORD_FORK, child, tid, PID(tid));
	world.processes[child].source = world.processes[PID(tid)].source;
	world.processes[child].described = world.processes[PID(tid)].described;
}

static void post_function(struct record record, u32 id, enum origin origin)
{
	struct function_record out = { record,
				       .line = id,
				       .origin = origin,
				       .qualified = true,
				       .source = world.processes[record.pid].source,
				       .shown = true };
	struct function function;
	u8 *end = out.bytes;

	fill_function(id, &function);
	filter_judge(&world.filter.filter, &function);
	out.matches = function.matches;
	for (u32 i = 0; i < TEXT_COUNT; i++)
		end = mempcpy(end, function.texts[i].bytes,
			      out.lengths[i] = function.texts[i].length);
	decoder_take(rig.decoder, &out.record, end - (u8 *)&out);
}

/* Sends the function's names, if the process hasn't yet. */
static u32 define(u32 pid, u32 id, enum origin origin)
{
	if (!(world.processes[pid].described >> id & 1))
		post_function((struct record){ rig.now, pid, pid, RECORD_FUNCTION, id }, id,
			      origin);
	world.processes[pid].described |= 1ULL << id;
	return id;
}

u32 function_id(u32 pid, const char *name)
{
	return define(pid, id_of(name, strlen(name)), ORIGIN_USER);
}

void script(u32 tid, const char *request)
{
	struct script_record out = { header(RECORD_SCRIPT, tid, 0) };

	out.record.value = sprintf((char *)out.name, SCRIPT_PREFIX "%s", request);
	decoder_take(rig.decoder, &out.record, sizeof(out));
}

void switch_at(u32 tid, const char *function)
{
	struct record out = header(RECORD_SWITCH, tid, function_id(PID(tid), function));

	decoder_take(rig.decoder, &out, sizeof(out));
}

void wait_for(u32 tid, enum wait_for what, int syscall, u64 ms)
{
	struct wait_record out = { .wait = { next_time(), .syscall = syscall, .what = what } };

	pass_ms(ms);
	out.record = (struct record){ rig.now, PID(tid), tid, RECORD_WAIT };
	decoder_take(rig.decoder, &out.record, sizeof(out));
}

void gil_holder(u32 tid, u32 holder, const char *function)
{
	post_function(header(RECORD_HOLDER, tid, holder), id_of(function, strlen(function)),
		      ORIGIN_USER);
}

/* The bridge's batches. */

static struct batch *batch_of(u32 tid)
{
	struct batch *batch = &buffers_of(PID(tid))->slots[tid % 10].batch;

	if (!batch->header.stream)
		batch->header = (struct batch_header){ ++world.streams, .base = rig.now,
						       .buffers = 1, .slot = tid % 10 };
	return batch;
}

void restart_stream(u32 tid)
{
	batch_of(tid)->header.stream = 0;
	batch_of(tid)->header.flags = BATCH_SETTLES;
}

static void add_word(u32 tid, enum word_sort sort, u64 value)
{
	struct batch *batch = batch_of(tid);

	assert_true(batch->header.count < BATCH_EVENTS);
	batch->events[batch->header.count++] = sort == WORD_PAYLOAD ?
						       payload_word(WORD_PAYLOAD, value) :
						       value | sort << WORD_SORT_SHIFT |
							       (next_time() - batch->header.base)
								       << EVENT_TIME_SHIFT;
}

static void next_batch(struct batch_header *batch)
{
	batch->first += TAKE(batch->count, 0);
	batch->base = rig.now;
	batch->flags = 0;
}

void send_batch(u32 tid)
{
	struct batch *batch = batch_of(tid);
	struct batch_record out = { header(RECORD_BATCH, tid, batch->header.count), *batch };

	next_batch(&batch->header);
	decoder_take(rig.decoder, &out.record, sizeof(out));
}

void lose_batch(u32 tid, struct gap gap)
{
	struct gap_record out = { header(RECORD_GAP, tid, 0), gap };

	out.gap.time = rig.now;
	out.gap.last = next_time();
	if (world.processes[PID(tid)].source == SOURCE_BRIDGE) {
		struct batch_header *batch = &batch_of(tid)->header;

		next_batch(batch);
		out.gap.stream = batch->stream;
		out.gap.position = batch->first;
		out.gap.slot = batch->slot;
	}
	rig.counters.lost_calls += gap.calls;
	rig.counters.lost_returns += gap.returns;
	decoder_take(rig.decoder, &out.record, sizeof(out));
}

void note(u32 tid, enum note type, u64 number, const char *text)
{
	size_t length = strlen(text);

	add_word(tid, WORD_PAYLOAD, number);
	for (size_t at = 0; at < length; at += PAYLOAD_BYTES) {
		u64 bytes = 0;

		for (size_t i = 0; i < PAYLOAD_BYTES && at + i < length; i++)
			bytes |= (u64)(text[at + i] == '|' ? 0 : (u8)text[at + i]) << 8 * i;
		add_word(tid, WORD_PAYLOAD, bytes);
	}
	add_word(tid, WORD_NOTE, type | length << NOTE_LENGTH_SHIFT);
}

static void add_event(u32 tid, bool is_c, u32 event)
{
	if (world.processes[PID(tid)].source == SOURCE_NATIVE) {
		struct record out = header(RECORD_CALL, tid, event);

		decoder_take(rig.decoder, &out, sizeof(out));
	} else {
		add_word(tid, is_c ? WORD_C_CALL : WORD_CALL, event);
	}
}

void buffer(u32 tid, const char *events)
{
	for (char *at = (char *)events; *at;) {
		if (*at == '+') {
			pass_ms(strtoul(at, &at, 10));
		} else if (*at == ')' || *at == ']') {
			add_event(tid, *at++ == ']', ID_RETURN);
		} else if (isspace(*at)) {
			at++;
		} else {
			u32 running = *at == '^' ? EVENT_RUNNING : 0;
			size_t length = strcspn(at += !!running, "([");
			bool is_c = at[length] == '[';

			add_event(tid, is_c,
				  running | define(PID(tid), id_of(at, length),
						   is_c ? ORIGIN_C : ORIGIN_USER));
			at += length + 1;
		}
	}
}

void calls(u32 tid, const char *events)
{
	buffer(tid, events);
	if (world.processes[PID(tid)].source != SOURCE_NATIVE)
		send_batch(tid);
}
