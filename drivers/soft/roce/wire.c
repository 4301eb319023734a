/* SPDX-License-Identifier: BSD-3-Clause */
/* Packet formats, IP and UDP headers, and the invariant CRC. */
#include "soft/roce/wire.h"

#include <netinet/in.h>

#include <isa-l/crc.h>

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

/* The ICRC is Ethernet's CRC-32, with bits reflected. This is that of the eight 0xff before IP. */
#define POLYNOMIAL 0xedb88320u
#define PREAMBLE_CRC (~0xdebb20e3u)
/* A packet up to this size takes one pass over a copy, which costs less than two passes. */
#define SHORT_PACKET 128

static inline uint32_t
compute(const struct roce_packet *packet)
{
	uint8_t masked[ROCE_IPV6_HEADERS + SHORT_PACKET];
	uint32_t covered = packet->length - ROCE_ICRC, headers = roce_headers_size(packet->ip);
	uint32_t copied = covered <= SHORT_PACKET ? covered : ROCE_BTH;

	/* What routers may change is read as ones. */
	if (headers == ROCE_IPV4_HEADERS) {
		memcpy(masked, packet->ip, ROCE_IPV4_HEADERS);
		masked[1] = masked[8] = masked[10] = masked[11] = 0xff;
	} else {
		memcpy(masked, packet->ip, ROCE_IPV6_HEADERS);
		roce_put32(masked, 0x6fffffff);
		masked[7] = 0xff;
	}
	masked[headers - 2] = masked[headers - 1] = 0xff;
	memcpy(masked + headers, packet->data, copied);
	masked[headers + 4] = 0xff;

	uint32_t crc = crc32_gzip_refl(PREAMBLE_CRC, masked, headers + copied);

	return copied == covered ? crc
				 : crc32_gzip_refl(crc, packet->data + copied, covered - copied);
}

void
roce_icrc_seal(const struct roce_packet *packet)
{
	rte_le32_t icrc = rte_cpu_to_le_32(compute(packet));

	memcpy(packet->data + packet->length - ROCE_ICRC, &icrc, sizeof(icrc));
}

/* Entry n is x^(-32 n) modulo the polynomial: it undoes n words of a CRC. */
static uint32_t undo_words[(ROCE_IPV4_HEADERS + ROCE_MAX_PACKET) / 4];

static void
fill_undo_words(void)
{
	uint32_t value = 1u << 31;

	for (size_t n = 0; n < RTE_DIM(undo_words); n++) {
		undo_words[n] = value;
		for (int bit = 0; bit < 32; bit++)
			value = value >> 31 ? (value ^ POLYNOMIAL) << 1 | 1 : value << 1;
	}
}

static uint32_t
multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= b & -(a >> 31);
		b = b >> 1 ^ (POLYNOMIAL & -(b & 1));
	}
	return product;
}

/*
 * A CRC is linear, so the difference between two can be run backwards to the
 * word that holds the identification. If only those 16 bits are left, they
 * explain it. That leaves a 16-bit check of the rest.
 */
static bool
solve_for_id(struct roce_packet *packet, uint32_t difference)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const uint32_t id_at = 4;

	if (packet->length % 4 || packet->length > ROCE_MAX_PACKET)
		return false;
	pthread_once(&once, fill_undo_words);

	uint32_t words = (ROCE_IPV4_HEADERS - id_at + packet->length - ROCE_ICRC) / 4;
	uint32_t error = multiply(undo_words[words], difference);

	if (error > UINT16_MAX)
		return false;
	packet->ip[id_at] ^= error & 0xff;
	packet->ip[id_at + 1] ^= error >> 8;
	return true;
}

bool
roce_icrc_check(struct roce_packet *packet)
{
	rte_le32_t icrc;

	memcpy(&icrc, packet->data + packet->length - ROCE_ICRC, sizeof(icrc));

	uint32_t difference = compute(packet) ^ rte_le_to_cpu_32(icrc);

	return likely(!difference) || (packet->id_unknown && solve_for_id(packet, difference));
}
