/* SPDX-License-Identifier: BSD-3-Clause */
/* Telling values that should be secret from those of a counter. */
#ifndef PLV_TEST_ROCE_PATTERN_H
#define PLV_TEST_ROCE_PATTERN_H

#include "support/test.h"

#define PATTERN_SAMPLES 1024

/*
 * Each bit is set in about half of the values, and of their differences, which
 * counters and linear congruential generators fail. The margin is 8 standard deviations.
 */
static inline void
assert_no_pattern(const uint32_t *values, unsigned int bits)
{
	for (unsigned int bit = 0; bit < bits; bit++) {
		unsigned int set = 0, changed = 0, in_step = 0;

		for (size_t i = 1; i < PATTERN_SAMPLES; i++) {
			set += values[i] >> bit & 1;
			changed += (values[i] ^ values[i - 1]) >> bit & 1;
			in_step += (values[i] - values[i - 1]) >> bit & 1;
		}
		assert_in_range(set, PATTERN_SAMPLES * 3 / 8, PATTERN_SAMPLES * 5 / 8);
		assert_in_range(changed, PATTERN_SAMPLES * 3 / 8, PATTERN_SAMPLES * 5 / 8);
		assert_in_range(in_step, PATTERN_SAMPLES * 3 / 8, PATTERN_SAMPLES * 5 / 8);
	}
}

#endif
