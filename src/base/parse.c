#include "base/parse.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define YEAR_NS (365 * 86400e9)

int parse_duration(const char *text, u64 *ns)
{
	static const struct {
		double ns;
		const char *names[6];
	} units[] = {
		{ 1, { "ns" } },
		{ 1e3, { "us", "µs" } },
		{ 1e6, { "ms", "msec" } },
		{ 1e9, { "", "s", "sec", "secs", "second", "seconds" } },
		{ 60e9, { "m", "min", "mins", "minute", "minutes" } },
		{ 3600e9, { "h", "hr", "hour", "hours" } },
	};
	char *end;
	double number = strtod(text, &end);

	/* strtod() also takes signs, exponents, hexadecimal and "nan". */
	if (end == text || end != text + strspn(text, "0123456789."))
		return -EINVAL;
	end += strspn(end, " ");
	for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
		for (size_t n = 0; n < ARRAY_SIZE(units[i].names) && units[i].names[n]; n++) {
			double value = number * units[i].ns + 0.5;

			if (strcasecmp(end, units[i].names[n]) != 0)
				continue;
			if (value < 1 || value > YEAR_NS + 1)
				return -ERANGE;
			*ns = (u64)value;
			return 0;
		}
	}
	return -EINVAL;
}
