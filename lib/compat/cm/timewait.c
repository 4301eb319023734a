/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * RDMA_CM_EVENT_TIMEWAIT_EXIT. Linux starts the wait when a disconnection has been answered. The
 * end that did not begin it answers only in rdma_disconnect(), and without that call has no event.
 */
#include "compat/cm/id.h"

#define TIMEWAIT_NS (512 * PLV_MS) /* twice the packet lifetime that Linux assumes for RoCE */

/* Oldest first. A child of fork() starts afresh. */
static TAILQ_HEAD(, id) waiting;

void
timewait_start(void)
{
	TAILQ_INIT(&waiting);
}

void
timewait_meet(struct id *id, enum timewait_condition condition)
{
	const unsigned int before = id->timewait.conditions;

	id->timewait.conditions |= condition;
	if (!before || before & condition)
		return;
	id->timewait.ends = plv_now_ns() + TIMEWAIT_NS;
	TAILQ_INSERT_TAIL(&waiting, id, timewait.link);
	timer_wake_by(id->manager, id->timewait.ends);
}

void
timewait_cancel(struct id *id)
{
	if (id->timewait.ends)
		TAILQ_REMOVE(&waiting, id, timewait.link);
	id->timewait.ends = 0;
}

void
timewait_expire(void)
{
	struct id *id;

	while ((id = TAILQ_FIRST(&waiting)) && id->timewait.ends <= plv_now_ns()) {
		timewait_cancel(id);
		post_event(id, RDMA_CM_EVENT_TIMEWAIT_EXIT);
	}
	if (id)
		timer_wake_by(id->manager, id->timewait.ends);
}
