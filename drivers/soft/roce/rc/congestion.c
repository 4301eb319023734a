/* SPDX-License-Identifier: BSD-3-Clause */
/* The congestion window, and the CNPs by which a responder asks for a smaller one. */
#include "soft/roce/rc/rc.h"

#define INITIAL_CWND 64u
#define MIN_CWND 4u
#define MAX_GROWTH 16u /* packets a round trip, after slow start */
/* The loss of a share of the window this large is congestion, not noise. */
#define CONGESTED_SHARE 8u

static uint32_t
max_cwnd(const struct roce_qp *qp)
{
	return RTE_MIN(roce_poller_of(qp)->queue->link->buffer_packets, ROCE_MAX_CWND);
}

void
roce_cwnd_reset(struct roce_qp *qp)
{
	qp->req.cwnd = RTE_MIN(INITIAL_CWND, max_cwnd(qp));
	qp->req.ssthresh = max_cwnd(qp);
	qp->req.cwnd_frozen_until = 0;
}

void
roce_cwnd_grow(struct roce_qp *qp, uint32_t acknowledged)
{
	struct roce_requester *req = &qp->req;

	if (req->cwnd < req->ssthresh) {
		req->cwnd = RTE_MIN(req->cwnd + acknowledged, req->ssthresh);
		return;
	}
	req->cwnd_count += acknowledged;
	if (req->cwnd_count >= req->cwnd) {
		req->cwnd_count = 0;
		req->cwnd =
			RTE_MIN(req->cwnd + RTE_MIN(req->cwnd / 4 ?: 1, MAX_GROWTH), max_cwnd(qp));
	}
}

/* Each kind of cut is made once for the packets that were in flight together. */
void
roce_cwnd_cut(struct roce_qp *qp, bool congested)
{
	struct roce_requester *req = &qp->req;
	bool is_news = !roce_psn_before(req->unacked, req->recover_psn);
	uint32_t window = RTE_MIN(req->cwnd, RTE_MAX(req->next - req->unacked, INITIAL_CWND));

	if (is_news) {
		req->recover_psn = req->next;
		req->losses = 0;
		req->halved = false;
	}
	congested |= ++req->losses > 2 + window / CONGESTED_SHARE;
	if (congested && !req->halved) {
		req->halved = true;
		window /= 2;
	} else if (is_news) {
		window -= window / 8;
	} else {
		return;
	}
	req->cwnd = req->ssthresh = RTE_MIN(RTE_MAX(window, MIN_CWND), req->cwnd);
}

void
roce_on_cnp(struct roce_qp *qp)
{
	roce_count(qp, ROCE_CNPS_RECEIVED);
	/* CNPs are spaced out, so the next few round trips without one mean nothing. */
	qp->req.cwnd_frozen_until = roce_now(qp) + 2 * ROCE_CNP_GAP;
	roce_cwnd_cut(qp, true);
}

void
roce_on_congestion(struct roce_qp *qp)
{
	uint64_t now = roce_now(qp);
	struct roce_packet packet;

	roce_count(qp, ROCE_ECN_MARKS);
	if (now < qp->resp.next_cnp || !roce_begin(qp, &packet, ROCE_CNP, 0, 0))
		return;
	packet.bth->qpn |= htobe32(ROCE_BTH_BECN);
	memset(roce_next_header(packet.bth), 0, ROCE_CNP_BODY);
	roce_commit(qp, &packet, 0);
	roce_count(qp, ROCE_CNPS_SENT);
	qp->resp.next_cnp = now + ROCE_CNP_GAP;
}
