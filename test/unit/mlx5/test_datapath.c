/* SPDX-License-Identifier: BSD-3-Clause */
/* What the data path does that no model provokes: BlueFlame, and entries that are rare or wrong. */
#include "bare.h"
#include "support/outcome.h"
#include "support/test.h"

#define QPN 0x1234
#define TEST(name) static void name(void **state __rte_unused)

static const uint8_t data[300] = { 1, 2, 3, 4, 5, 6, 7, 8, 9 };

static struct bare *
with_qp(uint32_t type, uint32_t srq_size)
{
	return bare_new(&(struct bare_shape){ .type = type,
					      .number = QPN,
					      .sq_blocks = 32,
					      .rq_size = srq_size ? 0 : 4,
					      .srq_size = srq_size,
					      .segments = 2,
					      .log_cq_size = 3,
					      .max_send_wr = 4,
					      .max_recv_wr = 3,
					      .max_sge = 1,
					      .max_inline = sizeof(data) });
}

/* Returns the index of the first. */
static uint32_t
send_inline(struct bare *bare, uint32_t length, unsigned int count)
{
	const struct plv_sge sge = { (uintptr_t)data, length, 0 };
	const struct plv_send_wr wr = { .wr_id = 7,
					.sg_list = &sge,
					.num_sge = 1,
					.opcode = PLV_WR_SEND,
					.flags = PLV_SEND_INLINE | PLV_SEND_SIGNALED };
	const uint32_t first = bare->qp.sq.pi;

	memset(bare->blueflame, 0, sizeof(bare->blueflame));
	assert_int_equal(plv_post_send(&bare->qp.base, (struct plv_send_wr[]){ wr, wr }, count),
			 count);
	return first;
}

static int
receive(struct bare *bare, uint64_t id)
{
	const struct plv_recv_wr wr = { .wr_id = id,
					.sg_list = &(struct plv_sge){ 0x1000 * id, 64, 5 },
					.num_sge = 1 };

	return bare->qp.base.init.srq ? plv_post_srq_recv(&bare->srq.base, &wr, 1)
				      : plv_post_recv(&bare->qp.base, &wr, 1);
}

static int
poll_after(struct bare *bare, struct cx_cqe cqe, struct plv_wc *wc)
{
	bare_complete(bare, cqe);
	return plv_cq_poll(&bare->cq.base, wc, 1);
}

static size_t
bytes_in_register(const struct bare *bare, size_t half)
{
	size_t length = BARE_BLUEFLAME_HALF;

	while (length && !bare->blueflame[half * BARE_BLUEFLAME_HALF + length - 1])
		length--;
	return length;
}

TEST(lone_wqe_goes_whole_through_the_halves_in_turn_even_as_it_wraps)
{
	struct bare *bare = with_qp(PLV_QPT_RC, 0);
	struct plv_wc wc;

	for (uint32_t round = 0; round < 40; round++) {
		const uint32_t first = send_inline(bare, round % 3 ? 150 : 8, 1),
			       blocks = bare->qp.sq.pi - first;

		for (size_t i = 0; i < blocks; i++)
			assert_memory_equal(
				bare->blueflame + (size_t)(round % 2) * BARE_BLUEFLAME_HALF +
					i * CX_BLOCK_SIZE,
				bare->qp.sq.ring + (first + i) % 32 * CX_BLOCK_SIZE, CX_BLOCK_SIZE);
		assert_int_equal(bytes_in_register(bare, !(round % 2)), 0);
		assert_int_equal(rte_be_to_cpu_32(bare->record.sends), first + blocks);
		assert_int_equal(poll_after(bare, bare_cqe(CX_CQE_SENT, QPN, first), &wc), 1);
	}
	bare_free(bare);
}

TEST(list_or_long_wqe_rings_with_the_start_of_the_last)
{
	struct bare *bare = with_qp(PLV_QPT_RC, 0);

	send_inline(bare, 8, 2);
	assert_int_equal(bytes_in_register(bare, 0), 8);
	assert_memory_equal(bare->blueflame, bare->qp.sq.ring + CX_BLOCK_SIZE, 8);
	send_inline(bare, sizeof(data), 1);
	assert_int_equal(bytes_in_register(bare, 0), 8);
	assert_memory_equal(bare->blueflame, bare->qp.sq.ring + (size_t)2 * CX_BLOCK_SIZE, 8);
	bare_free(bare);
}

TEST(entry_for_no_request_completes_nothing_and_fails_its_qp)
{
	const struct cx_cqe strays[] = {
		bare_cqe(CX_CQE_SENT, QPN, 0), /* again */
		bare_cqe(CX_CQE_SENT, QPN, 2), /* within a WQE */
		bare_cqe(CX_CQE_SENT, QPN, 9),	     bare_cqe(CX_CQE_SEND_ERROR, QPN, 9),
		bare_cqe(CX_CQE_GOT_SEND, QPN, 0),   bare_cqe(CX_CQE_RECEIVE_ERROR, QPN, 0),
		bare_cqe(CX_CQE_GOT_SEND, QPN, 999), bare_cqe(5, QPN, 1),
		bare_cqe(CX_CQE_KEPT, QPN, 1),
	};

	for (size_t i = 0; i < 2 * RTE_DIM(strays); i++) {
		struct bare *bare = with_qp(PLV_QPT_RC, i % 2 * 4);
		struct plv_event event;
		struct plv_wc wc;

		assert_int_equal(
			poll_after(bare, bare_cqe(CX_CQE_SENT, QPN, send_inline(bare, 8, 1)), &wc),
			1);
		send_inline(bare, 100, 1);
		assert_int_equal(poll_after(bare, bare_cqe(CX_CQE_SENT, QPN + 1, 1), &wc), 0);
		assert_int_equal(bare->qp.base.state, PLV_QPS_RTS);
		assert_int_equal(poll_after(bare, strays[i / 2], &wc), 0);
		assert_int_equal(bare->qp.base.state, PLV_QPS_ERR);
		assert_int_equal(bare->route.bad_completions, 2);
		assert_int_equal(plv_device_next_event(&bare->dev, &event), 1);
		assert_int_equal(event.type, PLV_EVENT_QP_FATAL);
		assert_non_null(strstr(plv_qp_last_error(&bare->qp.base), "makes no sense"));
		assert_int_equal(cx_send_room(&bare->qp.base), 3);
		bare_free(bare);
	}
}

TEST(unknown_syndrome_is_a_general_error_that_no_qp_survives)
{
	struct bare *bare = with_qp(PLV_QPT_RC, 0);
	struct cx_cqe cqe = bare_cqe(CX_CQE_SEND_ERROR, QPN, send_inline(bare, 8, 1));
	struct plv_wc wc;

	cqe.vendor_syndrome = PLV_VENDOR_INJECTED;
	assert_int_equal(poll_after(bare, cqe, &wc), 1);
	assert_int_equal(wc.status, PLV_WC_GENERAL_ERR);
	assert_int_equal(wc.flags, 0);
	assert_int_equal(bare->qp.base.state, PLV_QPS_ERR);
	assert_null(strstr(plv_wc_explain(&bare->qp.base, &wc), "INJECT"));
	bare_free(bare);
}

TEST(receive_that_met_a_page_fault_is_posted_again_unseen)
{
	struct bare *bare = with_qp(PLV_QPT_RC, 4);
	struct cx_cqe fault = bare_cqe(CX_CQE_RECEIVE_ERROR, QPN, 1);
	const size_t pieces = sizeof(struct cx_srq_link), stride = bare->srq.stride;
	struct plv_wc wc;

	for (uint64_t id = 1; id <= 3; id++)
		assert_int_equal(receive(bare, id), 1);
	fault.syndrome = CX_ERR_ABORTED;
	fault.vendor_syndrome = CX_VENDOR_PAGE_FAULT;
	assert_int_equal(poll_after(bare, fault, &wc), 0);
	assert_int_equal(rte_be_to_cpu_32(bare->srq_record.receives), 4);
	assert_memory_equal(bare->srq.ring + 3 * stride + pieces, bare->srq.ring + stride + pieces,
			    sizeof(struct cx_pointer));
	assert_int_equal(receive(bare, 4), 0);
	assert_int_equal(poll_after(bare, bare_cqe(CX_CQE_GOT_SEND, QPN, 3), &wc), 1);
	assert_int_equal(wc.wr_id, 2);
	assert_int_equal(bare->qp.base.state, PLV_QPS_RTS);
	bare_free(bare);
}

TEST(dcts_completions_outlive_it_and_then_its_srq)
{
	struct bare *bare = with_qp(PLV_QPT_DCT, 4);
	struct cx_cqe failure = bare_cqe(CX_CQE_RECEIVE_ERROR, QPN, 2);
	struct plv_wc wcs[3];

	for (uint64_t id = 1; id <= 3; id++)
		assert_int_equal(receive(bare, id), 1);
	failure.syndrome = CX_ERR_LOCAL_LENGTH;
	bare_complete(bare, bare_cqe(CX_CQE_GOT_SEND, QPN, 1));
	bare_complete(bare, bare_cqe(CX_CQE_GOT_WRITE_IMM, QPN, 0));
	bare_complete(bare, failure);
	ok(cx_qp_destroy(&bare->qp.base));
	assert_int_equal(receive(bare, 4), 0);
	assert_int_equal(plv_cq_poll(&bare->cq.base, wcs, 1), 1);
	assert_int_equal(receive(bare, 4), 1);
	cx_srq_end(&bare->srq);
	bare->srq.slots = NULL;
	assert_int_equal(plv_cq_poll(&bare->cq.base, wcs + 1, 2), 2);
	assert_true(wcs[0].wr_id == 2 && wcs[1].wr_id == 1 && wcs[2].wr_id == 3);
	assert_true(wcs[1].opcode == PLV_WC_RECV_WRITE_IMM && wcs[1].qp_context == bare &&
		    wcs[1].qp_num == QPN);
	assert_int_equal(wcs[2].status, PLV_WC_LOC_LEN_ERR);
	assert_int_equal(bare->cq.base.leftover_cqes, 0);
	bare_free(bare);
}

TEST(piece_of_2_gib_or_more_is_not_taken_for_inline_data)
{
	struct bare *bare = with_qp(PLV_QPT_RC, 0);
	const struct plv_recv_wr wr = { .sg_list =
						&(struct plv_sge){ 8, CX_LONGEST_POINTER + 5, 9 },
					.num_sge = 1 };

	assert_int_equal(plv_post_recv(&bare->qp.base, &wr, 1), 1);
	assert_int_equal(bare->qp.rq.ring->length, 0);
	assert_int_equal(bare->qp.rq.ring->key, RTE_BE32(9));
	bare_free(bare);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(lone_wqe_goes_whole_through_the_halves_in_turn_even_as_it_wraps),
		cmocka_unit_test(list_or_long_wqe_rings_with_the_start_of_the_last),
		cmocka_unit_test(entry_for_no_request_completes_nothing_and_fails_its_qp),
		cmocka_unit_test(unknown_syndrome_is_a_general_error_that_no_qp_survives),
		cmocka_unit_test(receive_that_met_a_page_fault_is_posted_again_unseen),
		cmocka_unit_test(dcts_completions_outlive_it_and_then_its_srq),
		cmocka_unit_test(piece_of_2_gib_or_more_is_not_taken_for_inline_data),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
