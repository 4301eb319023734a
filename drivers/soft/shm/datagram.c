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

/* The group takes the place of inline data. */
static enum filled
fill_for_group(struct shm_link *link, struct shm_qp *qp, struct soft_wqe *wqe,
	       struct shm_body *body, const struct plv_gid *group)
{
	uint8_t *to = shm_reserve_bulk(&link->requests, body, wqe->length);

	if (!to)
		return NO_ROOM;
	body->group = *group;
	return soft_wqe_gather(&qp->soft, wqe, 0, to, wqe->length) ? FILLED : ABORTED;
}

static enum filled
send_datagram(struct shm_link *link, struct shm_qp *qp, struct soft_wqe *wqe,
	      const struct soft_wqe_extra *extra)
{
	struct shm_body *body = shm_reserve_slot(&link->requests);
	const bool is_multicast = extra->remote_qpn == PLV_MULTICAST_QPN;
	uint8_t flags = SHM_DATAGRAM | (is_multicast ? SHM_BULK : 0);
	enum filled filled = !body ? NO_ROOM
			     : is_multicast
				     ? fill_for_group(link, qp, wqe, body, &extra->av.dgid)
				     : fill_data(link, qp, wqe, body, &flags, wqe->length, true);

	if (filled != FILLED)
		return filled;
	if (!shm_is_outstanding(&link->requests, link->timed_slot))
		keeps_up(link);
	shm_fill_header(body, link, qp, shm_kind_of(wqe), flags);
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

/* Looking for a device takes system calls, so what was not found is not soon sought again. */
struct absence {
	uint32_t *place;
	uint32_t mark; /* that it has while that holds */
};

static struct absence
absence_of(const struct shm_poller *poller, uint64_t hash)
{
	return (struct absence){
		.place = &poller->absent[hash >> (64 - SHM_ABSENT_BITS)],
		.mark = (hash + ((poller->tick + (uint32_t)hash) >> ABSENCE_SHIFT)) | 1u << 31,
	};
}

/* A new device at that address numbers its QPs differently, but for QP1. */
static __rte_noinline int
find_new_peer(struct shm_poller *poller, const struct soft_wqe_extra *extra, struct shm_peer **peer)
{
	const struct absence absence = absence_of(
		poller, shm_connection_id(&extra->av.dgid, 0, extra->remote_qpn, 0, PLV_QPT_UD));

	if (*absence.place == absence.mark)
		return -EHOSTUNREACH;

	const int err = shm_peer_get(poller, &extra->av.dgid, peer);

	if (err == -EHOSTUNREACH && extra->remote_qpn != PLV_GSI_QPN)
		*absence.place = absence.mark;
	return err;
}

/*
 * The member's device and, in *pollers, those of its pollers that have joined the group. NULL if
 * there are none, or it cannot be reached: one that has died stays in the table.
 */
static struct shm_peer *
find_member(struct shm_poller *poller, const struct shm_member *member, const struct plv_gid *group,
	    uint64_t *pollers)
{
	const uint64_t directory_id = plv_load_acquire(&member->directory_id);

	*pollers = directory_id ? shm_group_pollers(member, group) : 0;
	if (!*pollers)
		return NULL;

	const struct plv_gid address = shm_load_gid(member->address);
	struct shm_peer *peer = shm_peer_find(poller, &address);

	if (likely(peer && peer->dir_id == directory_id))
		return peer;

	const struct absence absence = absence_of(poller, directory_id);

	if (*absence.place != absence.mark &&
	    !shm_peer_get_exactly(poller, &address, directory_id, &peer))
		return peer;
	*absence.place = absence.mark;
	return NULL;
}

static const struct shm_member *
members_end(const struct shm_group_table *table)
{
	return table->members + RTE_MIN(plv_load(&table->members_used), SHM_GROUP_DEVICES);
}

/* One member's trouble must not keep the sender from the others, so only ours counts. */
int
shm_link_to_group(struct shm_poller *poller, const struct plv_gid *group)
{
	const struct shm_group_table *table = shm_device_of(poller)->group_table;

	for (const struct shm_member *member = table->members; member < members_end(table);
	     member++) {
		uint64_t pollers;
		struct shm_peer *peer = find_member(poller, member, group, &pollers);
		struct shm_link *link;

		for (; peer && pollers; pollers &= pollers - 1) {
			const int err =
				shm_link_to_poller(poller, peer, __builtin_ctzll(pollers), &link);

			if (err == -EMFILE || err == -ENFILE || err == -ENOMEM)
				return err;
		}
	}
	return 0;
}

/* What has become of a datagram's copies. */
struct copies {
	uint32_t sent, lost;
	struct shm_link *awaited; /* a full lane whose poller keeps up */
};

/* False if the request has failed. */
static bool
send_to_member(struct shm_qp *qp, struct soft_wqe *wqe, const struct soft_wqe_extra *extra,
	       const struct shm_member *member, struct copies *copies)
{
	struct shm_poller *poller = shm_poller_of(qp);
	uint64_t pollers;
	struct shm_peer *peer = find_member(poller, member, &extra->av.dgid, &pollers);

	for (; peer && pollers; pollers &= pollers - 1) {
		struct shm_link *link;
		const int err = shm_link_to_poller(poller, peer, __builtin_ctzll(pollers), &link);
		enum filled filled = err ? NO_ROOM : send_datagram(link, qp, wqe, extra);

		if (filled == ABORTED)
			return false;
		copies->sent += filled == FILLED;
		copies->lost += filled == NO_ROOM;
		if (filled == NO_ROOM && !err && keeps_up(link))
			copies->awaited = link;
	}
	return true;
}

/*
 * A group goes at the pace of its fastest member: a datagram waits only if nobody has room for it,
 * somebody keeps up, and it holds up no other destination. False if it waits, or has failed.
 */
static __rte_noinline bool
send_to_group(struct shm_qp *qp, struct soft_wqe *wqe, const struct soft_wqe_extra *extra)
{
	struct shm_poller *poller = shm_poller_of(qp);
	const struct shm_group_table *table = shm_device_of(poller)->group_table;
	struct copies copies = { .lost = extra->remote_qpn != PLV_MULTICAST_QPN };
	const struct shm_member *end = copies.lost ? table->members : members_end(table);

	for (const struct shm_member *member = table->members; member < end; member++)
		if (!send_to_member(qp, wqe, extra, member, &copies))
			return false;
	if (!copies.sent && copies.awaited && soft_datagram_may_wait(&qp->soft) &&
	    wait_for_room(qp, copies.awaited))
		return false;
	soft_count(&poller->soft, SHM_TX_DROPS, copies.lost);
	return true;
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

/* False if it waits, or has failed. */
static bool
send_to_host(struct shm_qp *qp, struct soft_wqe *wqe, const struct soft_wqe_extra *extra)
{
	struct shm_poller *poller = shm_poller_of(qp);
	struct shm_peer *peer = shm_peer_find(poller, &extra->av.dgid);
	struct shm_link *link;
	const int absent = peer ? 0 : find_new_peer(poller, extra, &peer);
	const int err = absent ?: shm_link_to_qp(poller, peer, extra->remote_qpn, &link);
	enum filled filled = err ? NO_ROOM : send_datagram(link, qp, wqe, extra);

	if (filled == ABORTED || (filled == NO_ROOM && !err && wait_for_room(qp, link)))
		return false;
	soft_count(&poller->soft, SHM_TX_DROPS, filled == NO_ROOM);
	return absent != -EHOSTUNREACH || !soft_takes_returns(&qp->soft) ||
	       return_datagram(qp, wqe, &extra->av.dgid);
}

void
shm_send_datagrams(struct shm_qp *qp, struct soft_wqe *wqe)
{
	for (; wqe; wqe = soft_sq_peek(&qp->soft)) {
		const struct soft_wqe_extra *extra = soft_wqe_extra_at(&qp->soft, qp->soft.sq.next);

		if (!(plv_gid_is_multicast(&extra->av.dgid) ? send_to_group(qp, wqe, extra)
							    : send_to_host(qp, wqe, extra)))
			return;
		soft_sq_retire(&qp->soft);
	}
}
