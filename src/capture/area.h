/* The loader's side of the memory in which the bridge keeps its buffers. */
#pragma once

#include <sys/types.h>

#include "batch.h"

/* Opens the area that a batch names, and tells the bridge that it may now keep events there. */
int area_open(pid_t pid, const struct batch_header *header);

/*
 * Copies a slot's batch, which its thread may be changing. False if there's nothing in it to take.
 */
bool area_read(int area, u32 slot, struct batch *batch);
