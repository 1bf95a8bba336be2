/*
 * Requests take turns on a thread, and a track's events must stay in order. So each track has a
 * queue, which moves as far as its first event whose request has no verdict. A request that has
 * lasted long enough gets one, which bounds the delay.
 *
 * A slice belongs to the request that its thread served as it began, so those that are kept nest.
 */
#include "requests/request_filter.h"

#include <string.h>
#include <uthash.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "requests/record.h"
#include "trace/step_relay.h"

#define MOST_EARLY_SAMPLES 4096

struct owner {
	u64 span;
	enum {
		UNDECIDED,
		KEPT,
		DROPPED
	} verdict;
	u64 references;
	UT_hash_handle hh;
};

struct event {
	enum {
		BEGIN,
		END,
		STEP,
		MARK,
		LOSS,
		SAMPLE
	} kind;
	enum cut cut;
	u64 time;
	struct owner *owner; /* NULL outside requests */
	struct step step;
	const struct symbol *symbol;
	struct detail *detail; /* owned; or NULL */
};

struct detail {
	size_t bytes;
	struct arguments arguments;
	union {
		struct instant instant;
		struct loss loss;
		struct sample sample;
	};
	struct sample_frame rest[]; /* or an instant's texts */
};

struct track {
	struct track *inner;
	bool of_thread, closed;
	struct owner *serving, **owners; /* the second are those of the open slices */
	size_t depth, owner_capacity;
	struct step step;
	struct step_relay relay;
	struct queue {
		struct event *events;
		size_t first, count, capacity;
	} queue, samples;  /* samples come before the marks that say whose they are */
	struct event held; /* on a track of requests: a begin, since only its end has the id */
	u64 time;
	struct track *next, *prev;
};

struct request_filter {
	struct sink sink, *next;
	struct request_filter_options options;
	struct owner *owners, always;
	struct track *tracks;
	u64 bytes, overflows;
};

static struct request_filter *filter_of(struct sink *sink)
{
	return (struct request_filter *)sink;
}

static struct owner *find_owner(const struct request_filter *f, u64 span)
{
	struct owner *owner;

	HASH_FIND(hh, f->owners, &span, sizeof(span), owner);
	return owner;
}

static struct owner *hold(struct owner *owner)
{
	if (owner)
		owner->references++;
	return owner;
}

static void release(struct request_filter *f, struct owner *owner)
{
	if (!owner || --owner->references)
		return;
	HASH_DEL(f->owners, owner);
	free(owner);
}

void request_filter_open(struct sink *sink, u64 span)
{
	struct request_filter *f = filter_of(sink);
	struct owner *owner = find_owner(f, span);

	if (!owner) {
		owner = must_allocate(sizeof(*owner));
		owner->span = span;
		HASH_ADD(hh, f->owners, span, sizeof(span), owner);
	}
	hold(owner);
}

bool request_filter_decide(struct sink *sink, u64 span, bool keeps)
{
	struct owner *owner = find_owner(filter_of(sink), span);

	if (!owner->verdict)
		owner->verdict = keeps ? KEPT : DROPPED;
	return owner->verdict == KEPT;
}

void request_filter_close(struct sink *sink, u64 span)
{
	release(filter_of(sink), find_owner(filter_of(sink), span));
}

u64 request_filter_overflows(struct sink *sink)
{
	return filter_of(sink)->overflows;
}

static struct detail *detail_new(struct arguments arguments, size_t more)
{
	struct detail *detail = must_allocate(sizeof(*detail) + more + arguments.size);

	detail->bytes = sizeof(*detail) + more + arguments.size;
	if (arguments.size)
		detail->arguments = (struct arguments){ memcpy((char *)detail->rest + more,
							       arguments.bytes, arguments.size),
							arguments.size };
	return detail;
}

static void push(struct queue *queue, struct event event)
{
	if (queue->first && queue->first >= queue->count) {
		memmove(queue->events, queue->events + queue->first, queue->count * sizeof(event));
		queue->first = 0;
	}
	if (queue->first + queue->count == queue->capacity)
		GROW(queue->events, queue->capacity, queue->first + queue->count + 1);
	queue->events[queue->first + queue->count++] = event;
}

static struct event pop(struct queue *queue)
{
	queue->count--;
	return queue->events[queue->first++];
}

static size_t bytes_of(const struct event *event)
{
	return sizeof(*event) + (event->detail ? event->detail->bytes : 0);
}

static void pass_on(struct request_filter *f, struct track *track, const struct event *event)
{
	struct sink *next = f->next;
	const struct detail *detail = event->detail;

	if (event->step.act)
		step_relay_send(&track->relay, next, track->inner, event->step);
	if (event->kind == BEGIN)
		next->begin(next, track->inner, event->time, event->symbol, event->cut);
	else if (event->kind == END)
		next->end(next, track->inner, event->time, event->cut,
			  detail ? detail->arguments : NO_ARGUMENTS);
	else if (event->kind == MARK)
		next->mark(next, track->inner, &detail->instant);
	else if (event->kind == LOSS)
		next->lost(next, track->inner, &detail->loss);
	else if (event->kind == SAMPLE)
		next->sample(next, track->inner, &detail->sample);
}

INLINE void dispose(struct request_filter *f, struct track *track, const struct event *event)
{
	if (f->options.keeps_all || (event->owner && event->owner->verdict == KEPT))
		pass_on(f, track, event);
	else if (event->step.act == STEP_RESUMES) /* the call goes on, but for none that is kept */
		step_relay_send(&track->relay, f->next, track->inner,
				(struct step){ STEP_CUT, event->step.slot });
	if (event->detail)
		free(event->detail);
}

static void drain(struct request_filter *f, struct track *track)
{
	struct queue *queue = &track->queue;

	while (queue->count) {
		struct owner *owner = queue->events[queue->first].owner;

		if (owner && !owner->verdict && f->bytes <= f->options.bytes)
			return;
		if (owner && !owner->verdict) {
			owner->verdict = KEPT;
			f->overflows++;
		}

		struct event event = pop(queue);

		f->bytes -= bytes_of(&event);
		dispose(f, track, &event);
		release(f, owner);
	}
}

INLINE void take(struct request_filter *f, struct track *track, struct event event)
{
	bool is_kept = f->options.keeps_all || (event.owner && event.owner->verdict == KEPT);
	bool is_dropped = !is_kept && (!event.owner || event.owner->verdict == DROPPED);

	if (is_dropped ? !track->queue.count || event.step.act != STEP_RESUMES :
			 is_kept && !track->queue.count) {
		dispose(f, track, &event);
		return;
	}
	hold(event.owner);
	push(&track->queue, event);
	f->bytes += bytes_of(&event);
	if (f->bytes > f->options.bytes)
		drain(f, track);
}

static void take_samples(struct request_filter *f, struct track *track, u64 until)
{
	struct queue *samples = &track->samples;

	while (samples->count && (samples->events[samples->first].time <= until ||
				  samples->count > MOST_EARLY_SAMPLES)) {
		struct event event = pop(samples);

		event.owner = track->serving;
		take(f, track, event);
	}
}

static void serve(struct request_filter *f, struct track *track, struct owner *owner)
{
	release(f, TAKE(track->serving, hold(owner)));
}

static void step(struct sink *sink, struct track *track, struct step step)
{
	if (step.act != STEP_CUT)
		track->step = step;
	else
		take(filter_of(sink), track,
		     (struct event){ STEP, .owner = &filter_of(sink)->always, step });
}

static bool is_about_request(const struct request_filter *f, enum category category)
{
	return f->options.filters_tracks &&
	       (category == CATEGORY_REQUEST || category == CATEGORY_OPERATION ||
		category == CATEGORY_SERVING);
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
	struct request_filter *f = filter_of(sink);
	struct event event = { BEGIN,
			       cut,
			       time,
			       track->of_thread ? track->serving : &f->always,
			       TAKE(track->step, NO_STEP),
			       symbol };

	if (event.step.act == STEP_RESUMES)
		event.step.time = time;
	if (!track->of_thread && !track->depth && is_about_request(f, symbol->category)) {
		track->held = event;
		event.owner = NULL;
	}
	if (track->depth == track->owner_capacity)
		GROW(track->owners, track->owner_capacity, track->depth + 1);
	track->owners[track->depth++] = hold(event.owner);
	take(f, track, event);
}

static void end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		struct arguments arguments)
{
	struct request_filter *f = filter_of(sink);
	struct owner *held = track->owners[--track->depth];
	struct event event = { END, cut, time, held, TAKE(track->step, NO_STEP) };

	if (track->held.symbol && !track->depth) {
		event.owner = track->held.owner = find_owner(f, arguments_span(arguments));
		take(f, track, TAKE(track->held, (struct event){ 0 }));
	}
	if (arguments.size && (event.owner || f->options.keeps_all))
		event.detail = detail_new(arguments, 0);
	track->time = time;
	take(f, track, event);
	release(f, held);
}

static struct detail *copy_instant(const struct instant *instant)
{
	const char *category = instant_category(instant);
	struct detail *detail =
		detail_new(instant->arguments, strlen(instant->name) + strlen(category) + 2);
	char *name = (char *)detail->rest, *own_category = stpcpy(name, instant->name) + 1;

	detail->instant = *instant;
	detail->instant.name = name;
	detail->instant.own_category = memcpy(own_category, category, strlen(category) + 1);
	detail->instant.arguments = detail->arguments;
	return detail;
}

static void mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	struct request_filter *f = filter_of(sink);
	bool switches = track->of_thread && instant->category == CATEGORY_SERVING;
	struct owner *named = switches || is_about_request(f, instant->category) ?
				      find_owner(f, arguments_span(instant->arguments)) :
				      NULL;
	struct owner *owner = track->of_thread ? track->serving :
			      is_about_request(f, instant->category) ||
					      (f->options.filters_tracks && instant->step) ?
						 named :
						 &f->always;

	if (switches) {
		take_samples(f, track, instant->time);
		drain(f, track);
	}
	/* The output must show where one that is kept leaves off, even if the next is dropped. */
	if (switches && named && owner && !f->options.keeps_all)
		take(f, track,
		     (struct event){ MARK, .owner = owner,
				     .detail = copy_instant(&(struct instant){
					     instant->time - 1, CATEGORY_SERVING, MARK_SERVED }) });
	if (named || owner || f->options.keeps_all)
		take(f, track,
		     (struct event){ MARK, .owner = named ? named : owner,
				     .detail = copy_instant(instant) });
	if (switches)
		serve(f, track, named);
}

static void lost(struct sink *sink, struct track *track, const struct loss *loss)
{
	struct detail *detail = detail_new(NO_ARGUMENTS, 0);

	detail->loss = *loss;
	take(filter_of(sink), track,
	     (struct event){ LOSS, .owner = &filter_of(sink)->always, .detail = detail });
	serve(filter_of(sink), track, NULL);
}

static void sample(struct sink *sink, struct track *track, const struct sample *sample)
{
	size_t bytes = sample->depth * sizeof(*sample->frames);
	struct detail *detail = detail_new(NO_ARGUMENTS, bytes);

	detail->sample = *sample;
	detail->sample.frames = memcpy(detail->rest, sample->frames, bytes);
	push(&track->samples, (struct event){ SAMPLE, .time = sample->time, .detail = detail });
	take_samples(filter_of(sink), track, 0);
}

static void count(struct sink *sink, struct track *track, u64 time, double value)
{
	filter_of(sink)->next->count(filter_of(sink)->next, track->inner, time, value);
}

static void settle(struct sink *sink, struct track *track, u64 time)
{
	struct request_filter *f = filter_of(sink);

	take_samples(f, track, time);
	drain(f, track);
	if (!track->queue.count)
		f->next->settle(f->next, track->inner, time);
}

static void annotate(struct sink *sink, struct track *track, u64 start, struct arguments arguments)
{
	struct sink *next = filter_of(sink)->next;

	if (next->annotate)
		next->annotate(next, track->inner, start, arguments);
}

static struct track *open_track(struct sink *sink, const struct track_info *info)
{
	struct request_filter *f = filter_of(sink);
	struct track *track = must_allocate(sizeof(*track));

	track->inner = f->next->open_track(f->next, info);
	track->of_thread = info->tid;
	DL_APPEND(f->tracks, track);
	return track;
}

static void describe_track(struct sink *sink, struct track *track, const struct track_info *info)
{
	filter_of(sink)->next->describe_track(filter_of(sink)->next, track->inner, info);
}

/* A thread may end before its request has a verdict. */
static void drain_or_free(struct request_filter *f, struct track *track)
{
	drain(f, track);
	if (!track->closed || track->queue.count)
		return;
	step_relay_cut(&track->relay, f->next, track->inner, track->time);
	f->next->close_track(f->next, track->inner);
	DL_DELETE(f->tracks, track);
	free(track->queue.events);
	free(track->samples.events);
	free(track->owners);
	free(track);
}

static void close_track(struct sink *sink, struct track *track)
{
	take_samples(filter_of(sink), track, ~0ULL);
	serve(filter_of(sink), track, NULL);
	track->closed = true;
	drain_or_free(filter_of(sink), track);
}

void request_filter_drain(struct sink *sink)
{
	struct track *track, *next;

	DL_FOREACH_SAFE(filter_of(sink)->tracks, track, next)
	drain_or_free(filter_of(sink), track);
}

static void destroy(struct sink *sink)
{
	struct owner *owner = filter_of(sink)->owners;

	HASH_CLEAR(hh, filter_of(sink)->owners);
	while (owner)
		free(TAKE(owner, owner->hh.next));
	free(sink);
}

struct sink *request_filter_new(struct sink *next, const struct request_filter_options *options)
{
	struct request_filter *f = must_allocate(sizeof(*f));

	*f = (struct request_filter){ { open_track, describe_track, close_track, begin, end, lost,
					mark, count, settle, .destroy = destroy, step, annotate,
					sample },
				      next,
				      *options,
				      .always = { .verdict = KEPT, 1 } };
	return sink_complete(&f->sink);
}
