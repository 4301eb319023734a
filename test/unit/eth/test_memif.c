/* SPDX-License-Identifier: BSD-3-Clause */
/* eth devices on memif pairs, in a process whose EAL the library starts. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rte_lcore.h>

#include "dpdk/eal.h"
#include "node.h"

#define VICTIM_NAME_SIZE 160

struct greeting {
	struct plv_endpoint endpoint;
	uint64_t addr;
	uint32_t key;
};

static _Atomic unsigned int complaints, dpdk_lines, failed_accepts;

static void
count_log(void *context __rte_unused, enum plv_log_level level, const char *text)
{
	dpdk_lines += strncmp(text, "DPDK: ", 6) == 0;
	failed_accepts += strstr(text, "Failed to accept") != NULL;
	if (level <= PLV_LOG_WARNING) {
		fprintf(stderr, "logged: %s\n", text);
		complaints++;
	}
}

/* Each `pair` has its own socket and port names. */
static const char *
name_of(unsigned int pair, bool client, const char *options)
{
	static char name[VICTIM_NAME_SIZE];

	snprintf(
		name, sizeof(name),
		"eth,ip=10.0.%u.%d/24%s,port=net_memif%u,role=%s,socket=/plv-test-%d-%u,bsize=4352",
		pair, 1 + client, options, 2 * pair + client, client ? "client" : "server",
		getpid(), pair);
	return name;
}

static struct plv_device *
open_end(unsigned int pair, bool client, const char *options)
{
	struct plv_device *dev;

	assert_ok(plv_device_open(name_of(pair, client, options), &dev));
	return dev;
}

static void
open_pair(unsigned int pair, const char *options, struct plv_device *devs[2])
{
	devs[0] = open_end(pair, false, options);
	devs[1] = open_end(pair, true, options);
	wait_until(device_port(devs[0]).link_up && device_port(devs[1]).link_up);
}

static void
close_pair(struct plv_device *devs[2])
{
	assert_ok(plv_device_close(devs[0]));
	assert_ok(plv_device_close(devs[1]));
	assert_int_equal(complaints, 0);
}

static void
check_traffic(struct plv_device *first, struct plv_device *second)
{
	struct node a, b;

	node_open(&a, first, PLV_POLLER_CALLER);
	node_open(&b, second, PLV_POLLER_CALLER);
	node_connect(&a, &b);
	node_check_write(&a, &b);
	node_check_write(&b, &a);
	node_close(&a);
	node_close(&b);
}

static bool
has_event(struct plv_device *dev, enum plv_event_type type)
{
	struct plv_event event;

	return plv_device_next_event(dev, &event) == 1 && event.type == type;
}

static void
test_bad_strings_are_refused_before_eal_starts(void **state __rte_unused)
{
	static const char *const cases[][2] = {
		{ "eth", "ip=192.0.2.1/24" },
		{ "eth,ip=10.0.0.1,port=net_null0", "prefix length" },
		{ "eth,ip=10.0.0.1/33,port=net_null0", "0 to 32" },
		{ "eth,ip=10.0.0.256/8,port=net_null0", "10.0.0.256" },
		{ "eth,ip=224.0.0.1/8,port=net_null0", "one host" },
		{ "eth,ip=10.0.0.1/24", "port=" },
		{ "eth,ip=10.0.0.1/25,gw=10.0.0.129,port=net_null0", "subnet" },
		{ "eth,ip=2001:db8::1/0,gw=10.0.0.2,port=net_null0", "subnet" },
		{ "eth,ip=10.0.0.1/24,vlan=4095,port=net_null0", "1 to 4094" },
		{ "eth,ip=10.0.0.1/24,mtu=100,port=net_null0", "336" },
		{ "eth,ip=10.0.0.1/24,queues=0,port=net_null0", "queues" },
		{ "eth,ip=10.0.0.1/24,gateway=10.0.0.2,port=net_null0", "gw" },
	};
	struct plv_device *dev;

	for (size_t i = 0; i < RTE_DIM(cases); i++)
		assert_refused(plv_device_open(cases[i][0], &dev), EINVAL, cases[i][1]);
	assert_false(plv_eal_is_running());
}

static void
ignore_signal(int number __rte_unused)
{
}

static void
test_starting_eal_leaves_affinity_and_signals_alone(void **state __rte_unused)
{
	struct sigaction action = { .sa_handler = ignore_signal }, old;
	cpu_set_t cpus_before, cpus_after;
	sigset_t usr1, mask;

	sched_getaffinity(0, sizeof(cpus_before), &cpus_before);
	sigaction(SIGBUS, &action, &old);
	assert_ok(plv_eal_join(true));
	sigaction(SIGBUS, &old, &action);
	sched_getaffinity(0, sizeof(cpus_after), &cpus_after);
	assert_true(plv_eal_is_running() && CPU_EQUAL(&cpus_before, &cpus_after));
	assert_true(action.sa_handler == ignore_signal);
	assert_int_equal(rte_lcore_id(), LCORE_ID_ANY);
	assert_true(dpdk_lines > 0 && complaints == 0);

	/* If one of EAL's threads took this signal, it would end the process. */
	sigemptyset(&usr1);
	sigaddset(&usr1, SIGUSR1);
	pthread_sigmask(SIG_BLOCK, &usr1, &mask);
	assert_false(sigismember(&mask, SIGUSR1));
	kill(getpid(), SIGUSR1);
	usleep(10000);
	assert_int_equal(sigtimedwait(&usr1, NULL, &(struct timespec){ 5, 0 }), SIGUSR1);
}

static void
test_port_failures_name_their_cause(void **state __rte_unused)
{
	struct plv_device *dev, *other;

	assert_true(plv_device_open("eth,ip=10.0.0.1/24,port=net_nothing0", &dev) < 0);
	assert_non_null(strstr(plv_last_error(), "net_nothing0"));
	assert_refused(plv_device_open("eth,ip=10.0.0.1/24,queues=64,port=net_ring0", &dev), EINVAL,
		       "has only");
	assert_refused(plv_device_open(name_of(0, true, ",mtu=9000"), &dev), EINVAL, "bsize");
	assert_refused(plv_device_open(name_of(0, true, ",loss=x"), &dev), EINVAL, "loss");
	assert_ok(plv_device_open("eth,ip=10.0.0.1/24,port=net_null0", &dev));
	assert_refused(plv_device_open("eth,ip=10.0.0.2/24,port=net_null0", &other), EBUSY,
		       "in use");
	assert_ok(plv_device_close(dev));
	assert_int_equal(complaints, 0);
}

static void
test_child_of_fork_is_refused_and_the_parent_goes_on(void **state __rte_unused)
{
	struct plv_device *devs[2], *dev;
	int status;

	open_pair(1, "", devs);

	pid_t child = fork();

	if (child == 0)
		_exit(plv_device_open("eth,ip=10.0.0.1/24,port=net_null0", &dev) != -ENOTSUP);
	assert_true(waitpid(child, &status, 0) == child && status == 0);
	check_traffic(devs[0], devs[1]);
	close_pair(devs);
}

static void
test_client_follows_its_server_down_and_up_with_events(void **state __rte_unused)
{
	struct plv_device *client, *server;
	char name[VICTIM_NAME_SIZE];

	/* Within one process, a client cannot come first on a path that is spelt the same. */
	snprintf(name, sizeof(name),
		 "eth,ip=10.0.2.2/24,port=net_memif4,socket-abstract=no,socket=/tmp//plv-%d",
		 getpid());
	assert_ok(plv_device_open(name, &client));
	snprintf(name, sizeof(name),
		 "eth,ip=10.0.2.1/24,port=net_memif5,role=server,socket-abstract=no,socket=/tmp/"
		 "plv-%d",
		 getpid());
	assert_false(device_port(client).link_up);
	for (int round = 0; round < 3; round++) {
		assert_ok(plv_device_open(name, &server));
		wait_until(has_event(client, PLV_EVENT_PORT_ACTIVE));
		wait_until(device_port(client).link_up && device_port(server).link_up);
		check_traffic(server, client);
		assert_ok(plv_device_close(server));
		wait_until(has_event(client, PLV_EVENT_PORT_ERR));
	}
	assert_ok(plv_device_close(client));
	assert_int_equal(complaints, 0);
}

static _Atomic bool calls_end;

static void *
call_again_and_again(void *address)
{
	while (!plv_load(&calls_end)) {
		const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

		if (connect(fd, (struct sockaddr_un *)address, sizeof(struct sockaddr_un)) == 0)
			poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 1);
		close(fd);
		node_rest();
	}
	return NULL;
}

/* DPDK frees a closed server's socket, but would still accept on it. */
static void
test_client_that_calls_while_a_server_closes_is_not_accepted(void **state __rte_unused)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char name[VICTIM_NAME_SIZE];
	struct plv_device *server;
	pthread_t caller;

	snprintf(address.sun_path, sizeof(address.sun_path), "/tmp/plv-%d", getpid());
	snprintf(name, sizeof(name),
		 "eth,ip=10.0.2.1/24,port=net_memif5,role=server,socket-abstract=no,socket=%.30s",
		 address.sun_path);
	for (int round = 0; round < 30; round++) {
		assert_ok(plv_device_open(name, &server));
		plv_store(&calls_end, false);
		assert_int_equal(pthread_create(&caller, NULL, call_again_and_again, &address), 0);
		assert_ok(plv_device_close(server));
		plv_store(&calls_end, true);
		pthread_join(caller, NULL);
	}
	assert_int_equal(failed_accepts, 0);
	complaints = 0;
}

/* DPDK aborts a server whose client hangs up just before the greeting. */
static void
test_client_stays_on_the_line_until_a_slow_server_answers(void **state __rte_unused)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "/plv-test-%d-40",
			      getpid());
	int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct pollfd caller = { .fd = listener, .events = POLLIN };

	assert_int_equal(
		bind(listener, &address, offsetof(struct sockaddr_un, sun_path) + 1 + length), 0);
	assert_int_equal(listen(listener, 8), 0);

	struct plv_device *client = open_end(40, true, "");

	assert_int_equal(poll(&caller, 1, 10000), 1);

	struct pollfd line = { .fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC) };

	assert_int_equal(poll(&line, 1, 300), 0);
	/* Once it is turned away, it connects again without waiting out that timeout. */
	close(line.fd);
	assert_int_equal(poll(&caller, 1, 4000), 1);
	close(listener);
	assert_ok(plv_device_close(client));
	complaints = 0;
}

static void
test_peers_agree_on_the_smaller_mtu(void **state __rte_unused)
{
	struct plv_qp_attr attr = { .size = sizeof(attr) };
	struct plv_device *devs[2];
	struct node a, b;

	open_pair(3, "", devs);
	assert_ok(plv_port_set_mtu(devs[1], 1500));
	assert_true(device_port(devs[0]).path_mtu == 4096 && device_port(devs[1]).path_mtu == 1024);
	node_open(&a, devs[0], PLV_POLLER_CALLER);
	node_open(&b, devs[1], PLV_POLLER_CALLER);
	node_connect(&a, &b);
	assert_ok(plv_qp_query(a.qp, &attr, NULL));
	assert_int_equal(attr.path_mtu, 1024);
	node_check_write(&a, &b);
	node_close(&a);
	node_close(&b);
	close_pair(devs);
}

static void
test_poller_that_shares_a_queue_works_while_the_first_is_idle(void **state __rte_unused)
{
	struct plv_device *devs[2];
	struct node idle[2];

	open_pair(4, "", devs);
	for (int i = 0; i < 2; i++)
		node_open(&idle[i], devs[i], PLV_POLLER_CALLER);
	check_traffic(devs[0], devs[1]);
	for (int i = 0; i < 2; i++)
		node_close(&idle[i]);
	close_pair(devs);
}

/* memif joins queue n to queue n, so each of these packets arrives at another poller. */
static void
test_packets_cross_between_the_queues_of_sleeping_pollers(void **state __rte_unused)
{
	struct plv_device *devs[2];
	struct node a[3], b[3];

	open_pair(5, ",queues=2", devs);
	for (int i = 0; i < 3; i++) {
		node_open(&a[i], devs[0], PLV_POLLER_CORE);
		node_open(&b[i], devs[1], PLV_POLLER_CORE);
	}
	for (int i = 0; i < 3; i++) {
		node_connect(&a[i], &b[(i + 1) % 3]);
		node_check_write(&a[i], &b[(i + 1) % 3]);
	}
	assert_true(device_counter(devs[1], "forwarded_packets") > 0);
	for (int i = 0; i < 3; i++) {
		node_close(&a[i]);
		node_close(&b[i]);
	}
	close_pair(devs);
}

static void
test_queue_without_a_poller_is_read_by_another(void **state __rte_unused)
{
	struct plv_device *devs[2];
	struct node gone, a, b;

	open_pair(6, ",queues=3", devs);
	node_open(&gone, devs[0], PLV_POLLER_CALLER);
	node_open(&a, devs[0], PLV_POLLER_CALLER);
	node_close(&gone);
	node_open(&b, devs[1], PLV_POLLER_CALLER);
	node_connect(&a, &b);
	node_check_write(&a, &b);
	node_check_write(&b, &a);
	node_close(&a);
	node_close(&b);
	close_pair(devs);
}

static void
test_two_pollers_of_one_device_reach_each_other_without_a_carrier(void **state __rte_unused)
{
	struct plv_device *dev = open_end(7, false, "");

	check_traffic(dev, dev);
	assert_ok(plv_device_close(dev));
}

static struct greeting
greet(struct node *node, int socket)
{
	struct greeting greeting = { .addr = (uintptr_t)node->buffer,
				     .key = plv_mr_rkey(node->mr) };

	wait_until(device_port(node->dev).link_up);
	assert_ok(plv_qp_export(node->qp, &greeting.endpoint));
	assert_int_equal(write(socket, &greeting, sizeof(greeting)), sizeof(greeting));
	assert_int_equal(read(socket, &greeting, sizeof(greeting)), sizeof(greeting));
	assert_ok(plv_qp_connect_with(node->qp, &greeting.endpoint,
				      PLV_SIZED(plv_connect_attr, .timeout_ms = 2000)));
	return greeting;
}

/* A second process, which serves until it is killed. */
static int
be_victim(const char *name)
{
	struct plv_device *dev;
	struct node node;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	assert_ok(plv_device_open(name, &dev));
	node_open(&node, dev, PLV_POLLER_CORE);
	greet(&node, STDIN_FILENO);
	sleep(60);
	return 1;
}

static void
kill_peer_under_load(struct plv_device *dev, const char *peer_name)
{
	struct plv_wc wc = { 0 };
	struct node node;
	int sockets[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets), 0);

	pid_t victim = fork();

	if (victim == 0) {
		dup2(sockets[1], STDIN_FILENO);
		_exit(execl("/proc/self/exe", "victim", peer_name, NULL));
	}
	close(sockets[1]);
	node_open(&node, dev, PLV_POLLER_CALLER);

	struct greeting peer = greet(&node, sockets[0]);
	uint64_t deadline = plv_now_ns() + 20 * PLV_SECOND;
	int done = 0;

	for (int i = 0; i < 8; i++)
		node_post_write(&node, peer.addr, peer.key);
	/* Never resting keeps this thread inside the driver when the rings are unmapped. */
	while (wc.status == PLV_WC_SUCCESS && plv_now_ns() < deadline) {
		if (plv_cq_poll(node.cq, &wc, 1) != 1)
			continue;
		node_post_write(&node, peer.addr, peer.key);
		if (++done == 4)
			kill(victim, SIGKILL);
	}
	assert_true(done >= 4);
	assert_int_equal(wc.status, PLV_WC_RETRY_EXC_ERR);
	waitpid(victim, NULL, 0);
	close(sockets[0]);
	node_close(&node);
}

static void
test_killed_peer_fails_the_qp_and_a_new_one_is_served(void **state __rte_unused)
{
	for (int client = 0; client < 2; client++) {
		struct plv_device *dev = open_end(8 + client, client, "");

		for (int round = 0; round < 2; round++)
			kill_peer_under_load(dev, name_of(8 + client, !client, ""));
		assert_ok(plv_device_close(dev));
	}
}

int
main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_bad_strings_are_refused_before_eal_starts),
		cmocka_unit_test(test_starting_eal_leaves_affinity_and_signals_alone),
		cmocka_unit_test(test_port_failures_name_their_cause),
		cmocka_unit_test(test_child_of_fork_is_refused_and_the_parent_goes_on),
		cmocka_unit_test(test_client_follows_its_server_down_and_up_with_events),
		cmocka_unit_test(test_client_that_calls_while_a_server_closes_is_not_accepted),
		cmocka_unit_test(test_client_stays_on_the_line_until_a_slow_server_answers),
		cmocka_unit_test(test_peers_agree_on_the_smaller_mtu),
		cmocka_unit_test(test_poller_that_shares_a_queue_works_while_the_first_is_idle),
		cmocka_unit_test(test_packets_cross_between_the_queues_of_sleeping_pollers),
		cmocka_unit_test(test_queue_without_a_poller_is_read_by_another),
		cmocka_unit_test(test_two_pollers_of_one_device_reach_each_other_without_a_carrier),
		cmocka_unit_test(test_killed_peer_fails_the_qp_and_a_new_one_is_served),
	};

	plv_log_set_sink(count_log, NULL);
	return argc > 1 ? be_victim(argv[1]) : cmocka_run_group_tests(tests, NULL, NULL);
}
