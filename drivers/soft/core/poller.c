/* SPDX-License-Identifier: BSD-3-Clause */
/* The engine's loop: doorbells, timers, the transport, and sleep. */
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "soft/core/internal.h"

#define BUSY_ROUNDS_PER_CLOCK 4
/* Idle rounds this short are a caller that spins: the clock would be much of each. */
#define SPIN_ROUND_NS 1000
#define SPIN_ROUNDS_PER_CLOCK 8
#define TURNS_PER_ROUND 16

void
soft_forget_doorbells(struct soft_qp *qp)
{
	struct soft_doorbells *doorbells = soft_poller_of(qp)->doorbells;

	if (!doorbells)
		return;
	for (uint32_t i = plv_load(&doorbells->consumed); i != plv_load(&doorbells->produced); i++)
		if (doorbells->ring[i % SOFT_DOORBELLS] == qp)
			doorbells->ring[i % SOFT_DOORBELLS] = NULL;
}

static int
answer_doorbells(struct soft_poller *poller)
{
	struct soft_doorbells *doorbells = poller->doorbells;
	uint32_t consumed = plv_load(&doorbells->consumed),
		 produced = plv_load_acquire(&doorbells->produced);
	uint32_t overflows = plv_load_acquire(&doorbells->overflows);
	struct soft_qp *qp;

	if (consumed == produced && overflows == doorbells->known_overflows)
		return 0;
	for (; consumed != produced; consumed++) {
		qp = doorbells->ring[consumed % SOFT_DOORBELLS];
		if (qp)
			soft_qp_answer_doorbell(qp);
	}
	plv_store_release(&doorbells->consumed, consumed);
	if (overflows != doorbells->known_overflows) {
		doorbells->known_overflows = overflows;
		LIST_FOREACH(qp, &poller->qps, link)
			soft_qp_answer_doorbell(qp);
	}
	return 1;
}

/*
 * The QPs that have been ready longest get one turn each. Were it all of them, thousands
 * that time out together would resend far more than a round receives, and never catch up.
 */
static int
run_ready(struct soft_poller *poller)
{
	struct soft_waitq turn = TAILQ_HEAD_INITIALIZER(turn);
	struct soft_qp *qp;

	for (int n = 0; n < TURNS_PER_ROUND && (qp = soft_waitq_pop(&poller->ready)); n++)
		soft_qp_wait(qp, &turn);
	while ((qp = soft_waitq_pop(&turn)))
		soft_qp_run(qp);
	return 1;
}

static __attribute__((cold)) void
fail_qps_of_overflowed_cqs(struct soft_poller *poller)
{
	struct soft_qp *qp;

	poller->cq_overflowed = false;
	LIST_FOREACH(qp, &poller->qps, link)
		if (soft_qp_lost_its_cq(qp))
			soft_qp_fatal(qp, SOFT_CQ_LOST);
}

/* What has just arrived should not wait for the clock, unless that goes on. */
static inline bool
is_time_for_clock(struct soft_poller *poller, bool busy)
{
	if (busy)
		return ++poller->busy_rounds % BUSY_ROUNDS_PER_CLOCK == 0;
	return !poller->spins || ++poller->idle_rounds % SPIN_ROUNDS_PER_CLOCK == 0;
}

static int
look_at_clock(struct soft_poller *poller)
{
	uint64_t now = soft_now(poller), elapsed = now - poller->clocked_at;

	/* A clock that stands still says nothing about the caller. */
	poller->spins =
		elapsed && elapsed < (poller->spins ? SPIN_ROUNDS_PER_CLOCK : 1) * SPIN_ROUND_NS;
	poller->clocked_at = now;
	return now >= poller->timers.next ? soft_timers_run(&poller->timers) : 0;
}

int
soft_progress(struct plv_poller *base)
{
	struct soft_poller *poller = (struct soft_poller *)base;
	const struct soft_transport *transport = poller->transport;
	int work = 0;

	if (unlikely(poller->slept)) {
		poller->slept = false;
		if (transport->wake)
			transport->wake(poller);
	}
	if (poller->doorbells)
		work += answer_doorbells(poller);
	/* Receive before the timers run: the answer may be waiting. */
	work += transport->receive(poller);
	if (poller->timers.next != SOFT_NEVER && is_time_for_clock(poller, work))
		work += look_at_clock(poller);
	if (!TAILQ_EMPTY(&poller->ready))
		work += run_ready(poller);
	if (unlikely(poller->cq_overflowed))
		fail_qps_of_overflowed_cqs(poller);
	if (transport->end_burst)
		transport->end_burst(poller);
	if (unlikely(poller->awaiting_answer) &&
	    (int32_t)(poller->awaiting_answer->sq.done - poller->awaiting_answer->turns.answered) >
		    0)
		soft_turns_stay(poller);
	return work;
}

bool
soft_prepare_sleep(struct plv_poller *base)
{
	struct soft_poller *poller = (struct soft_poller *)base;

	poller->slept = true;
	poller->spins = false;
	if (!poller->transport->prepare_sleep(poller) || !TAILQ_EMPTY(&poller->ready))
		return false;
	soft_timers_review(&poller->timers);
	if (poller->timers.next != poller->timer_fd_deadline) {
		/* Setting it also clears it. Zero disarms it. */
		uint64_t at = poller->timers.next == SOFT_NEVER ? 0 : poller->timers.next ?: 1;
		struct itimerspec when = { .it_value = plv_timespec(at) };

		timerfd_settime(poller->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
		poller->timer_fd_deadline = poller->timers.next;
	}
	return true;
}

static void
release(struct soft_poller *poller)
{
	close(poller->timer_fd);
	close(poller->base.engine_fd);
	free(poller->doorbells);
	free(poller->bounce);
}

int
soft_poller_create(struct plv_poller *base)
{
	struct soft_poller *poller = (struct soft_poller *)base;
	int err = 0;

	poller->dev = (struct soft_device *)base->dev;
	poller->transport = poller->dev->transport;
	poller->qpn_prefix = base->index;
	poller->timer_fd_deadline = SOFT_NEVER;
	soft_timers_review(&poller->timers);
	TAILQ_INIT(&poller->ready);
	base->engine_fd = epoll_create1(EPOLL_CLOEXEC);
	poller->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	if (base->engine_fd < 0 || poller->timer_fd < 0)
		err = plv_fail_errno("cannot make the poller's descriptors");
	poller->bounce = aligned_alloc(PLV_CACHE_LINE, SOFT_BOUNCE_BYTES);
	if (!err && !poller->bounce)
		err = plv_fail(ENOMEM, "out of memory");
	if (!err && plv_poller_is_remote(base)) {
		poller->doorbells = plv_zalloc(sizeof(*poller->doorbells));
		err = poller->doorbells ? 0 : plv_fail(ENOMEM, "out of memory");
	}
	err = err ?: plv_watch(base->engine_fd, poller->timer_fd) ?: poller->transport->poller_create(poller);
	if (err)
		release(poller);
	else
		plv_memory_user_add(&poller->memory_user, &base->gate);
	return err;
}

void
soft_poller_destroy(struct plv_poller *base)
{
	struct soft_poller *poller = (struct soft_poller *)base;

	plv_memory_user_remove(&poller->memory_user);
	poller->transport->poller_destroy(poller);
	for (unsigned int i = 0; i < SOFT_MAX_COUNTERS; i++)
		poller->dev->past_counters[i] += plv_load(&poller->counters[i]);
	release(poller);
}
