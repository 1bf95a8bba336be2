/*
 * Each thread is a packet sequence of its own, with its track as the default and an incremental
 * clock, so an event carries only a time delta and the numbers of its name and location.
 */
#include "perfetto/perfetto.h"

#include "base/cleanup.h"
#include "base/memory.h"
#include "perfetto/annotations.h"
#include "perfetto/writer_state.h"

static u8 *put_entry(u8 *out, u32 table, u64 iid, const char *name)
{
	u8 *entry = pb_open(out, table);

	return pb_close(entry, pb_string(pb_number(entry, ENTRY_IID, iid), ENTRY_NAME, name));
}

static void note_time(struct writer *w, u64 time)
{
	w->file.first_time = w->file.first_time ? MIN(w->file.first_time, time) : time;
}

static void start_sequence(struct writer *w, struct track *track, u64 time)
{
	u8 *packet = pb_open(w->file.end, TRACE_PACKET);
	u8 *out = pb_number(packet, PACKET_SEQUENCE, track->sequence);
	u8 *part =
		pb_open(pb_number(out, PACKET_SEQUENCE_FLAGS, SEQUENCE_CLEARED), PACKET_DEFAULTS);
	u8 *event =
		pb_open(pb_number(part, DEFAULTS_CLOCK, CLOCK_ID_SEQUENCE), DEFAULTS_TRACK_EVENT);

	out = pb_close(part,
		       pb_close(event, pb_number(event, EVENT_DEFAULTS_TRACK, track_uuid(track))));

	part = pb_open(out, PACKET_CLOCK_SNAPSHOT);
	out = pb_close(part, bundle_writer_put_clock(
				     bundle_writer_put_clock(part, CLOCK_ID_BOOTTIME, time),
				     CLOCK_ID_SEQUENCE, time));

	out = part = pb_open(out, PACKET_INTERNED_DATA);
	for (u32 category = 0; category < CATEGORY_FOREIGN; category++)
		out = put_entry(out, INTERNED_CATEGORY, category + 1, category_name(category));
	track->time = time;
	note_time(w, time);
	commit(w, packet, pb_close(part, out));
}

/* Only as its packet is written, so that both are in one bundle. */
INLINE u32 take_step_field(struct writer *w, struct track *track)
{
	if (track->step_field == PACKET_STEP && track->step_value == STEP_LISTED)
		step_list_add(&w->file.steps, &track->numbers, track->step_number);
	return TAKE(track->step_field, 0);
}

/* Opens a packet with its time, and returns its end. */
INLINE u8 *open_event_packet(struct writer *w, struct track *track, u64 time, u8 **packet)
{
	if (__builtin_expect(!track->time, 0))
		start_sequence(w, track, time);
	*packet = pb_open(w->file.end, TRACE_PACKET);

	u8 *out = pb_number(*packet, PACKET_TIMESTAMP, time - track->time);

	track->time = time;
	out = pb_number(out, PACKET_SEQUENCE, track->sequence);
	if (track->step_field == PACKET_SUSPENDED_FOR)
		track->step_value = time - MIN(time, track->step_value);
	if (track->step_field)
		out = pb_number(out, take_step_field(w, track), track->step_value);
	return pb_number(out, PACKET_SEQUENCE_FLAGS, SEQUENCE_NEEDS_STATE);
}

static u8 *intern(struct writer *w, u8 *out, struct track *track, const struct symbol *symbol)
{
	u8 *data = pb_open(out, PACKET_INTERNED_DATA);

	if (symbol_has_file(symbol)) {
		AUTO_FREE char *name = symbol_title(symbol);
		u8 *location = pb_open(put_entry(data, INTERNED_NAME, symbol->index + 1, name),
				       INTERNED_LOCATION);

		out = pb_number(location, ENTRY_IID, symbol->index + 1);
		out = pb_close(location, location_put(out, symbol, &w->sources));
	} else {
		u8 *entry = pb_open(data, INTERNED_NAME);

		out = pb_string(pb_number(entry, ENTRY_IID, symbol->index + 1), ENTRY_NAME,
				symbol->name);
		out = pb_close(entry, symbol->caller_only ?
					      pb_number(out, ENTRY_IS_CALLER_ONLY, true) :
					      out);
	}
	GROW(track->interned, track->interned_size, symbol->index / 8 + 1);
	track->interned[symbol->index / 8] |= 1 << symbol->index % 8;
	return pb_close(data, out);
}

/* Opens an event outside the track's sequence, whose times must rise. Returns its end. */
static u8 *open_unsequenced(struct writer *w, struct track *track, u64 time, u8 **packet,
			    u8 **event)
{
	*packet = pb_open(w->file.end, TRACE_PACKET);

	u8 *out = pb_number(pb_number(*packet, PACKET_TIMESTAMP, time), PACKET_SEQUENCE,
			    DESCRIPTOR_SEQUENCE);

	note_time(w, time);
	*event = pb_open(out, PACKET_TRACK_EVENT);
	return pb_number(*event, EVENT_TRACK, track_uuid(track));
}

/* Uses Chrome's legacy flows: Perfetto's own follow slice times, and can point backwards. */
static u8 *put_flow_step(u8 *out, const struct instant *instant)
{
	u8 *legacy = pb_open(out, EVENT_LEGACY);

	out = pb_number(legacy, LEGACY_PHASE, FLOW_PHASES[instant->step]);
	out = pb_number(out, LEGACY_BINDS_TO_ENCLOSING, instant->step == FLOW_END);
	return pb_close(legacy, pb_number(out, LEGACY_ID, instant->flow));
}

static void put_unsequenced(struct writer *w, struct track *track, u32 type,
			    const struct instant *instant)
{
	u8 *packet, *event, *out = open_unsequenced(w, track, instant->time, &packet, &event);

	out = instant->step ? put_flow_step(out, instant) : pb_number(out, EVENT_TYPE, type);
	out = pb_string(out, EVENT_CATEGORY, instant_category(instant));
	out = annotations_put(pb_string(out, EVENT_NAME, instant->name), CUT_NONE,
			      instant->arguments);
	commit(w, packet, pb_close(event, out));
}

/* `symbol` is NULL for an end. */
static u8 *put_slice_edge(u8 *event, const struct symbol *symbol)
{
	u8 *out = pb_number(event, EVENT_TYPE, symbol ? TYPE_BEGIN : TYPE_END);

	if (!symbol)
		return out;
	if (symbol->category == CATEGORY_FOREIGN)
		out = pb_string(out, EVENT_CATEGORY, symbol->module);
	else
		out = pb_number(out, EVENT_CATEGORY_IID, symbol->category + 1);
	out = pb_number(out, EVENT_NAME_IID, symbol->index + 1);
	return symbol_has_file(symbol) ? pb_number(out, EVENT_LOCATION_IID, symbol->index + 1) :
					 out;
}

static bool is_interned(const struct track *track, u32 index)
{
	return index / 8 < track->interned_size && track->interned[index / 8] & 1 << index % 8;
}

/* Returns false if the event needs more than a prefix and a time. */
static bool make_prefix(struct prefix *prefix, const struct track *track,
			const struct symbol *symbol, enum prefix_kind kind)
{
	if (track->unsequenced || !track->time ||
	    (symbol &&
	     (symbol->category == CATEGORY_FOREIGN || !is_interned(track, symbol->index))))
		return false;

	u8 *out = pb_number(pb_open(prefix->bytes, TRACE_PACKET), PACKET_SEQUENCE, track->sequence);
	u8 *event = pb_open(pb_number(out, PACKET_SEQUENCE_FLAGS, SEQUENCE_NEEDS_STATE),
			    PACKET_TRACK_EVENT);

	out = pb_close(event, put_slice_edge(event, symbol));
	if (kind != PREFIX_PLAIN)
		out = pb_number(out, PACKET_STEP, kind - PREFIX_STEP);
	out = pb_varint(out, PACKET_TIMESTAMP << 3 | WIRE_VARINT);
	prefix->size = out - prefix->bytes;
	prefix->sequence = track->sequence;
	prefix->index = symbol ? symbol->index * PREFIX_KINDS + kind : 0;
	memset(prefix->offsets, 0, sizeof(prefix->offsets));
	return true;
}

/* For a prefix with no recent copy, notes the bytes that it shares with the latest begin. */
static bool note_shared_start(const struct writer *w, const u8 *packet, u32 most,
			      struct repeat *repeat)
{
	u32 at = packet - w->file.packets, size = 0;
	u64 distance = w->file.origin + at - w->latest_begin;

	while (distance <= DEFLATE_WINDOW && size < most &&
	       packet[size] == (packet - distance)[size])
		size++;
	*repeat = (struct repeat){ at, distance, size };
	return size >= SHORTEST_REPEAT;
}

/*
 * The time comes last, so that all before it is one repeat. The writer's `end` and `repeat_count`
 * are passed apart, so that a loop can keep them in registers. Returns the packet's end.
 */
INLINE u8 *put_prefix(struct writer *w, u8 *packet, struct repeat **repeat, struct prefix *prefix,
		      u32 delta, bool is_begin)
{
	u32 at = packet - w->file.packets, size = prefix->size;
	u32 more = (delta >> 7 != 0) + (delta >> 14 != 0);
	u32 varint = (delta & 0x7f) | (delta << 1 & 0x7f00) | (delta << 2 & 0x7f0000) |
		     0x8080 >> 8 * (2 - more);
	u64 offset = w->file.origin + at, distance = offset - TAKE(prefix->offsets[more], offset);

	memcpy(packet, prefix->bytes, sizeof(prefix->bytes));
	memcpy(packet + size, &varint, sizeof(varint));
	packet[1] = size + more - 1;
	if (__builtin_expect(distance <= DEFLATE_WINDOW, 1))
		*(*repeat)++ = (struct repeat){ at, distance, size };
	else if (is_begin)
		*repeat += note_shared_start(w, packet, size, *repeat);
	if (is_begin)
		w->latest_begin = offset;
	return packet + size + more + 1;
}

INLINE void put_prefixed(struct writer *w, struct track *track, u64 time, struct prefix *prefix,
			 bool is_begin)
{
	struct repeat *repeat = w->file.repeats + w->file.repeat_count;
	u8 *end = put_prefix(w, w->file.end, &repeat, prefix, time - TAKE(track->time, time),
			     is_begin);

	take_step_field(w, track);
	w->file.repeat_count = repeat - w->file.repeats;
	move_end(w, end);
}

INLINE bool has_short_delta(const struct track *track, u64 time)
{
	return time - track->time < 1ULL << 7 * SHORT_DELTA_BYTES;
}

static __attribute__((noinline)) void begin_in_full(struct writer *w, struct track *track, u64 time,
						    const struct symbol *symbol)
{
	if (track->unsequenced) {
		put_unsequenced(w, track, TYPE_BEGIN,
				&(struct instant){ time, symbol->category, symbol->name,
						   .own_category = symbol->module });
		return;
	}

	u8 *packet, *out = open_event_packet(w, track, time, &packet);

	if (!is_interned(track, symbol->index))
		out = intern(w, out, track, symbol);

	u8 *event = pb_open(out, PACKET_TRACK_EVENT);

	commit(w, packet, pb_close(event, put_slice_edge(event, symbol)));
}

INLINE struct prefix *prefix_slot(struct writer *w, u32 sequence, u32 index)
{
	return &w->prefixes[(index + sequence * PREFIX_STRIDE) % PREFIXES];
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
	struct writer *w = writer_of(sink);
	enum prefix_kind kind = track->step_field ?
					PREFIX_STEP + MIN(track->step_value, STEP_LISTED) :
					PREFIX_PLAIN;
	u32 index = symbol->index * PREFIX_KINDS + kind;
	struct prefix *prefix = prefix_slot(w, track->sequence, index);

	w->buffered_calls += symbol_is_call(symbol);
	if (has_short_delta(track, time) && track->step_field != PACKET_SUSPENDED_FOR &&
	    ((prefix->index == index && prefix->sequence == track->sequence) ||
	     make_prefix(prefix, track, symbol, kind)))
		put_prefixed(w, track, time, prefix, true);
	else
		begin_in_full(w, track, time, symbol);
}

static __attribute__((noinline)) void end_in_full(struct writer *w, struct track *track, u64 time,
						  enum cut cut, struct arguments arguments)
{
	u8 *packet, *event, *out;

	if (track->unsequenced)
		out = open_unsequenced(w, track, time, &packet, &event);
	else
		out = event =
			pb_open(open_event_packet(w, track, time, &packet), PACKET_TRACK_EVENT);
	commit(w, packet,
	       pb_close(event, annotations_put(put_slice_edge(out, NULL), cut, arguments)));
}

static void end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		struct arguments arguments)
{
	enum prefix_kind kind = track->step_field ? PREFIX_STEP : PREFIX_PLAIN;
	struct prefix *prefix = &track->ends[kind];

	if (!cut && !arguments.size && has_short_delta(track, time) &&
	    (prefix->size || make_prefix(prefix, track, NULL, kind)))
		put_prefixed(writer_of(sink), track, time, prefix, false);
	else
		end_in_full(writer_of(sink), track, time, cut, arguments);
}

/* Returns the first edge that has no prefix yet, or that the bundle has no room for. */
static const struct call_edge *put_edges(struct writer *w, struct track *track,
					 const struct call_edge *edge, const struct call_edge *last)
{
	struct repeat *repeat = w->file.repeats + w->file.repeat_count;
	u32 sequence = track->sequence, calls = 0;
	u64 time = track->time;
	u8 *out = w->file.end;

	for (; edge < last && out < w->file.packets + BUNDLE_BYTES &&
	       edge->time - time < 1ULL << 7 * SHORT_DELTA_BYTES;
	     time = edge++->time) {
		if (!edge->symbol) {
			out = put_prefix(w, out, &repeat, track->ends, edge->time - time, false);
			continue;
		}

		u32 index = edge->symbol->index * PREFIX_KINDS;
		struct prefix *prefix = prefix_slot(w, sequence, index);

		if (prefix->index != index || prefix->sequence != sequence)
			break;
		out = put_prefix(w, out, &repeat, prefix, edge->time - time, true);
		calls++;
	}
	track->time = time;
	w->buffered_calls += calls;
	w->file.repeat_count = repeat - w->file.repeats;
	move_end(w, out);
	return edge;
}

static void run(struct sink *sink, struct track *track, const struct call_run *run)
{
	const struct call_edge *edge = run->edges, *last = edge + run->count;

	for (; edge < last; edge++) {
		if (track->ends->size &&
		    (edge = put_edges(writer_of(sink), track, edge, last)) == last)
			return;
		if (edge->symbol)
			begin(sink, track, edge->time, edge->symbol, CUT_NONE);
		else
			end(sink, track, edge->time, CUT_NONE, NO_ARGUMENTS);
	}
}

static void put_cut_call(struct writer *w, const struct track *track, u32 number, u64 time)
{
	u8 *packet = pb_open(w->file.end, TRACE_PACKET);
	u8 *out = pb_number(packet, PACKET_SEQUENCE, track->sequence);

	commit(w, packet,
	       pb_number(pb_number(out, PACKET_CUT_CALL, number), PACKET_CUT_TIME, time));
}

static void step(struct sink *sink, struct track *track, struct step step)
{
	track->step_field = step.act == STEP_JOINS ? PACKET_SUSPENDED_FOR : PACKET_STEP;
	track->step_value = step.act == STEP_JOINS ? step.time : 0;
	if (step.act == STEP_SUSPENDS) {
		GROW(track->number_of, track->slot_capacity, step.slot + 1);
		track->number_of[step.slot] = step_numbers_take(&track->numbers);
	} else if (step.act != STEP_JOINS) {
		track->step_number = track->number_of[step.slot];
		track->step_value = step_numbers_encode(&track->numbers, track->step_number);
		step_numbers_release(&track->numbers, track->step_number);
	}
	if (step.act == STEP_CUT) {
		track->step_field = 0;
		put_cut_call(writer_of(sink), track, track->step_number, step.time);
	}
}

static void lost(struct sink *sink, struct track *track, const struct loss *loss)
{
	struct writer *w = writer_of(sink);
	u8 *packet, *event = pb_open(open_event_packet(w, track, loss->start, &packet),
				     PACKET_TRACK_EVENT);
	u8 *out = pb_number(event, EVENT_TYPE, TYPE_BEGIN);
	CLEANUP(arguments_clear) struct arguments counts = loss_arguments(loss);

	out = pb_string(out, EVENT_CATEGORY, LOSS_CATEGORY);
	out = pb_string(out, EVENT_NAME, LOSS_NAME);
	commit(w, packet, pb_close(event, annotations_put(out, CUT_NONE, counts)));
	end(sink, track, loss->end, CUT_NONE, NO_ARGUMENTS);
}

static void mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	put_unsequenced(writer_of(sink), track, TYPE_INSTANT, instant);
}

static void count(struct sink *sink, struct track *track, u64 time, double value)
{
	u8 *packet, *event, *out = open_unsequenced(writer_of(sink), track, time, &packet, &event);

	out = pb_fixed64(pb_number(out, EVENT_TYPE, TYPE_COUNTER), EVENT_DOUBLE_VALUE, &value);
	commit(writer_of(sink), packet, pb_close(event, out));
}

static void sample(struct sink *sink, struct track *track, const struct sample *sample)
{
	struct writer *w = writer_of(sink);

	if (!w->samples.sequence)
		w->samples = (struct sample_writer){ ++w->sequences, &w->sources };
	note_time(w, sample_first_tick(sample));
	for (u8 *end; (end = sample_writer_prepare(&w->samples, w->file.end, sample));)
		move_end(w, end);
	w->buffered_samples += sample_ticks(sample);
	move_end(w, sample_writer_put(&w->samples, w->file.end, sample, track->sequence, track->pid,
				      track->tid));
}

static void destroy(struct sink *sink)
{
	deflater_free(writer_of(sink)->file.deflater);
	free(writer_of(sink)->sources.by_symbol);
	sample_writer_clear(&writer_of(sink)->samples);
	free(sink);
}

struct sink *perfetto_writer_new(int fd, const struct trace_header *header)
{
	struct writer *w = must_allocate(sizeof(*w));

	w->sink = (struct sink){ writer_open_track,
				 writer_describe_track,
				 writer_close_track,
				 begin,
				 end,
				 lost,
				 mark,
				 count,
				 .flush = writer_flush,
				 .destroy = destroy,
				 .step = step,
				 .sample = sample,
				 .run = run };
	w->sequences = DESCRIPTOR_SEQUENCE;
	bundle_writer_init(&w->file, fd, header);
	return sink_complete(&w->sink);
}
