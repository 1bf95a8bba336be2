/* Python calls that come one a record, as from native probes. batches.c takes the bridge's. */
#include "decode/calls.h"

static void take_call(struct decoder *decoder, struct thread *thread, const struct record *record)
{
	/* A running call's record has the time of the attach; the thread's first event is later. */
	u64 time = record->value & EVENT_RUNNING ? decoder->settled : record->time;
	u64 step = record->type == RECORD_STEP ? ((const struct step_record *)record)->key : 0;

	if (process_was_handed_to_samples(thread->process))
		return;
	if (!thread->outside.has_events)
		initial_stacks_hand_over(decoder, thread, thread->process->hooked);
	decoder->outcome->ring_events++;
	if (record->value == ID_RETURN)
		calls_take_return(thread, time, step);
	else
		calls_take_entry(decoder, thread, record->value, time, step);
}

/* The thread has listed all the calls that it had running. */
static void end_list(struct decoder *decoder, struct thread *thread, const struct record *record)
{
	initial_stacks_hand_over(decoder, thread, thread->process->hooked);
	initial_stacks_end_list(decoder, thread, record->time);
}

const struct event_decoder calls_decoder = {
	.records = { [RECORD_CALL].thread = take_call,
		     [RECORD_STEP].thread = take_call,
		     [RECORD_SETTLE].thread = end_list },
};
