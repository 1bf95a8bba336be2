/* Recognises a pool's worker by the function that its main thread is in. */
#pragma once

#include "cpython/stacks.h"

/* Such as "DataLoader worker 1"; or NULL. The caller frees it. */
char *workers_identify(struct reader reader, const struct stack *stack);
