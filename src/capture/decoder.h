/* Turns the ring's records into the event stream. */
#pragma once

#include "capture/kernel.h"
#include "capture/tasks.h"
#include "capture/ticks.h"

struct decoder {
	const struct kernel *kernel;
	struct ticks ticks;
	struct tasks tasks;
	struct symbols symbols;
	struct function_table native_functions;
	const struct symbol *unnamed;
	u32 launched;
	/* Events that the kernel counted as lost, but that we had read from their buffer. */
	u64 saved_calls, saved_returns;
};

/* `ticks` is initialised already. */
void decoder_init(struct decoder *decoder, const struct kernel *kernel, struct sink *sink,
		  struct outcome *outcome, pid_t launched);

void decoder_take(struct decoder *decoder, const struct record *record, size_t size);

/* Takes the events that threads on the bridge haven't sent yet. */
void decoder_take_tails(struct decoder *decoder);

/* Ends every open call, and completes the outcome's counts. */
void decoder_finish(struct decoder *decoder);
