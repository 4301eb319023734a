/* SPDX-License-Identifier: BSD-3-Clause */
#include "cycles.h"

#include <unistd.h>

#include "base/util.h"

static double hertz;

struct instant {
	uint64_t cycles;
	uint64_t ns;
};

/* Both clocks at one moment: the tightest of several tries, as any one may be interrupted. */
static struct instant
read_clocks(void)
{
	struct instant best = { 0 };
	uint64_t tightest = UINT64_MAX;

	for (int i = 0; i < 16; i++) {
		uint64_t before = cycles_now();
		uint64_t ns = plv_clock_ns(CLOCK_MONOTONIC_RAW);
		uint64_t width = cycles_now() - before;

		if (width < tightest) {
			tightest = width;
			best = (struct instant){ before + width / 2, ns };
		}
	}
	return best;
}

void
cycles_calibrate(void)
{
	struct instant first = read_clocks();

	usleep(10000);

	struct instant last = read_clocks();

	hertz = (double)(last.cycles - first.cycles) * 1e9 / (double)(last.ns - first.ns);
}

double
cycles_to_seconds(uint64_t cycles)
{
	return (double)cycles / hertz;
}

uint64_t
cycles_from_seconds(double seconds)
{
	return (uint64_t)(seconds * hertz);
}
