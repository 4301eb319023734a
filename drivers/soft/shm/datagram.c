/* SPDX-License-Identifier: BSD-3-Clause */
/* What UD and GSI QPs send. A lane is its peer's share: what does not fit there is dropped. */
#include "soft/shm/fill.h"

/* How long a QP that holds up no other host waits for room. */
#define FULL_LANE_TIMEOUT_NS (100 * PLV_MS)
/* A peer that takes each datagram within this time is keeping up, and any QP waits for it. */
#define LAG_NS (25 * PLV_MS)
#define FIRST_RETRY_NS (5 * PLV_US)
#define ABSENCE_SHIFT 30 /* it is remembered for up to a second */

/* One slot at a time is timed. A peer that has lagged must first catch up altogether. */
static bool
keeps_up(struct shm_link *link)
{
	const struct shm_producer *requests = &link->requests;
	const uint64_t now = plv_clock_ns(CLOCK_MONOTONIC_COARSE);
	const bool is_in_time = now - link->timed_since < LAG_NS;

	if (requests->head != requests->tail &&
	    (!is_in_time || shm_is_outstanding(requests, link->timed_slot)))
		return is_in_time;
	link->timed_slot = requests->head - (requests->head != requests->tail);
	link->timed_since = now;
	return true;
}

static enum filled
send_datagram(struct shm_link *link, struct shm_qp *qp, struct soft_wqe *wqe,
	      const struct soft_wqe_extra *extra)
{
	struct shm_body *body = shm_reserve_slot(&link->requests);
	uint8_t flags = SHM_DATAGRAM;
	enum filled filled =
		body ? fill_data(link, qp, wqe, body, &flags, wqe->length, true) : NO_ROOM;

	if (filled != FILLED)
		return filled;
	if (!shm_is_outstanding(&link->requests, link->timed_slot))
		keeps_up(link);
	shm_fill_header(body, link, qp, wqe, flags);
	body->length = wqe->length;
	body->dest_qpn = extra->remote_qpn;
	body->psn = extra->qkey;
	body->addr = shm_pack_route(&extra->av);
	link->sent[link->requests.head % SHM_SLOTS].qp = NULL;
	shm_publish(&link->requests);
	shm_link_wake(link, &link->out->responder);
	shm_count_sent(link, 1, wqe->length);
	return FILLED;
}

/* Only a timer is set: a post must get here, as it may be for another host. */
static bool
wait_for_room(struct shm_qp *qp, struct shm_link *link)
{
	struct soft_poller *poller = &link->poller->soft;

	link->ack_wait_polls = 0;
	if (!keeps_up(link) && !soft_datagram_may_wait(&qp->soft))
		return false;

	const uint64_t now = soft_now(poller);

	link->full_since = link->full_since ?: now;
	if (now - link->full_since >= FULL_LANE_TIMEOUT_NS)
		return false;
	qp->backoff.expire = shm_backoff_expire;
	soft_timer_set(poller, &qp->backoff, now + FIRST_RETRY_NS + (now - link->full_since) / 4);
	return true;
}

/*
 * Looking for a device takes system calls, so a QP that was not found is not soon sought again.
 * A new device at that address numbers its QPs differently, but for QP1.
 */
static __rte_noinline int
find_new_peer(struct shm_poller *poller, const struct soft_wqe_extra *extra, struct shm_peer **peer)
{
	const uint64_t hash =
		shm_connection_id(&extra->av.dgid, 0, extra->remote_qpn, 0, PLV_QPT_UD);
	const uint32_t mark =
		(hash + ((poller->tick + (uint32_t)hash) >> ABSENCE_SHIFT)) | 1u << 31;
	uint32_t *absent = &poller->absent[hash >> (64 - SHM_ABSENT_BITS)];

	if (*absent == mark)
		return -EHOSTUNREACH;

	const int err = shm_peer_get(poller, &extra->av.dgid, peer);

	if (err == -EHOSTUNREACH && extra->remote_qpn != PLV_GSI_QPN)
		*absent = mark;
	return err;
}

/* False if that has failed the QP. */
static __attribute__((cold)) bool
return_datagram(struct shm_qp *qp, struct soft_wqe *wqe, const struct plv_gid *from)
{
	uint8_t start[SOFT_RETURNED_BYTES];
	const uint32_t length = RTE_MIN(wqe->length, sizeof(start));

	if (soft_wqe_gather(&qp->soft, wqe, 0, start, length))
		soft_return_datagram(&qp->soft, from, start, length, PLV_WC_RETURNED);
	return soft_qp_can_receive(&qp->soft);
}

void
shm_send_datagrams(struct shm_qp *qp, struct soft_wqe *wqe)
{
	struct shm_poller *poller = shm_poller_of(qp);

	for (; wqe; wqe = soft_sq_peek(&qp->soft)) {
		const struct soft_wqe_extra *extra = soft_wqe_extra_at(&qp->soft, qp->soft.sq.next);
		struct shm_peer *peer = shm_peer_find(poller, &extra->av.dgid);
		struct shm_link *link;
		const int absent = peer ? 0 : find_new_peer(poller, extra, &peer);
		const int err = absent ?: shm_link_to_qp(poller, peer, extra->remote_qpn, &link);
		enum filled filled = err ? NO_ROOM : send_datagram(link, qp, wqe, extra);

		if (filled == ABORTED || (filled == NO_ROOM && !err && wait_for_room(qp, link)))
			return;
		soft_count(&poller->soft, SHM_TX_DROPS, filled == NO_ROOM);
		if (absent == -EHOSTUNREACH && soft_takes_returns(&qp->soft) &&
		    !return_datagram(qp, wqe, &extra->av.dgid))
			return;
		soft_sq_retire(&qp->soft);
	}
}
