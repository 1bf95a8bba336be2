/* The calls that were running already when we attached. */
#pragma once

#include "capture/decoder.h"

/* Reads the stacks of a process that has just been admitted midway. */
void running_look(struct decoder *decoder, struct process *process);

/* Call this now and then, when the ring is empty. */
void running_tick(struct decoder *decoder);

/* Before anything is done with a thread's event, which happened at `time`. */
void running_hear(struct thread *thread, u64 time);

/* The thread's own list, from the outermost call, and then its end. */
void running_confirm(struct thread *thread, const struct symbol *symbol, u64 time);
void running_settle(struct thread *thread, u64 time);

/* The same from native probes, innermost first. NULL ends the list. */
void running_collect(struct decoder *decoder, struct thread *thread, const struct symbol *symbol,
		     u64 time);
