/* SPDX-License-Identifier: BSD-3-Clause */
/* Stopping a QP: the first half of entering ERR or RESET. */
#include "soft/core/dc.h"
#include "soft/core/internal.h"

void
soft_qp_stop(struct soft_qp *qp)
{
	soft_qp_detach(qp);
	if (soft_poller_of(qp)->awaiting_answer == qp)
		soft_poller_of(qp)->awaiting_answer = NULL;
	qp->draining = false;
	qp->admits = 0;
	plv_qp_set(&qp->base, PLV_STAT_RNR_WAITING, 0);
	soft_sessions_end(qp);
}

void
soft_qp_enter_error(struct soft_qp *qp)
{
	plv_store_release(&qp->base.state, PLV_QPS_ERR);
	if (qp->dct)
		return;
	/* Orders that store before the flush's look at the RQ; see soft_post_recv(). */
	plv_fence_threads();
	plv_qp_failed(&qp->base);
}

void
soft_qp_halt(struct soft_qp *qp)
{
	soft_qp_stop(qp);
	soft_count(soft_poller_of(qp), SOFT_QP_ERRORS, !qp->dct);
	soft_qp_enter_error(qp);
}
