/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a poller's RC QPs may have in flight together. A window each is not
 * enough: a thousand busy QPs would overrun any buffer before a loss told them.
 * Beyond the limit they take turns, first come, first served.
 *
 * A turn is wasted on a peer that has gone, and lasts until that shows. So a QP that has not heard
 * from its peer lately first sends one packet, out of another allowance, and joins the queue when
 * that is answered.
 */
#include "soft/roce/rc/rc.h"

#define RECENT_NS (10 * PLV_MS)
/* In an exchange of messages, the ACK of the last may follow its reply. */
#define EXCHANGE_PSNS 2
#define TESTS_PER_ROUND 16
/* Each QP whose peer is back has so many more of that host probe at once. */
#define PROBES_PER_RETURN 2

static void
move(struct roce_qp *qp, struct roce_waitq *waitq)
{
	struct roce_requester *req = &qp->req;

	if (req->waitq)
		TAILQ_REMOVE(req->waitq, qp, req.wait_link);
	if (waitq)
		TAILQ_INSERT_TAIL(waitq, qp, req.wait_link);
	roce_poller_of(qp)->waiting += !!waitq - !!req->waitq;
	req->waitq = waitq;
}

static void
list_as_silent(struct roce_qp *qp, bool listed)
{
	if (qp->req.is_listed_silent)
		LIST_REMOVE(qp, req.silent_link);
	if (listed)
		LIST_INSERT_HEAD(&qp->host->silent, qp, req.silent_link);
	qp->req.is_listed_silent = listed;
}

static void
set_peer_state(struct roce_qp *qp, enum roce_peer_state peer_state)
{
	roce_poller_of(qp)->tested_qps +=
		(peer_state == ROCE_PEER_TESTED) - (qp->req.peer_state == ROCE_PEER_TESTED);
	qp->req.peer_state = peer_state;
	list_as_silent(qp, peer_state == ROCE_PEER_SILENT);
	roce_sched_update(qp);
}

static bool
is_idle(const struct roce_qp *qp)
{
	return qp->req.unacked == qp->req.next;
}

void
roce_sched_on_silence(struct roce_qp *qp, uint64_t now)
{
	if (is_idle(qp))
		return;
	if (qp->req.peer_state == ROCE_PEER_RESPONSIVE)
		roce_poller_of(qp)->last_silence = now;
	move(qp, NULL);
	set_peer_state(qp, ROCE_PEER_SILENT);
}

void
roce_sched_on_responsive(struct roce_qp *qp)
{
	const bool was_silent = qp->req.peer_state == ROCE_PEER_SILENT;
	struct roce_qp *other;

	set_peer_state(qp, ROCE_PEER_RESPONSIVE);
	for (int n = 0;
	     was_silent && n < PROBES_PER_RETURN && (other = LIST_FIRST(&qp->host->silent)); n++) {
		list_as_silent(other, false);
		other->req.probes_due = true;
		soft_qp_schedule(&other->soft);
	}
}

bool
roce_sched_admit(struct roce_qp *qp)
{
	struct roce_poller *poller = roce_poller_of(qp);
	struct roce_requester *req = &qp->req;
	const struct soft_sq *sq = &qp->soft.sq;

	if (req->has_turn)
		return true;
	if (sq->next == plv_load_acquire(&sq->posted) || req->waitq || req->peer_state)
		return false;

	const bool is_known =
		req->answered_at && soft_now(&poller->soft) - req->answered_at < RECENT_NS;

	/* An occasional short request does not wait behind bulk. */
	if ((is_idle(qp) ? is_known : req->next - req->unacked <= EXCHANGE_PSNS) &&
	    soft_wqe_at(&qp->soft, sq->next)->length <= ROCE_SHORT_REQUEST &&
	    poller->load < 2 * poller->max_load)
		return true;
	if (!is_idle(qp)) {
		move(qp, &poller->waitq);
		return false;
	}
	move(qp, is_known ? &poller->waitq : &poller->test_queue);
	soft_timer_cancel(&req->timer);
	return false;
}

static void
give_turn(struct roce_qp *qp, void (*send)(struct roce_qp *qp))
{
	move(qp, NULL);
	qp->req.has_turn = true;
	send(qp);
	qp->req.has_turn = false;
}

static void
test_peer(struct roce_qp *qp, void (*send)(struct roce_qp *qp))
{
	const uint32_t window = qp->req.cwnd;

	qp->req.cwnd = 1;
	set_peer_state(qp, ROCE_PEER_TESTED);
	give_turn(qp, send);
	qp->req.cwnd = window;
	if (is_idle(qp))
		set_peer_state(qp, ROCE_PEER_RESPONSIVE);
}

static bool
can_give_turn(const struct roce_poller *poller)
{
	return poller->load < poller->max_load && !TAILQ_EMPTY(&poller->waitq);
}

static bool
can_test_peer(const struct roce_poller *poller)
{
	return poller->tested_qps < ROCE_MAX_BUSY_QPS && !TAILQ_EMPTY(&poller->test_queue);
}

bool
roce_sched_has_work(const struct roce_poller *poller)
{
	return can_give_turn(poller) || can_test_peer(poller);
}

void
roce_sched_run(struct roce_poller *poller, void (*send)(struct roce_qp *qp))
{
	while (can_give_turn(poller)) {
		struct roce_qp *qp = TAILQ_FIRST(&poller->waitq);

		/* Peers often go together. */
		if (is_idle(qp) && qp->req.answered_at + SOFT_STUCK_NS < poller->last_silence)
			move(qp, &poller->test_queue);
		else
			give_turn(qp, send);
	}
	/* From both ends, so that one that comes after many need not wait for them all. */
	for (int n = 0; n < TESTS_PER_ROUND && can_test_peer(poller); n++)
		test_peer(poller->tests_sent++ % 4 == 3
				  ? TAILQ_LAST(&poller->test_queue, roce_waitq)
				  : TAILQ_FIRST(&poller->test_queue),
			  send);
}

void
roce_sched_stop(struct roce_qp *qp)
{
	move(qp, NULL);
	soft_timer_cancel(&qp->req.pacer.timer);
	qp->req.weight = 0;
	set_peer_state(qp, ROCE_PEER_RESPONSIVE);
}
