/* SPDX-License-Identifier: BSD-3-Clause */
/* The requester's other half: acknowledgements, responses and retries. */
#include "soft/shm/shm.h"

#define FIRST_RETRY_NS (20 * PLV_US)
#define LONGEST_RETRY_NS (10 * PLV_MS)
#define ENDLESS_RNR_RETRY 7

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

static void
end_backoff(struct soft_timer *timer)
{
	soft_qp_schedule(&container_of(timer, struct shm_qp, backoff)->soft);
}

void
shm_back_off(struct shm_qp *qp, uint64_t delay_ns)
{
	struct soft_poller *poller = soft_poller_of(&qp->soft);

	soft_qp_stop_waiting(&qp->soft);
	qp->backoff.expire = end_backoff;
	soft_timer_set(poller, &qp->backoff, soft_now(poller) + delay_ns);
}

void
shm_retry_later(struct shm_qp *qp)
{
	const struct plv_qp_attr *attr = &qp->soft.base.attr;
	uint64_t now = soft_now(soft_poller_of(&qp->soft));

	qp->stuck_since = qp->stuck_since ?: now;

	uint64_t waited = now - qp->stuck_since;

	if (waited / (attr->retry_count + 1) >= soft_ack_timeout_ns(attr->timeout))
		soft_sq_fail(&qp->soft, PLV_WC_RETRY_EXC_ERR);
	else
		shm_back_off(qp, RTE_MIN(FIRST_RETRY_NS + waited / 4, LONGEST_RETRY_NS));
}

static inline void
retire(struct shm_qp *qp, uint32_t count)
{
	qp->stuck_since = 0;
	qp->rnr_naks = 0;
	soft_sq_retire_many(&qp->soft, count);
}

/* The peer has taken the requests before `end` without a word: they succeeded. */
static __rte_always_inline bool
retire_silent(struct shm_link *link, uint32_t end)
{
	for (uint32_t at = link->requests.tail; at != end;) {
		struct shm_qp *qp = link->sent[at % SHM_SLOTS].qp;
		uint32_t ended = 0;
		bool unanswered = false;

		for (; at != end && link->sent[at % SHM_SLOTS].qp == qp; at++) {
			ended += link->sent[at % SHM_SLOTS].last;
			unanswered |= link->sent[at % SHM_SLOTS].awaits_data;
		}
		if (qp && unlikely(unanswered))
			return false;
		link->requests.tail = at;
		if (qp && ended)
			retire(qp, ended);
	}
	return true;
}

static void
wait_for_receive(struct shm_qp *qp, uint8_t timer_code)
{
	uint8_t limit = qp->soft.base.attr.rnr_retry;

	soft_count(soft_poller_of(&qp->soft), SOFT_RNR_NAKS_RECEIVED, 1);
	qp->stuck_since = 0;
	if (limit != ENDLESS_RNR_RETRY && qp->rnr_naks++ >= limit)
		soft_sq_fail(&qp->soft, PLV_WC_RNR_RETRY_EXC_ERR);
	else
		shm_back_off(qp, soft_rnr_delay_ns(timer_code));
}

static bool
take_data(struct shm_link *link, const struct shm_sent *sent, const struct shm_body *response)
{
	const uint8_t *data = shm_payload(&link->out->responses, response, false);
	struct soft_qp *qp = &sent->qp->soft;

	if (!data || !sent->awaits_data || response->length != sent->length)
		return false;
	if (soft_wqe_scatter(qp, soft_wqe_at(qp, qp->sq.done), sent->offset, data, sent->length) &&
	    sent->last)
		retire(sent->qp, 1);
	return true;
}

/* The earlier pieces of the request have arrived, so it goes on from this one. */
static bool
copy_instead(struct shm_link *link, const struct shm_sent *sent, uint32_t psn)
{
	struct shm_qp *qp = sent->qp;

	if (qp->soft.sq.done == qp->soft.sq.started)
		return false;
	link->cannot_pull = true;
	shm_disown_slots(qp);
	qp->soft.sq.next = qp->soft.sq.done;
	qp->offset = sent->offset;
	qp->send_psn = psn;
	soft_qp_schedule(&qp->soft);
	return true;
}

/* The response is to the oldest outstanding slot. False if it makes no sense. */
static bool
take_response(struct shm_link *link, const struct shm_body *response)
{
	const struct shm_sent sent = link->sent[link->requests.tail++ % SHM_SLOTS];
	struct shm_qp *qp = sent.qp;

	if (!qp)
		return true;
	if (response->opcode == SHM_DATA)
		return take_data(link, &sent, response);
	if (response->opcode < SHM_NAK_RNR || response->opcode > SHM_NAK_FATAL)
		return false;
	if (response->opcode == SHM_NAK_UNEXPECTED && response->imm == SHM_CANNOT_PULL)
		return copy_instead(link, &sent, response->psn);
	shm_rewind(qp);
	/* Only a DCI's greeting can be refused with no request behind it. */
	if (qp->soft.sq.done == qp->soft.sq.started)
		return true;
	if (response->opcode == SHM_NAK_FATAL) {
		soft_sq_fail(&qp->soft, soft_status_of_verdict(response->imm));
	} else if (response->opcode == SHM_NAK_SOURCE) {
		soft_sq_fail(&qp->soft, PLV_WC_LOC_PROT_ERR);
	} else if (!plv_qp_is_reliable(&qp->soft.base)) {
		soft_count(&link->poller->soft, SHM_TX_DROPS, 1);
		soft_sq_retire(&qp->soft);
		soft_qp_schedule(&qp->soft);
	} else if (response->opcode == SHM_NAK_RNR) {
		wait_for_receive(qp, response->imm & 31);
	} else {
		soft_count(&link->poller->soft, SOFT_RETRANSMITS, 1);
		shm_retry_later(qp);
	}
	return true;
}

static bool
take_responses(struct shm_link *link)
{
	struct shm_ring *ring = &link->out->responses;
	uint32_t before = link->responses_taken;
	struct shm_body response;
	enum shm_peek peek;

	/* Each retires a slot, so the loop ends. */
	while ((peek = shm_peek(ring, link->responses_taken, &response)) == SHM_READY) {
		if (!shm_is_outstanding(&link->requests, response.ack) ||
		    !retire_silent(link, response.ack) || !take_response(link, &response))
			return false;
		plv_store_release(&ring->consumed, ++link->responses_taken);
	}
	if (link->responses_taken != before)
		shm_link_wake(link);
	return peek == SHM_EMPTY;
}

/* Give the room to those that wait for it, in turn, until one fills the ring again. */
static void
unblock(struct shm_link *link)
{
	struct soft_qp *qp;

	while ((qp = soft_waitq_pop(&link->blocked))) {
		shm_transmit(qp);
		if (qp->waiting_in == &link->blocked)
			break;
	}
}

int
shm_acknowledge(struct shm_link *link, uint32_t ack)
{
	struct shm_producer *requests = &link->requests;
	uint32_t before = requests->tail;

	/* `ack` was read first, so every response that it covers is there. It may lag them. */
	if (unlikely(!take_responses(link) || (shm_is_outstanding(requests, ack - 1)
						       ? !retire_silent(link, ack)
						       : requests->tail - ack > 2 * SHM_SLOTS))) {
		shm_link_break(link);
		return 1;
	}
	if (requests->tail == before)
		return 0;
	link->full_since = 0;
	if (!TAILQ_EMPTY(&link->blocked))
		unblock(link);
	return 1;
}

void
shm_collect_acks(struct soft_qp *soft)
{
	struct shm_link *link = ((struct shm_qp *)soft)->link;

	if (link && link->out && !link->broken && soft->sq.done != soft->sq.next)
		shm_acknowledge(link, plv_load_acquire(&link->out->requests.consumed));
}
