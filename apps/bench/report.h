/* SPDX-License-Identifier: BSD-3-Clause */
/* One size's results, as a JSON row; the table is printed from the same row. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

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

json_t *report_row(const struct end *end, const struct result *result);

int report_heading(const struct end *end);
int report_print(const struct options *options, const json_t *row);

#endif
