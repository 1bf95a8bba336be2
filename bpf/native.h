/*
 * CPython's own probes: one event a hit.
 *
 * On 3.8 to 3.10 entries and returns pair up, and their arguments name the function.
 *
 * On 3.15 they don't. Creating a generator fires an entry without a return; the frame that a
 * specialised Class() call puts under __init__ fires a return without an entry; and so does
 * throw(). The first two are recognised by their frames and dropped. For throw(), one more probe at
 * the start of the evaluation loop supplies the entry. With the frame at hand, the qualified name
 * comes for free.
 *
 * A verdict is found again at the return rather than kept on a stack, so recursion has no limit.
 */
#pragma once

#include "running.h"
#include "tasks.h"

enum outcome {
	NO_EVENT,
	NAMED,
	UNREADABLE,
};

struct hit {
	void *ctx;
	const struct site *site;
	struct thread_state *thread;
	struct scratch *scratch;
};

INLINE enum outcome name_from_arguments(const struct hit *hit)
{
	struct function *function = &hit->scratch->found.function;

	hit->scratch->frame = 0;
	function->qualified = false;
	function->line = site_argument(hit->ctx, hit->site, 2);

	bool file =
		read_c_string(&function->texts[TEXT_FILE], site_argument(hit->ctx, hit->site, 0));

	return read_c_string(&function->texts[TEXT_NAME], hit->scratch->name) && file ? NAMED :
											UNREADABLE;
}

INLINE enum outcome name_from_frame(const struct hit *hit)
{
	struct reader reader = { &hit->site->layout };
	struct scratch *scratch = hit->scratch;

	if (hit->site->kind == SITE_EVAL) {
		scratch->frame = site_argument(hit->ctx, hit->site, 1);
	} else {
		scratch->frame = top_frame(reader, hit->thread->python_thread);
		if (!frame_has_name(reader, scratch->frame, scratch->name))
			find_frame(hit->site, hit->thread, scratch);
	}
	if (!frame_is_call(reader, scratch->frame))
		return NO_EVENT;
	return name_frame(hit->site, scratch) ? NAMED : UNREADABLE;
}

/* Returns false if the hit is no event at all. */
INLINE bool identify(const struct hit *hit, bool entry, u32 *id)
{
	enum outcome outcome =
		hit->site->layout.minor >= 15 ? name_from_frame(hit) : name_from_arguments(hit);

	if (outcome == NO_EVENT)
		return false;
	if (outcome == UNREADABLE && entry)
		count(unreadable_names, 1);
	*id = look_up(hit->site, hit->thread, hit->scratch, entry);
	return true;
}

INLINE void native_send(struct thread_state *thread, bool entry, u32 id)
{
	if (id == REJECTED || !filter_accepts_depth(max_depth, &thread->depth, entry)) {
		if (entry)
			count(filtered_calls, 1);
		return;
	}

	bool ready = thread_catch_up(thread);
	struct record out = record_of(thread, RECORD_CALL, entry ? id : ID_RETURN);

	if (!ready || !ring_send(&out, sizeof(out), SEND_EVENTS))
		gap_add(&thread->gap, out.time, entry, thread->depth);
}

SEC("uprobe.s")
int on_native_probe(void *ctx)
{
	struct hit hit = { ctx, site_of(ctx), traced_thread(SOURCE_NATIVE) };

	if (!hit.site || !hit.thread)
		return 0;
	count(native_hits, 1);

	if (hit.site->kind == SITE_EVAL) {
		hit.thread->python_thread = site_argument(ctx, hit.site, 0);
		if (!(u32)site_argument(ctx, hit.site, 2)) /* throwflag */
			return 0;
	}

	bool entry = hit.site->kind != SITE_RETURN;
	bool is_event = true;
	u32 id = ID_UNNAMED;

	if (entry || filtering || hit.site->layout.minor >= 15 || hit.thread->unwalked) {
		hit.scratch = scratch_claim();
		if (!hit.scratch) {
			count(lost_records, 1);
			return 0;
		}
		hit.scratch->name = site_argument(ctx, hit.site, 1);
		hit.scratch->runtime = read_register(ctx, hit.site->ip_reg) + hit.site->runtime;
		is_event = identify(&hit, entry, &id);
		if (is_event && hit.thread->unwalked)
			send_running_calls(hit.site, hit.thread, hit.scratch);
		scratch_release(hit.scratch);
	}
	if (is_event)
		native_send(hit.thread, entry, id);
	return 0;
}
