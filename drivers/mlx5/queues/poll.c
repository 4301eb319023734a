/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reading completions. A CQE counts only if it names a QP of this CQ, and a request that is
 * outstanding there. Successes take take_sends() or take_receive(), and all else take_other().
 */
#include "mlx5/queues/queues.h"
#include "verbs/failure.h"

#define WHY_BAD_COMPLETION                                                                         \
	"the adapter wrote a completion that makes no sense; run plv-info --selftest"

static_assert(offsetof(struct plv_wc, byte_len) - offsetof(struct plv_wc, status) ==
		      offsetof(union cx_outcome, byte_len),
	      "an outcome is a slice of a completion");

/* From `imm` to `vendor_err`. Copying a whole struct plv_wc would go through the stack. */
typedef uint32_t four_words __attribute__((vector_size(16)));

static inline void
fill_wc(struct plv_wc *wc, uint64_t wr_id, void *context, uint64_t outcome, four_words from_imm)
{
	const size_t rest = offsetof(struct plv_wc, imm) + sizeof(from_imm);

	wc->wr_id = wr_id;
	wc->qp_context = context;
	memcpy((char *)wc + offsetof(struct plv_wc, status), &outcome, sizeof(outcome));
	memcpy((char *)wc + offsetof(struct plv_wc, imm), &from_imm, sizeof(from_imm));
	memset((char *)wc + rest, 0, sizeof(*wc) - rest);
}

/*
 * Make completions of the leading CQEs that are for outstanding sends of `qp`, as the first is,
 * and return how many. Those after the first must be successes. `count` is at least 1, and stops
 * at the ring's end.
 */
static __rte_always_inline uint32_t
take_sends(struct cx_qp *qp, const struct cx_cqe *cqe, uint32_t lap, struct plv_wc *wcs,
	   uint32_t count)
{
	struct cx_sq *sq = &qp->sq;
	const struct cx_send_slot *const slots = sq->slots;
	const four_words from_imm = { 0, (qp->base.owner ?: &qp->base)->num, 0, 0 };
	const rte_be32_t qpn = cqe->opcode_qpn;
	const uint32_t mask = sq->mask, posted = sq->posted;
	void *const context = qp->base.init.context;
	uint32_t open = posted - sq->completed, taken = 0;

	for (;;) {
		const struct cx_send_slot *slot = &slots[rte_be_to_cpu_16(cqe->index) & mask];
		const uint32_t later = posted - slot->number;

		if (unlikely(later >= open))
			break;
		open = later;
		fill_wc(wcs++, slot->wr_id, context, slot->outcome.word, from_imm);
		if (++taken == count || cx_cqe_tag(++cqe, lap) ||
		    (cqe->opcode_qpn ^ qpn) & RTE_BE32(CX_INDEX_MASK))
			break;
	}
	plv_qp_count(&qp->base, PLV_STAT_SENDS_ENDED, posted - open - sq->completed);
	sq->completed = posted - open;
	return taken;
}

static __rte_noinline uint32_t
take_run_of_sends(struct cx_qp *qp, const struct cx_cqe *cqe, uint32_t lap, struct plv_wc *wcs,
		  uint32_t count)
{
	return take_sends(qp, cqe, lap, wcs, count);
}

/* Free the receive that a CQE is for. False if there is none. */
static inline bool
finish_receive(struct cx_qp *qp, const struct cx_cqe *cqe, uint64_t *wr_id)
{
	struct cx_srq *srq = CX_OF(srq, qp->base.init.srq);
	const uint32_t slot = rte_be_to_cpu_16(cqe->index);
	struct cx_rq *rq = &qp->rq;

	if (srq ? unlikely(!cx_srq_holds(srq, slot)) : unlikely(rq->ci == rq->pi))
		return false;
	*wr_id = srq ? srq->slots[slot].wr_id : rq->wr_ids[rq->ci++ & rq->mask];
	if (srq)
		cx_srq_release(srq, slot);
	return true;
}

/* `kind` is that of a successful receive. */
static inline void
fill_receive(struct plv_wc *wc, const struct cx_cqe *cqe, uint32_t kind, uint64_t wr_id,
	     void *context, uint32_t qp_num)
{
	static const union cx_outcome outcomes[] = {
		[CX_CQE_GOT_WRITE_IMM] = { .opcode = PLV_WC_RECV_WRITE_IMM,
					   .flags = PLV_WC_WITH_IMM },
		[CX_CQE_GOT_SEND] = { .opcode = PLV_WC_RECV },
		[CX_CQE_GOT_SEND_IMM] = { .opcode = PLV_WC_RECV, .flags = PLV_WC_WITH_IMM },
		[CX_CQE_GOT_SEND_INV] = { .opcode = PLV_WC_RECV, .flags = PLV_WC_WITH_INV },
	};
	union cx_outcome outcome = outcomes[kind];

	outcome.byte_len = rte_be_to_cpu_32(cqe->length);
	fill_wc(wc, wr_id, context, outcome.word,
		(four_words){ kind == CX_CQE_GOT_SEND ? 0 : rte_be_to_cpu_32(cqe->imm), qp_num, 0,
			      0 });
}

/* QP1 is told the packet's P_Key, of which the top bit is only the sender's membership. */
static uint16_t
pkey_index_of(const struct plv_port_info *port, uint32_t pkey)
{
	for (uint32_t i = 0; i < port->pkey_count; i++)
		if (!((port->pkeys[i] ^ pkey) & INT16_MAX))
			return (uint16_t)i;
	return 0;
}

static inline void
add_sender(struct plv_wc *wc, const struct plv_qp *qp, const struct cx_cqe *cqe)
{
	const struct plv_device *dev = qp->pd->dev;
	const uint32_t source = rte_be_to_cpu_32(cqe->source);

	wc->src_qp = source & CX_INDEX_MASK;
	if (qp->init.type == PLV_QPT_DCT)
		return;
	wc->flags |= source & CX_CQE_GRH_MASK ? PLV_WC_GRH : 0;
	if (qp->init.type == PLV_QPT_GSI && !(wc->flags & PLV_WC_WITH_IMM))
		wc->pkey_index = pkey_index_of(&dev->port, rte_be_to_cpu_32(cqe->imm));
	if (dev->info.protocol == PLV_PROTOCOL_INFINIBAND) {
		wc->sl = source >> CX_CQE_SL_SHIFT & CX_CQE_SL_MASK;
		wc->slid = rte_be_to_cpu_16(cqe->source_lid);
	}
}

static inline uint32_t
take_receive(struct cx_qp *qp, const struct cx_cqe *cqe, uint32_t kind, struct plv_wc *wc)
{
	uint64_t wr_id;

	if (!finish_receive(qp, cqe, &wr_id))
		return 0;
	fill_receive(wc, cqe, kind, wr_id, qp->base.init.context, qp->base.num);
	if (!plv_qp_is_connected(&qp->base))
		add_sender(wc, &qp->base, cqe);
	plv_qp_count_traffic(&qp->base, PLV_STAT_RX_MESSAGES, 1, wc->byte_len);
	return 1;
}

static void
add_error(struct plv_wc *wc, const struct cx_cqe *cqe)
{
	static const uint8_t statuses[UINT8_MAX + 1] = {
		[CX_ERR_LOCAL_LENGTH] = PLV_WC_LOC_LEN_ERR,
		[CX_ERR_LOCAL_QP_OP] = PLV_WC_LOC_QP_OP_ERR,
		[CX_ERR_LOCAL_PROTECTION] = PLV_WC_LOC_PROT_ERR,
		[CX_ERR_FLUSHED] = PLV_WC_WR_FLUSH_ERR,
		[CX_ERR_BIND] = PLV_WC_MW_BIND_ERR,
		[CX_ERR_BAD_RESPONSE] = PLV_WC_BAD_RESP_ERR,
		[CX_ERR_LOCAL_ACCESS] = PLV_WC_LOC_ACCESS_ERR,
		[CX_ERR_REMOTE_INVALID] = PLV_WC_REM_INV_REQ_ERR,
		[CX_ERR_REMOTE_ACCESS] = PLV_WC_REM_ACCESS_ERR,
		[CX_ERR_REMOTE_OP] = PLV_WC_REM_OP_ERR,
		[CX_ERR_RETRIES] = PLV_WC_RETRY_EXC_ERR,
		[CX_ERR_RNR_RETRIES] = PLV_WC_RNR_RETRY_EXC_ERR,
	};

	wc->status = statuses[cqe->syndrome] ?: PLV_WC_GENERAL_ERR;
	/* With the syndrome, a general error's code cannot be taken for one of enum
	 * plv_vendor_code. */
	wc->vendor_err = cqe->vendor_syndrome |
			 (statuses[cqe->syndrome] ? 0 : CX_VENDOR_UNKNOWN | cqe->syndrome << 8);
	wc->flags = 0;
	wc->byte_len = 0;
}

static void
report_error(struct cx_qp *qp, const struct cx_cqe *cqe, struct plv_wc *wc)
{
	struct plv_gid peer;

	add_error(wc, cqe);

	struct plv_failure failure = plv_failure_of(wc);

	if (failure.subject == PLV_FAILED_REQUEST)
		cx_describe_request(qp, rte_be_to_cpu_16(cqe->index), &failure, &peer);
	plv_qp_note_failure(&qp->base, &failure);
	qp->route->error_completions++;
	/* A DCT goes on serving its other initiators. */
	if (qp->base.init.type != PLV_QPT_DCT)
		cx_qp_fail(qp);
}

static uint32_t
take_kept(struct cx_cq *cq, const struct cx_cqe *cqe, struct plv_wc *wc)
{
	const bool has_failed = cqe->signature == CX_CQE_RECEIVE_ERROR;
	struct cx_kept kept;

	memcpy(&kept, cqe, sizeof(kept));
	if (kept.srq)
		cx_srq_release(kept.srq, rte_be_to_cpu_16(cqe->index));
	cq->base.leftover_cqes--;
	fill_receive(wc, cqe, has_failed ? CX_CQE_GOT_SEND : cqe->signature, kept.wr_id,
		     kept.context, cx_cqe_qpn(cqe));
	wc->src_qp = rte_be_to_cpu_32(cqe->source) & CX_INDEX_MASK;
	if (has_failed)
		add_error(wc, cqe);
	return 1;
}

/* An SRQ's receive of on-demand memory that is absent. The sender will repeat its message. */
static bool
is_page_fault(const struct cx_srq *srq, const struct cx_cqe *cqe)
{
	return srq && cqe->syndrome == CX_ERR_ABORTED &&
	       cqe->vendor_syndrome == CX_VENDOR_PAGE_FAULT &&
	       cx_srq_holds(srq, rte_be_to_cpu_16(cqe->index));
}

/* Take any other CQE; `qp` may be NULL. Returns how many completions it gives: 0 or 1. */
static __rte_noinline __rte_cold uint32_t
take_other(struct cx_cq *cq, struct cx_qp *qp, const struct cx_cqe *cqe, struct plv_wc *wc)
{
	const uint32_t kind = cqe->kind_owner >> CX_CQE_KIND_SHIFT;
	const bool sends = qp && qp->base.init.send_cq == &cq->base && qp->sq.slots;
	const bool receives = qp && qp->base.init.recv_cq == &cq->base;
	uint64_t wr_id;

	if (kind == CX_CQE_KEPT && cq->base.leftover_cqes)
		return take_kept(cq, cqe, wc);
	if (kind == CX_CQE_RECEIVE_ERROR && receives &&
	    is_page_fault(CX_OF(srq, qp->base.init.srq), cqe)) {
		cx_srq_repost(CX_OF(srq, qp->base.init.srq), rte_be_to_cpu_16(cqe->index));
		return 0;
	}
	if (kind == CX_CQE_RECEIVE_ERROR && receives && finish_receive(qp, cqe, &wr_id)) {
		fill_receive(wc, cqe, CX_CQE_GOT_SEND, wr_id, qp->base.init.context, qp->base.num);
		plv_qp_count(&qp->base, PLV_STAT_RECVS_FAILED, 1);
		report_error(qp, cqe, wc);
		return 1;
	}
	if (kind == CX_CQE_SEND_ERROR && sends && take_run_of_sends(qp, cqe, 0, wc, 1)) {
		report_error(qp, cqe, wc);
		return 1;
	}
	/* A request may now never complete, so its QP must not go on. */
	cq->route->bad_completions++;
	if (qp && qp->base.init.type != PLV_QPT_DCT && plv_load(&qp->base.state) != PLV_QPS_RESET &&
	    !plv_load(&qp->has_failed)) {
		plv_qp_note_failure(&qp->base, &(struct plv_failure){ .subject = PLV_FAILED_QP,
								      .why = WHY_BAD_COMPLETION });
		cx_qp_fail(qp);
		if (!qp->base.owner)
			plv_raise_event(qp->base.pd->dev, PLV_EVENT_QP_FATAL, qp, 0);
	}
	return 0;
}

static inline bool
sends_to(const struct cx_qp *qp, const struct cx_cq *cq)
{
	return qp && qp->base.init.send_cq == &cq->base && qp->sq.posted != qp->sq.completed;
}

static __rte_noinline int
poll_entries(struct cx_cq *cq, struct plv_wc *wcs, uint32_t count)
{
	uint32_t ci = cq->ci, done = 0;

	while (done < count) {
		const struct cx_cqe *cqe = cx_cqe_at(cq, ci);
		const uint32_t lap = cx_lap_of(cq, ci), tag = cx_cqe_tag(cqe, lap);
		const uint32_t kind = tag >> CX_CQE_KIND_SHIFT;

		if (tag & CX_OWNER)
			break;

		struct cx_qp *qp = cx_cq_find(cq, cx_cqe_qpn(cqe));
		uint32_t taken = 0;

		if (kind == CX_CQE_SENT && likely(sends_to(qp, cq)))
			taken = take_run_of_sends(qp, cqe, lap, wcs + done,
						  RTE_MIN(count - done, (~ci & cq->mask) + 1));
		else if (likely(kind - 1 < CX_CQE_GOT_SEND_INV && qp &&
				qp->base.init.recv_cq == &cq->base))
			taken = take_receive(qp, cqe, kind, wcs + done);
		ci += taken ?: 1;
		done += likely(taken) ? taken : take_other(cq, qp, cqe, wcs + done);
	}
	cx_cq_consume(cq, ci);
	return (int)done;
}

static __rte_noinline __rte_cold int
refuse_poll(const struct cx_cq *cq)
{
	if (plv_load(&cq->is_broken))
		return plv_fail(EOVERFLOW, "the adapter has reported an error on CQ %u",
				cq->number);
	return plv_refuse_dead(cq->base.poller->dev);
}

/* The CQ's next entry is new, and `tag` is its last byte. Latency counts a lone send's
 * instructions. */
static __rte_noinline int
poll_first(struct cx_cq *cq, struct plv_wc *wcs, uint32_t count, const struct cx_cqe *cqe,
	   uint32_t tag)
{
	const uint32_t next = cq->ci + 1;

	if (tag || !count || cx_cqe_is_new(cq, next))
		return poll_entries(cq, wcs, count);

	struct cx_qp *qp = cx_cq_find(cq, cx_cqe_qpn(cqe));

	if (unlikely(!sends_to(qp, cq) || !take_sends(qp, cqe, 0, wcs, 1)))
		return poll_entries(cq, wcs, count);
	cx_cq_consume(cq, next);
	return 1;
}

int
cx_poll(struct plv_cq *base, struct plv_wc *wcs, unsigned int count)
{
	struct cx_cq *cq = CX_OF(cq, base);
	const struct cx_cqe *cqe = cx_cqe_at(cq, cq->ci);
	const uint32_t tag = cx_cqe_tag(cqe, cx_lap_of(cq, cq->ci));

	if (!(tag & CX_OWNER))
		return poll_first(cq, wcs, count, cqe, tag);
	return unlikely(plv_load(&cq->is_broken) || plv_load(&base->poller->dev->death))
		       ? refuse_poll(cq)
		       : 0;
}
