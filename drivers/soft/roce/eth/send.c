/* SPDX-License-Identifier: BSD-3-Clause */
/* Routing, and the headers of RoCEv2 packets. */
#include "soft/roce/eth/internal.h"

/* A burst leaves early at this size, while it is still in the first-level cache. */
#define BURST_BYTES (16 * 1024)

/* What a path keeps. */
struct __attribute__((may_alias)) route {
	uint8_t headers[ETH_MAX_HEADERS]; /* Ethernet to UDP */
	uint32_t stamp;			  /* stamp_of() the neighbour table when it was made */
	uint16_t sum;			  /* of an IPv4 header without its length, in host order */
	uint16_t length;	/* of the packets that the headers are now for; 0 at first */
	uint32_t l2_size, size; /* as bytes, GCC would vectorise them by way of the stack */
	bool is_local;		/* to our own address, or to a group */
	bool is_group;
	bool offload;
};

static_assert(sizeof(struct route) <= sizeof(((struct roce_path *)NULL)->cache), "fits a path");

/* Never 0, which a new path has. */
static uint32_t
stamp_of(struct eth_link *link)
{
	return plv_load_acquire(&link->neighbours.version) | 1u << 31;
}

static enum roce_tx
find_next_hop(struct eth_queue *q, const struct plv_gid *destination, struct rte_ether_addr *mac)
{
	struct eth_link *link = q->link;
	const struct plv_gid *hop = eth_is_on_link(link, destination) ? destination
				    : link->has_gateway		      ? &link->gateway
								      : NULL;
	bool ask;

	if (!hop || plv_gid_is_ipv4(destination) != link->ipv4)
		return ROCE_TX_UNREACHABLE;

	enum roce_tx result = eth_neighbour_find(&link->neighbours, hop,
						 plv_clock_ns(CLOCK_MONOTONIC_COARSE), mac, &ask);

	if (ask)
		eth_solicit(q, hop);
	return result;
}

static enum roce_tx
make_route(struct eth_queue *q, struct roce_path *path, struct route *route)
{
	struct eth_link *link = q->link;
	uint32_t stamp = stamp_of(link);
	bool is_group = plv_gid_is_multicast(&path->av.dgid);
	struct rte_ether_addr mac = is_group ? eth_group_mac(&path->av.dgid) : link->mac;
	bool is_local = is_group || plv_gid_equal(&path->av.dgid, &link->base.gid);
	enum roce_tx result = is_local ? ROCE_TX_OK : find_next_hop(q, &path->av.dgid, &mac);

	if (result == ROCE_TX_UNREACHABLE)
		soft_count(q->base.poller, ETH_UNREACHABLE, 1);
	if (result != ROCE_TX_OK)
		return result;
	route->l2_size = eth_put_header(link, route->headers, &mac,
					link->ipv4 ? RTE_ETHER_TYPE_IPV4 : RTE_ETHER_TYPE_IPV6,
					path->av.sl & 7);

	uint8_t *ip = route->headers + route->l2_size;

	route->size = route->l2_size + roce_headers_build(ip, &link->base.gid, path);
	route->sum = rte_be_to_cpu_16(rte_raw_cksum(ip, IPV4_SIZE));
	route->length = 0;
	route->is_local = is_local;
	route->is_group = is_group;
	route->offload = link->ipv4 && link->port->checksum_offload && !is_local;
	route->stamp = stamp;
	return ROCE_TX_OK;
}

static inline void
set_length(const struct eth_link *link, const struct route *route, uint8_t *ip, uint32_t length)
{
	roce_headers_set_length(ip, length);
	if (link->ipv4 && !route->offload) {
		uint32_t sum = route->sum + ROCE_IPV4_HEADERS + length;

		eth_put16(ip + IPV4(hdr_checksum), ~(sum + (sum >> 16)));
	}
}

static inline enum roce_tx
offer(struct eth_queue *q, struct route *route, struct roce_packet *packet)
{
	uint32_t length = packet->length, size = route->size, l2_size = route->l2_size;

	if (unlikely(route->is_local && q->inbox_count == ETH_BURST))
		return ROCE_TX_FULL;
	/* A connected QP keeps its path MTU when the link's shrinks. */
	if (unlikely(size + length > l2_size + plv_load(&q->link->port->mtu)))
		return ROCE_TX_UNREACHABLE;

	uint8_t *frame = rte_pktmbuf_mtod(q->spare[q->spare_count - 1], uint8_t *);

	packet->ip = frame + l2_size;
	packet->data = frame + size;
	if (unlikely(length != route->length)) {
		route->length = length;
		set_length(q->link, route, route->headers + l2_size, length);
	}
	memcpy(frame, route->headers, ETH_IPV4_HEADERS);
	if (size > ETH_IPV4_HEADERS)
		memcpy(frame + ETH_IPV4_HEADERS, route->headers + ETH_IPV4_HEADERS,
		       sizeof(route->headers) - ETH_IPV4_HEADERS);
	return ROCE_TX_OK;
}

static __rte_noinline enum roce_tx
prepare_and_offer(struct eth_queue *q, struct roce_path *path, struct roce_packet *packet)
{
	struct route *route = (struct route *)path->cache;
	enum roce_tx result =
		route->stamp == stamp_of(q->link) ? ROCE_TX_OK : make_route(q, path, route);

	if (result != ROCE_TX_OK)
		return result;
	return eth_make_room(q) ? offer(q, route, packet) : ROCE_TX_FULL;
}

enum roce_tx
eth_begin(struct roce_queue *queue, struct roce_path *path, struct roce_packet *packet)
{
	struct eth_queue *q = (struct eth_queue *)queue;
	struct route *route = (struct route *)path->cache;

	if (unlikely(route->stamp != stamp_of(q->link) || !eth_has_room(q)))
		return prepare_and_offer(q, path, packet);
	return offer(q, route, packet);
}

/* A group may have members here. */
static __rte_noinline void
loop_back(struct eth_queue *q, const struct rte_mbuf *mbuf)
{
	if (!plv_load(&q->link->group_count))
		return;

	const bool locked = eth_channel_enter(q->channel);
	struct rte_mbuf *copy = rte_pktmbuf_copy(mbuf, q->channel->pool, 0, UINT32_MAX);

	eth_channel_leave(q->channel, locked);
	if (!copy) {
		soft_count(q->base.poller, ETH_NO_MBUF, 1);
		return;
	}
	memcpy(rte_pktmbuf_mtod(copy, void *), &q->link->mac, RTE_ETHER_ADDR_LEN);
	q->inbox[q->inbox_count++] = copy;
}

void
eth_commit(struct roce_queue *queue, struct roce_path *path, const struct roce_packet *packet)
{
	struct eth_queue *q = (struct eth_queue *)queue;
	const struct route *route = (struct route *)path->cache;
	struct rte_mbuf *mbuf = q->spare[--q->spare_count];
	uint32_t size = route->size + packet->length;

	eth_set_frame_size(mbuf, size);
	if (route->offload) {
		mbuf->ol_flags |= RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM;
		mbuf->l2_len = route->l2_size;
		mbuf->l3_len = IPV4_SIZE;
	}
	if (unlikely(route->is_local)) {
		if (!route->is_group) {
			q->inbox[q->inbox_count++] = mbuf;
			return;
		}
		loop_back(q, mbuf);
	}
	q->out[q->out_count++] = mbuf;
	q->out_bytes += size;
	if (q->out_bytes >= BURST_BYTES)
		eth_flush(queue);
}
