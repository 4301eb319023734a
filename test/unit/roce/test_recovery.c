/* SPDX-License-Identifier: BSD-3-Clause */
/* Standard RC when packets are lost, repeated, late or marked, or the peer is slow or gone. */
#include <sys/mman.h>

#include "pair.h"

#define ROUND_TRIP (2 * NET_LATENCY)

/* Lose a node's packets with these PSNs, each as often as it is listed. */
static struct loss {
	struct node *from;
	uint32_t psn;
} losses[64];

static void
apply_losses(struct flight *packet)
{
	for (struct loss *loss = losses; loss < losses + RTE_DIM(losses); loss++) {
		if (loss->from == packet->from && loss->psn == flight_psn(packet)) {
			loss->from = NULL;
			packet->copies = 0;
			return;
		}
	}
}

static void
lose(struct node *from, uint32_t psn)
{
	struct loss *loss = losses;

	if (net.tamper != apply_losses)
		memset(losses, 0, sizeof(losses));
	while (loss->from)
		loss++;
	*loss = (struct loss){ from, psn };
	net.tamper = apply_losses;
}

/* PSN 0 measures the round trip. */
static void
make_warm_pair(void)
{
	make_pair();
	write_and_check(8);
}

TEST(lossless_transfer_sends_each_packet_once)
{
	make_pair();
	write_and_check(NET_MEMORY);
	assert_int_equal(node_counter(a, "tx_packets"), NET_MEMORY / MTU);
	assert_in_range(node_counter(b, "tx_packets"), 1, NET_MEMORY / MTU / 16);
}

TEST(only_the_lost_packets_are_resent)
{
	make_warm_pair();
	lose(a, 3);
	lose(a, 10);
	lose(a, 11);
	assert_in_range(write_and_check(40 * MTU), 0, 5 * ROUND_TRIP);
	assert_in_range(node_counter(a, "retransmits"), 3, 4);
	assert_int_equal(node_counter(a, "loss_probes"), 0);
}

TEST(long_gap_is_repaired_in_few_round_trips)
{
	make_warm_pair();
	for (uint32_t psn = 5; psn < 45; psn++)
		lose(a, psn);
	assert_in_range(write_and_check(60 * MTU), 0, 10 * ROUND_TRIP);
}

TEST(peer_that_drops_early_packets_gets_go_back_n)
{
	make_warm_pair();
	node_keep_nothing(b);
	lose(a, 3);
	assert_in_range(write_and_check(40 * MTU), 0, 5 * ROUND_TRIP);
	/* The second time there is no trial. */
	lose(a, 75);
	assert_in_range(write_and_check(40 * MTU), 0, 3 * ROUND_TRIP);
	assert_int_equal(node_counter(a, "go_back_n"), 2);
}

TEST(lost_tail_ack_nak_or_repair_costs_round_trips_not_the_timeout)
{
	make_warm_pair();
	lose(a, 4);
	assert_in_range(write_and_check(4 * MTU), 0, 10 * ROUND_TRIP);
	lose(b, 8);
	assert_in_range(write_and_check(4 * MTU), 0, 20 * ROUND_TRIP);
	write_and_check(8);
	lose(a, 12);
	lose(b, 12);
	assert_in_range(write_and_check(4 * MTU), 0, 10 * ROUND_TRIP);
	lose(a, 15);
	lose(a, 15);
	assert_in_range(write_and_check(4 * MTU), 0, 10 * ROUND_TRIP);
	assert_int_equal(node_counter(a, "loss_probes"), 4);
}

TEST(timer_follows_a_long_round_trip)
{
	make_pair();
	net.latency = 3 * PLV_MS;
	for (int i = 0; i < 3; i++)
		write_and_check(8);

	uint64_t probes = node_counter(a, "loss_probes");

	for (int i = 0; i < 5; i++)
		write_and_check(8);
	assert_int_equal(node_counter(a, "loss_probes"), probes);
}

TEST(peer_that_is_ready_late_is_not_taken_for_a_distant_one)
{
	make_nodes("", "", PLV_QPT_RC);
	net_connect_as(a, b, usual);
	net_post(a, b, PLV_WR_WRITE, 0, 0, 40 * MTU);
	net_run(150 * PLV_MS);
	net_connect_as(b, a, usual);
	expect(a->cq, PLV_WC_SUCCESS);
	lose(a, 40);
	assert_in_range(write_and_check(8), 0, 2 * PLV_MS);
}

static void
repeat_all(struct flight *packet)
{
	packet->copies = 3;
}

TEST(repeated_atomic_and_send_run_once)
{
	uint64_t word;

	make_pair();
	lose(b, 0);
	lose(b, 0);
	for (uint64_t i = 0; i < 20; i++) {
		net_post(a, b, PLV_WR_FETCH_ADD, 0, 0, 8);
		expect(a->cq, PLV_WC_SUCCESS);
		assert_memory_equal(a->memory, &i, 8);
		net.tamper = repeat_all;
	}
	memcpy(&word, b->memory, 8);
	assert_int_equal(word, 20);
	net_post_receive(b, 64, 8);
	net_post_receive(b, 72, 8);
	net_post(a, b, PLV_WR_SEND, 0, 0, 8);
	expect(b->recv_cq, PLV_WC_SUCCESS);
	expect_nothing(b->recv_cq);
	assert_true(node_counter(b, "duplicate_requests") >= 40);
}

static void
reverse(struct flight *packet)
{
	if (packet->from == a && flight_psn(packet) < 16)
		packet->arrival += (16 - flight_psn(packet)) * PLV_US;
}

TEST(requests_that_arrive_backwards_run_in_order)
{
	make_pair();
	net.tamper = reverse;
	for (uint32_t i = 0; i < 16; i++) {
		net_post_receive(b, 8 * i, 8);
		net_post(a, b, PLV_WR_SEND, 8 * i, 0, 8);
	}
	for (uint32_t i = 0; i < 16; i++)
		expect(b->recv_cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, b->memory, 8 * (size_t)16);
	assert_int_equal(node_counter(b, "out_of_order_requests"), 15);
}

TEST(psns_wrap_inside_a_lossy_write_and_read)
{
	struct plv_qp_attr attr = usual;

	make_nodes("", "", PLV_QPT_RC);
	attr.sq_psn = attr.rq_psn = PLV_PSN_MASK - 4;
	connect_as(attr);
	lose(a, PLV_PSN_MASK);
	lose(a, 0);
	write_and_check(10 * MTU);
	lose(a, PLV_PSN_MASK - 1);
	net_post(b, a, PLV_WR_READ, 10 * MTU, 10 * MTU, 10 * MTU);
	expect(b->cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, b->memory, 20 * (size_t)MTU);
	assert_int_equal(a->sent[ROCE_READ_FIRST], 2);
}

TEST(repeated_read_does_not_see_a_later_write)
{
	static const uint8_t zeros[4 * MTU];

	make_pair();
	lose(b, 1);
	net_post(a, b, PLV_WR_READ, 0, 0, sizeof(zeros));
	net_post(a, b, PLV_WR_WRITE, sizeof(zeros), MTU, MTU);
	expect(a->cq, PLV_WC_SUCCESS);
	expect(a->cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, zeros, sizeof(zeros));
}

TEST(write_elsewhere_does_not_wait_for_a_read)
{
	make_pair();
	net_post(a, b, PLV_WR_READ, 0, 0, MTU);
	net_post(a, b, PLV_WR_WRITE, MTU, MTU, 8);
	assert_int_equal(a->sent[ROCE_WRITE_ONLY], 1);
}

static void
resume_as_soft_roce(struct flight *packet)
{
	apply_losses(packet);
	if (packet->data[0] != ROCE_READ_FIRST || flight_psn(packet) == 0)
		return;
	packet->data[0] = ROCE_READ_MIDDLE;
	packet->length -= ROCE_AETH;
	memmove(packet->data + ROCE_BTH, packet->data + ROCE_BTH + ROCE_AETH, MTU);
	flight_reseal(packet);
}

TEST(read_reply_may_resume_with_a_middle_packet)
{
	make_pair();
	lose(a, 2);
	net.tamper = resume_as_soft_roce;
	net_post(b, a, PLV_WR_READ, 0, 0, 6 * MTU);
	expect(b->cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, b->memory, 6 * (size_t)MTU);
}

static void
lose_replies_and_check_reads(struct flight *packet)
{
	if (packet->from == b)
		packet->copies = a->sent[ROCE_READ_REQUEST] > 4;
	else
		assert_int_equal(flight_psn(packet) % 8, 1);
}

/* Soft-RoCE would then refuse to repeat the bytes before. */
TEST(probe_never_asks_for_a_read_from_beyond_what_has_arrived)
{
	make_warm_pair();
	net.tamper = lose_replies_and_check_reads;

	uint64_t start = net.now;

	for (int i = 0; i < 4; i++)
		net_post(a, b, PLV_WR_READ, 0, 0, 8 * MTU);
	for (int i = 0; i < 4; i++)
		expect(a->cq, PLV_WC_SUCCESS);
	assert_int_equal(node_counter(a, "loss_probes"), 1);
	assert_in_range(net.now - start, 0, 10 * ROUND_TRIP);
}

static struct flight saved;

static void
save_request(struct flight *packet)
{
	if (packet->from == a)
		saved = *packet;
}

TEST(stray_copy_of_a_read_does_not_fail_the_qp_after_deregistration)
{
	make_pair();
	net.tamper = save_request;
	net_post(a, b, PLV_WR_READ, 0, 0, 8);
	expect(a->cq, PLV_WC_SUCCESS);
	assert_int_equal(plv_mr_dereg(b->mr), 0);
	b->mr = NULL;
	net_inject(a, b, saved.data, saved.length - ROCE_ICRC);
	net_run(100 * PLV_US);
	assert_int_equal(node_counter(b, "duplicate_requests"), 1);
	assert_int_equal(b->sent[ROCE_READ_ONLY], 1);
	assert_int_equal(node_counter(a, "qp_errors") + node_counter(b, "qp_errors"), 0);
}

TEST(cause_of_a_failure_survives_the_loss_of_its_nak)
{
	make_pair();
	lose(b, 0);
	net_post(a, b, PLV_WR_WRITE, 0, NET_MEMORY, 8);
	expect(a->cq, PLV_WC_REM_ACCESS_ERR);
}

static void
mark(struct flight *packet)
{
	assert_int_equal(packet->ip[1] & ROCE_ECN_MASK, ROCE_ECN_CAPABLE);
	if (packet->from == a)
		packet->ip[1] |= ROCE_ECN_CONGESTED;
}

TEST(ecn_marks_bring_cnps_that_slow_the_sender_until_they_stop)
{
	make_pair();

	uint64_t unmarked = write_and_check(NET_MEMORY), start = net.now;

	net.tamper = mark;
	for (int i = 0; i < 8; i++)
		write_and_check(NET_MEMORY);

	uint64_t marked = write_and_check(NET_MEMORY);

	assert_true(marked > 10 * unmarked);
	assert_in_range(node_counter(b, "cnps_sent"), 1, 1 + (net.now - start) / (50 * PLV_US));
	net.tamper = NULL;
	for (int i = 0; i < 16; i++)
		write_and_check(NET_MEMORY);
	assert_true(write_and_check(NET_MEMORY) <= unmarked);
	assert_int_equal(node_counter(a, "cnps_received"), node_counter(b, "cnps_sent"));
	assert_int_equal(node_counter(a, "retransmits"), 0);
}

TEST(sender_stalls_about_as_long_as_receives_are_lacking)
{
	make_nodes("", "", PLV_QPT_RC);
	net_connect(a, b);
	for (uint32_t i = 0; i < 8; i++)
		net_post(a, b, PLV_WR_SEND, 8 * i, 0, 8);
	/* Longer than the timeout: a peer that answers is not dead. */
	net_run(600 * PLV_MS);

	uint64_t start = net.now;

	for (uint32_t i = 0; i < 8; i++)
		net_post_receive(b, 8 * i, 8);
	for (uint32_t i = 0; i < 8; i++)
		expect(a->cq, PLV_WC_SUCCESS);
	assert_in_range(net.now - start, 0, 100 * PLV_US);
	assert_memory_equal(a->memory, b->memory, 64);
}

TEST(sequence_nak_after_an_rnr_nak_does_not_cut_the_wait_short)
{
	uint8_t nak[ROCE_BTH + ROCE_AETH] = { ROCE_ACK, 0, 0xff,
					      0xff, [12] = ROCE_SYNDROME_SEQUENCE };
	struct plv_qp_attr attr = usual;

	make_nodes("", "", PLV_QPT_RC);
	attr.min_rnr_timer = 16; /* 2.56 ms */
	connect_as(attr);
	net_post(a, b, PLV_WR_SEND, 0, 0, 8);
	net_run(2 * ROUND_TRIP);
	roce_put32(nak + 4, plv_qp_num(a->qp));
	net_inject(b, a, nak, sizeof(nak));
	net_run(2500 * PLV_US);
	assert_int_equal(node_counter(a, "sequence_naks_received"), 1);
	assert_int_equal(node_counter(a, "tx_packets"), 1);
	net_run(100 * PLV_US);
	assert_int_equal(node_counter(a, "tx_packets"), 2);
}

static void
expect_timeout_within_a_second(void)
{
	uint64_t start = net.now;

	net_post(a, b, PLV_WR_WRITE, 0, 0, 8);
	expect(a->cq, PLV_WC_RETRY_EXC_ERR);
	assert_in_range(net.now - start, 8 * soft_ack_timeout_ns(14), PLV_SECOND);
}

TEST(silent_peer_is_given_17_seconds_by_default)
{
	make_nodes("", "", PLV_QPT_RC);
	net_connect(a, b);
	write_and_check(8);
	b->stopped = true;
	net_post(a, b, PLV_WR_WRITE, 0, 0, 8);
	net_run(17 * PLV_SECOND);
	expect_nothing(a->cq);
	expect(a->cq, PLV_WC_RETRY_EXC_ERR);
	assert_in_range(node_counter(a, "retransmits"), 7, 600);
}

TEST(copy_of_a_read_whose_memory_has_been_unmapped_spares_the_qp)
{
	uint8_t copy[ROCE_BTH + ROCE_RETH] = { ROCE_READ_REQUEST, 0, 0xff, 0xff };
	void *page = mmap(NULL, PLV_PAGE_SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct plv_mr *mr;

	make_pair();
	assert_int_equal(plv_mr_reg(b->pd, page, PLV_PAGE_SIZE, PLV_ACCESS_REMOTE_READ, &mr), 0);
	net_post_wr(a, b,
		    (struct plv_send_wr){ .opcode = PLV_WR_READ,
					  .flags = PLV_SEND_SIGNALED,
					  .remote_addr = (uintptr_t)page - (uintptr_t)b->memory,
					  .rkey = plv_mr_rkey(mr) ^ plv_mr_rkey(b->mr) },
		    0, 8);
	expect(a->cq, PLV_WC_SUCCESS);
	munmap(page, PLV_PAGE_SIZE);
	roce_put32(copy + 4, plv_qp_num(b->qp));
	roce_put64(copy + ROCE_BTH, (uintptr_t)page);
	roce_put32(copy + ROCE_BTH + 8, plv_mr_rkey(mr));
	roce_put32(copy + ROCE_BTH + 12, 8);
	net_inject(a, b, copy, sizeof(copy));
	net_run(ROUND_TRIP);
	assert_int_equal(node_counter(b, "access_violations"), 1);
	write_and_check(8);
	assert_int_equal(plv_mr_dereg(mr), 0);
}

TEST(link_that_never_has_room_times_out)
{
	make_pair();
	a->refusal = ROCE_TX_FULL;
	expect_timeout_within_a_second();
}

TEST(peer_that_pauses_for_less_than_the_budget_survives)
{
	make_warm_pair();
	b->stopped = true;
	net_post(a, b, PLV_WR_WRITE, 0, 0, 32 * MTU);
	net_run(500 * PLV_MS);
	b->stopped = false;
	expect(a->cq, PLV_WC_SUCCESS);
	assert_int_equal(node_counter(a, "go_back_n"), 0);
}

TEST(own_pause_is_not_held_against_the_peer)
{
	make_warm_pair();
	lose(a, 1);
	net_post(a, b, PLV_WR_WRITE, 0, 0, 8);
	net.now += 5 * PLV_SECOND;
	expect(a->cq, PLV_WC_SUCCESS);
}

TEST(work_goes_on_when_a_refusing_link_recovers)
{
	make_pair();
	for (enum roce_tx refusal = ROCE_TX_FULL; refusal <= ROCE_TX_UNREACHABLE; refusal++) {
		memset(b->memory, 0, 8 * (size_t)MTU);
		a->refusal = refusal;
		net_post(a, b, PLV_WR_WRITE, 0, 0, 4 * MTU);
		net_post(b, a, PLV_WR_READ, 4 * MTU, 4 * MTU, 4 * MTU);
		net_run(PLV_MS);
		a->refusal = ROCE_TX_OK;
		expect(a->cq, PLV_WC_SUCCESS);
		expect(b->cq, PLV_WC_SUCCESS);
		assert_memory_equal(a->memory, b->memory, 8 * (size_t)MTU);
	}
}

/* Each of `count` new connections to `peer` writes 64 packets, as if it `has_a_window` of them. */
static void
start_crowd(struct node *peer, unsigned int count, bool has_a_window)
{
	for (unsigned int i = 0; i < count; i++) {
		node_add_qp(a, PLV_QPT_RC);
		node_add_qp(peer, PLV_QPT_RC);
		net_connect_as(a, peer, usual);
		net_connect_as(peer, a, usual);
		((struct roce_qp *)a->qp)->req.cc.has_sent_bulk = has_a_window;
		net_post(a, peer, PLV_WR_WRITE, 0, 0, 64 * MTU);
	}
}

TEST(qps_that_start_together_begin_with_ever_smaller_windows)
{
	make_pair();
	start_crowd(b, 4, false);
	assert_int_equal(node_counter(a, "tx_packets"), 64 + 32 + 21 + 16);
	for (int i = 0; i < 4; i++)
		expect(a->cq, PLV_WC_SUCCESS);
}

TEST(many_qps_together_stay_within_two_windows_and_all_finish)
{
	make_pair();

	struct plv_qp *light = a->qp;

	start_crowd(b, 60, true);
	/* Eight fill the two windows, and each of the others sends one packet. */
	assert_int_equal(node_counter(a, "tx_packets"), 2 * a->link.buffer_packets + 52);
	a->qp = light;
	net_post(a, b, PLV_WR_WRITE, 0, 0, 8);
	assert_int_equal(a->sent[ROCE_WRITE_ONLY], 1);
	for (int i = 0; i < 61; i++) {
		expect(a->cq, PLV_WC_SUCCESS);
		assert_in_range(((struct roce_poller *)a->poller)->load, 0,
				2 * a->link.buffer_packets + 64);
	}
	assert_int_equal(node_counter(a, "retransmits"), 0);
	assert_int_equal(((struct roce_poller *)a->poller)->load, 0);
}

/* The peer takes a burst every 0.5 ms, so most answers are later than a lone QP would wait. */
TEST(thousands_of_qps_do_not_bury_a_slow_peer_in_probes)
{
	static struct plv_qp *crowd[3000][2];
	struct plv_wc wc;

	make_pair();
	for (size_t i = 0; i < RTE_DIM(crowd); i++) {
		crowd[i][0] = node_add_qp(a, PLV_QPT_RC);
		crowd[i][1] = node_add_qp(b, PLV_QPT_RC);
		a->qps[1] = b->qps[1] = NULL;
		connect_as(usual);
		net_post(a, b, PLV_WR_WRITE, 0, 0, 8);
	}
	for (size_t done = 0; done < RTE_DIM(crowd);) {
		b->stopped = net.now / PLV_US % 500;
		net_step();
		for (; plv_cq_poll(a->cq, &wc, 1) == 1; done++)
			assert_int_equal(wc.status, PLV_WC_SUCCESS);
	}
	assert_in_range(node_counter(a, "retransmits"), 0, RTE_DIM(crowd) / 20);
	assert_int_equal(((struct roce_poller *)a->poller)->busy_qps, 0);
	for (size_t i = 0; i < RTE_DIM(crowd); i++)
		assert_int_equal(plv_qp_destroy(crowd[i][0]) ?: plv_qp_destroy(crowd[i][1]), 0);
}

TEST(qps_of_a_dead_peer_hold_up_the_others_only_briefly)
{
	make_pair();

	struct node *dead = node_new("192.0.2.3", 9000, "");
	struct plv_qp *healthy = a->qp;
	uint64_t start = net.now;

	dead->stopped = true;
	start_crowd(dead, 24, true);
	a->qp = healthy;
	/* A poller that has yet to measure a round trip waits up to 24 ms for a first answer. */
	assert_in_range(write_and_check(NET_MEMORY), 0, 30 * PLV_MS);
	for (int i = 0; i < 24; i++)
		expect(a->cq, PLV_WC_RETRY_EXC_ERR);
	assert_in_range(net.now - start, 0, PLV_SECOND);
	assert_int_equal(((struct roce_poller *)a->poller)->load, 0);
}

static void
play_ping_pong(int rounds)
{
	for (int turn = 0; turn < 2 * rounds; turn++) {
		struct node *from = turn % 2 ? b : a, *to = turn % 2 ? a : b;

		net_post_receive(to, 0, 8);
		net_post_wr(from, to, (struct plv_send_wr){ .opcode = PLV_WR_SEND }, 0, 8);
		expect(to->recv_cq, PLV_WC_SUCCESS);
	}
}

TEST(quick_unsignalled_exchange_needs_few_acks_and_still_recovers)
{
	make_pair();
	play_ping_pong(200);
	assert_in_range(b->sent[ROCE_ACK], 1, 20);
	assert_int_equal(node_counter(a, "retransmits"), 0);
	lose(a, 201);

	uint64_t start = net.now;

	play_ping_pong(3);
	assert_in_range(net.now - start, 0, 15 * ROUND_TRIP);
	net_run(PLV_MS);
	assert_int_equal(((struct soft_qp *)a->qp)->sq.done, 203);
}

/* How many polls, a second apart, it takes for the timer to expire once more. */
static unsigned int
slow_polls_to_a_probe(void)
{
	const uint64_t before = node_counter(a, "loss_probes");
	unsigned int polls = 0;

	for (; polls < 100 && node_counter(a, "loss_probes") == before; polls++) {
		net.now += PLV_SECOND;
		plv_poller_progress(a->poller);
	}
	return polls;
}

TEST(caller_that_stops_spinning_soon_has_its_timers_run_at_every_poll)
{
	make_pair();
	net_post(a, b, PLV_WR_WRITE, 0, 0, 8);
	assert_int_equal(slow_polls_to_a_probe(), 1);
	for (int i = 0; i < 100; i++) {
		net.now += 50;
		plv_poller_progress(a->poller);
	}
	assert_in_range(slow_polls_to_a_probe(), 1, 8);
	assert_int_equal(slow_polls_to_a_probe(), 1);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		STANDARD_TEST(lossless_transfer_sends_each_packet_once),
		STANDARD_TEST(only_the_lost_packets_are_resent),
		STANDARD_TEST(long_gap_is_repaired_in_few_round_trips),
		STANDARD_TEST(peer_that_drops_early_packets_gets_go_back_n),
		STANDARD_TEST(lost_tail_ack_nak_or_repair_costs_round_trips_not_the_timeout),
		STANDARD_TEST(timer_follows_a_long_round_trip),
		STANDARD_TEST(peer_that_is_ready_late_is_not_taken_for_a_distant_one),
		STANDARD_TEST(repeated_atomic_and_send_run_once),
		STANDARD_TEST(requests_that_arrive_backwards_run_in_order),
		STANDARD_TEST(psns_wrap_inside_a_lossy_write_and_read),
		STANDARD_TEST(repeated_read_does_not_see_a_later_write),
		STANDARD_TEST(write_elsewhere_does_not_wait_for_a_read),
		STANDARD_TEST(read_reply_may_resume_with_a_middle_packet),
		STANDARD_TEST(probe_never_asks_for_a_read_from_beyond_what_has_arrived),
		STANDARD_TEST(stray_copy_of_a_read_does_not_fail_the_qp_after_deregistration),
		STANDARD_TEST(cause_of_a_failure_survives_the_loss_of_its_nak),
		STANDARD_TEST(ecn_marks_bring_cnps_that_slow_the_sender_until_they_stop),
		STANDARD_TEST(sender_stalls_about_as_long_as_receives_are_lacking),
		STANDARD_TEST(sequence_nak_after_an_rnr_nak_does_not_cut_the_wait_short),
		STANDARD_TEST(silent_peer_is_given_17_seconds_by_default),
		STANDARD_TEST(copy_of_a_read_whose_memory_has_been_unmapped_spares_the_qp),
		STANDARD_TEST(link_that_never_has_room_times_out),
		STANDARD_TEST(peer_that_pauses_for_less_than_the_budget_survives),
		STANDARD_TEST(own_pause_is_not_held_against_the_peer),
		STANDARD_TEST(work_goes_on_when_a_refusing_link_recovers),
		STANDARD_TEST(qps_that_start_together_begin_with_ever_smaller_windows),
		STANDARD_TEST(many_qps_together_stay_within_two_windows_and_all_finish),
		STANDARD_TEST(thousands_of_qps_do_not_bury_a_slow_peer_in_probes),
		STANDARD_TEST(qps_of_a_dead_peer_hold_up_the_others_only_briefly),
		STANDARD_TEST(caller_that_stops_spinning_soon_has_its_timers_run_at_every_poll),
		STANDARD_TEST(quick_unsignalled_exchange_needs_few_acks_and_still_recovers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
