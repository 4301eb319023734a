/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Datagrams whose next hop is being sought, and that must not hold up those for other hosts. They
 * are copied and complete. When the room is used up the oldest goes: its host is the least likely.
 */
#include "soft/roce/transport.h"

#define HELD_DATAGRAMS 2048

struct datagram {
	TAILQ_ENTRY(datagram) link; /* by age, or among the free */
	STAILQ_ENTRY(datagram) host_link;
	struct roce_sought *host;
	struct plv_av av;
	uint32_t dest_qpn;
	uint16_t src_port, length;
};

struct roce_sought {
	LIST_ENTRY(roce_sought) link; /* with its hash, or among the free */
	STAILQ_HEAD(, datagram) datagrams;
	struct roce_poller *poller;
	struct soft_timer timer;
	uint64_t since;
};

struct roce_hold {
	TAILQ_HEAD(, datagram) held, free_datagrams;
	LIST_HEAD(, roce_sought) free_hosts;
	uint32_t used; /* of each array; the rest has never been touched */
	struct datagram datagrams[HELD_DATAGRAMS];
	struct roce_sought hosts[HELD_DATAGRAMS];
	uint8_t bytes[HELD_DATAGRAMS][ROCE_MAX_PACKET];
};

struct roce_hold *
roce_hold_new(void)
{
	struct roce_hold *hold = malloc(sizeof(*hold));

	if (!hold)
		return NULL;
	TAILQ_INIT(&hold->held);
	TAILQ_INIT(&hold->free_datagrams);
	LIST_INIT(&hold->free_hosts);
	hold->used = 0;
	return hold;
}

static struct roce_sought *
find(const struct roce_poller *poller, const struct plv_gid *gid)
{
	struct roce_sought *host;

	LIST_FOREACH(host, &roce_host_of(poller, gid)->sought, link)
		if (plv_gid_equal(&STAILQ_FIRST(&host->datagrams)->av.dgid, gid))
			break;
	return host;
}

/* False if that was its last, so that the host has gone too. */
static bool
drop_first(struct roce_sought *host)
{
	struct datagram *datagram = STAILQ_FIRST(&host->datagrams);
	struct roce_hold *hold = host->poller->hold;

	host->poller->held--;
	STAILQ_REMOVE_HEAD(&host->datagrams, host_link);
	TAILQ_REMOVE(&hold->held, datagram, link);
	TAILQ_INSERT_HEAD(&hold->free_datagrams, datagram, link);
	if (!STAILQ_EMPTY(&host->datagrams))
		return true;
	soft_timer_cancel(&host->timer);
	LIST_REMOVE(host, link);
	LIST_INSERT_HEAD(&hold->free_hosts, host, link);
	return false;
}

/* False if some remain. */
static bool
release(struct roce_sought *host)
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
		memcpy(packet.data, poller->hold->bytes[datagram - poller->hold->datagrams],
		       packet.length);
		roce_icrc_seal(&packet);
		queue->ops->commit(queue, &path, &packet);
	} while (drop_first(host));
	return true;
}

static void
retry_later(struct roce_sought *host, uint64_t now)
{
	soft_timer_set(&host->poller->soft, &host->timer,
		       now + roce_seeking_pause(host->poller, now - host->since));
}

static void
retry(struct soft_timer *timer)
{
	struct roce_sought *host = container_of(timer, struct roce_sought, timer);

	if (!release(host))
		retry_later(host, soft_now(&host->poller->soft));
}

void
roce_hold_release(struct roce_qp *qp)
{
	struct roce_sought *host = find(roce_poller_of(qp), &qp->path.av.dgid);

	if (host)
		release(host);
}

static void
make_room(struct roce_poller *poller)
{
	struct roce_hold *hold = poller->hold;

	if (!TAILQ_EMPTY(&hold->free_datagrams))
		return;
	if (hold->used == HELD_DATAGRAMS) {
		soft_count(&poller->soft, ROCE_UNREACHABLE, 1);
		drop_first(TAILQ_FIRST(&hold->held)->host);
		return;
	}
	TAILQ_INSERT_HEAD(&hold->free_datagrams, &hold->datagrams[hold->used], link);
	LIST_INSERT_HEAD(&hold->free_hosts, &hold->hosts[hold->used], link);
	hold->used++;
}

static struct roce_sought *
add_host(struct roce_poller *poller, const struct plv_gid *gid)
{
	struct roce_sought *host = LIST_FIRST(&poller->hold->free_hosts);

	LIST_REMOVE(host, link);
	*host = (struct roce_sought){ .poller = poller,
				      .timer.expire = retry,
				      .since = soft_now(&poller->soft) };
	STAILQ_INIT(&host->datagrams);
	LIST_INSERT_HEAD(&roce_host_of(poller, gid)->sought, host, link);
	retry_later(host, host->since);
	return host;
}

void
roce_hold_add(struct roce_qp *qp, const struct roce_packet *packet)
{
	struct roce_poller *poller = roce_poller_of(qp);
	struct roce_hold *hold = poller->hold;
	const struct roce_path *path = &qp->path;

	make_room(poller);

	struct datagram *datagram = TAILQ_FIRST(&hold->free_datagrams);

	TAILQ_REMOVE(&hold->free_datagrams, datagram, link);
	*datagram = (struct datagram){
		.host = find(poller, &path->av.dgid) ?: add_host(poller, &path->av.dgid),
		.av = path->av,
		.dest_qpn = path->dest_qpn,
		.src_port = path->src_port,
		.length = packet->length,
	};
	memcpy(hold->bytes[datagram - hold->datagrams], packet->data, packet->length);
	TAILQ_INSERT_TAIL(&hold->held, datagram, link);
	STAILQ_INSERT_TAIL(&datagram->host->datagrams, datagram, host_link);
	poller->held++;
}
