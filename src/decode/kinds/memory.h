/* What the rest of the decoder tells kinds/memory.c. */
#pragma once

#include "decode/internal.h"

/* The request that has this id of the bridge's has ended. */
void memory_take_route(struct decoder *decoder, struct process *process, u64 request,
		       const char *route);
/* Writes every site that holds memory, for a file that is about to be made. */
void memory_write_all(struct decoder *decoder, struct process *process, u64 time);
