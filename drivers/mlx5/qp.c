/* SPDX-License-Identifier: BSD-3-Clause */
/* Creating and destroying QPs and DCTs. */
#include "base/await.h"
#include "mlx5/hca.h"

void
hca_describe_qp(const struct hca_qp *qp, uint8_t *context)
{
	static const uint8_t types[] = {
		[PLV_QPT_RC] = CX_QP_RC,   [PLV_QPT_UC] = CX_QP_UC,   [PLV_QPT_UD] = CX_QP_UD,
		[PLV_QPT_GSI] = CX_QP_GSI, [PLV_QPT_DCI] = CX_QP_DCI,
	};
	const struct plv_qp *base = &qp->base.base;

	cx_set(context, CX_QPC_TYPE, types[base->init.type]);
	cx_set(context, CX_QPC_MIGRATION, CX_MIGRATED);
	cx_set(context, CX_QPC_PD, HCA_OF(pd, base->pd)->number);
	cx_set(context, CX_QPC_SEND_CQ, CX_OF(cq, base->init.send_cq)->number);
	cx_set(context, CX_QPC_RECEIVE_CQ, CX_OF(cq, base->init.recv_cq)->number);
	cx_set64(context, CX_QPC_RECORD, qp->ring.record.iova);
}

/* The buffer has the RQ and then the SQ, which must start at a whole block. */
static int
place_rings(struct hca *hca, struct hca_qp *qp)
{
	const struct plv_qp_init *init = &qp->base.base.init;
	const uint32_t segments = rte_align32pow2(init->max_recv_sge);
	const uint32_t receives = segments ? RTE_MAX(rte_align32pow2(init->max_recv_wr),
						     CX_BLOCK_SIZE / CX_SEGMENT_SIZE)
					   : 1;
	const size_t rq_bytes = (size_t)receives * segments * CX_SEGMENT_SIZE;
	const int blocks = cx_sq_size(&qp->base.base);
	const int err = blocks < 0 ? blocks
				   : hca_ring_alloc(hca, rq_bytes + (size_t)blocks * CX_BLOCK_SIZE,
						    &qp->ring);

	if (err)
		return err;

	struct cx_queue_record *record = qp->ring.record.addr;

	qp->base.rq = (struct cx_rq){ .ring = qp->ring.entries.addr,
				      .mask = receives - 1,
				      .segments = segments,
				      .record = (_Atomic rte_be32_t *)&record->receives };
	qp->base.sq = (struct cx_sq){ .ring = RTE_PTR_ADD(qp->ring.entries.addr, rq_bytes),
				      .mask = (uint32_t)blocks - 1,
				      .record = (_Atomic rte_be32_t *)&record->sends,
				      .doorbell = &HCA_OF(poller, qp->base.base.poller)->doorbell };
	return 0;
}

static int
create_in_adapter(struct hca *hca, struct hca_qp *qp)
{
	const struct plv_qp *base = &qp->base.base;
	const struct cx_rq *rq = &qp->base.rq;
	HCA_INPUT(in, CX_LONG_SIZE, CREATE_QP);
	uint8_t *context = cx_at(in, CX_QP_DATA);

	hca_describe_qp(qp, context);
	cx_set(context, CX_QPC_UAR, HCA_OF(poller, base->poller)->uar);
	cx_set(context, CX_QPC_LOG_SQ_DEPTH, rte_log2_u32(qp->base.sq.mask + 1));
	/* Such a card may have no other clock, and a QP needs one even if nobody reads it. */
	cx_set(context, CX_QPC_CLOCK, hca->has_real_clock);
	cx_set(context, CX_QPC_FAST_REGISTRATION, plv_qp_is_reliable(base));
	cx_set(context, CX_QPC_RQ_TYPE,
	       base->init.srq ? CX_RQ_SHARED
	       : rq->segments ? CX_RQ_OWN
			      : CX_RQ_NONE);
	cx_set(context, CX_QPC_SRQ, base->init.srq ? HCA_OF(srq, base->init.srq)->name.number : 0);
	cx_set(context, CX_QPC_LOG_RQ_DEPTH, rte_log2_u32(rq->mask + 1));
	cx_set(context, CX_QPC_LOG_RQ_SEGMENTS, rte_log2_u32(rq->segments));
	return hca_ring_create(hca, &qp->ring, in, CX_QP_DATA + CX_QPC_LOG_PAGE, &qp->name.number);
}

int
hca_qp_create(struct plv_qp *base)
{
	struct hca *hca = hca_of(base->pd->dev);
	struct hca_qp *qp = HCA_OF(qp, base);

	if (base->init.type == PLV_QPT_DCT)
		return cx_qp_start(&qp->base, &hca->route, 0);

	int err = place_rings(hca, qp) ?: create_in_adapter(hca, qp);

	if (err)
		return err;
	qp->exists = true;
	err = hca_name_add(hca, &hca->qps, &qp->name, qp);
	if (err)
		hca_qp_destroy(&qp->base);
	return err ?: cx_qp_start(&qp->base, &hca->route, qp->name.number);
}

int
hca_dct_create(struct hca_qp *dct, const struct plv_qp_attr *attr)
{
	const struct plv_qp *base = &dct->base.base;
	const bool takes_atomics = attr->access & PLV_ACCESS_REMOTE_ATOMIC;
	HCA_INPUT(in, CX_DCT_COMMAND_SIZE, CREATE_DCT);
	uint8_t *context = cx_at(in, CX_DATA);

	cx_set(context, CX_DCTC_PD, HCA_OF(pd, base->pd)->number);
	cx_set(context, CX_DCTC_CQ, CX_OF(cq, base->init.recv_cq)->number);
	cx_set(context, CX_DCTC_SRQ, HCA_OF(srq, base->init.srq)->name.number);
	cx_set64(context, CX_DCTC_KEY, base->init.dc_key);
	cx_set(context, CX_DCTC_REMOTE_READ, !!(attr->access & PLV_ACCESS_REMOTE_READ));
	cx_set(context, CX_DCTC_REMOTE_WRITE, !!(attr->access & PLV_ACCESS_REMOTE_WRITE));
	cx_set(context, CX_DCTC_ATOMIC, takes_atomics);
	cx_set(context, CX_DCTC_ATOMIC_MODE, takes_atomics ? CX_STANDARD_ATOMICS : 0);
	cx_set(context, CX_DCTC_RNR_TIMER, attr->min_rnr_timer);
	cx_set(context, CX_DCTC_MTU, cx_mtu_code(attr->path_mtu));
	cx_set(context, CX_DCTC_PORT, 1);
	cx_set(context, CX_DCTC_PKEY_INDEX, attr->pkey_index);
	cx_set(context, CX_DCTC_TRAFFIC_CLASS, attr->av.traffic_class);
	cx_set(context, CX_DCTC_FLOW_LABEL, attr->av.flow_label);
	cx_set(context, CX_DCTC_HOP_LIMIT, attr->av.hop_limit);
	cx_set(context, CX_DCTC_PRIORITY, attr->av.sl);

	const int err = hca_command(hca_of(base->pd->dev), in, sizeof(in), &dct->base.number);

	dct->exists = !err;
	return err;
}

/* A query that fails ends the wait, and the next command then says why. */
static bool
is_drained(const void *context)
{
	const struct cx_qp *dct = context;
	HCA_INPUT(in, CX_SHORT_SIZE, QUERY_DCT);
	uint8_t out[CX_DCT_COMMAND_SIZE];

	cx_set(in, CX_NUMBER, dct->number);
	return hca_execute(hca_of(dct->base.pd->dev), in, sizeof(in), out, sizeof(out)) != 0 ||
	       cx_get(out, CX_DATA + CX_DCTC_STATE) == CX_DCT_DRAINED;
}

static int
destroy_dct(struct hca *hca, const struct cx_qp *dct)
{
	const int err = hca_command_on(hca, CX_CMD_DRAIN_DCT, dct->number, NULL);

	if (!err && !plv_await(hca->timeout_ms, is_drained, dct))
		return plv_fail(EBUSY, "DCT %u of %s is still draining: call again", dct->number,
				hca->base.info.name);
	return hca_released(err ?: hca_command_on(hca, CX_CMD_DESTROY_DCT, dct->number, NULL));
}

/* An event would have the adapter asked about the QP, so its name goes first. */
static int
destroy_qp(struct hca *hca, struct hca_qp *qp)
{
	hca_name_remove(hca, &hca->qps, &qp->name);

	const int err = hca_ring_destroy(hca, &qp->ring, CX_CMD_DESTROY_QP, qp->name.number);

	if (err)
		hca_name_add(hca, &hca->qps, &qp->name, qp);
	return err;
}

int
hca_qp_destroy(struct cx_qp *base)
{
	struct hca *hca = hca_of(base->base.pd->dev);
	struct hca_qp *qp = HCA_OF(qp, base);

	if (!qp->exists)
		return 0;

	const int err =
		base->base.init.type == PLV_QPT_DCT ? destroy_dct(hca, base) : destroy_qp(hca, qp);

	qp->exists = err != 0;
	return err;
}
