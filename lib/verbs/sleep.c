/* SPDX-License-Identifier: BSD-3-Clause */
/* How an application sleeps. */
#include <poll.h>

#include "verbs/internal.h"

/* Going to sleep and being woken take about this long. */
#define SPIN_NS (20 * PLV_US)

int
plv_poller_fd(struct plv_poller *poller)
{
	PLV_REQUIRE(poller);
	return poller->fd;
}

int
plv_poller_arm(struct plv_poller *poller)
{
	bool idle = true;

	PLV_REQUIRE(poller);
	if (poller->mode == PLV_POLLER_CALLER) {
		plv_poller_pause(poller);
		idle = plv_engine_may_sleep(poller);
		plv_poller_resume(poller);
	}
	pthread_mutex_lock(&poller->fired_lock);

	bool fired = !TAILQ_EMPTY(&poller->fired);

	pthread_mutex_unlock(&poller->fired_lock);
	return idle ? 2 * fired : 1;
}

static int
deadline_in(int timeout_ms, uint64_t *deadline)
{
	*deadline = plv_now_ns() + (uint64_t)timeout_ms * PLV_MS;
	return timeout_ms < 0
		       ? plv_fail(EINVAL, "timeout_ms is %d: a wait needs a deadline", timeout_ms)
		       : 0;
}

/* Make progress, and sleep if there is nothing more to do. False once the deadline has passed. */
static bool
doze(struct plv_poller *poller, uint64_t deadline)
{
	struct pollfd sleeper = { .fd = poller->fd, .events = POLLIN };
	bool busy = plv_poller_arm(poller);
	uint64_t now = plv_now_ns();

	if (now < deadline && !busy)
		poll(&sleeper, 1, (int)((deadline - now + PLV_MS - 1) / PLV_MS));
	return now < deadline;
}

int
plv_poller_wait(struct plv_poller *poller, int timeout_ms, struct plv_cq **cq)
{
	uint64_t deadline;

	PLV_REQUIRE(poller);
	if (deadline_in(timeout_ms, &deadline))
		return -EINVAL;
	for (bool in_time = true; !plv_poller_next_cq(poller, cq); in_time = doze(poller, deadline))
		if (!in_time)
			return plv_fail(ETIMEDOUT, "no armed CQ fired in %d ms", timeout_ms);
	return 0;
}

int
plv_cq_wait(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count, int timeout_ms)
{
	uint64_t deadline;
	bool in_time = true;
	int result;

	PLV_REQUIRE(cq);
	PLV_REQUIRE(wcs);
	if (deadline_in(timeout_ms, &deadline))
		return -EINVAL;

	uint64_t spin_until = plv_now_ns() + SPIN_NS;

	while (!(result = plv_cq_poll(cq, wcs, count))) {
		if (plv_now_ns() < spin_until)
			continue;
		if (!in_time)
			return plv_fail(ETIMEDOUT, "no completion came in %d ms", timeout_ms);
		result = plv_cq_arm(cq, 0);
		if (result)
			break;
		in_time = doze(cq->poller, deadline);
		plv_forget_firing(cq);
	}
	return result;
}
