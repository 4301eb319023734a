/* SPDX-License-Identifier: BSD-3-Clause */
/* Known packets, from the IP header on. Scapy computed the ICRCs of those that are IPv4. */
#include "bytes.h"
#include "soft/roce/wire/link.h"
#include "support/test.h"

#define TEST(name) static void name(void **state __rte_unused)

static const char *const vectors[] = {
	/* RC WRITE ONLY of "hello" */
	"45000044000040004011b6a5c0000201c0000202c00112b7003000000a30ffff000000118000010000000000"
	"00010000000012340000000568656c6c6f000000718b61e6",
	/* Its ACK, with identification 0x1234 */
	"45000030123440004011a485c0000202c0000201c00112b7001c00001100ffff00000012000001001f000001"
	"328f399d",
	/* A CM REQ, with TOS 0x6a */
	"456a0134000040004011b54bc0000201c0000202c00112b7012000006400ffff000000010000000780010000"
	"000000010107020300000000000000000a0b0c0d00100000000000000a0b0c0d000000000000000001061d2f"
	"000000fffe00000100000000000000000000120400000004000000a1000200a6ffff37f0ffffffff00000000"
	"000000000000ffffc000020100000000000000000000ffffc000020200001003004000880000000000000000"
	"00000000000000000000000000000000000000000000000000000000000000000000000000409c4000000000"
	"0000000000000000c0000201000000000000000000000000c000020200000000000000000000000000000000"
	"00000000000000000000000000000000000000000000000000000000000000000000000000000000231f5c2e",
	/* An IPv6 READ request */
	"600000010028114020010db800000000000000000000000120010db8000000000000000000000002c00112b7"
	"002800000c00ffff0000001180000101000000000001000000001234000010001be87b9b",
};

static uint8_t bytes[ROCE_IPV6_HEADERS + ROCE_MAX_PACKET];

static struct roce_packet
load(size_t index)
{
	const char *hex = vectors[index];
	size_t size = strlen(hex) / 2;

	for (size_t i = 0; i < size; i++)
		bytes[i] = strtoul((char[]){ hex[2 * i], hex[2 * i + 1], 0 }, NULL, 16);
	return (struct roce_packet){ .ip = bytes,
				     .data = bytes + roce_headers_size(bytes),
				     .length = size - roce_headers_size(bytes) };
}

TEST(known_packets_pass_and_sealing_gives_their_icrc)
{
	for (size_t i = 0; i < RTE_DIM(vectors); i++) {
		struct roce_packet packet = load(i);
		uint8_t *icrc = packet.data + packet.length - ROCE_ICRC;
		uint32_t known = roce_get32(icrc);

		assert_true(roce_icrc_check(&packet));
		roce_put32(icrc, 0);
		roce_icrc_seal(&packet);
		assert_int_equal(roce_get32(icrc), known);
	}
}

static bool
may_change(const struct roce_packet *packet, uint32_t bit)
{
	uint32_t at = bit / 8, headers = roce_headers_size(packet->ip);

	if (at == headers - 2 || at == headers - 1 || at == headers + 4)
		return true;
	if (headers == ROCE_IPV4_HEADERS)
		return at == 1 || at == 8 || at == 10 || at == 11;
	return at <= 3 || at == 7;
}

TEST(icrc_covers_every_bit_but_those_that_routers_change)
{
	const uint32_t version_bits = 0xf0;

	for (size_t i = 0; i < RTE_DIM(vectors); i++) {
		for (uint32_t bit = 0; bit < 4 * strlen(vectors[i]); bit++) {
			struct roce_packet packet = load(i);

			if (bit < 8 && version_bits >> bit & 1)
				continue;
			bytes[bit / 8] ^= 1u << bit % 8;
			assert_int_equal(roce_icrc_check(&packet), may_change(&packet, bit));
		}
	}
}

TEST(unknown_identification_is_recovered_at_every_length)
{
	for (uint32_t length = 16; length <= ROCE_MAX_PACKET; length += 4) {
		struct roce_packet packet = load(1);

		packet.length = length;
		roce_icrc_seal(&packet);
		bytes[4] = bytes[5] = 0;
		assert_false(roce_icrc_check(&packet));
		packet.id_unknown = true;
		assert_true(roce_icrc_check(&packet));
		assert_int_equal(roce_get16(bytes + 4), 0x1234);
		packet.data[11] ^= 1;
		assert_false(roce_icrc_check(&packet));
	}
}

TEST(known_packets_parse_to_their_fields)
{
	static const struct {
		uint32_t psn, length;
		bool ack_req;
	} known[] = {
		{ 0x100, 5, true }, { 0x100, 0, false }, { 7, 256, false }, { 0x101, 0, true }
	};
	struct roce_frame frame;

	for (size_t i = 0; i < RTE_DIM(vectors); i++) {
		struct roce_packet packet = load(i);

		assert_true(roce_frame_parse(packet.bth, packet.length,
					     roce_formats[packet.data[0]], &frame));
		assert_int_equal(frame.psn, known[i].psn);
		assert_int_equal(frame.length, known[i].length);
		assert_int_equal(frame.ack_req, known[i].ack_req);
	}
}

TEST(built_headers_equal_the_known_ones)
{
	struct roce_path path = { .av.hop_limit = 64, .av.flow_label = 1, .src_port = 0xc001 };
	uint8_t built[ROCE_IPV6_HEADERS];
	struct plv_gid source;

	for (int v6 = 0; v6 < 2; v6++) {
		struct roce_packet packet = load(v6 ? 3 : 0);

		plv_gid_parse(v6 ? "2001:db8::1" : "192.0.2.1", &source);
		plv_gid_parse(v6 ? "2001:db8::2" : "192.0.2.2", &path.av.dgid);
		assert_int_equal(roce_headers_build(built, &source, &path),
				 packet.data - packet.ip);
		roce_headers_set_length(built, packet.length);
		if (!v6)
			memset(packet.ip + 10, 0, 2); /* the checksum is the link's */
		assert_memory_equal(built, packet.ip, packet.data - packet.ip);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(known_packets_pass_and_sealing_gives_their_icrc),
		cmocka_unit_test(icrc_covers_every_bit_but_those_that_routers_change),
		cmocka_unit_test(unknown_identification_is_recovered_at_every_length),
		cmocka_unit_test(known_packets_parse_to_their_fields),
		cmocka_unit_test(built_headers_equal_the_known_ones),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
