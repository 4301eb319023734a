/* SPDX-License-Identifier: BSD-3-Clause */
/* An RC requester's timer and round-trip time, and what it sends again. requester.c sends it. */
#include "soft/roce/rc/rc.h"

#define FIRST_PROBE_DELAY PLV_MS
#define PROBE_SLACK (20 * PLV_US)
#define MAX_BACKOFF 12
/*
 * With many QPs, an answer queues behind the others', and probes must be fewer than a peer
 * can take. So each busy QP beyond the first few lengthens everybody's least delay.
 */
#define FEW_QPS 16u
#define DELAY_PER_BUSY_QP (50 * PLV_US)
/* So that testing thousands of peers takes a fraction of their timeout. */
#define TESTS_PER_TIMEOUT 64

uint64_t
roce_retry_timeout(const struct roce_qp *qp)
{
	const struct plv_qp_attr *attr = &qp->soft.base.attr;

	return attr->timeout ? soft_ack_timeout_ns(attr->timeout) * (attr->retry_count + 1)
			     : SOFT_NEVER;
}

/* For a QP whose peer is not responsive, or that has waited long. */
static __rte_noinline uint64_t
silent_peer_delay(struct roce_qp *qp, uint64_t delay, uint64_t longest)
{
	struct roce_poller *poller = roce_poller_of(qp);

	if (qp->req.peer_state == ROCE_PEER_TESTED)
		delay = RTE_MAX(RTE_MAX(delay, SOFT_STUCK_NS),
				RTE_MIN(poller->tested_qps * DELAY_PER_BUSY_QP,
					roce_retry_timeout(qp) / TESTS_PER_TIMEOUT));
	return soft_timers_pace(&poller->soft.timers, qp->req.waited, delay, longest);
}

void
roce_start_timer(struct roce_qp *qp, uint64_t now)
{
	struct roce_requester *req = &qp->req;
	uint64_t delay = req->srtt ? 2 * req->srtt + PROBE_SLACK
				   : FIRST_PROBE_DELAY + 2 * roce_poller_of(qp)->srtt;
	uint64_t longest = soft_ack_timeout_ns(qp->soft.base.attr.timeout);
	uint32_t busy = roce_poller_of(qp)->busy_qps;

	if (unlikely(busy > FEW_QPS))
		delay = RTE_MAX(delay,
				RTE_MIN((busy - FEW_QPS) * DELAY_PER_BUSY_QP, ROCE_MAX_PROBE_GAP));
	delay = RTE_MIN(delay << req->backoff, RTE_MAX(delay, ROCE_MAX_PROBE_GAP));
	if (unlikely(req->peer_state | req->waited)) {
		const uint64_t limit = roce_retry_timeout(qp);

		delay = silent_peer_delay(qp, delay,
					  RTE_MIN(longest, limit - RTE_MIN(req->waited, limit)));
	}
	req->interval = RTE_MIN(delay, longest);
	roce_timer_set(qp, &req->timer, now + req->interval);
}

/*
 * In a quick exchange of unsignalled messages, an ACK for each would double the
 * packets. While the next message follows sooner than a probe would, it serves
 * as one; after the last, the timer's probe asks for the ACK.
 */
bool
roce_can_omit_ack_req(struct roce_qp *qp, const struct soft_wqe *wqe)
{
	struct roce_poller *poller = roce_poller_of(qp);
	struct roce_requester *req = &qp->req;

	if (wqe->flags & PLV_SEND_SIGNALED || !req->srtt || req->rexmit || req->backoff)
		return false;
	if (poller->replier)
		roce_time_reply(poller);
	poller->replier = qp;
	return req->pingpong;
}

/* Reading the clock would delay the message, so each is judged by the gap before the last. */
void
roce_time_reply(struct roce_poller *poller)
{
	struct roce_qp *qp = poller->replier;
	struct roce_requester *req = &qp->req;
	uint64_t now = roce_now(qp);

	if (req->pingpong && req->timer.deadline && !req->paused)
		roce_start_timer(qp, now);
	req->pingpong = now - req->replied_at <= req->srtt + PROBE_SLACK;
	req->replied_at = now;
	poller->replier = NULL;
}

void
roce_measure_rtt(struct roce_qp *qp, uint64_t sample)
{
	struct roce_requester *req = &qp->req;

	/* A peer that lost its core for a while says little about the path. */
	if (req->srtt)
		sample = (7 * req->srtt + RTE_MIN(sample, 4 * req->srtt + PROBE_SLACK)) / 8;
	req->srtt = sample ?: 1;
	roce_poller_of(qp)->srtt = RTE_MIN(sample, ROCE_MAX_PROBE_GAP / 4);
	req->rtt_start = 0;
	req->backoff = 0;
}

void
roce_start_retransmit(struct roce_qp *qp, enum roce_retransmit kind, uint32_t psns)
{
	struct roce_requester *req = &qp->req;

	req->rexmit = kind;
	req->rexmit_start = req->rexmit_next = req->unacked;
	req->rexmit_end = req->unacked + RTE_MIN(psns, req->next - req->unacked);
	req->rexmit_high = req->next;
	/* The packet that was being timed now waits for this one, so time this one. */
	req->rtt_psn = req->unacked;
	req->rtt_start = roce_now(qp);
	req->backoff = 0;
	req->probes_due = false;
	roce_start_timer(qp, req->rtt_start);
	soft_qp_schedule(&qp->soft);
}

void
roce_go_back(struct roce_qp *qp)
{
	roce_count(qp, ROCE_GO_BACK_N);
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
	uint64_t pause = RTE_MIN(req->waited / 4 + PROBE_SLACK, ROCE_MAX_PROBE_GAP);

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
	roce_timer_set(qp, &req->timer, roce_now(qp) + ROCE_DRAIN_NS);
}

void
roce_forget_path(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;

	roce_cwnd_reset(qp);
	req->srtt = req->answered_at = 0;
	req->go_backs_left = req->backoff = 0;
	req->peer_is_dead = req->rnr.peer_sends_ready_acks = false;
}

void
roce_on_timeout(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;

	/* Time in which this poller did not run is not held against the peer. */
	req->waited += req->interval;
	if (req->waited >= roce_retry_timeout(qp)) {
		soft_sq_fail(&qp->soft, PLV_WC_RETRY_EXC_ERR);
		return;
	}
	if (req->unacked != req->next) {
		roce_count(qp, ROCE_PROBES);
		req->probes_due = true;
	}
	/* An answer could now be to either copy. */
	req->rtt_start = 0;
	req->backoff += req->backoff < MAX_BACKOFF;

	const uint64_t now = roce_now(qp);

	if (req->waited >= SOFT_STUCK_NS)
		roce_sched_on_silence(qp, now);
	roce_start_timer(qp, now);
	soft_qp_schedule(&qp->soft);
}
