/* SPDX-License-Identifier: BSD-3-Clause */
/* What each message does in each state. Any of them may be late, a copy, or nonsense. */
#include "cm/internal.h"

#define SMALLEST_MTU 256
#define LARGEST_MTU_CODE 5
#define MAX_STALE_TRIES 4

static bool
is_qp_num(uint32_t number)
{
	return number > 1 && number < CM_24_BITS;
}

static void
fail_rejected(struct plv_cm_id *id, const struct cm_message *m)
{
	/* The application may not have read an undecided request's private data yet. */
	if (id->state != CM_REQ_RCVD)
		cm_take_peer(id, m);
	id->info.reject_reason = m->reason;
	cm_fail_rejected(id);
}

static int
partition_at(const struct plv_cm *cm, uint16_t pkey_index)
{
	return cm_find_pkey(cm, cm->port.pkeys[pkey_index]);
}

/* QP1 hears all of the port's partitions, so it is the CM that keeps them apart. */
static bool
came_by(struct plv_cm *cm, const struct gsi_route *from, int partition)
{
	const bool same = partition_at(cm, from->pkey_index) == partition;

	cm->counters[CM_PKEY_VIOLATIONS] += !same;
	return same;
}

/* The id's number in CM_BY_PEER_QP. */
static uint32_t
peer_qp_of(const struct plv_cm_id *id)
{
	return (uint32_t)partition_at(id->cm, id->pkey_index) << 24 | id->info.peer_qpn;
}

/* A QP has one connection: if the peer offers it again, it has forgotten the last. */
static bool
end_stale(const struct plv_cm_id *successor)
{
	struct plv_cm_id *old = cm_find(successor->cm, CM_BY_PEER_QP, PLV_CM_TCP,
					peer_qp_of(successor), &successor->info.peer.ip);

	if (!old)
		return false;
	if (old->state == CM_ESTABLISHED) {
		cm_abort(old);
	} else {
		cm_send_rejection(old, CM_REJ_TIMEOUT, NULL, 0);
		cm_fail_by_peer(old, ECONNRESET, "has used its QP for another connection");
	}
	return true;
}

static void
on_repeated_request(struct plv_cm_id *id)
{
	if (id->state == CM_REQ_RCVD) {
		if (id->info.space == PLV_CM_TCP)
			cm_send_mra(id);
	} else if (id->state == CM_REP_SENT || id->sent.type == CM_REJ ||
		   id->sent.type == CM_SIDR_REP) {
		cm_resend(id);
	} else if (id->state == CM_TIMEWAIT) {
		cm_send_rejection(id, CM_REJ_TIMEOUT, NULL, 0);
	}
}

static struct plv_cm_id *
find_listener(struct plv_cm *cm, uint32_t space, uint64_t service_id, const struct plv_gid *local,
	      const struct plv_gid *peer)
{
	struct plv_cm_id *id = cm_find(cm, CM_BY_PORT, space, (uint16_t)service_id, NULL);

	if (service_id != cm_service_of(space, service_id) || !id || id->state != CM_LISTENING ||
	    (id->is_local && !plv_gid_equal(peer, local)))
		return NULL;
	return plv_gid_equal(&id->info.local.ip, local) || plv_gid_is_any(&id->info.local.ip)
		       ? id
		       : NULL;
}

/* The reason to reject a request that came to `local`, or 0. */
static enum cm_reason
find_fault(struct plv_cm *cm, const struct cm_message *m, const struct gsi_route *from,
	   const struct plv_gid *local)
{
	const struct plv_gid *peer = &from->av.dgid;

	if (!cm_ip_header_matches(m, peer, local) || !came_by(cm, from, cm_find_pkey(cm, m->pkey)))
		return CM_REJ_UNSUPPORTED;
	if (m->type == CM_SIDR_REQ)
		return 0;
	if (!plv_gid_equal(&m->sender_gid, peer) || !plv_gid_equal(&m->receiver_gid, local))
		return CM_REJ_BAD_GID;
	if (m->qp_type > PLV_QPT_UC || m->extended_type ||
	    (m->qp_type == PLV_QPT_UC && !(cm->device.capabilities & PLV_CAP_UC)))
		return CM_REJ_BAD_TRANSPORT;
	if (!m->mtu_code || m->mtu_code > LARGEST_MTU_CODE ||
	    128u << m->mtu_code > cm->port.path_mtu)
		return CM_REJ_BAD_MTU;
	return is_qp_num(m->qp_num) ? 0 : CM_REJ_UNSUPPORTED;
}

static void
admit(struct plv_cm_id *listener, const struct gsi_route *from, const struct cm_message *m,
      const struct plv_gid *local)
{
	struct plv_cm *cm = listener->cm;
	const struct plv_gid *peer = &from->av.dgid;
	struct plv_cm_id *id = cm_id_new(cm, listener->info.space);

	if (!id)
		return;
	id->passive = true;
	id->info.av = from->av;
	id->info.local = (struct plv_cm_addr){ *local, listener->info.local.port };
	id->info.peer = (struct plv_cm_addr){ *peer, m->source_port };
	cm_take_request(id, m);

	enum cm_reason reason = 0;

	/* The refusal of a stale request is remembered: a copy of it would no longer be stale. */
	if (cm_choose_local_id(id) || cm_index(id, CM_BY_REQUEST, m->sender_id, peer))
		reason = CM_REJ_NO_RESOURCES;
	else if (m->type == CM_REQ && end_stale(id))
		reason = CM_REJ_STALE;
	else if (m->type == CM_REQ)
		reason =
			cm_index(id, CM_BY_PEER_QP, peer_qp_of(id), peer) ? CM_REJ_NO_RESOURCES : 0;
	if (reason) {
		cm_send_rejection(id, reason, NULL, 0);
		cm_id_release(id);
		return;
	}
	cm_admit(listener, id);
	cm_probe_oldest(id);
}

static void
on_request(struct plv_cm *cm, const struct gsi_route *from, const struct cm_message *m,
	   uint32_t space)
{
	struct plv_cm_id *known = cm_find(cm, CM_BY_REQUEST, space, m->sender_id, &from->av.dgid);
	struct plv_gid local;

	if (known) {
		if (came_by(cm, from, partition_at(cm, known->pkey_index)))
			on_repeated_request(known);
		return;
	}
	if (plv_port_query(cm->dev, &cm->port) < 0 ||
	    plv_gid_query(cm->dev, from->av.sgid_index, &local) < 0)
		return;

	struct plv_cm_id *listener =
		find_listener(cm, space, m->service_id, &local, &from->av.dgid);
	enum cm_reason reason = listener ? find_fault(cm, m, from, &local) : CM_REJ_NO_LISTENER;

	/* Beyond the backlog a request is dropped, and its sender repeats it. */
	if (reason) {
		cm->counters[CM_REFUSED_REQUESTS]++;
		cm_refuse(cm, from, m, reason);
	} else if (listener->request_count < listener->backlog) {
		admit(listener, from, m, &local);
	} else {
		cm->counters[CM_BACKLOG_DROPS]++;
	}
}

static void
take_reply(struct plv_cm_id *id, const struct cm_message *m)
{
	cm_take_peer(id, m);
	if (id->info.qp_type == PLV_QPT_RC && m->initiator_depth > id->cm->device.max_rd_atomic) {
		cm_send_rejection(id, CM_REJ_RESPONDER_RESOURCES, NULL, 0);
		cm_fail_by_peer(id, EPROTO,
				"would send more READs at once than this device serves");
		return;
	}
	/* This reply names our new id, so unlike a request it cannot be the stale one itself. */
	end_stale(id);
	cm_probe_oldest(id);
	cm_accepted(id, cm_peer_join(id)
				?: cm_index(id, CM_BY_PEER_QP, peer_qp_of(id), &id->info.peer.ip));
}

static void
on_reply(struct plv_cm *cm, struct plv_cm_id *id, const struct gsi_route *from,
	 const struct cm_message *m)
{
	if (!id || id->passive || (id->state == CM_TIMEWAIT && id->sent.type != CM_REJ))
		cm_refuse(cm, from, m, CM_REJ_BAD_ID);
	else if (id->state == CM_REQ_SENT && is_qp_num(m->qp_num))
		take_reply(id, m);
	else if (id->state == CM_REP_RCVD)
		cm_send_mra(id);
	else if (id->state == CM_ESTABLISHED || id->state == CM_TIMEWAIT)
		cm_resend(id);
}

static void
on_lookup_reply(struct plv_cm_id *id, const struct cm_message *m)
{
	if (m->reason == CM_SIDR_UNSUPPORTED && cm_awaits_server(id))
		return;
	if (m->reason != CM_SIDR_OK) {
		fail_rejected(id, m);
	} else if (is_qp_num(m->qp_num)) {
		cm_take_peer(id, m);
		cm_established(id);
	}
}

/* Ask again where that can cure the rejection. */
static bool
try_again(struct plv_cm_id *id, uint32_t reason)
{
	if (reason == CM_REJ_NO_LISTENER)
		return cm_awaits_server(id);
	if (reason == CM_REJ_BAD_MTU && id->info.path_mtu > SMALLEST_MTU)
		id->info.path_mtu /= 2;
	else if (reason != CM_REJ_STALE || id->stale_tries++ == MAX_STALE_TRIES)
		return false;
	return cm_send_request(id, id->sent.data, cm_data_limit(CM_REQ)) == 0;
}

static void
on_rejection(struct plv_cm_id *id, const struct cm_message *m)
{
	if (id->state == CM_ESTABLISHED)
		cm_on_stale(id);
	else if (id->state == CM_DREQ_SENT)
		cm_disconnected(id);
	else if (id->state != CM_TIMEWAIT &&
		 (id->state != CM_REQ_SENT || !try_again(id, m->reason)))
		fail_rejected(id, m);
}

/* Only the first counts, so that the wait has an end. Repeats go on, as a REJ may get lost. */
static void
on_mra(struct plv_cm_id *id, const struct cm_message *m)
{
	const bool is_awaited = m->subject == CM_ABOUT_REQ
					? id->state == CM_REQ_SENT
					: m->subject == CM_ABOUT_REP && id->state == CM_REP_SENT;
	const uint64_t asked = RTE_MIN(cm_time_ns(m->response_time), CM_LONGEST_WAIT_NS);

	if (is_awaited && !id->mra_received) {
		id->mra_received = true;
		id->deadline = RTE_MAX(id->deadline, plv_now_ns() + asked);
	}
}

static void
on_dreq(struct plv_cm *cm, struct plv_cm_id *id, const struct gsi_route *from,
	const struct cm_message *m)
{
	const struct cm_message drep = { .type = CM_DREP,
					 .transaction = m->transaction,
					 .sender_id = m->receiver_id,
					 .receiver_id = m->sender_id };
	struct gsi_route back = *from;

	if (id && (id->state == CM_REQ_RCVD || m->qp_num != id->qp_num))
		return;
	back.detour = m->receiver_id & CM_24_BITS ? 0 : m->qp_num; /* see cm_send_ping() */
	gsi_send(&cm->gsi, &back, &drep);
	if (!id || id->state == CM_TIMEWAIT)
		return;
	if (id->state == CM_REQ_SENT || id->state == CM_REP_RCVD) {
		cm_fail_by_peer(id, ECONNRESET, "accepted, and then disconnected");
		return;
	}
	/* Only an established peer disconnects, so this stands for the RTU that was lost. */
	if (id->state == CM_REP_SENT)
		cm_established(id);
	cm_disconnected(id);
}

static bool
answers_ping(const struct cm_message *m)
{
	return m->type == CM_DREP && !(m->sender_id & CM_24_BITS);
}

/* The id that an answer names, if it comes from that id's peer and partition. */
static struct plv_cm_id *
find_addressed_id(struct plv_cm *cm, const struct gsi_route *from, const struct cm_message *m,
		  uint32_t space)
{
	/* A requester that gives up may never have learned our id. */
	struct plv_cm_id *id =
		m->type == CM_REJ && !m->receiver_id
			? cm_find(cm, CM_BY_REQUEST, space, m->sender_id, &from->av.dgid)
			: cm_find(cm, CM_BY_LOCAL_ID, space, m->receiver_id, NULL);

	if (!id || id->state == CM_BOUND ||
	    (id->state != CM_REQ_SENT && m->sender_id != id->peer_id && !answers_ping(m)))
		cm->counters[CM_UNKNOWN_ID] += m->type != CM_DREQ || m->receiver_id & CM_24_BITS;
	else if (!plv_gid_equal(&from->av.dgid, &id->info.peer.ip))
		cm->counters[CM_WRONG_SOURCE]++;
	else if (came_by(cm, from, partition_at(cm, id->pkey_index)))
		return id;
	return NULL;
}

void
cm_receive(struct plv_cm *cm, const struct gsi_route *from, const struct cm_message *m)
{
	const uint32_t space = m->type >= CM_SIDR_REQ ? PLV_CM_UDP : PLV_CM_TCP;

	if (m->type == CM_REQ || m->type == CM_SIDR_REQ) {
		on_request(cm, from, m, space);
		return;
	}

	struct plv_cm_id *id = find_addressed_id(cm, from, m, space);

	if (id && id->peer)
		id->peer->silence = 0;
	if (m->type == CM_REP)
		on_reply(cm, id, from, m);
	else if (m->type == CM_DREQ)
		on_dreq(cm, id, from, m);
	else if (m->type == CM_RTU && (!id || id->state == CM_TIMEWAIT))
		cm_refuse(cm, from, m, CM_REJ_BAD_ID);
	else if (!id || answers_ping(m))
		return;
	else if (m->type == CM_REJ)
		on_rejection(id, m);
	else if (m->type == CM_MRA)
		on_mra(id, m);
	else if (m->type == CM_RTU && id->state == CM_REP_SENT)
		cm_established(id);
	else if (m->type == CM_DREP && id->state == CM_DREQ_SENT)
		cm_disconnected(id);
	else if (m->type == CM_SIDR_REP && id->state == CM_REQ_SENT)
		on_lookup_reply(id, m);
}
