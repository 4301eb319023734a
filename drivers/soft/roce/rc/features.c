/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How two RC QPs of ours find that they may use more than the standard. The offer is a standard
 * packet, an empty WRITE so old that any responder takes it for a duplicate and only acknowledges
 * it. Ours read its RETH, and answer in kind.
 */
#include "soft/roce/rc/rc.h"

#define MAGIC 0x706c7621u /* "plv!", as the key */
#define VERSION 1
#define OFFER_AGE (1u << 20) /* in PSNs, before the oldest that is not acknowledged */
#define FIRST_GAP_NS PLV_MS
#define MAX_DOUBLINGS 16
/* After so long, the first packet was not merely lost: only a smaller one might pass. */
#define LONG_SILENCE_NS (250 * PLV_MS)

static void
announce(struct roce_qp *qp, uint8_t opcode, uint32_t psn)
{
	struct roce_packet packet;

	roce_flush(qp);
	if (!roce_begin_sized(qp, &packet, opcode, psn & PLV_PSN_MASK, ROCE_BTH + ROCE_RETH, 0))
		return;
	*(struct roce_announcement *)roce_next_header(packet.bth) = (struct roce_announcement){
		.version = VERSION,
		.max_packet = htobe16(RTE_MIN(roce_link_room(qp), (uint32_t)ROCE_MAX_PACKET)),
		.features = htobe32(ROCE_FEATURES),
		.magic = htobe32(MAGIC),
	};
	roce_commit(qp, &packet, 0);
}

void
roce_features_offer(struct roce_qp *qp)
{
	struct roce_peer *peer = &qp->peer;
	const uint64_t now = roce_now(qp);

	if (qp->extension || now < peer->next_offer)
		return;
	if (roce_duplicate_could_mislead(qp) &&
	    qp->req.waited <
		    RTE_MIN(LONG_SILENCE_NS, soft_ack_timeout_ns(qp->soft.base.attr.timeout)))
		return;
	peer->next_offer = now + (FIRST_GAP_NS << peer->offers);
	peer->offers += peer->offers < MAX_DOUBLINGS;
	announce(qp, ROCE_WRITE_ONLY, qp->req.unacked - OFFER_AGE);
}

/* As with any packet, a sender must know the PSNs to be believed. Later versions only add. */
static bool
learn(struct roce_qp *qp, const struct roce_frame *frame, uint32_t current_psn)
{
	const struct roce_announcement *said = roce_next_header(frame->bth);
	const uint32_t age = (current_psn - frame->psn - OFFER_AGE) & PLV_PSN_MASK;

	if (qp->extension || said->magic != htobe32(MAGIC) || said->length ||
	    said->version < VERSION || age > 2 * ROCE_MAX_CWND)
		return false;
	qp->peer.features = be32toh(said->features) & ROCE_FEATURES;
	qp->peer.max_packet = be16toh(said->max_packet);
	return true;
}

bool
roce_on_offer(struct roce_qp *qp, const struct roce_frame *frame)
{
	if (frame->bth->opcode != ROCE_WRITE_ONLY || !learn(qp, frame, qp->resp.expected))
		return false;
	announce(qp, ROCE_ANNOUNCE, frame->psn);
	return true;
}

void
roce_on_announcement(struct roce_qp *qp, const struct roce_frame *frame)
{
	if (qp->peer.offers && learn(qp, frame, qp->req.unacked))
		qp->peer.has_answered = true;
	else
		roce_qp_drop(qp, ROCE_MALFORMED);
}
