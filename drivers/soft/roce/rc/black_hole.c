/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Noticing that long packets vanish on the path. With a pollverbs peer pmtu.c finds a size that
 * passes. Any other peer must get the path MTU, so all that is left is to name the cause.
 */
#include <stdio.h>

#include "soft/roce/rc/rc.h"

/* The peer has answered in so many of the last timeouts, and yet nothing was acknowledged. */
#define ANSWERS_TO_BLAME 2
#define REMEDY "connect both ends with a smaller path_mtu"
/* By then a pollverbs peer has made itself known, and its packets fit. */
#define LASTING_NS (250 * PLV_MS)

static bool
can_adapt(const struct roce_qp *qp)
{
	return qp->peer.features & ROCE_FEATURE_FIT;
}

/* The data in the oldest packet that is outstanding, or in its reply. */
static uint32_t
stalled_length(const struct roce_qp *qp)
{
	const struct soft_wqe *wqe = soft_wqe_at(&qp->soft, qp->soft.sq.done);

	return qp->req.unacked == qp->req.next
		       ? 0
		       : roce_length_of(wqe, qp->req.unacked - wqe->first_psn, 1);
}

void
roce_suspect_black_hole(struct roce_qp *qp)
{
	struct roce_pmtu *pmtu = &qp->pmtu;
	const bool was_stalled = pmtu->is_stalled && pmtu->stalled_psn == qp->req.unacked;
	const bool has_answer = pmtu->has_answer;

	pmtu->is_stalled = true;
	pmtu->stalled_psn = qp->req.unacked;
	pmtu->has_answer = false;
	if (!was_stalled) {
		pmtu->answers = 0;
	} else if (can_adapt(qp)) {
		/* The first packet of a fitted WRITE may have less data than a short request. */
		if (stalled_length(qp) >= ROCE_MIN_PAYLOAD - ROCE_RETH)
			roce_pmtu_on_stall(qp);
	} else if (stalled_length(qp) > ROCE_MIN_PAYLOAD &&
		   qp->req.waited >= roce_retry_timeout(qp) / 2) {
		pmtu->answers = has_answer ? RTE_MIN(pmtu->answers + 1, ANSWERS_TO_BLAME + 1)
					   : pmtu->answers - !!pmtu->answers;
		roce_flush(qp);
		roce_send_empty_duplicate(qp);
	}
}

bool
roce_blame_black_hole(struct roce_qp *qp)
{
	const struct roce_pmtu *pmtu = &qp->pmtu;
	const uint32_t length = stalled_length(qp);
	const bool is_reported =
		pmtu->reported_mtu && pmtu->reported_mtu < length + roce_ip_headers_of(qp) +
								   ROCE_BTH + ROCE_RETH + ROCE_IMM +
								   qp->trailer + ROCE_ICRC;
	char why[192];

	if (can_adapt(qp) || !length || (!is_reported && pmtu->answers < ANSWERS_TO_BLAME))
		return false;
	soft_wqe_at(&qp->soft, qp->soft.sq.done)->fault = PLV_VENDOR_PATH_MTU;
	snprintf(why, sizeof(why),
		 "the path seems to have too small an MTU for %u bytes of data (%s); " REMEDY,
		 length, is_reported ? "a router says so" : "only short packets are answered");
	soft_sq_fail_because(&qp->soft, PLV_WC_RETRY_EXC_ERR, why);
	return true;
}

void
roce_on_mtu_report(struct roce_qp *qp, uint32_t mtu, uint64_t now)
{
	struct roce_pmtu *pmtu = &qp->pmtu;
	char peer[PLV_GID_TEXT_SIZE];

	if (can_adapt(qp) || pmtu->has_warned)
		return;
	pmtu->reported_mtu = mtu;
	pmtu->reported_at = pmtu->reported_at ?: now;
	if (now - pmtu->reported_at < LASTING_NS)
		return;
	/* If they are READ responses, the peer fails, and this end alone can tell why. */
	pmtu->has_warned = true;
	plv_log(PLV_LOG_WARNING,
		"QP %#x: a router drops its packets, as the path to %s has an MTU of %u; " REMEDY,
		qp->soft.base.num, plv_gid_format(&qp->path.av.dgid, peer), mtu);
}
