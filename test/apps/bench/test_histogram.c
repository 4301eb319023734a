/* SPDX-License-Identifier: BSD-3-Clause */
#include "apps/bench/core/histogram.h"
#include "support/test.h"

static void
test_percentile_of_small_values_is_the_exact_rank(void **state)
{
	static struct histogram histogram;

	(void)state;
	for (uint64_t i = 0; i < 1000; i++)
		histogram_add(&histogram, i / 2);
	assert_int_equal(histogram_percentile(&histogram, 50), 249);
	assert_int_equal(histogram_percentile(&histogram, 99), 494);
	assert_int_equal(histogram_percentile(&histogram, 99.8), 498);
}

static void
test_percentile_of_any_value_is_at_most_one_bucket_above(void **state)
{
	(void)state;
	for (uint64_t value = 1; value < UINT64_MAX / 4; value += value / 2 + 1) {
		struct histogram histogram = { 0 };

		histogram_add(&histogram, value);
		histogram_add(&histogram, UINT64_MAX);
		assert_in_range(histogram_percentile(&histogram, 50), value, value + value / 256);
	}
}

static void
test_one_outlier_in_a_million_is_the_exact_maximum(void **state)
{
	static struct histogram histogram;

	(void)state;
	histogram_add(&histogram, 123456789);
	for (int i = 0; i < 1000000; i++)
		histogram_add(&histogram, 200);
	assert_int_equal(histogram_percentile(&histogram, 99.99), 200);
	assert_int_equal(histogram_percentile(&histogram, 100), 123456789);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_percentile_of_small_values_is_the_exact_rank),
		cmocka_unit_test(test_percentile_of_any_value_is_at_most_one_bucket_above),
		cmocka_unit_test(test_one_outlier_in_a_million_is_the_exact_maximum),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
