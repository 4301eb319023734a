/* SPDX-License-Identifier: BSD-3-Clause */
/* ARP (RFC 826), neighbour discovery (RFC 4861), ping, and ICMP's reports of a small MTU. */
#include <net/if_arp.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "soft/roce/eth/internal.h"
#include "soft/roce/roce.h"

#define ICMP_SIZE 8u
#define ICMP_CHECKSUM 2
#define ICMP_MTU 6	 /* for IPv6, its low half */
#define ND_HOP_LIMIT 255 /* proves that no router passed it on */
#define ND_OPTION_UNIT 8u
#define ND_OVERRIDE 0x20
#define ND_SOLICITED 0x40

struct arp {
	uint8_t kind[6];
	uint8_t operation[2];
	uint8_t sender_mac[RTE_ETHER_ADDR_LEN], sender_ip[4];
	uint8_t target_mac[RTE_ETHER_ADDR_LEN], target_ip[4];
};

/* A solicitation or an advertisement, with the one option that we send. */
struct discovery {
	uint8_t type, code, checksum[2];
	uint8_t flags, reserved[3];
	struct plv_gid target;
	uint8_t option, option_units, mac[RTE_ETHER_ADDR_LEN];
};

static const uint8_t arp_kind[6] = { 0, ARPHRD_ETHER, 0x08, 0x00, RTE_ETHER_ADDR_LEN, 4 };
static const struct rte_ether_addr broadcast = { { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff } };
static const struct plv_gid all_nodes = { { 0xff, 0x02, [15] = 1 } };
static const struct plv_gid unspecified;

static void
count(struct eth_queue *q, enum eth_counter counter)
{
	soft_count(q->base.poller, counter, 1);
}

static void
learn(struct eth_queue *q, const struct plv_gid *address, const uint8_t *bytes, bool add)
{
	struct rte_ether_addr mac;

	memcpy(&mac, bytes, sizeof(mac));
	if (rte_is_valid_assigned_ether_addr(&mac))
		eth_neighbour_learn(&q->link->neighbours, address, &mac, add,
				    plv_clock_ns(CLOCK_MONOTONIC_COARSE));
}

bool
eth_is_on_link(const struct eth_link *link, const struct plv_gid *address)
{
	const uint8_t *ours = link->base.gid.raw, *theirs = address->raw;
	uint32_t whole = link->prefix / 8, rest = link->prefix % 8;

	if (!link->ipv4 && theirs[0] == 0xfe && (theirs[1] & 0xc0) == 0x80)
		return true; /* link-local */
	return memcmp(ours, theirs, whole) == 0 &&
	       (!rest || (ours[whole] ^ theirs[whole]) >> (8 - rest) == 0);
}

static bool
send_arp(struct eth_queue *q, uint16_t operation, const struct rte_ether_addr *to,
	 const uint8_t *target_ip)
{
	struct arp *arp = (struct arp *)eth_control_frame(q, to, RTE_ETHER_TYPE_ARP, sizeof(*arp));

	if (!arp)
		return false;
	memset(arp, 0, sizeof(*arp));
	memcpy(arp->kind, arp_kind, sizeof(arp_kind));
	eth_put16(arp->operation, operation);
	memcpy(arp->sender_mac, &q->link->mac, RTE_ETHER_ADDR_LEN);
	memcpy(arp->sender_ip, q->link->base.gid.raw + PLV_GID_IPV4_OFFSET, 4);
	if (operation == ARPOP_REPLY)
		memcpy(arp->target_mac, to, RTE_ETHER_ADDR_LEN);
	memcpy(arp->target_ip, target_ip, 4);
	return true;
}

static enum eth_verdict
receive_arp(struct eth_queue *q, const struct eth_frame *frame)
{
	const struct arp *arp = (struct arp *)frame->payload;

	if (frame->length < sizeof(*arp) || memcmp(arp->kind, arp_kind, sizeof(arp_kind)) != 0)
		return ETH_FOREIGN;

	struct plv_gid sender = plv_gid_of_ipv4(arp->sender_ip);
	struct plv_gid target = plv_gid_of_ipv4(arp->target_ip);
	bool is_ours = plv_gid_equal(&target, &q->link->base.gid);

	/* Our own announcement, on a port that loops back; or an address conflict, which we leave
	 * alone. */
	if (plv_gid_equal(&sender, &q->link->base.gid))
		return ETH_FOREIGN;
	learn(q, &sender, arp->sender_mac, is_ours && eth_is_on_link(q->link, &sender));
	if (is_ours && eth_get16(arp->operation) == ARPOP_REQUEST &&
	    send_arp(q, ARPOP_REPLY, frame->source, arp->sender_ip))
		count(q, ETH_NEIGHBOUR_REPLIES);
	return is_ours ? ETH_HANDLED : ETH_FOREIGN;
}

/* The message quotes as much of a packet as the router chose to. */
static enum eth_verdict
receive_too_big(struct eth_queue *q, const uint8_t *icmp, uint32_t length)
{
	const struct plv_gid *ours = &q->link->base.gid;
	const bool v4 = q->link->ipv4;
	const uint32_t headers = v4 ? ROCE_IPV4_HEADERS : ROCE_IPV6_HEADERS;
	struct roce_packet packet = { .ip = (uint8_t *)icmp + ICMP_SIZE };
	uint8_t ip[ROCE_IPV6_HEADERS];

	if (length < ICMP_SIZE + headers ||
	    (v4 ? *packet.ip != IPV4_PLAIN : *packet.ip >> 4 != 6) ||
	    (v4 ? packet.ipv4->protocol : packet.ipv6->next_header) != IPPROTO_UDP ||
	    (v4 ? packet.ipv4->udp : packet.ipv6->udp).dst_port != htobe16(ROCE_UDP_PORT) ||
	    !roce_comes_from(&packet, ours))
		return ETH_FOREIGN;

	const struct plv_gid host = roce_destination_of(&packet);

	if (plv_gid_is_ipv4(&host) != v4)
		return ETH_MALFORMED;
	roce_headers_build(ip, &host, &(struct roce_path){ .av.dgid = *ours });
	packet = (struct roce_packet){ .ip = ip,
				       .data = packet.ip + headers,
				       .length = length - ICMP_SIZE - headers };
	roce_on_packet_too_big(q->base.poller, &packet, eth_get16(icmp + ICMP_MTU));
	return ETH_HANDLED;
}

static enum eth_verdict
receive_ipv4(struct eth_queue *q, const struct eth_frame *frame)
{
	const uint8_t *ip = frame->payload, *icmp = ip + IPV4_SIZE;

	if (frame->length < IPV4_SIZE + ICMP_SIZE || ip[0] != IPV4_PLAIN ||
	    ip[IPV4(next_proto_id)] != IPPROTO_ICMP ||
	    (icmp[0] != ICMP_ECHO &&
	     (icmp[0] != ICMP_DEST_UNREACH || icmp[1] != ICMP_FRAG_NEEDED)) ||
	    (eth_get16(ip + IPV4(fragment_offset)) & ~RTE_IPV4_HDR_DF_FLAG) ||
	    memcmp(ip + IPV4(dst_addr), q->link->base.gid.raw + PLV_GID_IPV4_OFFSET, 4) != 0)
		return ETH_FOREIGN;

	uint32_t total = eth_get16(ip + IPV4(total_length));

	if (total < IPV4_SIZE + ICMP_SIZE || total > frame->length ||
	    rte_raw_cksum(ip, IPV4_SIZE) != UINT16_MAX ||
	    rte_raw_cksum(icmp, total - IPV4_SIZE) != UINT16_MAX)
		return ETH_MALFORMED;
	if (icmp[0] != ICMP_ECHO)
		return receive_too_big(q, icmp, total - IPV4_SIZE);

	uint8_t *reply = eth_control_frame(q, frame->source, RTE_ETHER_TYPE_IPV4, total);

	if (!reply)
		return ETH_HANDLED;
	memcpy(reply, ip, total);
	memcpy(reply + IPV4(src_addr), ip + IPV4(dst_addr), 4);
	memcpy(reply + IPV4(dst_addr), ip + IPV4(src_addr), 4);
	reply[IPV4(time_to_live)] = PLV_DEFAULT_HOP_LIMIT;
	eth_put16(reply + IPV4(hdr_checksum), 0);
	eth_put_checksum(reply + IPV4(hdr_checksum), reply, IPV4_SIZE, 0);
	reply += IPV4_SIZE;
	reply[0] = ICMP_ECHOREPLY;
	eth_put16(reply + ICMP_CHECKSUM, 0);
	eth_put_checksum(reply + ICMP_CHECKSUM, reply, total - IPV4_SIZE, 0);
	count(q, ETH_PING_REPLIES);
	return ETH_HANDLED;
}

/* Send `message` with its type replaced. A group address has a MAC address of its own. */
static bool
send_icmpv6(struct eth_queue *q, const struct plv_gid *to, const struct rte_ether_addr *mac,
	    uint8_t type, const void *message, uint16_t length)
{
	const struct rte_ether_addr group = eth_group_mac(to);
	uint8_t *ip = eth_control_frame(q, mac ?: &group, RTE_ETHER_TYPE_IPV6, IPV6_SIZE + length);

	if (!ip)
		return false;

	uint8_t *icmp = memcpy(ip + IPV6_SIZE, message, length);

	memset(ip, 0, IPV6_SIZE);
	ip[0] = 6 << 4;
	eth_put16(ip + IPV6(payload_len), length);
	ip[IPV6(proto)] = IPPROTO_ICMPV6;
	ip[IPV6(hop_limits)] = type == ICMP6_ECHO_REPLY ? PLV_DEFAULT_HOP_LIMIT : ND_HOP_LIMIT;
	memcpy(ip + IPV6(src_addr), &q->link->base.gid, sizeof(*to));
	memcpy(ip + IPV6(dst_addr), to, sizeof(*to));
	icmp[0] = type;
	eth_put16(icmp + ICMP_CHECKSUM, 0);
	eth_put_checksum(icmp + ICMP_CHECKSUM, icmp, length, eth_pseudo_header_sum(ip, length));
	return true;
}

/* To all nodes, if `mac` is NULL. */
static bool
advertise(struct eth_queue *q, const struct plv_gid *to, const struct rte_ether_addr *mac)
{
	struct discovery message = { .flags = ND_OVERRIDE | (mac ? ND_SOLICITED : 0),
				     .target = q->link->base.gid,
				     .option = ND_OPT_TARGET_LINKADDR,
				     .option_units = 1 };

	memcpy(message.mac, &q->link->mac, sizeof(message.mac));
	return send_icmpv6(q, mac ? to : &all_nodes, mac, ND_NEIGHBOR_ADVERT, &message,
			   sizeof(message));
}

static bool
solicit_ipv6(struct eth_queue *q, const struct plv_gid *address)
{
	const struct plv_gid group = eth_solicited_node(address);
	struct discovery message = { .target = *address,
				     .option = ND_OPT_SOURCE_LINKADDR,
				     .option_units = 1 };

	memcpy(message.mac, &q->link->mac, sizeof(message.mac));
	return send_icmpv6(q, &group, NULL, ND_NEIGHBOR_SOLICIT, &message, sizeof(message));
}

void
eth_solicit(struct eth_queue *q, const struct plv_gid *address)
{
	bool is_ours = plv_gid_equal(address, &q->link->base.gid);
	bool sent = q->link->ipv4 ? send_arp(q, ARPOP_REQUEST, &broadcast,
					     address->raw + PLV_GID_IPV4_OFFSET)
		    : is_ours	  ? advertise(q, NULL, NULL)
				  : solicit_ipv6(q, address);

	if (sent && !is_ours)
		count(q, ETH_NEIGHBOUR_REQUESTS);
}

/* Sets *mac if the option `wanted` is there. False if the options are malformed. */
static bool
read_options(const uint8_t *option, uint32_t length, uint8_t wanted, const uint8_t **mac)
{
	while (length >= ND_OPTION_UNIT) {
		uint32_t size = option[1] * ND_OPTION_UNIT;

		if (!size || size > length)
			return false;
		if (option[0] == wanted)
			*mac = option + 2;
		option += size;
		length -= size;
	}
	return length == 0;
}

static enum eth_verdict
receive_discovery(struct eth_queue *q, const struct eth_frame *frame, const struct plv_gid *source,
		  uint32_t length)
{
	const uint32_t fixed = offsetof(struct discovery, option);
	const uint8_t *ip = frame->payload, *mac = NULL;
	const struct discovery *message = (struct discovery *)(ip + IPV6_SIZE);
	const struct plv_gid *ours = &q->link->base.gid;
	bool is_request = message->type == ND_NEIGHBOR_SOLICIT;

	if (length < fixed || message->code || ip[IPV6(hop_limits)] != ND_HOP_LIMIT ||
	    !read_options(&message->option, length - fixed,
			  is_request ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR, &mac))
		return ETH_MALFORMED;
	if (!is_request) {
		if (mac)
			learn(q, &message->target, mac, false);
		return memcmp(ip + IPV6(dst_addr), ours, sizeof(*ours)) == 0 ? ETH_HANDLED
									     : ETH_FOREIGN;
	}
	if (!plv_gid_equal(&message->target, ours))
		return ETH_FOREIGN;

	/* A node that checks whether its address is free has none yet. */
	bool is_anonymous = plv_gid_equal(source, &unspecified);

	if (mac && !is_anonymous)
		learn(q, source, mac, eth_is_on_link(q->link, source));
	if (advertise(q, source, is_anonymous ? NULL : frame->source))
		count(q, ETH_NEIGHBOUR_REPLIES);
	return ETH_HANDLED;
}

static enum eth_verdict
receive_ipv6(struct eth_queue *q, const struct eth_frame *frame)
{
	const uint8_t *ip = frame->payload, *icmp = ip + IPV6_SIZE;
	struct plv_gid source;

	if (frame->length < IPV6_SIZE + ICMP_SIZE || ip[0] >> 4 != 6 ||
	    ip[IPV6(proto)] != IPPROTO_ICMPV6)
		return ETH_FOREIGN;

	uint32_t length = eth_get16(ip + IPV6(payload_len));
	bool is_ping = icmp[0] == ICMP6_ECHO_REQUEST &&
		       memcmp(ip + IPV6(dst_addr), &q->link->base.gid, sizeof(source)) == 0;

	if (!is_ping && icmp[0] != ICMP6_PACKET_TOO_BIG && icmp[0] != ND_NEIGHBOR_SOLICIT &&
	    icmp[0] != ND_NEIGHBOR_ADVERT)
		return ETH_FOREIGN;
	if (length < ICMP_SIZE || IPV6_SIZE + length > frame->length ||
	    (eth_pseudo_header_sum(ip, length) + rte_raw_cksum(icmp, length)) % UINT16_MAX)
		return ETH_MALFORMED;
	if (icmp[0] == ICMP6_PACKET_TOO_BIG)
		return receive_too_big(q, icmp, length);
	memcpy(&source, ip + IPV6(src_addr), sizeof(source));
	if (!is_ping)
		return receive_discovery(q, frame, &source, length);
	if (send_icmpv6(q, &source, frame->source, ICMP6_ECHO_REPLY, icmp, length))
		count(q, ETH_PING_REPLIES);
	return ETH_HANDLED;
}

enum eth_verdict
eth_control_receive(struct eth_queue *q, const struct eth_frame *frame)
{
	if (frame->source->addr_bytes[0] & RTE_ETHER_GROUP_ADDR)
		return ETH_FOREIGN;
	/* A query still counts as foreign: a host application may have groups too. */
	eth_groups_hear(q, frame);
	if (!q->link->ipv4)
		return frame->type == RTE_ETHER_TYPE_IPV6 ? receive_ipv6(q, frame) : ETH_FOREIGN;
	if (frame->type == RTE_ETHER_TYPE_ARP)
		return receive_arp(q, frame);
	return frame->type == RTE_ETHER_TYPE_IPV4 ? receive_ipv4(q, frame) : ETH_FOREIGN;
}
