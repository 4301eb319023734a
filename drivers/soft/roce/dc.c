/* SPDX-License-Identifier: BSD-3-Clause */
/* DC's trailer, and the initiator. */
#include <sys/random.h>
#include <time.h>

#include "soft/roce/transport.h"
#include "verbs/gid.h"

int
roce_dc_poller_init(struct roce_poller *poller)
{
	struct roce_dc_poller *dc = &poller->dc;
	struct timespec wall;

	if (getrandom(&dc->incarnation, sizeof(dc->incarnation), 0) < 0)
		return plv_fail_errno("cannot get random bytes");
	clock_gettime(CLOCK_REALTIME, &wall);
	dc->clock_offset = wall.tv_sec * PLV_SECOND + wall.tv_nsec - soft_now(&poller->soft);
	return 0;
}

uint32_t
roce_dc_mtu(const struct roce_qp *qp, uint32_t path_mtu)
{
	uint32_t room = plv_load(&((struct roce_device *)qp->soft.dev)->max_packet);
	uint32_t overhead = ROCE_BTH + ROCE_RETH + ROCE_IMM + ROCE_DC_TRAILER + ROCE_ICRC;

	while (path_mtu > 256 && path_mtu + overhead > room)
		path_mtu /= 2;
	return path_mtu;
}

/* Stamps follow the time of day, so that those of different hosts are comparable. */
static void
open_connection(struct roce_qp *qp, uint64_t now)
{
	struct roce_dc_poller *poller = &roce_poller_of(qp)->dc;

	poller->last_stamp = RTE_MAX(now + poller->clock_offset, poller->last_stamp + 1);
	qp->dc.id = (struct roce_dc_id){ .stamp = poller->last_stamp,
					 .incarnation = poller->incarnation,
					 .first_psn = qp->req.unacked };
	qp->dc.open = true;
	qp->dc.busy_since = now;
}

static bool
is_idle(const struct roce_qp *qp)
{
	return qp->req.unacked == qp->req.next && !qp->req.midway;
}

/* A session that may have been forgotten would cost a round trip; a new one costs none. */
static void
begin_work(struct roce_qp *qp)
{
	uint64_t now = soft_now(soft_poller_of(&qp->soft));

	if (!qp->dc.open || now - qp->dc.busy_since > ROCE_DC_LEASE / 2)
		open_connection(qp, now);
	qp->dc.busy_since = now;
}

bool
roce_dc_seal(struct roce_qp *qp, const struct roce_packet *packet)
{
	uint8_t *trailer = packet->data + packet->length - ROCE_ICRC - ROCE_DC_TRAILER;
	const struct soft_qp *dct = qp->soft.dct;
	uint32_t flags = qp->mtu_shift;
	uint8_t opcode = packet->data[0];

	if (dct && dct->session_count == SOFT_MAX_DC_SESSIONS)
		flags |= ROCE_DC_CROWDED;
	if (unlikely(qp->soft.is_dismissed))
		flags |= ROCE_DC_DISMISSED;
	if (qp->soft.base.init.type == PLV_QPT_DCI) {
		flags |= ROCE_DC_CAN_LEAVE;
		if ((is_idle(qp) || unlikely(!qp->dc.open)) && opcode < ROCE_CNP)
			begin_work(qp);
	}
	if (unlikely(qp->dc.unroutable)) {
		roce_count(qp, ROCE_UNREACHABLE);
		return false;
	}
	packet->data[0] = opcode == ROCE_CNP ? ROCE_DC_CNP : ROCE_DC | opcode;
	roce_put32(trailer, ROCE_DC_VERSION << 24 | qp->soft.base.num);
	roce_put32(trailer + 4, flags << 24 | (qp->dc.id.first_psn & PLV_PSN_MASK));
	roce_put32(trailer + 8, qp->dc.id.incarnation);
	roce_put64(trailer + 12, qp->dc.id.stamp);
	roce_put64(trailer + 20, qp->soft.dc_key);
	return true;
}

/* Leave the RC packet that is inside. */
static inline bool
unseal(struct roce_packet *packet, struct roce_dc_trailer *trailer)
{
	if (packet->length < ROCE_BTH + ROCE_DC_TRAILER + ROCE_ICRC)
		return false;
	packet->length -= ROCE_DC_TRAILER;

	const uint8_t *at = packet->data + packet->length - ROCE_ICRC;

	*trailer = (struct roce_dc_trailer){
		.source_qpn = roce_get32(at) & ROCE_QPN_MASK,
		.flags = at[4],
		.id.first_psn = roce_get32(at + 4) & PLV_PSN_MASK,
		.id.incarnation = roce_get32(at + 8),
		.id.stamp = roce_get64(at + 12),
		.key = roce_get64(at + 20),
	};
	if (likely(packet->data[0] < ROCE_DC_REFUSE))
		packet->data[0] &= ~ROCE_SERVICE_MASK;
	else if (packet->data[0] == ROCE_DC_CNP)
		packet->data[0] = ROCE_CNP;
	return at[0] == ROCE_DC_VERSION && trailer->id.stamp < ROCE_DC_MAX_STAMP &&
	       (trailer->flags & ROCE_DC_MTU_MASK) - 8u <= 4;
}

void
roce_dc_retarget(struct soft_qp *soft)
{
	struct roce_qp *qp = (struct roce_qp *)soft;
	const struct plv_gid *own = &soft->dev->base.port.gids[0];
	struct plv_av av = soft->base.attr.av;

	qp->dc.open = false;
	qp->dc.unroutable = plv_gid_is_ipv4(&av.dgid) != plv_gid_is_ipv4(own);
	if (qp->dc.unroutable)
		av.dgid = *own;
	if (!plv_gid_equal(&av.dgid, &qp->path.av.dgid))
		roce_forget_path(qp);
	roce_path_set(qp, &av, soft->base.attr.dest_qpn);
}

/* If this is lost, the session's lease runs out instead. */
static void
disconnect(struct roce_qp *qp)
{
	struct roce_packet packet;

	qp->dc.open = false;
	if (roce_begin(qp, &packet, ROCE_DC_DISCONNECT, 0, 0))
		roce_commit(qp, &packet, 0);
}

static __attribute__((cold)) void
on_refusal(struct roce_qp *qp, const uint8_t *body)
{
	struct roce_dc_poller *poller = &roce_poller_of(qp)->dc;
	uint64_t floor = roce_get64(body + 4), age = roce_get64(body + 12);
	uint64_t now = soft_now(soft_poller_of(&qp->soft)), busy = now - qp->dc.busy_since;

	if (is_idle(qp)) {
		qp->dc.open = false;
	} else if (body[0] == ROCE_DC_WRONG_KEY) {
		soft_sq_fail(&qp->soft, PLV_WC_REM_ACCESS_ERR);
	} else if (body[0] != ROCE_DC_NO_SESSION || floor >= ROCE_DC_MAX_STAMP) {
		soft_sq_fail(&qp->soft, PLV_WC_BAD_RESP_ERR);
	} else if (busy + busy / 16 >= age) {
		/* The forgotten session may have executed our requests. Clocks' rates differ. */
		soft_sq_fail(&qp->soft, PLV_WC_RETRY_EXC_ERR);
	} else {
		if (floor >= now + poller->clock_offset)
			poller->clock_offset = floor + 1 - now;
		open_connection(qp, now);
		roce_start_over(qp);
	}
}

/* The RNR NAK says just what has been executed, so the rest may go under a new stamp. */
static __attribute__((cold)) void
on_dismissal(struct roce_qp *qp, const struct roce_frame *frame)
{
	if (!soft_qp_can_receive(&qp->soft) || !qp->req.paused ||
	    (frame->bth[ROCE_BTH] & ROCE_SYNDROME_KIND) != ROCE_SYNDROME_RNR ||
	    frame->psn != (qp->req.unacked & PLV_PSN_MASK))
		return;
	disconnect(qp);
	roce_await_no_invitation(qp);
}

static inline void
accept_answer(struct roce_qp *qp, const struct roce_packet *packet, const struct roce_frame *frame,
	      const struct roce_dc_trailer *trailer)
{
	if (unlikely(!qp->dc.open || trailer->id.stamp != qp->dc.id.stamp ||
		     trailer->id.incarnation != qp->dc.id.incarnation)) {
		roce_drop(soft_poller_of(&qp->soft), ROCE_DC_STALE);
		return;
	}
	if (!roce_is_from_peer(qp, packet))
		return;
	if (unlikely(roce_met_congestion(packet->ip)))
		roce_on_congestion(qp);
	if (likely(frame->format.traits & ROCE_IS_RESPONSE))
		roce_on_response(qp, frame);
	else if (packet->data[0] == ROCE_CNP)
		roce_on_cnp(qp);
	else if (packet->data[0] == ROCE_DC_REFUSE)
		on_refusal(qp, packet->data + ROCE_BTH);
	else
		roce_drop(soft_poller_of(&qp->soft), ROCE_MALFORMED);
	if (unlikely(trailer->flags & ROCE_DC_CROWDED) && is_idle(qp))
		disconnect(qp);
	else if (unlikely(trailer->flags & ROCE_DC_DISMISSED) && packet->data[0] == ROCE_ACK)
		on_dismissal(qp, frame);
}

void
roce_dc_accept(struct roce_poller *poller, struct roce_packet *packet)
{
	struct soft_qp *qp =
		soft_qp_find(&poller->soft, roce_get32(packet->data + 4) & ROCE_QPN_MASK);
	struct roce_dc_trailer trailer;
	struct roce_frame frame;

	if (unlikely(!unseal(packet, &trailer) ||
		     !roce_frame_parse(packet->data, packet->length, &frame) ||
		     !frame.format.size)) {
		roce_drop(&poller->soft, ROCE_MALFORMED);
		return;
	}
	if (unlikely(!qp || !soft_qp_can_receive(qp) || !((struct roce_qp *)qp)->trailer)) {
		roce_drop(&poller->soft, ROCE_UNKNOWN_QP);
		return;
	}
	soft_count(&poller->soft, SOFT_RX_PACKETS, 1);
	soft_count(&poller->soft, SOFT_RX_BYTES, frame.length);
	if (qp->base.init.type == PLV_QPT_DCT)
		roce_dct_accept((struct roce_qp *)qp, packet, &frame, &trailer);
	else
		accept_answer((struct roce_qp *)qp, packet, &frame, &trailer);
}
