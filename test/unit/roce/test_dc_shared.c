/* SPDX-License-Identifier: BSD-3-Clause */
/* Shared DC connections: their format, who gets them, and what they give back. */
#include "pair.h"

#define TARGETS 8u
#define BURST 16u
#define ROUND_TRIP (2 * NET_LATENCY)
#define BUNDLED_WRITE (ROCE_BTH + ROCE_RETH + 8)
#define SHARED_TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
#define ok(call) assert_int_equal(call, 0)

/* `a` has a DCI, and `b` the DCTs. Each one's key is its index. */
static struct plv_qp *dcts[TARGETS];
static uint32_t numbers[TARGETS];
static struct plv_srq *srq;

/* Copies of what `a` has sent. */
static struct flight recorded[1024];
static size_t record_count;
static bool b_is_mute, b_is_old;

static uint8_t *
trailer_of(struct flight *packet)
{
	return packet->data + packet->length - ROCE_ICRC - ROCE_DC_TRAILER;
}

static void
watch(struct flight *packet)
{
	if (packet->from == a && record_count < RTE_DIM(recorded))
		recorded[record_count++] = *packet;
	if (packet->from == b && b_is_mute)
		packet->copies = 0;
	if (packet->from == b && b_is_old) {
		trailer_of(packet)[4] &= ~(ROCE_DC_SHARES | ROCE_DC_BUNDLES);
		flight_reseal(packet);
	}
}

static void
add_target(uint32_t index, struct plv_pd *pd)
{
	ok(plv_qp_create(pd,
			 PLV_SIZED(plv_qp_init, .type = PLV_QPT_DCT, .recv_cq = b->recv_cq,
				   .srq = srq, .dc_key = index, .context = &dcts[index]),
			 &dcts[index]));
	ok(plv_qp_connect(dcts[index], NULL));
	numbers[index] = plv_qp_num(dcts[index]);
}

static void
remove_target(uint32_t index)
{
	ok(plv_qp_destroy(dcts[index]));
	dcts[index] = NULL;
}

/* Request i moves the ith word to the ith of the targets in turn, with i as its immediate. */
static struct plv_send_wr *
burst_of(uint8_t opcode)
{
	static struct plv_send_wr wrs[BURST];
	static struct plv_sge sges[BURST];

	memset(b->memory, 0, 8ul * BURST);
	for (size_t i = 0; i < BURST; i++) {
		sges[i] = (struct plv_sge){ (uintptr_t)a->memory + 8 * i, 8, plv_mr_lkey(a->mr) };
		wrs[i] = (struct plv_send_wr){ .wr_id = i,
					       .opcode = opcode,
					       .flags = PLV_SEND_SIGNALED,
					       .imm = i,
					       .ah = a->ah,
					       .remote_qpn = numbers[i % TARGETS],
					       .dc_key = i % TARGETS,
					       .sg_list = &sges[i],
					       .num_sge = 1,
					       .remote_addr = (uintptr_t)b->memory + 8 * i,
					       .rkey = plv_mr_rkey(b->mr) };
	}
	return wrs;
}

static void
post(const struct plv_send_wr *wrs, unsigned int count)
{
	assert_int_equal(plv_post_send(a->qp, wrs, count), count);
}

/* The first `good` requests succeed, the next gets `status`, and the rest are flushed. */
static void
expect_burst(uint32_t good, enum plv_wc_status status)
{
	for (uint32_t i = 0; i < BURST; i++) {
		const struct plv_wc wc = net_await(a->cq);

		assert_int_equal(wc.wr_id, i);
		assert_int_equal(wc.status, i < good	? PLV_WC_SUCCESS
					    : i == good ? status
							: PLV_WC_WR_FLUSH_ERR);
	}
	assert_memory_equal(a->memory, b->memory, 8ul * good);
	for (uint32_t at = 8 * good; at < 8 * BURST; at++)
		assert_int_equal(b->memory[at], 0);
}

/* Returns how long it took. */
static uint64_t
write_burst(void)
{
	const uint64_t began = net.now;

	post(burst_of(PLV_WR_WRITE), BURST);
	expect_burst(BURST, PLV_WC_SUCCESS);
	return net.now - began;
}

static void
stock(uint32_t count)
{
	while (count--)
		assert_int_equal(plv_post_srq_recv(srq, &(struct plv_recv_wr){ 0 }, 1), 1);
}

static void
expect_immediates(uint32_t from, uint32_t to)
{
	for (uint32_t i = from; i < to; i++) {
		const struct plv_wc wc = net_await(b->recv_cq);

		assert_int_equal(wc.status, PLV_WC_SUCCESS);
		assert_int_equal(wc.imm, i);
		assert_int_equal(wc.qp_num, numbers[i % TARGETS]);
		assert_ptr_equal(wc.qp_context, &dcts[i % TARGETS]);
		assert_int_equal(wc.src_qp, plv_qp_num(a->qp));
	}
	expect_nothing(b->recv_cq);
}

static void
start(const char *faults)
{
	a = node_new("192.0.2.1", 9000, faults);
	b = node_new("192.0.2.2", 9000, faults);
	for (uint32_t i = 0; i < 8 * BURST; i++)
		a->memory[i] = i + 1;
	srq = start_dc(0);
	ok(plv_qp_destroy(b->qp));
	for (uint32_t i = 0; i < TARGETS; i++)
		add_target(i, b->pd);
	net.tamper = watch;
	write_burst();
	record_count = 0;
}

static int
setup(void **state)
{
	b_is_mute = b_is_old = false;
	return net_setup(state);
}

static int
teardown(void **state)
{
	for (uint32_t i = 0; i < TARGETS; i++)
		remove_target(i);
	ok(plv_srq_destroy(srq));
	return net_teardown(state);
}

TEST(burst_to_many_targets_takes_one_packet_each_way_in_the_documented_format)
{
	start("");

	const uint64_t answers = node_counter(b, "tx_packets");

	assert_in_range(write_burst(), ROUND_TRIP, ROUND_TRIP + 3 * PLV_US);
	assert_int_equal(record_count, 1);
	assert_int_equal(node_counter(b, "tx_packets"), answers + 1);
	assert_int_equal(node_counter(a, "dc_retargets"), 2 * BURST);
	assert_int_equal(node_counter(a, "tx_bytes"), node_counter(b, "rx_bytes"));
	assert_int_equal(recorded->length,
			 ROCE_BTH + BURST * (BUNDLED_WRITE + 8) - 8 + 28 + ROCE_ICRC);
	assert_int_equal(recorded->data[0], 0xdb);
	assert_int_equal(roce_get32(recorded->data + 4), numbers[0]);
	assert_int_equal(roce_get32(trailer_of(recorded)), 2u << 24 | plv_qp_num(a->qp));
	for (size_t i = 1; i < BURST; i++) {
		const uint8_t *request = recorded->data + ROCE_BTH + i * (BUNDLED_WRITE + 8) - 8;

		assert_int_equal(roce_get32(request), 0x0a000000 | BUNDLED_WRITE);
		assert_int_equal(roce_get32(request + 4), 1u << 31 | numbers[i % TARGETS]);
		assert_int_equal(roce_get64(request + BUNDLED_WRITE), i % TARGETS);
	}
}

TEST(peer_that_has_not_announced_them_gets_only_version_1)
{
	b_is_old = true;
	start("");
	write_burst();
	assert_int_equal(record_count, BURST);
	for (size_t i = 0; i < record_count; i++)
		assert_int_equal(*trailer_of(&recorded[i]), 1);
}

TEST(announcement_is_forgotten_after_a_pause)
{
	start("");
	net.now += ROCE_DC_LEASE;
	b_is_old = true;
	write_burst();
	for (size_t i = 0; i < record_count; i++)
		assert_int_equal(*trailer_of(&recorded[i]), 1);
}

TEST(each_request_has_the_rights_of_its_own_target)
{
	struct plv_pd *pd;

	start("");
	ok(plv_pd_create(b->dev, &pd));
	remove_target(5);
	add_target(5, pd);
	post(burst_of(PLV_WR_WRITE), BURST);
	expect_burst(5, PLV_WC_REM_ACCESS_ERR);
	remove_target(5);
	ok(plv_pd_destroy(pd));
}

TEST(wrong_key_within_a_bundle_counts_against_its_host)
{
	start("");

	struct plv_send_wr *wrs = burst_of(PLV_WR_WRITE);

	wrs[3].dc_key = 2;
	post(wrs, BURST);
	net_run(NET_LATENCY + 2 * PLV_US);
	assert_int_equal(node_counter(b, "dc_key_violations"), 1);
	expect_burst(3, PLV_WC_REM_ACCESS_ERR);
	/* It is the key of the request before, and so was left out. */
	assert_int_equal(recorded->length,
			 ROCE_BTH + BURST * (BUNDLED_WRITE + 8) - 16 + 28 + ROCE_ICRC);
}

TEST(wrong_key_at_the_head_of_a_packet_spares_the_requests_before_it)
{
	start("");

	struct plv_send_wr *wrs = burst_of(PLV_WR_WRITE);

	wrs[3].dc_key = 2;
	post(wrs, 3);
	post(wrs + 3, BURST - 3);
	expect_burst(3, PLV_WC_REM_ACCESS_ERR);
}

TEST(connection_outlives_the_target_that_opened_it)
{
	start("");
	b_is_mute = true;
	stock(BURST);
	post(burst_of(PLV_WR_WRITE_IMM), BURST);
	net_run(ROUND_TRIP);
	remove_target(0);
	remove_target(1);
	b_is_mute = false;
	expect_burst(BURST, PLV_WC_SUCCESS);
	expect_immediates(0, BURST);
}

TEST(request_that_finds_no_receive_waits_in_a_session_of_its_own_target)
{
	start("");
	stock(5);
	post(burst_of(PLV_WR_WRITE_IMM), BURST);
	expect_immediates(0, 5);
	assert_int_equal(node_counter(a, "dc_fallbacks"), 1);
	assert_int_equal(((struct soft_qp *)dcts[5])->waiting_sessions, 1);
	stock(2 * BURST);
	expect_burst(BURST, PLV_WC_SUCCESS);
	for (size_t i = 0, count = record_count; i < count; i++)
		net_inject(a, b, recorded[i].data, recorded[i].length - ROCE_ICRC);
	expect_immediates(5, BURST);
}

TEST(poller_without_a_shared_session_to_spare_is_seldom_asked_for_one)
{
	const struct dc_poller *dc;

	b_is_old = true;
	start("");
	dc = extension_state(b->poller, PLV_CAP_DC);
	dc->holder->soft.session_count = SOFT_MAX_DC_SESSIONS;
	b_is_old = false;
	for (int i = 0; i < 16; i++)
		write_burst();
	assert_in_range(node_counter(a, "dc_fallbacks"), 1, 9);
}

TEST(short_request_before_each_long_one_seldom_makes_that_wait)
{
	start("");

	const uint64_t began = net.now, rounds = 200;

	for (uint32_t i = 0; i < rounds; i++) {
		struct plv_send_wr wrs[] = { burst_of(PLV_WR_WRITE)[i % TARGETS], { 0 } };
		struct plv_sge sge = { (uintptr_t)a->memory, 1000, plv_mr_lkey(a->mr) };

		wrs[1] = wrs[0];
		wrs[1].sg_list = &sge;
		post(wrs, 2);
		expect(a->cq, PLV_WC_SUCCESS);
		expect(a->cq, PLV_WC_SUCCESS);
	}
	assert_in_range(net.now - began, 0, rounds * ROUND_TRIP * 3 / 2);
}

TEST(malformed_request_ends_its_bundle)
{
	static const struct {
		uint8_t at, value;
	} flaws[] = { { 0, ROCE_READ_REQUEST },
		      { 0, ROCE_READ_ONLY },
		      { 0, ROCE_WRITE_FIRST },
		      { 0, ROCE_BUNDLE },
		      { 2, 0xff },
		      { 3, 0 },
		      { 3, 38 },
		      { 3, 40 } };

	start("");
	write_burst();
	for (size_t i = 0; i < RTE_DIM(flaws); i++) {
		struct flight packet = recorded[0];
		const size_t length = ROCE_BTH + 2 * BUNDLED_WRITE + 8;

		/* Only the first two requests. */
		memmove(packet.data + length, trailer_of(&packet), ROCE_DC_TRAILER);
		packet.length = length + ROCE_DC_TRAILER + ROCE_ICRC;
		/* As the first packet of another connection. */
		roce_put64(trailer_of(&packet) + 12, roce_get64(trailer_of(&packet) + 12) + i + 1);
		packet.data[ROCE_BTH + BUNDLED_WRITE + flaws[i].at] = flaws[i].value;
		memset(b->memory, 0, 16);
		net_inject(a, b, packet.data, packet.length - ROCE_ICRC);
		net_run(ROUND_TRIP);
		assert_int_equal(node_counter(b, "malformed_packets"), i + 1);
		assert_int_equal(roce_get64(b->memory), roce_get64(a->memory));
		assert_int_equal(roce_get64(b->memory + 8), 0);
	}
}

TEST(each_message_arrives_once_and_in_order_under_faults_and_replays)
{
	start("loss=10,duplicate=10,reorder=10,seed=1");
	for (uint32_t round = 0; round < 200; round++) {
		const struct plv_send_wr *wrs = burst_of(PLV_WR_WRITE_IMM);
		const uint32_t early = round % 3 ? BURST : round % BURST, step = 1u << round % 5;

		stock(early);
		for (uint32_t i = 0; i < BURST; i += step)
			post(wrs + i, step);
		net_run(5 * ROUND_TRIP);
		stock(BURST - early);
		for (size_t i = round % 7; i < record_count; i += 7)
			net_inject(a, b, recorded[i].data, recorded[i].length - ROCE_ICRC);
		expect_burst(BURST, PLV_WC_SUCCESS);
		expect_immediates(0, BURST);
	}
	assert_true(node_counter(a, "dc_fallbacks") && node_counter(a, "bundles_sent"));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		SHARED_TEST(
			burst_to_many_targets_takes_one_packet_each_way_in_the_documented_format),
		SHARED_TEST(peer_that_has_not_announced_them_gets_only_version_1),
		SHARED_TEST(announcement_is_forgotten_after_a_pause),
		SHARED_TEST(each_request_has_the_rights_of_its_own_target),
		SHARED_TEST(wrong_key_within_a_bundle_counts_against_its_host),
		SHARED_TEST(wrong_key_at_the_head_of_a_packet_spares_the_requests_before_it),
		SHARED_TEST(connection_outlives_the_target_that_opened_it),
		SHARED_TEST(request_that_finds_no_receive_waits_in_a_session_of_its_own_target),
		SHARED_TEST(poller_without_a_shared_session_to_spare_is_seldom_asked_for_one),
		SHARED_TEST(short_request_before_each_long_one_seldom_makes_that_wait),
		SHARED_TEST(malformed_request_ends_its_bundle),
		SHARED_TEST(each_message_arrives_once_and_in_order_under_faults_and_replays),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
