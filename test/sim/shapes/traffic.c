/* SPDX-License-Identifier: BSD-3-Clause */
/* Hosts that keep their send queues full, and run only when a sleeping poller would be woken. */
#include <stdio.h>
#include <sys/resource.h>

#include "shapes.h"
#include "support/poller.h"

#define ok(call) assert_int_equal(call, 0)
#define MAX_MESSAGE (1u << 20)
#define POSTED_BYTES (32u << 20) /* by all senders together */
#define MAX_DEPTH 512u
#define MIN_DEPTH 16u

const struct shape wide_area = { .mbit = 200,
				 .access_mbit = 10000,
				 .rtt_us = 10000,
				 .jitter_us = 1000,
				 .buffer_kib = 244,
				 .senders = 1,
				 .link_mtu = 1500,
				 .message = 64 * 1024,
				 .opcode = PLV_WR_WRITE,
				 .reads = 128,
				 .timeout = 18,
				 .warm_up_ms = 1000,
				 .ms = 4000 };
const struct shape incast = { .mbit = 25000,
			      .access_mbit = 25000,
			      .rtt_us = 10,
			      .jitter_us = 4,
			      .buffer_kib = 128,
			      .senders = 100,
			      .link_mtu = 9000,
			      .message = 16 * 1024,
			      .opcode = PLV_WR_WRITE,
			      .reads = 128,
			      .timeout = 18,
			      .warm_up_ms = 100,
			      .ms = 200 };

/* The receiver is host 0, and its QP for a sender is that sender's `far`. */
static struct host {
	struct node *node;
	struct plv_qp *near, *far;
	struct node uplink; /* `coming` has the packets on their way to the bottleneck */
	uint64_t uplink_free_at, answered_at, bytes;
} hosts[1 + MAX_SENDERS];
static uint64_t wake_at[1 + MAX_SENDERS];
static uint8_t memory[MAX_MESSAGE];
static const struct shape *shape;

static unsigned int
index_of(const struct node *node)
{
	return node->link.gid.raw[14] << 8 | node->link.gid.raw[15];
}

static void
deliver(struct flight *packet, uint64_t departure)
{
	uint64_t *wake = &wake_at[index_of(packet->to)];

	packet->arrival = departure + shape->rtt_us * PLV_US / 2;
	if (shape->reorder_us)
		packet->arrival += random_below(shape->reorder_us * PLV_US);
	*wake = RTE_MIN(*wake, packet->arrival);
	net_launch(packet->to, packet);
}

static void
route(struct flight *packet)
{
	struct host *from = &hosts[index_of(packet->from)];
	const uint32_t bytes = packet->length + FRAMING;

	packet->copies = 0;
	/* An offer of features is an empty WRITE. */
	if ((shape->standard || shape->go_back_n) && packet->data[0] == ROCE_WRITE_ONLY &&
	    packet->length == ROCE_BTH + ROCE_RETH + ROCE_ICRC) {
		memset(packet->data + ROCE_BTH, 0, ROCE_RETH);
		flight_reseal(packet);
	}
	if (from == hosts) {
		/* Answers keep their order, but a host takes a varying time over them. */
		uint64_t *last = &hosts[index_of(packet->to)].answered_at;

		*last = RTE_MAX(*last, net.now + random_below(shape->jitter_us * PLV_US));
		if (!is_lost_at_random())
			deliver(packet, *last);
		return;
	}
	/* Without a little jitter, one flow would always come just as there is room. */
	if (from->uplink_free_at < net.now)
		from->uplink_free_at = net.now + random_below(time_on_link(bytes, shape->mbit) + 1);
	packet->arrival = from->uplink_free_at += time_on_link(bytes, shape->access_mbit);
	net_launch(&from->uplink, packet);
}

static void
run_uplink(struct flights *uplink)
{
	for (struct flight *packet; (packet = TAILQ_FIRST(uplink)) && packet->arrival <= net.now;
	     free(packet)) {
		TAILQ_REMOVE(uplink, packet, link);
		if (bottleneck_marks())
			packet->ip[1] |= ROCE_ECN_CONGESTED;

		const uint64_t departure = bottleneck_pass(packet->length + FRAMING);

		if (departure)
			deliver(packet, departure);
	}
}

static void
post(const struct host *sender)
{
	const bool reads = shape->opcode == PLV_WR_READ;
	const struct node *from = reads ? hosts->node : sender->node;
	const struct node *to = reads ? sender->node : hosts->node;
	struct plv_sge sge = { (uintptr_t)memory, shape->message, plv_mr_lkey(from->mr) };
	struct plv_send_wr wr = { .wr_id = sender - hosts,
				  .opcode = shape->opcode,
				  .flags = PLV_SEND_SIGNALED,
				  .sg_list = &sge,
				  .num_sge = 1,
				  .remote_addr = (uintptr_t)memory,
				  .rkey = plv_mr_rkey(to->mr) };

	if (shape->opcode == PLV_WR_SEND) {
		struct plv_sge room = { (uintptr_t)memory, shape->message, plv_mr_lkey(to->mr) };

		assert_int_equal(
			plv_post_recv(sender->far,
				      &(struct plv_recv_wr){ .sg_list = &room, .num_sge = 1 }, 1),
			1);
	}
	assert_int_equal(plv_post_send(reads ? sender->far : sender->near, &wr, 1), 1);
}

static uint64_t
first_arrival(const struct node *node)
{
	return TAILQ_EMPTY(&node->coming) ? SOFT_NEVER : TAILQ_FIRST(&node->coming)->arrival;
}

/* Returns when it next has work. */
static uint64_t
serve(struct host *host)
{
	const struct roce_poller *poller = (struct roce_poller *)host->node->poller;
	struct plv_wc wc;

	run_uplink(&host->uplink.coming);
	plv_poller_progress(host->node->poller);
	while (plv_cq_poll(host->node->cq, &wc, 1) == 1) {
		assert_int_equal(wc.status, PLV_WC_SUCCESS);
		if (!wc.wr_id)
			continue;
		hosts[wc.wr_id].bytes += shape->message;
		post(&hosts[wc.wr_id]);
	}
	if (!TAILQ_EMPTY(&poller->soft.ready) || !LIST_EMPTY(&poller->pending_acks))
		return net.now;
	return RTE_MIN(RTE_MIN(first_arrival(host->node), first_arrival(&host->uplink)),
		       poller->soft.timers.next);
}

static uint32_t
depth(void)
{
	return RTE_MAX(RTE_MIN(POSTED_BYTES / shape->senders / shape->message, MAX_DEPTH),
		       MIN_DEPTH);
}

static void
open_host(unsigned int index)
{
	struct plv_cq_attr cq = { .size = sizeof(cq),
				  .depth = depth() * (index ? 1 : shape->senders) };
	char address[32];

	snprintf(address, sizeof(address), "198.18.%u.%u", index >> 8, index & 0xff);

	struct node *node = node_open(address, shape->link_mtu, "");

	hosts[index] = (struct host){ .node = node };
	TAILQ_INIT(&hosts[index].uplink.coming);
	wake_at[index] = net.now;
	ok(plv_poller_create(node->dev, STEPPED_POLLER, &node->poller));
	ok(plv_pd_create(node->dev, &node->pd));
	ok(plv_cq_create(node->poller, &cq, &node->cq));
	ok(plv_mr_reg(node->pd, memory, sizeof(memory), PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE,
		      &node->mr));
	if (shape->go_back_n)
		node_keep_nothing(node);
}

static struct plv_qp *
add_qp(struct node *node)
{
	struct plv_qp_init init = { .size = sizeof(init),
				    .type = PLV_QPT_RC,
				    .send_cq = node->cq,
				    .recv_cq = node->cq,
				    .max_send_wr = depth(),
				    .max_recv_wr = depth() };

	ok(plv_qp_create(node->pd, &init, &node->qp));
	return node->qp;
}

static void
start(void)
{
	struct plv_qp_attr attr = { .timeout = shape->timeout,
				    .retry_count = 7,
				    .rnr_retry = 7,
				    .min_rnr_timer = 4,
				    .path_mtu = plv_path_mtu_of_link(shape->link_mtu),
				    .max_rd_atomic = shape->reads };
	struct rlimit files;

	/* Each poller has a few descriptors. */
	ok(getrlimit(RLIMIT_NOFILE, &files));
	files.rlim_cur = files.rlim_max;
	ok(setrlimit(RLIMIT_NOFILE, &files));
	assert_in_range(shape->senders, 0, MAX_SENDERS);
	assert_in_range(shape->message, 1, MAX_MESSAGE);
	net_setup(NULL);
	net.tamper = route;
	bottleneck = (struct bottleneck){ .shape = shape, .random = shape->seed };
	cubic_start();
	for (unsigned int i = 0; shape->senders && i <= shape->senders; i++)
		open_host(i);
	for (struct host *sender = hosts + 1; sender <= hosts + shape->senders; sender++) {
		/* Or else the QP numbers, which are random, would choose the UDP port. */
		attr.av.flow_label = 1 + random_below(0xfffff);
		sender->near = add_qp(sender->node);
		sender->far = add_qp(hosts->node);
		net_connect_as(sender->node, hosts->node, attr);
		net_connect_as(hosts->node, sender->node, attr);
		for (uint32_t i = 0; i < depth(); i++)
			post(sender);
	}
}

static void
stop(void)
{
	net.tamper = NULL;
	for (struct host *sender = hosts + 1; sender <= hosts + shape->senders; sender++) {
		ok(plv_qp_destroy(sender->near) ?: plv_qp_destroy(sender->far));
		net_free_flights(&sender->uplink.coming);
	}
	net_teardown(NULL);
}

static void
trace(void)
{
	const struct roce_qp *qp =
		(struct roce_qp *)(shape->opcode == PLV_WR_READ ? hosts[1].far : hosts[1].near);

	printf("%.3f ms: window %u, %u unacknowledged, round trip %.0f us, queue %.0f us\n",
	       (double)(net.now - PLV_SECOND) / PLV_MS, qp->req.cwnd,
	       qp->req.next - qp->req.unacked, (double)qp->req.srtt / PLV_US,
	       (double)(RTE_MAX(bottleneck.free_at, net.now) - net.now) / PLV_US);
}

/* Returns the payload that the TCP flow has delivered meanwhile. */
static uint64_t
run_for(uint32_t ms)
{
	const unsigned int count = shape->senders ? 1 + shape->senders : 0;
	uint64_t tcp_bytes = 0, traced = 0;

	for (const uint64_t end = net.now + ms * PLV_MS; net.now < end;) {
		uint64_t next = shape->cubic ? cubic_run(&tcp_bytes) : end;

		/* Who is first to a place in the buffer must not depend on its address. */
		for (unsigned int n = 0, i = random_below(count); n < count; n++) {
			i = i + 1 == count ? 0 : i + 1;
			if (wake_at[i] <= net.now)
				wake_at[i] = serve(&hosts[i]);
		}
		for (unsigned int i = 0; i < count; i++)
			next = RTE_MIN(next, wake_at[i]);
		if (shape->trace_us && count && net.now - traced >= shape->trace_us * PLV_US) {
			traced = net.now;
			trace();
		}
		net.now = RTE_MAX(RTE_MIN(next, end), net.now + PLV_US);
	}
	return tcp_bytes;
}

static double
total(const char *counter)
{
	uint64_t sum = 0;

	for (struct node **node = net.nodes; *node; node++)
		sum += node_counter(*node, counter);
	return (double)sum;
}

struct outcome
shape_run(const struct shape *wanted)
{
	shape = wanted;
	start();
	run_for(shape->warm_up_ms);
	bottleneck.packets = bottleneck.overflows = bottleneck.waited = 0;
	for (unsigned int i = 1; i <= shape->senders; i++)
		hosts[i].bytes = 0;

	const double capacity = (double)shape->mbit * shape->ms * 1000 / 8;
	const double resent_before = total("retransmits");
	const double tcp_bytes = (double)run_for(shape->ms);
	const double passed = (double)(bottleneck.packets - bottleneck.overflows ?: 1);
	double sum = 0, squares = 0;

	for (unsigned int i = 1; i <= shape->senders; i++) {
		sum += (double)hosts[i].bytes;
		squares += (double)hosts[i].bytes * (double)hosts[i].bytes;
	}

	const struct outcome outcome = {
		.link_share = sum / capacity,
		.cubic_share = tcp_bytes / capacity,
		.fairness = sum ? sum * sum / (shape->senders * squares) : 0,
		.overflows = (double)bottleneck.overflows / (double)(bottleneck.packets ?: 1),
		.queue_us = (double)bottleneck.waited / passed / PLV_US,
		.resent = (total("retransmits") - resent_before) / passed,
	};

	stop();
	return outcome;
}
