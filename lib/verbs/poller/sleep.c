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

/* Make progress. True if there is no more to do until engine_fd or kick_signal is readable. */
static bool
may_sleep(struct plv_poller *poller)
{
	if (plv_poller_delegates(poller)) {
		plv_runner_delegate(poller);
		return true;
	}

	NO_CANCEL;
	_Atomic bool *mark = plv_poller_lock(poller);

	/* Other threads' calls undo what this prepares. An adapter's interrupts stay armed. */
	if (mark && !(poller->dev->info.capabilities & PLV_CAP_OFFLOAD))
		plv_poller_expect_kick(poller);
	plv_poller_enter(poller);

	const bool idle = plv_engine_may_sleep(poller);

	plv_gate_leave(&poller->gate);
	plv_poller_unlock(mark);
	return idle;
}

int
plv_poller_arm(struct plv_poller *poller)
{
	PLV_REQUIRE(poller);
	PLV_REQUIRE_OWNER(poller->dev);
	if (!may_sleep(poller) && !plv_load(&poller->dev->death))
		return PLV_READY_WORK;
	GUARD_MUTEX(&poller->fired_lock);
	return TAILQ_EMPTY(&poller->fired) ? plv_check_alive(poller->dev) : PLV_READY_FIRED;
}

static int
deadline_in(int timeout_ms, uint64_t *deadline)
{
	*deadline = plv_now_ns() + (uint64_t)timeout_ms * PLV_MS;
	return timeout_ms < 0
		       ? plv_fail(EINVAL, "timeout_ms is %d: a wait needs a deadline", timeout_ms)
		       : 0;
}

/*
 * Make progress, and if there is nothing more to do, sleep until there is, or until the waiter is
 * woken; without one, until a CQ has fired. False once the deadline has passed. A wait can be
 * cancelled here.
 */
static bool
sleep_once(struct plv_poller *poller, struct plv_waiter *waiter, uint64_t deadline)
{
	const int fds[] = { poller->engine_fd, poller->kick_signal };
	const bool idle = may_sleep(poller), in_time = plv_now_ns() < deadline;

	pthread_testcancel();
	if (!idle || !in_time)
		return in_time;
	if (waiter)
		plv_waiter_sleep(waiter, fds, plv_poller_delegates(poller) ? 0 : RTE_DIM(fds),
				 deadline);
	else
		poll(&(struct pollfd){ .fd = poller->fd, .events = POLLIN }, 1,
		     plv_ms_until(deadline));
	return true;
}

int
plv_poller_wait(struct plv_poller *poller, struct plv_cq **cq, int timeout_ms)
{
	uint64_t deadline;

	PLV_REQUIRE(poller);
	PLV_REQUIRE_OWNER(poller->dev);
	if (deadline_in(timeout_ms, &deadline))
		return -EINVAL;
	for (bool in_time = true; !plv_poller_next_cq(poller, cq);
	     in_time = sleep_once(poller, NULL, deadline)) {
		if (plv_load(&poller->dev->death))
			return plv_refuse_dead(poller->dev);
		if (!in_time)
			return plv_fail(ETIMEDOUT, "no armed CQ fired in %d ms", timeout_ms);
	}
	return 0;
}

/* Poll at least once. Some devices enter the kernel for that, under the poller's lock. */
static int
poll_until(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count, uint64_t deadline)
{
	NO_CANCEL;
	int result;

	do
		result = plv_cq_poll(cq, wcs, count);
	while (!result && plv_now_ns() < deadline);
	return result;
}

/* 0 if the deadline passes. */
static int
sleep_and_poll(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count, struct plv_waiter *waiter,
	       uint64_t deadline)
{
	for (;;) {
		int err = plv_cq_arm_driver(cq, 0);

		if (err)
			return err;

		bool in_time = sleep_once(cq->poller, waiter, deadline);
		int result = poll_until(cq, wcs, count, 0);

		if (result || !in_time)
			return result;
	}
}

static int
wait_asleep(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count, uint64_t deadline)
{
	struct plv_waiter waiter;
	int result;

	plv_waiter_join(&waiter, &cq->poller->waiters, cq);
	pthread_cleanup_push(plv_waiter_leave, &waiter);
	result = sleep_and_poll(cq, wcs, count, &waiter, deadline);
	pthread_cleanup_pop(true);
	return result;
}

int
plv_cq_wait(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count, int timeout_ms)
{
	uint64_t deadline;
	int result;

	PLV_REQUIRE(cq);
	PLV_REQUIRE(wcs);
	if (!count)
		return plv_fail(EINVAL, "count is 0: a wait takes at least one completion");
	if (deadline_in(timeout_ms, &deadline))
		return -EINVAL;
	result = poll_until(cq, wcs, count, RTE_MIN(plv_now_ns() + SPIN_NS, deadline));
	if (!result && timeout_ms)
		result = wait_asleep(cq, wcs, count, deadline);
	return result ?: plv_fail(ETIMEDOUT, "no completion came in %d ms", timeout_ms);
}
