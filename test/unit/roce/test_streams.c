/* SPDX-License-Identifier: BSD-3-Clause */
/* Streams of short requests: posts that wait for company, and bundles. */
#include "pair.h"

#define LONGEST_HOLD (200 * PLV_US)
#define STREAM 40u /* posts, of which the last few are held */

static bool has_alarms;
static uint64_t alarm_at;
static unsigned int alarm_calls;

/* The pollers have no threads, so the test stands in for them. */
bool __wrap_plv_poller_has_alarm(const struct plv_poller *poller);
void __wrap_plv_poller_set_alarm(struct plv_poller *poller, uint64_t ns);

bool
__wrap_plv_poller_has_alarm(const struct plv_poller *poller __rte_unused)
{
	return has_alarms;
}

void
__wrap_plv_poller_set_alarm(struct plv_poller *poller __rte_unused, uint64_t ns)
{
	alarm_at = ns ? net.now + ns : 0;
	alarm_calls++;
}

static uint32_t
unsent(void)
{
	return soft_sq_unsent((struct soft_qp *)a->qp);
}

static void
settle(void)
{
	struct plv_wc wc;

	net_run(50 * PLV_US);
	while (plv_cq_poll(a->cq, &wc, 1))
		assert_int_equal(wc.status, PLV_WC_SUCCESS);
}

/* Whatever waits has an alarm that is still to come. */
static void
post_singly(uint32_t count, uint64_t gap)
{
	for (uint32_t i = 0; i < count; i++, net.now += gap) {
		net_post(a, b, PLV_WR_WRITE, 8 * i, 8 * i, 8);
		if (((struct roce_qp *)a->qp)->is_held)
			assert_in_range(alarm_at, net.now + 1, net.now + LONGEST_HOLD);
	}
}

static void
make_holding_pair(void)
{
	has_alarms = true;
	make_pair();
	has_alarms = false;
	alarm_at = alarm_calls = 0;
	net_step();
}

TEST(stream_is_held_until_the_next_progress)
{
	make_holding_pair();
	post_singly(STREAM, 100);
	assert_in_range(unsent(), 1, 8);
	plv_poller_progress(a->poller);
	assert_int_equal(unsent(), 0);
	settle();
	assert_memory_equal(a->memory, b->memory, 8ul * STREAM);
}

TEST(stream_seldom_sets_the_alarm_and_a_polling_program_cancels_it)
{
	make_holding_pair();
	net.latency = 0;

	const uint64_t start = net.now;

	for (int round = 0; round < 200; round++) {
		struct plv_wc wcs[32];

		post_singly(32, 100);
		plv_poller_progress(a->poller);
		net_run(2 * PLV_US);
		assert_int_equal(plv_cq_poll(a->cq, wcs, 32), 32);
	}
	assert_in_range(alarm_calls, 1, 1 + (net.now - start) / (LONGEST_HOLD / 2));
	assert_in_range(node_counter(a, "bundles_sent"), 2 * 190, 2 * 200);
	net_run(LONGEST_HOLD);
	assert_int_equal(alarm_at, 0);
}

TEST(request_with_nothing_ahead_of_it_is_never_held)
{
	make_holding_pair();
	post_singly(STREAM, 100);
	settle();
	post_singly(1, 100);
	assert_int_equal(unsent(), 0);
}

TEST(short_runs_and_slow_posts_are_never_held)
{
	make_holding_pair();
	for (int round = 0; round < 100; round++) {
		post_singly(3, 100);
		settle();
	}
	post_singly(STREAM, 2 * PLV_US);
	assert_int_equal(alarm_calls, 0);
}

TEST(program_that_computes_after_its_posts_is_held_once)
{
	make_holding_pair();
	post_singly(STREAM, 100);
	for (int round = 0; round < 20; round++) {
		net.now += 30 * PLV_US;
		settle();
		post_singly(16, 100);
		assert_int_equal(unsent(), 0);
	}
}

TEST(held_posts_leave_when_their_qp_is_destroyed)
{
	make_holding_pair();
	post_singly(STREAM, 100);
	assert_int_not_equal(unsent(), 0);
	assert_int_equal(plv_qp_destroy(a->qp), 0);
	a->qps[0] = NULL;
	net_run(PLV_MS);
	assert_true(TAILQ_EMPTY(&((struct roce_poller *)a->poller)->run.held));
	assert_memory_equal(a->memory, b->memory, 8ul * STREAM);
}

#define BURST 32u
#define SLOT 512u

/* Request i moves `length` + i * `step` bytes in slot i, with i as its immediate. */
static void
post_burst(uint8_t opcode, uint32_t length, uint32_t step)
{
	struct plv_send_wr wrs[BURST];
	struct plv_sge sges[BURST];

	memset(b->memory, 0, (size_t)BURST * SLOT);
	for (size_t i = 0; i < BURST; i++) {
		sges[i] = (struct plv_sge){ (uintptr_t)a->memory + i * SLOT, length + i * step,
					    plv_mr_lkey(a->mr) };
		wrs[i] = (struct plv_send_wr){ .wr_id = i,
					       .opcode = opcode,
					       .flags = PLV_SEND_SIGNALED,
					       .imm = i,
					       .ah = a->ah,
					       .remote_qpn = plv_qp_num(b->qp),
					       .sg_list = &sges[i],
					       .num_sge = 1,
					       .remote_addr = (uintptr_t)b->memory + i * SLOT,
					       .rkey = plv_mr_rkey(b->mr) };
	}
	assert_int_equal(plv_post_send(a->qp, wrs, BURST), BURST);
}

static void
check_burst(uint32_t length, uint32_t step)
{
	for (size_t i = 0; i < BURST; i++, length += step) {
		const struct plv_wc wc = net_await(a->cq);

		assert_int_equal(wc.status, PLV_WC_SUCCESS);
		assert_int_equal(wc.wr_id, i);
		assert_memory_equal(a->memory + i * SLOT, b->memory + i * SLOT, length);
		assert_int_equal(b->memory[i * SLOT + length], 0);
	}
}

static void
write_bursts(unsigned int count)
{
	while (count--) {
		post_burst(PLV_WR_WRITE, 64, 0);
		check_burst(64, 0);
	}
}

static void
make_bundling_pair(void)
{
	make_pair();
	write_bursts(2);
	assert_int_equal(a->sent[ROCE_BUNDLE], 0);
}

static void
post_receives(uint32_t from, uint32_t to)
{
	for (; from < to; from++)
		net_post_receive(b, from * SLOT, SLOT);
}

static void
check_length(struct flight *packet)
{
	assert_in_range(packet->length, 0, MTU + ROCE_BTH + ROCE_ICRC);
}

TEST(bundles_carry_every_short_request_in_order)
{
	make_bundling_pair();
	net.tamper = check_length;
	for (int opcode = PLV_WR_WRITE; opcode <= PLV_WR_SEND_IMM; opcode++) {
		const unsigned int before = a->sent[ROCE_BUNDLE];
		const uint32_t receives = opcode == PLV_WR_WRITE ? 0 : BURST;

		post_receives(0, receives);
		post_burst(opcode, 0, 9);
		check_burst(0, 9);
		assert_in_range(a->sent[ROCE_BUNDLE] - before, 4, 8);
		for (uint32_t i = 0; i < receives; i++) {
			const struct plv_wc wc = net_await(b->recv_cq);

			assert_int_equal(wc.byte_len, 9 * i);
			assert_int_equal(wc.flags & PLV_WC_WITH_IMM ? wc.imm : UINT32_MAX,
					 opcode == PLV_WR_SEND ? UINT32_MAX : i);
		}
	}
	assert_int_equal(node_counter(a, "tx_bytes"), node_counter(b, "rx_bytes"));
	assert_int_equal(node_counter(a, "retransmits"), 0);
}

TEST(peer_that_has_not_announced_them_gets_no_bundles)
{
	make_pair();
	write_bursts(10);
	((struct roce_qp *)a->qp)->peer.features = ROCE_FEATURES & ~ROCE_FEATURE_BUNDLE;
	write_bursts(10);
	assert_int_equal(a->sent[ROCE_WRITE_ONLY], 20 * BURST);
}

static void
hide_that_dct_takes_bundles(struct flight *packet)
{
	packet->data[packet->length - ROCE_ICRC - ROCE_DC_TRAILER +
		     offsetof(struct dc_trailer, flags_psn)] &= ~ROCE_DC_BUNDLES;
	flight_reseal(packet);
}

TEST(dct_gets_bundles_only_while_it_says_so)
{
	make_nodes("", "", PLV_QPT_RC);
	assert_int_equal(plv_qp_destroy(a->qp) ?: plv_qp_destroy(b->qp), 0);
	b->qps[0] = NULL;

	struct plv_srq *srq = start_dc(0);

	write_bursts(1);
	assert_int_equal(a->sent[ROCE_DC_BUNDLE], 0);
	/* The next is the first packet of a new connection. */
	net.now += ROCE_DC_LEASE;
	write_bursts(1);
	assert_int_equal(a->sent[ROCE_DC_BUNDLE], 1);
	net.tamper = hide_that_dct_takes_bundles;
	write_bursts(5);
	assert_int_equal(a->sent[ROCE_DC_BUNDLE], 2);
	assert_int_equal(node_counter(a, "retransmits"), 0);
	assert_int_equal(node_counter(a, "tx_bytes"), node_counter(b, "rx_bytes"));
	assert_int_equal(plv_qp_destroy(b->qp) ?: plv_srq_destroy(srq), 0);
}

TEST(receives_may_run_out_within_a_bundle)
{
	make_bundling_pair();
	post_receives(0, 5);
	post_burst(PLV_WR_SEND, 8, 0);
	net_run(PLV_MS);
	assert_int_equal(a->sent[ROCE_BUNDLE], 1);
	post_receives(5, BURST);
	check_burst(8, 0);
}

TEST(refused_request_ends_its_bundle)
{
	make_bundling_pair();
	post_receives(0, 3);
	net_post_receive(b, 3 * SLOT, 4);
	post_receives(4, BURST);
	post_burst(PLV_WR_SEND, 8, 0);
	for (uint32_t i = 0; i < BURST; i++)
		expect(a->cq, i < 3    ? PLV_WC_SUCCESS
			      : i == 3 ? PLV_WC_REM_INV_REQ_ERR
				       : PLV_WC_WR_FLUSH_ERR);
	assert_int_equal(b->memory[4ul * SLOT], 0);
}

static void
lose_first_bundle(struct flight *packet)
{
	packet->copies = packet->data[0] != ROCE_BUNDLE || a->sent[ROCE_BUNDLE] > 1;
}

TEST(only_the_requests_of_a_lost_bundle_are_sent_again)
{
	make_bundling_pair();
	net.tamper = lose_first_bundle;
	write_bursts(1);
	assert_int_equal(node_counter(a, "retransmits"), MTU / (ROCE_BTH + ROCE_RETH + 64));
	write_bursts(20);
	assert_true(a->sent[ROCE_BUNDLE] > 20);
}

static void
lose_long_packets(struct flight *packet)
{
	packet->copies = packet->length <= ROCE_MIN_LIMIT;
}

TEST(path_that_is_too_narrow_for_bundles_seldom_gets_one)
{
	make_bundling_pair();
	net.tamper = lose_long_packets;
	write_bursts(1000);
	assert_in_range(a->sent[ROCE_BUNDLE], 1, 30);
}

TEST(malformed_request_ends_its_bundle)
{
	static const struct {
		uint8_t opcode, flags;
		uint16_t size;
	} bad[] = { { ROCE_SEND_ONLY, 0, 0 },		{ ROCE_SEND_ONLY, 0, 8 },
		    { ROCE_SEND_ONLY, 0, 14 },		{ ROCE_SEND_ONLY, 0, 32 },
		    { ROCE_SEND_ONLY, 0, 65532 },	{ ROCE_SEND_ONLY, 0x30, 12 },
		    { ROCE_SEND_ONLY, 1, 28 },		{ ROCE_WRITE_ONLY, 0, 24 },
		    { ROCE_SEND_FIRST, 0, 28 },		{ ROCE_READ_REQUEST, 0, 28 },
		    { ROCE_READ_ONLY, 0, 28 },		{ ROCE_BUNDLE, 0, 28 },
		    { ROCE_UC | ROCE_SEND_ONLY, 0, 28 } };
	struct ROCE_LAYOUT {
		struct roce_bth bth, good, bad;
		uint8_t body[ROCE_RETH];
	} bundle = { .bth = { .opcode = ROCE_BUNDLE, .pkey = UINT16_MAX },
		     .good = { .opcode = ROCE_SEND_ONLY, .pkey = htobe16(ROCE_BTH) } };

	make_pair();
	bundle.bth.qpn = htobe32(plv_qp_num(b->qp));
	post_receives(0, BURST);
	for (uint32_t i = 0; i < RTE_DIM(bad); i++) {
		bundle.good.psn = htobe32(i);
		bundle.bad = (struct roce_bth){ bad[i].opcode, bad[i].flags, htobe16(bad[i].size),
						0, htobe32(i + 1) };
		net_inject(a, b, &bundle, sizeof(bundle));
		expect(b->recv_cq, PLV_WC_SUCCESS);
		expect_nothing(b->recv_cq);
		assert_int_equal(node_counter(b, "malformed_packets"), i + 1);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		NET_TEST(stream_is_held_until_the_next_progress),
		NET_TEST(stream_seldom_sets_the_alarm_and_a_polling_program_cancels_it),
		NET_TEST(request_with_nothing_ahead_of_it_is_never_held),
		NET_TEST(short_runs_and_slow_posts_are_never_held),
		NET_TEST(program_that_computes_after_its_posts_is_held_once),
		NET_TEST(held_posts_leave_when_their_qp_is_destroyed),
		NET_TEST(bundles_carry_every_short_request_in_order),
		STANDARD_TEST(peer_that_has_not_announced_them_gets_no_bundles),
		NET_TEST(dct_gets_bundles_only_while_it_says_so),
		NET_TEST(receives_may_run_out_within_a_bundle),
		NET_TEST(refused_request_ends_its_bundle),
		NET_TEST(only_the_requests_of_a_lost_bundle_are_sent_again),
		NET_TEST(path_that_is_too_narrow_for_bundles_seldom_gets_one),
		NET_TEST(malformed_request_ends_its_bundle),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
