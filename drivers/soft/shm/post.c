/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One short SEND or WRITE a call, taken from the caller straight to the lane or to the target's
 * memory. What is declined here goes by way of the send queue to requester.c.
 */
#include "soft/core/post.h"

#include "soft/shm/fill.h"
#include "soft/shm/target.h"

/* How far ahead of a stream its part of the bulk area is taken from the receiver's cache. */
#define BULK_LEAD 1024

static __rte_noinline int
end_with_doorbell(struct shm_qp *qp, const struct plv_send_wr *wr, uint32_t psn)
{
	shm_link_ring(qp->link, &qp->link->out->responder);
	return soft_post_sent(&qp->soft, wr, wr->sg_list->length, wr->flags & PLV_SEND_INLINE, psn);
}

/* The request has been published in so many slots. */
static __rte_always_inline int
end_in_lane(struct shm_qp *qp, const struct plv_send_wr *wr, uint32_t length, bool is_inline,
	    uint32_t slots)
{
	struct shm_link *link = qp->link;
	const uint32_t psn = qp->send_psn;

	qp->send_psn = psn + slots;
	shm_count_sent(link, slots, length);
	if (shm_link_needs_ring(link, &link->out->responder))
		return end_with_doorbell(qp, wr, psn);
	return soft_post_sent(&qp->soft, wr, length, is_inline, psn);
}

static __rte_always_inline void
address(struct shm_body *body, const struct shm_qp *qp, uint32_t psn, uint32_t rest,
	uint32_t length)
{
	body->dest_qpn = qp->soft.base.attr.dest_qpn;
	body->psn = psn;
	body->rest = rest;
	body->length = length;
}

/* Apart from filling the slot, so that neither half runs out of registers. */
static __rte_noinline SHM_HOT int
end_small_send(struct shm_qp *qp, const struct plv_send_wr *wr, uint32_t length)
{
	if (length > SHM_INLINE_PLAIN)
		__builtin_unreachable();
	return end_in_lane(qp, wr, length, true, 1);
}

/* The last three arguments are constants in the callers that count. */
static __rte_always_inline bool
fill_slot(struct shm_qp *qp, const struct plv_send_wr *wr, uint32_t length, bool is_inline,
	  bool addressed, bool in_bulk)
{
	struct shm_link *link = qp->link;
	struct shm_producer *requests = &link->requests;
	const void *data = soft_post_data(&qp->soft, wr, is_inline);

	if (unlikely(!data || !shm_accepts(qp->peer, qp)))
		return false;

	const uint32_t head = requests->head;
	struct shm_body *body = shm_reserve_slot(requests);

	if (unlikely(!body))
		return false;
	shm_claim_slot_ahead(requests);

	uint8_t *to = in_bulk	  ? shm_reserve_bulk(requests, body, length)
		      : addressed ? body->addressed
				  : body->plain;

	if (unlikely(!to))
		return false;
	shm_note_whole(&link->sent[head % SHM_SLOTS], qp);
	soft_copy(to, data, length);
	if (addressed) {
		body->addr = wr->remote_addr;
		body->key = wr->rkey;
	}
	shm_fill_header(body, link, qp, shm_kind_of(wr), SHM_WHOLE | (in_bulk ? SHM_BULK : 0));
	address(body, qp, qp->send_psn, addressed ? length : 0, length);
	shm_publish_body(requests, body, head);
	if (link->takes_turns) {
		link->turn_bytes = in_bulk ? length : 0;
		link->turn_is_pair = false;
	}
	if (in_bulk && head - requests->tail > 2)
		shm_claim_bulk(requests, BULK_LEAD, length);
	return true;
}

/*
 * In a ping-pong, a SEND of up to two slots' data goes as two pieces, in slots that share an
 * aligned pair of lines. The receiver's CPU fetches those together, but the bulk area only after
 * the slot. At an odd position the bulk area is used, which makes the next one even.
 */
static inline bool
fits_pair(const struct shm_qp *qp, uint32_t length)
{
	const struct shm_producer *requests = &qp->link->requests;

	return length > SHM_INLINE_PLAIN && length <= 2 * SHM_INLINE_PLAIN &&
	       qp->link->takes_turns && requests->head % 2 == 0 &&
	       requests->head - requests->tail <= 2 && qp->soft.base.init.type == PLV_QPT_RC;
}

static __rte_noinline SHM_HOT int
post_pair(struct shm_qp *qp, const struct plv_send_wr *wr)
{
	struct shm_link *link = qp->link;
	struct shm_producer *requests = &link->requests;
	const uint32_t head = requests->head, at = head % SHM_SLOTS, length = wr->sg_list->length;
	const bool is_inline = wr->flags & PLV_SEND_INLINE;
	const uint8_t *data = soft_post_data(&qp->soft, wr, is_inline);
	struct shm_slot *first = &requests->ring->slots[at], *last = first + 1;

	if (unlikely(!data || !shm_accepts(qp->peer, qp)))
		return soft_post_decline(&qp->soft, wr);
	soft_copy(last->body.plain, data + SHM_INLINE_PLAIN, length - SHM_INLINE_PLAIN);
	shm_fill_header(&last->body, link, qp, shm_kind_of(wr), SHM_LAST);
	address(&last->body, qp, qp->send_psn + 1, 0, length - SHM_INLINE_PLAIN);
	plv_store_release(&last->stamp, head + 2);
	memcpy(first->body.plain, data, SHM_INLINE_PLAIN);
	shm_fill_header(&first->body, link, qp, shm_kind_of(wr), SHM_FIRST);
	address(&first->body, qp, qp->send_psn, 1, SHM_INLINE_PLAIN);
	plv_store_release(&first->stamp, head + 1);

	requests->head = head + 2;
	requests->bulk_marks[at] = requests->bulk_marks[at + 1] = requests->bulk_head;
	link->sent[at] = (struct shm_sent){ .qp = qp };
	shm_note_whole(&link->sent[at + 1], qp);
	link->turn_bytes = 0;
	link->turn_is_pair = true;
	return end_in_lane(qp, wr, length, is_inline, 2);
}

static __rte_noinline int
post_any_to_lane(struct shm_qp *qp, const struct plv_send_wr *wr)
{
	const uint32_t length = wr->sg_list->length;
	const bool addressed = plv_op_in(wr->opcode, PLV_OPS_WRITE);
	const bool is_inline = wr->flags & PLV_SEND_INLINE;

	if (unlikely(length >= SHM_PULL_MIN ||
		     !fill_slot(qp, wr, length, is_inline, addressed,
				length > (addressed ? SHM_INLINE_ADDRESSED : SHM_INLINE_PLAIN))))
		return soft_post_decline(&qp->soft, wr);
	return end_in_lane(qp, wr, length, is_inline, 1);
}

/* Compiled for inline data that fits the slot, this makes no call. */
static __rte_noinline SHM_HOT int
post_small_send(struct shm_qp *qp, const struct plv_send_wr *wr)
{
	const uint32_t length = wr->sg_list->length;

	if (length > SHM_INLINE_PLAIN || !(wr->flags & PLV_SEND_INLINE))
		return fits_pair(qp, length) ? post_pair(qp, wr) : post_any_to_lane(qp, wr);
	return likely(fill_slot(qp, wr, length, true, false, false))
		       ? end_small_send(qp, wr, length)
		       : soft_post_decline(&qp->soft, wr);
}

/* The target is open. Whatever is refused here takes the lane, and the target's core judges it. */
static __rte_always_inline int
write_to_target(struct shm_qp *qp, const struct plv_send_wr *wr, struct target target,
		uint32_t length, bool is_inline)
{
	return likely(write_mapped(qp, wr, target, length, is_inline))
		       ? soft_post_done(&qp->soft, wr, length)
		       : post_any_to_lane(qp, wr);
}

static __rte_noinline int
post_any_write(struct shm_qp *qp, const struct plv_send_wr *wr)
{
	return write_to_target(qp, wr, open_target(qp, wr->rkey), wr->sg_list->length,
			       wr->flags & PLV_SEND_INLINE);
}

/* Compiled for a little inline data and a region that is mapped already, this makes no call. */
static __rte_noinline SHM_HOT int
post_small_write(struct shm_qp *qp, const struct plv_send_wr *wr)
{
	const uint32_t length = wr->sg_list->length;

	if (length > SHM_INLINE_PLAIN || !(wr->flags & PLV_SEND_INLINE))
		return post_any_write(qp, wr);

	const struct shm_remote_mr *remote =
		shm_access_begin_mapped(qp->link, qp->soft.base.attr.dest_qpn, wr->rkey);

	if (unlikely(!remote || !peer_is_running(qp->peer)))
		return post_any_write(qp, wr);
	return write_to_target(qp, wr, check_target(qp, remote, wr->rkey), length, true);
}

SHM_HOT int
shm_post_send(struct plv_qp *base, const struct plv_send_wr *wr, unsigned int count)
{
	struct shm_qp *qp = (struct shm_qp *)base;

	if (count != 1)
		return soft_post_send(base, wr, count);
	if (unlikely(!soft_post_begin(&qp->soft, wr) || qp->flow_flags || !qp->link ||
		     !qp->link->out))
		return soft_post_decline(&qp->soft, wr);
	if (shm_is_plain_send(wr->opcode))
		return post_small_send(qp, wr);
	/* Only with nothing in the lane, which it would overtake. */
	if (wr->opcode == PLV_WR_WRITE && soft_post_may_complete(&qp->soft))
		return post_small_write(qp, wr);
	return post_any_to_lane(qp, wr);
}
