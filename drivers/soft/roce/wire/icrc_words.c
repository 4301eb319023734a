/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One instruction takes eight bytes, so the headers' variant fields are masked in registers, where
 * a library's CRC needs a copy. Each instruction waits for the one before, so long packets are left
 * to ISA-L, which interleaves several chains or folds with PMULL.
 */
#include "soft/roce/wire/icrc_words.h"

uint32_t roce_icrc_words_limit;

#ifdef __aarch64__
#include <arm_acle.h>
#include <sys/auxv.h>

#ifdef __clang__
#define WITH_CRC __attribute__((target("crc")))
#else
#define WITH_CRC __attribute__((target("+crc")))
#endif

#define LONGEST 512

/* Ones for `count` bytes of a little-endian word, from byte `at`. */
#define ONES(at, count) (((UINT64_C(1) << 8 * (count)) - 1) << 8 * (at))

static __attribute__((constructor)) void
prepare(void)
{
	if (getauxval(AT_HWCAP) & HWCAP_CRC32)
		roce_icrc_words_limit = LONGEST;
}

static inline WITH_CRC uint32_t
add8(uint32_t crc, const uint8_t *bytes, uint64_t ones)
{
	uint64_t word;

	memcpy(&word, bytes, sizeof(word));
	return __crc32d(crc, le64toh(word) | ones);
}

static inline WITH_CRC uint32_t
add4(uint32_t crc, const uint8_t *bytes)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));
	return __crc32w(crc, le32toh(word));
}

/* What routers may change is read as ones. */
static inline WITH_CRC uint32_t
add_ip_and_udp(uint32_t crc, const uint8_t *ip)
{
	const uint32_t udp = roce_headers_size(ip) - 8;

	if (roce_headers_size(ip) == ROCE_IPV4_HEADERS) {
		crc = add8(crc, ip, ONES(1, 1));		  /* type of service */
		crc = add8(crc, ip + 8, ONES(0, 1) | ONES(2, 2)); /* time to live, checksum */
		crc = add4(crc, ip + 16);
	} else {
		crc = add8(crc, ip, 0x0f | ONES(1, 3) | ONES(7, 1)); /* class, flow, hop limit */
		for (uint32_t at = 8; at < udp; at += 8)
			crc = add8(crc, ip + at, 0);
	}
	return add8(crc, ip + udp, ONES(6, 2)); /* checksum */
}

WITH_CRC uint32_t
roce_icrc_words(const struct roce_packet *packet)
{
	const uint8_t *at = packet->data, *end = at + packet->length - ROCE_ICRC;
	/* Eight bytes of ones stand for InfiniBand's local route header. */
	uint32_t crc = add_ip_and_udp(__crc32d(UINT32_MAX, UINT64_MAX), packet->ip);

	crc = add8(crc, at, ONES(4, 1)); /* the BTH's congestion bits */
	for (at += 8; end - at >= 8; at += 8)
		crc = add8(crc, at, 0);
	return ~(at == end ? crc : add4(crc, at));
}
#endif
