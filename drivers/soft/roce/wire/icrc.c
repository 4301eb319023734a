/* SPDX-License-Identifier: BSD-3-Clause */
/* The invariant CRC. */
#include <isa-l/crc.h>

#include "soft/roce/wire/icrc_fold.h"
#include "soft/roce/wire/icrc_words.h"

/* The ICRC is Ethernet's CRC-32, with bits reflected. This is that of the eight 0xff before IP. */
#define PREAMBLE_CRC (~0xdebb20e3u)
/* A packet up to this size takes one pass over a copy, which costs less than two passes. */
#define SHORT_PACKET 128

static __rte_noinline uint32_t
compute_anywhere(const struct roce_packet *packet)
{
	uint8_t masked[ROCE_IPV6_HEADERS + SHORT_PACKET];
	uint32_t covered = packet->length - ROCE_ICRC, headers = roce_headers_size(packet->ip);
	uint32_t copied = covered <= SHORT_PACKET ? covered : ROCE_BTH;
	struct roce_ipv4 *v4 = (struct roce_ipv4 *)masked;
	struct roce_ipv6 *v6 = (struct roce_ipv6 *)masked;
	struct roce_bth *bth = memcpy(masked + headers, packet->data, copied);

	/* What routers may change is read as ones. */
	if (headers == ROCE_IPV4_HEADERS) {
		*v4 = *packet->ipv4;
		v4->tos = v4->ttl = UINT8_MAX;
		v4->checksum = v4->udp.checksum = UINT16_MAX;
	} else {
		*v6 = *packet->ipv6;
		v6->version_class_flow = htobe32(0x6fffffff);
		v6->hop_limit = UINT8_MAX;
		v6->udp.checksum = UINT16_MAX;
	}
	bth->qpn |= htobe32(~ROCE_QPN_MASK);

	uint32_t crc = crc32_gzip_refl(PREAMBLE_CRC, masked, headers + copied);

	return copied == covered ? crc
				 : crc32_gzip_refl(crc, packet->data + copied, covered - copied);
}

static inline uint32_t
compute(const struct roce_packet *packet)
{
#ifdef __x86_64__
	if (likely(packet->length >= ROCE_FOLD_MIN_LENGTH && packet->length % 4 == 0)) {
		if (likely(packet->length <= roce_icrc_weigh_limit))
			return roce_icrc_weigh(packet);
		if (packet->length <= roce_icrc_fold_limit)
			return packet->length >= roce_icrc_fold_512_from
				       ? roce_icrc_fold_512(packet)
				       : roce_icrc_fold(packet);
	}
#elif defined(__aarch64__)
	if (likely(packet->length <= roce_icrc_words_limit && packet->length % 4 == 0))
		return roce_icrc_words(packet);
#endif
	return compute_anywhere(packet);
}

static inline void
put(const struct roce_packet *packet, uint32_t crc)
{
	const rte_le32_t icrc = rte_cpu_to_le_32(crc);

	memcpy(packet->data + packet->length - ROCE_ICRC, &icrc, sizeof(icrc));
}

void
roce_icrc_seal(const struct roce_packet *packet)
{
	put(packet, compute(packet));
}

void
roce_icrc_fill_and_seal(const struct roce_packet *packet, const void *data)
{
#ifdef __x86_64__
	if (packet->length >= roce_icrc_fold_512_from) {
		put(packet, roce_icrc_fill_512(packet, data));
		return;
	}
#endif
	memcpy(roce_next_header(packet->bth), data, packet->length - ROCE_BTH - ROCE_ICRC);
	roce_icrc_seal(packet);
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
			value = value >> 31 ? (value ^ ROCE_CRC_POLYNOMIAL) << 1 | 1 : value << 1;
	}
}

static uint32_t
multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= b & -(a >> 31);
		b = b >> 1 ^ (ROCE_CRC_POLYNOMIAL & -(b & 1));
	}
	return product;
}

/*
 * A CRC is linear, so the difference between two can be run backwards to the
 * word that holds the identification. If only those 16 bits are left, they
 * explain it. That leaves a 16-bit check of the rest.
 */
static __rte_noinline bool
solve_for_id(struct roce_packet *packet, uint32_t difference)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const uint32_t id_at = offsetof(struct roce_ipv4, id);

	if (packet->length % 4 || packet->length > ROCE_MAX_PACKET)
		return false;
	pthread_once(&once, fill_undo_words);

	uint32_t words = (ROCE_IPV4_HEADERS - id_at + packet->length - ROCE_ICRC) / 4;
	uint32_t error = multiply(undo_words[words], difference);

	if (error > UINT16_MAX)
		return false;
	packet->ipv4->id ^= htole16(error);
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
