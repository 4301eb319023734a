/* SPDX-License-Identifier: BSD-3-Clause */
/* libibverbs's answers. */
#include <time.h>

#include "answers.h"

#define QKEY 0x11111111
#define DEPTH 16
#define GRH_SIZE 40
#define ALL_RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

static struct ibv_pd *pd;
static struct ibv_cq *sends, *receives;
static struct ibv_mr *mr;
static struct ibv_ah_attr route;
static struct ibv_qp *qps[4];
static struct ibv_ah *ah;
static size_t qp_count;
static char memory[3 * 8192];

static int
set_up(void **state __attribute__((unused)))
{
	pd = ibv_alloc_pd(context);
	sends = ibv_create_cq(context, 4 * DEPTH, NULL, NULL, 0);
	receives = ibv_create_cq(context, 4 * DEPTH, NULL, NULL, 0);
	mr = ibv_reg_mr(pd, memory, sizeof(memory), ALL_RIGHTS);
	route = (struct ibv_ah_attr){ .grh = { .sgid_index = gid_index, .hop_limit = 64 },
				      .is_global = 1,
				      .port_num = 1 };
	assert_ok(ibv_query_gid(context, 1, gid_index, &route.grh.dgid));
	ah = ibv_create_ah(pd, &route);
	return !ah;
}

static int
tear_down(void **state __attribute__((unused)))
{
	while (qp_count)
		assert_ok(ibv_destroy_qp(qps[--qp_count]));
	return ibv_destroy_ah(ah) || ibv_dereg_mr(mr) || ibv_destroy_cq(sends) ||
	       ibv_destroy_cq(receives) || ibv_dealloc_pd(pd);
}

static struct ibv_qp_init_attr
init_of(enum ibv_qp_type type)
{
	return (struct ibv_qp_init_attr){ .send_cq = sends,
					  .recv_cq = receives,
					  .cap = { DEPTH, DEPTH, 2, 2, 32 },
					  .qp_type = type };
}

static struct ibv_qp *
new_qp(enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = init_of(type);
	struct ibv_qp_init_attr_ex ex = {
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};

	memcpy(&ex, &init, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	qps[qp_count] = ibv_create_qp_ex(context, &ex);
	assert_non_null(qps[qp_count]);
	return qps[qp_count++];
}

/* Attributes that connect a QP to itself. */
static struct ibv_qp_attr
attr_of(const struct ibv_qp *qp)
{
	return (struct ibv_qp_attr){ .path_mtu = IBV_MTU_1024,
				     .qkey = QKEY,
				     .dest_qp_num = qp->qp_num,
				     .qp_access_flags = ALL_RIGHTS,
				     .ah_attr = route,
				     .max_rd_atomic = 1,
				     .max_dest_rd_atomic = 1,
				     .min_rnr_timer = 1,
				     .port_num = 1,
				     .timeout = 18,
				     .retry_cnt = 7,
				     .rnr_retry = 7 };
}

/* Go through the states up to `last`. Returns the first error. */
static int
advance(struct ibv_qp *qp, struct ibv_qp_attr attr, enum ibv_qp_state last)
{
	const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	const int retries =
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	const bool rc = qp->qp_type == IBV_QPT_RC, ud = qp->qp_type == IBV_QPT_UD;
	const int masks[] = {
		[IBV_QPS_INIT] =
			IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS),
		[IBV_QPS_RTR] = (ud ? 0 : path) |
				(rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0),
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | (rc ? retries : 0),
	};
	int err = 0;

	for (attr.qp_state = qp->state + 1; !err && attr.qp_state <= last; attr.qp_state++)
		err = ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]);
	return err;
}

static struct ibv_qp *
ready_qp(enum ibv_qp_type type)
{
	struct ibv_qp *qp = new_qp(type);

	assert_ok(advance(qp, attr_of(qp), IBV_QPS_RTS));
	return qp;
}

static int
post_receive(struct ibv_qp *qp)
{
	struct ibv_sge sge = { (uintptr_t)memory, sizeof(memory) / 2, mr->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	return ibv_post_recv(qp, &wr, &bad);
}

/* To the QP itself, from the second half of the memory. */
static int
post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t length, unsigned int flags)
{
	struct ibv_sge sge = { (uintptr_t)memory + sizeof(memory) / 2, length, mr->lkey };
	struct ibv_send_wr *bad, wr = { .wr_id = length,
					.sg_list = &sge,
					.num_sge = 1,
					.opcode = opcode,
					.send_flags = IBV_SEND_SIGNALED | flags,
					.wr.rdma = { (uintptr_t)memory, mr->rkey } };

	if (qp->qp_type == IBV_QPT_UD) {
		wr.wr.ud.ah = ah;
		wr.wr.ud.remote_qpn = qp->qp_num;
		wr.wr.ud.remote_qkey = QKEY;
	}
	return ibv_post_send(qp, &wr, &bad);
}

static struct ibv_wc
next_wc(struct ibv_cq *cq, enum ibv_wc_status status)
{
	const time_t deadline = time(NULL) + TIMEOUT_MS / 1000;
	struct ibv_wc wc;

	while (ibv_poll_cq(cq, 1, &wc) != 1)
		assert_true(time(NULL) < deadline);
	assert_int_equal(wc.status, status);
	return wc;
}

/* Returns the receive's completion. */
static struct ibv_wc
send_to_self(struct ibv_qp *qp, uint32_t length)
{
	assert_ok(post_receive(qp) || post(qp, IBV_WR_SEND, length, 0));
	next_wc(sends, IBV_WC_SUCCESS);
	return next_wc(receives, IBV_WC_SUCCESS);
}

CASE(test_flow_label_and_service_level_are_masked)
{
	route.grh.flow_label = UINT32_MAX;
	route.sl = UINT8_MAX;
	assert_ok(ibv_destroy_ah(ah));
	ah = ibv_create_ah(pd, &route);
	assert_non_null(ah);
	assert_int_equal(send_to_self(ready_qp(IBV_QPT_UD), 8).byte_len, GRH_SIZE + 8);
	assert_int_equal(send_to_self(ready_qp(IBV_QPT_RC), 8).byte_len, 8);
}

CASE(test_datagram_says_that_it_came_over_ipv4_and_can_be_answered)
{
	struct ibv_qp *qp = ready_qp(IBV_QPT_UD);
	struct ibv_wc wc = send_to_self(qp, 8);

	assert_int_equal(wc.wc_flags & IBV_WC_GRH, IBV_WC_GRH);
	assert_int_equal(wc.src_qp, qp->qp_num);
	assert_int_equal(wc.sl, is_soft_roce ? 0 : 2);
	assert_ok(ibv_destroy_ah(ah));
	ah = ibv_create_ah_from_wc(pd, &wc, (struct ibv_grh *)memory, 1);
	assert_non_null(ah);
	send_to_self(qp, 8);
	assert_int_equal(send_to_self(ready_qp(IBV_QPT_RC), 8).sl, 0);
}

CASE(test_datagram_above_the_mtu_completes_in_its_turn_and_is_not_sent)
{
	const enum ibv_wc_status status = is_soft_roce ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR;
	struct ibv_qp *qp = ready_qp(IBV_QPT_UD);
	struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(qp);

	assert_ok(post_receive(qp) || post(qp, IBV_WR_SEND, 4097, 0));
	assert_int_equal(next_wc(sends, status).wr_id, 4097);
	ibv_wr_start(ex);
	for (uint32_t i = 0; i < 2; i++) {
		ex->wr_id = i;
		ex->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_send(ex);
		ibv_wr_set_ud_addr(ex, ah, qp->qp_num, QKEY);
		ibv_wr_set_sge(ex, mr->lkey, (uintptr_t)memory, i ? 9 : 5000);
	}
	assert_ok(ibv_wr_complete(ex));
	assert_int_equal(next_wc(sends, status).wr_id, 0);
	assert_int_equal(next_wc(sends, IBV_WC_SUCCESS).wr_id, 1);
	assert_int_equal(next_wc(receives, IBV_WC_SUCCESS).byte_len, GRH_SIZE + 9);
}

static struct ibv_qp_attr
query(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_ok(ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_RQ_PSN | IBV_QP_SQ_PSN, &init));
	return attr;
}

CASE(test_query_gives_the_current_psns_in_24_bits)
{
	struct ibv_qp *qp = new_qp(IBV_QPT_RC);
	struct ibv_qp_attr attr = attr_of(qp);

	assert_false(query(qp).ah_attr.is_global && !is_soft_roce);
	attr.rq_psn = attr.sq_psn = 0xfffffffe;
	assert_ok(advance(qp, attr, IBV_QPS_RTS));
	assert_int_equal(query(qp).sq_psn, 0xfffffe);
	for (int i = 0; i < 5; i++)
		send_to_self(qp, 8);
	assert_int_equal(query(qp).sq_psn, 3);
	assert_int_equal(query(qp).rq_psn, 3);
}

CASE(test_query_shows_a_send_queue_that_is_draining)
{
	struct ibv_qp *qp = ready_qp(IBV_QPT_RC);
	struct ibv_qp_attr drained = { .qp_state = IBV_QPS_SQD };

	assert_ok(post(qp, IBV_WR_SEND, 8, 0));
	poll(NULL, 0, 20);
	assert_ok(ibv_modify_qp(qp, &drained, IBV_QP_STATE));
	assert_true(query(qp).sq_draining);
	/* Soft-RoCE does not retry in that state. */
	if (is_soft_roce)
		return;
	assert_ok(post_receive(qp));
	next_wc(sends, IBV_WC_SUCCESS);
	assert_false(query(qp).sq_draining);
}

CASE(test_numbers_that_are_too_wide_are_taken)
{
	struct ibv_qp *qp = new_qp(IBV_QPT_RC), *datagrams = ready_qp(IBV_QPT_UD);
	struct ibv_qp_attr attr = attr_of(qp);

	attr.dest_qp_num |= 0xab000000;
	attr.min_rnr_timer |= 0x20;
	attr.retry_cnt = attr.rnr_retry = 20;
	attr.path_mtu = IBV_MTU_4096; /* whatever the link's is */
	assert_ok(advance(qp, attr, IBV_QPS_RTS));
	send_to_self(qp, 8);
	datagrams->qp_num |= 0xab000000; /* to which post() sends */
	send_to_self(datagrams, 8);
}

CASE(test_bad_changes_of_a_qp_are_invalid_and_leave_it_as_it_was)
{
	struct ibv_qp *qp = new_qp(IBV_QPT_RC);
	struct ibv_qp_attr attr = attr_of(qp);

	assert_int_equal(post_receive(qp), EINVAL);
	attr.qp_state = IBV_QPS_ERR;
	assert_int_equal(ibv_modify_qp(qp, &attr, IBV_QP_STATE), EINVAL);
	assert_ok(advance(qp, attr, IBV_QPS_INIT));
	attr.qp_state = IBV_QPS_INIT;
	assert_int_equal(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_CAP), EINVAL);
	assert_int_equal(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN), EINVAL);
	attr.ah_attr.port_num = 0;
	assert_int_equal(advance(qp, attr, IBV_QPS_RTR), EINVAL);
	assert_refused(ibv_create_ah(pd, &attr.ah_attr), EINVAL);
	attr = attr_of(qp);
	attr.path_mtu = IBV_MTU_4096 + 1;
	assert_int_equal(advance(qp, attr, IBV_QPS_RTR), EINVAL);
	assert_int_equal(query(qp).qp_state, IBV_QPS_INIT);
}

CASE(test_queues_are_rounded_up_and_hold_what_they_report)
{
	struct ibv_qp_init_attr init = init_of(IBV_QPT_RC);

	init.cap.max_send_wr = init.cap.max_recv_wr = 10;
	qps[qp_count++] = ibv_create_qp(pd, &init);
	assert_in_range(init.cap.max_send_wr, 15, 16);
	assert_in_range(init.cap.max_recv_wr, 15, 16);
	assert_ok(advance(qps[0], attr_of(qps[0]), IBV_QPS_INIT));
	for (uint32_t i = 0; i < init.cap.max_recv_wr; i++)
		assert_ok(post_receive(qps[0]));
	assert_int_equal(post_receive(qps[0]), ENOMEM);
	init.cap.max_send_wr = INT32_MAX;
	assert_refused(ibv_create_qp(pd, &init), EINVAL);
}

CASE(test_keys_are_not_checked_where_no_byte_moves)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_SEND };
	struct ibv_qp *qp = ready_qp(IBV_QPT_RC);
	struct ibv_send_wr *bad,
		wr = { .sg_list = &(struct ibv_sge){ 0 }, .send_flags = IBV_SEND_SIGNALED };

	for (int i = 0; i < 6; i++) {
		wr.opcode = opcodes[i % 3];
		wr.num_sge = i / 3;
		assert_ok(post_receive(qp) || ibv_post_send(qp, &wr, &bad));
		next_wc(sends, IBV_WC_SUCCESS);
	}
}

CASE(test_bad_key_is_a_completion_and_later_requests_are_flushed)
{
	struct ibv_qp *qp = new_qp(IBV_QPT_RC), *peer = new_qp(IBV_QPT_RC);

	assert_ok(advance(qp, attr_of(peer), IBV_QPS_RTS) ||
		  advance(peer, attr_of(qp), IBV_QPS_RTS));
	assert_int_equal(post(qp, IBV_WR_SEND, 2000, IBV_SEND_INLINE), EINVAL);
	/* Soft-RoCE leaves this check to the kernel. */
	if (!is_soft_roce)
		assert_int_equal(post(qp, 99, 8, 0), EINVAL);
	assert_ok(post_receive(qp));
	mr->rkey ^= 1;
	assert_ok(post(qp, IBV_WR_RDMA_WRITE, 8, 0));
	mr->rkey ^= 1;
	assert_int_equal(next_wc(sends, IBV_WC_REM_ACCESS_ERR).qp_num, qp->qp_num);
	next_wc(receives, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(query(qp).qp_state, IBV_QPS_ERR);
	assert_ok(post_receive(qp));
	/* Soft-RoCE flushes only what was posted before the error. */
	if (!is_soft_roce)
		next_wc(receives, IBV_WC_WR_FLUSH_ERR);
}

CASE(test_objects_in_use_are_busy)
{
	new_qp(IBV_QPT_RC);
	assert_int_equal(ibv_destroy_cq(sends), EBUSY);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
}

CASE(test_bad_registrations_are_refused)
{
	const int change = IBV_REREG_MR_CHANGE_TRANSLATION;

	assert_refused(ibv_reg_mr(pd, memory, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	assert_refused(ibv_reg_mr(pd, (void *)"constant", 8, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	assert_fails(ibv_rereg_mr(mr, change, NULL, memory, 0, 0), EINVAL);
	assert_fails(ibv_rereg_mr(mr, change, NULL, memory, 8, IBV_ACCESS_LOCAL_WRITE), EINVAL);
	send_to_self(ready_qp(IBV_QPT_RC), 8);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
run_verbs_answers(void)
{
	const struct CMUnitTest verbs[] = {
		TEST(test_flow_label_and_service_level_are_masked),
		TEST(test_datagram_says_that_it_came_over_ipv4_and_can_be_answered),
		TEST(test_datagram_above_the_mtu_completes_in_its_turn_and_is_not_sent),
		TEST(test_query_gives_the_current_psns_in_24_bits),
		TEST(test_query_shows_a_send_queue_that_is_draining),
		TEST(test_numbers_that_are_too_wide_are_taken),
		TEST(test_bad_changes_of_a_qp_are_invalid_and_leave_it_as_it_was),
		TEST(test_queues_are_rounded_up_and_hold_what_they_report),
		TEST(test_keys_are_not_checked_where_no_byte_moves),
		TEST(test_bad_key_is_a_completion_and_later_requests_are_flushed),
		TEST(test_objects_in_use_are_busy),
		TEST(test_bad_registrations_are_refused),
	};

	return cmocka_run_group_tests(verbs, NULL, NULL);
}
