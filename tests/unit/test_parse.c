#include <errno.h>

#include "base/parse.h"
#include "unit.h"

static void test_durations(void **state)
{
	static const struct {
		const char *text;
		u64 ns;
	} cases[] = {
		{ "10", 10000000000 },	  { "500ms", 500000000 },
		{ "1.5 S", 1500000000 },  { ".3", 300000000 },
		{ "2m", 120000000000 },	  { "1 hour", 3600000000000 },
		{ "50µs", 50000 },	  { "7ns", 7 },
		{ "1m30s", 90000000000 }, { "1h 5 min", 3900000000000 },
		{ "1e3", 1000000000000 }, { "1,500 ms", 1500000000 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		u64 ns = 0;

		assert_int_equal(parse_duration(cases[i].text, &ns), 0);
		assert_int_equal(ns, cases[i].ns);
	}
}

static void test_what_is_no_duration(void **state)
{
	static const char *const invalid[] = { "",    "s",     ".",   "-1", "1m30",  "0x10",
					       "nan", "1.2.3", "1,5", "5x", "0,500", "1 2" };
	static const char *const out_of_range[] = { "0", "0.1ns", "9000h",
						    "99999999999999999999999" };
	u64 ns;

	for (size_t i = 0; i < ARRAY_SIZE(invalid); i++)
		assert_int_equal(parse_duration(invalid[i], &ns), -EINVAL);
	for (size_t i = 0; i < ARRAY_SIZE(out_of_range); i++)
		assert_int_equal(parse_duration(out_of_range[i], &ns), -ERANGE);
}

static void test_sizes_and_counts(void **state)
{
	static const struct {
		int (*parse)(const char *, u64 *);
		const char *text;
		s64 value;
	} cases[] = {
		{ parse_size, "500", 500 },	   { parse_size, "64k", 65536 },
		{ parse_size, "64 kB", 64000 },	   { parse_size, "1.5GiB", 3LL << 29 },
		{ parse_size, "10mb", 10000000 },  { parse_size, "2M", 2 << 20 },
		{ parse_size, "1,5G", -EINVAL },   { parse_size, "5 bits", -EINVAL },
		{ parse_size, "1e30", -ERANGE },   { parse_count, "10k", 10000 },
		{ parse_count, "2.5M", 2500000 },  { parse_count, "1,000,000", 1000000 },
		{ parse_count, "1_000", 1000 },	   { parse_count, "1e6", 1000000 },
		{ parse_count, "1.000", -EINVAL }, { parse_count, "-1", -EINVAL },
		{ parse_count, "", -EINVAL },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		u64 value = 0;
		int result = cases[i].parse(cases[i].text, &value);

		assert_int_equal(result < 0 ? result : (s64)value, cases[i].value);
	}
}

static void test_percentages(void **state)
{
	double share;

	assert_int_equal(parse_percent("2.5 %", &share), 0);
	assert_float_equal(share, 0.025, 1e-9);
	assert_int_equal(parse_percent("0", &share), -ERANGE);
	assert_int_equal(parse_percent("101", &share), -ERANGE);
	assert_int_equal(parse_percent("5s", &share), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_durations),
		cmocka_unit_test(test_what_is_no_duration),
		cmocka_unit_test(test_sizes_and_counts),
		cmocka_unit_test(test_percentages),
	};

	return cmocka_run_group_tests_name("parse", tests, NULL, NULL);
}
