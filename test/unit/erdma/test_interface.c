/* SPDX-License-Identifier: BSD-3-Clause */
/* The paired interface and the next hop, in a network namespace with a router in another. */
#include <netinet/ether.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "model.h"

#define OWN_MAC "2:0:0:0:0:1"
#define ROUTER_MAC "2:0:0:0:0:2"
#define CLAIMED_MAC "2:0:0:0:0:3"
#define ADAPTER "emu,personality=roce,mac=02:00:00:00:00:01"

static bool has_network;

static int
shell(const char *script)
{
	return system(script); /* NOLINT(cert-env33-c): a constant */
}

/* The router's namespace lasts as long as this process has it open. */
static int
make_network(void **state __rte_unused)
{
	char script[512];

	if (unshare(CLONE_NEWNET))
		return 0;

	FILE *router = fopen("/proc/thread-self/ns/net", "r");

	if (!router || unshare(CLONE_NEWNET))
		return -1;
	snprintf(script, sizeof(script),
		 "ip link add paired mtu 8500 address " OWN_MAC " up type veth"
		 " peer name router address " ROUTER_MAC " netns /proc/self/fd/%d &&"
		 "nsenter --net=/proc/self/fd/%d sh -ec 'ip link set router up;"
		 " ip address add 192.0.2.2/24 dev router;"
		 " ip address add 2001:db8::2/64 dev router nodad'",
		 fileno(router), fileno(router));
	has_network = true;
	return shell(script) ||
	       shell("ip link set lo up && ip address add 192.0.2.1/24 dev paired &&"
		     "ip address add 2001:db8::1/64 dev paired nodad &&"
		     "ip route add 198.51.100.0/24 via 192.0.2.2");
}

static struct plv_device *
open_adapter(const char *name)
{
	struct plv_device *dev;

	if (!has_network)
		skip_because("a network namespace needs root");
	OK(plv_device_open(name, &dev));
	return dev;
}

/* The MAC address in the vector that a QP is given, or the error's text. */
static const char *
next_hop(struct plv_device *dev, const char *peer, const char *claimed)
{
	struct plv_pd pd = { .dev = dev };
	const struct plv_qp qp = { .pd = &pd };
	struct plv_qp_attr attr = { 0 };
	struct erdma_av av;

	OK(plv_gid_parse(peer, &attr.av.dgid));
	if (claimed)
		memcpy(attr.av.dmac, ether_aton(claimed), sizeof(attr.av.dmac));
	if (erdma_route_roce(&qp, &attr, &av))
		return plv_last_error();
	return ether_ntoa((const struct ether_addr *)av.dest_mac);
}

static void
test_the_kernel_finds_neighbours_and_routers(void **state __rte_unused)
{
	struct plv_device *dev = open_adapter(ADAPTER ",ip=192.0.2.1");

	assert_string_equal(next_hop(dev, "198.51.100.7", NULL), ROUTER_MAC);
	assert_string_equal(next_hop(dev, "198.51.100.7", CLAIMED_MAC), ROUTER_MAC);
	assert_string_equal(next_hop(dev, "192.0.2.2", NULL), ROUTER_MAC);
	assert_string_equal(next_hop(dev, "192.0.2.1", NULL), OWN_MAC);
	assert_non_null(strstr(next_hop(dev, "192.0.2.9", NULL), "192.0.2.9, is silent on paired"));
	assert_string_equal(next_hop(dev, "192.0.2.9", CLAIMED_MAC), CLAIMED_MAC);
	OK(plv_device_close(dev));
}

static void
test_it_finds_ipv6_neighbours(void **state __rte_unused)
{
	struct plv_device *dev = open_adapter(ADAPTER ",ip=2001:db8::1");

	/* A new link's first solicitation can be lost, as the kernel brings it up in the
	 * background. */
	for (const uint64_t start = rig_now_ms();
	     strcmp(next_hop(dev, "2001:db8::2", NULL), ROUTER_MAC) != 0;)
		assert_true(rig_now_ms() - start < RIG_TIMEOUT_MS);
	OK(plv_device_close(dev));
}

static void
test_the_interface_gives_the_address_and_mtu_unless_options_do(void **state __rte_unused)
{
	struct plv_device *dev = open_adapter(ADAPTER);
	char text[PLV_GID_TEXT_SIZE];

	assert_int_equal(dev->port.link_mtu, 8500);
	OK(erdma_find_port(erdma_device_of(dev), NULL));
	assert_string_equal(plv_gid_format(&dev->port.gids[0], text), "192.0.2.1");
	OK(plv_device_close(dev));

	dev = open_adapter(ADAPTER ",mtu=1400,next_hop=" CLAIMED_MAC);
	assert_int_equal(dev->port.link_mtu, 1400);
	assert_string_equal(next_hop(dev, "192.0.2.2", NULL), CLAIMED_MAC);
	OK(plv_device_close(dev));
}

static void
test_a_missing_interface_or_address_names_the_remedy(void **state __rte_unused)
{
	struct plv_device *dev = open_adapter("emu,personality=roce,mac=02:00:00:00:00:09");

	memset(erdma_device_of(dev)->options.next_hop, 0, ETHER_ADDR_LEN);
	assert_non_null(strstr(next_hop(dev, "192.0.2.2", NULL), "add next_hop=MAC"));
	assert_int_equal(erdma_find_port(erdma_device_of(dev), NULL), -ENODEV);
	assert_non_null(strstr(plv_last_error(), "02:00:00:00:00:09; name its IP address"));
	assert_int_equal(shell("ip link add bare address 2:0:0:0:0:9 type veth"), 0);
	assert_int_equal(erdma_find_port(erdma_device_of(dev), NULL), -EADDRNOTAVAIL);
	assert_non_null(strstr(plv_last_error(), "bare, which has none"));
	OK(plv_device_close(dev));
}

static bool
link_is_up(struct plv_device *dev)
{
	struct plv_port_info port = { .size = sizeof(port) };

	OK(plv_port_query(dev, &port));
	return port.link_up;
}

/* Sleeps, and has no poller. News of another interface may wake it for nothing. */
static void
await_port_event(struct plv_device *dev, enum plv_event_type type)
{
	struct pollfd readable = { .fd = plv_device_event_fd(dev), .events = POLLIN };
	struct plv_event event;

	do
		assert_int_equal(poll(&readable, 1, RIG_TIMEOUT_MS), 1);
	while (plv_device_next_event(dev, &event) == 0);
	assert_int_equal(event.type, type);
	assert_int_equal(link_is_up(dev), type == PLV_EVENT_PORT_ACTIVE);
	assert_int_equal(plv_device_next_event(dev, &event), 0);
}

static void
test_the_link_follows_the_interface(void **state __rte_unused)
{
	struct plv_device *unpaired = open_adapter("emu,mac=02:00:00:00:00:04");

	assert_int_equal(shell("ip link add near address 2:0:0:0:0:4 type veth peer name far"), 0);

	struct plv_device *dev = open_adapter("emu,mac=02:00:00:00:00:04");

	assert_false(link_is_up(dev));
	assert_int_equal(shell("ip link set near name renamed up && ip link set far up"), 0);
	await_port_event(dev, PLV_EVENT_PORT_ACTIVE);
	/* Only the carrier goes. */
	assert_int_equal(shell("ip link set far down"), 0);
	await_port_event(dev, PLV_EVENT_PORT_ERR);
	assert_int_equal(shell("ip link set far up"), 0);
	await_port_event(dev, PLV_EVENT_PORT_ACTIVE);
	/* A query that notices first does not swallow the event. */
	assert_int_equal(shell("ip link delete renamed"), 0);
	assert_false(link_is_up(dev));
	await_port_event(dev, PLV_EVENT_PORT_ERR);
	assert_true(link_is_up(unpaired));
	OK(plv_device_close(dev));
	OK(plv_device_close(unpaired));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_it_finds_ipv6_neighbours),
		cmocka_unit_test(test_the_kernel_finds_neighbours_and_routers),
		cmocka_unit_test(test_the_interface_gives_the_address_and_mtu_unless_options_do),
		cmocka_unit_test(test_a_missing_interface_or_address_names_the_remedy),
		cmocka_unit_test(test_the_link_follows_the_interface),
	};

	return cmocka_run_group_tests(tests, make_network, NULL);
}
