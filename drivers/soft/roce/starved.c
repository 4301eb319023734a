/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An RC requester whose peer has no receive.
 *
 * A peer of ours invites it when there is one, by repeating its last ACK. That may be lost, and
 * other peers send none, so the requester also asks, ever more rarely. Ours answer with another
 * RNR NAK; any other responder acknowledges the question, and so gets the request again.
 */
#include "soft/roce/transport.h"

#define RNR_RETRY_FOR_EVER 7
/* After that without an answer the request is repeated, and the silence counts as any other. */
#define ANSWER_TIME_NS (2 * PLV_MS)
#define LONGEST_PAUSE_NS (2 * PLV_SECOND)

static bool
retries_for_ever(const struct roce_qp *qp)
{
	return qp->soft.base.attr.rnr_retry == RNR_RETRY_FOR_EVER;
}

static uint64_t
pause_before_asking(struct roce_qp *qp, uint64_t least, uint64_t waited)
{
	const uint64_t delay =
		qp->req.starved.peer_invites ? SOFT_STUCK_NS + 2 * waited : waited / 4;
	/* A crowded DCT forgets a session that is silent for its lease. */
	const uint64_t longest = qp->trailer ? ROCE_DC_LEASE / 2 : LONGEST_PAUSE_NS;

	return RTE_MAX(least, soft_timers_pace(&roce_poller_of(qp)->soft.timers, waited,
					       RTE_MIN(delay, ROCE_MAX_PROBE_GAP), longest));
}

void
roce_on_rnr_nak(struct roce_qp *qp, uint8_t code)
{
	struct roce_requester *req = &qp->req;
	const uint64_t now = soft_now(soft_poller_of(&qp->soft)), delay = soft_rnr_delay_ns(code);
	const bool is_answer = req->paused && req->starved.since && req->starved.asked;
	const bool was_invited = req->starved.since && req->starved.was_invited;

	roce_count(qp, SOFT_RNR_NAKS_RECEIVED);
	if (req->paused && !is_answer)
		return;
	if (!retries_for_ever(qp) && !was_invited &&
	    req->rnr_naks++ >= qp->soft.base.attr.rnr_retry) {
		soft_sq_fail(&qp->soft, PLV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	req->waited = 0;
	req->starved.since = req->starved.since ?: now;
	req->starved.peer_invites |= is_answer;
	req->starved.asked = req->starved.was_invited = false;
	roce_pause(qp, now,
		   retries_for_ever(qp) ? pause_before_asking(qp, delay, now - req->starved.since)
					: delay);
}

void
roce_on_invitation(struct roce_qp *qp)
{
	if (!qp->req.paused || !qp->req.starved.since)
		return;
	qp->req.starved.was_invited = true;
	roce_resume(qp);
}

bool
roce_pause_is_over(struct roce_qp *qp)
{
	struct soft_poller *poller = soft_poller_of(&qp->soft);
	struct roce_requester *req = &qp->req;

	if (!req->starved.since || req->starved.asked || !retries_for_ever(qp))
		return true;
	req->starved.asked = true;
	roce_send_question(qp);
	soft_timer_set(poller, &req->timer,
		       soft_now(poller) + 2 * req->round_trip + ANSWER_TIME_NS);
	return false;
}
