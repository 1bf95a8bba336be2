/* Which rank of a training job the others wait for. */
#pragma once

#include "report/steps.h"

/*
 * Ranks finish their imports seconds apart, and then meet. That one wait would outweigh a rank
 * that is late at every step.
 */
void ranks_leave_out_imports(struct steps *steps);

/* Over their steps if there is a step function, and else over all their time. */
u64 ranks_wait(const struct steps *steps, const struct stepper *rank);
/* The rank that the others clearly wait for, or NULL. */
const struct stepper *ranks_slowest(const struct steps *steps);
/* The callee that takes that rank longest beyond the others, or NULL. */
const struct symbol *ranks_slow_callee(const struct steps *steps, const struct stepper *slowest);
