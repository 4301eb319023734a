/* SPDX-License-Identifier: BSD-3-Clause */
/* Receive bursts, and telling RoCEv2 packets from other frames. */
#include <rte_udp.h>

#include "soft/roce/eth/internal.h"

#define UDP(field) offsetof(struct rte_udp_hdr, field)
#define UDP_SIZE 8u
/* Long frames are fetched a few at a time: each is read twice, best from the first-level cache. */
#define BURST_BYTES (17 * 1024)
#define FRAGMENT_BITS (RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK)

/* True if the frame is for this MAC address, or a group's, on this VLAN. */
static inline bool
read_ethernet(const struct eth_link *link, struct rte_mbuf *mbuf, struct eth_frame *frame)
{
	uint8_t *start = rte_pktmbuf_mtod(mbuf, uint8_t *);
	uint16_t tag = mbuf->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED ? mbuf->vlan_tci : 0;
	uint32_t size = RTE_ETHER_HDR_LEN;

	if (unlikely(mbuf->data_len < ETH_MAX_L2_HEADER))
		return false;
	frame->type = eth_get16(start + size - RTE_ETHER_TYPE_LEN);
	if (frame->type == RTE_ETHER_TYPE_VLAN && !tag) {
		tag = eth_get16(start + size);
		size += RTE_VLAN_HLEN;
		frame->type = eth_get16(start + size - RTE_ETHER_TYPE_LEN);
	}
	frame->source = (struct rte_ether_addr *)(start + RTE_ETHER_ADDR_LEN);
	frame->payload = start + size;
	frame->length = mbuf->data_len - size;
	frame->priority = tag >> ETH_VLAN_PRIORITY_SHIFT;
	return (tag & ETH_VLAN_ID_MASK) == link->vlan &&
	       (memcmp(start, &link->mac, RTE_ETHER_ADDR_LEN) == 0 ||
		start[0] & RTE_ETHER_GROUP_ADDR);
}

static inline bool
ipv4_checksum_holds(const struct rte_mbuf *mbuf, const uint8_t *ip)
{
	uint32_t words[IPV4_SIZE / 4];

	if ((mbuf->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) == RTE_MBUF_F_RX_IP_CKSUM_GOOD)
		return true;
	memcpy(words, ip, sizeof(words));
	/* A one's complement sum is all ones exactly if the plain sum is a multiple of that. */
	return ((uint64_t)words[0] + words[1] + words[2] + words[3] + words[4]) % 0xffff == 0;
}

/*
 * Whether a packet to this address, which is not ours, is for the transport. What we send to a
 * group is looped back to our own MAC address, so a port that reflects it must not add a copy.
 */
static __rte_noinline bool
is_for_group(const struct eth_link *link, const struct rte_ether_addr *source_mac, uint8_t *ip,
	     uint32_t length)
{
	const uint32_t headers = roce_headers_size(ip);
	const struct roce_packet packet = { .ip = ip,
					    .data = ip + headers,
					    .length = length - headers };
	const struct plv_gid to = roce_destination_of(&packet);
	const struct rte_ether_addr *to_mac = source_mac - 1; /* as the header has them */

	return plv_load(&link->group_count) && plv_gid_is_multicast(&to) &&
	       roce_is_multicast(&packet) &&
	       !(rte_is_multicast_ether_addr(to_mac) && roce_comes_from(&packet, &link->base.gid));
}

static inline bool
is_roce_ipv4(const struct eth_link *link, const struct eth_frame *frame)
{
	uint8_t *ip = frame->payload;

	return frame->type == RTE_ETHER_TYPE_IPV4 && frame->length >= ROCE_IPV4_HEADERS &&
	       ip[0] == IPV4_PLAIN && ip[IPV4(next_proto_id)] == IPPROTO_UDP &&
	       (likely(memcmp(ip + IPV4(dst_addr), link->base.gid.raw + PLV_GID_IPV4_OFFSET, 4) ==
		       0) ||
		is_for_group(link, frame->source, ip, frame->length)) &&
	       !(eth_get16(ip + IPV4(fragment_offset)) & FRAGMENT_BITS) &&
	       eth_get16(ip + IPV4_SIZE + UDP(dst_port)) == ROCE_UDP_PORT;
}

static inline bool
is_roce_ipv6(const struct eth_link *link, const struct eth_frame *frame)
{
	uint8_t *ip = frame->payload;

	return frame->type == RTE_ETHER_TYPE_IPV6 && frame->length >= ROCE_IPV6_HEADERS &&
	       ip[0] >> 4 == 6 && ip[IPV6(proto)] == IPPROTO_UDP &&
	       (likely(memcmp(ip + IPV6(dst_addr), &link->base.gid, sizeof(link->base.gid)) == 0) ||
		is_for_group(link, frame->source, ip, frame->length)) &&
	       eth_get16(ip + IPV6_SIZE + UDP(dst_port)) == ROCE_UDP_PORT;
}

static inline enum eth_verdict
classify(struct eth_queue *q, struct rte_mbuf *mbuf, struct roce_packet *packet)
{
	const struct eth_link *link = q->link;
	struct eth_frame frame;
	uint32_t ip_size, total;

	if (unlikely(!read_ethernet(link, mbuf, &frame)))
		return ETH_FOREIGN;
	if (link->ipv4 && likely(is_roce_ipv4(link, &frame))) {
		ip_size = IPV4_SIZE;
		total = eth_get16(frame.payload + IPV4(total_length));
		if (unlikely(!ipv4_checksum_holds(mbuf, frame.payload)))
			return ETH_MALFORMED;
	} else if (!link->ipv4 && likely(is_roce_ipv6(link, &frame))) {
		ip_size = IPV6_SIZE;
		total = eth_get16(frame.payload + IPV6(payload_len)) + IPV6_SIZE;
	} else {
		struct eth_frame copy = frame; /* lets `frame` stay in registers */

		return eth_control_receive(q, &copy);
	}

	uint32_t udp_length = eth_get16(frame.payload + ip_size + UDP(dgram_len));

	if (unlikely(total > frame.length || udp_length < UDP_SIZE ||
		     ip_size + udp_length != total))
		return ETH_MALFORMED;
	*packet = (struct roce_packet){
		.ip = frame.payload,
		.data = frame.payload + ip_size + UDP_SIZE,
		.length = udp_length - UDP_SIZE,
		.sl = frame.priority,
	};
	return ETH_PACKET;
}

static void
set_prediction(struct eth_queue *q, const struct rte_mbuf *mbuf, const struct roce_packet *packet)
{
	struct eth_prediction *last = &q->prediction;
	const uint8_t *start = rte_pktmbuf_mtod(mbuf, const uint8_t *);

	if (unlikely(mbuf->data_len < (q->link->ipv4 ? ETH_IPV4_HEADERS : ETH_MAX_HEADERS)))
		return;
	if (q->link->ipv4)
		memcpy(last->headers, start, ETH_IPV4_HEADERS);
	else
		memcpy(last->headers, start, ETH_MAX_HEADERS);
	last->ol_flags = mbuf->ol_flags;
	last->data_len = mbuf->data_len + 1u;
	last->vlan_tci = mbuf->vlan_tci;
	last->length = packet->length;
	last->ip_at = packet->ip - start;
	last->data_at = packet->data - start;
	last->sl = packet->sl;
}

static inline uint64_t
difference(const uint8_t *frame, const uint64_t *words, size_t from, size_t to)
{
	uint64_t bits = 0, word;

	for (size_t at = from; at < to; at += sizeof(word)) {
		memcpy(&word, frame + at, sizeof(word));
		bits |= word ^ words[at / sizeof(word)];
	}
	return bits;
}

/* A flow's frames mostly have the same headers, and comparing costs less than reading them. */
static inline bool
matches_prediction(const struct eth_queue *q, const struct rte_mbuf *mbuf,
		   struct roce_packet *packet)
{
	const struct eth_prediction *last = &q->prediction;
	uint8_t *start = rte_pktmbuf_mtod(mbuf, uint8_t *);

	if (mbuf->data_len + 1u != last->data_len || mbuf->ol_flags != last->ol_flags ||
	    mbuf->vlan_tci != last->vlan_tci ||
	    difference(start, last->headers, 0, ETH_IPV4_HEADERS) ||
	    (!q->link->ipv4 && difference(start, last->headers, ETH_IPV4_HEADERS, ETH_MAX_HEADERS)))
		return false;
	*packet = (struct roce_packet){
		.ip = start + last->ip_at,
		.data = start + last->data_at,
		.length = last->length,
		.sl = last->sl,
	};
	return true;
}

/* A NIC may use less of an mbuf than it has: e1000 gives it a power of two. */
static void
join_segments(struct eth_queue *q, struct rte_mbuf *frame)
{
	const bool locked = eth_channel_enter(q->channel);

	/* A frame that stays in pieces is shorter than its IP header says, and so malformed. */
	rte_pktmbuf_linearize(frame);
	eth_channel_leave(q->channel, locked);
}

/* True if the frame holds a packet. Others are dealt with. */
static __rte_noinline bool
parse_frame(struct eth_queue *q, struct rte_mbuf **frame, struct roce_packet *packet)
{
	if (unlikely((*frame)->nb_segs > 1))
		join_segments(q, *frame);

	enum eth_verdict verdict = classify(q, *frame, packet);
	const struct eth_link *link = q->link;

	q->was_active |= verdict != ETH_FOREIGN;
	if (likely(verdict == ETH_PACKET)) {
		/* A prediction does not cover the QP number. */
		if (likely(!roce_is_multicast(packet)))
			set_prediction(q, *frame, packet);
	} else if (verdict == ETH_MALFORMED) {
		soft_count(q->base.poller, ETH_RX_MALFORMED, 1);
	} else if (verdict == ETH_FOREIGN) {
		soft_count(q->base.poller, ETH_RX_FOREIGN, 1);
		if (link->other_frame) {
			link->other_frame(link->context, *frame);
			*frame = NULL;
		}
	}
	return verdict == ETH_PACKET;
}

/* The frames are copied, as the channel and its pool may get a poller of their own. */
static void
read_unowned_channel(struct eth_queue *q, struct eth_channel *other)
{
	struct rte_mbuf *frames[ETH_BURST];
	bool locked = eth_channel_enter(other);
	unsigned int count = eth_channel_receive(other, frames, ETH_BURST / 2);

	eth_channel_leave(other, locked);
	if (!count)
		return;
	locked = eth_channel_enter(q->channel);
	for (unsigned int i = 0; i < count; i++) {
		struct rte_mbuf *copy =
			rte_pktmbuf_copy(frames[i], q->channel->pool, 0, UINT32_MAX);

		if (copy)
			q->inbox[q->inbox_count++] = copy;
		else
			soft_count(q->base.poller, ETH_NO_MBUF, 1);
	}
	eth_channel_leave(q->channel, locked);
	locked = eth_channel_enter(other);
	rte_pktmbuf_free_bulk(frames, count);
	eth_channel_leave(other, locked);
}

static __rte_noinline void
do_housekeeping(struct eth_queue *q)
{
	struct eth_link *link = q->link;
	uint64_t unowned = plv_load_acquire(&q->unowned);
	unsigned int count = link->port->channel_count;

	if (plv_load(&link->announce) && atomic_exchange(&link->announce, false)) {
		eth_solicit(q, &link->base.gid);
		eth_groups_announce(q);
	}
	for (unsigned int i = 0; i < count && q->inbox_count <= ETH_BURST / 2; i++) {
		q->next_unowned = (q->next_unowned + 1) % count;
		if (unowned >> q->next_unowned & 1)
			read_unowned_channel(q, &link->port->channels[q->next_unowned]);
	}
}

static inline unsigned int
burst_for(const struct eth_queue *q, uint32_t frame)
{
	unsigned int count = ETH_BURST;

	while (count > q->long_burst && count * frame > BURST_BYTES)
		count /= 2;
	return count;
}

/* Replace the frames of the last burst by new ones. */
static inline void
fetch(struct eth_queue *q)
{
	struct eth_channel *channel = q->channel;
	bool locked = eth_channel_enter(channel);

	if (q->in_count)
		rte_pktmbuf_free_bulk(q->in, q->in_count);
	q->in_count = eth_channel_receive(channel, q->in, q->next_burst);
	eth_channel_leave(channel, locked);
	if (q->in_count)
		q->next_burst = burst_for(q, q->in[0]->data_len);
	if (unlikely(q->inbox_count)) {
		/* They came first. */
		memmove(q->in + q->inbox_count, q->in, q->in_count * sizeof(q->in[0]));
		memcpy(q->in, q->inbox, q->inbox_count * sizeof(q->in[0]));
		q->in_count += q->inbox_count;
		q->inbox_count = 0;
	}
}

unsigned int
eth_receive(struct roce_queue *queue, struct roce_packet *packets)
{
	struct eth_queue *q = (struct eth_queue *)queue;
	struct eth_link *link = q->link;
	struct roce_packet *next = packets;

	static_assert(RTE_DIM(q->in) <= ROCE_BURST, "a burst fits the transport's array");
	static_assert(ETH_BURST / 2 % ETH_BURST_UNIT == 0, "every driver takes half a burst");
	if (unlikely(plv_load(&q->unowned) || plv_load(&link->announce)))
		do_housekeeping(q);
	fetch(q);
	for (struct rte_mbuf **frame = q->in, **end = frame + q->in_count; frame < end; frame++)
		if (likely(matches_prediction(q, *frame, next)) || parse_frame(q, frame, next))
			next++;
	q->was_active |= next != packets;
	return next - packets;
}
