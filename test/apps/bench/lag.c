/* SPDX-License-Identifier: BSD-3-Clause */
/* Preloaded into a plv-bench server: it sees its data late, so the control connection overtakes. */
#include <dlfcn.h>
#include <stdbool.h>
#include <time.h>

#include <pollverbs.h>

#define LAG_SECONDS 0.12

static bool
lags(void)
{
	static double next;
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);

	double now = (double)time.tv_sec + (double)time.tv_nsec / 1e9;

	if (now < next)
		return true;
	next = now + LAG_SECONDS;
	return false;
}

int
plv_poller_progress(struct plv_poller *poller)
{
	__typeof__(&plv_poller_progress) real = dlsym(RTLD_NEXT, "plv_poller_progress");

	return lags() ? 0 : real(poller);
}

int
plv_cq_poll(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count)
{
	__typeof__(&plv_cq_poll) real = dlsym(RTLD_NEXT, "plv_cq_poll");

	return lags() ? 0 : real(cq, wcs, count);
}
