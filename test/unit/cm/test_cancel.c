/* SPDX-License-Identifier: BSD-3-Clause */
/* Each thread here cancels itself first, and so ends at the first point that allows it. */
#include <fcntl.h>
#include <pthread.h>

#include "cm/internal.h"
#include "node.h"
#include "verbs/driver.h"

#define SCANNED_DESCRIPTORS 1024

static const char *device;
static struct node node, silent;
static struct plv_qp *qp;
static bool returned;

/* Cancellation skips the code that clears a frame's poison, so keep frames off the real stack. */
__attribute__((visibility("default"))) const char *
__asan_default_options(void) /* NOLINT(bugprone-reserved-identifier) */
{
	return "detect_stack_use_after_return=1:use_sigaltstack=0";
}

/* The poller has a lock, and no thread. */
static int
set_up(void **state __rte_unused)
{
	node_open(&node, device, PLV_POLLER_CALLER, PLV_POLLER_F_THREAD_SAFE);
	qp = node_qp(&node, PLV_QPT_RC);
	return 0;
}

/* This needs every lock, and fails if an id is open. */
static int
tear_down(void **state __rte_unused)
{
	node_close(&node);
	return 0;
}

static void *
call_while_cancelled(void *arg)
{
	void (**call)(void) = arg;

	pthread_cancel(pthread_self());
	(*call)();
	returned = true;
	pthread_testcancel();
	return NULL;
}

static bool
is_cancelled_in(void (*call)(void))
{
	pthread_t thread;
	void *result;

	returned = false;
	assert_int_equal(pthread_create(&thread, NULL, call_while_cancelled, &call), 0);
	assert_int_equal(pthread_join(thread, &result), 0);
	assert_ptr_equal(result, PTHREAD_CANCELED);
	return !returned;
}

static int
count_descriptors(void)
{
	int count = 0;

	for (int fd = 0; fd < SCANNED_DESCRIPTORS; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static void
wait_on_cq(void)
{
	plv_cq_wait(node.cq, &(struct plv_wc){ 0 }, 1, DEADLINE_MS);
}

static void
wait_on_poller(void)
{
	plv_poller_wait(node.poller, NULL, DEADLINE_MS);
}

static void
wait_on_cm(void)
{
	plv_cm_wait(node.cm, NULL, &(struct plv_cm_event){ 0 }, DEADLINE_MS);
}

static void
test_cancelled_waits_leave_no_waiter_or_descriptor(void **state __rte_unused)
{
	const int descriptors = count_descriptors();

	assert_true(is_cancelled_in(wait_on_cq));
	assert_true(LIST_EMPTY(&node.poller->waiters.all));
	assert_true(is_cancelled_in(wait_on_poller));
	assert_true(is_cancelled_in(wait_on_cm));
	assert_true(LIST_EMPTY(&node.cm->waiters.all));
	assert_int_equal(count_descriptors(), descriptors);
}

static void
dial(void)
{
	struct plv_cm_id *id;

	plv_cm_dial(node.cm, silent.addr_text, PARAM(.qp = qp, .timeout_ms = DEADLINE_MS), &id);
}

static void
test_cancelled_dial_closes_its_id(void **state __rte_unused)
{
	node_open(&silent, device, PLV_POLLER_CALLER, 0);

	/* Without a listener, the rejection could come before the dial has to wait. */
	struct plv_cm_id *listener = node_listen(&silent, PLV_CM_TCP, 0);

	assert_true(is_cancelled_in(dial));
	assert_int_equal(node.cm->open_count, 0);
	ok(plv_cm_close(listener));
	node_close(&silent);
}

static void
close_and_reopen(void)
{
	tear_down(NULL);
	set_up(NULL);
}

static void
test_control_calls_are_not_cancellation_points(void **state __rte_unused)
{
	struct plv_endpoint endpoint;

	/* A CQ that has fired has a descriptor to clear when it is destroyed. */
	ok(plv_qp_export(qp, &endpoint));
	node_post_recv(&node, qp);
	ok(plv_cq_arm(node.cq, 0));
	ok(plv_qp_modify(qp, PLV_SIZED(plv_qp_attr, .state = PLV_QPS_ERR), PLV_QP_STATE));
	assert_false(is_cancelled_in(close_and_reopen));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(test_cancelled_waits_leave_no_waiter_or_descriptor),
		TEST(test_cancelled_dial_closes_its_id),
		TEST(test_control_calls_are_not_cancellation_points),
	};

	device = argc > 1 ? argv[1] : "shm";
	return cmocka_run_group_tests(tests, NULL, NULL);
}
