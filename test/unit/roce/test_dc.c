/* SPDX-License-Identifier: BSD-3-Clause */
/* DC on the wire: its format, and that nothing is executed twice, whatever a target forgets. */

#include "pair.h"
#include "support/heap.h"

#define KEY UINT64_C(0x1122334455667788)
#define ROUND_TRIP (2 * NET_LATENCY)
#define DC_TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
#define ok(call) assert_int_equal(call, 0)

/* `a` has a DCI and `b` a DCT. The packets of a crowd of others are made up, and come from `c`. */
static struct node *c;
static struct plv_srq *srq;
static uint32_t strangers;

/* Copies of what `a` has sent. */
static struct flight recorded[4096];
static size_t record_count;
static bool b_is_mute;

static void
watch(struct flight *packet)
{
	if (packet->from == a && record_count < RTE_DIM(recorded))
		recorded[record_count++] = *packet;
	if (packet->from == b && b_is_mute)
		packet->copies = 0;
}

static void
replay(size_t index)
{
	net_inject(a, b, recorded[index].data, recorded[index].length - ROCE_ICRC);
}

static void
replay_all(void)
{
	for (size_t i = 0, count = record_count; i < count; i++)
		replay(i);
	net_run(200 * PLV_US);
}

static void
start(uint32_t link_mtu, const char *faults)
{
	a = node_new("192.0.2.1", link_mtu, faults);
	b = node_new("192.0.2.2", link_mtu, faults);
	c = node_new("192.0.2.3", link_mtu, "");
	srq = start_dc(KEY);
	net.tamper = watch;
}

static int
setup(void **state)
{
	record_count = strangers = 0;
	b_is_mute = false;
	return net_setup(state);
}

static int
teardown(void **state)
{
	ok(plv_qp_destroy(b->qp) ?: plv_srq_destroy(srq));
	return net_teardown(state);
}

static void
post(uint8_t opcode, uint32_t length)
{
	struct plv_send_wr wr = {
		.opcode = opcode, .flags = PLV_SEND_SIGNALED, .compare_add = 1, .dc_key = KEY
	};

	net_post_wr(a, b, wr, 0, length);
}

static uint64_t
word_at(const struct node *node)
{
	uint64_t word;

	memcpy(&word, node->memory, sizeof(word));
	return word;
}

/* The target's first word counts executions. Returns how long this one took. */
static uint64_t
count_to(uint64_t total)
{
	uint64_t began = net.now;

	post(PLV_WR_FETCH_ADD, 8);
	expect(a->cq, PLV_WC_SUCCESS);
	assert_int_equal(word_at(a), total - 1);
	assert_int_equal(word_at(b), total);
	return net.now - began;
}

#define STRANGER_SIZE (ROCE_BTH + ROCE_RETH + ROCE_DC_TRAILER)

/* An empty WRITE from a new initiator, laid out as docs/internals/protocols.md says. */
static void
build_stranger(uint8_t bytes[STRANGER_SIZE], uint64_t stamp)
{
	memset(bytes, 0, STRANGER_SIZE);
	roce_put32(bytes, 0xca00ffff);
	roce_put32(bytes + 4, plv_qp_num(b->qp));
	roce_put32(bytes + 28, 0x01000077);
	roce_put32(bytes + 32, 10 << 24);
	roce_put32(bytes + 36, ++strangers);
	roce_put64(bytes + 40, stamp);
	roce_put64(bytes + 48, KEY);
}

static void
crowd(uint32_t count, uint64_t stamp)
{
	uint8_t bytes[STRANGER_SIZE];

	while (count--) {
		build_stranger(bytes, stamp);
		net_inject(c, b, bytes, sizeof(bytes));
	}
	net_run(100 * PLV_US);
}

static void
skip_time(uint64_t duration)
{
	net.now += duration;
}

/* Have the target forget the session of `a`, which is its only one. */
static void
evict(void)
{
	crowd(SOFT_MAX_DC_SESSIONS - 1, 1);
	skip_time(ROCE_DC_LEASE);
	crowd(1, 1);
	assert_int_equal(node_counter(b, "dc_reclaims"), 1);
}

TEST(first_request_takes_one_packet_each_way_in_the_documented_format)
{
	start(9000, "");
	assert_in_range(count_to(1), ROUND_TRIP, ROUND_TRIP + 3 * PLV_US);
	assert_int_equal(record_count, 1);
	assert_int_equal(node_counter(b, "tx_packets"), 1);
	assert_int_equal(b->sent[0xd2], 1);

	const uint8_t *trailer = recorded[0].data + ROCE_BTH + ROCE_ATOMIC_ETH;

	assert_int_equal(recorded[0].length, ROCE_BTH + ROCE_ATOMIC_ETH + 28 + ROCE_ICRC);
	assert_int_equal(recorded[0].data[0], 0xd4);
	assert_int_equal(roce_get32(trailer), 1u << 24 | plv_qp_num(a->qp));
	assert_int_equal(roce_get32(trailer + 4), 0x4cu << 24 | flight_psn(&recorded[0]));
	assert_in_range(roce_get64(trailer + 12) / PLV_SECOND, time(NULL) - 600, time(NULL) + 1);
	assert_int_equal(roce_get64(trailer + 20), KEY);
}

TEST(unknown_version_bad_fields_and_plain_rc_open_no_session)
{
	static const struct {
		uint8_t at, value, size;
	} flaws[] = {
		{ 28, 3, STRANGER_SIZE },
		{ 32, 13, STRANGER_SIZE },
		{ 32, 7, STRANGER_SIZE },
		{ 40, 0x80, STRANGER_SIZE },
		{ 0, 0xdf, STRANGER_SIZE },
		{ 0, 0xd5, STRANGER_SIZE },
		{ 0, 0xca, 28 },
		{ 0, 0x0a, 28 },
	};
	uint8_t bytes[STRANGER_SIZE];

	start(9000, "");
	for (size_t i = 0; i < RTE_DIM(flaws); i++) {
		build_stranger(bytes, 1);
		bytes[flaws[i].at] = flaws[i].value;
		net_inject(c, b, bytes, flaws[i].size);
	}
	net_run(ROUND_TRIP);
	assert_int_equal(node_counter(b, "rx_drops"), RTE_DIM(flaws));
	assert_int_equal(node_counter(b, "dc_connects"), 0);
	crowd(1, 1);
	assert_int_equal(node_counter(b, "dc_connects"), 1);
}

TEST(duplicates_of_this_and_of_an_earlier_connection_are_not_executed)
{
	start(9000, "");
	count_to(1);
	replay_all();
	skip_time(ROCE_DC_LEASE);
	assert_in_range(count_to(2), 0, ROUND_TRIP + 3 * PLV_US);
	replay_all();
	assert_int_equal(node_counter(b, "dc_connects"), 2);
	assert_int_equal(node_counter(b, "dc_stale_packets"), 1);
	count_to(3);
}

TEST(duplicate_is_not_executed_after_its_session_is_reclaimed)
{
	start(9000, "");
	count_to(1);
	evict();
	/* There is room again: only the floor stands in the way. */
	skip_time(3600 * PLV_SECOND);
	replay_all();
	assert_int_equal(node_counter(b, "dc_refusals"), 1);
	assert_int_equal(word_at(b), 1);
	assert_in_range(count_to(2), 0, ROUND_TRIP + 3 * PLV_US);
	assert_int_equal(((struct soft_qp *)b->qp)->session_count, SOFT_MAX_DC_SESSIONS);
}

TEST(request_whose_answer_and_session_are_both_lost_fails_and_is_not_repeated)
{
	start(9000, "");
	b_is_mute = true;
	post(PLV_WR_FETCH_ADD, 8);
	net_run(2 * ROUND_TRIP);
	a->stopped = true;
	evict();
	skip_time(ROCE_DC_LEASE);
	a->stopped = b_is_mute = false;
	expect(a->cq, PLV_WC_RETRY_EXC_ERR);
	assert_int_equal(node_counter(b, "dc_refusals"), 1);
	assert_int_equal(word_at(b), 1);
}

static void
cut_the_first_path_of_b(struct flight *packet)
{
	static uint16_t port;

	if (packet->from != b)
		return;
	if (node_counter(b, "dc_refusals") == 1)
		port = roce_source_port(packet->ip);
	packet->copies = roce_source_port(packet->ip) != port;
}

TEST(refusal_leaves_a_dead_path_when_its_initiator_does)
{
	start(9000, "");
	net.tamper = cut_the_first_path_of_b;
	net_post_wr(a, b, (struct plv_send_wr){ .opcode = PLV_WR_WRITE, .dc_key = ~KEY }, 0, 8);
	expect(a->cq, PLV_WC_REM_ACCESS_ERR);
	assert_true(node_counter(b, "dc_refusals") > 1);
}

TEST(full_target_makes_a_newcomer_wait_and_never_runs_its_refused_copies)
{
	start(9000, "");
	crowd(SOFT_MAX_DC_SESSIONS, 1);
	skip_time(ROCE_DC_LEASE - 5 * PLV_MS);
	post(PLV_WR_FETCH_ADD, 8);
	net_run(PLV_MS);
	assert_true(node_counter(b, "dc_refusals") > 0);
	/* A session falls free, and the late copies arrive before the next try. */
	a->stopped = true;
	skip_time(5 * PLV_MS);
	replay_all();
	a->stopped = false;
	expect(a->cq, PLV_WC_SUCCESS);
	replay_all();
	assert_int_equal(word_at(b), 1);
}

TEST(target_that_stays_full_exhausts_the_retries)
{
	start(9000, "");
	post(PLV_WR_FETCH_ADD, 8);
	for (int i = 0; i < 8; i++) {
		strangers = 0;
		crowd(SOFT_MAX_DC_SESSIONS, 1);
		net_run(ROCE_DC_LEASE / 3);
	}
	expect(a->cq, PLV_WC_RETRY_EXC_ERR);
	assert_int_equal(word_at(b), 0);
}

TEST(initiator_leaves_a_crowded_target_so_that_its_session_is_free_at_once)
{
	start(9000, "");
	crowd(SOFT_MAX_DC_SESSIONS - 1, 1);
	count_to(1);
	net_run(ROUND_TRIP);
	assert_int_equal(a->sent[ROCE_DC_DISCONNECT], 1);
	c = node_new("192.0.2.4", 9000, "");
	crowd(1, 1);
	assert_int_equal(node_counter(b, "dc_reclaims"), 1);
	skip_time(ROCE_DC_LEASE);
	replay_all();
	count_to(2);
}

TEST(flood_from_one_host_takes_bounded_memory_and_no_session_that_is_in_use)
{
	size_t full = 0;

	start(9000, "");
	/* Over several leases, and with pauses in which the DCI has disconnected. */
	for (uint64_t round = 1; round <= 20; round++) {
		assert_in_range(count_to(round), 0, ROUND_TRIP + 3 * PLV_US);
		net_run(ROUND_TRIP);
		crowd(2 * SOFT_MAX_DC_SESSIONS, round);
		skip_time(ROCE_DC_LEASE / 4);
		full = full ?: heap_in_use();
	}
	assert_true(node_counter(b, "dc_reclaims") > 0 && node_counter(b, "dc_refusals") > 0);
	assert_int_equal(((struct soft_qp *)b->qp)->session_count, SOFT_MAX_DC_SESSIONS);
	assert_true(heap_in_use() <= full + (1 << 20));
}

TEST(flood_without_the_key_opens_no_session)
{
	uint8_t bytes[STRANGER_SIZE];

	start(9000, "");
	for (unsigned int i = 0; i < 4 * SOFT_MAX_DC_SESSIONS; i++) {
		build_stranger(bytes, ROCE_DC_MAX_STAMP - 1);
		bytes[STRANGER_SIZE - 1 - i % 8] ^= 1;
		net_inject(c, b, bytes, sizeof(bytes));
	}
	net_run(100 * PLV_US);
	assert_in_range(node_counter(b, "dc_key_violations"), 64, 65);
	assert_int_equal(node_counter(b, "dc_key_violations") + node_counter(b, "dc_throttled"),
			 4 * SOFT_MAX_DC_SESSIONS);
	assert_int_equal(((struct soft_qp *)b->qp)->session_count, 0);
	assert_in_range(count_to(1), 0, ROUND_TRIP + 3 * PLV_US);
}

TEST(initiator_whose_clock_is_behind_loses_one_round_trip_once)
{
	start(9000, "");
	crowd(4 * SOFT_MAX_DC_SESSIONS, ROCE_DC_MAX_STAMP / 2);
	skip_time(ROCE_DC_LEASE);
	assert_in_range(count_to(1), 2 * ROUND_TRIP, 5 * ROUND_TRIP);
	skip_time(ROCE_DC_LEASE);
	assert_in_range(count_to(2), 0, ROUND_TRIP + 3 * PLV_US);
}

TEST(path_mtu_leaves_room_for_the_trailer)
{
	start(1024 + 80, "");
	memset(a->memory, 7, 5000);
	post(PLV_WR_WRITE, 5000);
	expect(a->cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, b->memory, 5001);
	assert_int_equal(recorded[0].length,
			 ROCE_BTH + ROCE_RETH + 512 + ROCE_DC_TRAILER + ROCE_ICRC);
}

TEST(count_is_exact_under_faults_evictions_and_replays)
{
	uint64_t stamp = 1, total = 0;

	start(9000, "loss=10,duplicate=10,reorder=10,seed=1");
	for (int round = 0; round < 60; round++) {
		int burst = 1 + round % 7;

		for (int i = 0; i < burst; i++)
			post(PLV_WR_FETCH_ADD, 8);
		for (size_t i = round % 5; i < record_count; i += 5)
			replay(i);
		for (int i = 0; i < burst; i++)
			expect(a->cq, PLV_WC_SUCCESS);
		total += burst;
		assert_int_equal(word_at(a), total - 1);
		if (round % 4 == 0) {
			skip_time(ROCE_DC_LEASE);
			crowd(SOFT_MAX_DC_SESSIONS * 3 / 2, ++stamp);
			skip_time(ROCE_DC_LEASE);
		}
		replay_all();
		assert_int_equal(word_at(b), total);
	}
	assert_true(node_counter(b, "dc_reclaims") > SOFT_MAX_DC_SESSIONS);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		DC_TEST(first_request_takes_one_packet_each_way_in_the_documented_format),
		DC_TEST(unknown_version_bad_fields_and_plain_rc_open_no_session),
		DC_TEST(duplicates_of_this_and_of_an_earlier_connection_are_not_executed),
		DC_TEST(duplicate_is_not_executed_after_its_session_is_reclaimed),
		DC_TEST(request_whose_answer_and_session_are_both_lost_fails_and_is_not_repeated),
		DC_TEST(refusal_leaves_a_dead_path_when_its_initiator_does),
		DC_TEST(full_target_makes_a_newcomer_wait_and_never_runs_its_refused_copies),
		DC_TEST(target_that_stays_full_exhausts_the_retries),
		DC_TEST(initiator_leaves_a_crowded_target_so_that_its_session_is_free_at_once),
		DC_TEST(flood_from_one_host_takes_bounded_memory_and_no_session_that_is_in_use),
		DC_TEST(flood_without_the_key_opens_no_session),
		DC_TEST(initiator_whose_clock_is_behind_loses_one_round_trip_once),
		DC_TEST(path_mtu_leaves_room_for_the_trailer),
		DC_TEST(count_is_exact_under_faults_evictions_and_replays),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
