/* SPDX-License-Identifier: BSD-3-Clause */
/* librdmacm's answers, and its events. */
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
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1 }, .qp_type = id->qp_type };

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
	};

	return cmocka_run_group_tests(cm, NULL, NULL);
}
