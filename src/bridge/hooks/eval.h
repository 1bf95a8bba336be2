/*
 * 3.8 to 3.11: calls come from the frame evaluation hook (PEP 523), which leaves the code between
 * them at full speed. The profile function doesn't, and is kept for what the hook can't do: C
 * calls, 3.11 when a thread is short of C stack, and the time that another tool has the hook.
 *
 * A frame that never passed the hook gives no event when it ends, as with those that were running
 * at attach. Such calls are ended at the thread's next event, from its chain of frames.
 */
#pragma once

#include "bridge/hooks/fast_path.h"

/* eval_install.c. It may run Python code. */
bool eval_install(bool fresh);

/* eval.c */

/* The hook. 3.8 passes (frame, throwflag), later ones the thread state first. */
void *eval_frame(void *first, void *second, void *third);
void eval_on_greenlet_switch(struct thread *thread);

INLINE int *tracer_depth(void *state)
{
	return (int *)((char *)state + python.thread_in_tracer);
}

INLINE void **innermost_frame(void *state)
{
	return &FIELD(python.thread_cframe ? FIELD(state, python.thread_cframe) : state,
		      python.thread_frame);
}

INLINE void *code_of(void *frame)
{
	return FIELD(frame, python.frame_code);
}

INLINE bool can_suspend(void *frame)
{
	return code_flags(OWN_MEMORY, (u64)code_of(frame)) & CO_SUSPENDS;
}

/* For a frame that is about to run: whether its call begins or resumes. */
INLINE enum edge eval_entry_edge(void *frame)
{
	u32 flags = code_flags(OWN_MEMORY, (u64)code_of(frame));

	if (!(flags & CO_AWAITS))
		return EDGE_ENTRY;
	/* What follows gives the same answers, but this saves a third of a step's cost. */
	if (likely(!(flags & CO_ASYNC_GENERATOR)) &&
	    (python.minor == 11 ?
		     (u8)frame_instructions(OWN_MEMORY, (u64)frame) == YIELD_VALUE_TO_3_11 :
		     (s32)read_int(OWN_MEMORY, (u64)frame + python.frame_instruction) >= 0))
		return EDGE_RESUME;
	return is_between_steps(flags, frame_resume_point(OWN_MEMORY, (u64)frame, false)) ?
		       EDGE_RESUME :
		       EDGE_ENTRY;
}

/* For a frame that has just given a result: whether it yielded or returned. */
INLINE enum edge eval_result_edge(void *frame)
{
	return can_suspend(frame) && frame_has_yielded(OWN_MEMORY, (u64)frame) ? EDGE_YIELD :
										 EDGE_RETURN;
}

/* eval_hook.c */

extern void *main_interpreter;
extern bool hook_is_bypassed; /* so every thread needs the profile function */
/* What takes the trigger's place, in the main interpreter and in the others. */
extern eval_fn hook_after_trigger, subinterpreters_hook;

/* Sets or removes the hook, as the sessions, the threads' stacks and other tools require. */
void eval_hook_check(void);
/*
 * eval_hook_check() for use inside the hook: being there proves that another tool's hook calls it.
 */
void eval_hook_confirm(void);
/* For a call that didn't come through the hook. */
void eval_hook_note_bypass(void);
/* After an import. */
void eval_hook_scan(void);
/* After sessions have started, woken or ended. */
void eval_hook_renew(void);
/* `adjust_threads` is called whenever `hook_is_bypassed` may have changed. */
bool eval_hook_init(void *interpreter, bool fresh, eval_fn hook, void (*adjust_threads)(void));

/* profile.c */

/* Gives the calling thread the profile function, or takes it away, as it needs. */
void profile_adjust(struct thread *thread, void *state);
/* Has every thread do so by its next line. */
void profile_adjust_all(void);
/* For the audit event that comes before the program sets a profile or a trace function. */
void profile_before_set(bool profile);
/* After a change of `tracing` or of the two functions. */
void profile_update_flag(void *state);

/* getitem.c */

/* Makes every call of a __getitem__ go through the hook. False if it can't. */
bool getitem_stop_inlining(void);
void getitem_allow_inlining(void);
