/* SPDX-License-Identifier: BSD-3-Clause */
/* The whole distribution of latencies: --histogram and --percentiles. */
#include <inttypes.h>

#include "base/util.h"
#include "report.h"

#define MAX_ROWS 24

static const char bar[] = "########################################";

static double
top_of(const struct options *o, const struct histogram *histogram, uint64_t bucket)
{
	return report_microseconds(o, RTE_MIN(histogram_bucket_top(bucket), histogram->max));
}

/* Each row has as many buckets as the next, so the scale is close to logarithmic. */
void
distribution_draw(FILE *out, const struct options *o, const struct histogram *histogram)
{
	uint64_t rows[MAX_ROWS] = { 0 }, first = 0, last = HISTOGRAM_BUCKETS - 1;
	uint64_t tallest = 1, seen = 0;

	if (!histogram->count)
		return;
	while (!histogram->buckets[first])
		first++;
	while (!histogram->buckets[last])
		last--;

	uint64_t span = (last - first) / MAX_ROWS + 1;

	for (uint64_t bucket = first; bucket <= last; bucket++) {
		uint64_t *row = &rows[(bucket - first) / span];

		*row += histogram->buckets[bucket];
		tallest = RTE_MAX(tallest, *row);
	}
	fprintf(out, "%12s %12s %10s\n", "up to us", "messages", "so far");
	for (uint64_t i = 0; seen < histogram->count; i++) {
		/* Rounded up, so that a single outlier shows. */
		int length = (int)((rows[i] * (sizeof(bar) - 1) + tallest - 1) / tallest);

		seen += rows[i];
		fprintf(out, "%12.3f %12" PRIu64 " %9.4f%% |%.*s\n",
			top_of(o, histogram, RTE_MIN(first + (i + 1) * span - 1, last)), rows[i],
			100 * (double)seen / (double)histogram->count, length, bar);
	}
}

static void
write_rows(FILE *file, const struct options *o, const struct result *result)
{
	const struct histogram *histogram = result->histogram;
	const double total = (double)histogram->count;

	for (uint64_t bucket = 0, seen = 0; seen < histogram->count; bucket++) {
		uint64_t count = histogram->buckets[bucket];

		if (count)
			fprintf(file, "%u,%.9f,%.4f,%" PRIu64 ",%.4f\n", result->size,
				100 * (double)(seen + count) / total, top_of(o, histogram, bucket),
				count, total / (total - (double)seen));
		seen += count;
	}
}

int
distribution_write(const struct options *o, const struct result *result)
{
	if (!o->percentile_file)
		return 0;

	FILE *file = fopen(o->percentile_file, result ? "ae" : "we");

	if (file && result)
		write_rows(file, o, result);
	else if (file)
		fputs("size,percentile,latency_us,count,one_in\n", file);
	if (!file || (ferror(file) | fclose(file)))
		return app_fail("cannot write '%s': %m", o->percentile_file);
	return 0;
}
