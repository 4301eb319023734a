/* SPDX-License-Identifier: BSD-3-Clause */
/* Which requests a QP takes, and how many wrong keys it puts up with. */
#include "soft/core/internal.h"

#define BAD_KEY_INTERVAL_NS (100 * PLV_MS)
#define BAD_KEY_BURST 64

/* What the QP's attributes allow its peer, in the bits of soft_qp.admits. */
static uint32_t
rights_of(const struct soft_qp *qp)
{
	const struct plv_qp_attr *attr = &qp->base.attr;
	const bool serves_fetches =
		attr->max_dest_rd_atomic || qp->dct || qp->base.init.type == PLV_QPT_DCT;

	return SOFT_ADMIT_SEND |
	       (attr->access & (serves_fetches ? PLV_ACCESS_REMOTE : PLV_ACCESS_REMOTE_WRITE));
}

void
soft_qp_review_admission(struct soft_qp *qp)
{
	const bool announces = plv_load(&qp->base.state) == PLV_QPS_RTR && !qp->established;
	const bool is_open =
		qp->base.init.type == PLV_QPT_DCT || (plv_qp_is_connected(&qp->base) && !announces);

	qp->admits = is_open && soft_qp_can_receive(qp) ? rights_of(qp) : 0;
	if (!soft_throttle_allows(qp, &qp->throttle))
		qp->admits &= SOFT_ADMIT_SEND;
}

bool
soft_throttle_allows(const struct soft_qp *qp, const struct soft_throttle *throttle)
{
	return !throttle->empty_at ||
	       throttle->empty_at <
		       soft_now(soft_poller_of(qp)) + BAD_KEY_BURST * BAD_KEY_INTERVAL_NS;
}

void
soft_throttle_charge(const struct soft_qp *qp, struct soft_throttle *throttle)
{
	throttle->empty_at =
		RTE_MAX(throttle->empty_at, soft_now(soft_poller_of(qp))) + BAD_KEY_INTERVAL_NS;
}
