/* Parses the values of options. Each function fails with -EINVAL or -ERANGE. */
#pragma once

#include "portable.h"

/* "500ms", "1.5 s", "2min", "1m30s"; a bare number is seconds. Up to a year. */
int parse_time(const char *text, u64 *ns);
/* As parse_time(), but refuses 0. */
int parse_duration(const char *text, u64 *ns);
/*
 * Seconds since 1970, from "now", a time ago such as "90m", or a date such as "2026-03-14",
 * "2026-03-14 09:15" or "2026-03-14T09:15:00.123+01:00". That is UTC unless it has an offset.
 */
int parse_moment(const char *text, u64 *seconds);
/* "500", "64k", "1.5 GiB". kB, MB and GB are powers of 1,000; K, M and G of 1,024. */
int parse_size(const char *text, u64 *bytes);
/* "500", "10k", "2.5M", "1,000,000", "1_000", "1e6" */
int parse_count(const char *text, u64 *count);
/* "5", "2.5%": above 0, and up to 100. Gives 0.05 for 5. */
int parse_percent(const char *text, double *share);
/* From "12,34" or "12 34", as pidof prints them. Leaves *text at the separator or the end. */
int parse_next_pid(const char **text, u32 *pid);
/* true, yes, on and 1, or their opposites */
int parse_switch(const char *text, bool *on);
