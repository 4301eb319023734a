/* SPDX-License-Identifier: BSD-3-Clause */
/* The sizes, lifetime and failure of QPs, as far as both routes agree. */
#include "base/cancel.h"
#include "mlx5/queues/queues.h"
#include "verbs/check.h"

#define UMR_SIZE                                                                                   \
	(sizeof(struct cx_control) + sizeof(struct cx_umr) + CX_MKC_SIZE + CX_INLINE_TABLE_SIZE)
/* What is left for data in a DCI's WRITE. */
#define MOST_DATA                                                                                  \
	(CX_MAX_WQE_SIZE - sizeof(struct cx_control) - sizeof(struct cx_av) -                      \
	 sizeof(struct cx_remote))
#define USUAL_BLOCKS 4 /* up to 172 bytes inline, on every type of QP */

void
cx_limit_device(struct plv_device *dev)
{
	struct plv_device_info *info = &dev->info;

	dev->qp_counts = PLV_COUNTS_TRAFFIC;
	info->capabilities |= PLV_CAP_OFFLOAD | PLV_CAP_EXACT_STATUS | PLV_CAP_QP_REUSE;
	info->max_message_size = RTE_MIN(info->max_message_size, CX_LONGEST_POINTER / 2);
	info->max_send_wr = RTE_MIN(info->max_send_wr, CX_MAX_RING_DEPTH) / USUAL_BLOCKS;
	/* An SRQ needs a spare WQE, and in each a segment for its link. */
	info->max_recv_wr = RTE_MIN(info->max_recv_wr, CX_MAX_RING_DEPTH) - 1;
	info->max_recv_sge = RTE_MIN(info->max_recv_sge, CX_MAX_WQE_SIZE / CX_SEGMENT_SIZE - 1);
	info->max_send_sge = info->max_read_sge = MOST_DATA / CX_SEGMENT_SIZE;
	info->max_inline = MOST_DATA - sizeof(rte_be32_t);
}

void
cx_add_counters(const struct cx_route *route, struct plv_counters *counters)
{
	plv_counters_add(counters, "qp_errors", plv_load(&route->qp_errors));
	plv_counters_add(counters, "error_completions", plv_load(&route->error_completions));
	plv_counters_add(counters, "bad_completions", plv_load(&route->bad_completions));
}

int
cx_sq_size(const struct plv_qp *qp)
{
	const struct plv_qp_init *init = &qp->init;
	const size_t head = sizeof(struct cx_control) +
			    (plv_qp_is_connected(qp) ? 0 : sizeof(struct cx_av)) +
			    (plv_qp_is_datagram(qp) ? 0 : sizeof(struct cx_remote));
	const size_t atomic = qp->opcodes & PLV_OPS_ATOMIC
				      ? sizeof(struct cx_operands) + sizeof(struct cx_pointer)
				      : 0;
	const size_t data = RTE_MAX(init->max_send_sge * sizeof(struct cx_pointer),
				    init->max_inline + sizeof(rte_be32_t));
	const size_t longest =
		RTE_MAX(head + RTE_MAX(data, atomic), qp->opcodes & PLV_OPS_LOCAL ? UMR_SIZE : 0);
	const uint32_t blocks = (longest + CX_BLOCK_SIZE - 1) / CX_BLOCK_SIZE;
	const uint32_t most = qp->pd->dev->info.max_send_wr * USUAL_BLOCKS / RTE_MAX(blocks, 1u);

	if (init->max_send_wr > most)
		return plv_fail(EINVAL,
				"max_send_wr is %u, but %s has room for %u requests with that "
				"max_inline and max_send_sge",
				init->max_send_wr, qp->pd->dev->info.name, most);
	return (int)rte_align32pow2(init->max_send_wr * blocks);
}

static void
join_cqs(struct cx_qp *qp)
{
	const struct plv_qp_init *init = &qp->base.init;

	if (init->type != PLV_QPT_GSI)
		qp->base.num = qp->number;
	cx_cq_add(CX_OF(cq, init->send_cq), &qp->members[0], qp);
	if (init->recv_cq != init->send_cq)
		cx_cq_add(CX_OF(cq, init->recv_cq), &qp->members[1], qp);
}

static void
leave_cqs(struct cx_qp *qp)
{
	cx_cq_remove(CX_OF(cq, qp->base.init.send_cq), &qp->members[0]);
	cx_cq_remove(CX_OF(cq, qp->base.init.recv_cq), &qp->members[1]);
}

static bool
is_dct(const struct cx_qp *qp)
{
	return qp->base.init.type == PLV_QPT_DCT;
}

static int
refuse_send(struct plv_qp *base, const struct plv_send_wr *wrs __rte_unused,
	    unsigned int count __rte_unused)
{
	return plv_fail(ENOTCONN, "QP %u is a DCT, which only responds: post to a DCI", base->num);
}

int
cx_qp_start(struct cx_qp *qp, struct cx_route *route, uint32_t number)
{
	qp->route = route;
	qp->number = number;
	qp->base.post_send = is_dct(qp) ? refuse_send : cx_post_send;
	qp->base.post_recv = cx_post_recv;
	if (is_dct(qp))
		return 0;
	qp->sq.slots = calloc(qp->sq.mask + 1, sizeof(*qp->sq.slots));
	qp->rq.wr_ids = calloc(qp->rq.mask + 1, sizeof(*qp->rq.wr_ids));
	if (!qp->sq.slots || !qp->rq.wr_ids) {
		route->ops->destroy(qp);
		free(qp->sq.slots);
		free(qp->rq.wr_ids);
		return plv_fail(ENOMEM, "out of memory");
	}
	cx_sq_reset(qp);
	join_cqs(qp);
	return 0;
}

/* After a send error the adapter takes a UC or UD QP only to SQE, so it is always told. */
void
cx_qp_fail(struct cx_qp *qp)
{
	NO_CANCEL;

	if (!atomic_exchange(&qp->has_failed, true)) {
		if (!is_dct(qp))
			qp->route->ops->modify(qp, &(struct plv_qp_attr){ .state = PLV_QPS_ERR },
					       PLV_QP_STATE);
		qp->route->qp_errors++;
	} else if (plv_load(&qp->base.state) == PLV_QPS_ERR) {
		return;
	}
	plv_store_release(&qp->base.state, PLV_QPS_ERR);
	plv_qp_failed(&qp->base);
}

/* The state may have been overwritten by a change that was under way. */
void
cx_qp_modified(struct plv_qp *base)
{
	if (plv_load(&CX_OF(qp, base)->has_failed))
		plv_store_release(&base->state, PLV_QPS_ERR);
}

void
cx_qp_refresh(struct plv_qp *base)
{
	NO_CANCEL;
	struct cx_qp *qp = CX_OF(qp, base);

	cx_qp_modified(base);
	if (!is_dct(qp) && !plv_load(&qp->has_failed) && plv_load(&base->state) != PLV_QPS_RESET &&
	    qp->route->ops->has_failed(qp))
		cx_qp_fail(qp);
}

/* The adapter has no ERR for a DCT, but only its end. */
static int
retire_dct(struct cx_qp *dct)
{
	const int err = dct->route->ops->destroy(dct);

	if (!err && dct->members[0].qp) {
		cx_cq_keep(CX_OF(cq, dct->base.init.recv_cq), dct);
		leave_cqs(dct);
	}
	return err;
}

static int
fail_on_request(struct cx_qp *qp)
{
	if (is_dct(qp) && !plv_load(&qp->has_failed)) {
		const int err = retire_dct(qp);

		if (err)
			return err;
		plv_raise_event(qp->base.pd->dev, PLV_EVENT_QP_LAST_WQE_REACHED, qp, 0);
	}
	cx_qp_fail(qp);
	return 0;
}

/* A receive of an SRQ that the QP has begun to fill comes back only by a flush. */
static void
flush_shared_receive(struct cx_qp *qp)
{
	if (qp->base.init.srq && plv_load(&qp->base.state) > PLV_QPS_INIT)
		cx_qp_fail(qp);
}

/* The adapter writes no more completions for it. Those of an SRQ give their places back now. */
static void
disown_completions(struct cx_qp *qp)
{
	plv_store(&qp->base.state, PLV_QPS_RESET);
	plv_orphan_completions(&qp->base);
	if (qp->base.init.srq)
		plv_cq_sweep(qp->base.init.recv_cq);
}

static int
reset(struct cx_qp *qp, const struct plv_qp_attr *attr, uint64_t mask)
{
	flush_shared_receive(qp);

	const int err = qp->route->ops->modify(qp, attr, mask);

	if (err)
		return err;
	disown_completions(qp);
	cx_sq_reset(qp);
	qp->rq.pi = qp->rq.ci = 0;
	plv_store(qp->sq.record, 0);
	plv_store(qp->rq.record, 0);
	plv_store(&qp->has_failed, false);
	return 0;
}

int
cx_qp_modify(struct plv_qp *base, const struct plv_qp_attr *attr, uint64_t mask)
{
	struct cx_qp *qp = CX_OF(qp, base);

	if (attr->state == PLV_QPS_ERR)
		return fail_on_request(qp);
	if (attr->state == PLV_QPS_RESET)
		return reset(qp, attr, mask);

	const int err = qp->route->ops->modify(qp, attr, mask);

	if (!err && is_dct(qp) && attr->state == PLV_QPS_RTR)
		join_cqs(qp);
	return err;
}

int
cx_qp_destroy(struct plv_qp *base)
{
	struct cx_qp *qp = CX_OF(qp, base);

	if (is_dct(qp))
		return retire_dct(qp);
	flush_shared_receive(qp);

	const int err = qp->route->ops->destroy(qp);

	if (err)
		return err;
	disown_completions(qp);
	leave_cqs(qp);
	free(qp->sq.slots);
	free(qp->rq.wr_ids);
	return 0;
}
