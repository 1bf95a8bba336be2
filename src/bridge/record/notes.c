/* Notes go among a thread's calls, in its buffer, so that they cost no more than those do. */
#include "bridge/record/threads.h"

struct track *notes_open_track(struct session *session, struct thread *thread)
{
	struct track *track = &thread->tracks[session->port];

	if (track->epoch != session->epoch)
		track_start(session, track, EDGE_RETURN);
	else if (python.minor < 12)
		track_end_gone(session, track, (u64)current_frame());
	if (track->nonce != session->local->nonce)
		track_prepare(session, track);
	return track;
}

/* The time of a word, once all that is known to come before it is in the buffer. */
static u64 prepare_for_word(struct session *session, struct track *track)
{
	if (track->nonce != session->local->nonce)
		track_prepare(session, track);

	u64 now = read_ticks(session);

	if (session->filters_calls)
		track_release_overdue(session, track, now);
	return now;
}

static void put_word(struct session *session, struct track *track, u64 time, enum word_sort sort,
		     u32 event)
{
	u64 word = track_stamp(session, track, time) | sort << WORD_SORT_SHIFT | event;

	track_put(session, track, word, track->limit);
}

void notes_put_word(struct session *session, struct track *track, enum word_sort sort, u32 event)
{
	put_word(session, track, prepare_for_word(session, track), sort, event);
}

void notes_put(struct session *session, struct track *track, enum note note, u64 number,
	       const struct text *text)
{
	u64 now = prepare_for_word(session, track);
	u32 length = text ? text->length : 0;

	track_put(session, track, payload_word(WORD_PAYLOAD, number), BATCH_EVENTS);
	for (u32 at = 0; at < length; at += PAYLOAD_BYTES) {
		u64 bytes = 0;

		__builtin_memcpy(&bytes, text->bytes + at, sizeof(bytes));
		bytes &= (1ULL << 8 * MIN(length - at, PAYLOAD_BYTES)) - 1;
		track_put(session, track, payload_word(WORD_PAYLOAD, bytes), BATCH_EVENTS);
	}
	put_word(session, track, now, WORD_NOTE, note | length << NOTE_LENGTH_SHIFT);
}

static void send_alone(struct session *session, enum note note, u64 number, const struct text *text)
{
	struct whole_note whole = { number, note, text ? text->length : 0 };

	for (u32 i = 0; i < whole.length; i++)
		whole.text[i] = text->bytes[i];
	session->send(MESSAGE_NOTE, (u64)&whole);
}

void notes_send(u32 kind, enum note note, u64 number, const struct text *text)
{
	IN_USE struct thread *thread = thread_use(api.pthread_getspecific(thread_key));
	struct session *session;

	FOR_EACH_SESSION(session, __atomic_load_n(&active_ports, __ATOMIC_ACQUIRE)) {
		struct track *track = thread ? &thread->tracks[session->port] : NULL;

		if (!session_wants(session, kind))
			continue;
		/* A frame may be half pushed, so this is no time to start a track. */
		if (track && track->epoch == session->epoch &&
		    track->nonce == session->local->nonce)
			notes_put(session, track, note, number, text);
		else
			send_alone(session, note, number, text);
	}
}
