/*
 * This reads what perfetto.c writes, and no other Perfetto trace. So it can take a track's uuid to
 * be twice its sequence, and an iid to mean the same in every sequence. But the file isn't trusted:
 * whatever it holds, the sink gets rising times, paired slices and clean, bounded text.
 */
#include "perfetto/reader.h"

#include <uthash.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "perfetto/annotations.h"
#include "perfetto/bare_event.h"
#include "perfetto/samples.h"
#include "perfetto/step_numbers.h"
#include "trace/slice_builder.h"

#define MOST_SYMBOLS (1 << 25)
#define PAGE_SYMBOLS 4096
#define LATEST_TIME (1ULL << 62)

struct source_track {
	u64 sequence;
	struct packet_head head;
	struct track *track;
	struct track_info info;
	u64 clock; /* of its sequence */
	u64 time;  /* of the last event given to the sink */
	const struct symbol **open;
	size_t depth, capacity;
	bool in_loss;
	struct loss loss;
	struct step_numbers numbers;
	struct step_list *listed; /* the reader's */
	UT_hash_handle hh;
};

struct source_process {
	u64 uuid;
	struct process_info *info;
	UT_hash_handle hh;
};

struct trace_reader {
	struct sink *sink;
	struct symbols *symbols;
	const struct symbol **by_iid[MOST_SYMBOLS / PAGE_SYMBOLS]; /* a file may use only a few */
	struct sample_reader samples;
	struct step_list listed; /* of the current bundle */
	struct source_track *tracks, *latest;
	struct source_process *processes,
		*last_process; /* a track's descriptor follows its process's */
};

struct trace_reader *reader_new(struct sink *sink, struct symbols *symbols)
{
	struct trace_reader *reader = must_allocate(sizeof(*reader));

	reader->sink = sink;
	reader->symbols = symbols;
	return reader;
}

static struct source_track *find_track(struct trace_reader *reader, u64 sequence)
{
	HASH_FIND(hh, reader->tracks, &sequence, sizeof(sequence), reader->latest);
	return reader->latest;
}

static void take_process(struct trace_reader *reader, u64 uuid, struct pb_span descriptor)
{
	struct source_process *process;

	HASH_FIND(hh, reader->processes, &uuid, sizeof(uuid), process);
	if (!process) {
		process = must_allocate(sizeof(*process));
		process->uuid = uuid;
		process->info = process_info_new(uuid / 2, pb_find(descriptor, PROCESS_PID).number);
		HASH_ADD(hh, reader->processes, uuid, sizeof(uuid), process);
	}
	free((char *)process->info->name);
	process->info->name = field_text(descriptor, PROCESS_NAME);
	reader->last_process = process;

	char labels[LONGEST_LABELS + 1], *end = labels;

	for (struct pb_field field; pb_next(&descriptor, &field);) {
		if (field.id == PROCESS_LABEL &&
		    pb_size(field.span) < (size_t)(labels + LONGEST_LABELS - end)) {
			end = mempcpy(end, field.span.at, pb_size(field.span));
			*end++ = '\n';
		}
	}
	*end = '\0';
	process_info_set_labels(process->info, labels);
}

static struct track_info track_info_of(struct trace_reader *reader, struct pb_span descriptor)
{
	struct track_info info = { reader->last_process->info };
	u64 parent = pb_find(descriptor, TRACK_PARENT).number;
	const struct source_track *thread = parent % 2 ? NULL : find_track(reader, parent / 2);

	info.tid = thread ? thread->info.tid :
			    pb_find(pb_find(descriptor, TRACK_THREAD).span, THREAD_TID).number;
	if (info.tid)
		info.kind = thread ? TRACK_BESIDE_THREAD : TRACK_OF_THREAD;
	else if (pb_find(descriptor, TRACK_COUNTER).id)
		info.kind = TRACK_OF_COUNTER;
	else
		info.kind =
			pb_find(descriptor, TRACK_IS_TASK).number ? TRACK_OF_TASK : TRACK_OF_SLICES;
	return info;
}

static bool take_descriptor(struct trace_reader *reader, struct pb_span descriptor)
{
	struct pb_field process = pb_find(descriptor, TRACK_PROCESS),
			thread = pb_find(descriptor, TRACK_THREAD);
	u64 uuid = pb_find(descriptor, TRACK_UUID).number;

	if (process.id)
		take_process(reader, uuid, process.span);
	if (process.id || !reader->last_process)
		return process.id;

	struct source_track *known = find_track(reader, uuid / 2);
	struct source_track *track = known ? known : must_allocate(sizeof(*track));

	if (!known) {
		*track = (struct source_track){ uuid / 2, packet_head_of(uuid / 2),
						.info = track_info_of(reader, descriptor),
						.listed = &reader->listed };
		HASH_ADD(hh, reader->tracks, sequence, sizeof(track->sequence), track);
	}
	free((char *)track->info.name);
	track->info.name = thread.id ? field_text(thread.span, THREAD_NAME) :
				       field_text(descriptor, TRACK_NAME);
	track->info.lacks_waits |= pb_find(descriptor, TRACK_LACKS_WAITS).number != 0;
	if (known)
		reader->sink->describe_track(reader->sink, track->track, &track->info);
	else
		track->track = reader->sink->open_track(reader->sink, &track->info);
	return true;
}

static const struct symbol *intern_label(struct trace_reader *reader, u32 category,
					 const char *name, struct pb_span event)
{
	AUTO_FREE char *own = field_text(event, EVENT_CATEGORY);

	return category == CATEGORY_FOREIGN ? symbols_foreign(reader->symbols, own, name) :
					      symbols_label(reader->symbols, category, name);
}

/* The category of an event that gives it as a string, which a call never does. */
static enum category named_category(struct pb_span event)
{
	enum category category = CATEGORY_MARK;

	while (category < CATEGORY_FOREIGN &&
	       !pb_is(pb_find(event, EVENT_CATEGORY).span, category_name(category)))
		category++;
	return category;
}

INLINE const struct symbol *known_symbol(const struct trace_reader *reader, u64 iid)
{
	const struct symbol **page = iid < MOST_SYMBOLS ? reader->by_iid[iid / PAGE_SYMBOLS] : NULL;

	return page ? page[iid % PAGE_SYMBOLS] : NULL;
}

static const struct symbol *symbol_of(struct trace_reader *reader, struct pb_span event,
				      struct pb_span interned)
{
	u64 iid = pb_find(event, EVENT_NAME_IID).number;
	u32 category = MIN(pb_find(event, EVENT_CATEGORY_IID).number - 1, CATEGORY_FOREIGN);
	struct pb_field entry = pb_find(interned, INTERNED_NAME);
	struct pb_field location = pb_find(interned, INTERNED_LOCATION);
	AUTO_FREE char *name =
		iid ? field_text(entry.span, ENTRY_NAME) : field_text(event, EVENT_NAME);

	if (!iid)
		return intern_label(reader, named_category(event), name, event);
	if (!entry.id || iid >= MOST_SYMBOLS || known_symbol(reader, iid))
		return known_symbol(reader, iid);

	const struct symbol ***page = &reader->by_iid[iid / PAGE_SYMBOLS];

	if (!*page)
		*page = must_allocate(PAGE_SYMBOLS * sizeof(void *));

	const struct symbol *symbol =
		category < ORIGIN_COUNT || (category == CATEGORY_SAMPLE && location.id) ?
			location_take(reader->symbols, category,
				      pb_find(entry.span, ENTRY_NAME).span, location.span) :
			intern_label(reader, category, name, event);

	if (category == CATEGORY_FOREIGN && pb_find(entry.span, ENTRY_IS_CALLER_ONLY).number)
		symbol = symbols_caller(reader->symbols, symbol);
	return (*page)[iid % PAGE_SYMBOLS] = symbol;
}

/* `time` is that of the packet's event, or of the cut. Returns false if the field is wrong. */
static bool take_step(struct sink *sink, struct source_track *track, enum step_act act,
		      struct step_field field, u64 time)
{
	struct step step = { act, .time = act == STEP_CUT ? time : 0 };

	if (field.id == PACKET_SUSPENDED_FOR && act == STEP_RESUMES)
		step = (struct step){ STEP_JOINS, 0, time - MIN(time, field.value) };
	else if (act == STEP_SUSPENDS)
		step.slot = step_numbers_take(&track->numbers);
	else if (act == STEP_RESUMES)
		step.slot = step_numbers_decode(&track->numbers, field.value, track->listed);
	else
		step.slot = step_numbers_have(&track->numbers, field.value) ? field.value :
									      NO_STEP_NUMBER;
	if (step.slot == NO_STEP_NUMBER || !track->info.tid)
		return false;
	if (step.act == STEP_RESUMES || step.act == STEP_CUT)
		step_numbers_release(&track->numbers, step.slot);
	sink->step(sink, track->track, step);
	return true;
}

static bool has_steps(const struct symbol *symbol)
{
	return symbol_is_call(symbol) && !symbol->caller_only;
}

INLINE bool begin(struct sink *sink, struct source_track *track, u64 time,
		  const struct symbol *symbol, struct step_field field)
{
	if (!symbol || track->in_loss || track->depth == SLICE_BUILDER_MAX_DEPTH ||
	    (field.id && !(has_steps(symbol) && take_step(sink, track, STEP_RESUMES, field, time))))
		return false;
	if (track->depth == track->capacity)
		GROW(track->open, track->capacity, track->depth + 1);
	track->open[track->depth] = symbol;
	track->depth++;
	sink->begin(sink, track->track, sink_advance(&track->time, time), symbol, CUT_NONE);
	return true;
}

INLINE bool end(struct sink *sink, struct source_track *track, u64 time, enum cut cut,
		struct arguments arguments, struct step_field field)
{
	if (__builtin_expect(track->in_loss, 0)) {
		track->in_loss = false;
		track->loss.end = sink_advance(&track->time, time);
		sink->lost(sink, track->track, &track->loss);
		return true;
	}
	if (!track->depth || (field.id && !(has_steps(track->open[track->depth - 1]) &&
					    take_step(sink, track, STEP_SUSPENDS, field, time))))
		return false;
	track->depth--;
	sink->end(sink, track->track, sink_advance(&track->time, time), cut, arguments);
	return true;
}

static void take_instant(struct sink *sink, struct source_track *track, struct pb_span event,
			 struct instant instant)
{
	struct pb_span legacy = pb_find(event, EVENT_LEGACY).span;
	u64 phase = pb_find(legacy, LEGACY_PHASE).number;
	AUTO_FREE char *name = field_text(event, EVENT_NAME);
	AUTO_FREE char *category = field_text(event, EVENT_CATEGORY);

	instant.step = FLOW_STEPS - 1 - !!pb_find(legacy, LEGACY_BINDS_TO_ENCLOSING).number;
	while (instant.step && (u8)FLOW_PHASES[instant.step] != phase)
		instant.step--;
	instant.flow = pb_find(legacy, LEGACY_ID).number;
	instant.category = instant.step ? CATEGORY_FOREIGN : named_category(event);
	instant.name = name;
	instant.own_category = category;
	sink->mark(sink, track->track, &instant);
}

static bool take_event(struct trace_reader *reader, struct source_track *track, u64 time,
		       struct pb_span event, struct pb_span packet)
{
	struct pb_field step = pb_find(packet, PACKET_STEP);

	step = step.id ? step : pb_find(packet, PACKET_SUSPENDED_FOR);

	struct step_field field = { step.id, step.number };
	CLEANUP(arguments_clear) struct arguments arguments = NO_ARGUMENTS;
	u64 type = pb_find(event, EVENT_TYPE).number,
	    bits = pb_find(event, EVENT_DOUBLE_VALUE).number;
	struct sink *sink = reader->sink;
	enum cut cut = CUT_NONE;
	double value;

	if ((type == TYPE_COUNTER) != (track->info.kind == TRACK_OF_COUNTER))
		return false;
	annotations_take(event, type == TYPE_END ? &cut : NULL, &arguments);
	if (type == TYPE_END)
		return end(sink, track, time, cut, arguments, field);
	if (type == TYPE_COUNTER) {
		memcpy(&value, &bits, sizeof(value));
		sink->count(sink, track->track, time, value);
	} else if (type != TYPE_BEGIN) {
		take_instant(sink, track, event, (struct instant){ time, .arguments = arguments });
	} else if (arguments.size) { /* only a loss's begin has arguments */
		track->loss = (struct loss){ sink_advance(&track->time, time), 0,
					     arguments_number(arguments, "calls"),
					     arguments_number(arguments, "returns") };
		track->in_loss = true;
	} else {
		return begin(sink, track, time,
			     symbol_of(reader, event, pb_find(packet, PACKET_INTERNED_DATA).span),
			     field);
	}
	return true;
}

static bool take_sample(struct trace_reader *reader, struct pb_span packet)
{
	struct source_track *track = find_track(
		reader, pb_find(pb_find(packet, PACKET_SAMPLE).span, SAMPLE_TRACK).number);
	struct sample sample;

	if (!sample_reader_take(&reader->samples, reader->symbols, packet, &sample) ||
	    (sample.count && !(track && track_takes_sample(&track->info, &sample))))
		return false;
	if (sample.count)
		reader->sink->sample(reader->sink, track->track, &sample);
	return true;
}

static bool take_packet(struct trace_reader *reader, struct pb_span packet)
{
	struct pb_field descriptor = pb_find(packet, PACKET_TRACK_DESCRIPTOR),
			event = pb_find(packet, PACKET_TRACK_EVENT);
	u64 uuid = pb_find(event.span, EVENT_TRACK).number,
	    time = pb_find(packet, PACKET_TIMESTAMP).number;

	if (descriptor.id)
		return take_descriptor(reader, descriptor.span);
	if (!event.id && pb_find(packet, PACKET_SAMPLE).id)
		return take_sample(reader, packet);

	struct source_track *track =
		find_track(reader, uuid ? uuid / 2 : pb_find(packet, PACKET_SEQUENCE).number);

	if (!track)
		return false;
	if (!event.id && pb_find(packet, PACKET_CUT_CALL).id) {
		time = pb_find(packet, PACKET_CUT_TIME).number;
		return time < LATEST_TIME &&
		       take_step(reader->sink, track, STEP_CUT,
				 (struct step_field){ PACKET_CUT_CALL,
						      pb_find(packet, PACKET_CUT_CALL).number },
				 time);
	}
	if (!event.id) { /* the start of its sequence */
		struct pb_span clock =
			pb_find(pb_find(packet, PACKET_CLOCK_SNAPSHOT).span, SNAPSHOT_CLOCK).span;

		track->clock = pb_find(clock, CLOCK_FIELD_TIME).number;
		return track->clock < LATEST_TIME;
	}
	if (!uuid)
		time = track->clock += time;
	return time < LATEST_TIME && take_event(reader, track, time, event.span, packet);
}

/* Gathers as many of the track's packets from `at` on as make a run. Returns the next. */
static __attribute__((noinline)) const u8 *find_run(const struct trace_reader *reader,
						    struct source_track *track, const u8 *at,
						    const u8 *limit, struct call_run *restrict run)
{
	const struct packet_head head = track->head;
	u64 clock = track->clock, time = track->time;
	u32 count = 0, open = 0, most_open = SLICE_BUILDER_MAX_DEPTH - track->depth;

	for (struct bare_event event;
	     count < RUN_EDGES && bare_event_parse(at, limit, head, false, &event);
	     at = event.next) {
		const struct symbol *symbol = NULL;

		if (event.iid) {
			symbol = known_symbol(reader, event.iid);
			if (!symbol || !has_steps(symbol) || open == most_open)
				break;
			run->open[open++] = count;
		} else if (open) {
			open--;
		} else {
			break;
		}
		run->edges[count++] =
			(struct call_edge){ sink_advance(&time, clock += event.delta), symbol };
	}
	run->count = count;
	run->open_count = open;
	track->clock = clock;
	track->time = time;
	return at;
}

/* Returns `at` if no run starts there. */
static const u8 *take_run(struct trace_reader *reader, struct source_track *track, const u8 *at,
			  const u8 *limit)
{
	struct call_run run;

	/* The bound on the clock leaves room for the deltas of a whole run. */
	if (track->info.kind != TRACK_OF_THREAD || track->in_loss ||
	    track->clock >= LATEST_TIME / 2)
		return at;
	at = find_run(reader, track, at, limit, &run);
	if (track->depth + run.open_count > track->capacity)
		GROW(track->open, track->capacity, track->depth + run.open_count);
	for (u32 i = 0; i < run.open_count; i++)
		track->open[track->depth++] = run.edges[run.open[i]].symbol;
	if (run.count)
		reader->sink->run(reader->sink, track->track, &run);
	return at;
}

/* The fast path. Returns the next packet, or `at` if that one needs take_packet(). */
INLINE const u8 *take_bare_events(struct trace_reader *reader, const u8 *at, const u8 *limit)
{
	struct source_track *track = reader->latest;
	struct bare_event event;

	if (__builtin_expect(!track || track->sequence != packet_sequence(at), 0))
		track = find_track(reader, packet_sequence(at));
	if (!track || track->info.kind == TRACK_OF_COUNTER ||
	    !bare_event_parse(at, limit, track->head, true, &event) ||
	    track->clock + event.delta >= LATEST_TIME)
		return at;

	const u8 *next = event.iid && !event.field.id ? take_run(reader, track, at, limit) : at;
	u64 time = track->clock + event.delta;

	if (next != at)
		return next;
	if (event.iid ? !begin(reader->sink, track, time, known_symbol(reader, event.iid),
			       event.field) :
			!end(reader->sink, track, time, CUT_NONE, NO_ARGUMENTS, event.field))
		return at;
	track->clock = time;
	return event.next;
}

int reader_take(struct trace_reader *reader, struct bundle bundle)
{
	struct pb_span packets = bundle.packets;
	struct pb_field packet;

	reader->listed = bundle.steps;
	while (packets.at < packets.end) {
		const u8 *next = take_bare_events(reader, packets.at, packets.end);

		if (next != packets.at)
			packets.at = next;
		else if (!pb_next(&packets, &packet) || !take_packet(reader, packet.span))
			return -EBADMSG;
	}
	return 0;
}

bool reader_finish(struct trace_reader *reader)
{
	struct source_track *tracks = reader->tracks;
	struct source_process *processes = reader->processes;
	bool unended = false;
	u64 last = 0;

	for (struct source_track *track = tracks; track; track = track->hh.next)
		last = MAX(last, track->time);
	HASH_CLEAR(hh, reader->tracks);
	HASH_CLEAR(hh, reader->processes);
	while (tracks) {
		AUTO_FREE struct source_track *track = TAKE(tracks, tracks->hh.next);

		while (end(reader->sink, track, last, CUT_END, NO_ARGUMENTS, NO_STEP_FIELD))
			unended = true;
		for (u32 number = 0; number < track->numbers.used; number++)
			unended |= take_step(reader->sink, track, STEP_CUT,
					     (struct step_field){ PACKET_CUT_CALL, number }, last);
		free(track->numbers.entries);
		free(track->open);
		reader->sink->close_track(reader->sink, track->track);
		free((char *)track->info.name);
	}
	while (processes) {
		AUTO_FREE struct source_process *process = TAKE(processes, processes->hh.next);

		process_info_release(process->info);
	}
	for (size_t i = 0; i < ARRAY_SIZE(reader->by_iid); i++)
		free(reader->by_iid[i]);
	sample_reader_clear(&reader->samples);
	free(reader);
	return unended;
}
