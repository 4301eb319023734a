/* SPDX-License-Identifier: BSD-3-Clause */
/* The requester: each request goes direct, or into the lane as one or more slots. */
#include "soft/shm/direct.h"
#include "soft/shm/fill.h"
#include "soft/shm/quick.h"

/* From this size on, letting the receiver copy from our memory beats copying twice. */
#define PULL_MIN 1024u
/* One slot must not keep the receiver from its other work for long. */
#define PULL_MAX (4u << 20)

/* Name the next bytes instead, if the peer can map them. Returns how many, or 0. */
static uint32_t
fill_pull(struct shm_qp *qp, const struct soft_wqe *wqe, struct shm_body *body)
{
	uint32_t offset = qp->offset;
	const struct plv_sge *sge = soft_sges_seek(wqe->sges, &offset);
	uint32_t length = RTE_MIN(sge->length - offset, PULL_MAX);
	const struct soft_mr *mr;

	if (length < PULL_MIN ||
	    soft_key_check(&qp->soft, qp->soft.base.pd, sge->lkey, sge->addr, sge->length, 0,
			   &mr) ||
	    !mr->published || !plv_load(&mr->memory))
		return 0;
	body->pull_addr = sge->addr + offset;
	body->pull_key = sge->lkey;
	body->pull_length = length;
	body->bulk =
		plv_load(&shm_qp_entry(((struct shm_device *)qp->soft.dev)->dir, qp->soft.base.num)
				  ->incarnation);
	return length;
}

/* Put the next piece of the request at sq.next into the lane. */
static inline enum filled
send_piece(struct shm_link *link, struct shm_qp *qp, struct soft_wqe *wqe, uint64_t *bytes)
{
	struct shm_body *body = shm_claim(&link->requests);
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
		if (PLV_FAST_PATHS && rest >= PULL_MIN && !(wqe->flags & PLV_SEND_INLINE) &&
		    !link->cannot_pull)
			pulled = fill_pull(qp, wqe, body);

		enum filled filled =
			pulled ? FILLED : fill_data(link, qp, wqe, body, &flags, length, addressed);

		if (unlikely(filled != FILLED))
			return filled;
	}
	if (pulled) {
		length = pulled;
		flags |= SHM_PULL;
	}
	if (addressed) {
		body->addr = wqe->remote_addr + offset;
		body->key = wqe->rkey;
	}
	body->rest = addressed ? rest : 0;
	shm_fill_header(body, link, qp, wqe, flags | (length == rest ? SHM_LAST : 0));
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
	struct shm_direct direct = { 0 };
	uint32_t head = link->requests.head;

	/* A DCI loses its link when it turns to another target. */
	for (; wqe && qp->link == link; wqe = soft_sq_peek(&qp->soft)) {
		if (unlikely(qp->restraints) && sq->next - sq->done >= qp->window) {
			sq->held = true;
			break;
		}
		/* Only with nothing in the lane: a direct request must not overtake. */
		if (plv_op_in(wqe->opcode, SHM_OPS_DIRECT) && sq->next == sq->done && !qp->offset) {
			enum shm_outcome outcome = shm_direct_try(&direct, qp, wqe);

			if (likely(outcome == SHM_DONE))
				continue;
			if (outcome == SHM_FAILED)
				break;
		}

		enum filled filled = qp->must_connect && !shm_send_connect(qp)
					     ? NO_ROOM
					     : send_piece(link, qp, wqe, &direct.bytes);

		if (unlikely(filled == NO_ROOM)) {
			soft_count(poller, SHM_RING_FULL, 1);
			soft_qp_wait(&qp->soft, &link->blocked);
			link->patience = 0;
		}
		if (unlikely(filled != FILLED))
			break;
	}
	if (direct.entered) {
		shm_window_leave(link);
		soft_count(poller, SHM_DIRECT_REQUESTS, direct.requests);
	}
	if (direct.requests)
		shm_note_progress(qp, direct.requests);
	if (link->requests.head != head)
		shm_link_wake(link, &link->out->responder);
	soft_count(poller, SOFT_TX_PACKETS, link->requests.head - head + direct.requests);
	soft_count(poller, SOFT_TX_BYTES, direct.bytes);
	return !qp->link && soft_qp_can_receive(&qp->soft) ? wqe : NULL;
}

int
shm_qp_resolve(struct shm_qp *qp, const struct plv_qp_attr *attr)
{
	struct shm_poller *poller = shm_poller_of(qp);
	struct shm_peer *peer = NULL;
	struct shm_link *link;

	if (qp->link)
		return shm_link_open_lane(qp->link);

	int err = shm_peer_get(poller, &attr->av.dgid, &peer);

	/* The target may be the successor of a device whose end we have yet to notice. */
	if (!err && qp->soft.base.init.type == PLV_QPT_DCI && !shm_accepts(peer, qp)) {
		shm_peer_check_alive(peer);
		err = shm_peer_get(poller, &attr->av.dgid, &peer);
	}
	err = err ?: shm_link_to_qp(poller, peer, attr->dest_qpn, &link);
	shm_qp_attach(qp, peer ?: qp->peer, err ? NULL : link);
	return err;
}

/* A DCI with the wrong key goes ahead, so that its target can refuse and count it. */
static bool
can_send(struct shm_qp *qp)
{
	const struct plv_qp *base = &qp->soft.base;

	if ((!qp->link || !qp->link->out) && shm_qp_resolve(qp, &base->attr) < 0)
		return false;
	return qp->link && (base->init.type == PLV_QPT_DCI || shm_peer_accepts(qp));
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
			sent = shm_write_quickly(qp, fresh);
		else if (likely(shm_peer_accepts(qp) && !qp->must_connect))
			sent = shm_send_quickly(qp, fresh);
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
	uint32_t fresh = soft_sq_fresh(soft);

	if (unlikely(qp->restraints)) {
		if (!(qp->restraints & SHM_PARKED))
			transmit_any(qp);
		return;
	}
	/* Compiled for one request, the loops cost its latency half as much. */
	if (fresh == 1)
		transmit_fresh(qp, 1);
	else
		transmit_burst(qp, fresh);
}
