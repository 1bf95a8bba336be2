/* One thread's calls in one session: where they start, and the call filter that some must pass. */
#include "bridge/record/tracks.h"

#define CALLS_GROWTH 8
/* Frames from the near one that is checked to the far one. */
#define CHECKED_SPAN 64

static struct call_filter_rules rules_of(const struct session *session)
{
	return (struct call_filter_rules){ session->min_duration,
					   session->offer->filter.kinds[RULE_WITHIN] };
}

static void release(struct session *session, struct track *track, u32 entries, u64 now)
{
	while (entries--) {
		struct held_entry entry = call_filter_take(&track->slot->call_filter, now);

		track_append(session, track, entry.event, entry.time, 0);
	}
}

void track_release_overdue(struct session *session, struct track *track, u64 now)
{
	release(session, track,
		call_filter_scan_ready(&track->slot->call_filter, rules_of(session), now), now);
}

static struct call call_at(const struct track *track, u32 level)
{
	return level < track->capacity ? track->calls[level] :
					 (struct call){ ROLE_SHOWN | ID_UNNAMED };
}

static void free_calls(struct track *track)
{
	if (track->capacity > FIRST_CALLS)
		unmap_memory(track->calls, track->capacity * sizeof(struct call));
}

void track_free(struct track *track)
{
	free_calls(track);
	word_map_clear(&track->step_roles);
}

void track_grow(struct track *track, u32 count)
{
	u64 capacity = track->capacity;

	while (capacity < count)
		capacity *= CALLS_GROWTH;

	struct call *calls = capacity > track->capacity && capacity < 1U << 31 ?
				     map_memory(capacity * sizeof(*calls), MEMORY_PRIVATE) :
				     NULL;

	if (!calls)
		return;
	for (u32 i = 0; i < MIN(track->depth, track->capacity); i++)
		calls[i] = track->calls[i];
	free_calls(track);
	track->calls = calls;
	track->capacity = capacity;
}

void track_filter(struct session *session, struct track *track, bool entry, u32 verdict, u64 step)
{
	struct call_filter *call_filter = &track->slot->call_filter;
	struct call_filter_rules rules = rules_of(session);
	u64 now = track->since = read_ticks(session);

	if (is_coroutine_key(step) && entry)
		verdict |= word_map_take(&track->step_roles, step);
	else if (is_coroutine_key(step))
		word_map_put(&track->step_roles, step, call_scope_roles(&call_filter->scope));
	if (entry)
		call_filter_enter(call_filter, rules, verdict, 0, now);

	u32 ready = step ? call_filter_step_ready(call_filter, rules, verdict) : 0;
	bool resumes = ready && entry;

	release(session, track,
		ready ? ready - resumes : call_filter_ready(call_filter, rules, now), now);
	if (resumes)
		track_append(session, track, call_filter_take(call_filter, now).event, now, step);
	if (!entry && call_filter_return(call_filter, verdict, now))
		track_append(session, track, ID_RETURN, now, step);
}

/* After a fork, an attach or a sleep, the thread is inside calls that the recorder doesn't have. */
void track_prepare(struct session *session, struct track *track)
{
	buffer_take(session, track);

	struct call_filter *call_filter = &track->slot->call_filter;
	u64 now = read_ticks(session);

	if (session->filters_calls)
		call_filter_clear(call_filter);
	track->limit = BATCH_EVENTS;
	for (u32 i = 0; i < track->depth; i++) {
		u32 verdict = call_at(track, i).verdict;

		if (session->filters_calls)
			call_filter_enter(call_filter, rules_of(session), verdict, EVENT_RUNNING,
					  track->since);
		else
			track_append(session, track, (verdict & EVENT_ID_MASK) | EVENT_RUNNING, now,
				     0);
	}
	if (session->filters_calls)
		track_release_overdue(session, track, now);
	/* Even if it is empty: it shows the recorder whose slot this is. */
	track->slot->batch.header.flags |= BATCH_SETTLES;
	track_send(session, track);
}

/* 0 for a frame that isn't one of the track's calls. */
static u32 frame_verdict(struct session *session, u64 frame)
{
	return frame_is_running(OWN_MEMORY, frame) ?
		       function_verdict(session, (void *)frame_code(OWN_MEMORY, frame),
					FIELD(frame, python.frame_globals)) :
		       0;
}

static void set_unhooked(struct session *session, struct track *track, struct unhooked_frames now)
{
	track->unhooked = now;
	if (track->nonce == session->local->nonce)
		track->slot->unhooked = now;
}

/* Counts the calls that matter from `frame` outwards. Given their number, it remembers them too. */
static u32 walk_frames(struct session *session, struct track *track, u64 frame, u32 total)
{
	u32 count = 0;

	for (u32 i = 0; frame && i < MAX_RUNNING_FRAMES;
	     i++, frame = calling_frame(OWN_MEMORY, frame)) {
		u32 verdict = frame_verdict(session, frame);
		u64 code = verdict ? frame_code(OWN_MEMORY, frame) : 0;

		if (!total && verdict && python.minor >= 12 && session->midway && has_greenlets)
			handlers.greenlet_frame((void *)code);
		if (!(verdict & ROLES_NESTED))
			continue;
		if (!count++ && total && python.minor < 12 && session->midway)
			set_unhooked(
				session, track,
				(struct unhooked_frames){ (u64)api.PyThreadState_Get(), frame });
		if (total - count < track->capacity)
			track->calls[total - count] = (struct call){
				verdict,
				address_token(is_known_by_code((void *)code) ? code : frame)
			};
	}
	return count;
}

/* Fills in `calls` for a track that has none open, and returns their number. */
static u32 list_frames(struct session *session, struct track *track, u64 frame)
{
	u32 count = walk_frames(session, track, frame, 0);

	((struct thread *)api.pthread_getspecific(thread_key))->in_hooked_frame = false;
	track->checked = (struct checked){ 0 };
	set_unhooked(session, track, (struct unhooked_frames){ 0 });
	track_grow(track, count);
	return count ? walk_frames(session, track, frame, count) : 0;
}

void track_start(struct session *session, struct track *track, enum edge edge)
{
	/* In one capture, a thread keeps its buffer. */
	bool again = track->tag == session->tag && track->nonce == session->local->nonce;

	if (session->midway)
		clock_check();
	if (!track->calls) {
		track->calls = track->first_calls;
		track->capacity = FIRST_CALLS;
	}
	if (track->tag != session->tag)
		word_map_clear(&track->step_roles);
	track->tag = session->tag;
	track->epoch = session->epoch;
	track->since = session->since;
	track->until_heartbeat = HEARTBEAT_INTERVAL;
	track->depth = track->step_count = 0;
	track->serving = ~0ULL;
	if (!again)
		track->nonce = NO_BUFFER;

	u64 frame = session->midway ? top_frame(OWN_MEMORY, (u64)api.PyThreadState_Get()) : 0;

	if (frame && edge <= EDGE_THROW)
		frame = calling_frame(OWN_MEMORY, frame);
	track->depth = list_frames(session, track, frame);
	/*
	 * Before 3.12 the list is also how the recorder learns of calls that have ended unseen. A
	 * thread with no frames is new, unless it is the main one, shutting down.
	 */
	if (session->midway && (again || (python.minor < 12 && (frame || own_tid() == own_pid()))))
		track_prepare(session, track);
}

/* With a `greenlet`, the calls are only suspended. */
static void end_down_to(struct session *session, struct track *track, u32 depth, void *greenlet)
{
	while (track->depth > depth)
		record(session, track, EDGE_RETURN, call_at(track, track->depth - 1).verdict, 0,
		       greenlet ? greenlet_key((u64)greenlet, track->depth) : 0);
}

void track_switch(struct session *session, struct track *track, void *origin, void *target)
{
	if (track->epoch != session->epoch)
		return;
	end_down_to(session, track, 0, origin);

	u32 depth =
		list_frames(session, track, top_frame(OWN_MEMORY, (u64)api.PyThreadState_Get()));

	for (u32 i = 0; i < depth; i++) {
		struct call call = call_at(track, i);

		record(session, track, EDGE_ENTRY, call.verdict, call.token,
		       greenlet_key((u64)target, i + 1));
	}
}

/* The depth of the frame's call, or 0 if it has none. */
static u32 depth_of(struct session *session, const struct track *track, u64 frame)
{
	u32 verdict = frame_verdict(session, frame),
	    depth = verdict & ROLES_NESTED ? track->depth : 0;

	while (depth && (track->calls[depth - 1].token != address_token(frame) ||
			 track->calls[depth - 1].verdict != verdict))
		depth--;
	return depth;
}

/* The depth of the innermost call that has a frame of this thread state. */
static u32 depth_in_state(const struct track *track, void *state)
{
	for (u64 frame = top_frame(OWN_MEMORY, (u64)state); frame;
	     frame = calling_frame(OWN_MEMORY, frame)) {
		for (u32 depth = track->depth; depth; depth--) {
			if (track->calls[depth - 1].token == address_token(frame))
				return depth;
		}
	}
	return 0;
}

/* The thread may have come to this interpreter from calls in another. */
static u32 depth_in_other_interpreters(const struct track *track)
{
	bool locked = interpreters_lock();
	u32 depth = 0;

	FOR_EACH_INTERPRETER(interpreter) {
		FOR_EACH_THREAD_STATE(state, interpreter) {
			if (interpreter != current_interpreter() &&
			    FIELD(state, python.thread_id) == api.pthread_self())
				depth = MAX(depth, depth_in_state(track, state));
		}
	}
	if (locked)
		interpreters_unlock();
	return depth;
}

void track_end_all(struct session *session, struct track *track)
{
	end_down_to(session, track, 0, NULL);
	set_unhooked(session, track, (struct unhooked_frames){ 0 });
}

/*
 * A frame's address can come back, but only for one that makes its own check as it is entered. So
 * what the last check found still holds of the frames that it remembered, which keeps this short
 * however many rejected frames there are.
 */
void track_end_gone(struct session *session, struct track *track, u64 frame)
{
	struct checked known = track->checked, found = { .near = frame };

	if (!track->depth || track->depth > track->capacity)
		return;
	for (u32 i = 0; frame; i++, frame = calling_frame(OWN_MEMORY, frame)) {
		if (known.depth == track->depth && (frame == known.near || frame == known.far)) {
			track->checked.near = found.near;
			return;
		}
		if (i == CHECKED_SPAN)
			found.far = frame;
		if ((found.depth = depth_of(session, track, frame)))
			break;
	}
	if (!found.depth && has_subinterpreters())
		found.depth = depth_in_other_interpreters(track);
	track->checked = found;
	end_down_to(session, track, found.depth, NULL);
	if (track->unhooked.thread_state)
		set_unhooked(session, track,
			     (struct unhooked_frames){ frame ? track->unhooked.thread_state : 0,
						       frame });
}

void track_mark_unhooked(struct session *session, struct track *track)
{
	u64 state = (u64)api.PyThreadState_Get();

	if (track->epoch != session->epoch || !track->depth)
		return;
	track->unhooked.thread_state = state;
	track->checked.depth = 0;
	track_end_gone(session, track, top_frame(OWN_MEMORY, state));
}

void track_catch_up(struct session *session, struct track *track, enum edge edge)
{
	if (track->epoch != session->epoch)
		track_start(session, track, edge);
	if (track->nonce != session->local->nonce)
		track_prepare(session, track);
	track_send(session, track);
}
