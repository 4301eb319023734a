/* SPDX-License-Identifier: BSD-3-Clause */
/* On every type of QP: what may not come in is dropped and counted, and no stale byte goes out. */
#include "pair.h"
#include "support/poison.h"

#define ok(call) assert_int_equal(call, 0)
#define DC_KEY UINT64_C(0x1122334455667788)
#define LARGE (256u * 1024)
#define FILTER_TEST(name) cmocka_unit_test_setup_teardown(name, net_setup, stop)

enum kind {
	RC,
	UC,
	DC,
	TID,
	UD,
	GSI,
	KINDS
};

static enum kind kind;
static struct node *stranger;
static struct plv_srq *srq;

static bool
is_reliable(void)
{
	return kind == RC || kind == DC || kind == TID;
}

static int
stop(void **state)
{
	ok(srq ? plv_qp_destroy(b->qp) ?: plv_srq_destroy(srq) : 0);
	srq = NULL;
	return net_teardown(state);
}

/* Start afresh with QPs of the current kind. An IPv6 stranger differs only in its prefix. */
static void
start(bool ipv6)
{
	static const uint8_t types[] = { [RC] = PLV_QPT_RC,
					 [UC] = PLV_QPT_UC,
					 [TID] = PLV_QPT_RC,
					 [UD] = PLV_QPT_UD,
					 [GSI] = PLV_QPT_GSI };

	stop(NULL);
	net_setup(NULL);
	net.qp_flags = kind == TID ? PLV_QP_F_TID_RDMA : 0;
	a = node_new(ipv6 ? "2001:db8::1" : "192.0.2.1", 9000, "");
	b = node_new(ipv6 ? "2001:db8::2" : "192.0.2.2", 9000, "");
	stranger = node_new(ipv6 ? "2001:db8:1::1" : "192.0.2.3", 9000, "");
	if (kind == DC) {
		srq = start_dc(DC_KEY);
		return;
	}
	node_add_qp(a, types[kind]);
	node_add_qp(b, types[kind]);
	if (kind < UD) {
		net_connect(a, b);
	} else {
		net_start_datagrams(a, b, 0);
		net_start_datagrams(b, a, 0);
	}
}

static void
post_receive(void)
{
	struct plv_sge sge = { (uintptr_t)b->memory, LARGE, plv_mr_lkey(b->mr) };
	struct plv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 };

	assert_int_equal(srq ? plv_post_srq_recv(srq, &wr, 1) : plv_post_recv(b->qp, &wr, 1), 1);
}

static void
post(uint8_t opcode, uint32_t length)
{
	struct plv_send_wr wr = { .opcode = opcode, .flags = PLV_SEND_SIGNALED, .dc_key = DC_KEY };

	net_post_wr(a, b, wr, 0, length);
}

static void
perform(uint8_t opcode, uint32_t length)
{
	bool is_received = plv_op_in(opcode, PLV_OPS_SEND) || opcode == PLV_WR_WRITE_IMM;

	if (is_received)
		post_receive();
	post(opcode, length);
	expect(a->cq, PLV_WC_SUCCESS);
	if (is_received)
		expect(b->recv_cq, PLV_WC_SUCCESS);
	net_run(3 * NET_LATENCY);
}

/* Every operation of the current kind, in one packet of `tail` bytes and in three. */
static void
run_traffic(uint32_t tail)
{
	net_run(10 * NET_LATENCY);
	for (uint32_t length = tail; length < (kind < UD ? 3 : 1) * 4096; length += 2 * 4096) {
		perform(PLV_WR_SEND, length);
		perform(PLV_WR_SEND_IMM, length);
		if (kind < UD) {
			perform(PLV_WR_WRITE, length);
			perform(PLV_WR_WRITE_IMM, length);
		}
		if (is_reliable())
			perform(PLV_WR_READ, length);
	}
	if (is_reliable()) {
		perform(PLV_WR_FETCH_ADD, 8);
		perform(PLV_WR_COMPARE_SWAP, 8);
	}
	if (kind == TID) {
		perform(PLV_WR_WRITE, LARGE);
		perform(PLV_WR_READ, LARGE);
		assert_int_equal(node_counter(a, "tid_requests"), 2);
	}
}

/* So that CNPs are part of the traffic. */
static void
mark_congestion(struct flight *packet)
{
	if (is_reliable())
		packet->ip[1] |= roce_is_ipv4(packet->ip) ? 0x03 : 0x30;
}

static enum flaw {
	WRONG_SOURCE,
	WRONG_PKEY
} flaw;
static const struct node *silenced;
static uint64_t forgeries;

static const char *const flaw_counters[] = { "wrong_source_packets", "pkey_violations" };

/* Datagram QPs and DCTs serve any address. */
static bool
is_flaw_from(const struct node *sender)
{
	return flaw == WRONG_PKEY || (kind < UD && (kind != DC || sender == b));
}

/* A flawed copy overtakes each packet. */
static void
forge(struct flight *packet)
{
	struct flight copy = *packet;

	mark_congestion(packet);
	if (!is_flaw_from(packet->from))
		return;
	copy.data[3] ^= flaw == WRONG_PKEY;
	net_inject(flaw == WRONG_SOURCE ? stranger : packet->from, packet->from == a ? b : a,
		   copy.data, copy.length - ROCE_ICRC);
	forgeries++;
	packet->copies = packet->from != silenced;
}

static uint64_t
at_both(const char *counter)
{
	return node_counter(a, counter) + node_counter(b, counter);
}

static void
check_each_forgery_is_counted(bool ipv6)
{
	start(ipv6);
	net.tamper = forge;
	silenced = NULL;
	forgeries = 0;
	run_traffic(5);
	assert_true(forgeries > 0);
	assert_int_equal(at_both(flaw_counters[flaw]), forgeries);
	assert_int_equal(at_both("rx_drops"), forgeries);
	assert_int_equal(at_both("duplicate_requests"), 0);
	assert_int_equal(node_counter(a, "cnps_received"), node_counter(b, "cnps_sent"));
	assert_int_equal(node_counter(b, "cnps_sent") > 0, is_reliable());
}

TEST(every_packet_from_a_wrong_address_or_partition_is_counted)
{
	for (kind = 0; kind < KINDS; kind++)
		for (flaw = 0; flaw <= WRONG_PKEY; flaw++)
			for (int ipv6 = 0; ipv6 < 2 && is_flaw_from(b); ipv6++)
				check_each_forgery_is_counted(ipv6);
}

/* Only flawed copies arrive of what one end sends. */
static void
check_forgeries_do_nothing(uint8_t opcode, bool of_requests)
{
	struct plv_wc wc;

	start(false);
	net_run(10 * NET_LATENCY);
	silenced = of_requests ? a : b;
	if (!is_flaw_from(silenced))
		return;
	net.tamper = forge;
	a->memory[0] = 1;
	b->memory[0] = 2;
	post_receive();
	post(opcode, kind == TID ? LARGE : 8);
	net_run(20 * NET_LATENCY);
	assert_true(at_both(flaw_counters[flaw]) > 0);
	assert_int_equal(a->memory[0], 1);
	assert_true(!is_reliable() || plv_cq_poll(a->cq, &wc, 1) == 0);
	assert_true(!of_requests || (b->memory[0] == 2 && plv_cq_poll(b->recv_cq, &wc, 1) == 0));
}

TEST(request_or_answer_from_a_wrong_address_or_partition_does_nothing)
{
	for (kind = 0; kind < KINDS; kind++) {
		for (flaw = 0; flaw <= WRONG_PKEY; flaw++) {
			check_forgeries_do_nothing(kind < UD ? PLV_WR_WRITE : PLV_WR_SEND, true);
			if (is_reliable()) {
				check_forgeries_do_nothing(PLV_WR_WRITE, false);
				check_forgeries_do_nothing(PLV_WR_READ, false);
			}
		}
	}
}

static void
change_first_word(struct flight *packet)
{
	packet->data[ROCE_BTH] ^= 1;
	flight_reseal(packet);
}

TEST(datagram_with_a_wrong_qkey_is_dropped_and_counted)
{
	for (kind = UD; kind <= GSI; kind++) {
		start(false);
		net.tamper = change_first_word;
		post_receive();
		post(PLV_WR_SEND, 8);
		expect_nothing(b->recv_cq);
		assert_int_equal(node_counter(b, "qkey_violations"), 1);
	}
}

TEST(tid_packet_with_a_wrong_job_key_is_dropped_and_counted)
{
	kind = TID;
	start(false);
	net_run(10 * NET_LATENCY);
	net.tamper = change_first_word;
	post(PLV_WR_WRITE, LARGE);
	expect_nothing(a->cq);
	assert_true(node_counter(b, "tid_stale_packets") > 0);
	assert_int_equal(b->sent[ROCE_TID_GRANT], 0);
}

static struct plv_pd *other_pd;

/* The same memory and rights as b's own region. */
static struct plv_mr *
region_of_another_pd(void)
{
	struct plv_mr *mr;

	ok(plv_pd_create(b->dev, &other_pd));
	ok(plv_mr_reg(other_pd, b->memory, NET_MEMORY, PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE,
		      &mr));
	return mr;
}

static void
check_other_pd_is_refused(uint8_t opcode, uint32_t length)
{
	start(false);
	net_run(10 * NET_LATENCY);

	struct plv_mr *own = b->mr, *foreign = region_of_another_pd();

	a->memory[0] = 1;
	b->memory[0] = 2;
	b->mr = foreign;
	post(opcode, length);
	b->mr = own;
	expect(a->cq, is_reliable() ? PLV_WC_REM_ACCESS_ERR : PLV_WC_SUCCESS);
	net_run(3 * NET_LATENCY);
	assert_int_equal(node_counter(b, "access_violations"), 1);
	assert_true(a->memory[0] == 1 && b->memory[0] == 2);
	ok(plv_mr_dereg(foreign) ?: plv_pd_destroy(other_pd));
}

TEST(key_of_another_pd_is_refused_and_counted)
{
	for (kind = 0; kind < UD; kind++) {
		check_other_pd_is_refused(PLV_WR_WRITE, kind == TID ? LARGE : 8);
		if (is_reliable()) {
			check_other_pd_is_refused(PLV_WR_READ, kind == TID ? LARGE : 8);
			check_other_pd_is_refused(PLV_WR_FETCH_ADD, 8);
		}
	}
}

TEST(invalidation_of_a_key_of_another_pd_is_refused_and_counted)
{
	struct plv_send_wr wr = { .opcode = PLV_WR_SEND_INV };
	struct plv_mr *fast;

	kind = RC;
	start(false);
	ok(plv_pd_create(b->dev, &other_pd) ?: plv_mr_alloc(other_pd, 1, &fast));
	wr.invalidate_key = plv_mr_rkey(fast);
	post_receive();
	net_post_wr(a, b, wr, 0, 8);
	expect(a->cq, PLV_WC_REM_INV_REQ_ERR);
	assert_int_equal(node_counter(b, "access_violations"), 1);
	ok(plv_mr_dereg(fast) ?: plv_pd_destroy(other_pd));
}

static struct flight request;

static void
remember_request(struct flight *packet)
{
	if (packet->from == a)
		request = *packet;
}

TEST(repeated_read_with_a_key_of_another_pd_is_refused_and_counted)
{
	kind = RC;
	start(false);
	net.tamper = remember_request;
	perform(PLV_WR_READ, 8);

	struct plv_mr *foreign = region_of_another_pd();

	roce_put32(request.data + ROCE_BTH + 8, plv_mr_rkey(foreign));
	net_inject(a, b, request.data, request.length - ROCE_ICRC);
	net_run(3 * NET_LATENCY);
	assert_int_equal(b->sent[ROCE_READ_ONLY], 1);
	assert_int_equal(node_counter(b, "access_violations"), 1);
	ok(plv_mr_dereg(foreign) ?: plv_pd_destroy(other_pd));
}

TEST(stranger_with_the_key_cannot_end_a_dc_session)
{
	uint8_t disconnect[ROCE_BTH + ROCE_DC_TRAILER];

	kind = DC;
	start(false);
	net.tamper = remember_request;
	perform(PLV_WR_WRITE, 0);
	memcpy(disconnect, request.data, ROCE_BTH);
	memcpy(disconnect + ROCE_BTH, request.data + ROCE_BTH + ROCE_RETH, ROCE_DC_TRAILER);
	disconnect[0] = ROCE_DC_DISCONNECT;
	net_inject(stranger, b, disconnect, sizeof(disconnect));
	perform(PLV_WR_WRITE, 8);
	assert_int_equal(node_counter(b, "dc_stale_packets"), 1);
	assert_int_equal(node_counter(b, "dc_connects"), 1);
}

static const struct roce_link_ops *plain_ops;
static struct plv_ah *to_stranger;
static uint64_t stranger_found_at;

static enum roce_tx
begin_seeking(struct roce_queue *queue, struct roce_path *path, struct roce_packet *packet)
{
	if (net.now < stranger_found_at &&
	    memcmp(&path->av.dgid, &stranger->link.gid, sizeof(path->av.dgid)) == 0)
		return ROCE_TX_RESOLVING;
	return plain_ops->begin(queue, path, packet);
}

static void
start_seeking(uint64_t duration)
{
	static struct roce_link_ops ops;

	kind = GSI;
	start(false);
	plain_ops = a->queue.ops;
	ops = *plain_ops;
	ops.begin = begin_seeking;
	a->queue.ops = &ops;
	stranger_found_at = net.now + duration;
	ok(plv_ah_create(a->pd, &(struct plv_av){ .dgid = stranger->link.gid }, &to_stranger));
	post_receive();
}

static void
post_to_stranger(uint32_t count)
{
	struct plv_ah *to_b = a->ah;

	a->ah = to_stranger;
	while (count--)
		post(PLV_WR_SEND, 8);
	a->ah = to_b;
}

static void
expect_arrival_at_once(void)
{
	const uint64_t posted_at = net.now;

	expect(b->recv_cq, PLV_WC_SUCCESS);
	assert_in_range(net.now - posted_at, 0, 4 * NET_LATENCY);
	assert_int_equal(node_counter(a, "unreachable_packets"), 0);
}

TEST(unresolved_host_holds_up_no_other_and_loses_nothing)
{
	start_seeking(100 * PLV_MS);
	post_to_stranger(10);
	net_run(10 * PLV_MS);
	expect_nothing(a->cq);
	post(PLV_WR_SEND, 8);
	post_to_stranger(5);
	expect_arrival_at_once();
	for (int i = 0; i < 16; i++)
		expect(a->cq, PLV_WC_SUCCESS);
	assert_int_equal(a->sent[ROCE_UD | ROCE_SEND_ONLY], 1);
	net_run(200 * PLV_MS);
	assert_int_equal(a->sent[ROCE_UD | ROCE_SEND_ONLY], 16);
	assert_int_equal(node_counter(stranger, "icrc_errors"), 0);
	ok(plv_ah_destroy(to_stranger));
}

TEST(unresolved_host_does_not_keep_qp1_full_and_loses_its_oldest)
{
	enum {
		ROUNDS = 3000,
		HELD = 2048
	};

	start_seeking(PLV_SECOND);
	for (int i = 0; i < ROUNDS; i++) {
		post(PLV_WR_SEND, 8);
		post_to_stranger(1);
		expect(a->cq, PLV_WC_SUCCESS);
		expect(a->cq, PLV_WC_SUCCESS);
	}
	assert_int_equal(a->sent[ROCE_UD | ROCE_SEND_ONLY], ROUNDS);
	assert_int_equal(node_counter(a, "unreachable_packets"), ROUNDS - HELD);
	net_run(1100 * PLV_MS);
	assert_int_equal(a->sent[ROCE_UD | ROCE_SEND_ONLY], ROUNDS + HELD);
	ok(plv_ah_destroy(to_stranger));
}

/* A byte is stale if it is the poison in every run, and each run has another poison. */
static uint8_t poison;
static uint8_t runs_seen[256], runs_stale[256][ROCE_MAX_PACKET];
static bool seen[256];

static enum roce_tx
begin_poisoned(struct roce_queue *queue, struct roce_path *path, struct roce_packet *packet)
{
	enum roce_tx result = plain_ops->begin(queue, path, packet);

	memset(packet->data, poison, packet->length);
	return result;
}

static void
look_for_poison(struct flight *packet)
{
	const uint8_t opcode = packet->data[0];

	/* More marks would shrink the window until a READ came a packet at a time. */
	if (!seen[ROCE_CNP] && !seen[ROCE_DC_CNP])
		mark_congestion(packet);
	if (seen[opcode])
		return;
	seen[opcode] = true;
	runs_seen[opcode]++;
	for (uint32_t i = 0; i < packet->length; i++)
		runs_stale[opcode][i] += packet->data[i] == poison;
}

static void
run_poisoned(uint32_t tail)
{
	static struct roce_link_ops ops;

	start(false);
	plain_ops = a->queue.ops;
	ops = *plain_ops;
	ops.begin = begin_poisoned;
	a->queue.ops = b->queue.ops = &ops;
	net.tamper = look_for_poison;
	memset(seen, 0, sizeof(seen));
	/* What follows a message in its buffer must not become its pad. */
	if (kind != TID) {
		memset(a->memory + 2 * 4096 + tail, poison, 8);
		memset(b->memory + 2 * 4096 + tail, poison, 8);
	}
	run_traffic(tail);
	if (kind == DC) {
		net_post_wr(a, b, (struct plv_send_wr){ .opcode = PLV_WR_WRITE }, 0, 0);
		expect(a->cq, PLV_WC_REM_ACCESS_ERR);
	}
}

TEST(no_byte_of_a_packet_is_left_from_its_buffer)
{
	static const unsigned int opcodes[] = {
		[RC] = 22, [UC] = 12, [DC] = 23, [TID] = 29, [UD] = 2, [GSI] = 2
	};
	const uint8_t runs = 6;

	for (unsigned int i = 0; i < 2 * KINDS; i++) {
		unsigned int checked = 0;

		kind = i / 2;
		memset(runs_seen, 0, sizeof(runs_seen));
		memset(runs_stale, 0, sizeof(runs_stale));
		for (poison = 0xa1; poison < 0xa1 + runs; poison++)
			run_poisoned(i % 2 ? 1 : 7);
		for (unsigned int opcode = 0; opcode < 256; opcode++) {
			const uint8_t *stale = memchr(runs_stale[opcode], runs, ROCE_MAX_PACKET);

			checked += runs_seen[opcode] == runs;
			if (stale)
				fail_msg("byte %td of opcode %#x", stale - runs_stale[opcode],
					 opcode);
		}
		assert_int_equal(checked, opcodes[kind]);
	}
}

TEST(grh_area_is_zero_before_an_ipv4_header)
{
	static const uint8_t zeros[PLV_GRH_SIZE - 20];
	struct plv_wc wc;

	kind = UD;
	start(false);
	memset(b->memory, 0xa5, PLV_GRH_SIZE);
	post_receive();
	post(PLV_WR_SEND, 8);
	net.now += NET_LATENCY;
	poison_stack();
	assert_int_equal(plv_cq_poll(b->recv_cq, &wc, 1), 1);
	assert_memory_equal(b->memory, zeros, sizeof(zeros));
}

TEST(endpoint_record_is_zero_after_its_fields)
{
	static const struct plv_endpoint zeros;
	const size_t fields = 44;
	struct plv_endpoint record;

	make_nodes("", "", PLV_QPT_RC);
	memset(&record, POISON, sizeof(record));
	poison_stack();
	ok(plv_qp_export(a->qp, &record));
	assert_memory_equal(record.bytes + fields, &zeros, sizeof(record) - fields);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		FILTER_TEST(every_packet_from_a_wrong_address_or_partition_is_counted),
		FILTER_TEST(request_or_answer_from_a_wrong_address_or_partition_does_nothing),
		FILTER_TEST(datagram_with_a_wrong_qkey_is_dropped_and_counted),
		FILTER_TEST(tid_packet_with_a_wrong_job_key_is_dropped_and_counted),
		FILTER_TEST(key_of_another_pd_is_refused_and_counted),
		FILTER_TEST(invalidation_of_a_key_of_another_pd_is_refused_and_counted),
		FILTER_TEST(repeated_read_with_a_key_of_another_pd_is_refused_and_counted),
		FILTER_TEST(stranger_with_the_key_cannot_end_a_dc_session),
		FILTER_TEST(unresolved_host_holds_up_no_other_and_loses_nothing),
		FILTER_TEST(unresolved_host_does_not_keep_qp1_full_and_loses_its_oldest),
		FILTER_TEST(no_byte_of_a_packet_is_left_from_its_buffer),
		FILTER_TEST(grh_area_is_zero_before_an_ipv4_header),
		FILTER_TEST(endpoint_record_is_zero_after_its_fields),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
