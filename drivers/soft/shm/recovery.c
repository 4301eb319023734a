/* SPDX-License-Identifier: BSD-3-Clause */
/* What a requester does after a NAK, or while its peer is not ready: rewind, wait and retry. */
#include "soft/core/dc.h"
#include "soft/shm/shm.h"

#define FIRST_RETRY_NS (20 * PLV_US)
#define LONGEST_RETRY_NS (10 * PLV_MS)
#define LONGEST_UNNOTIFIED_NS (8 * PLV_SECOND)

void
shm_disown_slots(struct shm_qp *qp)
{
	struct shm_link *link = qp->link;

	if (!link)
		return;
	for (uint32_t at = link->requests.tail; at != link->requests.head; at++)
		if (link->sent[at % SHM_SLOTS].qp == qp)
			link->sent[at % SHM_SLOTS].qp = NULL;
}

void
shm_rewind(struct shm_qp *qp)
{
	struct soft_sq *sq = &qp->soft.sq;

	qp->must_connect = qp->soft.base.init.type == PLV_QPT_DCI;
	shm_disown_slots(qp);
	if (sq->next == sq->done && !qp->offset)
		return;
	qp->send_psn = soft_wqe_at(&qp->soft, sq->done)->first_psn;
	qp->offset = 0;
	sq->next = sq->done;
}

void
shm_unpark(struct shm_qp *qp)
{
	qp->flow_flags &= ~(SHM_PARKED | SHM_RNR_WAIT);
	plv_qp_set(&qp->soft.base, PLV_STAT_RNR_WAITING, 0);
	soft_timer_cancel(&qp->backoff);
	if (qp->soft.sq.done != qp->soft.sq.started)
		soft_qp_schedule(&qp->soft);
}

void
shm_backoff_expire(struct soft_timer *timer)
{
	shm_unpark(container_of(timer, struct shm_qp, backoff));
}

static void
park(struct shm_qp *qp, uint64_t until)
{
	soft_qp_stop_waiting(&qp->soft);
	qp->flow_flags |= SHM_PARKED;
	qp->backoff.expire = shm_backoff_expire;
	if (until != SOFT_NEVER)
		soft_timer_set(soft_poller_of(&qp->soft), &qp->backoff, until);
}

void
shm_retry_later(struct shm_qp *qp)
{
	const struct plv_qp_attr *attr = &qp->soft.base.attr;
	struct soft_poller *poller = soft_poller_of(&qp->soft);
	const uint64_t now = soft_now(poller), timeout = soft_ack_timeout_ns(attr->timeout);

	qp->stuck_since = qp->stuck_since ?: now;

	const uint64_t waited = now - qp->stuck_since;
	const uint64_t delay = RTE_MIN(FIRST_RETRY_NS + waited / 4, LONGEST_RETRY_NS);

	if (waited / (attr->retry_count + 1) >= timeout)
		soft_sq_fail(&qp->soft, PLV_WC_RETRY_EXC_ERR);
	else
		park(qp, now + soft_timers_pace(&poller->timers, waited, delay,
						RTE_MAX(timeout, delay)));
}

/* A peer that will notify it needs no retry, unless they are to be counted. */
static void
wait_for_receive(struct shm_qp *qp, uint32_t nak_imm)
{
	struct soft_poller *poller = soft_poller_of(&qp->soft);
	const uint8_t limit = qp->soft.base.attr.rnr_retry;
	const bool is_endless = limit == SOFT_RNR_RETRY_FOR_EVER;

	soft_count_rnr_nak_received(&qp->soft);
	if (!is_endless && !qp->was_notified && qp->rnr_naks++ >= limit) {
		soft_sq_fail(&qp->soft, PLV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	qp->stuck_since = 0;
	qp->was_notified = false;
	qp->window = 1;
	qp->flow_flags |= SHM_RNR_WAIT | SHM_SLOW_START;

	const uint64_t now = soft_now(poller), delay = soft_rnr_delay_ns(nak_imm & 31);

	if (!is_endless || !qp->peer->has_doorbells)
		park(qp, now + delay);
	else if (nak_imm & SHM_WILL_NOT_NOTIFY)
		park(qp, now + soft_timers_pace(&poller->timers, SOFT_NEVER,
						RTE_MAX(delay, LONGEST_RETRY_NS),
						LONGEST_UNNOTIFIED_NS));
	else
		park(qp, SOFT_NEVER);
}

void
shm_on_ready(struct shm_link *link, struct shm_qp *qp)
{
	if (!qp || qp->link != link || !(qp->flow_flags & SHM_RNR_WAIT))
		return;
	qp->was_notified = true;
	shm_unpark(qp);
}

/* The earlier pieces of the request have arrived, so it goes on from this one. */
static bool
copy_instead(struct shm_link *link, const struct shm_sent *sent, const struct shm_body *response)
{
	struct shm_qp *qp = sent->qp;

	if (qp->soft.sq.done == qp->soft.sq.started)
		return false;
	*(response->imm == SHM_CANNOT_PULL ? &link->cannot_pull : &link->cannot_read) = true;
	shm_disown_slots(qp);
	qp->soft.sq.next = qp->soft.sq.done;
	qp->offset = sent->offset;
	qp->send_psn = response->psn;
	soft_qp_schedule(&qp->soft);
	return true;
}

/* Of the slot that the response being taken has just freed. */
static bool
answers_connect(const struct shm_link *link)
{
	const struct shm_producer *requests = &link->requests;

	return requests->ring->slots[(requests->tail - 1) % SHM_SLOTS].body.opcode == SHM_CONNECT;
}

bool
shm_take_nak(struct shm_link *link, const struct shm_sent *sent, const struct shm_body *response)
{
	struct shm_qp *qp = sent->qp;

	if (response->opcode < SHM_NAK_RNR || response->opcode > SHM_NAK_FATAL)
		return false;
	if (response->opcode == SHM_NAK_UNEXPECTED &&
	    (response->imm == SHM_CANNOT_PULL || response->imm == SHM_CANNOT_READ))
		return copy_instead(link, sent, response);
	shm_rewind(qp);
	/* Only SHM_CONNECT can be refused with no request behind it. */
	if (qp->soft.sq.done == qp->soft.sq.started)
		return true;
	if (response->opcode == SHM_NAK_FATAL) {
		soft_sq_fail_because(&qp->soft, soft_status_of_verdict(response->imm),
				     answers_connect(link) ? SOFT_WHY_DC_KEY : NULL);
	} else if (response->opcode == SHM_NAK_SOURCE) {
		soft_sq_fail(&qp->soft, PLV_WC_LOC_PROT_ERR);
	} else if (!plv_qp_is_reliable(&qp->soft.base)) {
		soft_count(&link->poller->soft, SHM_TX_DROPS, 1);
		soft_sq_retire(&qp->soft);
		soft_qp_schedule(&qp->soft);
	} else if (response->opcode == SHM_NAK_RNR) {
		wait_for_receive(qp, response->imm);
	} else {
		soft_count_retransmit(&qp->soft);
		shm_retry_later(qp);
	}
	return true;
}
