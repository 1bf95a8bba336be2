/*
 * A call's first step may be over long before the call is known to be wanted, and a track's events
 * must stay in order. So they wait in a queue until the first is decided, which takes no longer
 * than the filter's duration.
 */
#include "trace/duration_filter.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"

/* Or any other slice. */
struct call {
	u64 start;
	enum verdict {
		UNDECIDED,
		KEPT,
		DROPPED
	} verdict;
	bool unjudged; /* by the source: it has steps, of its own or inside it, or is from samples
			*/
	u32 references;
};

/* What a dropped slice leaves to the one that encloses it. */
struct remainder {
	u64 waits, too_deep;
};

struct entry {
	enum entry_kind {
		BEGIN,
		END,
		CUT,
		LOST,
		MARK,
		REMAINDER
	} kind;
	enum cut cut;
	struct call *call; /* whose verdict it shares, if any */
	const struct symbol *symbol;
	u64 time;
	struct step step;
	struct arguments arguments;
	struct remainder remainder;
	void *detail; /* a struct loss, or a struct instant */
};

struct open_slice {
	struct call *call;
	const struct symbol *symbol;
	u64 start;
};

/* One that is only a caller isn't sent until something inside it is. */
struct kept_slice {
	const struct symbol *symbol;
	u64 start;
	enum cut cut;
	struct remainder inherited;
};

struct track {
	struct track *inner;
	bool filtered;
	struct step step;
	struct open_slice *open;
	size_t depth, open_capacity;
	struct call **suspended; /* by slot */
	size_t slot_capacity;
	struct entry *queue;
	size_t first, end, queue_capacity;
	struct kept_slice *kept;
	size_t kept_depth, sent_depth, kept_capacity;
};

struct duration_filter {
	struct sink sink, *next;
	u64 min_duration;
	bool after_source;
};

static struct duration_filter *filter_of(struct sink *sink)
{
	return (struct duration_filter *)sink;
}

static struct call *hold(struct call *call)
{
	call->references++;
	return call;
}

static void release(struct call *call)
{
	if (call && !--call->references)
		free(call);
}

static void clear_entry(struct entry *entry)
{
	struct instant *instant = entry->kind == MARK ? entry->detail : NULL;

	if (instant) {
		free((char *)instant->name);
		free((char *)instant->own_category);
	}
	release(entry->call);
	arguments_clear(&entry->arguments);
	free(entry->detail);
}

static void add_remainder(struct remainder *sum, struct remainder more)
{
	sum->waits += more.waits;
	sum->too_deep += more.too_deep;
}

static void send_begins(struct sink *next, struct track *track, struct step step)
{
	while (track->sent_depth < track->kept_depth) {
		const struct kept_slice *slice = &track->kept[track->sent_depth++];

		if (step.act && track->sent_depth == track->kept_depth)
			next->step(next, track->inner, step);
		next->begin(next, track->inner, slice->start, slice->symbol, slice->cut);
	}
}

static void send_end(struct sink *next, struct track *track, const struct entry *entry)
{
	struct remainder sum = track->kept[--track->kept_depth].inherited;
	struct arguments rest = entry->arguments;
	CLEANUP(arguments_clear) struct arguments all = NO_ARGUMENTS;

	if (track->sent_depth <= track->kept_depth)
		return;
	track->sent_depth--;
	for (struct argument one; arguments_next(&rest, &one);) {
		if (one.type == ARGUMENT_NUMBER && !strcmp(one.name, SHORT_WAITS))
			sum.waits += one.number;
		else if (one.type == ARGUMENT_NUMBER && !strcmp(one.name, TOO_DEEP))
			sum.too_deep += one.number;
		else
			arguments_add(&all, &one);
	}
	if (sum.waits)
		arguments_add_number(&all, SHORT_WAITS, sum.waits);
	if (sum.too_deep)
		arguments_add_number(&all, TOO_DEEP, sum.too_deep);
	if (entry->step.act)
		next->step(next, track->inner, entry->step);
	next->end(next, track->inner, entry->time, entry->cut, all);
}

static bool is_dropped(const struct entry *entry)
{
	return entry->kind == REMAINDER || (entry->call && entry->call->verdict == DROPPED);
}

static void send(struct sink *next, struct track *track, struct entry *entry)
{
	if (is_dropped(entry)) {
		if (track->kept_depth)
			add_remainder(&track->kept[track->kept_depth - 1].inherited,
				      entry->remainder);
	} else if (entry->kind == BEGIN) {
		GROW(track->kept, track->kept_capacity, track->kept_depth + 1);
		track->kept[track->kept_depth++] =
			(struct kept_slice){ entry->symbol, entry->time, entry->cut };
		if (!entry->symbol->caller_only)
			send_begins(next, track, entry->step);
	} else if (entry->kind == END) {
		send_end(next, track, entry);
	} else if (entry->kind == CUT) {
		next->step(next, track->inner, entry->step);
	} else if (entry->kind == LOST) {
		send_begins(next, track, NO_STEP);
		next->lost(next, track->inner, entry->detail);
	} else {
		((struct instant *)entry->detail)->arguments = entry->arguments;
		next->mark(next, track->inner, entry->detail);
	}
}

/* Every call that is undecided is known to have lasted until `now`. */
static void drain(struct duration_filter *filter, struct track *track, u64 now)
{
	for (; track->first < track->end; track->first++) {
		struct entry *entry = &track->queue[track->first];

		if (entry->call && entry->call->verdict == UNDECIDED) {
			if (now < entry->call->start + filter->min_duration)
				return;
			entry->call->verdict = KEPT;
		}
		send(filter->next, track, entry);
		clear_entry(entry);
	}
	track->first = track->end = 0;
}

/* Moves the queue to the front. Each run of dropped events becomes one entry. */
static void compact(struct track *track)
{
	size_t count = 0;

	for (size_t i = track->first; i < track->end; i++) {
		struct entry entry = track->queue[i];

		if (!is_dropped(&entry)) {
			track->queue[count++] = entry;
			continue;
		}
		if (!count || track->queue[count - 1].kind != REMAINDER)
			track->queue[count++] = (struct entry){ REMAINDER, .time = entry.time };
		add_remainder(&track->queue[count - 1].remainder, entry.remainder);
		clear_entry(&entry);
	}
	track->first = 0;
	track->end = count;
}

static void enqueue(struct track *track, struct entry entry)
{
	if (track->end == track->queue_capacity) {
		compact(track);
		GROW(track->queue, track->queue_capacity, 2 * track->end + 16);
	}
	track->queue[track->end++] = entry;
}

static void decide(const struct duration_filter *filter, struct call *call, u64 end)
{
	if (call->verdict == UNDECIDED)
		call->verdict = end >= call->start + filter->min_duration ||
						(filter->after_source && !call->unjudged) ?
					KEPT :
					DROPPED;
}

static void step(struct sink *sink, struct track *track, struct step step)
{
	if (step.act != STEP_CUT) {
		track->step = step;
		return;
	}

	struct call *call = track->suspended[step.slot];

	decide(filter_of(sink), call, step.time);
	enqueue(track, (struct entry){ CUT, .call = call, .time = ~0ULL, .step = step });
	drain(filter_of(sink), track, 0);
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
	struct sink *next = filter_of(sink)->next;

	if (!track->filtered) {
		next->begin(next, track->inner, time, symbol, cut);
		return;
	}

	struct step resumed = TAKE(track->step, NO_STEP);
	struct call *call = resumed.act == STEP_RESUMES ? track->suspended[resumed.slot] :
							  must_allocate(sizeof(*call));

	if (resumed.act != STEP_RESUMES)
		*call = (struct call){ resumed.act ? resumed.time : time,
				       symbol->caller_only ? KEPT : UNDECIDED,
				       resumed.act || symbol_is_sampled(symbol), 1 };
	if (track->depth == track->open_capacity)
		GROW(track->open, track->open_capacity, track->depth + 1);
	track->open[track->depth++] = (struct open_slice){ call, symbol, time };
	enqueue(track, (struct entry){ BEGIN, cut, hold(call), symbol, time, resumed });
	drain(filter_of(sink), track, time);
}

static void end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		struct arguments arguments)
{
	struct sink *next = filter_of(sink)->next;

	if (!track->filtered) {
		next->end(next, track->inner, time, cut, arguments);
		return;
	}

	struct open_slice slice = track->open[--track->depth];
	struct entry entry = { END, cut, slice.call, .time = time, TAKE(track->step, NO_STEP) };

	slice.call->unjudged |= entry.step.act;
	if (track->depth)
		track->open[track->depth - 1].call->unjudged |= slice.call->unjudged;
	if (entry.step.act)
		GROW(track->suspended, track->slot_capacity, entry.step.slot + 1)
	[entry.step.slot] = hold(slice.call);
	else decide(filter_of(sink), slice.call, time);
	entry.remainder = (struct remainder){ symbol_is_wait(slice.symbol) ?
						      time - slice.start :
						      arguments_number(arguments, SHORT_WAITS),
					      arguments_number(arguments, TOO_DEEP) };
	if (!is_dropped(&entry))
		arguments_add_all(&entry.arguments, arguments);
	enqueue(track, entry);
	drain(filter_of(sink), track, time);
}

static void *copy_of(const void *object, size_t size)
{
	return memcpy(must_allocate(size), object, size);
}

static void lost(struct sink *sink, struct track *track, const struct loss *loss)
{
	enqueue(track, (struct entry){ LOST, .time = loss->start,
				       .detail = copy_of(loss, sizeof(*loss)) });
	drain(filter_of(sink), track, 0);
}

static void mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	if (instant->category == CATEGORY_AUDIT) /* it takes no time */
		return;

	struct instant *copy = copy_of(instant, sizeof(*instant));
	struct entry entry = { MARK, .time = ~0ULL, .detail = copy };

	copy->name = must_copy(instant->name);
	copy->own_category = must_copy(instant_category(instant));
	arguments_add_all(&entry.arguments, instant->arguments);
	if (instant->step && track->depth) /* an arrow would bind to another slice */
		entry.call = hold(track->open[track->depth - 1].call);
	enqueue(track, entry);
	drain(filter_of(sink), track, 0);
}

static void count(struct sink *sink, struct track *track, u64 time, double value)
{
	filter_of(sink)->next->count(filter_of(sink)->next, track->inner, time, value);
}

static void sample(struct sink *sink, struct track *track, const struct sample *sample)
{
	filter_of(sink)->next->sample(filter_of(sink)->next, track->inner, sample);
}

static void annotate(struct sink *sink, struct track *track, u64 start, struct arguments arguments)
{
	filter_of(sink)->next->annotate(filter_of(sink)->next, track->inner, start, arguments);
}

static void settle(struct sink *sink, struct track *track, u64 time)
{
	struct sink *next = filter_of(sink)->next;

	drain(filter_of(sink), track, time);
	if (track->first < track->end)
		time = MIN(time, track->queue[track->first].time);
	next->settle(next, track->inner, time);
}

static struct track *open_track(struct sink *sink, const struct track_info *info)
{
	struct sink *next = filter_of(sink)->next;
	struct track *track = must_allocate(sizeof(*track));

	*track = (struct track){ next->open_track(next, info), info->tid };
	return track;
}

static void describe_track(struct sink *sink, struct track *track, const struct track_info *info)
{
	filter_of(sink)->next->describe_track(filter_of(sink)->next, track->inner, info);
}

static void close_track(struct sink *sink, struct track *track)
{
	filter_of(sink)->next->close_track(filter_of(sink)->next, track->inner);
	free(track->open);
	free(track->suspended);
	free(track->queue);
	free(track->kept);
	free(track);
}

struct sink *duration_filter_new(struct sink *next, u64 min_duration, bool after_source)
{
	struct duration_filter *filter = must_allocate(sizeof(*filter));

	*filter = (struct duration_filter){ { open_track, describe_track, close_track, begin, end,
					      lost, mark, count, settle, .step = step,
					      .sample = sample },
					    next,
					    min_duration,
					    after_source };
	filter->sink.annotate = next->annotate ? annotate : NULL;
	return sink_complete(&filter->sink);
}
