/* SPDX-License-Identifier: BSD-3-Clause */
/* RDMA-CM's promises, with both ends in one process. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/rdma_cma.h>

#include "behaviour.h"

#define NOTHING_LISTENS 8
#define REJECTED_BY_PROGRAM 28

static struct rdma_event_channel *server, *client;
static struct rdma_cm_id *listener;

static struct rdma_cm_event *
expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	assert_true(is_readable(channel->fd, TIMEOUT_MS));
	assert_ok(rdma_get_cm_event(channel, &event));
	assert_string_equal(rdma_event_str(event->event), rdma_event_str(type));
	return event;
}

static void
give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .qp_type = id->qp_type };

	assert_ok(rdma_create_qp(id, NULL, &attr));
}

static struct rdma_cm_id *
call_in(enum rdma_port_space space, __be16 port)
{
	struct sockaddr_in peer = { .sin_family = AF_INET,
				    .sin_port = port,
				    .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct rdma_conn_param param = { "hello", 6, .responder_resources = 3,
					 .initiator_depth = 2 };
	struct rdma_cm_id *id;

	assert_ok(rdma_create_id(client, &id, NULL, space));
	assert_ok(rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, 1000));
	rdma_ack_cm_event(expect(client, RDMA_CM_EVENT_ADDR_RESOLVED));
	assert_ok(rdma_resolve_route(id, 1000));
	rdma_ack_cm_event(expect(client, RDMA_CM_EVENT_ROUTE_RESOLVED));
	give_qp(id);
	assert_ok(rdma_connect(id, &param));
	return id;
}

static struct rdma_cm_id *
call(void)
{
	return call_in(RDMA_PS_TCP, rdma_get_src_port(listener));
}

static struct rdma_cm_id *
take_request(void)
{
	struct rdma_cm_event *event = expect(server, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_cm_id *id = event->id;

	assert_ptr_equal(event->listen_id, listener);
	assert_ptr_equal(id->context, &listener);
	assert_string_equal(event->param.conn.private_data, "hello");
	assert_int_equal(event->param.conn.responder_resources, 2);
	assert_int_equal(event->param.conn.initiator_depth, 3);
	rdma_ack_cm_event(event);
	give_qp(id);
	return id;
}

static int
set_up(void **state)
{
	(void)state;
	server = rdma_create_event_channel();
	client = rdma_create_event_channel();
	return rdma_create_id(server, &listener, &listener, RDMA_PS_TCP) ||
	       rdma_listen(listener, 4);
}

static int
tear_down(void **state)
{
	(void)state;
	rdma_destroy_event_channel(client);
	rdma_destroy_event_channel(server);
	return listener ? rdma_destroy_id(listener) : 0;
}

static void
test_private_data_and_addresses_reach_each_end(void **state)
{
	struct rdma_cm_id *active = call(), *passive = take_request();

	(void)state;
	assert_int_equal(rdma_get_dst_port(passive), rdma_get_src_port(active));
	assert_ok(
		rdma_accept(passive, &(struct rdma_conn_param){ "welcome", 8, .retry_count = 7 }));

	struct rdma_cm_event *event = expect(client, RDMA_CM_EVENT_ESTABLISHED);

	assert_string_equal(event->param.conn.private_data, "welcome");
	rdma_ack_cm_event(event);
	rdma_ack_cm_event(expect(server, RDMA_CM_EVENT_ESTABLISHED));
	assert_int_equal(active->qp->state, IBV_QPS_RTS);
	assert_ok(rdma_disconnect(passive));
	rdma_ack_cm_event(expect(client, RDMA_CM_EVENT_DISCONNECTED));
	rdma_ack_cm_event(expect(server, RDMA_CM_EVENT_DISCONNECTED));
	assert_ok(rdma_disconnect(active));
	assert_ok(fcntl(client->fd, F_SETFL, O_NONBLOCK));
	assert_int_equal(rdma_get_cm_event(client, &event), -1);
	assert_int_equal(errno, EAGAIN);
	rdma_destroy_ep(active);
	rdma_destroy_ep(passive);
}

static void
expect_depths(struct rdma_cm_id *id, int served, int sent)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_ok(ibv_query_qp(id->qp, &attr, IBV_QP_STATE, &init));
	assert_int_equal(attr.max_dest_rd_atomic, served);
	assert_int_equal(attr.max_rd_atomic, sent);
}

static void
test_acceptor_chooses_the_read_depths_or_takes_the_requests(void **state)
{
	struct rdma_conn_param more = { .responder_resources = 5, .initiator_depth = 6 };

	(void)state;
	for (int chooses = 0; chooses < 2; chooses++) {
		struct rdma_cm_id *active = call(), *passive = take_request();

		assert_ok(rdma_accept(passive, chooses ? &more : NULL));
		rdma_ack_cm_event(expect(client, RDMA_CM_EVENT_ESTABLISHED));
		rdma_ack_cm_event(expect(server, RDMA_CM_EVENT_ESTABLISHED));
		expect_depths(passive, chooses ? 5 : 2, chooses ? 6 : 3);
		expect_depths(active, chooses ? 6 : 3, chooses ? 5 : 2);
		rdma_destroy_ep(active);
		rdma_ack_cm_event(expect(server, RDMA_CM_EVENT_DISCONNECTED));
		rdma_destroy_ep(passive);
	}
}

static void
test_rejection_carries_its_reason_and_data(void **state)
{
	struct rdma_cm_id *active = call(), *passive = take_request();

	(void)state;
	assert_ok(rdma_reject(passive, "go away", 8));

	struct rdma_cm_event *event = expect(client, RDMA_CM_EVENT_REJECTED);

	assert_int_equal(event->status, REJECTED_BY_PROGRAM);
	assert_string_equal(event->param.conn.private_data, "go away");
	rdma_ack_cm_event(event);
	rdma_destroy_ep(active);
	rdma_destroy_ep(passive);
}

static void
test_destroying_a_listener_rejects_its_unread_requests(void **state)
{
	struct rdma_cm_id *active = call();

	(void)state;
	assert_true(is_readable(server->fd, TIMEOUT_MS));
	assert_ok(rdma_destroy_id(listener));
	listener = NULL;
	assert_false(is_readable(server->fd, 0));
	rdma_ack_cm_event(expect(client, RDMA_CM_EVENT_REJECTED));
	rdma_destroy_ep(active);
}

static void
test_peer_that_exits_is_disconnected(void **state)
{
	int status;

	(void)state;
	fflush(NULL);

	const pid_t pid = fork();

	if (!pid) {
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		client = rdma_create_event_channel();
		call();
		expect(client, RDMA_CM_EVENT_ESTABLISHED);
		exit(0);
	}

	struct rdma_cm_id *passive = take_request();

	assert_ok(rdma_accept(passive, NULL));
	rdma_ack_cm_event(expect(server, RDMA_CM_EVENT_ESTABLISHED));
	rdma_ack_cm_event(expect(server, RDMA_CM_EVENT_DISCONNECTED));
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
	rdma_destroy_ep(passive);
}

static int
bind_to(const void *address, int af_only, struct rdma_cm_id **id)
{
	assert_ok(rdma_create_id(server, id, &listener, RDMA_PS_TCP));
	assert_ok(rdma_set_option(*id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &af_only,
				  sizeof(af_only)));
	return rdma_bind_addr(*id, (struct sockaddr *)address) ? errno : 0;
}

static void
check_listener_answers(void)
{
	struct rdma_cm_id *active = call(), *passive = take_request();

	assert_ok(rdma_reject(passive, NULL, 0));
	rdma_ack_cm_event(expect(client, RDMA_CM_EVENT_REJECTED));
	rdma_destroy_ep(active);
	rdma_destroy_ep(passive);
}

static void
test_each_family_can_listen_once_on_a_port_with_afonly(void **state)
{
	const __be16 port = rdma_get_src_port(listener);
	const struct sockaddr_in v4 = { .sin_family = AF_INET, .sin_port = port };
	const struct sockaddr_in6 v6 = { .sin6_family = AF_INET6, .sin6_port = port };
	struct rdma_cm_id *ids[4];

	(void)state;
	assert_int_equal(bind_to(&v6, 0, &ids[0]), EADDRINUSE);
	assert_int_equal(bind_to(&v6, 1, &ids[1]), 0);
	assert_int_equal(bind_to(&v6, 1, &ids[2]), EADDRINUSE);
	assert_int_equal(bind_to(&v4, 1, &ids[3]), EADDRINUSE);
	assert_int_equal(rdma_get_src_port(ids[1]), port);
	assert_ok(rdma_listen(ids[1], 1));
	check_listener_answers();
	/* Either goes on when the other is destroyed. */
	assert_ok(rdma_destroy_id(listener));
	listener = ids[1];
	check_listener_answers();
	assert_ok(rdma_destroy_id(ids[0]) || rdma_destroy_id(ids[2]) || rdma_destroy_id(ids[3]));
}

static void
test_second_family_can_listen_though_the_first_is_only_bound(void **state)
{
	const __be16 port = rdma_get_src_port(listener);
	const struct sockaddr_in v4 = { .sin_family = AF_INET, .sin_port = port };
	const struct sockaddr_in6 v6 = { AF_INET6, port, .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	struct rdma_cm_id *idle;

	(void)state;
	assert_ok(rdma_destroy_id(listener));
	assert_ok(bind_to(&v4, 1, &idle) || bind_to(&v6, 1, &listener));
	assert_non_null(listener->verbs);
	assert_ok(rdma_listen(listener, 1));
	check_listener_answers();
	assert_ok(rdma_destroy_id(idle));
	check_listener_answers();
}

/* With 400 ports each, the two would share about five by chance. */
static void
test_free_ports_are_free_in_other_processes_too(void **state)
{
	struct sockaddr_in any = { .sin_family = AF_INET };
	struct rdma_cm_id *ids[400];
	int status;

	(void)state;
	for (int i = 0; i < 400; i++)
		assert_ok(rdma_create_id(server, &ids[i], NULL, RDMA_PS_TCP) ||
			  rdma_listen(ids[i], 1));
	fflush(NULL);

	const pid_t pid = fork();

	if (!pid) {
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		server = rdma_create_event_channel();
		for (int i = 0; i < 400; i++)
			assert_ok(rdma_create_id(server, &ids[i], NULL, RDMA_PS_TCP) ||
				  rdma_bind_addr(ids[i], (struct sockaddr *)&any) ||
				  rdma_listen(ids[i], 1));
		exit(0);
	}
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
	for (int i = 0; i < 400; i++)
		assert_ok(rdma_destroy_id(ids[i]));
}

static void
pass_turn(int link)
{
	assert_int_equal(write(link, "", 1), 1);
}

static void
await_turn(int link)
{
	assert_true(is_readable(link, TIMEOUT_MS));
	assert_int_equal(read(link, &(char){ 0 }, 1), 1);
}

static void
listen_twice(__be16 port, int link)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = port };

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	server = rdma_create_event_channel();
	for (int round = 0; round < 2; round++) {
		assert_ok(rdma_create_id(server, &listener, &listener, RDMA_PS_TCP));
		assert_ok(rdma_bind_addr(listener, (struct sockaddr *)&any));
		assert_ok(rdma_listen(listener, 1));
		pass_turn(link);
		assert_ok(rdma_accept(take_request(), NULL));
		rdma_ack_cm_event(expect(server, RDMA_CM_EVENT_ESTABLISHED));
		assert_ok(rdma_destroy_id(listener));
		pass_turn(link);
		await_turn(link);
	}
	exit(0);
}

/* As perftest -R does. The server is the child, so it does not have 127.0.0.1. */
static void
test_second_call_waits_for_a_server_that_listens_again(void **state)
{
	const __be16 port = htons(7471);
	int link[2], status;

	(void)state;
	assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, link));
	fflush(NULL);

	const pid_t pid = fork();

	if (!pid)
		listen_twice(port, link[1]);
	await_turn(link[0]);

	struct rdma_cm_id *one = call_in(RDMA_PS_TCP, port);

	rdma_ack_cm_event(expect(client, RDMA_CM_EVENT_ESTABLISHED));
	await_turn(link[0]);

	struct rdma_cm_id *another = call_in(RDMA_PS_TCP, port);

	assert_false(is_readable(client->fd, 50));
	pass_turn(link[0]);
	rdma_ack_cm_event(expect(client, RDMA_CM_EVENT_ESTABLISHED));
	pass_turn(link[0]);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
	rdma_destroy_ep(one);
	rdma_destroy_ep(another);
	close(link[0]);
	close(link[1]);
}

/* A connection through `port`, whose listener has been destroyed. */
static struct {
	struct rdma_cm_id *active, *passive;
	__be16 port;
} first;

static int
set_up_closed_port(void **state)
{
	assert_ok(set_up(state));
	first.port = rdma_get_src_port(listener);
	first.active = call();
	first.passive = take_request();
	assert_ok(rdma_accept(first.passive, NULL));
	assert_ok(rdma_destroy_id(listener));
	listener = NULL;
	rdma_ack_cm_event(expect(client, RDMA_CM_EVENT_ESTABLISHED));
	rdma_ack_cm_event(expect(server, RDMA_CM_EVENT_ESTABLISHED));
	return 0;
}

static int
tear_down_closed_port(void **state)
{
	rdma_destroy_ep(first.active);
	rdma_destroy_ep(first.passive);
	return tear_down(state);
}

static void
bind_again(enum rdma_port_space space)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = first.port };

	assert_ok(rdma_create_id(server, &listener, &listener, space));
	assert_ok(rdma_bind_addr(listener, (struct sockaddr *)&any));
}

/* A call to another port arrives after them. */
static void
await_earlier_requests(void)
{
	assert_ok(rdma_create_id(server, &listener, &listener, RDMA_PS_TCP));
	assert_ok(rdma_listen(listener, 1));
	check_listener_answers();
	assert_ok(rdma_destroy_id(listener));
	listener = NULL;
}

/* With `is_kept`, the request must be there at once: a client on Linux's CM would not repeat it. */
static void
call_before_listening(enum rdma_port_space space, bool is_kept)
{
	struct rdma_cm_id *active = call_in(space, first.port), *passive;
	struct rdma_cm_event *event;

	await_earlier_requests();
	assert_false(is_readable(client->fd, 200));
	bind_again(space);
	assert_false(is_readable(server->fd, 50));
	assert_ok(rdma_listen(listener, 1));
	assert_true(!is_kept || is_readable(server->fd, 0));
	event = expect(server, RDMA_CM_EVENT_CONNECT_REQUEST);
	passive = event->id;
	assert_string_equal(event->param.conn.private_data, "hello");
	assert_int_equal(rdma_get_dst_port(passive), rdma_get_src_port(active));
	rdma_ack_cm_event(event);
	give_qp(passive);
	assert_ok(rdma_accept(passive, NULL));
	rdma_ack_cm_event(expect(client, RDMA_CM_EVENT_ESTABLISHED));
	rdma_destroy_ep(passive);
	rdma_destroy_ep(active);
}

static void
test_server_keeps_a_connected_peers_request_for_its_next_listener(void **state)
{
	(void)state;
	call_before_listening(RDMA_PS_TCP, true);
}

static void
test_server_keeps_a_connected_peers_lookup_too(void **state)
{
	(void)state;
	call_before_listening(RDMA_PS_UDP, true);
}

/* The port then refuses, as on Linux's CM. */
static void
end_servers_grace(enum rdma_port_space space)
{
	bind_again(space);
	assert_ok(rdma_destroy_id(listener));
	listener = NULL;
}

static void
test_client_repeats_a_request_that_a_connected_port_has_refused(void **state)
{
	(void)state;
	end_servers_grace(RDMA_PS_TCP);
	call_before_listening(RDMA_PS_TCP, false);
}

static void
test_client_repeats_a_refused_lookup_too(void **state)
{
	(void)state;
	end_servers_grace(RDMA_PS_UDP);
	call_before_listening(RDMA_PS_UDP, false);
}

static void
expect_that_nothing_listens(int earliest_ms, int latest_ms)
{
	struct rdma_cm_id *active = call_in(RDMA_PS_TCP, first.port);

	assert_false(earliest_ms && is_readable(client->fd, earliest_ms));
	assert_true(is_readable(client->fd, latest_ms - earliest_ms));

	struct rdma_cm_event *event = expect(client, RDMA_CM_EVENT_REJECTED);

	assert_int_equal(event->status, NOTHING_LISTENS);
	rdma_ack_cm_event(event);
	rdma_destroy_ep(active);
}

static void
test_caller_without_a_connection_gets_no_grace(void **state)
{
	(void)state;
	assert_ok(rdma_disconnect(first.active));
	rdma_ack_cm_event(expect(server, RDMA_CM_EVENT_DISCONNECTED));
	rdma_ack_cm_event(expect(client, RDMA_CM_EVENT_DISCONNECTED));
	expect_that_nothing_listens(0, 3000);
}

static void
test_id_that_takes_the_closed_port_can_call_from_it(void **state)
{
	struct sockaddr_in peer = { .sin_family = AF_INET,
				    .sin_port = htons(1),
				    .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };

	(void)state;
	bind_again(RDMA_PS_TCP);
	assert_ok(rdma_resolve_addr(listener, NULL, (struct sockaddr *)&peer, 1000));
	rdma_ack_cm_event(expect(server, RDMA_CM_EVENT_ADDR_RESOLVED));
	assert_ok(rdma_resolve_route(listener, 1000));
	rdma_ack_cm_event(expect(server, RDMA_CM_EVENT_ROUTE_RESOLVED));
	assert_ok(rdma_connect(listener, &(struct rdma_conn_param){ .qp_num = 9 }));
	rdma_ack_cm_event(expect(server, RDMA_CM_EVENT_REJECTED));
}

/* The port is bound again meanwhile, and can still listen afterwards. */
static void
test_grace_ends_after_five_seconds(void **state)
{
	(void)state;
	bind_again(RDMA_PS_TCP);
	expect_that_nothing_listens(4000, 9000);
	assert_ok(rdma_listen(listener, 1));

	struct rdma_cm_id *active = call();

	rdma_destroy_ep(take_request());
	rdma_destroy_ep(active);
}

#define CLOSED_PORT_TEST(name)                                                                     \
	cmocka_unit_test_setup_teardown(name, set_up_closed_port, tear_down_closed_port)

int
run_slow_cm_tests(void)
{
	const struct CMUnitTest slow[] = { CLOSED_PORT_TEST(test_grace_ends_after_five_seconds) };

	return cmocka_run_group_tests(slow, NULL, NULL);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
run_cm_tests(void)
{
	const struct CMUnitTest cm[] = {
		TEST(test_private_data_and_addresses_reach_each_end),
		TEST(test_acceptor_chooses_the_read_depths_or_takes_the_requests),
		TEST(test_rejection_carries_its_reason_and_data),
		TEST(test_destroying_a_listener_rejects_its_unread_requests),
		TEST(test_each_family_can_listen_once_on_a_port_with_afonly),
		TEST(test_second_family_can_listen_though_the_first_is_only_bound),
		CLOSED_PORT_TEST(test_server_keeps_a_connected_peers_request_for_its_next_listener),
		CLOSED_PORT_TEST(test_server_keeps_a_connected_peers_lookup_too),
		CLOSED_PORT_TEST(test_client_repeats_a_request_that_a_connected_port_has_refused),
		CLOSED_PORT_TEST(test_client_repeats_a_refused_lookup_too),
		CLOSED_PORT_TEST(test_caller_without_a_connection_gets_no_grace),
		CLOSED_PORT_TEST(test_id_that_takes_the_closed_port_can_call_from_it),
	};
	const struct CMUnitTest forking[] = {
		TEST(test_peer_that_exits_is_disconnected),
		TEST(test_free_ports_are_free_in_other_processes_too),
		TEST(test_second_call_waits_for_a_server_that_listens_again),
	};

	return cmocka_run_group_tests(cm, NULL, NULL) ||
	       (CAN_FORK && cmocka_run_group_tests(forking, NULL, NULL));
}
