/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An RC requester whose peer has no receive, and that peer.
 *
 * A responder of ours invites the requester when there is one, by repeating its last ACK until the
 * request comes. Others do not, and any may die, so the requester also asks. Ours answer with
 * another RNR NAK, and are then asked rarely. Any other acknowledges the question, and so gets the
 * request.
 */
#include "soft/roce/transport.h"

/* A crowded DCT that does not invite forgets a session that is silent for its lease. */
#define LONGEST_PAUSE_NS (ROCE_DC_LEASE / 2)
#define LONGEST_CHECK_GAP_NS (8 * PLV_SECOND)
#define FIRST_REMINDER_NS PLV_MS
#define REMINDERS 7

static bool
retries_for_ever(const struct roce_qp *qp)
{
	return qp->soft.base.attr.rnr_retry == SOFT_RNR_RETRY_FOR_EVER;
}

static uint64_t
pause_before_asking(struct roce_qp *qp, uint64_t least, uint64_t waited)
{
	struct soft_timers *timers = &roce_poller_of(qp)->soft.timers;

	if (qp->req.starved.peer_invites)
		return soft_timers_pace_check(
			timers, ROCE_MAX_PROBE_GAP,
			RTE_MAX(RTE_MIN(roce_patience(qp) / 2, LONGEST_CHECK_GAP_NS), least));
	return RTE_MAX(least,
		       soft_timers_pace(timers, waited, RTE_MIN(waited / 4, ROCE_MAX_PROBE_GAP),
					qp->trailer ? LONGEST_PAUSE_NS : LONGEST_CHECK_GAP_NS));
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

void
roce_await_no_invitation(struct roce_qp *qp)
{
	struct soft_poller *poller = soft_poller_of(&qp->soft);
	struct roce_requester *req = &qp->req;
	const uint64_t now = soft_now(poller);

	req->starved.since = 0;
	req->rewinds_left = 1;
	if (retries_for_ever(qp))
		roce_pause(qp, now,
			   soft_timers_pace(&poller->timers, SOFT_NEVER, ROCE_MAX_PROBE_GAP,
					    LONGEST_CHECK_GAP_NS));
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

	const uint64_t now = soft_now(poller);

	/* Without an answer the request is repeated, and the silence counts as any other. */
	soft_timer_set(
		poller, &req->timer,
		now + 2 * req->round_trip +
			RTE_MIN(SOFT_STUCK_NS + now - req->starved.since, ROCE_MAX_PROBE_GAP));
	return false;
}

static void
remind(struct soft_timer *timer)
{
	struct roce_qp *qp = container_of(timer, struct roce_qp, resp.reminder);
	struct soft_poller *poller = soft_poller_of(&qp->soft);
	struct roce_responder *resp = &qp->resp;

	if (resp->expected != resp->invited_psn ||
	    (resp->reminders && soft_qp_is_starved(&qp->soft)))
		return;
	roce_repeat_ack(qp);
	if (resp->reminders < REMINDERS)
		soft_timer_set(poller, timer,
			       soft_now(poller) + (FIRST_REMINDER_NS << resp->reminders++));
}

void
roce_invite(struct soft_qp *soft)
{
	struct roce_qp *qp = (struct roce_qp *)soft;

	qp->resp.invited_psn = qp->resp.expected;
	qp->resp.reminders = 0;
	/* Its initiator gets a full lease to come. */
	qp->dc.heard_at = soft_now(soft_poller_of(soft));
	qp->resp.reminder.expire = remind;
	remind(&qp->resp.reminder);
}
