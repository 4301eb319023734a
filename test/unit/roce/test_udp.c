/* SPDX-License-Identifier: BSD-3-Clause */
/* The udp link on loopback: addresses, options, pollers, and a peer that is killed. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "soft/core/core.h"
#include "support/poller.h"
#include "support/test.h"
#include "verbs/driver.h"
#include "verbs/gid.h"

#define TEST(name) static void name(void **state __rte_unused)
#define ok(call) assert_int_equal(call, 0)

struct end {
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_qp *qp;
	struct plv_endpoint record;
};

static struct plv_device *
open_udp(void)
{
	struct plv_device *dev;

	ok(plv_device_open("udp", &dev));
	return dev;
}

static struct end
end_new_with(struct plv_device *dev, enum plv_qp_type type, const struct plv_poller_attr *attr)
{
	struct plv_qp_init init = { .size = sizeof(init), .type = type };
	struct end end;

	ok(plv_poller_create(dev, attr, &end.poller) ?: plv_pd_create(dev, &end.pd));
	ok(plv_cq_create(end.poller, NULL, &end.cq));
	init.send_cq = end.cq;
	ok(plv_qp_create(end.pd, &init, &end.qp));
	ok(plv_qp_export(end.qp, &end.record));
	return end;
}

static struct end
end_new(struct plv_device *dev, enum plv_qp_type type)
{
	return end_new_with(dev, type, NULL);
}

static void
end_free(const struct end *end)
{
	ok(plv_qp_destroy(end->qp) ?: plv_cq_destroy(end->cq));
	ok(plv_pd_destroy(end->pd) ?: plv_poller_destroy(end->poller));
}

/* Polls only `end` and, if there is one, `other`. */
static struct plv_wc
await(const struct end *end, const struct end *other)
{
	uint64_t deadline = plv_now_ns() + 20 * PLV_SECOND;
	struct plv_wc wc;

	while (plv_cq_poll(end->cq, &wc, 1) != 1) {
		assert_true(plv_now_ns() < deadline);
		if (other)
			plv_poller_progress(other->poller);
		else
			ok(plv_cq_arm(end->cq, 0) ?: plv_poller_wait(end->poller, NULL, 20000));
	}
	return wc;
}

static void
write_nothing(const struct end *end)
{
	struct plv_send_wr wr = { .opcode = PLV_WR_WRITE, .flags = PLV_SEND_SIGNALED };

	assert_int_equal(plv_post_send(end->qp, &wr, 1), 1);
}

TEST(each_opening_without_an_address_claims_another)
{
	struct plv_device *first = open_udp(), *second = open_udp(), *again;

	assert_false(plv_gid_equal(first->port.gids, second->port.gids));
	ok(plv_device_open(first->info.name, &again));
	assert_ptr_equal(again, first);
	ok(plv_device_close(first) ?: plv_device_close(second) ?: plv_device_close(again));
}

TEST(address_with_several_pollers_is_still_refused_to_another_process)
{
	struct plv_device *dev = open_udp(), *other;
	struct end ends[] = { end_new(dev, PLV_QPT_RC), end_new(dev, PLV_QPT_RC) };
	pid_t child = fork();
	int status;

	if (!child)
		_exit(plv_device_open(dev->info.name, &other) != -EADDRINUSE ||
		      !strstr(plv_last_error(), "another process"));
	assert_int_equal(waitpid(child, &status, 0), child);
	ok(status);
	end_free(&ends[0]);
	end_free(&ends[1]);
	ok(plv_device_close(dev));
}

/* Children of fork() take all the pollers that an address can have. */
TEST(shared_address_refuses_a_poller_beyond_its_limit)
{
	const char *const name = "udp,ip=127.0.79.2";
	struct plv_device *dev;
	struct plv_poller *first, *second;
	pid_t children[5];
	int ready[2];

	ok(plv_device_open(name, &dev) ?: plv_poller_create(dev, NULL, &first) ?: pipe(ready));
	for (size_t i = 0; i < RTE_DIM(children); i++) {
		children[i] = fork();
		if (children[i])
			continue;

		const struct plv_poller_attr attr = { .size = sizeof(attr),
						      .flags = PLV_POLLER_F_NO_THREAD };
		int err = plv_device_open(name, &dev);

		for (int n = i ? 0 : 1; n < 50 && !err; n++)
			err = plv_poller_create(dev, &attr, &second);
		if (err)
			fprintf(stderr, "%s\n", plv_last_error());
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (write(ready[1], &err, sizeof(err)) > 0)
			sleep(60);
		_exit(1);
	}
	for (int i = 0, err = -1; i < (int)RTE_DIM(children); i++)
		assert_true(read(ready[0], &err, sizeof(err)) > 0 && !err);
	assert_int_equal(plv_poller_create(dev, NULL, &second), -ENOSPC);
	assert_non_null(strstr(plv_last_error(), "250 pollers"));
	for (size_t i = 0; i < RTE_DIM(children); i++)
		ok(kill(children[i], SIGKILL) ?: waitpid(children[i], NULL, 0) < 0);
	ok(plv_poller_create(dev, NULL, &second));
	ok(plv_poller_destroy(second) ?: plv_poller_destroy(first) ?: plv_device_close(dev));
}

TEST(bad_options_are_refused_with_their_cause)
{
	static const char *const cases[][2] = {
		{ "udp,ip=203.0.113.77", "no network interface" },
		{ "udp,ip=127.0.0.256", "not an IPv4 or IPv6 address" },
		{ "udp,ip=127.0.0.1:7471", "not an IPv4 or IPv6 address" },
		{ "udp,ip=127.0.0.1/", "not an IPv4 or IPv6 address" },
		{ "udp,ip=[::1", "not an IPv4 or IPv6 address" },
		{ "udp,ip=lo", "write iface=lo" },
		{ "udp,iface=nosuch0", "no interface \"nosuch0\"" },
		{ "udp,iface=a-name-that-is-too-long", "no interface" },
		{ "udp,iface=lo,ip=203.0.113.77", "lo has no address 203.0.113.77" },
		{ "udp,iface=lo,ip=any", "every interface" },
		{ "udp,iface=lo,ip=fe80::1%other", "two interfaces" },
		{ "udp,share=on", "needs the address" },
		{ "udp,ip=127.0.0.1,share=maybe", "share" },
		{ "udp,pkeys=8000", "not valid" },
		{ "udp,pkeys=1ffff", "hexadecimal" },
		{ "udp,pkeys=ffff:blue", "hexadecimal" },
		{ "udp,pkeys=1:2:3:4:5:6:7:8:9:a:b:c:d:e:f:10:11", "room for 16" },
	};
	struct plv_device *dev;

	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		assert_true(plv_device_open(cases[i][0], &dev) < 0);
		assert_non_null(strstr(plv_last_error(), cases[i][1]));
	}
}

TEST(peer_of_the_other_ip_version_is_refused)
{
	struct plv_device *dev = open_udp();
	struct end end = end_new(dev, PLV_QPT_UC);
	struct plv_qp_attr attr = {
		.size = sizeof(attr), .state = PLV_QPS_RTR, .path_mtu = 1024, .dest_qpn = 2
	};

	ok(plv_gid_parse("::1", &attr.av.dgid));
	assert_int_equal(plv_qp_modify(end.qp, &attr,
				       PLV_QP_STATE | PLV_QP_AV | PLV_QP_PATH_MTU |
					       PLV_QP_DEST_QPN | PLV_QP_RQ_PSN),
			 -EINVAL);
	assert_non_null(strstr(plv_last_error(), "IPv6"));
	end_free(&end);
	ok(plv_device_close(dev));
}

TEST(each_poller_gets_its_packets_while_the_others_are_idle)
{
	struct plv_device *near = open_udp(), *far = open_udp();
	struct end clients[4], servers[4];

	for (size_t i = 0; i < RTE_DIM(clients); i++) {
		clients[i] = end_new(near, PLV_QPT_RC);
		servers[i] = end_new(far, PLV_QPT_RC);
	}
	for (size_t i = 0; i < RTE_DIM(clients); i++) {
		struct end *server = &servers[RTE_DIM(servers) - 1 - i];

		ok(plv_qp_connect(clients[i].qp, &server->record));
		ok(plv_qp_connect(server->qp, &clients[i].record));
		write_nothing(&clients[i]);
		assert_int_equal(await(&clients[i], server).status, PLV_WC_SUCCESS);
	}
	for (size_t i = 0; i < RTE_DIM(clients); i++) {
		end_free(&clients[i]);
		end_free(&servers[i]);
	}
	ok(plv_device_close(near) ?: plv_device_close(far));
}

TEST(qp1_on_a_later_poller_gets_its_packets_while_the_first_is_idle)
{
	struct plv_device *dev = open_udp();
	/* A poller's thread could take the packet before poll() sees it, or pass it on. */
	struct end idle = end_new_with(dev, PLV_QPT_RC, STEPPED_POLLER);
	struct end gsi = end_new_with(dev, PLV_QPT_GSI, STEPPED_POLLER);
	uint8_t buffer[PLV_GRH_SIZE];
	struct plv_sge sge = { .addr = (uintptr_t)buffer, .length = sizeof(buffer) };
	struct plv_send_wr wr = { .opcode = PLV_WR_SEND,
				  .remote_qpn = PLV_GSI_QPN,
				  .remote_qkey = PLV_GSI_QKEY };
	struct plv_av av = { .dgid = dev->port.gids[0], .traffic_class = 0x60, .hop_limit = 9 };
	struct plv_mr *mr;

	ok(plv_qp_connect(gsi.qp, NULL) ?: plv_ah_create(gsi.pd, &av, &wr.ah));
	ok(plv_mr_reg(gsi.pd, buffer, sizeof(buffer), PLV_ACCESS_LOCAL_WRITE, &mr));
	sge.lkey = plv_mr_lkey(mr);
	assert_int_equal(
		plv_post_recv(gsi.qp, &(struct plv_recv_wr){ .sg_list = &sge, .num_sge = 1 }, 1),
		1);
	/* It can sleep again after a long time of polling. */
	ok(plv_poller_arm(gsi.poller));
	for (int i = 0; i < 2000; i++)
		plv_poller_progress(gsi.poller);
	ok(plv_poller_arm(gsi.poller));
	assert_int_equal(plv_post_send(gsi.qp, &wr, 1), 1);
	assert_int_equal(poll(&(struct pollfd){ .fd = plv_poller_fd(gsi.poller), .events = POLLIN },
			      1, 20000),
			 1);
	assert_int_equal(await(&gsi, NULL).opcode, PLV_WC_RECV);
	assert_int_equal(buffer[20 + 1], av.traffic_class);
	assert_int_equal(buffer[20 + 8], av.hop_limit);
	ok(plv_ah_destroy(wr.ah) ?: plv_mr_dereg(mr));
	end_free(&gsi);
	end_free(&idle);
	ok(plv_device_close(dev));
}

static struct end
connect_through(int channel)
{
	struct end end = end_new(open_udp(), PLV_QPT_RC);
	struct plv_endpoint peer;

	assert_int_equal(write(channel, &end.record, sizeof(peer)), sizeof(peer));
	assert_int_equal(read(channel, &peer, sizeof(peer)), sizeof(peer));
	ok(plv_qp_connect(end.qp, &peer));
	return end;
}

/* Returns how long the sender took to notice. */
static uint64_t
kill_a_peer(void)
{
	int channels[2];

	ok(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channels));

	pid_t child = fork();
	struct end end = connect_through(channels[!child]);
	struct plv_device *dev = end.pd->dev;

	if (!child)
		_exit(plv_poller_wait(end.poller, NULL, 20000));
	write_nothing(&end);
	assert_int_equal(await(&end, NULL).status, PLV_WC_SUCCESS);
	ok(kill(child, SIGKILL));
	assert_int_equal(waitpid(child, NULL, 0), child);

	uint64_t start = plv_now_ns();

	write_nothing(&end);
	assert_int_equal(await(&end, NULL).status, PLV_WC_RETRY_EXC_ERR);

	uint64_t elapsed = plv_now_ns() - start;

	end_free(&end);
	ok(plv_device_close(dev) ?: close(channels[0]) ?: close(channels[1]));
	return elapsed;
}

/* A busy machine can only add to the time, so one trial within the bound shows it. */
TEST(sleeping_sender_notices_a_killed_peer_within_a_second)
{
	for (int trial = 1; kill_a_peer() > PLV_SECOND; trial++)
		assert_true(trial < 10);
}

/* On this clock all posts are back to back, however busy the machine, and no timer runs out. */
static uint64_t
stopped_clock(struct soft_device *dev __rte_unused)
{
	return INT64_MAX / 2;
}

static void
post_a_stream_and_leave(enum plv_poller_mode mode, uint32_t flags)
{
	enum {
		POSTS = 60
	}; /* enough to be held, and within the first window */
	struct plv_device *dev = open_udp(), *peer_dev = open_udp();

	((struct soft_device *)dev)->clock = stopped_clock;

	const struct end end = end_new_with(
		dev, PLV_QPT_RC, PLV_SIZED(plv_poller_attr, .mode = mode, .flags = flags));
	const struct end peer = end_new(peer_dev, PLV_QPT_RC);

	ok(plv_qp_connect(end.qp, &peer.record) ?: plv_qp_connect(peer.qp, &end.record));
	for (int i = 0; i < POSTS; i++)
		assert_int_equal(plv_post_recv(peer.qp, &(struct plv_recv_wr){ 0 }, 1), 1);
	plv_poller_progress(end.poller);
	for (int i = 0; i < POSTS; i++)
		assert_int_equal(
			plv_post_send(end.qp, &(struct plv_send_wr){ .opcode = PLV_WR_SEND }, 1),
			1);
	/* This call stands for the thread that such a program promises. */
	if (mode == PLV_POLLER_EXTERNAL)
		plv_poller_progress(end.poller);
	for (int i = 0; i < POSTS; i++)
		assert_int_equal(await(&peer, NULL).status, PLV_WC_SUCCESS);
	end_free(&end);
	end_free(&peer);
	ok(plv_device_close(dev) ?: plv_device_close(peer_dev));
}

TEST(stream_arrives_although_its_program_makes_no_further_call)
{
	for (int mode = PLV_POLLER_CALLER; mode <= PLV_POLLER_ASSISTED; mode++)
		post_a_stream_and_leave(mode, 0);
	post_a_stream_and_leave(PLV_POLLER_CALLER, PLV_POLLER_F_NO_THREAD);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_opening_without_an_address_claims_another),
		cmocka_unit_test(address_with_several_pollers_is_still_refused_to_another_process),
		cmocka_unit_test(shared_address_refuses_a_poller_beyond_its_limit),
		cmocka_unit_test(bad_options_are_refused_with_their_cause),
		cmocka_unit_test(peer_of_the_other_ip_version_is_refused),
		cmocka_unit_test(each_poller_gets_its_packets_while_the_others_are_idle),
		cmocka_unit_test(qp1_on_a_later_poller_gets_its_packets_while_the_first_is_idle),
		cmocka_unit_test(sleeping_sender_notices_a_killed_peer_within_a_second),
		cmocka_unit_test(stream_arrives_although_its_program_makes_no_further_call),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
