/* SPDX-License-Identifier: BSD-3-Clause */
/* The CM on ERDMA's iWARP, whose messages go by the host's UDP. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "node.h"

#define ADAPTER "emu,personality=iwarp,ip=127.21.4."
#define HOST "udp,share=off,ip=127.21.4."

static struct node client, server;

static int
try_cm(const char *name)
{
	struct plv_device *device;
	struct plv_poller *poller;
	struct plv_cm *cm = NULL;

	ok(plv_device_open(name, &device));
	ok(plv_poller_create(device, NULL, &poller));

	const int err = plv_cm_create(device, poller, &cm);

	if (!err)
		assert_int_equal(plv_poller_destroy(poller), -EBUSY);
	ok(plv_cm_destroy(cm) ?: plv_poller_destroy(poller) ?: plv_device_close(device));
	return err;
}

static void
test_only_a_cm_needs_the_port_and_says_who_may_have_it(void **state __rte_unused)
{
	struct plv_device *other;

	ok(try_cm(ADAPTER "251"));
	ok(plv_device_open(HOST "251", &other));
	assert_fails(try_cm(ADAPTER "251"), EADDRINUSE, "4791 of 127.21.4.251, which is taken");
	ok(plv_device_close(other));
	ok(try_cm(ADAPTER "251"));
}

static void
test_address_that_the_host_lacks_is_named(void **state __rte_unused)
{
	assert_fails(try_cm("emu,ip=203.0.113.77"), EADDRNOTAVAIL, "the address 203.0.113.77");
}

/* The messages are RoCEv2's, so the QP number in them may have 24 bits. */
static void
test_roce_peers_request_arrives_and_too_large_a_qp_number_is_refused(void **state __rte_unused)
{
	node_open(&server, ADAPTER, PLV_POLLER_CALLER, 0);
	node_open(&client, HOST, PLV_POLLER_CALLER, 0);

	struct plv_cm_id *listener = node_listen(&server, PLV_CM_TCP, 0);
	struct plv_cm_id *id =
		node_connect(&client, PLV_CM_TCP, &server.addr,
			     PARAM(.qp_num = 1 << 20, .private_data = "hi", .private_data_len = 3));
	struct plv_cm_id *request = expect(&server, &client, PLV_CM_EVENT_REQUEST).id;
	const struct plv_cm_info info = info_of(request);

	assert_string_equal((const char *)info.private_data, "hi");
	assert_fails(plv_cm_accept(request, PARAM(.qp = node_qp(&server, PLV_QPT_RC))), EINVAL,
		     "20 bits");
	ok(plv_cm_close(request));
	assert_int_equal(expect(&client, &server, PLV_CM_EVENT_FAILED).status, -ECONNREFUSED);
	ok(plv_cm_close(id) ?: plv_cm_close(listener));
	node_close(&client);
	node_close(&server);
}

/* The adapter has no event for this, and its QP is idle. */
static void
test_killed_peer_is_noticed_and_the_qp_flushed(void **state __rte_unused)
{
	struct plv_cm_id *id;
	int listening[2];

	ok(pipe(listening));

	const pid_t child = fork();

	if (!child) {
		alarm(2 * DEADLINE_MS / 1000);
		node_open(&client, ADAPTER "252", PLV_POLLER_CALLER, 0);
		assert_int_equal(read(listening[0], &(char){ 0 }, 1), 1);
		ok(plv_cm_dial(client.cm, "127.21.4.253:7471",
			       PARAM(.qp = node_qp(&client, PLV_QPT_RC), .timeout_ms = DEADLINE_MS),
			       &id));
		for (;;)
			pause();
	}
	node_open(&server, ADAPTER "253", PLV_POLLER_CALLER, 0);

	struct plv_cm_id *listener = node_listen(&server, PLV_CM_TCP, 0);
	struct plv_qp *qp = node_qp(&server, PLV_QPT_RC);

	assert_int_equal(write(listening[1], "", 1), 1);
	id = expect(&server, NULL, PLV_CM_EVENT_REQUEST).id;
	ok(plv_cm_accept(id, PARAM(.qp = qp)));
	expect(&server, NULL, PLV_CM_EVENT_ESTABLISHED);
	node_post_recv(&server, qp);
	kill(child, SIGKILL);
	assert_int_equal(waitpid(child, NULL, 0), child);
	expect(&server, NULL, PLV_CM_EVENT_DISCONNECTED);
	assert_int_equal(node_completion(&server, NULL).status, PLV_WC_WR_FLUSH_ERR);
	ok(plv_cm_close(id) ?: plv_cm_close(listener));
	ok(close(listening[0]) ?: close(listening[1]));
	node_close(&server);
}

int
main(void)
{
	/* The one that forks comes before any thread. */
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_killed_peer_is_noticed_and_the_qp_flushed),
		cmocka_unit_test(test_only_a_cm_needs_the_port_and_says_who_may_have_it),
		cmocka_unit_test(test_address_that_the_host_lacks_is_named),
		cmocka_unit_test(
			test_roce_peers_request_arrives_and_too_large_a_qp_number_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
