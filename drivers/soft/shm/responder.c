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

static void
serve_pull(struct shm_link *link, struct shm_qp *qp, const struct shm_body *request,
	   struct soft_fragment *fragment)
{
	enum soft_verdict verdict = SOFT_OK;
	const enum shm_pulled pulled = shm_pull(link, qp, request, fragment, &verdict);

	if (pulled == SHM_OUT_OF_REACH) {
		shm_reserve_slot(&link->responses)->psn = request->psn;
		respond(link, SHM_NAK_UNEXPECTED,
			request->flags & SHM_PRIVATE ? SHM_CANNOT_READ : SHM_CANNOT_PULL);
	} else if (pulled == SHM_SOURCE_GONE) {
		respond(link, SHM_NAK_SOURCE, 0);
	} else {
		soft_count(&link->poller->soft, SHM_PULLS, 1);
		conclude(link, qp, verdict);
	}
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

/* A SEND's slot, as it was read from there. */
struct short_send {
	const uint8_t *data;
	uint32_t length, imm, ack;
	uint16_t flags; /* enum plv_wc_flag */
};

/* False unless the slot at `position` is this `part` of a short SEND to the QP, with this PSN. */
static __rte_always_inline bool
read_short_send(const struct shm_ring *ring, uint32_t position, uint8_t part, uint32_t qpn,
		const struct shm_qp *qp, uint32_t psn, struct short_send *send)
{
	const struct shm_slot *slot = &ring->slots[position % SHM_SLOTS];
	/* Volatile, so that each field is read once, and what was checked is what is used. */
	const volatile struct shm_body *body = &slot->body;

	if (unlikely(plv_load_acquire(&slot->stamp) != position + 1))
		return false;

	const uint32_t opcode = body->opcode, flags = body->flags;

	send->length = body->length;
	if (likely(flags == part)) {
		send->data = slot->body.plain;
		if (unlikely(send->length > SHM_INLINE_PLAIN))
			return false;
	} else {
		const uint32_t bulk = body->bulk;

		if (part != SHM_WHOLE || flags != (part | SHM_BULK) ||
		    send->length > SOFT_COPY_STEP || bulk > SHM_BULK_SIZE - send->length)
			return false;
		send->data = ring->bulk + bulk;
	}
	send->flags = opcode == PLV_WR_SEND_IMM ? PLV_WC_WITH_IMM : 0;
	send->imm = body->imm;
	send->ack = body->ack;
	return likely(shm_is_plain_send(opcode) && body->dest_qpn == qpn &&
		      body->src_qpn == qp->soft.base.attr.dest_qpn && body->psn == psn);
}

/* The QP or session for the next request, if that is a SEND and it can take SENDs as they are. */
static __rte_always_inline struct shm_qp *
find_ready_qp(struct shm_link *link, uint32_t *qpn)
{
	const volatile struct shm_body *body =
		&link->in->requests.slots[link->requests_taken % SHM_SLOTS].body;
	struct shm_qp *qp =
		(struct shm_qp *)soft_qp_find(&link->poller->soft, *qpn = body->dest_qpn);

	if (qp && unlikely(qp->soft.base.init.type == PLV_QPT_DCT))
		qp = (struct shm_qp *)TAILQ_FIRST(&qp->soft.sessions);
	if (unlikely(!shm_is_plain_send(body->opcode) || !qp || qp->link != link))
		return NULL;
	if (ack_goes_first(link, qp))
		shm_take_ack_first(link, body->ack);
	return likely(soft_can_respond_fast(&qp->soft)) ? qp : NULL;
}

/* Take the next request, if it is a short SEND that nothing stands in the way of. */
static __rte_always_inline bool
serve_short_send(struct shm_link *link, struct round *round)
{
	struct short_send send;
	uint32_t qpn;
	struct shm_qp *qp = find_ready_qp(link, &qpn);

	if (unlikely(!qp ||
		     !read_short_send(&link->in->requests, round->first, SHM_WHOLE, qpn, qp,
				      qp->recv_psn, &send) ||
		     !soft_respond_fast(&qp->soft, send.data, send.length, send.flags, send.imm)))
		return false;
	qp->recv_psn++;
	link->requests_taken++;
	round->ack = send.ack;
	round->bytes = send.length;
	return true;
}

/* The innermost loop: the same for the leading ones to one QP, of which `known` are there. */
static __rte_always_inline void
serve_short_sends(struct shm_link *link, struct round *round, uint32_t known)
{
	const struct shm_ring *ring = &link->in->requests;
	struct soft_receive_run run;
	struct short_send send;
	uint32_t qpn, n;
	struct shm_qp *qp = find_ready_qp(link, &qpn);

	if (unlikely(!qp))
		return;

	const uint32_t psn = qp->recv_psn;
	const uint32_t count = soft_receive_run_begin(
		&qp->soft, &run, ack_goes_first(link, qp) ? 1 : known ?: SHM_BURST);

	if (unlikely(!count)) {
		serve_short_send(link, round);
		return;
	}
	/* With many QPs the receives have left the cache too. Two share a line. */
	for (uint32_t i = 0; i < known; i += 2)
		plv_prefetch(soft_rqe_at(qp->soft.rq, run.taken + i));
	for (n = 0;
	     n < count &&
	     read_short_send(ring, round->first + n, SHM_WHOLE, qpn, qp, psn + n, &send) &&
	     soft_receive_run_add(&qp->soft, &run, send.data, send.length, send.flags, send.imm);
	     n++) {
		round->ack = send.ack;
		round->bytes += send.length;
	}
	soft_receive_run_end(&qp->soft, &run, round->bytes);
	qp->recv_psn = psn + n;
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

/* The next two requests, if they are one SEND that post_pair() has split. */
static __rte_noinline SHM_HOT int
serve_pair(struct shm_link *link)
{
	struct round round = { .first = link->requests_taken };
	const struct shm_ring *ring = &link->in->requests;
	struct short_send first, last;
	uint8_t data[2 * SHM_INLINE_PLAIN];
	uint32_t qpn;
	struct shm_qp *qp = find_ready_qp(link, &qpn);

	if (unlikely(
		    !qp ||
		    !read_short_send(ring, round.first, SHM_FIRST, qpn, qp, qp->recv_psn, &first) ||
		    !read_short_send(ring, round.first + 1, SHM_LAST, qpn, qp, qp->recv_psn + 1,
				     &last) ||
		    first.length != SHM_INLINE_PLAIN))
		return 0;
	memcpy(data, first.data, SHM_INLINE_PLAIN);
	memcpy(data + SHM_INLINE_PLAIN, last.data, SHM_INLINE_PLAIN);
	if (unlikely(!soft_respond_fast(&qp->soft, data, first.length + last.length, last.flags,
					last.imm)))
		return 0;
	qp->recv_psn += 2;
	link->requests_taken += 2;
	round.ack = last.ack;
	round.bytes = first.length + last.length;
	return end_round(link, &round);
}

/* The next request, if it is a small WRITE that no check of serve() stands in the way of. */
static __rte_noinline int
serve_small_write(struct shm_link *link)
{
	struct round round = { .first = link->requests_taken };
	struct shm_body request;

	if (shm_peek(&link->in->requests, round.first, &request) != SHM_READY ||
	    request.opcode != PLV_WR_WRITE || request.flags != SHM_WHOLE ||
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
	const uint32_t known = followers ? 1 + RTE_MIN(followers, SHM_BURST - 1) : 0;

	if (known)
		shm_prefetch(&link->in->requests, round.first + 1, known - 1, false);
	serve_short_sends(link, &round, known);
	if (link->requests_taken != round.first)
		return end_round(link, &round);

	struct round mixed = round;
	bool is_malformed = serve_any(link, &mixed) == MALFORMED;

	if (unlikely(is_malformed))
		shm_link_break(link);
	return link->requests_taken != mixed.first ? end_round(link, &mixed) : is_malformed;
}

SHM_HOT int
shm_serve(struct shm_link *link)
{
	struct round round = { .first = link->requests_taken };
	const struct shm_ring *ring = &link->in->requests;
	const struct shm_body *body = &ring->slots[round.first % SHM_SLOTS].body;
	const uint32_t followers = shm_is_plain_send(body->opcode) ? body->rest : 0;

	/* In a ping-pong, a look at the next slot could cost a cache miss before the reply. */
	if (!followers && (link->takes_turns || shm_is_empty(ring, round.first + 1))) {
		if (likely(serve_short_send(link, &round)))
			return end_round(link, &round);
		if (PLV_FAST_PATHS && serve_small_write(link))
			return 1;
	} else if (body->flags == SHM_FIRST && followers == 1 && serve_pair(link)) {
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
	link->has_piggyback_ack = link->takes_turns = false;
	return link->out && !link->broken ? work + shm_collect_ready_notices(link) : work;
}
