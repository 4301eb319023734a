/* SPDX-License-Identifier: BSD-3-Clause */
/* Selective acknowledgement between two QPs of ours, and the order that it must keep. */
#include "pair.h"

#define ROUND_TRIP (2 * NET_LATENCY)
#define BLOCK (64 * MTU)

/* Each of a node's next packets with data is lost as often as its entry says. */
static struct {
	struct node *from;
	uint32_t first_psn;
	uint8_t times[256];
	unsigned int sent;
} plan;

static void
follow_plan(struct flight *packet)
{
	const uint32_t index = flight_psn(packet) - plan.first_psn;
	const struct roce_format format = roce_formats[packet->data[0]];

	if (packet->from != plan.from || packet->data[0] >= ROCE_VENDOR ||
	    !(format.traits & (ROCE_HAS_DATA | ROCE_IS_FETCH)) || index >= RTE_DIM(plan.times))
		return;
	plan.sent++;
	if (!plan.times[index])
		return;
	plan.times[index]--;
	packet->copies = 0;
}

static struct roce_qp *
qp_of(const struct node *node)
{
	return (struct roce_qp *)node->qp;
}

static void
start_plan(struct node *from)
{
	memset(&plan, 0, sizeof(plan));
	plan.from = from;
	plan.first_psn = qp_of(a)->req.next;
	net.tamper = follow_plan;
}

static uint64_t
read_and_check(uint32_t length)
{
	const uint64_t start = net.now;

	memset(a->memory, 0, length);
	net_post(a, b, PLV_WR_READ, 0, 0, length);
	expect(a->cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, b->memory, length);
	return net.now - start;
}

static void
make_acquainted_pair(void)
{
	make_pair();
	write_and_check(NET_MEMORY);
	assert_true(qp_of(a)->peer.has_answered);
}

/* The first reply that is lost is made good by going back, and starts the passes. */
static void
make_pair_that_has_lost_a_reply(void)
{
	make_acquainted_pair();
	start_plan(b);
	plan.times[1] = 1;
	read_and_check(4 * MTU);
	assert_int_equal(node_counter(a, "go_back_n"), 1);
	for (int i = 0; i < 8; i++)
		read_and_check(NET_MEMORY);
	start_plan(b);
}

static void
expect_pools_whole(void)
{
	for (struct node **node = net.nodes; *node; node++) {
		const struct roce_poller *poller = (struct roce_poller *)(*node)->poller;
		const struct roce_reorder_entry *entry;
		const struct roce_hole *hole;
		uint32_t entries = 0, holes = 0;

		TAILQ_FOREACH(entry, &poller->pool.free, link)
			entries++;
		TAILQ_FOREACH(hole, &poller->hole_pool.free, link)
			holes++;
		assert_int_equal(entries, poller->pool.used);
		assert_int_equal(holes, poller->hole_pool.used);
	}
}

TEST(scattered_losses_are_repaired_together_and_sent_once)
{
	make_acquainted_pair();
	start_plan(a);
	plan.times[3] = plan.times[10] = plan.times[11] = plan.times[30] = plan.times[50] = 1;
	assert_in_range(write_and_check(BLOCK), 0, 3 * ROUND_TRIP);
	assert_int_equal(plan.sent, 64 + 5);
	assert_int_equal(node_counter(a, "sequence_naks_received"), 0);
	assert_int_not_equal(node_counter(a, "sacks_received"), 0);
	expect_pools_whole();
}

TEST(lost_repair_is_noticed_without_the_timer)
{
	make_acquainted_pair();
	start_plan(a);
	plan.times[3] = 2;
	plan.times[9] = 1;
	assert_in_range(write_and_check(BLOCK), 0, 4 * ROUND_TRIP);
	assert_int_equal(plan.sent, 64 + 3);
	assert_int_equal(node_counter(a, "loss_probes"), 0);
}

TEST(lost_last_repair_is_sent_by_the_timer)
{
	make_acquainted_pair();
	start_plan(a);
	plan.times[3] = 3;
	write_and_check(8 * MTU);
	assert_int_equal(node_counter(a, "go_back_n"), 0);
	expect_pools_whole();
}

TEST(nothing_is_placed_ahead_of_an_earlier_request)
{
	static const uint8_t zeros[4 * MTU];

	make_acquainted_pair();
	memset(b->memory, 0, 8 * (size_t)MTU);
	start_plan(a);
	plan.times[1] = UINT8_MAX;
	net_post(a, b, PLV_WR_WRITE, 0, 0, 4 * MTU);
	net_post(a, b, PLV_WR_WRITE, 4 * MTU, 4 * MTU, 4 * MTU);
	expect_nothing(a->cq);
	assert_int_equal(b->memory[4 * MTU - 1], 0);
	assert_memory_equal(b->memory + 4 * (size_t)MTU, zeros, sizeof(zeros));
	plan.times[1] = 0;
	expect(a->cq, PLV_WC_SUCCESS);
	expect(a->cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, b->memory, 8 * (size_t)MTU);
}

TEST(middle_of_the_arriving_write_is_placed_early_but_not_its_end)
{
	static const uint8_t zeros[MTU / 2];
	const struct roce_poller *poller;

	make_acquainted_pair();
	poller = (struct roce_poller *)b->poller;
	memset(b->memory, 0, BLOCK);
	start_plan(a);
	plan.times[1] = UINT8_MAX;
	plan.times[20] = 1;
	net_post(a, b, PLV_WR_WRITE, 0, 0, BLOCK);
	expect_nothing(a->cq);
	assert_memory_equal(b->memory + 2 * (size_t)MTU, a->memory + 2 * (size_t)MTU,
			    BLOCK - 3 * MTU);
	assert_memory_equal(b->memory + BLOCK - sizeof(zeros), zeros, sizeof(zeros));
	/* The runs around the second loss, its repair, and the last packet. */
	assert_in_range(poller->pool.used, 1, 4);
	plan.times[1] = 0;
	expect(a->cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, b->memory, BLOCK);
	expect_pools_whole();
}

/* Soft-RoCE would answer it with an ACK of PSN 0xffffff. */
TEST(no_offer_precedes_the_first_ack_when_the_psns_are_about_to_wrap)
{
	struct plv_qp_attr attr = usual;

	attr.sq_psn = attr.rq_psn = 0xfffff0;
	make_nodes("", "", PLV_QPT_RC);
	connect_as(attr);
	start_plan(a);
	plan.times[0] = UINT8_MAX;
	net_post(a, b, PLV_WR_WRITE, 0, 0, BLOCK);
	expect_nothing(a->cq);
	assert_int_equal(qp_of(a)->peer.offers, 0);
	net.tamper = NULL;
	expect(a->cq, PLV_WC_SUCCESS);
	write_and_check(BLOCK);
	assert_true(qp_of(a)->peer.has_answered);
}

TEST(what_the_responder_drops_after_its_sack_is_sent_again)
{
	make_acquainted_pair();
	start_plan(a);
	plan.times[1] = UINT8_MAX;
	memset(b->memory, 0, BLOCK);
	net_post(a, b, PLV_WR_WRITE, 0, 0, BLOCK);
	expect_nothing(a->cq);
	roce_reorder_clear(qp_of(b));
	plan.times[1] = 0;
	expect(a->cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, b->memory, BLOCK);
}

TEST(only_the_lost_replies_of_a_read_are_sent_again)
{
	make_pair_that_has_lost_a_reply();
	plan.times[0] = plan.times[10] = plan.times[11] = plan.times[40] = 1;
	assert_in_range(read_and_check(BLOCK), 0, 4 * ROUND_TRIP);
	assert_int_equal(plan.sent, 64 + 4);
	assert_int_equal(node_counter(a, "go_back_n"), 1);
	expect_pools_whole();
}

TEST(lost_read_request_is_sent_again_alone)
{
	make_acquainted_pair();
	start_plan(a);
	plan.times[4] = 1;
	memset(a->memory, 0, 32 * (size_t)MTU);
	for (uint32_t i = 0; i < 8; i++)
		net_post(a, b, PLV_WR_READ, i * 4 * MTU, i * 4 * MTU, 4 * MTU);
	for (uint32_t i = 0; i < 8; i++)
		expect(a->cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, b->memory, 32 * (size_t)MTU);
	assert_int_equal(plan.sent, 8 + 1);
}

/* Bit n loses the nth packet that `a` sends from now on, or that `b` does. */
static uint32_t fates[2];
static uint64_t last_sent_at;
static int losses;

static void
follow_fates(struct flight *packet)
{
	uint32_t *fate = &fates[packet->from == b];

	packet->copies = !(*fate & 1);
	losses += !packet->copies;
	*fate >>= 1;
	last_sent_at = net.now;
}

static uint32_t
sparse_bits(unsigned int *seed)
{
	const int half = rand_r(seed);

	return (uint32_t)(half & rand_r(seed));
}

/* Three requests of any kind, from a QP that may know its peer's features, or the round trip. */
static void
lose_first_packets(const unsigned int first_seed)
{
	unsigned int seed = first_seed;
	static const uint8_t opcodes[] = { PLV_WR_READ, PLV_WR_READ, PLV_WR_WRITE,
					   PLV_WR_FETCH_ADD };
	const int known = rand_r(&seed) % 4;
	struct plv_wc wc;

	make_pair();
	if (known & 1) {
		net_post(b, a, PLV_WR_WRITE, 0, 0, BLOCK);
		expect(b->cq, PLV_WC_SUCCESS);
	}
	if (known & 2)
		write_and_check(MTU);
	fates[0] = sparse_bits(&seed);
	fates[1] = sparse_bits(&seed);
	losses = 0;
	last_sent_at = net.now;
	net.tamper = follow_fates;
	for (uint32_t at = 0; at < 6 * BLOCK; at += 2 * BLOCK) {
		const uint8_t opcode = opcodes[rand_r(&seed) % RTE_DIM(opcodes)];

		net_post(a, b, opcode, at, at,
			 opcode == PLV_WR_FETCH_ADD ? 8 : 2 * BLOCK >> rand_r(&seed) % 3 * 2);
	}
	for (int done = 0; done < 3; done++) {
		for (; !plv_cq_poll(a->cq, &wc, 1); net_step())
			net.now += (net.now - last_sent_at) / 16;
		assert_int_equal(wc.status, PLV_WC_SUCCESS);
	}

	const int timeouts = (int)node_counter(a, "loss_probes");

	if (timeouts > losses)
		fail_msg("seed %u loses %d packets, and has %d timeouts", first_seed, losses,
			 timeouts);
}

TEST(no_more_timeouts_than_losses_whichever_first_packets_are_lost)
{
	for (unsigned int seed = 1; seed <= 400; seed++) {
		lose_first_packets(seed);
		net_teardown(NULL);
		net_setup(NULL);
	}
}

/* Many PSNs are SACKed, the QP goes back, and then has a long run of replies to repair. */
TEST(repairs_after_going_back_count_as_delivered)
{
	lose_first_packets(12974);
}

TEST(later_read_into_the_same_buffer_wins)
{
	make_pair_that_has_lost_a_reply();
	plan.times[0] = 1;
	net_post(a, b, PLV_WR_READ, 0, 0, 2 * MTU);
	net_post(a, b, PLV_WR_READ, 0, 2 * MTU, 2 * MTU);
	expect(a->cq, PLV_WC_SUCCESS);
	expect(a->cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, b->memory + 2 * (size_t)MTU, 2 * (size_t)MTU);
}

/* The owner of the memory writes its data, and then its flag, after both were first read. */
TEST(flag_that_is_read_again_is_not_newer_than_the_data_after_it)
{
	make_pair_that_has_lost_a_reply();
	for (uint8_t version = 1; version < 3 * ROCE_PASSES; version++) {
		start_plan(b);
		plan.times[0] = 1;
		net_post(a, b, PLV_WR_READ, 0, 0, 1);
		net_post(a, b, PLV_WR_READ, MTU, MTU, 1);
		while (plan.sent < 2)
			net_step();
		b->memory[MTU] = b->memory[0] = 100 + version;
		expect(a->cq, PLV_WC_SUCCESS);
		expect(a->cq, PLV_WC_SUCCESS);
		assert_int_equal(a->memory[0], 100 + version);
		assert_int_equal(a->memory[MTU], 100 + version);
	}
	expect_pools_whole();
}

static void
lose_a_tenth_and_change_memory(struct flight *packet)
{
	static uint64_t dice = 1, version;

	dice = dice * 6364136223846793005u + 1442695040888963407u;
	if (dice >> 56 < 20)
		packet->copies = dice >> 55 & 3;
	if (dice >> 56 > 230)
		packet->arrival += (dice >> 40 & 15) * PLV_US;
	version += !(dice >> 32 & 63);
	memcpy(b->memory, &version, sizeof(version));
}

TEST(reads_of_a_rising_counter_never_fall_under_loss_repetition_and_delay)
{
	uint64_t *values, last = 0;

	make_pair_that_has_lost_a_reply();
	values = (uint64_t *)a->memory;
	memset(b->memory, 0, sizeof(*values));
	net.tamper = lose_a_tenth_and_change_memory;
	for (int round = 0; round < 300; round++) {
		for (uint32_t i = 0; i < 32; i++)
			net_post(a, b, PLV_WR_READ, 8 * i, 0, 8);
		for (uint32_t i = 0; i < 32; i++) {
			expect(a->cq, PLV_WC_SUCCESS);
			assert_true(values[i] >= last);
			last = values[i];
		}
	}
	assert_true(last > 100);
	expect_pools_whole();
}

TEST(reads_that_lose_nothing_for_long_leave_their_pass)
{
	make_pair_that_has_lost_a_reply();
	assert_int_not_equal(qp_of(a)->req.pass, 0);
	for (int i = 0; i < 100; i++)
		read_and_check(NET_MEMORY);
	assert_int_equal(qp_of(a)->req.pass, 0);
}

TEST(reset_during_a_repair_frees_what_was_kept)
{
	make_pair_that_has_lost_a_reply();
	plan.times[2] = UINT8_MAX;
	net_post(a, b, PLV_WR_READ, 0, 0, BLOCK);
	expect_nothing(a->cq);
	assert_false(TAILQ_EMPTY(&qp_of(a)->req.early_replies));
	assert_int_equal(
		plv_qp_modify(a->qp, PLV_SIZED(plv_qp_attr, .state = PLV_QPS_RESET), PLV_QP_STATE),
		0);
	expect_pools_whole();
}

TEST(sack_of_more_than_was_sent_is_dropped)
{
	uint8_t sack[ROCE_BTH + 4] = { ROCE_SACK, 0, 0xff, 0xff, [13] = 1, [15] = 4 };

	make_acquainted_pair();
	b->stopped = true;
	roce_put32(sack + 4, plv_qp_num(a->qp));
	roce_put32(sack + 8, qp_of(a)->req.next);
	net_post(a, b, PLV_WR_WRITE, 0, 0, 4 * MTU);
	net_inject(b, a, sack, sizeof(sack));
	net_run(ROUND_TRIP);
	assert_int_equal(node_counter(a, "malformed_packets"), 1);
	assert_int_equal(node_counter(a, "sacks_received"), 0);
}

/* A responder that does not know the magic number is what other implementations are. */
static void
hide_offers_and_check_the_wire(struct flight *packet)
{
	assert_true(packet->data[0] <= ROCE_SEND_ONLY_INV);
	assert_int_equal(packet->data[8] & 0x7f, 0);
	if (packet->data[0] == ROCE_WRITE_ONLY && !roce_get32(packet->data + ROCE_BTH + 12)) {
		packet->data[ROCE_BTH + 8] ^= 1;
		flight_reseal(packet);
	}
	follow_plan(packet);
}

TEST(peer_that_has_not_announced_gets_standard_packets_also_with_loss)
{
	make_pair();
	for (int i = 0; i < 8; i++) {
		start_plan(i % 2 ? b : a);
		net.tamper = hide_offers_and_check_the_wire;
		plan.times[5] = plan.times[20] = 1;
		i % 2 ? read_and_check(BLOCK) : write_and_check(BLOCK);
	}
	assert_int_not_equal(qp_of(a)->peer.offers, 0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		NET_TEST(scattered_losses_are_repaired_together_and_sent_once),
		NET_TEST(lost_repair_is_noticed_without_the_timer),
		NET_TEST(lost_last_repair_is_sent_by_the_timer),
		NET_TEST(nothing_is_placed_ahead_of_an_earlier_request),
		NET_TEST(middle_of_the_arriving_write_is_placed_early_but_not_its_end),
		NET_TEST(no_offer_precedes_the_first_ack_when_the_psns_are_about_to_wrap),
		NET_TEST(what_the_responder_drops_after_its_sack_is_sent_again),
		NET_TEST(only_the_lost_replies_of_a_read_are_sent_again),
		NET_TEST(lost_read_request_is_sent_again_alone),
		NET_TEST(no_more_timeouts_than_losses_whichever_first_packets_are_lost),
		NET_TEST(repairs_after_going_back_count_as_delivered),
		NET_TEST(later_read_into_the_same_buffer_wins),
		NET_TEST(flag_that_is_read_again_is_not_newer_than_the_data_after_it),
		NET_TEST(reads_of_a_rising_counter_never_fall_under_loss_repetition_and_delay),
		NET_TEST(reads_that_lose_nothing_for_long_leave_their_pass),
		NET_TEST(reset_during_a_repair_frees_what_was_kept),
		NET_TEST(sack_of_more_than_was_sent_is_dropped),
		NET_TEST(peer_that_has_not_announced_gets_standard_packets_also_with_loss),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
