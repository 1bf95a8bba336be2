/* Formats numbers for display. Each result lives until the end of the calling statement. */
#pragma once

#include "portable.h"

struct amount {
	char text[48];
};

struct amount units_number(u64 number);
/* "1,234 calls", or "1 call" */
struct amount units_count(u64 count, const char *one, const char *many);
/* "22 calls", "99 samples", or both. */
struct amount units_events(u64 calls, u64 samples);
struct amount units_bytes(u64 bytes);
struct amount units_duration(u64 ns);
/* To three figures, for a table: "812 ns", "1.25 ms", "3,600 s" */
struct amount units_time(u64 ns);
