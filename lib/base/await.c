/* SPDX-License-Identifier: BSD-3-Clause */
#include "base/await.h"

#include <unistd.h>

#include <rte_pause.h>

#include "base/cancel.h"
#include "base/util.h"

/* A wait spins for this long, then naps. A yield would cost a time slice on a busy core. */
#define EAGER_NS (20 * PLV_US)
#define NAP_US 20
/* A longer gap between looks means that this process was stopped, and a model in it too. */
#define LONGEST_GAP_NS (100 * PLV_MS)

bool
plv_await(uint64_t timeout_ms, bool (*done)(const void *), const void *context)
{
	NO_CANCEL;
	uint64_t before = plv_now_ns();

	for (uint64_t waited = 0; waited < timeout_ms * PLV_MS;) {
		if (done(context))
			return true;
		if (waited < EAGER_NS)
			rte_pause();
		else
			usleep(NAP_US);

		const uint64_t now = plv_now_ns();

		waited += RTE_MIN(now - before, LONGEST_GAP_NS);
		before = now;
	}
	return done(context);
}
