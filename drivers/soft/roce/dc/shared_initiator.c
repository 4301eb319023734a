/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A DCI's shared connection: short SENDs and WRITEs for any DCTs of one poller, in one sequence of
 * PSNs. That keeps their order, so a change of target waits for nothing, and one packet and one ACK
 * serve many targets. All else, and whatever the session gives back, takes a direct connection.
 *
 * Here each request has one PSN, and its target in its extras, so a PSN tells where a packet goes.
 */
#include "soft/roce/dc/dc.h"
#include "soft/roce/rc/bundle.h"

/* A change between the two kinds of connection may cost a round trip. So many have repaid it. */
#define WORTHWHILE_RETARGETS 4

/* Without a branch for each word. */
static __rte_always_inline bool
is_same_av(const struct plv_av *av, const struct plv_av *other)
{
	typedef uint64_t halves __attribute__((vector_size(16), may_alias, aligned(1)));
	const halves *a = (const halves *)av, *b = (const halves *)other;
	const halves difference = (a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2]);

	static_assert(sizeof(*av) == 3 * sizeof(halves), "all of it");
	return !(difference[0] | difference[1]);
}

/* The request's data, if it can go on a shared connection along the present path; else NULL. */
static __rte_always_inline const void *
shareable_data(const struct roce_qp *qp, const struct soft_wqe *wqe,
	       const struct soft_wqe_extra *extra)
{
	/* No READ is in flight, so a fence has nothing to wait for. */
	const uint16_t flags = wqe->flags & ~(PLV_SEND_SIGNALED | PLV_SEND_SOLICITED |
					      PLV_SEND_FENCE | SOFT_WQE_RETARGET);
	const struct plv_qp_attr *attr = &qp->soft.base.attr;

	if (unlikely(!plv_op_in(wqe->opcode, PLV_OPS_SEND | PLV_OPS_WRITE) ||
		     wqe->length > ROCE_SHORT_REQUEST || flags & ~PLV_SEND_INLINE))
		return NULL;
	if (likely(wqe->flags & SOFT_WQE_RETARGET) &&
	    unlikely(!dc_have_one_poller(extra->remote_qpn, attr->dest_qpn) ||
		     !is_same_av(&extra->av, &attr->av)))
		return NULL;
	if (likely(flags) || !wqe->num_sge)
		return wqe->sges;
	return wqe->num_sge == 1 ? soft_sge_plain(&qp->soft, wqe->sges, 0) : NULL;
}

/* For an idle DCI that has a new request. After a long pause the peer may be another program. */
static bool
can_share(const struct roce_qp *qp)
{
	const uint32_t index = qp->soft.sq.next;

	return dc_of(qp)->peer_shares && roce_link_room(qp) >= ROCE_SHORT_REQUEST + MAX_OVERHEAD &&
	       shareable_data(qp, soft_wqe_at(&qp->soft, index),
			      soft_wqe_extra_at(&qp->soft, index)) &&
	       roce_now(qp) - qp->req.answered_at < ROCE_DC_LEASE / 2;
}

/* Each shared connection in a row that did not pay doubles the wait for the next. */
static void
stop_sharing(struct roce_qp *qp)
{
	struct dc_qp *dc = dc_of(qp);

	dc->penalty = dc->shared_retargets < WORTHWHILE_RETARGETS ? 2 * dc->penalty + 1 : 0;
	dc->skips = dc->penalty;
	dc->is_shared = dc->open = false;
	roce_path_set(qp, &qp->soft.base.attr.av, qp->soft.base.attr.dest_qpn);
}

/* The next request must go directly, or it would meet the same obstacle. */
static void
give_up_sharing(struct roce_qp *qp)
{
	stop_sharing(qp);
	dc_of(qp)->skips |= 1;
	roce_count(qp, roce_extension_counter(qp, DC_FALLBACKS));
}

bool
dci_takes_turn(struct roce_qp *qp)
{
	struct dc_qp *dc = dc_of(qp);

	if (!dci_is_idle(qp) || !soft_sq_unsent(&qp->soft))
		return dc->is_shared;
	if (dc->is_shared) {
		if (!can_share(qp))
			stop_sharing(qp);
		return dc->is_shared;
	}
	if (!(soft_wqe_at(&qp->soft, qp->soft.sq.next)->flags & SOFT_WQE_RETARGET) ||
	    !can_share(qp))
		return false;
	if (dc->skips) {
		dc->skips--;
		return false;
	}
	dc->open = false;
	dc->shared_retargets = 0;
	dc->is_shared = true;
	return true;
}

void
dci_fall_back(struct roce_qp *qp, uint32_t psn)
{
	struct soft_qp *soft = &qp->soft;
	const uint32_t sent = soft->sq.next;

	roce_take_back(qp, psn);
	for (uint32_t index = soft->sq.next; index != sent; index++)
		dc_of(qp)->shared_retargets -=
			!!(soft_wqe_at(soft, index)->flags & SOFT_WQE_RETARGET);
	soft->base.attr.dest_qpn = soft_wqe_extra_at(soft, soft->sq.next)->remote_qpn;
	soft->dc_key = soft_wqe_extra_at(soft, soft->sq.next)->dc_key;
	give_up_sharing(qp);
}

/* What is no request goes to the latest target. */
uint64_t
dci_address_shared(const struct roce_qp *qp, struct roce_bth *bth)
{
	const struct soft_qp *soft = &qp->soft;

	if (!dc_is_request(bth->opcode)) {
		bth->qpn = htobe32(soft->base.attr.dest_qpn);
		return soft->dc_key;
	}

	const uint32_t ahead = (be32toh(bth->psn) - qp->req.unacked) & PLV_PSN_MASK;
	const struct soft_wqe_extra *extra = soft_wqe_extra_at(soft, soft->sq.done + ahead);

	bth->qpn = htobe32(extra->remote_qpn);
	return extra->dc_key;
}

struct target {
	uint64_t key;
	uint32_t qpn;
	bool has_new_key;
};

/* The requests that go in one packet. */
struct load {
	uint32_t count, bytes, payload, retargets;
	struct roce_bundled requests[ROCE_QUANTUM];
	struct target targets[ROCE_QUANTUM];
};

static __rte_noinline void
gather(struct roce_qp *qp, uint32_t most, struct load *load)
{
	struct soft_qp *soft = &qp->soft;
	const struct soft_sq_ring ring = soft->sq.ring;
	struct soft_wqe_extra *const extras = soft->sq.extras;
	const uint32_t first = soft->sq.next, psn = qp->req.next, room = roce_bundle_room(qp);
	struct target target = { .key = soft->dc_key, .qpn = soft->base.attr.dest_qpn };
	uint32_t count = 0, bytes = 0, payload = 0, retargets = 0;

	for (; count < most; count++) {
		struct soft_wqe *wqe = soft_sq_at(ring, first + count);
		struct soft_wqe_extra *extra = &extras[(first + count) & ring.mask];
		const void *data = shareable_data(qp, wqe, extra);

		if (!data)
			break;

		const struct roce_bundled request = roce_bundled_of(wqe, data);
		const bool turns = wqe->flags & SOFT_WQE_RETARGET;
		const bool has_new_key = turns && extra->dc_key != target.key && count;
		const uint32_t size = request.size + has_new_key * sizeof(struct dc_bundled_key);

		if (unlikely(bytes + size > room) && count)
			break;
		payload += wqe->length;
		bytes += size;
		target.has_new_key = has_new_key;
		if (likely(turns)) {
			target.key = extra->dc_key;
			target.qpn = extra->remote_qpn;
			retargets++;
		} else {
			extra->dc_key = target.key;
			extra->remote_qpn = target.qpn;
		}
		number_short(wqe, psn + count);
		load->requests[count] = request;
		load->targets[count] = target;
	}
	load->count = count;
	load->bytes = bytes;
	load->payload = payload;
	load->retargets = retargets;
}

static inline bool
send_bundle(struct roce_qp *qp, const struct load *load)
{
	const uint32_t psn = qp->req.next, count = load->count;
	struct roce_packet packet;

	if (!roce_begin_sized(qp, &packet, ROCE_BUNDLE, (psn & PLV_PSN_MASK) | ROCE_BTH_ACK_REQ,
			      ROCE_BTH, load->bytes))
		return false;

	uint8_t *at = roce_next_header(packet.bth);

	for (uint32_t i = 0; i < count; i++) {
		const uint32_t ack_req = i + 1 == count ? ROCE_BTH_ACK_REQ : 0;
		const struct target target = load->targets[i];

		at = roce_bundle_put(at, load->requests[i],
				     target.qpn | target.has_new_key * ROCE_DC_HAS_KEY,
				     ((psn + i) & PLV_PSN_MASK) | ack_req);
		if (target.has_new_key) {
			((struct dc_bundled_key *)at)->key = htobe64(target.key);
			at += sizeof(struct dc_bundled_key);
		}
	}
	roce_commit(qp, &packet, load->payload);
	roce_count(qp, ROCE_BUNDLES_SENT);
	qp->req.bundling.has_sent = true;
	return true;
}

uint32_t
dci_send_shared(struct roce_qp *qp, uint32_t most)
{
	struct soft_qp *soft = &qp->soft;
	struct load load;

	gather(qp, unlikely(roce_bundles_are_paused(qp)) ? 1 : most, &load);
	if (!load.count ||
	    !(load.count > 1 ? send_bundle(qp, &load)
			     : send_data(qp, load.requests->wqe, qp->req.next, true))) {
		/* With nothing in flight no timer runs. RC sets one, even if the link takes
		 * nothing. */
		if (dci_is_idle(qp)) {
			give_up_sharing(qp);
			soft_qp_schedule(soft);
		}
		return 0;
	}
	soft->base.attr.dest_qpn = load.targets[load.count - 1].qpn;
	soft->dc_key = load.targets[load.count - 1].key;
	dc_of(qp)->shared_retargets += load.retargets;
	soft_count(soft_poller_of(soft), SOFT_DC_RETARGETS, load.retargets);
	return load.count;
}
