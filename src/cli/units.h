/* Numbers for people. Each result lives until the end of the statement that asked for it. */
#pragma once

#include "portable.h"

struct amount {
	char text[48];
};

/* "1,234 calls", or "1 call" */
struct amount units_count(u64 count, const char *one, const char *many);
struct amount units_bytes(u64 bytes);
struct amount units_duration(u64 ns);
