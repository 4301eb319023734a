/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Two CMs on a kind of device, which may lose and repeat packets.
 * Arguments: the device, and patterns for tests of what it lacks.
 */
#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

#include "node.h"

#define MANY 400
/* The last of so many waits for all the others, and a busy machine's model is slow to connect. */
#define BURST_MS 100000

static const char *device;
static struct node client, server;
static struct plv_cm_id *listener;

struct link {
	struct plv_cm_id *active, *passive;
	struct plv_qp *client_qp, *server_qp;
};

static int
open_nodes(const char *client_device, const char *server_device)
{
	node_open(&client, client_device, PLV_POLLER_CALLER, 0);
	node_open(&server, server_device, PLV_POLLER_CALLER, 0);
	listener = node_listen(&server, PLV_CM_TCP, 0);
	return 0;
}

static int
set_up(void **state __rte_unused)
{
	return open_nodes(device, device);
}

static int
tear_down(void **state __rte_unused)
{
	ok(plv_cm_close(listener));
	node_close(&client);
	node_close(&server);
	return 0;
}

static struct link
connect_with(const struct plv_cm_param *request, const struct plv_cm_param *reply)
{
	struct link link = { .client_qp = request->qp, .server_qp = reply->qp };

	link.active = node_connect(&client, PLV_CM_TCP, &server.addr, request);
	link.passive = expect(&server, &client, PLV_CM_EVENT_REQUEST).id;
	ok(plv_cm_accept(link.passive, reply));
	assert_ptr_equal(expect(&client, &server, PLV_CM_EVENT_ESTABLISHED).id, link.active);
	assert_ptr_equal(expect(&server, &client, PLV_CM_EVENT_ESTABLISHED).id, link.passive);
	return link;
}

static struct link
connect_pair(enum plv_qp_type type)
{
	return connect_with(PARAM(.qp = node_qp(&client, type)),
			    PARAM(.qp = node_qp(&server, type)));
}

static void
hang_up(struct link *link)
{
	ok(plv_cm_disconnect(link->active));
	expect(&server, &client, PLV_CM_EVENT_DISCONNECTED);
	expect(&client, &server, PLV_CM_EVENT_DISCONNECTED);
	ok(plv_cm_close(link->active));
	ok(plv_cm_close(link->passive));
}

/* The receive comes late, so this needs the RNR parameters too. */
static void
assert_carries(struct node *from, struct plv_qp *sender, struct node *to, struct plv_qp *receiver)
{
	struct plv_sge sge = { (uintptr_t)from->out, MESSAGE_SIZE, plv_mr_lkey(from->mr) };
	struct plv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = PLV_WR_SEND };

	arc4random_buf(from->out, MESSAGE_SIZE);
	assert_int_equal(plv_post_send(sender, &wr, 1), 1);
	plv_poller_progress(to->poller);
	node_post_recv(to, receiver);
	assert_int_equal(node_completion(to, from).status, PLV_WC_SUCCESS);
	assert_int_equal(node_completion(from, to).status, PLV_WC_SUCCESS);
	assert_memory_equal(to->in, from->out, MESSAGE_SIZE);
}

static void
assert_link_works(const struct link *link)
{
	struct plv_sge sge = { (uintptr_t)client.in, MESSAGE_SIZE, plv_mr_lkey(client.mr) };
	struct plv_send_wr read = { .sg_list = &sge,
				    .num_sge = 1,
				    .opcode = PLV_WR_READ,
				    .remote_addr = (uintptr_t)server.in,
				    .rkey = plv_mr_rkey(server.mr) };

	assert_carries(&client, link->client_qp, &server, link->server_qp);
	assert_carries(&server, link->server_qp, &client, link->client_qp);
	assert_int_equal(plv_post_send(link->client_qp, &read, 1), 1);
	assert_int_equal(node_completion(&client, &server).status, PLV_WC_SUCCESS);
	assert_memory_equal(client.in, client.out, MESSAGE_SIZE);
}

static void
assert_data(struct plv_cm_id *id, const uint8_t *data, uint32_t length)
{
	struct plv_cm_info info = info_of(id);

	assert_int_equal(info.private_data_len, length);
	assert_memory_equal(info.private_data, data, length);
}

static void
test_connection_carries_data_addresses_and_private_data(void **state __rte_unused)
{
	uint8_t question[56], answer[196];

	arc4random_buf(question, sizeof(question));
	arc4random_buf(answer, sizeof(answer));

	struct link link = connect_with(PARAM(.qp = node_qp(&client, PLV_QPT_RC),
					      .private_data = question, .private_data_len = 56),
					PARAM(.qp = node_qp(&server, PLV_QPT_RC),
					      .private_data = answer, .private_data_len = 196));
	struct plv_cm_info active = info_of(link.active), passive = info_of(link.passive);

	assert_data(link.passive, question, sizeof(question));
	assert_data(link.active, answer, sizeof(answer));
	assert_memory_equal(&passive.local, &server.addr, sizeof(server.addr));
	assert_memory_equal(&passive.peer, &active.local, sizeof(active.local));
	assert_true(plv_gid_equal(&active.local.ip, &client.addr.ip) && active.local.port >= 32768);
	assert_link_works(&link);
	hang_up(&link);
}

static bool
device_has(uint64_t capability)
{
	struct plv_device_info info = { .size = sizeof(info) };

	ok(plv_device_query(client.device, &info));
	return info.capabilities & capability;
}

static void
test_uc_qps_connect_to_each_other(void **state __rte_unused)
{
	struct link link = connect_pair(PLV_QPT_UC);
	struct plv_qp_attr a = attr_of(link.client_qp), b = attr_of(link.server_qp);

	assert_true(a.state == PLV_QPS_RTS && b.state == PLV_QPS_RTS);
	assert_true(a.sq_psn == b.rq_psn && a.rq_psn == b.sq_psn);
	assert_int_equal(a.dest_qpn, plv_qp_num(link.server_qp));
	hang_up(&link);
}

static void
test_parameters_reach_both_qps(void **state __rte_unused)
{
	struct link link =
		connect_with(PARAM(.qp = node_qp(&client, PLV_QPT_RC), .responder_resources = 2,
				   .initiator_depth = 9, .retry_count = 5, .rnr_retry = 3,
				   .path_mtu = 512, .ack_timeout = 16, .traffic_class = 0x68),
			     PARAM(.qp = node_qp(&server, PLV_QPT_RC), .flags = PLV_CM_F_EXACT,
				   .responder_resources = 4, .initiator_depth = 8));
	struct plv_qp_attr a = attr_of(link.client_qp), b = attr_of(link.server_qp);

	assert_true(a.max_rd_atomic == 4 && b.max_dest_rd_atomic == 4);
	assert_true(b.max_rd_atomic == 8 && a.max_dest_rd_atomic == 8);
	assert_true(a.retry_count == 5 && b.retry_count == 5);
	assert_true(a.rnr_retry == 0 && b.rnr_retry == 3);
	assert_true(a.min_rnr_timer == 0 && b.min_rnr_timer == 4);
	assert_true(a.path_mtu == 512 && b.path_mtu == 512);
	assert_true(a.timeout == 16 && b.timeout == 16);
	assert_true(a.av.traffic_class == 0x68 && b.av.traffic_class == 0x68);
	hang_up(&link);

	/* Without PLV_CM_F_EXACT, the reply stays within the request. */
	link = connect_with(PARAM(.qp = node_qp(&client, PLV_QPT_RC), .responder_resources = 2),
			    PARAM(.qp = node_qp(&server, PLV_QPT_RC), .initiator_depth = 8));
	assert_int_equal(attr_of(link.server_qp).max_rd_atomic, 2);
	assert_int_equal(attr_of(link.client_qp).max_dest_rd_atomic, 2);

	/* Between our own ends the default is the device's most, not what any card takes. */
	struct plv_device_info device = { .size = sizeof(device) };

	ok(plv_device_query(client.device, &device));
	assert_int_equal(attr_of(link.client_qp).max_rd_atomic, device.max_rd_atomic);
	assert_int_equal(attr_of(link.server_qp).max_dest_rd_atomic, device.max_rd_atomic);
	hang_up(&link);
}

static void
test_unequal_mtus_settle_on_the_smaller(void **state __rte_unused)
{
	ok(plv_port_set_mtu(server.device, 1500));

	struct link link = connect_pair(PLV_QPT_RC);

	assert_int_equal(attr_of(link.client_qp).path_mtu, 1024);
	assert_int_equal(attr_of(link.server_qp).path_mtu, 1024);
	assert_link_works(&link);
	hang_up(&link);
}

static void
test_disconnect_flushes_both_qps_which_can_then_reconnect(void **state __rte_unused)
{
	struct plv_qp_attr reset = { .size = sizeof(reset), .state = PLV_QPS_RESET };
	struct link link = connect_pair(PLV_QPT_RC);

	node_post_recv(&client, link.client_qp);
	node_post_recv(&server, link.server_qp);
	hang_up(&link);
	assert_int_equal(node_completion(&client, NULL).status, PLV_WC_WR_FLUSH_ERR);
	assert_int_equal(node_completion(&server, NULL).status, PLV_WC_WR_FLUSH_ERR);
	ok(plv_qp_modify(link.client_qp, &reset, PLV_QP_STATE));
	ok(plv_qp_modify(link.server_qp, &reset, PLV_QP_STATE));
	link = connect_with(PARAM(.qp = link.client_qp), PARAM(.qp = link.server_qp));
	assert_link_works(&link);
	ok(plv_cm_disconnect(link.passive));
	hang_up(&link);
}

static void
test_closing_a_connected_id_disconnects_its_peer(void **state __rte_unused)
{
	struct link link = connect_pair(PLV_QPT_RC);

	ok(plv_cm_close(link.passive));
	expect(&client, &server, PLV_CM_EVENT_DISCONNECTED);
	ok(plv_cm_disconnect(link.active));
	ok(plv_cm_close(link.active));
}

static void
assert_refused(struct plv_cm_id *id, uint32_t reason, const char *text)
{
	assert_fails(expect(&client, &server, PLV_CM_EVENT_FAILED).status, ECONNREFUSED, text);
	assert_int_equal(info_of(id).reject_reason, reason);
}

static void
test_rejection_brings_its_data_and_leaves_the_qp_usable(void **state __rte_unused)
{
	struct plv_qp *qp = node_qp(&client, PLV_QPT_RC);
	struct plv_cm_id *id = node_connect(&client, PLV_CM_TCP, &server.addr, PARAM(.qp = qp));
	struct plv_cm_id *request = expect(&server, &client, PLV_CM_EVENT_REQUEST).id;
	uint8_t why[149];

	arc4random_buf(why, sizeof(why));
	assert_fails(plv_cm_reject(request, why, 149), EMSGSIZE, "the limit is 148");
	ok(plv_cm_reject(request, why, 148));
	ok(plv_cm_close(request));
	assert_refused(id, CM_REJ_CONSUMER, "the application refused");
	assert_data(id, why, 148);
	ok(plv_cm_close(id));

	struct link link = connect_with(PARAM(.qp = qp), PARAM(.qp = node_qp(&server, PLV_QPT_RC)));

	hang_up(&link);
}

static void
test_port_without_a_listener_refuses_in_each_space(void **state __rte_unused)
{
	struct plv_cm_addr other_port = { server.addr.ip, PORT + 1 };
	struct plv_cm_id *tcp = node_connect(&client, PLV_CM_TCP, &other_port, PARAM(.qp_num = 9));

	assert_refused(tcp, CM_REJ_NO_LISTENER, ":7472 rejected the connection: nothing listens");

	struct plv_cm_id *udp = node_connect(&client, PLV_CM_UDP, &server.addr, PARAM(.qp_num = 9));

	assert_refused(udp, CM_SIDR_UNSUPPORTED, "nothing listens");
	ok(plv_cm_close(tcp));
	ok(plv_cm_close(udp));
}

static void
move_by_hand(struct plv_cm_id *id, struct plv_qp *qp, uint32_t first, uint32_t last)
{
	for (uint32_t state = first; state <= last; state++) {
		struct plv_qp_attr attr = { .size = sizeof(attr), .state = state };
		uint64_t mask;

		ok(plv_cm_qp_attr(id, &attr, &mask));
		ok(plv_qp_modify(qp, &attr, mask));
	}
}

static void
test_ids_without_qps_connect_through_qp_attr_and_establish(void **state __rte_unused)
{
	struct link link = { .client_qp = node_qp(&client, PLV_QPT_RC),
			     .server_qp = node_qp(&server, PLV_QPT_RC) };
	struct plv_qp_attr early = { .size = sizeof(early), .state = PLV_QPS_RTR };
	uint64_t mask;

	ok(plv_cm_set_context(listener, &link));
	ok(plv_cm_bind(client.cm, PLV_CM_TCP, NULL, &link.active));
	move_by_hand(link.active, link.client_qp, PLV_QPS_INIT, PLV_QPS_INIT);
	ok(plv_cm_connect(link.active, &server.addr, PARAM(.qp_num = plv_qp_num(link.client_qp))));
	assert_fails(plv_cm_qp_attr(link.active, &early, &mask), ENOTCONN, "reply");

	struct plv_cm_event request = expect(&server, &client, PLV_CM_EVENT_REQUEST);

	assert_ptr_equal(request.context, &link);
	link.passive = request.id;
	move_by_hand(link.passive, link.server_qp, PLV_QPS_INIT, PLV_QPS_RTS);
	ok(plv_cm_accept(link.passive, PARAM(.qp_num = plv_qp_num(link.server_qp))));
	expect(&client, &server, PLV_CM_EVENT_RESPONSE);
	move_by_hand(link.active, link.client_qp, PLV_QPS_RTR, PLV_QPS_RTS);
	ok(plv_cm_establish(link.active));
	expect(&client, &server, PLV_CM_EVENT_ESTABLISHED);
	expect(&server, &client, PLV_CM_EVENT_ESTABLISHED);
	assert_link_works(&link);
	hang_up(&link);
	assert_int_equal(attr_of(link.client_qp).state, PLV_QPS_RTS);
}

static void
test_lookup_finds_a_ud_qp_that_takes_datagrams(void **state __rte_unused)
{
	if (!device_has(PLV_CAP_UD))
		skip_because("the device has no UD");

	struct plv_cm_id *service = node_listen(&server, PLV_CM_UDP, 0);
	struct plv_qp *sender = node_qp(&client, PLV_QPT_UD),
		      *receiver = node_qp(&server, PLV_QPT_UD);

	arc4random_buf(client.out, MESSAGE_SIZE);
	arc4random_buf(server.out, MESSAGE_SIZE);

	struct plv_cm_id *id = node_connect(
		&client, PLV_CM_UDP, &server.addr,
		PARAM(.qp = sender, .private_data = client.out, .private_data_len = 180));
	struct plv_cm_id *request = expect(&server, &client, PLV_CM_EVENT_REQUEST).id;

	assert_data(request, client.out, 180);
	ok(plv_cm_accept(request, PARAM(.qp = receiver, .private_data = server.out,
					.private_data_len = 136)));
	ok(plv_cm_close(request));
	expect(&client, &server, PLV_CM_EVENT_ESTABLISHED);
	assert_data(id, server.out, 136);

	struct plv_cm_info info = info_of(id);
	struct plv_sge sge = { (uintptr_t)client.out, 200, plv_mr_lkey(client.mr) };
	struct plv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = PLV_WR_SEND,
				  .remote_qpn = info.peer_qpn,
				  .remote_qkey = info.peer_qkey };
	struct plv_wc wc;

	assert_int_equal(info.peer_qkey, PLV_CM_UDP_QKEY);
	ok(plv_cm_close(id));
	ok(plv_ah_create(client.pd, &info.av, &wr.ah));
	node_post_recv(&server, receiver);
	for (uint64_t deadline = deadline_from_now(); plv_cq_poll(server.cq, &wc, 1) != 1;
	     keep_waiting(deadline)) {
		assert_int_equal(plv_post_send(sender, &wr, 1), 1);
		node_completion(&client, NULL);
	}
	assert_memory_equal(server.in + PLV_GRH_SIZE, client.out, 200);
	ok(plv_ah_destroy(wr.ah));
	ok(plv_cm_close(service));
}

/* Accept every request. Returns whether the event was of `type`. */
static bool
serve_counting(struct node *node, enum plv_cm_event_type type)
{
	struct plv_cm_event event;

	if (plv_cm_next_event(node->cm, &event) != 1)
		return false;
	if (event.type == PLV_CM_EVENT_REQUEST) {
		ok(plv_cm_accept(event.id,
				 PARAM(.qp = node_qp(node, PLV_QPT_RC), .timeout_ms = BURST_MS)));
		return false;
	}
	assert_event(&event, type);
	if (type == PLV_CM_EVENT_DISCONNECTED)
		ok(plv_cm_close(event.id));
	return true;
}

static void
await_all(enum plv_cm_event_type type)
{
	const uint64_t deadline = plv_now_ns() + BURST_MS * PLV_MS;

	for (int count = 0; count < 2 * MANY; keep_waiting(deadline))
		count += serve_counting(&client, type) + serve_counting(&server, type);
}

static void
test_burst_beyond_the_backlog_connects_each_qp_once(void **state __rte_unused)
{
	struct plv_cm_id *ids[MANY];

	ok(plv_cm_listen(listener, MANY / 4));
	for (int i = 0; i < MANY; i++)
		ids[i] = node_connect(
			&client, PLV_CM_TCP, &server.addr,
			PARAM(.qp = node_qp(&client, PLV_QPT_RC), .timeout_ms = BURST_MS));
	await_all(PLV_CM_EVENT_ESTABLISHED);
	assert_int_equal(server.qp_count, MANY);
	for (int i = 0; i < MANY; i++)
		ok(plv_cm_disconnect(ids[i]));
	await_all(PLV_CM_EVENT_DISCONNECTED);
}

static void
test_qp_cannot_be_destroyed_until_its_id_is_done_with_it(void **state __rte_unused)
{
	struct link link = connect_pair(PLV_QPT_RC);

	assert_fails(plv_qp_destroy(link.client_qp), EBUSY, "a CM id still uses");
	assert_fails(plv_qp_destroy(link.server_qp), EBUSY, "a CM id still uses");
	ok(plv_cm_disconnect(link.active));
	ok(plv_qp_destroy(client.qps[--client.qp_count]));
	expect(&server, &client, PLV_CM_EVENT_DISCONNECTED);
	ok(plv_qp_destroy(server.qps[--server.qp_count]));
	ok(plv_cm_close(link.active) ?: plv_cm_close(link.passive));
}

static void
test_bad_binds_and_lifetimes_name_their_cause(void **state __rte_unused)
{
	struct plv_cm_id *id;
	struct plv_cm *second;

	assert_fails(plv_cm_bind(server.cm, PLV_CM_TCP, &server.addr, &id), EADDRINUSE,
		     "port 7471");
	assert_fails(plv_cm_bind(client.cm, PLV_CM_TCP, &server.addr, &id), EADDRNOTAVAIL,
		     "is not an address of");
	assert_fails(plv_cm_bind(client.cm, 2, NULL, &id), EINVAL, "port space 2");
	assert_fails(plv_cm_listen(listener, 65537), EINVAL, "65536");
	assert_fails(plv_cm_create(server.device, server.poller, &second), EBUSY, "GSI QP");
	assert_fails(plv_cm_destroy(server.cm), EBUSY, "1 ids");
	assert_fails(plv_cm_accept(listener, PARAM(.qp_num = 9)), EINVAL, "is listening");
	assert_fails(plv_cm_disconnect(listener), EINVAL, "is listening");
	assert_fails(plv_cm_establish(listener), EINVAL, "is listening");
	assert_fails(plv_cm_reject(listener, NULL, 0), EINVAL, "is listening");
	ok(plv_cm_close(listener));
	ok(plv_cm_bind(server.cm, PLV_CM_TCP, &server.addr, &listener));
}

static void
test_bad_parameters_name_their_cause_and_leave_the_id_usable(void **state __rte_unused)
{
	struct link used = connect_pair(PLV_QPT_RC);
	const struct {
		const struct plv_cm_param *param;
		int code;
		const char *text;
	} cases[] = {
		{ PARAM(.qp_num = 1), EINVAL, "needs a qp" },
		{ PARAM(.qp_num = 1 << 24), EINVAL, "qp_num" },
		{ PARAM(.qp_num = 9, .qp_type = 7), EINVAL, "qp_type" },
		{ PARAM(.qp_num = 9, .flags = 1 << 8), EINVAL, "unknown flags" },
		{ PARAM(.qp_num = 9, .private_data = client.out, .private_data_len = 57), EMSGSIZE,
		  "the limit is 56" },
		{ PARAM(.qp_num = 9, .private_data_len = 1), EINVAL, "NULL" },
		{ PARAM(.qp_num = 9, .path_mtu = 1500), EINVAL, "path_mtu 1500" },
		{ PARAM(.qp_num = 9, .retry_count = 8), EINVAL, "retry_count" },
		{ PARAM(.qp_num = 9, .rnr_retry = 8), EINVAL, "rnr_retry" },
		{ PARAM(.qp_num = 9, .ack_timeout = 32), EINVAL, "ack_timeout" },
		{ PARAM(.qp_num = 9, .initiator_depth = 255), EINVAL, "initiator_depth" },
		{ PARAM(.qp = used.client_qp), EISCONN, "state RTS" },
	};
	struct plv_cm_addr v6, portless = { .ip = server.addr.ip };
	struct plv_cm_id *id;

	ok(plv_cm_bind(client.cm, PLV_CM_TCP, NULL, &id));
	for (size_t i = 0; i < RTE_DIM(cases); i++)
		assert_fails(plv_cm_connect(id, &server.addr, cases[i].param), cases[i].code,
			     cases[i].text);
	if (device_has(PLV_CAP_UD))
		assert_fails(
			plv_cm_connect(id, &server.addr, PARAM(.qp = node_qp(&client, PLV_QPT_UD))),
			EINVAL, "needs RC or UC");
	ok(plv_cm_addr_parse("[2001:db8::1]:7471", &v6));
	assert_fails(plv_cm_connect(id, &v6, PARAM(.qp_num = 9)), ENETUNREACH, "no IPv6 address");
	assert_fails(plv_cm_connect(id, &portless, PARAM(.qp_num = 9)), EINVAL, "and a port");
	ok(plv_cm_connect(id, &server.addr, PARAM(.qp_num = 9)));

	struct plv_cm_id *request = expect(&server, &client, PLV_CM_EVENT_REQUEST).id;

	if (device_has(PLV_CAP_UD))
		assert_fails(plv_cm_accept(request, PARAM(.qp = node_qp(&server, PLV_QPT_UD))),
			     EINVAL, "has type UD, but this id needs RC");
	ok(plv_cm_close(request));
	assert_refused(id, CM_REJ_CONSUMER, "refused");
	ok(plv_cm_close(id));
	hang_up(&used);
}

static void
test_request_reaches_a_server_that_starts_late(void **state __rte_unused)
{
	struct plv_device_info info = { .size = sizeof(info) };

	ok(plv_device_query(server.device, &info));
	ok(plv_cm_close(listener));
	node_close(&server);

	/* A repeat may come when the server has its CM, but no listener yet. */
	struct plv_cm_id *id = node_connect(&client, PLV_CM_TCP, &server.addr,
					    PARAM(.qp_num = 9, .await_listener_ms = DEADLINE_MS));
	struct plv_cm_event event;

	assert_int_equal(plv_cm_wait(client.cm, id, &event, 30), -ETIMEDOUT);
	node_open(&server, info.name, PLV_POLLER_CALLER, 0);
	listener = node_listen(&server, PLV_CM_TCP, 0);
	ok(plv_cm_close(expect(&server, &client, PLV_CM_EVENT_REQUEST).id));
	ok(plv_cm_close(id));
}

static void
test_cm_on_a_further_poller_connects_qps_of_the_first(void **state __rte_unused)
{
	struct plv_poller_attr attr = { .size = sizeof(attr), .mode = PLV_POLLER_CORE };
	struct plv_poller *further;

	ok(plv_cm_destroy(client.cm));
	ok(plv_poller_create(client.device, &attr, &further));
	ok(plv_cm_create(client.device, further, &client.cm));

	struct link link = connect_pair(PLV_QPT_RC);

	assert_link_works(&link);
	hang_up(&link);
	ok(plv_cm_destroy(client.cm));
	client.cm = NULL;
	ok(plv_poller_destroy(further));
}

/* Only shm has two IPv6 addresses on any machine. */
static int
set_up_ipv6(void **state __rte_unused)
{
	char names[2][64];

	for (int i = 0; i < 2; i++)
		snprintf(names[i], sizeof(names[i]), "shm,ip=fd00::%x:%x:%d", getpid() >> 16,
			 getpid() & 0xffff, i);
	return open_nodes(names[0], names[1]);
}

static void
test_connection_over_ipv6_carries_data(void **state __rte_unused)
{
	struct link link = connect_pair(PLV_QPT_RC);

	assert_link_works(&link);
	hang_up(&link);
}

static int
set_up_partitions(void **state __rte_unused)
{
	return open_nodes("udp,pkeys=ffff:0123", "udp,pkeys=ffff:8001:8123");
}

static void
test_connection_joins_the_requesters_partition(void **state __rte_unused)
{
	struct plv_qp_attr attr = { .size = sizeof(attr), .pkey_index = 1 };
	struct plv_qp *qp = node_qp(&client, PLV_QPT_RC);
	struct plv_endpoint unused;

	ok(plv_qp_export(qp, &unused));
	ok(plv_qp_modify(qp, &attr, PLV_QP_PKEY_INDEX));

	struct link link = connect_with(PARAM(.qp = qp), PARAM(.qp = node_qp(&server, PLV_QPT_RC)));

	assert_int_equal(attr_of(link.server_qp).pkey_index, 2);
	assert_link_works(&link);
	hang_up(&link);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(test_connection_carries_data_addresses_and_private_data),
		TEST(test_uc_qps_connect_to_each_other),
		TEST(test_parameters_reach_both_qps),
		TEST(test_unequal_mtus_settle_on_the_smaller),
		TEST(test_disconnect_flushes_both_qps_which_can_then_reconnect),
		TEST(test_closing_a_connected_id_disconnects_its_peer),
		TEST(test_rejection_brings_its_data_and_leaves_the_qp_usable),
		TEST(test_port_without_a_listener_refuses_in_each_space),
		TEST(test_ids_without_qps_connect_through_qp_attr_and_establish),
		TEST(test_lookup_finds_a_ud_qp_that_takes_datagrams),
		TEST(test_burst_beyond_the_backlog_connects_each_qp_once),
		TEST(test_cm_on_a_further_poller_connects_qps_of_the_first),
		TEST(test_bad_binds_and_lifetimes_name_their_cause),
		TEST(test_qp_cannot_be_destroyed_until_its_id_is_done_with_it),
		TEST(test_bad_parameters_name_their_cause_and_leave_the_id_usable),
		cmocka_unit_test_setup_teardown(test_connection_joins_the_requesters_partition,
						set_up_partitions, tear_down),
		cmocka_unit_test_setup_teardown(test_connection_over_ipv6_carries_data, set_up_ipv6,
						tear_down),
		cmocka_unit_test_setup_teardown(test_request_reaches_a_server_that_starts_late,
						set_up_ipv6, tear_down),
	};
	struct CMUnitTest chosen[RTE_DIM(tests)];
	size_t count = 0;

	device = argc > 1 ? argv[1] : "shm";
	for (size_t i = 0; i < RTE_DIM(tests); i++) {
		int arg = 2;

		while (arg < argc && fnmatch(argv[arg], tests[i].name, 0) != 0)
			arg++;
		if (arg >= argc)
			chosen[count++] = tests[i];
	}
	return _cmocka_run_group_tests("tests", chosen, count, NULL, NULL);
}
