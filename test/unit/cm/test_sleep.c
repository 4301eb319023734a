/* SPDX-License-Identifier: BSD-3-Clause */
/* The descriptor, the calls that block, threads, and every poller mode. */
#include <poll.h>
#include <pthread.h>

#include "node.h"

#define DIALLERS 4

static const char *device;
static struct node client, server;
static _Atomic bool stop;

static bool
is_readable(struct node *node, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = plv_cm_fd(node->cm), .events = POLLIN }, 1, timeout_ms);
}

/* Unlike expect(), this makes no call until the descriptor asks for one. */
static struct plv_cm_event
sleep_for_event(struct node *node)
{
	struct plv_cm_event event;

	while (!plv_cm_next_event(node->cm, &event))
		assert_true(plv_cm_arm(node->cm) || is_readable(node, DEADLINE_MS));
	return event;
}

struct call {
	pthread_t thread;
	struct plv_qp *qp;
	struct plv_cm_id *id;
	int result;
	_Atomic bool is_over;
};

static void *
dial_and_await_end(void *arg)
{
	struct call *call = arg;
	struct plv_cm_event event;

	call->result = plv_cm_dial(client.cm, server.addr_text,
				   PARAM(.qp = call->qp, .timeout_ms = DEADLINE_MS), &call->id);
	call->result = call->result ?: plv_cm_wait(client.cm, call->id, &event, DEADLINE_MS);
	call->result =
		call->result ?: event.id != call->id || event.type != PLV_CM_EVENT_DISCONNECTED;
	plv_cm_close(call->id);
	call->is_over = true;
	return NULL;
}

static void
start_call(struct call *call)
{
	*call = (struct call){ .qp = node_qp(&client, PLV_QPT_RC) };
	assert_int_equal(pthread_create(&call->thread, NULL, dial_and_await_end, call), 0);
}

/* The server may have to repeat its DREQ. */
static void
finish_call(struct call *call)
{
	for (uint64_t deadline = deadline_from_now(); !call->is_over; keep_waiting(deadline))
		ok(plv_cm_arm(server.cm));
	pthread_join(call->thread, NULL);
	assert_int_equal(call->result, 0);
}

static void *
run_engine(void *poller)
{
	while (!stop)
		if (!plv_poller_progress(poller))
			poll(NULL, 0, 1);
	return NULL;
}

static void
serve_one_call_asleep(uint32_t mode)
{
	pthread_t engine;
	struct call call;

	node_open(&client, device, PLV_POLLER_CALLER, 0);
	node_open(&server, device, mode, 0);
	stop = mode != PLV_POLLER_EXTERNAL;
	assert_int_equal(pthread_create(&engine, NULL, run_engine, server.poller), 0);

	struct plv_cm_id *listener = node_listen(&server, PLV_CM_TCP, 0);

	for (uint64_t deadline = deadline_from_now();
	     plv_cm_arm(server.cm) || is_readable(&server, 20);)
		keep_waiting(deadline);
	start_call(&call);

	struct plv_cm_id *id = sleep_for_event(&server).id;

	ok(plv_cm_accept(id, PARAM(.qp = node_qp(&server, PLV_QPT_RC))));
	assert_int_equal(sleep_for_event(&server).type, PLV_CM_EVENT_ESTABLISHED);
	ok(plv_cm_close(id));
	finish_call(&call);
	ok(plv_cm_close(listener));
	stop = true;
	pthread_join(engine, NULL);
	node_close(&client);
	node_close(&server);
}

static void
test_descriptor_is_quiet_when_idle_and_wakes_in_every_mode(void **state __rte_unused)
{
	for (uint32_t mode = PLV_POLLER_CALLER; mode <= PLV_POLLER_ASSISTED; mode++)
		serve_one_call_asleep(mode);
}

static void
test_threads_dial_one_cm_at_once(void **state __rte_unused)
{
	struct plv_cm_id *ids[DIALLERS];
	struct call calls[DIALLERS];

	node_open(&client, device, PLV_POLLER_ASSISTED, 0);
	node_open(&server, device, PLV_POLLER_CALLER, 0);

	struct plv_cm_id *listener = node_listen(&server, PLV_CM_TCP, 0);

	for (int i = 0; i < DIALLERS; i++)
		start_call(&calls[i]);
	for (int i = 0; i < DIALLERS; i++)
		ok(plv_cm_answer(
			listener,
			PARAM(.qp = node_qp(&server, PLV_QPT_RC), .timeout_ms = DEADLINE_MS),
			&ids[i]));
	for (int i = 0; i < DIALLERS; i++)
		ok(plv_cm_close(ids[i]));
	for (int i = 0; i < DIALLERS; i++)
		finish_call(&calls[i]);
	ok(plv_cm_close(listener));
	node_close(&client);
	node_close(&server);
}

/* The server exists, but is never served. */
static void
test_silence_ends_each_kind_of_wait(void **state __rte_unused)
{
	node_open(&client, device, PLV_POLLER_CALLER, 0);
	node_open(&server, device, PLV_POLLER_CALLER, PLV_POLLER_F_NO_THREAD);

	const struct plv_cm_param *param =
		PARAM(.qp = node_qp(&client, PLV_QPT_RC), .timeout_ms = 40);
	struct plv_cm_id *listener = node_listen(&client, PLV_CM_TCP, 0);
	struct plv_cm_id *id = node_connect(&client, PLV_CM_TCP, &server.addr, param);

	assert_int_equal(sleep_for_event(&client).status, -ETIMEDOUT);
	ok(plv_cm_close(id));
	assert_fails(plv_cm_dial(client.cm, server.addr_text, param, &id), ETIMEDOUT,
		     ":7471 did not answer in 40 ms");
	assert_fails(plv_cm_answer(listener, param, &id), ETIMEDOUT,
		     "nobody connected to port 7471");
	ok(plv_cm_close(listener));
	node_close(&client);
	node_close(&server);
}

static void
test_wait_neither_takes_nor_spins_on_the_applications_fired_cq(void **state __rte_unused)
{
	struct plv_qp_attr error = { .size = sizeof(error), .state = PLV_QPS_ERR };
	struct plv_endpoint endpoint;
	struct plv_cm_event event;
	struct plv_cq *fired;

	node_open(&client, device, PLV_POLLER_CALLER, 0);

	struct plv_qp *qp = node_qp(&client, PLV_QPT_RC);

	ok(plv_qp_export(qp, &endpoint));
	node_post_recv(&client, qp);
	ok(plv_cq_arm(client.cq, 0));
	ok(plv_qp_modify(qp, &error, PLV_QP_STATE));

	const uint64_t start = plv_clock_ns(CLOCK_THREAD_CPUTIME_ID);

	assert_int_equal(plv_cm_wait(client.cm, NULL, &event, 200), -ETIMEDOUT);
	assert_true(plv_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start < 100 * PLV_MS);
	assert_true(plv_cm_arm(client.cm) > 0 && is_readable(&client, 0));
	assert_int_equal(plv_poller_next_cq(client.poller, &fired), 1);
	assert_ptr_equal(fired, client.cq);
	node_close(&client);
}

int
main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_descriptor_is_quiet_when_idle_and_wakes_in_every_mode),
		cmocka_unit_test(test_threads_dial_one_cm_at_once),
		cmocka_unit_test(test_silence_ends_each_kind_of_wait),
		cmocka_unit_test(test_wait_neither_takes_nor_spins_on_the_applications_fired_cq),
	};

	device = argc > 1 ? argv[1] : "shm";
	return cmocka_run_group_tests(tests, NULL, NULL);
}
