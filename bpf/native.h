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

#include "objects.h"
#include "place.h"
#include "tasks.h"

#define REJECTED 0
#define CO_SUSPENDS (0x20 | 0x80 | 0x200) /* a generator, a coroutine or both */
#define FRAME_OWNED_BY_THREAD 0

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

INLINE enum outcome name_from_arguments(const struct hit *hit, bool entry)
{
	struct function *function = &hit->scratch->found.function;

	hit->scratch->frame = 0;
	hit->scratch->line = site_argument(hit->ctx, hit->site, 2);
	function->qualified = false;
	/* A return needs only the verdict, which is the same at every line. */
	function->line = entry ? hit->scratch->line : 0;

	bool file =
		read_c_string(&function->texts[TEXT_FILE], site_argument(hit->ctx, hit->site, 0));
	bool name =
		read_c_string(&function->texts[TEXT_NAME], site_argument(hit->ctx, hit->site, 1));

	return file && name ? NAMED : UNREADABLE;
}

INLINE u64 frame_of_hit(const struct hit *hit)
{
	const struct layout *layout = &hit->site->layout;

	if (hit->site->kind == SITE_EVAL)
		return site_argument(hit->ctx, hit->site, 1);

	u64 name = site_argument(hit->ctx, hit->site, 1);
	u64 frame = read_word(hit->thread->python_thread + layout->thread_frame);

	if (code_has_name(layout, frame_code(layout, frame), name))
		return frame;
	return find_frame(hit->ctx, hit->site, hit->thread, hit->scratch, name);
}

INLINE enum outcome name_from_frame(const struct hit *hit)
{
	const struct layout *layout = &hit->site->layout;
	struct scratch *scratch = hit->scratch;
	struct function *function = &scratch->found.function;
	u64 frame = frame_of_hit(hit);

	/* A name with no UTF-8 form matches no frame, but the remembered thread is still right. */
	if (!frame)
		frame = read_word(hit->thread->python_thread + layout->thread_frame);

	u64 code = frame_code(layout, frame);
	u64 file = read_word(code + layout->code_file);

	if (read_int(code + layout->code_flags) & CO_SUSPENDS &&
	    (u8)read_int(frame + layout->frame_owner) == FRAME_OWNED_BY_THREAD)
		return NO_EVENT;
	function->line = read_int(code + layout->code_line);
	if (file && !function->line && file == read_word(code + layout->code_name))
		return NO_EVENT;

	scratch->frame = frame;
	function->qualified = true;

	bool has_file = read_str(layout, scratch, &function->texts[TEXT_FILE], file);
	bool has_name = read_str(layout, scratch, &function->texts[TEXT_NAME],
				 read_word(code + layout->code_qualname));

	return has_file && has_name ? NAMED : UNREADABLE;
}

/* First sight of a function: places it, filters it, and tells the loader its names. */
INLINE u32 meet_function(const struct hit *hit, bool entry)
{
	struct scratch *scratch = hit->scratch;
	struct function *function = &scratch->found.function;
	u32 id = REJECTED;

	/* This also corrects the line, which at a generator's resumption isn't the first. */
	if (!function->qualified)
		find_frame(hit->ctx, hit->site, hit->thread, scratch,
			   site_argument(hit->ctx, hit->site, 1));
	read_package(&hit->site->layout, scratch, scratch->frame);
	function_place(function);

	if (!filtering || filter_accepts(&filter, function)) {
		id = ID_UNNAMED;
		if ((entry || function->qualified) && last_function_id < ID_UNNAMED) {
			id = __sync_fetch_and_add(&last_function_id, 1) + 1;
			scratch->found.id = id = MIN(id, ID_UNNAMED);
			/* Not remembered, so that the next call tries again. */
			if (!function_send(hit->thread, scratch)) {
				count(lost_records, 1);
				return ID_UNNAMED;
			}
		}
	}
	bpf_map_update_elem(&functions, &scratch->hash, &id, BPF_ANY);
	return id;
}

/* Returns false if the hit is no event at all. */
INLINE bool identify(const struct hit *hit, bool entry, u32 *id)
{
	struct scratch *scratch = hit->scratch;
	enum outcome outcome = hit->site->layout.minor >= 15 ? name_from_frame(hit) :
							       name_from_arguments(hit, entry);

	if (outcome == NO_EVENT)
		return false;
	if (outcome == UNREADABLE && entry)
		count(unreadable_names, 1);

	scratch->hash = hash_seed;
	function_hash(&scratch->found.function, &scratch->hash);

	u32 *known = bpf_map_lookup_elem(&functions, &scratch->hash);

	*id = known ? *known : meet_function(hit, entry);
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

	if (entry || filtering || hit.site->layout.minor >= 15) {
		hit.scratch = scratch_claim();
		if (!hit.scratch) {
			count(lost_records, 1);
			return 0;
		}
		is_event = identify(&hit, entry, &id);
		scratch_release(hit.scratch);
	}
	if (is_event)
		native_send(hit.thread, entry, id);
	return 0;
}
