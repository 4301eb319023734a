/* SPDX-License-Identifier: BSD-3-Clause */
/* The test is a DPDK application. What it sends on a queue of its port arrives on that queue. */
#include <stdio.h>

#include <pollverbs/dpdk.h>
#include <rte_ethdev.h>

#include "node.h"

#define QUEUES 2
#define IP_AT 14
#define UDP_AT 34

static struct rte_mempool *pool;
static unsigned int other_frames;

/* RC WRITE ONLY of "hello" from 192.0.2.1 to QP 0x11 of 192.0.2.2, with scapy's ICRC. */
static const char sample[] =
	"\xff\xff\xff\xff\xff\xff\x02\x00\x00\x00\x00\x01\x08\x00\x45\x00\x00\x44\x00\x00\x40\x00"
	"\x40\x11\xb6\xa5\xc0\x00\x02\x01\xc0\x00\x02\x02\xc0\x01\x12\xb7\x00\x30\x00\x00\x0a\x30"
	"\xff\xff\x00\x00\x00\x11\x80\x00\x01\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x12\x34"
	"\x00\x00\x00\x05hello\x00\x00\x00\x71\x8b\x61\xe6";
#define SAMPLE_SIZE (sizeof(sample) - 1)

static void
take_frame(void *context, struct rte_mbuf *frame)
{
	++*(unsigned int *)context;
	rte_pktmbuf_free(frame);
}

static struct plv_dpdk_port
queues(uint16_t rx, uint16_t tx)
{
	return (struct plv_dpdk_port){ .size = sizeof(struct plv_dpdk_port),
				       .first_rx_queue = rx,
				       .first_tx_queue = tx,
				       .pool = pool,
				       .other_frame = take_frame,
				       .context = &other_frames };
}

static struct plv_device *
attach(const char *name, uint16_t rx, uint16_t tx)
{
	struct plv_dpdk_port port = queues(rx, tx);
	struct plv_device *dev;

	assert_ok(plv_dpdk_attach(name, &port, &dev));
	return dev;
}

static void
check_every_mbuf_is_back(void)
{
	struct rte_mbuf *left;

	for (uint16_t queue = 0; queue < QUEUES; queue++)
		while (rte_eth_rx_burst(0, queue, &left, 1))
			rte_pktmbuf_free(left);
	assert_int_equal(rte_mempool_avail_count(pool), MBUFS);
}

static int
start_application(void **state __rte_unused)
{
	pool = start_ring_port(QUEUES);
	return 0;
}

static void
check_devices_talk(const char *first, const char *second)
{
	struct plv_device *devs[] = { attach(first, 0, 1), attach(second, 1, 0) };
	struct node a, b;

	node_open(&a, devs[0], PLV_POLLER_CALLER);
	node_open(&b, devs[1], PLV_POLLER_CALLER);
	node_connect(&a, &b);
	node_check_write(&a, &b);
	node_check_write(&b, &a);
	node_close(&a);
	node_close(&b);
	assert_ok(plv_device_close(devs[0]));
	assert_ok(plv_device_close(devs[1]));
	check_every_mbuf_is_back();
}

/* Telemetry walks the same list. */
static void
test_attached_device_is_among_those_that_are_open(void **state __rte_unused)
{
	struct plv_device *dev = attach("eth,ip=192.0.2.1/24", 0, 1), *same;

	assert_ok(plv_device_open("eth,ip=192.0.2.1/24", &same));
	assert_ptr_equal(same, dev);
	assert_ok(plv_device_close(same) ?: plv_device_close(dev));
	check_every_mbuf_is_back();
}

static void
test_devices_on_the_hosts_queues_talk_and_return_every_mbuf(void **state __rte_unused)
{
	check_devices_talk("eth,ip=192.0.2.1/24", "eth,ip=192.0.2.2/24");
	check_devices_talk("eth,ip=2001:db8::1/64,vlan=7", "eth,ip=2001:db8::2/64,vlan=7");
}

static void
test_bad_attachments_are_refused(void **state __rte_unused)
{
	const char *name = "eth,ip=192.0.2.1/24";
	struct plv_dpdk_port port = queues(QUEUES, 0);
	struct plv_device *dev;

	assert_refused(plv_dpdk_attach(name, &port, &dev), EINVAL, "has only 2");
	port = queues(0, 0);
	assert_refused(plv_dpdk_attach("udp", &port, &dev), EINVAL, "eth,ip=");
	assert_refused(plv_dpdk_attach("eth,ip=192.0.2.1/24,port=x", &port, &dev), EINVAL, "port");
	assert_refused(plv_dpdk_attach("eth,ip=192.0.2.1/24,mtu=9000", &port, &dev), EINVAL,
		       "1500");
	port.pool = NULL;
	assert_refused(plv_dpdk_attach(name, &port, &dev), EINVAL, "pool");
	port.port_id = 9;
	assert_refused(plv_dpdk_attach(name, &port, &dev), ENODEV, "port 9");
	assert_refused(plv_device_open("eth,ip=192.0.2.1/24,port=net_ring0", &dev), EBUSY,
		       "plv_dpdk_attach");
}

/* Send the sample with one byte changed, and return how far a counter has risen. */
static uint64_t
inject(struct node *node, size_t size, size_t at, uint8_t flip, const char *counter)
{
	struct rte_mbuf *frame = rte_pktmbuf_alloc(pool);
	uint64_t before = device_counter(node->dev, counter);
	char *bytes = rte_pktmbuf_mtod(frame, char *);

	frame->pkt_len = frame->data_len = size;
	memcpy(bytes, sample, SAMPLE_SIZE);
	bytes[at] = (char)(bytes[at] ^ flip);
	assert_int_equal(rte_eth_tx_burst(0, 0, &frame, 1), 1);
	plv_poller_progress(node->poller);
	return device_counter(node->dev, counter) - before;
}

static void
test_each_frame_goes_to_the_transport_the_host_or_a_counter(void **state __rte_unused)
{
	struct plv_device *dev = attach("eth,ip=192.0.2.2/24", 0, 1);
	struct node node;

	node_open(&node, dev, PLV_POLLER_CALLER);
	other_frames = 0;
	assert_int_equal(inject(&node, SAMPLE_SIZE, 0, 0, "unknown_qp_packets"), 1);
	assert_int_equal(inject(&node, SAMPLE_SIZE + 9, 0, 0, "unknown_qp_packets"), 1);
	assert_int_equal(inject(&node, SAMPLE_SIZE, SAMPLE_SIZE - 9, 1, "icrc_errors"), 1);
	assert_int_equal(inject(&node, SAMPLE_SIZE, IP_AT + 10, 1, "eth_rx_malformed"), 1);
	assert_int_equal(inject(&node, SAMPLE_SIZE, UDP_AT + 5, 4, "eth_rx_malformed"), 1);
	assert_int_equal(inject(&node, SAMPLE_SIZE - 1, 0, 0, "eth_rx_malformed"), 1);
	assert_int_equal(other_frames, 0);
	assert_int_equal(inject(&node, SAMPLE_SIZE, 0, 1, "eth_rx_foreign"), 1); /* MAC */
	assert_int_equal(inject(&node, SAMPLE_SIZE, IP_AT + 19, 1, "eth_rx_foreign"), 1);
	assert_int_equal(inject(&node, SAMPLE_SIZE, UDP_AT + 3, 1, "eth_rx_foreign"), 1);
	assert_int_equal(inject(&node, SAMPLE_SIZE, IP_AT + 6, 0x20, "eth_rx_foreign"), 1); /* MF */
	assert_int_equal(other_frames, 4);
	for (size_t size = 0; size < SAMPLE_SIZE; size++)
		assert_int_equal(inject(&node, size, 0, 0, "unknown_qp_packets"), 0);
	node_close(&node);
	assert_ok(plv_device_close(dev));
	check_every_mbuf_is_back();
}

/* The link remembers its last good frame, but only for frames of the same size. */
static void
test_verdict_on_a_frame_does_not_depend_on_the_one_before(void **state __rte_unused)
{
	static const char *const verdicts[] = { "eth_rx_foreign", "eth_rx_malformed" };
	struct plv_device *dev = attach("eth,ip=192.0.2.2/24", 0, 1);
	uint64_t refused = 0;
	struct node node;

	node_open(&node, dev, PLV_POLLER_CALLER);
	for (size_t at = 0; at < UDP_AT + 8; at++)
		for (size_t i = 0; i < RTE_DIM(verdicts); i++) {
			assert_int_equal(inject(&node, SAMPLE_SIZE + 1, 0, 0, verdicts[i]), 0);

			uint64_t alone = inject(&node, SAMPLE_SIZE, at, 1, verdicts[i]);

			assert_int_equal(inject(&node, SAMPLE_SIZE, 0, 0, verdicts[i]), 0);
			assert_int_equal(inject(&node, SAMPLE_SIZE, at, 1, verdicts[i]), alone);
			refused += alone;
		}
	assert_true(refused > UDP_AT - IP_AT);
	node_close(&node);
	assert_ok(plv_device_close(dev));
	check_every_mbuf_is_back();
}

static void
test_port_that_the_host_probed_can_be_opened_twice_and_stays(void **state __rte_unused)
{
	struct plv_device *dev;
	uint16_t id;

	assert_int_equal(rte_dev_probe("net_null0"), 0);
	for (int round = 0; round < 2; round++) {
		assert_ok(plv_device_open("eth,ip=192.0.2.1/24,port=net_null0", &dev));
		assert_true(device_port(dev).link_up);
		assert_ok(plv_device_close(dev));
		assert_int_equal(rte_eth_dev_get_port_by_name("net_null0", &id), 0);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_bad_attachments_are_refused),
		cmocka_unit_test(test_attached_device_is_among_those_that_are_open),
		cmocka_unit_test(test_devices_on_the_hosts_queues_talk_and_return_every_mbuf),
		cmocka_unit_test(test_each_frame_goes_to_the_transport_the_host_or_a_counter),
		cmocka_unit_test(test_verdict_on_a_frame_does_not_depend_on_the_one_before),
		cmocka_unit_test(test_port_that_the_host_probed_can_be_opened_twice_and_stays),
	};

	return cmocka_run_group_tests(tests, start_application, NULL);
}
