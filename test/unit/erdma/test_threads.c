/* SPDX-License-Identifier: BSD-3-Clause */
/* Pollers on several threads, which share one vector, the AEQ and the command queue. */
#include <unistd.h>

#include "model.h"

#define THREADS 3
#define ROUNDS 20
#define RECEIVES 32

static _Atomic unsigned int finished;

/* Fail a responder while posting to it. Any thread may be the one to notice. */
static void
race_posts_with_a_failure(struct rig *rig, struct plv_poller *poller)
{
	struct end a = end_create(rig, poller, PLV_QPT_RC, RECEIVES);
	struct end b = end_create(rig, poller, PLV_QPT_RC, RECEIVES);
	const struct plv_sge sge = rig_sge(rig, 0, 8);
	const struct plv_send_wr beyond = rig_write(rig, &sge, RIG_BUFFER);
	struct plv_wc wc;

	ends_connect(a.qp, b.qp);
	assert_int_equal(plv_post_send(a.qp, &beyond, 1), 1);
	for (uint64_t id = 0; id < RECEIVES; id++) {
		assert_int_equal(plv_post_recv(b.qp, &(struct plv_recv_wr){ .wr_id = id }, 1), 1);
		if (id % 4 == 0)
			usleep(1);
	}
	for (uint64_t id = 0; id < RECEIVES; id++) {
		while (OK(plv_cq_poll(b.cq, &wc, 1)) == 0) {
			const uint64_t start = rig_now_ms();

			OK(plv_cq_arm(b.cq, 0));
			OK(plv_poller_wait(poller, NULL, RIG_TIMEOUT_MS));
			/* A wait also finds, at its deadline, an event that did not wake it. */
			assert_true(rig_now_ms() - start < RIG_TIMEOUT_MS);
		}
		assert_true(wc.wr_id == id && wc.status == PLV_WC_WR_FLUSH_ERR);
	}
	end_destroy(&a);
	end_destroy(&b);
}

static void *
run_poller(void *context)
{
	struct rig *rig = context;
	struct plv_poller *poller;

	OK(plv_poller_create(rig->dev, NULL, &poller));
	for (int round = 0; round < ROUNDS; round++)
		race_posts_with_a_failure(rig, poller);
	OK(plv_poller_destroy(poller));
	finished++;
	return NULL;
}

static void
test_no_flush_or_wakeup_is_lost_whichever_thread_sees_the_failure(void **state)
{
	struct rig *rig = *state;
	pthread_t threads[THREADS];
	struct plv_event event;

	finished = 0;
	for (size_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, run_poller, rig), 0);
	while (finished < THREADS)
		if (OK(plv_device_next_event(rig->dev, &event)) == 0)
			usleep(20);
	for (size_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_join(threads[i], NULL), 0);
	assert_int_equal(rig_counter(rig, "bad_completions"), 0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		ON("vectors=2", test_no_flush_or_wakeup_is_lost_whichever_thread_sees_the_failure),
		ON("vectors=2,personality=roce,extend_db=off",
		   test_no_flush_or_wakeup_is_lost_whichever_thread_sees_the_failure),
	};

	/* cmocka cannot unwind from another thread. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
