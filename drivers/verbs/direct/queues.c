/* SPDX-License-Identifier: BSD-3-Clause */
/* Pollers, CQs, SRQs and address handles. */
#include "../direct.h"

static_assert(sizeof(struct cx_av) == sizeof(struct mlx5_wqe_av), "one layout");

int
direct_poller_create(struct plv_poller *base)
{
	struct direct_poller *poller = DIRECT_OF(poller, base);
	int err = verbs_poller_create(base);

	if (err)
		return err;
	poller->domain =
		ibv_alloc_td(VERBS_OF(device, base->dev)->context, &(struct ibv_td_init_attr){ 0 });
	err = verbs_check_made(base->dev, poller->domain, "give a poller a doorbell of its own");
	if (err)
		verbs_poller_destroy(base);
	return err;
}

void
direct_poller_destroy(struct plv_poller *base)
{
	ibv_dealloc_td(DIRECT_OF(poller, base)->domain);
	verbs_poller_destroy(base);
}

static int
start_cq(struct direct_cq *cq)
{
	struct plv_device *dev = cq->base.base.poller->dev;
	struct mlx5dv_cq layout = { 0 };
	struct mlx5dv_obj object = { .cq = { cq->ibv, &layout } };
	const int err =
		verbs_check(dev, CALL(mlx5dv_init_obj, &object, MLX5DV_OBJ_CQ), "describe a CQ");

	if (err)
		return err;
	cq->base.ring = layout.buf;
	cq->base.log_size = rte_log2_u32(layout.cqe_cnt);
	cq->base.record = (struct cx_cq_record *)layout.dbrec;
	cq->base.uar = layout.cq_uar;
	cq->base.number = layout.cqn;
	cq->base.route = &VERBS_OF(device, dev)->route;
	return cx_cq_start(&cq->base);
}

int
direct_cq_create(struct plv_cq *base)
{
	struct ibv_comp_channel *channel = VERBS_OF(poller, base->poller)->channel;
	struct direct_cq *cq = DIRECT_OF(cq, base);
	struct ibv_cq_init_attr_ex attr = { .cqe = base->depth,
					    .cq_context = &cq->arming,
					    .channel = channel,
					    .comp_vector =
						    (uint32_t)verbs_vector_of(base->poller) };
	/* The environment, or a wider cache line, could otherwise choose 128 bytes. */
	struct mlx5dv_cq_init_attr narrow = { .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
					      .cqe_size = sizeof(struct cx_cqe) };

	cq->arming.cq = base;
	cq->ibv = ibv_cq_ex_to_cq(CALL(mlx5dv_create_cq, channel->context, &attr, &narrow));
	if (!cq->ibv)
		return verbs_check_made(base->poller->dev, NULL, "make a CQ");

	const int err = start_cq(cq);

	if (err)
		CALL(ibv_destroy_cq, cq->ibv);
	return err;
}

int
direct_cq_destroy(struct plv_cq *base)
{
	const int err = verbs_cq_destroy_in_card(DIRECT_OF(cq, base)->ibv);

	if (!err)
		cx_cq_end(CX_OF(cq, base));
	return err;
}

/* If an event has yet to be taken the adapter ignores this, and that event fires the CQ. */
int
direct_cq_arm(struct plv_cq *base, uint32_t flags)
{
	struct direct_cq *cq = DIRECT_OF(cq, base);

	cx_cq_arm(&cq->base, cq->arming.events, flags);
	verbs_note_arming(&cq->arming);
	return 0;
}

static int
start_srq(struct direct_srq *srq)
{
	struct mlx5dv_srq layout = { 0 };
	struct mlx5dv_obj object = { .srq = { srq->ibv, &layout } };
	const int err =
		verbs_check(srq->base.base.pd->dev, CALL(mlx5dv_init_obj, &object, MLX5DV_OBJ_SRQ),
			    "describe an SRQ");

	if (err)
		return err;
	srq->base.ring = layout.buf;
	srq->base.size = layout.tail + 1;
	srq->base.stride = layout.stride;
	srq->base.record = (_Atomic rte_be32_t *)layout.dbrec;
	return cx_srq_start(&srq->base);
}

int
direct_srq_create(struct plv_srq *base)
{
	struct direct_srq *srq = DIRECT_OF(srq, base);
	struct ibv_srq_init_attr attr = { srq, { base->attr.max_wr, base->attr.max_sge, 0 } };

	srq->ibv = CALL(ibv_create_srq, VERBS_OF(pd, base->pd)->ibv, &attr);
	if (!srq->ibv)
		return verbs_check_made(base->pd->dev, NULL, "make an SRQ of these sizes");

	const int err = start_srq(srq);

	if (err)
		CALL(ibv_destroy_srq, srq->ibv);
	return err;
}

void
direct_srq_destroy(struct plv_srq *base)
{
	if (verbs_check(base->pd->dev, CALL(ibv_destroy_srq, DIRECT_OF(srq, base)->ibv),
			"destroy an SRQ"))
		plv_log(PLV_LOG_WARNING, "%s", plv_last_error());
	cx_srq_end(CX_OF(srq, base));
}

int
direct_srq_arm(struct plv_srq *base, uint32_t limit)
{
	return verbs_srq_arm_in_card(base, DIRECT_OF(srq, base)->ibv, limit);
}

/* The adapter keeps nothing of a handle: the kernel only finds its MAC address. */
int
direct_ah_create(struct plv_ah *base)
{
	struct verbs_ah made = { .base = *base };
	int err = verbs_ah_create(&made.base);

	if (err)
		return err;

	struct mlx5dv_ah layout = { 0 };
	struct mlx5dv_obj object = { .ah = { made.ibv, &layout } };

	err = verbs_check(base->pd->dev, CALL(mlx5dv_init_obj, &object, MLX5DV_OBJ_AH),
			  "describe an address handle");
	if (!err)
		memcpy(&CX_OF(ah, base)->av, layout.av, sizeof(struct cx_av));
	return verbs_ah_destroy(&made.base) ?: err;
}
