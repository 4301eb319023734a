/* SPDX-License-Identifier: BSD-3-Clause */
/* What the adapter does for a correct driver, above all in ways that only Linux's driver uses. */
#include "raw.h"

#define SOURCE 0x100
#define TARGET 0x200
#define FAST 0x300
#define SIGNALED(opcode) (ERDMA_SQE_SIGNALED | ERDMA_PUT(ERDMA_SQE_OPCODE, opcode))

static void
test_options_show_in_registers_and_capabilities(void **state)
{
	struct raw *raw = raw_open(state, "personality=RoCE,mac=52:54:00:12:34:56,atomics=off");

	assert_int_equal(emu_bar_read(raw->emu, ERDMA_REG_PROTO, 4), 1);
	assert_int_equal(emu_bar_read(raw->emu, ERDMA_REG_MAC_HIGH, 4), 0x5254);
	assert_int_equal(emu_bar_read(raw->emu, ERDMA_REG_MAC_LOW, 4), 0x00123456);
	assert_int_equal(raw_word_command(raw, ERDMA_CMD_QUERY_DEVICE, 0), 0);
	assert_int_equal(raw->result[0] >> 24 & 0xff, 0x38);
	raw_close(raw);
}

static void
test_stopped_qp_flushes_later_posts_only_after_reflush(void **state)
{
	struct raw *raw = raw_open(state, "");
	struct raw_qp a, b;

	raw_pair(raw, &a, &b);
	for (int i = 0; i < 8; i++)
		raw_post_send(raw, &a, ERDMA_SQE_SIGNALED);
	assert_int_equal(raw_set_state(raw, &a, ERDMA_IWARP_CLOSING), 0);
	for (int i = 0; i < 2; i++)
		raw_post_send(raw, &a, ERDMA_SQE_SIGNALED);
	raw_post_recv(raw, &a, 0, 0);
	for (int i = 0; i < 8; i++)
		assert_int_equal(raw_expect(raw, &a, ERDMA_WC_FLUSHED).index, i);
	raw_expect_nothing(raw, &a);
	assert_int_equal(raw_reflush(raw, &a), 0);
	assert_int_equal(raw_expect(raw, &a, ERDMA_WC_FLUSHED).queue, ERDMA_QUEUE_RQ);
	for (int i = 8; i < 10; i++)
		assert_int_equal(raw_expect(raw, &a, ERDMA_WC_FLUSHED).index, i);
	assert_int_equal(raw_reflush(raw, &a), 0);
	raw_expect_nothing(raw, &a);
	raw_close(raw);
}

static void
test_indices_and_wqes_wrap(void **state)
{
	struct raw *raw = raw_open(state, "");
	const uint8_t *target = raw_register_page(raw, TARGET);
	struct {
		struct erdma_sqe_send send;
		uint32_t data[20];
	} wqe = { .send = { SIGNALED(ERDMA_OP_SEND_IMM) | ERDMA_SQE_INLINE |
				    ERDMA_PUT(ERDMA_SQE_COUNT, sizeof(wqe.data)),
			    { RTE_BE32(0x01020304) },
			    sizeof(wqe.data) } };
	struct raw_qp a, b;

	raw_pair(raw, &a, &b);
	for (uint32_t i = 0; i < 70000; i++) {
		struct raw_completion received;

		wqe.data[0] = wqe.data[19] = i;
		raw_post_recv(raw, &b, TARGET, sizeof(wqe.data));
		raw_queue(&a, &wqe, sizeof(wqe));
		raw_ring_sq(raw, &a);
		assert_int_equal(raw_expect(raw, &a, ERDMA_WC_SUCCESS).index, (uint16_t)(3 * i));
		received = raw_expect(raw, &b, ERDMA_WC_SUCCESS);
		assert_int_equal(received.index, (uint16_t)i);
		assert_int_equal(received.opcode, ERDMA_OP_RECV_SEND_IMM);
		assert_int_equal(received.raw.imm, 0x01020304);
		assert_memory_equal(target, wqe.data, sizeof(wqe.data));
	}
	raw_close(raw);
}

static void
test_passive_end_may_send_before_its_peer_connects(void **state)
{
	struct raw *raw = raw_open(state, "timeout=14");
	struct raw_qp a, b;

	raw_create_qp(raw, &a, 1, ERDMA_QP_RC);
	raw_create_qp(raw, &b, 2, ERDMA_QP_RC);
	raw_post_recv(raw, &b, 0, 0);
	raw_connect(raw, &a, &b);
	raw_post_send(raw, &a, 0);
	raw_expect_nothing(raw, &b);
	raw_connect(raw, &b, &a);
	raw_expect(raw, &b, ERDMA_WC_SUCCESS);
	raw_expect(raw, &a, ERDMA_WC_SUCCESS);
	raw_close(raw);
}

static void
test_silent_peer_exhausts_retries(void **state)
{
	struct raw *raw = raw_open(state, "timeout=6");
	struct raw_qp a, absent = { .num = 9 };

	raw_create_qp(raw, &a, 2, ERDMA_QP_RC);
	raw_connect(raw, &a, &absent);
	raw_post_send(raw, &a, 0);
	raw_expect(raw, &a, ERDMA_WC_RETRY_EXCEEDED);
	raw_close(raw);
}

static void
test_denied_access_fails_both_ends_and_names_a_local_reason(void **state)
{
	struct raw *raw = raw_open(state, "");
	struct raw_qp a, b;

	raw_register_page(raw, SOURCE);
	raw_register_page(raw, TARGET);
	raw_pair(raw, &a, &b);
	raw_post_write(raw, &a, SOURCE, TARGET, RAW_START + 1, ERDMA_PAGE_SIZE);
	raw_expect(raw, &a, ERDMA_WC_RECV_BAD_KEY);
	raw_expect_event(raw, ERDMA_EVENT_ACCESS, b.num);

	raw_create_qp(raw, &a, 4, ERDMA_QP_RC);
	raw_connect(raw, &a, &a);
	raw_post_write(raw, &a, SOURCE, TARGET, RAW_START, ERDMA_PAGE_SIZE + 1);
	raw_expect(raw, &a, ERDMA_WC_SEND_BOUNDS);
	raw_close(raw);
}

static void
test_cq_fires_once_for_each_arming(void **state)
{
	struct raw *raw = raw_open(state, "");
	const struct erdma_eqe *eqe;
	struct raw_qp a, b;

	raw_pair(raw, &a, &b);
	for (int i = 0; i < 3; i++)
		raw_post_recv(raw, &b, 0, 0);
	raw_post_send(raw, &a, 0);
	assert_null(raw_next_event(raw, &raw->ceq));
	raw_arm(raw, &b, ERDMA_CQ_DB_SOLICITED);
	assert_null(raw_next_event(raw, &raw->ceq));
	raw_post_send(raw, &a, ERDMA_SQE_SOLICITED);
	raw_post_send(raw, &a, ERDMA_SQE_SOLICITED);
	eqe = raw_next_event(raw, &raw->ceq);
	assert_non_null(eqe);
	assert_int_equal(ERDMA_GET(ERDMA_CEQE_CQN, eqe->header), b.num);
	assert_null(raw_next_event(raw, &raw->ceq));
	assert_int_equal(raw->interrupts[1], 1);

	/* Arming behind the PI fires at once, but the EQ interrupts only once it is armed again. */
	raw_arm(raw, &b, 0);
	assert_int_equal(raw->interrupts[1], 1);
	raw_ring(raw, &raw->ceq, ERDMA_EQ_DB_ARM | raw->ceq.index);
	assert_non_null(raw_next_event(raw, &raw->ceq));
	assert_int_equal(raw->interrupts[1], 2);
	raw_close(raw);
}

static void
test_full_eq_loses_no_event(void **state)
{
	struct raw *raw = raw_open(state, "");
	struct raw_qp qps[RAW_EQ_DEPTH + 2];
	const struct erdma_eqe *eqe;
	uint32_t fired = 0;

	for (uint32_t i = 0; i < RTE_DIM(qps); i++) {
		raw_create_qp(raw, &qps[i], i + 1, ERDMA_QP_RC);
		raw_post_recv(raw, &qps[i], 0, 0);
		raw_arm(raw, &qps[i], 0);
		assert_int_equal(raw_set_state(raw, &qps[i], ERDMA_IWARP_ERROR), 0);
	}
	while ((eqe = raw_next_event(raw, &raw->ceq))) {
		fired |= 1u << (ERDMA_GET(ERDMA_CEQE_CQN, eqe->header) - 1);
		raw_ring(raw, &raw->ceq, ERDMA_EQ_DB_ARM | raw->ceq.index);
	}
	assert_int_equal(fired, (1u << RTE_DIM(qps)) - 1);
	assert_int_equal(raw->ceq.index, RTE_DIM(qps));
	raw_close(raw);
}

static void
queue_read(struct raw_qp *qp, uint32_t opcode, uint32_t lkey, uint64_t to, uint32_t rkey)
{
	struct erdma_sqe_read read = { SIGNALED(opcode), lkey,	   8, lkey,
				       (uint32_t)to,	 to >> 32, 0, { RAW_START, 8, rkey } };

	raw_queue(qp, &read, sizeof(read));
}

static void
test_local_dma_key_takes_bus_addresses_but_no_peer(void **state)
{
	struct raw *raw = raw_open(state, "personality=roce");
	uint8_t *source = raw_register_page(raw, SOURCE), *target = raw_alloc(raw, 1);
	struct raw_qp a, b;
	uint32_t key;

	assert_int_equal(raw_word_command(raw, ERDMA_CMD_QUERY_DEVICE, 0), 0);
	key = ERDMA_GET(ERDMA_DEV1_DMA_KEY, raw->result[1]);
	assert_int_equal(key >> 16, 0x4ac0); /* as the vendor's driver expects */
	raw_pair(raw, &a, &b);
	source[7] = 42;
	queue_read(&a, ERDMA_OP_READ, key, raw_iova(raw, target), SOURCE);
	raw_post_write(raw, &a, SOURCE, key, raw_iova(raw, target + 8), 8);
	raw_expect(raw, &a, ERDMA_WC_SUCCESS);
	raw_expect(raw, &a, ERDMA_WC_RECV_BAD_KEY);
	assert_int_equal(target[7], 42);
	assert_int_equal(target[15], 0);
	raw_close(raw);
}

static void
queue_fast_registration(struct raw_qp *qp, uint32_t key, enum erdma_fast_reg_mode mode,
			uint64_t page)
{
	struct erdma_sqe_reg reg = {
		.header = ERDMA_PUT(ERDMA_SQE_OPCODE, ERDMA_OP_FAST_REG),
		.start = RAW_START,
		.length = ERDMA_PAGE_SIZE,
		.key = key,
		.attributes = ERDMA_PUT(ERDMA_FAST_REG_PAGES, 1) |
			      ERDMA_PUT(ERDMA_FAST_REG_MODE, mode) |
			      ERDMA_PUT(ERDMA_FAST_REG_RIGHTS, ERDMA_RIGHT_REMOTE_WRITE),
		.pages = { page },
	};

	raw_queue(qp, &reg, mode == ERDMA_FAST_REG_TABLE ? ERDMA_BLOCK_SIZE : sizeof(reg));
}

static void
test_fast_registrations_in_one_burst_each_see_their_own_pages(void **state)
{
	struct raw *raw = raw_open(state, "");
	uint8_t *source = raw_register_page(raw, SOURCE), *pages = raw_alloc(raw, 2);
	uint64_t *table = raw_alloc(raw, 1);
	union erdma_cmd fast = raw_region(raw, FAST, 1, table, 8);
	struct raw_qp a, b;

	fast.reg_mr.key &= ~ERDMA_MR_VALID;
	fast.reg_mr.access |= ERDMA_PUT(ERDMA_MR_TYPE, ERDMA_MR_FAST);
	assert_int_equal(raw_command(raw, ERDMA_CMD_REG_MR, fast), 0);
	raw_pair(raw, &a, &b);
	source[0] = 42;
	table[0] = raw_iova(raw, pages + ERDMA_PAGE_SIZE);
	queue_fast_registration(&a, FAST + 1, ERDMA_FAST_REG_INLINE, raw_iova(raw, pages));
	queue_read(&a, ERDMA_OP_READ_INV, FAST + 1, RAW_START, SOURCE);
	queue_fast_registration(&a, FAST + 2, ERDMA_FAST_REG_TABLE, 0);
	queue_read(&a, ERDMA_OP_READ_INV, FAST + 2, RAW_START + 8, SOURCE);
	queue_read(&a, ERDMA_OP_READ_INV, FAST + 2, RAW_START, SOURCE);
	raw_ring_sq(raw, &a);
	assert_int_equal(raw_expect(raw, &a, ERDMA_WC_SUCCESS).opcode, ERDMA_OP_READ_INV);
	raw_expect(raw, &a, ERDMA_WC_SUCCESS);
	raw_expect(raw, &a, ERDMA_WC_SEND_BAD_KEY);
	raw_expect_nothing(raw, &a);
	assert_int_equal(pages[0], 42);
	assert_int_equal(pages[ERDMA_PAGE_SIZE], 0);
	assert_int_equal(pages[ERDMA_PAGE_SIZE + 8], 42);
	raw_close(raw);
}

static void
test_adjacent_pages_need_few_walks(void **state)
{
	const uint32_t count = 512;
	struct raw *raw = raw_open(state, "");
	uint8_t *memory[2];
	struct raw_qp a, b;

	for (uint32_t side = 0; side < 2; side++) {
		uint64_t *table = raw_alloc(raw, 1);

		memory[side] = raw_alloc(raw, count);
		for (size_t i = 0; i < count; i++) {
			table[i] = raw_iova(raw, memory[side] + i * ERDMA_PAGE_SIZE);
			memset(memory[side] + i * ERDMA_PAGE_SIZE, side ? 0 : (int)i,
			       ERDMA_PAGE_SIZE);
		}
		assert_int_equal(
			raw_command(raw, ERDMA_CMD_REG_MR,
				    raw_region(raw, side ? TARGET : SOURCE, 1, table, count)),
			0);
	}
	raw_pair(raw, &a, &b);
	raw->maps = 0;
	raw_post_write(raw, &a, SOURCE, TARGET, RAW_START, count * ERDMA_PAGE_SIZE);
	raw_expect(raw, &a, ERDMA_WC_SUCCESS);
	assert_memory_equal(memory[0], memory[1], (size_t)count * ERDMA_PAGE_SIZE);
	assert_in_range(raw->maps, 4, 16);
	raw_close(raw);
}

static void
post_datagram(struct raw *raw, struct raw_qp *qp, const struct raw_qp *to, uint32_t length)
{
	struct {
		struct erdma_sqe_datagram datagram;
		struct erdma_sge sge;
	} wqe = { { SIGNALED(ERDMA_OP_SEND) | ERDMA_PUT(ERDMA_SQE_COUNT, 1), 0, length, 0, to->num,
		    5, 0 },
		  { RAW_START, length, SOURCE } };

	raw_queue(qp, &wqe, sizeof(wqe));
	raw_ring_sq(raw, qp);
}

static void
test_datagrams_follow_the_mtu_and_are_counted(void **state)
{
	struct raw *raw = raw_open(state, "personality=roce");
	struct erdma_response_stats *stats = raw_alloc(raw, 1);
	union erdma_cmd ah = { .ah = { 0, RAW_PD, 5, raw_own_av(raw) } };
	union erdma_cmd query = { .query = { .buffer = raw_iova(raw, stats), .length = 256 } };
	struct raw_completion received;
	struct raw_qp a, b;

	raw_register_page(raw, SOURCE);
	raw_register_page(raw, TARGET);
	assert_int_equal(raw_command(raw, ERDMA_CMD_CREATE_AH, ah), 0);
	assert_int_equal(raw_word_command(raw, ERDMA_CMD_CONF_MTU, 2200), 0);
	raw_create_qp(raw, &a, 2, ERDMA_QP_UD);
	raw_create_qp(raw, &b, 3, ERDMA_QP_UD);
	raw_connect(raw, &a, NULL);
	raw_connect(raw, &b, NULL);
	raw_post_recv(raw, &b, TARGET, ERDMA_PAGE_SIZE);
	post_datagram(raw, &a, &b, 2048);
	post_datagram(raw, &a, &b, 2049);
	raw_expect(raw, &a, ERDMA_WC_SUCCESS);
	raw_expect(raw, &a, ERDMA_WC_SEND_MALFORMED);
	received = raw_expect(raw, &b, ERDMA_WC_SUCCESS);
	assert_int_equal(received.length, PLV_GRH_SIZE + 2048);
	assert_int_equal(rte_be_to_cpu_32(received.raw.datagram), a.num);

	assert_int_equal(raw_command(raw, ERDMA_CMD_GET_STATS, query), 0);
	assert_int_equal(stats->head.magic, 0x5566);
	assert_int_equal(stats->values[ERDMA_STAT_TX_REQUESTS], 2);
	assert_int_equal(stats->values[ERDMA_STAT_RX_PACKETS], 1);
	assert_true(stats->values[ERDMA_STAT_RX_BYTES] >= 2048);
	raw_close(raw);
}

static void
test_datagram_cannot_overtake_a_receive_posted_before_it(void **state)
{
	struct raw *from = raw_open(state, "personality=roce");
	struct raw *to = raw_open(state, "personality=roce");
	union erdma_cmd ah = { .ah = { 0, RAW_PD, 5, raw_own_av(to) } };
	struct raw_qp a, b;
	int fd;

	raw_register_page(from, SOURCE);
	raw_register_page(to, TARGET);
	assert_int_equal(raw_command(from, ERDMA_CMD_CREATE_AH, ah), 0);
	raw_create_qp(from, &a, 2, ERDMA_QP_UD);
	raw_create_qp(to, &b, 3, ERDMA_QP_UD);
	raw_connect(from, &a, NULL);
	raw_connect(to, &b, NULL);
	raw_post_recv(to, &b, TARGET, ERDMA_PAGE_SIZE);
	post_datagram(from, &a, &b, 8);
	/* Preparing to sleep serves peers without a look at the records. */
	for (int round = 0; round < 100; round++) {
		emu_run(from->emu);
		emu_prepare_sleep(to->emu, &fd);
	}
	raw_expect(to, &b, ERDMA_WC_SUCCESS);
	raw_close(to);
	raw_close(from);
}

/* Most of these rest, so that a round does not read their records. */
static void
test_datagram_finds_the_receive_of_any_of_200_qps(void **state)
{
	struct raw *raw = raw_open(state, "personality=roce");
	union erdma_cmd ah = { .ah = { 0, RAW_PD, 5, raw_own_av(raw) } };
	struct raw_qp qps[200];

	raw_register_page(raw, SOURCE);
	raw_register_page(raw, TARGET);
	assert_int_equal(raw_command(raw, ERDMA_CMD_CREATE_AH, ah), 0);
	for (uint32_t i = 0; i < RTE_DIM(qps); i++) {
		raw_create_qp(raw, &qps[i], 2 + i, ERDMA_QP_UD);
		raw_connect(raw, &qps[i], NULL);
	}
	for (uint32_t i = 1; i < RTE_DIM(qps); i++) {
		raw_post_recv(raw, &qps[i], TARGET, ERDMA_PAGE_SIZE);
		post_datagram(raw, &qps[0], &qps[i], 8);
		raw_expect(raw, &qps[0], ERDMA_WC_SUCCESS);
		raw_expect(raw, &qps[i], ERDMA_WC_SUCCESS);
	}
	raw_close(raw);
}

static void
test_ends_that_do_not_mirror_each_other_cannot_talk(void **state)
{
	struct raw *raw = raw_open(state, "timeout=6");

	for (uint32_t mistake = 0; mistake < 4; mistake++) {
		struct raw_qp a, b;

		raw_create_qp(raw, &a, 2 + 2 * mistake, ERDMA_QP_RC);
		raw_create_qp(raw, &b, 3 + 2 * mistake, ERDMA_QP_RC);
		raw_connect(raw, &a, &b);

		union erdma_cmd cmd = raw_iwarp_connection(raw, &b, &a);

		cmd.modify_iwarp.local_port ^= mistake == 0 ? RTE_BE16(0x100) : 0;
		cmd.modify_iwarp.remote_port ^= mistake == 1 ? RTE_BE16(0x100) : 0;
		cmd.modify_iwarp.recv_next ^= mistake == 2 ? 1 : mistake == 3 ? 1u << 30 : 0;
		assert_int_equal(raw_command(raw, ERDMA_CMD_MODIFY_QP, cmd), 0);
		raw_post_recv(raw, &b, 0, 0);
		raw_post_send(raw, &a, 0);
		raw_expect(raw, &a, ERDMA_WC_RETRY_EXCEEDED);
		raw_expect_nothing(raw, &b);
	}
	raw_close(raw);
}

static void
test_flow_has_one_qp_until_that_stops(void **state)
{
	struct raw *raw = raw_open(state, "");
	struct raw_qp a, b, other;

	raw_pair(raw, &a, &b);
	raw_create_qp(raw, &other, 9, ERDMA_QP_RC);

	union erdma_cmd cmd = raw_iwarp_connection(raw, &a, &b);

	assert_int_equal(raw_command(raw, ERDMA_CMD_MODIFY_QP, cmd), EINVAL);
	raw_expect_fault(raw, EMU_FAULT_COMMAND, "connected already");
	cmd.modify_iwarp.target += other.num - a.num;
	assert_int_equal(raw_command(raw, ERDMA_CMD_MODIFY_QP, cmd), EADDRINUSE);
	assert_int_equal(raw_set_state(raw, &a, ERDMA_IWARP_ERROR), 0);
	assert_int_equal(raw_command(raw, ERDMA_CMD_MODIFY_QP, cmd), 0);
	raw_close(raw);
}

static void
test_reset_qp_starts_at_index_zero_whatever_its_record_held(void **state)
{
	struct raw *raw = raw_open(state, "personality=roce");
	struct erdma_sqe_write empty = { .header = ERDMA_SQE_SIGNALED };
	struct raw_qp a;

	raw_create_qp(raw, &a, 2, ERDMA_QP_RC);
	for (int round = 0; round < 3; round++) {
		raw_connect(raw, &a, &a);
		raw_expect_nothing(raw, &a);
		raw_queue(&a, &empty, sizeof(empty));
		raw_ring_sq(raw, &a);
		assert_int_equal(raw_expect(raw, &a, ERDMA_WC_SUCCESS).index, 0);
		assert_int_equal(raw_set_state(raw, &a, ERDMA_ROCE_RESET), 0);
		a.sq.index = 0;
	}
	raw_close(raw);
}

static void
test_reset_stops_all_dma_and_ignores_a_late_handler(void **state)
{
	struct raw *raw = raw_open(state, "");
	struct raw_qp a, b;

	raw_register_page(raw, SOURCE);
	raw_pair(raw, &a, &b);
	raw_post_send(raw, &a, 0);
	raw_write(raw, ERDMA_REG_CTRL, ERDMA_CTRL_RESET, 4);
	raw->used_pages = 0;
	emu_forget_mappings(raw->emu);
	raw_settle(raw);
	assert_int_equal(emu_bar_read(raw->emu, ERDMA_REG_STATUS, 4), 0);
	assert_int_equal(raw->soft->count.qps, 0);
	raw_ring(raw, &raw->answers, ERDMA_CQ_DB_ARM);
	raw_ring(raw, &raw->aeq, ERDMA_EQ_DB_ARM);
	raw_close(raw);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RAW_TEST_WITH(test_options_show_in_registers_and_capabilities, trapped),
		RAW_TEST(test_stopped_qp_flushes_later_posts_only_after_reflush),
		RAW_TEST(test_indices_and_wqes_wrap),
		RAW_TEST(test_passive_end_may_send_before_its_peer_connects),
		RAW_TEST(test_silent_peer_exhausts_retries),
		RAW_TEST(test_denied_access_fails_both_ends_and_names_a_local_reason),
		RAW_TEST(test_cq_fires_once_for_each_arming),
		RAW_TEST(test_full_eq_loses_no_event),
		RAW_TEST(test_local_dma_key_takes_bus_addresses_but_no_peer),
		RAW_TEST(test_fast_registrations_in_one_burst_each_see_their_own_pages),
		RAW_TEST(test_adjacent_pages_need_few_walks),
		RAW_TEST(test_datagrams_follow_the_mtu_and_are_counted),
		RAW_TEST_WITH(test_datagram_cannot_overtake_a_receive_posted_before_it, untrapped),
		RAW_TEST(test_datagram_finds_the_receive_of_any_of_200_qps),
		RAW_TEST(test_ends_that_do_not_mirror_each_other_cannot_talk),
		RAW_TEST(test_flow_has_one_qp_until_that_stops),
		RAW_TEST(test_reset_qp_starts_at_index_zero_whatever_its_record_held),
		RAW_TEST(test_reset_stops_all_dma_and_ignores_a_late_handler),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
