/* SPDX-License-Identifier: BSD-3-Clause */
/* TID RDMA on the in-memory network. */
#include <stdio.h>

#include "pair.h"
#include "soft/roce/tid/tid.h"

#define LARGE (256u * 1024)
#define ok(call) assert_int_equal(call, 0)

static unsigned int seen;

static void
connect_and_agree(void)
{
	connect_as(usual);
	net_run(50 * PLV_US);
}

static void
make_tid_pair(const char *faults)
{
	net.qp_flags = PLV_QP_F_TID_RDMA;
	make_nodes(faults, faults, PLV_QPT_RC);
	connect_and_agree();
}

static void
move_to(struct plv_qp *qp, enum plv_qp_state state)
{
	struct plv_qp_attr attr = { .size = sizeof(attr), .state = state };

	ok(plv_qp_modify(qp, &attr, PLV_QP_STATE));
}

static bool
holds_nothing(const struct node *node)
{
	const struct tid_pool *pool = extension_state(node->poller, PLV_CAP_TID_RDMA);

	return pool->free_flow_count == TID_FLOWS && pool->free_entry_count == TID_ENTRIES &&
	       !pool->load && TAILQ_EMPTY(&pool->flow_queue) && TAILQ_EMPTY(&pool->budget_queue);
}

static void
lose_data(struct flight *packet)
{
	packet->copies =
		packet->data[0] != ROCE_TID_WRITE_DATA && packet->data[0] != ROCE_TID_READ_DATA;
}

TEST(peer_without_it_sees_no_vendor_opcode)
{
	make_nodes("", "", PLV_QPT_RC);
	net.qp_flags = PLV_QP_F_TID_RDMA;
	node_add_qp(a, PLV_QPT_RC);
	connect_and_agree();
	write_and_check(LARGE);
	for (unsigned int opcode = ROCE_CNP + 1; opcode < 256; opcode++)
		assert_int_equal(a->sent[opcode] + b->sent[opcode], 0);
}

TEST(terms_are_agreed_after_connecting_and_again_after_an_error)
{
	make_tid_pair("");
	for (unsigned int round = 1; round <= 2; round++) {
		assert_int_equal(node_counter(a, "tid_negotiations"), round);
		write_and_check(LARGE);
		assert_int_equal(node_counter(a, "tid_requests"), 2 * round - 1);
		net_post_wr(a, b, (struct plv_send_wr){ .opcode = PLV_WR_WRITE, .rkey = 1 }, 0,
			    LARGE);
		expect(a->cq, PLV_WC_REM_ACCESS_ERR);
		move_to(a->qp, PLV_QPS_RESET);
		move_to(b->qp, PLV_QPS_RESET);
		connect_and_agree();
	}
	assert_int_equal(a->sent[ROCE_WRITE_FIRST], 0);
}

static void
raise_version(struct flight *packet)
{
	if (packet->data[0] == ROCE_TID_PARAMS) {
		packet->data[20]++;
		flight_reseal(packet);
	}
}

TEST(peer_of_another_version_gets_plain_rc)
{
	net.tamper = raise_version;
	make_tid_pair("");
	write_and_check(LARGE);
	assert_int_equal(a->sent[ROCE_WRITE_FIRST], 1);
}

/* Only a gets to agree, and then b's path dies. */
static void
lose_the_last_word(struct flight *packet)
{
	if (packet->from == b) {
		packet->copies = roce_source_port(packet->ip) != seen;
	} else if (packet->data[0] == ROCE_TID_PARAMS && !seen) {
		/* Only a's first proposal, which names no key of b's, arrives. */
		packet->copies = !roce_get32(packet->data + ROCE_BTH);
		if (node_counter(a, "tid_negotiations"))
			seen = ((struct roce_qp *)b->qp)->path.src_port;
	}
}

TEST(end_that_has_not_agreed_yet_leaves_a_dead_path)
{
	seen = 0;
	net.tamper = lose_the_last_word;
	make_tid_pair("");
	assert_int_equal(node_counter(a, "tid_negotiations"), 1);
	assert_int_equal(node_counter(b, "tid_negotiations"), 0);
	write_and_check(LARGE);
}

/* The first grant's packets come 3 ms late, with other contents. */
static void
delay_and_spoil(struct flight *packet)
{
	if (packet->data[0] == ROCE_TID_WRITE_DATA && !node_counter(b, "tid_resyncs")) {
		packet->arrival += 3 * PLV_MS;
		packet->data[100] ^= 0xff;
		flight_reseal(packet);
		seen++;
	} else if (packet->data[0] == ROCE_TID_WRITE_DATA) {
		packet->arrival = RTE_MAX(packet->arrival, PLV_SECOND + 4 * PLV_MS);
	}
}

TEST(resync_recovers_from_silence_and_old_generations_are_dropped)
{
	make_tid_pair("");
	seen = 0;
	net.tamper = delay_and_spoil;
	write_and_check(LARGE);
	assert_true(seen > 0 && b->sent[ROCE_TID_RESYNC] > 0);
	assert_true(node_counter(b, "tid_stale_packets") >= seen);
}

static void
lose_one(struct flight *packet)
{
	if (packet->data[0] == ROCE_TID_WRITE_DATA && ++seen == 250)
		packet->copies = 0;
}

TEST(last_byte_of_a_write_lands_after_a_lost_packet)
{
	make_tid_pair("");
	seen = 0;
	net.tamper = lose_one;
	net_post(a, b, PLV_WR_WRITE, 0, 0, LARGE);
	while (!b->memory[LARGE - 1] && net.now < 2 * PLV_SECOND)
		net_step();
	assert_memory_equal(a->memory, b->memory, LARGE);
	assert_int_equal(node_counter(b, "tid_gaps"), 1);
	assert_int_equal(node_counter(b, "tid_resyncs"), 0);
}

TEST(qps_wait_for_flows_first_come_first_served)
{
	enum {
		HOLDERS = TID_FLOWS / TID_WRITE_SEGMENTS,
		WAITERS = 3
	};

	make_tid_pair("");
	net.tamper = lose_data;
	for (int i = 0; i < HOLDERS + WAITERS; i++) {
		net_post(a, b, PLV_WR_WRITE, 0, 0, LARGE);
		node_add_qp(a, PLV_QPT_RC);
		node_add_qp(b, PLV_QPT_RC);
		connect_and_agree();
	}
	net_run(5 * PLV_MS);
	assert_int_equal(node_counter(b, "tid_wait"), WAITERS);
	/* Four flows come free: one for each in turn, and a second for the first. */
	move_to(b->qps[0], PLV_QPS_ERR);
	net_step();
	for (int i = 0; i < WAITERS; i++)
		assert_int_equal(
			tid_of((struct roce_qp *)b->qps[HOLDERS + i])->sinks[TID_WRITES].mapped,
			i ? 1 : 2);
	net.tamper = NULL;
	for (int i = 1; i < HOLDERS + WAITERS; i++)
		expect(a->cq, PLV_WC_SUCCESS);
	assert_true(holds_nothing(b));
}

TEST(error_reset_destroy_and_deregistration_release_everything)
{
	for (int i = 0; i < 8; i++) {
		net_teardown(NULL);
		net_setup(NULL);
		make_tid_pair("");
		net.tamper = lose_data;
		net_post(a, b, i % 2 ? PLV_WR_READ : PLV_WR_WRITE, 0, 0, LARGE);
		net_run(100 * PLV_US);

		struct node *sink = i % 2 ? a : b;

		assert_false(holds_nothing(sink));
		if (i < 4) {
			move_to(sink->qp, i < 2 ? PLV_QPS_ERR : PLV_QPS_RESET);
		} else if (i < 6) {
			ok(plv_qp_destroy(sink->qp));
			sink->qps[0] = NULL;
		} else {
			ok(plv_mr_dereg(sink->mr));
			sink->mr = NULL;
			assert_true(holds_nothing(sink));
			expect(a->cq, i % 2 ? PLV_WC_LOC_PROT_ERR : PLV_WC_REM_ACCESS_ERR);
		}
		assert_true(holds_nothing(sink));
	}
}

TEST(data_on_the_way_does_not_touch_a_deregistered_region)
{
	make_tid_pair("");
	net_post(a, b, PLV_WR_WRITE, 0, 0, LARGE);
	while (!b->memory[0] && net.now < 2 * PLV_SECOND)
		net_step();
	ok(plv_mr_dereg(b->mr));
	b->mr = NULL;
	memset(b->memory, 0, LARGE);
	expect(a->cq, PLV_WC_REM_ACCESS_ERR);
	assert_memory_equal(b->memory, b->memory + LARGE, LARGE);
}

TEST(silent_requester_loses_its_flows_and_can_go_on_later)
{
	make_tid_pair("");
	net_post(a, b, PLV_WR_WRITE, 0, 0, LARGE);
	a->stopped = true;
	net_run(150 * PLV_MS);
	assert_true(holds_nothing(b));
	a->stopped = false;
	expect(a->cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, b->memory, LARGE);
}

TEST(requests_whose_data_never_arrives_time_out)
{
	make_tid_pair("");
	net.tamper = lose_data;
	net_post(a, b, PLV_WR_READ, 0, 0, LARGE);
	expect(a->cq, PLV_WC_RETRY_EXC_ERR);
	node_add_qp(a, PLV_QPT_RC);
	node_add_qp(b, PLV_QPT_RC);
	connect_and_agree();
	net_post(a, b, PLV_WR_WRITE, 0, 0, LARGE);
	expect(a->cq, PLV_WC_RETRY_EXC_ERR);
}

/* Of an IPv4 packet with one MTU of data after these transport headers. */
#define LINK_MTU_FOR(headers) (ROCE_IPV4_HEADERS + (headers) + MTU + ROCE_ICRC)

TEST(lowered_link_mtu_fails_the_next_request_but_not_one_under_way)
{
	make_tid_pair("");
	net_post(a, b, PLV_WR_WRITE, 0, 0, NET_MEMORY);
	net_post(a, b, PLV_WR_WRITE, 0, 0, LARGE);
	net_run(50 * PLV_US);
	assert_true(tid_of((struct roce_qp *)a->qp)->taken);
	ok(plv_port_set_mtu(a->dev, MTU));
	expect(a->cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, b->memory, NET_MEMORY);

	struct plv_wc wc = net_await(a->cq);

	assert_int_equal(wc.status, PLV_WC_GENERAL_ERR);
	assert_int_equal(wc.vendor_err, PLV_VENDOR_FRAME_REFUSED);
	ok(plv_port_set_mtu(a->dev, 9000));
	write_and_check(LARGE);
	assert_int_equal(node_counter(a, "tid_requests"), 2);
}

static void
lose_what_a_cannot_take(struct flight *packet)
{
	packet->copies = ROCE_IPV4_HEADERS + packet->length <= a->link.link_mtu;
}

TEST(read_goes_as_plain_rc_when_only_its_shorter_replies_fit_the_link)
{
	const uint32_t tid_headers = ROCE_BTH + 16;

	make_tid_pair("");
	net.tamper = lose_what_a_cannot_take;
	for (uint32_t short_by = 0; short_by <= 1; short_by++) {
		ok(plv_port_set_mtu(a->dev, LINK_MTU_FOR(tid_headers) - short_by));
		memset(b->memory, 1 + short_by, LARGE);
		net_post(a, b, PLV_WR_READ, 0, 0, LARGE);
		expect(a->cq, PLV_WC_SUCCESS);
		assert_memory_equal(a->memory, b->memory, LARGE);
		assert_int_equal(node_counter(a, "tid_requests"), 1);
	}
}

static void
post_local(struct node *node, struct plv_send_wr wr)
{
	wr.flags = PLV_SEND_SIGNALED;
	assert_int_equal(plv_post_send(node->qp, &wr, 1), 1);
	expect(node->cq, PLV_WC_SUCCESS);
}

TEST(fast_key_revived_without_the_right_to_write_takes_no_granted_data)
{
	struct plv_mr_layout layout = { .size = sizeof(layout), .length = LARGE };
	struct plv_send_wr reg = { .opcode = PLV_WR_REG_MR,
				   .access = PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE };

	make_tid_pair("");
	layout.addr = b->memory;
	layout.iova = (uintptr_t)b->memory;
	ok(plv_mr_alloc(b->pd, LARGE / TID_PAGE, &reg.mr) ?: plv_mr_map(reg.mr, &layout));
	post_local(b, reg);

	uint32_t key = plv_mr_rkey(reg.mr);

	net_post_wr(
		a, b,
		(struct plv_send_wr){ .opcode = PLV_WR_WRITE, .rkey = key ^ plv_mr_rkey(b->mr) }, 0,
		LARGE);
	while (!b->sent[ROCE_TID_GRANT] && net.now < 2 * PLV_SECOND)
		net_step();
	assert_false(holds_nothing(b));
	post_local(b, (struct plv_send_wr){ .opcode = PLV_WR_LOCAL_INV, .invalidate_key = key });
	reg.access = PLV_ACCESS_REMOTE_READ;
	post_local(b, reg);
	expect(a->cq, PLV_WC_REM_ACCESS_ERR);
	assert_memory_equal(b->memory, b->memory + LARGE, LARGE);
	ok(plv_mr_dereg(reg.mr));
}

static void
lose_read_data(struct flight *packet)
{
	packet->copies = packet->data[0] != ROCE_TID_READ_DATA ||
			 (roce_get32(packet->data + 4) & ROCE_QPN_MASK) == plv_qp_num(a->qp);
}

/* A READ whose data is lost holds the only flow, and another QP's READ gets it all the same. */
static void
overtake_a_silent_read(uint8_t timeout)
{
	struct plv_qp_attr patient = usual;

	patient.timeout = timeout;
	net.qp_flags = PLV_QP_F_TID_RDMA;
	make_nodes("", "", PLV_QPT_RC);
	connect_as(patient);
	net_run(50 * PLV_US);
	tid_pool_of((struct roce_qp *)a->qp)->free_flow_count = 1;
	net_post(a, b, PLV_WR_READ, 0, 0, LARGE);
	node_add_qp(a, PLV_QPT_RC);
	node_add_qp(b, PLV_QPT_RC);
	net.tamper = lose_read_data;
	connect_and_agree();
	net_post(a, b, PLV_WR_READ, LARGE, 0, LARGE);
	assert_int_equal(net_await(a->cq).qp_num, plv_qp_num(a->qp));
}

TEST(read_that_may_wait_for_ever_lets_others_have_its_flows_and_ends_later)
{
	overtake_a_silent_read(0);
	net.tamper = NULL;
	expect(a->cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, b->memory, (size_t)2 * LARGE);
}

TEST(read_of_a_dead_peer_lets_others_have_its_flows_and_still_times_out)
{
	overtake_a_silent_read(14);
	expect(a->cq, PLV_WC_RETRY_EXC_ERR);
}

static void
lose_first_packet_of_the_first_segment(struct flight *packet)
{
	const struct tid_sink *sink = &tid_of((struct roce_qp *)b->qp)->sinks[TID_WRITES];
	const struct tid_flow *flow = sink->slots[0].flow;

	packet->copies = packet->data[0] != ROCE_TID_WRITE_DATA || flight_psn(packet) || !flow ||
			 roce_get32(packet->data + 16) != flow->generation;
}

TEST(segment_that_was_whole_when_its_flow_was_given_up_does_not_stall_its_request)
{
	make_tid_pair("");
	net.tamper = lose_first_packet_of_the_first_segment;
	net_post(a, b, PLV_WR_WRITE, 0, 0, LARGE);
	net_run(5 * PLV_MS);
	assert_int_equal(tid_of((struct roce_qp *)b->qp)->sinks[TID_WRITES].slots[1].missing, 0);
	a->stopped = true;
	net_run(150 * PLV_MS);
	assert_true(holds_nothing(b));
	tid_pool_of((struct roce_qp *)b->qp)->free_flow_count = 1;
	net.tamper = NULL;
	a->stopped = false;
	expect(a->cq, PLV_WC_SUCCESS);
	assert_memory_equal(a->memory, b->memory, LARGE);
}

static void
count_packets_inside_the_gate(struct flight *packet)
{
	assert_true(plv_load(&packet->from->poller->gate.busy));
	seen++;
}

TEST(grant_that_arming_a_cq_sends_is_covered_by_the_gate_that_deregistration_closes)
{
	make_tid_pair("");
	tid_pool_of((struct roce_qp *)b->qp)->free_flow_count = 1;
	net.tamper = lose_data;
	for (int i = 0; i < 2; i++) {
		node_add_qp(a, PLV_QPT_RC);
		node_add_qp(b, PLV_QPT_RC);
		connect_and_agree();
		net_post(a, b, PLV_WR_WRITE, 0, 0, LARGE);
		net_run(50 * PLV_US);
	}
	move_to(b->qps[1], PLV_QPS_ERR);
	seen = 0;
	net.tamper = count_packets_inside_the_gate;
	ok(plv_cq_arm(b->cq, 0));
	assert_true(seen > 0);
}

/* Each READ lands in a place of its own; WRITEs overlap each other and the READs' sources. */
static void
run_mixed(unsigned int seed)
{
	static uint8_t remote[NET_MEMORY], fetched[2 * LARGE];
	unsigned int reads = 0, requests = 12;
	char faults[64];

	snprintf(faults, sizeof(faults), "loss=5,duplicate=5,reorder=5,corrupt=1,seed=%u", seed);
	make_tid_pair(faults);
	write_and_check(LARGE);
	memcpy(remote, b->memory, NET_MEMORY);
	memcpy(fetched, a->memory + sizeof(fetched), sizeof(fetched));
	for (unsigned int i = 0; i < requests; i++) {
		uint32_t near = rand_r(&seed) % 32 * TID_PAGE, far = rand_r(&seed) % 32 * TID_PAGE;
		uint32_t length = rand_r(&seed) % 4 ? LARGE + near : 5000;

		if (reads < 2 && rand_r(&seed) % 4 == 0) {
			memcpy(fetched + (size_t)reads * LARGE, remote + far, LARGE);
			net_post(a, b, PLV_WR_READ, (2 + reads++) * LARGE, far, LARGE);
		} else {
			memcpy(remote + far, a->memory + near, length);
			net_post(a, b, PLV_WR_WRITE, near, far, length);
		}
	}
	for (; requests; requests--)
		expect(a->cq, PLV_WC_SUCCESS);
	assert_int_equal(memcmp(remote, b->memory, NET_MEMORY), 0);
	assert_int_equal(memcmp(fetched, a->memory + sizeof(fetched), sizeof(fetched)), 0);
	assert_true(node_counter(a, "tid_requests") && holds_nothing(a) && holds_nothing(b));
}

TEST(mixed_requests_keep_their_order_under_every_fault)
{
	const char *wanted = getenv("PLV_TEST_SEEDS");

	for (unsigned int seed = wanted ? strtoul(wanted, NULL, 10) : 10; seed; seed--) {
		net_teardown(NULL);
		net_setup(NULL);
		run_mixed(seed);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		NET_TEST(peer_without_it_sees_no_vendor_opcode),
		NET_TEST(terms_are_agreed_after_connecting_and_again_after_an_error),
		NET_TEST(peer_of_another_version_gets_plain_rc),
		NET_TEST(end_that_has_not_agreed_yet_leaves_a_dead_path),
		NET_TEST(resync_recovers_from_silence_and_old_generations_are_dropped),
		NET_TEST(last_byte_of_a_write_lands_after_a_lost_packet),
		NET_TEST(qps_wait_for_flows_first_come_first_served),
		NET_TEST(error_reset_destroy_and_deregistration_release_everything),
		NET_TEST(data_on_the_way_does_not_touch_a_deregistered_region),
		NET_TEST(silent_requester_loses_its_flows_and_can_go_on_later),
		NET_TEST(requests_whose_data_never_arrives_time_out),
		NET_TEST(lowered_link_mtu_fails_the_next_request_but_not_one_under_way),
		NET_TEST(read_goes_as_plain_rc_when_only_its_shorter_replies_fit_the_link),
		NET_TEST(fast_key_revived_without_the_right_to_write_takes_no_granted_data),
		NET_TEST(read_that_may_wait_for_ever_lets_others_have_its_flows_and_ends_later),
		NET_TEST(read_of_a_dead_peer_lets_others_have_its_flows_and_still_times_out),
		NET_TEST(
			segment_that_was_whole_when_its_flow_was_given_up_does_not_stall_its_request),
		NET_TEST(
			grant_that_arming_a_cq_sends_is_covered_by_the_gate_that_deregistration_closes),
		NET_TEST(mixed_requests_keep_their_order_under_every_fault),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
