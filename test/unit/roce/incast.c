/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Sixteen senders WRITE to one receiver through a switch port that drops what its
 * queue cannot hold, on the virtual clock: with TID RDMA, then with plain RC.
 * Prints the figures as JSON, and fails if TID RDMA misses its targets.
 */
#include <stdio.h>

#include "pair.h"

#define SENDERS 16
#define BYTES_PER_US 3125 /* 25 Gbit/s, on every link */
#define QUEUE_BYTES (128 * 1024)
#define FRAMING (38 + ROCE_IPV4_HEADERS)
#define DURATION (100 * PLV_MS)

struct result {
	double share, fairness, drops;
};

static uint64_t port_free_at, sender_free_at[SENDERS], drops;

static uint64_t
time_on_link(uint64_t bytes)
{
	return bytes * PLV_US / BYTES_PER_US;
}

static void
pass_switch(struct flight *packet)
{
	uint64_t duration = time_on_link(packet->length + FRAMING);
	uint8_t sender = packet->from->link.gid.raw[15] - 1;

	if (packet->from == b)
		return;
	sender_free_at[sender] = RTE_MAX(sender_free_at[sender], net.now) + duration;
	/* A sender's link takes the next packet only once this one has nearly left. */
	if (sender_free_at[sender] > net.now + PLV_US)
		packet->from->refusal = ROCE_TX_FULL;
	if (port_free_at + duration > net.now + time_on_link(QUEUE_BYTES)) {
		packet->copies = 0;
		drops++;
		return;
	}
	port_free_at = RTE_MAX(port_free_at, net.now) + duration;
	packet->arrival = port_free_at + net.latency;
}

static void
start(uint32_t qp_flags)
{
	struct plv_qp_attr attr = usual;
	char address[32];

	net_setup(NULL);
	net.qp_flags = qp_flags;
	attr.path_mtu = 4096;
	b = node_new("192.0.2.100", 9000, "");
	for (int i = 1; i <= SENDERS; i++) {
		snprintf(address, sizeof(address), "192.0.2.%d", i);
		a = node_new(address, 9000, "");
		node_add_qp(a, PLV_QPT_RC);
		node_add_qp(b, PLV_QPT_RC);
		connect_as(attr);
	}
	net_run(100 * PLV_US);
	memset(sender_free_at, 0, sizeof(sender_free_at));
	port_free_at = drops = 0;
	net.tamper = pass_switch;
	for (int i = 1; i <= SENDERS; i++)
		for (int j = 0; j < 200; j++)
			net_post(net.nodes[i], b, PLV_WR_WRITE, 0, 0, NET_MEMORY);
}

static struct result
run(uint32_t qp_flags)
{
	double sum = 0, squares = 0;

	start(qp_flags);
	for (uint64_t end = net.now + DURATION; net.now < end; net_step())
		for (int i = 0; i < SENDERS; i++)
			if (sender_free_at[i] <= net.now + PLV_US)
				net.nodes[i + 1]->refusal = ROCE_TX_OK;
	/* Only whole WRITEs count, so what is under way at the end is held against both. */
	for (int i = 1; i <= SENDERS; i++) {
		struct plv_wc wc;
		double bytes = 0;

		while (plv_cq_poll(net.nodes[i]->cq, &wc, 1) == 1) {
			assert_int_equal(wc.status, PLV_WC_SUCCESS);
			bytes += NET_MEMORY;
		}
		sum += bytes;
		squares += bytes * bytes;
	}
	net_teardown(NULL);
	/* The fairness is Jain's index: 1 for equal shares. */
	return (struct result){ .share = sum * PLV_US / BYTES_PER_US / DURATION,
				.fairness = sum * sum / (SENDERS * squares),
				.drops = (double)drops };
}

int
main(void)
{
	struct result tid = run(PLV_QP_F_TID_RDMA), rc = run(0);

	printf("{\"link_share\": %.4f, \"fairness\": %.4f, \"drops\": %.0f, "
	       "\"rc_link_share\": %.4f, \"rc_fairness\": %.4f, \"rc_drops\": %.0f}\n",
	       tid.share, tid.fairness, tid.drops, rc.share, rc.fairness, rc.drops);
	return !(tid.share >= 0.9 && tid.fairness >= 0.95 && tid.drops <= rc.drops / 10);
}
