/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The requester's innermost loops, for bursts of small requests. Each takes
 * the leading requests that suit it, of `count` fresh ones, and returns how many.
 */
#ifndef PLV_SHM_QUICK_H
#define PLV_SHM_QUICK_H

#include "soft/shm/direct.h"

/* How far ahead a stream of single requests fetches slots. From 9 on, nothing was gained. */
#define SHM_STREAM_LEAD 3

static inline void
shm_fill_header(struct shm_body *body, const struct shm_link *link, const struct shm_qp *qp,
		const struct soft_wqe *wqe, uint8_t flags)
{
	body->ack = link->requests_taken;
	body->src_qpn = qp->soft.base.num;
	body->imm = wqe->imm;
	body->opcode = wqe->opcode;
	body->flags = flags | (wqe->flags & PLV_SEND_SOLICITED ? SHM_SOLICITED : 0);
}

static __rte_always_inline uint32_t
shm_write_quickly(struct shm_qp *qp, uint32_t count)
{
	const struct soft_sq_ring ring = qp->soft.sq.ring;
	const uint32_t first = qp->soft.sq.next;
	struct shm_link *link = qp->link;
	struct shm_direct direct;
	uint64_t bytes = 0;
	uint32_t n = 0;

	if (first != qp->soft.sq.done || !soft_wqe_is_simple(soft_sq_at(ring, first)))
		return 0;
	shm_direct_enter(&direct, qp, soft_sq_at(ring, first)->rkey);
	if (direct.window && direct.rights & PLV_ACCESS_REMOTE_WRITE) {
		const uint64_t iova = direct.window->iova, size = direct.window->length;
		uint8_t *memory = direct.window->memory;

		for (; n < count; n++) {
			const struct soft_wqe *wqe = soft_sq_at(ring, first + n);
			uint32_t length = wqe->length;

			if (unlikely(wqe->opcode != PLV_WR_WRITE || !soft_wqe_is_simple(wqe) ||
				     wqe->rkey != direct.key || !length ||
				     !soft_in_range(wqe->remote_addr, length, iova, size)))
				break;
			soft_copy_in_order(memory + (wqe->remote_addr - iova), wqe->sges, length);
			bytes += length;
		}
	}
	shm_window_leave(link);
	if (!n)
		return 0;
	soft_sq_sent(&qp->soft, n);
	soft_sq_retire_many(&qp->soft, n);
	qp->stuck_since = 0;
	soft_count(&link->poller->soft, SHM_DIRECT_REQUESTS, n);
	soft_count(&link->poller->soft, SOFT_TX_PACKETS, n);
	soft_count(&link->poller->soft, SOFT_TX_BYTES, bytes);
	return n;
}

/*
 * The first slot is stamped last, and tells how many follow. So the receiver
 * takes no line from under the sender, and then fetches them all at once.
 */
static __rte_always_inline uint32_t
shm_send_quickly(struct shm_qp *qp, uint32_t count)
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
	else if (head - producer->tail > 1) /* a stream of single requests */
		shm_prefetch(producer->ring, head + SHM_STREAM_LEAD, 1, true);
	for (n = 0; n < count; n++) {
		struct soft_wqe *wqe = soft_sq_at(ring, first + n);
		const uint32_t at = (head + n) % SHM_SLOTS, length = wqe->length;
		struct shm_body *body = &slots[at].body;

		if (unlikely(!shm_is_plain_send(wqe->opcode) || length > SHM_INLINE_PLAIN))
			break;

		const void *data = soft_wqe_plain_data(&qp->soft, wqe);

		if (unlikely(!data))
			break;
		shm_fill_header(body, link, qp, wqe, SHM_FIRST | SHM_LAST);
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
		link->sent[at] = (struct shm_sent){ .qp = qp, .last = true };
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
	soft_count(&link->poller->soft, SOFT_TX_PACKETS, n);
	soft_count(&link->poller->soft, SOFT_TX_BYTES, bytes);
	return n;
}

#endif
