/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A link costs by the packet, so short requests that are ready together travel in one: a bundle.
 * Each keeps its own BTH and PSN, and the responder takes it as if it had come alone. Nothing else
 * in RC knows of bundles, and what is lost is sent again as standard packets.
 */
#include "soft/roce/rc/bundle.h"

/* In PSNs. */
#define SHORTEST_PAUSE 256u
#define LONGEST_PAUSE (1u << 20)

uint32_t
roce_send_bundle(struct roce_qp *qp, uint32_t most)
{
	struct roce_bundling *bundling = &qp->req.bundling;
	const struct soft_sq_ring ring = qp->soft.sq.ring;
	const uint32_t first = qp->soft.sq.next, psn = qp->req.next, room = roce_bundle_room(qp);
	struct roce_bundled requests[ROCE_QUANTUM];
	uint32_t count = 0, bytes = 0, payload = 0;
	struct roce_packet packet;

	if (unlikely(roce_bundles_are_paused(qp)))
		return 0;
	for (; count < most; count++) {
		struct soft_wqe *wqe = soft_sq_at(ring, first + count);
		const void *data = short_data(qp, wqe);

		if (!data)
			break;

		const struct roce_bundled request = roce_bundled_of(wqe, data);

		if (bytes + request.size > room)
			break;
		requests[count] = request;
		bytes += request.size;
		payload += wqe->length;
	}
	if (count < 2 ||
	    !roce_begin_sized(qp, &packet, ROCE_BUNDLE, (psn & PLV_PSN_MASK) | ROCE_BTH_ACK_REQ,
			      ROCE_BTH, bytes))
		return 0;

	uint8_t *at = roce_next_header(packet.bth);

	for (uint32_t i = 0; i < count; i++) {
		const uint32_t ack_req = i + 1 == count ? ROCE_BTH_ACK_REQ : 0;

		at = roce_bundle_put(at, requests[i], 0, ((psn + i) & PLV_PSN_MASK) | ack_req);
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

void
roce_on_bundle(struct roce_qp *qp, const struct roce_frame *bundle)
{
	const uint8_t *at = bundle->payload, *const end = at + bundle->length;
	struct roce_frame frame;
	uint32_t payload = 0;

	for (; at != end && soft_qp_can_receive(&qp->soft); at += frame.size - ROCE_ICRC) {
		if (unlikely(!roce_bundle_parse(at, end - at, &frame))) {
			roce_qp_drop(qp, ROCE_MALFORMED);
			break;
		}
		payload += frame.length;
		roce_on_request(qp, &frame);
	}
	soft_count(soft_poller_of(&qp->soft), SOFT_RX_BYTES, payload);
}
