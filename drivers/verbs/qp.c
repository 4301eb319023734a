/* SPDX-License-Identifier: BSD-3-Clause */
/* The lifetime and states of QPs. */
#include "queues.h"

static int
create_in_card(struct verbs_qp *qp)
{
	const struct plv_qp_init *init = &qp->base.init;
	struct ibv_qp_init_attr attr = {
		.qp_context = qp,
		.send_cq = qp->sq.cq->ibv,
		.recv_cq = qp->rq.cq->ibv,
		.srq = init->srq ? VERBS_OF(srq, init->srq)->ibv : NULL,
		.cap = { init->max_send_wr, init->max_recv_wr, init->max_send_sge,
			 init->max_recv_sge, init->max_inline },
		.qp_type = verbs_type_of(&qp->base),
	};

	qp->ibv = CALL(ibv_create_qp, VERBS_OF(pd, qp->base.pd)->ibv, &attr);
	return verbs_check_made(qp->base.pd->dev, qp->ibv, "make a QP of these sizes");
}

int
verbs_qp_create(struct plv_qp *base)
{
	struct verbs_qp *qp = VERBS_OF(qp, base);
	const int err = verbs_rings_create(qp) ?: create_in_card(qp);

	if (err) {
		verbs_rings_destroy(qp);
		return err;
	}
	base->num = qp->ibv->qp_num;
	qp->sq.cq->senders++;
	verbs_choose_posts(qp);
	LIST_INSERT_HEAD(&VERBS_OF(poller, base->poller)->qps[base->num % VERBS_QP_BUCKETS], qp,
			 link);
	return 0;
}

static void
empty_cqs(struct verbs_qp *qp)
{
	verbs_fill_backlog(qp->sq.cq, UINT32_MAX);
	verbs_fill_backlog(qp->rq.cq, UINT32_MAX);
}

/* Some providers remove a QP's completions unseen, and with them go the slots of its SRQ. */
static void
save_shared_slots(struct verbs_qp *qp)
{
	if (!qp->base.init.srq || plv_load(&qp->base.state) == PLV_QPS_RESET)
		return;
	verbs_qp_fail(qp, PLV_WC_WR_FLUSH_ERR);
	empty_cqs(qp);
}

/* Other providers leave them, so all that names a slot leaves the card before the slots go. */
static void
discard_requests(struct verbs_qp *qp)
{
	/* No completion can now make it fail, which would call the card. */
	plv_store(&qp->failed_at, plv_now_ns());
	empty_cqs(qp);
	verbs_rings_reset(qp);
	plv_store(&qp->base.state, PLV_QPS_RESET);
	plv_orphan_completions(&qp->base);
	if (qp->base.init.srq)
		plv_cq_sweep(qp->base.init.recv_cq);
}

int
verbs_qp_destroy(struct plv_qp *base)
{
	struct verbs_qp *qp = VERBS_OF(qp, base);

	verbs_meeting_end(qp);
	save_shared_slots(qp);

	const int err = verbs_check(base->pd->dev, CALL(ibv_destroy_qp, qp->ibv), "destroy a QP");

	if (err)
		return err;
	discard_requests(qp);
	qp->sq.cq->senders--;
	LIST_REMOVE(qp, link);
	verbs_rings_destroy(qp);
	return 0;
}

/* Beyond INIT it is the kernel's CM that moves an iWARP QP, with the connection. */
static int
modify_iwarp(struct verbs_qp *qp, const struct plv_qp_attr *attr, uint64_t mask)
{
	const uint32_t from = plv_load(&qp->base.state);

	if (attr->state == PLV_QPS_RESET && from != PLV_QPS_RESET)
		return plv_fail(ENOTSUP, "an iWARP QP serves one connection: make another");
	if (attr->state == PLV_QPS_INIT)
		return verbs_modify_in_card(&qp->base, attr, mask);
	/* A QP that our CM connects has no number for its peer. */
	if (attr->state == PLV_QPS_RTR && attr->dest_qpn && !attr->av.tcp_port)
		return plv_fail(
			ENOTSUP,
			"%s reaches only a verbs device by its record: connect to any other "
			"iWARP peer with the CM",
			qp->base.pd->dev->info.name);
	return attr->state == PLV_QPS_RTS && from == PLV_QPS_RTR && attr->av.tcp_port
		       ? verbs_meeting_start(qp, attr)
		       : 0;
}

int
verbs_qp_modify(struct plv_qp *base, const struct plv_qp_attr *attr, uint64_t mask)
{
	struct verbs_qp *qp = VERBS_OF(qp, base);

	if (attr->state == PLV_QPS_ERR) {
		verbs_qp_fail(qp, PLV_WC_WR_FLUSH_ERR);
		verbs_meeting_end(qp);
		return 0;
	}
	if (verbs_is_iwarp(base->pd->dev))
		return modify_iwarp(qp, attr, mask);
	if (attr->state == PLV_QPS_RESET)
		save_shared_slots(qp);

	const int err = verbs_modify_in_card(&qp->base, attr, mask);

	if (!err && attr->state == PLV_QPS_RESET)
		discard_requests(qp);
	return err;
}

void
verbs_qp_modified(struct plv_qp *base)
{
	struct verbs_qp *qp = VERBS_OF(qp, base);

	if (plv_load(&qp->failed_at))
		plv_store_release(&base->state, PLV_QPS_ERR);
	else if (plv_load(&base->state) == PLV_QPS_RTS && !qp->meeting && !plv_load(&qp->is_open))
		verbs_open_sends(qp);
}
