/* SPDX-License-Identifier: BSD-3-Clause */
/* The actor's steps on libibverbs and librdmacm. It knows nothing of pollverbs. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <poll.h>

#include <rdma/rdma_cma.h>

#include "actor.h"

#define RIGHTS                                                                                     \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |               \
	 IBV_ACCESS_REMOTE_ATOMIC)
#define DEPTH 16

static struct objects {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *completions;
	struct ibv_cq *cq;
	struct rdma_event_channel *events;
	struct rdma_cm_id *listener, *id;
} my;

static struct rdma_conn_param terms = {
	.responder_resources = 4, .initiator_depth = 4, .retry_count = 7, .rnr_retry_count = 7
};

const char *
last_error(void)
{
	return "see what plv-run -v has printed";
}

void
forget_objects(void)
{
	static volatile struct objects inherited; /* or LeakSanitizer would report them */

	inherited = my;
	my = (struct objects){ 0 };
	require(inherited.context);
}

static bool
turns_readable(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout_ms) == 1;
}

/* plv-run has chosen the device. */
static void
step_open(void)
{
	struct ibv_context **contexts = rdma_get_devices(NULL);
	char text[INET_ADDRSTRLEN];
	union ibv_gid gid;

	require(contexts && contexts[0]);
	my.context = contexts[0];
	rdma_free_devices(contexts);
	require(ibv_query_gid(my.context, 1, 0, &gid) == 0);
	say("%s", inet_ntop(AF_INET, gid.raw + 12, text, sizeof(text)));
}

static void
step_start(void)
{
	my.pd = ibv_alloc_pd(my.context);
	my.completions = ibv_create_comp_channel(my.context);
	my.cq = ibv_create_cq(my.context, 2 * DEPTH * MAX_OBJECTS, NULL, my.completions, 0);
	my.events = rdma_create_event_channel();
	require(my.pd && my.completions && my.cq && my.events);
}

static void
step_register(void)
{
	void *start = address();
	const struct ibv_mr *mr = ibv_reg_mr(my.pd, start, number(), RIGHTS);

	require(mr);
	say("%u %u", mr->lkey, mr->rkey);
}

/* Earlier connections may end meanwhile. */
static struct rdma_cm_id *
await(enum rdma_cm_event_type expected)
{
	struct rdma_cm_event *event, copy;

	do {
		require(turns_readable(my.events->fd, LONGEST_WAIT_MS));
		require(rdma_get_cm_event(my.events, &event) == 0);
		copy = *event;
		rdma_ack_cm_event(event);
	} while (copy.id != my.id && copy.event != RDMA_CM_EVENT_CONNECT_REQUEST);
	require(copy.event == expected);
	return copy.id;
}

static void
add_qp(void)
{
	struct ibv_qp_init_attr init = { .send_cq = my.cq,
					 .recv_cq = my.cq,
					 .cap = { DEPTH, DEPTH, 1, 1, 0 },
					 .qp_type = IBV_QPT_RC };

	require(rdma_create_qp(my.id, my.pd, &init) == 0);
}

static void
step_listen(void)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(cm_port) };

	if (my.listener)
		return;
	require(rdma_create_id(my.events, &my.listener, NULL, RDMA_PS_TCP) == 0);
	require(rdma_bind_addr(my.listener, (struct sockaddr *)&any) == 0);
	require(rdma_listen(my.listener, 0) == 0);
}

static void
step_accept(void)
{
	my.id = NULL;
	my.id = await(RDMA_CM_EVENT_CONNECT_REQUEST);
	add_qp();
	say("%d", rdma_accept(my.id, &terms));
}

static void
step_dial(void)
{
	struct sockaddr_in peer = { .sin_family = AF_INET, .sin_port = htons(cm_port) };

	require(inet_pton(AF_INET, word(), &peer.sin_addr) == 1);
	require(rdma_create_id(my.events, &my.id, NULL, RDMA_PS_TCP) == 0);
	require(rdma_resolve_addr(my.id, NULL, (struct sockaddr *)&peer, LONGEST_WAIT_MS) == 0);
	await(RDMA_CM_EVENT_ADDR_RESOLVED);
	require(rdma_resolve_route(my.id, LONGEST_WAIT_MS) == 0);
	await(RDMA_CM_EVENT_ROUTE_RESOLVED);
	add_qp();
	say("%d", rdma_connect(my.id, &terms));
	await(RDMA_CM_EVENT_ESTABLISHED);
}

static void
step_event(void)
{
	struct rdma_cm_event *event;

	if (!turns_readable(my.events->fd, (int)number()))
		return;
	require(rdma_get_cm_event(my.events, &event) == 0);
	say("%s", rdma_event_str(event->event) + strlen("RDMA_CM_EVENT_"));
	rdma_ack_cm_event(event);
}

void
post(const struct request *request)
{
	struct ibv_sge sge = { (uintptr_t)request->local, request->length, request->lkey };
	struct ibv_recv_wr *bad_receive,
		receive = { .wr_id = request->id, .sg_list = &sge, .num_sge = 1 };
	struct ibv_send_wr *bad_send, send = { .wr_id = request->id,
					       .sg_list = &sge,
					       .num_sge = 1,
					       .opcode = request->opcode,
					       .send_flags = IBV_SEND_SIGNALED,
					       .wr.rdma = { request->remote, request->rkey } };

	if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		send.wr.atomic.compare_add = 1;
		send.wr.atomic.rkey = request->rkey;
	}
	if (request->opcode == OP_RECEIVE)
		require(ibv_post_recv(my.id->qp, &receive, &bad_receive) == 0);
	else
		require(ibv_post_send(my.id->qp, &send, &bad_send) == 0);
}

bool
poll_once(struct completion *completion)
{
	struct ibv_wc wc;
	const int count = ibv_poll_cq(my.cq, 1, &wc);

	require(count >= 0);
	if (count)
		*completion = (struct completion){ wc.wr_id, wc.status, wc.byte_len };
	return count;
}

static void
step_wait(void)
{
	const int timeout_ms = (int)number();
	struct completion done;
	struct ibv_cq *cq;
	void *context;

	for (;;) {
		require(ibv_req_notify_cq(my.cq, 0) == 0);
		if (poll_once(&done))
			break;
		if (!turns_readable(my.completions->fd, timeout_ms))
			return;
		require(ibv_get_cq_event(my.completions, &cq, &context) == 0);
		ibv_ack_cq_events(cq, 1);
	}
	say("%" PRIu64 " %u %u", done.id, done.status, done.length);
}

const struct step library_steps[] = {
	{ "open", step_open },	   { "start", step_start },   { "register", step_register },
	{ "listen", step_listen }, { "accept", step_accept }, { "dial", step_dial },
	{ "event", step_event },   { "wait", step_wait },     { 0 },
};
