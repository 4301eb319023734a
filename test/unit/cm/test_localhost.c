/* SPDX-License-Identifier: BSD-3-Clause */
/* A bare caller of localhost, and a server that begins to listen at a chosen moment. */
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "node.h"

static struct node client, server;
static bool client_runs_after_a_bind;

/* A listener announces itself by binding sockets. */
int
bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	const int result = (int)syscall(SYS_bind, fd, address.__sockaddr__, size);

	if (client_runs_after_a_bind) {
		client_runs_after_a_bind = false;
		ok(plv_cm_arm(client.cm));
	}
	return result;
}

static void
test_refusal_read_while_the_server_announces_itself_is_not_final(void **state __rte_unused)
{
	if (unshare(CLONE_NEWNET))
		skip_because("a network namespace of its own needs root");
	node_open(&server, "shm,ip=127.0.0.1", PLV_POLLER_CALLER, PLV_POLLER_F_NO_THREAD);
	node_open(&client, "shm", PLV_POLLER_CALLER, PLV_POLLER_F_NO_THREAD);

	struct plv_cm_id *caller = node_connect(&client, PLV_CM_TCP, &server.addr,
						PARAM(.qp = node_qp(&client, PLV_QPT_RC)));

	ok(plv_cm_arm(server.cm));
	client_runs_after_a_bind = true;

	struct plv_cm_id *listener = node_listen(&server, PLV_CM_TCP, 0);
	struct plv_cm_event event;

	assert_false(client_runs_after_a_bind);
	assert_int_equal(plv_cm_next_event(client.cm, &event), 0);
	event = expect(&server, &client, PLV_CM_EVENT_REQUEST);
	ok(plv_cm_close(event.id) ?: plv_cm_close(listener) ?: plv_cm_close(caller));
	node_close(&client);
	node_close(&server);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_refusal_read_while_the_server_announces_itself_is_not_final),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
