/* SPDX-License-Identifier: BSD-3-Clause */
/* The layout of CM messages, and addresses as text. */
#include "node.h"

/* A REQ that Wireshark decodes: 192.0.2.1:40000 to 192.0.2.2:7471. The rest is zero. */
static const char example_req[] =
	"0107020300000000000000000a0b0c0d0010000000000000"
	"0a0b0c0d000000000000000001061d2f000000fffe0000010000000000000000"
	"0000120400000004000000a1000200a6ffff37f0ffffffff"
	"00000000000000000000ffffc000020100000000000000000000ffffc0000202"
	"0000100300400088"
	"00000000000000000000000000000000000000000000"
	"00000000000000000000000000000000000000000000"
	"00409c40000000000000000000000000c0000201000000000000000000000000c0000202";

#define FLOW_CONTROL_AT (24 + 43) /* bit 0, which we neither read nor set */

static void
from_hex(const char *hex, uint8_t mad[CM_MAD_SIZE])
{
	memset(mad, 0, CM_MAD_SIZE);
	for (size_t i = 0; hex[2 * i]; i++)
		mad[i] = strtoul((char[]){ hex[2 * i], hex[2 * i + 1], 0 }, NULL, 16);
}

static void
test_example_req_decodes_and_encodes(void **state __rte_unused)
{
	uint8_t mad[CM_MAD_SIZE], again[CM_MAD_SIZE];
	struct plv_gid source, destination;
	struct cm_message m;

	from_hex(example_req, mad);
	ok(plv_gid_parse("192.0.2.1", &source));
	ok(plv_gid_parse("192.0.2.2", &destination));
	assert_true(cm_decode(mad, sizeof(mad), &m));

	const uint64_t fields[][2] = {
		{ m.type, CM_REQ },
		{ m.transaction, 0x0a0b0c0d },
		{ m.sender_id, 0x0a0b0c0d },
		{ m.service_id, CM_SERVICE_TCP << 16 | 7471 },
		{ m.guid, 0xfffe000001 },
		{ m.qp_num, 0x12 },
		{ m.psn, 0x200 },
		{ m.responder_resources, 4 },
		{ m.initiator_depth, 4 },
		{ m.qp_type, PLV_QPT_RC },
		{ m.wait_time, 20 },
		{ m.response_time, 20 },
		{ m.cm_retries, 15 },
		{ m.retry_count, 6 },
		{ m.rnr_retry, 7 },
		{ m.mtu_code, 3 },
		{ m.pkey, 0xffff },
		{ m.flow_label, 1 },
		{ m.hop_limit, 64 },
		{ m.ack_timeout, 17 },
		{ m.source_port, 40000 },
	};

	for (size_t i = 0; i < RTE_DIM(fields); i++)
		assert_int_equal(fields[i][0], fields[i][1]);
	assert_true(plv_gid_equal(&m.sender_gid, &source));
	assert_true(plv_gid_equal(&m.receiver_gid, &destination));
	assert_true(cm_ip_header_matches(&m, &source, &destination));
	assert_false(cm_ip_header_matches(&m, &destination, &source));
	cm_encode(&m, again);
	again[FLOW_CONTROL_AT] |= 1;
	assert_memory_equal(again, mad, sizeof(mad));
}

static void
test_other_messages_have_the_standard_layout(void **state __rte_unused)
{
	static const struct {
		enum cm_type type;
		const char *body;
		uint32_t data_size;
	} layouts[] = {
		{ CM_MRA, "11111111222222224090", 0 },
		{ CM_REJ, "11111111222222224000001c7777777777777777", 148 },
		{ CM_REP,
		  "11111111222222223333333344444400000000005555550006089830"
		  "7777777777777777",
		  196 },
		{ CM_RTU, "1111111122222222", 0 },
		{ CM_DREQ, "1111111122222222444444", 0 },
		{ CM_DREP, "1111111122222222", 0 },
		{ CM_SIDR_REQ, "11111111800100000000000001110007", 180 },
		{ CM_SIDR_REP, "222222221c00000044444400000000000111000733333333", 136 },
	};
	struct cm_message m = {
		.sender_id = 0x11111111,
		.receiver_id = 0x22222222,
		.qkey = 0x33333333,
		.qp_num = 0x444444,
		.psn = 0x555555,
		.guid = 0x7777777777777777,
		.responder_resources = 6,
		.initiator_depth = 8,
		.ack_timeout = 19,
		.rnr_retry = 1,
		.srq = 1,
		.subject = CM_ABOUT_REP,
		.response_time = 18,
		.reason = CM_REJ_CONSUMER,
		.pkey = 0x8001,
		.service_id = CM_SERVICE_UDP << 16 | 7,
	};
	uint8_t mad[CM_MAD_SIZE], body[CM_MAD_SIZE];
	const size_t body_size = CM_MAD_SIZE - 24;

	memset(m.data, 0xdd, sizeof(m.data));
	for (size_t i = 0; i < RTE_DIM(layouts); i++) {
		m.type = layouts[i].type;
		cm_encode(&m, mad);
		from_hex(layouts[i].body, body);
		memset(body + body_size - layouts[i].data_size, 0xdd, layouts[i].data_size);
		assert_int_equal(mad[17], m.type);
		assert_memory_equal(mad + 24, body, body_size);
		assert_int_equal(cm_data_limit(m.type), layouts[i].data_size);
	}
}

static void
test_wrong_length_version_class_method_or_type_is_no_message(void **state __rte_unused)
{
	static const uint8_t changes[][2] = { { 0, 2 },	 { 1, 3 },     { 2, 1 },    { 3, 1 },
					      { 16, 1 }, { 17, 0x0f }, { 17, 0x19 } };
	uint8_t mad[CM_MAD_SIZE];
	struct cm_message m;

	for (size_t i = 0; i < RTE_DIM(changes); i++) {
		from_hex(example_req, mad);
		assert_false(cm_decode(mad, sizeof(mad) - 1, &m));
		mad[changes[i][0]] = changes[i][1];
		assert_false(cm_decode(mad, sizeof(mad), &m));
	}
}

static void
test_addresses_parse_as_people_type_them(void **state __rte_unused)
{
	static const struct {
		const char *text, *ip;
		uint16_t port;
	} good[] = {
		{ "192.0.2.1:7471", "192.0.2.1", 7471 },
		{ " [2001:DB8::1]:65535\r\n", "2001:db8::1", 65535 },
		{ ":0", "::", 0 },
	};
	static const char *const bad[] = {
		"",
		"7471",
		"192.0.2.1",
		"192.0.2.1:",
		"192.0.2.1:65536",
		"192.0.2.1:-1",
		"192.0.2.1:1x",
		"2001:db8::1:80",
		"[]:1",
		"[::1:1",
		"host:1",
		"[0000:0000:0000:0000:0000:0000:0000:0000:0000:0000]:1",
	};
	char ip[PLV_GID_TEXT_SIZE];
	struct plv_cm_addr addr;

	for (size_t i = 0; i < RTE_DIM(good); i++) {
		ok(plv_cm_addr_parse(good[i].text, &addr));
		assert_string_equal(plv_gid_format(&addr.ip, ip), good[i].ip);
		assert_int_equal(addr.port, good[i].port);
	}
	for (size_t i = 0; i < RTE_DIM(bad); i++)
		assert_int_equal(plv_cm_addr_parse(bad[i], &addr), -EINVAL);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_example_req_decodes_and_encodes),
		cmocka_unit_test(test_other_messages_have_the_standard_layout),
		cmocka_unit_test(test_wrong_length_version_class_method_or_type_is_no_message),
		cmocka_unit_test(test_addresses_parse_as_people_type_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
