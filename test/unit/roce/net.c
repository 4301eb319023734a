/* SPDX-License-Identifier: BSD-3-Clause */
#include "net.h"

#include <stdio.h>
#include <sys/random.h>

#include "support/poller.h"
#include "verbs/gid.h"

#define ok(call) assert_int_equal(call, 0)

struct net net;

/* In place of libc's, so that first PSNs and QP numbers are the same in each run. */
ssize_t
getrandom(void *buffer, size_t length, unsigned int flags __rte_unused)
{
	static unsigned int seed = 1;

	for (size_t i = 0; i < length; i++)
		((uint8_t *)buffer)[i] = rand_r(&seed);
	return length;
}

static struct node *
node_of(struct roce_queue *queue)
{
	return (struct node *)queue->link;
}

void
net_free_flights(struct flights *list)
{
	for (struct flight *packet = TAILQ_FIRST(list), *next; packet; packet = next) {
		next = TAILQ_NEXT(packet, link);
		free(packet);
	}
	TAILQ_INIT(list);
}

void
net_launch(struct node *to, const struct flight *packet)
{
	struct flight *copy = malloc(sizeof(*copy)), *before = TAILQ_LAST(&to->coming, flights);

	assert_non_null(copy);
	memcpy(copy, packet, offsetof(struct flight, data) + packet->length);
	while (before && before->arrival > copy->arrival)
		before = TAILQ_PREV(before, flights, link);
	if (before)
		TAILQ_INSERT_AFTER(&to->coming, before, copy, link);
	else
		TAILQ_INSERT_HEAD(&to->coming, copy, link);
}

static enum roce_tx
begin(struct roce_queue *queue, struct roce_path *path, struct roce_packet *packet)
{
	struct node *node = node_of(queue);

	/* Whatever the transport does not write shows. */
	packet->data = memset(node->draft.data, 0xee, packet->length);
	packet->ip = node->draft.ip;
	roce_headers_build(packet->ip, &node->link.gid, path);
	roce_headers_set_length(packet->ip, packet->length);
	return node->refusal;
}

static void
commit(struct roce_queue *queue, struct roce_path *path, const struct roce_packet *packet)
{
	struct node *node = node_of(queue);
	struct flight *draft = &node->draft;

	draft->from = node;
	draft->arrival = net.now + net.latency;
	draft->copies = 1;
	draft->length = packet->length;
	node->sent[draft->data[0]]++;
	draft->to = NULL;
	for (struct node **to = net.nodes; *to; to++)
		if (plv_gid_equal(&(*to)->link.gid, &path->av.dgid))
			draft->to = *to;
	if (net.tamper)
		net.tamper(draft);
	for (unsigned int i = 0; draft->to && i < draft->copies; i++)
		net_launch(draft->to, draft);
}

static unsigned int
receive(struct roce_queue *queue, struct roce_packet *packets)
{
	struct node *node = node_of(queue);
	unsigned int count = 0;
	struct flight *packet;

	if (queue != &node->queue)
		return 0;
	net_free_flights(&node->held);
	while (count < ROCE_BURST && (packet = TAILQ_FIRST(&node->coming)) &&
	       packet->arrival <= net.now) {
		TAILQ_REMOVE(&node->coming, packet, link);
		TAILQ_INSERT_TAIL(&node->held, packet, link);
		packets[count++] = (struct roce_packet){ .ip = packet->ip,
							 .data = packet->data,
							 .length = packet->length };
	}
	return count;
}

static int
open_queue(struct roce_link *link, struct soft_poller *poller, struct roce_queue **queue)
{
	*queue = poller->base.index ? malloc(sizeof(**queue)) : &((struct node *)link)->queue;
	assert_non_null(*queue);
	**queue = (struct roce_queue){ .ops = link->ops, .link = link, .poller = poller };
	return 0;
}

static void
close_queue(struct roce_queue *queue)
{
	if (queue != &node_of(queue)->queue)
		free(queue);
}

static void
flush(struct roce_queue *queue __rte_unused)
{
}

static bool
prepare_sleep(struct roce_queue *queue __rte_unused)
{
	return true;
}

static void
close_link(struct roce_link *link)
{
	net_free_flights(&((struct node *)link)->coming);
	net_free_flights(&((struct node *)link)->held);
}

static int
set_mtu(struct roce_link *link, uint32_t link_mtu)
{
	link->link_mtu = link_mtu;
	return 0;
}

static const struct roce_link_ops ops = {
	.set_mtu = set_mtu,
	.close = close_link,
	.queue_open = open_queue,
	.queue_close = close_queue,
	.begin = begin,
	.commit = commit,
	.flush = flush,
	.receive = receive,
	.prepare_sleep = prepare_sleep,
};

static uint64_t
virtual_clock(struct soft_device *dev __rte_unused)
{
	return net.now;
}

struct node *
node_open(const char *address, uint32_t link_mtu, const char *options)
{
	struct node *node = plv_zalloc(sizeof(*node)), **slot = net.nodes;
	struct plv_devargs args;
	char text[128];

	assert_non_null(node);
	node->link = (struct roce_link){ .ops = &ops,
					 .name = "memory",
					 .link_mtu = link_mtu,
					 .max_queues = 2,
					 .needs_credits = net.needs_credits,
					 .buffer_packets = 256,
					 .buffer_bytes = 256 * 1024 };
	TAILQ_INIT(&node->coming);
	TAILQ_INIT(&node->held);
	snprintf(text, sizeof(text), "memory%s%s", *options ? "," : "", options);
	ok(plv_gid_parse(address, &node->link.gid));
	ok(plv_devargs_parse(text, &args));
	ok(roce_device_open(&node->link, &args, &node->dev));
	plv_devargs_free(&args);
	((struct soft_device *)node->dev)->clock = virtual_clock;
	while (*slot)
		slot++;
	return *slot = node;
}

struct node *
node_new(const char *address, uint32_t link_mtu, const char *options)
{
	struct node *node = node_open(address, link_mtu, options);
	uint32_t *first_qp = &((struct soft_device *)node->dev)->next_qp_slot;

	/* QP numbers give the source port, and that gives the time of the first probe. */
	assert_int_equal(getrandom(first_qp, sizeof(*first_qp), 0), sizeof(*first_qp));
	node->memory = memset(aligned_alloc(PLV_PAGE_SIZE, NET_MEMORY), 0, NET_MEMORY);
	ok(plv_poller_create(node->dev, STEPPED_POLLER, &node->poller));
	ok(plv_pd_create(node->dev, &node->pd));
	ok(plv_cq_create(node->poller, NULL, &node->cq));
	ok(plv_cq_create(node->poller, NULL, &node->recv_cq));
	ok(plv_mr_reg(node->pd, node->memory, NET_MEMORY,
		      PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE, &node->mr));
	return node;
}

struct plv_qp *
node_add_qp(struct node *node, enum plv_qp_type type)
{
	struct plv_qp_init init = { .size = sizeof(init),
				    .type = type,
				    .flags = net.qp_flags,
				    .send_cq = node->cq,
				    .recv_cq = node->recv_cq,
				    .max_send_wr = NET_DEPTH,
				    .max_recv_wr = NET_DEPTH };
	struct plv_qp **slot = node->qps;

	while (*slot)
		slot++;
	ok(plv_qp_create(node->pd, &init, slot));
	return node->qp = *slot;
}

int
net_setup(void **state __rte_unused)
{
	net = (struct net){ .now = PLV_SECOND, .latency = NET_LATENCY };
	return 0;
}

int
net_setup_standard(void **state)
{
	net_setup(state);
	net.is_standard = true;
	return 0;
}

int
net_teardown(void **state __rte_unused)
{
	net.tamper = NULL;
	for (struct node **at = net.nodes; *at; at++)
		for (struct plv_qp **qp = (*at)->qps; *qp; qp++)
			ok(plv_qp_destroy(*qp));
	for (struct node **at = net.nodes; *at; at++) {
		struct node *node = *at;

		ok(node->ah ? plv_ah_destroy(node->ah) : 0);
		ok(node->mr ? plv_mr_dereg(node->mr) : 0);
		ok(plv_cq_destroy(node->cq));
		ok(node->recv_cq ? plv_cq_destroy(node->recv_cq) : 0);
		ok(plv_pd_destroy(node->pd) ?: plv_poller_destroy(node->poller));
		ok(plv_device_close(node->dev));
		free(node->memory);
		free(node);
	}
	return 0;
}

uint64_t
node_counter(const struct node *node, const char *name)
{
	struct plv_counter counters[SOFT_MAX_COUNTERS];
	int count = plv_device_counters(node->dev, counters, RTE_DIM(counters));

	for (int i = 0; i < count; i++)
		if (strcmp(counters[i].name, name) == 0)
			return counters[i].value;
	fail_msg("there is no counter %s", name);
	return 0;
}

void
node_keep_nothing(struct node *node)
{
	((struct roce_poller *)node->poller)->pool.used = ROCE_REORDER_PACKETS;
}

void
net_connect(struct node *a, struct node *b)
{
	struct plv_endpoint of_a, of_b;

	ok(plv_qp_export(a->qp, &of_a) ?: plv_qp_export(b->qp, &of_b));
	ok(plv_qp_connect(a->qp, &of_b) ?: plv_qp_connect(b->qp, &of_a));
}

static void
move(struct plv_qp *qp, struct plv_qp_attr attr, enum plv_qp_state state, uint64_t mask)
{
	attr.size = sizeof(attr);
	attr.state = state;
	attr.port = 1;
	ok(plv_qp_modify(qp, &attr, PLV_QP_STATE | mask));
}

void
net_connect_as(struct node *node, const struct node *peer, struct plv_qp_attr attr)
{
	attr.access = PLV_ACCESS_REMOTE;
	attr.av.dgid = peer->link.gid;
	attr.dest_qpn = plv_qp_num(peer->qp);
	attr.path_mtu = attr.path_mtu ?: 1024;
	attr.max_rd_atomic = attr.max_dest_rd_atomic = attr.max_rd_atomic ?: 16;
	move(node->qp, attr, PLV_QPS_INIT, PLV_QP_ACCESS | PLV_QP_PKEY_INDEX | PLV_QP_PORT);
	move(node->qp, attr, PLV_QPS_RTR,
	     PLV_QP_AV | PLV_QP_PATH_MTU | PLV_QP_DEST_QPN | PLV_QP_RQ_PSN |
		     PLV_QP_MAX_DEST_RD_ATOMIC | PLV_QP_MIN_RNR_TIMER);
	move(node->qp, attr, PLV_QPS_RTS,
	     PLV_QP_SQ_PSN | PLV_QP_TIMEOUT | PLV_QP_RETRY_COUNT | PLV_QP_RNR_RETRY |
		     PLV_QP_MAX_RD_ATOMIC);
	if (net.is_standard)
		((struct roce_qp *)node->qp)->peer.next_offer = SOFT_NEVER;
}

void
net_start_datagrams(struct node *node, const struct node *peer, uint16_t pkey_index)
{
	struct plv_qp_attr attr = { .qkey = PLV_GSI_QKEY, .pkey_index = pkey_index };
	bool is_gsi = node->qp->init.type == PLV_QPT_GSI;

	move(node->qp, attr, PLV_QPS_INIT,
	     PLV_QP_PKEY_INDEX | PLV_QP_QKEY | (is_gsi ? 0 : PLV_QP_PORT));
	move(node->qp, attr, PLV_QPS_RTR, 0);
	move(node->qp, attr, PLV_QPS_RTS, PLV_QP_SQ_PSN);
	if (!node->ah)
		ok(plv_ah_create(node->pd, &(struct plv_av){ .dgid = peer->link.gid }, &node->ah));
}

void
net_step(void)
{
	struct plv_poller *poller;

	net.now += PLV_US;
	for (struct node **node = net.nodes; *node; node++)
		LIST_FOREACH(poller, &(*node)->dev->pollers, link)
			if (!(*node)->stopped)
				plv_poller_progress(poller);
}

void
net_run(uint64_t duration)
{
	for (uint64_t end = net.now + duration; net.now < end;)
		net_step();
}

struct plv_wc
net_await(struct plv_cq *cq)
{
	uint64_t deadline = net.now + 10 * PLV_SECOND;
	struct plv_wc wc;

	while (plv_cq_poll(cq, &wc, 1) != 1) {
		assert_true(net.now < deadline);
		net_step();
	}
	return wc;
}

void
flight_reseal(struct flight *packet)
{
	roce_headers_set_length(packet->ip, packet->length);
	roce_icrc_seal(&(struct roce_packet){
		.ip = packet->ip, .data = packet->data, .length = packet->length });
}

void
net_inject(const struct node *from, struct node *to, const void *bytes, uint32_t length)
{
	struct flight packet = { .arrival = net.now, .length = length + ROCE_ICRC };

	roce_headers_build(packet.ip, &from->link.gid,
			   &(struct roce_path){ .av.dgid = to->link.gid });
	memcpy(packet.data, bytes, length);
	if (length >= ROCE_BTH)
		flight_reseal(&packet);
	net_launch(to, &packet);
}

void
net_post_wr(struct node *from, const struct node *to, struct plv_send_wr wr, uint32_t local,
	    uint32_t length)
{
	struct plv_sge sge = { (uintptr_t)from->memory + local, length, plv_mr_lkey(from->mr) };

	wr.sg_list = &sge;
	wr.num_sge = 1;
	wr.remote_addr += (uintptr_t)to->memory;
	wr.rkey ^= plv_mr_rkey(to->mr);
	wr.ah = from->ah;
	wr.remote_qpn = plv_qp_num(to->qp);
	wr.remote_qkey = PLV_GSI_QKEY;
	assert_int_equal(plv_post_send(from->qp, &wr, 1), 1);
}

void
net_post(struct node *from, const struct node *to, uint8_t opcode, uint32_t local, uint32_t remote,
	 uint32_t length)
{
	struct plv_send_wr wr = { .opcode = opcode,
				  .flags = PLV_SEND_SIGNALED,
				  .remote_addr = remote,
				  .compare_add = 1 };

	net_post_wr(from, to, wr, local, length);
}

void
net_post_receive(struct node *node, uint32_t offset, uint32_t length)
{
	struct plv_sge sge = { (uintptr_t)node->memory + offset, length, plv_mr_lkey(node->mr) };
	struct plv_recv_wr wr = { .wr_id = offset, .sg_list = &sge, .num_sge = 1 };

	assert_int_equal(plv_post_recv(node->qp, &wr, 1), 1);
}

void *
extension_state(const struct plv_poller *poller, uint64_t capability)
{
	struct roce_extension_poller *state;

	SLIST_FOREACH(state, &((const struct roce_poller *)poller)->extensions, link)
		if (state->extension->capability == capability)
			break;
	return state;
}
