/* SPDX-License-Identifier: BSD-3-Clause */
/* What an RC requester sends again, and when it pauses. requester.c sends it. */
#include "soft/roce/rc/rc.h"

static uint32_t
arrived_in(const struct roce_scoreboard *board)
{
	return board->high - board->low - board->count;
}

/* The two scoreboards overlap if answers overtake each other. */
uint32_t
roce_sacked(const struct roce_qp *qp)
{
	const struct roce_requester *req = &qp->req;

	return RTE_MIN(arrived_in(&req->requests) + arrived_in(&req->replies),
		       req->next - req->unacked);
}

void
roce_selective_update(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;

	req->left_out = RTE_MIN(roce_sacked(qp) + req->requests.due_count + req->replies.due_count,
				req->next - req->unacked);
	req->is_repairing =
		req->requests.low != req->requests.high || req->replies.low != req->replies.high;
}

void
roce_selective_reset(struct roce_qp *qp)
{
	roce_scoreboard_clear(qp, &qp->req.requests);
	roce_scoreboard_clear(qp, &qp->req.replies);
	roce_reorder_drop(qp, &qp->req.early_replies);
	qp->req.delivered_early = 0;
	roce_selective_update(qp);
}

void
roce_start_retransmit(struct roce_qp *qp, enum roce_retransmit kind, uint32_t psns)
{
	struct roce_requester *req = &qp->req;

	/* The news of a first loss took a round trip too. */
	if (!req->srtt && req->rtt_start && !req->backoff)
		roce_measure_rtt(qp, roce_now(qp) - req->rtt_start);
	roce_selective_reset(qp);
	req->rexmit = kind;
	req->repeats_singly = false;
	req->rexmit_start = req->rexmit_next = req->unacked;
	req->rexmit_end = req->unacked + RTE_MIN(psns, req->next - req->unacked);
	req->rexmit_high = req->next;
	/* The packet that was being timed now waits for this one, so time this one. */
	req->rtt_psn = req->unacked;
	req->rtt_start = roce_now(qp);
	if (req->srtt)
		req->backoff = req->spoilt_samples = 0;
	req->cc.silences = 0;
	req->probes_due = false;
	roce_start_timer(qp, req->rtt_start);
	soft_qp_schedule(&qp->soft);
}

void
roce_go_back(struct roce_qp *qp)
{
	roce_count(qp, ROCE_GO_BACK_N);
	if (qp->req.fetches && qp->peer.has_answered && qp->peer.features & ROCE_FEATURE_SACK) {
		qp->req.pass = qp->req.pass % ROCE_PASSES + 1;
		qp->req.last_lost_reply = qp->req.unacked;
	}
	roce_start_retransmit(qp, ROCE_RETRANSMIT_ALL, UINT32_MAX);
}

void
roce_pause(struct roce_qp *qp, uint64_t now, uint64_t delay)
{
	struct roce_requester *req = &qp->req;

	req->paused = true;
	req->peer_is_dead = false;
	/* Its wait may be long, and nothing of its is on the way. */
	req->rtt_start = req->weight = 0;
	roce_sched_on_answer(qp, now);
	roce_timer_set(qp, &req->timer, now + delay);
}

void
roce_resume(struct roce_qp *qp)
{
	qp->req.paused = false;
	if (qp->req.go_backs_left || qp->req.fetches)
		roce_go_back(qp);
	else
		roce_start_retransmit(qp, ROCE_RETRANSMIT_SELECTIVE, 1);
}

void
roce_start_over(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;
	uint64_t pause = RTE_MIN(req->waited / 4 + ROCE_PROBE_SLACK, ROCE_MAX_PROBE_GAP);

	req->waited += pause;
	if (req->waited >= roce_retry_timeout(qp)) {
		soft_sq_fail(&qp->soft, PLV_WC_RETRY_EXC_ERR);
		return;
	}
	req->go_backs_left = 1;
	req->rnr.since = 0;
	roce_pause(qp, roce_now(qp), pause);
}

void
roce_on_peer_death(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;

	if (qp->soft.sq.done == qp->soft.sq.started || req->peer_is_dead)
		return;
	req->peer_is_dead = true;
	roce_timer_set(qp, &req->timer,
		       roce_now(qp) + ROCE_DRAIN_NS + (2 * req->srtt ?: req->rtt_bound));
	if (req->paused || req->unacked == req->next)
		return;
	req->probes_due = true;
	soft_qp_schedule(&qp->soft);
}

void
roce_forget_path(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;

	roce_cwnd_reset(qp);
	req->stamps.least = req->stamps.latest = req->srtt = req->answered_at = 0;
	req->rtt_bound = 0;
	req->go_backs_left = req->backoff = req->reordering.quarters = 0;
	req->peer_is_dead = req->rnr.peer_sends_ready_acks = false;
}
