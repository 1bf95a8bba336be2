/* A notebook's cell has a made-up file, and IPython knows its number and its text. */
#pragma once

#include "heap/heap.h"

/* The number is 0 if it isn't known. The caller frees the source, which may be NULL. */
struct cell {
	u64 number;
	char *source;
};

struct cell cells_read(struct reader reader, u64 interpreter, const char *file, bool wants_source);
