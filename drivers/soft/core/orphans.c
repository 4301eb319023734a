/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Completions whose QP has been reset or destroyed. Looking for them then would take time in
 * proportion to all that wait, so they stay until a poll comes to them. The usual poll has no time
 * to ask, so its entry point is replaced for as long as it could meet one.
 *
 * A completion carries its QP's generation, which a reset ends. Those of a DCT are delivered all
 * the same: its initiators cannot be told to finish first, and have seen them succeed.
 */
#include "soft/core/internal.h"

#define OUTLIVES_QP 1u

void
soft_qp_next_generation(struct soft_qp *qp)
{
	if (qp->base.owner)
		qp->generation = ((struct soft_qp *)qp->base.owner)->generation;
	else
		qp->generation = ++soft_poller_of(qp)->last_generation << 1 |
				 (qp->base.init.type == PLV_QPT_DCT ? OUTLIVES_QP : 0);
}

/* NULL if that generation has ended. */
static struct soft_qp *
qp_of(const struct soft_cq *cq, const struct soft_cqe *cqe)
{
	struct soft_qp *qp = soft_qp_find((struct soft_poller *)cq->base.poller, cqe->qp_num);

	return qp && qp->generation == cqe->generation ? qp : NULL;
}

static bool
is_orphan(const struct soft_cq *cq, const struct soft_cqe *cqe)
{
	return !(cqe->generation & OUTLIVES_QP) && !qp_of(cq, cqe);
}

static const struct soft_cqe *
oldest(const struct soft_cq *cq)
{
	return soft_cqe_at(cq, plv_load(&cq->consumed));
}

static void
consume_oldest(struct soft_cq *cq)
{
	const struct soft_cqe *cqe = oldest(cq);
	struct soft_qp *qp = qp_of(cq, cqe);

	if (qp) {
		*cqe->freed += cqe->frees;
		qp->unpolled_receives -= cq->counted && cqe->opcode & PLV_WC_RECV;
	} else {
		cq->base.leftover_cqes -= cqe->generation & OUTLIVES_QP;
	}
	cq->counted -= !!cq->counted;
	cq->unchecked--;
	plv_store_release(&cq->consumed, plv_load(&cq->consumed) + 1);
}

void
soft_cq_skip_orphans(struct soft_cq *cq)
{
	while (cq->unchecked && is_orphan(cq, oldest(cq)))
		consume_oldest(cq);
}

static int
poll_among_orphans(struct plv_cq *base, struct plv_wc *wcs, unsigned int count)
{
	struct soft_cq *cq = (struct soft_cq *)base;
	unsigned int taken = 0;

	plv_cq_exclude_engine(base);
	if (plv_cq_runs_engine(base) && ++cq->polls % SOFT_POLLS_PER_PROGRESS == 0)
		base->poller->dev->ops->progress(base->poller);
	for (soft_cq_skip_orphans(cq); cq->unchecked && taken < count; soft_cq_skip_orphans(cq)) {
		soft_cqe_to_wc(oldest(cq), &wcs[taken]);
		if (cq->stamps)
			soft_stamp_to_wc(cq, plv_load(&cq->consumed), &wcs[taken]);
		taken++;
		consume_oldest(cq);
	}
	if (!cq->unchecked)
		*plv_cq_inner_entry(base) = base->driver_poll;
	plv_cq_admit_engine(base);
	if (taken == count)
		return (int)taken;

	const int more = base->driver_poll(base, wcs + taken, count - taken);

	return more < 0 && !taken ? more : (int)taken + RTE_MAX(more, 0);
}

void
soft_cq_sweep(struct soft_cq *cq)
{
	const uint32_t first = plv_load(&cq->consumed), counted = cq->counted;
	uint32_t removed = 0;

	if (!cq->unchecked)
		return;
	for (uint32_t i = cq->unchecked; i--;) {
		const struct soft_cqe *cqe = soft_cqe_at(cq, first + i);

		if (is_orphan(cq, cqe)) {
			removed++;
			cq->counted -= i < counted;
		} else {
			*soft_cqe_at(cq, first + i + removed) = *cqe;
			if (cq->stamps)
				cq->stamps[(first + i + removed) & cq->mask] =
					cq->stamps[(first + i) & cq->mask];
		}
	}
	cq->unchecked -= removed;
	plv_store(&cq->consumed, first + removed);
}

static void
mark_unchecked(struct plv_cq *base)
{
	struct soft_cq *cq = (struct soft_cq *)base;

	cq->unchecked = soft_cq_waiting(cq);
	if (cq->unchecked)
		*plv_cq_inner_entry(base) = poll_among_orphans;
}

/* Each completion is counted once, however many QPs leave while it waits. */
static void
count_unpolled(struct soft_cq *cq)
{
	for (; cq->counted < cq->unchecked; cq->counted++) {
		const struct soft_cqe *cqe = soft_cqe_at(cq, plv_load(&cq->consumed) + cq->counted);
		struct soft_qp *qp = qp_of(cq, cqe);

		if (qp && cqe->opcode & PLV_WC_RECV)
			qp->unpolled_receives++;
	}
}

void
soft_orphan_completions(struct soft_qp *qp)
{
	struct plv_cq *recv_cq = qp->base.init.recv_cq;

	mark_unchecked(qp->base.init.send_cq);
	mark_unchecked(recv_cq);
	if (qp->srq_rqe) {
		count_unpolled((struct soft_cq *)recv_cq);
		qp->rq->freed += qp->unpolled_receives + qp->lost_receives;
	}
	if (qp->generation & OUTLIVES_QP)
		recv_cq->leftover_cqes += qp->unpolled_receives;
	qp->unpolled_receives = qp->lost_receives = 0;
	soft_qp_next_generation(qp);
}
