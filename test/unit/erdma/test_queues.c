/* SPDX-License-Identifier: BSD-3-Clause */
/* Rings, doorbells, flushing, and completions that a broken adapter might write. */
#include <unistd.h>

#include "model.h"
#include "trap.h"

#define BURST 32u
#define SLOT ((size_t)128)

static void
set_state(struct plv_qp *qp, uint32_t state)
{
	const struct plv_qp_attr attr = { .size = sizeof(attr), .state = state };

	OK(plv_qp_modify(qp, &attr, PLV_QP_STATE));
}

static uint32_t
state_of(struct plv_qp *qp)
{
	struct plv_qp_attr attr = { .size = sizeof(attr) };

	OK(plv_qp_query(qp, &attr, NULL));
	return attr.state;
}

static void
post_receive(struct rig *rig, struct plv_qp *qp, uint64_t wr_id, size_t offset)
{
	const struct plv_sge sge = rig_sge(rig, offset, SLOT);
	const struct plv_recv_wr wr = { .wr_id = wr_id, .sg_list = &sge, .num_sge = 1 };

	assert_int_equal(OK(plv_post_recv(qp, &wr, 1)), 1);
}

/* Unsignalled, and without a receive at the peer they stay outstanding. */
static void
post_sends(struct plv_qp *qp, uint64_t first_id, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		const struct plv_send_wr wr = { .wr_id = first_id + i, .opcode = PLV_WR_SEND };

		assert_int_equal(OK(plv_post_send(qp, &wr, 1)), 1);
	}
}

static void
expect_flushes(struct plv_cq *cq, uint64_t first_id, unsigned int count)
{
	struct plv_wc wc;

	for (unsigned int i = 0; i < count; i++) {
		rig_reap(cq, &wc, 1);
		assert_int_equal(wc.status, PLV_WC_WR_FLUSH_ERR);
		assert_int_equal(wc.wr_id, first_id + i);
	}
	assert_int_equal(plv_cq_poll(cq, &wc, 1), 0);
}

/* One burst of messages of 1 to 4 blocks, in runs of one shape. Each takes a receive. */
static void
exchange_random_burst(struct rig *rig, unsigned int *seed, uint64_t first_id, unsigned int count)
{
	static const uint8_t zeros[RTE_SIZEOF_FIELD(struct plv_wc, reserved)];
	const size_t landing = RIG_BUFFER / 2;
	struct plv_send_wr *wrs = calloc(count, sizeof(*wrs));
	struct plv_sge *sges = calloc(count, sizeof(*sges));
	struct plv_wc *wcs = memset(malloc(count * sizeof(*wcs)), 0xff, count * sizeof(*wcs));
	unsigned int shape = 0;

	for (unsigned int i = 0; i < count; i++) {
		shape = rand_r(seed) % 4 ? shape : (unsigned int)rand_r(seed);
		sges[i] = rig_sge(rig, i * SLOT, shape / 4 % (ERDMA_MAX_INLINE + 1));
		for (uint32_t at = 0; at < sges[i].length; at++)
			rig->buffer[i * SLOT + at] = (uint8_t)rand_r(seed);
		wrs[i] = rig_write(rig, &sges[i], landing + i * SLOT);
		wrs[i].wr_id = wrs[i].imm = first_id + i;
		wrs[i].opcode = shape & 1 ? PLV_WR_SEND_IMM : PLV_WR_WRITE_IMM;
		wrs[i].flags |= shape & 2 ? PLV_SEND_INLINE : 0;
		post_receive(rig, rig->b.qp, first_id + i, landing + i * SLOT);
	}
	assert_int_equal(plv_post_send(rig->a.qp, wrs, count), count);
	rig_reap(rig->a.cq, wcs, count);
	for (unsigned int i = 0; i < count; i++) {
		assert_int_equal(wcs[i].status, PLV_WC_SUCCESS);
		assert_int_equal(wcs[i].wr_id, first_id + i);
		assert_memory_equal(wcs[i].reserved, zeros, sizeof(zeros));
	}
	rig_reap(rig->b.cq, wcs, count);
	for (unsigned int i = 0; i < count; i++) {
		assert_int_equal(wcs[i].wr_id, first_id + i);
		assert_int_equal(wcs[i].imm, first_id + i);
		assert_int_equal(wcs[i].byte_len, sges[i].length);
		assert_memory_equal(rig->buffer + landing + i * SLOT, rig->buffer + i * SLOT,
				    sges[i].length);
	}
	free(wcs);
	free(sges);
	free(wrs);
}

static void
test_messages_of_every_size_survive_the_wrap_of_16_bit_indices(void **state)
{
	const unsigned int depth = 251;
	unsigned int seed = 7;

	rig_pair(*state, depth);
	for (uint64_t id = 0; id < UINT16_MAX + 2 * depth; id += depth)
		exchange_random_burst(*state, &seed, id, depth);
}

/* A ring of four blocks, so that WQEs straddle its end at every offset. */
static void
test_a_queue_of_one_request_splits_wqes_at_its_end(void **state)
{
	unsigned int seed = 11;

	rig_pair(*state, 1);
	for (uint64_t id = 0; id < 300; id++)
		exchange_random_burst(*state, &seed, id, 1);
}

static void
test_8192_of_the_largest_sends_fit_and_no_more(void **state)
{
	static struct plv_send_wr wrs[ERDMA_MAX_SEND_WR + 1];
	static struct plv_wc wcs[ERDMA_MAX_SEND_WR];
	struct rig *rig = *state;
	const struct plv_sge sge = rig_sge(rig, 0, ERDMA_MAX_INLINE);

	rig_pair(rig, ERDMA_MAX_SEND_WR);
	for (size_t i = 0; i < RTE_DIM(wrs); i++) {
		wrs[i] = rig_write(rig, &sge, RIG_PAGE);
		wrs[i].flags |= PLV_SEND_INLINE;
		wrs[i].wr_id = i;
	}
	for (int lap = 0; lap < 3; lap++) {
		assert_int_equal(plv_post_send(rig->a.qp, wrs, RTE_DIM(wrs)), ERDMA_MAX_SEND_WR);
		assert_int_equal(plv_post_send(rig->a.qp, wrs, 1), 0);
		rig_reap(rig->a.cq, wcs, RTE_DIM(wcs));
		for (size_t i = 0; i < RTE_DIM(wcs); i++)
			assert_true(wcs[i].status == PLV_WC_SUCCESS && wcs[i].wr_id == i);
	}
}

static void
test_a_burst_stops_before_an_oversized_request_of_its_shape(void **state)
{
	struct rig *rig = *state;
	const struct plv_sge good = rig_sge(rig, 0, 8), bad = rig_sge(rig, 0, UINT32_MAX);
	struct plv_send_wr wrs[] = { rig_write(rig, &good, 8), rig_write(rig, &bad, 8) };

	rig_pair(rig, 4);
	assert_int_equal(plv_post_send(rig->a.qp, wrs, 2), 1);
	wrs[0].flags = wrs[1].flags = PLV_SEND_INLINE;
	assert_int_equal(plv_post_send(rig->a.qp, wrs, 2), 1);
	assert_int_equal(plv_post_send(rig->a.qp, wrs + 1, 1), -EMSGSIZE);
}

static void
test_a_mixed_burst_rings_one_doorbell(void **state)
{
	struct rig *rig = *state;
	const struct plv_sge sge = rig_sge(rig, 0, 8);
	struct plv_send_wr wrs[BURST];
	struct plv_wc wcs[BURST];

	rig_pair(rig, BURST);
	for (unsigned int i = 0; i < BURST; i++) {
		wrs[i] = rig_write(rig, &sge, 8);
		wrs[i].opcode = i % 5 ? PLV_WR_WRITE : PLV_WR_READ;
	}
	assert_int_equal(post_counting_doorbells(rig->a.qp, wrs, BURST), 1);
	rig_reap(rig->a.cq, wcs, BURST);
}

static unsigned int
doorbells_of_receives(struct rig *rig)
{
	const struct plv_recv_wr wrs[BURST] = { 0 };

	rig_pair(rig, BURST);
	return receive_counting_doorbells(rig->a.qp, wrs, BURST);
}

static void
test_each_receive_rings_a_doorbell(void **state)
{
	assert_int_equal(doorbells_of_receives(*state), BURST);
}

static void
test_a_burst_of_receives_rings_one_if_asked_to(void **state)
{
	assert_int_equal(doorbells_of_receives(*state), 1);
}

static void
test_completions_that_other_drivers_accept_fail_nothing(void **state)
{
	struct rig *rig = *state;
	unsigned int seed = 3;

	rig_pair(rig, 16);
	for (uint64_t id = 0; id < 400; id += 8)
		exchange_random_burst(rig, &seed, id, 8);
	assert_int_equal(state_of(rig->a.qp), PLV_QPS_RTS);
	assert_in_range(rig_counter(rig, "bad_completions"), 399, 400);
}

static void
test_posts_to_a_failed_qp_are_reflushed_in_order(void **state)
{
	struct rig *rig = *state;

	rig_pair(rig, 16);
	post_sends(rig->a.qp, 0, 8);
	set_state(rig->a.qp, PLV_QPS_ERR);

	const uint64_t before = rig_counter(rig, "reflushes");

	post_sends(rig->a.qp, 8, 2);
	expect_flushes(rig->a.cq, 0, 10);
	post_receive(rig, rig->a.qp, 10, 0);
	expect_flushes(rig->a.cq, 10, 1);
	assert_int_equal(rig_counter(rig, "reflushes"), before + 3);
}

/* Fail `b` as a responder. It has nothing to complete, so only the AEQ tells. */
static void
fail_responder(struct rig *rig)
{
	const struct plv_sge sge = rig_sge(rig, 0, 8);
	const struct plv_send_wr wr = rig_write(rig, &sge, RIG_BUFFER);

	rig_pair(rig, 4);
	assert_int_equal(plv_post_send(rig->a.qp, &wr, 1), 1);
	for (const uint64_t start = rig_now_ms();
	     !erdma_eq_has_entry(&erdma_device_of(rig->dev)->aeq); usleep(100))
		assert_true(rig_now_ms() - start < RIG_TIMEOUT_MS);
}

static void
test_polling_alone_flushes_a_qp_that_failed_unnoticed(void **state)
{
	struct rig *rig = *state;
	struct plv_event event;

	fail_responder(rig);
	post_sends(rig->b.qp, 0, 2);
	expect_flushes(rig->b.cq, 0, 2);
	assert_int_equal(plv_device_next_event(rig->dev, &event), 1);
	assert_int_equal(event.type, PLV_EVENT_QP_ACCESS_ERR);
	assert_ptr_equal(event.qp, rig->b.qp);
}

static void
test_sleeping_alone_flushes_a_qp_that_failed_unnoticed(void **state)
{
	struct rig *rig = *state;

	fail_responder(rig);
	post_sends(rig->b.qp, 0, 1);
	OK(plv_cq_arm(rig->b.cq, 0));
	OK(plv_poller_wait(rig->poller, NULL, RIG_TIMEOUT_MS));
	expect_flushes(rig->b.cq, 0, 1);
}

static void
await_entries(struct plv_cq *base, uint32_t count)
{
	const struct erdma_cq *cq = erdma_cq_of(base);
	const uint32_t last = cq->ci + count - 1;
	const _Atomic uint64_t *tag = (const _Atomic uint64_t *)&cq->ring[last & cq->mask];

	for (const uint64_t start = rig_now_ms();
	     !(rte_be_to_cpu_64(plv_load_acquire(tag)) & ERDMA_TAG_NEW) != !!(last & base->depth);
	     usleep(100))
		assert_true(rig_now_ms() - start < RIG_TIMEOUT_MS);
}

static void
test_reset_removes_only_its_own_completions_across_the_end_of_the_cq(void **state)
{
	struct rig *rig = *state;
	struct plv_qp_init init = { .size = sizeof(init), .max_send_wr = 8, .max_recv_wr = 8 };
	struct plv_endpoint unused;
	struct plv_qp *other;

	rig->a = end_create(rig, rig->poller, PLV_QPT_RC, 8);
	init.send_cq = rig->a.cq;
	OK(plv_qp_create(rig->pd, &init, &other));
	OK(plv_qp_export(rig->a.qp, &unused));
	set_state(rig->a.qp, PLV_QPS_ERR);
	/* 14 entries a round, so that the ring's end falls at several places among them. */
	for (uint32_t round = 0; round < 20; round++) {
		OK(plv_qp_export(other, &unused));
		set_state(other, PLV_QPS_ERR);
		for (uint32_t i = 0; i < 7; i++) {
			post_sends(rig->a.qp, i, 1);
			post_sends(other, 100, 1);
		}
		await_entries(rig->a.cq, 14);
		set_state(other, PLV_QPS_RESET);
		expect_flushes(rig->a.cq, 0, 7);
	}
	OK(plv_qp_destroy(other));
	assert_int_equal(rig_counter(rig, "bad_completions"), 0);
}

struct forgery {
	uint32_t queue, opcode, status, index, length, qpn_change;
	uint32_t vendor_err; /* 0: it completes nothing */
	bool of_peer;
	bool is_skipped; /* the QP carries on */
};

static void
check_forgery(struct rig *rig, const struct forgery *forgery)
{
	const uint64_t before = rig_counter(rig, "bad_completions");
	struct plv_wc wc;

	rig_pair(rig, 4);

	const uint32_t qpn =
		plv_qp_num(forgery->of_peer ? rig->b.qp : rig->a.qp) ^ forgery->qpn_change;

	if (forgery->queue == ERDMA_QUEUE_RQ) {
		post_receive(rig, rig->a.qp, 42, 0);
		post_receive(rig, rig->a.qp, 43, 0);
	} else {
		post_sends(rig->a.qp, 42, 1);
	}
	erdma_cq_of(rig->a.cq)->ring[0] = (struct erdma_cqe){
		.header = rte_cpu_to_be_32(
			ERDMA_CQE_OWNER | ERDMA_PUT(ERDMA_CQE_QUEUE, forgery->queue) |
			ERDMA_PUT(ERDMA_CQE_OPCODE, forgery->opcode) | forgery->status),
		.index = rte_cpu_to_be_32(forgery->index),
		.qpn = rte_cpu_to_be_32(qpn),
		.length = rte_cpu_to_be_32(forgery->length),
	};
	assert_int_equal(plv_cq_poll(rig->a.cq, &wc, 1), forgery->vendor_err != 0);
	if (forgery->vendor_err) {
		assert_int_equal(wc.wr_id, 42);
		assert_int_equal(wc.status, PLV_WC_GENERAL_ERR);
		assert_int_equal(wc.vendor_err, forgery->vendor_err);
		assert_false(wc.flags & PLV_WC_QP_SURVIVED);
	}
	assert_int_equal(state_of(rig->a.qp), qpn != plv_qp_num(rig->a.qp) || forgery->is_skipped
						      ? PLV_QPS_RTS
						      : PLV_QPS_ERR);
	/* The forgery has the place of the first receive's flush, so the second's may count too. */
	assert_in_range(rig_counter(rig, "bad_completions"), before + 1, before + 2);
	end_destroy(&rig->a);
	end_destroy(&rig->b);
}

static void
test_a_malformed_completion_never_passes_for_a_good_one(void **state)
{
	static const struct forgery forgeries[] = {
		{ ERDMA_QUEUE_SQ, ERDMA_OP_SEND, .status = 200, .vendor_err = 0x100 + 200 },
		/* An unknown status is fatal, even with the number of a harmless vendor code. */
		{ ERDMA_QUEUE_SQ, ERDMA_OP_SEND, .status = PLV_VENDOR_FRAME_REFUSED,
		  .vendor_err = 0x100 + PLV_VENDOR_FRAME_REFUSED },
		{ ERDMA_QUEUE_SQ, ERDMA_OP_COUNT, .vendor_err = 0x200 + ERDMA_OP_COUNT },
		{ ERDMA_QUEUE_SQ, ERDMA_OP_SEND, .index = 1, .is_skipped = true },
		{ ERDMA_QUEUE_SQ, ERDMA_OP_SEND, .index = 1, .status = ERDMA_WC_GENERAL },
		/* The right slot, a lap ahead. */
		{ ERDMA_QUEUE_SQ, ERDMA_OP_SEND, .index = 16, .is_skipped = true },
		{ ERDMA_QUEUE_SQ, ERDMA_OP_SEND, .qpn_change = 0x80000000 },
		{ ERDMA_QUEUE_SQ, ERDMA_OP_SEND, .of_peer = true }, /* a QP of another CQ */
		{ ERDMA_QUEUE_COMMAND, ERDMA_OP_SEND, .is_skipped = true },
		{ ERDMA_QUEUE_RQ, ERDMA_OP_RECV, .status = ERDMA_WC_COUNT, .vendor_err = 0x111 },
		{ ERDMA_QUEUE_RQ, 255, .vendor_err = 0x2ff },
		{ ERDMA_QUEUE_RQ, ERDMA_OP_RECV, .index = 1 }, /* a message has been lost */
		{ ERDMA_QUEUE_RQ, ERDMA_OP_RECV, .index = UINT16_MAX, .is_skipped = true },
		{ ERDMA_QUEUE_RQ, ERDMA_OP_RECV, .length = SLOT + 1, .vendor_err = 0x300 },
		{ ERDMA_QUEUE_RQ, ERDMA_OP_RECV_INV, .length = UINT32_MAX, .vendor_err = 0x300 },
	};

	for (size_t i = 0; i < RTE_DIM(forgeries); i++)
		check_forgery(*state, &forgeries[i]);
}

/* One comparison checks an entry that follows a good one, so no idle slot's tag may pass it. */
static void
test_no_entry_matches_a_slot_that_awaits_none(void **state)
{
	const struct plv_send_wr good = { .opcode = PLV_WR_SEND, .flags = PLV_SEND_SIGNALED };
	struct rig *rig = *state;
	struct plv_wc wcs[2];

	for (uint32_t slot = 0; slot < 16; slot++) {
		rig_pair(rig, 4);
		assert_int_equal(plv_post_send(rig->a.qp, &good, 1), 1);
		post_sends(rig->a.qp, 1, 1);

		const struct erdma_sq *sq = &erdma_qp_of(rig->a.qp)->sq;
		struct erdma_cqe *ring = erdma_cq_of(rig->a.cq)->ring;

		for (int i = 0; i < 2; i++) {
			const rte_be64_t tag =
				rte_cpu_to_be_64(sq->slots[i ? slot : 0].tag | ERDMA_TAG_NEW);

			memcpy(&ring[i], &tag, sizeof(tag));
			ring[i].qpn = rte_cpu_to_be_32(plv_qp_num(rig->a.qp));
		}
		assert_int_equal(plv_cq_poll(rig->a.cq, wcs, 2), 1);
		assert_int_equal(rig_counter(rig, "bad_completions"), slot + 1);
		end_destroy(&rig->a);
		end_destroy(&rig->b);
	}
}

static void
test_a_sentence_claims_no_more_than_the_status_tells(void **state)
{
	struct rig *rig = *state;
	const struct plv_sge sge = rig_sge(rig, 0, 2 * SLOT);
	const struct plv_send_wr overrun = rig_write(rig, &sge, RIG_BUFFER - SLOT);
	const struct plv_send_wr send = { .opcode = PLV_WR_SEND, .sg_list = &sge, .num_sge = 1 };

	rig_pair(rig, 4);

	struct plv_wc wc = rig_run(&rig->a, &overrun);

	assert_non_null(strstr(plv_wc_explain(rig->a.qp, &wc), "refused its key, range or right"));
	end_destroy(&rig->a);
	end_destroy(&rig->b);
	rig_pair(rig, 4);
	post_receive(rig, rig->b.qp, 1, RIG_PAGE);
	assert_int_equal(OK(plv_post_send(rig->a.qp, &send, 1)), 1);
	rig_reap(rig->b.cq, &wc, 1);
	assert_non_null(strstr(plv_wc_explain(rig->b.qp, &wc), "is longer than the receive"));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		ON_BOTH(test_messages_of_every_size_survive_the_wrap_of_16_bit_indices),
		ON("personality=roce", test_a_queue_of_one_request_splits_wqes_at_its_end),
		ON("personality=iwarp", test_8192_of_the_largest_sends_fit_and_no_more),
		ON("personality=iwarp",
		   test_a_burst_stops_before_an_oversized_request_of_its_shape),
		ON("personality=iwarp", test_a_mixed_burst_rings_one_doorbell),
		ON("personality=iwarp", test_each_receive_rings_a_doorbell),
		ON("recv_doorbell=burst", test_a_burst_of_receives_rings_one_if_asked_to),
		ON("loose_cqes=on", test_completions_that_other_drivers_accept_fail_nothing),
		ON_BOTH(test_posts_to_a_failed_qp_are_reflushed_in_order),
		ON_BOTH(test_polling_alone_flushes_a_qp_that_failed_unnoticed),
		ON_BOTH(test_sleeping_alone_flushes_a_qp_that_failed_unnoticed),
		ON_BOTH(test_reset_removes_only_its_own_completions_across_the_end_of_the_cq),
		ON_BOTH(test_a_malformed_completion_never_passes_for_a_good_one),
		ON("personality=roce", test_no_entry_matches_a_slot_that_awaits_none),
		ON_BOTH(test_a_sentence_claims_no_more_than_the_status_tells),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
