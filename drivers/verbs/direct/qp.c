/* SPDX-License-Identifier: BSD-3-Clause */
/* QPs. */
#include <stdlib.h>

#include "../direct.h"

/* rdma-core sizes a send ring from the requests that it would write: here SENDs of one piece. */
static struct ibv_qp *
create(struct ibv_qp_init_attr_ex *attr, struct mlx5dv_qp_init_attr *extra, uint32_t blocks)
{
	const bool has_address = attr->qp_type == IBV_QPT_UD || attr->qp_type == IBV_QPT_DRIVER;

	attr->comp_mask = IBV_QP_INIT_ATTR_PD | (blocks ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0);
	attr->send_ops_flags = IBV_QP_EX_WITH_SEND;
	attr->cap.max_send_wr = (blocks + has_address) / (1 + has_address);
	attr->cap.max_send_sge = !!blocks;
	/* Otherwise short messages would arrive in their CQEs, and not in their buffers. */
	extra->comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
	extra->create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
	return CALL(mlx5dv_create_qp, attr->pd->context, attr, extra);
}

struct ibv_qp *
direct_create_dci(struct ibv_pd *pd, struct ibv_cq *cq, uint32_t blocks, void *context)
{
	struct ibv_qp_init_attr_ex attr = { .qp_context = context,
					    .send_cq = cq,
					    .recv_cq = cq,
					    .qp_type = IBV_QPT_DRIVER,
					    .pd = pd };
	struct mlx5dv_qp_init_attr extra = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
					     .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI };

	return create(&attr, &extra, blocks);
}

static struct ibv_qp *
create_in_card(struct direct_qp *qp, uint32_t blocks)
{
	const struct plv_qp_init *init = &qp->base.base.init;
	struct ibv_qp_init_attr_ex attr = {
		.qp_context = qp,
		.send_cq = DIRECT_OF(cq, init->send_cq)->ibv,
		.recv_cq = DIRECT_OF(cq, init->recv_cq)->ibv,
		.srq = init->srq ? DIRECT_OF(srq, init->srq)->ibv : NULL,
		.cap = { .max_recv_wr = init->max_recv_wr, .max_recv_sge = init->max_recv_sge },
		.qp_type = verbs_type_of(&qp->base.base),
		.pd = qp->parent,
	};
	struct mlx5dv_qp_init_attr extra = { 0 };

	if (init->type == PLV_QPT_DCI)
		return direct_create_dci(attr.pd, attr.send_cq, blocks, qp);
	if (init->type == PLV_QPT_DCT) {
		attr.pd = VERBS_OF(pd, qp->base.base.pd)->ibv;
		extra.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC;
		extra.dc_init_attr =
			(struct mlx5dv_dc_init_attr){ MLX5DV_DCTYPE_DCT, { init->dc_key } };
	}
	return create(&attr, &extra, blocks);
}

static int
find_rings(struct direct_qp *qp, uint32_t blocks)
{
	struct cx_doorbell *doorbell = &DIRECT_OF(poller, qp->base.base.poller)->doorbell;
	struct plv_device *dev = qp->base.base.pd->dev;
	struct mlx5dv_qp layout = { 0 };
	struct mlx5dv_obj object = { .qp = { qp->ibv, &layout } };
	const int err =
		verbs_check(dev, CALL(mlx5dv_init_obj, &object, MLX5DV_OBJ_QP), "describe a QP");

	if (err)
		return err;

	struct cx_queue_record *record = (struct cx_queue_record *)layout.dbrec;

	if (layout.sq.wqe_cnt < blocks || (doorbell->reg && doorbell->reg != layout.bf.reg))
		return plv_fail(ENOTSUP,
				"%s: this rdma-core lays a QP out in another way; add direct=off",
				dev->info.name);
	doorbell->reg = layout.bf.reg;
	doorbell->half = layout.bf.size;
	qp->base.sq = (struct cx_sq){ .ring = layout.sq.buf,
				      .mask = layout.sq.wqe_cnt - 1,
				      .record = (_Atomic rte_be32_t *)&record->sends,
				      .doorbell = doorbell };
	qp->base.rq = (struct cx_rq){ .ring = layout.rq.buf,
				      .mask = RTE_MAX(layout.rq.wqe_cnt, 1u) - 1,
				      .segments = layout.rq.stride / CX_SEGMENT_SIZE,
				      .record = (_Atomic rte_be32_t *)&record->receives };
	return 0;
}

static int
destroy(struct cx_qp *base)
{
	struct direct_qp *qp = DIRECT_OF(qp, base);
	const int err = qp->ibv ? verbs_check(base->base.pd->dev, CALL(ibv_destroy_qp, qp->ibv),
					      "destroy a QP")
				: 0;

	if (err)
		return err;
	if (qp->parent)
		CALL(ibv_dealloc_pd, qp->parent);
	qp->ibv = NULL;
	qp->parent = NULL;
	return 0;
}

int
direct_qp_create(struct plv_qp *base)
{
	struct verbs_device *dev = VERBS_OF(device, base->pd->dev);
	struct direct_qp *qp = DIRECT_OF(qp, base);
	struct ibv_parent_domain_init_attr joint = {
		.pd = VERBS_OF(pd, base->pd)->ibv, .td = DIRECT_OF(poller, base->poller)->domain
	};
	const int blocks = base->init.type == PLV_QPT_DCT ? 0 : cx_sq_size(base);

	if (blocks < 0)
		return blocks;
	/* rdma-core would then have the adapter expect a checksum in each WQE. */
	if (getenv("MLX5_QP_SIGNATURE") || getenv("MLX5_SRQ_SIGNATURE"))
		return plv_fail(
			ENOTSUP,
			"%s: unset MLX5_QP_SIGNATURE and MLX5_SRQ_SIGNATURE, or add direct=off",
			dev->base.info.name);
	qp->parent = ibv_alloc_parent_domain(dev->context, &joint);
	qp->ibv = qp->parent ? create_in_card(qp, (uint32_t)blocks) : NULL;

	const int err = verbs_check_made(&dev->base, qp->ibv, "make a QP of these sizes")
				?: blocks ? find_rings(qp, (uint32_t)blocks)
					  : 0;

	if (!err)
		return cx_qp_start(&qp->base, &dev->route, qp->ibv->qp_num);
	destroy(&qp->base);
	return err;
}

static int
modify(struct cx_qp *qp, const struct plv_qp_attr *attr, uint64_t mask)
{
	struct plv_qp_attr wanted = *attr;
	const bool is_dct = qp->base.init.type == PLV_QPT_DCT;

	/* Its vector names no peer, but must pass for a valid one. */
	if (is_dct || qp->base.init.type == PLV_QPT_DCI) {
		wanted.av.dgid = qp->base.pd->dev->port.gids[0];
		wanted.av.dlid = qp->base.pd->dev->port.lid;
	}

	const int err = verbs_modify_in_card(&qp->base, &wanted, mask);

	if (is_dct)
		qp->number = DIRECT_OF(qp, qp)->ibv->qp_num;
	return err;
}

static bool
has_failed(struct cx_qp *qp)
{
	return verbs_has_failed_in_card(&qp->base);
}

const struct cx_route_ops direct_route_ops = { .modify = modify,
					       .destroy = destroy,
					       .has_failed = has_failed };
