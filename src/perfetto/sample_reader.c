#include "base/cleanup.h"
#include "base/memory.h"
#include "perfetto/perfetto_fields.h"
#include "perfetto/samples.h"

static bool take_name(struct sample_reader *reader, struct symbols *symbols, struct pb_span entry)
{
	u64 category = pb_find(entry, ENTRY_CATEGORY).number;
	struct pb_field location = pb_find(entry, ENTRY_LOCATION);
	AUTO_FREE char *name = field_text(entry, ENTRY_NAME);
	bool is_wait = category == CATEGORY_IDLE || category == CATEGORY_GIL;

	if (category != CATEGORY_SAMPLE &&
	    (location.id ? category >= ORIGIN_COUNT && category != CATEGORY_NATIVE : !is_wait))
		return false;
	GROW(reader->names, reader->name_capacity, reader->name_count + 1);
	reader->names[reader->name_count++] =
		location.id ? location_take(symbols, category, pb_find(entry, ENTRY_NAME).span,
					    location.span) :
			      symbols_label(symbols, category, name);
	return true;
}

static const struct symbol *name_of(const struct sample_reader *reader, u64 iid)
{
	return iid - 1 < reader->name_count ? reader->names[iid - 1] : NULL;
}

static bool take_frame(struct sample_reader *reader, struct pb_span entry)
{
	const struct symbol *symbol = name_of(reader, pb_find(entry, FRAME_FUNCTION_NAME).number);

	GROW(reader->frames, reader->frame_capacity, reader->frame_count + 1);
	reader->frames[reader->frame_count++] =
		(struct sample_frame){ symbol, pb_find(entry, FRAME_ADDRESS).number };
	return symbol && !symbol_is_wait(symbol) && !symbol->caller_only;
}

static bool take_callstack(struct sample_reader *reader, struct pb_span entry)
{
	size_t first = reader->stack_frame_count;

	for (struct pb_field field; pb_next(&entry, &field);) {
		if (field.id != CALLSTACK_FRAME)
			continue;
		if (field.number - 1 >= reader->frame_count ||
		    reader->stack_frame_count - first == SAMPLE_DEEPEST)
			return false;
		GROW(reader->stack_frames, reader->stack_frame_capacity,
		     reader->stack_frame_count + 1);
		reader->stack_frames[reader->stack_frame_count++] =
			reader->frames[field.number - 1];
	}
	GROW(reader->stack_ends, reader->stack_capacity, reader->stack_count + 2);
	reader->stack_ends[++reader->stack_count] = reader->stack_frame_count;
	return reader->stack_frame_count > first;
}

static bool take_interned(struct sample_reader *reader, struct symbols *symbols,
			  struct pb_span data)
{
	bool sound = true;

	for (struct pb_field entry; sound && pb_next(&data, &entry);) {
		if (entry.id == INTERNED_FUNCTION_NAME)
			sound = take_name(reader, symbols, entry.span);
		else if (entry.id == INTERNED_FRAME)
			sound = take_frame(reader, entry.span);
		else if (entry.id == INTERNED_CALLSTACK)
			sound = take_callstack(reader, entry.span);
		sound &= reader->name_count + reader->frame_count + reader->stack_frame_count <=
			 MOST_INTERNED_WORDS;
	}
	return sound;
}

bool sample_reader_take(struct sample_reader *reader, struct symbols *symbols,
			struct pb_span packet, struct sample *sample)
{
	struct pb_span own = pb_find(packet, PACKET_SAMPLE).span;
	u64 time = pb_find(packet, PACKET_TIMESTAMP).number,
	    stack = pb_find(own, SAMPLE_CALLSTACK).number;
	u64 period = pb_find(own, SAMPLE_PERIOD).number, count = pb_find(own, SAMPLE_COUNT).number;
	u64 wait = pb_find(own, SAMPLE_WAIT).number;

	*sample = (struct sample){ 0 };
	if (pb_find(packet, PACKET_SEQUENCE_FLAGS).number & SEQUENCE_CLEARED)
		sample_reader_clear(reader);
	if (!take_interned(reader, symbols, pb_find(packet, PACKET_INTERNED_DATA).span))
		return false;
	if (!pb_size(own))
		return true;
	if (stack - 1 >= reader->stack_count || !sample_is_sound(time, period, count))
		return false;
	*sample = (struct sample){ time,
				   period,
				   count,
				   name_of(reader, wait),
				   pb_find(own, SAMPLE_HOLDS_GIL).number,
				   pb_find(own, SAMPLE_BESIDE_CALLS).number,
				   reader->stack_ends[stack] - reader->stack_ends[stack - 1],
				   reader->stack_frames + reader->stack_ends[stack - 1],
				   { pb_find(own, SAMPLE_SITE).number,
				     pb_find(own, SAMPLE_LIVE_BYTES).number,
				     pb_find(own, SAMPLE_BYTES_BEFORE).number,
				     pb_find(own, SAMPLE_ALLOCATED_BYTES).number } };
	return !wait || (sample->wait && symbol_is_wait(sample->wait));
}

void sample_reader_clear(struct sample_reader *reader)
{
	free(reader->names);
	free(reader->frames);
	free(reader->stack_frames);
	free(reader->stack_ends);
	*reader = (struct sample_reader){ 0 };
}
