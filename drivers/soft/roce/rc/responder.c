/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The RC and UC responders. Requests are executed strictly in order. Those that come early, or
 * while a READ is being answered, wait in the reorder queue.
 */
#include "soft/roce/rc/responder.h"

static inline bool
has_valid_length(const struct roce_qp *qp, const struct roce_frame *frame)
{
	const uint8_t traits = frame->format.traits;

	if (roce_is_fitted(frame->bth) && qp->service == ROCE_RC && frame->length)
		return frame->length <= ROCE_MAX_PAYLOAD;
	return traits & ROCE_LAST
		       ? frame->length <= qp->mtu && (frame->length || traits & ROCE_FIRST)
		       : frame->length == qp->mtu;
}

static __rte_noinline enum soft_verdict
place_fragment(struct roce_qp *qp, const struct roce_frame *frame)
{
	const struct roce_reth *reth = roce_next_header(frame->bth);
	uint8_t traits = frame->format.traits;
	struct soft_fragment fragment = {
		.data = frame->payload,
		.length = frame->length,
		.opcode = frame->format.wr_opcode,
		.first = traits & ROCE_FIRST,
		.last = traits & ROCE_LAST,
		.solicited = frame->bth->flags & ROCE_BTH_SOLICITED,
	};

	if (unlikely(!has_valid_length(qp, frame)))
		return soft_reject(&qp->soft, SOFT_INVALID_REQUEST, 0);
	if (traits & ROCE_HAS_RETH) {
		fragment.addr = be64toh(reth->addr);
		fragment.key = be32toh(reth->rkey);
		fragment.total = be32toh(reth->length);
		qp->resp.middle_length = frame->length + roce_is_fitted(frame->bth) * ROCE_RETH;
	}
	if (traits & ROCE_HAS_IMM)
		fragment.imm = be32toh(roce_imm_before(frame->payload)->value);
	return soft_respond(&qp->soft, &fragment);
}

/* The two commonest whole messages have quicker ways into the core. */
static __rte_always_inline enum soft_verdict
place(struct roce_qp *qp, const struct roce_frame *frame)
{
	const struct roce_bth *bth = frame->bth;
	const struct roce_reth *reth = roce_next_header(bth);

	if (unlikely(!PLV_FAST_PATHS || frame->length > qp->mtu))
		return place_fragment(qp, frame);
	if (bth->opcode == ROCE_WRITE_ONLY && likely(be32toh(reth->length) == frame->length))
		return soft_respond_to_write(&qp->soft, be32toh(reth->rkey), be64toh(reth->addr),
					     frame->payload, frame->length);
	if (bth->opcode == ROCE_SEND_ONLY && soft_can_respond_fast(&qp->soft) &&
	    soft_respond_fast(&qp->soft, frame->payload, frame->length,
			      bth->flags & ROCE_BTH_SOLICITED ? PLV_WC_SOLICITED : 0, 0))
		return SOFT_OK;
	return place_fragment(qp, frame);
}

/* A new READ's or atomic's reply also acknowledges all before it. */
static void
pass_fetch(struct roce_responder *resp, uint32_t psns)
{
	resp->expected += psns;
	resp->msn++;
	resp->pending = resp->naks = 0;
}

static __rte_noinline enum soft_verdict
execute_read(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_reply reply = roce_reply_to(qp, frame);
	enum soft_verdict verdict =
		reply.length > SOFT_MAX_MESSAGE
			? soft_reject(&qp->soft, SOFT_INVALID_REQUEST, 0)
			: soft_read_begin(&qp->soft, reply.key, reply.addr, reply.length);

	if (likely(!verdict)) {
		pass_fetch(&qp->resp, reply.packets);
		roce_start_reply(qp, &reply);
	}
	return verdict;
}

static __rte_noinline enum soft_verdict
execute_atomic(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_responder *resp = &qp->resp;
	const struct roce_atomic_eth *eth = roce_next_header(frame->bth);
	uint32_t slot = resp->atomics % SOFT_MAX_RD_ATOMIC;
	bool swaps = frame->format.wr_opcode == PLV_WR_COMPARE_SWAP;
	struct soft_atomic atomic = { .opcode = frame->format.wr_opcode,
				      .addr = be64toh(eth->addr),
				      .key = be32toh(eth->rkey),
				      .swap = be64toh(eth->swap_add),
				      .compare_add =
					      be64toh(swaps ? eth->compare : eth->swap_add) };
	enum soft_verdict verdict = soft_atomic(&qp->soft, &atomic, &resp->atomic_values[slot]);

	if (likely(!verdict)) {
		resp->atomic_psns[slot] = frame->psn;
		resp->atomics++;
		pass_fetch(resp, 1);
		roce_send_answer(qp, ROCE_SYNDROME_ACK, frame->psn, &resp->atomic_values[slot]);
	}
	return verdict;
}

static __rte_always_inline enum soft_verdict
execute_data(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_responder *resp = &qp->resp;
	enum soft_verdict verdict = place(qp, frame);

	if (unlikely(verdict))
		return verdict;
	resp->expected++;
	resp->msn += !!(frame->format.traits & ROCE_LAST);
	if (unlikely(resp->naks)) {
		/* A NAK that has not left yet is out of date, and the peer awaits news. */
		resp->naks = resp->pending = 0;
		roce_queue_ack(qp);
	} else if (frame->ack_req) {
		roce_queue_ack(qp);
	}
	return SOFT_OK;
}

static __rte_always_inline void
execute(struct roce_qp *qp, const struct roce_frame *frame)
{
	enum soft_verdict verdict;

	if (likely(frame->format.traits & ROCE_HAS_DATA))
		verdict = execute_data(qp, frame);
	else if (!frame->format.size)
		verdict = soft_reject(&qp->soft, SOFT_INVALID_REQUEST, 0);
	else if (frame->format.wr_opcode == PLV_WR_READ)
		verdict = execute_read(qp, frame);
	else
		verdict = execute_atomic(qp, frame);
	if (likely(!verdict))
		return;
	if (verdict != SOFT_NOT_READY) {
		roce_refuse(qp, verdict, frame->psn);
		return;
	}
	roce_queue_rnr_nak(qp);
	if (qp->extension && qp->extension->on_not_ready)
		qp->extension->on_not_ready(qp);
}

static void
repeat_read(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_reply reply = roce_reply_to(qp, frame);
	const struct soft_qp *soft = &qp->soft;
	const struct soft_mr *mr;

	/* If a request was lost, a probe for a part of its reply has been executed in its place. */
	if (reply.packets > qp->resp.expected - reply.psn) {
		if (reply.packets > ROCE_MAX_READ_PIECE) {
			roce_drop(soft_poller_of(soft), ROCE_MALFORMED);
			return;
		}
		qp->resp.expected = reply.psn;
		execute(qp, frame);
		return;
	}
	if (!soft_qp_may_repeat_reads(soft) ||
	    (reply.length && soft_key_check(soft, soft->base.pd, reply.key, reply.addr,
					    reply.length, PLV_ACCESS_REMOTE_READ, &mr))) {
		roce_refuse_repeat(qp, reply.psn);
		return;
	}
	reply.is_repeat = true;
	roce_start_reply(qp, &reply);
}

static void
repeat_atomic(struct roce_qp *qp, uint32_t psn)
{
	struct roce_responder *resp = &qp->resp;

	for (uint32_t age = 1; age <= RTE_MIN(resp->atomics, (uint32_t)SOFT_MAX_RD_ATOMIC); age++) {
		uint32_t slot = (resp->atomics - age) % SOFT_MAX_RD_ATOMIC;

		if (resp->atomic_psns[slot] == psn) {
			roce_send_answer(qp, ROCE_SYNDROME_ACK, psn, &resp->atomic_values[slot]);
			return;
		}
	}
}

static void
refuse_again(struct roce_qp *qp)
{
	soft_count_rnr_nak_sent(&qp->soft);
	roce_queue_rnr_nak(qp);
}

static __rte_noinline void
repeat(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_responder *resp = &qp->resp;

	roce_count(qp, ROCE_DUPLICATES);
	roce_path_on_duplicate(qp, frame->psn);
	if (frame->format.wr_opcode == PLV_WR_READ)
		repeat_read(qp, frame);
	else if (frame->format.traits & ROCE_IS_FETCH)
		repeat_atomic(qp, frame->psn);
	else if (soft_qp_awaits_receive(&qp->soft) || resp->never_ready)
		refuse_again(qp);
	else if (!frame->ack_req || !resp->naks || resp->pending ||
		 !roce_report_gap(qp, ROCE_MAX_NAKS_PER_GAP))
		roce_queue_ack(qp);
}

/* Packets that were placed early. If they are of no WRITE that is arriving, they will come again.
 */
static void
pass_placed(struct roce_qp *qp, const struct roce_reorder_entry *entry)
{
	struct roce_responder *resp = &qp->resp;

	if (entry->psn != resp->expected ||
	    !soft_write_skip(&qp->soft, (uint64_t)entry->psns * resp->middle_length))
		return;
	resp->expected += entry->psns;
	resp->naks = resp->pending = 0;
	roce_queue_ack(qp);
}

static void
execute_kept(struct roce_qp *qp, const struct roce_frame *frame)
{
	if (qp->extension && qp->extension->on_kept_request)
		qp->extension->on_kept_request(qp, frame);
	execute(qp, frame);
}

/* Execute what has waited, up to the next gap. */
static __rte_noinline void
catch_up(struct roce_qp *qp)
{
	struct roce_responder *resp = &qp->resp;
	struct roce_reorder_entry *entry;
	struct roce_frame frame;

	while (!resp->reply.packets && (entry = TAILQ_FIRST(&resp->reorder))) {
		if (roce_psn_before(resp->expected, entry->psn)) {
			roce_report_gap(qp, 1);
			return;
		}
		roce_reorder_take(&resp->reorder, entry, &frame);
		if (!entry->size)
			pass_placed(qp, entry);
		else if (frame.psn == resp->expected)
			execute_kept(qp, &frame);
		else
			repeat(qp, &frame);
		roce_reorder_release(qp, entry);
	}
}

void
roce_resume_reply(struct roce_qp *qp)
{
	roce_send_reply(qp);
	catch_up(qp);
}

/* Whether a READ asks again for the reply that is being sent, from a packet that has left, and for
 * all after that. */
static bool
restarts_reply(const struct roce_qp *qp, const struct roce_frame *frame)
{
	return frame->format.wr_opcode == PLV_WR_READ &&
	       roce_psn_before(frame->psn, qp->resp.reply.psn) &&
	       (!qp->resp.reply.pass || roce_pass_of(qp, frame) != qp->resp.reply.pass);
}

static __rte_noinline void
keep(struct roce_qp *qp, const struct roce_frame *frame)
{
	const bool is_read = frame->format.size && frame->format.wr_opcode == PLV_WR_READ;

	roce_reorder_add(qp, &qp->resp.reorder, frame,
			 is_read ? RTE_MIN(roce_reply_to(qp, frame).packets, ROCE_MAX_CWND) : 1);
}

/* The middle of the WRITE that is arriving may land in any order, and so needs no second copy. */
static bool
place_early(struct roce_qp *qp, const struct roce_frame *frame)
{
	const struct roce_responder *resp = &qp->resp;

	if (frame->bth->opcode != ROCE_WRITE_MIDDLE || frame->length != resp->middle_length ||
	    roce_reorder_has(qp, frame->psn) ||
	    !soft_write_ahead(&qp->soft, (uint64_t)(frame->psn - resp->expected) * frame->length,
			      frame->payload, frame->length))
		return false;
	roce_reorder_note(qp, frame->psn);
	return true;
}

void
roce_on_request(struct roce_qp *qp, struct roce_frame *frame)
{
	struct roce_responder *resp = &qp->resp;

	frame->psn = roce_psn_near(frame->psn, resp->expected);
	if (unlikely(frame->psn != resp->expected) && roce_on_offer(qp, frame))
		return;
	if (unlikely(resp->reply.packets) && !restarts_reply(qp, frame)) {
		keep(qp, frame);
		return;
	}
	if (likely(frame->psn == resp->expected)) {
		execute(qp, frame);
	} else if (roce_psn_before(frame->psn, resp->expected)) {
		repeat(qp, frame);
	} else {
		roce_count(qp, ROCE_OUT_OF_ORDER);
		if (!place_early(qp, frame))
			keep(qp, frame);
		roce_report_gap(qp, 1);
		return;
	}
	if (unlikely(!TAILQ_EMPTY(&resp->reorder)))
		catch_up(qp);
}

void
roce_on_uc_request(struct roce_qp *qp, const struct roce_frame *frame)
{
	bool in_sequence = frame->psn == (qp->resp.expected & PLV_PSN_MASK);

	if (frame->format.traits & ROCE_FIRST || !in_sequence)
		soft_abandon_message(&qp->soft);
	if (!in_sequence)
		roce_count(qp, ROCE_OUT_OF_ORDER);
	qp->resp.expected = frame->psn + 1;
	place_fragment(qp, frame);
}
