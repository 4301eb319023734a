/* SPDX-License-Identifier: BSD-3-Clause */
/* A RoCEv2 packet, its IP and UDP headers, and the invariant CRC that covers them. */
#ifndef PLV_ROCE_PACKET_H
#define PLV_ROCE_PACKET_H

#include "soft/roce/wire/headers.h"
#include "verbs/gid.h"

#define ROCE_UDP_PORT 4791

#define ROCE_ECN_MASK 3u /* of the traffic class */
#define ROCE_ECN_CAPABLE 2u
#define ROCE_ECN_CONGESTED 3u

struct ROCE_LAYOUT roce_udp {
	rte_be16_t src_port, dst_port, length, checksum;
};

/* RoCEv2 allows no options or extension headers, so UDP's follows at once. */
struct ROCE_LAYOUT roce_ipv4 {
	uint8_t version_ihl, tos;
	rte_be16_t total_length, id, fragment;
	uint8_t ttl, protocol;
	rte_be16_t checksum;
	uint8_t src[4], dst[4];
	struct roce_udp udp;
};

struct ROCE_LAYOUT roce_ipv6 {
	rte_be32_t version_class_flow;
	rte_be16_t payload_length;
	uint8_t next_header, hop_limit;
	uint8_t src[16], dst[16];
	struct roce_udp udp;
};

#define ROCE_IPV4_HEADERS ((uint32_t)sizeof(struct roce_ipv4))
#define ROCE_IPV6_HEADERS ((uint32_t)sizeof(struct roce_ipv6))
static_assert(ROCE_IPV4_HEADERS == 28 && ROCE_IPV6_HEADERS == 48, "RFC 791, 8200 and 768");

/* Why a packet that was sent has come back. */
enum roce_return {
	ROCE_NOT_RETURNED,
	ROCE_HOST_HAS_GONE,    /* no process has the address */
	ROCE_PROCESS_HAS_GONE, /* the one that it was for; others share the address */
	ROCE_TRANSLATED = 16,  /* only in a notice: it arrived with another source address */
};

struct roce_packet {
	/*
	 * The IP and UDP headers as they are on the wire, for the ICRC covers them:
	 * roce_headers_size() bytes. They may, but need not, directly precede `data`.
	 */
	union {
		uint8_t *ip;
		struct roce_ipv4 *ipv4;
		struct roce_ipv6 *ipv6;
	};
	union {
		uint8_t *data;
		struct roce_bth *bth;
	};
	uint16_t length;  /* BTH to ICRC, by the UDP length; any value may be received */
	uint8_t sl;	  /* received: the VLAN priority */
	bool id_unknown;  /* received: the IPv4 identification is only a guess */
	uint8_t returned; /* enum roce_return */
};

/* Where packets go. The transport keeps one for each QP, and changes it only as a whole. */
struct roce_path {
	struct plv_av av; /* the traffic class has its ECN bits; hop_limit is never 0 */
	uint32_t dest_qpn;
	uint16_t src_port; /* a wish, in host order */
	uint16_t dst_port; /* 0 for RoCEv2's */
	uint32_t moves;	   /* to another port, after silence */
	/* The bottom link's, for a header template, say. Zero in a new path; never released. */
	_Alignas(16) uint8_t cache[96];
};

static inline bool
roce_is_ipv4(const uint8_t *ip)
{
	return ((const struct roce_ipv4 *)ip)->version_ihl >> 4 == 4;
}

static inline uint32_t
roce_headers_size(const uint8_t *ip)
{
	return roce_is_ipv4(ip) ? ROCE_IPV4_HEADERS : ROCE_IPV6_HEADERS;
}

static inline uint16_t
roce_source_port(const uint8_t *ip)
{
	return be16toh(((const struct roce_udp *)(ip + roce_headers_size(ip)))[-1].src_port);
}

static inline bool
roce_comes_from(const struct roce_packet *packet, const struct plv_gid *gid)
{
	return roce_is_ipv4(packet->ip)
		       ? memcmp(packet->ipv4->src, gid->raw + PLV_GID_IPV4_OFFSET, 4) == 0
		       : memcmp(packet->ipv6->src, gid, sizeof(*gid)) == 0;
}

static inline struct plv_gid
roce_source_of(const struct roce_packet *packet)
{
	struct plv_gid gid;

	if (roce_is_ipv4(packet->ip))
		return plv_gid_of_ipv4(packet->ipv4->src);
	memcpy(&gid, packet->ipv6->src, sizeof(gid));
	return gid;
}

static inline struct plv_gid
roce_destination_of(const struct roce_packet *packet)
{
	struct plv_gid gid;

	if (roce_is_ipv4(packet->ip))
		return plv_gid_of_ipv4(packet->ipv4->dst);
	memcpy(&gid, packet->ipv6->dst, sizeof(gid));
	return gid;
}

/* What is sent to a group must not reach a QP by its number. */
static inline bool
roce_is_multicast(const struct roce_packet *packet)
{
	return packet->length >= ROCE_BTH && roce_bth_qpn(packet->bth) == PLV_MULTICAST_QPN;
}

static inline bool
roce_met_congestion(const struct roce_packet *packet)
{
	const uint8_t class = roce_is_ipv4(packet->ip)
				      ? packet->ipv4->tos
				      : be32toh(packet->ipv6->version_class_flow) >> 20;

	return (class & ROCE_ECN_MASK) == ROCE_ECN_CONGESTED;
}

/*
 * Write the IP and UDP headers of packets from `source` along `path`, and return
 * their size. IPv4 has DF set. Lengths, identification and checksums are zero.
 */
uint32_t roce_headers_build(uint8_t *ip, const struct plv_gid *source,
			    const struct roce_path *path);

/* Set both lengths in such headers, for a packet of `length` bytes from BTH to ICRC. */
static inline void
roce_headers_set_length(uint8_t *ip, uint32_t length)
{
	struct roce_ipv4 *v4 = (struct roce_ipv4 *)ip;
	struct roce_ipv6 *v6 = (struct roce_ipv6 *)ip;
	const rte_be16_t udp = htobe16(length + sizeof(struct roce_udp));

	if (roce_is_ipv4(ip)) {
		v4->total_length = htobe16(length + ROCE_IPV4_HEADERS);
		v4->udp.length = udp;
	} else {
		v6->payload_length = v6->udp.length = udp;
	}
}

/* Copy an IPv4 header and fill in its checksum, which a socket or an offload leaves for later. */
void roce_ipv4_copy_with_checksum(void *to, const struct roce_ipv4 *from);

/* Compute the ICRC into the packet's last four bytes. */
void roce_icrc_seal(const struct roce_packet *packet);
/* The same, once `data` has been copied to all that lies between its BTH and its ICRC. */
void roce_icrc_fill_and_seal(const struct roce_packet *packet, const void *data);
/* Whether a packet of 16 bytes or more has the right ICRC. Corrects an unknown identification. */
bool roce_icrc_check(struct roce_packet *packet);

#endif
