/* SPDX-License-Identifier: BSD-3-Clause */
#include "node.h"

#include <stdio.h>
#include <unistd.h>

#include <rte_eal.h>
#include <rte_ethdev.h>

struct rte_mempool *
start_ring_port(uint16_t queues)
{
	char lcore[32];
	char *argv[] = { "host", "--no-huge",	   "--no-shconf",      "--no-pci",
			 lcore,	 "--no-telemetry", "--vdev=net_ring0", "--log-level=error" };

	snprintf(lcore, sizeof(lcore), "--lcores=0@%d", sched_getcpu());
	assert_true(rte_eal_init(RTE_DIM(argv), argv) >= 0);

	struct rte_mempool *pool = rte_pktmbuf_pool_create(
		"host", MBUFS, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);

	assert_non_null(pool);
	assert_int_equal(rte_eth_dev_configure(0, queues, queues, &(struct rte_eth_conf){ 0 }), 0);
	for (uint16_t queue = 0; queue < queues; queue++) {
		assert_int_equal(rte_eth_rx_queue_setup(0, queue, 0, 0, NULL, pool), 0);
		assert_int_equal(rte_eth_tx_queue_setup(0, queue, 0, 0, NULL), 0);
	}
	assert_int_equal(rte_eth_dev_start(0), 0);
	return pool;
}

void
node_rest(void)
{
	usleep(20);
}

void
node_open(struct node *node, struct plv_device *dev, enum plv_poller_mode mode)
{
	node_open_with(node, dev, mode, 0);
}

void
node_open_with(struct node *node, struct plv_device *dev, enum plv_poller_mode mode, uint32_t flags)
{
	struct plv_poller_attr attr = { .size = sizeof(attr), .mode = mode, .flags = flags };
	struct plv_qp_init init = { .size = sizeof(init), .flags = PLV_QP_F_SIGNAL_ALL };

#ifdef __SANITIZE_THREAD__
	/* It cannot see that DPDK's rings hand an mbuf from one device's thread to another's. */
	attr.flags |= mode == PLV_POLLER_CALLER ? PLV_POLLER_F_NO_THREAD : 0;
#endif
	*node = (struct node){ .dev = dev, .buffer = calloc(1, NODE_BUFFER) };
	assert_ok(plv_poller_create(dev, &attr, &node->poller));
	assert_ok(plv_pd_create(dev, &node->pd));
	assert_ok(plv_cq_create(node->poller, NULL, &node->cq));
	init.send_cq = node->cq;
	assert_ok(plv_qp_create(node->pd, &init, &node->qp));
	assert_ok(plv_mr_reg(node->pd, node->buffer, NODE_BUFFER,
			     PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE, &node->mr));
}

void
node_close(struct node *node)
{
	assert_ok(plv_qp_destroy(node->qp));
	assert_ok(plv_mr_dereg(node->mr));
	assert_ok(plv_cq_destroy(node->cq));
	assert_ok(plv_pd_destroy(node->pd));
	assert_ok(plv_poller_destroy(node->poller));
	free(node->buffer);
}

void
node_connect(struct node *a, struct node *b)
{
	struct plv_endpoint of_a, of_b;

	assert_ok(plv_qp_export(a->qp, &of_a));
	assert_ok(plv_qp_export(b->qp, &of_b));
	assert_ok(plv_qp_connect(a->qp, &of_b));
	assert_ok(plv_qp_connect(b->qp, &of_a));
}

void
node_post_write(struct node *from, uint64_t addr, uint32_t key)
{
	struct plv_sge sge = { (uintptr_t)from->buffer, NODE_BUFFER, plv_mr_lkey(from->mr) };
	struct plv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .remote_addr = addr, .rkey = key };

	assert_int_equal(plv_post_send(from->qp, &wr, 1), 1);
}

void
node_check_write(struct node *from, struct node *to)
{
	static uint32_t round;
	struct plv_mr_info info = { .size = sizeof(info) };
	struct plv_qp_attr attr = { .size = sizeof(attr) };
	struct plv_wc wc;

	round++;
	for (uint32_t i = 0; i < NODE_BUFFER; i++)
		from->buffer[i] = (uint8_t)((i + round) * 2654435761u >> 24);
	assert_ok(plv_mr_query(to->mr, &info));
	assert_ok(plv_qp_query(to->qp, &attr, NULL)); /* orders us with a polling core */
	node_post_write(from, info.iova, plv_mr_rkey(to->mr));
	wait_until((plv_poller_progress(to->poller), plv_cq_poll(from->cq, &wc, 1) == 1));
	assert_int_equal(wc.status, PLV_WC_SUCCESS);
	assert_ok(plv_qp_query(to->qp, &attr, NULL));
	assert_true(memcmp(from->buffer, to->buffer, NODE_BUFFER) == 0);
}

uint64_t
device_counter(struct plv_device *dev, const char *name)
{
	struct plv_counter counters[128];
	int count = plv_device_counters(dev, counters, RTE_DIM(counters));

	for (int i = 0; i < count; i++)
		if (strcmp(counters[i].name, name) == 0)
			return counters[i].value;
	fail_msg("there is no counter %s", name);
	return 0;
}

struct plv_port_info
device_port(struct plv_device *dev)
{
	struct plv_port_info port = { .size = sizeof(port) };

	assert_ok(plv_port_query(dev, &port));
	return port;
}
