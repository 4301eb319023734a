/* SPDX-License-Identifier: BSD-3-Clause */
/* Two ends that take turns to WRITE into each other's own memory. One thread runs both. */
#include "ends.h"

static struct end ends[2];
static _Atomic uint64_t words[2];
static struct plv_mr *regions[2];

static int
set_up(void **state __rte_unused)
{
	struct plv_endpoint endpoints[2];

	for (int i = 0; i < 2; i++) {
		end_open(&ends[i], "shm", NULL);
		words[i] = 0;
		require(!plv_qp_destroy(ends[i].qp));
		require(!plv_qp_create(
			ends[i].pd,
			PLV_SIZED(plv_qp_init, .send_cq = ends[i].cq, .flags = PLV_QP_F_ACK_FIRST),
			&ends[i].qp));
		require(!plv_mr_reg(ends[i].pd, &words[i], sizeof(words[i]),
				    PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE, &regions[i]));
		require(!plv_qp_export(ends[i].qp, &endpoints[i]));
	}
	for (int i = 0; i < 2; i++) {
		require(!plv_qp_connect(ends[i].qp, &endpoints[!i]));
		ends[i].peer = (struct card){ .addr = (uintptr_t)&words[!i],
					      .key = plv_mr_rkey(regions[!i]) };
	}
	return 0;
}

static int
tear_down(void **state __rte_unused)
{
	for (int i = 0; i < 2; i++) {
		require(!plv_mr_dereg(regions[i]));
		end_close(&ends[i]);
	}
	return 0;
}

/* The other end places it, but this one does not poll. */
static void
write_next_value(int from)
{
	const uint64_t value = words[from] + 1, deadline = plv_now_ns() + DEADLINE_NS;

	memcpy(ends[from].buffer, &value, sizeof(value));
	assert_int_equal(post(&ends[from], PLV_WR_WRITE, sizeof(value), 0), 1);
	while (words[!from] != value) {
		assert_true(plv_now_ns() < deadline);
		plv_poller_progress(ends[!from].poller);
	}
}

static void
take_turns(int count)
{
	for (int i = 0; i < count; i++) {
		write_next_value(0);
		write_next_value(1);
		assert_int_equal(next_completion(&ends[0]).status, PLV_WC_SUCCESS);
	}
}

static void
test_polls_stay_ever_more_rarely_for_a_slow_peer(void **state __rte_unused)
{
	const struct soft_qp *qp = (struct soft_qp *)ends[0].qp;
	const uint64_t deadline = plv_now_ns() + DEADLINE_NS;

	/* Here no answer comes before the completion has been polled. */
	while (qp->turns.to_skip < 100) {
		assert_true(plv_now_ns() < deadline);
		for (int i = 0; i < 2; i++) {
			write_next_value(i);
			assert_int_equal(next_completion(&ends[i]).status, PLV_WC_SUCCESS);
		}
	}
	assert_null(soft_poller_of(qp)->awaiting_answer);
}

static void
test_qp_that_awaits_an_answer_can_be_destroyed(void **state __rte_unused)
{
	struct soft_poller *poller = (struct soft_poller *)ends[0].poller;

	take_turns(5);
	assert_ptr_equal(poller->awaiting_answer, ends[0].qp);
	require(!plv_qp_destroy(ends[0].qp));
	ends[0].qp = NULL;
	assert_null(poller->awaiting_answer);
}

static void
test_write_out_of_bounds_is_refused_in_the_middle_of_it(void **state __rte_unused)
{
	take_turns(5);

	const uint64_t before = words[1];

	memset(ends[0].buffer, 0xff, sizeof(before));
	assert_int_equal(post(&ends[0], PLV_WR_WRITE, sizeof(before), 1), 1);
	plv_poller_progress(ends[1].poller);
	assert_int_equal(next_completion(&ends[0]).status, PLV_WC_REM_ACCESS_ERR);
	assert_true(words[1] == before);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(test_polls_stay_ever_more_rarely_for_a_slow_peer),
		TEST(test_qp_that_awaits_an_answer_can_be_destroyed),
		TEST(test_write_out_of_bounds_is_refused_in_the_middle_of_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
