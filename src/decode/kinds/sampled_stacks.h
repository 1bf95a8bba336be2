/* Turns what BPF or a read from outside found of a stack into frames with symbols and lines. */
#pragma once

#include "decode/internal.h"

/* Beside a frame's roles: it may be the same call as in the thread's last sample. */
#define FRAME_CONTINUES 1

struct sampler {
	struct sampled_code *codes;
	size_t bytes;
	u64 next_sweep;
	/* The latest stack, outermost first. */
	struct sample_frame frames[SAMPLE_DEEPEST];
	size_t depth;
	bool unreadable; /* some of it is */
};

struct sampler *sampled_stacks_open(struct decoder *decoder);
void sampled_stacks_close(struct decoder *decoder);
process_record_fn sampled_stacks_take_code;
/* Call regularly. Forgets the code that hasn't been seen for long. */
void sampled_stacks_sweep(struct decoder *decoder);

/* These two set the sampler's latest stack. `copy` may be NULL. */
void sampled_stacks_decode(struct decoder *decoder, const struct process *process,
			   const struct sample_record *record,
			   const struct native_stack_copy *copy);
/* `scan` holds what is known of code objects by their addresses; see sampled_stacks_end_scan(). */
void sampled_stacks_read(struct decoder *decoder, const struct process *process,
			 struct reader reader, const struct stack *stack,
			 struct sampled_code **scan);
void sampled_stacks_end_scan(struct sampled_code **scan);
