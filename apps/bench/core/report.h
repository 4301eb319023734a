/* SPDX-License-Identifier: BSD-3-Clause */
/* One size's results, as a JSON row; the table is printed from the same row. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include <stdio.h>

#include "end.h"
#include "histogram.h"

/* The messages that went one way. */
struct flow {
	uint64_t messages; /* that completed and, where they can be lost, arrived */
	double seconds;
};

struct result {
	uint32_t size;
	struct flow out; /* from the client */
	struct flow back;
	uint64_t lost;
	uint64_t checked;
	int errors;
	bool complete;			   /* neither failed nor interrupted */
	const struct histogram *histogram; /* of round trips, in cycles */
};

/* The latency that a sample of the histogram stands for. */
double report_microseconds(const struct options *options, uint64_t cycles);

json_t *report_row(const struct end *end, const struct result *result);

int report_heading(const struct end *end);
int report_print(const struct options *options, json_t *row);

/* distribution.c: a bar chart for the terminal. */
void distribution_draw(FILE *out, const struct options *options, const struct histogram *histogram);

/* distribution.c: add a size to the file of --percentiles, if any. NULL starts the file. */
int distribution_write(const struct options *options, const struct result *result);

/* Fail unless the peer's row has just the fields of ours, of the same types and not negative. */
int report_check(const struct end *end, json_t *row);

#endif
