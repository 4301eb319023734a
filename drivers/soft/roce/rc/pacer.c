/* SPDX-License-Identifier: BSD-3-Clause */
/* Spreading a window over the round trip. congestion.c sets the gap, or none on a short path. */
#include "soft/roce/rc/rc.h"

/* Packets that are due within this time leave together, for one wake-up and one system call. */
#define QUANTUM_NS (250 * PLV_US)
/* A poller that is late, or a QP that was idle, may catch up by this time or so many packets. */
#define CREDIT_NS PLV_MS
#define CREDIT_PACKETS 16

static void
resume(struct soft_timer *timer)
{
	soft_qp_schedule(&container_of(timer, struct roce_qp, req.pacer.timer)->soft);
}

uint32_t
roce_pacer_start_turn(struct roce_qp *qp)
{
	struct roce_pacer *pacer = &qp->req.pacer;
	const uint64_t now = roce_now(qp);
	const uint64_t credit = RTE_MIN(RTE_MAX(CREDIT_NS, CREDIT_PACKETS * pacer->gap),
					qp->req.cwnd / 2 * pacer->gap);

	pacer->due = RTE_MAX(pacer->due, now - RTE_MIN(credit, now));
	if (pacer->due > now)
		return 0;
	return RTE_MIN((now - pacer->due) / pacer->gap + 1, (uint64_t)ROCE_QUANTUM);
}

bool
roce_pacer_admit(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;
	struct roce_pacer *pacer = &req->pacer;

	/* The clock was read when the turn started. */
	if (pacer->due <= soft_poller_of(&qp->soft)->timers.now)
		return true;
	if (roce_in_flight(qp) >= req->cwnd / 2)
		req->cc.is_limited = true;
	pacer->timer.expire = resume;
	roce_timer_set(qp, &pacer->timer,
		       pacer->due + RTE_MIN(QUANTUM_NS, req->cwnd / 8 * pacer->gap));
	return false;
}
