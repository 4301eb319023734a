/* SPDX-License-Identifier: BSD-3-Clause */
/* The lifetime and states of QPs and SRQs. */
#include "soft/core/dc.h"
#include "soft/core/internal.h"
#include "soft/core/requester.h"

static bool
rq_init(struct soft_rq *rq, const struct plv_pd *pd, uint32_t depth, uint32_t max_sge,
	const struct plv_allocator *allocator)
{
	TAILQ_INIT(&rq->refused);
	TAILQ_INIT(&rq->notified);
	TAILQ_INIT(&rq->overdue);
	rq->pd = pd;
	rq->depth = depth;
	rq->max_sge = max_sge;
	rq->mask = rte_align32pow2(depth ?: 1) - 1;
	rq->stride = sizeof(struct soft_rqe) + max_sge * sizeof(struct plv_sge);
	rq->ring = soft_ring_alloc_resident(allocator, rq->mask + 1, rq->stride);
	return rq->ring;
}

static bool
sq_init(struct soft_sq *sq, const struct plv_qp_init *init)
{
	size_t body =
		RTE_MAX(init->max_send_sge * sizeof(struct plv_sge), (size_t)init->max_inline);

	sq->ring.mask = rte_align32pow2(init->max_send_wr ?: 1) - 1;
	sq->ring.stride = RTE_ALIGN_CEIL(sizeof(struct soft_wqe) + body, PLV_CACHE_LINE);
	sq->ring.slots =
		soft_ring_alloc_resident(init->allocator, sq->ring.mask + 1, sq->ring.stride);
	sq->extras = soft_ring_alloc(init->allocator, sq->ring.mask + 1, sizeof(*sq->extras));
	return sq->ring.slots && sq->extras;
}

static bool
queues_init(struct soft_qp *qp)
{
	const struct plv_qp_init *init = &qp->base.init;

	if (!sq_init(&qp->sq, init))
		return false;
	if (!init->srq) {
		qp->rq = &qp->own_rq;
		return rq_init(qp->rq, qp->base.pd, init->max_recv_wr, init->max_recv_sge,
			       init->allocator);
	}
	qp->rq = &((struct soft_srq *)init->srq)->rq;
	qp->srq_rqe = malloc(qp->rq->stride);
	return qp->srq_rqe && (init->type != PLV_QPT_DCT || soft_sessions_reserve(qp));
}

static void
queues_free(struct soft_qp *qp)
{
	soft_ring_free(qp->base.init.allocator, qp->sq.ring.slots);
	soft_ring_free(qp->base.init.allocator, qp->sq.extras);
	soft_ring_free(qp->base.init.allocator, qp->own_rq.ring);
	free(qp->srq_rqe);
	soft_sessions_free(qp);
}

/*
 * Slots are taken in turn, so a number is not soon reused. The high bits tell the
 * poller, so that a kernel or a NIC can steer packets to it.
 */
static uint32_t
choose_number(struct soft_device *dev, uint32_t prefix)
{
	uint32_t slot;

	do
		slot = soft_qp_slot(dev->next_qp_slot++);
	while (slot <= PLV_GSI_QPN || dev->qps[slot]);
	return slot + prefix * SOFT_MAX_QP;
}

int
soft_qp_create(struct plv_qp *base)
{
	struct soft_qp *qp = (struct soft_qp *)base;
	struct soft_poller *poller = soft_poller_of(qp);
	struct soft_device *dev = poller->dev;

	if (soft_cq_check(base->init.send_cq) || soft_cq_check(base->init.recv_cq))
		return -EOVERFLOW;
	base->num = base->num ?: choose_number(dev, poller->qpn_prefix);

	uint32_t slot = soft_qp_slot(base->num);

	if (dev->qps[slot])
		return plv_fail(EEXIST, "QP number %u clashes with QP %u", base->num,
				dev->qps[slot]->base.num);
	if (!queues_init(qp)) {
		queues_free(qp);
		return plv_fail(ENOMEM, "no memory for the QP's queues");
	}
	qp->dev = dev;
	qp->completes_as = (base->owner ?: base)->num;
	qp->serial = ++dev->last_qp_serial;
	qp->runs_engine = plv_cq_runs_engine(base->init.send_cq);
	TAILQ_INIT(&qp->sessions);
	soft_qp_next_generation(qp);
	base->post_send = soft_post_send;
	if (PLV_FAST_PATHS && qp->runs_engine && plv_qp_is_connected(base))
		base->post_send = dev->transport->post_send ?: soft_post_send;
	if (PLV_FAST_PATHS && qp->runs_engine && base->init.type == PLV_QPT_DCI)
		base->post_send = dev->transport->dci_post_send ?: soft_post_send;
	qp->sq.forced_flags = base->init.flags & PLV_QP_F_SIGNAL_ALL ? PLV_SEND_SIGNALED : 0;
	base->post_recv = soft_post_recv;
	LIST_INSERT_HEAD(&poller->qps, qp, link);
	dev->qps[slot] = qp;
	plv_store(&dev->qp_owners[slot], base->poller->index + 1);
	return 0;
}

/* Stop the QP for a control operation. One that cannot be finished leaves it in ERR. */
static int
quiesce(struct soft_qp *qp)
{
	const struct soft_transport *transport = qp->dev->transport;

	if (transport->qp_collect)
		transport->qp_collect(qp);
	soft_qp_stop(qp);

	int err = transport->qp_quiesce ? transport->qp_quiesce(qp) : 0;

	if (err)
		soft_qp_fatal(qp, SOFT_PEER_STUCK);
	return err;
}

static void
reset(struct soft_qp *qp)
{
	struct soft_sq *sq = &qp->sq;

	if (qp->dev->transport->qp_release)
		qp->dev->transport->qp_release(qp);
	soft_forget_doorbells(qp);
	soft_orphan_completions(qp);
	/* An SRQ also gets back the place of a receive that the QP was using. */
	qp->rq->freed += qp->in.rqe != NULL;
	qp->own_rq.freed = qp->own_rq.taken = plv_load(&qp->own_rq.posted);
	sq->freed = sq->done = sq->next = sq->started = sq->reported = plv_load(&sq->posted);
	sq->fetching = 0;
	sq->held = false;
	qp->in = (struct soft_inbound){ 0 };
	qp->established = false;
	qp->throttle = (struct soft_throttle){ 0 };
	memset(&qp->posted_target, 0, sizeof(qp->posted_target));
}

int
soft_qp_modify(struct plv_qp *base, const struct plv_qp_attr *attr, uint64_t mask)
{
	struct soft_qp *qp = (struct soft_qp *)base;
	const struct soft_transport *transport = qp->dev->transport;

	qp->last_mask = mask;
	if (attr->state != PLV_QPS_RESET && attr->state != PLV_QPS_ERR)
		return transport->qp_prepare ? transport->qp_prepare(qp, attr, mask) : 0;

	int err = quiesce(qp);

	if (err)
		return err;
	if (attr->state == PLV_QPS_RESET) {
		reset(qp);
	} else if (plv_load(&base->state) != PLV_QPS_ERR) {
		soft_qp_enter_error(qp);
		soft_qp_flush(qp);
	}
	return 0;
}

void
soft_qp_modified(struct plv_qp *base)
{
	struct soft_qp *qp = (struct soft_qp *)base;
	uint32_t state = base->attr.state;

	if (state == PLV_QPS_RESET || state == PLV_QPS_ERR)
		return;
	soft_qp_review_admission(qp);
	qp->dev->transport->qp_changed(qp, qp->last_mask);
	qp->draining = state == PLV_QPS_SQD && (qp->draining || base->attr.sqd_notify);
	if (qp->draining)
		soft_sq_check_drained(qp);
	if (state == PLV_QPS_RTS && qp->sq.next != plv_load(&qp->sq.posted))
		soft_qp_schedule(qp);
}

void
soft_qp_observe(struct plv_qp *base, struct plv_qp_attr *attr)
{
	const struct soft_qp *qp = (struct soft_qp *)base;

	qp->dev->transport->qp_psns(qp, &attr->next_rq_psn, &attr->next_sq_psn);
	attr->next_rq_psn &= PLV_PSN_MASK;
	attr->next_sq_psn &= PLV_PSN_MASK;
	attr->sq_draining = attr->state == PLV_QPS_SQD && qp->sq.done != qp->sq.started;
}

int
soft_qp_destroy(struct plv_qp *base)
{
	struct soft_qp *qp = (struct soft_qp *)base;
	uint32_t slot = soft_qp_slot(base->num);
	int err = quiesce(qp);

	if (err)
		return err;
	reset(qp);
	plv_store(&qp->dev->qp_owners[slot], 0);
	qp->dev->qps[slot] = NULL;
	LIST_REMOVE(qp, link);
	queues_free(qp);
	return 0;
}

void
soft_qp_on_rq_empty(struct plv_qp *qp, void (*refill)(void *qp_context))
{
	((struct soft_qp *)qp)->refill = refill;
}

int
soft_srq_create(struct plv_srq *srq)
{
	srq->post = soft_post_srq;
	if (!rq_init(&((struct soft_srq *)srq)->rq, srq->pd, srq->attr.max_wr, srq->attr.max_sge,
		     srq->attr.allocator))
		return plv_fail(ENOMEM, "no memory for the SRQ");
	return 0;
}

void
soft_srq_destroy(struct plv_srq *srq)
{
	soft_ring_free(srq->attr.allocator, ((struct soft_srq *)srq)->rq.ring);
}

/* A QP works on a copy of the receive that it has taken, so only the others move. */
int
soft_srq_resize(struct plv_srq *srq, uint32_t max_wr)
{
	struct soft_rq *rq = &((struct soft_srq *)srq)->rq;
	const uint32_t posted = plv_load(&rq->posted), mask = rte_align32pow2(max_wr) - 1;

	if (posted - rq->freed > max_wr)
		return plv_fail(EINVAL, "the SRQ has %u receives, more than a max_wr of %u",
				posted - rq->freed, max_wr);
	if (rq->limit > max_wr)
		return plv_fail(EINVAL, "the SRQ is armed with a limit of %u, above a max_wr of %u",
				rq->limit, max_wr);

	uint8_t *ring = soft_ring_alloc_resident(srq->attr.allocator, mask + 1ul, rq->stride);

	if (!ring)
		return plv_fail(ENOMEM, "no memory for an SRQ of %u receives", max_wr);
	for (uint32_t i = rq->taken; i != posted; i++)
		memcpy(ring + (size_t)(i & mask) * rq->stride, soft_rqe_at(rq, i), rq->stride);
	soft_ring_free(srq->attr.allocator, rq->ring);
	rq->ring = ring;
	rq->mask = mask;
	rq->depth = max_wr;
	return 0;
}

int
soft_srq_arm(struct plv_srq *srq, uint32_t limit)
{
	((struct soft_srq *)srq)->rq.limit = limit;
	return 0;
}
