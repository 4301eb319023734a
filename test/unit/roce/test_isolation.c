/* SPDX-License-Identifier: BSD-3-Clause */
/* One poller with a healthy peer beside many in trouble, on the simulated network. */
#include "pair.h"

#define ok(call) assert_int_equal(call, 0)
#define ROUND_TRIP (2 * NET_LATENCY)
#define DEFAULT_TIMEOUT (8 * (UINT64_C(4096) << 19))
#define MESSAGE (16 * MTU)
#define MAX_CROWD 8000
#define KEY 7

enum trouble {
	SLOW,
	STARVED,
	STOPPED,
	KILLED,
	ABSENT,
	TROUBLES
};

/* The QPs of `a` whose peers, all on `c`, are in trouble. */
static struct node *c;
static struct plv_cq *crowd_cq;
static struct plv_qp *ours[MAX_CROWD], *theirs[MAX_CROWD];
static struct plv_srq *srq;
static unsigned int crowd;
static enum trouble trouble;
static uint64_t packets_to_crowd, bytes_to_crowd;
static struct flight returned;
static const struct roce_link_ops *plain_ops;

static void
watch(struct flight *packet)
{
	if (packet->to != c)
		return;
	packets_to_crowd++;
	bytes_to_crowd += packet->length;
	if (trouble >= STOPPED)
		packet->copies = 0;
	if (trouble == KILLED)
		returned = *packet;
}

static enum roce_tx
begin_seeking(struct roce_queue *queue, struct roce_path *path, struct roce_packet *packet)
{
	if (trouble == ABSENT && plv_gid_equal(&path->av.dgid, &c->link.gid))
		return ROCE_TX_RESOLVING;
	return plain_ops->begin(queue, path, packet);
}

static int
setup(void **state)
{
	static struct roce_link_ops ops;

	net_setup(state);
	make_nodes("", "", PLV_QPT_RC);
	net_connect(a, b);
	c = node_new("192.0.2.3", 9000, "");
	ok(plv_cq_create(a->poller, NULL, &crowd_cq));
	plain_ops = a->queue.ops;
	ops = *plain_ops;
	ops.begin = begin_seeking;
	a->queue.ops = &ops;
	net.tamper = watch;
	trouble = STARVED;
	packets_to_crowd = bytes_to_crowd = returned.length = 0;
	return 0;
}

static int
teardown(void **state)
{
	for (; crowd; crowd--)
		ok(plv_qp_destroy(ours[crowd - 1]) ?: plv_qp_destroy(theirs[crowd - 1]));
	ok(plv_cq_destroy(crowd_cq) ?: plv_srq_destroy(srq));
	srq = NULL;
	memset(theirs, 0, sizeof(theirs));
	return net_teardown(state);
}

static void
gather(unsigned int count, uint32_t timeout_ms)
{
	const struct plv_connect_attr *attr = PLV_SIZED(plv_connect_attr, .timeout_ms = timeout_ms);
	struct plv_endpoint records[2];

	for (; crowd < count; crowd++) {
		ok(plv_qp_create(a->pd,
				 PLV_SIZED(plv_qp_init, .send_cq = crowd_cq, .max_recv_wr = 1),
				 &ours[crowd]));
		ok(plv_qp_create(c->pd,
				 PLV_SIZED(plv_qp_init, .send_cq = c->cq, .max_send_wr = 1,
					   .srq = srq, .context = &ours[crowd]),
				 &theirs[crowd]));
		ok(plv_qp_export(ours[crowd], &records[0])
			   ?: plv_qp_export(theirs[crowd], &records[1]));
		ok(plv_qp_connect_with(ours[crowd], &records[1], attr));
		ok(plv_qp_connect(theirs[crowd], &records[0]));
	}
}

static void
send_on(struct plv_qp *qp, uint32_t length)
{
	struct plv_qp *healthy = a->qp;

	a->qp = qp;
	net_post_wr(a, b, (struct plv_send_wr){ .opcode = PLV_WR_SEND, .flags = PLV_SEND_SIGNALED },
		    0, length);
	a->qp = healthy;
}

static void
stock(struct plv_qp *qp)
{
	struct plv_sge sge = { (uintptr_t)c->memory, MESSAGE, plv_mr_lkey(c->mr) };
	const struct plv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 };

	assert_int_equal(srq ? plv_post_srq_recv(srq, &wr, 1) : plv_post_recv(qp, &wr, 1), 1);
}

/* What a host says that has no process at the port. */
static void
return_packet(void)
{
	if (!returned.length)
		return;
	roce_headers_build(returned.ip, &c->link.gid,
			   &(struct roce_path){ .av.dgid = a->link.gid });
	roce_on_port_unreachable((struct soft_poller *)a->poller,
				 &(struct roce_packet){ .ip = returned.ip,
							.data = returned.data,
							.length = returned.length,
							.returned = true });
	returned.length = 0;
}

static int
compare_times(const void *first, const void *second)
{
	return (*(const uint64_t *)first > *(const uint64_t *)second) -
	       (*(const uint64_t *)first < *(const uint64_t *)second);
}

struct service {
	uint64_t total, p99, worst;
};

static struct service
serve_healthy_peer(void)
{
	uint64_t times[1000];
	const uint64_t start = net.now;

	for (size_t i = 0; i < RTE_DIM(times); i++) {
		times[i] = net.now;
		net_post(a, b, PLV_WR_WRITE, 0, 0, MESSAGE);
		expect(a->cq, PLV_WC_SUCCESS);
		times[i] = net.now - times[i];
		return_packet();
		if (trouble == SLOW && crowd && i % 100 == 0)
			stock(theirs[i / 100 % crowd]);
	}
	qsort(times, RTE_DIM(times), sizeof(*times), compare_times);
	return (struct service){ net.now - start, times[989], times[999] };
}

/* In long strides. Returns how many of the crowd have failed. */
static unsigned int
run_until(uint64_t end)
{
	unsigned int failed = 0;
	struct plv_wc wc;

	while (net.now < end && failed < crowd) {
		net.now += 100 * PLV_US;
		net_step();
		return_packet();
		while (plv_cq_poll(crowd_cq, &wc, 1) == 1)
			failed += wc.status == PLV_WC_RETRY_EXC_ERR;
	}
	return failed;
}

static void
endure(unsigned int count, enum trouble kind)
{
	const struct service alone = serve_healthy_peer();

	gather(count, 0);
	trouble = kind;

	const uint64_t start = net.now;

	for (unsigned int i = 0; i < count; i++)
		send_on(ours[i], MESSAGE);

	const struct service onset = serve_healthy_peer();

	assert_in_range(onset.worst, 0, 20 * PLV_MS);

	unsigned int failed = run_until(start + 3 * PLV_SECOND);
	const struct service beside = serve_healthy_peer();

	assert_in_range(beside.total, 0, alone.total * 10 / 8);
	assert_in_range(beside.p99, 0, 2 * alone.p99);
	assert_int_equal(failed, kind == KILLED ? count : 0);
	if (kind == KILLED)
		return;

	/* The crowd as a whole gets a bounded share. */
	packets_to_crowd = bytes_to_crowd = 0;
	run_until(net.now + PLV_SECOND);
	assert_in_range(packets_to_crowd, 0, kind == STARVED ? 1000 : 11000);
	if (kind == STARVED)
		assert_in_range(bytes_to_crowd, 1,
				packets_to_crowd * (ROCE_BTH + ROCE_RETH + ROCE_ICRC));
	if (kind <= STARVED)
		return;
	assert_int_equal(run_until(start + DEFAULT_TIMEOUT), 0);
	assert_int_equal(run_until(start + 2 * DEFAULT_TIMEOUT), count);
}

TEST(healthy_peer_keeps_its_service_and_the_others_fail_in_their_time)
{
	static const unsigned int counts[] = { 1, 100, 5000 };

	for (size_t i = 0; i < RTE_DIM(counts) * TROUBLES; i++) {
		print_message("%u peers, trouble %zu\n", counts[i / TROUBLES], i % TROUBLES);
		endure(counts[i / TROUBLES], i % TROUBLES);
		teardown(state);
		setup(state);
	}
}

TEST(short_message_whose_predecessor_awaits_its_ack_does_not_wait_behind_bulk)
{
	gather(2000, 0);
	trouble = SLOW;
	for (unsigned int i = 0; i < crowd; i++) {
		stock(theirs[i]);
		stock(theirs[i]);
		send_on(ours[i], 8);
		expect(crowd_cq, PLV_WC_SUCCESS);
	}
	write_and_check(8);
	for (unsigned int i = crowd; i--;)
		send_on(ours[i], MESSAGE);
	net_run(ROUND_TRIP);
	assert_in_range(((struct roce_poller *)a->poller)->waiting, crowd / 2, crowd);

	const uint64_t start = net.now;

	for (int i = 0; i < 2; i++) {
		net_post(a, b, PLV_WR_WRITE, 0, 0, 8);
		net_step();
	}
	expect(a->cq, PLV_WC_SUCCESS);
	expect(a->cq, PLV_WC_SUCCESS);
	assert_in_range(net.now - start, 0, 2 * ROUND_TRIP);
}

/* A QP of its own, to a host of which nothing is known. The port decides when it first probes. */
static struct plv_qp *
reach_afresh(uint16_t src_port)
{
	gather(crowd + 1, 0);

	struct roce_qp *qp = (struct roce_qp *)ours[crowd - 1];

	qp->path.src_port = src_port;
	qp->host->srtt = ((struct roce_poller *)a->poller)->srtt = 0;
	return ours[crowd - 1];
}

static void
exchange(struct plv_qp *qp, enum trouble first_packet)
{
	trouble = first_packet;
	stock(theirs[crowd - 1]);
	send_on(qp, 8);
	trouble = SLOW;
	return_packet();
	expect(crowd_cq, PLV_WC_SUCCESS);
}

TEST(one_icmp_error_spares_a_live_peer_however_far_it_is)
{
	net.latency = 25 * PLV_MS;
	for (uint16_t port = 0; port < 1024; port += 73) {
		struct plv_qp *qp = reach_afresh(port);

		for (int i = 0; i <= port % 3; i++)
			exchange(qp, SLOW);
		exchange(qp, KILLED);
	}
	assert_int_equal(node_counter(a, "returned_packets"), crowd);
}

TEST(long_round_trip_is_measured_whenever_the_probes_fall)
{
	net.latency = 25 * PLV_MS;
	for (uint16_t port = 300; port < 600; port += 30) {
		struct plv_qp *qp = reach_afresh(port);

		for (int i = 0; i < 5; i++)
			exchange(qp, SLOW);
		assert_in_range(((struct roce_qp *)qp)->req.srtt, 2 * net.latency, 3 * net.latency);
	}
}

TEST(thousands_with_a_short_timeout_fail_within_twice_it)
{
	gather(8000, 500);
	trouble = STOPPED;

	const uint64_t start = net.now;

	for (unsigned int i = 0; i < crowd; i++)
		send_on(ours[i], MESSAGE);
	assert_int_equal(run_until(start + 2 * 8 * soft_ack_timeout_ns(14)), crowd);
}

TEST(crowd_that_was_cut_off_soon_catches_up)
{
	gather(5000, 0);
	trouble = STOPPED;
	for (unsigned int i = 0; i < crowd; i++) {
		stock(theirs[i]);
		send_on(ours[i], 8);
	}
	run_until(net.now + 3 * PLV_SECOND);
	trouble = SLOW;

	const uint64_t start = net.now;

	for (unsigned int i = 0; i < crowd; i++)
		expect(crowd_cq, PLV_WC_SUCCESS);
	assert_in_range(net.now - start, 0, 50 * PLV_MS);
}

TEST(sender_is_notified_at_once_and_recovers_if_that_is_lost)
{
	gather(1, 0);
	for (int lost = 0; lost < 2; lost++) {
		const uint64_t before = node_counter(a, "retransmits");

		send_on(ours[0], 8);
		net_run(2 * ROUND_TRIP);
		run_until(net.now + PLV_SECOND);
		net_run(ROUND_TRIP);
		assert_int_equal(node_counter(a, "retransmits"), before);
		c->refusal = lost ? ROCE_TX_UNREACHABLE : ROCE_TX_OK;
		stock(theirs[0]);
		c->refusal = ROCE_TX_OK;

		const uint64_t start = net.now;

		expect(crowd_cq, PLV_WC_SUCCESS);
		assert_in_range(net.now - start, 0, lost ? 2 * PLV_MS : 2 * ROUND_TRIP);
		assert_int_equal(node_counter(a, "retransmits"), before + 1);
	}
}

/* Jain's index of what the first `senders` of the crowd get, as receives come `batch` at a time. */
static double
share_receives(unsigned int senders, unsigned int batch)
{
	double got[MAX_CROWD] = { 0 }, sum = 0, squares = 0;
	struct plv_wc wc;

	for (unsigned int taken = 0; taken < 100 * senders;) {
		while (plv_cq_poll(crowd_cq, &wc, 1) == 1)
			ok(wc.status);
		for (unsigned int i = 0; i < senders; i++)
			while (a->dev->ops->send_room(ours[i]))
				send_on(ours[i], 8);
		net_run(5 * ROUND_TRIP);
		for (unsigned int n = 0; n < batch; n++)
			stock(NULL);
		for (unsigned int n = 0; n < batch; n++, taken++)
			got[(struct plv_qp **)net_await(c->cq).qp_context - ours]++;
	}
	for (unsigned int i = 0; i < senders; i++) {
		sum += got[i];
		squares += got[i] * got[i];
	}
	return sum * sum / (senders * squares);
}

TEST(senders_into_one_srq_get_equal_shares)
{
	ok(plv_srq_create(c->pd, c->poller, NULL, &srq));
	gather(8, 0);
	assert_true(share_receives(8, 1) > 0.99);
	assert_true(share_receives(8, 100) > 0.99);
}

TEST(receives_promised_to_senders_that_have_gone_pass_on)
{
	ok(plv_srq_create(c->pd, c->poller, NULL, &srq));
	gather(101, 0);
	for (unsigned int i = 0; i < crowd; i++) {
		send_on(ours[i], 8);
		net_run(ROUND_TRIP);
	}
	for (unsigned int i = 0; i < 100; i++)
		ok(plv_qp_modify(ours[i], PLV_SIZED(plv_qp_attr, .state = PLV_QPS_RESET),
				 PLV_QP_STATE));

	const uint64_t start = net.now;

	for (int i = 0; i < 10; i++)
		stock(NULL);
	expect(crowd_cq, PLV_WC_SUCCESS);
	assert_in_range(net.now - start, 0, 20 * PLV_MS);
}

static void
lose_last_packets(struct flight *packet)
{
	packet->copies = packet->data[0] != (ROCE_DC | ROCE_SEND_LAST);
}

TEST(receive_of_a_dc_initiator_that_has_gone_serves_the_next)
{
	ok(plv_srq_create(c->pd, c->poller, NULL, &srq));
	ok(plv_qp_create(c->pd,
			 PLV_SIZED(plv_qp_init, .type = PLV_QPT_DCT, .recv_cq = c->cq, .srq = srq,
				   .dc_key = KEY),
			 &theirs[0]));
	ok(plv_qp_connect(theirs[0], NULL));
	ok(plv_ah_create(a->pd, &(struct plv_av){ .dgid = c->link.gid }, &a->ah));
	stock(NULL);
	c->qp = theirs[0];
	net.tamper = lose_last_packets;
	for (int dies = 1; dies >= 0; dies--) {
		ok(plv_qp_create(a->pd,
				 PLV_SIZED(plv_qp_init, .type = PLV_QPT_DCI, .send_cq = crowd_cq),
				 &a->qp));
		ok(plv_qp_connect(a->qp, NULL));
		net_post_wr(a, c,
			    (struct plv_send_wr){ .opcode = PLV_WR_SEND,
						  .flags = PLV_SEND_SIGNALED,
						  .dc_key = KEY },
			    0, dies ? MESSAGE : 8);
		net_run(PLV_MS);
		ok(dies ? plv_qp_destroy(a->qp) : 0);
	}
	ours[crowd++] = a->qp;
	run_until(net.now + 19 * PLV_SECOND);
	expect_nothing(c->cq);
	run_until(net.now + 3 * PLV_SECOND);
	assert_int_equal(net_await(c->cq).byte_len, 8);
}

TEST(thousands_of_dc_initiators_without_a_receive_shut_nobody_out)
{
	struct plv_send_wr wr = { .opcode = PLV_WR_SEND_IMM,
				  .flags = PLV_SEND_SIGNALED,
				  .dc_key = KEY };
	static bool seen[3000];
	struct plv_wc wc;

	ok(plv_srq_create(c->pd, c->poller, PLV_SIZED(plv_srq_attr, .max_wr = RTE_DIM(seen)),
			  &srq));
	ok(plv_qp_create(c->pd,
			 PLV_SIZED(plv_qp_init, .type = PLV_QPT_DCT, .recv_cq = c->cq, .srq = srq,
				   .dc_key = KEY),
			 &theirs[0]));
	ok(plv_qp_connect(c->qp = theirs[0], NULL));
	ok(plv_ah_create(a->pd, &(struct plv_av){ .dgid = c->link.gid }, &a->ah));
	for (; crowd <= RTE_DIM(seen); crowd++) {
		ok(plv_qp_create(a->pd,
				 PLV_SIZED(plv_qp_init, .type = PLV_QPT_DCI, .send_cq = crowd_cq),
				 &ours[crowd]));
		ok(plv_qp_connect(a->qp = ours[crowd], NULL));
		wr.imm = crowd;
		if (crowd < RTE_DIM(seen))
			net_post_wr(a, c, wr, 0, 3 * MTU);
	}
	assert_int_equal(run_until(net.now + 2 * DEFAULT_TIMEOUT), 0);

	const uint64_t start = net.now;

	wr.opcode = PLV_WR_WRITE;
	net_post_wr(a, c, wr, 0, 8);
	expect(crowd_cq, PLV_WC_SUCCESS);
	assert_in_range(net.now - start, 0, 10 * ROUND_TRIP);
	for (size_t i = 0; i < RTE_DIM(seen); i++)
		stock(NULL);
	assert_int_equal(run_until(net.now + 2 * PLV_SECOND), 0);
	for (size_t i = 0; i < RTE_DIM(seen); i++) {
		assert_int_equal(plv_cq_poll(c->cq, &wc, 1), 1);
		assert_false(wc.status || seen[wc.imm]);
		seen[wc.imm] = true;
	}
}

TEST(sender_that_has_not_been_refused_does_not_wait_for_promises_to_others)
{
	ok(plv_srq_create(c->pd, c->poller, NULL, &srq));
	gather(1001, 0);
	for (unsigned int i = 1; i < crowd; i++)
		send_on(ours[i], 8);
	net_run(PLV_MS);
	for (unsigned int i = 1; i < crowd; i++)
		ok(plv_qp_modify(ours[i], PLV_SIZED(plv_qp_attr, .state = PLV_QPS_RESET),
				 PLV_QP_STATE));
	for (int i = 0; i < 10; i++)
		stock(NULL);

	const uint64_t start = net.now;

	send_on(ours[0], 8);
	expect(crowd_cq, PLV_WC_SUCCESS);
	assert_in_range(net.now - start, 0, 4 * ROUND_TRIP);
}

int
main(void)
{
#define CROWD_TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
	const struct CMUnitTest tests[] = {
		CROWD_TEST(healthy_peer_keeps_its_service_and_the_others_fail_in_their_time),
		CROWD_TEST(
			short_message_whose_predecessor_awaits_its_ack_does_not_wait_behind_bulk),
		CROWD_TEST(one_icmp_error_spares_a_live_peer_however_far_it_is),
		CROWD_TEST(long_round_trip_is_measured_whenever_the_probes_fall),
		CROWD_TEST(thousands_with_a_short_timeout_fail_within_twice_it),
		CROWD_TEST(crowd_that_was_cut_off_soon_catches_up),
		CROWD_TEST(sender_is_notified_at_once_and_recovers_if_that_is_lost),
		CROWD_TEST(senders_into_one_srq_get_equal_shares),
		CROWD_TEST(receives_promised_to_senders_that_have_gone_pass_on),
		CROWD_TEST(thousands_of_dc_initiators_without_a_receive_shut_nobody_out),
		CROWD_TEST(sender_that_has_not_been_refused_does_not_wait_for_promises_to_others),
		CROWD_TEST(receive_of_a_dc_initiator_that_has_gone_serves_the_next),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
