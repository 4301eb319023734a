/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a poller's RC QPs may have in flight together. A window each is not
 * enough: a thousand busy QPs would overrun any buffer before a loss told them.
 * Beyond the limit they take turns, first come, first served.
 */
#include "soft/roce/transport.h"

/* Covers a control operation that frees room while the poller sleeps. */
#define RECHECK_TIME (10 * PLV_MS)

static void
leave_line(struct roce_qp *qp)
{
	if (qp->req.in_line)
		TAILQ_REMOVE(&roce_poller_of(qp)->line, qp, req.line_link);
	qp->req.in_line = false;
}

bool
roce_share_ask(struct roce_qp *qp)
{
	struct roce_poller *poller = roce_poller_of(qp);
	struct roce_requester *req = &qp->req;
	const struct soft_sq *sq = &qp->soft.sq;
	bool idle = req->unacked == req->next;

	if (req->has_turn)
		return true;
	if (sq->next == plv_load_acquire(&sq->posted) || req->in_line)
		return false;
	/* An occasional short request does not wait behind bulk. */
	if (idle && soft_wqe_at(&qp->soft, sq->next)->length <= ROCE_SHORT_REQUEST &&
	    poller->load < 2 * poller->max_load)
		return true;
	req->in_line = true;
	TAILQ_INSERT_TAIL(&poller->line, qp, req.line_link);
	if (idle)
		soft_timer_cancel(&req->timer);
	return false;
}

void
roce_share_serve(struct roce_poller *poller)
{
	struct roce_qp *qp;

	while (poller->load < poller->max_load && (qp = TAILQ_FIRST(&poller->line))) {
		leave_line(qp);
		qp->req.has_turn = true;
		roce_send_reliable(qp);
		qp->req.has_turn = false;
	}
	if (!TAILQ_EMPTY(&poller->line) && !poller->unpark.deadline)
		soft_timer_set(&poller->soft, &poller->unpark,
			       soft_now(&poller->soft) + RECHECK_TIME);
}

void
roce_share_stop(struct roce_qp *qp)
{
	leave_line(qp);
	qp->req.weight = 0;
	roce_share_update(qp);
}
