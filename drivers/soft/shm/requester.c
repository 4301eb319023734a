/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The requester, in the order in which a request meets it, unless post.c has sent it:
 *
 * 1. shm_transmit() takes it from the core's send queue.
 * 2. If the target's region can be mapped, a WRITE, READ or atomic is carried out here, with loads
 *    and stores, and retired at once: write_inline_fast() or execute_mapped().
 * 3. Anything else goes into the lane as one or more slots: send_small_fast() or send_piece().
 * 4. The peer takes them (responder.c), which shm_acknowledge() sees, and retires the request.
 */
#include "soft/shm/fill.h"
#include "soft/shm/target.h"

#define MAPPED_OPS (PLV_FAST_PATHS ? 1u << PLV_WR_WRITE | PLV_OPS_FETCH : 0)
/* One slot must not keep the receiver from its other work for long. */
#define PULL_MAX (4u << 20)

/* For a QP whose peer has been found. */
static inline bool
peer_accepts(const struct shm_qp *qp)
{
	return shm_accepts(qp->peer, qp);
}

/* So many of its requests have succeeded. In slow start, each widens the window. */
static inline void
note_progress(struct shm_qp *qp, uint32_t requests)
{
	qp->stuck_since = 0;
	if (likely(!qp->flow_flags))
		return;
	qp->rnr_naks = 0;
	qp->was_notified = false;
	qp->window = RTE_MIN(qp->window + requests, SHM_BURST);
	if (qp->window == SHM_BURST)
		qp->flow_flags &= ~SHM_SLOW_START;
}

/* Carry out the leading inline WRITEs, of `count` new requests, and return how many. */
static __rte_always_inline uint32_t
write_inline_fast(struct shm_qp *qp, uint32_t count)
{
	const struct soft_sq_ring ring = qp->soft.sq.ring;
	const uint32_t first = qp->soft.sq.next;
	struct shm_link *link = qp->link;
	uint64_t bytes = 0;
	uint32_t n;

	if (first != qp->soft.sq.done || !soft_wqe_is_simple(soft_sq_at(ring, first)))
		return 0;

	const struct target target = open_target(qp, soft_sq_at(ring, first)->rkey);

	for (n = 0; target.rights & PLV_ACCESS_REMOTE_WRITE && n < count; n++) {
		const struct soft_wqe *wqe = soft_sq_at(ring, first + n);
		const uint32_t length = wqe->length;

		if (unlikely(wqe->opcode != PLV_WR_WRITE || !soft_wqe_is_simple(wqe) ||
			     wqe->rkey != target.key || !length ||
			     !plv_in_range(wqe->remote_addr, length, target.iova, target.length)))
			break;
		soft_copy_in_order(target.memory + (wqe->remote_addr - target.iova), wqe->sges,
				   length);
		bytes += length;
	}
	shm_access_end(link);
	if (!n)
		return 0;
	soft_sq_sent(&qp->soft, n);
	soft_sq_retire_many(&qp->soft, n);
	qp->stuck_since = 0;
	soft_count(&link->poller->soft, SHM_DIRECT_REQUESTS, n);
	shm_count_sent(link, n, bytes);
	return n;
}

enum outcome {
	EXECUTED,
	NEEDS_LANE,
	FAILED, /* and the QP with it */
};

/* Carry out the QP's oldest request, which is one of MAPPED_OPS. */
static inline enum outcome
execute_mapped(struct shm_qp *qp, struct soft_wqe *wqe, const struct target *target)
{
	const uint32_t rights = wqe->opcode == PLV_WR_WRITE  ? PLV_ACCESS_REMOTE_WRITE
				: wqe->opcode == PLV_WR_READ ? PLV_ACCESS_REMOTE_READ
							     : PLV_ACCESS_REMOTE_ATOMIC;

	/* Whatever is refused here takes the lane, and the target's core judges it. */
	if (unlikely(!(target->rights & rights) ||
		     !plv_in_range(wqe->remote_addr, wqe->length, target->iova, target->length)))
		return NEEDS_LANE;

	uint8_t *remote = target->memory + (wqe->remote_addr - target->iova);
	uint64_t old_value;

	if (rights == PLV_ACCESS_REMOTE_WRITE) {
		for (uint32_t done = 0, run; done < wqe->length; done += run) {
			run = wqe->length - done;

			const uint8_t *bytes = soft_wqe_run(&qp->soft, wqe, done, &run);

			if (unlikely(!bytes))
				return FAILED;
			soft_copy_in_order(remote + done, bytes, run);
		}
		return EXECUTED;
	}
	if (rights == PLV_ACCESS_REMOTE_ATOMIC) {
		const struct soft_wqe_extra *extra = soft_wqe_extra_at(&qp->soft, qp->soft.sq.next);

		if (((uintptr_t)remote | wqe->remote_addr) % sizeof(old_value))
			return NEEDS_LANE;
		old_value = soft_atomic_apply(remote, wqe->opcode, extra->compare_add, extra->swap);
		remote = (uint8_t *)&old_value;
	} else {
		/* Even x86 would let these loads pass the stores of an earlier WRITE. */
		rte_smp_mb();
	}
	if (!soft_wqe_scatter(&qp->soft, wqe, 0, remote, wqe->length))
		return FAILED;
	/* Before a later READ's loads, or a flag seen here could come with older data. */
	rte_smp_rmb();
	return EXECUTED;
}

/*
 * Put the leading small SENDs, of `count` new requests, into the lane, and return how many.
 * The first slot is stamped last, and tells how many follow. So the receiver
 * takes no line from under the sender, and then fetches them all at once.
 */
static __rte_always_inline uint32_t
send_small_fast(struct shm_qp *qp, uint32_t count)
{
	struct shm_link *link = qp->link;
	struct shm_producer *producer = &link->requests;
	struct shm_slot *slots = producer->ring->slots;
	const struct soft_sq_ring ring = qp->soft.sq.ring;
	const uint32_t first = qp->soft.sq.next, head = producer->head, psn = qp->send_psn;
	uint64_t bytes = 0;
	uint32_t n;

	count = RTE_MIN(count, SHM_SLOTS - (head - producer->tail));
	if (count > 1)
		shm_prefetch(producer->ring, head + 1, RTE_MIN(count - 1, SHM_BURST), true);
	else
		shm_claim_slot_ahead(producer);
	for (n = 0; n < count; n++) {
		struct soft_wqe *wqe = soft_sq_at(ring, first + n);
		const uint32_t at = (head + n) % SHM_SLOTS, length = wqe->length;
		struct shm_body *body = &slots[at].body;

		if (unlikely(!shm_is_plain_send(wqe->opcode) || length > SHM_INLINE_PLAIN))
			break;

		const void *data = soft_wqe_plain_data(&qp->soft, wqe);

		if (unlikely(!data))
			break;
		shm_fill_header(body, link, qp, shm_kind_of(wqe), SHM_WHOLE);
		body->dest_qpn = qp->soft.base.attr.dest_qpn;
		body->psn = wqe->first_psn = psn + n;
		body->length = length;
		body->rest = 0;
		soft_copy(body->plain, data, length);
		if (n)
			plv_store_release(&slots[at].stamp, head + n + 1);
		else if (count == 1)
			plv_store_release(&slots[at].stamp, head + 1);
		producer->bulk_marks[at] = producer->bulk_head;
		shm_note_whole(&link->sent[at], qp);
		bytes += length;
	}
	if (!n)
		return 0;
	if (count > 1) {
		slots[head % SHM_SLOTS].body.rest = n - 1;
		plv_store_release(&slots[head % SHM_SLOTS].stamp, head + 1);
	}
	shm_link_wake(link, &link->out->responder);

	producer->head = head + n;
	qp->send_psn = psn + n;
	soft_sq_sent(&qp->soft, n);
	shm_count_sent(link, n, bytes);
	return n;
}

/* A reader of our private memory relies on the liveness futex. */
static bool
may_pull_private(const struct shm_qp *qp, uint32_t length)
{
	return length >= SHM_PRIVATE_MIN && !qp->link->cannot_read &&
	       qp->peer->dir->reads_private &&
	       plv_load(&shm_device_of(qp->link->poller)->dir->liveness);
}

/* Name the next bytes instead, if the peer can reach them. Returns how many, or 0. */
static uint32_t
fill_pull(struct shm_qp *qp, const struct soft_wqe *wqe, struct shm_body *body, uint8_t *flags)
{
	uint32_t offset = qp->offset;
	const struct plv_sge *sge = soft_sges_seek(wqe->sges, &offset);
	uint32_t length = RTE_MIN(sge->length - offset, PULL_MAX);
	const struct soft_mr *mr;

	if (length < SHM_PULL_MIN ||
	    soft_key_check(&qp->soft, qp->soft.base.pd, sge->lkey, sge->addr, sge->length, 0,
			   &mr) ||
	    !mr->published)
		return 0;

	const uint8_t *data = soft_mr_plain(mr, sge->addr + offset);
	const bool is_private = !plv_load(
		&shm_device_of(qp->link->poller)->dir->keys[soft_key_slot(sge->lkey)].serial);

	if (!data || (is_private ? !may_pull_private(qp, length) : qp->link->cannot_pull))
		return 0;
	*flags |= SHM_PULL | (is_private ? SHM_PRIVATE : 0);
	body->pull_addr = is_private ? (uintptr_t)data : sge->addr + offset;
	body->pull_key = sge->lkey;
	body->pull_length = length;
	body->bulk = plv_load(&shm_own_entry(qp)->incarnation);
	return length;
}

/* Put the next piece of the request at sq.next into the lane. */
static inline enum filled
send_piece(struct shm_link *link, struct shm_qp *qp, struct soft_wqe *wqe, uint64_t *bytes)
{
	struct shm_body *body = shm_reserve_slot(&link->requests);
	uint32_t offset = qp->offset, rest = wqe->length - offset,
		 length = RTE_MIN(rest, SHM_FRAGMENT), pulled = 0;
	bool addressed = !plv_op_in(wqe->opcode, PLV_OPS_SEND),
	     fetches = plv_op_in(wqe->opcode, PLV_OPS_FETCH);
	uint8_t flags = offset ? 0 : SHM_FIRST;

	if (unlikely(!body))
		return NO_ROOM;
	if (plv_op_in(wqe->opcode, PLV_OPS_ATOMIC)) {
		const struct soft_wqe_extra *extra = soft_wqe_extra_at(&qp->soft, qp->soft.sq.next);

		body->compare_add = extra->compare_add;
		body->swap = extra->swap;
	} else if (!fetches) {
		if (PLV_FAST_PATHS && rest >= SHM_PULL_MIN && !(wqe->flags & PLV_SEND_INLINE))
			pulled = fill_pull(qp, wqe, body, &flags);

		enum filled filled =
			pulled ? FILLED : fill_data(link, qp, wqe, body, &flags, length, addressed);

		if (unlikely(filled != FILLED))
			return filled;
	}
	length = pulled ?: length;
	if (addressed) {
		body->addr = wqe->remote_addr + offset;
		body->key = wqe->rkey;
	}
	body->rest = addressed ? rest : 0;
	shm_fill_header(body, link, qp, shm_kind_of(wqe), flags | (length == rest ? SHM_LAST : 0));
	body->length = pulled ? 0 : length;
	body->dest_qpn = qp->soft.base.attr.dest_qpn;
	body->psn = qp->send_psn;
	link->sent[link->requests.head % SHM_SLOTS] = (struct shm_sent){ .qp = qp,
									 .offset = offset,
									 .length = length,
									 .last = length == rest,
									 .awaits_data = fetches };
	shm_publish(&link->requests);

	if (!offset)
		wqe->first_psn = qp->send_psn;
	qp->send_psn++;
	qp->offset = length == rest ? 0 : offset + length;
	qp->soft.sq.next += length == rest;
	*bytes += fetches ? 0 : length;
	return FILLED;
}

/* Returns the request that a DCI has for another target, or NULL. */
static struct soft_wqe *
send_burst(struct shm_qp *qp, struct soft_wqe *wqe)
{
	struct shm_link *link = qp->link;
	struct soft_poller *poller = &link->poller->soft;
	struct soft_sq *sq = &qp->soft.sq;
	const uint32_t head = link->requests.head;
	struct target target = { 0 };
	bool has_target = false;
	uint32_t executed = 0;
	uint64_t bytes = 0;

	/* A DCI loses its link when it turns to another target. */
	for (; wqe && qp->link == link; wqe = soft_sq_peek(&qp->soft)) {
		if (unlikely(qp->flow_flags) && sq->next - sq->done >= qp->window) {
			sq->held = true;
			break;
		}
		/* Only with nothing in the lane, which it would overtake. */
		if (plv_op_in(wqe->opcode, MAPPED_OPS) && sq->next == sq->done && !qp->offset) {
			if (unlikely(!has_target || target.key != wqe->rkey))
				target = open_target(qp, wqe->rkey);
			has_target = true;

			const enum outcome outcome = execute_mapped(qp, wqe, &target);

			if (likely(outcome == EXECUTED)) {
				executed++;
				bytes += wqe->length;
				soft_sq_retire(&qp->soft);
				continue;
			}
			if (outcome == FAILED)
				break;
		}

		enum filled filled = qp->must_connect && !shm_send_connect(qp)
					     ? NO_ROOM
					     : send_piece(link, qp, wqe, &bytes);

		if (unlikely(filled == NO_ROOM)) {
			soft_count(poller, SHM_RING_FULL, 1);
			soft_qp_wait(&qp->soft, &link->blocked);
			link->ack_wait_polls = 0;
		}
		if (unlikely(filled != FILLED))
			break;
	}
	if (has_target) {
		shm_access_end(link);
		soft_count(poller, SHM_DIRECT_REQUESTS, executed);
	}
	if (executed)
		note_progress(qp, executed);
	if (link->requests.head != head)
		shm_link_wake(link, &link->out->responder);
	shm_count_sent(link, link->requests.head - head + executed, bytes);
	return !qp->link && soft_qp_can_receive(&qp->soft) ? wqe : NULL;
}

/* A DCI with the wrong key goes ahead, so that its target can refuse and count it. */
static bool
can_send(struct shm_qp *qp)
{
	const struct plv_qp *base = &qp->soft.base;

	if ((!qp->link || !qp->link->out) && shm_qp_resolve(qp, &base->attr) < 0)
		return false;
	return qp->link && (base->init.type == PLV_QPT_DCI || peer_accepts(qp));
}

static void
send_connected(struct shm_qp *qp, struct soft_wqe *wqe)
{
	struct soft_qp *soft = &qp->soft;

	while (wqe && can_send(qp))
		wqe = send_burst(qp, wqe);
	if (!wqe)
		return;
	if (plv_qp_is_reliable(&soft->base)) {
		shm_retry_later(qp);
	} else {
		/* Nobody listens, so UC messages are lost. */
		shm_rewind(qp);
		while (soft_sq_peek(soft)) {
			soft_count(soft_poller_of(soft), SHM_TX_DROPS, 1);
			soft_sq_retire(soft);
		}
	}
}

static __attribute__((noinline)) void
transmit_any(struct shm_qp *qp)
{
	struct soft_qp *soft = &qp->soft;
	struct soft_wqe *wqe = soft_sq_peek(soft);

	if (!wqe)
		return;
	if (plv_qp_is_datagram(&soft->base))
		shm_send_datagrams(qp, wqe);
	else
		send_connected(qp, wqe);
}

static __rte_always_inline void
transmit_fresh(struct shm_qp *qp, uint32_t fresh)
{
	uint32_t sent = 0;

	if (likely(fresh && qp->link && qp->link->out && !qp->offset)) {
		if (soft_wqe_at(&qp->soft, qp->soft.sq.next)->opcode == PLV_WR_WRITE)
			sent = write_inline_fast(qp, fresh);
		else if (likely(peer_accepts(qp) && !qp->must_connect))
			sent = send_small_fast(qp, fresh);
	}
	if (!sent || sent < fresh)
		transmit_any(qp);
}

static __attribute__((noinline)) void
transmit_burst(struct shm_qp *qp, uint32_t fresh)
{
	transmit_fresh(qp, fresh);
}

void
shm_transmit(struct soft_qp *soft)
{
	struct shm_qp *qp = (struct shm_qp *)soft;
	uint32_t fresh = soft_sq_unsent(soft);

	if (unlikely(qp->flow_flags)) {
		if (!(qp->flow_flags & SHM_PARKED))
			transmit_any(qp);
		return;
	}
	/* Compiled for one request, the loops cost its latency half as much. */
	if (fresh == 1)
		transmit_fresh(qp, 1);
	else
		transmit_burst(qp, fresh);
}

static inline void
retire(struct shm_qp *qp, uint32_t count)
{
	note_progress(qp, count);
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

/* The response is to the oldest outstanding slot. False if it makes no sense. */
static bool
take_response(struct shm_link *link, const struct shm_body *response)
{
	const struct shm_sent sent = link->sent[link->requests.tail++ % SHM_SLOTS];

	if (!sent.qp)
		return true;
	return response->opcode == SHM_DATA ? take_data(link, &sent, response)
					    : shm_take_nak(link, &sent, response);
}

/* For a ring that is not empty. */
static __rte_noinline bool
take_responses(struct shm_link *link)
{
	struct shm_ring *ring = &link->out->responses;
	enum shm_peek peek = SHM_EMPTY;
	struct shm_body response;

	/* Any that come after so many are ready notices, and ring our doorbell. */
	for (uint32_t n = 0; n < 2 * SHM_SLOTS &&
			     (peek = shm_peek(ring, link->responses_taken, &response)) == SHM_READY;
	     n++) {
		if (response.opcode == SHM_READY_NOTICE)
			shm_on_ready(link, (struct shm_qp *)soft_qp_find(&link->poller->soft,
									 response.dest_qpn));
		else if (!shm_is_outstanding(&link->requests, response.ack) ||
			 !retire_silent(link, response.ack) || !take_response(link, &response))
			return false;
		plv_store_release(&ring->consumed, ++link->responses_taken);
	}
	shm_link_wake(link, &link->out->responder);
	return peek != SHM_GARBAGE;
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

SHM_HOT int
shm_acknowledge(struct shm_link *link, uint32_t ack)
{
	struct shm_producer *requests = &link->requests;
	uint32_t before = requests->tail;

	/* `ack` was read first, so every response that it covers is there. It may lag them. */
	if (unlikely((!shm_is_empty(&link->out->responses, link->responses_taken) &&
		      !take_responses(link)) ||
		     (shm_is_outstanding(requests, ack - 1)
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
shm_take_ack_first(struct shm_link *link, uint32_t ack)
{
	struct shm_producer *requests = &link->requests;
	const struct shm_sent *sent = &link->sent[requests->tail % SHM_SLOTS];

	if (unlikely(!shm_link_carries_acks(link) || !shm_is_outstanding(requests, ack - 1)))
		return;
	/* In a ping-pong it is for one request, which has had no response. */
	if (unlikely(!PLV_FAST_PATHS || ack != requests->tail + 1 || !sent->qp || !sent->last ||
		     sent->awaits_data ||
		     !shm_is_empty(&link->out->responses, link->responses_taken) ||
		     !TAILQ_EMPTY(&link->blocked))) {
		shm_acknowledge(link, ack);
		return;
	}
	requests->tail = ack;
	link->full_since = 0;
	retire(sent->qp, 1);
}

int
shm_collect_ready_notices(struct shm_link *link)
{
	/* Read first, so that the refusals that it covers are in the ring. */
	const bool any_lost = plv_load(&link->out->lost_ready_notices) &&
			      atomic_exchange(&link->out->lost_ready_notices, 0);
	const int work = shm_acknowledge(link, plv_load_acquire(&link->out->requests.consumed));
	struct shm_qp *qp;

	if (unlikely(any_lost))
		LIST_FOREACH(qp, &link->peer->qps, peer_link)
			shm_on_ready(link, qp);
	return work;
}

void
shm_collect_acks(struct soft_qp *soft)
{
	struct shm_link *link = ((struct shm_qp *)soft)->link;

	if (link && link->out && !link->broken && soft->sq.done != soft->sq.next)
		shm_acknowledge(link, plv_load_acquire(&link->out->requests.consumed));
}
