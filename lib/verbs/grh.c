/* SPDX-License-Identifier: BSD-3-Clause */
/* The header that precedes a datagram's data. */
#include <arpa/inet.h>

#include <rte_ip.h>

#include "verbs/gid.h"
#include "verbs/gid_table.h"
#include "verbs/internal.h"

#define IPV4_AT (PLV_GRH_SIZE - sizeof(struct rte_ipv4_hdr))

void
plv_grh_build(uint8_t grh[PLV_GRH_SIZE], const struct plv_gid *source, const struct plv_av *av,
	      uint32_t udp_length)
{
	if (!plv_gid_is_ipv4(source)) {
		struct rte_ipv6_hdr v6 = {
			.vtc_flow = htonl(6u << 28 | (uint32_t)av->traffic_class << 20 |
					  av->flow_label),
			.payload_len = htons(udp_length),
			.proto = IPPROTO_UDP,
			.hop_limits = av->hop_limit,
		};

		memcpy(&v6.src_addr, source, sizeof(*source));
		memcpy(&v6.dst_addr, &av->dgid, sizeof(av->dgid));
		memcpy(grh, &v6, sizeof(v6));
		return;
	}

	struct rte_ipv4_hdr v4 = {
		.version_ihl = RTE_IPV4_VHL_DEF,
		.type_of_service = av->traffic_class,
		.total_length = htons(sizeof(v4) + udp_length),
		.fragment_offset = htons(RTE_IPV4_HDR_DF_FLAG),
		.time_to_live = av->hop_limit,
		.next_proto_id = IPPROTO_UDP,
	};

	memcpy(&v4.src_addr, source->raw + PLV_GID_IPV4_OFFSET, sizeof(v4.src_addr));
	memcpy(&v4.dst_addr, av->dgid.raw + PLV_GID_IPV4_OFFSET, sizeof(v4.dst_addr));
	v4.hdr_checksum = rte_ipv4_cksum(&v4);
	memset(grh, 0, IPV4_AT);
	memcpy(grh + IPV4_AT, &v4, sizeof(v4));
}

int
plv_av_from_grh(struct plv_device *device, const void *grh, struct plv_av *av)
{
	struct rte_ipv4_hdr v4;
	struct rte_ipv6_hdr v6;
	struct plv_gid local;

	PLV_REQUIRE(device);
	PLV_REQUIRE(grh);
	PLV_REQUIRE(av);
	memcpy(&v6, grh, sizeof(v6));
	memcpy(&v4, (const char *)grh + IPV4_AT, sizeof(v4));
	*av = (struct plv_av){ 0 };
	/* The bytes before an IPv4 header are undefined. If both fit, its checksum decides. */
	if (v4.version_ihl == RTE_IPV4_VHL_DEF &&
	    (ntohl(v6.vtc_flow) >> 28 != 6 || !rte_ipv4_cksum(&v4))) {
		av->dgid = plv_gid_of_ipv4((const char *)&v4 +
					   offsetof(struct rte_ipv4_hdr, src_addr));
		local = plv_gid_of_ipv4((const char *)&v4 +
					offsetof(struct rte_ipv4_hdr, dst_addr));
		av->traffic_class = v4.type_of_service;
	} else if (ntohl(v6.vtc_flow) >> 28 == 6) {
		memcpy(&av->dgid, &v6.src_addr, sizeof(av->dgid));
		memcpy(&local, &v6.dst_addr, sizeof(local));
		av->traffic_class = ntohl(v6.vtc_flow) >> 20;
		av->flow_label = ntohl(v6.vtc_flow) & 0xfffff;
	} else {
		return plv_fail(EINVAL, "these 40 bytes hold no IPv4 or IPv6 header");
	}

	const int index = plv_gid_find(device, &local);

	if (index == -ENOSPC)
		return plv_gid_index(device, &local);
	/* A group is no source. */
	av->sgid_index = RTE_MAX(index, 0);
	return 0;
}
