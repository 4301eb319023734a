/* SPDX-License-Identifier: BSD-3-Clause */
/* Two devices on ports that behave as the drivers of real NICs do. */
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "node.h"
#include "strict_nic.h"

#define JUMBO ",mtu=9000"

static const struct strict_model ice = { .driver = "net_ice", .max_mtu = 9702 };
static const struct strict_model untrusted_vf = { .driver = "net_iavf",
						  .max_mtu = 9702,
						  .all_multicast = ALL_MULTICAST_IGNORED };

static struct node nodes[2];

static void
open_in_mode(const struct strict_model *model, bool ipv6, const char *options,
	     enum plv_poller_mode mode)
{
	strict_nics_plug_in(model);
	for (unsigned int i = 0; i < 2; i++) {
		struct plv_device *dev;
		char name[128];

		snprintf(name, sizeof(name), "eth,ip=%s%u/24%s,port=" STRICT_NIC_NAME,
			 ipv6 ? "2001:db8::" : "192.0.2.", i + 1, options, i);
		assert_ok(plv_device_open(name, &dev));
		if (i && mode == PLV_POLLER_CORE)
			node_open(&nodes[i], dev, mode);
		else
			node_open_with(&nodes[i], dev, PLV_POLLER_CALLER, PLV_POLLER_F_NO_THREAD);
	}
}

/* Neither poller has a thread, whose sleep would fetch frames that polling misses. */
static void
open_pair(const struct strict_model *model, bool ipv6, const char *options)
{
	open_in_mode(model, ipv6, options, PLV_POLLER_CALLER);
	node_connect(&nodes[0], &nodes[1]);
}

static int
close_pair(void **state __rte_unused)
{
	for (unsigned int i = 0; i < 2; i++) {
		node_close(&nodes[i]);
		assert_ok(plv_device_close(nodes[i].dev));

		const struct strict_counts counts = strict_nic_counts(i);

		assert_false(counts.violations || counts.is_started || counts.has_listener);
	}
	return 0;
}

static void
write_both_ways(uint32_t path_mtu)
{
	for (unsigned int i = 0; i < 2; i++) {
		struct plv_qp_attr attr = { .size = sizeof(attr) };

		assert_ok(plv_qp_query(nodes[i].qp, &attr, NULL));
		assert_int_equal(attr.path_mtu, path_mtu);
		node_check_write(&nodes[i], &nodes[!i]);
		assert_int_equal(device_counter(nodes[!i].dev, "eth_rx_malformed"), 0);
	}
}

static void
test_long_frames_arrive_where_bursts_are_rounded_down_to_8(void **state __rte_unused)
{
	open_pair(&ice, false, ",mtu=2200");
	write_both_ways(2048);
}

static void
test_full_frames_fit_one_buffer_of_whole_kib(void **state __rte_unused)
{
	open_pair(&(struct strict_model){ .driver = "net_ixgbe", .max_mtu = 9710 }, true, JUMBO);
	write_both_ways(4096);
	assert_int_equal(strict_nic_counts(0).chained_frames, 0);
}

static void
test_frames_in_two_buffers_are_joined_after_the_mtu_has_grown(void **state __rte_unused)
{
	open_in_mode(&(struct strict_model){ .driver = "net_e1000_em",
					     .max_mtu = 9216,
					     .buffers = BUFFERS_OF_A_POWER_OF_TWO },
		     false, "", PLV_POLLER_CALLER);
	for (unsigned int i = 0; i < 2; i++)
		assert_ok(plv_port_set_mtu(nodes[i].dev, 4200));
	node_connect(&nodes[0], &nodes[1]);
	write_both_ways(4096);
	assert_true(strict_nic_counts(0).chained_frames >= NODE_BUFFER / 4096);
}

static void
open_gve(uint16_t network_mtu, const char *options)
{
	open_pair(&(struct strict_model){ .driver = "net_gve",
					  .max_mtu = network_mtu,
					  .limit_omits_crc = true,
					  .buffers = BUFFERS_OF_4094_UNCHAINED },
		  false, options);
}

static void
test_gve_opens_with_its_networks_mtu_of_1460(void **state __rte_unused)
{
	open_gve(1460, "");
	assert_int_equal(device_port(nodes[0].dev).link_mtu, 1460);
	write_both_ways(1024);
}

static void
test_gve_takes_a_jumbo_mtu_and_keeps_frames_within_a_buffer(void **state __rte_unused)
{
	open_gve(8896, ",mtu=8896");
	write_both_ways(2048);
}

static void
test_lone_frames_are_not_held_back_on_i40e(void **state __rte_unused)
{
	struct plv_wc wc;

	open_pair(&(struct strict_model){ .driver = "net_i40e",
					  .max_mtu = 9702,
					  .writes_back_late = true },
		  false, "");
	write_both_ways(1024);
	/* Each exchange takes a fixed number of polls, where a repeat would need a timer. */
	for (unsigned int i = 0; i < 8; i++) {
		int count = 0;

		assert_int_equal(plv_post_send(nodes[0].qp, &(struct plv_send_wr){ 0 }, 1), 1);
		for (unsigned int polls = 0; polls < 8 && !count; polls++) {
			plv_poller_progress(nodes[1].poller);
			count = plv_cq_poll(nodes[0].cq, &wc, 1);
		}
		assert_true(count == 1 && wc.status == PLV_WC_SUCCESS);
	}
}

static void
test_pool_outlasts_two_receive_rings_and_a_full_transmit_ring(void **state __rte_unused)
{
	open_pair(&(struct strict_model){ .driver = "net_vmxnet3",
					  .max_mtu = 9000,
					  .has_two_rx_rings = true },
		  false, "");
	for (unsigned int i = 0; i < 4; i++)
		write_both_ways(1024);
	assert_int_equal(device_counter(nodes[0].dev, "eth_no_mbuf"), 0);
}

static void
test_ipv6_neighbours_are_found_without_all_multicast(void **state __rte_unused)
{
	open_pair(&untrusted_vf, true, "");
	write_both_ways(1024);
}

static void
test_group_that_the_nic_cannot_receive_is_refused_until_another_is_left(void **state __rte_unused)
{
	struct plv_gid groups[STRICT_NIC_GROUPS];
	struct plv_qp_init init = { .size = sizeof(init), .type = PLV_QPT_UD };
	const unsigned int last = STRICT_NIC_GROUPS - 1; /* the list has all hosts too */
	struct plv_qp *qp;

	open_pair(&(struct strict_model){ .driver = "net_ixgbe_vf",
					  .max_mtu = 9710,
					  .all_multicast = ALL_MULTICAST_REFUSED },
		  false, "");
	init.send_cq = nodes[0].cq;
	assert_ok(plv_qp_create(nodes[0].pd, &init, &qp));
	for (uint8_t i = 0; i <= last; i++)
		groups[i] = (struct plv_gid){ { [10] = 0xff, 0xff, 239, 1, 1, i } };
	for (unsigned int i = 0; i < last; i++)
		assert_ok(plv_mcast_attach(qp, &groups[i]));
	assert_refused(plv_mcast_attach(qp, &groups[last]), ENOSPC, "multicast groups");
	assert_ok(plv_mcast_detach(qp, &groups[0]));
	assert_ok(plv_mcast_attach(qp, &groups[last]));
	for (unsigned int i = 1; i <= last; i++)
		assert_ok(plv_mcast_detach(qp, &groups[i]));
	assert_ok(plv_qp_destroy(qp));
}

static void
expect_event(struct node *node, enum plv_event_type type)
{
	struct plv_event event;

	wait_until(plv_device_next_event(node->dev, &event) == 1);
	assert_int_equal(event.type, type);
}

static void
test_connection_goes_on_after_resets_with_its_mtu_and_groups(void **state __rte_unused)
{
	open_pair(&untrusted_vf, true, JUMBO);
	write_both_ways(4096);
	/* Both forget their neighbours. */
	strict_nic_break(0, 0, false);
	strict_nic_break(1, 0, false);
	write_both_ways(4096);
	for (unsigned int i = 0; i < 2; i++) {
		expect_event(&nodes[i], PLV_EVENT_PORT_ERR);
		expect_event(&nodes[i], PLV_EVENT_PORT_ACTIVE);
		assert_int_equal(strict_nic_counts(i).resets, 1);
	}
}

/* The outage is longer than a request waits for its next hop. */
static void
test_write_outlasts_resets_that_fail_at_first(void **state __rte_unused)
{
	open_pair(&ice, false, "");
	write_both_ways(1024);
	strict_nic_break(0, 4, false);
	write_both_ways(1024);
	assert_int_equal(strict_nic_counts(0).resets, 5);
}

static void
test_peer_follows_a_mac_address_that_a_reset_has_changed(void **state __rte_unused)
{
	open_pair(&ice, false, "");
	write_both_ways(1024);
	strict_nic_break(1, 0, true);
	write_both_ways(1024);
	assert_int_equal(device_port(nodes[1].dev).mac[4], 1);
}

static void
test_sleeping_poller_has_its_interrupt_again_after_a_reset(void **state __rte_unused)
{
	open_in_mode(&ice, false, "", PLV_POLLER_CORE);
	node_connect(&nodes[0], &nodes[1]);
	strict_nic_break(1, 1, false);
	node_check_write(&nodes[0], &nodes[1]);

	const unsigned int before = strict_nic_counts(1).interrupts;

	wait_until((usleep(20000), node_check_write(&nodes[0], &nodes[1]),
		    strict_nic_counts(1).interrupts > before));
}

static void
test_port_that_does_not_restart_for_an_mtu_comes_back_with_the_old_one(void **state __rte_unused)
{
	open_pair(&ice, false, "");
	strict_nic_fail_next_start(0);
	assert_refused(plv_port_set_mtu(nodes[0].dev, 4200), EIO, "MTU");
	write_both_ways(1024);
	assert_int_equal(device_port(nodes[0].dev).link_mtu, 1500);
}

static void
test_port_that_cannot_be_reset_is_down_and_closes(void **state __rte_unused)
{
	open_pair(&ice, false, "");
	strict_nic_break(0, UINT_MAX, false);
	wait_until(strict_nic_counts(0).resets >= 2);
	assert_false(device_port(nodes[0].dev).link_up);
	assert_refused(plv_port_set_mtu(nodes[0].dev, 1200), EAGAIN, "being reset");
}

#define TEST(name) cmocka_unit_test_teardown(name, close_pair)

int
main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(test_long_frames_arrive_where_bursts_are_rounded_down_to_8),
		TEST(test_full_frames_fit_one_buffer_of_whole_kib),
		TEST(test_frames_in_two_buffers_are_joined_after_the_mtu_has_grown),
		TEST(test_gve_opens_with_its_networks_mtu_of_1460),
		TEST(test_gve_takes_a_jumbo_mtu_and_keeps_frames_within_a_buffer),
		TEST(test_lone_frames_are_not_held_back_on_i40e),
		TEST(test_pool_outlasts_two_receive_rings_and_a_full_transmit_ring),
		TEST(test_ipv6_neighbours_are_found_without_all_multicast),
		TEST(test_group_that_the_nic_cannot_receive_is_refused_until_another_is_left),
		TEST(test_connection_goes_on_after_resets_with_its_mtu_and_groups),
		TEST(test_write_outlasts_resets_that_fail_at_first),
		TEST(test_peer_follows_a_mac_address_that_a_reset_has_changed),
		TEST(test_sleeping_poller_has_its_interrupt_again_after_a_reset),
		TEST(test_port_that_does_not_restart_for_an_mtu_comes_back_with_the_old_one),
		TEST(test_port_that_cannot_be_reset_is_down_and_closes),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
