#include "base/cleanup.h"
#include "base/histogram.h"
#include "base/memory.h"
#include "function.h"
#include "unit.h"

static int compare(const void *a, const void *b)
{
	return COMPARE(*(const u64 *)a, *(const u64 *)b);
}

static void test_percentiles_are_within_a_hundredth(void **state)
{
	static const size_t counts[] = { 1, 2, 6, 7, 100, 3001 };
	u64 values[3001], random = 1;

	for (u32 round = 0; round < 64 * ARRAY_SIZE(counts); round++) {
		CLEANUP(histogram_clear) struct histogram histogram = { 0 };
		size_t count = counts[round / 64];

		for (size_t i = 0; i < count; i++)
			histogram_add(&histogram,
				      values[i] = (random = hash_mix(random, 1)) >> round % 64);
		qsort(values, count, sizeof(u64), compare);
		for (u32 percent = 50; percent < 100; percent += 49) {
			u64 exact = values[(count * percent + 99) / 100 - 1],
			    found = histogram_percentile(&histogram, percent);

			assert_true(MAX(found, exact) - MIN(found, exact) <= exact / 100);
		}
		assert_int_equal(histogram.max, values[count - 1]);
	}
}

static void test_a_full_bucket_keeps_the_shape(void **state)
{
	CLEANUP(histogram_clear) struct histogram histogram = { 0 };

	for (int i = 0; i < 10; i++)
		histogram_add(&histogram, i % 2 ? 10 : 20);
	histogram.octaves[0][10] = ~0U;
	histogram.octaves[0][20] = ~0U / 10;
	histogram_add(&histogram, 10);
	assert_int_equal(histogram_percentile(&histogram, 50), 10);
	assert_int_equal(histogram_percentile(&histogram, 99), 20);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_percentiles_are_within_a_hundredth),
		cmocka_unit_test(test_a_full_bucket_keeps_the_shape),
	};

	return cmocka_run_group_tests_name("histogram", tests, NULL, NULL);
}
