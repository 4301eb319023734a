/* SPDX-License-Identifier: BSD-3-Clause */
/* Whatever a child of fork() does, or fails to do, its parent's connections stay whole. */
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

#include "host.h"

#define SCANNED_DESCRIPTORS 1024
#define REOPENINGS 5

static struct end end;
static struct peer peer;
static struct plv_cm *cm;
static struct plv_cm_id *listener;
static struct call_home call;
static bool is_child;

/* The parent's threads, and what only they pointed to, are gone in a child. */
int
__lsan_is_turned_off(void) /* NOLINT(bugprone-reserved-identifier) */
{
	return is_child;
}

static void
connect_in_mode(uint32_t mode)
{
	snprintf(situation, sizeof(situation), "in poller mode %u", mode);
	require_ok(end_open(&end, our_device, mode));
	peer_join(&peer, &end);
	check_round_trip(&peer, &end, end.buffer, end.mr);
	require_ok(plv_cm_create(end.dev, end.poller, &cm));
	require_ok(plv_cm_bind(cm, PLV_CM_TCP, NULL, &listener) ?: plv_cm_listen(listener, 0));
	require_ok(call_home(&end, cm, listener, &call));
}

static void
check_whole_and_close(void)
{
	struct plv_cm_event event;

	check_round_trip(&peer, &end, end.buffer, end.mr);
	require(plv_cm_next_event(cm, &event) == 0);
	check_own_write(&end, call.qps[0]);
	hang_up(&call);
	peer_join(&peer, &end);
	check_round_trip(&peer, &end, end.buffer, end.mr);
	require_ok(plv_cm_close(listener) ?: plv_cm_destroy(cm));
	end_close(&end);
}

static void
check_exit(pid_t child)
{
	int status;

	require(child > 0 && waitpid(child, &status, 0) == child);
	require_that(!status, "the child ended with status %#x", status);
}

static pid_t
start_child(void)
{
	const pid_t child = fork();

	is_child = !child;
	if (is_child)
		alarm(DEADLINE_MS / 1000);
	return child;
}

#define require_refused(call)                                                                      \
	require_that((call) == -EPERM && strstr(plv_last_error(), "fork"), "%s was not refused",   \
		     #call)

/* As the destructors of a program would, which does not know that it has forked. */
static void
tear_down(void)
{
	struct plv_cm_event cm_event;
	struct plv_event event;
	struct plv_wc wc;

	require_refused(plv_post_send(end.qp, &(struct plv_send_wr){ 0 }, 1));
	require_refused(plv_post_send_bulk(end.qp, &(struct plv_send_wr){ 0 }, 1));
	require_refused(plv_post_recv(end.qp, &(struct plv_recv_wr){ 0 }, 1));
	require_refused(plv_cm_disconnect(call.ids[0]));
	require_refused(plv_cm_next_event(cm, &cm_event));
	require_refused(plv_cm_close(call.ids[1]));
	require_refused(plv_cm_close(listener));
	require_refused(plv_cm_destroy(cm));
	require_refused(
		plv_qp_modify(end.qp, PLV_SIZED(plv_qp_attr, .state = PLV_QPS_ERR), PLV_QP_STATE));
	require_refused(plv_cq_poll(end.cq, &wc, 1));
	require_refused(plv_cq_wait(end.cq, &wc, 1, 0));
	require_refused(plv_cq_arm(end.cq, 0));
	require_refused(plv_poller_arm(end.poller));
	require_refused(plv_poller_wait(end.poller, NULL, 0));
	require(plv_poller_progress(end.poller) == 0);
	require_refused(plv_device_next_event(end.dev, &event));
	require_refused(plv_qp_destroy(end.qp));
	require_refused(plv_mr_dereg(end.mr));
	require_refused(plv_mem_free(end.dev, end.buffer));
	require_refused(plv_cq_destroy(end.cq));
	require_refused(plv_pd_destroy(end.pd));
	require_refused(plv_poller_destroy(end.poller));
	require_refused(plv_device_close(end.dev));
}

static void
test_child_that_tears_all_down_at_exit_leaves_connections_whole(void)
{
	peer_start(&peer, their_device);
	for (uint32_t mode = 0; mode <= PLV_POLLER_ASSISTED; mode++) {
		connect_in_mode(mode);

		const pid_t child = start_child();

		if (!child)
			exit(atexit(tear_down));
		check_exit(child);
		check_whole_and_close();
	}
	peer_stop(&peer);
}

static void
test_child_cannot_post_to_an_srq_that_has_no_qp(void)
{
	struct plv_srq *srq;

	require_ok(end_open(&end, our_device, PLV_POLLER_CALLER));
	require_ok(plv_srq_create(end.pd, end.poller, NULL, &srq));

	const pid_t child = start_child();

	if (!child) {
		require_refused(plv_post_srq_recv(srq, &(struct plv_recv_wr){ 0 }, 1));
		_exit(0);
	}
	check_exit(child);
	require(plv_post_srq_recv(srq, &(struct plv_recv_wr){ 0 }, 1) == 1);
	require_ok(plv_srq_destroy(srq));
	end_close(&end);
}

static void
use_own_device(void)
{
	struct end own;

	name_devices();

	const int err = end_open(&own, our_device, PLV_POLLER_CORE);

	if (is_eth()) {
		require(err == -ENOTSUP && strstr(plv_last_error(), "fork"));
		return;
	}
	if (strstr(our_device, "iface=")) {
		require(err == -EADDRINUSE);
		return;
	}
	require_ok(err ?: check_loopback(&own));
	end_close(&own);
}

static void
test_child_uses_a_device_of_its_own_unless_that_needs_eal(void)
{
	peer_start(&peer, their_device);
	connect_in_mode(PLV_POLLER_CALLER);

	const pid_t child = start_child();

	if (!child)
		exit(atexit(use_own_device));
	check_exit(child);
	check_whole_and_close();
	peer_stop(&peer);
}

/* The program that a child becomes. EAL's thread makes its epoll set anew whenever it likes. */
static int
list_strays(bool has_eal)
{
	int strays = 0;

	for (int fd = STDERR_FILENO + 1; fd < SCANNED_DESCRIPTORS; fd++) {
		char path[32], target[128] = "";

		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		if (readlink(path, target, sizeof(target) - 1) < 0)
			continue;
		if (has_eal && strcmp(target, "anon_inode:[eventpoll]") == 0)
			has_eal = false;
		else
			strays += fprintf(stderr, "descriptor %d survived exec: %s\n", fd, target) >
				  0;
	}
	return strays;
}

/* posix_spawn(), unlike fork(), runs no handlers. */
static void
check_exec(void)
{
	char *argv[] = { "strays", is_eth() ? "eal" : NULL, NULL };
	pid_t child = start_child();

	if (!child)
		_exit(execv("/proc/self/exe", argv));
	check_exit(child);
	require(!posix_spawn(&child, "/proc/self/exe", NULL, NULL, argv, environ));
	check_exit(child);
}

static void
test_child_that_execs_gets_no_descriptor_and_leaves_connections_whole(void)
{
	require(!close_range(STDERR_FILENO + 1, ~0u, CLOSE_RANGE_CLOEXEC));
	peer_start(&peer, their_device);
	for (uint32_t mode = 0; mode <= PLV_POLLER_ASSISTED; mode++) {
		connect_in_mode(mode);
		check_exec();
		check_whole_and_close();
	}
	peer_stop(&peer);
}

static void
test_memif_server_passes_no_descriptor_on_but_the_hosts(void)
{
	require(!close_range(STDERR_FILENO + 1, ~0u, CLOSE_RANGE_CLOEXEC));

	const int hosts = eventfd(0, 0);

	require_ok(end_open(&end, their_device, PLV_POLLER_CALLER));
	peer_start(&peer, our_device);
	peer_join(&peer, &end);
	check_round_trip(&peer, &end, end.buffer, end.mr);
	require(fcntl(hosts, F_GETFD) == 0 && !close(hosts));
	check_exec();
	peer_stop(&peer);
	end_close(&end);
}

/* The child may not even have run yet when its parent closes the device. */
static void
test_child_that_stays_does_not_keep_the_address_from_its_parent(void)
{
	pid_t children[REOPENINGS];
	int life[2];

	peer_start(&peer, their_device);
	require(!pipe2(life, O_CLOEXEC));
	require_ok(end_open(&end, our_device, PLV_POLLER_CALLER));
	for (int i = 0; i < REOPENINGS; i++) {
		children[i] = start_child();
		if (!children[i])
			_exit(close(life[1]) || read(life[0], &i, 1));
		end_close(&end);
		require_ok(end_open(&end, our_device, PLV_POLLER_CALLER));
	}
	peer_join(&peer, &end);
	check_round_trip(&peer, &end, end.buffer, end.mr);
	close(life[1]);
	for (int i = 0; i < REOPENINGS; i++)
		check_exit(children[i]);
	end_close(&end);
	peer_stop(&peer);
}

static void
test_child_that_outlives_its_parent_hides_neither_its_death_nor_its_address(void)
{
	struct peer dead;

	peer_start(&dead, their_device);
	require_ok(end_open(&end, our_device, PLV_POLLER_CALLER));
	peer_join(&dead, &end);
	check_round_trip(&dead, &end, end.buffer, end.mr);
	peer_fork(&dead);
	require(!kill(dead.pid, SIGKILL) && waitpid(dead.pid, NULL, 0) == dead.pid);
	dead.pid = 0;
	require(end_write(&end, end.qp, end.mr, dead.addr, dead.key) != PLV_WC_SUCCESS);
	await(!is_eth() || !end_port(&end).link_up);

	peer_start(&peer, their_device);
	peer_join(&peer, &end);
	check_round_trip(&peer, &end, end.buffer, end.mr);
	end_close(&end);
	peer_stop(&peer);
	peer_stop(&dead);
}

int
main(int argc, char **argv)
{
	static const struct host_test tests[] = {
		HOST_TEST(test_child_that_tears_all_down_at_exit_leaves_connections_whole, NULL),
		HOST_TEST(test_child_cannot_post_to_an_srq_that_has_no_qp, "shm"),
		HOST_TEST(test_child_uses_a_device_of_its_own_unless_that_needs_eal, NULL),
		HOST_TEST(test_child_that_execs_gets_no_descriptor_and_leaves_connections_whole,
			  NULL),
		HOST_TEST(test_memif_server_passes_no_descriptor_on_but_the_hosts, "eth"),
		HOST_TEST(test_child_that_stays_does_not_keep_the_address_from_its_parent, NULL),
		HOST_TEST(
			test_child_that_outlives_its_parent_hides_neither_its_death_nor_its_address,
			NULL),
	};

	return strcmp(argv[0], "strays") == 0 ? list_strays(argc > 1)
					      : host_main(argc, argv, tests, RTE_DIM(tests));
}
