/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The congestion window, and the CNPs by which a responder asks for a smaller one.
 *
 * It is CUBIC's (RFC 9438), so that it shares a link with TCP, with three additions:
 *  - A long queue is drained, unless it proves to be somebody else's.
 *  - Loss that goes on after the queue has gone is noise, and delay then sets the window.
 *  - The window may be a fraction of a packet, for more senders than a buffer has places.
 */
#include <math.h>

#include "soft/roce/rc/rc.h"

#define INITIAL_WINDOW 64
#define MIN_WINDOW (1.0f / 256)
#define SMALL_WINDOW 4 /* in less, a loss often shows only as silence */

#define CUBIC_C 0.4f
#define BETA 0.7f
#define ECN_BETA 0.85f /* a mark comes before the buffer is full (RFC 8511) */
#define RENO_ALPHA (3 * (1 - BETA) / (1 + BETA))
/* For each packet delivered. Reno's whole packet a round would swamp a crowded buffer. */
#define SMALL_GROWTH (1.0f / 32)
/* A search for spare capacity doubles its step in each round, between these shares of the window.
 */
#define FIRST_STEP (1.0f / 64)
#define LAST_STEP (1.0f / 4)
#define ROUNDS_BEFORE_SEARCH 64

/* The end hosts alone cause so much delay, as they work in bursts. */
#define HOST_DELAY (500 * PLV_US)
#define LONG_QUEUE (8 * PLV_MS)
#define BASE_LIFETIME (10 * PLV_SECOND)
#define SETTLING_SAMPLES 3 /* until the round trip shows a change of the window */

#define NOISE_EVIDENCE 32u /* packets */
#define NOISY_ROUNDS 256
/* Packets that a short, noisy path may queue. Each repair waits behind them, and they for it. */
#define MAX_BACKLOG (1.5f * ROCE_QUANTUM)
#define MAX_SILENCES 4
#define SHORTEST_FULL_RTT (24 * PLV_US) /* through a buffer that overflows */
#define HEAVY_LOSS_SHARE 8u

/* A link's buffer is taken to suffice for this much of a round trip. */
#define BUFFERED_TIME (128 * PLV_US)
#define MAX_REACH 12

#define LONG_READ 256 /* pieces */

static uint32_t
max_window(const struct roce_qp *qp)
{
	return RTE_MIN((uint64_t)roce_poller_of(qp)->queue->link->buffer_packets << qp->req.reach,
		       ROCE_MAX_CWND);
}

static void
set_window(struct roce_qp *qp, float window)
{
	struct roce_requester *req = &qp->req;
	struct roce_congestion *cc = &req->cc;
	const uint32_t most = max_window(qp);

	if (window > cc->window && window > (float)most)
		window = RTE_MAX(cc->window, (float)most);
	cc->window = RTE_MAX(window, MIN_WINDOW);
	req->cwnd = RTE_MIN((uint32_t)cc->window, most);
	plv_qp_set(&qp->soft.base, PLV_STAT_WINDOW, req->cwnd ?: 1);
	if (likely(!req->reach && req->cwnd >= SMALL_WINDOW)) {
		req->pacer.gap = 0;
		return;
	}

	/* A small window is rounded up, and the pace keeps to its fraction. */
	const float gain = req->cwnd < SMALL_WINDOW ? 1 : cc->window < cc->threshold ? 2 : 1.25f;

	req->cwnd += req->cwnd < SMALL_WINDOW;
	req->pacer.gap = RTE_MIN((uint64_t)((float)req->srtt / (gain * cc->window)),
				 RTE_MAX(req->srtt, ROCE_MAX_PROBE_GAP));
}

void
roce_cwnd_reset(struct roce_qp *qp)
{
	qp->req.cc = (struct roce_congestion){ .threshold = ROCE_MAX_CWND, .growth = 1 };
	qp->req.reach = 0;
	set_window(qp, INITIAL_WINDOW);
}

/* QPs that start together would otherwise each fill the path's buffer. */
void
roce_cwnd_start_bulk(struct roce_qp *qp)
{
	const struct roce_poller *poller = roce_poller_of(qp);
	struct roce_congestion *cc = &qp->req.cc;
	const uint32_t others = poller->busy_qps - !!qp->req.load + poller->waiting;

	cc->has_sent_bulk = true;
	if (cc->window == INITIAL_WINDOW && !qp->extension)
		set_window(qp, fmaxf(INITIAL_WINDOW / (1.0f + (float)others), SMALL_WINDOW));
}

/* Whether the latest packet met more of a queue than a noisy path is allowed. */
static bool
has_queue(const struct roce_qp *qp)
{
	const struct roce_congestion *cc = &qp->req.cc;

	return cc->rtts[0] >
	       cc->base_rtt + RTE_MAX(cc->base_rtt / 5, HOST_DELAY << !!qp->req.reach);
}

/* The link's buffer may have kept a QP with long packets well below its window. */
static float
used_window(const struct roce_qp *qp)
{
	const uint32_t most = qp->req.weight > 1 ? qp->mtu_window << qp->req.reach : max_window(qp);

	return fminf(qp->req.cc.window, (float)most);
}

/* The share of the window that would leave no more than that, as TCP Vegas estimates a queue. */
static float
share_without_backlog(const struct roce_qp *qp)
{
	const struct roce_congestion *cc = &qp->req.cc;
	const uint64_t rtt = RTE_MAX(RTE_MIN(cc->rtts[0], cc->rtts[1]), 1u);

	return qp->req.reach ? 1 : (float)cc->base_rtt / (float)rtt + MAX_BACKLOG / used_window(qp);
}

/* What the window gains for each packet delivered in the next round. */
static float
cubic_growth(const struct roce_requester *req)
{
	const struct roce_congestion *cc = &req->cc;
	const float t = (float)(cc->elapsed + req->srtt) / PLV_SECOND - cc->time_to_plateau;
	const float cubic = (CUBIC_C * t * t * t + cc->plateau) / cc->window - 1;
	const float reno = fminf((cc->window < cc->plateau ? RENO_ALPHA : 1) / cc->window,
				 req->reach && cc->window >= 2 ? 1 : SMALL_GROWTH);

	return fmaxf(fminf(cubic, 0.5f), reno);
}

/* CUBIC is slow to find room that the last cut knew nothing of, or that noise hides from it. */
static bool
may_search(const struct roce_congestion *cc)
{
	return cc->noisy_rounds || (!cc->is_plateau_sure && cc->window >= SMALL_WINDOW) ||
	       (cc->rounds_since_cut == ROUNDS_BEFORE_SEARCH && cc->window > cc->plateau / BETA);
}

static void
start_round(struct roce_qp *qp, uint64_t now)
{
	struct roce_congestion *cc = &qp->req.cc;
	const uint64_t rtt = qp->req.srtt;

	/* Time in which the window was not used does not count. */
	cc->elapsed += RTE_MIN(now - cc->round_end, rtt) + rtt;
	cc->round_end = now + rtt;
	cc->rounds_since_cut += cc->rounds_since_cut < ROUNDS_BEFORE_SEARCH;
	cc->noisy_rounds -= cc->noisy_rounds > 0;
	cc->was_limited = cc->is_limited;
	cc->is_limited = false;
	if (cc->window < cc->threshold) {
		cc->growth = 1;
		return;
	}
	cc->growth = cubic_growth(&qp->req);
	if (!has_queue(qp) && may_search(cc)) {
		cc->step = fminf(fmaxf(2 * cc->step, FIRST_STEP), LAST_STEP);
		cc->growth = fmaxf(cc->growth, cc->step);
	} else {
		cc->step = 0;
	}
}

static void
cut(struct roce_qp *qp, float factor, uint64_t now)
{
	struct roce_requester *req = &qp->req;
	struct roce_congestion *cc = &req->cc;
	const float used = used_window(qp);

	/* A flow whose share is falling leaves room for the newcomer. */
	cc->plateau = used < cc->plateau ? used * (1 + factor) / 2 : used;
	cc->is_plateau_sure = !cc->threshold;
	cc->threshold = 0;
	set_window(qp, cc->noisy_rounds ? fmaxf(used * factor, SMALL_WINDOW) : used * factor);
	cc->time_to_plateau = cbrtf((cc->plateau - cc->window) / CUBIC_C);
	cc->elapsed = cc->rounds_since_cut = 0;
	cc->growth = cc->step = 0;
	cc->round_end = now + req->srtt;
	cc->cut_at = now;
	cc->drain.samples_left = 0;
}

void
roce_cwnd_grow_slow(struct roce_qp *qp)
{
	struct roce_congestion *cc = &qp->req.cc;
	const uint64_t now = soft_poller_of(&qp->soft)->timers.now;
	const uint32_t delivered = RTE_MIN(cc->uncounted, qp->req.cwnd);

	cc->uncounted = 0;
	if (now >= cc->round_end)
		start_round(qp, now);
	if (!cc->drain.samples_left)
		set_window(qp, cc->window + cc->growth * (float)delivered);
}

/* Where the round trip is short and mostly a queue, that is probably the receiver's own buffer. */
static uint8_t
reach_of(const struct roce_congestion *cc)
{
	const uint64_t unit = cc->rtts[0] < 2 * cc->base_rtt ? BUFFERED_TIME : 4 * BUFFERED_TIME;

	return RTE_MIN(rte_fls_u64(cc->base_rtt / unit), (uint32_t)MAX_REACH);
}

static void
start_episode(struct roce_qp *qp, uint64_t now)
{
	struct roce_congestion *cc = &qp->req.cc;

	qp->req.recover_psn = qp->req.next;
	cc->episode_at = now;
	cc->delivered = cc->lost = 0;
}

/* As in HyStart++ (RFC 9406). The window has doubled since the packets that met the queue left. */
void
roce_cwnd_end_slow_start(struct roce_qp *qp, uint64_t rtt, uint64_t now)
{
	struct roce_congestion *cc = &qp->req.cc;

	if (cc->window >= cc->threshold || cc->window <= 2 * INITIAL_WINDOW ||
	    rtt <= cc->base_rtt + RTE_MAX(cc->base_rtt / 4, LONG_QUEUE / 2))
		return;
	start_episode(qp, now);
	cc->lost = 1;
	cut(qp, 0.5f, now);
}

/*
 * The window is held, and then cut again and again while the round trip falls with it. When that
 * stops, the rest of the delay is the path's own or another flow's, and the last cut is undone.
 */
static void
drain(struct roce_qp *qp, uint64_t rtt, uint64_t now)
{
	struct roce_congestion *cc = &qp->req.cc;
	const struct roce_drain last = cc->drain;

	if (last.rtt && rtt > last.rtt - last.rtt / 5) {
		cc->base_rtt = rtt;
		cc->base_seen_at = now;
		cc->window = last.window;
		cc->threshold = last.threshold;
		return;
	}
	cc->drain = (struct roce_drain){ .rtt = rtt,
					 .window = cc->window,
					 .threshold = last.rtt ? 0 : cc->threshold,
					 .samples_left = SETTLING_SAMPLES };
	if (last.rtt) {
		cc->plateau = cc->window;
		cc->is_plateau_sure = true;
		cc->elapsed = 0;
		cc->time_to_plateau = 0;
	}
	cc->window = used_window(qp) * BETA;
}

void
roce_cwnd_on_rtt(struct roce_qp *qp, uint64_t sample, uint64_t now)
{
	struct roce_congestion *cc = &qp->req.cc;
	/* One sample may be long because a poller lost its core. */
	const uint64_t rtt = RTE_MIN(sample, cc->rtts[0]);

	cc->rtts[1] = cc->rtts[0];
	cc->rtts[0] = sample;
	cc->silences = 0;
	cc->has_new_rtt = cc->rtts[1];
	if (unlikely(sample <= cc->base_rtt - 1)) {
		/* So there was a queue when losses were taken for noise. */
		if (sample < cc->base_rtt - cc->base_rtt / 8)
			cc->noisy_rounds = cc->evidence = 0;
		cc->base_rtt = sample ?: 1;
	} else if (likely(!cc->was_limited && !qp->req.pacer.gap && !cc->drain.samples_left)) {
		return;
	}
	if (!has_queue(qp))
		cc->base_seen_at = now;
	if (cc->drain.samples_left) {
		if (!--cc->drain.samples_left)
			drain(qp, rtt, now);
	} else if (cc->was_limited && cc->window >= SMALL_WINDOW &&
		   (rtt > cc->base_rtt + RTE_MAX(cc->base_rtt / 2, LONG_QUEUE) ||
		    now - cc->base_seen_at > BASE_LIFETIME)) {
		cc->drain = (struct roce_drain){ .samples_left = SETTLING_SAMPLES };
	}
	qp->req.reach = reach_of(cc);
	set_window(qp, cc->window);
}

/*
 * A buffer overflows only when it is full, and stops when the window is cut. A loss with a smaller
 * window than the last, and with a round trip far below that of earlier losses, is from elsewhere.
 */
static void
weigh_loss(struct roce_qp *qp)
{
	struct roce_congestion *cc = &qp->req.cc;
	/* A long path's queue changes slowly, and its jitter is far more than a short one's. */
	const uint64_t rtt = qp->req.reach ? RTE_MIN(cc->rtts[0], cc->rtts[1])
					   : RTE_MAX(cc->rtts[0], cc->rtts[1]);
	const uint64_t base = cc->base_rtt,
		       jitter = qp->req.reach ? RTE_MAX(base / 6, HOST_DELAY) : base / 8;
	const bool is_large = cc->window >= 4 * SMALL_WINDOW;

	if (!cc->has_new_rtt)
		return;
	cc->has_new_rtt = false;
	cc->loss_rtt = RTE_MAX(cc->loss_rtt - cc->loss_rtt / 32, RTE_MIN(cc->rtts[0], cc->rtts[1]));
	cc->loss_rtt = RTE_MAX(cc->loss_rtt, base);
	if (rtt < SHORTEST_FULL_RTT && !is_large)
		cc->evidence += NOISE_EVIDENCE / 4;
	/* One of a crowd may never have seen the queue empty, but it starts by losing much. */
	else if (rtt > base + RTE_MAX(jitter, is_large ? (cc->loss_rtt - base) / 2 : 0) ||
		 (cc->window >= SMALL_WINDOW && cc->delivered < HEAVY_LOSS_SHARE * cc->lost))
		cc->evidence = 0;
	else if (cc->window < cc->loss_window * (1 + BETA) / 2 || cc->window < SMALL_WINDOW ||
		 (qp->req.reach && !is_large))
		cc->evidence += RTE_MIN(qp->req.cwnd, NOISE_EVIDENCE / 2);
	else
		cc->evidence /= 2;
	cc->loss_window = cc->window;
	if (cc->evidence >= NOISE_EVIDENCE) {
		cc->evidence = 0;
		cc->noisy_rounds = NOISY_ROUNDS;
	}
}

/* As after TCP's retransmission timeout. */
void
roce_cwnd_start_again(struct roce_qp *qp)
{
	struct roce_congestion *cc = &qp->req.cc;
	const uint64_t now = roce_now(qp);

	start_episode(qp, now);
	cc->lost = 1;
	cc->silences = 0;
	cut(qp, BETA, now);
	if (cc->window < SMALL_WINDOW || cc->noisy_rounds)
		return;
	cc->threshold = cc->window;
	set_window(qp, 1);
}

/* The losses among packets that were in flight together are one episode, with at most one cut. */
void
roce_cwnd_cut(struct roce_qp *qp, bool goes_back)
{
	struct roce_requester *req = &qp->req;
	struct roce_congestion *cc = &req->cc;
	const uint64_t now = roce_now(qp);
	const bool is_news = !roce_psn_before(req->unacked, req->recover_psn);
	/* Each loss wastes a window, so that is no use beyond the distance between losses. */
	const bool is_wasteful = goes_back && cc->delivered < 2 * req->cwnd;
	const bool repair_fails = req->srtt && now - cc->episode_at > 2 * req->srtt &&
				  cc->lost > 2 * cc->delivered + 2;

	if (cc->silences > 1 && req->srtt && cc->window >= SMALL_WINDOW && !cc->noisy_rounds) {
		roce_cwnd_start_again(qp);
		return;
	}
	cc->silences = 0;
	if (is_news && !cc->noisy_rounds)
		weigh_loss(qp);
	if (is_news || repair_fails)
		start_episode(qp, now);
	if (++cc->lost > 1 && cc->cut_at >= cc->episode_at)
		return;
	/* Slow start has doubled the window since that packet left. */
	if (!cc->noisy_rounds)
		cut(qp, cc->window < cc->threshold && cc->window > INITIAL_WINDOW ? 0.5f : BETA,
		    now);
	else if (is_wasteful || cc->lost > 3 + RTE_MAX(req->cwnd, cc->delivered) / HEAVY_LOSS_SHARE)
		cut(qp, BETA, now);
	else if (is_news && has_queue(qp))
		cut(qp, fmaxf(BETA, 1.125f * (float)cc->base_rtt / (float)cc->rtts[0]), now);
	else if (is_news && share_without_backlog(qp) < 1)
		cut(qp, fmaxf(BETA, share_without_backlog(qp)), now);
}

/* The last cut then says nothing of the path's capacity, so the search for that starts again. */
void
roce_cwnd_on_late_packet(struct roce_qp *qp)
{
	qp->req.cc.is_plateau_sure = false;
}

/* The peer may only have lost its core, so a larger window is cut when a loss is known. */
void
roce_cwnd_on_silence(struct roce_qp *qp)
{
	struct roce_congestion *cc = &qp->req.cc;

	const uint8_t silences = cc->silences;

	if (cc->window < SMALL_WINDOW && qp->req.srtt && silences < MAX_SILENCES) {
		qp->req.recover_psn = qp->req.unacked;
		roce_cwnd_cut(qp, false);
	}
	cc->silences = RTE_MIN(silences + 1, MAX_SILENCES);
}

/* Nothing paces a piece's reply, so pieces are small, unless max_rd_atomic would then be too few.
 */
uint32_t
roce_read_piece(const struct roce_qp *qp, uint32_t packets)
{
	const struct roce_requester *req = &qp->req;

	if (likely(!req->reach && req->cwnd >= qp->read_piece / 2))
		return qp->read_piece;

	const uint32_t to_fill = 2 * req->cwnd / RTE_MAX(qp->soft.base.attr.max_rd_atomic, 2u);
	/* The size lasts as long as the READ, and a small window may not. */
	const uint32_t least =
		RTE_MIN(RTE_MAX(req->cwnd / 16, packets / LONG_READ), qp->read_piece);

	return rte_align32pow2(RTE_MIN(RTE_MAX(RTE_MAX(least, to_fill), 1u),
				       req->reach ? ROCE_MAX_READ_PIECE : qp->read_piece));
}

void
roce_on_cnp(struct roce_qp *qp)
{
	struct roce_congestion *cc = &qp->req.cc;
	const uint64_t now = roce_now(qp);
	const bool is_repeated = now - cc->cut_at < 2 * (qp->req.srtt + ROCE_CNP_GAP);

	roce_count(qp, ROCE_CNPS_RECEIVED);
	cc->noisy_rounds = cc->evidence = 0;
	if (now - cc->cut_at > qp->req.srtt + qp->req.srtt / 4)
		cut(qp, is_repeated && cc->window >= SMALL_WINDOW ? BETA : ECN_BETA, now);
	/* CNPs are spaced out, so the next few round trips without one mean nothing. */
	cc->round_end = RTE_MAX(cc->round_end, now + ROCE_CNP_GAP);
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
