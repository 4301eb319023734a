/* SPDX-License-Identifier: BSD-3-Clause */
/* A DCI: its connections, and what it makes of answers. */
#include "soft/roce/dc/dc.h"

/* Stamps follow the time of day, so that those of different hosts are comparable. */
static void
open_connection(struct roce_qp *qp, uint64_t now)
{
	struct dc_poller *poller = dc_poller_of(qp);

	poller->last_stamp = RTE_MAX(now + poller->clock_offset, poller->last_stamp + 1);
	dc_of(qp)->id = (struct dc_id){ .stamp = poller->last_stamp,
					.incarnation = poller->incarnation,
					.first_psn = qp->req.unacked };
	dc_of(qp)->open = true;
	dc_of(qp)->busy_since = now;
}

/* A session that may have been forgotten would cost a round trip; a new one costs none. */
void
dci_begin_work(struct roce_qp *qp)
{
	uint64_t now = roce_now(qp);

	if (!dc_of(qp)->open || now - dc_of(qp)->busy_since > ROCE_DC_LEASE / 2)
		open_connection(qp, now);
	dc_of(qp)->busy_since = now;
}

void
dci_retarget(struct soft_qp *soft)
{
	struct roce_qp *qp = (struct roce_qp *)soft;
	const struct plv_gid *own = &soft->dev->base.port.gids[0];
	struct plv_av av = soft->base.attr.av;

	dc_of(qp)->open = false;
	dc_of(qp)->unroutable = plv_gid_is_ipv4(&av.dgid) != plv_gid_is_ipv4(own);
	if (dc_of(qp)->unroutable)
		av.dgid = *own;
	if (!plv_gid_equal(&av.dgid, &qp->path.av.dgid)) {
		roce_forget_path(qp);
		qp->peer.features = 0;
	}
	dc_of(qp)->peer_shares &= plv_gid_equal(&soft->base.attr.av.dgid, &qp->path.av.dgid) &&
				  dc_have_one_poller(soft->base.attr.dest_qpn, qp->path.dest_qpn);
	roce_path_set(qp, &av, soft->base.attr.dest_qpn);
	roce_host_set(qp, &av.dgid);
}

/*
 * A DCI's peer replies to a DCT beside it. That counts only once the DCI has stayed
 * with one target, as an omitted ACK would delay turning to the next.
 */
uint32_t
dci_peer_msn(const struct roce_qp *qp)
{
	return dc_of(qp)->open && qp->req.next - dc_of(qp)->id.first_psn >= ROCE_QUANTUM
		       ? dc_poller_of(qp)->requests
		       : qp->req.peer_msn;
}

/* If this is lost, the session's lease runs out instead. */
static void
disconnect(struct roce_qp *qp)
{
	struct roce_packet packet;

	dc_of(qp)->open = false;
	if (roce_begin_sized(qp, &packet, ROCE_DC_DISCONNECT, 0, ROCE_BTH, 0))
		roce_commit(qp, &packet, 0);
}

static __attribute__((cold)) void
on_refusal(struct roce_qp *qp, const struct roce_frame *frame)
{
	const struct dc_refusal *refusal = roce_next_header(frame->bth);
	struct dc_poller *poller = dc_poller_of(qp);
	uint64_t floor = be64toh(refusal->floor), age = be64toh(refusal->age);
	uint64_t now = roce_now(qp), busy = now - dc_of(qp)->busy_since;

	if (dci_is_idle(qp)) {
		dc_of(qp)->open = false;
	} else if (refusal->reason == ROCE_DC_WRONG_KEY) {
		/* On a shared connection, the requests before that one have other keys. */
		if (!dc_of(qp)->is_shared || frame->psn == (qp->req.unacked & PLV_PSN_MASK))
			soft_sq_fail_because(&qp->soft, PLV_WC_REM_ACCESS_ERR, SOFT_WHY_DC_KEY);
	} else if (refusal->reason != ROCE_DC_NO_SESSION || floor >= ROCE_DC_MAX_STAMP) {
		soft_sq_fail(&qp->soft, PLV_WC_BAD_RESP_ERR);
	} else if (busy + busy / 16 >= age) {
		/* The forgotten session may have executed our requests. Clocks' rates differ. */
		soft_sq_fail_because(&qp->soft, PLV_WC_RETRY_EXC_ERR,
				     "the DCT has given its session to another initiator, and may "
				     "have executed it; repeat it if that is safe");
	} else if (dc_of(qp)->is_shared) {
		dci_fall_back(qp, qp->req.unacked);
	} else {
		if (floor >= now + poller->clock_offset)
			poller->clock_offset = floor + 1 - now;
		open_connection(qp, now);
		roce_start_over(qp);
	}
}

/* Its RNR NAK says just what has been executed, so the rest may go under a new stamp. */
static inline bool
is_eviction(const struct roce_frame *frame, const struct dc_sender *sender)
{
	const struct roce_aeth *aeth = roce_next_header(frame->bth);

	return unlikely(sender->flags & ROCE_DC_EVICTED) && frame->bth->opcode == ROCE_ACK &&
	       (aeth->syndrome & ROCE_SYNDROME_KIND) == ROCE_SYNDROME_RNR;
}

/* After RC has taken that NAK. */
static __attribute__((cold)) void
on_eviction(struct roce_qp *qp, const struct roce_frame *frame)
{
	if (!soft_qp_can_receive(&qp->soft) || !qp->req.paused ||
	    frame->psn != (qp->req.unacked & PLV_PSN_MASK))
		return;
	disconnect(qp);
	roce_pause_without_probes(qp);
}

/* In place of RC: no DCT has refused the request, so it has used up no retry. */
static __attribute__((cold)) void
on_shared_eviction(struct roce_qp *qp, const struct roce_frame *frame)
{
	const uint32_t psn = roce_psn_near(frame->psn, qp->req.unacked);

	if (psn - qp->req.unacked < qp->req.next - qp->req.unacked)
		dci_fall_back(qp, psn);
}

/* They hold for the address's other DCTs too, so a change of target there costs no bundle. */
static inline void
learn_features(struct roce_qp *qp, const struct dc_sender *sender)
{
	qp->peer.features = sender->flags & ROCE_DC_BUNDLES ? ROCE_FEATURE_BUNDLE : 0;
	dc_of(qp)->peer_shares = sender->flags & ROCE_DC_SHARES;
	qp->peer.max_packet =
		roce_packet_size(ROCE_BUNDLE, 1u << (sender->flags & ROCE_DC_MTU_MASK));
}

void
dci_accept(struct roce_qp *qp, const struct roce_packet *packet, const struct roce_frame *frame,
	   const struct dc_sender *sender)
{
	if (unlikely(!dc_of(qp)->open || sender->id.stamp != dc_of(qp)->id.stamp ||
		     sender->id.incarnation != dc_of(qp)->id.incarnation)) {
		roce_qp_drop(qp, roce_extension_counter(qp, DC_STALE));
		return;
	}
	if (!roce_is_from_peer(qp, packet))
		return;
	if (unlikely(roce_met_congestion(packet)))
		roce_on_congestion(qp);
	if (is_eviction(frame, sender) && dc_of(qp)->is_shared) {
		on_shared_eviction(qp, frame);
		return;
	}
	if (likely(frame->format.traits & ROCE_IS_RESPONSE)) {
		learn_features(qp, sender);
		roce_on_response(qp, frame);
	} else if (packet->bth->opcode == ROCE_CNP) {
		roce_on_cnp(qp);
	} else if (packet->bth->opcode == ROCE_DC_REFUSE) {
		on_refusal(qp, frame);
	} else {
		roce_qp_drop(qp, ROCE_MALFORMED);
	}
	if (unlikely(sender->flags & ROCE_DC_FULL) && dci_is_idle(qp) && dc_of(qp)->open)
		disconnect(qp);
	else if (is_eviction(frame, sender))
		on_eviction(qp, frame);
}
