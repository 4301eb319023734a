/* SPDX-License-Identifier: BSD-3-Clause */
/* Run one scenario, and print its CPU time and what it took of each resource as JSON. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "app.h"
#include "scenarios.h"

static const char *const names[] = {
	"qps",	     "departures",  "regions", "openings",     "region",
	"page-list", "fast-region", "message", "fast-message", NULL,
};
static scenario_fn *const scenarios[] = {
	many_qps,	 many_departures,   many_regions,  many_openings,      large_region,
	large_page_list, large_fast_region, large_message, large_fast_message,
};

static struct usage start, peak;
static double start_seconds;

void
give_up(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	_exit(APP_FAILED);
}

void
note_start(void)
{
	start = usage_now();
	start_seconds = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
}

void
note_peak(void)
{
	peak = usage_now();
}

int
main(int argc, char **argv)
{
	uint64_t amount;

	if (argc != 4) {
		fprintf(stderr, "Usage: scale SCENARIO DEVICE COUNT-OR-BYTES\n");
		return APP_USAGE;
	}

	int chosen = app_parse_choice("the scenario", argv[1], names);

	if (chosen < 0 || app_parse_amount("the amount", argv[3], 1024, 1, 1024 * GIB, &amount))
		return app_complain(APP_USAGE);
	plv_log_set_sink(fail_on_complaint, NULL);
	scenarios[chosen](argv[2], amount);
	printf("{\"cpu_seconds\": %.6f", seconds_on(CLOCK_PROCESS_CPUTIME_ID) - start_seconds);
	for (int r = 0; r < RESOURCES; r++)
		printf(", \"%s\": %ld", resource_names[r], peak.of[r] - start.of[r]);
	printf("}\n");
	return app_flush() ? app_complain(APP_FAILED) : APP_OK;
}
