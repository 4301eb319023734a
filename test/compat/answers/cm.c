/* SPDX-License-Identifier: BSD-3-Clause */
/* librdmacm's answers, and its events. */
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "answers.h"

#define QUIET_MS 200

static struct rdma_event_channel *server, *client;
static struct rdma_cm_id *listener, *ids[16];
static size_t id_count;

/* An event, which has been acknowledged, with a copy of its private data. */
struct seen {
	struct rdma_cm_event event;
	char data[UINT8_MAX];
};

struct connection {
	struct rdma_cm_id *active, *passive;
};

static struct seen
see(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct seen seen = { 0 };

	assert_true(is_readable(channel->fd, TIMEOUT_MS) && !rdma_get_cm_event(channel, &event));
	seen.event = *event;
	if (event->param.conn.private_data)
		memcpy(seen.data, event->param.conn.private_data,
		       event->param.conn.private_data_len);
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		ids[id_count++] = event->id;
	rdma_ack_cm_event(event);
	assert_string_equal(rdma_event_str(seen.event.event), rdma_event_str(type));
	return seen;
}

static struct rdma_cm_id *
new_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	assert_ok(rdma_create_id(channel, &ids[id_count], NULL, space));
	return ids[id_count++];
}

static void
destroy(struct rdma_cm_id *id)
{
	for (size_t i = 0; i < id_count; i++)
		if (ids[i] == id)
			ids[i] = ids[--id_count];
	rdma_destroy_ep(id);
}

static int
bind_port(struct rdma_cm_id *id, __be16 port)
{
	struct sockaddr_in address = here;

	address.sin_port = port;
	return rdma_bind_addr(id, (struct sockaddr *)&address);
}

static void
listen_in(enum rdma_port_space space)
{
	listener = new_id(server, space);
	assert_ok(bind_port(listener, 0) || rdma_listen(listener, 4));
}

static int
set_up(void **state __attribute__((unused)))
{
	server = rdma_create_event_channel();
	client = rdma_create_event_channel();
	listen_in(RDMA_PS_TCP);
	return 0;
}

static int
tear_down(void **state __attribute__((unused)))
{
	while (id_count)
		destroy(ids[id_count - 1]);
	rdma_destroy_event_channel(server);
	rdma_destroy_event_channel(client);
	return 0;
}

static int
resolve_addr(struct rdma_cm_id *id)
{
	return rdma_resolve_addr(id, NULL, rdma_get_local_addr(listener), TIMEOUT_MS);
}

static struct rdma_cm_id *
routed(struct rdma_cm_id *id)
{
	assert_ok(resolve_addr(id));
	see(client, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_ok(rdma_resolve_route(id, TIMEOUT_MS));
	see(client, RDMA_CM_EVENT_ROUTE_RESOLVED);
	return id;
}

static struct rdma_cm_id *
with_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1, 0 }, .qp_type = id->qp_type };

	assert_ok(rdma_create_qp(id, NULL, &attr));
	return id;
}

static struct rdma_cm_id *
new_caller(void)
{
	return with_qp(routed(new_id(client, listener->ps)));
}

static struct connection
request_from(struct rdma_cm_id *active)
{
	assert_ok(rdma_connect(active, &(struct rdma_conn_param){ .retry_count = 7 }));
	return (struct connection){ active,
				    with_qp(see(server, RDMA_CM_EVENT_CONNECT_REQUEST).event.id) };
}

static struct connection
connect_from(struct rdma_cm_id *active)
{
	const struct connection c = request_from(active);

	assert_ok(rdma_accept(c.passive, NULL));
	see(client, RDMA_CM_EVENT_ESTABLISHED);
	see(server, RDMA_CM_EVENT_ESTABLISHED);
	return c;
}

static int
set_flag(struct rdma_cm_id *id, int name, int value)
{
	return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof(value));
}

static struct rdma_cm_id *
new_reuser(void)
{
	struct rdma_cm_id *id = new_id(client, RDMA_PS_TCP);

	assert_ok(set_flag(id, RDMA_OPTION_ID_REUSEADDR, 1));
	return id;
}

CASE(test_timewait_ends_at_each_end_that_has_called_disconnect)
{
	const struct connection c = connect_from(new_caller());

	assert_ok(rdma_disconnect(c.active));
	see(server, RDMA_CM_EVENT_DISCONNECTED);
	assert_false(is_readable(server->fd, 700));
	assert_ok(rdma_disconnect(c.passive));
	see(client, RDMA_CM_EVENT_DISCONNECTED);
	assert_ptr_equal(see(client, RDMA_CM_EVENT_TIMEWAIT_EXIT).event.id, c.active);
	assert_int_equal(see(server, RDMA_CM_EVENT_TIMEWAIT_EXIT).event.status, 0);
	assert_ok(rdma_disconnect(c.active));
}

CASE(test_id_destroyed_in_timewait_has_no_event)
{
	const struct connection c = connect_from(new_caller());

	assert_ok(rdma_disconnect(c.active));
	see(server, RDMA_CM_EVENT_DISCONNECTED);
	assert_ok(rdma_disconnect(c.passive));
	destroy(c.passive);
	see(client, RDMA_CM_EVENT_DISCONNECTED);
	see(client, RDMA_CM_EVENT_TIMEWAIT_EXIT);
	assert_false(is_readable(server->fd, 0));
}

/* Linux sends nothing for that call, as the connection is not established yet. */
CASE(test_accept_then_disconnect_gives_one_last_event)
{
	const struct connection c = request_from(new_caller());

	assert_ok(rdma_accept(c.passive, NULL) || rdma_disconnect(c.passive));
	poll(NULL, 0, QUIET_MS);
	see(client, RDMA_CM_EVENT_ESTABLISHED);
	if (is_soft_roce) {
		see(server, RDMA_CM_EVENT_ESTABLISHED);
		assert_ok(rdma_disconnect(c.passive));
	}
	see(client, RDMA_CM_EVENT_DISCONNECTED);
	assert_false(is_readable(client->fd, QUIET_MS));
}

CASE(test_callers_with_reuseaddr_share_a_port_until_the_last_has_gone)
{
	struct rdma_cm_id *first = new_reuser(), *second = new_reuser();

	assert_ok(bind_port(first, 0));

	const __be16 port = rdma_get_src_port(first);

	assert_int_equal(rdma_get_dst_port(connect_from(with_qp(routed(first))).passive), port);
	assert_ok(bind_port(second, port));
	assert_fails(bind_port(new_id(client, RDMA_PS_TCP), port), EADDRINUSE);
	destroy(first);
	see(server, RDMA_CM_EVENT_DISCONNECTED);
	assert_int_equal(rdma_get_dst_port(connect_from(with_qp(routed(second))).passive), port);
	assert_fails(bind_port(new_id(client, RDMA_PS_TCP), port), EADDRINUSE);
	destroy(second);
	assert_ok(bind_port(new_id(client, RDMA_PS_TCP), port));
	assert_fails(bind_port(new_reuser(), port), EADDRINUSE);
}

CASE(test_listener_with_reuseaddr_has_its_port_alone)
{
	struct rdma_cm_id *first = new_reuser();

	listener = new_reuser();
	assert_ok(bind_port(first, 0) || bind_port(listener, rdma_get_src_port(first)));
	assert_fails(set_flag(first, RDMA_OPTION_ID_REUSEADDR, 0), EINVAL);
	assert_fails(rdma_listen(listener, 1), EADDRINUSE);
	destroy(first);
	assert_ok(rdma_migrate_id(listener, server) || rdma_listen(listener, 1));
	assert_fails(set_flag(listener, RDMA_OPTION_ID_REUSEADDR, 1), EINVAL);
	assert_fails(bind_port(new_reuser(), rdma_get_src_port(listener)), EADDRINUSE);
	connect_from(new_caller());
}

static void
check_numbers(const struct rdma_conn_param *got, struct rdma_conn_param expected)
{
	assert_int_equal(got->private_data_len, expected.private_data_len);
	assert_int_equal(got->private_data != NULL, expected.private_data_len != 0);
	assert_int_equal(got->responder_resources, expected.responder_resources);
	assert_int_equal(got->initiator_depth, expected.initiator_depth);
	assert_int_equal(got->flow_control, expected.flow_control);
	assert_int_equal(got->retry_count, expected.retry_count);
	assert_int_equal(got->rnr_retry_count, expected.rnr_retry_count);
	assert_int_equal(got->srq, expected.srq);
	assert_int_equal(got->qp_num, expected.qp_num);
}

#define NUMBERS(...) ((struct rdma_conn_param){ .private_data = NULL, __VA_ARGS__ })

/* The ids have no QPs, so the program has every step to itself. */
CASE(test_every_field_of_a_connections_events)
{
	struct rdma_cm_id *active = routed(new_id(client, RDMA_PS_TCP));

	assert_ok(rdma_connect(
		active, &(struct rdma_conn_param){ "ask", 4, 3, 2, 1, 9, 5, 1, 0xff000123 }));

	struct seen seen = see(server, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_cm_id *passive = seen.event.id;

	check_numbers(&seen.event.param.conn, NUMBERS(56, 2, 3, 1, 7, 5, 1, 0x123));
	assert_string_equal(seen.data, "ask");
	assert_fails(rdma_notify(passive, IBV_EVENT_COMM_EST), EINVAL);
	assert_ok(rdma_accept(passive,
			      &(struct rdma_conn_param){ "yes", 4, 1, 2, 1, 6, 4, 1, 0x456 }));
	seen = see(client, RDMA_CM_EVENT_CONNECT_RESPONSE);
	check_numbers(&seen.event.param.conn, NUMBERS(196, 2, 1, 1, 0, 4, 1, 0x456));
	assert_string_equal(seen.data, "yes");
	assert_null(seen.event.listen_id);
	assert_fails(rdma_notify(active, IBV_EVENT_COMM_EST), EINVAL);
	assert_ok(rdma_notify(passive, IBV_EVENT_COMM_EST));
	seen = see(server, RDMA_CM_EVENT_ESTABLISHED);
	check_numbers(&seen.event.param.conn, NUMBERS(0));
	assert_fails(rdma_notify(passive, IBV_EVENT_COMM_EST), EISCONN);
	assert_ok(rdma_establish(active) || rdma_disconnect(active));
	seen = see(server, RDMA_CM_EVENT_DISCONNECTED);
	check_numbers(&seen.event.param.conn, NUMBERS(0));
	assert_int_equal(seen.event.status, 0);
}

CASE(test_every_field_of_a_lookup_that_has_no_qp)
{
	listen_in(RDMA_PS_UDP);
	assert_ok(rdma_connect(routed(new_id(client, RDMA_PS_UDP)), NULL));

	struct rdma_cm_event event = see(server, RDMA_CM_EVENT_CONNECT_REQUEST).event;
	struct rdma_cm_id *passive = with_qp(event.id);

	assert_int_equal(event.param.ud.private_data_len, 180);
	assert_int_equal(
		event.param.ud.qp_num | event.param.ud.qkey | event.param.ud.ah_attr.is_global, 0);
	assert_ok(rdma_accept(passive, NULL));
	event = see(client, RDMA_CM_EVENT_ESTABLISHED).event;
	assert_int_equal(event.param.ud.private_data_len, 136);
	assert_int_equal(event.param.ud.qp_num, passive->qp->qp_num);
	assert_int_equal(event.param.ud.qkey, RDMA_UDP_QKEY);
	assert_memory_equal(&event.param.ud.ah_attr.grh.dgid.raw[12], &here.sin_addr, 4);
	assert_false(is_readable(server->fd, 0));
}

CASE(test_connection_without_any_qp_carries_its_private_data)
{
	struct rdma_conn_param param = { .private_data = "note", .private_data_len = 5 };

	assert_ok(rdma_connect(routed(new_id(client, RDMA_PS_TCP)), &param));
	/* To Linux, two QPs of one device with the same number are a stale connection. */
	param.qp_num = is_soft_roce;
	assert_ok(rdma_accept(see(server, RDMA_CM_EVENT_CONNECT_REQUEST).event.id, &param));

	const struct seen seen = see(client, RDMA_CM_EVENT_CONNECT_RESPONSE);

	assert_string_equal(seen.data, "note");
}

CASE(test_accept_with_too_much_data_rejects_the_request)
{
	static const char data[197];
	const struct connection c = request_from(new_caller());

	assert_fails(rdma_accept(c.passive,
				 &(struct rdma_conn_param){ .private_data = data, sizeof(data) }),
		     EINVAL);

	const struct rdma_cm_event event = see(client, RDMA_CM_EVENT_REJECTED).event;

	assert_int_equal(event.status, 28);
	check_numbers(&event.param.conn, NUMBERS(148));
	assert_int_equal(c.active->qp->state, IBV_QPS_ERR);
	assert_fails(rdma_connect(c.active, NULL), EINVAL);
}

CASE(test_withdrawn_request_has_no_event_and_cannot_be_accepted)
{
	const struct connection c = request_from(new_caller());
	struct rdma_cm_id *next = new_caller();

	destroy(c.active);
	/* This request arrives after the withdrawal. */
	request_from(next);
	assert_false(is_readable(server->fd, QUIET_MS));
	assert_fails(rdma_accept(c.passive, NULL), EINVAL);
}

CASE(test_backlog_counts_only_requests_that_have_not_been_read)
{
	listener = new_id(server, RDMA_PS_TCP);
	assert_ok(bind_port(listener, 0) || rdma_listen(listener, 1));
	for (int i = 0; i < 4; i++)
		request_from(new_caller());
	assert_ok(rdma_connect(new_caller(), NULL));
	assert_true(is_readable(server->fd, TIMEOUT_MS));
	assert_ok(rdma_connect(new_caller(), NULL));
	assert_false(is_readable(client->fd, 50));
	see(server, RDMA_CM_EVENT_CONNECT_REQUEST);
	/* Linux repeats a request only after seconds. */
	if (!is_soft_roce)
		see(server, RDMA_CM_EVENT_CONNECT_REQUEST);
}

CASE(test_calls_out_of_order_are_invalid)
{
	struct rdma_cm_id *id = new_id(client, RDMA_PS_TCP);

	assert_fails(rdma_bind_addr(id, &(struct sockaddr){ .sa_family = AF_UNIX }), EINVAL);
	assert_fails(rdma_listen(listener, 1), EINVAL);
	assert_fails(resolve_addr(listener), EINVAL);
	routed(id);
	assert_fails(rdma_disconnect(id), EINVAL);
	assert_fails(resolve_addr(id), EINVAL);
	assert_fails(rdma_resolve_route(id, TIMEOUT_MS), EINVAL);
	assert_fails(rdma_listen(id, 1), EINVAL);
	assert_fails(rdma_reject(id, NULL, 0), EINVAL);
	assert_fails(rdma_connect(id, NULL), EINVAL);
	assert_fails(rdma_connect(id, &(struct rdma_conn_param){ .initiator_depth = 200 }), EINVAL);
	assert_fails(set_flag(id, RDMA_OPTION_ID_AFONLY, 1), EINVAL);
	assert_fails(set_flag(id, RDMA_OPTION_ID_TOS, 1), EINVAL);
	assert_fails(set_flag(id, 99, 1), ENOSYS);
	connect_from(with_qp(id));
}

CASE(test_type_of_service_is_in_the_path_at_both_ends)
{
	struct rdma_cm_id *id = new_id(client, RDMA_PS_TCP);

	assert_ok(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){ 32 }, 1) ||
		  rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){ 17 },
				  1));

	const struct connection c = connect_from(with_qp(routed(id)));

	assert_int_equal(c.active->route.path_rec->traffic_class, 32);
	assert_int_equal(c.active->route.path_rec->packet_life_time, 16);
	assert_int_equal(c.passive->route.path_rec->traffic_class, 32);
}

CASE(test_failure_of_a_qp_is_no_event_of_the_cm)
{
	const struct connection c = connect_from(new_caller());

	assert_ok(ibv_modify_qp(c.active->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
				IBV_QP_STATE));
	assert_false(is_readable(client->fd, QUIET_MS) || is_readable(server->fd, 0));
	assert_ok(rdma_disconnect(c.active));
	see(server, RDMA_CM_EVENT_DISCONNECTED);
}

CASE(test_peer_without_ece_options_shows_as_zeroes)
{
	struct rdma_cm_id *id = routed(new_id(client, RDMA_PS_TCP));
	struct ibv_ece ece = { 0 };

	assert_fails(rdma_set_local_ece(id, &ece), EINVAL);
	ece = (struct ibv_ece){ .vendor_id = 1, .options = 1 };
	assert_ok(rdma_set_local_ece(id, &ece) || rdma_get_remote_ece(id, &ece));
	assert_int_equal(ece.vendor_id | ece.options, 0);
}

static _Atomic bool is_acknowledged;

static void *
acknowledge_later(void *event)
{
	poll(NULL, 0, 50);
	is_acknowledged = true;
	rdma_ack_cm_event(event);
	return NULL;
}

CASE(test_migration_waits_for_an_event_that_is_being_handled)
{
	struct rdma_cm_id *id = new_id(client, RDMA_PS_TCP);
	struct rdma_cm_event *event;
	pthread_t thread;

	assert_ok(resolve_addr(id) || rdma_get_cm_event(client, &event));
	assert_ok(pthread_create(&thread, NULL, acknowledge_later, event));
	assert_ok(rdma_migrate_id(id, server));
	assert_true(is_acknowledged);
	assert_ok(pthread_join(thread, NULL));
}

CASE(test_address_lists_can_be_chained_and_their_parts_replaced)
{
	struct rdma_addrinfo *first, hints = { .ai_flags = RAI_PASSIVE,
					       .ai_family = AF_INET,
					       .ai_port_space = RDMA_PS_UDP };

	assert_ok(rdma_getaddrinfo("192.0.2.1", "7", NULL, &first));
	assert_ok(rdma_getaddrinfo(NULL, "7", &hints, &first->ai_next));
	assert_true(first->ai_qp_type == IBV_QPT_RC && first->ai_dst_len && !first->ai_src_addr);
	assert_true(first->ai_next->ai_qp_type == IBV_QPT_UD && first->ai_next->ai_src_len);
	free(first->ai_dst_addr);
	first->ai_dst_addr = NULL;
	rdma_freeaddrinfo(first);
}

/* A server may have announced its port just before it listens. */
CASE(test_port_without_a_listener_refuses_but_not_sooner_than_a_card_would)
{
	struct timespec start, end;

	listener = new_id(server, RDMA_PS_TCP);
	assert_ok(bind_port(listener, 0));

	struct rdma_cm_id *id = new_caller();

	clock_gettime(CLOCK_MONOTONIC, &start);
	assert_ok(rdma_connect(id, NULL));
	assert_int_equal(see(client, RDMA_CM_EVENT_REJECTED).event.status, 8);
	clock_gettime(CLOCK_MONOTONIC, &end);
	if (!is_soft_roce)
		assert_true((end.tv_sec - start.tv_sec) * 1000 +
				    (end.tv_nsec - start.tv_nsec) / 1000000 >=
			    40);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
run_cm_answers(void)
{
	const struct CMUnitTest cm[] = {
		TEST(test_timewait_ends_at_each_end_that_has_called_disconnect),
		TEST(test_id_destroyed_in_timewait_has_no_event),
		TEST(test_accept_then_disconnect_gives_one_last_event),
		TEST(test_callers_with_reuseaddr_share_a_port_until_the_last_has_gone),
		TEST(test_listener_with_reuseaddr_has_its_port_alone),
		TEST(test_every_field_of_a_connections_events),
		TEST(test_every_field_of_a_lookup_that_has_no_qp),
		TEST(test_connection_without_any_qp_carries_its_private_data),
		TEST(test_accept_with_too_much_data_rejects_the_request),
		TEST(test_withdrawn_request_has_no_event_and_cannot_be_accepted),
		TEST(test_backlog_counts_only_requests_that_have_not_been_read),
		TEST(test_calls_out_of_order_are_invalid),
		TEST(test_type_of_service_is_in_the_path_at_both_ends),
		TEST(test_failure_of_a_qp_is_no_event_of_the_cm),
		TEST(test_peer_without_ece_options_shows_as_zeroes),
		TEST(test_migration_waits_for_an_event_that_is_being_handled),
		TEST(test_address_lists_can_be_chained_and_their_parts_replaced),
		TEST(test_port_without_a_listener_refuses_but_not_sooner_than_a_card_would),
	};

	return cmocka_run_group_tests(cm, NULL, NULL);
}
