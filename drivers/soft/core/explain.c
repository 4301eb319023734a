/* SPDX-License-Identifier: BSD-3-Clause */
/* Finding out, after a failure, which piece, key, range or right was at fault. */
#include "soft/core/internal.h"
#include "soft/core/requester.h"
#include "verbs/failure.h"

static_assert((int)SOFT_FAULT_KEY == PLV_KEY_UNKNOWN &&
		      (int)SOFT_FAULT_TRANSLATION == PLV_KEY_UNREACHABLE,
	      "one numbering");

static const char *const operations[] = {
	[PLV_WR_WRITE] = "WRITE",
	[PLV_WR_WRITE_IMM] = "WRITE",
	[PLV_WR_SEND] = "SEND",
	[PLV_WR_SEND_IMM] = "SEND",
	[PLV_WR_SEND_INV] = "SEND",
	[PLV_WR_READ] = "READ",
	[PLV_WR_COMPARE_SWAP] = "COMPARE_SWAP",
	[PLV_WR_FETCH_ADD] = "FETCH_ADD",
	[PLV_WR_LOCAL_INV] = "LOCAL_INV",
	[PLV_WR_REG_MR] = "REG_MR",
	[PLV_WR_BIND_MW] = "BIND_MW",
};

static void
note(struct soft_qp *qp, struct plv_failure *failure)
{
	/* A shared session that is not on a visit has no QP to tell. */
	if (!qp->base.pd)
		return;
	if (qp->dct) {
		failure->peer = &qp->base.attr.av.dgid;
		failure->peer_qpn = qp->base.attr.dest_qpn;
	}
	plv_qp_note_failure(&(qp->dct ?: qp)->base, failure);
}

const char *
soft_why(enum soft_fatality cause)
{
	static const char *const whys[] = {
		[SOFT_CQ_LOST] = "its CQ has overflowed; make the CQ as deep as its QPs' queues "
				 "together, or leave its depth 0",
		[SOFT_PEER_STUCK] =
			"the peer was stopped in the middle of an access; let it go on, "
			"or end it",
		[SOFT_PEER_ENDED] =
			"the peer's process has ended; start it again, and connect anew",
		[SOFT_LINK_BROKEN] = "the ring between the two processes is corrupt; look for a "
				     "stray store in either, and connect anew",
	};

	return whys[cause];
}

void
soft_explain_fatality(struct soft_qp *qp, enum soft_fatality cause)
{
	note(qp, &(struct plv_failure){ .subject = PLV_FAILED_QP,
					.why = soft_why(cause),
					.may_be_normal = cause == SOFT_PEER_ENDED });
}

/* A distance from outside the region could give away its address. */
static struct plv_bad_access
locate(const struct soft_qp *qp, const struct plv_sge *range, uint32_t rights,
       enum soft_fault fault)
{
	const struct soft_mr *mr = soft_key_owner(qp->dev, range->lkey);
	struct plv_bad_access access = { .fault = (enum plv_key_fault)fault, .rights = rights };

	if (fault == SOFT_FAULT_BOUNDS && mr && !mr->base.window_type) {
		access.region_length = mr->length;
		access.starts_inside = plv_in_range(range->addr, 0, mr->iova, mr->length);
		access.offset = range->addr - mr->iova;
		access.length = range->length;
	}
	return access;
}

static struct plv_bad_access
find_bad_piece(const struct soft_qp *qp, const struct plv_pd *pd, const struct plv_sge *sges,
	       uint32_t count, uint32_t rights, enum soft_fault fault)
{
	for (uint32_t i = 0; i < count; i++) {
		if (soft_sges_check(qp, pd, &sges[i], 1, rights) != fault)
			continue;

		struct plv_bad_access access = locate(qp, &sges[i], rights, fault);

		access.piece = i + 1;
		return access;
	}
	return (struct plv_bad_access){ .fault = (enum plv_key_fault)fault, .rights = rights };
}

/* Requests for several targets are in flight only on a shared connection, where each names its own.
 */
static uint32_t
target_of_oldest(const struct soft_qp *dci)
{
	for (uint32_t index = dci->sq.done; (int32_t)(dci->sq.started - index) > 0; index++)
		if (soft_wqe_at(dci, index)->flags & SOFT_WQE_RETARGET)
			return soft_wqe_extra_at(dci, dci->sq.done)->remote_qpn;
	return dci->base.attr.dest_qpn;
}

void
soft_explain_request(struct soft_qp *qp, enum plv_wc_status status, const char *why)
{
	const struct soft_wqe *wqe = soft_wqe_at(qp, qp->sq.done);
	const struct soft_wqe_extra *extra = soft_wqe_extra_at(qp, qp->sq.done);
	const bool is_local = plv_op_in(wqe->opcode, PLV_OPS_LOCAL);
	struct plv_failure failure = { .subject = PLV_FAILED_REQUEST,
				       .status = status,
				       .vendor_err = wqe->fault,
				       .wr_id = wqe->wr_id,
				       .operation = operations[wqe->opcode],
				       .length = wqe->length,
				       .why = why };

	if (plv_qp_is_datagram(&qp->base)) {
		failure.peer = &extra->av.dgid;
		failure.peer_qpn = extra->remote_qpn;
	} else if (qp->base.init.type == PLV_QPT_DCI && !is_local) {
		failure.peer = &qp->base.attr.av.dgid;
		failure.peer_qpn = target_of_oldest(qp);
	}
	if (status == PLV_WC_LOC_PROT_ERR && is_local)
		failure.why =
			"its key is not in the state for that; map a region of the QP's PD and "
			"register it once, and invalidate only what is valid";
	else if (status == PLV_WC_LOC_PROT_ERR && wqe->fault && !(wqe->flags & PLV_SEND_INLINE))
		failure.access = find_bad_piece(
			qp, qp->base.pd, wqe->sges, wqe->num_sge,
			plv_op_in(wqe->opcode, PLV_OPS_FETCH) ? PLV_ACCESS_LOCAL_WRITE : 0,
			wqe->fault);
	note(qp, &failure);
}

void
soft_explain_receive(struct soft_qp *qp, enum plv_wc_status status, enum soft_fault fault)
{
	const struct soft_rqe *rqe = qp->in.rqe;
	struct plv_failure failure = { .subject = PLV_FAILED_RECEIVE,
				       .status = status,
				       .vendor_err = fault,
				       .wr_id = rqe->wr_id,
				       .length = rqe->length };

	if (fault)
		failure.access = find_bad_piece(qp, qp->rq->pd, rqe->sges, rqe->num_sge,
						PLV_ACCESS_LOCAL_WRITE, fault);
	note(qp, &failure);
}

void
soft_explain_refusal(struct soft_qp *qp, bool is_access_error, enum soft_fault fault,
		     const struct plv_sge *range, uint32_t rights)
{
	struct plv_failure failure = { .subject = PLV_FAILED_PEER_REQUEST,
				       .status = PLV_WC_REM_INV_REQ_ERR,
				       .vendor_err = fault,
				       .access.fault = (enum plv_key_fault)fault };

	if (range) {
		failure.operation = rights == PLV_ACCESS_REMOTE_WRITE  ? "WRITE"
				    : rights == PLV_ACCESS_REMOTE_READ ? "READ"
								       : "request for an atomic";
		failure.length = range->length;
		failure.access = locate(qp, range, rights, fault);
	} else if (!is_access_error && fault == SOFT_FAULT_RIGHTS) {
		failure.access.fault = PLV_KEY_GOOD;
		failure.why = "the QP does not allow it; add the remote right to the QP's access";
	}
	if (qp->in.rqe) {
		failure.subject = PLV_FAILED_RECEIVE;
		failure.status = is_access_error ? PLV_WC_LOC_ACCESS_ERR : PLV_WC_REM_INV_REQ_ERR;
		failure.wr_id = qp->in.rqe->wr_id;
	}
	note(qp, &failure);
}
