/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Receiver not ready: an RC requester whose peer has no receive, and that peer.
 *
 * Once a responder of ours has one, it repeats its last ACK, a "ready ACK", until the request
 * comes. Others do not, and any may die, so the requester also probes, as TCP does a closed
 * receiver. Ours answer with another RNR NAK, and are then probed rarely. Any other acknowledges
 * the probe, and so gets the request.
 */
#include "soft/roce/rc/rc.h"

#define MAX_PROBE_GAP_NS (8 * PLV_SECOND)
#define FIRST_REPEAT_NS PLV_MS
#define READY_ACK_REPEATS 7

static bool
retries_for_ever(const struct roce_qp *qp)
{
	return qp->soft.base.attr.rnr_retry == SOFT_RNR_RETRY_FOR_EVER;
}

static uint64_t
pause_before_probe(struct roce_qp *qp, uint64_t least, uint64_t waited)
{
	struct soft_timers *timers = &roce_poller_of(qp)->soft.timers;
	const uint64_t longest = qp->extension ? qp->extension->max_rnr_pause : 0;

	if (qp->req.rnr.peer_sends_ready_acks)
		return soft_timers_pace_check(
			timers, ROCE_MAX_PROBE_GAP,
			RTE_MAX(RTE_MIN(roce_retry_timeout(qp) / 2, MAX_PROBE_GAP_NS), least));
	return RTE_MAX(least,
		       soft_timers_pace(timers, waited, RTE_MIN(waited / 4, ROCE_MAX_PROBE_GAP),
					longest ?: MAX_PROBE_GAP_NS));
}

void
roce_on_rnr_nak(struct roce_qp *qp, uint8_t code)
{
	struct roce_requester *req = &qp->req;
	const uint64_t now = roce_now(qp), delay = soft_rnr_delay_ns(code);
	const bool is_answer = req->paused && req->rnr.since && req->rnr.probed;
	const bool got_ready_ack = req->rnr.since && req->rnr.got_ready_ack;

	soft_count_rnr_nak_received(&qp->soft);
	if (req->paused && !is_answer)
		return;
	if (!retries_for_ever(qp) && !got_ready_ack &&
	    req->rnr_naks++ >= qp->soft.base.attr.rnr_retry) {
		soft_sq_fail(&qp->soft, PLV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	req->waited = 0;
	req->rnr.since = req->rnr.since ?: now;
	req->rnr.peer_sends_ready_acks |= is_answer;
	req->rnr.probed = req->rnr.got_ready_ack = false;
	roce_pause(qp, now,
		   retries_for_ever(qp) ? pause_before_probe(qp, delay, now - req->rnr.since)
					: delay);
}

void
roce_on_ready_ack(struct roce_qp *qp)
{
	if (!qp->req.paused || !qp->req.rnr.since)
		return;
	qp->req.rnr.got_ready_ack = true;
	roce_resume(qp);
}

void
roce_pause_without_probes(struct roce_qp *qp)
{
	struct soft_poller *poller = soft_poller_of(&qp->soft);
	struct roce_requester *req = &qp->req;
	const uint64_t now = soft_now(poller);

	req->rnr.since = 0;
	req->go_backs_left = 1;
	if (retries_for_ever(qp))
		roce_pause(qp, now,
			   soft_timers_pace(&poller->timers, SOFT_NEVER, ROCE_MAX_PROBE_GAP,
					    MAX_PROBE_GAP_NS));
}

void
roce_send_empty_duplicate(struct roce_qp *qp)
{
	const uint32_t psn = (qp->req.unacked - 1) & PLV_PSN_MASK;
	struct roce_packet packet;

	if (!roce_begin(qp, &packet, ROCE_WRITE_ONLY, psn | ROCE_BTH_ACK_REQ, 0))
		return;
	roce_reth_set(roce_next_header(packet.bth), 0, 0, 0);
	roce_commit(qp, &packet, 0);
}

bool
roce_pause_is_over(struct roce_qp *qp)
{
	struct soft_poller *poller = soft_poller_of(&qp->soft);
	struct roce_requester *req = &qp->req;

	if (!req->rnr.since || req->rnr.probed || !retries_for_ever(qp))
		return true;
	req->rnr.probed = true;
	roce_send_empty_duplicate(qp);

	const uint64_t now = soft_now(poller);

	/* Without an answer the request is repeated, and the silence counts as any other. */
	soft_timer_set(poller, &req->timer,
		       now + 2 * req->srtt +
			       RTE_MIN(SOFT_STUCK_NS + now - req->rnr.since, ROCE_MAX_PROBE_GAP));
	return false;
}

static void
repeat_ready_ack(struct soft_timer *timer)
{
	struct roce_qp *qp = container_of(timer, struct roce_qp, resp.ready_timer);
	struct soft_poller *poller = soft_poller_of(&qp->soft);
	struct roce_responder *resp = &qp->resp;

	if (resp->expected != resp->ready_psn ||
	    (resp->ready_acks && soft_qp_awaits_receive(&qp->soft)))
		return;
	roce_repeat_ack(qp);
	if (resp->ready_acks < READY_ACK_REPEATS)
		soft_timer_set(poller, timer,
			       soft_now(poller) + (FIRST_REPEAT_NS << resp->ready_acks++));
}

void
roce_send_ready_ack(struct soft_qp *soft)
{
	struct roce_qp *qp = (struct roce_qp *)soft;

	qp->resp.ready_psn = qp->resp.expected;
	qp->resp.ready_acks = 0;
	if (qp->extension && qp->extension->on_ready)
		qp->extension->on_ready(qp);
	qp->resp.ready_timer.expire = repeat_ready_ack;
	repeat_ready_ack(&qp->resp.ready_timer);
}
