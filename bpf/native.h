/*
 * CPython's own probes: one event a hit.
 *
 * On 3.8 to 3.10 entries and returns pair up. We probe their guards, for the reason given in
 * src/cpython/interpreter.c, so a function's names come from its frame.
 *
 * On 3.15 they don't. Creating a generator fires an entry without a return; the frame that a
 * specialised Class() call puts under __init__ fires a return without an entry; and so does
 * throw(). The first two are recognised by their frames and dropped. For throw(), one more probe at
 * the start of the evaluation loop supplies the entry.
 *
 * A verdict is found again at the return rather than kept on a stack, so recursion has no limit.
 */
#pragma once

#include "greenlets.h"
#include "initial_stacks.h"
#include "notes.h"
#include "short_names.h"

#define HEARTBEAT_HITS (limits_overhead ? 512U : 4096U)
#define NO_EVENT UNKNOWN

/* Sets the scratch's `frame`. Returns whether that is a call. */
INLINE bool find_call(void *ctx, const struct walk *hit)
{
	struct reader reader = { &hit->site->layout };
	struct scratch *scratch = hit->scratch;

	scratch->name = 0;
	if (hit->site->layout.minor < 15) {
		hit->thread->python_thread = call_argument(ctx, hit->site, 0);
		scratch->frame = top_frame(reader, hit->thread->python_thread);
	} else if (hit->site->kind == SITE_EVAL) {
		scratch->frame = site_argument(ctx, hit->site, 1);
	} else {
		scratch->name = call_argument(ctx, hit->site, 1);
		find_own_frame(hit->site, hit->thread, scratch);
	}
	return frame_is_call(reader, scratch->frame);
}

/* On 3.15 the return probe fires before a generator's state is set. */
INLINE bool is_yielding(struct reader reader, const struct thread_state *thread, u64 frame)
{
	if (reader.layout->minor < 15)
		return frame_has_yielded(reader, frame);
	return (u8)frame_instructions(reader, frame) != RETURN_VALUE_IN_3_15 &&
	       !read_word(reader, thread->python_thread + reader.layout->thread_exception);
}

/* The key of the scratch's frame, a coroutine's, if this event suspends or resumes its call. */
__noinline u64 find_step(const struct site *site, struct thread_state *thread,
			 struct scratch *scratch)
{
	if (!site || !thread || !scratch || !scratch->frame)
		return 0;

	struct reader reader = { &site->layout };
	u64 frame = scratch->frame;

	if (site->kind == SITE_RETURN && !is_yielding(reader, thread, frame))
		return 0;
	return is_between_steps(scratch->code_flags, frame_resume_point(reader, frame, false)) ?
		       coroutine_key(address_token(frame)) :
		       0;
}

/* Returns the verdict, or NO_EVENT. */
INLINE u32 identify(void *ctx, const struct walk *hit)
{
	bool entry = hit->site->kind != SITE_RETURN;

	if (!find_call(ctx, hit))
		return NO_EVENT;
	if (greenlets && hit->scratch->frame &&
	    stack_has_changed(hit->site, hit->thread, hit->scratch))
		leave_stack(hit->thread);
	if (!(hit->site->layout.minor < 15 && name_frame_quickly(hit->site, hit->scratch)) &&
	    !name_frame(hit->site, hit->scratch) && entry)
		count(unreadable_names, 1);

	u32 verdict = look_up_recent(hit->site, hit->thread, hit->scratch, entry);

	return entry ? verdict : verdict & ~EVENT_ID_MASK;
}

/* The count is only for an estimate, so it needn't be atomic. */
INLINE void count_hit(void)
{
	struct counters *totals = only_entry(&counters);

	if (totals)
		totals->native_hits++;
}

enum hit_use {
	HIT_RECORDED,
	HIT_PAUSED,
	HIT_IGNORED, /* another source has taken over, and the probes are about to go */
};

/* Reports the hit's cost. Returns an enum hit_use. */
__noinline int charge_hit(struct thread_state *thread)
{
	struct process_state *process = thread ? entry_of(&processes, thread->pid) : NULL;

	if (!thread || !process || process->source != SOURCE_NATIVE)
		return HIT_IGNORED;
	if (__sync_fetch_and_add(&process->hits, 1) % HEARTBEAT_HITS == HEARTBEAT_HITS - 1)
		thread_send(thread, RECORD_HEARTBEAT, HEARTBEAT_HITS);
	if (thread->since < process->resumed) {
		thread->since = process->resumed;
		thread->unwalked = WALK_LATE;
	}
	return process->paused ? HIT_PAUSED : HIT_RECORDED;
}

/* Returns whether the audit event is a script's command. */
INLINE bool read_audit_event(void *ctx, const struct walk *hit)
{
	hit->scratch->name = hit->scratch->frame = 0;
	return script_read(hit->scratch, site_argument(ctx, hit->site, 0));
}

SEC("uprobe.s")
int on_native_probe(void *ctx)
{
	struct walk hit = { native_site_of(ctx), traced_thread(SOURCE_NATIVE) };

	if (!hit.site || !hit.thread)
		return 0;
	count_hit();

	u32 use = charge_hit(hit.thread);

	if (use == HIT_IGNORED)
		return 0;
	if (hit.site->kind >= SITE_GC) {
		note_of_probe(ctx, hit.site, hit.thread);
		return 0;
	}

	bool paused = use == HIT_PAUSED, audit = hit.site->kind == SITE_AUDIT;
	enum call_edge edge = hit.site->kind == SITE_RETURN ? CALL_RETURN : CALL_ENTRY;

	if (paused && !audit)
		return 0;
	if (hit.site->kind == SITE_EVAL) {
		hit.thread->python_thread = site_argument(ctx, hit.site, 0);
		if (!(u32)site_argument(ctx, hit.site, 2)) /* throwflag */
			return 0;
	}
	if (edge == CALL_RETURN && !filtering && hit.site->layout.minor < 15 &&
	    !hit.thread->unwalked && !greenlets && !hit.thread->coroutines) {
		call_record(hit.thread, ROLE_SHOWN, CALL_RETURN, 0);
		return 0;
	}
	hit.scratch = scratch_claim();
	if (!hit.scratch) {
		count(lost_records, 1);
		return 0;
	}
	hit.scratch->runtime = probe_address(ctx) + hit.site->runtime;

	u32 verdict = !audit			  ? identify(ctx, &hit) :
		      read_audit_event(ctx, &hit) ? REJECTED :
						    NO_EVENT;
	bool awaits = !audit && verdict != NO_EVENT && hit.scratch->code_flags & CO_AWAITS;
	u64 step = awaits && verdict ? find_step(hit.site, hit.thread, hit.scratch) : 0;

	if (greenlets && verdict != NO_EVENT && !hit.thread->root)
		find_root(hit.site, hit.thread, hit.scratch);
	if (kinds & KIND_AUDIT && audit && verdict == NO_EVENT)
		note_make(hit.thread, hit.scratch, NOTE_AUDIT, 0, site_argument(ctx, hit.site, 0));
	if (verdict != NO_EVENT && hit.thread->unwalked && !paused)
		send_running_calls(&hit);
	/* The walk may have used the scratch. */
	if (verdict != NO_EVENT && audit && read_audit_event(ctx, &hit))
		script_send(hit.thread, hit.scratch);
	scratch_release(hit.scratch);
	if (verdict == NO_EVENT || audit)
		return 0;
	if (awaits)
		hit.thread->coroutines += edge == CALL_ENTRY ? 1 : -!!hit.thread->coroutines;
	if (verdict & ROLE_SWITCH && edge == CALL_ENTRY)
		thread_send(hit.thread, RECORD_SWITCH,
			    (verdict & EVENT_ID_MASK) | (step ? EVENT_RUNNING : 0));
	call_record(hit.thread, verdict, edge, step);
	if (!hit.thread->top) /* the next call may be another greenlet's first */
		hit.thread->root = 0;
	return 0;
}
