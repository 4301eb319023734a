/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Selective repeat, at a requester whose peer has ROCE_FEATURE_SACK. One scoreboard has the
 * requests that the peer's SACKs lack, and another the replies that have not come.
 */
#include "soft/roce/rc/rc.h"

/* Something beyond req.unacked may have arrived, or been found lost. */
static void
take_news(struct roce_qp *qp, uint32_t high)
{
	struct roce_requester *req = &qp->req;
	const uint32_t sacked = roce_sacked(qp);

	roce_selective_update(qp);
	if (sacked > req->delivered_early) {
		const uint64_t now = roce_arrival_time(qp);

		/* What was timed may be a hole, and this the answer to a probe long after it. */
		if (!req->srtt && req->backoff && !req->delivered_early)
			req->rtt_start = 0;
		roce_time_arrival(qp, high, now);
		roce_cwnd_grow(qp, sacked - req->delivered_early);
		req->delivered_early = sacked;
		roce_sched_on_answer(qp, now);
		roce_start_timer(qp, now);
	}
	soft_qp_schedule(&qp->soft);
}

static const struct roce_sack_run *
runs_of(const struct roce_frame *frame)
{
	return (const struct roce_sack_run *)frame->payload;
}

bool
roce_sack_is_valid(const struct roce_qp *qp, const struct roce_frame *frame, uint32_t psn)
{
	const uint32_t runs = frame->length / sizeof(struct roce_sack_run);
	uint32_t span = 0;

	if (!runs || runs > ROCE_MAX_SACK_RUNS || frame->length % sizeof(struct roce_sack_run))
		return false;
	for (uint32_t i = 0; i < runs; i++)
		span += be16toh(runs_of(frame)[i].missing) + be16toh(runs_of(frame)[i].held);
	return span <= qp->req.next - psn;
}

/* Each SACK tells all, so what the peer has had to drop becomes a hole again. */
void
roce_on_sack(struct roce_qp *qp, const struct roce_frame *frame, uint32_t psn)
{
	struct roce_scoreboard *board = &qp->req.requests;
	struct roce_hole *hole = TAILQ_FIRST(&board->holes);

	board->low = psn;
	board->is_cut_short = frame->length == ROCE_MAX_SACK_RUNS * sizeof(struct roce_sack_run);
	for (uint32_t i = 0; i < frame->length / sizeof(struct roce_sack_run); i++) {
		for (uint32_t left = be16toh(runs_of(frame)[i].missing); left; left--, psn++) {
			if (hole && hole->psn == psn) {
				hole = TAILQ_NEXT(hole, link);
			} else if (!roce_hole_add(qp, board, psn, hole)) {
				roce_go_back(qp);
				return;
			}
		}
		psn += be16toh(runs_of(frame)[i].held);
		while (hole && roce_psn_before(hole->psn, psn))
			hole = roce_hole_fill(qp, board, hole);
	}
	while (hole)
		hole = roce_hole_forget(qp, board, hole);
	roce_scoreboard_raise(qp, board, psn);
	take_news(qp, psn);
}

static void
advance(struct roce_qp *qp, struct roce_scoreboard *board, uint32_t psn)
{
	struct roce_hole *hole = TAILQ_FIRST(&board->holes);

	if (board->low == board->high || !roce_psn_before(board->low, psn))
		return;
	while (hole && roce_psn_before(hole->psn, psn))
		hole = roce_hole_fill(qp, board, hole);
	board->low = roce_psn_before(psn, board->high) ? psn : board->high;
}

void
roce_selective_advance(struct roce_qp *qp, uint32_t executed)
{
	advance(qp, &qp->req.requests, executed);
	advance(qp, &qp->req.replies, qp->req.unacked);
	roce_selective_update(qp);
	soft_qp_schedule(&qp->soft);
}

/* False if there is no room to note them. */
static bool
add_missing_replies(struct roce_qp *qp, uint32_t executed)
{
	struct roce_scoreboard *board = &qp->req.replies;
	uint32_t index = qp->soft.sq.done;

	if (board->low == board->high)
		board->low = board->high = qp->req.unacked;
	if (!roce_psn_before(board->high, executed))
		return true;
	qp->req.last_lost_reply = executed;
	for (uint32_t psn = board->high; psn != executed; psn++)
		if (plv_op_in(roce_seek(qp, &index, psn)->opcode, PLV_OPS_FETCH) &&
		    !roce_hole_add(qp, board, psn, NULL))
			return false;
	roce_scoreboard_raise(qp, board, executed);
	return true;
}

static bool
store(struct roce_qp *qp, const struct roce_frame *reply)
{
	return roce_copy_middle(qp, reply, reply->psn) ||
	       roce_reorder_add(qp, &qp->req.early_replies, reply, 1);
}

static void
keep_reply(struct roce_qp *qp, const struct roce_frame *reply)
{
	struct roce_scoreboard *board = &qp->req.replies;
	struct roce_hole *hole = TAILQ_FIRST(&board->holes);

	if (reply->psn == board->high) {
		if (store(qp, reply))
			roce_scoreboard_raise(qp, board, reply->psn + 1);
		return;
	}
	while (hole && roce_psn_before(hole->psn, reply->psn))
		hole = TAILQ_NEXT(hole, link);
	if (hole && hole->psn == reply->psn && store(qp, reply))
		roce_hole_fill(qp, board, hole);
}

void
roce_on_replies_ahead(struct roce_qp *qp)
{
	roce_scoreboard_raise(qp, &qp->req.replies, qp->req.replies.high);
	take_news(qp, qp->req.replies.high);
}

void
roce_on_missing_replies(struct roce_qp *qp, uint32_t executed, const struct roce_frame *reply)
{
	struct roce_requester *req = &qp->req;

	/* What going back has yet to ask for is not missing. */
	if (req->rexmit_next != req->rexmit_end && roce_psn_before(req->rexmit_next, executed)) {
		executed = req->rexmit_next;
		reply = NULL;
	}
	if (!add_missing_replies(qp, executed)) {
		roce_go_back(qp);
		return;
	}
	if (reply) {
		struct roce_frame early = *reply;

		early.psn = executed;
		keep_reply(qp, &early);
	}
	take_news(qp, req->replies.high);
}

bool
roce_selective_probe(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;
	struct roce_scoreboard *board = req->replies.count ? &req->replies : &req->requests;
	struct roce_hole *oldest = TAILQ_FIRST(&board->holes);

	if (!oldest || oldest->psn != req->unacked)
		return false;
	roce_scoreboard_on_silence(board);
	roce_selective_update(qp);
	return true;
}
