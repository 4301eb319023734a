/* SPDX-License-Identifier: BSD-3-Clause */
/* A QP's attributes and groups in libibverbs, whichever data path it has. */
#include "base/retry.h"
#include "direct.h"

#define MTU_CODE_BYTES 128u

static_assert((int)PLV_QP_DEST_QPN == IBV_QP_DEST_QPN && (int)PLV_QPS_ERR == IBV_QPS_ERR &&
		      (int)PLV_ACCESS_ON_DEMAND == IBV_ACCESS_ON_DEMAND,
	      "masks, states and rights are the standard's");

static struct ibv_qp *
ibv_of(const struct plv_qp *qp)
{
	return VERBS_OF(device, qp->pd->dev)->is_direct ? DIRECT_OF(qp, qp)->ibv
							: VERBS_OF(qp, qp)->ibv;
}

enum ibv_qp_type
verbs_type_of(const struct plv_qp *qp)
{
	static const enum ibv_qp_type types[] = {
		[PLV_QPT_RC] = IBV_QPT_RC,	[PLV_QPT_UC] = IBV_QPT_UC,
		[PLV_QPT_UD] = IBV_QPT_UD,	[PLV_QPT_DCI] = IBV_QPT_DRIVER,
		[PLV_QPT_DCT] = IBV_QPT_DRIVER,
	};

	return types[qp->init.type];
}

int
verbs_modify_in_card(struct plv_qp *qp, const struct plv_qp_attr *attr, uint64_t mask)
{
	const struct verbs_device *dev = VERBS_OF(device, qp->pd->dev);
	struct ibv_qp_attr to = {
		.qp_state = attr->state,
		.path_mtu = __builtin_ctz(attr->path_mtu / MTU_CODE_BYTES ?: 1),
		.qkey = attr->qkey,
		.rq_psn = attr->rq_psn,
		.sq_psn = attr->sq_psn,
		.dest_qp_num = attr->dest_qpn,
		.qp_access_flags = attr->access,
		.pkey_index = attr->pkey_index,
		.max_rd_atomic = attr->max_rd_atomic,
		.max_dest_rd_atomic = attr->max_dest_rd_atomic,
		.min_rnr_timer = attr->min_rnr_timer,
		.port_num = dev->port,
		.timeout = attr->timeout,
		.retry_cnt = RTE_MIN(attr->retry_count,
				     PLV_MAX_RETRIES - !!(dev->traits & VERBS_RETRIES_FOR_EVER)),
		.rnr_retry = attr->rnr_retry,
	};
	const int err = mask & PLV_QP_AV ? verbs_path_to(dev, &attr->av, false, &to.ah_attr) : 0;

	/* The current state has been checked. */
	return err
		       ?: verbs_check(&dev->base,
				      CALL(ibv_modify_qp, ibv_of(qp), &to,
					   (int)((mask | PLV_QP_STATE) & ~PLV_QP_CUR_STATE)),
				      mask & PLV_QP_AV ? "reach the peer's address"
						       : "change a QP");
}

/* An iWARP QP in SQD is closing. We never ask for that state. */
bool
verbs_has_failed_in_card(struct plv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	return CALL(ibv_query_qp, ibv_of(qp), &attr, IBV_QP_STATE, &init) == 0 &&
	       attr.qp_state > IBV_QPS_RTS && attr.qp_state <= IBV_QPS_ERR;
}

void
verbs_qp_observe(struct plv_qp *base, struct plv_qp_attr *attr)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr now;

	if (verbs_is_iwarp(base->pd->dev) || base->init.type == PLV_QPT_DCT ||
	    CALL(ibv_query_qp, ibv_of(base), &now, IBV_QP_RQ_PSN | IBV_QP_SQ_PSN, &init) != 0)
		return;
	attr->next_rq_psn = now.rq_psn & PLV_PSN_MASK;
	attr->next_sq_psn = now.sq_psn & PLV_PSN_MASK;
}

int
verbs_qp_attach(struct plv_qp *base, const struct plv_gid *group)
{
	union ibv_gid gid;

	memcpy(&gid, group, sizeof(gid));
	return verbs_check(base->pd->dev, CALL(ibv_attach_mcast, ibv_of(base), &gid, 0),
			   "attach a QP to a group");
}

int
verbs_qp_detach(struct plv_qp *base, const struct plv_gid *group)
{
	union ibv_gid gid;

	memcpy(&gid, group, sizeof(gid));
	return verbs_check(base->pd->dev, CALL(ibv_detach_mcast, ibv_of(base), &gid, 0),
			   "detach a QP from a group");
}
