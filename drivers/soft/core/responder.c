/* SPDX-License-Identifier: BSD-3-Clause */
/* The receive queue from post to completion, and the peer's one-sided requests. */
#include "soft/core/responder.h"

#include "soft/core/internal.h"
#include "soft/core/window.h"
#include "verbs/gid.h"

static __rte_always_inline int
post_receives(struct soft_rq *rq, const struct plv_qp *owner, const struct plv_recv_wr *wrs,
	      unsigned int count)
{
	uint32_t first = plv_load(&rq->posted);
	unsigned int i;
	int err = 0;

	count = RTE_MIN(count, rq->depth - (first - rq->freed));
	for (i = 0; i < count; i++) {
		const struct plv_recv_wr *wr = &wrs[i];
		struct soft_rqe *rqe = soft_rqe_at(rq, first + i);
		uint64_t length = 0;

		if (likely(wr->num_sge == 1)) {
			/* Apart: a wider load would wait for the caller's store of the address. */
			rqe->sges->addr = *(const volatile uint64_t *)&wr->sg_list->addr;
			rqe->sges->lkey = wr->sg_list->lkey;
			length = rqe->sges->length = wr->sg_list->length;
		} else if (wr->num_sge <= rq->max_sge) {
			for (unsigned int s = 0; s < wr->num_sge; s++) {
				rqe->sges[s] = wr->sg_list[s];
				length = RTE_MIN(length + wr->sg_list[s].length,
						 (uint64_t)UINT32_MAX);
			}
		} else {
			err = plv_refuse_recv_sges(wr, rq->max_sge);
			break;
		}
		rqe->wr_id = wr->wr_id;
		rqe->num_sge = wr->num_sge;
		rqe->length = length;
	}
	if (owner)
		plv_qp_count(owner, PLV_STAT_RECVS_POSTED, i);
	plv_store_release(&rq->posted, first + i);
	return plv_post_result(i, err);
}

static __rte_always_inline int
post_to_qp(struct plv_qp *base, const struct plv_recv_wr *wrs, unsigned int count)
{
	struct soft_qp *qp = (struct soft_qp *)base;

	if (unlikely(base->init.type == PLV_QPT_DCI))
		return plv_fail(EINVAL, "QP %u is a DCI, which takes no receives", base->num);
	if (unlikely(qp->srq_rqe))
		return plv_fail(EINVAL,
				"QP %u takes its receives from an SRQ: use plv_post_srq_recv",
				base->num);
	if (unlikely(plv_load(&base->state) == PLV_QPS_RESET))
		return plv_refuse_state(base, "a receive");

	int posted = post_receives(&qp->own_rq, base, wrs, count);

	/* Either the flush sees these receives or this sees ERR: entering ERR has the fence. */
	atomic_signal_fence(memory_order_seq_cst);
	return unlikely(plv_load(&base->state) == PLV_QPS_ERR || plv_load(&qp->own_rq.doorbell_qp))
		       ? soft_qp_notify(qp, posted)
		       : posted;
}

static __rte_noinline int
post_many_to_qp(struct plv_qp *base, const struct plv_recv_wr *wrs, unsigned int count)
{
	return post_to_qp(base, wrs, count);
}

/* Most verbs programs replace each receive by itself. Compiled for that, this saves no register. */
int
soft_post_recv(struct plv_qp *base, const struct plv_recv_wr *wrs, unsigned int count)
{
	return count == 1 && likely(wrs->num_sge == 1) ? post_to_qp(base, wrs, 1)
						       : post_many_to_qp(base, wrs, count);
}

int
soft_post_srq(struct plv_srq *srq, const struct plv_recv_wr *wrs, unsigned int count)
{
	struct soft_rq *rq = &((struct soft_srq *)srq)->rq;
	const int posted = post_receives(rq, NULL, wrs, count);

	atomic_signal_fence(memory_order_seq_cst);

	struct soft_qp *waiter = plv_load(&rq->doorbell_qp);

	return unlikely(waiter) ? soft_qp_notify(waiter, posted) : posted;
}

static void
take_shared(struct soft_qp *qp)
{
	struct soft_rq *rq = qp->rq;
	const struct soft_rqe *rqe = qp->in.rqe;

	qp->in.rqe = memcpy(qp->srq_rqe, rqe, sizeof(*rqe) + rqe->num_sge * sizeof(*rqe->sges));
	if (rq->limit && plv_load(&rq->posted) - rq->taken < rq->limit) {
		rq->limit = 0;
		plv_raise_event(&qp->dev->base, PLV_EVENT_SRQ_LIMIT_REACHED, qp->base.init.srq, 0);
	}
}

/* Make qp->in.rqe a receive, unless none is posted. */
static inline bool
take_receive(struct soft_qp *qp)
{
	struct soft_rq *rq = qp->rq;

	if (qp->in.rqe)
		return true;
	if (unlikely(soft_rq_is_empty(rq))) {
		/* With a waiter, that post would call back into the engine. */
		if (qp->refill && !rq->waiters)
			qp->refill(qp->base.init.context);
		if (soft_rq_is_empty(rq))
			return false;
	}
	if (unlikely(rq->waiters) && !soft_rnr_may_take(qp))
		return false;
	qp->in.rqe = soft_rqe_at(rq, rq->taken++);
	if (qp->srq_rqe)
		take_shared(qp);
	return true;
}

/* The receive in use cannot take the message. That is fatal to every type of QP. */
static __attribute__((cold)) enum soft_verdict
fail_receive(struct soft_qp *qp, enum plv_wc_status status, enum soft_fault fault)
{
	soft_explain_receive(qp, status, fault);
	soft_qp_halt(qp);
	soft_end_receive_in_error(qp, status, fault);
	soft_qp_flush(qp);
	return status == PLV_WC_LOC_PROT_ERR ? SOFT_OPERATION_ERROR : SOFT_INVALID_REQUEST;
}

void
soft_count_violation(struct soft_qp *qp)
{
	struct soft_throttle *throttle = qp->dct ? soft_session_throttle(qp) : &qp->throttle;

	soft_count(soft_poller_of(qp), SOFT_ACCESS_VIOLATIONS, 1);
	if (soft_throttle_allows(qp, throttle))
		soft_throttle_charge(qp, throttle);
	if (!soft_throttle_allows(qp, throttle)) {
		qp->admits &= SOFT_ADMIT_SEND;
		qp->repeats = 0;
	}
}

/* Fail an RC QP: by the receive in use if there is one, else by `event`. `range` may be NULL. */
static __attribute__((cold)) enum soft_verdict
reject(struct soft_qp *qp, enum soft_verdict verdict, enum plv_event_type event,
       enum soft_fault fault, const struct plv_sge *range, uint32_t rights)
{
	if (verdict == SOFT_ACCESS_ERROR || fault)
		soft_count_violation(qp);
	if (qp->base.init.type != PLV_QPT_RC) {
		soft_abandon_message(qp);
		soft_count(soft_poller_of(qp), SOFT_RX_DROPS, 1);
		return verdict;
	}
	soft_explain_refusal(qp, verdict == SOFT_ACCESS_ERROR, fault, range, rights);
	soft_qp_halt(qp);
	if (qp->in.rqe)
		soft_end_receive_in_error(qp,
					  verdict == SOFT_ACCESS_ERROR ? PLV_WC_LOC_ACCESS_ERR
								       : PLV_WC_REM_INV_REQ_ERR,
					  fault);
	else
		soft_qp_raise(qp, event, fault);
	soft_qp_flush(qp);
	return verdict;
}

enum soft_verdict
soft_reject(struct soft_qp *qp, enum soft_verdict verdict, enum soft_fault fault)
{
	return reject(qp, verdict,
		      verdict == SOFT_ACCESS_ERROR ? PLV_EVENT_QP_ACCESS_ERR : PLV_EVENT_QP_REQ_ERR,
		      fault, NULL, 0);
}

static __rte_noinline __attribute__((cold)) enum soft_verdict
reject_access(struct soft_qp *qp, uint32_t key, uint64_t addr, uint32_t length, uint32_t rights,
	      enum soft_fault fault)
{
	return reject(qp, SOFT_ACCESS_ERROR, PLV_EVENT_QP_ACCESS_ERR, fault,
		      &(struct plv_sge){ addr, length, key }, rights);
}

/* A request whose lengths or alignment are wrong. */
static enum soft_verdict
reject_shape(struct soft_qp *qp)
{
	return reject(qp, SOFT_INVALID_REQUEST, PLV_EVENT_QP_ACCESS_ERR, 0, NULL, 0);
}

static __attribute__((cold)) enum soft_verdict
not_ready(struct soft_qp *qp)
{
	if (qp->base.init.type == PLV_QPT_RC) {
		soft_count_rnr_nak_sent(qp);
		soft_rnr_wait_begin(qp);
	} else {
		soft_count(soft_poller_of(qp), SOFT_RX_DROPS, 1);
		soft_abandon_message(qp);
	}
	return SOFT_NOT_READY;
}

static __attribute__((cold)) enum soft_verdict
admit_slowly(struct soft_qp *qp, uint32_t rights)
{
	const bool is_first = plv_load(&qp->base.state) == PLV_QPS_RTR && !qp->established;

	if (qp->is_closing)
		return SOFT_NOT_READY;
	qp->established |= is_first;
	soft_qp_review_admission(qp);
	if (is_first) {
		qp->dev->transport->qp_changed(qp, 0);
		plv_raise_event(&qp->dev->base, PLV_EVENT_COMM_EST, qp, 0);
	}
	if (qp->in.open && qp->base.init.type == PLV_QPT_RC)
		return soft_reject(qp, SOFT_INVALID_REQUEST, 0);
	if (qp->admits & rights)
		return SOFT_OK;
	return soft_reject(qp, SOFT_INVALID_REQUEST,
			   qp->base.attr.access & rights ? SOFT_FAULT_NONE : SOFT_FAULT_RIGHTS);
}

/* What every new request must pass. `rights` is the one bit that it needs of the QP. */
static __rte_always_inline enum soft_verdict
admit(struct soft_qp *qp, uint32_t rights)
{
	return likely(soft_qp_admits(qp, rights)) ? SOFT_OK : admit_slowly(qp, rights);
}

/* An empty range names no memory, and passes whatever its key. */
static __rte_always_inline enum soft_verdict
check_remote(struct soft_qp *qp, uint32_t key, uint64_t addr, uint32_t length, uint32_t rights,
	     const struct soft_mr **mr)
{
	enum soft_fault fault =
		length ? soft_key_check(qp, qp->base.pd, key, addr, length, rights, mr)
		       : SOFT_FAULT_NONE;

	return unlikely(fault) ? reject_access(qp, key, addr, length, rights, fault) : SOFT_OK;
}

/* Store bytes at `offset` of the receive in use, which has room for them. */
static inline enum soft_fault
place(struct soft_qp *qp, uint32_t offset, const void *data, uint32_t length)
{
	const struct soft_rqe *rqe = qp->in.rqe;
	const struct plv_sge *sge = rqe->sges;
	uint8_t *buffer = soft_plain_buffer(qp, rqe);

	if (likely(buffer)) {
		soft_copy_arrival(buffer + offset, data, length);
		return SOFT_FAULT_NONE;
	}
	/* One bad piece spares the others too. */
	return (offset ? SOFT_FAULT_NONE
		       : soft_sges_check(qp, qp->rq->pd, sge, rqe->num_sge, PLV_ACCESS_LOCAL_WRITE))
		       ?: soft_sges_write(qp, qp->rq->pd, sge, offset, data, length);
}

static inline void
finish_message(struct soft_qp *qp, const struct soft_fragment *f, uint8_t opcode, uint16_t flags,
	       uint32_t length)
{
	soft_end_receive(qp, (struct soft_arrival){
				     .opcode = opcode,
				     .flags = flags | (f->solicited ? PLV_WC_SOLICITED : 0),
				     .length = length,
				     .imm = f->imm,
				     .src_qp = qp->base.attr.dest_qpn,
			     });
}

static inline enum soft_verdict
respond_to_send(struct soft_qp *qp, const struct soft_fragment *f)
{
	uint32_t offset = f->first ? 0 : qp->in.offset;
	const bool invalidates = f->opcode == PLV_WR_SEND_INV && f->last;
	enum soft_fault fault;

	if (unlikely(!take_receive(qp)))
		return not_ready(qp);
	if (unlikely(f->length > qp->in.rqe->length - offset))
		return fail_receive(qp, PLV_WC_LOC_LEN_ERR, 0);
	if (unlikely(invalidates)) {
		fault = soft_invalidate(qp, f->imm, SOFT_PEER_ASKS);
		if (fault)
			return soft_reject(qp, SOFT_INVALID_REQUEST, fault);
	}
	fault = place(qp, offset, f->data, f->length);
	if (unlikely(fault))
		return fail_receive(qp, PLV_WC_LOC_PROT_ERR, fault);
	offset += f->length;
	if (!f->last) {
		qp->in.open = PLV_OPS_SEND;
		qp->in.offset = offset;
		return SOFT_OK;
	}
	qp->in.open = 0;
	if (unlikely(invalidates))
		soft_invalidate(qp, f->imm, SOFT_BY_PEER);
	finish_message(qp, f, PLV_WC_RECV,
		       invalidates		      ? PLV_WC_WITH_INV
		       : f->opcode == PLV_WR_SEND_IMM ? PLV_WC_WITH_IMM
						      : 0,
		       offset);
	return SOFT_OK;
}

static __rte_always_inline enum soft_verdict
respond_to_write(struct soft_qp *qp, const struct soft_fragment *f)
{
	struct soft_inbound *in = &qp->in;
	const struct soft_mr *mr = NULL;

	if (f->opcode == PLV_WR_WRITE_IMM && unlikely(!take_receive(qp)))
		return not_ready(qp);
	if (f->first) {
		in->addr = f->addr;
		in->key = f->key;
		in->total = f->total;
		in->offset = 0;
	}

	uint32_t rest = in->total - in->offset;

	if (unlikely(f->last ? f->length != rest : f->length > rest))
		return reject_shape(qp);

	/* All the rest is checked each time, so a WRITE that does not fit stores nothing. */
	enum soft_verdict verdict = check_remote(qp, in->key, in->addr + in->offset, rest,
						 PLV_ACCESS_REMOTE_WRITE, &mr);

	if (unlikely(verdict))
		return verdict;

	uint8_t *memory = mr ? soft_mr_plain(mr, in->addr + in->offset) : NULL;

	if (likely(memory && f->length && f->length <= SOFT_COPY_STEP))
		soft_copy_in_order(memory, f->data, f->length);
	else if (mr && soft_mr_write(mr, in->addr + in->offset, f->data, f->length))
		return soft_reject(qp, SOFT_ACCESS_ERROR, SOFT_FAULT_TRANSLATION);
	in->offset += f->length;
	in->open = f->last ? 0 : PLV_OPS_WRITE;
	if (f->last && f->opcode == PLV_WR_WRITE_IMM)
		finish_message(qp, f, PLV_WC_RECV_WRITE_IMM, PLV_WC_WITH_IMM, in->total);
	else if (unlikely(qp->base.init.flags & PLV_QP_F_ACK_FIRST) && f->last)
		soft_turns_note_write(qp);
	return SOFT_OK;
}

static __rte_always_inline enum soft_verdict
respond(struct soft_qp *qp, const struct soft_fragment *fragment)
{
	bool writes = plv_op_in(fragment->opcode, PLV_OPS_WRITE);
	enum soft_verdict verdict;

	if (likely(fragment->first))
		verdict = admit(qp, writes ? PLV_ACCESS_REMOTE_WRITE : SOFT_ADMIT_SEND);
	else
		verdict = plv_op_in(fragment->opcode, qp->in.open)
				  ? SOFT_OK
				  : soft_reject(qp, SOFT_INVALID_REQUEST, 0);
	if (unlikely(verdict))
		return verdict;
	verdict = writes ? respond_to_write(qp, fragment) : respond_to_send(qp, fragment);
	/* A message whose completion was lost must not be acknowledged. */
	if (unlikely(soft_poller_of(qp)->cq_overflowed) && !verdict && soft_qp_lost_its_cq(qp)) {
		soft_qp_fatal(qp, SOFT_CQ_LOST);
		return SOFT_OPERATION_ERROR;
	}
	return verdict;
}

enum soft_verdict
soft_respond(struct soft_qp *qp, const struct soft_fragment *fragment)
{
	return respond(qp, fragment);
}

enum soft_verdict
soft_respond_to_write(struct soft_qp *qp, uint32_t key, uint64_t addr, const void *data,
		      uint32_t length)
{
	const struct soft_fragment whole = { .data = data,
					     .length = length,
					     .opcode = PLV_WR_WRITE,
					     .first = true,
					     .last = true,
					     .total = length,
					     .key = key,
					     .addr = addr };

	return respond(qp, &whole);
}

uint8_t *
soft_inbound_claim(struct soft_qp *qp, uint32_t length)
{
	struct soft_inbound *in = &qp->in;
	const struct soft_mr *mr;
	uint8_t *start = NULL;

	if (in->open == PLV_OPS_SEND && length <= in->rqe->length - in->offset)
		start = soft_plain_buffer(qp, in->rqe);
	else if (soft_write_has_more(qp, length) &&
		 !soft_key_check(qp, qp->base.pd, in->key, in->addr, in->total,
				 PLV_ACCESS_REMOTE_WRITE, &mr))
		start = soft_mr_plain(mr, in->addr);
	if (!start)
		return NULL;
	in->offset += length;
	/* The caller's stores follow an earlier request's, as in soft_copy_in_order(). */
	rte_smp_wmb();
	return start + (in->offset - length);
}

enum soft_verdict
soft_read_begin(struct soft_qp *qp, uint32_t key, uint64_t addr, uint32_t length)
{
	const struct soft_mr *mr;

	return admit(qp, PLV_ACCESS_REMOTE_READ)
		       ?: check_remote(qp, key, addr, length, PLV_ACCESS_REMOTE_READ, &mr);
}

enum soft_verdict
soft_read(struct soft_qp *qp, uint32_t key, uint64_t addr, void *to, uint32_t length)
{
	const struct soft_mr *mr = NULL;

	if (unlikely(!(qp->admits & PLV_ACCESS_REMOTE_READ)))
		return soft_reject(qp, SOFT_INVALID_REQUEST, SOFT_FAULT_RIGHTS);

	enum soft_verdict verdict =
		check_remote(qp, key, addr, length, PLV_ACCESS_REMOTE_READ, &mr);

	if (mr && unlikely(soft_mr_read(mr, addr, to, length)))
		return soft_reject(qp, SOFT_ACCESS_ERROR, SOFT_FAULT_TRANSLATION);
	return verdict;
}

bool
soft_read_again(struct soft_qp *qp, uint32_t key, uint64_t addr, void *to, uint32_t length)
{
	const struct soft_mr *mr;

	return soft_qp_may_repeat_reads(qp) &&
	       (!length ||
		(!soft_key_check(qp, qp->base.pd, key, addr, length, PLV_ACCESS_REMOTE_READ, &mr) &&
		 !soft_mr_read(mr, addr, to, length)));
}

enum soft_verdict
soft_atomic(struct soft_qp *qp, const struct soft_atomic *atomic, uint64_t *old_value)
{
	const uint32_t length = sizeof(*old_value);
	const struct soft_mr *mr = NULL;
	enum soft_verdict verdict = admit(qp, PLV_ACCESS_REMOTE_ATOMIC);

	if (!verdict && atomic->addr % length)
		verdict = reject_shape(qp);
	verdict = verdict
			  ?: check_remote(qp, atomic->key, atomic->addr, length,
					  PLV_ACCESS_REMOTE_ATOMIC, &mr);
	if (!mr)
		return verdict;

	const bool takes_lock = unlikely(plv_load(&qp->dev->on_demand_regions));

	if (takes_lock)
		plv_lock(&qp->dev->atomic_lock);

	const enum soft_fault fault = soft_mr_atomic(mr, atomic->addr, atomic, old_value);

	if (takes_lock)
		plv_unlock(&qp->dev->atomic_lock);
	return unlikely(fault) ? soft_reject(qp, SOFT_ACCESS_ERROR, fault) : SOFT_OK;
}

void
soft_deliver(struct soft_qp *qp, const struct soft_datagram *datagram)
{
	if (unlikely(datagram->qkey != qp->base.attr.qkey)) {
		soft_count(soft_poller_of(qp), SOFT_QKEY_VIOLATIONS, 1);
		soft_count(soft_poller_of(qp), SOFT_RX_DROPS, 1);
		return;
	}
	/* Anybody can send a datagram that is too long, so it must not fail the QP. */
	if (unlikely(!take_receive(qp) ||
		     PLV_GRH_SIZE + (uint64_t)datagram->length > qp->in.rqe->length)) {
		soft_count(soft_poller_of(qp), SOFT_RX_DROPS, 1);
		return;
	}

	enum soft_fault fault =
		place(qp, 0, datagram->grh, PLV_GRH_SIZE)
			?: place(qp, PLV_GRH_SIZE, datagram->data, datagram->length);

	if (unlikely(fault)) {
		fail_receive(qp, PLV_WC_LOC_PROT_ERR, fault);
		return;
	}
	soft_end_receive(qp, (struct soft_arrival){
				     .opcode = PLV_WC_RECV,
				     .flags = PLV_WC_GRH | datagram->flags,
				     .length = PLV_GRH_SIZE + datagram->length,
				     .imm = datagram->imm,
				     .src_qp = datagram->src_qp,
				     .pkey_index = datagram->pkey_index,
				     .sl = datagram->sl,
			     });
}

void
soft_return_datagram(struct soft_qp *qp, const struct plv_gid *host, const void *data,
		     uint32_t length, uint16_t flags)
{
	uint8_t grh[PLV_GRH_SIZE];

	length = RTE_MIN(length, (uint32_t)SOFT_RETURNED_BYTES);
	plv_grh_build(grh, host, &(struct plv_av){ .dgid = qp->dev->base.port.gids[0] }, length);
	soft_deliver(qp, &(struct soft_datagram){ .grh = grh,
						  .data = data,
						  .length = length,
						  .qkey = qp->base.attr.qkey,
						  .src_qp = PLV_GSI_QPN,
						  .flags = flags });
}
