/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Sharing out receives when they are scarce.
 *
 * A QP whose peer finds none joins its RQ's queue. When one is posted it is invited, so nobody
 * retries in vain. An SRQ also promises it some, in turn with the other claimants, lest the
 * quickest take all. Promises lapse, as the peer may have stopped or have no more to send, and
 * cover only half of what there is, so that a QP that has not been refused does not wait for them.
 */
#include "soft/core/internal.h"
#include "soft/core/responder.h"

#define FIRST_LEASE_NS PLV_MS
/* A peer that is far away, or that cannot be invited, keeps one twice as long each time it is late.
 */
#define LONGEST_LEASE_NS (64 * PLV_MS)
#define OVERDUE_SHARE 8 /* of the receives, at most, are kept so */
/* When a promise was in vain, so many more are invited without one: they may have gone too. */
#define INVITATIONS_PER_LAPSE 64
/* By then a post on another thread has seen the bell, or its receives can be seen. */
#define SECOND_LOOK_NS (50 * PLV_US)

static int32_t
available(const struct soft_rq *rq)
{
	return (int32_t)(plv_load_acquire(&rq->posted) - rq->taken);
}

static int32_t
unpromised(const struct soft_rq *rq)
{
	return available(rq) - (int32_t)rq->promised;
}

static void
choose_bell(struct soft_rq *rq)
{
	struct soft_qp *any = TAILQ_FIRST(&rq->starved) ?: TAILQ_FIRST(&rq->invited) ?: TAILQ_FIRST(&rq->overdue);

	plv_store(&rq->bell, any ? any->dct ?: any : NULL);
	if (!any)
		soft_timer_cancel(&rq->second_look);
}

static void
count_claimant(struct soft_qp *qp, int change)
{
	qp->rq->claimants += change;
	if (qp->dct)
		qp->dct->claiming_sessions += change;
}

static void
move(struct soft_qp *qp, struct soft_waitq *queue)
{
	if (qp->claim.queue)
		TAILQ_REMOVE(qp->claim.queue, qp, claim.link);
	else
		count_claimant(qp, 1);
	TAILQ_INSERT_TAIL(queue, qp, claim.link);
	qp->claim.queue = queue;
	choose_bell(qp->rq);
}

static void
leave(struct soft_qp *qp)
{
	TAILQ_REMOVE(qp->claim.queue, qp, claim.link);
	count_claimant(qp, -1);
	qp->claim.queue = NULL;
	choose_bell(qp->rq);
}

static void
forfeit(struct soft_qp *qp)
{
	qp->rq->promised -= qp->claim.receives;
	qp->rq->kept -= qp->claim.is_kept;
	qp->claim.is_kept = false;
	qp->claim.receives = 0;
	soft_timer_cancel(&qp->claim.lapse);
}

static uint64_t
lease_of(const struct soft_qp *qp)
{
	return FIRST_LEASE_NS << qp->claim.lapses;
}

static void
keep_one(struct soft_qp *qp)
{
	struct soft_poller *poller = soft_poller_of(qp);

	qp->claim.is_kept = true;
	qp->claim.receives = 1;
	qp->rq->promised++;
	qp->rq->kept++;
	move(qp, &qp->rq->overdue);
	soft_timer_set(poller, &qp->claim.lapse, soft_now(poller) + lease_of(qp));
}

static void
invite_without_promise(struct soft_qp *qp)
{
	leave(qp);
	qp->dev->transport->invite(qp);
}

static void
lapse(struct soft_timer *timer)
{
	struct soft_qp *qp = container_of(timer, struct soft_qp, claim.lapse), *other;
	struct soft_rq *rq = qp->rq;
	const bool was_in_vain = !qp->claim.was_used;
	const bool may_keep = was_in_vain && qp->claim.lapses && !qp->claim.is_kept;

	forfeit(qp);
	if (may_keep && unpromised(rq) > 0 && (int32_t)rq->kept <= available(rq) / OVERDUE_SHARE) {
		keep_one(qp);
	} else {
		qp->claim.lapses +=
			was_in_vain &&
			lease_of(qp) < RTE_MAX(LONGEST_LEASE_NS,
					       soft_rnr_delay_ns(qp->base.attr.min_rnr_timer));
		leave(qp);
	}

	const bool others_may_be_gone = was_in_vain && unpromised(rq) > 0;

	soft_rq_share_out(rq);
	for (int n = 0;
	     others_may_be_gone && n < INVITATIONS_PER_LAPSE && (other = TAILQ_FIRST(&rq->starved));
	     n++)
		invite_without_promise(other);
}

static void
invite(struct soft_qp *qp)
{
	struct soft_poller *poller = soft_poller_of(qp);

	if (!qp->srq_rqe) {
		invite_without_promise(qp);
		return;
	}
	move(qp, &qp->rq->invited);
	qp->dev->transport->invite(qp);
	qp->claim.was_used = false;
	qp->claim.lapse.expire = lapse;
	soft_timer_set(poller, &qp->claim.lapse, soft_now(poller) + FIRST_LEASE_NS);
}

void
soft_rq_share_out(struct soft_rq *rq)
{
	struct soft_qp *qp;

	for (int32_t spare = unpromised(rq) - available(rq) / 2;
	     spare > 0 && (qp = TAILQ_FIRST(&rq->starved) ?: TAILQ_FIRST(&rq->invited));) {
		const int32_t share = (int32_t)RTE_MAX(spare / rq->claimants, 1u);

		if (soft_qp_is_starved(qp))
			invite(qp);
		else
			move(qp, &rq->invited);
		if (qp->claim.queue) {
			qp->claim.receives += share;
			rq->promised += share;
			spare -= share;
		}
	}
}

static void
look_again(struct soft_timer *timer)
{
	soft_rq_share_out(container_of(timer, struct soft_rq, second_look));
}

static void
look_again_soon(struct soft_qp *qp)
{
	struct soft_poller *poller = soft_poller_of(qp);

	qp->rq->second_look.expire = look_again;
	if (qp->rq->claimants && !qp->rq->second_look.deadline)
		soft_timer_set(poller, &qp->rq->second_look, soft_now(poller) + SECOND_LOOK_NS);
}

bool
soft_claim_use(struct soft_qp *qp)
{
	/* A datagram cannot come again. */
	if (qp->base.init.type != PLV_QPT_RC)
		return true;
	if (!qp->claim.receives)
		soft_rq_share_out(qp->rq);
	if (!qp->claim.receives)
		return (!qp->claim.queue || qp->claim.is_kept) && unpromised(qp->rq) > 0;
	qp->claim.receives--;
	qp->rq->promised--;
	qp->claim.was_used = true;
	return true;
}

void
soft_claim_make(struct soft_qp *qp)
{
	const bool bell_is_new = !qp->rq->claimants;

	/* Sessions with a claim are not reclaimed, so they must leave room for other initiators. */
	if (soft_qp_is_starved(qp) ||
	    (!qp->claim.queue && qp->dct && qp->dct->claiming_sessions >= SOFT_MAX_DC_SESSIONS / 2))
		return;
	forfeit(qp);
	move(qp, &qp->rq->starved);
	if (bell_is_new)
		look_again_soon(qp);
}

void
soft_claim_end(struct soft_qp *qp)
{
	if (!qp->claim.queue)
		return;
	if (soft_qp_is_starved(qp))
		qp->dev->transport->invite(qp);
	forfeit(qp);
	leave(qp);
	qp->claim.lapses = 0;
	look_again_soon(qp);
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
	soft_rq_share_out(rq);
}
