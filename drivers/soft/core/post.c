/* SPDX-License-Identifier: BSD-3-Clause */
/* The application's side of the work queues. */
#include "soft/core/internal.h"
#include "soft/core/requester.h"
#include "soft/core/responder.h"
#include "verbs/gid.h"

static __rte_always_inline void
run(struct soft_poller *poller, struct soft_qp *qp)
{
	soft_qp_run(qp);
	if (poller->transport->end_burst)
		poller->transport->end_burst(poller);
}

static __rte_noinline void
notify_from_outside(struct soft_qp *qp)
{
	struct soft_poller *poller = soft_poller_of(qp);

	if (likely(!qp->base.init.send_cq->detached)) {
		soft_ring_doorbell(qp);
		return;
	}
	plv_gate_lock(&poller->base.gate);
	run(poller, qp);
	plv_poller_unlock_and_wake(&poller->base);
}

static __rte_always_inline void
notify(struct soft_qp *qp)
{
	struct soft_poller *poller = soft_poller_of(qp);

	if (!qp->runs_engine) {
		notify_from_outside(qp);
		return;
	}
	plv_gate_enter(&poller->base.gate);
	run(poller, qp);
	plv_gate_leave(&poller->base.gate);
}

/* From `opcode` to `remote_addr`, a request and its WQE are alike. */
#define ALIKE_BYTES 16
static_assert(offsetof(struct plv_send_wr, rkey) - offsetof(struct plv_send_wr, opcode) ==
		      ALIKE_BYTES,
	      "one copy");
static_assert(offsetof(struct soft_wqe, rkey) - offsetof(struct soft_wqe, opcode) == ALIKE_BYTES,
	      "one copy");

static inline void
fill_header(struct soft_wqe *wqe, const struct plv_send_wr *wr, uint32_t length)
{
	wqe->wr_id = wr->wr_id;
	memcpy((char *)wqe + offsetof(struct soft_wqe, opcode),
	       (const char *)wr + offsetof(struct plv_send_wr, opcode), ALIKE_BYTES);
	wqe->rkey = wr->rkey;
	wqe->length = length;
	wqe->status = wqe->fault = 0;
}

/* Whether a DCI's request goes where the one before it went. */
static inline bool
keeps_target(const struct soft_qp *qp, const struct plv_send_wr *wr)
{
	return wr->ah && wr->ah->serial == qp->posted_target.ah_serial &&
	       wr->remote_qpn == qp->posted_target.qpn && wr->dc_key == qp->posted_target.key;
}

static void
fill_target(struct soft_qp *qp, struct soft_wqe *wqe, struct soft_wqe_extra *extra,
	    const struct plv_send_wr *wr)
{
	wqe->flags |= SOFT_WQE_RETARGET;
	extra->av = wr->ah->av;
	extra->remote_qpn = qp->posted_target.qpn = wr->remote_qpn;
	extra->dc_key = qp->posted_target.key = wr->dc_key;
	qp->posted_target.ah_serial = wr->ah->serial;
}

static void
fill_extra(const struct soft_qp *qp, struct soft_wqe_extra *extra, const struct plv_send_wr *wr)
{
	if (plv_op_in(wr->opcode, PLV_OPS_ATOMIC)) {
		extra->compare_add = wr->compare_add;
		extra->swap = wr->swap;
	}
	if (plv_qp_is_datagram(&qp->base)) {
		extra->av = wr->ah->av;
		extra->remote_qpn = wr->remote_qpn;
		extra->qkey = plv_qkey_of(&qp->base, wr);
		extra->pkey_index = qp->base.init.type == PLV_QPT_GSI ? wr->pkey_index
								      : qp->base.attr.pkey_index;
	}
}

/* A QP's first host counts as one that it has long had. */
static void
note_host(struct soft_qp *qp, uint32_t index, const struct plv_gid *host)
{
	if (plv_gid_equal(host, &qp->posted_target.host))
		return;
	plv_store(&qp->turned_at, qp->posted_target.qpn ? index : index - SOFT_DATAGRAM_RUN);
	qp->posted_target.host = *host;
	qp->posted_target.qpn = UINT32_MAX;
}

static __attribute__((noinline)) int
fill_any(struct soft_qp *qp, uint32_t index, const struct plv_send_wr *wr)
{
	struct soft_wqe *wqe = soft_wqe_at(qp, index);
	uint8_t *data = (uint8_t *)wqe->sges;
	int64_t length = plv_check_send(&qp->base, wr);

	if (length < 0)
		return (int)length;
	fill_header(wqe, wr, length);
	fill_extra(qp, soft_wqe_extra_at(qp, index), wr);
	if (wr->opcode == PLV_WR_REG_MR)
		wqe->rkey = wr->mr->rkey;
	if (plv_op_in(wr->opcode, PLV_OPS_LOCAL))
		return 0;
	if (plv_qp_is_datagram(&qp->base))
		note_host(qp, index, &wr->ah->av.dgid);
	if (qp->base.init.type == PLV_QPT_DCI && !keeps_target(qp, wr))
		fill_target(qp, wqe, soft_wqe_extra_at(qp, index), wr);
	for (unsigned int i = 0; i < wr->num_sge; i++) {
		const struct plv_sge *sge = &wr->sg_list[i];

		if (wr->flags & PLV_SEND_INLINE) {
			soft_copy(data, (const void *)(uintptr_t)sge->addr, sge->length);
			data += sge->length;
		} else {
			wqe->sges[i] = *sge;
		}
	}
	return 0;
}

static __rte_always_inline unsigned int
fill_run(struct soft_qp *qp, uint32_t index, const struct plv_send_wr *wrs, unsigned int count,
	 bool has_target)
{
	const struct soft_sq_ring ring = qp->sq.ring;
	const struct plv_ah *ah = wrs->ah;
	const uint64_t key = wrs->dc_key;
	const uint32_t qpn = wrs->remote_qpn;
	unsigned int i;

	for (i = 0; i < count && likely(plv_send_has_plain_shape(&qp->base, &wrs[i])); i++) {
		if (has_target &&
		    unlikely(wrs[i].ah != ah || wrs[i].dc_key != key || wrs[i].remote_qpn != qpn))
			break;

		const struct plv_sge *sge = wrs[i].sg_list;
		struct soft_wqe *wqe = soft_sq_at(ring, index + i);
		uint32_t length = sge->length;
		bool is_inline = wrs[i].flags & PLV_SEND_INLINE;

		fill_header(wqe, &wrs[i], length);
		if (is_inline)
			soft_copy(wqe->sges, (const void *)(uintptr_t)sge->addr, length);
		else
			wqe->sges[0] = *sge;
	}
	return i;
}

/* Queue the leading requests that are one piece of a SEND or WRITE. Returns how many. */
static __rte_always_inline unsigned int
fill_plain(struct soft_qp *qp, uint32_t index, const struct plv_send_wr *wrs, unsigned int count)
{
	if (unlikely(!PLV_FAST_PATHS || !count))
		return 0;
	if (plv_qp_is_connected(&qp->base))
		return fill_run(qp, index, wrs, count, false);
	/* Only a DCI has a posted_target. A request of another shape may have anything in `ah`. */
	if (!qp->posted_target.ah_serial || !plv_send_has_plain_shape(&qp->base, wrs))
		return 0;
	return keeps_target(qp, wrs) ? fill_run(qp, index, wrs, count, true) : 0;
}

uint32_t
soft_send_room(struct plv_qp *base)
{
	struct soft_sq *sq = &((struct soft_qp *)base)->sq;

	return base->init.max_send_wr - (plv_load(&sq->posted) - sq->freed);
}

static __attribute__((noinline)) int
post_burst(struct plv_qp *base, const struct plv_send_wr *wrs, unsigned int count)
{
	struct soft_qp *qp = (struct soft_qp *)base;
	uint32_t first = plv_load(&qp->sq.posted);
	int err = 0;

	if (unlikely(!plv_can_send(plv_load(&base->state))))
		return plv_refuse_state(base, "a send request");
	count = RTE_MIN(count, soft_send_room(base));
	/* With many QPs the slots have left the cache: let the misses overlap. */
	for (unsigned int i = 0; i < count; i++)
		__builtin_prefetch(soft_wqe_at(qp, first + i), 1);

	unsigned int filled = fill_plain(qp, first, wrs, count);

	for (; unlikely(filled < count); filled++) {
		err = fill_any(qp, first + filled, &wrs[filled]);
		if (err)
			break;
	}
	if (unlikely(!filled))
		return err;
	if (base->init.flags & PLV_QP_F_SIGNAL_ALL)
		for (unsigned int i = 0; i < filled; i++)
			soft_wqe_at(qp, first + i)->flags |= PLV_SEND_SIGNALED;
	plv_store_release(&qp->sq.posted, first + filled);
	notify(qp);
	return (int)filled;
}

int
soft_post_send(struct plv_qp *base, const struct plv_send_wr *wrs, unsigned int count)
{
	struct soft_qp *qp = (struct soft_qp *)base;
	uint32_t posted = plv_load(&qp->sq.posted);

	/* A request by itself is the one whose latency counts. */
	if (count != 1 ||
	    unlikely(!plv_can_send(plv_load(&base->state)) ||
		     posted - qp->sq.freed == base->init.max_send_wr ||
		     base->init.flags & PLV_QP_F_SIGNAL_ALL || !fill_plain(qp, posted, wrs, 1)))
		return post_burst(base, wrs, count);
	plv_store_release(&qp->sq.posted, posted + 1);
	notify(qp);
	return 1;
}

static __rte_always_inline int
post_receives(struct soft_rq *rq, const struct plv_recv_wr *wrs, unsigned int count)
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
	plv_store_release(&rq->posted, first + i);
	return plv_post_result(i, err);
}

/* The QP has failed and must flush the new receives, or its RQ has claimants for them. */
static __rte_noinline int
announce_receives(struct soft_qp *qp, int posted)
{
	struct soft_poller *poller = soft_poller_of(qp);

	if (!qp->runs_engine) {
		notify_from_outside(qp);
		return posted;
	}
	plv_gate_enter(&poller->base.gate);
	soft_rq_share_out(qp->rq);
	if (plv_can_send(plv_load(&qp->base.state)))
		soft_qp_run(qp);
	if (poller->transport->end_burst)
		poller->transport->end_burst(poller);
	plv_gate_leave(&poller->base.gate);
	plv_poller_wake(&poller->base);
	return posted;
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

	int posted = post_receives(&qp->own_rq, wrs, count);

	/* Either the flush sees these receives or this sees ERR: entering ERR has the fence. */
	atomic_signal_fence(memory_order_seq_cst);
	return unlikely(plv_load(&base->state) == PLV_QPS_ERR || plv_load(&qp->own_rq.bell))
		       ? announce_receives(qp, posted)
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
	const int posted = post_receives(rq, wrs, count);

	atomic_signal_fence(memory_order_seq_cst);

	struct soft_qp *claimant = plv_load(&rq->bell);

	return unlikely(claimant) ? announce_receives(claimant, posted) : posted;
}
