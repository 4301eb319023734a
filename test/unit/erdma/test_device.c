/* SPDX-License-Identifier: BSD-3-Clause */
/* Pollers, event queues, the port, options, and an adapter that hangs. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"

/* WRITE on `end`, and sleep until its CQ fires. */
static void
write_and_sleep(struct rig *rig, struct plv_poller *poller, struct end *end)
{
	const struct plv_sge sge = rig_sge(rig, 0, 8);
	const struct plv_send_wr wr = rig_write(rig, &sge, 8);
	struct plv_cq *fired;
	struct plv_wc wc;

	OK(plv_cq_arm(end->cq, 0));
	assert_int_equal(plv_post_send(end->qp, &wr, 1), 1);
	OK(plv_poller_wait(poller, &fired, RIG_TIMEOUT_MS));
	assert_ptr_equal(fired, end->cq);
	assert_int_equal(plv_cq_poll(end->cq, &wc, 1), 1);
	assert_int_equal(wc.status, PLV_WC_SUCCESS);
}

static void
test_sleepers_wake_beyond_a_lap_of_the_event_queue(void **state)
{
	const unsigned int events = ERDMA_EQ_DEPTH + 100;
	struct rig *rig = *state;

	rig_pair(rig, 4);
	for (unsigned int i = 0; i < events; i++)
		write_and_sleep(rig, rig->poller, &rig->a);
	assert_int_equal(rig_counter(rig, "cq_events"), events);
}

static void
test_no_more_cqs_are_armed_than_the_event_queue_holds(void **state)
{
	static struct plv_cq *cqs[ERDMA_EQ_DEPTH];
	const struct plv_cq_attr attr = { .size = sizeof(attr), .depth = 1 };
	struct rig *rig = *state;

	for (size_t i = 0; i < RTE_DIM(cqs); i++) {
		OK(plv_cq_create(rig->poller, &attr, &cqs[i]));
		assert_int_equal(plv_cq_arm(cqs[i], 0), i + 1 < RTE_DIM(cqs) ? 0 : -ENOSPC);
	}
	OK(plv_cq_destroy(cqs[0]));
	OK(plv_cq_arm(cqs[RTE_DIM(cqs) - 1], 0));
	for (size_t i = 1; i < RTE_DIM(cqs); i++)
		OK(plv_cq_destroy(cqs[i]));
}

struct station {
	struct plv_poller *poller;
	struct end a, b;
};

/* Move data on a new poller. Returns the page of BAR0 where its SQ rings. */
static size_t
station_start(struct rig *rig, struct station *station)
{
	OK(plv_poller_create(rig->dev, NULL, &station->poller));
	station->a = end_create(rig, station->poller, PLV_QPT_RC, 4);
	station->b = end_create(rig, station->poller, PLV_QPT_RC, 4);
	ends_connect(station->a.qp, station->b.qp);
	assert_int_equal(plv_post_recv(station->a.qp, &(struct plv_recv_wr){ 0 }, 1), 1);
	write_and_sleep(rig, station->poller, &station->a);
	return RTE_PTR_DIFF(erdma_qp_of(station->a.qp)->sq.doorbell.reg,
			    erdma_pci(rig->dev)->bars[ERDMA_BAR].addr) /
	       ERDMA_PAGE_SIZE;
}

static void
station_stop(struct station *station)
{
	end_destroy(&station->a);
	end_destroy(&station->b);
	OK(plv_poller_destroy(station->poller));
}

static void
test_each_poller_has_its_own_doorbell_pages_until_they_run_out(void **state)
{
	static struct station stations[512];
	const size_t shared = ERDMA_KERNEL_SQ_PAGE / ERDMA_PAGE_SIZE;
	size_t pages[RTE_DIM(stations)], count = 0;

	do {
		assert_true(count < RTE_DIM(stations));
		pages[count] = station_start(*state, &stations[count]);
		for (size_t i = 0; i < count; i++)
			assert_int_not_equal(pages[i], pages[count]);
	} while (pages[count++] != shared);
	assert_true(count > 2);
	station_stop(&stations[0]);
	assert_int_equal(station_start(*state, &stations[0]), pages[0]);
	while (count)
		station_stop(&stations[--count]);
}

static void
test_pollers_share_the_fixed_pages_and_one_vector_on_old_firmware(void **state)
{
	struct station stations[3];

	for (size_t i = 0; i < RTE_DIM(stations); i++)
		assert_int_equal(station_start(*state, &stations[i]),
				 ERDMA_SQ_SPACE / ERDMA_PAGE_SIZE);
	for (size_t i = 0; i < RTE_DIM(stations); i++) {
		write_and_sleep(*state, stations[i].poller, &stations[i].a);
		station_stop(&stations[i]);
	}
}

static struct erdma_cmd_modify_iwarp
flow_of(const char *local, uint32_t local_qpn, const char *remote, uint32_t remote_qpn)
{
	struct erdma_cmd_modify_iwarp cmd = { 0 };
	struct plv_gid ours, theirs;

	OK(plv_gid_parse(local, &ours));
	OK(plv_gid_parse(remote, &theirs));
	erdma_iwarp_flow(&cmd, &ours, local_qpn, &theirs, remote_qpn, ERDMA_IWARP_PORT_BASE);
	return cmd;
}

static void
test_an_iwarp_flow_has_the_values_of_the_vendors_driver(void **state __rte_unused)
{
	const struct erdma_cmd_modify_iwarp cmd = flow_of("10.0.0.1", 5, "10.0.0.2", 9);

	assert_int_equal(rte_le_to_cpu_32(cmd.peer), 9);
	assert_int_equal(ntohl(cmd.local_ipv4), 0x0a000001);
	assert_int_equal(ntohl(cmd.remote_ipv4), 0x0a000002);
	assert_int_equal(ntohs(cmd.local_port), 0x7790);
	assert_int_equal(ntohs(cmd.remote_port), 9);
	assert_int_equal(rte_le_to_cpu_32(cmd.send_next), 0x241dc);
	assert_int_equal(rte_le_to_cpu_32(cmd.recv_next), 0x2400);
}

static void
test_the_ends_of_an_iwarp_flow_mirror_each_other(void **state __rte_unused)
{
	static const struct {
		const char *owner, *other;
		uint32_t owner_qpn, other_qpn;
		uint16_t owner_port, other_port;
	} cases[] = {
		{ "10.0.0.2", "10.0.0.1", 9, 5, 9, 0x7790 },
		{ "10.0.0.2", "11.9.9.1", 0x30007, 5, 7, 0x7793 }, /* the last octet decides */
		{ "10.0.0.1", "10.0.0.1", 5, 9, 5, 0x7790 },
		{ "10.0.0.1", "10.0.0.1", 5, 5, 5, 5 },
		{ "fd00:1::1", "fd00::1", 8, 3, 8, 0x7790 },
	};

	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		const struct erdma_cmd_modify_iwarp a = flow_of(cases[i].owner, cases[i].owner_qpn,
								cases[i].other, cases[i].other_qpn),
						    b = flow_of(cases[i].other, cases[i].other_qpn,
								cases[i].owner, cases[i].owner_qpn);

		assert_int_equal(ntohs(a.local_port), cases[i].owner_port);
		assert_int_equal(ntohs(a.remote_port), cases[i].other_port);
		assert_true(a.local_port == b.remote_port && a.remote_port == b.local_port);
		assert_true(a.send_next == b.recv_next && a.recv_next == b.send_next);
		assert_int_equal(!!(rte_le_to_cpu_32(a.peer) & ERDMA_PEER_IPV6),
				 strchr(cases[i].owner, ':') != NULL);
	}
}

static void
test_iwarp_keeps_host_sockets_off_its_ports(void **state)
{
	struct rig *rig = *state;
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_port = htons(ERDMA_IWARP_PORT_BASE + 15) };
	const int fd = socket(AF_INET, SOCK_STREAM, 0);

	assert_true(fd >= 0);
	memcpy(&address.sin_addr, rig->dev->port.gids[0].raw + 12, sizeof(address.sin_addr));
	assert_int_equal(bind(fd, &address, sizeof(address)) < 0 ? errno : 0, EADDRINUSE);
	close(fd);
}

static void
test_a_larger_mtu_reaches_the_adapter_and_carries_larger_datagrams(void **state)
{
	struct rig *rig = *state;
	struct plv_port_info port = { .size = sizeof(port) };
	struct plv_endpoint_info self = { .size = sizeof(self) };
	const struct plv_sge out = rig_sge(rig, 0, 4096), in = rig_sge(rig, 4096, 8192);
	struct plv_send_wr wr = { .opcode = PLV_WR_SEND, .sg_list = &out, .num_sge = 1 };
	const uint64_t commands =
		plv_load(&erdma_device_of(rig->dev)->counts[ERDMA_COUNT_COMMANDS]);
	struct plv_endpoint endpoint;
	struct plv_wc wc;

	OK(plv_port_query(rig->dev, &port));
	assert_true(port.link_mtu == 1500 && port.path_mtu == 1024);
	OK(plv_port_set_mtu(rig->dev, 8500));
	assert_int_equal(plv_load(&erdma_device_of(rig->dev)->counts[ERDMA_COUNT_COMMANDS]),
			 commands + 1);
	OK(plv_port_query(rig->dev, &port));
	assert_true(port.link_mtu == 8500 && port.path_mtu == 4096);

	rig->a = end_create(rig, rig->poller, PLV_QPT_UD, 4);
	OK(plv_qp_export(rig->a.qp, &endpoint));
	OK(plv_qp_connect(rig->a.qp, NULL));
	OK(plv_endpoint_parse(&endpoint, &self));
	OK(plv_ah_create(rig->pd, &self.av, &wr.ah));
	wr.remote_qpn = self.qp_num;
	wr.remote_qkey = self.qkey;
	assert_int_equal(
		plv_post_recv(rig->a.qp, &(struct plv_recv_wr){ .sg_list = &in, .num_sge = 1 }, 1),
		1);
	wc = rig_run(&rig->a, &wr);
	assert_true(wc.status == PLV_WC_SUCCESS && wc.flags == PLV_WC_GRH);
	assert_int_equal(wc.byte_len, PLV_GRH_SIZE + 4096);
	assert_int_equal(wc.src_qp, self.qp_num);
	end_destroy(&rig->a);
	OK(plv_ah_destroy(wr.ah));
}

static void
test_statistics_follow_the_traffic(void **state)
{
	struct rig *rig = *state;
	const struct plv_sge sge = rig_sge(rig, 0, 1000);
	const struct plv_send_wr wr = rig_write(rig, &sge, RIG_PAGE);

	rig_pair(rig, 4);
	assert_int_equal(rig_counter(rig, "tx_bytes"), 0);
	for (int i = 0; i < 3; i++)
		assert_int_equal(rig_run(&rig->a, &wr).status, PLV_WC_SUCCESS);
	assert_int_equal(rig_counter(rig, "tx_requests"), 3);
	assert_true(rig_counter(rig, "tx_bytes") >= 3000);
}

static void
test_atomics_are_refused_unless_reported(void **state)
{
	struct rig *rig = *state;
	const struct plv_sge sge = rig_sge(rig, 0, 8);
	struct plv_send_wr wr = rig_write(rig, &sge, 8);

	rig_pair(rig, 4);
	wr.opcode = PLV_WR_FETCH_ADD;
	assert_false(rig->dev->info.capabilities & PLV_CAP_ATOMIC);
	assert_int_equal(plv_post_send(rig->a.qp, &wr, 1), -ENOTSUP);
}

static void
test_laps_of_the_command_queue_leave_the_event_descriptor_quiet(void **state)
{
	struct rig *rig = *state;
	struct pollfd events = { .fd = plv_device_event_fd(rig->dev), .events = POLLIN };

	for (int i = 0; i < 2 * ERDMA_CMD_DEPTH; i++) {
		OK(plv_port_set_mtu(rig->dev, 1500 + i));
		assert_int_equal(poll(&events, 1, 0), 0);
	}
	assert_true(erdma_device_of(rig->dev)->cmdq.events > ERDMA_CMD_EQ_DEPTH);
}

static void
test_only_version_2_is_expected_to_confirm_a_reset(void **state __rte_unused)
{
	struct plv_device *dev;

	assert_int_equal(plv_device_open("emu,version=2,stall_after=0,cmd_timeout_ms=30", &dev),
			 -ETIMEDOUT);
	assert_non_null(strstr(plv_last_error(), "did not reset"));
	assert_int_equal(plv_device_open("emu,version=3,stall_after=0,cmd_timeout_ms=30", &dev),
			 -ETIMEDOUT);
	assert_non_null(strstr(plv_last_error(), "did not start"));
}

static void
test_a_hung_adapter_times_out_and_can_be_closed(void **state)
{
	struct rig *rig = *state;
	struct plv_event event;
	struct plv_mr *mr;
	struct plv_wc wc;

	rig_pair(rig, 4);
	erdma_device_of(rig->dev)->options.timeout_ms = 50;
	emu_embedded_stall(erdma_pci(rig->dev), true);
	assert_int_equal(plv_mr_reg(rig->pd, rig->buffer, 1, 0, &mr), -ETIMEDOUT);
	assert_non_null(strstr(plv_last_error(), "cmd_timeout_ms"));
	assert_int_equal(plv_port_set_mtu(rig->dev, 2000), -ETIMEDOUT);
	assert_int_equal(plv_cq_poll(rig->a.cq, &wc, 1), -ETIMEDOUT);
	assert_int_equal(plv_device_next_event(rig->dev, &event), 1);
	assert_int_equal(event.type, PLV_EVENT_DEVICE_FATAL);
}

static void
test_an_adapter_that_hangs_at_any_step_of_opening_times_out(void **state __rte_unused)
{
	struct plv_device *dev;
	char name[64];

	for (int commands = 0; commands < 7; commands++) {
		snprintf(name, sizeof(name), "emu,cmd_timeout_ms=30,stall_after=%d", commands);
		assert_int_equal(plv_device_open(name, &dev), -ETIMEDOUT);
	}
}

static void
test_a_bad_option_is_named(void **state __rte_unused)
{
	static const char *const cases[][2] = {
		{ "emu,max_page_shift=11", "max_page_shift" },
		{ "emu,cmd_timeout_ms=0", "cmd_timeout_ms" },
		{ "emu,mtu=100", "mtu" },
		{ "emu,port_base=65530", "port_base" },
		{ "emu,read_sink=yes", "writable" },
		{ "emu,next_hop=1:2:3", "MAC address" },
		{ "emu,next_hop=0:0:0:0:0:0", "MAC address" },
		{ "emu,recv_doorbell=1", "burst" },
		{ "emu,ip=::1,ipv6=off", "IPv6" },
	};
	struct plv_device *dev;

	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		assert_true(plv_device_open(cases[i][0], &dev) < 0);
		assert_non_null(strstr(plv_last_error(), cases[i][1]));
	}
}

static void
test_a_child_of_fork_cannot_harm_its_parents_queues(void **state)
{
	struct rig *rig = *state;
	struct plv_mr *mr;
	int status;

	rig_pair(rig, 4);

	const pid_t child = fork();

	if (child == 0)
		_exit(plv_qp_destroy(rig->a.qp) != -EPERM || plv_mr_dereg(rig->mr) != -EPERM ||
		      plv_mr_reg(rig->pd, rig->buffer, 1, 0, &mr) != -EPERM);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	write_and_sleep(rig, rig->poller, &rig->a);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		ON("personality=iwarp", test_sleepers_wake_beyond_a_lap_of_the_event_queue),
		ON("personality=iwarp", test_no_more_cqs_are_armed_than_the_event_queue_holds),
		ON("extend_db=on", test_each_poller_has_its_own_doorbell_pages_until_they_run_out),
		ON("extend_db=off,vectors=2",
		   test_pollers_share_the_fixed_pages_and_one_vector_on_old_firmware),
		cmocka_unit_test(test_an_iwarp_flow_has_the_values_of_the_vendors_driver),
		cmocka_unit_test(test_the_ends_of_an_iwarp_flow_mirror_each_other),
		ON("personality=iwarp", test_iwarp_keeps_host_sockets_off_its_ports),
		ON("personality=roce",
		   test_a_larger_mtu_reaches_the_adapter_and_carries_larger_datagrams),
		ON_BOTH(test_statistics_follow_the_traffic),
		ON("atomics=off", test_atomics_are_refused_unless_reported),
		ON("version=2", test_laps_of_the_command_queue_leave_the_event_descriptor_quiet),
		cmocka_unit_test(test_only_version_2_is_expected_to_confirm_a_reset),
		ON_BOTH(test_a_hung_adapter_times_out_and_can_be_closed),
		cmocka_unit_test(test_an_adapter_that_hangs_at_any_step_of_opening_times_out),
		cmocka_unit_test(test_a_bad_option_is_named),
		ON("personality=iwarp", test_a_child_of_fork_cannot_harm_its_parents_queues),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
