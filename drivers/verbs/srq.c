/* SPDX-License-Identifier: BSD-3-Clause */
/* The lifetime of shared receive queues. */
#include "queues.h"

int
verbs_srq_create(struct plv_srq *base)
{
	struct verbs_srq *srq = VERBS_OF(srq, base);
	struct ibv_srq_init_attr attr = { srq, { base->attr.max_wr, base->attr.max_sge, 0 } };
	int err = verbs_pool_grow(&srq->pool, base->attr.max_wr);

	if (!err) {
		srq->ibv = CALL(ibv_create_srq, VERBS_OF(pd, base->pd)->ibv, &attr);
		err = verbs_check_made(base->pd->dev, srq->ibv, "make an SRQ of these sizes");
	}
	if (err)
		verbs_free_blocks(&SLIST_FIRST(&srq->pool.blocks));
	base->post = verbs_post_srq;
	return err;
}

void
verbs_srq_destroy(struct plv_srq *base)
{
	struct verbs_srq *srq = VERBS_OF(srq, base);

	if (verbs_check(base->pd->dev, CALL(ibv_destroy_srq, srq->ibv), "destroy an SRQ"))
		plv_log(PLV_LOG_WARNING, "%s", plv_last_error());
	verbs_free_blocks(&SLIST_FIRST(&srq->pool.blocks));
}

int
verbs_srq_resize(struct plv_srq *base, uint32_t max_wr)
{
	struct verbs_srq *srq = VERBS_OF(srq, base);
	struct ibv_srq_attr attr = { .max_wr = max_wr };

	if (max_wr < srq->pool.used)
		return plv_fail(EINVAL, "the SRQ has %u receives, which do not fit in %u",
				srq->pool.used, max_wr);
	return verbs_pool_grow(&srq->pool, max_wr)
		       ?: verbs_check(base->pd->dev,
				      CALL(ibv_modify_srq, srq->ibv, &attr, IBV_SRQ_MAX_WR),
				      "resize an SRQ");
}

int
verbs_srq_arm_in_card(struct plv_srq *base, struct ibv_srq *ibv, uint32_t limit)
{
	struct ibv_srq_attr attr = { .srq_limit = limit };

	return verbs_check(base->pd->dev, CALL(ibv_modify_srq, ibv, &attr, IBV_SRQ_LIMIT),
			   "arm an SRQ");
}

int
verbs_srq_arm(struct plv_srq *base, uint32_t limit)
{
	return verbs_srq_arm_in_card(base, VERBS_OF(srq, base)->ibv, limit);
}
