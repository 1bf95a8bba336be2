/* For the decoders of other kinds: what a thread's requests need to know of their events. */
#pragma once

#include "decode/internal.h"

/* `end` is 0 for a wait that is still going on. `waker` is the thread that ended it, or 0. */
void thread_time_take_wait(struct thread *thread, const struct wait *wait,
			   const struct symbol *name, u64 end, u32 waker);
void thread_time_take_sample(struct thread *thread, const struct sample *sample);
void thread_time_take_collection(struct thread *thread, bool begins, u64 time);
record_fn thread_time_take_peer;
