/* SPDX-License-Identifier: BSD-3-Clause */
/* UC and UD on a link that needs credits. */
#include "pair.h"

#define COUNT 400u
/* Of packets of one MTU: the first window, and what probes add until a wait ends. */
#define WINDOW 70u
#define PROBES 11u
#define STRANGER_WAIT (50 * PLV_MS)
#define WAIT (250 * PLV_MS)

static unsigned int marks, credits_to_lose;
static struct flight last_credit;

static void
watch(struct flight *packet)
{
	marks += !!(roce_get32(packet->data + 8) & ROCE_BTH_CREDIT_REQ);
	if (packet->data[0] == ROCE_CREDIT && credits_to_lose) {
		credits_to_lose--;
		last_credit = *packet;
		packet->copies = 0;
	}
}

static void
start(enum plv_qp_type type)
{
	net.needs_credits = true;
	net.tamper = watch;
	marks = credits_to_lose = 0;
	make_nodes("", "", type);
	if (type == PLV_QPT_UC) {
		net_connect(a, b);
	} else {
		net_start_datagrams(a, b, 0);
		net_start_datagrams(b, a, 0);
	}
}

static void
post_receives(unsigned int count)
{
	while (count--)
		net_post_receive(b, 0, PLV_GRH_SIZE + MTU);
}

static void
post_sends(unsigned int count)
{
	while (count--)
		net_post(a, b, PLV_WR_SEND, 0, 0, MTU);
}

/* Returns how many there were. */
static unsigned int
drain(struct plv_cq *cq)
{
	unsigned int count = 0;

	for (struct plv_wc wc; plv_cq_poll(cq, &wc, 1) == 1; count++)
		assert_int_equal(wc.status, PLV_WC_SUCCESS);
	return count;
}

static uint64_t
sent(void)
{
	return node_counter(a, "tx_packets");
}

static void
check_pause_of_the_receiver(enum plv_qp_type type)
{
	start(type);
	post_receives(COUNT);
	b->stopped = true;
	post_sends(COUNT);
	net_run(STRANGER_WAIT - PLV_MS);
	assert_in_range(sent(), WINDOW, WINDOW + PROBES);
	b->stopped = false;
	for (unsigned int i = 0; i < COUNT; i++)
		expect(b->recv_cq, PLV_WC_SUCCESS);
	assert_int_equal(node_counter(a, "credit_timeouts"), 0);
}

TEST(uc_waits_for_a_receiver_that_pauses)
{
	check_pause_of_the_receiver(PLV_QPT_UC);
}

TEST(ud_waits_for_a_receiver_that_pauses)
{
	check_pause_of_the_receiver(PLV_QPT_UD);
}

TEST(peer_that_never_answers_costs_one_bounded_wait)
{
	start(PLV_QPT_UD);
	credits_to_lose = UINT32_MAX;
	post_sends(COUNT);
	net_run(STRANGER_WAIT + PLV_MS);
	assert_int_equal(drain(a->cq), COUNT);
	marks = 0;
	post_sends(COUNT);
	assert_int_equal(sent(), 2 * COUNT);
	assert_in_range(marks, 1, COUNT / 100);
	assert_int_equal(a->sent[ROCE_UD | ROCE_SEND_ONLY], 2 * COUNT);
	assert_int_equal(node_counter(a, "credit_timeouts"), 1);
}

TEST(peer_that_stops_costs_one_bounded_wait_and_is_awaited_again_when_it_returns)
{
	start(PLV_QPT_UC);
	for (unsigned int round = 1; round <= 2; round++) {
		post_sends(COUNT);
		net_run(PLV_MS);
		assert_int_equal(drain(a->cq), COUNT);
		b->stopped = true;
		post_sends(COUNT);
		net_run(WAIT - 2 * PLV_MS);
		assert_true(sent() <= (2 * round - 1) * COUNT + WINDOW + PROBES);
		net_run(3 * PLV_MS);
		assert_int_equal(drain(a->cq), COUNT);
		assert_int_equal(node_counter(a, "credit_timeouts"), round);
		b->stopped = false;
		net_run(PLV_MS);
	}
}

TEST(sender_that_does_not_ask_gets_no_credit)
{
	make_nodes("", "", PLV_QPT_UC);
	net_connect(a, b);
	post_sends(COUNT);
	net_run(PLV_MS);
	assert_int_equal(node_counter(b, "rx_packets"), COUNT);
	assert_int_equal(b->sent[ROCE_CREDIT], 0);
}

TEST(lost_credits_are_asked_for_again)
{
	start(PLV_QPT_UC);
	credits_to_lose = 5;
	post_sends(COUNT);
	net_run(3 * PLV_MS);
	assert_int_equal(credits_to_lose, 0);
	assert_int_equal(sent(), COUNT);
}

TEST(credit_must_name_a_mark_and_come_from_its_host)
{
	const struct node *stranger = node_new("192.0.2.3", 9000, "");

	start(PLV_QPT_UC);
	credits_to_lose = UINT32_MAX;
	post_sends(COUNT);
	net_run(50 * PLV_US);

	const uint32_t length = last_credit.length - ROCE_ICRC;

	net_inject(stranger, a, last_credit.data, length);
	net_inject(b, a, last_credit.data, length - 4);
	last_credit.data[11] ^= 1;
	net_inject(b, a, last_credit.data, length);
	net_run(50 * PLV_US);
	assert_int_equal(sent(), WINDOW);
	last_credit.data[11] ^= 1;
	net_inject(b, a, last_credit.data, length);
	net_run(50 * PLV_US);
	assert_true(sent() > WINDOW);
}

TEST(datagram_for_another_host_ends_the_wait)
{
	start(PLV_QPT_UD);

	struct node *other = node_new("192.0.2.3", 9000, "");

	node_add_qp(other, PLV_QPT_UD);
	net_start_datagrams(other, a, 0);
	net_post_receive(other, 0, PLV_GRH_SIZE + MTU);
	b->stopped = true;
	post_sends(COUNT);
	assert_int_equal(sent(), WINDOW);

	struct plv_ah *to_b = a->ah;
	const uint64_t began = net.now;

	assert_int_equal(plv_ah_create(a->pd, &(struct plv_av){ .dgid = other->link.gid }, &a->ah),
			 0);
	net_post(a, other, PLV_WR_SEND, 0, 0, MTU);
	expect(other->recv_cq, PLV_WC_SUCCESS);
	assert_true(net.now - began < 4 * NET_LATENCY);
	assert_int_equal(plv_ah_destroy(to_b), 0);
}

TEST(qps_to_one_host_share_its_window_in_turn)
{
	unsigned int done[3] = { 0 };
	struct plv_wc wc;

	start(PLV_QPT_UC);
	for (size_t i = 0; i < RTE_DIM(done); i++) {
		if (i) {
			node_add_qp(a, PLV_QPT_UC);
			node_add_qp(b, PLV_QPT_UC);
			net_connect(a, b);
		}
		post_sends(COUNT);
	}
	assert_int_equal(sent(), WINDOW);
	for (unsigned int n = 0; n < COUNT; n++) {
		wc = net_await(a->cq);
		for (size_t i = 0; i < RTE_DIM(done); i++)
			done[i] += wc.qp_num == plv_qp_num(a->qps[i]);
	}
	for (size_t i = 0; i < RTE_DIM(done); i++)
		assert_true(done[i] >= COUNT / 8);
}

TEST(receiver_that_is_slow_to_poll_does_not_run_out_of_receives)
{
	start(PLV_QPT_UC);
	post_receives(COUNT / 2);
	post_sends(COUNT);
	net_run(20 * PLV_MS);
	for (unsigned int i = 0; i < COUNT; i++) {
		expect(b->recv_cq, PLV_WC_SUCCESS);
		post_receives(1);
	}
	assert_int_equal(node_counter(b, "rx_drops"), 0);
}

TEST(sender_that_only_posts_finds_its_credits)
{
	start(PLV_QPT_UD);
	a->stopped = true;
	for (unsigned int i = 1; i <= COUNT; i++) {
		post_sends(1);
		assert_int_equal(sent(), i);
		net_run(NET_LATENCY);
	}
}

TEST(senders_together_keep_within_the_buffer_of_a_receiver_that_pauses)
{
	enum {
		SENDERS = 8
	};
	unsigned int waiting = 0;
	const struct flight *packet;

	start(PLV_QPT_UC);
	for (unsigned int i = 1; i < SENDERS; i++) {
		char address[] = "192.0.2.10";

		address[9] += i;
		node_add_qp(node_new(address, 9000, ""), PLV_QPT_UC);
		node_add_qp(b, PLV_QPT_UC);
		net_connect(net.nodes[i + 1], b);
	}
	for (struct node **node = net.nodes; *node; node++)
		for (unsigned int i = 0; *node != b && i < COUNT; i++)
			net_post(*node, b, PLV_WR_WRITE, 0, 0, 16 * MTU);
	net_run(200 * PLV_US);
	b->stopped = true;
	net_run(200 * PLV_US);
	TAILQ_FOREACH(packet, &b->coming, link)
		waiting += MTU + 2 * packet->length;
	assert_in_range(waiting, 1, b->link.buffer_packets * MTU);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		NET_TEST(uc_waits_for_a_receiver_that_pauses),
		NET_TEST(ud_waits_for_a_receiver_that_pauses),
		NET_TEST(peer_that_never_answers_costs_one_bounded_wait),
		NET_TEST(
			peer_that_stops_costs_one_bounded_wait_and_is_awaited_again_when_it_returns),
		NET_TEST(sender_that_does_not_ask_gets_no_credit),
		NET_TEST(lost_credits_are_asked_for_again),
		NET_TEST(credit_must_name_a_mark_and_come_from_its_host),
		NET_TEST(datagram_for_another_host_ends_the_wait),
		NET_TEST(qps_to_one_host_share_its_window_in_turn),
		NET_TEST(receiver_that_is_slow_to_poll_does_not_run_out_of_receives),
		NET_TEST(sender_that_only_posts_finds_its_credits),
		NET_TEST(senders_together_keep_within_the_buffer_of_a_receiver_that_pauses),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
