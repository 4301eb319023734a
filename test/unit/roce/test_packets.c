/* SPDX-License-Identifier: BSD-3-Clause */
/* What is sent, and what is accepted: formats, lengths, addresses, P_Keys and pollers. */
#include <poll.h>

#include "pair.h"
#include "soft/core/keys.h"
#include "support/poller.h"

static struct flight last;

static void
remember(struct flight *packet)
{
	if (packet->from == a)
		last = *packet;
}

/* Headers for b's QP, with PSN 0, AckReq and a RETH for `total` bytes of its memory. */
static uint8_t *
forge(uint8_t opcode, uint32_t total)
{
	static uint8_t bytes[ROCE_MAX_PACKET];

	memset(bytes, 0x55, sizeof(bytes));
	roce_put32(bytes, (uint32_t)opcode << 24 | 0xffff);
	roce_put32(bytes + 4, plv_qp_num(b->qp));
	roce_put32(bytes + 8, ROCE_BTH_ACK_REQ);
	roce_put64(bytes + 12, (uintptr_t)b->memory);
	roce_put32(bytes + 20, plv_mr_rkey(b->mr));
	roce_put32(bytes + 24, total);
	return bytes;
}

static void
deliver(const struct node *from, const uint8_t *bytes, uint32_t length)
{
	net_inject(from, b, bytes, length);
	net_run(3 * NET_LATENCY);
}

static void
add_connection(void)
{
	node_add_qp(a, PLV_QPT_RC);
	node_add_qp(b, PLV_QPT_RC);
	connect_as(usual);
}

TEST(write_is_laid_out_as_the_standard_says_and_padded_with_zeros)
{
	uint8_t *wanted;

	make_pair();
	net.tamper = remember;
	memcpy(a->memory, "hello", 5);
	write_and_check(5);
	wanted = forge(ROCE_WRITE_ONLY, 5);
	wanted[1] = 0x30;
	memcpy(wanted + 28, "hello\0\0", 8);
	assert_int_equal(last.length, 40);
	assert_memory_equal(last.data, wanted, 36);
}

static void
set_migration_state(struct flight *packet)
{
	packet->data[1] |= 0x40;
	flight_reseal(packet);
}

/* ConnectX sets it in every packet, and soft-RoCE in none. */
TEST(migreq_bit_is_ignored_in_requests_and_acks)
{
	make_pair();
	net.tamper = set_migration_state;
	write_and_check(5);
	write_and_check(20000);
	assert_int_equal(node_counter(a, "rx_drops") + node_counter(b, "rx_drops"), 0);
}

TEST(peers_with_different_mtus_agree_on_the_smaller)
{
	struct plv_qp_attr attr = { .size = sizeof(attr) };

	a = node_new("2001:db8::1", 9000, "");
	b = node_new("2001:db8::2", 1500, "");
	node_add_qp(a, PLV_QPT_RC);
	node_add_qp(b, PLV_QPT_RC);
	net_connect(a, b);
	assert_int_equal(plv_qp_query(a->qp, &attr, NULL), 0);
	assert_int_equal(attr.path_mtu, 1024);
	memset(a->memory, 7, 4096);
	write_and_check(4096);
	assert_int_equal(node_counter(a, "tx_packets"), 4);
}

TEST(every_path_mtu_segments_writes_and_reads)
{
	struct plv_qp_attr attr = usual;

	make_nodes("", "", PLV_QPT_RC);
	for (attr.path_mtu = 256; attr.path_mtu <= 4096; attr.path_mtu *= 2) {
		uint32_t length = 70 * attr.path_mtu + 1;
		uint64_t before = node_counter(a, "tx_packets");

		node_add_qp(a, PLV_QPT_RC);
		node_add_qp(b, PLV_QPT_RC);
		connect_as(attr);
		write_and_check(length);
		memset(b->memory, 0, length);
		net_post(b, a, PLV_WR_READ, 0, 0, length);
		expect(b->cq, PLV_WC_SUCCESS);
		assert_memory_equal(a->memory, b->memory, length);
		assert_int_equal(node_counter(a, "tx_packets") - before, 2 * 71);
	}
}

TEST(packet_from_another_address_is_dropped_and_counted)
{
	make_pair();
	deliver(node_new("192.0.2.3", 9000, ""), forge(ROCE_WRITE_ONLY, 4), 32);
	assert_int_equal(node_counter(b, "wrong_source_packets"), 1);
	assert_int_equal(b->memory[0], 0);
	deliver(a, forge(ROCE_WRITE_ONLY, 4), 32);
	assert_int_equal(b->memory[0], 0x55);
}

static const char *const spoilers[] = { "icrc_errors",	      "wrong_source_packets",
					"pkey_violations",    "malformed_packets",
					"unknown_qp_packets", "ecn_marks" };
static size_t spoiler;

static void
spoil_second(struct flight *packet)
{
	uint8_t *const bytes[] = { packet->data + 30, packet->ip + 15,	packet->data + 3,
				   packet->data + 1,  packet->data + 5, packet->ip + 1 };

	if (packet->from != a || flight_psn(packet) != 1)
		return;
	*bytes[spoiler] ^= 1;
	if (spoiler)
		flight_reseal(packet);
	net.tamper = NULL;
}

TEST(packet_that_arrives_behind_its_like_is_checked_all_the_same)
{
	make_nodes("", "", PLV_QPT_RC);
	for (spoiler = 0; spoiler < RTE_DIM(spoilers); spoiler++) {
		add_connection();
		net.tamper = spoil_second;
		for (int i = 0; i < 3; i++)
			net_post(a, b, PLV_WR_WRITE, 0, 0, 8);
		for (int i = 0; i < 3; i++)
			expect(a->cq, PLV_WC_SUCCESS);
		assert_int_equal(node_counter(b, spoilers[spoiler]), 1);
	}
}

TEST(request_that_arrives_behind_a_fatal_one_stores_nothing)
{
	uint8_t *bytes;

	make_pair();
	bytes = forge(ROCE_WRITE_ONLY, 4);
	bytes[23] ^= 1; /* the key */
	net_inject(a, b, bytes, 32);
	deliver(a, forge(ROCE_WRITE_ONLY, 4), 32);
	assert_int_equal(node_counter(b, "access_violations"), 1);
	assert_int_equal(b->memory[0], 0);
}

TEST(packet_too_short_or_long_for_its_opcode_is_dropped_and_counted)
{
	static const struct {
		uint8_t opcode, flags;
		uint32_t length;
	} cases[] = {
		{ ROCE_SEND_ONLY, 0, 0 },
		{ ROCE_SEND_ONLY, 0, 8 },
		{ ROCE_SEND_ONLY, 0, 13 },
		{ ROCE_SEND_ONLY, 0x10, 12 },
		{ ROCE_SEND_ONLY, 0x01, 16 },
		{ ROCE_SEND_ONLY, 0, ROCE_MAX_PACKET },
		{ ROCE_SEND_ONLY_IMM, 0, 12 },
		{ ROCE_WRITE_ONLY, 0, 24 },
		{ ROCE_READ_REQUEST, 0, 24 },
		{ ROCE_READ_REQUEST, 0, 32 },
		{ ROCE_FETCH_ADD, 0, 36 },
		{ ROCE_ACK, 0, 12 },
		{ ROCE_ATOMIC_ACK, 0, 16 },
		{ ROCE_UC | ROCE_SEND_ONLY, 0, 16 },
		{ ROCE_UD | ROCE_SEND_ONLY, 0, 24 },
		{ 0xc0, 0, 16 },
	};

	make_pair();
	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		uint8_t *bytes = forge(cases[i].opcode, 0);

		bytes[1] = cases[i].flags;
		deliver(a, bytes, cases[i].length);
		assert_int_equal(node_counter(b, "malformed_packets"), i + 1);
	}
	assert_int_equal(node_counter(b, "tx_packets"), 0);
	write_and_check(8);
}

static uint8_t syndrome;

static void
remember_syndrome(struct flight *packet)
{
	syndrome = packet->data[ROCE_BTH];
}

TEST(request_that_breaks_the_rules_is_refused_and_stores_nothing)
{
	static const struct {
		uint8_t opcode;
		uint32_t total, payload;
	} cases[] = {
		{ ROCE_WRITE_FIRST, 4 * MTU, MTU - 4 },
		{ ROCE_WRITE_ONLY, MTU + 4, MTU + 4 },
		{ ROCE_WRITE_ONLY, 4, 8 },
		{ ROCE_WRITE_MIDDLE, 0, MTU - ROCE_RETH },
		{ ROCE_READ_REQUEST, SOFT_MAX_MESSAGE + 1, 0 },
		{ 0x1d, 8, 8 }, /* ATOMIC WRITE */
	};

	make_nodes("", "", PLV_QPT_RC);
	net.tamper = remember_syndrome;
	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		add_connection();
		syndrome = 0;
		deliver(a, forge(cases[i].opcode, cases[i].total), 28 + cases[i].payload);
		assert_int_equal(syndrome, ROCE_SYNDROME_INVALID);
		assert_int_equal(node_counter(b, "qp_errors"), i + 1);
		assert_int_equal(b->memory[0], 0);
	}
}

static void
lengthen_reply(struct flight *packet)
{
	if (packet->from == b) {
		packet->length += 4;
		flight_reseal(packet);
	}
}

TEST(read_reply_of_the_wrong_length_fails_the_request)
{
	make_pair();
	net.tamper = lengthen_reply;
	net_post(a, b, PLV_WR_READ, 0, 0, 8);
	expect(a->cq, PLV_WC_BAD_RESP_ERR);
	assert_int_equal(a->memory[8], 9);
}

TEST(foreign_read_longer_than_a_turn_is_answered_before_the_next_request_runs)
{
	uint8_t *write;

	make_pair();
	net_inject(a, b, forge(ROCE_READ_REQUEST, 500 * MTU), 28);
	write = forge(ROCE_WRITE_ONLY, 4);
	roce_put32(write + 8, ROCE_BTH_ACK_REQ | 500);
	net_inject(a, b, write, 32);
	for (int i = 0; i < 100 && !b->memory[0]; i++)
		net_step();
	assert_int_equal(b->memory[0], 0x55);
	assert_int_equal(b->sent[ROCE_READ_MIDDLE], 498);
	assert_int_equal(b->sent[ROCE_READ_LAST], 1);
	assert_int_equal(node_counter(b, "sequence_naks_sent"), 0);
}

static void
send_datagram(uint16_t pkey_index)
{
	net_post_receive(b, 0, 256);
	net_post_wr(a, b, (struct plv_send_wr){ .opcode = PLV_WR_SEND, .pkey_index = pkey_index },
		    0, 8);
}

TEST(pkey_index_is_reported_on_qp1_only)
{
	make_nodes("pkeys=ffff:8001", "pkeys=0xffff:0x8002:0x0001", PLV_QPT_GSI);
	net_start_datagrams(a, b, 0);
	net_start_datagrams(b, a, 0);
	send_datagram(1);
	assert_int_equal(net_await(b->recv_cq).pkey_index, 2);
	send_datagram(0);
	assert_int_equal(net_await(b->recv_cq).pkey_index, 0);

	node_add_qp(b, PLV_QPT_UD);
	net_start_datagrams(b, a, 2);
	send_datagram(1);
	assert_int_equal(net_await(b->recv_cq).pkey_index, 0);
	send_datagram(0);
	expect_nothing(b->recv_cq);
	assert_int_equal(node_counter(b, "pkey_violations"), 1);
}

TEST(two_limited_members_cannot_talk_but_each_can_with_a_full_one)
{
	struct plv_qp_attr attr = usual;

	make_nodes("pkeys=0001 : 8001", "pkeys=0001", PLV_QPT_GSI);
	net_start_datagrams(a, b, 0);
	net_start_datagrams(b, a, 0);
	send_datagram(0);
	expect_nothing(b->recv_cq);
	assert_int_equal(node_counter(b, "pkey_violations"), 1);

	attr.timeout = 8;
	for (attr.pkey_index = 0; attr.pkey_index < 2; attr.pkey_index++) {
		node_add_qp(a, PLV_QPT_RC);
		node_add_qp(b, PLV_QPT_RC);
		net_connect_as(a, b, attr);
		net_connect_as(b, a, usual);
		net_post(a, b, PLV_WR_WRITE, 0, 0, 8);
		expect(a->cq, attr.pkey_index ? PLV_WC_SUCCESS : PLV_WC_RETRY_EXC_ERR);
		assert_int_equal(b->memory[0], attr.pkey_index);
	}
}

static void
lose_first_middle(struct flight *packet)
{
	packet->copies = packet->data[0] != (ROCE_UC | ROCE_SEND_MIDDLE) ||
			 a->sent[ROCE_UC | ROCE_SEND_MIDDLE] > 1;
}

TEST(uc_drops_a_message_with_a_gap_and_reuses_its_receive)
{
	make_nodes("", "", PLV_QPT_UC);
	net_connect(a, b);
	net.tamper = lose_first_middle;
	net_post_receive(b, 0, 20000);
	net_post(a, b, PLV_WR_SEND, 100, 0, 20000);
	net_post(a, b, PLV_WR_SEND, 0, 0, 10000);
	assert_int_equal(net_await(b->recv_cq).byte_len, 10000);
	assert_memory_equal(a->memory, b->memory, 10000);
}

TEST(packets_reach_a_qp_of_another_poller)
{
	struct plv_poller *second;
	struct plv_cq *cq;

	make_nodes("", "", PLV_QPT_RC);
	assert_int_equal(plv_poller_create(b->dev, STEPPED_POLLER, &second), 0);
	assert_int_equal(plv_cq_create(second, NULL, &cq), 0);
	assert_int_equal(plv_qp_create(b->pd,
				       &(struct plv_qp_init){ .size = sizeof(struct plv_qp_init),
							      .send_cq = cq },
				       &b->qp),
			 0);
	connect_as(usual);
	/* More than the ring between the pollers holds. */
	for (int i = 0; i < 3; i++)
		write_and_check(NET_MEMORY);
	assert_int_equal(node_counter(b, "forwarded_packets"), 3 * NET_MEMORY / MTU);

	assert_int_equal(plv_poller_arm(second), 0);
	net_post(a, b, PLV_WR_WRITE, 0, 0, 8);
	net.now += NET_LATENCY;
	plv_poller_progress(b->poller);
	assert_int_equal(
		poll(&(struct pollfd){ .fd = plv_poller_fd(second), .events = POLLIN }, 1, 0), 1);
	assert_int_equal(plv_qp_destroy(b->qp) ?: plv_cq_destroy(cq) ?: plv_poller_destroy(second), 0);
}

TEST(held_ack_leaves_at_the_next_post_poll_arm_or_reset)
{
	struct plv_qp_attr reset = { .size = sizeof(reset), .state = PLV_QPS_RESET };

	make_pair();
	b->link.delays_acks = true;
	for (unsigned int i = 0; i < 4; i++) {
		net_post(a, b, PLV_WR_WRITE, 0, 0, 8);
		net.now += NET_LATENCY;
		plv_poller_progress(b->poller);
		assert_int_equal(b->sent[ROCE_ACK], i);
		if (i == 0)
			net_post(b, a, PLV_WR_WRITE, 0, 0, 8);
		else if (i == 1)
			plv_poller_progress(b->poller);
		else if (i == 2)
			plv_cq_arm(b->cq, 0);
		else
			plv_qp_modify(b->qp, &reset, PLV_QP_STATE);
		assert_int_equal(b->sent[ROCE_ACK], i + 1);
	}
}

TEST(write_to_a_region_from_an_overlapping_buffer_moves_every_byte)
{
	static const uint32_t lengths[] = { 8, 2048, 2049, 2050, 8192, 40000 };
	static uint8_t before[40000];

	make_pair();
	for (size_t i = 0; i < 2 * RTE_DIM(lengths); i++) {
		const uint32_t length = lengths[i / 2];
		uint8_t *from = a->memory + 3, *to = i % 2 ? from - 3 : from + 3;

		for (uint32_t at = 0; at < length; at++)
			from[at] = before[at] = at % 251;
		assert_int_equal(
			soft_mr_write((struct soft_mr *)a->mr, (uintptr_t)to, from, length),
			SOFT_FAULT_NONE);
		assert_memory_equal(to, before, length);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		NET_TEST(write_is_laid_out_as_the_standard_says_and_padded_with_zeros),
		NET_TEST(migreq_bit_is_ignored_in_requests_and_acks),
		NET_TEST(peers_with_different_mtus_agree_on_the_smaller),
		STANDARD_TEST(every_path_mtu_segments_writes_and_reads),
		NET_TEST(packet_from_another_address_is_dropped_and_counted),
		NET_TEST(packet_that_arrives_behind_its_like_is_checked_all_the_same),
		NET_TEST(request_that_arrives_behind_a_fatal_one_stores_nothing),
		NET_TEST(packet_too_short_or_long_for_its_opcode_is_dropped_and_counted),
		NET_TEST(request_that_breaks_the_rules_is_refused_and_stores_nothing),
		NET_TEST(read_reply_of_the_wrong_length_fails_the_request),
		NET_TEST(foreign_read_longer_than_a_turn_is_answered_before_the_next_request_runs),
		NET_TEST(pkey_index_is_reported_on_qp1_only),
		NET_TEST(two_limited_members_cannot_talk_but_each_can_with_a_full_one),
		NET_TEST(uc_drops_a_message_with_a_gap_and_reuses_its_receive),
		STANDARD_TEST(packets_reach_a_qp_of_another_poller),
		NET_TEST(held_ack_leaves_at_the_next_post_poll_arm_or_reset),
		NET_TEST(write_to_a_region_from_an_overlapping_buffer_moves_every_byte),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
