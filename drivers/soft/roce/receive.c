/* SPDX-License-Identifier: BSD-3-Clause */
/* What every packet must pass before its QP sees it. */
#include "soft/roce/common/pieces.h"
#include "soft/roce/internal.h"
#include "soft/roce/wire/notice.h"

static void
accept_piece(struct roce_qp *qp, const struct roce_packet *packet, struct roce_frame *frame)
{
	if (roce_met_congestion(packet))
		roce_on_congestion(qp);
	if (!roce_assemble(qp, frame))
		return;
	soft_count(soft_poller_of(&qp->soft), SOFT_RX_BYTES, frame->length);
	if (frame->format.traits & ROCE_IS_RESPONSE)
		roce_on_response(qp, frame);
	else
		roce_on_request(qp, frame);
}

static void
accept_bundle(struct roce_qp *qp, const struct roce_packet *packet, const struct roce_frame *frame)
{
	if (roce_met_congestion(packet))
		roce_on_congestion(qp);
	if (qp->extension)
		roce_qp_drop(qp, ROCE_MALFORMED);
	else
		roce_on_bundle(qp, frame);
}

/* A packet that is not of the QP's service, or whose operation is unknown. */
static __rte_noinline void
accept_other(struct roce_qp *qp, const struct roce_packet *packet, struct roce_frame *frame)
{
	const uint8_t opcode = packet->bth->opcode, service = opcode & ROCE_SERVICE_MASK;

	if (qp->service != ROCE_RC ||
	    (opcode != ROCE_CNP && service != ROCE_RC && service < ROCE_VENDOR))
		roce_qp_drop(qp, ROCE_MALFORMED);
	else if (!roce_is_from_peer(qp, packet))
		return;
	else if (opcode == ROCE_CNP)
		roce_on_cnp(qp);
	else if (opcode == ROCE_BUNDLE)
		accept_bundle(qp, packet, frame);
	else if (opcode == ROCE_PIECE)
		accept_piece(qp, packet, frame);
	else if (opcode == ROCE_MTU_PROBE || opcode == ROCE_MTU_ECHO)
		roce_on_mtu_probe(qp, packet);
	else if (opcode == ROCE_SACK)
		roce_on_selective_ack(qp, frame);
	else if (opcode == ROCE_ANNOUNCE)
		roce_on_announcement(qp, frame);
	else
		roce_on_request(qp, frame);
}

/* Returns the QP if the packet was a request or a READ_MIDDLE on a plain RC QP, and passed every
 * check. */
static struct roce_qp *
accept_packet(struct roce_poller *poller, struct roce_packet *packet, struct roce_frame *frame)
{
	struct soft_poller *soft = &poller->soft;

	if (unlikely(!roce_icrc_check(packet))) {
		roce_drop(soft, ROCE_ICRC_ERRORS);
		roce_on_icrc_error(poller, packet);
		return NULL;
	}
	if (packet->bth->opcode >= ROCE_VENDOR && !roce_formats[packet->bth->opcode].size) {
		const struct roce_extension *extension =
			roce_extensions[ROCE_EXTENSION_SLOT(packet->bth->opcode)];

		if (unlikely(packet->bth->opcode == ROCE_NOTICE))
			roce_on_notice(poller, packet);
		else if (unlikely(packet->bth->opcode == ROCE_CREDIT))
			roce_on_credit(poller, packet);
		else if (extension)
			extension->receive(poller, packet);
		else
			roce_drop(soft, ROCE_MALFORMED);
		return NULL;
	}
	if (unlikely(!roce_frame_parse(packet->bth, packet->length,
				       roce_formats[packet->bth->opcode], frame))) {
		roce_drop(soft, ROCE_MALFORMED);
		return NULL;
	}

	struct roce_qp *qp = (struct roce_qp *)soft_qp_find(soft, roce_bth_qpn(packet->bth));

	if (unlikely(qp && qp->extension) && !qp->extension->admit(qp, packet))
		return NULL;
	if (unlikely(!qp || !soft_qp_can_receive(&qp->soft))) {
		if (!qp || !qp->resp.fatal_syndrome || !frame->ack_req)
			roce_drop(soft, ROCE_UNKNOWN_QP);
		else if (roce_is_from_peer(qp, packet))
			roce_on_request_after_failure(qp);
		return NULL;
	}
	soft_count(soft, SOFT_RX_PACKETS, 1);
	if (unlikely((packet->bth->opcode & ROCE_SERVICE_MASK) != qp->service ||
		     !frame->format.size)) {
		accept_other(qp, packet, frame);
		return NULL;
	}
	soft_count(soft, SOFT_RX_BYTES, frame->length);
	if (qp->service == ROCE_UD) {
		roce_on_datagram(qp, packet, frame);
		return NULL;
	}
	if (!roce_is_from_peer(qp, packet))
		return NULL;
	if (unlikely(roce_met_congestion(packet)))
		roce_on_congestion(qp);
	if (frame->format.traits & ROCE_IS_RESPONSE) {
		roce_on_response(qp, frame);
		return packet->bth->opcode == ROCE_READ_MIDDLE && !qp->extension ? qp : NULL;
	}
	if (likely(qp->service == ROCE_RC)) {
		roce_on_request(qp, frame);
		return qp->extension ? NULL : qp;
	}
	if (unlikely(roce_asks_for_credit(frame)))
		roce_credit_grant(qp, packet, frame, qp->path.dest_qpn);
	roce_on_uc_request(qp, frame);
	return NULL;
}

static void
accept_forwarded(struct roce_poller *poller, struct roce_packet *packet)
{
	struct roce_frame frame;

	if (unlikely(packet->returned))
		roce_accept_returned(poller, packet);
	else if (unlikely(roce_is_multicast(packet)))
		roce_accept_multicast(poller, packet);
	else
		accept_packet(poller, packet, &frame);
}

static inline struct roce_qp *
route(struct roce_poller *poller, struct roce_packet *packet, struct roce_frame *frame)
{
	if (unlikely(packet->length < ROCE_BTH + ROCE_ICRC || packet->length > ROCE_MAX_PACKET ||
		     packet->length % 4)) {
		/* An empty one is how udp makes its kernel look for us. */
		if (packet->length)
			roce_drop(&poller->soft, ROCE_MALFORMED);
		return NULL;
	}
	if (unlikely(roce_is_multicast(packet))) {
		roce_route_multicast(poller, packet);
		return NULL;
	}

	int owner = soft_qp_owner(poller->soft.dev, roce_bth_qpn(packet->bth));

	if (likely(owner == (int)poller->soft.base.index || owner < 0))
		return accept_packet(poller, packet, frame);
	packet->returned = ROCE_NOT_RETURNED;
	roce_forward(poller, owner, packet);
	return NULL;
}

/*
 * A packet that has the length, opcode, flags, P_Key and QP of the one in `frame` would pass the
 * same checks of those. If so, `frame` moves on to it. False means only that route() must decide.
 */
static __rte_always_inline bool
accept_alike(struct roce_qp *qp, struct roce_packet *packet, struct roce_frame *frame)
{
	if (packet->length != frame->size ||
	    memcmp(packet->bth, frame->bth, offsetof(struct roce_bth, psn)) != 0 ||
	    !roce_comes_from(packet, &qp->path.av.dgid) || roce_met_congestion(packet) ||
	    !soft_qp_can_receive(&qp->soft) || !roce_icrc_check(packet))
		return false;
	roce_frame_move(frame, packet->bth);
	roce_count(qp, SOFT_RX_PACKETS);
	soft_count(soft_poller_of(&qp->soft), SOFT_RX_BYTES, frame->length);
	return true;
}

/* A run of READ data moves the window and the timer once. Returns the packet after it. */
static __rte_noinline struct roce_packet *
accept_middles(struct roce_qp *qp, struct roce_packet *packet, const struct roce_packet *end,
	       struct roce_frame *frame)
{
	uint32_t placed = 0;

	for (; packet < end && accept_alike(qp, packet, frame); packet++) {
		if (likely(roce_place_middle(qp, frame))) {
			placed++;
			continue;
		}
		if (placed)
			roce_end_middles(qp, placed);
		placed = 0;
		roce_on_response(qp, frame);
	}
	if (placed)
		roce_end_middles(qp, placed);
	return packet;
}

static __rte_noinline void
route_burst(struct roce_poller *poller, struct roce_packet *packet, int count)
{
	const struct roce_packet *end = packet + count;
	struct roce_frame frame;

	while (packet < end) {
		struct roce_qp *qp = route(poller, packet++, &frame);

		if (!PLV_FAST_PATHS || !qp)
			continue;
		if (unlikely(frame.format.traits & ROCE_IS_RESPONSE))
			packet = accept_middles(qp, packet, end, &frame);
		else
			for (; packet < end && accept_alike(qp, packet, &frame); packet++)
				roce_on_request(qp, &frame);
	}
}

int
roce_receive(struct soft_poller *soft)
{
	struct roce_poller *poller = (struct roce_poller *)soft;
	struct roce_queue *queue = poller->queue;
	struct roce_packet packets[ROCE_BURST];

	poller->run.may_hold = false;
	if (poller->run.posts)
		roce_end_run(poller);
	if (!LIST_EMPTY(&poller->pending_acks)) {
		roce_send_acks(poller);
		queue->ops->flush(queue);
	}

	int count = (int)queue->ops->receive(queue, packets);

	poller->arrival = 0;
	if (count)
		route_burst(poller, packets, count);
	if (unlikely(poller->forwarded_to))
		roce_forward_finish(poller);
	if (plv_load(&((struct roce_device *)soft->dev)->inbox_count) > 1)
		count += roce_inbox_receive(poller, accept_forwarded);
	poller->delaying_acks = queue->link->delays_acks;
	return count;
}
