/* SPDX-License-Identifier: BSD-3-Clause */
/* The responder: taking requests from a lane. */
#include "soft/shm/shm.h"

/* Bounds on one round, so that completions and other links get their turn. */
#define SLOTS_PER_ROUND 64
#define BYTES_PER_ROUND (1u << 20)
/* About 1 us of empty polls. */
#define PATIENCE 100
/* What a datagram would have between the IP header and its data, and after it. */
#define DATAGRAM_OVERHEAD 32

#define REQUEST_OPCODES (PLV_OPS_SEND | PLV_OPS_WRITE | PLV_OPS_FETCH)

enum served {
	SERVED,
	STALLED, /* there is no room for a response */
	NONSENSE,
};

static inline bool
refresh_room(struct shm_producer *responses)
{
	uint32_t consumed = plv_load_acquire(&responses->ring->consumed);

	if (!shm_is_outstanding(responses, consumed - 1))
		return false;
	responses->tail = consumed;
	return true;
}

static void
respond(struct shm_link *link, uint8_t opcode, uint32_t imm)
{
	struct shm_body *response = shm_claim(&link->responses);

	response->ack = link->requests_taken;
	response->opcode = opcode;
	response->imm = imm;
	shm_publish(&link->responses);
}

static inline void
conclude(struct shm_link *link, struct shm_qp *qp, enum soft_verdict verdict)
{
	if (likely(verdict == SOFT_OK))
		qp->recv_psn++;
	else if (qp->soft.base.init.type != PLV_QP_RC)
		return;
	else if (verdict == SOFT_NOT_READY)
		respond(link, SHM_NAK_RNR, qp->soft.base.attr.min_rnr_timer);
	else
		respond(link, SHM_NAK_FATAL, verdict);
}

static enum served
serve_fetch(struct shm_link *link, struct shm_qp *qp, const struct shm_body *request)
{
	struct shm_body *response = shm_claim(&link->responses);
	bool reads = request->opcode == PLV_WR_READ;
	uint32_t length = request->length;
	uint8_t *data = response->plain;
	enum soft_verdict verdict;
	uint64_t old_value = 0;

	if (qp->soft.base.init.type != PLV_QP_RC ||
	    length > (reads ? RTE_MIN(request->rest, SHM_FRAGMENT) : sizeof(old_value)))
		return NONSENSE;
	if (length > SHM_INLINE_PLAIN) {
		data = shm_claim_bulk(&link->responses, response, length);
		if (!data && refresh_room(&link->responses))
			data = shm_claim_bulk(&link->responses, response, length);
		if (!data)
			return STALLED;
	}
	if (reads) {
		verdict =
			soft_read_begin(&qp->soft, request->key, request->addr, request->rest)
				?: soft_read(&qp->soft, request->key, request->addr, data, length);
	} else {
		verdict = soft_atomic(&qp->soft,
				      &(struct soft_atomic){ .opcode = request->opcode,
							     .key = request->key,
							     .addr = request->addr,
							     .compare_add = request->compare_add,
							     .swap = request->swap },
				      &old_value);
		memcpy(data, &old_value, sizeof(old_value));
	}
	conclude(link, qp, verdict);
	if (verdict == SOFT_OK) {
		response->ack = link->requests_taken;
		response->opcode = SHM_DATA;
		response->flags = length > SHM_INLINE_PLAIN ? SHM_BULK : 0;
		response->length = length;
		shm_publish(&link->responses);
		soft_count(&link->poller->soft, SOFT_TX_BYTES, length);
	}
	return SERVED;
}

/* Whether the sender's QP still owns the buffer that a pull names. */
static bool
source_is_current(const struct shm_link *link, const struct shm_body *request)
{
	struct shm_qp_entry *sender = shm_qp_entry(link->peer->dir, request->src_qpn);

	/* As a read-modify-write, this cannot move ahead of the copy before it. */
	return atomic_fetch_or(&sender->incarnation, 0) == request->bulk;
}

/* Copy straight from the sender's region. The message ends only if that was sound throughout. */
static void
serve_pull(struct shm_link *link, struct shm_qp *qp, const struct shm_body *request,
	   struct soft_fragment *fragment)
{
	const struct shm_window *window =
		shm_window_enter(link, request->src_qpn, request->pull_key);
	bool sound = window &&
		     soft_in_range(request->pull_addr, request->pull_length, window->iova,
				   window->length) &&
		     source_is_current(link, request);
	enum soft_verdict verdict = SOFT_OK;

	if (sound) {
		fragment->data = window->memory + (request->pull_addr - window->iova);
		fragment->length = request->pull_length;
		fragment->last = false;
		verdict = soft_respond(&qp->soft, fragment);
		sound = source_is_current(link, request);
	}
	shm_window_leave(link);
	if (!sound) {
		respond(link, SHM_NAK_SOURCE, 0);
		return;
	}
	if (verdict == SOFT_OK && request->flags & SHM_LAST) {
		fragment->length = 0;
		fragment->first = false;
		fragment->last = true;
		verdict = soft_respond(&qp->soft, fragment);
	}
	soft_count(&link->poller->soft, SHM_PULLS, 1);
	conclude(link, qp, verdict);
}

static inline enum served
serve_data(struct shm_link *link, struct shm_qp *qp, const struct shm_body *request)
{
	struct soft_fragment fragment = {
		.length = request->length,
		.opcode = request->opcode,
		.first = request->flags & SHM_FIRST,
		.last = request->flags & SHM_LAST,
		.solicited = request->flags & SHM_SOLICITED,
		.imm = request->imm,
		.total = request->rest,
		.key = request->key,
		.addr = request->addr,
	};

	if (request->flags & SHM_PULL) {
		serve_pull(link, qp, request, &fragment);
		return SERVED;
	}
	fragment.data = shm_payload(&link->in->requests, request,
				    plv_op_in(request->opcode, PLV_OPS_WRITE));
	if (unlikely(!fragment.data))
		return NONSENSE;
	conclude(link, qp, soft_respond(&qp->soft, &fragment));
	return SERVED;
}

static enum served
serve_datagram(struct shm_link *link, struct shm_qp *qp, const struct shm_body *request)
{
	const uint8_t *data = shm_payload(&link->in->requests, request, true);
	struct plv_av route = shm_unpack_route(request->addr);
	uint8_t grh[PLV_GRH_SIZE];

	if (!data)
		return NONSENSE;
	if (!qp || !plv_qp_is_datagram(&qp->soft.base) || !soft_qp_can_receive(&qp->soft)) {
		soft_count(&link->poller->soft, SOFT_RX_DROPS, 1);
		return SERVED;
	}
	route.dgid = qp->soft.dev->base.port.gids[0];
	plv_grh_build(grh, &link->peer->gid, &route, request->length + DATAGRAM_OVERHEAD);
	soft_deliver(&qp->soft,
		     &(struct soft_datagram){
			     .grh = grh,
			     .data = data,
			     .length = request->length,
			     .qkey = request->psn,
			     .src_qp = request->src_qpn,
			     .imm = request->imm,
			     .flags = (request->opcode == PLV_WR_SEND_IMM ? PLV_WC_WITH_IMM : 0) |
				      (request->flags & SHM_SOLICITED ? PLV_WC_SOLICITED : 0),
			     .sl = route.sl,
		     });
	return SERVED;
}

static inline bool
is_expected(struct shm_link *link, struct shm_qp *qp, const struct shm_body *request)
{
	if (unlikely(!qp || !soft_qp_can_receive(&qp->soft) ||
		     request->src_qpn != qp->soft.base.attr.dest_qpn))
		return false;
	/* Its peer may not have existed yet when it was connected. */
	if (unlikely(!qp->link) && !plv_qp_is_datagram(&qp->soft.base) &&
	    plv_gid_equal(&qp->soft.base.attr.av.dgid, &link->peer->gid)) {
		qp->link = link;
		qp->peer = link->peer;
	}
	return qp->link == link &&
	       (request->psn == qp->recv_psn || qp->soft.base.init.type != PLV_QP_RC);
}

static inline enum served
serve(struct shm_link *link, const struct shm_body *request)
{
	struct shm_qp *qp = (struct shm_qp *)soft_qp_find(&link->poller->soft, request->dest_qpn);

	if (unlikely(!plv_op_in(request->opcode, REQUEST_OPCODES) ||
		     (request->dest_qpn | request->src_qpn) > PLV_PSN_MASK))
		return NONSENSE;
	if (request->flags & SHM_DATAGRAM)
		return serve_datagram(link, qp, request);
	/* Any request may need a NAK. */
	if (unlikely(link->responses.head - link->responses.tail == SHM_SLOTS) &&
	    !refresh_room(&link->responses))
		return STALLED;
	if (unlikely(!is_expected(link, qp, request))) {
		soft_count(&link->poller->soft, SOFT_RX_DROPS, 1);
		respond(link, SHM_NAK_UNEXPECTED, 0);
		return SERVED;
	}
	return plv_op_in(request->opcode, PLV_OPS_FETCH) ? serve_fetch(link, qp, request)
							 : serve_data(link, qp, request);
}

/* A reply carries the acknowledgement of what it replies to. */
static inline void
take_ack(struct shm_link *link, uint32_t ack)
{
	if (!link->out || plv_load_acquire(&link->in->opposite) != link->out_id)
		return;
	if (shm_is_outstanding(&link->requests, ack - 1))
		shm_acknowledge(link, ack);
	link->patience = ack == link->requests.head ? PATIENCE : 0;
}

static __attribute__((noinline)) int
serve_round(struct shm_link *link)
{
	struct shm_ring *ring = &link->in->requests;
	uint32_t first = link->requests_taken, ack = 0;
	enum served served = SERVED;
	struct shm_body request;
	uint64_t bytes = 0;

	while (link->requests_taken - first < SLOTS_PER_ROUND && bytes < BYTES_PER_ROUND) {
		enum shm_peek peek = shm_peek(ring, link->requests_taken, &request);

		if (peek == SHM_EMPTY)
			break;
		served = peek == SHM_READY ? serve(link, &request) : NONSENSE;
		if (unlikely(served != SERVED))
			break;
		link->requests_taken++;
		ack = request.ack;
		if (!plv_op_in(request.opcode, PLV_OPS_FETCH))
			bytes += request.flags & SHM_PULL ? request.pull_length : request.length;
		/* The sender can refill the bulk area while we copy the next piece. */
		if (request.flags & SHM_BULK && request.length > SHM_FRAGMENT / 4)
			plv_store_release(&ring->consumed, link->requests_taken);
	}

	uint32_t taken = link->requests_taken - first;

	if (taken) {
		plv_store_release(&ring->consumed, link->requests_taken);
		shm_link_wake(link);
		soft_count(&link->poller->soft, SOFT_RX_PACKETS, taken);
		soft_count(&link->poller->soft, SOFT_RX_BYTES, bytes);
		take_ack(link, ack);
	}
	if (unlikely(served == NONSENSE))
		shm_link_break(link);
	return taken || served == NONSENSE;
}

int
shm_serve(struct shm_link *link)
{
	uint32_t position = link->requests_taken;

	if (plv_load(&link->in->requests.slots[position % SHM_SLOTS].stamp) ==
		    position + 1 - SHM_SLOTS ||
	    unlikely(link->broken))
		return 0;
	return serve_round(link);
}
