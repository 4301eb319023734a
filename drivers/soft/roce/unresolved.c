/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Datagrams whose next hop is being resolved, and that must not pool up those for other hosts. They
 * are copied and complete. When the room is used up the oldest goes: its host is the least likely.
 */
#include "soft/roce/internal.h"

#define MAX_DATAGRAMS 2048

struct datagram {
	TAILQ_ENTRY(datagram) link; /* by age, or among the free */
	STAILQ_ENTRY(datagram) host_link;
	struct roce_next_hop *host;
	struct plv_av av;
	uint32_t dest_qpn;
	uint16_t src_port, length;
};

struct roce_next_hop {
	LIST_ENTRY(roce_next_hop) link; /* with its hash, or among the free */
	STAILQ_HEAD(, datagram) datagrams;
	struct roce_poller *poller;
	struct soft_timer timer;
	uint64_t since;
};

struct roce_unresolved {
	TAILQ_HEAD(, datagram) by_age, free_datagrams;
	LIST_HEAD(, roce_next_hop) free_hosts;
	uint32_t used; /* of each array; the rest has never been touched */
	struct datagram datagrams[MAX_DATAGRAMS];
	struct roce_next_hop hosts[MAX_DATAGRAMS];
	uint8_t bytes[MAX_DATAGRAMS][ROCE_MAX_PACKET];
};

struct roce_unresolved *
roce_unresolved_new(void)
{
	struct roce_unresolved *pool = malloc(sizeof(*pool));

	if (!pool)
		return NULL;
	TAILQ_INIT(&pool->by_age);
	TAILQ_INIT(&pool->free_datagrams);
	LIST_INIT(&pool->free_hosts);
	pool->used = 0;
	return pool;
}

static struct roce_next_hop *
find(const struct roce_poller *poller, const struct plv_gid *gid)
{
	struct roce_next_hop *host;

	LIST_FOREACH(host, &roce_host_of(poller, gid)->next_hops, link)
		if (plv_gid_equal(&STAILQ_FIRST(&host->datagrams)->av.dgid, gid))
			break;
	return host;
}

/* False if that was its last, so that the host has gone too. */
static bool
drop_first(struct roce_next_hop *host)
{
	struct datagram *datagram = STAILQ_FIRST(&host->datagrams);
	struct roce_unresolved *pool = host->poller->unresolved;

	host->poller->unresolved_count--;
	STAILQ_REMOVE_HEAD(&host->datagrams, host_link);
	TAILQ_REMOVE(&pool->by_age, datagram, link);
	TAILQ_INSERT_HEAD(&pool->free_datagrams, datagram, link);
	if (!STAILQ_EMPTY(&host->datagrams))
		return true;
	soft_timer_cancel(&host->timer);
	LIST_REMOVE(host, link);
	LIST_INSERT_HEAD(&pool->free_hosts, host, link);
	return false;
}

/* False if some remain. */
static bool
release(struct roce_next_hop *host)
{
	struct roce_poller *poller = host->poller;
	struct roce_queue *queue = poller->queue;

	do {
		const struct datagram *datagram = STAILQ_FIRST(&host->datagrams);
		struct roce_path path = { .av = datagram->av,
					  .dest_qpn = datagram->dest_qpn,
					  .src_port = datagram->src_port };
		struct roce_packet packet = { .length = datagram->length };
		const enum roce_tx status = queue->ops->begin(queue, &path, &packet);

		if (status == ROCE_TX_FULL || status == ROCE_TX_RESOLVING)
			return false;
		soft_count(&poller->soft, status ? ROCE_UNREACHABLE : SOFT_TX_PACKETS, 1);
		if (status)
			continue;
		memcpy(packet.data,
		       poller->unresolved->bytes[datagram - poller->unresolved->datagrams],
		       packet.length);
		roce_icrc_seal(&packet);
		queue->ops->commit(queue, &path, &packet);
	} while (drop_first(host));
	return true;
}

static void
retry_later(struct roce_next_hop *host, uint64_t now)
{
	soft_timer_set(&host->poller->soft, &host->timer,
		       now + roce_resolve_delay(host->poller, now - host->since));
}

static void
retry(struct soft_timer *timer)
{
	struct roce_next_hop *host = container_of(timer, struct roce_next_hop, timer);

	if (!release(host))
		retry_later(host, soft_now(&host->poller->soft));
}

void
roce_unresolved_send(struct roce_qp *qp)
{
	struct roce_next_hop *host = find(roce_poller_of(qp), &qp->path.av.dgid);

	if (host)
		release(host);
}

static void
make_room(struct roce_poller *poller)
{
	struct roce_unresolved *pool = poller->unresolved;

	if (!TAILQ_EMPTY(&pool->free_datagrams))
		return;
	if (pool->used == MAX_DATAGRAMS) {
		soft_count(&poller->soft, ROCE_UNREACHABLE, 1);
		drop_first(TAILQ_FIRST(&pool->by_age)->host);
		return;
	}
	TAILQ_INSERT_HEAD(&pool->free_datagrams, &pool->datagrams[pool->used], link);
	LIST_INSERT_HEAD(&pool->free_hosts, &pool->hosts[pool->used], link);
	pool->used++;
}

static struct roce_next_hop *
add_host(struct roce_poller *poller, const struct plv_gid *gid)
{
	struct roce_next_hop *host = LIST_FIRST(&poller->unresolved->free_hosts);

	LIST_REMOVE(host, link);
	*host = (struct roce_next_hop){ .poller = poller,
					.timer.expire = retry,
					.since = soft_now(&poller->soft) };
	STAILQ_INIT(&host->datagrams);
	LIST_INSERT_HEAD(&roce_host_of(poller, gid)->next_hops, host, link);
	retry_later(host, host->since);
	return host;
}

void
roce_unresolved_add(struct roce_qp *qp, const struct roce_packet *packet)
{
	struct roce_poller *poller = roce_poller_of(qp);
	struct roce_unresolved *pool = poller->unresolved;
	const struct roce_path *path = &qp->path;

	make_room(poller);

	struct datagram *datagram = TAILQ_FIRST(&pool->free_datagrams);

	TAILQ_REMOVE(&pool->free_datagrams, datagram, link);
	*datagram = (struct datagram){
		.host = find(poller, &path->av.dgid) ?: add_host(poller, &path->av.dgid),
		.av = path->av,
		.dest_qpn = path->dest_qpn,
		.src_port = path->src_port,
		.length = packet->length,
	};
	memcpy(pool->bytes[datagram - pool->datagrams], packet->data, packet->length);
	TAILQ_INSERT_TAIL(&pool->by_age, datagram, link);
	STAILQ_INSERT_TAIL(&datagram->host->datagrams, datagram, host_link);
	poller->unresolved_count++;
}
