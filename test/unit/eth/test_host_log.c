/* SPDX-License-Identifier: BSD-3-Clause */
/* The test is a DPDK application with memif ports, and does as it likes with DPDK's log. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <pollverbs/dpdk.h>
#include <rte_dev.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>

#include "dpdk/descriptors.h"
#include "dpdk/eal.h"
#include "node.h"

#define NAME_SIZE 160
#define LONG_BURST_US 100000

struct greeting {
	struct plv_endpoint endpoint;
	uint64_t addr;
	uint32_t key;
};

struct peer {
	pid_t pid;
	int socket;
	bool doomed, kept_rings;
};

static struct rte_mempool *pool;
static int memif_log;
static FILE *own_stream;
static _Atomic unsigned int memif_lines; /* below its usual level */
static unsigned int pair;		 /* each has its own socket and port name */

static ssize_t
count_line(void *cookie __rte_unused, const char *text __rte_unused, size_t size)
{
	memif_lines += rte_log_cur_msg_logtype() == memif_log &&
		       rte_log_cur_msg_loglevel() > (int)RTE_LOG_NOTICE;
	return (ssize_t)size;
}

static const char *
port_of(bool client)
{
	static char port[NAME_SIZE / 2];

	snprintf(port, sizeof(port), "net_memif%u,role=%s,socket=/plv-log-%d-%u", pair,
		 client ? "client" : "server", getpid(), pair);
	return port;
}

static const char *
name_of(bool client)
{
	static char name[NAME_SIZE];

	snprintf(name, sizeof(name), "eth,ip=10.0.%u.%d/24,port=%s", pair, 1 + client,
		 port_of(client));
	return name;
}

static uint16_t
port_id(void)
{
	char name[RTE_ETH_NAME_MAX_LEN];
	uint16_t id;

	snprintf(name, sizeof(name), "net_memif%u", pair);
	assert_int_equal(rte_eth_dev_get_port_by_name(name, &id), 0);
	return id;
}

static bool
is_connected(uint16_t id)
{
	struct rte_eth_link link;

	return rte_eth_link_get_nowait(id, &link) == 0 && link.link_status;
}

static struct greeting
greet(struct node *node, int socket)
{
	struct greeting greeting = { .addr = (uintptr_t)node->buffer,
				     .key = plv_mr_rkey(node->mr) };

	wait_until(device_port(node->dev).link_up);
	assert_ok(plv_qp_export(node->qp, &greeting.endpoint));
	assert_int_equal(write(socket, &greeting, sizeof(greeting)), sizeof(greeting));
	assert_int_equal(poll(&(struct pollfd){ socket, POLLIN, 0 }, 1, 20000), 1);
	assert_int_equal(read(socket, &greeting, sizeof(greeting)), sizeof(greeting));
	assert_ok(plv_qp_connect(node->qp, &greeting.endpoint));
	return greeting;
}

/* A second process, which serves until it is killed. */
static int
be_peer(const char *name)
{
	struct plv_device *dev;
	struct node node;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	assert_ok(plv_device_open(name, &dev));
	assert_int_equal(write(STDIN_FILENO, "", 1), 1);
	node_open(&node, dev, PLV_POLLER_CORE);
	greet(&node, STDIN_FILENO);
	sleep(60);
	return 1;
}

/* Returns once the peer has opened its device. */
static struct peer
start_peer(bool client)
{
	const char *name = name_of(client);
	int sockets[2];
	char ready;

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets), 0);

	const pid_t pid = fork();

	if (pid == 0) {
		dup2(sockets[1], STDIN_FILENO);
		_exit(execl("/proc/self/exe", "peer", name, NULL));
	}
	assert_true(pid > 0);
	close(sockets[1]);
	assert_int_equal(poll(&(struct pollfd){ sockets[0], POLLIN, 0 }, 1, 20000), 1);
	assert_int_equal(read(sockets[0], &ready, 1), 1);
	return (struct peer){ .pid = pid, .socket = sockets[0] };
}

/* This runs inside a burst, and so stretches it over the peer's end. */
static uint16_t
kill_in_burst(uint16_t id, uint16_t queue __rte_unused, struct rte_mbuf **frames __rte_unused,
	      uint16_t count, uint16_t most __rte_unused, void *context)
{
	struct peer *peer = context;

	if (peer->doomed && count) {
		peer->doomed = false;
		kill(peer->pid, SIGKILL);
		waitpid(peer->pid, NULL, 0);
		peer->pid = 0;
		usleep(LONG_BURST_US);
		peer->kept_rings = is_connected(id);
	}
	return count;
}

static void
count_memif_descriptor(int fd, void *count)
{
	char path[48], target[32] = "";
	int type = 0;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) });
	if (readlink(path, target, sizeof(target) - 1) > 0)
		*(int *)count += type == SOCK_SEQPACKET || strstr(target, "memif") ||
				 strstr(target, "eventfd");
}

static int
inheritable_descriptors(void)
{
	int count = 0;

	assert_true(plv_each_inheritable(count_memif_descriptor, &count));
	return count;
}

/* Returns how many descriptors exec would have passed on while the peer was there. */
static int
lose_peer_under_traffic(struct plv_device *dev, struct peer peer)
{
	struct rte_eth_rxtx_callback *callback =
		(void *)rte_eth_add_rx_callback(port_id(), 0, kill_in_burst, &peer);
	struct plv_wc wc;
	struct node node;

	assert_non_null(callback);
	node_open(&node, dev, PLV_POLLER_CALLER);

	const struct greeting target = greet(&node, peer.socket);

	for (int i = 0; i < 8; i++)
		node_post_write(&node, target.addr, target.key);
	wait_until(plv_cq_poll(node.cq, &wc, 1) == 1);
	assert_int_equal(wc.status, PLV_WC_SUCCESS);

	const int inheritable = inheritable_descriptors();

	peer.doomed = true;
	node_post_write(&node, target.addr, target.key);
	wait_until((plv_cq_poll(node.cq, &wc, 1), !device_port(dev).link_up));
	node_close(&node);
	assert_int_equal(rte_eth_remove_rx_callback(port_id(), 0, callback), 0);
	rte_free(callback);
	close(peer.socket);
	assert_true(peer.kept_rings);
	return inheritable;
}

static void
lower_global_level(void)
{
	rte_log_set_global_level(RTE_LOG_CRIT);
}

static void
lower_memif_level(void)
{
	rte_log_set_level(memif_log, RTE_LOG_CRIT);
}

static void
replace_stream(void)
{
	rte_openlog_stream(own_stream);
}

static void
log_as_usual(void)
{
	rte_log_set_global_level(RTE_LOG_DEBUG);
	rte_log_set_level(memif_log, RTE_LOG_NOTICE);
}

static void
check_guard(bool client, void (*before)(void), void (*after)(void))
{
	const int inheritable = inheritable_descriptors();
	struct plv_device *dev;

	pair++;
	before();
	assert_ok(plv_device_open(name_of(client), &dev));
	after();
	assert_int_equal(lose_peer_under_traffic(dev, start_peer(!client)), inheritable);
	assert_ok(plv_device_close(dev));
}

static void
leave_alone(void)
{
}

static void
test_rings_outlast_a_burst_under_eals_log_level_option(void **state __rte_unused)
{
	assert_int_equal(rte_log_get_global_level(), RTE_LOG_ERR);
	check_guard(false, leave_alone, leave_alone);
}

static void
test_rings_outlast_a_burst_when_the_global_level_is_lowered(void **state __rte_unused)
{
	check_guard(true, lower_global_level, leave_alone);
	check_guard(false, log_as_usual, lower_global_level);
}

static void
test_rings_outlast_a_burst_when_memifs_level_is_lowered(void **state __rte_unused)
{
	check_guard(true, log_as_usual, lower_memif_level);
	check_guard(false, lower_memif_level, leave_alone);
}

static void
test_rings_outlast_a_burst_when_the_stream_is_replaced(void **state __rte_unused)
{
	check_guard(true, log_as_usual, replace_stream);
	check_guard(false, replace_stream, leave_alone);
}

static void
test_host_keeps_its_stream_and_hears_what_it_asks_for(void **state __rte_unused)
{
	log_as_usual();
	memif_lines = 0;
	check_guard(false, replace_stream, leave_alone);
	assert_ptr_equal(rte_log_get_stream(), own_stream);
	assert_int_equal(rte_log_get_level(memif_log), RTE_LOG_NOTICE);
	assert_int_equal(memif_lines, 0);
	rte_log_set_level(memif_log, RTE_LOG_DEBUG);
	check_guard(false, leave_alone, leave_alone);
	assert_true(memif_lines > 0);
}

static void
start_own_port(bool client)
{
	assert_int_equal(rte_dev_probe(port_of(client)), 0);
	assert_int_equal(rte_eth_dev_configure(port_id(), 1, 1, &(struct rte_eth_conf){ 0 }), 0);
	assert_int_equal(rte_eth_rx_queue_setup(port_id(), 0, 0, 0, NULL, pool), 0);
	assert_int_equal(rte_eth_tx_queue_setup(port_id(), 0, 0, 0, NULL), 0);
	assert_int_equal(rte_eth_dev_start(port_id()), 0);
}

static struct plv_device *
attach(bool client)
{
	char name[NAME_SIZE];
	struct plv_dpdk_port port = { .size = sizeof(port), .port_id = port_id(), .pool = pool };
	struct plv_device *dev;

	snprintf(name, sizeof(name), "eth,ip=10.0.%u.%d/24", pair, 1 + client);
	assert_ok(plv_dpdk_attach(name, &port, &dev));
	return dev;
}

static void
test_hosts_server_is_guarded_and_serves_on_after_the_device(void **state __rte_unused)
{
	lower_global_level();
	pair++;
	start_own_port(false);

	struct peer peer = start_peer(true);

	wait_until(is_connected(port_id()));

	struct plv_device *dev = attach(false);

	lose_peer_under_traffic(dev, peer);
	lose_peer_under_traffic(dev, start_peer(true));
	assert_ok(plv_device_close(dev));

	peer = start_peer(true);
	wait_until(is_connected(port_id()));
	kill(peer.pid, SIGKILL);
	waitpid(peer.pid, NULL, 0);
	close(peer.socket);
	wait_until(!is_connected(port_id()));
}

static void
test_hosts_client_is_guarded_each_time_that_the_host_starts_it(void **state __rte_unused)
{
	lower_global_level();
	pair++;

	struct peer peer = start_peer(false);

	start_own_port(true);

	struct plv_device *dev = attach(true);

	lose_peer_under_traffic(dev, peer);
	peer = start_peer(false);
	assert_int_equal(rte_eth_dev_stop(port_id()) ?: rte_eth_dev_start(port_id()), 0);
	lose_peer_under_traffic(dev, peer);
	assert_ok(plv_device_close(dev));
}

/* On the interrupt thread, so that the server gets to each call only after its end. */
static void
call_and_hang_up(void *connected)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
				    "/plv-log-%d-%u", getpid(), pair);
	const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	*(int *)connected +=
		connect(fd, &address, offsetof(struct sockaddr_un, sun_path) + 1 + length) == 0;
	close(fd);
}

static void
test_server_survives_clients_that_hang_up_before_its_greeting(void **state __rte_unused)
{
	struct plv_device *dev;
	int connected = 0;

	lower_global_level();
	pair++;
	assert_ok(plv_device_open(name_of(false), &dev));
	wait_until((plv_eal_call(call_and_hang_up, &connected), connected == 20));
	lose_peer_under_traffic(dev, start_peer(true));
	assert_ok(plv_device_close(dev));
}

static void
copy_if_drivers(int fd, void *copy)
{
	int type = 0, listens = 1;

	getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) });
	getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){ sizeof(listens) });
	if (type == SOCK_SEQPACKET && !listens && *(int *)copy < 0 && plv_eal_may_watch(fd))
		*(int *)copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static void
copy_drivers_socket(void *copy)
{
	plv_each_descriptor(copy_if_drivers, copy);
}

/* As a child would have, which was forked just as the driver accepted. */
static void
test_server_serves_on_while_a_copy_of_the_drivers_socket_stays(void **state __rte_unused)
{
	struct plv_device *dev;
	int copy = -1;

	pair++;
	assert_ok(plv_device_open(name_of(false), &dev));

	const struct peer peer = start_peer(true);

	wait_until(device_port(dev).link_up);
	assert_ok(plv_eal_call(copy_drivers_socket, &copy));
	assert_true(copy >= 0);
	lose_peer_under_traffic(dev, peer);
	lose_peer_under_traffic(dev, start_peer(true));
	close(copy);
	assert_ok(plv_device_close(dev));
}

static int
start_application(void **state __rte_unused)
{
	pool = start_ring_port(1);
	memif_log = rte_log_register("pmd.net.memif");
	own_stream = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = count_line });
	return !own_stream;
}

int
main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_rings_outlast_a_burst_under_eals_log_level_option),
		cmocka_unit_test(test_rings_outlast_a_burst_when_the_global_level_is_lowered),
		cmocka_unit_test(test_rings_outlast_a_burst_when_memifs_level_is_lowered),
		cmocka_unit_test(test_rings_outlast_a_burst_when_the_stream_is_replaced),
		cmocka_unit_test(test_host_keeps_its_stream_and_hears_what_it_asks_for),
		cmocka_unit_test(test_hosts_server_is_guarded_and_serves_on_after_the_device),
		cmocka_unit_test(test_hosts_client_is_guarded_each_time_that_the_host_starts_it),
		cmocka_unit_test(test_server_survives_clients_that_hang_up_before_its_greeting),
		cmocka_unit_test(test_server_serves_on_while_a_copy_of_the_drivers_socket_stays),
	};

	return argc > 1 ? be_peer(argv[1]) : cmocka_run_group_tests(tests, start_application, NULL);
}
