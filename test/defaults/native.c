/* SPDX-License-Identifier: BSD-3-Clause */
/* The actor's steps on the pollverbs API. Every attribute is left at its default. */
#include <inttypes.h>
#include <poll.h>

#include <pollverbs.h>
#include <pollverbs/cm.h>

#include "actor.h"

#define RIGHTS                                                                                     \
	(PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE | PLV_ACCESS_REMOTE_READ |               \
	 PLV_ACCESS_REMOTE_ATOMIC)
#define MAX_COUNTERS 256

static struct objects {
	struct plv_device *device;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_cm *cm;
	struct plv_cm_id *listener, *ids[MAX_OBJECTS];
	struct plv_qp *qp, *qps[MAX_OBJECTS];
	struct plv_mr *mrs[MAX_OBJECTS];
	void *blocks[MAX_OBJECTS];
	int qp_count, mr_count, block_count;
} my;

const char *
last_error(void)
{
	return plv_last_error();
}

void
forget_objects(void)
{
	static volatile struct objects inherited; /* or LeakSanitizer would report them */

	inherited = my;
	my = (struct objects){ 0 };
	require(inherited.device);
}

/* For calls that a test may expect to fail. */
static void
say_result(int result)
{
	say("%d %s", result, result < 0 ? plv_last_error() : "");
}

static void
step_open(void)
{
	struct plv_port_info port = { .size = sizeof(port) };
	char text[PLV_GID_TEXT_SIZE];

	require(plv_device_open(word(), &my.device) == 0);
	require(plv_port_query(my.device, &port) == 0);
	say("%s", plv_gid_format(&port.gids[0], text));
}

static void
step_start(void)
{
	const struct plv_poller_attr attr = { .size = sizeof(attr), .flags = number() };

	require(plv_poller_create(my.device, attr.flags ? &attr : NULL, &my.poller) == 0);
	require(plv_pd_create(my.device, &my.pd) == 0);
	require(plv_cq_create(my.poller, NULL, &my.cq) == 0);
}

static void
step_close(void)
{
	for (int i = 0; i < my.qp_count; i++) {
		require(!my.ids[i] || plv_cm_close(my.ids[i]) == 0);
		require(plv_qp_destroy(my.qps[i]) == 0);
	}
	for (int i = 0; i < my.mr_count; i++)
		require(plv_mr_dereg(my.mrs[i]) == 0);
	for (int i = 0; i < my.block_count; i++)
		require(plv_mem_free(my.device, my.blocks[i]) == 0);
	require(!my.listener || plv_cm_close(my.listener) == 0);
	require(!my.cm || plv_cm_destroy(my.cm) == 0);
	require(plv_cq_destroy(my.cq) == 0 && plv_pd_destroy(my.pd) == 0);
	require(plv_poller_destroy(my.poller) == 0 && plv_device_close(my.device) == 0);
	my = (struct objects){ 0 };
}

static void
step_plv_mem_alloc(void)
{
	require(my.block_count < MAX_OBJECTS);
	require(plv_mem_alloc(my.device, number(), &my.blocks[my.block_count]) == 0);
	say("%" PRIuPTR, (uintptr_t)my.blocks[my.block_count++]);
}

static void
step_register(void)
{
	void *start = address();
	struct plv_mr *mr;

	require(my.mr_count < MAX_OBJECTS && plv_mr_reg(my.pd, start, number(), RIGHTS, &mr) == 0);
	my.mrs[my.mr_count++] = mr;
	say("%u %u", plv_mr_lkey(mr), plv_mr_rkey(mr));
}

static void
add_qp(void)
{
	require(my.qp_count < MAX_OBJECTS);
	require(plv_qp_create(my.pd, PLV_SIZED(plv_qp_init, .send_cq = my.cq), &my.qp) == 0);
	my.qps[my.qp_count++] = my.qp;
}

static void
say_record(const struct plv_endpoint *endpoint)
{
	for (size_t i = 0; i < sizeof(endpoint->bytes); i++)
		say("%u ", endpoint->bytes[i]);
}

static void
step_export(void)
{
	struct plv_endpoint endpoint;

	add_qp();
	require(plv_qp_export(my.qp, &endpoint) == 0);
	say_record(&endpoint);
}

static void
step_export_at(void)
{
	struct plv_endpoint endpoint;
	struct plv_gid ip;

	add_qp();
	require(plv_gid_parse(word(), &ip) == 0 && plv_qp_export_at(my.qp, &ip, &endpoint) == 0);
	say_record(&endpoint);
}

static void
step_try_open(void)
{
	struct plv_device *device = NULL;
	const int err = plv_device_open(word(), &device);

	say_result(err ?: device == my.device);
	require(plv_device_close(device) == 0);
}

static void
step_gid_index(void)
{
	struct plv_gid ip;

	require(plv_gid_parse(word(), &ip) == 0);
	say_result(plv_gid_index(my.device, &ip));
}

/* This end's and the peer's, on the latest connection. */
static void
step_addresses(void)
{
	struct plv_cm_info info = { .size = sizeof(info) };
	char text[PLV_GID_TEXT_SIZE];

	require(plv_cm_query(my.ids[my.qp_count - 1], &info) == 0);
	say("%s ", plv_gid_format(&info.local.ip, text));
	say("%s", plv_gid_format(&info.peer.ip, text));
}

static void
step_connect(void)
{
	struct plv_endpoint endpoint;

	for (size_t i = 0; i < sizeof(endpoint.bytes); i++)
		endpoint.bytes[i] = number();
	say_result(plv_qp_connect(my.qp, &endpoint));
}

static struct plv_cm *
the_cm(void)
{
	require(my.cm || plv_cm_create(my.device, my.poller, &my.cm) == 0);
	return my.cm;
}

static int
bind_listener(struct plv_gid ip)
{
	return plv_cm_bind(the_cm(), PLV_CM_TCP, &(struct plv_cm_addr){ ip, cm_port },
			   &my.listener);
}

static void
step_bind(void)
{
	say_result(bind_listener((struct plv_gid){ 0 }));
}

static void
step_listen(void)
{
	require(my.listener || bind_listener((struct plv_gid){ 0 }) == 0);
	require(plv_cm_listen(my.listener, 0) == 0);
}

static void
step_listen_at(void)
{
	struct plv_gid ip;

	require(plv_gid_parse(word(), &ip) == 0 && bind_listener(ip) == 0);
	step_listen();
}

/* It does not wait for the connection to be established. */
static void
step_accept(void)
{
	struct plv_cm_event event;

	add_qp();
	require(plv_cm_wait(my.cm, my.listener, &event, LONGEST_WAIT_MS) == 0);
	my.ids[my.qp_count - 1] = event.id;
	say_result(plv_cm_accept(event.id,
				 PLV_SIZED(plv_cm_param, .qp = my.qp, .keep_alive_ms = number())));
}

static void
step_dial(void)
{
	char peer[64];

	snprintf(peer, sizeof(peer), "%s:%d", word(), cm_port);
	add_qp();
	say_result(plv_cm_dial(the_cm(), peer,
			       PLV_SIZED(plv_cm_param, .qp = my.qp, .keep_alive_ms = number()),
			       &my.ids[my.qp_count - 1]));
}

/* As step_dial(), but the result is an event. */
static void
step_call(void)
{
	struct plv_cm_addr peer = { .port = cm_port };

	add_qp();
	require(plv_gid_parse(word(), &peer.ip) == 0);
	require(plv_cm_bind(the_cm(), PLV_CM_TCP, NULL, &my.ids[my.qp_count - 1]) == 0);
	say_result(plv_cm_connect(my.ids[my.qp_count - 1], &peer,
				  PLV_SIZED(plv_cm_param, .qp = my.qp, .timeout_ms = number())));
}

static void
step_last_error(void)
{
	say("%s", plv_last_error());
}

static void
step_event(void)
{
	static const char *const names[] = { "REQUEST", "RESPONSE", "ESTABLISHED", "FAILED",
					     "DISCONNECTED" };
	struct plv_cm_event event;
	const int result = plv_cm_wait(my.cm, NULL, &event, (int)number());

	require(result == 0 || result == -ETIMEDOUT);
	if (result == 0)
		say("%s", names[event.type]);
}

static void
step_path(void)
{
	struct plv_qp_attr attr = { .size = sizeof(attr) };

	require(plv_qp_query(my.qp, &attr, NULL) == 0);
	say("%u %u", attr.dest_qpn, attr.sq_psn);
}

static void
step_counter(void)
{
	struct plv_counter counters[MAX_COUNTERS];
	const int count = plv_device_counters(my.device, counters, MAX_COUNTERS);
	const char *name = word();

	require(count <= MAX_COUNTERS);
	for (int i = 0; i < count; i++)
		if (strcmp(counters[i].name, name) == 0)
			say("%" PRIu64, counters[i].value);
}

void
post(const struct request *request)
{
	const struct plv_sge sge = { (uintptr_t)request->local, request->length, request->lkey };
	const struct plv_recv_wr receive = { .wr_id = request->id, .sg_list = &sge, .num_sge = 1 };
	const struct plv_send_wr send = { .wr_id = request->id,
					  .sg_list = &sge,
					  .num_sge = 1,
					  .opcode = request->opcode,
					  .flags = PLV_SEND_SIGNALED,
					  .remote_addr = request->remote,
					  .rkey = request->rkey,
					  .compare_add = 1 };

	if (request->opcode == OP_RECEIVE)
		require(plv_post_recv(my.qp, &receive, 1) == 1);
	else
		require(plv_post_send(my.qp, &send, 1) == 1);
}

bool
poll_once(struct completion *completion)
{
	struct plv_wc wc;
	const int count = plv_cq_poll(my.cq, &wc, 1);

	require(count >= 0);
	if (count)
		*completion = (struct completion){ wc.wr_id, wc.status, wc.byte_len };
	return count;
}

static void
step_wait(void)
{
	struct plv_wc wc;
	const int result = plv_cq_wait(my.cq, &wc, 1, (int)number());

	require(result == 1 || result == -ETIMEDOUT);
	if (result == 1)
		say("%" PRIu64 " %u %u", wc.wr_id, wc.status, wc.byte_len);
}

static void
step_wait_on_poller(void)
{
	const int timeout_ms = (int)number();
	struct completion done;

	while (!poll_once(&done)) {
		require(plv_cq_arm(my.cq, 0) == 0);

		const int result = plv_poller_wait(my.poller, NULL, timeout_ms);

		if (result == -ETIMEDOUT)
			return;
		require(result >= 0);
	}
	say("%" PRIu64 " %u %u", done.id, done.status, done.length);
}

static void
step_wait_on_descriptor(void)
{
	struct pollfd ready = { .fd = plv_poller_fd(my.poller), .events = POLLIN };
	const int timeout_ms = (int)number();
	struct completion done;

	require(ready.fd >= 0);
	while (!poll_once(&done)) {
		require(plv_poller_next_cq(my.poller, NULL) >= 0 && plv_cq_arm(my.cq, 0) == 0);

		const int busy = plv_poller_arm(my.poller);

		require(busy >= 0);
		if (!busy && poll(&ready, 1, timeout_ms) == 0)
			return;
	}
	say("%" PRIu64 " %u %u", done.id, done.status, done.length);
}

const struct step library_steps[] = {
	{ "open", step_open },
	{ "start", step_start },
	{ "close", step_close },
	{ "plv_mem_alloc", step_plv_mem_alloc },
	{ "register", step_register },
	{ "export", step_export },
	{ "export_at", step_export_at },
	{ "try_open", step_try_open },
	{ "gid_index", step_gid_index },
	{ "addresses", step_addresses },
	{ "connect", step_connect },
	{ "bind", step_bind },
	{ "listen", step_listen },
	{ "listen_at", step_listen_at },
	{ "accept", step_accept },
	{ "dial", step_dial },
	{ "call", step_call },
	{ "last_error", step_last_error },
	{ "event", step_event },
	{ "path", step_path },
	{ "counter", step_counter },
	{ "wait", step_wait },
	{ "wait_on_poller", step_wait_on_poller },
	{ "wait_on_descriptor", step_wait_on_descriptor },
	{ 0 },
};
