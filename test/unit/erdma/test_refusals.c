/* SPDX-License-Identifier: BSD-3-Clause */
/* An adapter that refuses a command for a while, as one that is short of resources would. */
#include "model.h"

static bool refuses_qps;

__typeof__(erdma_command) __real_erdma_command, __wrap_erdma_command;

int
__wrap_erdma_command(struct erdma_device *dev, enum erdma_command command, union erdma_cmd *cmd,
		     uint64_t results[2])
{
	if (refuses_qps && command == ERDMA_CMD_CREATE_QP)
		return plv_fail(EIO, "the adapter has no room for a QP");
	return __real_erdma_command(dev, command, cmd, results);
}

static int
move(struct plv_qp *qp, uint32_t state)
{
	const struct plv_qp_attr attr = { .size = sizeof(attr), .state = state };

	return plv_qp_modify(qp, &attr, PLV_QP_STATE);
}

/* Leaves a completion of `a` unpolled. */
static void
reset_and_fail_to_reuse(struct rig *rig)
{
	const struct plv_send_wr send = { .wr_id = 1, .opcode = PLV_WR_SEND };
	const struct plv_recv_wr receive = { .wr_id = 2 };
	struct plv_qp_attr attr = { .size = sizeof(attr) };
	struct plv_endpoint unused;
	struct plv_wc wc;

	rig_pair(rig, 4);
	assert_int_equal(plv_post_send(rig->a.qp, &send, 1), 1);
	OK(move(rig->a.qp, PLV_QPS_ERR));

	refuses_qps = true;
	OK(move(rig->a.qp, PLV_QPS_RESET));
	assert_int_equal(plv_qp_export(rig->a.qp, &unused), -EIO);
	assert_non_null(strstr(plv_last_error(), "no room"));
	refuses_qps = false;

	OK(plv_qp_query(rig->a.qp, &attr, NULL));
	assert_int_equal(attr.state, PLV_QPS_RESET);
	assert_int_equal(plv_post_send(rig->a.qp, &send, 1), -ENOTCONN);
	assert_int_equal(plv_post_recv(rig->a.qp, &receive, 1), -ENOTCONN);
	assert_int_equal(plv_cq_poll(rig->a.cq, &wc, 1), 0);
}

static void
test_qp_that_could_not_leave_reset_works_at_the_next_attempt(void **state)
{
	struct rig *rig = *state;
	const struct plv_sge sge = rig_sge(rig, 0, 8);
	const struct plv_send_wr write = rig_write(rig, &sge, RIG_PAGE);

	reset_and_fail_to_reuse(rig);
	OK(move(rig->b.qp, PLV_QPS_RESET));
	ends_connect(rig->a.qp, rig->b.qp);
	memcpy(rig->buffer, "restored", 8);
	assert_int_equal(rig_run(&rig->a, &write).status, PLV_WC_SUCCESS);
	assert_memory_equal(rig->buffer + RIG_PAGE, "restored", 8);
	assert_int_equal(rig_counter(rig, "bad_completions"), 0);
}

static void
test_qp_that_could_not_leave_reset_is_destroyed_without_a_fault(void **state)
{
	struct rig *rig = *state;

	reset_and_fail_to_reuse(rig);
	end_destroy(&rig->a);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		ON("personality=iwarp",
		   test_qp_that_could_not_leave_reset_works_at_the_next_attempt),
		ON("personality=iwarp",
		   test_qp_that_could_not_leave_reset_is_destroyed_without_a_fault),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
