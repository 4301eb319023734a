/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The send queue, in the order in which a request meets it:
 *
 * 1. soft_post_send() checks the request and copies it into a WQE.
 * 2. notify() calls the transport's `transmit`, or rings for the thread that does.
 * 3. The transport takes the WQE with soft_sq_peek(), which checks local keys and fences.
 * 4. Once the peer has it, the transport calls soft_sq_retire(), and report() writes the CQE.
 *
 * For a request that needs no check or no CQE, steps 3 and 4 end inline, in requester.h.
 */
#include "soft/core/requester.h"

#include "soft/core/complete.h"
#include "soft/core/dc.h"
#include "soft/core/internal.h"
#include "soft/core/window.h"
#include "verbs/failure.h"
#include "verbs/gid.h"

static inline void
fill_target(struct soft_qp *qp, struct soft_wqe *wqe, struct soft_wqe_extra *extra,
	    const struct plv_send_wr *wr)
{
	wqe->flags |= SOFT_WQE_RETARGET;
	soft_copy(&extra->av, &wr->ah->av, sizeof(extra->av));
	extra->remote_qpn = wr->remote_qpn;
	extra->dc_key = wr->dc_key;
	soft_dci_note_post(qp, wr);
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

/* By their keys, as a region or a window may be gone before the request's turn. */
static void
fill_keys(struct soft_wqe *wqe, struct soft_wqe_extra *extra, const struct plv_send_wr *wr)
{
	if (wr->opcode == PLV_WR_REG_MR)
		wqe->rkey = wr->mr->rkey;
	if (wr->opcode == PLV_WR_BIND_MW) {
		extra->bind_length = wr->bind_length;
		extra->region_key = wr->bind_length ? wr->mr->lkey : 0;
	}
}

/* A QP's first host counts as one that it has long had. */
static void
note_host(struct soft_qp *qp, uint32_t index, const struct plv_gid *host)
{
	if (plv_gid_equal(host, &qp->posted_target.host))
		return;
	plv_store(&qp->host_changed_at, qp->posted_target.qpn ? index : index - SOFT_DATAGRAM_RUN);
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
	plv_count_request(&qp->base, wr->opcode, length);
	soft_wqe_fill_header(wqe, wr, length);
	fill_extra(qp, soft_wqe_extra_at(qp, index), wr);
	if (plv_op_in(wr->opcode, PLV_OPS_LOCAL)) {
		fill_keys(wqe, soft_wqe_extra_at(qp, index), wr);
		return 0;
	}
	if (plv_qp_is_datagram(&qp->base))
		note_host(qp, index, &wr->ah->av.dgid);
	if (qp->base.init.type == PLV_QPT_DCI && !soft_dci_keeps_target(qp, wr))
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

/* Returns its length. */
static __rte_always_inline uint32_t
fill_piece(struct soft_wqe *wqe, const struct plv_send_wr *wr)
{
	const struct plv_sge *sge = wr->sg_list;
	const uint32_t length = sge->length;
	const bool is_inline = wr->flags & PLV_SEND_INLINE;

	soft_wqe_fill_header(wqe, wr, length);
	if (is_inline)
		soft_copy(wqe->sges, (const void *)(uintptr_t)sge->addr, length);
	else
		wqe->sges[0] = *sge;
	return length;
}

static __rte_always_inline unsigned int
fill_run(struct soft_qp *qp, uint32_t index, const struct plv_send_wr *wrs, unsigned int count,
	 bool has_target)
{
	const struct soft_sq_ring ring = qp->sq.ring;
	const struct plv_ah *ah = wrs->ah;
	const uint64_t key = wrs->dc_key;
	const uint32_t qpn = wrs->remote_qpn;
	uint64_t bytes = 0;
	unsigned int i;

	for (i = 0; i < count && likely(plv_send_has_plain_shape(&qp->base, &wrs[i])); i++) {
		if (has_target &&
		    unlikely(wrs[i].ah != ah || wrs[i].dc_key != key || wrs[i].remote_qpn != qpn))
			break;
		bytes += fill_piece(soft_sq_at(ring, index + i), &wrs[i]);
	}
	if (likely(i))
		plv_qp_count_traffic(&qp->base, PLV_STAT_TX_MESSAGES, i, bytes);
	return i;
}

/* The same for a DCI whose requests may each have another target. */
static __rte_always_inline unsigned int
fill_scattered(struct soft_qp *qp, uint32_t index, const struct plv_send_wr *wrs,
	       unsigned int count)
{
	const struct plv_send_wr *wr = wrs;

	for (; wr < wrs + count && likely(plv_send_has_plain_shape(&qp->base, wr)) &&
	       likely(plv_names_a_target(&qp->base, wr));
	     wr++, index++) {
		struct soft_wqe *wqe = soft_wqe_at(qp, index);

		plv_qp_count_traffic(&qp->base, PLV_STAT_TX_MESSAGES, 1, fill_piece(wqe, wr));
		if (!soft_dci_keeps_target(qp, wr))
			fill_target(qp, wqe, soft_wqe_extra_at(qp, index), wr);
	}
	return wr - wrs;
}

/* Queue the leading requests that are one piece of a SEND or WRITE. Returns how many. */
static __rte_always_inline unsigned int
fill_plain(struct soft_qp *qp, uint32_t index, const struct plv_send_wr *wrs, unsigned int count)
{
	if (unlikely(!PLV_FAST_PATHS || !count))
		return 0;
	if (plv_qp_is_connected(&qp->base))
		return fill_run(qp, index, wrs, count, false);
	if (qp->base.init.type != PLV_QPT_DCI)
		return 0;

	/* A request of another shape may have anything in `ah`. */
	const unsigned int kept =
		plv_send_has_plain_shape(&qp->base, wrs) && soft_dci_keeps_target(qp, wrs)
			? fill_run(qp, index, wrs, count, true)
			: 0;

	return kept + fill_scattered(qp, index + kept, wrs + kept, count - kept);
}

uint32_t
soft_send_room(struct plv_qp *base)
{
	struct soft_sq *sq = &((struct soft_qp *)base)->sq;

	return base->init.max_send_wr - (plv_load(&sq->posted) - sq->freed);
}

static inline void
end_burst(struct soft_poller *poller)
{
	if (poller->transport->end_burst)
		poller->transport->end_burst(poller);
}

/* Tell an engine on another thread that the QP has work. */
static void
ring_doorbell(struct soft_qp *qp)
{
	struct soft_poller *poller = soft_poller_of(qp);
	struct soft_doorbells *doorbells = poller->doorbells;
	uint32_t produced = plv_load(&doorbells->produced);

	if (produced - doorbells->known_consumed == SOFT_DOORBELLS)
		doorbells->known_consumed = plv_load_acquire(&doorbells->consumed);
	if (likely(produced - doorbells->known_consumed < SOFT_DOORBELLS)) {
		doorbells->ring[produced % SOFT_DOORBELLS] = qp;
		plv_store_release(&doorbells->produced, produced + 1);
	} else {
		plv_store_release(&doorbells->overflows, plv_load(&doorbells->overflows) + 1);
	}
	plv_poller_wake(&poller->base);
}

__rte_noinline int
soft_qp_notify(struct soft_qp *qp, int posted)
{
	struct soft_poller *poller = soft_poller_of(qp);

	if (qp->runs_engine) {
		plv_gate_enter(&poller->base.gate);
		soft_qp_answer_doorbell(qp);
		end_burst(poller);
		plv_gate_leave(&poller->base.gate);
		plv_poller_wake(&poller->base);
	} else if (likely(!qp->base.init.send_cq->detached)) {
		ring_doorbell(qp);
	} else {
		plv_gate_lock(&poller->base.gate);
		soft_qp_answer_doorbell(qp);
		end_burst(poller);
		plv_poller_unlock_and_wake(&poller->base);
	}
	return posted;
}

/* The usual caller of a send is the engine, and so has nobody to wake. */
static __rte_always_inline int
notify(struct soft_qp *qp, int posted)
{
	struct soft_poller *poller = soft_poller_of(qp);

	if (!qp->runs_engine)
		return soft_qp_notify(qp, posted);
	plv_gate_enter(&poller->base.gate);
	soft_qp_run(qp);
	end_burst(poller);
	plv_gate_leave(&poller->base.gate);
	return posted;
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
		plv_prefetch_to_write(soft_wqe_at(qp, first + i));

	unsigned int filled = fill_plain(qp, first, wrs, count);

	for (; unlikely(filled < count); filled++) {
		err = fill_any(qp, first + filled, &wrs[filled]);
		if (err)
			break;
	}
	if (unlikely(!filled))
		return err;
	if (qp->sq.forced_flags)
		for (unsigned int i = 0; i < filled; i++)
			soft_wqe_at(qp, first + i)->flags |= qp->sq.forced_flags;
	plv_store_release(&qp->sq.posted, first + filled);
	return notify(qp, (int)filled);
}

/* A request by itself is the one whose latency counts. */
static __rte_always_inline int
post(struct plv_qp *base, const struct plv_send_wr *wrs, unsigned int count, bool is_dci)
{
	struct soft_qp *qp = (struct soft_qp *)base;
	uint32_t posted = plv_load(&qp->sq.posted);

	if (count != 1 ||
	    unlikely(!PLV_FAST_PATHS || !plv_can_send(plv_load(&base->state)) ||
		     posted - qp->sq.freed == base->init.max_send_wr || qp->sq.forced_flags ||
		     !(is_dci ? fill_scattered(qp, posted, wrs, 1)
			      : fill_run(qp, posted, wrs, 1, false))))
		return post_burst(base, wrs, count);
	plv_store_release(&qp->sq.posted, posted + 1);
	return notify(qp, 1);
}

static __rte_noinline int
post_unconnected(struct plv_qp *base, const struct plv_send_wr *wrs, unsigned int count)
{
	return likely(base->init.type == PLV_QPT_DCI) ? post(base, wrs, count, true)
						      : post_burst(base, wrs, count);
}

int
soft_post_send(struct plv_qp *base, const struct plv_send_wr *wrs, unsigned int count)
{
	return plv_qp_is_connected(base) ? post(base, wrs, count, false)
					 : post_unconnected(base, wrs, count);
}

static void
retarget(struct soft_qp *qp, const struct soft_wqe_extra *extra)
{
	soft_dci_set_target(qp, &extra->av, extra->remote_qpn, extra->dc_key);
	qp->dev->transport->retarget(qp);
}

static enum soft_fault
register_fast(struct soft_qp *qp, const struct soft_wqe *wqe)
{
	struct soft_mr *mr;
	enum soft_fault fault = soft_fast_mr_find(qp, wqe->rkey, &mr);

	if (fault)
		return fault;
	if (plv_load(&mr->live_key))
		return SOFT_FAULT_KEY;
	mr->access = wqe->imm;
	plv_store_release(&mr->live_key, wqe->rkey | SOFT_KEY_LIVE);
	return SOFT_FAULT_NONE;
}

static __rte_noinline enum soft_fault
execute_locally(struct soft_qp *qp, const struct soft_wqe *wqe)
{
	if (wqe->opcode == PLV_WR_BIND_MW)
		return soft_window_bind(qp, wqe, soft_wqe_extra_at(qp, qp->sq.next));
	return wqe->opcode == PLV_WR_REG_MR ? register_fast(qp, wqe)
					    : soft_invalidate(qp, wqe->imm, SOFT_BY_QP);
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
				      fault == PLV_VENDOR_INJECTED    ? PLV_WC_GENERAL_ERR
				      : wqe->opcode == PLV_WR_BIND_MW ? PLV_WC_MW_BIND_ERR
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

static __rte_noinline const uint8_t *
bounce(struct soft_qp *qp, const struct soft_mr *mr, uint64_t addr, uint32_t *length)
{
	uint8_t *copy = soft_poller_of(qp)->bounce;

	*length = RTE_MIN(*length, SOFT_BOUNCE_BYTES);
	return soft_mr_read(mr, addr, copy, *length) ? NULL : copy;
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
		bytes = unlikely(mr->indirect) ? bounce(qp, mr, sge->addr + offset, length)
					       : soft_mr_run(mr, sge->addr + offset, false, length);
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

/* Report `wqe`, which sq.done has just passed. */
static inline void
report(struct soft_qp *qp, const struct soft_wqe *wqe, enum plv_wc_status status, uint8_t fault)
{
	struct soft_sq *sq = &qp->sq;
	struct soft_cq *cq = (struct soft_cq *)qp->base.init.send_cq;
	struct soft_cqe *cqe = soft_cq_reserve(cq);

	if (unlikely(!cqe))
		return;
	soft_cqe_of_request(cqe, qp, wqe->wr_id, wqe->opcode, wqe->length,
			    soft_sq_note_reported(qp, sq->done));
	cqe->status = status;
	cqe->vendor_err = fault;
	if (status && plv_failure_spares_qp(status, fault))
		cqe->flags = PLV_WC_QP_SURVIVED;
	soft_cq_commit(cq, status);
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
soft_sq_retire_run(struct soft_qp *qp, uint32_t count)
{
	struct soft_sq *sq = &qp->sq;
	struct soft_cq *cq = (struct soft_cq *)qp->base.init.send_cq;
	const struct soft_sq_ring ring = sq->ring;
	const uint32_t end = sq->done + count;

	if (likely(PLV_FAST_PATHS && !sq->held && !sq->fetching && soft_cq_has_room(cq, count))) {
		struct soft_cqe *const cqes = cq->ring;
		const uint32_t mask = cq->mask;
		uint32_t produced = plv_load(&cq->produced), reported = sq->reported;

		for (uint32_t done = sq->done; done != end;) {
			const struct soft_wqe *wqe = soft_sq_at(ring, done++);

			if (!(wqe->flags & PLV_SEND_SIGNALED))
				continue;
			soft_cqe_of_request(&cqes[produced++ & mask], qp, wqe->wr_id, wqe->opcode,
					    wqe->length, done - reported);
			reported = done;
		}
		sq->done = end;
		soft_sq_note_reported(qp, reported);
		plv_store_release(&cq->produced, produced);
	}
	while (sq->done != end)
		soft_sq_retire(qp);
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
soft_qp_flush(struct soft_qp *qp)
{
	soft_sq_flush(qp);
	soft_rq_flush(qp);
	if (qp->srq_rqe)
		soft_qp_raise(qp, PLV_EVENT_QP_LAST_WQE_REACHED, 0);
}

void
soft_qp_fatal(struct soft_qp *qp, enum soft_fatality cause)
{
	uint32_t state = plv_load(&qp->base.state);

	if (state == PLV_QPS_RESET || state == PLV_QPS_ERR)
		return;
	soft_explain_fatality(qp, cause);
	soft_qp_halt(qp);
	soft_qp_raise(qp, PLV_EVENT_QP_FATAL, 0);
	soft_qp_flush(qp);
}

void
soft_sq_fail_because(struct soft_qp *qp, enum plv_wc_status status, const char *why)
{
	soft_explain_request(qp, status, why);

	const struct soft_wqe *wqe = soft_wqe_at(qp, qp->sq.done++);

	/* Whoever polls the error must find the QP in ERR, and its buffers out of use. */
	soft_qp_halt(qp);
	report(qp, wqe, status, wqe->fault);
	soft_qp_flush(qp);
}

void
soft_sq_fail(struct soft_qp *qp, enum plv_wc_status status)
{
	soft_sq_fail_because(qp, status, NULL);
}

static void
skip_oldest(struct soft_qp *qp, const struct soft_wqe *wqe)
{
	struct soft_sq *sq = &qp->sq;

	soft_explain_request(qp, wqe->status, NULL);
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
