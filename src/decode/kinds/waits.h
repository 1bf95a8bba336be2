#pragma once

#include "decode/internal.h"

/* Names a wait by its cause. */
const struct symbol *waits_symbol(struct decoder *decoder, const struct wait *wait);
