/* A note is a number and a text about something other than a call. include/kinds.h lists them. */
#include "decode/internal.h"

void notes_draw(const struct decoded_note *note, struct aux_event aux)
{
	aux.time = note->time;
	slice_builder_add(&note->thread->slices, aux);
}

void notes_dispatch(struct decoded_note note)
{
	const struct note_handler *handlers = note.decoder->handlers->notes;

	/* A process may send what this capture hasn't asked for. */
	if (note.type >= NOTE_COUNT ||
	    (note.type >= NOTE_REQUEST && !note.decoder->request_filter) ||
	    !process_wants(note.thread->process, handlers[note.type].kind))
		return;

	AUTO_FREE char *text =
		utf8_clean(note.bytes, strnlen((const char *)note.bytes, note.length));

	note.text = text;
	handlers[note.type].take(&note);
}

static void assemble_note(struct decoder *decoder, struct thread *thread, u32 event, u64 time)
{
	struct payload *payload = &thread->payload;
	size_t length = event >> NOTE_LENGTH_SHIFT, words = TAKE(payload->count, 0);
	u8 bytes[TEXT_SIZE + sizeof(u64)];

	/* The count is wrong if the note's first words were in a batch that was lost. */
	if (length >= TEXT_SIZE || words != PAYLOAD_WORDS(length))
		return;
	for (size_t i = 1; i < words; i++)
		memcpy(bytes + (i - 1) * PAYLOAD_BYTES, &payload->words[i], sizeof(u64));
	notes_dispatch((struct decoded_note){ decoder, thread, time, payload->words[0], (u8)event,
					      bytes, length });
}

void notes_take_word(struct decoder *decoder, struct thread *thread, u64 word, u64 time)
{
	struct payload *payload = &thread->payload;

	if (WORD_SORT(word) == WORD_PAYLOAD) {
		payload->count %= PAYLOAD_WORDS(TEXT_SIZE) + 1;
		if (payload->count == payload->capacity)
			GROW(payload->words, payload->capacity, payload->count + 1);
		payload->words[payload->count++] = payload_bytes(word);
		return;
	}
	if (WORD_SORT(word) == WORD_NOTE)
		assemble_note(decoder, thread, word & EVENT_ID_MASK, time);
	else
		decoder->handlers->c_call(decoder, thread, word & EVENT_ID_MASK, time);
	/* The bridge has sent every entry that was long enough for the filter by then. */
	slice_builder_catch_up(&thread->slices, time - MIN(time, decoder->aux_rules.min_duration));
}

char *note_field(const struct decoded_note *note, u32 index, size_t most)
{
	const u8 *at = note->bytes, *end = at + note->length;

	for (; index && at < end; index--)
		at += strnlen((const char *)at, end - at) + 1;

	size_t size = at < end ? strnlen((const char *)at, end - at) : 0;

	return size ? utf8_clean_within(at, size, most) : NULL;
}
