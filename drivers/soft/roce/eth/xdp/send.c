/* SPDX-License-Identifier: BSD-3-Clause */
/* The headers of RoCEv2 packets, and transmit bursts. */
#include "soft/roce/eth/xdp/internal.h"

/* If no frame comes free for this long packets are lost, so that the QPs' timers can decide. */
#define STALL_NS (100 * PLV_MS)
#define HEADERS_ROOM 64u

/* What a path keeps. */
struct __attribute__((may_alias)) route {
	uint8_t headers[HEADERS_ROOM]; /* Ethernet to UDP */
	uint32_t stamp;		       /* stamp_of() the link when it was made */
	uint16_t length;	       /* of the packets that the headers are now for; 0 at first */
	uint16_t size;
	bool is_own, is_group;
};
static_assert(sizeof(struct route) <= sizeof(((struct roce_path *)NULL)->cache), "fits a path");
static_assert(ETHER_HDR_LEN + ROCE_IPV6_HEADERS <= HEADERS_ROOM, "fits a route");

/* Never 0, which a new path has. */
static uint32_t
stamp_of(struct xdp_link *link)
{
	return plv_load_acquire(&link->neighbours.version) | 1u << 31;
}

static enum roce_tx
make_route(struct xdp_queue *q, const struct roce_path *path, struct route *route)
{
	struct xdp_link *link = q->link;
	const struct plv_gid *host = &path->av.dgid;
	const bool is_own = plv_gid_equal(host, &link->base.gid),
		   is_group = plv_gid_is_multicast(host);
	GUARD_MUTEX(&link->lock);
	struct rte_ether_hdr header = {
		.dst_addr = is_group ? eth_group_mac(host) : link->mac,
		.src_addr = link->mac,
		.ether_type = htobe16(link->ipv4 ? ETHERTYPE_IP : ETHERTYPE_IPV6),
	};
	const enum roce_tx result =
		is_own || is_group ? ROCE_TX_OK : xdp_find_next_hop(q, host, &header.dst_addr);

	if (result != ROCE_TX_OK)
		return result;
	*route = (struct route){ .stamp = stamp_of(link), .is_own = is_own, .is_group = is_group };
	memcpy(route->headers, &header, sizeof(header));
	route->size = ETHER_HDR_LEN +
		      roce_headers_build(route->headers + ETHER_HDR_LEN, &link->base.gid, path);
	return ROCE_TX_OK;
}

static __rte_noinline enum roce_tx
find_route(struct xdp_queue *q, const struct roce_path *path, struct route *route)
{
	enum roce_tx result = make_route(q, path, route);

	/* The kernel's answer may be waiting. */
	if (result == ROCE_TX_RESOLVING) {
		xdp_read_news(q);
		result = make_route(q, path, route);
	}
	if (result == ROCE_TX_UNREACHABLE)
		soft_count(q->base.poller, XDP_UNREACHABLE, 1);
	return result;
}

/* Send what is committed, and take empty frames, but not so many that other pollers find none. */
static __rte_noinline void
exchange_frames(struct xdp_queue *q)
{
	struct xdp_channel *channel = q->tx;

	plv_lock(&channel->tx_lock);

	const unsigned int dropped = xdp_channel_send(channel, q->out, q->out_count);
	const unsigned int wanted =
		RTE_MIN(1 + channel->free_count / (2 * plv_load(&q->link->queue_count)), XDP_BURST);

	while (q->spare_count < wanted && channel->free_count)
		q->spare[q->spare_count++] = channel->free[--channel->free_count];
	q->has_backlog = !xdp_ring_is_empty(&channel->tx);
	plv_unlock(&channel->tx_lock);
	q->out_count = 0;
	if (unlikely(dropped))
		soft_count(q->base.poller, ROCE_LINK_TX_ERRORS, dropped);
	if (likely(q->spare_count))
		q->stalled_since = 0;
}

void
xdp_flush(struct roce_queue *queue)
{
	struct xdp_queue *q = (struct xdp_queue *)queue;

	if (q->out_count || unlikely(q->has_backlog))
		exchange_frames(q);
}

static __rte_noinline enum roce_tx
make_room(struct xdp_queue *q)
{
	exchange_frames(q);
	if (q->spare_count)
		return ROCE_TX_OK;

	const uint64_t now = plv_now_ns();

	q->stalled_since = q->stalled_since ?: now;
	return now - q->stalled_since < STALL_NS ? ROCE_TX_FULL : ROCE_TX_UNREACHABLE;
}

static void
set_length(const struct xdp_link *link, struct route *route, uint16_t length)
{
	uint8_t *ip = route->headers + ETHER_HDR_LEN;

	route->length = length;
	roce_headers_set_length(ip, length);
	if (link->ipv4)
		roce_ipv4_copy_with_checksum(ip, (struct roce_ipv4 *)ip);
}

enum roce_tx
xdp_begin(struct roce_queue *queue, struct roce_path *path, struct roce_packet *packet)
{
	struct xdp_queue *q = (struct xdp_queue *)queue;
	struct route *route = (struct route *)path->cache;
	enum roce_tx result = ROCE_TX_OK;

	if (unlikely(route->stamp != stamp_of(q->link)))
		result = find_route(q, path, route);
	if (unlikely(!q->spare_count) && !result && !route->is_own)
		result = make_room(q);
	if (unlikely(result))
		return result;
	if (unlikely(route->is_own || route->is_group) && q->loop->count == XDP_BURST)
		return ROCE_TX_FULL;
	/* A connected QP keeps its path MTU when the link's shrinks. */
	if (unlikely(route->size + packet->length > ETHER_HDR_LEN + (int)plv_load(&q->link->mtu)))
		return ROCE_TX_UNREACHABLE;
	if (packet->length != route->length)
		set_length(q->link, route, packet->length);

	uint8_t *frame = unlikely(route->is_own) ? q->loop->frames[q->loop->count]
						 : q->tx->frames + q->spare[q->spare_count - 1];

	memcpy(frame, route->headers, sizeof(route->headers));
	packet->ip = frame + ETHER_HDR_LEN;
	packet->data = frame + route->size;
	return ROCE_TX_OK;
}

void
xdp_commit(struct roce_queue *queue, struct roce_path *path, const struct roce_packet *packet)
{
	struct xdp_queue *q = (struct xdp_queue *)queue;
	const struct route *route = (struct route *)path->cache;
	const uint32_t size = route->size + packet->length;
	struct xdp_loop *loop = q->loop;

	if (unlikely(route->is_own)) {
		loop->sizes[loop->count++] = size;
		return;
	}
	/* The group may have members here. */
	if (unlikely(route->is_group) && plv_load(&q->link->group_count)) {
		memcpy(loop->frames[loop->count], packet->data - route->size, size);
		loop->sizes[loop->count++] = size;
	}
	/* The kernel's drivers pad a short frame. */
	q->out[q->out_count++] =
		(struct xdp_desc){ .addr = q->spare[--q->spare_count], .len = size };
}
