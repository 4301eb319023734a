/* SPDX-License-Identifier: BSD-3-Clause */
/* Each mistake that a driver can make is a fault of the right kind, and never a crash. */
#include "raw.h"

#define SOURCE 0x100
#define TARGET 0x200

static void
test_write_to_unmapped_page_is_dma_fault(void **state)
{
	struct raw *raw = raw_open(state, "");
	uint8_t *source = raw_register_page(raw, SOURCE), *target = raw_register_page(raw, TARGET);
	struct raw_qp a, b;

	raw_pair(raw, &a, &b);
	raw_post_write(raw, &a, SOURCE, TARGET, RAW_START, 8);
	raw_expect(raw, &a, ERDMA_WC_SUCCESS);
	raw_unmap(raw, target);
	source[0] = 1;
	raw_post_write(raw, &a, SOURCE, TARGET, RAW_START, 8);
	raw_expect(raw, &a, ERDMA_WC_RECV_BAD_KEY);
	raw_expect_fault(raw, EMU_FAULT_DMA, "region 2");
	assert_int_equal(target[0], 0);
	raw_close(raw);
}

static void
test_unmapped_rings_are_dma_faults_and_raise_events(void **state)
{
	struct raw *raw = raw_open(state, "");
	struct raw_qp a, b;

	raw_pair(raw, &a, &b);
	raw_unmap(raw, a.sq.entries);
	raw_post_send(raw, &a, 0);
	raw_expect_fault(raw, EMU_FAULT_DMA, "SQ 2");
	raw_expect_event(raw, ERDMA_EVENT_QP_FATAL, a.num);

	raw_unmap(raw, b.cq.entries);
	raw_post_recv(raw, &b, 0, 0);
	assert_int_equal(raw_set_state(raw, &b, ERDMA_IWARP_ERROR), 0);
	raw_expect_fault(raw, EMU_FAULT_DMA, "CQ 3");
	raw_expect_event(raw, ERDMA_EVENT_CQ_ERROR, b.num);
	raw_close(raw);
}

static void
test_unmapped_record_is_one_dma_fault(void **state)
{
	struct raw *raw = raw_open(state, "");
	struct raw_qp a, b;

	raw_pair(raw, &a, &b);
	raw_unmap(raw, a.rq.record);
	raw_post_recv(raw, &a, 0, 0);
	raw_expect_fault(raw, EMU_FAULT_DMA, "record of RQ 2");
	raw_close(raw);
}

static void
test_init_with_unmapped_or_odd_ring_never_finishes(void **state)
{
	struct raw *raw = raw_open(state, "");

	raw_write(raw, ERDMA_REG_AEQ_DEPTH, 3, 4);
	raw_write(raw, ERDMA_REG_CTRL, ERDMA_CTRL_INIT, 4);
	raw_expect_fault(raw, EMU_FAULT_REGISTER, "power of two");
	raw_unmap(raw, raw->commands.entries);
	raw_write(raw, ERDMA_REG_CTRL, ERDMA_CTRL_INIT, 4);
	raw_expect_fault(raw, EMU_FAULT_DMA, "command SQ");
	assert_int_equal(emu_bar_read(raw->emu, ERDMA_REG_STATUS, 4), 0);
	raw_close(raw);
}

static void
test_command_cq_that_is_never_armed_is_doorbell_fault(void **state)
{
	struct raw *raw = raw_open(state, "");

	raw->never_arms = true;
	while (raw->answers.index <= RAW_DEPTH)
		assert_int_equal(raw_word_command(raw, ERDMA_CMD_QUERY_DEVICE, 0), 0);
	raw_expect_fault(raw, EMU_FAULT_DOORBELL, "without being armed");
	raw_close(raw);
}

static void
test_one_doorbell_for_two_receives_is_doorbell_fault(void **state)
{
	struct raw *raw = raw_open(state, "");
	struct raw_qp a, b;

	raw_pair(raw, &a, &b);
	((struct erdma_rqe *)a.rq.entries)->header =
		ERDMA_PUT(ERDMA_RQ_DB_QPN, a.num) | ++a.rq.index;
	raw_post_recv(raw, &a, 0, 0);
	raw_expect_fault(raw, EMU_FAULT_DOORBELL, "ring for each");
	raw_close(raw);
}

static void
test_address_without_a_mac_is_command_fault(void **state)
{
	struct raw *raw = raw_open(state, "personality=roce");
	union erdma_cmd cmd = { .ah = { .pd = RAW_PD, .number = 1, .av = raw_own_av(raw) } };

	memset(cmd.ah.av.dest_mac, 0, sizeof(cmd.ah.av.dest_mac));
	assert_int_equal(raw_command(raw, ERDMA_CMD_CREATE_AH, cmd), EINVAL);
	raw_expect_fault(raw, EMU_FAULT_COMMAND, "no destination MAC");
	raw_close(raw);
}

static void
test_fast_registration_of_513_pages_is_descriptor_fault(void **state)
{
	struct raw *raw = raw_open(state, "");
	union erdma_cmd fast = raw_region(raw, TARGET, 1, raw_alloc(raw, 2), 513);
	const struct erdma_sqe_reg reg = {
		.header = ERDMA_PUT(ERDMA_SQE_OPCODE, ERDMA_OP_FAST_REG),
		.length = 513 * ERDMA_PAGE_SIZE,
		.key = TARGET,
		.attributes = ERDMA_PUT(ERDMA_FAST_REG_PAGES, 513) |
			      ERDMA_PUT(ERDMA_FAST_REG_MODE, ERDMA_FAST_REG_TABLE),
	};
	struct raw_qp a, b;

	fast.reg_mr.key &= ~ERDMA_MR_VALID;
	fast.reg_mr.access |= ERDMA_PUT(ERDMA_MR_TYPE, ERDMA_MR_FAST);
	assert_int_equal(raw_command(raw, ERDMA_CMD_REG_MR, fast), 0);
	raw_pair(raw, &a, &b);
	raw_queue(&a, &reg, ERDMA_BLOCK_SIZE);
	raw_ring_sq(raw, &a);
	raw_expect(raw, &a, ERDMA_WC_SEND_MALFORMED);
	raw_expect_fault(raw, EMU_FAULT_DESCRIPTOR, "513 in mode");
	raw_close(raw);
}

static void
refuse_region(struct raw *raw, union erdma_cmd cmd, const char *text)
{
	assert_int_equal(raw_command(raw, ERDMA_CMD_REG_MR, cmd), EINVAL);
	raw_expect_fault(raw, EMU_FAULT_TABLE, text);
}

static void
test_inconsistent_region_is_table_fault(void **state)
{
	struct raw *raw = raw_open(state, "mtt_va=off");
	const uint64_t *table = raw_alloc(raw, 1);
	union erdma_cmd cmd = raw_region(raw, TARGET, 1, table, 8);

	cmd.reg_mr.length_low++;
	refuse_region(raw, cmd, "touches 9 pages");
	cmd.reg_mr.length_low = ERDMA_PAGE_SIZE;
	refuse_region(raw, cmd, "do not touch 8 pages");
	cmd.reg_mr.key |= ERDMA_PUT(ERDMA_MR_VERSION, 1);
	refuse_region(raw, cmd, "version 1 at level 1");
	refuse_region(raw, raw_region(raw, TARGET, 2, table, 600), "MTT_VA");

	/* 4 GiB in pages of 1 GiB: level 0 has no room for the length's high word. */
	cmd = raw_region(raw, TARGET, 0, table, 4);
	cmd.reg_mr.length_low = 0;
	cmd.reg_mr.layout = ERDMA_PUT(ERDMA_MR_PAGE_SHIFT, 30) | 4;
	refuse_region(raw, cmd, "0 bytes do not touch 4 pages");

	cmd = raw_region(raw, TARGET, 0, table, 1);
	cmd.reg_mr.layout = ERDMA_PUT(ERDMA_MR_PAGE_SHIFT, ERDMA_PAGE_SHIFT + 1) | 1;
	refuse_region(raw, cmd, "larger than it needs");
	raw_close(raw);
}

static void
test_bad_entry_faults_only_when_its_page_is_used(void **state)
{
	struct raw *raw = raw_open(state, "");
	uint64_t *table = raw_alloc(raw, 1);
	struct raw_qp a, b;

	raw_register_page(raw, SOURCE);
	table[0] = raw_iova(raw, raw_alloc(raw, 2));
	table[1] = table[0] + ERDMA_PAGE_SIZE + 8;
	assert_int_equal(raw_command(raw, ERDMA_CMD_REG_MR, raw_region(raw, TARGET, 1, table, 2)),
			 0);
	raw_pair(raw, &a, &b);
	raw_post_write(raw, &a, SOURCE, TARGET, RAW_START, 8);
	raw_expect(raw, &a, ERDMA_WC_SUCCESS);
	raw_post_write(raw, &a, SOURCE, TARGET, RAW_START + ERDMA_PAGE_SIZE, 8);
	raw_expect(raw, &a, ERDMA_WC_RECV_BAD_KEY);
	raw_expect_fault(raw, EMU_FAULT_TABLE, "misaligned");
	raw_close(raw);
}

static void
test_unmapped_table_page_is_dma_fault(void **state)
{
	struct raw *raw = raw_open(state, "");
	const uint64_t *top = raw_alloc(raw, 1);
	struct raw_qp a, b;

	assert_int_equal(raw_command(raw, ERDMA_CMD_REG_MR, raw_region(raw, SOURCE, 2, top, 600)),
			 0);
	raw_register_page(raw, TARGET);
	raw_pair(raw, &a, &b);
	raw_post_write(raw, &a, SOURCE, TARGET, RAW_START, 8);
	raw_expect(raw, &a, ERDMA_WC_SEND_BAD_KEY);
	raw_expect_fault(raw, EMU_FAULT_DMA, "table entry");
	raw_close(raw);
}

static void
create_on_new_pages(struct raw *raw, struct raw_qp *qp, uint32_t num)
{
	assert_int_equal(raw_word_command(raw, ERDMA_CMD_ALLOC_DB, ERDMA_DB_ALL), 0);
	raw->page_set = raw->result[0];
	raw_create_qp(raw, qp, num, ERDMA_QP_RC);
}

static void
test_doorbell_on_another_pollers_page_is_doorbell_fault(void **state)
{
	struct raw *raw = raw_open(state, "");
	struct raw_qp a, b;
	uint32_t crossed;

	create_on_new_pages(raw, &a, 2);
	create_on_new_pages(raw, &b, 3);
	crossed = a.rq.doorbell;
	a.rq.doorbell = a.cq.doorbell;
	a.cq.doorbell = crossed;
	raw_post_recv(raw, &a, 0, 0);
	raw_arm(raw, &a, 0);

	a.sq.doorbell = b.sq.doorbell;
	raw_post_send(raw, &a, 0);
	raw_expect_fault(raw, EMU_FAULT_DOORBELL, "belongs on that page");
	a.rq.doorbell = b.rq.doorbell;
	raw_post_recv(raw, &a, 0, 0);
	raw_expect_fault(raw, EMU_FAULT_DOORBELL, "belongs on that page");
	a.cq.doorbell = ERDMA_CQ_SPACE;
	raw_arm(raw, &a, 0);
	raw_expect_fault(raw, EMU_FAULT_DOORBELL, "belongs on that page");
	raw_close(raw);
}

static void
test_doorbell_that_differs_from_its_record_is_ignored_fault(void **state)
{
	struct raw *raw = raw_open(state, "");
	struct erdma_sqe_write empty = { .header = ERDMA_SQE_SIGNALED };
	struct raw_qp a, b;

	raw_pair(raw, &a, &b);
	raw_queue(&a, &empty, sizeof(empty));
	raw_write(raw, a.sq.doorbell, ERDMA_PUT(ERDMA_SQ_DB_QPN, a.num) | 1, 8);
	raw_expect_fault(raw, EMU_FAULT_DOORBELL, "not in the record of SQ 2");
	*a.sq.record = ERDMA_PUT(ERDMA_SQ_DB_QPN, a.num) | 1;
	raw_expect_nothing(raw, &a);
	raw_write(raw, a.sq.doorbell, *a.sq.record, 4);
	raw_expect_fault(raw, EMU_FAULT_DOORBELL, "64-bit");
	raw_ring_sq(raw, &a);
	raw_expect(raw, &a, ERDMA_WC_SUCCESS);
	raw_close(raw);
}

static void
test_index_beyond_the_ring_is_doorbell_fault(void **state)
{
	struct raw *raw = raw_open(state, "");
	struct raw_qp a, b;

	raw_pair(raw, &a, &b);
	a.sq.index = RAW_DEPTH + 1;
	raw_ring_sq(raw, &a);
	raw_expect_fault(raw, EMU_FAULT_DOORBELL, "index 65");
	raw_expect_event(raw, ERDMA_EVENT_QP_FATAL, a.num);
	b.cq.index = 1;
	raw_arm(raw, &b, 0);
	raw_expect_fault(raw, EMU_FAULT_DOORBELL, "CQ 3");
	raw_ring(raw, &raw->ceq, ERDMA_EQ_DB_ARM | 1);
	raw_expect_fault(raw, EMU_FAULT_DOORBELL, "EQ 1");
	raw_close(raw);
}

static void
test_malformed_wqe_fails_in_its_turn_and_flushes_the_rest(void **state)
{
	static const struct {
		uint64_t flipped;
		const char *text;
	} cases[] = {
		{ ERDMA_PUT(ERDMA_SQE_OPCODE, 28), "opcode 30" },
		{ ERDMA_PUT(ERDMA_SQE_QPN, 4), "header" },
		{ ERDMA_PUT(ERDMA_SQE_PI, 8), "header" },
		{ ERDMA_SQE_DIRECT, "header" },
		{ ERDMA_PUT(ERDMA_SQE_COUNT, 7), "7 SGEs" },
		{ ERDMA_PUT(ERDMA_SQE_COUNT, 2), "48 bytes in 1 blocks" },
		{ ERDMA_PUT(ERDMA_SQE_COUNT, 97) | ERDMA_SQE_INLINE, "97 bytes inline" },
		{ ERDMA_PUT(ERDMA_SQE_COUNT, 8) | ERDMA_SQE_INLINE, "a length of 0" },
		{ ERDMA_PUT(ERDMA_SQE_OPCODE, ERDMA_OP_FETCH_ADD ^ ERDMA_OP_SEND), "no atomics" },
	};

	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		struct raw *raw = raw_open(state, "atomics=off");
		struct raw_completion failed;
		struct raw_qp a, b;

		raw_pair(raw, &a, &b);
		raw_post_recv(raw, &b, 0, 0);
		raw_post_recv(raw, &b, 0, 0);
		raw_post_send(raw, &a, 0);
		raw_post_send(raw, &a, cases[i].flipped);
		raw_post_send(raw, &a, 0);
		raw_expect(raw, &a, ERDMA_WC_SUCCESS);
		failed = raw_expect(raw, &a, ERDMA_WC_SEND_MALFORMED);
		assert_int_equal(failed.index, 1);
		assert_true(failed.opcode < ERDMA_OP_COUNT);
		raw_expect(raw, &a, ERDMA_WC_FLUSHED);
		raw_expect_fault(raw, EMU_FAULT_DESCRIPTOR, cases[i].text);
		raw_expect(raw, &b, ERDMA_WC_SUCCESS);
		raw_expect_nothing(raw, &b);
		raw_close(raw);
	}
}

static void
test_malformed_rqe_is_descriptor_fault(void **state)
{
	struct raw *raw = raw_open(state, "");
	struct raw_qp a, b;

	raw_pair(raw, &a, &b);
	raw_post_recv(raw, &b, 0, 0);
	((struct erdma_rqe *)b.rq.entries)->header++;
	raw_expect_fault(raw, EMU_FAULT_DESCRIPTOR, "RQ 3");
	raw_post_send(raw, &a, 0);
	raw_expect(raw, &b, ERDMA_WC_RECV_MALFORMED);
	raw_close(raw);
}

static void
test_impossible_command_fails_with_command_fault(void **state)
{
	static const struct {
		enum erdma_command code;
		union erdma_cmd cmd;
		const char *text;
	} cases[] = {
		{ 0x00d, { 0 }, "no command 0xd" },
		{ ERDMA_CMD_SET_GID, { 0 }, "no command 0xe" },
		{ ERDMA_CMD_ALLOC_DB, { .word.value = ERDMA_DB_ALL }, "no command 0x108" },
		{ ERDMA_CMD_QUERY_DEVICE, { .header = 1 }, "header" },
		{ ERDMA_CMD_DESTROY_QP, { .word.value = UINT32_MAX }, "no QP" },
		{ ERDMA_CMD_DESTROY_CQ, { .word.value = 2 }, "QPs use it" },
		{ ERDMA_CMD_DESTROY_EQ, { .eq.eqn = 1 }, "CQs use it" },
		{ ERDMA_CMD_DEREG_MR, { .word.value = 9 }, "no region 9" },
		{ ERDMA_CMD_CREATE_QP, { .word.value = 2 }, "in use" },
		{ ERDMA_CMD_CREATE_CQ, { .word.value = 9 }, "no completion EQ 0" },
		{ ERDMA_CMD_CREATE_EQ, { .eq = { .vector = 2, .eqn = 2, .type = 1 } }, "vector 2" },
		{ ERDMA_CMD_MODIFY_QP, { .word.value = 2 }, "iWARP state 0" },
		{ ERDMA_CMD_MODIFY_QP,
		  { .modify_iwarp = { .target = ERDMA_PUT(ERDMA_MODIFY_STATE, ERDMA_IWARP_RTS) | 2,
				      .peer = ERDMA_PEER_IPV6 } },
		  "IPv6" },
		{ ERDMA_CMD_MODIFY_QP,
		  { .modify_iwarp = { .target = ERDMA_PUT(ERDMA_MODIFY_STATE, ERDMA_IWARP_RTS) | 2,
				      .peer = 1 << 20 } },
		  "unknown bits" },
		{ ERDMA_CMD_MODIFY_QP,
		  { .word.value = ERDMA_PUT(ERDMA_MODIFY_STATE, ERDMA_IWARP_RTS) |
				  ERDMA_PUT(ERDMA_MODIFY_CONGESTION, 5) | 2 },
		  "congestion control 5" },
		{ ERDMA_CMD_GET_STATS, { 0 }, "response buffer" },
	};
	struct raw *raw = raw_open(state, "extend_db=off,ipv6=off,vectors=2");
	struct raw_qp qp;

	raw_create_qp(raw, &qp, 2, ERDMA_QP_RC);
	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		assert_int_equal(raw_command(raw, cases[i].code, cases[i].cmd), EINVAL);
		raw_expect_fault(raw, EMU_FAULT_COMMAND, cases[i].text);
	}
	raw_close(raw);
}

static void
test_stray_register_access_is_register_fault(void **state)
{
	struct raw *raw = raw_open(state, "");

	raw_write(raw, ERDMA_REG_VERSION, 0, 4);
	raw_expect_fault(raw, EMU_FAULT_REGISTER, "written at 0");
	assert_int_not_equal(emu_bar_read(raw->emu, ERDMA_REG_VERSION, 4), 0);
	emu_bar_read(raw->emu, EMU_BAR_SIZE, 4);
	raw_expect_fault(raw, EMU_FAULT_REGISTER, "read at");
	raw_write(raw, ERDMA_REG_CTRL, 3, 4);
	raw_expect_fault(raw, EMU_FAULT_REGISTER, "CTRL");
	raw_close(raw);
}

/* Keys and addresses are often small, so that some of the noise names real objects. */
static void
fill_with_noise(void *memory, size_t size, unsigned short seed[3])
{
	for (uint32_t *word = memory; size; size -= sizeof(*word), word++)
		*word = (uint32_t)jrand48(seed) & (nrand48(seed) % 2 ? UINT32_MAX : 0x303);
}

static void
test_random_wqes_each_complete_once(void **state)
{
	struct raw *raw = raw_open(state, "personality=roce,timeout=1");
	unsigned short seed[3] = { 1, 2, 3 };
	struct raw_qp a, b;

	raw_register_page(raw, SOURCE);
	raw_pair(raw, &a, &b);
	for (int round = 0; round < 2000; round++) {
		uint64_t wqe[ERDMA_WQE_MAX_BLOCKS * ERDMA_BLOCK_SIZE / 8];

		fill_with_noise(wqe, sizeof(wqe), seed);
		wqe[0] &= ~(ERDMA_SQE_BLOCKS | ERDMA_SQE_QPN | ERDMA_SQE_PI | ERDMA_SQE_DIRECT);
		raw_queue(&a, wqe, ERDMA_BLOCK_SIZE * (1 + nrand48(seed) % ERDMA_WQE_MAX_BLOCKS));
		raw_ring_sq(raw, &a);
		raw_settle(raw);
		assert_int_equal(raw_set_state(raw, &a, ERDMA_ROCE_ERROR), 0);
		raw_settle(raw);
		a.cq.index += raw_has_completion(&a);
		raw_expect_nothing(raw, &a);
		for (struct raw_qp *qp = &a; qp; qp = qp == &a ? &b : NULL) {
			assert_int_equal(raw_set_state(raw, qp, ERDMA_ROCE_RESET), 0);
			raw_connect(raw, qp, qp == &a ? &b : &a);
		}
		a.sq.index = 0;
	}
	assert_true(a.cq.index > 1900);
	raw->expected_faults = emu_stats(raw->emu)->faults_by_kind[EMU_FAULT_DESCRIPTOR];
	raw_close(raw);
}

static void
test_random_commands_are_each_answered(void **state)
{
	struct raw *raw = raw_open(state, "personality=roce");
	unsigned short seed[3] = { 4, 5, 6 };
	struct raw_qp a, b;

	raw_pair(raw, &a, &b);
	for (int round = 0; round < 20000; round++) {
		union erdma_cmd cmd;

		fill_with_noise(&cmd, sizeof(cmd), seed);
		cmd.header = 0;
		raw_command(raw, nrand48(seed) & 0x11f, cmd);
	}
	assert_int_equal(raw_word_command(raw, ERDMA_CMD_QUERY_DEVICE, 0), 0);
	raw_settle(raw);
	raw->expected_faults = emu_stats(raw->emu)->faults;
	assert_true(raw->expected_faults > raw->logged);
	raw_close(raw);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RAW_TEST(test_write_to_unmapped_page_is_dma_fault),
		RAW_TEST(test_unmapped_rings_are_dma_faults_and_raise_events),
		RAW_TEST(test_unmapped_record_is_one_dma_fault),
		RAW_TEST(test_init_with_unmapped_or_odd_ring_never_finishes),
		RAW_TEST(test_inconsistent_region_is_table_fault),
		RAW_TEST(test_bad_entry_faults_only_when_its_page_is_used),
		RAW_TEST(test_unmapped_table_page_is_dma_fault),
		RAW_TEST(test_doorbell_on_another_pollers_page_is_doorbell_fault),
		RAW_TEST_WITH(test_doorbell_that_differs_from_its_record_is_ignored_fault, trapped),
		RAW_TEST(test_index_beyond_the_ring_is_doorbell_fault),
		RAW_TEST(test_command_cq_that_is_never_armed_is_doorbell_fault),
		RAW_TEST_WITH(test_one_doorbell_for_two_receives_is_doorbell_fault, trapped),
		RAW_TEST(test_address_without_a_mac_is_command_fault),
		RAW_TEST(test_fast_registration_of_513_pages_is_descriptor_fault),
		RAW_TEST(test_malformed_wqe_fails_in_its_turn_and_flushes_the_rest),
		RAW_TEST(test_malformed_rqe_is_descriptor_fault),
		RAW_TEST(test_impossible_command_fails_with_command_fault),
		RAW_TEST_WITH(test_stray_register_access_is_register_fault, trapped),
		RAW_TEST(test_random_wqes_each_complete_once),
		RAW_TEST(test_random_commands_are_each_answered),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
