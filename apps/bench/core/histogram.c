/* SPDX-License-Identifier: BSD-3-Clause */
#include "histogram.h"

#include <string.h>

void
histogram_move(struct histogram *to, struct histogram *from)
{
	to->count += from->count;
	to->sum += from->sum;
	if (from->max > to->max)
		to->max = from->max;
	for (uint64_t bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++)
		to->buckets[bucket] += from->buckets[bucket];
	memset(from, 0, sizeof(*from));
}

uint64_t
histogram_bucket_top(uint64_t bucket)
{
	uint64_t shift = bucket >> HISTOGRAM_BITS ? (bucket >> HISTOGRAM_BITS) - 1 : 0;

	return ((bucket - (shift << HISTOGRAM_BITS) + 1) << shift) - 1;
}

uint64_t
histogram_percentile(const struct histogram *histogram, double percent)
{
	/* The margin keeps rounding error from raising a whole rank, such as 99.9% of 1000. */
	double rank = (double)histogram->count * percent / 100 * (1 - 1e-14);
	uint64_t seen = 0;

	for (uint64_t bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++) {
		seen += histogram->buckets[bucket];
		if (seen > 0 && (double)seen >= rank &&
		    histogram_bucket_top(bucket) < histogram->max)
			return histogram_bucket_top(bucket);
	}
	return histogram->max;
}
