/* SPDX-License-Identifier: BSD-3-Clause */
/* The responder: taking requests from a lane. */
#include "soft/shm/shm.h"

/* A bound on one round, so that completions and other links get their turn. */
#define BYTES_PER_ROUND (1u << 20)
/* What a datagram would have between the IP header and its data, and after it. */
#define DATAGRAM_OVERHEAD 32

#define REQUEST_OPCODES (PLV_OPS_SEND | PLV_OPS_WRITE | PLV_OPS_FETCH | 1u << SHM_CONNECT)

enum served {
	SERVED,
	STALLED, /* there is no room for a response */
	MALFORMED,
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
	struct shm_body *response = shm_reserve_slot(&link->responses);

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
	else if (qp->soft.base.init.type != PLV_QPT_RC)
		return;
	else if (verdict == SOFT_NOT_READY)
		respond(link, SHM_NAK_RNR,
			qp->soft.base.attr.min_rnr_timer |
				(soft_qp_awaits_receive(&qp->soft) ? 0 : SHM_WILL_NOT_NOTIFY));
	else
		respond(link, SHM_NAK_FATAL, verdict);
}

void
shm_notify_ready(struct soft_qp *soft)
{
	struct shm_link *link = ((struct shm_qp *)soft)->link;

	if (!link || !link->in || !link->peer->has_doorbells)
		return;
	refresh_room(&link->responses);
	/* A request that is being served may need the last slot. */
	if (link->responses.head - link->responses.tail < SHM_SLOTS - 1) {
		shm_reserve_slot(&link->responses)->dest_qpn = soft->base.attr.dest_qpn;
		respond(link, SHM_READY_NOTICE, 0);
	} else {
		plv_store_release(&link->in->lost_ready_notices, 1);
	}
	shm_link_ring(link, &link->in->requester);
}

static enum served
serve_fetch(struct shm_link *link, struct shm_qp *qp, const struct shm_body *request)
{
	struct shm_body *response = shm_reserve_slot(&link->responses);
	bool reads = request->opcode == PLV_WR_READ;
	uint32_t length = request->length;
	enum soft_verdict verdict;
	uint64_t old_value = 0;

	if (!response)
		return STALLED;

	uint8_t *data = response->plain;

	if (qp->soft.base.init.type != PLV_QPT_RC || soft_qp_awaits_receive(&qp->soft) ||
	    length > (reads ? RTE_MIN(request->rest, SHM_FRAGMENT) : sizeof(old_value)))
		return MALFORMED;
	if (length > SHM_INLINE_PLAIN) {
		data = shm_reserve_bulk(&link->responses, response, length);
		if (!data && refresh_room(&link->responses))
			data = shm_reserve_bulk(&link->responses, response, length);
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
	const struct shm_remote_mr *remote =
		shm_access_begin(link, request->src_qpn, request->pull_key);
	bool sound = remote &&
		     plv_in_range(request->pull_addr, request->pull_length, remote->iova,
				  remote->length) &&
		     source_is_current(link, request);
	enum soft_verdict verdict = SOFT_OK;

	if (sound) {
		fragment->data = remote->memory + (request->pull_addr - remote->iova);
		fragment->length = request->pull_length;
		fragment->last = false;
		verdict = soft_respond(&qp->soft, fragment);
		sound = source_is_current(link, request);
	}
	shm_access_end(link);
	if (!remote && shm_peer_has_region(link->peer, request->pull_key)) {
		link->responses.ring->slots[link->responses.head % SHM_SLOTS].body.psn =
			request->psn;
		respond(link, SHM_NAK_UNEXPECTED, SHM_CANNOT_PULL);
		return;
	}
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
		return MALFORMED;
	conclude(link, qp, soft_respond(&qp->soft, &fragment));
	return SERVED;
}

static void
deliver(struct shm_link *link, struct soft_qp *qp, const struct soft_datagram *datagram)
{
	if (qp && plv_qp_is_datagram(&qp->base) && soft_qp_can_receive(qp))
		soft_deliver(qp, datagram);
	else
		soft_count(&link->poller->soft, SOFT_RX_DROPS, 1);
}

static __rte_noinline enum served
serve_datagram(struct shm_link *link, struct shm_qp *qp, const struct shm_body *request)
{
	const struct plv_poller *poller = &link->poller->soft.base;
	const bool is_multicast = request->dest_qpn == PLV_MULTICAST_QPN;
	struct plv_av route = shm_unpack_route(request->addr);
	uint8_t grh[PLV_GRH_SIZE];
	const struct soft_datagram datagram = {
		.grh = grh,
		.data = shm_payload(&link->in->requests, request, true),
		.length = request->length,
		.qkey = request->psn,
		.src_qp = request->src_qpn,
		.imm = request->imm,
		.flags = (request->opcode == PLV_WR_SEND_IMM ? PLV_WC_WITH_IMM : 0) |
			 (request->flags & SHM_SOLICITED ? PLV_WC_SOLICITED : 0),
		.sl = route.sl,
	};

	if (!datagram.data)
		return MALFORMED;
	route.dgid = is_multicast ? request->group : poller->dev->port.gids[0];
	plv_grh_build(grh, &link->peer->gid, &route, request->length + DATAGRAM_OVERHEAD);

	const struct plv_group *group = is_multicast ? plv_group_find(poller, &route.dgid) : NULL;
	const struct plv_group_member *member;

	if (!group) {
		deliver(link, (struct soft_qp *)qp, &datagram);
		return SERVED;
	}
	LIST_FOREACH(member, &group->members, link)
		deliver(link, (struct soft_qp *)member->qp, &datagram);
	return SERVED;
}

static inline bool
is_expected(struct shm_link *link, struct shm_qp *qp, const struct shm_body *request)
{
	if (unlikely(!qp || !soft_qp_can_receive(&qp->soft) ||
		     !plv_qp_is_connected(&qp->soft.base) || request->opcode == SHM_CONNECT ||
		     request->src_qpn != qp->soft.base.attr.dest_qpn))
		return false;
	/* Its peer may not have existed yet when it was connected. */
	if (unlikely(!qp->link) && plv_gid_equal(&qp->soft.base.attr.av.dgid, &link->peer->gid)) {
		shm_qp_attach(qp, link->peer, link);
	}
	if (qp->link == link && qp->soft.base.init.type == PLV_QPT_UC)
		qp->recv_psn = request->psn;
	return qp->link == link && request->psn == qp->recv_psn;
}

static void
serve_connect(struct shm_link *link, struct shm_qp *dct, const struct shm_body *request)
{
	enum soft_verdict verdict = shm_session_open(dct, link, request);

	if (verdict == SOFT_NOT_READY)
		respond(link, SHM_NAK_UNEXPECTED, 0);
	else if (verdict != SOFT_OK)
		respond(link, SHM_NAK_FATAL, verdict);
}

/* Whether a request to this QP may be a reply, whose `ack` must be taken before it. */
static inline bool
ack_goes_first(const struct shm_link *link, const struct shm_qp *qp)
{
	return unlikely(qp->soft.base.init.flags & PLV_QP_F_ACK_FIRST) &&
	       link->requests.head != link->requests.tail;
}

static inline enum served
serve(struct shm_link *link, const struct shm_body *request)
{
	struct shm_qp *qp = (struct shm_qp *)soft_qp_find(&link->poller->soft, request->dest_qpn);

	if (unlikely(!plv_op_in(request->opcode, REQUEST_OPCODES) ||
		     (request->dest_qpn | request->src_qpn) > PLV_PSN_MASK))
		return MALFORMED;
	if (request->flags & SHM_DATAGRAM)
		return serve_datagram(link, qp, request);
	if (qp && ack_goes_first(link, qp))
		shm_take_ack_first(link, request->ack);
	/* Any request may need a NAK. */
	if (unlikely(link->responses.head - link->responses.tail == SHM_SLOTS) &&
	    !refresh_room(&link->responses))
		return STALLED;
	if (qp && qp->soft.base.init.type == PLV_QPT_DCT && soft_qp_can_receive(&qp->soft)) {
		if (request->opcode == SHM_CONNECT) {
			serve_connect(link, qp, request);
			return SERVED;
		}
		qp = shm_session_find(qp, link, request->src_qpn);
	}
	if (unlikely(!is_expected(link, qp, request))) {
		soft_count(&link->poller->soft, SOFT_RX_DROPS, 1);
		respond(link, SHM_NAK_UNEXPECTED, 0);
		return SERVED;
	}
	return plv_op_in(request->opcode, PLV_OPS_FETCH) ? serve_fetch(link, qp, request)
							 : serve_data(link, qp, request);
}

/* What one round has taken. */
struct round {
	uint32_t first;
	uint32_t ack;
	uint64_t bytes;
};

static __attribute__((noinline)) enum served
serve_any(struct shm_link *link, struct round *round)
{
	struct shm_ring *ring = &link->in->requests;
	struct shm_body request;

	while (link->requests_taken - round->first < SHM_BURST && round->bytes < BYTES_PER_ROUND) {
		enum shm_peek peek = shm_peek(ring, link->requests_taken, &request);

		if (peek == SHM_EMPTY)
			break;

		enum served served = peek == SHM_READY ? serve(link, &request) : MALFORMED;

		if (unlikely(served != SERVED))
			return served;
		link->requests_taken++;
		round->ack = request.ack;
		if (!plv_op_in(request.opcode, PLV_OPS_FETCH))
			round->bytes +=
				request.flags & SHM_PULL ? request.pull_length : request.length;
		/* The sender can refill the bulk area while we copy the next piece. */
		if (request.flags & SHM_BULK && request.length > SHM_FRAGMENT / 4)
			plv_store_release(&ring->consumed, link->requests_taken);
	}
	return SERVED;
}

/* The innermost loop: leading small SENDs to one QP that it can take as they are. */
static __rte_always_inline void
serve_small_fast(struct shm_link *link, struct round *round, uint32_t count, bool announced)
{
	const struct shm_ring *ring = &link->in->requests;
	/* Volatile, so that each field is read once, and what was checked is what is used. */
	const volatile struct shm_body *body = &ring->slots[round->first % SHM_SLOTS].body;
	const uint32_t qpn = body->dest_qpn;
	struct shm_qp *qp = (struct shm_qp *)soft_qp_find(&link->poller->soft, qpn);
	uint32_t n;

	if (qp && qp->soft.base.init.type == PLV_QPT_DCT)
		qp = (struct shm_qp *)TAILQ_FIRST(&qp->soft.sessions);
	if (!shm_is_plain_send(body->opcode) || unlikely(!qp || qp->link != link))
		return;
	if (ack_goes_first(link, qp)) {
		shm_take_ack_first(link, body->ack);
		count = ack_goes_first(link, qp) ? 1 : count;
	}
	if (unlikely(!soft_can_respond_fast(&qp->soft)))
		return;

	if (announced) {
		shm_prefetch(ring, round->first + 1, count - 1, false);
		/* With many QPs the receives have left the cache too. Two share a line. */
		for (uint32_t i = 0; i < count; i += 2)
			__builtin_prefetch(soft_rqe_at(qp->soft.rq, qp->soft.rq->taken + i));
	}
	for (n = 0; n < count; n++) {
		const struct shm_slot *slot = &ring->slots[(round->first + n) % SHM_SLOTS];

		if (plv_load_acquire(&slot->stamp) != round->first + n + 1)
			break;
		body = &slot->body;

		const uint32_t opcode = body->opcode, length = body->length;

		if (unlikely(!shm_is_plain_send(opcode) || body->flags != (SHM_FIRST | SHM_LAST) ||
			     length > SHM_INLINE_PLAIN || body->dest_qpn != qpn ||
			     body->src_qpn != qp->soft.base.attr.dest_qpn ||
			     body->psn != qp->recv_psn + n) ||
		    unlikely(!soft_respond_fast(&qp->soft, slot->body.plain, length,
						opcode == PLV_WR_SEND_IMM ? PLV_WC_WITH_IMM : 0,
						body->imm)))
			break;
		round->ack = body->ack;
		round->bytes += length;
	}
	qp->recv_psn += n;
	link->requests_taken += n;
}

static __rte_always_inline int
end_round(struct shm_link *link, const struct round *round)
{
	uint32_t taken = link->requests_taken - round->first;

	plv_store_release(&link->in->requests.consumed, link->requests_taken);
	link->piggyback_ack = round->ack;
	link->has_piggyback_ack = true;
	soft_count(&link->poller->soft, SOFT_RX_PACKETS, taken);
	soft_count(&link->poller->soft, SOFT_RX_BYTES, round->bytes);
	shm_link_wake(link, &link->in->requester);
	return 1;
}

/* The next request, if it is a small WRITE that no check of serve() stands in the way of. */
static __rte_noinline int
serve_small_write(struct shm_link *link)
{
	struct round round = { .first = link->requests_taken };
	struct shm_body request;

	if (shm_peek(&link->in->requests, round.first, &request) != SHM_READY ||
	    request.opcode != PLV_WR_WRITE || request.flags != (SHM_FIRST | SHM_LAST) ||
	    request.length > SHM_INLINE_ADDRESSED || request.rest != request.length)
		return 0;

	struct shm_qp *qp = (struct shm_qp *)soft_qp_find(&link->poller->soft, request.dest_qpn);

	if (unlikely(!qp || qp->link != link))
		return 0;
	if (ack_goes_first(link, qp))
		shm_take_ack_first(link, request.ack);
	if (unlikely(link->responses.head - link->responses.tail == SHM_SLOTS ||
		     !is_expected(link, qp, &request)))
		return 0;
	conclude(link, qp,
		 soft_respond_to_write(&qp->soft, request.key, request.addr, request.addressed,
				       request.length));
	link->requests_taken++;
	round.ack = request.ack;
	round.bytes = request.length;
	return end_round(link, &round);
}

static __attribute__((noinline)) int
serve_burst(struct shm_link *link, uint32_t followers)
{
	struct round round = { .first = link->requests_taken };

	serve_small_fast(link, &round,
			 followers ? 1 + RTE_MIN(followers, SHM_BURST - 1) : SHM_BURST, followers);
	if (link->requests_taken != round.first)
		return end_round(link, &round);

	struct round mixed = round;
	bool is_malformed = serve_any(link, &mixed) == MALFORMED;

	if (unlikely(is_malformed))
		shm_link_break(link);
	return link->requests_taken != mixed.first ? end_round(link, &mixed) : is_malformed;
}

int
shm_serve(struct shm_link *link)
{
	struct round round = { .first = link->requests_taken };
	const struct shm_ring *ring = &link->in->requests;
	uint32_t followers = ring->slots[round.first % SHM_SLOTS].body.rest;

	/* The reply's slot can be on its way while the application works. */
	if (link->ack_wait_polls)
		shm_prefetch(&link->out->requests, link->requests.head, 1, true);
	/* In a ping-pong, a look at the next slot could cost a cache miss before the reply. */
	if (!followers && link->ack_wait_polls) {
		serve_small_fast(link, &round, 1, false);
		if (likely(link->requests_taken != round.first))
			return end_round(link, &round);
	} else if (PLV_FAST_PATHS && link->ack_wait_polls && serve_small_write(link)) {
		return 1;
	}
	return serve_burst(link, followers);
}

int
shm_link_poll(struct shm_link *link)
{
	int work = 0;

	if (link->in && !link->broken && !shm_is_empty(&link->in->requests, link->requests_taken))
		work = shm_serve(link);
	link->ack_wait_polls = 0;
	link->has_piggyback_ack = false;
	return link->out && !link->broken ? work + shm_collect_ready_notices(link) : work;
}
