/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Finding, opening and forgetting sessions. Their `holder` is the DCT that a packet names, or for
 * shared ones the poller's.
 */
#include "soft/roce/dc/dc.h"

#define BUCKET_BITS SOFT_HOST_HASH_BITS
/* Longer than a connection with the default timeout rides out. */
#define ABANDONED_NS (20 * PLV_SECOND)

/* The initiators of one hash: their sessions, and all that is left of the forgotten ones. */
struct dc_bucket {
	LIST_HEAD(, dc_qp) sessions;
	uint64_t floor;	   /* no session is opened for a stamp up to this; it never falls */
	uint64_t heard_at; /* the last packet of any that was forgotten while open, or 0 */
	uint32_t held;	   /* apart from those: the sessions of the addresses with this hash */
};

static bool
add_buckets(struct roce_qp *holder)
{
	dc_of(holder)->buckets = calloc(1u << BUCKET_BITS, sizeof(struct dc_bucket));
	return dc_of(holder)->buckets;
}

void
dct_free_holder(struct roce_extension_poller *state)
{
	struct dc_poller *poller = (struct dc_poller *)state;

	if (!poller->holder)
		return;
	soft_holder_fini(&poller->holder->soft);
	free(dc_of(poller->holder)->buckets);
	free(poller->holder);
	poller->holder = NULL;
}

/* It outlives every DCT, so that the end of one takes no connection from the others. */
static bool
add_holder(struct dc_poller *poller, const struct roce_qp *dct)
{
	poller->holder = plv_zalloc(sizeof(struct dc_qp));
	if (poller->holder &&
	    !(soft_holder_init(&poller->holder->soft, &dct->soft) && add_buckets(poller->holder)))
		dct_free_holder(&poller->base);
	return poller->holder;
}

int
dct_prepare(struct roce_qp *dct)
{
	struct dc_poller *poller = dc_poller_of(dct);

	return (poller->holder || add_holder(poller, dct)) && add_buckets(dct)
		       ? 0
		       : plv_fail(ENOMEM, "no memory for the DCT's table");
}

/* A shared session may owe an ACK for this DCT, which a repeated request could no longer get. */
void
dct_stop(struct roce_qp *qp)
{
	if (qp->soft.base.init.type != PLV_QPT_DCT || !dc_poller_of(qp)->holder->soft.session_count)
		return;
	roce_send_acks(roce_poller_of(qp));
	roce_flush(qp);
}

void
dct_release(struct roce_qp *qp)
{
	if (dc_of(qp)->bucket) {
		LIST_REMOVE(dc_of(qp), bucket_link);
		--*dc_of(qp)->held_by_host;
	}
	free(dc_of(qp)->buckets);
}

static inline struct roce_qp *
holder_for(struct roce_qp *dct, const struct dc_sender *sender)
{
	return sender->is_shared ? dc_poller_of(dct)->holder : dct;
}

static struct dc_bucket *
bucket_of(const struct roce_qp *holder, const struct dc_sender *sender)
{
	uint32_t hash = (sender->id.incarnation + sender->qpn) * 0x9e3779b1u;

	return &dc_of(holder)->buckets[hash >> (32 - BUCKET_BITS)];
}

static uint32_t *
held_by(const struct roce_qp *holder, const struct plv_gid *host)
{
	return &dc_of(holder)->buckets[soft_host_hash(host)].held;
}

static inline bool
belongs_to(const struct dc_qp *session, const struct roce_packet *packet,
	   const struct dc_sender *sender)
{
	return session->roce.path.dest_qpn == sender->qpn &&
	       session->id.incarnation == sender->id.incarnation &&
	       roce_comes_from(packet, &session->roce.path.av.dgid);
}

/* The last to be used comes first: among many DCTs, the table would be another cache miss. */
static inline struct roce_qp *
find(const struct roce_qp *holder, const struct roce_packet *packet, const struct dc_sender *sender)
{
	struct dc_qp *session = (struct dc_qp *)TAILQ_FIRST(&holder->soft.sessions);

	if (!session || belongs_to(session, packet, sender))
		return (struct roce_qp *)session;
	LIST_FOREACH(session, &bucket_of(holder, sender)->sessions, bucket_link)
		if (belongs_to(session, packet, sender))
			break;
	return (struct roce_qp *)session;
}

static uint64_t
silence_of(const struct roce_qp *session)
{
	const uint64_t now = roce_arrival_time(session);

	return now - RTE_MIN(dc_of(session)->heard_at, now);
}

static struct plv_av
reply_av(const struct roce_qp *dct, const struct roce_packet *packet)
{
	struct plv_av av = dct->soft.base.attr.av;

	av.dgid = roce_source_of(packet);
	av.sgid_index = roce_answering_gid(dct->soft.dev, packet);
	return av;
}

/* There is no session to answer, so the DCT does. */
static __attribute__((cold)) void
refuse(struct roce_qp *dct, const struct roce_packet *packet, const struct dc_sender *sender,
       enum dc_reason reason)
{
	const struct dc_bucket *bucket = bucket_of(holder_for(dct, sender), sender);
	uint64_t age = bucket->heard_at ? roce_arrival_time(dct) - bucket->heard_at : UINT64_MAX;
	bool has_key = reason != ROCE_DC_WRONG_KEY;
	struct plv_av av = reply_av(dct, packet);
	struct roce_packet answer;

	roce_qp_drop(dct, roce_extension_counter(dct, DC_REFUSALS));
	/* It has no path of its own to move, so it follows the sender's moves. */
	av.flow_label = roce_source_port(packet->ip);
	roce_path_set(dct, &av, sender->qpn);
	dct->path.src_port = roce_source_port(packet->ip);
	dc_of(dct)->id = sender->id;
	if (!roce_begin_sized(dct, &answer, ROCE_DC_REFUSE,
			      be32toh(packet->bth->psn) & PLV_PSN_MASK,
			      ROCE_BTH + sizeof(struct dc_refusal), 0))
		return;
	*(struct dc_refusal *)roce_next_header(answer.bth) =
		(struct dc_refusal){ .reason = reason,
				     .floor = htobe64(has_key ? bucket->floor : 0),
				     .age = htobe64(has_key ? age : 0) };
	roce_commit(dct, &answer, 0);
}

/*
 * The least recently used session, if its initiator has left or its lease has run out.
 * A host that has half of them must leave alone those that others have only just used.
 */
static struct roce_qp *
find_spare(const struct roce_qp *holder, const struct plv_gid *host)
{
	const bool has_half = *held_by(holder, host) >= SOFT_MAX_DC_SESSIONS / 2;
	struct soft_qp *soft;

	TAILQ_FOREACH_REVERSE(soft, &holder->soft.sessions, soft_waitq, session_link)
	{
		struct roce_qp *session = (struct roce_qp *)soft;
		const uint64_t silence = silence_of(session);

		/* Its initiator waits for a ready ACK. */
		if (soft->rnr_wait.queue && silence < ABANDONED_NS)
			continue;
		if (silence >= ROCE_DC_LEASE)
			return session;
		if (dc_of(session)->open)
			break;
		if (!has_half || plv_gid_equal(host, &session->path.av.dgid))
			return session;
	}
	return NULL;
}

static struct roce_qp *
reclaim(struct roce_qp *holder, const struct plv_gid *host)
{
	struct roce_qp *session = find_spare(holder, host);

	if (!session)
		return NULL;

	struct dc_bucket *bucket = dc_of(session)->bucket;

	bucket->floor = RTE_MAX(bucket->floor, dc_of(session)->id.stamp);
	if (dc_of(session)->open)
		bucket->heard_at = RTE_MAX(bucket->heard_at, dc_of(session)->heard_at);
	roce_count(holder, SOFT_DC_RECLAIMS);
	return session;
}

static uint32_t
mtu_for(const struct roce_qp *dct, const struct dc_sender *sender)
{
	return RTE_MIN(dct->mtu, 1u << (sender->flags & ROCE_DC_MTU_MASK));
}

/* For a session whose responder is zero. */
static void
begin_connection(struct roce_qp *session, const struct dc_sender *sender)
{
	struct dc_qp *dc = dc_of(session);

	TAILQ_INIT(&session->resp.reorder);
	session->resp.expected = sender->id.first_psn;
	dc->id = sender->id;
	dc->open = true;
	dc->is_evictable = sender->flags & ROCE_DC_EVICTABLE;
}

/* An initiator that comes back to a sound session keeps all of it but the responder. */
static bool
renew_session(const struct roce_qp *dct, struct roce_qp *session, const struct roce_packet *packet,
	      const struct dc_sender *sender)
{
	if (!PLV_FAST_PATHS || session->mtu != mtu_for(dct, sender) ||
	    session->path.av.sgid_index != roce_answering_gid(dct->soft.dev, packet) ||
	    !soft_session_renew(&session->soft))
		return false;
	roce_responder_stop(session);
	memset(&session->resp, 0, offsetof(struct roce_responder, atomic_psns));
	session->peer = (struct roce_peer){ 0 };
	begin_connection(session, sender);
	return true;
}

/* `session` is that of the initiator's previous connection, or NULL. */
static struct roce_qp *
open_session(struct roce_qp *dct, struct roce_qp *session, const struct roce_packet *packet,
	     const struct dc_sender *sender)
{
	struct roce_qp *holder = holder_for(dct, sender);
	struct dc_bucket *bucket = bucket_of(holder, sender);
	struct plv_av av = reply_av(dct, packet);

	if (!session && sender->id.stamp > bucket->floor)
		session = (struct roce_qp *)soft_session_add(&holder->soft)
				  ?: reclaim(holder, &av.dgid);
	if (!session) {
		/* The initiator will use a new stamp, so a late copy must find this one shut. */
		bucket->floor = RTE_MAX(bucket->floor, sender->id.stamp);
		refuse(dct, packet, sender, ROCE_DC_NO_SESSION);
		return NULL;
	}
	soft_session_bind(&session->soft, &av, sender->qpn);
	session->service = ROCE_RC;
	session->extension = dct->extension;
	session->extension_poller = dct->extension_poller;
	session->trailer = dct->trailer;
	session->pkey = dct->pkey;
	roce_mtu_set(session, mtu_for(dct, sender));
	roce_path_set(session, &av, sender->qpn);
	begin_connection(session, sender);

	struct dc_qp *dc = dc_of(session);

	dc->bucket = bucket;
	dc->held_by_host = held_by(holder, &av.dgid);
	++*dc->held_by_host;
	LIST_INSERT_HEAD(&bucket->sessions, dc, bucket_link);
	return session;
}

static void
close_session(struct roce_qp *session)
{
	struct soft_waitq *sessions = &session->soft.dct->sessions;

	dc_of(session)->open = false;
	TAILQ_REMOVE(sessions, &session->soft, session_link);
	TAILQ_INSERT_TAIL(sessions, &session->soft, session_link);
}

/*
 * Initiators that have left messages unfinished keep their receives until others need them.
 * Should one go on after all, the rest of its message is an invalid request.
 */
static __attribute__((cold)) void
end_abandoned_sessions(struct roce_qp *dct)
{
	const uint64_t now = roce_arrival_time(dct);
	struct soft_qp *session;

	if (now - dc_of(dct)->searched_at < ABANDONED_NS / 16)
		return;
	dc_of(dct)->searched_at = now;
	TAILQ_FOREACH(session, &dct->soft.sessions, session_link)
		if (session->in.rqe && silence_of((struct roce_qp *)session) >= ABANDONED_NS)
			soft_session_end(session);
}

static inline void
serve(struct roce_qp *session, const struct roce_packet *packet, struct roce_frame *frame,
      const struct dc_sender *sender)
{
	dc_of(session)->heard_at = roce_arrival_time(session);
	dc_poller_of(session)->requests++;
	soft_session_touch(&session->soft);
	if (unlikely(!soft_qp_can_receive(&session->soft))) {
		if (session->resp.fatal_syndrome && frame->ack_req)
			roce_on_request_after_failure(session);
		return;
	}
	if (unlikely(roce_met_congestion(packet)))
		roce_on_congestion(session);
	if (sender->is_shared)
		dct_serve_shared(session, frame, sender->key);
	else if (packet->bth->opcode == ROCE_BUNDLE)
		roce_on_bundle(session, frame);
	else
		roce_on_request(session, frame);
	if (unlikely(session->soft.rnr_wait.queue))
		end_abandoned_sessions((struct roce_qp *)session->soft.dct);
}

/* A session that cannot wait for a receive would only be in the way of other initiators. */
void
dct_on_not_ready(struct roce_qp *session)
{
	if (dc_of(session)->is_evictable && !session->soft.rnr_wait.queue && !session->soft.in.open)
		dc_evict(session);
}

/* Its initiator gets a full lease to come. */
void
dct_on_ready(struct roce_qp *session)
{
	dc_of(session)->heard_at = roce_now(session);
}

/* For a packet that has no session, or not the key. */
static bool
admits(struct roce_qp *dct, const struct roce_packet *packet, const struct dc_sender *sender,
       bool is_request)
{
	const struct plv_av av = reply_av(dct, packet);
	const enum soft_verdict verdict = soft_dct_admit(&dct->soft, &av.dgid, sender->key);

	if (verdict == SOFT_ACCESS_ERROR && is_request)
		refuse(dct, packet, sender, ROCE_DC_WRONG_KEY);
	else if (verdict)
		soft_count(soft_poller_of(&dct->soft), SOFT_RX_DROPS, 1);
	return !verdict;
}

void
dct_accept(struct roce_qp *dct, const struct roce_packet *packet, struct roce_frame *frame,
	   const struct dc_sender *sender)
{
	struct soft_poller *poller = soft_poller_of(&dct->soft);
	const bool is_request = dc_is_request(packet->bth->opcode);

	if (unlikely(!roce_pkeys_match(dct->pkey, be16toh(packet->bth->pkey)))) {
		roce_drop(poller, ROCE_PKEY_VIOLATIONS);
		return;
	}

	struct roce_qp *session = find(holder_for(dct, sender), packet, sender);
	const bool is_new = !session || sender->id.stamp > dc_of(session)->id.stamp;

	if (unlikely(is_new || sender->key != dct->soft.base.init.dc_key) &&
	    !admits(dct, packet, sender, is_request))
		return;
	if (unlikely(is_new) && is_request &&
	    !(session && renew_session(dct, session, packet, sender))) {
		session = open_session(dct, session, packet, sender);
		if (!session)
			return;
	}
	if (unlikely(!session || sender->id.stamp != dc_of(session)->id.stamp ||
		     !dc_of(session)->open))
		roce_drop(poller, roce_extension_counter(dct, DC_STALE));
	else if (likely(is_request))
		serve(session, packet, frame, sender);
	else if (packet->bth->opcode == ROCE_DC_DISCONNECT)
		close_session(session);
}
