#include <errno.h>

#include "base/parse.h"
#include "unit.h"

static void test_durations(void **state)
{
	static const struct {
		const char *text;
		u64 ns;
	} cases[] = {
		{ "10", 10000000000 }, { "500ms", 500000000 }, { "1.5 S", 1500000000 },
		{ ".3", 300000000 },   { "2m", 120000000000 }, { "1 hour", 3600000000000 },
		{ "50µs", 50000 },     { "7ns", 7 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		u64 ns = 0;

		assert_int_equal(parse_duration(cases[i].text, &ns), 0);
		assert_int_equal(ns, cases[i].ns);
	}
}

static void test_what_is_no_duration(void **state)
{
	static const char *const invalid[] = { "",    "s",     ".",   "-1", "1e3",  "0x10",
					       "nan", "1.2.3", "1,5", "5x", "1m30s" };
	static const char *const out_of_range[] = { "0", "0.1ns", "9000h",
						    "99999999999999999999999" };
	u64 ns;

	for (size_t i = 0; i < ARRAY_SIZE(invalid); i++)
		assert_int_equal(parse_duration(invalid[i], &ns), -EINVAL);
	for (size_t i = 0; i < ARRAY_SIZE(out_of_range); i++)
		assert_int_equal(parse_duration(out_of_range[i], &ns), -ERANGE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_durations),
		cmocka_unit_test(test_what_is_no_duration),
	};

	return cmocka_run_group_tests_name("parse", tests, NULL, NULL);
}
