/* SPDX-License-Identifier: BSD-3-Clause */
/* The rare side of producing completions: a full CQ, timestamps, and an RQ that is flushed. */
#include "soft/core/complete.h"

#include "soft/core/internal.h"

static bool
make_room(struct soft_cq *cq)
{
	struct soft_poller *poller = (struct soft_poller *)cq->base.poller;

	if (!plv_load(&cq->overflowed)) {
		soft_cq_sweep(cq);
		cq->known_consumed = plv_load_acquire(&cq->consumed);
		if (plv_load(&cq->produced) - cq->known_consumed <= cq->mask)
			return true;
		plv_store_release(&cq->overflowed, true);
		soft_count(poller, SOFT_CQ_OVERFLOWS, 1);
		plv_raise_event(&poller->dev->base, PLV_EVENT_CQ_ERR, cq, 0);
	}
	poller->cq_overflowed = true;
	if (cq->arming) {
		cq->arming = SOFT_UNARMED;
		plv_cq_fire(&cq->base);
	}
	return false;
}

bool
soft_cq_prepare(struct soft_cq *cq)
{
	struct soft_device *dev = ((struct soft_poller *)cq->base.poller)->dev;
	const uint32_t produced = plv_load(&cq->produced), flags = cq->base.flags;

	if (produced - cq->known_consumed > cq->mask && !make_room(cq))
		return false;
	if (cq->stamps)
		cq->stamps[produced & cq->mask] = (struct soft_stamp){
			.timestamp = flags & PLV_CQ_F_TIMESTAMP ? dev->clock(dev) : 0,
			.wall_clock =
				flags & PLV_CQ_F_WALL_CLOCK ? plv_clock_ns(CLOCK_REALTIME) : 0,
		};
	return true;
}

void
soft_rq_flush(struct soft_qp *qp)
{
	qp->in.open = 0;
	if (qp->in.rqe)
		soft_end_receive_in_error(qp, PLV_WC_WR_FLUSH_ERR, 0);
	while (!qp->srq_rqe && !soft_rq_is_empty(qp->rq)) {
		qp->in.rqe = soft_rqe_at(qp->rq, qp->rq->taken++);
		soft_end_receive_in_error(qp, PLV_WC_WR_FLUSH_ERR, 0);
	}
}
