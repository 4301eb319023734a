/* SPDX-License-Identifier: BSD-3-Clause */
/* Work of any size, with all its data checked. Each opens and closes its own pair. */
#ifndef PLV_TEST_SCALE_SCENARIOS_H
#define PLV_TEST_SCALE_SCENARIOS_H

#include "pair.h"

typedef void scenario_fn(const char *device, size_t amount);

scenario_fn many_qps, many_departures, many_regions, many_openings;
scenario_fn large_region, large_page_list, large_fast_region, large_message, large_fast_message;

/* What is reported is the growth from the first to the second, and the time from the first on. */
void note_start(void);
void note_peak(void);

#endif
