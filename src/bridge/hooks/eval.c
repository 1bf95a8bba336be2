/* The frame evaluation hook itself. Its frames stay on the C stack, so they are kept small. */
#include "bridge/hooks/eval.h"

INLINE void *frame_among(void *first, void *second)
{
	return python.minor == 8 ? first : second;
}

INLINE void *state_among(void *first)
{
	return python.minor == 8 ? api._PyThreadState_UncheckedGet() : first;
}

/* As sys.setprofile() sees it, these aren't: making a generator, and what fails for recursion. */
INLINE bool is_call(void *state, void *frame)
{
	int recursion = (int)read_int(OWN_MEMORY, (u64)state + python.thread_recursion);

	if (unlikely(*tracer_depth(state)))
		return false;
	if (python.minor == 11)
		return recursion > 0 &&
		       (!can_suspend(frame) || frame_is_in_generator(OWN_MEMORY, (u64)frame));
	return recursion < api.Py_GetRecursionLimit() ||
	       (python.thread_overflowed && ((u8 *)state)[python.thread_overflowed]);
}

/*
 * The frame isn't in the thread's chain before it runs or after, and the rest of the bridge expects
 * it there. Any Python code that we set off meanwhile counts as a tracer's, and isn't recorded.
 */
static NOINLINE void record_event(struct thread *thread, void *frame, enum edge edge, void *value)
{
	void *state = api.PyThreadState_Get(), *caller = *innermost_frame(state);
	void *type = NULL, *exception, *traceback;

	if (edge == EDGE_THROW || edge == EDGE_UNWIND)
		api.PyErr_Fetch(&type, &exception, &traceback);
	if (python.minor == 11)
		FIELD(frame, python.frame_previous) = caller;
	*innermost_frame(state) = frame;
	++*tracer_depth(state);

	if (edge > EDGE_THROW && !thread->in_hooked_frame)
		end_gone_calls(thread, frame);
	record_for_all(thread, code_of(frame), edge, frame, edge == EDGE_UNWIND ? type : value);
	if (edge <= EDGE_THROW && thread->stack.deep)
		mark_calls_unhooked(thread);
	eval_hook_check();

	--*tracer_depth(state);
	profile_update_flag(state);
	*innermost_frame(state) = caller;
	if (type)
		api.PyErr_Restore(type, exception, traceback);
}

/* Returns whether it is a call. */
static NOINLINE bool record_entry(void *first, void *second, void *third, struct thread *thread)
{
	void *frame = frame_among(first, second);
	int throwing = (int)(long)(python.minor == 8 ? second : third);

	if (unlikely(!is_call(state_among(first), frame)))
		return false;

	enum edge edge = throwing ? EDGE_THROW : eval_entry_edge(frame);

	if (unlikely(edge == EDGE_ENTRY ?
			     !record_quickly(thread, code_of(frame), EDGE_ENTRY, frame) :
			     throwing ||
				     !record_quickly(thread, code_of(frame), EDGE_RESUME, frame)))
		record_event(thread, frame, edge, NULL);
	thread->entered = frame;
	return true;
}

static NOINLINE void *record_exit(void *first, void *second, void *result, struct thread *thread)
{
	void *frame = frame_among(first, second);
	enum edge edge = result ? eval_result_edge(frame) : EDGE_UNWIND;

	thread->entered = NULL;
	if (unlikely(edge == EDGE_RETURN ?
			     !record_quickly(thread, code_of(frame), EDGE_RETURN, frame) :
			     !result || !record_quickly(thread, code_of(frame), EDGE_YIELD, frame)))
		record_event(thread, frame, edge, result);
	return result;
}

static NOINLINE void *evaluate_and_record(void *first, void *second, void *third,
					  struct thread *thread)
{
	KEEP_FRAME_POINTER;
	if (unlikely(!record_entry(first, second, third, thread)))
		return api._PyEval_EvalFrameDefault(first, second, third);
	return record_exit(first, second, api._PyEval_EvalFrameDefault(first, second, third),
			   thread);
}

/* Whether the session has no use for this call. It then counts as one event. */
INLINE bool can_skip(const struct session *session, struct track *track, void *code)
{
	u64 extra = extras_confirmed ? read_extra(session, code) : 0;
	u32 verdict = unless_muted(session, (u32)extra);

	if (unlikely(extra >> 32 != session->tag || !session_is_live(session)))
		return false;
	if (unlikely(session->asleep))
		return !(verdict & ROLE_SWITCH) && !session->offer->wake_requested;
	if (verdict & ~ROLE_PASSES || track->epoch != session->epoch || track->until_heartbeat <= 1)
		return false;
	track->until_heartbeat--;
	return true;
}

static NOINLINE bool all_can_skip(struct thread *thread, void *code)
{
	struct session *session;

	if (unlikely(!active_ports || !thread->tracks))
		return false;
	FOR_EACH_SESSION(session, active_ports) {
		if (!can_skip(session, &thread->tracks[session->port], code))
			return false;
	}
	return true;
}

/* Rejected code is a jump away, and leaves nothing of ours on the stack. */
INLINE void *evaluate(void *first, void *second, void *third, struct thread *thread)
{
	void *code = code_of(frame_among(first, second));

	if (skip_quickly(thread, code) ||
	    (!(fast_path_is_open(thread) && !sessions->muted_count) && all_can_skip(thread, code)))
		return api._PyEval_EvalFrameDefault(first, second, third);
	return evaluate_and_record(first, second, third, thread);
}

/* Returns the thread, or NULL if the frame is left to the profile function, or to nobody. */
static NOINLINE struct thread *prepare(void *state)
{
	struct thread *thread = current_thread();
	void *type, *value, *traceback;

	api.PyErr_Fetch(&type, &value, &traceback);
	sessions_check();
	if (thread) {
		c_stack_check(thread);
		c_stack_count(thread, thread->stack.deep);
	}
	eval_hook_confirm();
	if (thread)
		profile_adjust(thread, state);
	if (thread && ((thread->stack.deep && python.minor == 11) || thread->profile.root ||
		       *tracer_depth(state) || !sessions_listen()))
		thread = NULL;
	if (thread)
		end_gone_calls(thread, *innermost_frame(state));
	if (type)
		api.PyErr_Restore(type, value, traceback);
	return thread;
}

/*
 * Before 3.11, with no C stack to spare: records the entry alone, so that the hook can jump on. The
 * profile function would make the interpreter's own frames larger. False if the return is needed.
 */
static NOINLINE bool record_entry_alone(void *first, void *second, void *third,
					struct thread *thread)
{
	void *frame = frame_among(first, second);
	int throwing = (int)(long)(python.minor == 8 ? second : third);

	thread->in_hooked_frame = false;
	if (!is_call(state_among(first), frame))
		return true;
	if (throwing || details_need_return(code_of(frame), FIELD(frame, python.frame_globals)))
		return false;
	if (!all_can_skip(thread, code_of(frame)))
		record_event(thread, frame, eval_entry_edge(frame), NULL);
	thread->entered = thread->profile.installed ? frame : NULL;
	return true;
}

/* For a call from a frame that may have gone round the hook. Those that it makes need no checks. */
static NOINLINE void *evaluate_outermost(void *first, void *second, void *third)
{
	struct thread *thread = prepare(state_among(first));

	KEEP_FRAME_POINTER;
	if (!thread || (thread->stack.deep && record_entry_alone(first, second, third, thread)))
		return api._PyEval_EvalFrameDefault(first, second, third);
	thread->in_hooked_frame = !thread->profile.installed;
	if (thread->profile.installed && is_call(state_among(first), frame_among(first, second)))
		thread->entered = frame_among(first, second);

	void *result = evaluate(first, second, third, thread);

	thread->entered = NULL;
	thread->in_hooked_frame = false;
	return result;
}

void *eval_frame(void *first, void *second, void *third)
{
	struct thread *thread = cached_thread() ?: api.pthread_getspecific(thread_key);

	if (unlikely(!thread || !thread->in_hooked_frame || !c_stack_has_room(thread)))
		return evaluate_outermost(first, second, third);
	return evaluate(first, second, third, thread);
}

void eval_on_greenlet_switch(struct thread *thread)
{
	thread->in_hooked_frame = false;
	thread->entered = thread->profile.root = thread->profile.pinned = NULL;
	/* Else a recursion that switches at each level would take some C stack each time. */
	c_stack_check(thread);
	c_stack_count(thread, thread->stack.deep);
	eval_hook_check();
	profile_adjust(thread, api.PyThreadState_Get());
}
