/* SPDX-License-Identifier: BSD-3-Clause */
/* Learning that a QP has failed. */
#include <sys/timerfd.h>

#include "queues.h"

void
verbs_await_flush(struct verbs_ring *ring)
{
	struct verbs_poller *poller = VERBS_OF(poller, ring->qp->base.poller);
	const struct itimerspec grace = { .it_value = plv_timespec(VERBS_FLUSH_GRACE_NS) };

	if (!ring->is_flushing)
		LIST_INSERT_HEAD(&ring->cq->backlog.flushing, ring, flush_link);
	ring->is_flushing = true;
	plv_store(&ring->cq->backlog.needs_care, true);
	if (!atomic_exchange(&poller->timer_runs, true))
		timerfd_settime(poller->timer, 0, &grace, NULL);
}

void
verbs_qp_fail(struct verbs_qp *qp, enum plv_wc_status status)
{
	NO_CANCEL;
	struct verbs_poller *poller = VERBS_OF(poller, qp->base.poller);
	struct verbs_device *dev = VERBS_OF(device, poller->base.dev);

	if (plv_load(&qp->failed_at))
		return;
	/* After a send error a card takes a UC or UD QP only to SQE. */
	CALL(ibv_modify_qp, qp->ibv, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
	     IBV_QP_STATE);
	pthread_mutex_lock(&poller->lock);
	if (!plv_load(&qp->failed_at)) {
		/* First, so that whoever sees the state finds it counted. */
		dev->route.qp_errors++;
		plv_store_release(&qp->failed_at, plv_now_ns());
		plv_store(&qp->is_open, false);
		plv_store_release(&qp->base.state, PLV_QPS_ERR);
		qp->sq.flush_status = status;
		qp->rq.flush_status = PLV_WC_WR_FLUSH_ERR;
		verbs_await_flush(&qp->sq);
		verbs_await_flush(&qp->rq);
		if (qp->base.init.srq && dev->traits & VERBS_OMITS_LAST_WQE)
			plv_raise_event(&dev->base, PLV_EVENT_QP_LAST_WQE_REACHED, qp, 0);
	}
	pthread_mutex_unlock(&poller->lock);
	plv_qp_failed(&qp->base);
}

void
verbs_qp_refresh(struct plv_qp *base)
{
	NO_CANCEL;
	struct verbs_qp *qp = VERBS_OF(qp, base);

	/* The state may have been overwritten by a change that was under way. */
	if (plv_load_acquire(&qp->failed_at))
		plv_store_release(&base->state, PLV_QPS_ERR);
	else if (plv_load(&base->state) > PLV_QPS_INIT && verbs_has_failed_in_card(base))
		verbs_qp_fail(qp, PLV_WC_WR_FLUSH_ERR);
}
