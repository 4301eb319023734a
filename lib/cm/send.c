/* SPDX-License-Identifier: BSD-3-Clause */
/* Composing messages, and repeating them until they are answered. */
#include <inttypes.h>

#include "cm/internal.h"

#define FIRST_INTERVAL_NS (8 * PLV_MS)
/* Linux forgets a SIDR request once it has replied, and takes a late copy for a new one. */
#define FIRST_SIDR_INTERVAL_NS (250 * PLV_MS)
#define LONGEST_INTERVAL_NS (500 * PLV_MS)
/* Timers fire together on this grid, since a firing visits them all. */
#define TICK_NS (2 * PLV_MS)
/* Then answers are read, which may make the other repeats needless. */
#define TIMERS_AT_ONCE 64
#define ATTEMPTS_PER_RETURN 4

/* What a REQ announces. Linux repeats its REP after that time, so it is short. */
#define RESPONSE_TIME 17 /* 0.5 s */
#define CM_RETRIES 15
#define DECISION_TIME 24 /* 69 s */
#define ACK_DELAY 14	 /* 67 ms: software may not be running */
#define PERMISSIVE_LID 0xffff
#define HOP_LIMIT 64

uint64_t
cm_time_ns(uint32_t code)
{
	return UINT64_C(4096) << code;
}

static void
note_timer(struct plv_cm_id *id)
{
	id->cm->next_timer = RTE_MIN(id->cm->next_timer ?: UINT64_MAX, id->resend_at);
}

static void
schedule(struct plv_cm_id *id, uint64_t now)
{
	id->resend_at = (RTE_MIN(now + id->interval, id->deadline) / TICK_NS + 1) * TICK_NS;
	note_timer(id);
}

void
cm_stop_timer(struct plv_cm_id *id)
{
	if (id->resend_at)
		TAILQ_REMOVE(&id->cm->timed, id, timer_link);
	if (TAILQ_EMPTY(&id->cm->timed))
		id->cm->next_timer = 0;
	id->resend_at = 0;
}

void
cm_await(struct plv_cm_id *id, enum cm_state state, uint64_t interval)
{
	uint64_t now = plv_now_ns();

	cm_set_state(id, state);
	id->interval = interval;
	id->deadline = now + id->timeout;
	id->mra_received = false;
	TAILQ_INSERT_TAIL(&id->cm->timed, id, timer_link);
	schedule(id, now);
}

/* One of several paths may be dead. A firewall may pass only the usual one. */
static uint8_t
detour_of(uint8_t attempt)
{
	return attempt % ATTEMPTS_PER_RETURN ? attempt : 0;
}

static int
transmit(const struct plv_cm_id *id, const struct cm_message *message, uint8_t detour)
{
	return gsi_send(&id->cm->gsi,
			&(struct gsi_route){
				.av = id->info.av, .pkey_index = id->pkey_index, .detour = detour },
			message);
}

int
cm_resend(struct plv_cm_id *id)
{
	return transmit(id, &id->sent, detour_of(id->copies++));
}

void
cm_send_probe(struct plv_cm_id *id)
{
	transmit(id, &id->sent, 0);
}

static struct cm_message
addressed(const struct plv_cm_id *id, enum cm_type type)
{
	return (struct cm_message){ .type = type,
				    .transaction = id->transaction,
				    .sender_id = id->local_id,
				    .receiver_id = id->peer_id };
}

/* Start id->sent afresh. `data` may lie in it. */
static struct cm_message *
compose(struct plv_cm_id *id, enum cm_type type, const void *data, size_t length)
{
	struct cm_message message = addressed(id, type);

	if (length)
		memcpy(message.data, data, length);
	id->sent = message;
	id->copies = 0;
	return &id->sent;
}

static uint64_t
service_id(const struct plv_cm_id *id)
{
	return cm_service_of(id->info.space,
			     id->passive ? id->info.local.port : id->info.peer.port);
}

static void
describe_qp(const struct plv_cm_id *id, struct cm_message *m)
{
	m->service_id = service_id(id);
	m->guid = id->cm->guid;
	m->qp_num = id->qp_num;
	m->qkey = id->info.space == PLV_CM_UDP ? id->qkey : 0;
	m->psn = id->psn;
	m->srq = !!(id->flags & PLV_CM_F_SRQ);
	m->flow_control = !!(id->flags & PLV_CM_F_FLOW_CONTROL);
	m->responder_resources = id->info.responder_resources;
	m->initiator_depth = id->info.initiator_depth;
	m->rnr_retry = id->given_rnr_retry;
}

/* Many servers hand a request's numbers straight back to rdma_accept(). */
static void
offer_depths(const struct plv_cm_id *id, struct cm_message *m)
{
	if (m->responder_resources <= id->offered_resources &&
	    m->initiator_depth <= id->offered_depth)
		return;
	m->depths_version = CM_DEPTHS_VERSION;
	m->full_responder_resources = m->responder_resources;
	m->full_initiator_depth = m->initiator_depth;
	m->responder_resources = RTE_MIN(m->responder_resources, id->offered_resources);
	m->initiator_depth = RTE_MIN(m->initiator_depth, id->offered_depth);
}

static void
describe_path(const struct plv_cm_id *id, struct cm_message *m)
{
	const struct plv_cm_info *info = &id->info;

	m->qp_type = info->qp_type;
	m->retry_count = info->retry_count;
	m->ack_timeout = id->ack_timeout;
	m->wait_time = m->response_time = RESPONSE_TIME;
	m->cm_retries = CM_RETRIES;
	m->pkey = id->cm->port.pkeys[id->pkey_index];
	m->mtu_code = __builtin_ctz(info->path_mtu / 128);
	m->sender_lid = m->receiver_lid = PERMISSIVE_LID;
	m->sender_gid = info->local.ip;
	m->receiver_gid = info->peer.ip;
	m->flow_label = info->av.flow_label;
	m->traffic_class = info->av.traffic_class;
	m->hop_limit = HOP_LIMIT;
	cm_set_ip_header(m, &info->local, &info->peer.ip);
}

/* Each request has a new id, so that late answers to an earlier one match nothing. */
int
cm_send_request(struct plv_cm_id *id, const void *data, size_t length)
{
	int err = cm_choose_local_id(id);

	if (err)
		return err;
	arc4random_buf(&id->transaction, sizeof(id->transaction));
	compose(id, id->info.space == PLV_CM_UDP ? CM_SIDR_REQ : CM_REQ, data, length);
	describe_qp(id, &id->sent);
	offer_depths(id, &id->sent);
	describe_path(id, &id->sent);
	err = cm_resend(id);
	if (!err)
		cm_await(id, CM_REQ_SENT,
			 id->sent.type == CM_SIDR_REQ ? FIRST_SIDR_INTERVAL_NS : FIRST_INTERVAL_NS);
	return err;
}

void
cm_send_reply(struct plv_cm_id *id, const void *data, size_t length)
{
	const bool lookup = id->info.space == PLV_CM_UDP;

	describe_qp(id, compose(id, lookup ? CM_SIDR_REP : CM_REP, data, length));
	id->sent.ack_timeout = ACK_DELAY;
	cm_resend(id);
	if (lookup)
		cm_established(id);
	else
		cm_await(id, CM_REP_SENT, FIRST_INTERVAL_NS);
}

static void
set_reason(const struct plv_cm *cm, struct cm_message *m, enum cm_reason reason)
{
	m->reason = reason;
	if (m->type == CM_SIDR_REP)
		m->reason = reason == CM_REJ_CONSUMER ? CM_SIDR_REJECTED : CM_SIDR_UNSUPPORTED;
	/* The receiver's id may be unknown, so it looks the sender's up under this GUID. */
	if (reason == CM_REJ_TIMEOUT) {
		m->guid = cm->guid;
		m->info_length = sizeof(m->guid);
	}
}

void
cm_send_rejection(struct plv_cm_id *id, enum cm_reason reason, const void *data, size_t length)
{
	const bool lookup = id->info.space == PLV_CM_UDP;

	if (id->passive || !lookup) {
		struct cm_message *m = compose(id, lookup ? CM_SIDR_REP : CM_REJ, data, length);

		m->service_id = service_id(id);
		m->subject = id->passive ? CM_ABOUT_REQ : CM_ABOUT_REP;
		if (reason == CM_REJ_TIMEOUT)
			m->subject = CM_ABOUT_OTHER;
		set_reason(id->cm, m, reason);
		cm_resend(id);
	}
	cm_set_state(id, CM_TIMEWAIT);
}

void
cm_refuse(struct plv_cm *cm, const struct gsi_route *from, const struct cm_message *message,
	  enum cm_reason reason)
{
	struct cm_message answer = {
		.type = message->type == CM_SIDR_REQ ? CM_SIDR_REP : CM_REJ,
		.transaction = message->transaction,
		.sender_id = message->receiver_id,
		.receiver_id = message->sender_id,
		.service_id = message->service_id,
		.subject = message->type == CM_REP   ? CM_ABOUT_REP
			   : message->type == CM_RTU ? CM_ABOUT_OTHER
						     : CM_ABOUT_REQ,
	};

	set_reason(cm, &answer, reason);
	gsi_send(&cm->gsi, from, &answer);
}

void
cm_send_mra(struct plv_cm_id *id)
{
	struct cm_message mra = addressed(id, CM_MRA);

	mra.subject = id->passive ? CM_ABOUT_REQ : CM_ABOUT_REP;
	mra.response_time = DECISION_TIME;
	transmit(id, &mra, detour_of(id->copies++));
}

void
cm_send_rtu(struct plv_cm_id *id)
{
	compose(id, CM_RTU, NULL, 0);
	cm_resend(id);
	cm_established(id);
}

void
cm_send_dreq(struct plv_cm_id *id)
{
	struct cm_message *dreq = compose(id, CM_DREQ, NULL, 0);

	arc4random_buf(&dreq->transaction, sizeof(dreq->transaction));
	dreq->qp_num = id->info.peer_qpn;
	/* The flush releases any ACK that the QP is holding back, which must not be overtaken. */
	cm_await(id, CM_DREQ_SENT, FIRST_INTERVAL_NS);
	cm_resend(id);
}

void
cm_send_ping(struct plv_cm_id *id)
{
	struct cm_message ping = addressed(id, CM_DREQ);

	/* No id, but what takes it to the same process. */
	ping.receiver_id &= ~CM_24_BITS;
	/* No QP either, but the way by which to answer. */
	ping.qp_num = detour_of(id->peer->moves);
	transmit(id, &ping, ping.qp_num);
}

static void
give_up(struct plv_cm_id *id)
{
	if (id->state == CM_DREQ_SENT) {
		cm_disconnected(id);
		return;
	}
	id->cm->protocol->reject(id, CM_REJ_TIMEOUT, NULL, 0);
	if (id->mra_received)
		cm_fail_by_peer(id, ETIMEDOUT, "neither accepted nor rejected in time");
	else if (id->found_no_listener)
		cm_fail_by_peer(id, ECONNREFUSED,
				"was awaited for %" PRIu64 " ms: nothing listens on that port",
				id->timeout / PLV_MS);
	else
		cm_fail_by_peer(id, ETIMEDOUT, "did not answer in %" PRIu64 " ms",
				id->timeout / PLV_MS);
}

static void
repeat(struct plv_cm_id *id, uint64_t now)
{
	/* A server may have come since, and the device may know that it can never be reached. */
	if (id->state == CM_REQ_SENT && !id->mra_received) {
		id->cm->gsi.av = (struct plv_av){ 0 };
		if (id->seeks_localhost) {
			cm_seek_localhost(id);
			describe_path(id, &id->sent);
		}
	}
	if (cm_resend(id) == -EACCES && id->state == CM_REQ_SENT) {
		cm_fail(id, -EACCES);
		return;
	}
	id->interval = RTE_MIN(id->interval * 3 / 2, LONGEST_INTERVAL_NS);
	schedule(id, now);
}

void
cm_run_timers(struct plv_cm *cm, uint64_t now)
{
	struct plv_cm_id *next;
	int budget = TIMERS_AT_ONCE;

	if (now < cm->next_timer)
		return;
	cm->next_timer = 0;
	for (struct plv_cm_id *id = TAILQ_FIRST(&cm->timed); id; id = next) {
		next = TAILQ_NEXT(id, timer_link);
		if (now < id->resend_at || budget-- <= 0) {
			note_timer(id);
		} else if (now >= id->deadline) {
			give_up(id);
		} else {
			repeat(id, now);
		}
	}
}
