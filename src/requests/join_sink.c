#include "requests/join_sink.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "function.h"
#include "requests/joins.h"

#define ARROW_CATEGORY "caused"
/* In a capture. A report joins all that its traces have. */
#define MOST_WAITING 8192
#define LONGEST_WAIT_NS (60 * NS_PER_S)

struct track {
	struct track *inner;
	u32 references; /* an arrow may yet be drawn on one that has been closed */
	bool is_lane;
	const struct symbol *symbol; /* of the latest slice */
	u64 start;
};

struct join_sink {
	struct sink sink, *next;
	struct join_ends calls, requests;
	u64 latest;
	bool has_news;
};

static struct join_sink *joiner_of(struct sink *sink)
{
	return (struct join_sink *)sink;
}

static void release(struct sink *sink, struct track *track)
{
	if (--track->references)
		return;
	joiner_of(sink)->next->close_track(joiner_of(sink)->next, track->inner);
	free(track);
}

static void draw_arrow(void *context, const struct join_end *call, const struct join_end *request)
{
	struct sink *next = joiner_of(context)->next;
	struct instant point = { call->start + 1, CATEGORY_FOREIGN,
				 ARROW_CATEGORY,  .own_category = ARROW_CATEGORY,
				 FLOW_START,	  hash_mix(call->keys[1], call->start) >> 12 };

	if (point.time >= call->end || MAX(request->start, point.time) + 1 >= request->end)
		return;
	next->mark(next, ((struct track *)call->user)->inner, &point);
	point.time = MAX(request->start, point.time) + 1;
	point.step = FLOW_END;
	next->mark(next, ((struct track *)request->user)->inner, &point);
}

static void forget(struct sink *sink, struct join_ends *ends, u64 before)
{
	for (size_t i = 0, all = TAKE(ends->count, 0); i < all; i++) {
		struct join_end end = ends->entries[i];

		if (end.joined || end.end < before)
			release(sink, end.user);
		else
			ends->entries[ends->count++] = end;
	}
}

static void forget_oldest(struct sink *sink, struct join_ends *ends)
{
	u64 latest = joiner_of(sink)->latest, age = LONGEST_WAIT_NS;

	do {
		forget(sink, ends, latest - MIN(latest, age));
		age /= 2;
	} while (ends->count > MOST_WAITING && age);
}

static int flush(struct sink *sink)
{
	struct join_sink *joiner = joiner_of(sink);

	if (!TAKE(joiner->has_news, false))
		return 0;
	joins_find(&joiner->calls, &joiner->requests, draw_arrow, sink);
	forget_oldest(sink, &joiner->calls);
	forget_oldest(sink, &joiner->requests);
	return 0;
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
	track->symbol = symbol;
	track->start = time;
	joiner_of(sink)->next->begin(joiner_of(sink)->next, track->inner, time, symbol, cut);
}

static bool add_end(struct join_sink *joiner, struct track *track, u64 time,
		    struct arguments arguments)
{
	CLEANUP(request_clear) struct request_record request = { 0 };
	CLEANUP(operation_clear) struct operation operation = { 0 };

	if (track->symbol->category == CATEGORY_REQUEST &&
	    request_from_arguments(&request, arguments, time)) {
		request.start = track->start;
		return joins_add_request(&joiner->requests, &request, track);
	}
	if (track->symbol->category != CATEGORY_OPERATION ||
	    !operation_from_arguments(&operation, arguments))
		return false;
	operation.start = track->start;
	operation.end = time;
	return joins_add_call(&joiner->calls, &operation, track);
}

static void end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		struct arguments arguments)
{
	struct join_sink *joiner = joiner_of(sink);

	if (track->is_lane && arguments.size && add_end(joiner, track, time, arguments)) {
		track->references++;
		joiner->latest = MAX(joiner->latest, time);
		joiner->has_news = true;
	}
	joiner->next->end(joiner->next, track->inner, time, cut, arguments);
}

static void mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	if (!instant->step || strcmp(instant->own_category, ARROW_CATEGORY) != 0)
		joiner_of(sink)->next->mark(joiner_of(sink)->next, track->inner, instant);
}

static struct track *open_track(struct sink *sink, const struct track_info *info)
{
	struct track *track = must_allocate(sizeof(*track));

	*track = (struct track){ joiner_of(sink)->next->open_track(joiner_of(sink)->next, info), 1,
				 !info->tid };
	return track;
}

#define PASS_ON(operation, ...) \
	joiner_of(sink)->next->operation(joiner_of(sink)->next, track->inner, __VA_ARGS__)

static void describe_track(struct sink *sink, struct track *track, const struct track_info *info)
{
	PASS_ON(describe_track, info);
}

static void lost(struct sink *sink, struct track *track, const struct loss *loss)
{
	PASS_ON(lost, loss);
}

static void count(struct sink *sink, struct track *track, u64 time, double value)
{
	PASS_ON(count, time, value);
}

static void settle(struct sink *sink, struct track *track, u64 time)
{
	PASS_ON(settle, time);
}

static void step(struct sink *sink, struct track *track, struct step step)
{
	PASS_ON(step, step);
}

static void sample(struct sink *sink, struct track *track, const struct sample *sample)
{
	PASS_ON(sample, sample);
}

static void destroy(struct sink *sink)
{
	struct join_sink *joiner = joiner_of(sink);

	flush(sink);
	forget(sink, &joiner->calls, ~0ULL);
	forget(sink, &joiner->requests, ~0ULL);
	free(joiner->calls.entries);
	free(joiner->requests.entries);
	free(sink);
}

struct sink *join_sink_new(struct sink *next)
{
	struct join_sink *joiner = must_allocate(sizeof(*joiner));

	*joiner = (struct join_sink){ { open_track, describe_track, release, begin, end, lost, mark,
					count, settle, flush, .destroy = destroy, step,
					.sample = sample },
				      next };
	return sink_complete(&joiner->sink);
}
