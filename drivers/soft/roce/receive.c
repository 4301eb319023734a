/* SPDX-License-Identifier: BSD-3-Clause */
/* What every packet must pass before its QP sees it, and the delivery of datagrams. */
#include <rte_ip.h>

#include "soft/roce/tid/hooks.h"
#include "soft/roce/transport.h"
#include "verbs/gid.h"

/* The entry that is the packet's P_Key, or else the first that admits it, or -1. */
static int
find_pkey(const struct plv_port_info *port, uint16_t pkey)
{
	int found = -1;

	for (int i = (int)port->pkey_count - 1; i >= 0; i--)
		if (roce_pkeys_match(port->pkeys[i], pkey) &&
		    (found < 0 || port->pkeys[found] != pkey || port->pkeys[i] == pkey))
			found = i;
	return found;
}

static void
fill_grh(uint8_t grh[PLV_GRH_SIZE], const uint8_t *ip)
{
	struct rte_ipv4_hdr v4;

	if (!roce_is_ipv4(ip)) {
		memcpy(grh, ip, PLV_GRH_SIZE);
		return;
	}
	/* Readers tell IPv4 by its checksum, which a link need not supply. */
	memcpy(&v4, ip, sizeof(v4));
	v4.hdr_checksum = 0;
	v4.hdr_checksum = rte_ipv4_cksum(&v4);
	memset(grh, 0, PLV_GRH_SIZE - sizeof(v4));
	memcpy(grh + PLV_GRH_SIZE - sizeof(v4), &v4, sizeof(v4));
}

static __rte_noinline void
accept_datagram(struct roce_qp *qp, const struct roce_packet *packet,
		const struct roce_frame *frame)
{
	const struct plv_port_info *port = &qp->soft.dev->base.port;
	const uint8_t *deth = frame->bth + ROCE_BTH;
	uint16_t pkey = roce_get16(frame->bth + 2);
	bool with_imm = frame->format.traits & ROCE_HAS_IMM;
	uint8_t grh[PLV_GRH_SIZE];
	int index = qp->soft.base.init.type == PLV_QPT_GSI ? find_pkey(port, pkey)
		    : roce_pkeys_match(qp->pkey, pkey)	   ? 0
							   : -1;

	if (unlikely(index < 0)) {
		roce_drop(soft_poller_of(&qp->soft), ROCE_PKEY_VIOLATIONS);
		return;
	}
	fill_grh(grh, packet->ip);

	struct soft_datagram datagram = {
		.grh = grh,
		.data = frame->payload,
		.length = frame->length,
		.qkey = roce_get32(deth),
		.src_qp = roce_get32(deth + 4) & ROCE_QPN_MASK,
		.imm = with_imm ? roce_get32(deth + ROCE_DETH) : 0,
		.flags = (with_imm ? PLV_WC_WITH_IMM : 0) |
			 (frame->bth[1] & ROCE_BTH_SOLICITED ? PLV_WC_SOLICITED : 0),
		.pkey_index = index,
		.sl = packet->sl,
	};

	soft_deliver(&qp->soft, &datagram);
}

/* A packet that is not of the QP's service, or whose operation is unknown. */
static __attribute__((cold)) void
accept_other(struct roce_qp *qp, const struct roce_packet *packet, struct roce_frame *frame)
{
	uint8_t opcode = packet->data[0];

	if (qp->service != ROCE_RC ||
	    (opcode != ROCE_CNP && (opcode & ROCE_SERVICE_MASK) != ROCE_RC))
		roce_drop(soft_poller_of(&qp->soft), ROCE_MALFORMED);
	else if (!roce_is_from_peer(qp, packet))
		return;
	else if (opcode == ROCE_CNP)
		roce_on_cnp(qp);
	else
		roce_on_request(qp, frame);
}

/* False for a standard packet, which is then handled as on any QP. */
static __rte_noinline bool
accept_for_tid(struct roce_qp *qp, const struct roce_packet *packet, const struct roce_frame *frame)
{
	if (!roce_is_from_peer(qp, packet))
		return true;
	if (packet->data[0] < ROCE_TID_WRITE_REQUEST) {
		if (roce_get32(packet->data + 8) & ROCE_BTH_TID && soft_qp_can_receive(&qp->soft))
			tid_on_advert(qp);
		return false;
	}
	roce_count(qp, SOFT_RX_PACKETS);
	tid_on_packet(qp, frame, roce_met_congestion(packet->ip));
	return true;
}

/* Returns the QP if the packet was a request on a plain RC QP, and passed every check. */
static struct roce_qp *
accept_packet(struct roce_poller *poller, struct roce_packet *packet, struct roce_frame *frame)
{
	struct soft_poller *soft = &poller->soft;

	if (unlikely(!roce_icrc_check(packet))) {
		roce_drop(soft, ROCE_ICRC_ERRORS);
		return NULL;
	}
	if ((packet->data[0] & ROCE_SERVICE_MASK) == ROCE_DC) {
		roce_dc_accept(poller, packet);
		return NULL;
	}
	if (unlikely(!roce_frame_parse(packet->data, packet->length, frame))) {
		roce_drop(soft, ROCE_MALFORMED);
		return NULL;
	}

	uint32_t qpn = roce_get32(packet->data + 4) & ROCE_QPN_MASK;
	struct roce_qp *qp = (struct roce_qp *)soft_qp_find(soft, qpn);

	if (unlikely(qp && qp->tid) && accept_for_tid(qp, packet, frame))
		return NULL;
	if (unlikely(!qp || !soft_qp_can_receive(&qp->soft) || qp->trailer)) {
		if (!qp || !qp->resp.last_word || !frame->ack_req)
			roce_drop(soft, ROCE_UNKNOWN_QP);
		else if (roce_is_from_peer(qp, packet))
			roce_on_request_after_failure(qp);
		return NULL;
	}
	soft_count(soft, SOFT_RX_PACKETS, 1);
	if (unlikely((packet->data[0] & ROCE_SERVICE_MASK) != qp->service || !frame->format.size)) {
		accept_other(qp, packet, frame);
		return NULL;
	}
	soft_count(soft, SOFT_RX_BYTES, frame->length);
	if (qp->service == ROCE_UD) {
		accept_datagram(qp, packet, frame);
		return NULL;
	}
	if (!roce_is_from_peer(qp, packet))
		return NULL;
	if (unlikely(roce_met_congestion(packet->ip)))
		roce_on_congestion(qp);
	if (frame->format.traits & ROCE_IS_RESPONSE) {
		roce_on_response(qp, frame);
	} else if (likely(qp->service == ROCE_RC)) {
		roce_on_request(qp, frame);
		return qp->tid ? NULL : qp;
	} else {
		roce_on_uc_request(qp, frame);
	}
	return NULL;
}

void
roce_accept(struct roce_poller *poller, struct roce_packet *packet)
{
	struct roce_frame frame;

	if (unlikely(packet->returned))
		roce_accept_returned(poller, packet);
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

	int owner = soft_qp_owner(poller->soft.dev, roce_get32(packet->data + 4));

	if (likely(owner == (int)poller->soft.base.index || owner < 0))
		return accept_packet(poller, packet, frame);
	packet->returned = false;
	roce_forward(poller, owner, packet);
	return NULL;
}

/*
 * A packet that has the length, opcode, flags, P_Key and QP of the request in `frame`
 * would pass the same checks of those. False means only that route() must decide.
 */
static inline bool
accept_alike(struct roce_qp *qp, struct roce_packet *packet, struct roce_frame *frame)
{
	if (packet->length != frame->size || memcmp(packet->data, frame->bth, 8) != 0 ||
	    !roce_comes_from(packet->ip, &qp->path.av.dgid) || roce_met_congestion(packet->ip) ||
	    !soft_qp_can_receive(&qp->soft) || !roce_icrc_check(packet))
		return false;
	roce_frame_move(frame, packet->data);
	roce_count(qp, SOFT_RX_PACKETS);
	soft_count(soft_poller_of(&qp->soft), SOFT_RX_BYTES, frame->length);
	roce_on_request(qp, frame);
	return true;
}

/* For PLV_QP_F_ACK_FIRST, an ACK that came with a request goes ahead of it. */
static void
swap_pairs(struct roce_poller *poller, struct roce_packet *packets, int count)
{
	for (int i = 1; i < count; i++) {
		const struct roce_packet request = packets[i - 1], ack = packets[i];

		if (ack.length < ROCE_BTH || ack.data[0] != ROCE_ACK || request.length < ROCE_BTH ||
		    request.data[0] >= ROCE_READ_FIRST)
			continue;

		const struct soft_qp *qp =
			soft_qp_find(&poller->soft, roce_get32(ack.data + 4) & ROCE_QPN_MASK);

		if (qp && qp->base.init.flags & PLV_QP_F_ACK_FIRST) {
			packets[i - 1] = ack;
			packets[i++] = request;
		}
	}
}

static __rte_noinline void
route_burst(struct roce_poller *poller, struct roce_packet *packets, int count)
{
	struct roce_qp *qp = NULL;
	struct roce_frame frame;

	if (poller->queue->link->keeps_pairs)
		swap_pairs(poller, packets, count);
	for (struct roce_packet *packet = packets; packet < packets + count; packet++)
		if (!PLV_FAST_PATHS || !qp || !accept_alike(qp, packet, &frame))
			qp = route(poller, packet, &frame);
}

int
roce_receive(struct soft_poller *soft)
{
	struct roce_poller *poller = (struct roce_poller *)soft;
	struct roce_queue *queue = poller->queue;
	struct roce_packet packets[ROCE_BURST];

	if (!LIST_EMPTY(&poller->owing)) {
		roce_send_acks(poller);
		queue->ops->flush(queue);
	}

	int count = (int)queue->ops->receive(queue, packets);

	poller->dc.now = 0;
	if (count)
		route_burst(poller, packets, count);
	if (unlikely(poller->forwarded_to))
		roce_forward_finish(poller);
	if (plv_load(&((struct roce_device *)soft->dev)->inbox_count) > 1)
		count += roce_inbox_receive(poller);
	poller->holding_acks = queue->link->delays_acks;
	return count;
}
