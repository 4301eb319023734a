/* SPDX-License-Identifier: BSD-3-Clause */
/* The ConnectX model reports what no correct driver does. */
#include "rig.h"

static void
expect_refusal(struct rig *rig, struct command command, enum cx_status status, const char *text)
{
	assert_int_equal(rig_try(rig, &command), status);
	rig_expect_fault(rig, EMU_FAULT_COMMAND, text);
}

static struct command
short_command(enum cx_command opcode, uint32_t number)
{
	return command_of(opcode, CX_SHORT_SIZE, number);
}

static struct command
with(struct command command, uint32_t field, uint32_t value)
{
	cx_set(command.in, field, value);
	return command;
}

static void
test_wrong_commands_are_refused(void **state)
{
	const enum cx_command alloc_xrcd = 0x80e;
	struct rig *rig = rig_open(state);
	struct command command = short_command(CX_CMD_QUERY_ADAPTER, 0);

	command.out_length = CX_SHORT_SIZE;
	expect_refusal(rig, command, CX_BAD_OUTPUT_LENGTH, "QUERY_ADAPTER: room for only 16");
	expect_refusal(rig, short_command(alloc_xrcd, 0), CX_BAD_OPCODE, "unknown command: 0x80e");
	expect_refusal(rig, short_command(CX_CMD_CREATE_CQ, 0), CX_BAD_INPUT_LENGTH, "not 272");
	expect_refusal(rig, command_of(CX_CMD_ALLOC_PD, 32, 0), CX_BAD_INPUT_LENGTH, "not 16");
	expect_refusal(rig, with(short_command(CX_CMD_ALLOC_PD, 0), CX_IN_MODIFIER, 1),
		       CX_BAD_PARAMETER, "modifier 0x1");
	expect_refusal(rig, with(short_command(CX_CMD_ALLOC_PD, 0), CX_IN_USER, 9), CX_BAD_RESOURCE,
		       "no user context 0x9");
	expect_refusal(rig, with(short_command(CX_CMD_QUERY_HCA_CAP, 0), CX_IN_MODIFIER, 9 << 1),
		       CX_BAD_PARAMETER, "page 0x9 is not advertised");
	expect_refusal(rig, with(short_command(CX_CMD_ACCESS_REG, 0), CX_REGISTER_ID, 0x9028),
		       CX_BAD_PARAMETER, "no register 0x9028");
	expect_refusal(rig, short_command(CX_CMD_DESTROY_CQ, 77), CX_BAD_RESOURCE, "no CQ 0x4d");
	rig_close(rig);
}

static void
test_each_reserved_bit_of_a_command_is_refused(void **state)
{
	struct rig *rig = rig_open(state);
	char text[32];

	for (uint32_t bit = 0x20; bit < 8 * CX_SHORT_SIZE; bit++) {
		if (bit - cx_first_bit(CX_IN_MODIFIER) < cx_width(CX_IN_MODIFIER))
			continue;
		snprintf(text, sizeof(text), "bit %#x is reserved", bit);
		expect_refusal(rig, with(short_command(CX_CMD_ALLOC_PD, 0), CX_FIELD(bit, 1), 1),
			       CX_BAD_PARAMETER, text);
	}
	rig_close(rig);
}

static void
test_features_that_are_not_advertised_are_reserved(void **state)
{
	const uint32_t signatures = CX_FIELD(0x20, 1), scatter_to_cqe = CX_FIELD(0x63f, 1);
	const uint32_t compression = CX_FIELD(0x11, 1), relaxed_ordering = CX_FIELD(0x0d, 1);
	struct rig *rig = rig_open(state);
	struct rig_qp qp;
	struct rig_cq cq;
	struct command command = rig_describe_qp(rig, &qp, CX_QP_RC);

	expect_refusal(rig, with(command, CX_QP_DATA + signatures, 1), CX_BAD_PARAMETER,
		       "CREATE_QP: bit 0xe0 is reserved");
	expect_refusal(rig, with(command, CX_QP_DATA + scatter_to_cqe, 1), CX_BAD_PARAMETER,
		       "bit 0x6ff");
	expect_refusal(rig, with(command, CX_QP_DATA + CX_QPC_TYPE, 3), CX_BAD_PARAMETER,
		       "type 0x3");
	expect_refusal(rig, with(command, CX_QP_DATA + CX_QPC_CLOCK, 0), CX_BAD_PARAMETER, "clock");
	expect_refusal(rig, with(command, CX_QP_DATA + CX_QPC_LOG_STREAMS, 1), CX_BAD_PARAMETER,
		       "streams");
	expect_refusal(rig, with(rig_describe_cq(rig, &cq), CX_DATA + compression, 1),
		       CX_BAD_PARAMETER, "bit 0x91");
	expect_refusal(rig,
		       with(rig_describe_key(rig, CX_KEY_PAGES), CX_DATA + relaxed_ordering, 1),
		       CX_BAD_PARAMETER, "bit 0x8d");
	/* No refusal has left anything behind that holds the CQ. */
	rig_run_short(rig, CX_CMD_DESTROY_CQ, qp.cq.number);
	rig_close(rig);
}

static void
test_starting_out_of_order_is_refused(void **state)
{
	const struct command init = command_of(CX_CMD_INIT_HCA, CX_INIT_HCA_SIZE, 0);
	const struct command set = command_of(CX_CMD_SET_HCA_CAP, CX_SHORT_SIZE + CX_CAPS_SIZE, 0);
	struct rig *rig = rig_power_on(state, "shm");

	expect_refusal(rig, init, CX_BAD_SYSTEM_STATE, "before ENABLE_HCA");
	rig_run_short(rig, CX_CMD_ENABLE_HCA, 0);
	expect_refusal(rig, short_command(CX_CMD_ENABLE_HCA, 0), CX_BAD_SYSTEM_STATE, "between");
	expect_refusal(rig,
		       with(short_command(CX_CMD_QUERY_PAGES, 0), CX_IN_MODIFIER, CX_BOOT_PAGES),
		       CX_BAD_SYSTEM_STATE, "before SET_ISSI");
	rig_run_short(rig, CX_CMD_SET_ISSI, CX_ISSI);
	expect_refusal(rig, short_command(CX_CMD_QUERY_HCA_CAP, 0), CX_BAD_SYSTEM_STATE,
		       "before the boot pages");
	rig_give_pages(rig, CX_BOOT_PAGES);
	expect_refusal(rig, set, CX_BAD_PARAMETER, "of the capabilities cannot change");
	expect_refusal(rig, init, CX_BAD_SYSTEM_STATE, "only 4 of 12 pages");
	expect_refusal(rig, short_command(CX_CMD_ALLOC_PD, 0), CX_BAD_SYSTEM_STATE, "between");
	rig_give_pages(rig, CX_INIT_PAGES);
	rig_run(rig, &(struct command[]){ init }[0]);
	expect_refusal(rig, set, CX_BAD_SYSTEM_STATE, "after INIT_HCA");
	rig_close(rig);
}

static void
test_stopping_out_of_order_is_refused(void **state)
{
	struct command take = with(short_command(CX_CMD_MANAGE_PAGES, 0), CX_PAGES_COUNT, 20);
	struct rig *rig = rig_open(state);
	struct rig_qp srq = rig_srq(rig), dct = rig_dct(rig, &srq);

	cx_set(take.in, CX_IN_MODIFIER, CX_TAKE_PAGES);
	expect_refusal(rig, short_command(CX_CMD_DEALLOC_PD, rig->pd), CX_RESOURCE_BUSY, "in use");
	expect_refusal(rig, short_command(CX_CMD_DESTROY_EQ, rig->eq), CX_RESOURCE_BUSY, "in use");
	expect_refusal(rig, short_command(CX_CMD_DESTROY_RMP, srq.number), CX_RESOURCE_BUSY,
		       "in use");
	expect_refusal(rig, short_command(CX_CMD_DESTROY_DCT, dct.number), CX_BAD_RESOURCE_STATE,
		       "not been drained");
	expect_refusal(rig, take, CX_BAD_SYSTEM_STATE, "after INIT_HCA");
	rig_run_short(rig, CX_CMD_TEARDOWN_HCA, 0);
	expect_refusal(rig, short_command(CX_CMD_DISABLE_HCA, 0), CX_BAD_SYSTEM_STATE,
		       "15 pages have not been taken back");
	rig_run(rig, &take);
	assert_int_equal(cx_get(take.out, CX_PAGES_RETURNED), 15);
	rig_run_short(rig, CX_CMD_DISABLE_HCA, 0);
	rig_start(rig);
	rig_close(rig);
}

static void
test_wrong_transitions_are_refused(void **state)
{
	struct rig *rig = rig_open(state);
	struct rig_qp qp = rig_qp(rig, CX_QP_RC), other;
	struct command init = rig_describe_move(rig, CX_CMD_RST2INIT_QP, &qp, qp.number);
	struct command ready = rig_describe_move(rig, CX_CMD_INIT2RTR_QP, &qp, qp.number);

	expect_refusal(rig, ready, CX_BAD_QP_STATE, "is in RESET");
	expect_refusal(rig, with(init, CX_QP_DATA + CX_QPC_PORT, 2), CX_BAD_PARAMETER, "port 2");
	rig_run(rig, &init);
	expect_refusal(rig, with(ready, CX_QP_DATA + CX_QPC_GID_INDEX, 5), CX_BAD_PARAMETER,
		       "GID 5 has not been set");
	expect_refusal(rig, with(ready, CX_QP_OPTIONS, CX_OPTION_PORT), CX_BAD_PARAMETER,
		       "options");
	expect_refusal(rig, with(ready, CX_QP_DATA + CX_QPC_LOG_READS_IN, 7), CX_BAD_PARAMETER,
		       "too many READs");
	assert_int_equal(rig_state(rig, &qp), CX_QP_INIT);
	rig_set_roce(rig, false);
	expect_refusal(rig, rig_describe_qp(rig, &other, CX_QP_UD), CX_BAD_SYSTEM_STATE, "RoCE");
	rig_close(rig);
}

static void
test_a_damaged_slot_or_mailbox_is_not_delivered(void **state)
{
	static const struct {
		bool in_mailbox;
		size_t offset;
		enum cx_delivery status;
		const char *text;
	} cases[] = {
		{ false, offsetof(struct cx_slot, type), CX_BAD_SLOT_TYPE, "type" },
		{ false, offsetof(struct cx_slot, reserved1), CX_RESERVED_NOT_ZERO, "reserved" },
		{ false, offsetof(struct cx_slot, in_length), CX_BAD_IN_LENGTH, "of input" },
		{ false, offsetof(struct cx_slot, out_length), CX_BAD_OUT_LENGTH, "of output" },
		{ false, offsetof(struct cx_slot, in_mailbox) + 7, CX_BAD_IN_POINTER, "is at" },
		{ true, offsetof(struct cx_mailbox, token), CX_BAD_TOKEN, "token" },
		{ true, offsetof(struct cx_mailbox, number), CX_BAD_MAILBOX_NUMBER, "number" },
	};
	struct rig *rig = rig_open(state);
	const struct command command = rig_describe_key(rig, CX_KEY_PAGES);

	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		rig_load(rig, &command);
		(cases[i].in_mailbox ? rig->mailboxes : (uint8_t *)rig->slot)[cases[i].offset] ^=
			0x40;
		assert_int_equal(rig_ring(rig), cases[i].status);
		rig_expect_fault(rig, EMU_FAULT_COMMAND, cases[i].text);
	}
	rig_close(rig);
}

static void
test_bad_rings_and_tables_are_refused(void **state)
{
	struct rig *rig = rig_open(state);
	struct rig_cq cq;
	const struct command create = rig_describe_cq(rig, &cq);
	struct command command = with(create, CX_DATA + CX_RING_LOG_DEPTH, 7);

	assert_int_equal(rig_try(rig, &command), CX_BAD_PARAMETER);
	rig_expect_fault(rig, EMU_FAULT_TABLE, "cannot lie in 1 pages");
	command = create;
	cx_set64(command.in + CX_LONG_SIZE, 0, CX_PAGE_SIZE);
	assert_int_equal(rig_try(rig, &command), CX_BAD_PARAMETER);
	rig_expect_fault(rig, EMU_FAULT_DMA, "0x1000 is not mapped");
	command = with(rig_describe_key(rig, CX_KEY_PAGES), CX_DATA + CX_MKC_FREE, 0);
	cx_set64(command.in, CX_DATA + CX_MKC_LENGTH, 1);
	assert_int_equal(rig_try(rig, &command), CX_BAD_PARAMETER);
	rig_expect_fault(rig, EMU_FAULT_TABLE, "cannot lie in 0 pages");
	rig_close(rig);
}

static void
test_a_malformed_wqe_fails_its_qp(void **state)
{
	static const struct {
		uint32_t field, value;
		const char *text;
	} cases[] = {
		{ CX_FIELD(0x00, 8), 1, "wrong index" },
		{ CX_FIELD(0x08, 16), 5, "wrong index" },
		{ CX_FIELD(0x18, 8), 0x15, "opcode 0x15" },
		{ CX_FIELD(0x20, 24), 0, "QPN" },
		{ CX_FIELD(0x3a, 6), 0, "0 bytes" },
		{ CX_FIELD(0x3a, 6), 1, "before its remote address" },
		{ CX_FIELD(0x40, 8), 1, "reserved" },
		{ CX_FIELD(0x48, 16), 1, "reserved" },
		{ CX_FIELD(0x58, 3), 7, "reserved" },
		{ CX_FIELD(0xe0, 32), 1, "reserved" },
		{ CX_FIELD(0x100, 32), CX_INLINE | 13, "inline" },
	};
	struct rig *rig = rig_open(state);
	uint8_t *data = rig_alloc(rig, 1);

	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		struct rig_qp qp = rig_loop(rig);
		struct wqe wqe = wqe_of(&qp, CX_OP_WRITE);

		wqe_add_remote(&wqe, rig_iova(rig, data), rig->key);
		wqe_add_data(rig, &wqe, data + 8, 8);
		cx_set(wqe.bytes, cases[i].field, cases[i].value);
		rig_stage(&qp, &wqe);
		wqe = wqe_of(&qp, CX_OP_NOP);
		rig_post(rig, &qp, &wqe);
		assert_int_equal(rig_poll(rig, &qp.cq, CX_CQE_SEND_ERROR).syndrome,
				 CX_ERR_LOCAL_QP_OP);
		assert_int_equal(rig_poll(rig, &qp.cq, CX_CQE_SEND_ERROR).syndrome, CX_ERR_FLUSHED);
		rig_expect_fault(rig, EMU_FAULT_DESCRIPTOR, cases[i].text);
		assert_int_equal(rig_state(rig, &qp), CX_QP_ERROR);
	}
	rig_close(rig);
}

static void
test_overrunning_a_receive_queue_is_fatal(void **state)
{
	struct rig *rig = rig_open(state);
	struct rig_qp qp = rig_loop(rig), srq = rig_srq(rig);

	qp.record->receives = RTE_BE32(RIG_DEPTH + 1);
	rig_expect_fault(rig, EMU_FAULT_DOORBELL, "17 more receives");
	assert_int_equal(rte_be_to_cpu_32(rig_event(rig, CX_EVENT_QP_FATAL).number), qp.number);
	((struct cx_srq_link *)srq.receives)->next = RTE_BE16(RIG_DEPTH);
	srq.record->receives = RTE_BE32(1);
	rig_expect_fault(rig, EMU_FAULT_DESCRIPTOR, "links to 16");
	rig_event(rig, CX_EVENT_SRQ_FATAL);
	rig_close(rig);
}

static void
test_wrong_doorbells_are_reported(void **state)
{
	struct rig *rig = rig_open(state);
	struct rig_qp qp = rig_loop(rig);
	struct wqe wqe = wqe_of(&qp, CX_OP_NOP);
	const struct cx_cq_doorbell ahead = { RTE_BE32(3), rte_cpu_to_be_32(qp.cq.number) };
	uint32_t own = rig->uar;

	rig->uar = own + 1;
	rig_write_uar(rig, CX_UAR_SEND, wqe.bytes, sizeof(uint64_t));
	rig_expect_fault(rig, EMU_FAULT_DOORBELL, "has not been allocated");
	rig->uar = rig_run_short(rig, CX_CMD_ALLOC_UAR, 0);
	rig_write_uar(rig, CX_UAR_SEND, wqe.bytes, sizeof(uint64_t));
	rig_expect_fault(rig, EMU_FAULT_DOORBELL, "not one of its queues");
	rig->uar = own;
	rig_write32(rig, own * CX_PAGE_SIZE + CX_UAR_SEND, 0);
	rig_expect_fault(rig, EMU_FAULT_DOORBELL, "4 bytes written at 0x800");
	rig_write32(rig, own * CX_PAGE_SIZE + CX_UAR_EQ_ARM,
		    rig->eq << CX_EQ_DOORBELL_EQN_SHIFT | 9);
	rig_expect_fault(rig, EMU_FAULT_DOORBELL, "index 9");
	rig_write_uar(rig, CX_UAR_CQ_ARM, &ahead, sizeof(ahead));
	rig_expect_fault(rig, EMU_FAULT_DOORBELL, "does not arm it");
	rig_write_uar(rig, CX_UAR_SEND, wqe.bytes, sizeof(uint64_t));
	rig_expect_fault(rig, EMU_FAULT_DOORBELL, "ends at 1, but the record has 0");
	rig_write32(rig, CX_REG_COMMAND_DOORBELL, 2);
	rig_expect_fault(rig, EMU_FAULT_DOORBELL, "slot 1 was rung, but not handed over");
	rig_write32(rig, CX_REG_FIRMWARE, 2);
	rig_expect_fault(rig, EMU_FAULT_REGISTER, "written at 0");
	rig_close(rig);
}

static void
test_blueflame_must_match_the_ring(void **state)
{
	struct rig *rig = rig_open(state);
	struct rig_qp qp = rig_loop(rig);
	struct wqe wqe = wqe_of(&qp, CX_OP_NOP);

	rig_stage(&qp, &wqe);
	wqe.control.imm = 1;
	rig_write_uar(rig, CX_UAR_SEND, wqe.bytes, CX_BLOCK_SIZE);
	rig_expect_fault(rig, EMU_FAULT_DOORBELL, "copy differs");
	wqe = wqe_of(&qp, CX_OP_NOP);
	rig_stage(&qp, &wqe);
	rig_write_uar(rig, CX_UAR_SEND, wqe.bytes, CX_SEGMENT_SIZE);
	wqe = wqe_of(&qp, CX_OP_NOP);
	rig_post(rig, &qp, &wqe);
	rig_expect_fault(rig, EMU_FAULT_DOORBELL, "register that holds 16");
	rig_close(rig);
}

static void
test_options_of_the_other_model_are_refused(void **state __rte_unused)
{
	struct emu_config config;
	PLV_DEVARGS(args);

	assert_int_equal(plv_devargs_parse("emu,model=mlx5,personality=roce", &args), 0);
	assert_int_equal(emu_config_parse(&args, &config), -EINVAL);
	assert_non_null(strstr(plv_last_error(), "personality= is only for model=erdma"));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(test_wrong_commands_are_refused),
		RIG_TEST(test_each_reserved_bit_of_a_command_is_refused),
		RIG_TEST(test_features_that_are_not_advertised_are_reserved),
		RIG_TEST(test_starting_out_of_order_is_refused),
		RIG_TEST(test_stopping_out_of_order_is_refused),
		RIG_TEST(test_wrong_transitions_are_refused),
		RIG_TEST(test_a_damaged_slot_or_mailbox_is_not_delivered),
		RIG_TEST(test_bad_rings_and_tables_are_refused),
		RIG_TEST(test_a_malformed_wqe_fails_its_qp),
		RIG_TEST(test_overrunning_a_receive_queue_is_fatal),
		RIG_TEST_WITH(test_wrong_doorbells_are_reported, trapped),
		RIG_TEST_WITH(test_blueflame_must_match_the_ring, trapped),
		cmocka_unit_test(test_options_of_the_other_model_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
