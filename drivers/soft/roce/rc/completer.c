/* SPDX-License-Identifier: BSD-3-Clause */
/* What an RC requester makes of its peer's answers, and of its timer. */
#include "soft/roce/rc/rc.h"

/* A run of losses this long is congestion, not noise. */
#define CONGESTED_RUN 4u
#define MANY_GAPS 3u
/* Losses answered by go-back-N before a peer that dropped early packets is tried again. */
#define GO_BACKS_PER_TRIAL 16

static bool
is_being_resent(const struct roce_requester *req)
{
	return req->rexmit && req->rexmit_start == req->unacked;
}

/* The peer has executed all before `psn`, but a READ or atomic there lacks its reply. */
static __rte_noinline void
on_lost_reply(struct roce_qp *qp, uint32_t psn, const struct roce_frame *reply)
{
	if (is_being_resent(&qp->req) || qp->req.paused)
		return;
	if (qp->req.pass) {
		roce_on_missing_replies(qp, psn, reply);
		return;
	}
	if (!qp->peer.has_answered)
		roce_features_offer(qp);
	roce_cwnd_cut(qp, true);
	roce_go_back(qp);
}

/* req.unacked has moved on from `before`. */
static void
note_progress(struct roce_qp *qp, uint32_t before)
{
	struct roce_requester *req = &qp->req;
	const uint32_t counted = RTE_MIN(req->delivered_early, req->unacked - before);
	uint64_t now = roce_now(qp);

	req->delivered_early -= counted;
	roce_time_arrival(qp, req->unacked, now);
	roce_cwnd_grow(qp, req->unacked - before - counted);
	if (!req->rexmit || roce_psn_before(req->rexmit_end, req->unacked)) {
		req->rexmit = ROCE_RETRANSMIT_NONE;
		req->rexmit_next = req->rexmit_end = req->unacked;
	} else if (roce_psn_before(req->rexmit_next, req->unacked)) {
		req->rexmit_next = req->unacked;
	}
	if (roce_psn_before(req->recover_psn, req->unacked))
		req->recover_psn = req->unacked;
	req->waited = req->rnr_naks = 0;
	req->paused = req->probes_due = req->peer_is_dead = false;
	req->rnr.since = 0;
	plv_qp_set(&qp->soft.base, PLV_STAT_RNR_WAITING, 0);
	roce_sched_on_answer(qp, now);
	if (req->unacked == req->next)
		soft_timer_cancel(&req->timer);
	else
		roce_start_timer(qp, now);
	if (qp->soft.sq.next != plv_load(&qp->soft.sq.posted) || req->rexmit)
		soft_qp_schedule(&qp->soft);
}

/* Retire in one step a run of SENDs and WRITEs, of a packet each, that ends before `psn`. */
static inline void
acknowledge_run(struct roce_qp *qp, uint32_t psn)
{
	const struct soft_sq *sq = &qp->soft.sq;
	uint32_t count = psn - qp->req.unacked;

	if (PLV_FAST_PATHS && count - 1 < sq->next - sq->done && !qp->req.fetches &&
	    !qp->offers_requests &&
	    soft_wqe_at(&qp->soft, sq->done + count - 1)->last_psn == psn - 1) {
		qp->req.unacked = psn;
		soft_sq_retire_many(&qp->soft, count);
	}
}

/* Retire what ends before `psn`, up to the first READ or atomic. */
static inline void
retire_before(struct roce_qp *qp, uint32_t psn)
{
	struct roce_requester *req = &qp->req;

	acknowledge_run(qp, psn);
	while (req->unacked != psn) {
		const struct soft_wqe *wqe = soft_wqe_at(&qp->soft, qp->soft.sq.done);

		if (unlikely(plv_op_in(wqe->opcode, PLV_OPS_FETCH)))
			break;
		if (roce_psn_before(wqe->last_psn, psn)) {
			req->unacked = wqe->last_psn + 1;
			soft_sq_retire(&qp->soft);
		} else {
			req->unacked = psn;
		}
	}
}

/*
 * The peer has executed all before `psn`, as `reply` shows, or with NULL another answer. False if
 * a READ or atomic there lacks its reply.
 */
static inline bool
acknowledge(struct roce_qp *qp, uint32_t psn, const struct roce_frame *reply)
{
	struct roce_requester *req = &qp->req;
	const uint32_t before = req->unacked;

	retire_before(qp, psn);
	if (unlikely(req->is_repairing))
		roce_selective_advance(qp, psn + !!reply);
	if (req->unacked != before)
		note_progress(qp, before);
	if (likely(req->unacked == psn))
		return true;
	on_lost_reply(qp, psn, reply);
	return false;
}

void
roce_take_back(struct roce_qp *qp, uint32_t psn)
{
	struct roce_requester *req = &qp->req;
	struct soft_sq *sq = &qp->soft.sq;

	retire_before(qp, psn);
	sq->next = sq->started = sq->done;
	req->unacked = req->next;
	req->rexmit = ROCE_RETRANSMIT_NONE;
	req->rtt_start = 0;
	req->stamps.used = req->stamps.made;
	note_progress(qp, req->unacked);
}

static void
on_ack(struct roce_qp *qp, uint32_t psn)
{
	struct roce_requester *req = &qp->req;

	/* A peer that had kept what followed the gap would have passed it, or named the next. */
	if (acknowledge(qp, psn + 1, NULL) && unlikely(req->rexmit == ROCE_RETRANSMIT_SELECTIVE) &&
	    req->unacked == req->rexmit_end && req->unacked != req->rexmit_high) {
		req->go_backs_left = GO_BACKS_PER_TRIAL;
		roce_go_back(qp);
	}
}

static void
on_sequence_nak(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;
	bool is_selective = req->rexmit == ROCE_RETRANSMIT_SELECTIVE;

	roce_count(qp, ROCE_SEQUENCE_NAKS_RECEIVED);
	/* Linux's soft-RoCE follows an RNR NAK with this one if more packets were in flight. */
	if (req->paused || is_being_resent(req) ||
	    (is_selective && req->unacked != req->rexmit_end))
		return;
	/* Whatever we know of the peer, it does not know that we take selective ACKs. */
	roce_features_offer(qp);
	if (req->go_backs_left) {
		req->go_backs_left--;
		roce_cwnd_cut(qp, true);
		roce_go_back(qp);
	} else if (req->fetches || (req->reach && is_selective && req->cc.lost >= MANY_GAPS)) {
		/* Replies would not tell what the peer has kept; a round trip for each gap is slow.
		 */
		roce_cwnd_cut(qp, true);
		roce_go_back(qp);
	} else {
		/* A gap that goes on where its retransmission ended is a long one. */
		uint32_t psns = is_selective ? 2 * (req->rexmit_end - req->rexmit_start) : 1;

		roce_cwnd_cut(qp, psns >= CONGESTED_RUN);
		roce_start_retransmit(qp, ROCE_RETRANSMIT_SELECTIVE, psns);
	}
}

static void
on_nak(struct roce_qp *qp, uint8_t syndrome)
{
	if ((syndrome & ROCE_SYNDROME_KIND) == ROCE_SYNDROME_RNR)
		roce_on_rnr_nak(qp, syndrome & ~ROCE_SYNDROME_KIND);
	else if (syndrome == ROCE_SYNDROME_SEQUENCE)
		on_sequence_nak(qp);
	else
		soft_sq_fail(&qp->soft, syndrome == ROCE_SYNDROME_INVALID  ? PLV_WC_REM_INV_REQ_ERR
					: syndrome == ROCE_SYNDROME_ACCESS ? PLV_WC_REM_ACCESS_ERR
									   : PLV_WC_REM_OP_ERR);
}

/* Any of the four READ opcodes will do: soft-RoCE resumes a reply with MIDDLE or LAST. */
static inline bool
place_reply(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_requester *req = &qp->req;
	struct soft_wqe *wqe = soft_wqe_at(&qp->soft, qp->soft.sq.done);
	uint32_t psn = req->unacked, index = psn - wqe->first_psn;
	uint32_t offset = roce_offset_of(wqe, index), length = roce_length_of(wqe, index, 1);
	bool is_read = frame->format.traits & ROCE_HAS_DATA;
	const struct roce_aeth *aeth = roce_next_header(frame->bth);
	uint64_t old_value = is_read ? 0 : be64toh(aeth->old_value);

	if (unlikely(is_read ? wqe->opcode != PLV_WR_READ || frame->length != length
			     : !plv_op_in(wqe->opcode, PLV_OPS_ATOMIC))) {
		soft_sq_fail(&qp->soft, PLV_WC_BAD_RESP_ERR);
		return false;
	}
	if (length &&
	    !soft_wqe_scatter(&qp->soft, wqe, offset,
			      is_read ? frame->payload : (const void *)&old_value, length))
		return false;
	req->unacked++;
	if (psn == wqe->last_psn || !((index + 1) & (wqe->read_piece - 1))) {
		req->fetches--;
		req->reads -= is_read;
	}
	if (psn == wqe->last_psn)
		soft_sq_retire(&qp->soft);
	return true;
}

/* The oldest hole has been filled: go on to the next. False if the QP has failed. */
static __rte_noinline bool
place_early_replies(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;
	const struct roce_scoreboard *board = &req->replies;
	struct roce_reorder_entry *entry;
	struct roce_frame frame;

	roce_selective_advance(qp, req->unacked);
	while (board->low != board->high) {
		const struct roce_hole *hole = TAILQ_FIRST(&board->holes);
		uint32_t end = hole ? hole->psn : board->high;

		entry = TAILQ_FIRST(&req->early_replies);
		if (entry && roce_psn_before(entry->psn, end))
			end = entry->psn;
		else
			entry = NULL;
		retire_before(qp, end);
		/* What is neither missing nor kept is in place. */
		req->unacked = end;
		if (!entry)
			break;
		roce_reorder_take(&req->early_replies, entry, &frame);

		const bool is_alive = place_reply(qp, &frame);

		roce_reorder_release(qp, entry);
		if (!is_alive)
			return false;
	}
	roce_selective_advance(qp, req->unacked);
	return true;
}

static void
on_reply(struct roce_qp *qp, const struct roce_frame *frame, uint32_t psn)
{
	if (acknowledge(qp, psn, frame) && place_reply(qp, frame) &&
	    (likely(!qp->req.is_repairing) || place_early_replies(qp)))
		note_progress(qp, psn);
}

/* READ data that was asked for before the QP last went back may be older than what came since. */
static inline bool
is_of_another_pass(const struct roce_qp *qp, const struct roce_frame *frame)
{
	return unlikely(qp->req.pass) && frame->format.traits & ROCE_HAS_DATA &&
	       roce_bth_pass(frame->bth) != qp->req.pass;
}

/* A new pass is also refused if the requests that repeat it overtake each other. */
static void
on_changed_memory(struct roce_qp *qp, const struct roce_frame *frame)
{
	const bool was_going_back = qp->req.rexmit == ROCE_RETRANSMIT_ALL;

	if (!qp->req.pass || roce_bth_pass(frame->bth) != qp->req.pass || qp->req.paused)
		return;
	roce_go_back(qp);
	qp->req.repeats_singly = was_going_back;
}

void
roce_on_selective_ack(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_requester *req = &qp->req;
	const uint32_t psn = roce_psn_near(frame->psn, req->unacked);

	if (psn - req->unacked >= req->next - req->unacked)
		return;
	if (!(qp->peer.offers | qp->peer.features) || !roce_sack_is_valid(qp, frame, psn)) {
		roce_qp_drop(qp, ROCE_MALFORMED);
		return;
	}
	roce_count(qp, ROCE_SACKS_RECEIVED);
	acknowledge(qp, psn, NULL);
	/* The retransmission has itself met a loss, and stalled. */
	if (req->cc.silences && req->rexmit && !req->paused) {
		/* Only a new pass can ask for a READ's replies in their order. */
		if (req->fetches) {
			roce_cwnd_cut(qp, true);
			roce_go_back(qp);
			return;
		}
		req->rexmit = ROCE_RETRANSMIT_NONE;
		req->rexmit_next = req->rexmit_end = req->unacked;
	}
	/* While the QP goes back, all is sent again anyway. */
	if (req->paused || req->rexmit_next != req->rexmit_end || is_being_resent(req))
		return;
	req->rexmit = ROCE_RETRANSMIT_NONE;
	roce_on_sack(qp, frame, psn);
}

/* After repeated silence this shows that much is lost: a peer that had only paused passes more. */
static bool
answers_only_probe(const struct roce_requester *req, uint32_t psn, uint8_t syndrome)
{
	/* A long path's first answer follows probes too. */
	if ((req->cc.silences == 1 && req->srtt) || !req->answered_at || req->is_repairing)
		return false;
	return syndrome <= ROCE_SYNDROME_ACK
		       ? psn == req->unacked && psn + 1 != req->next
		       : psn == req->unacked + 1 && syndrome == ROCE_SYNDROME_SEQUENCE;
}

static __attribute__((cold)) void
on_lost_tail(struct roce_qp *qp)
{
	roce_cwnd_start_again(qp);
	if (acknowledge(qp, qp->req.unacked + 1, NULL))
		roce_go_back(qp);
}

void
roce_on_response(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_requester *req = &qp->req;
	uint32_t psn = roce_psn_near(frame->psn, req->unacked);
	const struct roce_aeth *aeth = roce_next_header(frame->bth);
	uint8_t syndrome = aeth->syndrome;

	qp->pmtu.has_answer = true;
	if (unlikely(psn - req->unacked >= req->next - req->unacked)) {
		if (psn + 1 == req->unacked && frame->bth->opcode == ROCE_ACK &&
		    syndrome <= ROCE_SYNDROME_ACK)
			roce_on_ready_ack(qp);
		return;
	}
	if (frame->bth->opcode != ROCE_ACK) {
		if (!is_of_another_pass(qp, frame))
			on_reply(qp, frame, psn);
	} else if (unlikely(req->paused) && req->rnr.probed && psn == PLV_PSN_MASK &&
		   syndrome <= ROCE_SYNDROME_ACK && roce_duplicate_could_mislead(qp)) {
		roce_on_ready_ack(qp);
	} else if (unlikely(req->cc.silences) && answers_only_probe(req, psn, syndrome)) {
		on_lost_tail(qp);
	} else if (likely(syndrome <= ROCE_SYNDROME_ACK)) {
		on_ack(qp, psn);
	} else if (syndrome == ROCE_SYNDROME_CHANGED && qp->peer.has_answered) {
		on_changed_memory(qp, frame);
	} else if (acknowledge(qp, psn, NULL)) {
		on_nak(qp, syndrome);
	}
}

void
roce_end_middles(struct roce_qp *qp, uint32_t placed)
{
	if (unlikely(qp->req.is_repairing))
		roce_on_replies_ahead(qp);
	else
		note_progress(qp, qp->req.unacked - placed);
}

bool
roce_place_middle(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_requester *req = &qp->req;
	uint32_t *psn = unlikely(req->is_repairing) ? &req->replies.high : &req->unacked;

	if (frame->psn != (*psn & PLV_PSN_MASK) || *psn == req->next ||
	    (unlikely(req->is_repairing) && !req->replies.count) || is_of_another_pass(qp, frame) ||
	    !roce_copy_middle(qp, frame, *psn))
		return false;
	++*psn;
	return true;
}

static void
time_out(struct roce_qp *qp)
{
	if (qp->req.waited + qp->req.interval < roce_retry_timeout(qp) ||
	    !roce_blame_black_hole(qp))
		roce_on_timeout(qp);
}

static void
expire(struct soft_timer *timer)
{
	struct roce_qp *qp = container_of(timer, struct roce_qp, req.timer);

	if (qp->req.peer_is_dead && qp->soft.sq.done != qp->soft.sq.started)
		soft_sq_fail_because(&qp->soft, PLV_WC_RETRY_EXC_ERR, soft_why(SOFT_PEER_ENDED));
	else if (!qp->req.paused)
		time_out(qp);
	else if (roce_pause_is_over(qp))
		roce_resume(qp);
}

void
roce_requester_start(struct roce_qp *qp)
{
	uint32_t psn = qp->soft.base.attr.sq_psn;

	qp->req = (struct roce_requester){
		.unacked = psn, .next = psn, .recover_psn = psn, .timer.expire = expire
	};
	roce_scoreboard_init(&qp->req.requests);
	roce_scoreboard_init(&qp->req.replies);
	TAILQ_INIT(&qp->req.early_replies);
	roce_cwnd_reset(qp);
}
