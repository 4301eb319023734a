/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What an RC requester makes of answers, and of silence: completion, repair,
 * the congestion window and the timer. request.c sends what is decided here.
 */
#include "soft/roce/transport.h"

#define FIRST_WINDOW 64u
#define MIN_WINDOW 4u
#define MAX_GROWTH 16u /* packets a round trip, after slow start */
/* A run of losses this long, or a share of the window this large, is congestion, not noise. */
#define CONGESTED_RUN 4u
#define CONGESTED_SHARE 8u
/* Losses answered by go-back-N before a peer that dropped early packets is tried again. */
#define REWINDS_PER_TRIAL 16

#define FIRST_PROBE_DELAY PLV_MS
#define PROBE_SLACK (20 * PLV_US)
#define MAX_BACKOFF 12
/*
 * In a crowd, an answer queues behind the others', and probes must be fewer than a peer
 * can take. So each busy QP beyond the first few lengthens everybody's least delay.
 */
#define CROWD 16u
#define DELAY_PER_BUSY_QP (50 * PLV_US)
/* So that a line of thousands of scouts takes a fraction of their timeout. */
#define SCOUTINGS_PER_TIMEOUT 64

static uint64_t
now_of(const struct roce_qp *qp)
{
	return soft_now(soft_poller_of(&qp->soft));
}

static uint32_t
max_window(const struct roce_qp *qp)
{
	return RTE_MIN(roce_poller_of(qp)->queue->link->window_packets, ROCE_MAX_WINDOW);
}

static void
grow_window(struct roce_qp *qp, uint32_t acknowledged)
{
	struct roce_requester *req = &qp->req;

	if (req->window < req->threshold) {
		req->window = RTE_MIN(req->window + acknowledged, req->threshold);
		return;
	}
	req->growth += acknowledged;
	if (req->growth >= req->window) {
		req->growth = 0;
		req->window = RTE_MIN(req->window + RTE_MIN(req->window / 4 ?: 1, MAX_GROWTH),
				      max_window(qp));
	}
}

/* Each kind of cut is made once for the packets that were in flight together. */
static void
shrink_window(struct roce_qp *qp, bool congested)
{
	struct roce_requester *req = &qp->req;
	bool is_news = !roce_psn_before(req->unacked, req->calm_from);
	uint32_t window = RTE_MIN(req->window, RTE_MAX(req->next - req->unacked, FIRST_WINDOW));

	if (is_news) {
		req->calm_from = req->next;
		req->holes = 0;
		req->halved = false;
	}
	congested |= ++req->holes > 2 + window / CONGESTED_SHARE;
	if (congested && !req->halved) {
		req->halved = true;
		window /= 2;
	} else if (is_news) {
		window -= window / 8;
	} else {
		return;
	}
	req->window = req->threshold = RTE_MIN(RTE_MAX(window, MIN_WINDOW), req->window);
}

uint64_t
roce_patience(const struct roce_qp *qp)
{
	const struct plv_qp_attr *attr = &qp->soft.base.attr;

	return attr->timeout ? soft_ack_timeout_ns(attr->timeout) * (attr->retry_count + 1)
			     : SOFT_NEVER;
}

/* For a QP that is not trusted, or that has waited long. */
static __rte_noinline uint64_t
doubtful_delay(struct roce_qp *qp, uint64_t delay, uint64_t longest)
{
	struct roce_poller *poller = roce_poller_of(qp);

	if (qp->req.standing == ROCE_SCOUTING)
		delay = RTE_MAX(RTE_MAX(delay, SOFT_STUCK_NS),
				RTE_MIN(poller->scouts * DELAY_PER_BUSY_QP,
					roce_patience(qp) / SCOUTINGS_PER_TIMEOUT));
	return soft_timers_pace(&poller->soft.timers, qp->req.waited, delay, longest);
}

static void
set_timer(struct roce_qp *qp, uint64_t now)
{
	struct roce_requester *req = &qp->req;
	uint64_t delay = req->round_trip ? 2 * req->round_trip + PROBE_SLACK
					 : FIRST_PROBE_DELAY + 2 * roce_poller_of(qp)->round_trip;
	uint64_t longest = soft_ack_timeout_ns(qp->soft.base.attr.timeout);
	uint32_t busy = roce_poller_of(qp)->busy_qps;

	if (unlikely(busy > CROWD))
		delay = RTE_MAX(delay,
				RTE_MIN((busy - CROWD) * DELAY_PER_BUSY_QP, ROCE_MAX_PROBE_GAP));
	delay = RTE_MIN(delay << req->backoff, RTE_MAX(delay, ROCE_MAX_PROBE_GAP));
	if (unlikely(req->standing | req->waited)) {
		const uint64_t limit = roce_patience(qp);

		delay = doubtful_delay(qp, delay,
				       RTE_MIN(longest, limit - RTE_MIN(req->waited, limit)));
	}
	req->interval = RTE_MIN(delay, longest);
	soft_timer_set(soft_poller_of(&qp->soft), &req->timer, now + req->interval);
}

void
roce_await_answer(struct roce_qp *qp)
{
	set_timer(qp, now_of(qp));
}

/*
 * In a quick exchange of unsignalled messages, an ACK for each would double the
 * packets. While the next message follows sooner than a probe would, it serves
 * as one; after the last, the timer's probe asks for the ACK.
 */
bool
roce_can_spare_ack(struct roce_qp *qp, const struct soft_wqe *wqe)
{
	struct roce_poller *poller = roce_poller_of(qp);
	struct roce_requester *req = &qp->req;

	req->heard_msn = roce_heard(qp);
	if (wqe->flags & PLV_SEND_SIGNALED || !req->round_trip || req->repair || req->backoff)
		return false;
	if (poller->speaker)
		roce_time_exchange(poller);
	poller->speaker = qp;
	return req->is_quick;
}

/* Reading the clock would delay the message, so each is judged by the gap before the last. */
void
roce_time_exchange(struct roce_poller *poller)
{
	struct roce_qp *qp = poller->speaker;
	struct roce_requester *req = &qp->req;
	uint64_t now = now_of(qp);

	if (req->is_quick && req->timer.deadline && !req->paused)
		set_timer(qp, now);
	req->is_quick = now - req->spoke_at <= req->round_trip + PROBE_SLACK;
	req->spoke_at = now;
	poller->speaker = NULL;
}

static void
measure(struct roce_qp *qp, uint64_t sample)
{
	struct roce_requester *req = &qp->req;

	/* A peer that lost its core for a while says little about the path. */
	if (req->round_trip)
		sample =
			(7 * req->round_trip + RTE_MIN(sample, 4 * req->round_trip + PROBE_SLACK)) /
			8;
	req->round_trip = sample ?: 1;
	roce_poller_of(qp)->round_trip = RTE_MIN(sample, ROCE_MAX_PROBE_GAP / 4);
	req->timed_at = 0;
	req->backoff = 0;
}

static void
start_repair(struct roce_qp *qp, enum roce_repair kind, uint32_t psns)
{
	struct roce_requester *req = &qp->req;

	req->repair = kind;
	req->repair_start = req->repair_next = req->unacked;
	req->repair_end = req->unacked + RTE_MIN(psns, req->next - req->unacked);
	req->repair_horizon = req->next;
	/* The packet that was being timed now waits for this one, so time this one. */
	req->timed_psn = req->unacked;
	req->timed_at = now_of(qp);
	req->backoff = 0;
	req->probes_due = false;
	set_timer(qp, req->timed_at);
	soft_qp_schedule(&qp->soft);
}

static bool
is_being_repaired(const struct roce_requester *req)
{
	return req->repair && req->repair_start == req->unacked;
}

static void
go_back(struct roce_qp *qp)
{
	roce_count(qp, ROCE_REWINDS);
	start_repair(qp, ROCE_REPAIR_ALL, UINT32_MAX);
}

/* An answer came from beyond a READ or atomic that has had none. */
static void
on_lost_reply(struct roce_qp *qp)
{
	if (is_being_repaired(&qp->req) || qp->req.paused)
		return;
	shrink_window(qp, true);
	go_back(qp);
}

/* req.unacked has moved on from `before`. */
static void
note_progress(struct roce_qp *qp, uint32_t before)
{
	struct roce_requester *req = &qp->req;
	uint64_t now = now_of(qp);

	if (req->timed_at && roce_psn_before(req->timed_psn, req->unacked))
		measure(qp, now - req->timed_at);
	if (now >= req->grow_from)
		grow_window(qp, req->unacked - before);
	if (!req->repair || roce_psn_before(req->repair_end, req->unacked)) {
		req->repair = ROCE_REPAIR_NONE;
		req->repair_next = req->repair_end = req->unacked;
	} else if (roce_psn_before(req->repair_next, req->unacked)) {
		req->repair_next = req->unacked;
	}
	if (roce_psn_before(req->calm_from, req->unacked))
		req->calm_from = req->unacked;
	req->waited = req->rnr_naks = 0;
	req->paused = req->probes_due = req->peer_is_dead = false;
	req->starved.since = 0;
	roce_share_on_answer(qp, now);
	if (req->unacked == req->next)
		soft_timer_cancel(&req->timer);
	else
		set_timer(qp, now);
	if (qp->soft.sq.next != plv_load(&qp->soft.sq.posted) || req->repair)
		soft_qp_schedule(&qp->soft);
}

/* Retire in one step a run of SENDs and WRITEs, of a packet each, that ends before `psn`. */
static inline void
acknowledge_run(struct roce_qp *qp, uint32_t psn)
{
	const struct soft_sq *sq = &qp->soft.sq;
	uint32_t count = psn - qp->req.unacked;

	if (PLV_FAST_PATHS && count - 1 < sq->next - sq->done && !qp->req.fetches && !qp->tid &&
	    soft_wqe_at(&qp->soft, sq->done + count - 1)->last_psn == psn - 1) {
		qp->req.unacked = psn;
		soft_sq_retire_many(&qp->soft, count);
	}
}

/* The peer has executed all before `psn`. False if a READ or atomic there lacks its reply. */
static inline bool
acknowledge(struct roce_qp *qp, uint32_t psn)
{
	struct roce_requester *req = &qp->req;
	uint32_t before = req->unacked;

	acknowledge_run(qp, psn);
	while (req->unacked != psn) {
		const struct soft_wqe *wqe = soft_wqe_at(&qp->soft, qp->soft.sq.done);

		if (unlikely(plv_op_in(wqe->opcode, PLV_OPS_FETCH)))
			break;
		if (roce_psn_before(wqe->last_psn, psn)) {
			req->unacked = wqe->last_psn + 1;
			soft_sq_retire(&qp->soft);
		} else {
			req->unacked = psn;
		}
	}
	if (req->unacked != before)
		note_progress(qp, before);
	if (likely(req->unacked == psn))
		return true;
	on_lost_reply(qp);
	return false;
}

static void
on_ack(struct roce_qp *qp, uint32_t psn)
{
	struct roce_requester *req = &qp->req;

	/* A peer that had kept what followed the gap would have passed it, or named the next. */
	if (acknowledge(qp, psn + 1) && unlikely(req->repair == ROCE_REPAIR_HOLE) &&
	    req->unacked == req->repair_end && req->unacked != req->repair_horizon) {
		req->rewinds_left = REWINDS_PER_TRIAL;
		go_back(qp);
	}
}

static void
on_sequence_nak(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;
	bool mending = req->repair == ROCE_REPAIR_HOLE;

	roce_count(qp, ROCE_SEQUENCE_NAKS_RECEIVED);
	/* Linux's soft-RoCE follows an RNR NAK with this one if more packets were in flight. */
	if (req->paused || is_being_repaired(req) || (mending && req->unacked != req->repair_end))
		return;
	if (req->rewinds_left) {
		req->rewinds_left--;
		shrink_window(qp, true);
		go_back(qp);
	} else if (req->fetches) {
		/* Replies would not tell whether the peer has kept the rest. */
		shrink_window(qp, false);
		go_back(qp);
	} else {
		/* A gap that goes on where its repair ended is a long one. */
		uint32_t psns = mending ? 2 * (req->repair_end - req->repair_start) : 1;

		shrink_window(qp, psns >= CONGESTED_RUN);
		start_repair(qp, ROCE_REPAIR_HOLE, psns);
	}
}

static void
on_nak(struct roce_qp *qp, uint8_t syndrome)
{
	if ((syndrome & ROCE_SYNDROME_KIND) == ROCE_SYNDROME_RNR)
		roce_on_rnr_nak(qp, syndrome & ~ROCE_SYNDROME_KIND);
	else if (syndrome == ROCE_SYNDROME_SEQUENCE)
		on_sequence_nak(qp);
	else
		soft_sq_fail(&qp->soft, syndrome == ROCE_SYNDROME_INVALID  ? PLV_WC_REM_INV_REQ_ERR
					: syndrome == ROCE_SYNDROME_ACCESS ? PLV_WC_REM_ACCESS_ERR
									   : PLV_WC_REM_OP_ERR);
}

/* Any of the four READ opcodes will do: soft-RoCE resumes a reply with MIDDLE or LAST. */
static void
on_reply(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_requester *req = &qp->req;
	struct soft_wqe *wqe = soft_wqe_at(&qp->soft, qp->soft.sq.done);
	uint32_t psn = req->unacked, index = psn - wqe->first_psn, offset = index << qp->mtu_shift;
	uint32_t length = RTE_MIN(wqe->length - offset, qp->mtu);
	bool is_read = frame->format.traits & ROCE_HAS_DATA;
	uint64_t old_value = is_read ? 0 : roce_get64(frame->bth + ROCE_BTH + ROCE_AETH);

	if (unlikely(is_read ? wqe->opcode != PLV_WR_READ || frame->length != length
			     : !plv_op_in(wqe->opcode, PLV_OPS_ATOMIC))) {
		soft_sq_fail(&qp->soft, PLV_WC_BAD_RESP_ERR);
		return;
	}
	if (length &&
	    !soft_wqe_scatter(&qp->soft, wqe, offset,
			      is_read ? frame->payload : (const void *)&old_value, length))
		return;
	req->unacked++;
	if (psn == wqe->last_psn || !((index + 1) & (qp->read_piece - 1))) {
		req->fetches--;
		req->reads -= is_read;
	}
	if (psn == wqe->last_psn)
		soft_sq_retire(&qp->soft);
	note_progress(qp, psn);
}

void
roce_on_response(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_requester *req = &qp->req;
	uint32_t psn = roce_psn_near(frame->psn, req->unacked);
	uint8_t syndrome = frame->bth[ROCE_BTH];

	if (unlikely(psn - req->unacked >= req->next - req->unacked)) {
		if (psn + 1 == req->unacked && frame->bth[0] == ROCE_ACK &&
		    syndrome <= ROCE_SYNDROME_ACK)
			roce_on_invitation(qp);
		return;
	}
	if (frame->bth[0] != ROCE_ACK) {
		if (acknowledge(qp, psn))
			on_reply(qp, frame);
	} else if (likely(syndrome <= ROCE_SYNDROME_ACK)) {
		on_ack(qp, psn);
	} else if (acknowledge(qp, psn)) {
		on_nak(qp, syndrome);
	}
}

void
roce_on_cnp(struct roce_qp *qp)
{
	roce_count(qp, ROCE_CNPS_RECEIVED);
	/* CNPs are spaced out, so the next few round trips without one mean nothing. */
	qp->req.grow_from = now_of(qp) + 2 * ROCE_CNP_GAP;
	shrink_window(qp, true);
}

void
roce_pause(struct roce_qp *qp, uint64_t now, uint64_t delay)
{
	struct roce_requester *req = &qp->req;

	req->paused = true;
	req->peer_is_dead = false;
	/* Its wait may be long, and nothing of its is on the way. */
	req->timed_at = req->weight = 0;
	roce_share_on_answer(qp, now);
	soft_timer_set(soft_poller_of(&qp->soft), &req->timer, now + delay);
}

void
roce_resume(struct roce_qp *qp)
{
	qp->req.paused = false;
	if (qp->req.rewinds_left || qp->req.fetches)
		go_back(qp);
	else
		start_repair(qp, ROCE_REPAIR_HOLE, 1);
}

void
roce_start_over(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;
	uint64_t pause = RTE_MIN(req->waited / 4 + PROBE_SLACK, ROCE_MAX_PROBE_GAP);

	req->waited += pause;
	if (req->waited >= roce_patience(qp)) {
		soft_sq_fail(&qp->soft, PLV_WC_RETRY_EXC_ERR);
		return;
	}
	req->rewinds_left = 1;
	req->starved.since = 0;
	roce_pause(qp, now_of(qp), pause);
}

void
roce_on_peer_death(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;

	if (qp->soft.sq.done == qp->soft.sq.started || req->peer_is_dead)
		return;
	req->peer_is_dead = true;
	soft_timer_set(soft_poller_of(&qp->soft), &req->timer, now_of(qp) + ROCE_LAST_CHANCE);
}

void
roce_forget_path(struct roce_qp *qp)
{
	struct roce_requester *req = &qp->req;

	req->window = RTE_MIN(FIRST_WINDOW, max_window(qp));
	req->threshold = max_window(qp);
	req->round_trip = req->grow_from = req->heard_at = 0;
	req->rewinds_left = req->backoff = 0;
	req->peer_is_dead = req->starved.peer_invites = false;
}

static void
expire(struct soft_timer *timer)
{
	struct roce_qp *qp = container_of(timer, struct roce_qp, req.timer);
	struct roce_requester *req = &qp->req;

	if (req->peer_is_dead && qp->soft.sq.done != qp->soft.sq.started) {
		soft_sq_fail(&qp->soft, PLV_WC_RETRY_EXC_ERR);
		return;
	}
	if (req->paused) {
		if (roce_pause_is_over(qp))
			roce_resume(qp);
		return;
	}
	/* Time in which this poller did not run is not held against the peer. */
	req->waited += req->interval;
	if (req->waited >= roce_patience(qp)) {
		soft_sq_fail(&qp->soft, PLV_WC_RETRY_EXC_ERR);
		return;
	}
	if (req->unacked != req->next) {
		roce_count(qp, ROCE_PROBES);
		req->probes_due = true;
	}
	/* An answer could now be to either copy. */
	req->timed_at = 0;
	req->backoff += req->backoff < MAX_BACKOFF;

	const uint64_t now = now_of(qp);

	if (req->waited >= SOFT_STUCK_NS)
		roce_share_on_silence(qp, now);
	set_timer(qp, now);
	soft_qp_schedule(&qp->soft);
}

void
roce_requester_start(struct roce_qp *qp)
{
	uint32_t psn = qp->soft.base.attr.sq_psn;

	qp->req = (struct roce_requester){
		.unacked = psn,
		.next = psn,
		.calm_from = psn,
		.window = RTE_MIN(FIRST_WINDOW, max_window(qp)),
		.threshold = max_window(qp),
		.timer.expire = expire,
	};
}
