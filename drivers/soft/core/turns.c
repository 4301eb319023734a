/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Two applications that take turns to WRITE, as they would on cards. Each polls until its own
 * request has completed, and then spins on memory, where only the poller's thread could place the
 * answer, and only by taking a core. So the poll that finds the completion stays for the answer.
 */
#include "soft/core/internal.h"

/* After its thread has placed a WRITE, the peer's application takes this long to get its core back.
 */
#define STAY_NS (50 * PLV_US)
/* Where answers are slower than that, only one turn in so many is delayed in vain. */
#define MOST_SKIPPED 255
#define FREE_MISSES 2

void
soft_turns_stay(struct soft_poller *poller)
{
	struct plv_poller *base = &poller->base;
	struct soft_qp *qp = poller->awaiting_answer;
	struct soft_turns *turns = &qp->turns;

	poller->awaiting_answer = NULL;
	if (plv_load(&qp->sq.posted) != turns->answered + 1 || !qp->runs_engine ||
	    !plv_load(&base->polled) || !plv_poller_allows_threads(base) ||
	    ((const struct soft_cq *)qp->base.init.send_cq)->arming)
		return;

	const uint64_t deadline = plv_now_ns() + STAY_NS;

	while (!base->dev->ops->progress(base)) {
		if (plv_now_ns() >= deadline) {
			turns->misses = RTE_MIN(2 * turns->misses + 1, MOST_SKIPPED << FREE_MISSES);
			turns->to_skip = turns->misses >> FREE_MISSES;
			return;
		}
	}
	turns->misses = 0;
}
