#include "trace/process_router.h"

#include "base/cleanup.h"
#include "base/memory.h"

struct track {
	struct track_info info;
	bool is_routed;
	struct sink *next;
	struct track *inner;
};

struct process_router {
	struct sink sink;
	struct process_router_options options;
};

/* Returns whether the track has a sink. `time` may be 0. */
static bool route(struct sink *sink, struct track *track, u64 time)
{
	const struct process_router_options *options = &((struct process_router *)sink)->options;

	if (!TAKE(track->is_routed, true)) {
		track->next = options->choose(options->context, &track->info);
		track->inner =
			track->next ? track->next->open_track(track->next, &track->info) : NULL;
	}
	if (track->next && time && options->advance)
		options->advance(track->next, time);
	return track->next;
}

static void describe_track(struct sink *sink, struct track *track, const struct track_info *info)
{
	track_info_copy(&track->info, info);
	if (track->next)
		track->next->describe_track(track->next, track->inner, info);
}

static struct track *open_track(struct sink *sink, const struct track_info *info)
{
	struct track *track = must_allocate(sizeof(*track));

	describe_track(sink, track, info);
	return track;
}

static void close_track(struct sink *sink, struct track *track)
{
	if (track->next)
		track->next->close_track(track->next, track->inner);
	track_info_clear(&track->info);
	free(track);
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
	if (route(sink, track, track->info.tid ? time : 0))
		track->next->begin(track->next, track->inner, time, symbol, cut);
}

static void end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		struct arguments arguments)
{
	if (route(sink, track, time))
		track->next->end(track->next, track->inner, time, cut, arguments);
}

static void lost(struct sink *sink, struct track *track, const struct loss *loss)
{
	if (route(sink, track, loss->end))
		track->next->lost(track->next, track->inner, loss);
}

static void mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	if (route(sink, track, instant->time))
		track->next->mark(track->next, track->inner, instant);
}

static void count(struct sink *sink, struct track *track, u64 time, double value)
{
	if (route(sink, track, 0))
		track->next->count(track->next, track->inner, time, value);
}

static void settle(struct sink *sink, struct track *track, u64 time)
{
	if (track->next)
		track->next->settle(track->next, track->inner, time);
}

static void step(struct sink *sink, struct track *track, struct step step)
{
	if (route(sink, track, 0))
		track->next->step(track->next, track->inner, step);
}

static void sample(struct sink *sink, struct track *track, const struct sample *sample)
{
	if (route(sink, track, sample->time))
		track->next->sample(track->next, track->inner, sample);
}

struct sink *process_router_new(const struct process_router_options *options)
{
	struct process_router *router = must_allocate(sizeof(*router));

	*router = (struct process_router){ { open_track, describe_track, close_track, begin, end,
					     lost, mark, count, settle, .step = step,
					     .sample = sample },
					   *options };
	return sink_complete(&router->sink);
}
