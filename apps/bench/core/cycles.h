/* SPDX-License-Identifier: BSD-3-Clause */
/* The CPU's cycle counter. DPDK reads it without EAL, but only EAL would learn its frequency. */
#ifndef BENCH_CYCLES_H
#define BENCH_CYCLES_H

#include <rte_cycles.h>

/* Takes 10 ms. Call it before the conversions. */
void cycles_calibrate(void);

double cycles_to_seconds(uint64_t cycles);
uint64_t cycles_from_seconds(double seconds);

static inline uint64_t
cycles_now(void)
{
	return rte_get_tsc_cycles();
}

static inline double
seconds_since(uint64_t start)
{
	return cycles_to_seconds(cycles_now() - start);
}

#endif
