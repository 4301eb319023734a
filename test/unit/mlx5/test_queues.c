/* SPDX-License-Identifier: BSD-3-Clause */
/* The ConnectX model carries out WQEs, among them the kinds that no program in the guest posts. */
#include <unistd.h>

#include "rig.h"

static uint8_t *
pattern(struct rig *rig)
{
	uint8_t *page = rig_alloc(rig, 1);

	for (uint32_t i = 0; i < CX_PAGE_SIZE; i++)
		page[i] = (uint8_t)(i % 251 + 1);
	return page;
}

static struct wqe
write_of(struct rig *rig, const struct rig_qp *qp, uint64_t addr, uint32_t key, const void *data,
	 uint32_t length)
{
	struct wqe wqe = wqe_of(qp, CX_OP_WRITE);

	wqe_add_remote(&wqe, addr, key);
	wqe_add_data(rig, &wqe, data, length);
	return wqe;
}

static struct cx_cqe
perform(struct rig *rig, struct rig_qp *qp, struct wqe wqe, enum cx_cqe_kind kind)
{
	rig_post(rig, qp, &wqe);
	return rig_poll(rig, &qp->cq, kind);
}

static void
connect_pair(struct rig *rig, struct rig_qp *a, struct rig_qp *b)
{
	*a = rig_qp(rig, CX_QP_RC);
	*b = rig_qp(rig, CX_QP_RC);
	rig_connect(rig, a, b->number);
	rig_connect(rig, b, a->number);
}

/* WQEs of three blocks come to lie across the end of the ring. */
static void
test_inline_sends_by_blueflame_wrap_around(void **state)
{
	struct rig *rig = rig_open(state);
	uint8_t *from = pattern(rig), *to = rig_alloc(rig, 1);
	struct rig_qp a, b;

	connect_pair(rig, &a, &b);
	for (uint32_t i = 0; i < 3 * RIG_DEPTH; i++) {
		struct {
			rte_be32_t length;
			uint8_t bytes[150];
		} data = { .length = RTE_BE32(CX_INLINE | sizeof(data.bytes)) };
		struct wqe wqe = wqe_of(&a, CX_OP_SEND_IMM);
		struct cx_cqe cqe;

		memcpy(data.bytes, from + i, sizeof(data.bytes));
		wqe.control.imm = rte_cpu_to_be_32(i);
		wqe_add(&wqe, &data, sizeof(data));
		rig_post_receive(rig, &b, to, 200);
		rig_stage(&a, &wqe);
		rig_write_uar(rig, CX_UAR_SEND + i % 2 * 256, wqe.bytes, (size_t)3 * CX_BLOCK_SIZE);
		cqe = rig_poll(rig, &a.cq, CX_CQE_SENT);
		assert_int_equal(rte_be_to_cpu_16(cqe.index), 3 * i);
		assert_int_equal(rte_be_to_cpu_32(cqe.opcode_qpn),
				 CX_OP_SEND_IMM << CX_CQE_OPCODE_SHIFT | a.number);
		cqe = rig_poll(rig, &b.cq, CX_CQE_GOT_SEND_IMM);
		assert_int_equal(rte_be_to_cpu_32(cqe.imm), i);
		assert_int_equal(rte_be_to_cpu_32(cqe.length), sizeof(data.bytes));
		assert_int_equal(rte_be_to_cpu_32(cqe.user_index), RIG_USER_INDEX);
		assert_memory_equal(to, from + i, sizeof(data.bytes));
	}
	rig_close(rig);
}

static void
test_reads_and_atomics_fetch(void **state)
{
	const struct cx_operands add = { RTE_BE64(5), 0 }, swap = { RTE_BE64(99), RTE_BE64(12) };
	struct rig *rig = rig_open(state);
	uint64_t *words = rig_alloc(rig, 1);
	struct rig_qp qp = rig_loop(rig);
	const enum cx_opcode opcodes[] = { CX_OP_FETCH_ADD, CX_OP_COMPARE_SWAP, CX_OP_READ };

	words[0] = 7;
	for (size_t i = 0; i < RTE_DIM(opcodes); i++) {
		struct wqe wqe = wqe_of(&qp, opcodes[i]);

		wqe_add_remote(&wqe, rig_iova(rig, words), rig->key);
		if (opcodes[i] != CX_OP_READ)
			wqe_add(&wqe, i ? &swap : &add, sizeof(add));
		wqe_add_data(rig, &wqe, &words[1 + i], sizeof(*words));
		assert_int_equal(rte_be_to_cpu_32(perform(rig, &qp, wqe, CX_CQE_SENT).length), 8);
	}
	assert_memory_equal(words, ((uint64_t[]){ 99, 7, 12, 99 }), 4 * sizeof(*words));
	rig_close(rig);
}

/* The table is inline the first time, and behind a pointer the second. */
static void
test_a_fast_registration_lasts_until_it_is_invalidated(void **state)
{
	const uint64_t start = 0x7000000 + CX_PAGE_SIZE - 100;
	struct rig *rig = rig_open(state);
	struct command create = rig_describe_key(rig, CX_KEY_PAGES);
	uint32_t key = rig_run(rig, &create) << 8 | 0x41;
	uint8_t *from = pattern(rig), *to = rig_alloc(rig, 3),
		*last = to + (size_t)2 * CX_PAGE_SIZE;
	rte_be64_t *table = rig_alloc(rig, 1);
	struct rig_qp a, b;
	struct wqe wqe;

	connect_pair(rig, &a, &b);
	table[0] = rte_cpu_to_be_64(rig_iova(rig, last) | CX_PAGE_RIGHTS);
	table[1] = rte_cpu_to_be_64(rig_iova(rig, to) | CX_PAGE_RIGHTS);
	wqe = umr_of(&b, key, CX_UMR_MUST_BE_FREE | CX_UMR_INLINE, RIG_REGISTRATION, start, 300);
	wqe_add(&wqe, table, CX_BLOCK_SIZE);
	perform(rig, &b, wqe, CX_CQE_SENT);
	perform(rig, &a, write_of(rig, &a, start, key, from, 300), CX_CQE_SENT);
	assert_memory_equal(last + CX_PAGE_SIZE - 100, from, 100);
	assert_memory_equal(to, from + 100, 200);

	rig_post_receive(rig, &b, to, 8);
	wqe = wqe_of(&a, CX_OP_SEND_INV);
	wqe.control.imm = rte_cpu_to_be_32(key);
	perform(rig, &a, wqe, CX_CQE_SENT);
	assert_int_equal(rte_be_to_cpu_32(rig_poll(rig, &b.cq, CX_CQE_GOT_SEND_INV).imm), key);

	wqe = umr_of(&b, ++key, CX_UMR_MUST_BE_FREE, RIG_REGISTRATION, start, 300);
	wqe_add_data(rig, &wqe, table, CX_BLOCK_SIZE);
	perform(rig, &b, wqe, CX_CQE_SENT);
	perform(rig, &a, write_of(rig, &a, start + 100, key, from, 200), CX_CQE_SENT);
	assert_memory_equal(to, from, 200);
	perform(rig, &b, umr_of(&b, key, CX_UMR_INLINE, CX_CHANGE_FREE, 0, 0), CX_CQE_SENT);
	wqe = write_of(rig, &a, start, key, from, 1);
	assert_int_equal(perform(rig, &a, wqe, CX_CQE_SEND_ERROR).syndrome, CX_ERR_REMOTE_ACCESS);
	rig_event(rig, CX_EVENT_QP_ACCESS_ERROR);
	rig_close(rig);
}

static void
test_an_indirect_key_joins_pieces_and_is_not_registered_twice(void **state)
{
	struct rig *rig = rig_open(state);
	struct command create = rig_describe_key(rig, CX_KEY_INDIRECT);
	uint32_t key = rig_run(rig, &create) << 8;
	uint8_t *from = pattern(rig), *to = rig_alloc(rig, 1);
	const struct cx_pointer pieces[4] = { rig_pointer(rig, to + 500, 10),
					      rig_pointer(rig, to, 30) };
	struct rig_qp qp = rig_loop(rig);
	struct wqe wqe =
		umr_of(&qp, key, CX_UMR_MUST_BE_FREE | CX_UMR_INLINE, RIG_REGISTRATION, 0, 40);

	wqe_add(&wqe, pieces, sizeof(pieces));
	perform(rig, &qp, wqe, CX_CQE_SENT);
	perform(rig, &qp, write_of(rig, &qp, 0, key, from, 40), CX_CQE_SENT);
	assert_memory_equal(to + 500, from, 10);
	assert_memory_equal(to, from + 10, 30);
	assert_int_equal(to[510] | to[30], 0);
	wqe.control.index_opcode = wqe_of(&qp, CX_OP_UMR).control.index_opcode;
	assert_int_equal(perform(rig, &qp, wqe, CX_CQE_SEND_ERROR).syndrome, CX_ERR_BIND);
	rig_close(rig);
}

static struct rig_qp
dci_of(struct rig *rig, uint32_t log_streams, uint32_t log_failed)
{
	struct rig_qp dci;
	struct command create = rig_describe_qp(rig, &dci, CX_QP_DCI);

	cx_set(create.in, CX_QP_DATA + CX_QPC_LOG_STREAMS, log_streams);
	cx_set(create.in, CX_QP_DATA + CX_QPC_LOG_FAILED_STREAMS, log_failed);
	dci.number = rig_run(rig, &create);
	rig_connect(rig, &dci, 0);
	return dci;
}

/* A SEND, or with a key a WRITE. */
static struct wqe
dc_request(struct rig *rig, const struct rig_qp *dci, const struct rig_qp *dct, uint16_t stream,
	   uint32_t key, uint8_t *data)
{
	struct wqe wqe = wqe_of(dci, key ? CX_OP_WRITE : CX_OP_SEND);

	wqe.control.flags |= rte_cpu_to_be_32((uint32_t)stream << CX_CONTROL_SHIFT);
	wqe_add_av(rig, &wqe, dct->number, RIG_DC_KEY);
	if (key)
		wqe_add_remote(&wqe, rig_iova(rig, data + 8), key);
	wqe_add_data(rig, &wqe, data, 8);
	return wqe;
}

static void
test_an_srq_follows_its_links_and_tells_of_its_limit(void **state)
{
	static const uint16_t slots[] = { 0, 9, 3, 12 };
	struct rig *rig = rig_open(state);
	struct rig_qp srq = rig_srq(rig), dct = rig_dct(rig, &srq), dci = dci_of(rig, 0, 0);
	struct command arm = command_of(CX_CMD_MODIFY_RMP, CX_LONG_SIZE, srq.number);
	uint8_t *from = pattern(rig), *to = rig_alloc(rig, 1);

	for (size_t i = 0; i < 3; i++)
		rig_post_shared(rig, &srq, slots[i], slots[i + 1], to + 100 * i);
	cx_set(arm.in, CX_WQ_OLD_STATE, CX_WQ_READY);
	cx_set(arm.in, CX_SRQ_CHANGE_LIMIT, 1);
	cx_set(arm.in, CX_WQ_DATA + CX_WQC_STATE, CX_WQ_READY);
	cx_set(arm.in, CX_WQ_DATA + CX_WQC_LIMIT, 1);
	rig_run(rig, &arm);
	for (size_t i = 0; i < 3; i++) {
		perform(rig, &dci, dc_request(rig, &dci, &dct, 0, 0, from + i), CX_CQE_SENT);
		assert_int_equal(rte_be_to_cpu_16(rig_poll(rig, &dct.cq, CX_CQE_GOT_SEND).index),
				 slots[i]);
		assert_memory_equal(to + 100 * i, from + i, 8);
	}
	assert_int_equal(rte_be_to_cpu_32(rig_event(rig, CX_EVENT_SRQ_LIMIT).number), srq.number);
	rig_run_short(rig, CX_CMD_DRAIN_DCT, dct.number);
	assert_int_equal(rte_be_to_cpu_32(rig_event(rig, CX_EVENT_DCT_DRAINED).number), dct.number);
	rig_run_short(rig, CX_CMD_DESTROY_DCT, dct.number);
	rig_close(rig);
}

static void
test_a_stream_passes_a_stuck_one_but_completes_after_it(void **state)
{
	struct rig *rig = rig_open(state);
	struct rig_qp srq = rig_srq(rig), dct = rig_dct(rig, &srq), dci = dci_of(rig, 1, 1);
	uint8_t *data = pattern(rig);
	struct wqe wqe = dc_request(rig, &dci, &dct, 0, 0, data);

	rig_post(rig, &dci, &wqe);
	wqe = dc_request(rig, &dci, &dct, 1, rig->key, data);
	rig_post(rig, &dci, &wqe);
	assert_true(rig_cq_is_empty(rig, &dci.cq));
	assert_memory_equal(data + 8, data, 8);
	/* Nothing rings for the receive that the SEND awaits, so the host must not sleep long. */
	assert_true(emu_watches_memory(rig->emu));
	rig_post_shared(rig, &srq, 0, 1, data + 100);
	assert_int_equal(rte_be_to_cpu_16(rig_poll(rig, &dci.cq, CX_CQE_SENT).index), 0);
	assert_int_equal(rte_be_to_cpu_16(rig_poll(rig, &dci.cq, CX_CQE_SENT).index), 2);
	rig_close(rig);
}

static int
reset_stream(struct rig *rig, const struct rig_qp *dci, uint16_t stream)
{
	struct command command = command_of(CX_CMD_RTS2RTS_QP, CX_EXTENDED_QP_SIZE, dci->number);

	cx_set(command.in, CX_QP_EXTENDED, 1);
	cx_set(command.in, CX_QP_RESET_STREAM, 1);
	cx_set(command.in, CX_QP_STREAM, stream);
	return rig_try(rig, &command);
}

static uint8_t
write_on_stream(struct rig *rig, struct rig_qp *dci, const struct rig_qp *dct, uint16_t stream,
		uint32_t key, enum cx_cqe_kind kind)
{
	return perform(rig, dci, dc_request(rig, dci, dct, stream, key, pattern(rig)), kind)
		.syndrome;
}

/* Streams 1, 3 and 5 share one of the two lanes. */
static void
test_streams_fail_alone_up_to_their_limit(void **state)
{
	struct rig *rig = rig_open(state);
	struct rig_qp srq = rig_srq(rig), dct = rig_dct(rig, &srq), dci = dci_of(rig, 1, 1);
	uint32_t good = rig->key, bad = rig->key + 1;

	assert_int_equal(write_on_stream(rig, &dci, &dct, 1, bad, CX_CQE_SEND_ERROR),
			 CX_ERR_REMOTE_ACCESS);
	assert_int_equal(write_on_stream(rig, &dci, &dct, 1, good, CX_CQE_SEND_ERROR),
			 CX_ERR_FLUSHED);
	write_on_stream(rig, &dci, &dct, 3, good, CX_CQE_SENT);
	assert_int_equal(reset_stream(rig, &dci, 3), CX_BAD_PARAMETER);
	assert_int_equal(reset_stream(rig, &dci, 1), CX_OK);
	write_on_stream(rig, &dci, &dct, 1, good, CX_CQE_SENT);
	write_on_stream(rig, &dci, &dct, 5, bad, CX_CQE_SEND_ERROR);
	assert_int_equal(rig_state(rig, &dci), CX_QP_RTS);
	write_on_stream(rig, &dci, &dct, 0, bad, CX_CQE_SEND_ERROR);
	assert_int_equal(rig_state(rig, &dci), CX_QP_ERROR);
	rig_close(rig);
}

static void
test_qp1_reports_the_partition_of_each_packet(void **state)
{
	struct command query = command_of(CX_CMD_QUERY_HCA_VPORT_PKEY, CX_SHORT_SIZE, 0);
	struct rig_qp gsi, sender;
	struct command move;
	struct cx_cqe cqe;
	struct rig *rig;
	struct wqe wqe;
	uint8_t *data;
	char name[80];

	snprintf(name, sizeof(name), "udp,ip=127.85.%u.%u,share=off,pkeys=ffff:8123",
		 getpid() >> 7 & 255, 1 + (getpid() & 127));
	rig = rig_power_on(state, name);
	rig_start(rig);
	data = pattern(rig);
	gsi = rig_qp(rig, CX_QP_GSI);
	sender = rig_qp(rig, CX_QP_UD);
	for (int opcode = CX_CMD_RST2INIT_QP; opcode <= CX_CMD_RTR2RTS_QP; opcode++) {
		move = rig_describe_move(rig, opcode, &sender, 0);
		cx_set(move.in, CX_QP_DATA + CX_QPC_PKEY_INDEX, 1);
		rig_run(rig, &move);
	}
	rig_connect(rig, &gsi, 0);
	rig_post_receive(rig, &gsi, data + 1000, 300);
	wqe = wqe_of(&sender, CX_OP_SEND);
	wqe_add_av(rig, &wqe, PLV_GSI_QPN, (uint64_t)RIG_QKEY << 32);
	wqe_add_data(rig, &wqe, data, 256);
	perform(rig, &sender, wqe, CX_CQE_SENT);
	cqe = rig_poll(rig, &gsi.cq, CX_CQE_GOT_SEND);
	assert_int_equal(rte_be_to_cpu_32(cqe.imm), 0x8123);
	assert_int_equal(rte_be_to_cpu_32(cqe.source), CX_CQE_GRH | CX_CQE_IPV4 | sender.number);
	assert_memory_equal(data + 1000 + PLV_GRH_SIZE, data, 256);
	cx_set(query.in, CX_PKEY_INDEX, 1);
	rig_run(rig, &query);
	assert_int_equal(cx_get(query.out, CX_PKEY), 0x8123);
	rig_close(rig);
}

static void
arm(struct rig *rig, struct rig_cq *cq, uint32_t sequence, uint32_t flags)
{
	cq->record->arm = rte_cpu_to_be_32(sequence << CX_ARM_SEQUENCE_SHIFT | flags | cq->ci);
	rig_write_uar(rig, CX_UAR_CQ_ARM,
		      &(struct cx_cq_doorbell){ cq->record->arm, rte_cpu_to_be_32(cq->number) },
		      sizeof(struct cx_cq_doorbell));
}

static void
test_a_cq_fires_once_for_each_arming(void **state)
{
	struct rig *rig = rig_open(state);
	struct rig_qp qp = rig_loop(rig);

	rig_write32(rig, rig->uar * CX_PAGE_SIZE + CX_UAR_EQ_ARM,
		    rig->eq << CX_EQ_DOORBELL_EQN_SHIFT);
	arm(rig, &qp.cq, 0, 0);
	assert_int_equal(rig->interrupts, 0);
	perform(rig, &qp, wqe_of(&qp, CX_OP_NOP), CX_CQE_SENT);
	assert_int_equal(rte_be_to_cpu_32(rig_event(rig, CX_EVENT_COMPLETION).number),
			 qp.cq.number);
	assert_int_equal(rig->interrupts, 1);
	arm(rig, &qp.cq, 0, 0);
	perform(rig, &qp, wqe_of(&qp, CX_OP_NOP), CX_CQE_SENT);
	arm(rig, &qp.cq, 1, CX_ARM_SOLICITED);
	perform(rig, &qp, wqe_of(&qp, CX_OP_NOP), CX_CQE_SENT);
	assert_true(rig->events[1].owner & CX_OWNER);
	rig_run_short(rig, CX_CMD_2ERR_QP, qp.number);
	perform(rig, &qp, wqe_of(&qp, CX_OP_NOP), CX_CQE_SEND_ERROR);
	rig_event(rig, CX_EVENT_COMPLETION);
	rig_close(rig);
}

static void
test_an_overrun_cq_raises_an_event_and_keeps_its_entries(void **state)
{
	struct rig *rig = rig_open(state);
	struct rig_qp qp = rig_loop(rig);

	for (uint32_t i = 0; i <= RIG_DEPTH; i++) {
		const struct wqe wqe = wqe_of(&qp, CX_OP_NOP);

		rig_post(rig, &qp, &wqe);
	}
	assert_int_equal(rig_event(rig, CX_EVENT_CQ_ERROR).cq_syndrome, CX_CQ_OVERRUN);
	assert_int_equal(rig_poll(rig, &qp.cq, CX_CQE_SENT).index, 0);
	rig_close(rig);
}

static void
test_a_failed_qp_flushes_late_receives_and_works_after_a_reset(void **state)
{
	struct rig *rig = rig_open(state);
	struct rig_qp qp = rig_loop(rig);
	uint8_t *data = pattern(rig);

	rig_post_receive(rig, &qp, data, 8);
	rig_run_short(rig, CX_CMD_2ERR_QP, qp.number);
	rig_post_receive(rig, &qp, data, 8);
	for (uint16_t i = 0; i < 2; i++) {
		const struct cx_cqe cqe = rig_poll(rig, &qp.cq, CX_CQE_RECEIVE_ERROR);

		assert_int_equal(cqe.syndrome, CX_ERR_FLUSHED);
		assert_int_equal(rte_be_to_cpu_16(cqe.index), i);
	}
	rig_run_short(rig, CX_CMD_2RST_QP, qp.number);
	*qp.record = (struct cx_queue_record){ 0 };
	rig_connect(rig, &qp, qp.number);
	perform(rig, &qp, write_of(rig, &qp, rig_iova(rig, data + 64), rig->key, data, 64),
		CX_CQE_SENT);
	assert_memory_equal(data + 64, data, 64);
	assert_true(rig_cq_is_empty(rig, &qp.cq));
	rig_close(rig);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(test_inline_sends_by_blueflame_wrap_around),
		RIG_TEST(test_reads_and_atomics_fetch),
		RIG_TEST(test_a_fast_registration_lasts_until_it_is_invalidated),
		RIG_TEST(test_an_indirect_key_joins_pieces_and_is_not_registered_twice),
		RIG_TEST(test_an_srq_follows_its_links_and_tells_of_its_limit),
		RIG_TEST(test_a_stream_passes_a_stuck_one_but_completes_after_it),
		RIG_TEST(test_streams_fail_alone_up_to_their_limit),
		RIG_TEST(test_qp1_reports_the_partition_of_each_packet),
		RIG_TEST(test_a_cq_fires_once_for_each_arming),
		RIG_TEST(test_an_overrun_cq_raises_an_event_and_keeps_its_entries),
		RIG_TEST(test_a_failed_qp_flushes_late_receives_and_works_after_a_reset),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
