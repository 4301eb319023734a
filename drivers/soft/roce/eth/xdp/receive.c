/* SPDX-License-Identifier: BSD-3-Clause */
/* Receive bursts, and sleep. The program has checked each frame's type, address and port. */
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include <rte_ip.h>

#include "soft/roce/eth/xdp/internal.h"

#define LOOK_GAP_NS (5 * PLV_MS)
#define POLLS_WHILE_WATCHED 1024
/* A sleeper tries again to send after this; later, if the interface has stopped taking frames. */
#define NAP_NS (100 * PLV_US)
#define DOWN_NAP_NS (100 * PLV_MS)
#define UDP_SIZE ((uint32_t)sizeof(struct roce_udp))
#define ICMP_SIZE 8u
#define ICMP_MTU 6 /* for IPv6, its low half */

/* The IP packet's length by its header, or 0 if that header is damaged. */
static inline uint32_t
length_of(const struct roce_packet *packet, bool ipv4)
{
	if (!ipv4)
		return be16toh(packet->ipv6->payload_length) + offsetof(struct roce_ipv6, udp);
	return rte_raw_cksum(packet->ip, offsetof(struct roce_ipv4, udp)) == UINT16_MAX
		       ? be16toh(packet->ipv4->total_length)
		       : 0;
}

/* `packet` is the ICMP message, as if its header were UDP's. False if it is malformed. */
static __attribute__((cold)) bool
take_error(struct xdp_queue *q, const struct roce_packet *packet)
{
	const bool ipv4 = q->link->ipv4;
	const uint32_t headers = roce_headers_size(packet->ip);
	const uint8_t *icmp = packet->data - ICMP_SIZE;
	const uint32_t sum =
		rte_raw_cksum(icmp, ICMP_SIZE + packet->length) +
		(ipv4 ? 0 : rte_ipv6_phdr_cksum((const struct rte_ipv6_hdr *)packet->ip, 0));

	if (packet->length < headers || rte_raw_cksum(&sum, sizeof(sum)) != UINT16_MAX)
		return false;

	const struct plv_gid host =
		roce_destination_of(&(struct roce_packet){ .ip = packet->data });
	uint8_t ip[ROCE_IPV6_HEADERS];
	const struct roce_packet returned = { .ip = ip,
					      .data = packet->data + headers,
					      .length = packet->length - headers,
					      .returned = ROCE_HOST_HAS_GONE };

	roce_headers_build(ip, &host, &(struct roce_path){ .av.dgid = q->link->base.gid });
	if (ipv4 ? icmp[1] == ICMP_PORT_UNREACH
		 : icmp[0] == ICMP6_DST_UNREACH && icmp[1] == ICMP6_DST_UNREACH_NOPORT)
		roce_on_port_unreachable(q->base.poller, &returned);
	else if (ipv4 ? icmp[1] == ICMP_FRAG_NEEDED : icmp[0] == ICMP6_PACKET_TOO_BIG)
		roce_on_packet_too_big(q->base.poller, &returned,
				       icmp[ICMP_MTU] << 8 | icmp[ICMP_MTU + 1]);
	return true;
}

/*
 * True if the frame holds a packet for the transport. UDP's checksum is not read: the ICRC covers
 * the same bytes, and a sender on the same machine leaves it unfinished.
 */
static inline bool
parse_frame(struct xdp_queue *q, uint8_t *frame, uint32_t size, struct roce_packet *packet)
{
	const bool ipv4 = q->link->ipv4;
	const uint32_t headers = ipv4 ? ROCE_IPV4_HEADERS : ROCE_IPV6_HEADERS;

	*packet = (struct roce_packet){ .ip = frame + ETHER_HDR_LEN,
					.data = frame + ETHER_HDR_LEN + headers };

	const uint32_t total = length_of(packet, ipv4);
	const struct roce_udp *udp = (struct roce_udp *)packet->data - 1;

	packet->length = total - headers;
	if (likely(total >= headers && ETHER_HDR_LEN + total <= size)) {
		if (unlikely((ipv4 ? packet->ipv4->protocol : packet->ipv6->next_header) !=
			     IPPROTO_UDP)) {
			if (take_error(q, packet))
				return false;
		} else if (likely(be16toh(udp->length) == UDP_SIZE + packet->length)) {
			return true;
		}
	}
	soft_count(q->base.poller, XDP_RX_MALFORMED, 1);
	return false;
}

/* What is sent to a group must not reach a QP by its number, nor come back to us a second time. */
static inline bool
is_misdirected(const struct xdp_link *link, const struct roce_packet *packet, bool is_looped)
{
	const uint8_t first = link->ipv4 ? packet->ipv4->dst[0] : packet->ipv6->dst[0];

	return unlikely(link->ipv4 ? first >> 4 == 0xe : first == 0xff) &&
	       (!roce_is_multicast(packet) ||
		(!is_looped && roce_comes_from(packet, &link->base.gid)));
}

static __rte_noinline unsigned int
read_loop(struct xdp_queue *q, struct roce_packet *packets)
{
	struct xdp_loop *loop = q->loop;
	unsigned int count = 0;

	q->loop = &q->loops[loop == q->loops];
	for (unsigned int i = 0; i < loop->count; i++)
		count += parse_frame(q, loop->frames[i], loop->sizes[i], &packets[count]) &&
			 !is_misdirected(q->link, &packets[count], true);
	loop->count = 0;
	return count;
}

/* The poller's channels take turns. NULL if all are empty. */
static inline struct xdp_channel *
next_busy_channel(struct xdp_queue *q)
{
	const struct xdp_link *link = q->link;
	const struct xdp_share share = plv_load(&q->share);
	const uint32_t count = plv_load_acquire(&link->channel_count);
	uint32_t found = count;

	for (uint32_t i = share.first; i < count; i += share.stride)
		if (!xdp_ring_is_empty(&link->channels[i]->rx)) {
			found = found == count || i >= q->next_channel ? i : found;
			if (i >= q->next_channel)
				break;
		}
	if (found == count)
		return NULL;
	q->next_channel = found + 1;
	return link->channels[found];
}

static __rte_noinline unsigned int
read_channel(struct xdp_queue *q, struct xdp_channel *channel, struct roce_packet *packets)
{
	uint64_t overruns = 0;
	unsigned int count = 0;

	q->lender = channel;
	q->in_count = xdp_channel_take(channel, q->in, XDP_BURST, &overruns);
	if (unlikely(overruns))
		soft_count(q->base.poller, XDP_RX_OVERRUNS, overruns);
	for (unsigned int i = 0; i < q->in_count; i++) {
		plv_prefetch(channel->frames + q->in[i].addr);
		plv_prefetch(channel->frames + q->in[i].addr + PLV_CACHE_LINE);
	}
	for (unsigned int i = 0; i < q->in_count; i++)
		count += parse_frame(q, channel->frames + q->in[i].addr, q->in[i].len,
				     &packets[count]) &&
			 !is_misdirected(q->link, &packets[count], false);
	return count;
}

/*
 * A socket in an epoll set runs a callback for every burst, so a poller that has stopped sleeping
 * takes its own out. With several threads, another may be asleep.
 */
static __rte_noinline void
count_watched_poll(struct xdp_queue *q)
{
	if (plv_poller_is_thread_safe(&q->base.poller->base) || --q->watched_polls)
		return;
	GUARD_MUTEX(&q->link->lock);
	xdp_channels_watch(q, false);
}

unsigned int
xdp_receive(struct roce_queue *queue, struct roce_packet *packets)
{
	struct xdp_queue *q = (struct xdp_queue *)queue;
	const uint64_t now = plv_clock_ns(CLOCK_MONOTONIC_COARSE);

	static_assert(2 * XDP_BURST <= ROCE_BURST, "both kinds of frame fit the transport's array");
	if (q->in_count) {
		xdp_channel_give_back(q->lender, q->in, q->in_count);
		q->in_count = 0;
	}
	if (unlikely(now >= q->look_at)) {
		q->look_at = now + LOOK_GAP_NS;
		xdp_read_news(q);
	}
	if (unlikely(q->watched_polls))
		count_watched_poll(q);

	struct xdp_channel *channel = next_busy_channel(q);
	const unsigned int count = channel ? read_channel(q, channel, packets) : 0;

	return count + (unlikely(q->loop->count) ? read_loop(q, packets + count) : 0);
}

bool
xdp_prepare_sleep(struct roce_queue *queue)
{
	struct xdp_queue *q = (struct xdp_queue *)queue;

	if (q->loop->count)
		return false;
	xdp_read_news(q);
	GUARD_MUTEX(&q->link->lock);
	/* Nothing tells of room in the interface. */
	if (q->has_backlog || q->is_napping)
		xdp_set_nap(q, !q->has_backlog ? 0 : q->link->is_up ? NAP_NS : DOWN_NAP_NS);
	q->watched_polls = POLLS_WHILE_WATCHED;
	return q->is_watching || xdp_channels_watch(q, true);
}
