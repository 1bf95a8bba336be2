#include "base/units.h"

#include <stdio.h>
#include <string.h>

struct amount units_number(u64 count)
{
	struct amount amount;
	char digits[24];
	int length = snprintf(digits, sizeof(digits), "%llu", count), at = 0;

	for (int i = 0; i < length; i++) {
		if (i && (length - i) % 3 == 0)
			amount.text[at++] = ',';
		amount.text[at++] = digits[i];
	}
	amount.text[at] = '\0';
	return amount;
}

struct amount units_count(u64 count, const char *one, const char *many)
{
	struct amount amount = units_number(count);
	size_t at = strlen(amount.text);

	snprintf(amount.text + at, sizeof(amount.text) - at, " %s", count == 1 ? one : many);
	return amount;
}

struct amount units_time(u64 ns)
{
	static const char *const units[] = { "ns", "us", "ms", "s" };
	struct amount amount;
	double value = (double)ns;
	size_t unit = 0;

	for (; value >= 999.5 && unit + 1 < ARRAY_SIZE(units); unit++)
		value /= 1000;
	if (value >= 99999.5) /* a fleet's totals */
		return units_count((u64)(value / 3600 + 0.5), "h", "h");
	if (value >= 999.5)
		return units_count((ns + 500000000) / 1000000000, "s", "s");
	snprintf(amount.text, sizeof(amount.text), "%.*f %s",
		 !unit || value >= 99.95 ? 0 :
		 value >= 9.995		 ? 1 :
					   2,
		 value, units[unit]);
	return amount;
}

struct amount units_events(u64 calls, u64 samples)
{
	struct amount both;

	if (!samples || !calls)
		return samples ? units_count(samples, "sample", "samples") :
				 units_count(calls, "call", "calls");
	snprintf(both.text, sizeof(both.text), "%.21s and %.21s",
		 units_count(calls, "call", "calls").text,
		 units_count(samples, "sample", "samples").text);
	return both;
}

struct amount units_bytes(u64 bytes)
{
	static const char *const units[] = { "bytes", "kB", "MB", "GB", "TB" };
	struct amount amount;
	double value = (double)bytes;
	size_t unit = 0;

	for (; value >= 1000 && unit + 1 < ARRAY_SIZE(units); unit++)
		value /= 1000;
	snprintf(amount.text, sizeof(amount.text), "%.*f %s", unit ? 1 : 0, value, units[unit]);
	return amount;
}

struct amount units_duration(u64 ns)
{
	struct amount amount;

	if (ns < 1000000000)
		snprintf(amount.text, sizeof(amount.text), "%llu ms", ns / 1000000);
	else
		snprintf(amount.text, sizeof(amount.text), "%.1f s", (double)ns / 1e9);
	return amount;
}
