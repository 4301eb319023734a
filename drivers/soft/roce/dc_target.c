/* SPDX-License-Identifier: BSD-3-Clause */
/* A DCT's sessions: finding, opening and forgetting them. */
#include "soft/core/dc.h"
#include "soft/roce/transport.h"
#include "verbs/gid.h"

#define BUCKET_BITS SOFT_HOST_HASH_BITS
/* Longer than a connection with the default timeout rides out. */
#define ABANDONED_NS (20 * PLV_SECOND)

/* The initiators of one hash: their sessions, and all that is left of the forgotten ones. */
struct roce_dc_bucket {
	LIST_HEAD(, roce_qp) sessions;
	uint64_t floor;	   /* no session is opened for a stamp up to this; it never falls */
	uint64_t heard_at; /* the last packet of any that was forgotten while open, or 0 */
	uint32_t held;	   /* apart from those: the sessions of the addresses with this hash */
};

int
roce_dct_prepare(struct roce_qp *dct)
{
	if (!dct->dc.buckets)
		dct->dc.buckets = calloc(1u << BUCKET_BITS, sizeof(*dct->dc.buckets));
	return dct->dc.buckets ? 0 : plv_fail(ENOMEM, "no memory for the DCT's table");
}

void
roce_dct_release(struct roce_qp *qp)
{
	if (qp->dc.bucket) {
		LIST_REMOVE(qp, dc.bucket_link);
		--*qp->dc.held_by_host;
	}
	free(qp->dc.buckets);
}

static struct roce_dc_bucket *
bucket_of(const struct roce_qp *dct, const struct roce_dc_trailer *trailer)
{
	uint32_t hash = (trailer->id.incarnation + trailer->source_qpn) * 0x9e3779b1u;

	return &dct->dc.buckets[hash >> (32 - BUCKET_BITS)];
}

static uint32_t *
held_by(const struct roce_qp *dct, const struct plv_gid *host)
{
	return &dct->dc.buckets[soft_host_hash(host)].held;
}

static inline struct roce_qp *
find(const struct roce_dc_bucket *bucket, const uint8_t *ip, const struct roce_dc_trailer *trailer)
{
	struct roce_qp *session;

	LIST_FOREACH(session, &bucket->sessions, dc.bucket_link)
		if (session->path.dest_qpn == trailer->source_qpn &&
		    session->dc.id.incarnation == trailer->id.incarnation &&
		    roce_comes_from(ip, &session->path.av.dgid))
			break;
	return session;
}

static inline uint64_t
arrival_time(const struct roce_qp *dct)
{
	struct roce_poller *poller = roce_poller_of(dct);

	if (!poller->dc.now)
		poller->dc.now = soft_now(&poller->soft);
	return poller->dc.now;
}

static uint64_t
silence_of(const struct roce_qp *session)
{
	const uint64_t now = arrival_time(session);

	return now - RTE_MIN(session->dc.heard_at, now);
}

static struct plv_av
way_back(const struct roce_qp *dct, const uint8_t *ip)
{
	struct plv_av av = dct->soft.base.attr.av;

	av.dgid = roce_source_of(ip);
	return av;
}

/* There is no session to answer, so the DCT does. */
static __attribute__((cold)) void
refuse(struct roce_qp *dct, const uint8_t *ip, const struct roce_dc_trailer *trailer,
       enum roce_dc_reason reason)
{
	const struct roce_dc_bucket *bucket = bucket_of(dct, trailer);
	uint64_t age = bucket->heard_at ? arrival_time(dct) - bucket->heard_at : UINT64_MAX;
	bool has_key = reason != ROCE_DC_WRONG_KEY;
	struct plv_av av = way_back(dct, ip);
	struct roce_packet packet;

	roce_drop(soft_poller_of(&dct->soft), ROCE_DC_REFUSALS);
	roce_path_set(dct, &av, trailer->source_qpn);
	dct->dc.id = trailer->id;
	if (!roce_begin(dct, &packet, ROCE_DC_REFUSE, 0, 0))
		return;
	roce_put32(packet.data + ROCE_BTH, (uint32_t)reason << 24);
	roce_put64(packet.data + ROCE_BTH + 4, has_key ? bucket->floor : 0);
	roce_put64(packet.data + ROCE_BTH + 12, has_key ? age : 0);
	roce_commit(dct, &packet, 0);
}

/*
 * The least recently used session, if its initiator has left or its lease has run out.
 * A host that has half of them must leave alone those that others have only just used.
 */
static struct roce_qp *
find_spare(const struct roce_qp *dct, const struct plv_gid *host)
{
	const bool is_greedy = *held_by(dct, host) >= SOFT_MAX_DC_SESSIONS / 2;
	struct soft_qp *soft;

	TAILQ_FOREACH_REVERSE(soft, &dct->soft.sessions, soft_waitq, session_link)
	{
		struct roce_qp *session = (struct roce_qp *)soft;
		const uint64_t silence = silence_of(session);

		/* Its initiator waits to be invited. */
		if (soft->claim.queue && silence < ABANDONED_NS)
			continue;
		if (silence >= ROCE_DC_LEASE)
			return session;
		if (session->dc.open)
			break;
		if (!is_greedy || plv_gid_equal(host, &session->path.av.dgid))
			return session;
	}
	return NULL;
}

static struct roce_qp *
reclaim(struct roce_qp *dct, const struct plv_gid *host)
{
	struct roce_qp *session = find_spare(dct, host);

	if (!session)
		return NULL;

	struct roce_dc_bucket *bucket = session->dc.bucket;

	bucket->floor = RTE_MAX(bucket->floor, session->dc.id.stamp);
	if (session->dc.open)
		bucket->heard_at = RTE_MAX(bucket->heard_at, session->dc.heard_at);
	roce_count(dct, SOFT_DC_RECLAIMS);
	return session;
}

/* `session` is that of the initiator's previous connection, or NULL. */
static struct roce_qp *
open_session(struct roce_qp *dct, struct roce_qp *session, const uint8_t *ip,
	     const struct roce_dc_trailer *trailer)
{
	struct roce_dc_bucket *bucket = bucket_of(dct, trailer);
	struct plv_av av = way_back(dct, ip);

	if (!session && trailer->id.stamp > bucket->floor)
		session = (struct roce_qp *)soft_session_add(&dct->soft) ?: reclaim(dct, &av.dgid);
	if (!session) {
		/* The initiator will use a new stamp, so a late copy must find this one shut. */
		bucket->floor = RTE_MAX(bucket->floor, trailer->id.stamp);
		refuse(dct, ip, trailer, ROCE_DC_NO_SESSION);
		return NULL;
	}
	soft_session_bind(&session->soft, &av, trailer->source_qpn);
	session->service = ROCE_RC;
	session->trailer = ROCE_DC_TRAILER;
	session->pkey = dct->pkey;
	roce_mtu_set(session, RTE_MIN(dct->mtu, 1u << (trailer->flags & ROCE_DC_MTU_MASK)));
	roce_path_set(session, &av, trailer->source_qpn);
	TAILQ_INIT(&session->resp.stash);
	session->resp.expected = trailer->id.first_psn;
	session->dc = (struct roce_dc){ .id = trailer->id,
					.open = true,
					.can_leave = trailer->flags & ROCE_DC_CAN_LEAVE,
					.bucket = bucket,
					.held_by_host = held_by(dct, &av.dgid) };
	++*session->dc.held_by_host;
	LIST_INSERT_HEAD(&bucket->sessions, session, dc.bucket_link);
	return session;
}

static void
close_session(struct roce_qp *session)
{
	struct soft_waitq *sessions = &session->soft.dct->sessions;

	session->dc.open = false;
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
	const uint64_t now = arrival_time(dct);
	struct soft_qp *session;

	if (now - dct->dc.searched_at < ABANDONED_NS / 16)
		return;
	dct->dc.searched_at = now;
	TAILQ_FOREACH(session, &dct->soft.sessions, session_link)
		if (session->in.rqe && silence_of((struct roce_qp *)session) >= ABANDONED_NS)
			soft_session_end(session);
}

static inline void
serve(struct roce_qp *session, const struct roce_packet *packet, struct roce_frame *frame)
{
	session->dc.heard_at = arrival_time(session);
	roce_poller_of(session)->dc.requests++;
	soft_session_touch(&session->soft);
	if (unlikely(!soft_qp_can_receive(&session->soft))) {
		if (session->resp.last_word && frame->ack_req)
			roce_on_request_after_failure(session);
		return;
	}
	if (unlikely(roce_met_congestion(packet->ip)))
		roce_on_congestion(session);
	roce_on_request(session, frame);
	if (unlikely(session->soft.claim.queue))
		end_abandoned_sessions((struct roce_qp *)session->soft.dct);
}

/* For a packet that has no session, or not the key. */
static bool
admits(struct roce_qp *dct, const uint8_t *ip, const struct roce_dc_trailer *trailer,
       bool is_request)
{
	const struct plv_av av = way_back(dct, ip);
	const enum soft_verdict verdict = soft_dct_admit(&dct->soft, &av.dgid, trailer->key);

	if (verdict == SOFT_ACCESS_ERROR && is_request)
		refuse(dct, ip, trailer, ROCE_DC_WRONG_KEY);
	else if (verdict)
		soft_count(soft_poller_of(&dct->soft), SOFT_RX_DROPS, 1);
	return !verdict;
}

void
roce_dct_accept(struct roce_qp *dct, const struct roce_packet *packet, struct roce_frame *frame,
		const struct roce_dc_trailer *trailer)
{
	struct soft_poller *poller = soft_poller_of(&dct->soft);
	bool is_request = packet->data[0] < ROCE_CNP && !(frame->format.traits & ROCE_IS_RESPONSE);

	if (unlikely(!roce_pkeys_match(dct->pkey, roce_get16(packet->data + 2)))) {
		roce_drop(poller, ROCE_PKEY_VIOLATIONS);
		return;
	}

	struct roce_qp *session = find(bucket_of(dct, trailer), packet->ip, trailer);
	const bool is_new = !session || trailer->id.stamp > session->dc.id.stamp;

	if (unlikely(is_new || trailer->key != dct->soft.base.init.dc_key) &&
	    !admits(dct, packet->ip, trailer, is_request))
		return;
	if (unlikely(is_new) && is_request) {
		session = open_session(dct, session, packet->ip, trailer);
		if (!session)
			return;
	}
	if (unlikely(!session || trailer->id.stamp != session->dc.id.stamp || !session->dc.open))
		roce_drop(poller, ROCE_DC_STALE);
	else if (likely(is_request))
		serve(session, packet, frame);
	else if (packet->data[0] == ROCE_DC_DISCONNECT)
		close_session(session);
}
