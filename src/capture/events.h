/* The decoder's handling of calls, as opposed to processes and threads. */
#pragma once

#include "capture/decoder.h"

void events_function(struct decoder *decoder, struct process *process,
		     const struct function_record *record, size_t size);
void events_call(struct decoder *decoder, struct thread *thread, const struct record *record);
void events_running(struct decoder *decoder, struct thread *thread, const struct record *record);
void events_batch(struct decoder *decoder, struct thread *thread,
		  const struct batch_record *record);
void events_gap(struct decoder *decoder, struct thread *thread, const struct gap *gap);

/*
 * Takes what the thread has buffered. Unless this is the `last` time, the batch may still come.
 * Returns false if the thread is known to be further on than that.
 */
bool events_tail(struct decoder *decoder, struct thread *thread, u64 time, bool last);
