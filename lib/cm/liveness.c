/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Noticing that a connection has died. Silence is no evidence, so idle peers are probed for some.
 *
 * A probe is a copy of the handshake's last message, which any CM must expect. A new process at
 * the address rejects it; where there is none, the device returns it.
 */
#include <search.h>
#include <sys/eventfd.h>

#include "cm/internal.h"

#define SLOW_PROBE_NS PLV_SECOND
#define QUICK_PROBE_NS (50 * PLV_MS)
#define PROBES_PER_KEEP_ALIVE 4
#define PEERS_AT_ONCE 32
/* Each rejection brings so many more probes, so that the dead are all found in few round trips. */
#define PROBES_PER_REJECTION 2
#define PROBES_IN_FLIGHT 64

static int
compare_peers(const void *a, const void *b)
{
	return memcmp(a, b, offsetof(struct cm_peer, users));
}

static struct cm_peer *
find_peer(struct plv_cm *cm, const struct plv_gid *ip, uint32_t process)
{
	struct cm_peer **found = tfind(&(struct cm_peer){ .ip = *ip, .process = process },
				       &cm->peers, compare_peers);

	return found ? *found : NULL;
}

static uint32_t
process_of(const struct plv_cm_id *id)
{
	return id->info.peer_qpn >> PLV_QPN_PROCESS_SHIFT;
}

int
cm_peer_join(struct plv_cm_id *id)
{
	struct cm_peer *peer = find_peer(id->cm, &id->info.peer.ip, process_of(id));

	if (!peer) {
		peer = calloc(1, sizeof(*peer));
		if (peer)
			*peer = (struct cm_peer){ .ip = id->info.peer.ip,
						  .process = process_of(id) };
		if (!peer || !tsearch(peer, &id->cm->peers, compare_peers)) {
			free(peer);
			return plv_fail(ENOMEM, "out of memory");
		}
		TAILQ_INIT(&peer->connections);
	}
	peer->users++;
	cm_peer_leave(id);
	id->peer = peer;
	return 0;
}

static void
unschedule(struct cm_peer *peer)
{
	if (peer->queue)
		TAILQ_REMOVE(peer->queue, peer, link);
	peer->queue = NULL;
}

void
cm_peer_leave(struct plv_cm_id *id)
{
	struct cm_peer *peer = id->peer;

	if (!peer)
		return;
	if (peer->next_probed == id)
		peer->next_probed = TAILQ_NEXT(id, peer_link);
	if (id->established_at)
		TAILQ_REMOVE(&peer->connections, id, peer_link);
	if (TAILQ_EMPTY(&peer->connections))
		unschedule(peer);
	id->peer = NULL;
	if (--peer->users)
		return;
	tdelete(peer, &id->cm->peers, compare_peers);
	free(peer);
}

static bool
is_probed_quickly(const struct cm_peer *peer)
{
	return peer->keep_alive && peer->keep_alive < PROBES_PER_KEEP_ALIVE * SLOW_PROBE_NS;
}

static uint64_t
interval_of(const struct cm_peer *peer)
{
	return is_probed_quickly(peer) ? QUICK_PROBE_NS : SLOW_PROBE_NS;
}

static void
schedule(struct plv_cm *cm, struct cm_peer *peer, uint64_t now)
{
	unschedule(peer);
	peer->queue = &cm->probed[is_probed_quickly(peer)];
	peer->probe_at = now + interval_of(peer);
	TAILQ_INSERT_TAIL(peer->queue, peer, link);
}

void
cm_watch(struct plv_cm_id *id)
{
	struct cm_peer *peer = id->peer;

	id->established_at = plv_now_ns();
	TAILQ_INSERT_TAIL(&peer->connections, id, peer_link);
	if (id->keep_alive)
		peer->keep_alive = RTE_MIN(peer->keep_alive ?: UINT64_MAX, id->keep_alive);
	if (peer->queue != &id->cm->probed[is_probed_quickly(peer)])
		schedule(id->cm, peer, id->established_at);
}

static void
probe(struct plv_cm_id *id, uint64_t now)
{
	id->probed_at = id->peer->probed_at = now;
	cm_send_probe(id);
}

/* If the peer has restarted, its oldest connection is among those that it has lost. */
void
cm_probe_oldest(const struct plv_cm_id *id)
{
	const struct cm_peer *peer = find_peer(id->cm, &id->info.peer.ip, process_of(id));
	const uint64_t now = plv_now_ns();

	if (peer && peer->queue && now - peer->probed_at >= QUICK_PROBE_NS)
		probe(TAILQ_FIRST(&peer->connections), now);
}

void
cm_on_stale(struct plv_cm_id *id)
{
	struct plv_cm_id *other = TAILQ_FIRST(&id->peer->connections);
	const uint64_t now = plv_now_ns();

	for (int seen = 0, sent = 0;
	     other && seen < PROBES_IN_FLIGHT && sent < PROBES_PER_REJECTION;
	     other = TAILQ_NEXT(other, peer_link), seen++) {
		if (other != id && now - other->probed_at >= QUICK_PROBE_NS) {
			probe(other, now);
			sent++;
		}
	}
	cm_disconnected(id);
}

/* The peer may be freed. */
static void
end_older(const struct cm_peer *peer, uint64_t sent_at)
{
	for (struct plv_cm_id *dead = peer ? TAILQ_FIRST(&peer->connections) : NULL, *next;
	     dead && dead->established_at <= sent_at; dead = next) {
		next = TAILQ_NEXT(dead, peer_link);
		cm_disconnected(dead);
	}
}

/* A request may come before its server does, so that one is just repeated. */
void
cm_on_returned(struct plv_cm *cm, const struct gsi_route *from, const struct cm_message *message)
{
	const struct plv_gid *ip = &from->av.dgid;
	struct plv_cm_id *id = cm_find(cm, CM_BY_LOCAL_ID, PLV_CM_TCP, message->sender_id, NULL);

	if (!id || message->receiver_id != id->peer_id || message->type == CM_REQ ||
	    !plv_gid_equal(ip, &id->info.peer.ip))
		return;
	if (id->state == CM_REP_SENT) {
		/* The first may have overtaken the RTU of a peer that has ended since. */
		if (id->reply_was_returned)
			cm_fail_by_peer(id, ECONNRESET, "has gone");
		else
			id->reply_was_returned = true;
	} else if (id->state == CM_DREQ_SENT) {
		cm_disconnected(id);
	} else if (id->state == CM_ESTABLISHED) {
		const uint64_t sent_at = RTE_MAX(id->probed_at, id->established_at);

		if (from->by_sibling)
			end_older(id->peer, sent_at);
		else
			for (uint32_t process = 0; process <= UINT8_MAX; process++)
				end_older(find_peer(cm, ip, process), sent_at);
	}
}

static void
on_qp_failure(struct plv_qp_watcher *watcher)
{
	struct plv_cm_id *id = container_of(watcher, struct plv_cm_id, watcher);
	struct plv_cm *cm = id->cm;

	pthread_mutex_lock(&cm->failed_lock);
	if (!id->qp_has_failed)
		TAILQ_INSERT_TAIL(&cm->failed, id, failed_link);
	id->qp_has_failed = true;
	pthread_mutex_unlock(&cm->failed_lock);
	eventfd_write(cm->signal, 1);
}

void
cm_watch_qp(struct plv_cm_id *id, bool watch)
{
	id->watcher.on_failure = on_qp_failure;
	plv_qp_watch(id->qp, watch ? &id->watcher : NULL);
	if (watch)
		return;
	GUARD_MUTEX(&id->cm->failed_lock);
	if (id->qp_has_failed)
		TAILQ_REMOVE(&id->cm->failed, id, failed_link);
	id->qp_has_failed = false;
}

static struct plv_cm_id *
first_failed(struct plv_cm *cm)
{
	GUARD_MUTEX(&cm->failed_lock);
	return TAILQ_FIRST(&cm->failed);
}

/* Time in which this CM did not run is not held against the peer. The peer may be freed. */
static void
probe_peer(struct plv_cm *cm, struct cm_peer *peer, uint64_t now)
{
	struct plv_cm_id *oldest = TAILQ_FIRST(&peer->connections), *next;
	struct plv_cm_id *other = peer->next_probed ?: TAILQ_NEXT(oldest, peer_link);
	const uint64_t silence = peer->silence;

	schedule(cm, peer, now);
	peer->silence += interval_of(peer);
	probe(oldest, now);
	if (other && other != oldest)
		probe(other, now);
	peer->next_probed = other ? TAILQ_NEXT(other, peer_link) : NULL;
	if (!peer->keep_alive)
		return;
	peer->moves += silence > 0;
	/* A copy of a reply is confirmed again, but that of a confirmation gets no answer. */
	if (!oldest->passive || peer->moves)
		cm_send_ping(oldest);
	if (silence < peer->keep_alive)
		return;
	for (struct plv_cm_id *id = oldest; id; id = next) {
		next = TAILQ_NEXT(id, peer_link);
		if (!id->keep_alive || silence < id->keep_alive)
			continue;
		if (id->qp)
			plv_qp_note_silence(id->qp, silence);
		cm_abort(id);
	}
}

void
cm_check_connections(struct plv_cm *cm, uint64_t now)
{
	struct plv_cm_id *id;
	struct cm_peer *peer;

	while ((id = first_failed(cm))) {
		if (id->state == CM_ESTABLISHED) {
			cm_abort(id);
		} else {
			cm->protocol->reject(id, CM_REJ_TIMEOUT, NULL, 0);
			cm_fail(id,
				plv_fail(ECONNRESET, "the QP failed before the peer confirmed"));
		}
	}
	for (size_t i = 0; i < RTE_DIM(cm->probed); i++)
		for (int budget = PEERS_AT_ONCE;
		     budget && (peer = TAILQ_FIRST(&cm->probed[i])) && peer->probe_at <= now;
		     budget--)
			probe_peer(cm, peer, now);
}

uint64_t
cm_next_wake(const struct plv_cm *cm)
{
	uint64_t next = cm->next_timer;

	for (size_t i = 0; i < RTE_DIM(cm->probed); i++)
		if (!TAILQ_EMPTY(&cm->probed[i]))
			next = RTE_MIN(next ?: UINT64_MAX, TAILQ_FIRST(&cm->probed[i])->probe_at);
	return next;
}
