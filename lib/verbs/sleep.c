/* SPDX-License-Identifier: BSD-3-Clause */
/* How an application sleeps. */
#include <poll.h>
#include <sys/eventfd.h>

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
	if (poller->mode != PLV_POLLER_CALLER)
		return true;

	NO_CANCEL;

	plv_poller_pause(poller);

	bool idle = plv_engine_may_sleep(poller);

	plv_poller_resume(poller);
	return idle;
}

int
plv_poller_arm(struct plv_poller *poller)
{
	PLV_REQUIRE(poller);
	PLV_REQUIRE_OWNER(poller->dev);
	if (!may_sleep(poller))
		return PLV_READY_WORK;
	pthread_mutex_lock(&poller->fired_lock);

	bool fired = !TAILQ_EMPTY(&poller->fired);

	pthread_mutex_unlock(&poller->fired_lock);
	return fired ? PLV_READY_FIRED : PLV_READY_NONE;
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
 * Make progress, and if there is nothing more to do, sleep until there is or `signal`
 * is readable. False once the deadline has passed. A wait can be cancelled here.
 */
static bool
doze(struct plv_poller *poller, int signal, uint64_t deadline)
{
	struct pollfd fds[] = {
		{ .fd = signal, .events = POLLIN },
		{ .fd = poller->engine_fd, .events = POLLIN },
		{ .fd = poller->kick_signal, .events = POLLIN },
	};
	bool idle = may_sleep(poller);
	uint64_t now = plv_now_ns();

	pthread_testcancel();
	if (now < deadline && idle)
		poll(fds, poller->mode == PLV_POLLER_CALLER ? RTE_DIM(fds) : 1,
		     (int)((deadline - now + PLV_MS - 1) / PLV_MS));
	return now < deadline;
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
	     in_time = doze(poller, poller->fired_signal, deadline))
		if (!in_time)
			return plv_fail(ETIMEDOUT, "no armed CQ fired in %d ms", timeout_ms);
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
sleep_and_poll(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count, int signal,
	       uint64_t deadline)
{
	eventfd_t ignored;

	for (;;) {
		int err = plv_cq_arm_driver(cq, 0);

		if (err)
			return err;

		bool in_time = doze(cq->poller, signal, deadline);
		int result = poll_until(cq, wcs, count, 0);

		if (result || !in_time)
			return result;
		eventfd_read(signal, &ignored);
	}
}

static int
wait_asleep(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count, uint64_t deadline)
{
	struct plv_waiter waiter;
	int result = plv_waiter_join(&waiter, &cq->waiters, &cq->poller->fired_lock);

	if (result)
		return result;
	pthread_cleanup_push(plv_waiter_leave, &waiter);
	result = sleep_and_poll(cq, wcs, count, waiter.signal, deadline);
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
