/* SPDX-License-Identifier: BSD-3-Clause */
/* What an RC requester sends. Any packet can be made again from its request and its PSN. */
#include "soft/roce/common/segment.h"
#include "soft/roce/rc/rc.h"

/* A QP that sends little, and loses nothing, has no use for more than the standard. */
#define PSNS_BEFORE_OFFER 32
/* READs that lose nothing for so long spare their responder the digests. */
#define PSNS_OF_A_PASS (1u << 16)
#define WHOLE_PIECE UINT32_MAX
#define MAX_ACK_PERIOD 32u
/* On a short path, timing every message would be a good part of its cost. */
#define PSNS_PER_SAMPLE 8u

/*
 * Nothing paces a READ's reply, so a long one is asked for in pieces that fit the
 * window. A repeat ends where its piece did, for a responder may insist on that.
 */
static uint32_t
send_read(struct roce_qp *qp, const struct soft_wqe *wqe, uint32_t psn, uint32_t most)
{
	uint32_t index = psn - wqe->first_psn, offset = roce_offset_of(wqe, index);
	uint32_t packets =
		RTE_MIN(wqe->read_piece - (index & (wqe->read_piece - 1)), wqe->last_psn - psn + 1);
	/* One that was numbered before the path shrank keeps its sizes, but its reply is cut. */
	const bool is_fitted = wqe->sizes.is_fitted || wqe->length > qp->pmtu.fit_above;
	struct roce_packet packet;

	packets = RTE_MIN(packets, most);
	if (!roce_begin(qp, &packet, ROCE_READ_REQUEST,
			roce_psn_in_pass(psn, qp->req.pass) | ROCE_BTH_ACK_REQ |
				is_fitted * ROCE_BTH_FITTED,
			is_fitted ? sizeof(struct roce_read_sizes) : 0))
		return 0;
	if (is_fitted)
		*roce_read_sizes_of(packet.bth) =
			(struct roce_read_sizes){ htobe16(wqe->sizes.payload),
						  htobe16(qp->pmtu.limit) };
	roce_reth_set(roce_next_header(packet.bth), wqe->remote_addr + offset, wqe->rkey,
		      roce_length_of(wqe, index, packets));
	roce_commit(qp, &packet, 0);
	return packets;
}

static uint32_t
send_atomic(struct roce_qp *qp, uint32_t index)
{
	const struct soft_wqe *wqe = soft_wqe_at(&qp->soft, index);
	const struct soft_wqe_extra *extra = soft_wqe_extra_at(&qp->soft, index);
	bool swaps = wqe->opcode == PLV_WR_COMPARE_SWAP;
	struct roce_packet packet;

	if (!roce_begin(qp, &packet, swaps ? ROCE_COMPARE_SWAP : ROCE_FETCH_ADD,
			(wqe->first_psn & PLV_PSN_MASK) | ROCE_BTH_ACK_REQ, 0))
		return 0;
	*(struct roce_atomic_eth *)roce_next_header(packet.bth) = (struct roce_atomic_eth){
		.addr = htobe64(wqe->remote_addr),
		.rkey = htobe32(wqe->rkey),
		.swap_add = htobe64(swaps ? extra->swap : extra->compare_add),
		.compare = htobe64(swaps ? extra->compare_add : 0),
	};
	roce_commit(qp, &packet, 0);
	return 1;
}

static uint32_t
send_fetch(struct roce_qp *qp, uint32_t index, uint32_t psn, uint32_t most)
{
	const struct soft_wqe *wqe = soft_wqe_at(&qp->soft, index);

	return wqe->opcode == PLV_WR_READ ? send_read(qp, wqe, psn, most) : send_atomic(qp, index);
}

static inline uint32_t
window_for(const struct roce_qp *qp, const struct soft_wqe *wqe)
{
	return wqe->length <= ROCE_SHORT_REQUEST
		       ? qp->req.cwnd
		       : RTE_MIN(qp->req.cwnd, qp->mtu_window << qp->req.reach);
}

/* About four times within the window; more often on a long path. A power of two. */
static inline uint32_t
ack_period(const struct roce_qp *qp, uint32_t window)
{
	const uint32_t period = 1u << (31 - __builtin_clz(window / 4 | 1));

	return unlikely(qp->req.reach) ? RTE_MIN(period / 2 ?: 1, MAX_ACK_PERIOD) : period;
}

/* At the end of the window, and of each period. */
static inline bool
is_due_for_ack(const struct roce_qp *qp, uint32_t psn, uint32_t window)
{
	return psn + 1 - qp->req.unacked >= window || !((psn + 1) & (ack_period(qp, window) - 1));
}

/* How many new packets can go before one that is due. */
static inline uint32_t
packets_before_ack(const struct roce_qp *qp, uint32_t window)
{
	const uint32_t psn = qp->req.next, used = psn + 1 - qp->req.unacked;
	const uint32_t in_period = ~psn & (ack_period(qp, window) - 1);

	return used < window ? RTE_MIN(window - used, in_period) : 0;
}

static inline bool
wants_ack(const struct roce_qp *qp, const struct soft_wqe *wqe, uint32_t psn, uint32_t window)
{
	return psn == wqe->last_psn || is_due_for_ack(qp, psn, window);
}

/* How much of a READ's piece to ask for again, if `wanted` would do. Others insist on all. */
static inline uint32_t
part_of_piece(const struct roce_qp *qp, uint32_t wanted)
{
	return qp->peer.features & ROCE_FEATURE_SACK ? wanted : WHOLE_PIECE;
}

/* Of a READ, no more than `most` packets are asked for. */
static uint32_t
resend(struct roce_qp *qp, uint32_t index, uint32_t psn, bool ack_req, uint32_t most)
{
	struct soft_wqe *wqe = soft_wqe_at(&qp->soft, index);
	uint32_t psns = plv_op_in(wqe->opcode, PLV_OPS_FETCH) ? send_fetch(qp, index, psn, most)
							      : send_data(qp, wqe, psn, ack_req);

	if (!psns)
		return 0;
	soft_count_retransmit(&qp->soft);
	if (qp->req.bundling.has_sent)
		roce_pause_bundles(qp);
	roce_pacer_spend(qp, psns);
	/* An answer could be to either copy (Karn's rule). */
	if (qp->req.rtt_psn - psn < psns)
		qp->req.rtt_start = 0;
	return psns;
}

/*
 * After silence, the oldest packet fills a gap whose NAK or retransmission was lost, and
 * the newest reveals any other. If nothing was lost, they are two duplicates.
 */
static __rte_noinline bool
send_probes(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;
	uint32_t index = qp->soft.sq.done;
	const uint32_t most = part_of_piece(qp, 1);
	const uint32_t end = req->rexmit_next != req->rexmit_end ? req->rexmit_next : req->next;
	const uint32_t psns =
		roce_selective_probe(qp) ? 1 : resend(qp, index, req->unacked, true, most);

	if (!psns)
		return false;
	req->probes_due = false;
	if (!roce_psn_before(req->unacked + psns, end) ||
	    (req->replies.count && req->replies.high == end) ||
	    (req->requests.count && req->requests.high == end && !req->fetches))
		return true;

	const struct soft_wqe *wqe = roce_seek(qp, &index, end - 1);
	uint32_t psn = end - 1;

	/* Once soft-RoCE has repeated a READ from some byte on, it refuses all before that byte. */
	if (wqe->opcode == PLV_WR_READ && most == WHOLE_PIECE)
		psn -= (psn - wqe->first_psn) & (wqe->read_piece - 1);
	return resend(qp, index, psn, true, most);
}

static __rte_noinline bool
retransmit(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;
	uint32_t index = qp->soft.sq.done;

	if (req->pacer.gap)
		roce_pacer_start_turn(qp);
	while (req->rexmit_next != req->rexmit_end) {
		uint32_t psn = req->rexmit_next;
		const struct soft_wqe *wqe = roce_seek(qp, &index, psn);
		uint32_t window = window_for(qp, wqe);

		if (psn - req->unacked >= (req->repeats_singly ? 1 : window) ||
		    !roce_pacer_allows(qp))
			return false;

		const bool ack_req = psn + 1 == req->rexmit_end || wants_ack(qp, wqe, psn, window);
		const uint32_t psns = resend(qp, index, psn, ack_req,
					     part_of_piece(qp, window - (psn - req->unacked)));

		if (!psns)
			return false;
		/* Until a round trip is known, an earlier probe's answer cannot be told from this
		 * one's. */
		if (!req->rtt_start && ack_req && (req->srtt || !req->backoff)) {
			req->rtt_psn = psn;
			req->rtt_start = roce_now(qp);
		}
		req->rexmit_next += RTE_MIN(psns, req->rexmit_end - psn);
	}
	return true;
}

/* The oldest packet goes whatever the window, for all that follows waits for it. */
static bool
resend_holes(struct roce_qp *qp, struct roce_scoreboard *board)
{
	struct roce_requester *req = &qp->req;

	while (board->due_count) {
		const uint32_t psn = TAILQ_FIRST(&board->in_state[ROCE_HOLE_DUE])->psn;
		const struct roce_hole *oldest = TAILQ_FIRST(&board->holes);
		uint32_t index = qp->soft.sq.done;
		const struct soft_wqe *wqe = roce_seek(qp, &index, psn);

		/* What a SACK could not tell of has long arrived, or been lost. */
		const uint32_t in_flight =
			board->is_cut_short ? board->count - board->due_count : roce_in_flight(qp);
		const uint32_t room = window_for(qp, wqe) - RTE_MIN(in_flight, window_for(qp, wqe));

		if ((oldest->state != ROCE_HOLE_DUE && !room) || !roce_pacer_allows(qp))
			return false;

		/* A lost READ request has not been executed, so it goes as it first did. */
		const bool is_reply = board == &req->replies;
		const uint32_t psns =
			resend(qp, index, psn, true,
			       is_reply ? RTE_MIN(roce_scoreboard_due_run(board), room ?: 1)
					: WHOLE_PIECE);

		if (!psns)
			return false;
		for (uint32_t lost = is_reply ? psns : 1; lost; lost--)
			roce_cwnd_cut(qp, false);
		if (req->srtt)
			req->spoilt_samples = 0;
		/* With nothing else on its way, the next news is of this packet. */
		if (!roce_in_flight(qp)) {
			req->rtt_psn = psn;
			req->rtt_start = roce_now(qp);
			roce_start_timer(qp, req->rtt_start);
		}
		roce_scoreboard_on_resend(board, psns, req->next,
					  soft_poller_of(&qp->soft)->timers.now);
		roce_selective_update(qp);
	}
	return true;
}

/* False if nothing new may follow, as when the receiving end could not keep it. */
static __rte_noinline bool
repair(struct roce_qp *qp, bool is_probing)
{
	/* The oldest hole is a probe, and waits for no other. */
	if (is_probing)
		qp->req.pacer.due = RTE_MIN(qp->req.pacer.due, roce_now(qp));
	roce_selective_update(qp);
	if (qp->req.pacer.gap)
		roce_pacer_start_turn(qp);
	return resend_holes(qp, &qp->req.replies) && resend_holes(qp, &qp->req.requests) &&
	       qp->req.next - qp->req.unacked + 2 * ROCE_QUANTUM < ROCE_REORDER_SHARE;
}

/*
 * A READ whose reply is lost reads memory again, so it would see what a later
 * request has changed. Such a request waits, unless it is clear of them all.
 */
static bool
could_disturb_a_read(const struct roce_qp *qp, const struct soft_wqe *wqe)
{
	const struct soft_sq *sq = &qp->soft.sq;
	bool has_target = plv_op_in(wqe->opcode, 1u << PLV_WR_WRITE | PLV_OPS_ATOMIC);

	if (wqe->opcode == PLV_WR_READ || qp->req.reads == 0)
		return false;
	for (uint32_t i = sq->done; i != sq->next; i++) {
		const struct soft_wqe *read = soft_wqe_at(&qp->soft, i);

		if (read->opcode == PLV_WR_READ &&
		    (!has_target || read->rkey != wqe->rkey ||
		     read->remote_addr - wqe->remote_addr < wqe->length ||
		     wqe->remote_addr - read->remote_addr < read->length))
			return true;
	}
	return false;
}

/* For the last packet of a new request. */
static __rte_always_inline bool
ends_with_ack(struct roce_qp *qp, const struct soft_wqe *wqe, uint32_t window)
{
	const uint32_t msn = qp->extension && qp->extension->peer_msn ? qp->extension->peer_msn(qp)
								      : qp->resp.msn;

	if (qp->req.peer_msn == msn || is_due_for_ack(qp, qp->req.next, window))
		return true;
	qp->req.peer_msn = msn;
	return !roce_can_omit_ack_req(qp, wqe);
}

/* The packet at req.next has asked for an answer. */
static inline void
time_answer(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;

	if (req->rtt_start || likely(req->next - req->rtt_psn < PSNS_PER_SAMPLE && req->srtt &&
				     !(req->pacer.gap | req->cc.silences)))
		return;
	req->rtt_psn = req->next;
	req->rtt_start = roce_now(qp);
}

static inline void
number_for_path(struct roce_qp *qp, struct soft_wqe *wqe)
{
	number(qp, wqe);
	if (wqe->length <= ROCE_SHORT_REQUEST || !(qp->peer.features & ROCE_FEATURE_FIT))
		return;
	if (unlikely(qp->pmtu.reviewed_room != roce_link_room(qp)))
		roce_pmtu_review(qp);
	if (wqe->length > qp->pmtu.fit_above)
		roce_pmtu_fit(qp, wqe);
}

static inline uint32_t
send_new(struct roce_qp *qp, struct soft_wqe *wqe)
{
	struct roce_requester *req = &qp->req;
	uint32_t window = window_for(qp, wqe), psns;
	bool ack_req = true;

	if (roce_in_flight(qp) >= window) {
		req->cc.is_limited = true;
		return 0;
	}
	if (!roce_pacer_allows(qp))
		return 0;
	if (!req->mid_message) {
		if (unlikely(req->fetches) && could_disturb_a_read(qp, wqe))
			return 0;
		if (!fits_link(qp, wqe))
			return 0;
		number_for_path(qp, wqe);
		if (wqe->first_psn != wqe->last_psn &&
		    wqe->last_psn - qp->soft.base.attr.sq_psn >= PSNS_BEFORE_OFFER)
			roce_features_seek(qp);
	}
	if (unlikely(plv_op_in(wqe->opcode, PLV_OPS_FETCH))) {
		if (req->fetches >= (qp->soft.base.attr.max_rd_atomic ?: 1u) ||
		    (req->repeats_singly && roce_psn_before(req->unacked, req->rexmit_end)))
			return 0;
		if (!req->mid_message)
			wqe->read_piece = roce_read_piece(qp, wqe->last_psn - wqe->first_psn + 1);
		if (unlikely(req->pass) && !req->fetches &&
		    req->next - req->last_lost_reply > PSNS_OF_A_PASS)
			req->pass = 0;
		psns = send_fetch(qp, qp->soft.sq.next, req->next, WHOLE_PIECE);
		req->fetches += !!psns;
		req->reads += psns && wqe->opcode == PLV_WR_READ;
	} else {
		ack_req = req->next == wqe->last_psn ? ends_with_ack(qp, wqe, window)
						     : is_due_for_ack(qp, req->next, window);
		psns = send_data(qp, wqe, req->next, ack_req);
	}
	if (psns && ack_req)
		time_answer(qp);
	if (unlikely(req->pacer.gap) && req->reach && psns && ack_req)
		roce_stamp(qp);
	roce_pacer_spend(qp, psns);
	return psns;
}

/* False means only that send_new() must decide. */
static __rte_always_inline bool
send_short(struct roce_qp *qp, struct soft_wqe *wqe)
{
	const uint32_t length = wqe->length, psn = qp->req.next;
	const void *data = short_data(qp, wqe);
	struct roce_packet packet;

	if (!data)
		return false;

	uint8_t opcode = data_opcode(wqe, true, true);
	bool ack_req = ends_with_ack(qp, wqe, qp->req.cwnd);

	if (unlikely(!roce_begin(qp, &packet, opcode,
				 (psn & PLV_PSN_MASK) | (ack_req ? ROCE_BTH_ACK_REQ : 0), length)))
		return false;
	soft_copy(put_request(wqe, opcode, packet.bth), data, length);
	roce_commit(qp, &packet, length);
	if (ack_req)
		time_answer(qp);
	number_short(wqe, psn);
	qp->req.next = psn + 1;
	soft_sq_sent(&qp->soft, 1);
	return true;
}

/* So many short requests have left in one packet, which has asked for an answer. */
static inline void
pass_short(struct roce_qp *qp, uint32_t count)
{
	time_answer(qp);
	qp->req.next += count;
	qp->req.weight = 1;
	soft_sq_sent(&qp->soft, count);
}

/* Returns how many of the `left` requests are still to go. */
static __rte_noinline uint32_t
send_bundles(struct roce_qp *qp, uint32_t left)
{
	if (!(qp->peer.features & ROCE_FEATURE_BUNDLE)) {
		if (qp->req.next - qp->soft.base.attr.sq_psn >= PSNS_BEFORE_OFFER &&
		    short_data(qp, soft_wqe_at(&qp->soft, qp->soft.sq.next)))
			roce_features_seek(qp);
		return left;
	}
	for (uint32_t count; left > 1 && (count = roce_send_bundle(qp, left)); left -= count)
		pass_short(qp, count);
	return left;
}

/* Short requests are one packet each, so what could hold them back is asked once for a run. */
static inline void
send_short_run(struct roce_qp *qp, uint32_t quantum)
{
	struct roce_requester *req = &qp->req;
	uint32_t in_flight = roce_in_flight(qp);

	if (unlikely(req->fetches || qp->offers_requests || in_flight >= req->cwnd ||
		     roce_link_room(qp) < ROCE_SHORT_REQUEST + MAX_OVERHEAD))
		return;

	const uint32_t allowed = RTE_MIN(req->cwnd - in_flight, quantum);
	uint32_t left = RTE_MIN(soft_sq_unsent(&qp->soft), allowed);

	if (left > 1)
		left = send_bundles(qp, left);
	for (; left && send_short(qp, soft_wqe_at(&qp->soft, qp->soft.sq.next)); left--)
		req->weight = 1;
}

/*
 * Within a SEND or WRITE: send its next packets, up to `most`, that neither end it nor ask for an
 * ACK. They differ only in their PSN and data, so what could hold them back is asked once.
 */
static __rte_noinline void
send_middle_run(struct roce_qp *qp, const struct soft_wqe *wqe, uint32_t most)
{
	struct roce_requester *req = &qp->req;

	if (!plv_op_in(wqe->opcode, PLV_OPS_SEND | PLV_OPS_WRITE) || req->pacer.gap ||
	    qp->extension)
		return;

	const uint8_t opcode = data_opcode(wqe, false, false);
	const uint32_t length = wqe->sizes.payload, window = window_for(qp, wqe);
	const uint32_t flags = wqe->sizes.is_fitted * ROCE_BTH_FITTED;
	const uint32_t count = RTE_MIN(most, wqe->last_psn - req->next);
	const uint32_t end = req->next + RTE_MIN(count, packets_before_ack(qp, window));
	const uint8_t *data = soft_wqe_plain_data(&qp->soft, wqe);
	struct roce_packet packet;

	if (!data || roce_packet_size(opcode, length) > qp->pmtu.limit)
		return;
	for (data += roce_offset_of(wqe, req->next - wqe->first_psn);
	     req->next != end &&
	     roce_begin_sized(qp, &packet, opcode, (req->next & PLV_PSN_MASK) | flags, ROCE_BTH,
			      length);
	     req->next++, data += length)
		roce_commit_middle(qp, &packet, data, length);
}

/* The QP's turn began at PSN `first`. */
static __rte_noinline void
send_any_run(struct roce_qp *qp, uint32_t first)
{
	struct soft_wqe *wqe;

	while ((wqe = soft_sq_peek(&qp->soft))) {
		if (unlikely(qp->req.next - first >= qp->mtu_turn)) {
			soft_qp_schedule(&qp->soft);
			return;
		}
		if (unlikely(qp->offers_requests) && !qp->req.mid_message) {
			const enum roce_offer outcome = qp->extension->offer(qp, wqe);

			if (outcome == ROCE_OFFER_LATER)
				return;
			if (outcome == ROCE_OFFER_TAKEN)
				continue;
		}

		if (unlikely(!qp->req.cc.has_sent_bulk) && wqe->length > ROCE_SHORT_REQUEST &&
		    !qp->req.peer_state)
			roce_cwnd_start_bulk(qp);

		uint32_t psns = send_new(qp, wqe);

		if (!psns)
			return;
		advance(qp, wqe, psns);
		qp->req.weight = wqe->length <= ROCE_SHORT_REQUEST ? 1 : qp->mtu_weight;
		if (PLV_FAST_PATHS && qp->req.mid_message && qp->req.next - first < qp->mtu_turn)
			send_middle_run(qp, wqe, qp->mtu_turn - (qp->req.next - first));
	}
}

static __rte_noinline void
send_by_extension(struct roce_qp *qp, uint32_t quantum)
{
	struct roce_requester *req = &qp->req;

	for (uint32_t count; soft_sq_unsent(&qp->soft); quantum -= count) {
		if (roce_in_flight(qp) >= req->cwnd) {
			req->cc.is_limited = true;
			return;
		}
		if (!quantum) {
			if (roce_pacer_allows(qp))
				soft_qp_schedule(&qp->soft);
			return;
		}

		const uint32_t allowed = RTE_MIN(req->cwnd - roce_in_flight(qp), quantum);

		count = qp->extension->send_short(qp, RTE_MIN(soft_sq_unsent(&qp->soft), allowed));
		if (!count)
			return;
		pass_short(qp, count);
		roce_pacer_spend(qp, count);
	}
}

static inline void
send_all_new(struct roce_qp *qp)
{
	uint32_t first = qp->req.next;

	if (unlikely(roce_sched_is_limiting(qp)) && !roce_sched_admit(qp))
		return;

	const uint32_t quantum =
		unlikely(qp->req.pacer.gap) ? roce_pacer_start_turn(qp) : ROCE_QUANTUM;

	if (qp->trailer && qp->extension->takes_turn(qp)) {
		send_by_extension(qp, quantum);
		return;
	}
	send_short_run(qp, quantum);
	roce_pacer_spend(qp, qp->req.next - first);
	if (qp->soft.sq.next != plv_load(&qp->soft.sq.posted))
		send_any_run(qp, first);
}

void
roce_rc_send(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;
	const struct soft_sq *sq = &qp->soft.sq;

	if (unlikely(req->paused))
		return;

	const bool is_probing = req->probes_due;

	if ((likely(!is_probing) || send_probes(qp)) &&
	    (likely(!req->is_repairing) || repair(qp, is_probing)) &&
	    (likely(req->rexmit_next == req->rexmit_end) || retransmit(qp)))
		send_all_new(qp);
	/* After the probes, whose places in a full buffer its packets would take. */
	if (unlikely(is_probing) && !req->probes_due && req->timer.deadline)
		roce_suspect_black_hole(qp);
	roce_sched_update(qp);
	/* A link that takes nothing must time out too. A failed QP has nothing started. */
	if (!req->timer.deadline && sq->done != sq->started &&
	    (req->unacked != req->next || !(req->waitq || req->pacer.timer.deadline)) &&
	    !(qp->offers_requests && qp->extension->is_busy(qp)))
		roce_start_timer(qp, roce_now(qp));
}
