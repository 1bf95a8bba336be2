/* Gives one entry or return to each session. */
#include "bridge/hooks/fast_path.h"

/* The key of the innermost frame, if this event suspends or resumes a coroutine's call. Else 0. */
static u64 find_step(void *code, enum edge edge, void *value)
{
	if (edge != EDGE_RESUME && edge != EDGE_THROW && edge != EDGE_YIELD)
		return 0;

	u32 flags = code_flags(OWN_MEMORY, (u64)code);
	u64 frame = flags & CO_AWAITS ? (u64)current_frame() : 0;

	if (!frame)
		return 0;

	bool is_step = edge == EDGE_YIELD ?
			       !object_is(value, "async_generator_wrapped_value") :
			       is_between_steps(flags, frame_resume_point(OWN_MEMORY, frame,
									  edge == EDGE_THROW));

	return is_step ? coroutine_key(address_token(frame)) : 0;
}

bool record_for_all(struct thread *own, void *code, enum edge edge, const void *token, void *value)
{
	IN_USE struct thread *thread = thread_use(own);
	u32 ports = __atomic_load_n(&active_ports, __ATOMIC_ACQUIRE);
	struct session *session;
	bool wanted = false, stale = !ports;
	u64 step = find_step(code, edge, value);

	if (unlikely(!thread)) {
		handlers.retire();
		return true;
	}
	if (unlikely(thread->greenlets_round != greenlets_round))
		greenlets_follow(thread);
	FOR_EACH_SESSION(session, ports) {
		if (unlikely(!session_is_live(session))) {
			stale = true;
			continue;
		}

		struct track *track = &thread->tracks[session->port];
		u32 verdict = function_verdict(session, code, NULL);

		if (unlikely(session->asleep | (verdict & ROLE_SWITCH)) &&
		    !windows_on_call(session, thread, edge, verdict, step)) {
			/*
			 * Without the GIL, DISABLE can take effect after another thread has woken
			 * the session.
			 */
			wanted |= python.free_threaded ? verdict != REJECTED :
							 !!(verdict & ROLE_SWITCH);
			continue;
		}
		wanted |= !!(verdict & ~ROLE_PASSES);
		if (unlikely(track->epoch != session->epoch))
			track_start(session, track, edge);
		if (unlikely(verdict & ROLES_DETAILED))
			details_record(session, track,
				       &(struct event){ thread, code, token, value, edge, step },
				       verdict);
		else
			record(session, track, edge, verdict, address_token((u64)token), step);
		if (unlikely(!--track->until_heartbeat))
			windows_heartbeat(session, track, edge);
	}
	if (unlikely(stale))
		handlers.retire();
	else
		fast_path_open(thread);
	return wanted || stale;
}

void end_gone_calls(struct thread *own, void *frame)
{
	IN_USE struct thread *thread = thread_use(own);
	struct session *session;

	if (!thread)
		return;
	if (unlikely(thread->greenlets_round != greenlets_round))
		greenlets_follow(thread);
	FOR_EACH_SESSION(session, active_ports) {
		struct track *track = &thread->tracks[session->port];

		if (!session_wants(session, 0))
			continue;
		if (likely(track->epoch == session->epoch))
			track_end_gone(session, track, (u64)frame);
		else
			track_start(session, track,
				    frame == current_frame() ? EDGE_RETURN : EDGE_ENTRY);
	}
}

void mark_calls_unhooked(struct thread *own)
{
	IN_USE struct thread *thread = thread_use(own);
	struct session *session;

	FOR_EACH_SESSION(session, thread ? active_ports : 0) {
		if (session_wants(session, 0))
			track_mark_unhooked(session, &thread->tracks[session->port]);
	}
}
