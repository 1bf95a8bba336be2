/*
 * A call that suspends is counted when its last step ends. Each step's time is taken from whichever
 * call it ran in.
 */
#include "base/cleanup.h"
#include "base/memory.h"
#include "profile/track.h"

/* A call that has more than one step. */
struct whole_call {
	struct slow_call figures; /* its `duration` is how long it has run */
	u64 suspended;		  /* when its last step ended */
	struct row *row;
	u32 node;
	bool outermost; /* of its row, at its first step */
};

static struct whole_call *whole_call_new(struct profile *profile, const struct track *track,
					 const struct frame *frame, u64 start)
{
	struct whole_call *call = must_allocate(sizeof(*call));

	*call = (struct whole_call){ { start, .pid = track->pid, track->tid },
				     .row = frame->row,
				     frame->node,
				     frame->row->active == 1 };
	if (profile->options.slowest && profile->infos[frame->symbol->index].may_be_slowest)
		slowest_copy_stack(track, frame - track->frames, &call->figures);
	profile->has_steps = true;
	return call;
}

void whole_calls_resume(struct profile *profile, struct track *track, struct frame *frame)
{
	struct step step = TAKE(track->step, NO_STEP);

	if (step.act == STEP_JOINS) {
		frame->whole = whole_call_new(profile, track, frame, MIN(step.time, frame->start));
		frame->whole->figures.cut = CUT_START;
		profile->first = MIN(profile->first, step.time);
	} else {
		frame->whole = TAKE_POINTER(track->suspended[step.slot]);
		frame->node = frame->whole->node;
		profile->printer.sink.totals.calls--;
	}
}

/* What a call adds to its row besides its steps' times, if it ends at `time`. */
static struct times rest_of_call(const struct track *track, const struct whole_call *call, u64 time,
				 u64 running)
{
	u64 total = MAX(time - MIN(time, call->figures.start), running);

	/* A thread or a process doesn't await. */
	if (track->row || !call->outermost)
		return (struct times){ 1, call->outermost };
	return (struct times){ 1, 1, total, .await = total - running };
}

/* What one step adds to its row. */
static struct times part_of_call(const struct track *track, struct times step)
{
	step.calls = step.outermost_calls = 0;
	step.total = track->row ? step.total : 0;
	return step;
}

static void finish_call(struct profile *profile, const struct track *track, struct whole_call *call,
			u64 time)
{
	struct slow_call figures = call->figures;
	struct times rest = rest_of_call(track, call, time, figures.duration);
	struct tree_node *node = node_at(profile, call->node);

	figures.await = time - MIN(time, figures.start + figures.duration);
	figures.duration += figures.await;
	times_add(&call->row->times, &rest);
	histogram_add(&call->row->durations, figures.duration);
	if (node) {
		node->calls++;
		node->total += figures.await;
		node->await += figures.await;
	}
	if (figures.stack && figures.duration > profile->slow_threshold)
		slowest_keep(profile, track, figures);
	else
		free(figures.stack);
	profile->last = MAX(profile->last, time);
	free(call);
}

/* A step runs under other callers than the first did if an exception is thrown in, for one. */
static void add_step_to_tree(struct profile *profile, const struct frame *frame,
			     const struct times *times)
{
	struct tree_node *node = node_at(profile, frame->node);
	struct tree_node *ran_in = node_at(profile, frame[-1].node);

	if (!node)
		return;
	node->total += times->total;
	node->cpu += times->cpu;
	node_at(profile, node->parent)->moved += times->total;
	node_at(profile, node->parent)->moved_cpu += times->cpu;
	if (ran_in) {
		ran_in->moved -= times->total;
		ran_in->moved_cpu -= times->cpu;
	}
}

void whole_calls_end_step(struct profile *profile, struct track *track, struct frame *frame,
			  struct times times, enum cut cut)
{
	struct step step = TAKE(track->step, NO_STEP);
	struct whole_call *call =
		frame->whole ? frame->whole : whole_call_new(profile, track, frame, frame->start);

	call->figures.duration += times.total;
	call->figures.cpu += times.cpu;
	call->figures.cut |= cut;
	call->suspended = track->time;
	add_step_to_tree(profile, frame, &times);
	discount_recursion(&times, frame->row);
	times = part_of_call(track, times);
	times_add(&frame->row->times, &times);
	if (step.act)
		GROW(track->suspended, track->slot_capacity, step.slot + 1)[step.slot] = call;
	else
		finish_call(profile, track, call, track->time);
}

void whole_calls_take_step(struct sink *sink, struct track *track, struct step step)
{
	if (((struct profile *)sink)->options.by == BY_LINE) /* no call has a row */
		return;
	if (step.act != STEP_CUT) {
		track->step = step;
		return;
	}

	struct whole_call *call = TAKE_POINTER(track->suspended[step.slot]);

	call->figures.cut |= CUT_END;
	finish_call((struct profile *)sink, track, call, MAX(step.time, call->suspended));
}

struct times whole_calls_so_far(const struct track *track, const struct whole_call *call,
				struct times step, u64 running, u64 now)
{
	struct times rest = rest_of_call(track, call, now, call->figures.duration + running);
	struct times times = part_of_call(track, step);

	times_add(&times, &rest);
	return times;
}

void whole_calls_visit_suspended(const struct track *track, u64 now, profile_visit_fn *add,
				 void *context)
{
	for (size_t slot = 0; slot < track->slot_capacity; slot++) {
		const struct whole_call *call = track->suspended[slot];

		if (!call)
			continue;

		struct times rest = rest_of_call(track, call, now, call->figures.duration);

		add(context, call->row, &rest);
	}
}
