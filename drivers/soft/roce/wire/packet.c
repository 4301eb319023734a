/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/wire/packet.h"

#include <rte_ip.h>

uint32_t
roce_headers_build(uint8_t *ip, const struct plv_gid *source, const struct roce_path *path)
{
	const struct plv_av *av = &path->av;
	const struct roce_udp udp = { .src_port = htobe16(path->src_port),
				      .dst_port = htobe16(path->dst_port ?: ROCE_UDP_PORT) };
	struct roce_ipv4 *v4 = (struct roce_ipv4 *)ip;
	struct roce_ipv6 *v6 = (struct roce_ipv6 *)ip;

	if (plv_gid_is_ipv4(source)) {
		*v4 = (struct roce_ipv4){ .version_ihl = RTE_IPV4_VHL_DEF,
					  .tos = av->traffic_class,
					  .fragment = htobe16(RTE_IPV4_HDR_DF_FLAG),
					  .ttl = av->hop_limit,
					  .protocol = IPPROTO_UDP,
					  .udp = udp };
		memcpy(v4->src, source->raw + PLV_GID_IPV4_OFFSET, sizeof(v4->src));
		memcpy(v4->dst, av->dgid.raw + PLV_GID_IPV4_OFFSET, sizeof(v4->dst));
		return ROCE_IPV4_HEADERS;
	}
	*v6 = (struct roce_ipv6){ .version_class_flow = htobe32(6u << 28 | av->traffic_class << 20 |
								(av->flow_label & 0xfffff)),
				  .next_header = IPPROTO_UDP,
				  .hop_limit = av->hop_limit,
				  .udp = udp };
	memcpy(v6->src, source, sizeof(v6->src));
	memcpy(v6->dst, &av->dgid, sizeof(v6->dst));
	return ROCE_IPV6_HEADERS;
}

void
roce_ipv4_copy_with_checksum(void *to, const struct roce_ipv4 *from)
{
	struct rte_ipv4_hdr header;

	memcpy(&header, from, sizeof(header));
	header.hdr_checksum = 0;
	header.hdr_checksum = rte_ipv4_cksum(&header);
	memcpy(to, &header, sizeof(header));
}
