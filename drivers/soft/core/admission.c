/* SPDX-License-Identifier: BSD-3-Clause */
/* Which requests a QP takes, and how many wrong keys it puts up with. */
#include "soft/core/internal.h"

#define GUESS_NS (100 * PLV_MS)
#define GUESSES_AT_ONCE 64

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
	if (!soft_may_guess(qp, &qp->guesses))
		qp->admits &= SOFT_ADMIT_SEND;
}

bool
soft_may_guess(const struct soft_qp *qp, const struct soft_guesses *guesses)
{
	return !guesses->paid_until ||
	       guesses->paid_until < soft_now(soft_poller_of(qp)) + GUESSES_AT_ONCE * GUESS_NS;
}

void
soft_charge_guess(const struct soft_qp *qp, struct soft_guesses *guesses)
{
	guesses->paid_until = RTE_MAX(guesses->paid_until, soft_now(soft_poller_of(qp))) + GUESS_NS;
}
