/* SPDX-License-Identifier: BSD-3-Clause */
/* Two devices on a ring port of the test's own, which sees every frame and adds others. */
#include <netinet/icmp6.h>
#include <stdio.h>

#include <pollverbs/dpdk.h>
#include <rte_ethdev.h>

#include "node.h"
#include "soft/roce/eth/internal.h"
#include "support/heap.h"
#include "support/poison.h"

#define QUEUES 4
#define L2 RTE_ETHER_HDR_LEN
#define ARP_SIZE 28
#define SHORTEST_FRAME 60

/* Device n receives on queue n and sends on queue 2 + n, from which pass_on() takes. */
static struct rte_mempool *pool;
static struct plv_device *devices[2];
static struct node nodes[2];
static unsigned int frames_seen, short_frames;

static void
poison_mbuf(struct rte_mempool *from __rte_unused, void *arg __rte_unused, void *object,
	    unsigned int index __rte_unused)
{
	struct rte_mbuf *mbuf = object;

	memset(mbuf->buf_addr, POISON, mbuf->buf_len);
}

static int
start_application(void **state __rte_unused)
{
	pool = start_ring_port(QUEUES);
	return 0;
}

/* A port would fill a short frame up with whatever follows it in its mbuf. */
static void
check_frame(const struct rte_mbuf *mbuf)
{
	const uint8_t *frame = rte_pktmbuf_mtod(mbuf, uint8_t *), *ip = frame + L2;
	const uint16_t type = eth_get16(ip - 2);
	const uint8_t stale[] = { POISON, POISON, POISON, POISON, POISON, POISON };
	uint32_t end = L2 + (type == RTE_ETHER_TYPE_ARP ? ARP_SIZE
			     : type == RTE_ETHER_TYPE_IPV4
				     ? eth_get16(ip + IPV4(total_length))
				     : IPV6_SIZE + eth_get16(ip + IPV6(payload_len)));

	frames_seen++;
	short_frames += end < SHORTEST_FRAME;
	assert_int_equal(mbuf->data_len, RTE_MAX(end, (uint32_t)SHORTEST_FRAME));
	for (; end < mbuf->data_len; end++)
		assert_int_equal(frame[end], 0);
	assert_null(memmem(frame, mbuf->data_len, stale, sizeof(stale)));
	if (type == RTE_ETHER_TYPE_IPV6 && ip[IPV6(proto)] == IPPROTO_ICMPV6 &&
	    ip[IPV6_SIZE] != ICMP6_ECHO_REPLY)
		assert_memory_equal(ip + IPV6_SIZE + 5, "\0\0", 3);
}

static void
pass_on(void)
{
	struct rte_mbuf *mbuf;

	for (int from = 0; from < 2; from++) {
		plv_poller_progress(nodes[from].poller);
		while (rte_eth_rx_burst(0, 2 + from, &mbuf, 1)) {
			check_frame(mbuf);
			assert_int_equal(rte_eth_tx_burst(0, !from, &mbuf, 1), 1);
		}
	}
}

static void
write_bytes(uint32_t length)
{
	struct plv_sge sge = { (uintptr_t)nodes[0].buffer, length, plv_mr_lkey(nodes[0].mr) };
	struct plv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .remote_addr = (uintptr_t)nodes[1].buffer,
				  .rkey = plv_mr_rkey(nodes[1].mr) };
	struct plv_wc wc;

	memset(nodes[0].buffer, nodes[0].buffer[0] % 100 + 1, length);
	assert_int_equal(plv_post_send(nodes[0].qp, &wr, 1), 1);
	wait_until((pass_on(), plv_cq_poll(nodes[0].cq, &wc, 1) == 1));
	assert_int_equal(wc.status, PLV_WC_SUCCESS);
	assert_memory_equal(nodes[0].buffer, nodes[1].buffer, length);
}

static void
open_pair(bool ipv6)
{
	static const char *const names[2][2] = {
		{ "eth,ip=198.18.0.1/15", "eth,ip=198.18.0.2/15" },
		{ "eth,ip=2001:db8::1/64", "eth,ip=2001:db8::2/64" },
	};

	frames_seen = short_frames = 0;
	rte_mempool_obj_iter(pool, poison_mbuf, NULL);
	for (int i = 0; i < 2; i++) {
		struct plv_dpdk_port port = { .size = sizeof(port),
					      .first_rx_queue = i,
					      .first_tx_queue = 2 + i,
					      .pool = pool };

		assert_ok(plv_dpdk_attach(names[ipv6][i], &port, &devices[i]));
		node_open(&nodes[i], devices[i], PLV_POLLER_CALLER);
	}
	node_connect(&nodes[0], &nodes[1]);
}

static void
close_pair(void)
{
	struct rte_mbuf *left;

	for (int i = 0; i < 2; i++) {
		node_close(&nodes[i]);
		assert_ok(plv_device_close(devices[i]));
	}
	for (uint16_t queue = 0; queue < QUEUES; queue++)
		while (rte_eth_rx_burst(0, queue, &left, 1))
			rte_pktmbuf_free(left);
	assert_int_equal(rte_mempool_avail_count(pool), MBUFS);
}

/* Give the first device a frame from made-up host number `host`, with a long, dirty trailer. */
static void
inject(uint32_t host, uint16_t type, const void *payload, size_t length)
{
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(pool);
	uint8_t *frame = rte_pktmbuf_mtod(mbuf, uint8_t *);

	mbuf->pkt_len = mbuf->data_len = L2 + length + 32;
	memset(frame, POISON, mbuf->data_len);
	memset(frame, 0xff, RTE_ETHER_ADDR_LEN);
	memcpy(frame + RTE_ETHER_ADDR_LEN, (uint8_t[]){ 2, 0, 0, 1, host >> 8, host },
	       RTE_ETHER_ADDR_LEN);
	eth_put16(frame + L2 - 2, type);
	memcpy(frame + L2, payload, length);
	assert_int_equal(rte_eth_tx_burst(0, 0, &mbuf, 1), 1);
	pass_on();
}

static void
inject_icmpv6(uint32_t host, uint8_t type)
{
	uint8_t ip[IPV6_SIZE + 32] = { 0x60, [5] = 32, IPPROTO_ICMPV6, 255 },
			       *icmp = ip + IPV6_SIZE;
	const struct plv_gid ours = device_port(devices[0]).gids[0];

	memcpy(ip + IPV6(src_addr), &ours, sizeof(ours));
	memcpy(ip + IPV6(src_addr) + 13, (uint8_t[]){ 1, host >> 8, host }, 3);
	memcpy(ip + IPV6(dst_addr), &ours, sizeof(ours));
	icmp[0] = type;
	memcpy(icmp + 8, &ours, sizeof(ours));
	memcpy(icmp + 24, (uint8_t[]){ ND_OPT_SOURCE_LINKADDR, 1, 2, 0, 0, 1, host >> 8, host }, 8);

	struct rte_ipv6_hdr header;

	memcpy(&header, ip, sizeof(header));

	uint16_t sum = rte_ipv6_udptcp_cksum(&header, icmp);

	memcpy(icmp + 2, &sum, sizeof(sum));
	inject(host, RTE_ETHER_TYPE_IPV6, ip, sizeof(ip));
}

static void
ask_for_mac(bool ipv6, uint32_t host)
{
	/* clang-format off */
	const uint8_t arp[ARP_SIZE] = {
		0, 1, 8, 0, 6, 4, 0, 1,
		2, 0, 0, 1, host >> 8, host, 198, 19, host >> 8, host,
		0, 0, 0, 0, 0, 0, 198, 18, 0, 1,
	};
	/* clang-format on */

	if (ipv6)
		inject_icmpv6(host, ND_NEIGHBOR_SOLICIT);
	else
		inject(host, RTE_ETHER_TYPE_ARP, arp, sizeof(arp));
}

static void
ping(bool ipv6)
{
	static const char echo[] =
		"\x45\0\0\x1c\0\0\0\0\x40\x01\xee\xb9\xc6\x13\0\x01\xc6\x12\0\x01"
		"\x08\0\xf7\xff\0\0\0\0";

	if (ipv6)
		inject_icmpv6(1, ICMP6_ECHO_REQUEST);
	else
		inject(1, RTE_ETHER_TYPE_IPV4, echo, sizeof(echo) - 1);
}

static void
test_frames_are_padded_with_zeros_and_hold_nothing_of_old_mbufs(void **state __rte_unused)
{
	const struct plv_send_wr empty = { .opcode = PLV_WR_SEND };
	struct plv_wc wc;

	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		open_pair(ipv6);
		write_bytes(1);
		ask_for_mac(ipv6, 1);
		ping(ipv6);
		assert_int_equal(device_counter(devices[0], "eth_ping_replies"), 1);

		/* Of all RoCE packets, only this one is shorter than a frame may be. */
		const unsigned int before = short_frames;

		assert_int_equal(plv_post_recv(nodes[1].qp, &(struct plv_recv_wr){ 0 }, 1), 1);
		assert_int_equal(plv_post_send(nodes[0].qp, &empty, 1), 1);
		wait_until((pass_on(), plv_cq_poll(nodes[0].cq, &wc, 1) == 1));
		assert_int_equal(wc.status, PLV_WC_SUCCESS);
		assert_true(frames_seen >= 8 && (ipv6 || (before >= 4 && short_frames > before)));
		close_pair();
	}
}

static void
test_flood_of_neighbours_takes_no_memory_and_evicts_no_peer(void **state __rte_unused)
{
	const uint32_t hosts = 20000;

	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		open_pair(ipv6);
		write_bytes(5000);

		const uint64_t requests = device_counter(devices[0], "eth_neighbour_requests");
		const size_t memory = heap_in_use();

		for (uint32_t host = 1; host <= hosts; host++) {
			ask_for_mac(ipv6, host);
			if (host % 10000 == 0)
				write_bytes(5000);
		}
		assert_true(device_counter(devices[0], "eth_neighbour_replies") >= hosts);
		assert_int_equal(device_counter(devices[0], "eth_neighbour_requests"), requests);
		assert_true(heap_in_use() <= memory + 65536);
		close_pair();
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_frames_are_padded_with_zeros_and_hold_nothing_of_old_mbufs),
		cmocka_unit_test(test_flood_of_neighbours_takes_no_memory_and_evicts_no_peer),
	};

	return cmocka_run_group_tests(tests, start_application, NULL);
}
