/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A library's CRC needs a copy of the headers with their variant fields masked,
 * and ISA-L has no 256-bit form. This masks them in registers, and can copy as it goes.
 *
 * A 16-byte block that ends n bytes before the message does can be replaced by its
 * product with x^(8n), modulo the polynomial, added to the last block. Products
 * do not depend on each other, so a short packet takes few cycles. With 256-bit
 * products, it takes fewer still to weigh each word by its place, and add them up.
 */
#include "soft/roce/wire/icrc_fold.h"

uint32_t roce_icrc_fold_limit, roce_icrc_weigh_limit, roce_icrc_fold_512_from = UINT32_MAX;

#ifdef __x86_64__
#include <immintrin.h>

#define NARROW __attribute__((target("pclmul,sse4.1")))
#define WIDE __attribute__((target("pclmul,avx2,vpclmulqdq")))
#define WIDEST __attribute__((target("pclmul,avx2,avx512f,vpclmulqdq")))

#define BLOCK 16u
#define PAIR (2 * BLOCK)
#define QUAD ((size_t)4 * BLOCK)
#define STRIDE 128u		      /* of the wide loop */
#define REACH (2 * STRIDE)	      /* the longest distance that has a weight */
#define XOR3 0x96		      /* the truth table of a ^ b ^ c */
#define BARRETT_MU 0xb4e5b025f7011641 /* x^95 / polynomial, reflected */

/* By distance / 4: the multipliers of a block's first and second halves. */
static _Alignas(BLOCK) uint64_t multipliers[ROCE_MAX_PACKET / 4 + 1][2];
/* The weights of a pair's four words, by a quarter of the distance from its start to the end. */
static _Alignas(PAIR) uint64_t weights[(REACH + 2 * PAIR) / 4 + 1][4];

static void
fill_tables(void)
{
	uint32_t power = 1u << 31; /* x^(32 n), reflected */

	for (size_t n = 0; n <= RTE_DIM(multipliers); n++) {
		if (n > 0)
			multipliers[n - 1][0] = (uint64_t)power << 1;
		if (n + 1 < RTE_DIM(multipliers))
			multipliers[n + 1][1] = (uint64_t)power << 1;
		for (size_t word = 0; word < 4 && n + 1 + 2 * word < RTE_DIM(weights); word++)
			weights[n + 1 + 2 * word][word] = (uint64_t)power << 1;
		for (int bit = 0; bit < 32; bit++)
			power = power >> 1 ^ (ROCE_CRC_POLYNOMIAL & -(power & 1));
	}
}

static __attribute__((constructor)) void
prepare(void)
{
	fill_tables();
	__builtin_cpu_init();
	if (!__builtin_cpu_supports("pclmul") || !__builtin_cpu_supports("sse4.1"))
		return;
	roce_icrc_fold_limit = REACH;
	if (!__builtin_cpu_supports("vpclmulqdq") || !__builtin_cpu_supports("avx2"))
		return;
	roce_icrc_weigh_limit = REACH;
	roce_icrc_fold_limit = ROCE_MAX_PACKET;
	if (__builtin_cpu_supports("avx512f"))
		roce_icrc_fold_512_from = ROCE_FOLD_MIN_LENGTH + 5 * QUAD;
}

static inline __m128i
load(const void *bytes)
{
	return _mm_loadu_si128(bytes);
}

/* `distance` is a multiple of 4, from 4 to ROCE_MAX_PACKET. */
static inline NARROW __m128i
fold(__m128i block, uint32_t distance)
{
	__m128i by = load(multipliers[distance / 4]);

	return _mm_clmulepi64_si128(block, by, 0x00) ^ _mm_clmulepi64_si128(block, by, 0x11);
}

/*
 * The headers, in blocks that end at the BTH. Of the eight 0xff before IP, four
 * cancel the CRC's initial value. Ones replace what routers may change.
 */
#define IPV6_PREAMBLE _mm_setr_epi32(0, 0, 0, -1)
#define BTH_ONES _mm_setr_epi32(0, 0xff, 0, 0)

static inline __m128i
ipv4_start(const uint8_t *ip)
{
	return _mm_slli_si128(load(ip), 4) | _mm_setr_epi32(-1, 0xff00, 0, ~0xff00);
}

static inline __m128i
ipv6_start(const uint8_t *ip)
{
	return load(ip) | _mm_setr_epi32(~0xf0, ~0xffffff, 0, 0);
}

static inline __m128i
udp_end(const uint8_t *ip, uint32_t size)
{
	return load(ip + size - BLOCK) | _mm_setr_epi16(0, 0, 0, 0, 0, 0, 0, -1);
}

/* Everything up to 16 bytes into the BTH, as one block. */
static inline NARROW __m128i
fold_headers(const uint8_t *ip, const uint8_t *bth)
{
	__m128i sum = load(bth) | BTH_ONES;

	if (roce_headers_size(ip) == ROCE_IPV4_HEADERS)
		return sum ^ fold(udp_end(ip, ROCE_IPV4_HEADERS), BLOCK) ^
		       fold(ipv4_start(ip), 2 * BLOCK);
	return sum ^ fold(udp_end(ip, ROCE_IPV6_HEADERS), BLOCK) ^
	       fold(load(ip + BLOCK), 2 * BLOCK) ^ fold(ipv6_start(ip), 3 * BLOCK) ^
	       fold(IPV6_PREAMBLE, 4 * BLOCK);
}

static inline WIDE __m256i
fold_pair(__m256i pair, uint32_t distance)
{
	__m256i by = _mm256_broadcastsi128_si256(load(multipliers[distance / 4]));

	return _mm256_clmulepi64_epi128(pair, by, 0x00) ^ _mm256_clmulepi64_epi128(pair, by, 0x11);
}

/* Tuned for DPDK's baseline processor, GCC would split the usual unaligned load in two. */
static inline WIDE __m256i
load_pair(const uint8_t *bytes)
{
	return _mm256_lddqu_si256((const void *)bytes);
}

/* `before` ends where the bytes start. `length` is a multiple of PAIR, and at least STRIDE. */
static WIDE __m128i
fold_strides(__m128i before, const uint8_t *bytes, uint32_t length)
{
	__m256i a = load_pair(bytes) ^ _mm256_zextsi128_si256(fold(before, BLOCK));
	__m256i b = load_pair(bytes + 32), c = load_pair(bytes + 64), d = load_pair(bytes + 96);

	const uint32_t rest = length % STRIDE;
	const uint8_t *at = bytes + STRIDE;

	for (; at < bytes + length - rest; at += STRIDE) {
		a = fold_pair(a, STRIDE) ^ load_pair(at);
		b = fold_pair(b, STRIDE) ^ load_pair(at + 32);
		c = fold_pair(c, STRIDE) ^ load_pair(at + 64);
		d = fold_pair(d, STRIDE) ^ load_pair(at + 96);
	}
	if (rest)
		d = fold_pair(d, rest) ^ load_pair(at + rest - PAIR);
	d ^= fold_pair(a, rest + 96) ^ fold_pair(b, rest + 64) ^ fold_pair(c, rest + 32);
	for (uint32_t left = rest; left > PAIR; left -= PAIR, at += PAIR)
		d ^= fold_pair(load_pair(at), left - PAIR);
	return fold(_mm256_castsi256_si128(d), BLOCK) ^ _mm256_extracti128_si256(d, 1);
}

/* From 96 bits to 32, by Barrett's reduction. */
static inline NARROW uint32_t
remainder_of(__m128i sum)
{
	const __m128i barrett =
		_mm_set_epi64x((int64_t)BARRETT_MU, (int64_t)ROCE_CRC_POLYNOMIAL << 1 | 1);
	__m128i quotient = _mm_clmulepi64_si128(sum, barrett, 0x10);

	return ~(uint32_t)_mm_extract_epi32(sum ^ _mm_clmulepi64_si128(quotient, barrett, 0x00), 2);
}

static inline NARROW uint32_t
reduce(__m128i sum)
{
	return remainder_of(_mm_clmulepi64_si128(sum, load(multipliers[2]), 0x00) ^
			    _mm_srli_si128(sum, 8));
}

/* `sum` ends `left` bytes before `end`. Returns a block that ends there. */
static inline NARROW __m128i
fold_rest(__m128i sum, const uint8_t *end, uint32_t left)
{
	/* The 16 bytes from offset n keep the last n of a block. */
	static const uint32_t keep_last[] = { 0, 0, 0, 0, ~0u, ~0u, ~0u, ~0u };

	if (!left)
		return sum;
	sum = fold(sum, left);
	for (; left > BLOCK; left -= BLOCK)
		sum ^= fold(load(end - left), left - BLOCK);
	return sum ^ (load(end - BLOCK) & load(keep_last + left / 4));
}

NARROW uint32_t
roce_icrc_fold(const struct roce_packet *packet)
{
	const uint8_t *end = packet->data + packet->length - ROCE_ICRC;
	uint32_t left = packet->length - ROCE_ICRC - BLOCK;
	__m128i sum = fold_headers(packet->ip, packet->data);

	if (left >= REACH) {
		sum = fold_strides(sum, end - left, left - left % PAIR);
		left %= PAIR;
	}
	return reduce(fold_rest(sum, end, left));
}

static inline WIDEST __m512i
fold_quad(__m512i quad, uint32_t distance, __m512i onto)
{
	const __m512i by = _mm512_broadcast_i32x4(load(multipliers[distance / 4]));

	return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(quad, by, 0x00),
					 _mm512_clmulepi64_epi128(quad, by, 0x11), onto, XOR3);
}

static inline WIDEST __m512i
take_quad(const uint8_t *from, uint8_t *copy, size_t at)
{
	const __m512i quad = _mm512_loadu_si512(from + at);

	if (copy)
		_mm512_storeu_si512(copy + at, quad);
	return quad;
}

/* Five quads or more, as one block. They are also stored at `copy`, unless that is NULL. */
static __rte_always_inline WIDEST __m128i
fold_quads(const uint8_t *from, uint8_t *copy, size_t length)
{
	__m512i a = take_quad(from, copy, 0), b = take_quad(from, copy, QUAD);
	__m512i c = take_quad(from, copy, 2 * QUAD), d = take_quad(from, copy, 3 * QUAD);
	size_t at = 4 * QUAD;

	for (; at + 4 * QUAD < length; at += 4 * QUAD) {
		a = fold_quad(a, 4 * QUAD, take_quad(from, copy, at));
		b = fold_quad(b, 4 * QUAD, take_quad(from, copy, at + QUAD));
		c = fold_quad(c, 4 * QUAD, take_quad(from, copy, at + 2 * QUAD));
		d = fold_quad(d, 4 * QUAD, take_quad(from, copy, at + 3 * QUAD));
	}

	const size_t rest = length - at;
	__m512i sum = fold_quad(a, rest + 3 * QUAD, take_quad(from, copy, length - QUAD));

	sum = fold_quad(d, rest, fold_quad(c, rest + QUAD, fold_quad(b, rest + 2 * QUAD, sum)));
	for (; at + QUAD < length; at += QUAD)
		sum = fold_quad(take_quad(from, copy, at), length - at - QUAD, sum);

	const __m256i pair =
		fold_pair(_mm512_castsi512_si256(sum), PAIR) ^ _mm512_extracti64x4_epi64(sum, 1);

	return fold(_mm256_castsi256_si128(pair), BLOCK) ^ _mm256_extracti128_si256(pair, 1);
}

/* How many bytes before the ICRC are taken as quads. */
static inline uint32_t
quads_of(const struct roce_packet *packet)
{
	return RTE_ALIGN_FLOOR(packet->length - ROCE_FOLD_MIN_LENGTH, QUAD);
}

/* Add all that precedes the quads to their sum. */
static inline WIDEST uint32_t
finish_quads(const struct roce_packet *packet, __m128i sum)
{
	const uint32_t quads = quads_of(packet), head = packet->length - ROCE_ICRC - quads;

	return reduce(sum ^ fold(fold_rest(fold_headers(packet->ip, packet->data),
					   packet->data + head, head - BLOCK),
				 quads));
}

WIDEST uint32_t
roce_icrc_fold_512(const struct roce_packet *packet)
{
	const uint32_t quads = quads_of(packet);

	return finish_quads(
		packet, fold_quads(packet->data + packet->length - ROCE_ICRC - quads, NULL, quads));
}

WIDEST uint32_t
roce_icrc_fill_512(const struct roce_packet *packet, const uint8_t *data)
{
	uint8_t *payload = roce_next_header(packet->bth);
	const uint32_t quads = quads_of(packet),
		       head = packet->length - ROCE_BTH - ROCE_ICRC - quads;

	/* The head is 4 to 64 bytes. The quads overwrite the excess, with what they have summed. */
	take_quad(data, payload, 0);
	return finish_quads(packet, fold_quads(data + head, payload + head, quads));
}

/* `pair` starts `left` bytes before the end. */
static inline WIDE __m256i
weigh(__m256i pair, size_t left)
{
	__m256i by = _mm256_load_si256(
		(const void *)((const uint8_t *)weights + left * (sizeof(*weights) / 4)));

	return _mm256_clmulepi64_epi128(pair, by, 0x00) ^ _mm256_clmulepi64_epi128(pair, by, 0x11);
}

static inline WIDE __m256i
weigh_headers(const uint8_t *ip, size_t left)
{
	if (likely(roce_headers_size(ip) == ROCE_IPV4_HEADERS))
		return weigh(_mm256_setr_m128i(ipv4_start(ip), udp_end(ip, ROCE_IPV4_HEADERS)),
			     left + PAIR);
	return weigh(_mm256_setr_m128i(IPV6_PREAMBLE, ipv6_start(ip)), left + 2 * PAIR) ^
	       weigh(_mm256_setr_m128i(load(ip + BLOCK), udp_end(ip, ROCE_IPV6_HEADERS)),
		     left + PAIR);
}

WIDE uint32_t
roce_icrc_weigh(const struct roce_packet *packet)
{
	/* The 32 bytes from offset 32 - n select the first n of a pair. */
	static const int32_t keep_first[16] = { -1, -1, -1, -1, -1, -1, -1, -1 };
	const uint8_t *at = packet->data;
	size_t left = packet->length - (size_t)ROCE_ICRC;
	__m256i sum = weigh_headers(packet->ip, left), ones = _mm256_zextsi128_si256(BTH_ONES);

	for (; left > PAIR; left -= PAIR, at += PAIR) {
		sum ^= weigh(load_pair(at) | ones, left);
		ones = _mm256_setzero_si256();
	}

	__m256i keep = load_pair((const uint8_t *)keep_first + PAIR - left);

	sum ^= weigh(_mm256_maskload_epi32((const void *)at, keep) | ones, left);
	return remainder_of(_mm256_castsi256_si128(sum) ^ _mm256_extracti128_si256(sum, 1));
}
#endif
