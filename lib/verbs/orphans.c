/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Completions whose QP has been reset or destroyed. Removing each QP's at once would take
 * quadratic time in a shutdown, so they all go in one sweep, before anything can see them.
 * A poll has no time to ask, so its entry point is replaced until then.
 */
#include "verbs/internal.h"

static int
sweep_and_poll(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count)
{
	plv_cq_exclude_engine(cq);
	plv_cq_sweep(cq);
	plv_cq_admit_engine(cq);
	*plv_cq_inner_entry(cq) = cq->driver_poll;
	return cq->driver_poll(cq, wcs, count);
}

void
plv_orphan_completions(const struct plv_qp *qp)
{
	struct plv_cq *cqs[] = { qp->init.send_cq, qp->init.recv_cq };

	for (size_t i = 0; i < RTE_DIM(cqs); i++) {
		cqs[i]->has_orphans = true;
		*plv_cq_inner_entry(cqs[i]) = sweep_and_poll;
	}
}

void
plv_cq_sweep(struct plv_cq *cq)
{
	if (cq->has_orphans)
		cq->poller->dev->ops->cq_sweep(cq);
	cq->has_orphans = false;
}

bool
plv_is_orphan(const struct plv_cq *cq, const struct plv_qp *qp)
{
	return !qp || (qp->init.send_cq != cq && qp->init.recv_cq != cq) ||
	       plv_load(&qp->state) == PLV_QPS_RESET;
}
