#include "base/parse.h"

#include <errno.h>
#include <limits.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/system.h"

#define DIGITS "0123456789"
#define YEAR_NS (365 * 86400e9)
#define MOST 1e18

struct unit {
	double factor;
	const char *names[6];
};

/* Digits may be grouped, but by commas only in threes: "1,5" may mean one and a half. */
static const char *read_number(const char *text, double *number)
{
	char plain[40], *out = plain, *end;
	bool fraction = false;

	for (; *text && out < plain + sizeof(plain) - 1; text++) {
		size_t following = strspn(text + 1, DIGITS);
		bool separates = out > plain && !fraction &&
				 (*text == '_' ? following :
						 *text == ',' && following == 3 && *plain != '0');

		if (!separates && !strchr(DIGITS ".", *text) && !(strchr("eE", *text) && following))
			break;
		fraction |= *text == '.';
		if (!separates)
			*out++ = *text;
	}
	*out = '\0';
	*number = strtod(plain, &end);
	return end == plain || *end ? NULL : text;
}

/* Advances *text past a number and one of `units`. Returns whether the unit was written. */
static int read_amount(const char **text, const struct unit *units, double *amount)
{
	const char *name = read_number(*text, amount);

	if (!name)
		return -EINVAL;
	name += strspn(name, " ");

	size_t size = strcspn(name, DIGITS " ");

	*text = name + size + strspn(name + size, " ");
	for (; units->factor; units++) {
		for (size_t n = 0; n < ARRAY_SIZE(units->names) && units->names[n]; n++) {
			if (strlen(units->names[n]) == size &&
			    !strncasecmp(name, units->names[n], size)) {
				*amount *= units->factor;
				return size > 0;
			}
		}
	}
	return -EINVAL;
}

static int parse_whole(const char *text, const struct unit *units, u64 *whole)
{
	double amount;

	if (read_amount(&text, units, &amount) < 0 || *text)
		return -EINVAL;
	if (amount > MOST)
		return -ERANGE;
	*whole = (u64)(amount + 0.5);
	return 0;
}

int parse_time(const char *text, u64 *ns)
{
	static const struct unit units[] = {
		{ 1, { "ns", "nsec" } },
		{ 1e3, { "us", "µs", "μs", "usec" } },
		{ 1e6, { "ms", "msec", "millisecond", "milliseconds" } },
		{ 1e9, { "", "s", "sec", "secs", "second", "seconds" } },
		{ 60e9, { "m", "min", "mins", "minute", "minutes" } },
		{ 3600e9, { "h", "hr", "hrs", "hour", "hours" } },
		{ 86400e9, { "d", "day", "days" } },
		{ 0 },
	};
	double sum = 0, part;
	int parts = 0;

	do {
		int has_unit = read_amount(&text, units, &part);

		if (has_unit < 0 || (!has_unit && (parts || *text)))
			return -EINVAL;
		sum += part;
		parts++;
	} while (*text);
	if (sum > YEAR_NS)
		return -ERANGE;
	*ns = (u64)(sum + 0.5);
	return 0;
}

int parse_duration(const char *text, u64 *ns)
{
	int result = parse_time(text, ns);

	return result < 0 || *ns ? result : -ERANGE;
}

int parse_size(const char *text, u64 *bytes)
{
	static const struct unit units[] = {
		{ 1, { "", "b", "byte", "bytes" } },
		{ 1e3, { "kb" } },
		{ 1e6, { "mb" } },
		{ 1e9, { "gb" } },
		{ 1e12, { "tb" } },
		{ 0x1p10, { "k", "ki", "kib" } },
		{ 0x1p20, { "m", "mi", "mib" } },
		{ 0x1p30, { "g", "gi", "gib" } },
		{ 0x1p40, { "t", "ti", "tib" } },
		{ 0 },
	};

	return parse_whole(text, units, bytes);
}

int parse_count(const char *text, u64 *count)
{
	static const struct unit units[] = {
		{ 1, { "" } }, { 1e3, { "k" } }, { 1e6, { "m" } }, { 1e9, { "g" } }, { 0 }
	};

	/* "1.000" is a thousand to some, and one to others. */
	if (strchr(text, '.') && !text[strspn(text, DIGITS ".")])
		return -EINVAL;
	return parse_whole(text, units, count);
}

int parse_percent(const char *text, double *share)
{
	static const struct unit units[] = { { 0.01, { "", "%" } }, { 0 } };

	if (read_amount(&text, units, share) < 0 || *text)
		return -EINVAL;
	return *share > 0 && *share <= 1 ? 0 : -ERANGE;
}

int parse_switch(const char *text, bool *on)
{
	static const char *const words[] = { "false", "true", "no", "yes", "off", "on", "0", "1" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (!strcasecmp(text, words[i])) {
			*on = i % 2;
			return 0;
		}
	}
	return -EINVAL;
}

int parse_next_pid(const char **text, u32 *pid)
{
	char *end = NULL;
	long number = **text >= '0' && **text <= '9' ? strtol(*text, &end, 10) : 0;

	if (number <= 0 || number > INT_MAX || !strchr(", \n", *end))
		return -EINVAL;
	*pid = number;
	*text = end;
	return 0;
}

static int parse_date(const char *text, u64 *seconds)
{
	struct tm parts = { 0 };
	const char *rest = strptime(text, "%Y-%m-%d", &parts);

	if (rest && (*rest == 'T' || *rest == ' '))
		rest = strptime(rest + 1, "%H:%M", &parts);
	if (rest && *rest == ':')
		rest = strptime(rest + 1, "%S", &parts);
	if (rest && *rest == '.')
		rest += 1 + strspn(rest + 1, "0123456789");
	if (rest && *rest)
		rest = strptime(rest, "%z", &parts);

	long offset = parts.tm_gmtoff, day = parts.tm_mday;
	time_t time = timegm(&parts) - offset;

	*seconds = time;
	return !rest || *rest || time <= 0 || time > UINT32_MAX || day != parts.tm_mday ? -EINVAL :
											  0;
}

int parse_moment(const char *text, u64 *seconds)
{
	u64 ago = 0;

	/* A bare number might be a year, or seconds since 1970. */
	if (strcasecmp(text, "now") != 0 &&
	    (!text[strspn(text, "0123456789")] || parse_time(text, &ago) < 0))
		return parse_date(text, seconds);
	*seconds = (clock_ns(CLOCK_REALTIME) - ago) / NS_PER_S + !ago;
	return 0;
}
