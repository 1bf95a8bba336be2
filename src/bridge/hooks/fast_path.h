/*
 * What record_for_all() would do for a lone session, when that calls nothing. Each check here costs
 * every call about half a nanosecond, so those of the session are made once, in fast_path_open().
 */
#pragma once

#include "bridge/hooks/hooks.h"

/* No tag is 0, so no code object's slot comes near this. */
#define NO_VERDICT (1ULL << 31)

static inline void fast_path_open(struct thread *thread)
{
	const struct session *session = sessions;
	const struct track *track = thread->tracks;

	if (unlikely(!process->fast_round)) /* after a fork */
		sessions_end_fast_paths();

	u32 round = __atomic_load_n(&process->fast_round, __ATOMIC_SEQ_CST);

	if (thread->fast.round == round + 1 && thread->fast.batch)
		return;
	if (__atomic_load_n(&process->lock_owner, __ATOMIC_SEQ_CST) || active_ports != 1 ||
	    !extras_confirmed || thread->greenlets_round != greenlets_round ||
	    !session_is_live(session) || session->asleep || track->epoch != session->epoch)
		return;

	u64 tag = (u64)session->tag << 32;
	bool records = !session->filters_calls && session->cycle_counter &&
		       track->nonce == session->local->nonce;

	thread->fast = (struct fast_path){ round + 1, tag | REJECTED,
					   records ? tag | ROLE_SHOWN : NO_VERDICT,
					   records ? &track->slot->batch : NULL };
}

/* The tracer ends a session from outside. */
INLINE bool fast_path_is_open(const struct thread *thread)
{
	return likely(thread->fast.round ==
			      __atomic_load_n(&process->fast_round, __ATOMIC_ACQUIRE) + 1 &&
		      *(volatile u16 *)(bridge_hidden_ports + BRIDGE_PAGE) &&
		      *(volatile u8 *)&bridge_setup.offers->state == OFFER_TAKEN &&
		      thread->tracks->until_heartbeat > 1);
}

/* Whether the code is rejected. Its call then counts as one event. */
INLINE bool skip_quickly(struct thread *thread, void *code)
{
	if (!fast_path_is_open(thread) ||
	    (read_extra(sessions, code) & ~(u64)ROLE_PASSES) != thread->fast.rejected)
		return false;
	thread->tracks->until_heartbeat--;
	return true;
}

/* For a step that has no short word, or is its batch's first. Returns its last word. */
static inline __attribute__((cold)) u64 put_step_key(struct batch *batch, u32 *count, u64 key,
						     u64 word)
{
	batch->header.key_high_bits = batch->header.key_high_bits ?: key >> SHORT_KEY_BITS;
	batch->events[wrap((*count)++, BATCH_EVENTS)] = payload_word(WORD_STEP, key);
	return word;
}

/* Returns false, with nothing done, if the event needs more. Exceptions never come here. */
INLINE bool record_quickly(struct thread *thread, void *code, enum edge edge, const void *address)
{
	if (unlikely(!thread || !fast_path_is_open(thread)))
		return false;

	u64 id = read_extra(sessions, code) ^ thread->fast.shown;

	if (unlikely(id - 1 >= EVENT_ID_MASK || session_mutes(sessions, id)))
		return false;

	bool entry = edge <= EDGE_THROW;
	struct track *track = thread->tracks;
	struct batch *batch = thread->fast.batch;
	u32 count = batch->header.count;
	u32 level = track->depth - !entry, token = address_token((u64)address);
	u32 flags =
		edge == EDGE_RESUME || edge == EDGE_YIELD ? code_flags(OWN_MEMORY, (u64)code) : 0;

	if (unlikely(level >= track->capacity || count + 2 >= track->limit ||
		     flags & CO_ASYNC_GENERATOR ||
		     (!entry && address && track->calls[level].token != token)))
		return false;

	u64 ticks = read_cycle_counter() - batch->header.base;

	if (unlikely(ticks > EVENT_MAX_TICKS))
		return false;

	struct call *call = &track->calls[level];

	if (entry)
		*call = (struct call){ ROLE_SHOWN | id, token };

	u32 event = entry ? id : ID_RETURN;
	u64 word = ticks << EVENT_TIME_SHIFT | event;

	if (flags & CO_AWAITS) {
		u64 key = coroutine_key(entry ? token : call->token);

		word = likely(key >> SHORT_KEY_BITS == batch->header.key_high_bits &&
			      !(event >> SHORT_ID_BITS | ticks >> SHORT_TIME_BITS)) ?
			       word | short_step_bits(key) :
			       put_step_key(batch, &count, key, word);
	}
	track->depth = level + entry;
	track->sent_depth += entry ? 1 : -1;
	track->until_heartbeat--;
	batch->events[wrap(count, BATCH_EVENTS)] = word;
	__atomic_store_n(&batch->header.count, count + 1, __ATOMIC_RELEASE);
	return true;
}
