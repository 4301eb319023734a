/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/core/requester.h"

#include "soft/core/complete.h"
#include "soft/core/internal.h"
#include "verbs/failure.h"

/* Report `wqe`, which sq.done has just passed. */
static inline void
report(struct soft_qp *qp, const struct soft_wqe *wqe, enum plv_wc_status status, uint8_t fault)
{
	struct soft_sq *sq = &qp->sq;
	struct soft_cq *cq = (struct soft_cq *)qp->base.init.send_cq;
	struct soft_cqe *cqe = soft_cq_claim(cq);

	if (unlikely(!cqe))
		return;
	cqe->wr_id = wqe->wr_id;
	cqe->qp_context = qp->base.init.context;
	cqe->status = status;
	cqe->opcode = plv_wc_opcode_of(wqe->opcode);
	cqe->byte_len = wqe->length;
	cqe->qp_num = qp->base.num;
	cqe->vendor_err = fault;
	if (status && plv_failure_spares_qp(status, fault))
		cqe->flags = PLV_WC_QP_SURVIVED;
	cqe->freed = &sq->freed;
	cqe->frees = sq->done - sq->reported;
	cqe->life = qp->life;
	soft_cq_commit(cq, status);
	sq->reported = sq->done;
}

void
soft_sq_check_drained(struct soft_qp *qp)
{
	if (qp->sq.done != qp->sq.started) {
		qp->sq.held = true;
	} else {
		qp->draining = false;
		plv_raise_event(&qp->dev->base, PLV_EVENT_SQ_DRAINED, qp, 0);
	}
}

void
soft_sq_retire_slow(struct soft_qp *qp, const struct soft_wqe *wqe)
{
	struct soft_sq *sq = &qp->sq;

	sq->fetching -= plv_op_in(wqe->opcode, PLV_OPS_FETCH);
	if (wqe->flags & PLV_SEND_SIGNALED)
		report(qp, wqe, PLV_WC_SUCCESS, 0);
	if (unlikely(sq->held)) {
		sq->held = false;
		soft_qp_schedule(qp);
		if (qp->draining)
			soft_sq_check_drained(qp);
	}
}

void
soft_sq_flush(struct soft_qp *qp)
{
	struct soft_sq *sq = &qp->sq;

	while (sq->done != plv_load_acquire(&sq->posted))
		report(qp, soft_wqe_at(qp, sq->done++), PLV_WC_WR_FLUSH_ERR, 0);
	sq->next = sq->started = sq->done;
}

void
soft_sq_fail(struct soft_qp *qp, enum plv_wc_status status)
{
	const struct soft_wqe *wqe = soft_wqe_at(qp, qp->sq.done++);

	/* Whoever polls the error must find the QP in ERR, and its buffers out of use. */
	soft_qp_halt(qp);
	report(qp, wqe, status, wqe->fault);
	soft_qp_flush(qp);
}

static void
skip_oldest(struct soft_qp *qp, const struct soft_wqe *wqe)
{
	struct soft_sq *sq = &qp->sq;

	sq->next = ++sq->done;
	sq->fetching -= plv_op_in(wqe->opcode, PLV_OPS_FETCH);
	soft_count(soft_poller_of(qp), SOFT_GENERAL_ERRORS, 1);
	report(qp, wqe, wqe->status, wqe->fault);
	soft_qp_schedule(qp);
	if (qp->draining)
		soft_sq_check_drained(qp);
}

void
soft_sq_abort(struct soft_qp *qp, struct soft_wqe *wqe, enum plv_wc_status status, uint8_t fault)
{
	wqe->status = status;
	wqe->fault = fault;
	if (wqe != soft_wqe_at(qp, qp->sq.done))
		qp->sq.held = true;
	else if (plv_failure_spares_qp(status, fault))
		skip_oldest(qp, wqe);
	else
		soft_sq_fail(qp, status);
}

static void
retarget(struct soft_qp *qp, const struct soft_wqe_extra *extra)
{
	qp->base.attr.av = extra->av;
	qp->base.attr.dest_qpn = extra->remote_qpn;
	qp->dc_key = extra->dc_key;
	soft_count(soft_poller_of(qp), SOFT_DC_RETARGETS, 1);
	qp->dev->transport->retarget(qp);
}

static enum soft_fault
execute_locally(struct soft_qp *qp, const struct soft_wqe *wqe)
{
	bool invalidate = wqe->opcode == PLV_WR_LOCAL_INV;
	struct soft_mr *mr;
	enum soft_fault fault = soft_fast_mr_find(qp, invalidate ? wqe->imm : wqe->rkey, &mr);

	if (fault)
		return fault;
	if (!invalidate) {
		if (plv_load(&mr->live_key))
			return SOFT_FAULT_KEY;
		mr->access = wqe->imm;
	}
	plv_store_release(&mr->live_key, invalidate ? 0 : wqe->rkey | SOFT_KEY_LIVE);
	return SOFT_FAULT_NONE;
}

static bool
must_wait(const struct soft_qp *qp, const struct soft_wqe *wqe)
{
	const struct soft_sq *sq = &qp->sq;

	if (plv_op_in(wqe->opcode, PLV_OPS_LOCAL) || wqe->flags & SOFT_WQE_RETARGET)
		return sq->done != sq->next;
	if (!sq->fetching)
		return false;
	return wqe->flags & PLV_SEND_FENCE || (plv_op_in(wqe->opcode, PLV_OPS_FETCH) &&
					       sq->fetching >= qp->base.attr.max_rd_atomic);
}

/* Returns why the request fails, as its vendor code, or 0. */
static uint8_t
start(struct soft_qp *qp, const struct soft_wqe *wqe)
{
	bool fetches = plv_op_in(wqe->opcode, PLV_OPS_FETCH);

	qp->sq.started++;
	qp->sq.fetching += fetches;
	if (wqe->flags & SOFT_WQE_RETARGET)
		retarget(qp, soft_wqe_extra_at(qp, qp->sq.next));
	if (unlikely(wqe->flags & PLV_SEND_INJECT_ERROR))
		return PLV_VENDOR_INJECTED;
	if (plv_op_in(wqe->opcode, PLV_OPS_LOCAL))
		return execute_locally(qp, wqe);
	if (wqe->flags & PLV_SEND_INLINE)
		return SOFT_FAULT_NONE;
	return soft_sges_check(qp, qp->base.pd, wqe->sges, wqe->num_sge,
			       fetches ? PLV_ACCESS_LOCAL_WRITE : 0);
}

struct soft_wqe *
soft_sq_peek_slow(struct soft_qp *qp)
{
	struct soft_sq *sq = &qp->sq;

	while (sq->next != plv_load_acquire(&sq->posted)) {
		struct soft_wqe *wqe = soft_wqe_at(qp, sq->next);
		uint8_t fault;

		if (sq->next != sq->started) {
			if (likely(!wqe->status))
				return wqe;
			soft_sq_abort(qp, wqe, wqe->status, wqe->fault);
			break;
		}
		if (unlikely(plv_load(&qp->base.state) != PLV_QPS_RTS))
			break;
		if (unlikely(must_wait(qp, wqe))) {
			sq->held = true;
			break;
		}
		fault = start(qp, wqe);
		if (unlikely(fault)) {
			soft_sq_abort(qp, wqe,
				      fault == PLV_VENDOR_INJECTED ? PLV_WC_GENERAL_ERR
								   : PLV_WC_LOC_PROT_ERR,
				      fault);
			break;
		}
		if (likely(!plv_op_in(wqe->opcode, PLV_OPS_LOCAL)))
			return wqe;
		soft_sq_retire(qp);
	}
	return NULL;
}

const uint8_t *
soft_wqe_run_slow(struct soft_qp *qp, struct soft_wqe *wqe, uint32_t offset, uint32_t *length)
{
	const struct plv_sge *sge = soft_sges_seek(wqe->sges, &offset);
	const struct soft_mr *mr;
	const uint8_t *bytes = NULL;
	enum soft_fault fault =
		soft_key_check(qp, qp->base.pd, sge->lkey, sge->addr, sge->length, 0, &mr);

	*length = RTE_MIN(*length, sge->length - offset);
	if (likely(!fault))
		bytes = soft_mr_run(mr, sge->addr + offset, false, length);
	if (unlikely(!bytes))
		soft_sq_abort(qp, wqe, PLV_WC_LOC_PROT_ERR, fault ?: SOFT_FAULT_TRANSLATION);
	return bytes;
}

bool
soft_wqe_scatter(struct soft_qp *qp, struct soft_wqe *wqe, uint32_t offset, const void *from,
		 uint32_t length)
{
	enum soft_fault fault = soft_sges_write(qp, qp->base.pd, wqe->sges, offset, from, length);

	if (unlikely(fault))
		soft_sq_abort(qp, wqe, PLV_WC_LOC_PROT_ERR, fault);
	return !fault;
}
