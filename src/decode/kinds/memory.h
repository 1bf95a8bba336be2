/* What kinds/counters.c asks of kinds/memory.c. */
#pragma once

#include "decode/internal.h"

/* Writes every site that holds memory, for a file that is about to be made. */
void memory_write_all(struct decoder *decoder, struct process *process, u64 time);
