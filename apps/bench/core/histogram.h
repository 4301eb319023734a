/* SPDX-License-Identifier: BSD-3-Clause */
/* Every sample of a run of any length, in fixed memory: buckets 0.4% wide, and the exact maximum.
 */
#ifndef BENCH_HISTOGRAM_H
#define BENCH_HISTOGRAM_H

#include <stdint.h>

#define HISTOGRAM_BITS 8 /* each power of two has 2^HISTOGRAM_BITS buckets */
#define HISTOGRAM_BUCKETS ((64 - HISTOGRAM_BITS + 1) << HISTOGRAM_BITS)

struct histogram {
	uint64_t count;
	uint64_t sum;
	uint64_t max;
	uint64_t buckets[HISTOGRAM_BUCKETS];
};

static inline void
histogram_add(struct histogram *histogram, uint64_t value)
{
	uint64_t shift = 63 - HISTOGRAM_BITS - __builtin_clzll(value | 1u << HISTOGRAM_BITS);

	histogram->buckets[(shift << HISTOGRAM_BITS) + (value >> shift)]++;
	histogram->count++;
	histogram->sum += value;
	if (value > histogram->max)
		histogram->max = value;
}

/* Add the samples of @from to @to, and empty @from. */
void histogram_move(struct histogram *to, struct histogram *from);

/* The largest value that falls into @bucket. */
uint64_t histogram_bucket_top(uint64_t bucket);

/* A value that at least @percent of the samples do not exceed: the top of their bucket. */
uint64_t histogram_percentile(const struct histogram *histogram, double percent);

#endif
