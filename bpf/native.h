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

/* In `functions`, beside the numbers. */
enum {
	REJECTED,
	ACCEPTED = ID_UNNAMED + 1,
	EACH_EXEC,
	UNKNOWN
};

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

INLINE enum outcome name_from_arguments(const struct hit *hit)
{
	struct function *function = &hit->scratch->found.function;

	hit->scratch->frame = 0;
	hit->scratch->line = site_argument(hit->ctx, hit->site, 2);
	function->qualified = false;
	function->line = hit->scratch->line;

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

/* Gives the function its module and origin. Only needed on first sight. */
INLINE void place_hit(const struct hit *hit)
{
	struct scratch *scratch = hit->scratch;
	struct function *function = &scratch->found.function;

	/* This also corrects the line, which at a generator's resumption isn't the first. */
	if (!function->qualified)
		find_frame(hit->ctx, hit->site, hit->thread, scratch,
			   site_argument(hit->ctx, hit->site, 1));
	read_package(&hit->site->layout, scratch, scratch->frame);
	function_place(function);
}

INLINE u32 recall(u64 key)
{
	u32 *known = bpf_map_lookup_elem(&functions, &key);

	return known ? *known : UNKNOWN;
}

INLINE u32 remember(u64 key, u32 value)
{
	bpf_map_update_elem(&functions, &key, &value, BPF_ANY);
	return value;
}

INLINE u32 number_function(const struct hit *hit, u64 key)
{
	if (last_function_id >= ID_UNNAMED - 1)
		return ID_UNNAMED;

	u32 id = __sync_fetch_and_add(&last_function_id, 1) + 1;

	hit->scratch->found.id = id = MIN(id, ID_UNNAMED);
	if (function_send(hit->thread, hit->scratch))
		return remember(key, id);
	count(lost_records, 1); /* not remembered, so the next call tries again */
	return ID_UNNAMED;
}

/*
 * The verdict goes by file and name alone, so a return gets the same as its entry. A user's file
 * can be a script in one program and part of a package in another, so its verdict is kept for each
 * exec. The number also depends on the line. Returns it, or REJECTED, or for a return anything
 * else.
 */
INLINE u32 look_up(const struct hit *hit, bool entry)
{
	struct scratch *scratch = hit->scratch;
	struct function *function = &scratch->found.function;

	scratch->hash = hash_seed;
	function_hash_names(function, &scratch->hash);

	u64 shared_key = scratch->hash, own_key = hash_mix(shared_key, hit->thread->exec_time);
	u64 line = (u64)function->line << 1 | function->qualified;
	u32 verdict = recall(shared_key);
	u64 key = verdict == EACH_EXEC ? own_key : shared_key;

	if (verdict == EACH_EXEC)
		verdict = recall(key);
	if (verdict == REJECTED || (verdict == ACCEPTED && !entry))
		return verdict;

	u32 id = verdict == ACCEPTED ? recall(hash_mix(key, line)) : UNKNOWN;

	if (id != UNKNOWN)
		return id;
	place_hit(hit);
	if (verdict == UNKNOWN) {
		if (function->origin == ORIGIN_USER) {
			remember(shared_key, EACH_EXEC);
			key = own_key;
		}
		verdict = remember(key, !filtering || filter_accepts(&filter, function) ? ACCEPTED :
											  REJECTED);
	}
	return verdict == ACCEPTED && entry ? number_function(hit, hash_mix(key, line)) : verdict;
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
	*id = look_up(hit, entry);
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
