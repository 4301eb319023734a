/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Most programs post a stream of short requests one at a time, and the link's flush is then nearly
 * all of the cost. So the posts of a stream wait in their send queues, and leave together.
 *
 * A run is the posts between two progresses. A program streams once enough posts, late in their
 * runs, have each been followed at once by another post or a progress. One that dawdles ends that.
 *
 * The next progress sends what is held. If none comes, an alarm wakes the poller's thread. Setting
 * it is a system call, so a stream only puts it off from time to time.
 */
#include "soft/roce/internal.h"

#define LONG_RUN 4 /* posts. Shorter runs are those whose latency counts: they read no clock. */
#define POSTS_OF_A_STREAM 32
#define LARGE_BURST 16 /* requests in one post, which need no company */
/* Holding pays while posts come sooner than a flush would end. */
#define SYSTEM_CALL_NS 1500
#define DOORBELL_NS 400
#define LONGEST_HOLD_NS (200 * PLV_US)
#define LONGEST_LULL_NS (LONGEST_HOLD_NS / 2)

/* This runs in a progress, so nothing is held. */
static void
cancel_alarm(struct soft_timer *timer)
{
	struct roce_poller *poller = container_of(timer, struct roce_poller, run.alarm);

	plv_poller_set_alarm(&poller->soft.base, 0);
}

static void
keep_alarm_ahead(struct roce_poller *poller, uint64_t now)
{
	struct roce_run *run = &poller->run;

	if (run->alarm.deadline && now - run->alarm_set_at < LONGEST_LULL_NS)
		return;
	plv_poller_set_alarm(&poller->soft.base, LONGEST_HOLD_NS);
	run->alarm_set_at = now;
	run->alarm.expire = cancel_alarm;
	soft_timer_set(&poller->soft, &run->alarm, now + LONGEST_HOLD_NS * 3 / 4);
	/* The call is not the program's delay. */
	run->timed_at = soft_now(&poller->soft);
}

/* Judge the posts since the clock was last read. Returns the time. */
static uint64_t
judge(struct roce_poller *poller)
{
	struct roce_run *run = &poller->run;
	const uint64_t now = soft_now(&poller->soft);
	const uint64_t gap = poller->queue->link->delays_acks ? SYSTEM_CALL_NS : DOORBELL_NS;

	if (now - run->timed_at > (run->unjudged ? run->unjudged * gap : LONGEST_LULL_NS))
		run->streak = 0;
	else
		run->streak = RTE_MIN(run->streak + run->unjudged, (uint32_t)POSTS_OF_A_STREAM);
	run->unjudged = 0;
	return run->timed_at = now;
}

/* For a post that finds nothing held. */
static __rte_noinline bool
starts_holding(struct roce_poller *poller)
{
	struct roce_run *run = &poller->run;
	const uint64_t now = judge(poller);

	if (run->streak < POSTS_OF_A_STREAM) {
		run->is_learning = run->posts >= LONG_RUN;
		return false;
	}
	keep_alarm_ahead(poller, now);
	return true;
}

bool
roce_hold_post(struct roce_qp *qp)
{
	struct roce_poller *poller = roce_poller_of(qp);
	struct roce_run *run = &poller->run;
	const uint32_t posted = plv_load(&qp->soft.sq.posted);
	const uint32_t fresh = posted - qp->posted_before;

	qp->posted_before = posted;
	if (fresh - 1 >= LARGE_BURST - 1 ||
	    soft_wqe_at(&qp->soft, posted - 1)->length > ROCE_MAX_PAYLOAD)
		return false;
	run->posts++;
	if (TAILQ_EMPTY(&run->held)) {
		/* Early in a run, only a request that would queue behind others may wait. */
		if (run->posts < LONG_RUN && !(run->was_long && qp->req.unacked != qp->req.next))
			return false;
		if (!starts_holding(poller))
			return false;
	}
	if (!qp->is_held)
		TAILQ_INSERT_TAIL(&run->held, qp, held_link);
	qp->is_held = true;
	run->has_held_post = ++run->unjudged < ROCE_QUANTUM;
	return true;
}

void
roce_stop_holding(struct roce_qp *qp)
{
	if (qp->is_held)
		TAILQ_REMOVE(&roce_poller_of(qp)->run.held, qp, held_link);
	qp->is_held = false;
}

void
roce_send_held(struct roce_poller *poller)
{
	judge(poller);
	/* A QP that fails meanwhile takes itself out. */
	for (struct roce_qp *qp; (qp = TAILQ_FIRST(&poller->run.held));) {
		roce_stop_holding(qp);
		roce_transmit_rc(qp);
	}
}

static __rte_noinline void
flush_held(struct roce_poller *poller)
{
	roce_send_held(poller);
	poller->queue->ops->flush(poller->queue);
}

void
roce_end_run(struct roce_poller *poller)
{
	struct roce_run *run = &poller->run;

	run->was_long = run->posts >= LONG_RUN;
	run->posts = 0;
	run->has_held_post = false;
	/* What is held is among those. */
	if (run->unjudged)
		flush_held(poller);
}

void
roce_time_post(struct roce_poller *poller)
{
	poller->run.is_learning = false;
	poller->run.timed_at = soft_now(&poller->soft);
	poller->run.unjudged = 1;
}
