/* SPDX-License-Identifier: BSD-3-Clause */
/* How DC plugs into RC: the trailer of each packet, and a QP's life. */
#include <sys/random.h>

#include "soft/roce/dc/dc.h"

static bool
applies_to(const struct plv_qp_init *init)
{
	return init->type == PLV_QPT_DCI || init->type == PLV_QPT_DCT;
}

static int
init_poller(struct roce_extension_poller *state, struct roce_poller *poller)
{
	struct dc_poller *dc = (struct dc_poller *)state;

	if (getrandom(&dc->incarnation, sizeof(dc->incarnation), 0) < 0)
		return plv_fail_errno("cannot get random bytes");
	dc->clock_offset = plv_clock_ns(CLOCK_REALTIME) - soft_now(&poller->soft);
	return 0;
}

static int
prepare_qp(struct roce_qp *qp)
{
	return qp->soft.base.init.type == PLV_QPT_DCT ? dct_prepare(qp) : 0;
}

/* The path MTU is lowered if the trailer would not fit the link. */
static void
change_qp(struct roce_qp *qp, uint64_t mask)
{
	const uint32_t overhead = ROCE_BTH + ROCE_RETH + ROCE_IMM + ROCE_DC_TRAILER + ROCE_ICRC;

	qp->trailer = ROCE_DC_TRAILER;
	while (mask & PLV_QP_PATH_MTU && qp->mtu > 256 && qp->mtu + overhead > roce_link_room(qp))
		roce_mtu_set(qp, qp->mtu / 2);
}

static struct dc_trailer *
trailer_of(const struct roce_packet *packet)
{
	return (struct dc_trailer *)(packet->data + packet->length - ROCE_ICRC) - 1;
}

/* Make a finished RC packet a DC one. */
static bool
seal(struct roce_qp *qp, const struct roce_packet *packet)
{
	struct dc_trailer *trailer = trailer_of(packet);
	const struct soft_qp *dct = qp->soft.dct;
	const struct dc_qp *dc = dc_of(qp);
	uint32_t flags = qp->mtu_shift | (dct ? ROCE_DC_BUNDLES | ROCE_DC_SHARES : 0);
	uint8_t opcode = packet->bth->opcode;
	uint32_t version = ROCE_DC_VERSION;
	uint64_t key = qp->soft.dc_key;

	if (dct && dct->session_count == SOFT_MAX_DC_SESSIONS)
		flags |= ROCE_DC_FULL;
	if (unlikely(qp->resp.never_ready))
		flags |= ROCE_DC_EVICTED;
	if (qp->soft.base.init.type == PLV_QPT_DCI) {
		flags |= ROCE_DC_EVICTABLE;
		if ((dci_is_idle(qp) || unlikely(!dc->open)) && dc_is_request(opcode))
			dci_begin_work(qp);
	}
	if (unlikely(dc->unroutable)) {
		roce_count(qp, ROCE_UNREACHABLE);
		return false;
	}

	uint32_t first_psn = dc->id.first_psn;

	if (dc->is_shared) {
		version = ROCE_DC_SHARED_VERSION;
		key = dci_address_shared(qp, packet->bth);
		/* A poller that has replaced the connection's first is to start here. */
		first_psn = qp->req.unacked;
	}
	packet->bth->opcode = opcode == ROCE_CNP      ? ROCE_DC_CNP
			      : opcode == ROCE_BUNDLE ? ROCE_DC_BUNDLE
						      : ROCE_DC | opcode;
	trailer->version_qpn = htobe32(version << 24 | qp->soft.base.num);
	trailer->flags_psn = htobe32(flags << 24 | (first_psn & PLV_PSN_MASK));
	trailer->incarnation = htobe32(dc->id.incarnation);
	trailer->stamp = htobe64(dc->id.stamp);
	trailer->key = htobe64(key);
	return true;
}

/* Leave the RC packet that is inside. False if it is malformed. */
static inline bool
unseal(struct roce_packet *packet, struct dc_sender *sender, struct roce_frame *frame)
{
	if (packet->length < ROCE_BTH + ROCE_DC_TRAILER + ROCE_ICRC)
		return false;

	const struct dc_trailer *trailer = trailer_of(packet);
	const uint32_t version_qpn = be32toh(trailer->version_qpn);
	struct roce_bth *bth = packet->bth;
	struct roce_format format = { 0 };

	packet->length -= ROCE_DC_TRAILER;
	*sender = (struct dc_sender){
		.qpn = version_qpn & ROCE_QPN_MASK,
		.flags = be32toh(trailer->flags_psn) >> 24,
		.id.first_psn = be32toh(trailer->flags_psn) & PLV_PSN_MASK,
		.id.incarnation = be32toh(trailer->incarnation),
		.id.stamp = be64toh(trailer->stamp),
		.key = be64toh(trailer->key),
		.is_shared = version_qpn >> 24 == ROCE_DC_SHARED_VERSION,
	};
	if (likely(bth->opcode < ROCE_DC_REFUSE))
		format = roce_formats[bth->opcode &= ~ROCE_SERVICE_MASK];
	else if (bth->opcode == ROCE_DC_BUNDLE)
		format = roce_formats[bth->opcode = ROCE_BUNDLE];
	else if (bth->opcode == ROCE_DC_CNP)
		format = roce_formats[bth->opcode = ROCE_CNP];
	else if (bth->opcode == ROCE_DC_REFUSE)
		format.size = ROCE_BTH + sizeof(struct dc_refusal);
	else if (bth->opcode == ROCE_DC_DISCONNECT)
		format.size = ROCE_BTH;
	return (version_qpn >> 24 == ROCE_DC_VERSION || sender->is_shared) &&
	       sender->id.stamp < ROCE_DC_MAX_STAMP &&
	       (sender->flags & ROCE_DC_MTU_MASK) - 8u <= 4 && format.size &&
	       roce_frame_parse(bth, packet->length, format, frame);
}

static void
receive(struct roce_poller *poller, struct roce_packet *packet)
{
	struct soft_qp *qp = soft_qp_find(&poller->soft, roce_bth_qpn(packet->bth));
	struct dc_sender sender;
	struct roce_frame frame;

	if (unlikely(!unseal(packet, &sender, &frame))) {
		roce_drop(&poller->soft, ROCE_MALFORMED);
		return;
	}
	if (unlikely(!qp || !soft_qp_can_receive(qp) || !applies_to(&qp->base.init))) {
		roce_drop(&poller->soft, ROCE_UNKNOWN_QP);
		return;
	}
	soft_count(&poller->soft, SOFT_RX_PACKETS, 1);
	if (packet->bth->opcode != ROCE_BUNDLE)
		soft_count(&poller->soft, SOFT_RX_BYTES, frame.length);
	if (qp->base.init.type == PLV_QPT_DCT)
		dct_accept((struct roce_qp *)qp, packet, &frame, &sender);
	else
		dci_accept((struct roce_qp *)qp, packet, &frame, &sender);
}

static bool
admit_none(struct roce_qp *qp, const struct roce_packet *packet __rte_unused)
{
	roce_qp_drop(qp, ROCE_UNKNOWN_QP);
	return false;
}

const struct roce_extension dc_extension = {
	.capability = PLV_CAP_DC,
	.counter_names =
		(const char *const[]){ "dc_refusals", "dc_stale_packets", "dc_fallbacks", NULL },
	.poller_size = sizeof(struct dc_poller),
	.qp_size = sizeof(struct dc_qp),
	.applies_to = applies_to,
	.poller_init = init_poller,
	.qp_prepare = prepare_qp,
	.qp_changed = change_qp,
	.qp_release = dct_release,
	.receive = receive,
	.admit = admit_none,
	.poller_fini = dct_free_holder,
	.qp_stop = dct_stop,
	.retarget = dci_retarget,
	.seal = seal,
	.takes_turn = dci_takes_turn,
	.send_short = dci_send_shared,
	.on_kept_request = dct_on_kept_request,
	.peer_msn = dci_peer_msn,
	.on_not_ready = dct_on_not_ready,
	.on_ready = dct_on_ready,
	/* A full DCT that sends no ready ACKs forgets a session that is silent for its lease. */
	.max_rnr_pause = ROCE_DC_LEASE / 2,
};
