/* Garbage collections. */
#include "decode/requests/thread_time.h"

static void begin(const struct decoded_note *note)
{
	static const char *const names[] = { "gc (generation 0)", "gc (generation 1)",
					     "gc (generation 2)" };
	struct aux_event aux = { AUX_BEGIN, CATEGORY_GC };

	aux.symbol = symbols_label(note->decoder->symbols, CATEGORY_GC,
				   note->number < ARRAY_SIZE(names) ? names[note->number] : "gc");
	arguments_add_number(&aux.arguments, "generation", note->number);
	if (note->decoder->request_filter)
		thread_time_take_collection(note->thread, true, note->time);
	notes_draw(note, aux);
}

static void end(const struct decoded_note *note)
{
	struct aux_event aux = { AUX_END, CATEGORY_GC };

	arguments_add_number(&aux.arguments, "collected", note->number);
	if (note->decoder->request_filter)
		thread_time_take_collection(note->thread, false, note->time);
	notes_draw(note, aux);
}

const struct event_decoder gc_decoder = {
	.notes = { [NOTE_GC] = { begin, KIND_GC }, [NOTE_GC_DONE] = { end } },
};
