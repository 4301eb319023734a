/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A link costs by the packet, so short requests that are ready together travel in one: a bundle.
 * Each keeps its own BTH and PSN, and the responder takes it as if it had come alone. Nothing else
 * in RC knows of bundles, and what is lost is sent again as standard packets.
 */
#include "soft/roce/common/segment.h"
#include "soft/roce/rc/rc.h"

/* In PSNs. */
#define SHORTEST_PAUSE 256u
#define LONGEST_PAUSE (1u << 20)

/* For the requests of a bundle: it is no longer than a full packet of the QP. */
static uint32_t
room_of(const struct roce_qp *qp)
{
	const uint32_t link =
		RTE_MIN(roce_link_room(qp) - qp->trailer, (uint32_t)qp->peer.max_packet);
	const uint32_t limit = RTE_MIN(link, (uint32_t)qp->pmtu.limit);

	return RTE_MIN(qp->mtu + ROCE_BTH + ROCE_ICRC, RTE_MAX(limit, (uint32_t)ROCE_MIN_LIMIT)) -
	       ROCE_BTH - ROCE_ICRC;
}

struct bundled {
	struct soft_wqe *wqe;
	const void *data;
	uint16_t size;
	uint8_t opcode;
};

/* Returns where the next goes. */
static inline uint8_t *
put_bundled(uint8_t *at, struct bundled request, uint32_t psn)
{
	const uint32_t length = request.wqe->length;
	struct roce_bth *bth = (struct roce_bth *)at;

	/* All of the last word but the pad is then overwritten. */
	memset(at + request.size - 4, 0, 4);
	bth->opcode = request.opcode;
	bth->flags = (-length & 3) << ROCE_BTH_PAD_SHIFT;
	bth->pkey = htobe16(request.size);
	bth->qpn = 0;
	bth->psn = htobe32(psn);
	soft_copy(put_request(request.wqe, request.opcode, bth), request.data, length);
	return at + request.size;
}

uint32_t
roce_send_bundle(struct roce_qp *qp, uint32_t most)
{
	struct roce_bundling *bundling = &qp->req.bundling;
	const struct soft_sq_ring ring = qp->soft.sq.ring;
	const uint32_t first = qp->soft.sq.next, psn = qp->req.next, room = room_of(qp);
	struct bundled requests[ROCE_QUANTUM];
	uint32_t count = 0, bytes = 0, payload = 0;
	struct roce_packet packet;

	if (unlikely(psn - bundling->paused_at < bundling->pause))
		return 0;
	for (; count < most; count++) {
		struct soft_wqe *wqe = soft_sq_at(ring, first + count);
		const void *data = short_data(qp, wqe);

		if (!data)
			break;

		const uint8_t opcode = data_opcode(wqe, true, true);
		const uint32_t size = roce_packet_size(opcode, wqe->length) - ROCE_ICRC;

		if (bytes + size > room)
			break;
		requests[count] = (struct bundled){ wqe, data, size, opcode };
		bytes += size;
		payload += wqe->length;
	}
	if (count < 2 ||
	    !roce_begin_sized(qp, &packet, ROCE_BUNDLE, (psn & PLV_PSN_MASK) | ROCE_BTH_ACK_REQ,
			      ROCE_BTH, bytes))
		return 0;

	uint8_t *at = roce_next_header(packet.bth);

	for (uint32_t i = 0; i < count; i++) {
		const uint32_t ack_req = i + 1 == count ? ROCE_BTH_ACK_REQ : 0;

		at = put_bundled(at, requests[i], ((psn + i) & PLV_PSN_MASK) | ack_req);
		number_short(requests[i].wqe, psn + i);
	}
	roce_commit(qp, &packet, payload);
	roce_count(qp, ROCE_BUNDLES_SENT);
	bundling->has_sent = true;
	return count;
}

/*
 * The path may take short packets and no bundle. The requests pass when they are sent again, so
 * that never stalls the QP, and no search for the MTU begins. Instead bundles pause, and for twice
 * as long each time that they are lost again sooner than the last pause took.
 */
void
roce_pause_bundles(struct roce_qp *qp)
{
	struct roce_bundling *bundling = &qp->req.bundling;
	const bool is_soon =
		qp->req.next - bundling->paused_at < 2 * bundling->pause + qp->req.cwnd;

	bundling->pause = is_soon && bundling->pause ? RTE_MIN(2 * bundling->pause, LONGEST_PAUSE)
						     : SHORTEST_PAUSE;
	bundling->paused_at = qp->req.next;
	bundling->has_sent = false;
}

/* Describe the request at `at`, which has `left` bytes to lie in. False if it is malformed. */
static inline bool
parse_bundled(const uint8_t *at, uint32_t left, struct roce_frame *frame)
{
	const uint8_t whole = ROCE_FIRST | ROCE_LAST;
	const struct roce_bth *bth = (const struct roce_bth *)at;

	if (left < ROCE_BTH)
		return false;

	const struct roce_format format = roce_formats[bth->opcode];
	const uint32_t size = be16toh(bth->pkey);

	/* What follows it, at worst the bundle's ICRC, stands in for its own. */
	return (bth->opcode & ROCE_SERVICE_MASK) == ROCE_RC && (format.traits & whole) == whole &&
	       size <= left && !(size % 4) &&
	       roce_frame_parse(bth, size + ROCE_ICRC, format, frame);
}

void
roce_on_bundle(struct roce_qp *qp, const struct roce_frame *bundle)
{
	const uint8_t *at = bundle->payload, *const end = at + bundle->length;
	struct roce_frame frame;
	uint32_t payload = 0;

	for (; at != end && soft_qp_can_receive(&qp->soft); at += frame.size - ROCE_ICRC) {
		if (unlikely(!parse_bundled(at, end - at, &frame))) {
			roce_qp_drop(qp, ROCE_MALFORMED);
			break;
		}
		payload += frame.length;
		roce_on_request(qp, &frame);
	}
	soft_count(soft_poller_of(&qp->soft), SOFT_RX_BYTES, payload);
}
