/* SPDX-License-Identifier: BSD-3-Clause */
/* An RC requester's round-trip time, and the timer that ends a silence. */
#include "soft/roce/rc/rc.h"

#define FIRST_PROBE_DELAY PLV_MS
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
	uint64_t delay = req->srtt ? 2 * req->srtt + ROCE_PROBE_SLACK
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
	req->pingpong = now - req->replied_at <= req->srtt + ROCE_PROBE_SLACK;
	req->replied_at = now;
	poller->replier = NULL;
}

void
roce_measure_rtt(struct roce_qp *qp, uint64_t sample)
{
	struct roce_requester *req = &qp->req;

	/* A peer that lost its core for a while says little about the path. */
	if (req->srtt)
		sample = (7 * req->srtt + RTE_MIN(sample, 4 * req->srtt + ROCE_PROBE_SLACK)) / 8;
	req->srtt = sample ?: 1;
	roce_poller_of(qp)->srtt = RTE_MIN(sample, ROCE_MAX_PROBE_GAP / 4);
	req->rtt_start = 0;
	req->backoff = 0;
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
		roce_path_on_silence(qp, req->waited);
		roce_features_seek(qp);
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
