/* SPDX-License-Identifier: BSD-3-Clause */
/* Packet formats, and IP and UDP headers. */
#include "soft/roce/wire.h"

#include <netinet/in.h>

#include "verbs/gid.h"

#define ONLY (ROCE_FIRST | ROCE_LAST)
#define DATA(extra, traits, opcode)                                                                \
	{                                                                                          \
		ROCE_BTH + (extra) + ((traits)&ROCE_HAS_RETH ? ROCE_RETH : 0) +                    \
			((traits)&ROCE_HAS_IMM ? ROCE_IMM : 0),                                    \
			ROCE_HAS_DATA | (traits), opcode                                           \
	}
#define CONNECTED(operation, traits, opcode)                                                       \
	[ROCE_RC | (operation)] = DATA(0, traits, opcode),                                         \
		   [ROCE_UC | (operation)] = DATA(0, traits, opcode)

const struct roce_format roce_formats[256] = {
	CONNECTED(ROCE_SEND_FIRST, ROCE_FIRST, PLV_WR_SEND),
	CONNECTED(ROCE_SEND_MIDDLE, 0, PLV_WR_SEND),
	CONNECTED(ROCE_SEND_LAST, ROCE_LAST, PLV_WR_SEND),
	CONNECTED(ROCE_SEND_LAST_IMM, ROCE_LAST | ROCE_HAS_IMM, PLV_WR_SEND_IMM),
	CONNECTED(ROCE_SEND_ONLY, ONLY, PLV_WR_SEND),
	CONNECTED(ROCE_SEND_ONLY_IMM, ONLY | ROCE_HAS_IMM, PLV_WR_SEND_IMM),
	CONNECTED(ROCE_WRITE_FIRST, ROCE_FIRST | ROCE_HAS_RETH, PLV_WR_WRITE),
	CONNECTED(ROCE_WRITE_MIDDLE, 0, PLV_WR_WRITE),
	CONNECTED(ROCE_WRITE_LAST, ROCE_LAST, PLV_WR_WRITE),
	CONNECTED(ROCE_WRITE_LAST_IMM, ROCE_LAST | ROCE_HAS_IMM, PLV_WR_WRITE_IMM),
	CONNECTED(ROCE_WRITE_ONLY, ONLY | ROCE_HAS_RETH, PLV_WR_WRITE),
	CONNECTED(ROCE_WRITE_ONLY_IMM, ONLY | ROCE_HAS_RETH | ROCE_HAS_IMM, PLV_WR_WRITE_IMM),
	[ROCE_SEND_LAST_INV] = DATA(0, ROCE_LAST | ROCE_HAS_IMM, PLV_WR_SEND_INV),
	[ROCE_SEND_ONLY_INV] = DATA(0, ONLY | ROCE_HAS_IMM, PLV_WR_SEND_INV),
	[ROCE_UD | ROCE_SEND_ONLY] = DATA(ROCE_DETH, ONLY, PLV_WR_SEND),
	[ROCE_UD | ROCE_SEND_ONLY_IMM] = DATA(ROCE_DETH, ONLY | ROCE_HAS_IMM, PLV_WR_SEND_IMM),

	[ROCE_READ_REQUEST] = { ROCE_BTH + ROCE_RETH, ROCE_IS_FETCH, PLV_WR_READ },
	[ROCE_COMPARE_SWAP] = { ROCE_BTH + ROCE_ATOMIC_ETH, ROCE_IS_FETCH, PLV_WR_COMPARE_SWAP },
	[ROCE_FETCH_ADD] = { ROCE_BTH + ROCE_ATOMIC_ETH, ROCE_IS_FETCH, PLV_WR_FETCH_ADD },

	[ROCE_READ_FIRST] = DATA(ROCE_AETH, ROCE_IS_RESPONSE, PLV_WR_READ),
	[ROCE_READ_MIDDLE] = DATA(0, ROCE_IS_RESPONSE, PLV_WR_READ),
	[ROCE_READ_LAST] = DATA(ROCE_AETH, ROCE_IS_RESPONSE, PLV_WR_READ),
	[ROCE_READ_ONLY] = DATA(ROCE_AETH, ROCE_IS_RESPONSE, PLV_WR_READ),
	[ROCE_ACK] = { ROCE_BTH + ROCE_AETH, ROCE_IS_RESPONSE, 0 },
	[ROCE_ATOMIC_ACK] = { ROCE_BTH + ROCE_AETH + sizeof(uint64_t), ROCE_IS_RESPONSE, 0 },
	[ROCE_CNP] = { ROCE_BTH + ROCE_CNP_BODY, 0, 0 },

	[ROCE_TID_PARAMS] = { ROCE_BTH + 16, 0, 0 },
	[ROCE_TID_WRITE_REQUEST] = { ROCE_BTH + 8 + ROCE_RETH, 0, 0 },
	[ROCE_TID_GRANT] = DATA(28 + ROCE_RETH, 0, 0),
	[ROCE_TID_RESYNC] = DATA(28 + ROCE_RETH, 0, 0),
	[ROCE_TID_READ_REQUEST] = DATA(28 + ROCE_RETH, 0, 0),
	[ROCE_TID_WRITE_DATA] = DATA(16, 0, 0),
	[ROCE_TID_READ_DATA] = DATA(16, 0, 0),
	[ROCE_TID_ACK] = { ROCE_BTH + 12, 0, 0 },
	[ROCE_DC_REFUSE] = { ROCE_BTH + ROCE_DC_REFUSAL, 0, 0 },
	[ROCE_DC_DISCONNECT] = { ROCE_BTH, 0, 0 },
};

uint32_t
roce_headers_build(uint8_t *ip, const struct plv_gid *source, const struct roce_path *path)
{
	const struct plv_av *av = &path->av;
	uint32_t size = plv_gid_is_ipv4(source) ? ROCE_IPV4_HEADERS : ROCE_IPV6_HEADERS;

	if (size == ROCE_IPV4_HEADERS) {
		roce_put32(ip, 0x45u << 24 | av->traffic_class << 16);
		roce_put32(ip + 4, 0x4000); /* DF */
		roce_put32(ip + 8, (uint32_t)av->hop_limit << 24 | IPPROTO_UDP << 16);
		memcpy(ip + 12, source->raw + PLV_GID_IPV4_OFFSET, 4);
		memcpy(ip + 16, av->dgid.raw + PLV_GID_IPV4_OFFSET, 4);
	} else {
		roce_put32(ip, 6u << 28 | av->traffic_class << 20 | (av->flow_label & 0xfffff));
		roce_put32(ip + 4, IPPROTO_UDP << 8 | av->hop_limit);
		memcpy(ip + 8, source, sizeof(*source));
		memcpy(ip + 24, &av->dgid, sizeof(av->dgid));
	}
	roce_put32(ip + size - 8, (uint32_t)path->src_port << 16 | ROCE_UDP_PORT);
	roce_put32(ip + size - 4, 0);
	return size;
}
