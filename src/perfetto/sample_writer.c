#include <uthash.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "perfetto/perfetto_fields.h"
#include "perfetto/samples.h"

enum {
	PYTHON_MAPPING = 1,
	NATIVE_MAPPING,
};

struct interned {
	u32 iid;
	UT_hash_handle hh;
	u32 key[];
};

static u32 find(struct interned *table, const u32 *key, size_t words)
{
	struct interned *entry;

	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): all bytes are set */
	HASH_FIND(hh, table, key, words * sizeof(u32), entry);
	return entry ? entry->iid : 0;
}

static u32 add(struct sample_writer *writer, struct interned **table, const u32 *key, size_t words)
{
	struct interned *entry = must_allocate(sizeof(*entry) + words * sizeof(u32));

	entry->iid = HASH_COUNT(*table) + 1;
	memcpy(entry->key, key, words * sizeof(u32));
	HASH_ADD(hh, *table, key, words * sizeof(u32), entry);
	writer->words += words;
	return entry->iid;
}

static void clear_table(struct interned **table)
{
	struct interned *entry = *table;

	HASH_CLEAR(hh, *table);
	while (entry)
		free(TAKE(entry, entry->hh.next));
}

void sample_writer_clear(struct sample_writer *writer)
{
	clear_table(&writer->names);
	clear_table(&writer->frames);
	clear_table(&writer->callstacks);
	writer->words = 0;
}

static u8 *put_mapping(u8 *out, u32 iid, const char *name)
{
	u8 *entry = pb_open(out, INTERNED_MAPPING_PATH);

	out = pb_close(entry, pb_string(pb_number(entry, ENTRY_IID, iid), ENTRY_NAME, name));
	entry = pb_open(out, INTERNED_MAPPING);
	return pb_close(entry, pb_number(pb_number(entry, ENTRY_IID, iid), MAPPING_PATH, iid));
}

static u8 *put_name(struct sample_writer *writer, u8 *out, const struct symbol *symbol)
{
	AUTO_FREE char *title = symbol_title(symbol);
	u8 *entry = pb_open(out, INTERNED_FUNCTION_NAME);

	out = pb_number(entry, ENTRY_IID, add(writer, &writer->names, &symbol->index, 1));
	out = pb_number(pb_string(out, ENTRY_NAME, title), ENTRY_CATEGORY, symbol->category);
	if (symbol_has_file(symbol)) {
		u8 *location = pb_open(out, ENTRY_LOCATION);

		out = pb_close(location, location_put(location, symbol, writer->sources));
	}
	return pb_close(entry, out);
}

static const struct symbol *first_unnamed(const struct sample_writer *writer,
					  const struct sample *sample)
{
	for (size_t i = 0; i < sample->depth; i++) {
		if (!find(writer->names, &sample->frames[i].symbol->index, 1))
			return sample->frames[i].symbol;
	}
	return sample->wait && !find(writer->names, &sample->wait->index, 1) ? sample->wait : NULL;
}

u8 *sample_writer_prepare(struct sample_writer *writer, u8 *out, const struct sample *sample)
{
	if (writer->words > MOST_INTERNED_WORDS - 4 * SAMPLE_DEEPEST)
		sample_writer_clear(writer);

	const struct symbol *symbol = first_unnamed(writer, sample);
	bool starts = !writer->words;

	if (!symbol)
		return NULL;

	u8 *packet = pb_open(out, TRACE_PACKET);

	out = pb_number(packet, PACKET_SEQUENCE, writer->sequence);
	out = pb_number(out, PACKET_SEQUENCE_FLAGS,
			starts ? SEQUENCE_CLEARED : SEQUENCE_NEEDS_STATE);

	u8 *data = out = pb_open(pb_open(out, PACKET_SAMPLE), PACKET_INTERNED_DATA);

	if (starts)
		out = put_mapping(put_mapping(out, PYTHON_MAPPING, "python"), NATIVE_MAPPING,
				  "native");
	return pb_close(packet, pb_close(data, put_name(writer, out, symbol)));
}

static u8 *intern_frame(struct sample_writer *writer, u8 *out, const struct sample_frame *frame,
			u32 *iid)
{
	u32 key[] = { frame->symbol->index, frame->line };

	if ((*iid = find(writer->frames, key, 2)))
		return out;
	*iid = add(writer, &writer->frames, key, 2);

	u8 *entry = pb_open(out, INTERNED_FRAME);

	out = pb_number(pb_number(entry, ENTRY_IID, *iid), FRAME_FUNCTION_NAME,
			find(writer->names, key, 1));
	out = pb_number(out, FRAME_MAPPING,
			frame->symbol->category == CATEGORY_NATIVE ? NATIVE_MAPPING :
								     PYTHON_MAPPING);
	return pb_close(entry, pb_number(out, FRAME_ADDRESS, frame->line));
}

static u8 *intern_callstack(struct sample_writer *writer, u8 *out, const struct sample *sample,
			    u32 *iid)
{
	u8 *data = pb_open(out, PACKET_INTERNED_DATA), *end = data;
	u32 frames[SAMPLE_DEEPEST] = { 0 };

	for (size_t i = 0; i < sample->depth; i++)
		end = intern_frame(writer, end, &sample->frames[i], &frames[i]);
	if ((*iid = find(writer->callstacks, frames, sample->depth)))
		return out;
	*iid = add(writer, &writer->callstacks, frames, sample->depth);

	u8 *entry = pb_open(end, INTERNED_CALLSTACK);

	end = pb_number(entry, ENTRY_IID, *iid);
	for (size_t i = 0; i < sample->depth; i++)
		end = pb_number(end, CALLSTACK_FRAME, frames[i]);
	return pb_close(data, pb_close(entry, end));
}

u8 *sample_writer_put(struct sample_writer *writer, u8 *out, const struct sample *sample, u32 track,
		      u32 pid, u32 tid)
{
	u8 *packet = pb_open(out, TRACE_PACKET), *part;
	u32 callstack;

	out = pb_number(pb_number(packet, PACKET_TIMESTAMP, sample->time), PACKET_SEQUENCE,
			writer->sequence);
	out = pb_number(out, PACKET_SEQUENCE_FLAGS, SEQUENCE_NEEDS_STATE);
	out = intern_callstack(writer, out, sample, &callstack);
	if (!sample->wait && !sample->memory.site) {
		part = pb_open(out, PACKET_PERF_SAMPLE);
		out = pb_number(pb_number(part, PERF_PID, pid), PERF_TID, tid);
		out = pb_close(part, pb_number(pb_number(out, PERF_CALLSTACK, callstack), PERF_MODE,
					       PERF_MODE_USER));
	}
	part = pb_open(out, PACKET_SAMPLE);
	out = pb_number(pb_number(part, SAMPLE_TRACK, track), SAMPLE_CALLSTACK, callstack);
	out = pb_number(pb_number(out, SAMPLE_PERIOD, sample->period), SAMPLE_COUNT, sample->count);
	if (sample->wait)
		out = pb_number(out, SAMPLE_WAIT, find(writer->names, &sample->wait->index, 1));
	if (sample->holds_gil)
		out = pb_number(out, SAMPLE_HOLDS_GIL, true);
	if (sample->beside_calls)
		out = pb_number(out, SAMPLE_BESIDE_CALLS, true);
	if (sample->memory.site) {
		out = pb_number(pb_number(out, SAMPLE_SITE, sample->memory.site), SAMPLE_LIVE_BYTES,
				sample->memory.live);
		out = pb_number(out, SAMPLE_BYTES_BEFORE, sample->memory.before);
		out = pb_number(out, SAMPLE_ALLOCATED_BYTES, sample->memory.allocated);
	}
	return pb_close(packet, pb_close(part, out));
}
