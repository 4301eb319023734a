/* SPDX-License-Identifier: BSD-3-Clause */
/* Packets that fill the frame, and paths that carry less than the links at their ends. */
#include <stdio.h>

#include "pair.h"

#define HALF (NET_MEMORY / 2)
#define ROUND_TRIP (2 * NET_LATENCY)

static struct route {
	uint32_t mtu, back_mtu; /* from a to b; and back, if that differs */
	bool reports;		/* by ICMP */
	bool hides_offers;	/* so that each end takes the other for a standard peer */
	uint32_t longest;	/* that has passed with data, as an IP packet */
	uint32_t data_packets, full_packets, too_long, nonstandard;
} route;

static char logged[512];

static void
keep_log(void *context __rte_unused, enum plv_log_level level __rte_unused, const char *text)
{
	snprintf(logged, sizeof(logged), "%s", text);
}

static void
report(struct flight *packet, uint32_t mtu)
{
	uint8_t ip[ROCE_IPV6_HEADERS];

	roce_headers_build(ip, &packet->to->link.gid,
			   &(struct roce_path){ .av.dgid = packet->from->link.gid });
	roce_on_packet_too_big(
		(struct soft_poller *)packet->from->poller,
		&(struct roce_packet){ .ip = ip, .data = packet->data, .length = 64 }, mtu);
}

static void
forward(struct flight *packet)
{
	const struct roce_bth *bth = (struct roce_bth *)packet->data;
	const uint32_t size = roce_headers_size(packet->ip) + packet->length;
	const uint32_t mtu = packet->from == b && route.back_mtu ? route.back_mtu : route.mtu;

	assert_true(size <= packet->from->link.link_mtu);
	route.nonstandard += bth->opcode >= ROCE_VENDOR || roce_is_fitted(bth);
	if (size > mtu) {
		packet->copies = 0;
		route.too_long++;
		if (route.reports)
			report(packet, mtu);
	} else if (route.hides_offers && bth->opcode == ROCE_WRITE_ONLY && size < 100) {
		memset(roce_next_header(bth), 0, ROCE_RETH);
		flight_reseal(packet);
	} else if (bth->opcode < ROCE_VENDOR && size > 128) {
		route.longest = RTE_MAX(route.longest, size);
		route.data_packets++;
		route.full_packets += size == route.longest;
	}
}

static void
make_ends(bool ipv6, uint32_t link_a, uint32_t link_b, const char *options)
{
	a = node_new(ipv6 ? "2001:db8::1" : "192.0.2.1", link_a, options);
	b = node_new(ipv6 ? "2001:db8::2" : "192.0.2.2", link_b, options);
	node_add_qp(a, PLV_QPT_RC);
	node_add_qp(b, PLV_QPT_RC);
	for (uint32_t i = 0; i < HALF; i++)
		a->memory[i] = i % 251 + 1;
	route = (struct route){ .mtu = 9000 };
	net.tamper = forward;
	logged[0] = 0;
	plv_log_set_sink(keep_log, NULL);
}

static void
make_route(uint32_t mtu)
{
	make_ends(false, 1500, 1500, "");
	route.mtu = mtu;
	connect_as(usual);
}

/* Data goes between the start of a's memory and b's; a READ brings it to a's second half. */
static void
start(uint8_t opcode, uint32_t length)
{
	memset(a->memory + HALF, 0, length + 1);
	memset(b->memory, 0, length + 1);
	if (opcode == PLV_WR_READ)
		memcpy(b->memory, a->memory, length);
	else if (opcode != PLV_WR_WRITE)
		net_post_receive(b, 0, length);
	net_post(a, b, opcode, opcode == PLV_WR_READ ? HALF : 0, 0, length);
}

static void
finish(uint8_t opcode, uint32_t length)
{
	const uint8_t *copy = opcode == PLV_WR_READ ? a->memory + HALF : b->memory;

	expect(a->cq, PLV_WC_SUCCESS);
	if (opcode != PLV_WR_READ && opcode != PLV_WR_WRITE)
		assert_int_equal(net_await(b->recv_cq).byte_len, length);
	assert_memory_equal(copy, a->memory, length);
	assert_int_equal(copy[length], 0);
}

static void
transfer(uint8_t opcode, uint32_t length)
{
	start(opcode, length);
	finish(opcode, length);
}

static void
restart_counts(void)
{
	route.longest = route.data_packets = route.full_packets = route.too_long = 0;
}

/* Returns the longest IP packet of a transfer, once the ends have had time to find it. */
static uint32_t
settled_size(uint8_t opcode)
{
	for (int i = 0; i < 2; i++) {
		transfer(opcode, 40000);
		net_run(5 * PLV_MS);
	}
	restart_counts();
	transfer(opcode, 40000);
	return route.longest;
}

static void
start_again(void)
{
	net_teardown(NULL);
	net_setup(NULL);
}

static const uint8_t opcodes[] = { PLV_WR_WRITE, PLV_WR_READ, PLV_WR_SEND, PLV_WR_WRITE_IMM,
				   PLV_WR_SEND_IMM };

TEST(all_packets_but_the_last_fill_the_frame)
{
	make_route(1500);
	for (size_t i = 0; i < 3; i++) {
		assert_int_equal(settled_size(opcodes[i]), 1500);
		assert_int_equal(route.data_packets, 40000 / 1456 + 1);
		assert_int_equal(route.full_packets, route.data_packets - 1);
	}
	assert_int_equal(node_counter(a, "mtu_probes"), 1);
	assert_int_equal(node_counter(a, "retransmits"), 0);
}

TEST(every_length_around_a_packet_boundary_arrives)
{
	static const uint32_t mtus[] = { 1500, 1300, 1000, 316 };

	for (size_t m = 0; m < RTE_DIM(mtus); m++, start_again()) {
		make_route(mtus[m]);

		const uint32_t payload = settled_size(PLV_WR_SEND) - 44;

		for (size_t i = 0; i < RTE_DIM(opcodes); i++)
			for (uint32_t packets = 1; packets <= 2; packets++)
				for (uint32_t length = packets * payload - 52;
				     length < packets * payload + 3; length++)
					transfer(opcodes[i], length);
	}
}

TEST(smaller_link_of_the_two_sets_the_size)
{
	make_ends(true, 9000, 1400, "");
	net_connect(a, b);
	assert_int_equal(settled_size(PLV_WR_WRITE), 1392);
	assert_int_equal(settled_size(PLV_WR_READ), 1392);
}

TEST(path_mtu_that_the_user_lowered_is_kept)
{
	struct plv_qp_attr attr = usual;

	make_ends(false, 1500, 1500, "");
	attr.path_mtu = 512;
	connect_as(attr);
	assert_int_equal(settled_size(PLV_WR_SEND), 512 + 44);
	assert_int_equal(settled_size(PLV_WR_READ), 512 + 48);
	assert_int_equal(node_counter(a, "mtu_probes"), 0);
}

TEST(no_data_is_lost_in_finding_that_the_path_takes_less_than_the_link)
{
	make_route(1300);
	assert_int_equal(settled_size(PLV_WR_WRITE), 1292);
	assert_int_equal(node_counter(a, "retransmits"), 0);
}

TEST(first_request_passes_a_path_below_its_path_mtu)
{
	for (size_t i = 0; i < RTE_DIM(opcodes); i++, start_again()) {
		make_route(1000);
		transfer(opcodes[i], i % 2 ? 1000 : 100000);
		assert_int_equal(node_counter(a, "mtu_reductions"), 1);
		assert_in_range(settled_size(opcodes[i]), 1000 - 32, 1000);
		assert_int_equal(route.too_long, 0);
		assert_string_equal(logged, "");
	}
}

TEST(read_passes_when_only_the_way_back_is_narrow)
{
	make_route(1500);
	route.back_mtu = 700;
	transfer(PLV_WR_READ, 100000);
	assert_true(node_counter(b, "packets_cut") > 0);
	assert_int_equal(settled_size(PLV_WR_READ), 700);
}

TEST(jumbo_packets_pass_the_narrowest_path)
{
	make_ends(true, 9000, 9000, "");
	route.mtu = 336;
	net_connect(a, b);
	for (size_t i = 0; i < RTE_DIM(opcodes); i++)
		transfer(opcodes[i], 20001);
}

TEST(path_shrinks_in_a_transfer_and_grows_back)
{
	for (size_t i = 0; i < 3; i++, start_again()) {
		make_route(1500);
		assert_int_equal(settled_size(opcodes[i]), 1500);
		start(opcodes[i], HALF - 1);
		net_run(ROUND_TRIP);
		route.mtu = 1000;
		finish(opcodes[i], HALF - 1);
		assert_true(node_counter(a, "packets_cut") + node_counter(b, "packets_cut") > 0);
		assert_int_equal(settled_size(opcodes[i]), 988);
		route.mtu = 1500;
		net.now += PLV_SECOND;
		assert_int_equal(settled_size(opcodes[i]), 1500);
	}
}

TEST(either_link_may_be_lowered_to_what_the_path_mtu_needs)
{
	make_route(1500);
	assert_int_equal(settled_size(PLV_WR_WRITE), 1500);
	assert_int_equal(plv_port_set_mtu(a->dev, route.mtu = 1300), 0);
	assert_int_equal(settled_size(PLV_WR_WRITE), 1292);
	assert_int_equal(plv_port_set_mtu(b->dev, route.mtu = 1250), 0);
	transfer(PLV_WR_READ, 40000);
	assert_int_equal(settled_size(PLV_WR_WRITE), 1244);
}

TEST(black_hole_is_left_within_the_timeout_of_a_long_round_trip)
{
	make_route(1000);
	net.latency = 25 * PLV_MS;
	transfer(PLV_WR_READ, 5000);
}

TEST(pieces_survive_loss_duplicates_and_reordering)
{
	make_ends(false, 9000, 9000, "loss=3,duplicate=5,reorder=10,seed=7");
	net_connect(a, b);
	for (uint32_t mtu = 3000; mtu >= 1000; mtu -= 650) {
		route.mtu = mtu;
		transfer(opcodes[mtu / 650 % 3], 200000);
	}
	assert_true(node_counter(a, "packets_cut") && node_counter(b, "packets_cut"));
}

TEST(outage_does_not_shrink_packets)
{
	make_route(1500);
	settled_size(PLV_WR_WRITE);
	route.mtu = 0;
	start(PLV_WR_WRITE, 100000);
	net_run(100 * PLV_MS);
	route.mtu = 1500;
	finish(PLV_WR_WRITE, 100000);
	assert_int_equal(settled_size(PLV_WR_WRITE), 1500);
	assert_int_equal(node_counter(a, "mtu_reductions"), 0);
}

TEST(idle_qp_does_not_probe)
{
	make_route(1300);
	settled_size(PLV_WR_WRITE);

	const uint64_t sent = node_counter(a, "tx_packets");

	for (int i = 0; i < 30; i++) {
		net.now += PLV_SECOND;
		net_run(ROUND_TRIP);
	}
	assert_int_equal(node_counter(a, "tx_packets"), sent);
}

static uint32_t
vendor_code_of_failure(uint8_t opcode, uint32_t mtu, bool reports)
{
	start_again();
	make_route(mtu);
	route.hides_offers = true;
	route.reports = reports;
	start(opcode, 5000);

	const struct plv_wc wc = net_await(a->cq);

	assert_int_equal(wc.status, PLV_WC_RETRY_EXC_ERR);
	assert_int_equal(route.nonstandard, 0);
	plv_wc_explain(a->qp, &wc);
	return wc.vendor_err;
}

TEST(failure_with_a_standard_peer_names_the_mtu)
{
	assert_int_equal(vendor_code_of_failure(PLV_WR_WRITE, 1000, true), PLV_VENDOR_PATH_MTU);
	assert_non_null(strstr(plv_last_error(), "a router says so"));
	for (size_t i = 0; i < 3; i++) {
		assert_int_equal(vendor_code_of_failure(opcodes[i], 1000, false),
				 PLV_VENDOR_PATH_MTU);
		assert_non_null(strstr(plv_last_error(), "only short packets are answered"));
	}
	assert_int_equal(vendor_code_of_failure(PLV_WR_WRITE, 0, false), 0);
	assert_non_null(strstr(plv_last_error(), "the peer was silent for"));
}

TEST(standard_peer_gets_the_path_mtu)
{
	make_route(1500);
	route.hides_offers = true;
	assert_int_equal(settled_size(PLV_WR_SEND), MTU + 44);
	assert_int_equal(settled_size(PLV_WR_READ), MTU + 48);
	assert_int_equal(route.nonstandard, 0);
}

TEST(dropped_datagrams_are_counted_and_explained)
{
	make_route(1000);
	route.reports = true;
	node_add_qp(a, PLV_QPT_UD);
	node_add_qp(b, PLV_QPT_UD);
	net_start_datagrams(a, b, 0);
	net_post(a, b, PLV_WR_SEND, 0, 0, MTU);
	expect(a->cq, PLV_WC_SUCCESS);
	assert_int_equal(node_counter(a, "packets_too_big"), 1);
	assert_non_null(strstr(logged, "the path to 192.0.2.2 has an MTU of 1000"));
}

static void
inject_piece(struct roce_piece header, const void *bytes, uint32_t size)
{
	struct ROCE_LAYOUT {
		struct roce_bth bth;
		struct roce_piece header;
		uint8_t bytes[256];
	} piece = { .bth = { .opcode = ROCE_PIECE,
			     .pkey = UINT16_MAX,
			     .qpn = htobe32(plv_qp_num(b->qp)) },
		    .header = header };

	header.total = htobe16(header.total);
	piece.header = header;
	memcpy(piece.bytes, bytes, size);
	net_inject(a, b, &piece, ROCE_BTH + sizeof(header) + size);
	net_step();
}

TEST(bad_pieces_are_dropped_and_good_ones_join_in_any_order)
{
	make_route(1500);

	struct ROCE_LAYOUT {
		struct roce_bth bth;
		char text[12];
	} send = { { .opcode = ROCE_SEND_ONLY, .qpn = htobe32(plv_qp_num(b->qp)) }, "in 2 pieces" };
	const struct roce_piece bad[] = { { 2, 0, 24 }, { 1, 1, 24 },	{ 1, 0, 8 },
					  { 1, 0, 23 }, { 1, 0, 1000 }, { 1, 0, 60000 } };

	net_post_receive(b, 0, 100);
	for (size_t i = 0; i < RTE_DIM(bad); i++)
		inject_piece(bad[i], &send, sizeof(send));
	inject_piece((struct roce_piece){ 1, 0, 24 }, &send, 0);
	send.bth.opcode = ROCE_PIECE;
	inject_piece((struct roce_piece){ 1, 0, 24 }, &send, sizeof(send));
	assert_int_equal(node_counter(b, "malformed_packets"), RTE_DIM(bad) + 2);

	send.bth.opcode = ROCE_SEND_ONLY;
	for (int i = 0; i < 2; i++)
		inject_piece((struct roce_piece){ 1, 1, 24 }, send.text, 12);
	expect_nothing(b->recv_cq);
	inject_piece((struct roce_piece){ 1, 0, 24 }, &send, 12);
	expect(b->recv_cq, PLV_WC_SUCCESS);
	assert_string_equal((char *)b->memory, "in 2 pieces");
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		NET_TEST(all_packets_but_the_last_fill_the_frame),
		NET_TEST(every_length_around_a_packet_boundary_arrives),
		NET_TEST(smaller_link_of_the_two_sets_the_size),
		NET_TEST(path_mtu_that_the_user_lowered_is_kept),
		NET_TEST(no_data_is_lost_in_finding_that_the_path_takes_less_than_the_link),
		NET_TEST(first_request_passes_a_path_below_its_path_mtu),
		NET_TEST(read_passes_when_only_the_way_back_is_narrow),
		NET_TEST(jumbo_packets_pass_the_narrowest_path),
		NET_TEST(path_shrinks_in_a_transfer_and_grows_back),
		NET_TEST(either_link_may_be_lowered_to_what_the_path_mtu_needs),
		NET_TEST(black_hole_is_left_within_the_timeout_of_a_long_round_trip),
		NET_TEST(pieces_survive_loss_duplicates_and_reordering),
		NET_TEST(outage_does_not_shrink_packets),
		NET_TEST(idle_qp_does_not_probe),
		NET_TEST(failure_with_a_standard_peer_names_the_mtu),
		NET_TEST(standard_peer_gets_the_path_mtu),
		NET_TEST(dropped_datagrams_are_counted_and_explained),
		NET_TEST(bad_pieces_are_dropped_and_good_ones_join_in_any_order),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
