/* Values that people type. */
#pragma once

#include "portable.h"

/*
 * "500ms", "1.5 s", "2min"; a bare number is seconds. -EINVAL, or -ERANGE if it is 0 or over a
 * year.
 */
int parse_duration(const char *text, u64 *ns);
