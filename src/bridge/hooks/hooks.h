/* How the interpreter's entries and returns reach the sessions. */
#pragma once

#include "bridge/kinds/kinds.h"

/* monitoring.c and tool_ids.c: 3.12 and later */

/* These act on the calling thread's interpreter. */
bool monitoring_install(u32 ports);
void monitoring_remove(void);
/* The bridge's tool id, or 0. */
int monitoring_tool(void);
/* For the last session to fall asleep, and for any that wakes. */
void monitoring_suspend(void);
bool monitoring_resume(void);
/* Instruments code whose frame was switched out when the events were turned on. */
void monitoring_refresh(void *code);
void tool_ids_install(void);

/*
 * pending.c: queues a call for the interpreter's next safe point, and sets the flag if there is
 * one. It needs interpreters_lock(), and waits for no other, so may fail.
 */
void pending_call_add(void *interpreter, int (*function)(void *), u64 *flag);

/* details.c */

/* Takes the place of record() for a function with any of ROLES_DETAILED. */
void details_record(struct session *session, struct track *track, const struct event *event,
		    u32 verdict);
/* Whether a return from this code records more than a time. `globals` is as for
 * function_register(). */
bool details_need_return(void *code, void *globals);
/* After sessions have started, woken or ended. `fresh`: Python has been initialised again. */
void details_adjust(bool fresh);

/* greenlets.c */

extern u32 greenlets_round; /* changes whenever threads must begin to follow their switches */

void greenlets_scan(bool fresh);
void greenlets_follow(struct thread *thread);

/* dispatch.c */

/* Returns whether any session wants this code's later events. */
bool record_for_all(struct thread *thread, void *code, enum edge edge, const void *token,
		    void *value);

/* Before 3.12, when `frame` is the innermost that runs: ends the calls that have gone unseen. */
void end_gone_calls(struct thread *thread, void *frame);

/* Before 3.12: the innermost frame's call, and maybe others, will give no event when they end. */
void mark_calls_unhooked(struct thread *thread);

/* Of a function that is shown and has no other role; else 0. */
INLINE u32 plain_function(const struct session *session, void *code)
{
	u64 id = peek_extra(session, code) ^ ((u64)session->tag << 32 | ROLE_SHOWN);

	return unlikely(id > EVENT_ID_MASK || session_mutes(session, id)) ? 0 : id;
}

INLINE bool is_fast_path(const struct session *session, const struct thread *thread)
{
	const struct track *track = thread->tracks;

	return track && thread->greenlets_round == greenlets_round && session_is_live(session) &&
	       !session->asleep && !session->filters_calls && session->cycle_counter &&
	       track->epoch == session->epoch && track->nonce == session->local->nonce &&
	       track->until_heartbeat > 1;
}

/* For a step that has no short word, or is its batch's first. Returns its last word. */
static inline __attribute__((cold)) u64 put_step_key(struct batch *batch, u32 *count, u64 key,
						     u64 word)
{
	batch->header.key_high_bits = batch->header.key_high_bits ?: key >> SHORT_KEY_BITS;
	batch->events[wrap((*count)++, BATCH_EVENTS)] = payload_word(WORD_STEP, key);
	return word;
}

/*
 * What record_for_all() would do for a lone session, when that calls nothing: it costs half as
 * much. Returns false, with nothing done, for any other event. Exceptions never come here.
 */
INLINE bool record_quickly(struct thread *thread, void *code, enum edge edge, const void *address)
{
	struct session *session = sessions;

	if (unlikely(!thread || __atomic_load_n(&active_ports, __ATOMIC_ACQUIRE) != 1 ||
		     !is_fast_path(session, thread)))
		return false;

	bool entry = edge <= EDGE_THROW;
	struct track *track = thread->tracks;
	struct batch *batch = &track->slot->batch;
	u32 id = plain_function(session, code), count = batch->header.count;
	u32 level = track->depth - !entry, token = address_token((u64)address);
	u32 flags =
		edge == EDGE_RESUME || edge == EDGE_YIELD ? code_flags(OWN_MEMORY, (u64)code) : 0;
	u64 ticks = read_cycle_counter() - batch->header.base;

	if (unlikely(!id || level >= track->capacity || count + 2 >= track->limit ||
		     ticks > EVENT_MAX_TICKS || flags & CO_ASYNC_GENERATOR ||
		     (!entry && address && track->calls[level].token != token)))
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
