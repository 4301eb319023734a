/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Receiver not ready: distributing receives when they are scarce.
 *
 * A QP whose peer finds none joins its RQ's queue. When one is posted it is notified, so nobody
 * retries in vain. An SRQ also reserves some for it, in turn with the other waiters, lest the
 * fastest take all. Reservations expire, as the peer may have stopped or have no more to send, and
 * cover only half of what there is, so that a QP that has not been refused does not wait for them.
 */
#include "soft/core/internal.h"
#include "soft/core/responder.h"

#define FIRST_LEASE_NS PLV_MS
/* A peer that is far away, or that cannot be notified, keeps one twice as long each time it is
 * late.
 */
#define LONGEST_LEASE_NS (64 * PLV_MS)
#define OVERDUE_SHARE 8 /* of the receives, at most, are kept so */
/* When a reservation goes unused, so many more are notified without one: they may be gone too. */
#define NOTICES_PER_EXPIRY 64
/* By then a post on another thread has seen doorbell_qp, or its receives can be seen. */
#define RECHECK_NS (50 * PLV_US)

static int32_t
available(const struct soft_rq *rq)
{
	return (int32_t)(plv_load_acquire(&rq->posted) - rq->taken);
}

static int32_t
unreserved(const struct soft_rq *rq)
{
	return available(rq) - (int32_t)rq->reserved;
}

static void
choose_doorbell_qp(struct soft_rq *rq)
{
	struct soft_qp *any = TAILQ_FIRST(&rq->refused) ?: TAILQ_FIRST(&rq->notified) ?: TAILQ_FIRST(&rq->overdue);

	plv_store(&rq->doorbell_qp, any ? any->dct ?: any : NULL);
	if (!any)
		soft_timer_cancel(&rq->recheck);
}

static void
count_waiter(struct soft_qp *qp, int change)
{
	qp->rq->waiters += change;
	if (qp->dct)
		qp->dct->waiting_sessions += change;
}

static void
move(struct soft_qp *qp, struct soft_waitq *queue)
{
	if (qp->rnr_wait.queue)
		TAILQ_REMOVE(qp->rnr_wait.queue, qp, rnr_wait.link);
	else
		count_waiter(qp, 1);
	TAILQ_INSERT_TAIL(queue, qp, rnr_wait.link);
	qp->rnr_wait.queue = queue;
	choose_doorbell_qp(qp->rq);
}

static void
leave(struct soft_qp *qp)
{
	TAILQ_REMOVE(qp->rnr_wait.queue, qp, rnr_wait.link);
	count_waiter(qp, -1);
	qp->rnr_wait.queue = NULL;
	choose_doorbell_qp(qp->rq);
}

static void
release_reservation(struct soft_qp *qp)
{
	qp->rq->reserved -= qp->rnr_wait.receives;
	qp->rq->kept -= qp->rnr_wait.is_kept;
	qp->rnr_wait.is_kept = false;
	qp->rnr_wait.receives = 0;
	soft_timer_cancel(&qp->rnr_wait.lease);
}

static uint64_t
lease_of(const struct soft_qp *qp)
{
	return FIRST_LEASE_NS << qp->rnr_wait.expiries;
}

static void
keep_one(struct soft_qp *qp)
{
	struct soft_poller *poller = soft_poller_of(qp);

	qp->rnr_wait.is_kept = true;
	qp->rnr_wait.receives = 1;
	qp->rq->reserved++;
	qp->rq->kept++;
	move(qp, &qp->rq->overdue);
	soft_timer_set(poller, &qp->rnr_wait.lease, soft_now(poller) + lease_of(qp));
}

static void
notify_without_reservation(struct soft_qp *qp)
{
	leave(qp);
	qp->dev->transport->notify_ready(qp);
}

static void
expire_lease(struct soft_timer *timer)
{
	struct soft_qp *qp = container_of(timer, struct soft_qp, rnr_wait.lease), *other;
	struct soft_rq *rq = qp->rq;
	const bool was_unused = !qp->rnr_wait.was_used;
	const bool may_keep = was_unused && qp->rnr_wait.expiries && !qp->rnr_wait.is_kept;

	release_reservation(qp);
	if (may_keep && unreserved(rq) > 0 && (int32_t)rq->kept <= available(rq) / OVERDUE_SHARE) {
		keep_one(qp);
	} else {
		qp->rnr_wait.expiries +=
			was_unused &&
			lease_of(qp) < RTE_MAX(LONGEST_LEASE_NS,
					       soft_rnr_delay_ns(qp->base.attr.min_rnr_timer));
		leave(qp);
	}

	const bool others_may_be_gone = was_unused && unreserved(rq) > 0;

	soft_rq_distribute(rq);
	for (int n = 0;
	     others_may_be_gone && n < NOTICES_PER_EXPIRY && (other = TAILQ_FIRST(&rq->refused));
	     n++)
		notify_without_reservation(other);
}

static void
notify_ready(struct soft_qp *qp)
{
	struct soft_poller *poller = soft_poller_of(qp);

	if (!qp->srq_rqe) {
		notify_without_reservation(qp);
		return;
	}
	move(qp, &qp->rq->notified);
	qp->dev->transport->notify_ready(qp);
	qp->rnr_wait.was_used = false;
	qp->rnr_wait.lease.expire = expire_lease;
	soft_timer_set(poller, &qp->rnr_wait.lease, soft_now(poller) + FIRST_LEASE_NS);
}

void
soft_rq_distribute(struct soft_rq *rq)
{
	struct soft_qp *qp;

	for (int32_t spare = unreserved(rq) - available(rq) / 2;
	     spare > 0 && (qp = TAILQ_FIRST(&rq->refused) ?: TAILQ_FIRST(&rq->notified));) {
		const int32_t share = (int32_t)RTE_MAX(spare / rq->waiters, 1u);

		if (soft_qp_awaits_receive(qp))
			notify_ready(qp);
		else
			move(qp, &rq->notified);
		if (qp->rnr_wait.queue) {
			qp->rnr_wait.receives += share;
			rq->reserved += share;
			spare -= share;
		}
	}
}

static void
recheck(struct soft_timer *timer)
{
	soft_rq_distribute(container_of(timer, struct soft_rq, recheck));
}

static void
schedule_recheck(struct soft_qp *qp)
{
	struct soft_poller *poller = soft_poller_of(qp);

	qp->rq->recheck.expire = recheck;
	if (qp->rq->waiters && !qp->rq->recheck.deadline)
		soft_timer_set(poller, &qp->rq->recheck, soft_now(poller) + RECHECK_NS);
}

bool
soft_rnr_may_take(struct soft_qp *qp)
{
	/* A datagram cannot come again. */
	if (qp->base.init.type != PLV_QPT_RC)
		return true;
	if (!qp->rnr_wait.receives)
		soft_rq_distribute(qp->rq);
	if (!qp->rnr_wait.receives)
		return (!qp->rnr_wait.queue || qp->rnr_wait.is_kept) && unreserved(qp->rq) > 0;
	qp->rnr_wait.receives--;
	qp->rq->reserved--;
	qp->rnr_wait.was_used = true;
	return true;
}

void
soft_rnr_wait_begin(struct soft_qp *qp)
{
	const bool is_first_waiter = !qp->rq->waiters;

	/* Sessions that wait are not reclaimed, so they must leave room for other initiators. */
	if (soft_qp_awaits_receive(qp) || (!qp->rnr_wait.queue && qp->dct &&
					   qp->dct->waiting_sessions >= SOFT_MAX_DC_SESSIONS / 2))
		return;
	release_reservation(qp);
	move(qp, &qp->rq->refused);
	if (is_first_waiter)
		schedule_recheck(qp);
}

void
soft_rnr_wait_end(struct soft_qp *qp)
{
	if (!qp->rnr_wait.queue)
		return;
	if (soft_qp_awaits_receive(qp))
		qp->dev->transport->notify_ready(qp);
	release_reservation(qp);
	leave(qp);
	qp->rnr_wait.expiries = 0;
	schedule_recheck(qp);
}

void
soft_return_receive(struct soft_qp *qp)
{
	struct soft_rq *rq = qp->rq;

	qp->in.open = 0;
	if (!qp->in.rqe)
		return;
	/* Its place has not been freed, so the application cannot be writing to this slot. */
	memcpy(soft_rqe_at(rq, --rq->taken), qp->in.rqe, rq->stride);
	qp->in.rqe = NULL;
	soft_rq_distribute(rq);
}
