/* SPDX-License-Identifier: BSD-3-Clause */
/* Recognising a ConnectX, and what the direct data path can do on it. */
#include "../direct.h"
#include "mlx5/hw/registers.h"

/* Only the kernel knows what it allows this process, so it is asked to do each thing. */
static int
probe(struct verbs_device *dev)
{
	struct ibv_pd *pd = CALL(ibv_alloc_pd, dev->context);
	struct ibv_cq *cq = pd ? CALL(ibv_create_cq, dev->context, 1, NULL, NULL, 0) : NULL;
	const int err = verbs_check_made(&dev->base, cq, "make a PD and a CQ");
	struct ibv_qp *dci = cq ? direct_create_dci(pd, cq, 2, NULL) : NULL;
	struct mlx5dv_mkey *key = cq ? direct_create_key(pd, 1) : NULL;

	dev->base.info.capabilities |= (dci ? PLV_CAP_DC : 0) | (key ? PLV_CAP_FAST_REG : 0);
	dev->base.info.max_fast_reg_pages = key ? CX_MAX_FAST_REG_PAGES : 0;
	if (key)
		CALL(mlx5dv_destroy_mkey, key);
	if (dci)
		CALL(ibv_destroy_qp, dci);
	if (cq)
		CALL(ibv_destroy_cq, cq);
	if (pd)
		CALL(ibv_dealloc_pd, pd);
	return err;
}

static void
take_operations(struct plv_ops *ops)
{
	ops->poller_size = sizeof(struct direct_poller);
	ops->mr_size = RTE_MAX(sizeof(struct verbs_mr), sizeof(struct direct_fast_mr));
	ops->cq_size = sizeof(struct direct_cq);
	ops->qp_size = sizeof(struct direct_qp);
	ops->srq_size = sizeof(struct direct_srq);
	ops->ah_size = sizeof(struct cx_ah);
	ops->poller_create = direct_poller_create;
	ops->poller_destroy = direct_poller_destroy;
	ops->mr_alloc = direct_mr_alloc;
	ops->mr_map = direct_mr_map;
	ops->mr_dereg = direct_mr_dereg;
	ops->cq_create = direct_cq_create;
	/* rdma-core would move the entries from its own index, which does not follow ours. */
	ops->cq_resize = NULL;
	ops->cq_destroy = direct_cq_destroy;
	ops->cq_sweep = cx_cq_sweep;
	ops->cq_arm = direct_cq_arm;
	ops->qp_create = direct_qp_create;
	ops->qp_destroy = cx_qp_destroy;
	ops->qp_modify = cx_qp_modify;
	ops->qp_modified = cx_qp_modified;
	ops->qp_listen = NULL;
	ops->qp_refresh = cx_qp_refresh;
	ops->send_room = cx_send_room;
	ops->srq_create = direct_srq_create;
	ops->srq_destroy = direct_srq_destroy;
	ops->srq_resize = NULL;
	ops->srq_arm = direct_srq_arm;
	ops->ah_create = direct_ah_create;
	ops->ah_destroy = NULL;
}

int
direct_adopt(struct verbs_device *dev)
{
	struct plv_device_info *info = &dev->base.info;
	/* Older cards of that maker have another driver. */
	const int err = dev->vendor == CX_IEEE_VENDOR ? verbs_load_mlx5() : 0;

	if (err || dev->vendor != CX_IEEE_VENDOR ||
	    !CALL(mlx5dv_is_supported, dev->context->device))
		return err;
	dev->is_direct = true;
	dev->route.ops = &direct_route_ops;
	take_operations(&dev->ops);
	cx_limit_device(&dev->base);
	info->capabilities &= ~(uint64_t)PLV_CAP_SRQ_RESIZE;
	strncat(info->firmware, " direct", sizeof(info->firmware) - strlen(info->firmware) - 1);
	return probe(dev);
}
