/* SPDX-License-Identifier: BSD-3-Clause */
/* An RC requester's round-trip time, and the timer that ends a silence. */
#include "soft/roce/rc/rc.h"

#define FIRST_PROBE_DELAY (12 * PLV_MS)
#define GUESS_SLACK PLV_MS
#define MAX_SPOILT_SAMPLES 8
#define LEAST_TRIES 4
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

/* Two round trips, as in RFC 8985. Before the first sample, other QPs' give a guess. */
static inline uint64_t
probe_delay(const struct roce_qp *qp)
{
	if (likely(qp->req.srtt))
		return 2 * qp->req.srtt + ROCE_PROBE_SLACK + qp->req.pacer.gap;

	const uint64_t guess =
		qp->host && qp->host->srtt ? qp->host->srtt : roce_poller_of(qp)->srtt;

	if (guess || roce_poller_of(qp)->waiting)
		return GUESS_SLACK + 2 * guess;
	/* Senders that began together, and lost all, must not come back together. */
	return FIRST_PROBE_DELAY + FIRST_PROBE_DELAY * (qp->path.src_port % 1024) / 1024;
}

void
roce_start_timer(struct roce_qp *qp, uint64_t now)
{
	struct roce_requester *req = &qp->req;
	uint64_t delay = probe_delay(qp);
	uint64_t longest = soft_ack_timeout_ns(qp->soft.base.attr.timeout);
	uint32_t busy = roce_poller_of(qp)->busy_qps;

	/* A `timeout` below the round trip would make every packet late. */
	if (unlikely(req->reach))
		longest = RTE_MAX(longest, RTE_MIN(delay, roce_retry_timeout(qp) / LEAST_TRIES));
	/* A QP that congestion has left a packet or two probes no faster than its pace. */
	if (unlikely(busy > FEW_QPS) && (req->reach || !req->pacer.gap))
		delay = RTE_MAX(delay,
				RTE_MIN((busy - FEW_QPS) * DELAY_PER_BUSY_QP, ROCE_MAX_PROBE_GAP));
	/* Probes stay frequent, unless the round trip may be longer than their gap. */
	if (unlikely(req->backoff))
		delay = RTE_MIN(delay << req->backoff,
				RTE_MAX(delay, ROCE_MAX_PROBE_GAP)
					<< (req->spoilt_samples - !!req->spoilt_samples));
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

/*
 * An answer has come. Unless it was as prompt as the last probe's would be, some of the back-off
 * stays, so that a longer round trip can be measured (Karn's rule).
 */
void
roce_ease_backoff(struct roce_qp *qp, uint64_t now)
{
	struct roce_requester *req = &qp->req;
	const uint64_t since_probe = now - req->probed_at, took = req->waited + since_probe;
	/* On a long path every answer may happen to follow a probe, so a guess serves only once. */
	const bool is_prompt = req->srtt ? since_probe < 2 * req->srtt
					 : since_probe < GUESS_SLACK && !req->rtt_bound;

	req->rtt_bound = took;
	if (is_prompt) {
		req->backoff = req->spoilt_samples = 0;
		/* A first sample would measure how late the peer was ready. */
		if (req->rtt_start < req->probed_at)
			req->rtt_start = 0;
	} else if (req->srtt) {
		req->backoff = RTE_MIN(req->backoff, 2 * req->spoilt_samples);
	} else if (qp->host && !qp->host->srtt) {
		/* It is no sample, but spares the host's other QPs their early probes. */
		qp->host->srtt = RTE_MIN(took, ROCE_MAX_PROBE_GAP / 2);
	}
}

/* Jitter only ever adds delay, so the least of several round trips shows the queue best. */
void
roce_stamp(struct roce_qp *qp)
{
	struct roce_stamps *stamps = &qp->req.stamps;
	const uint64_t now = soft_poller_of(&qp->soft)->timers.now;

	if ((uint8_t)(stamps->made - stamps->used) == ROCE_STAMPS ||
	    now - stamps->times[(stamps->made - 1u) % ROCE_STAMPS] < qp->req.srtt / ROCE_STAMPS)
		return;
	stamps->psns[stamps->made % ROCE_STAMPS] = qp->req.next;
	stamps->times[stamps->made++ % ROCE_STAMPS] = now;
}

void
roce_read_stamps(struct roce_qp *qp, uint32_t high, uint64_t now)
{
	struct roce_stamps *stamps = &qp->req.stamps;

	while (stamps->used != stamps->made &&
	       roce_psn_before(stamps->psns[stamps->used % ROCE_STAMPS], high)) {
		const uint64_t rtt = now - stamps->times[stamps->used++ % ROCE_STAMPS];

		stamps->least = RTE_MIN(stamps->least ?: rtt, rtt);
		roce_cwnd_end_slow_start(qp, RTE_MIN(stamps->latest, rtt), now);
		stamps->latest = rtt;
	}
}

void
roce_measure_rtt(struct roce_qp *qp, uint64_t sample)
{
	struct roce_requester *req = &qp->req;
	uint64_t srtt = sample;

	/* That was the answer to an earlier copy. */
	if (unlikely(req->is_repairing ||
		     (req->rexmit && roce_psn_before(req->rtt_psn, req->rexmit_high))) &&
	    sample < req->cc.base_rtt - req->cc.base_rtt / 4) {
		req->rtt_start = 0;
		return;
	}
	/* A peer that lost its core for a while says little about the path, unless that goes on. */
	if (likely(req->srtt) && sample >= req->cc.base_rtt / 4)
		srtt = RTE_MAX((7 * req->srtt + RTE_MIN(sample, 4 * req->srtt + ROCE_PROBE_SLACK)) /
				       8,
			       RTE_MIN(sample, req->cc.rtts[0]) * 3 / 4);
	req->srtt = srtt ?: 1;
	plv_qp_set(&qp->soft.base, PLV_STAT_RTT_NS, req->srtt);
	if (qp->host)
		qp->host->srtt = srtt;
	roce_poller_of(qp)->srtt = RTE_MIN(srtt, ROCE_MAX_PROBE_GAP / 4);
	roce_cwnd_on_rtt(qp, RTE_MIN(req->stamps.least ?: sample, sample), req->rtt_start + sample);
	req->stamps.least = 0;
	req->rtt_start = 0;
	req->backoff = req->spoilt_samples = 0;
}

void
roce_on_timeout(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;

	/* What is lost still waits for the pacer, so no answer is due. */
	if (req->pacer.timer.deadline &&
	    (req->rexmit_next != req->rexmit_end ? req->rexmit_next == req->unacked
						 : !roce_in_flight(qp))) {
		roce_timer_set(qp, &req->timer, req->pacer.timer.deadline + req->interval);
		return;
	}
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
		roce_cwnd_on_silence(qp);
	}
	/* An answer could now be to a probe. A first sample counts unless its packet is one. */
	req->spoilt_samples += req->rtt_start && req->waited == req->interval &&
			       req->spoilt_samples < MAX_SPOILT_SAMPLES;
	if (req->srtt)
		req->rtt_start = 0;
	req->backoff += req->backoff < MAX_BACKOFF;

	const uint64_t now = roce_now(qp);

	req->probed_at = now;
	/* The silence has paid for what was sent before it. */
	req->pacer.due = RTE_MIN(req->pacer.due, now);
	if (req->waited >= SOFT_STUCK_NS)
		roce_sched_on_silence(qp, now);
	roce_start_timer(qp, now);
	soft_qp_schedule(&qp->soft);
}
