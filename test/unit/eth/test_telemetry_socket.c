/* SPDX-License-Identifier: BSD-3-Clause */
/* DPDK's exit handler removes its telemetry socket, and a child of fork() inherits the handler. */
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rte_eal.h>

#include "dpdk/descriptors.h"
#include "node.h"

#define CHILDREN 8
#define DEADLINE_S 60

static bool is_child;

/* The parent's threads, and what only they pointed to, are gone in a child. */
int
__lsan_is_turned_off(void) /* NOLINT(bugprone-reserved-identifier) */
{
	return is_child;
}

static void
check_exit(pid_t child)
{
	int status;

	assert_true(child > 0 && waitpid(child, &status, 0) == child);
	assert_int_equal(status, 0);
}

static pid_t
start_child(void)
{
	const pid_t child = fork();

	is_child = !child;
	if (is_child)
		alarm(DEADLINE_S);
	return child;
}

static void
check_telemetry_answers(void)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	char greeting[1024] = "", pid[32];

	snprintf(address.sun_path, sizeof(address.sun_path), "%s/dpdk_telemetry.v2",
		 rte_eal_get_runtime_dir());
	snprintf(pid, sizeof(pid), "\"pid\":%d,", getpid());
	assert_int_equal(connect(fd, &address, sizeof(address)), 0);
	assert_int_equal(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 20000), 1);
	assert_true(read(fd, greeting, sizeof(greeting) - 1) > 0);
	assert_non_null(strstr(greeting, pid));
	close(fd);
}

static void
fail_if_telemetrys(int fd, void *context __rte_unused)
{
	struct sockaddr_un address = { 0 };
	int listens = 0;

	getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){ sizeof(listens) });
	getsockname(fd, &address, &(socklen_t){ sizeof(address) - 1 });
	assert_false(listens && strstr(address.sun_path, "dpdk_telemetry"));
}

static void
check_child_spares_a_successor(void)
{
	struct stat before, after;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/dpdk_telemetry.v2", rte_eal_get_runtime_dir());
	assert_int_equal(unlink(path) ?: mknod(path, S_IFSOCK | 0600, 0) ?: stat(path, &before), 0);

	const pid_t child = start_child();

	if (!child) {
		plv_each_descriptor(fail_if_telemetrys, NULL);
		exit(0);
	}
	check_exit(child);
	assert_true(stat(path, &after) == 0 && after.st_ino == before.st_ino);
}

static int
be_parent(const char *device)
{
	char lcore[32];
	char *argv[] = {
		"host", "--no-huge", "--no-shconf", "--no-pci", lcore, "--log-level=error"
	};
	pid_t children[CHILDREN];
	struct plv_device *dev;

	snprintf(lcore, sizeof(lcore), "--lcores=0@%d", sched_getcpu());
	if (strncmp(device, "eth", 3) != 0)
		assert_true(rte_eal_init(RTE_DIM(argv), argv) >= 0);
	assert_ok(plv_device_open(device, &dev));
	for (int round = 0; round < 3; round++) {
		for (int i = 0; i < CHILDREN; i++) {
			children[i] = start_child();
			if (!children[i])
				exit(0);
		}
		for (int i = 0; i < CHILDREN; i++)
			check_exit(children[i]);
		check_telemetry_answers();
	}
	check_child_spares_a_successor();
	assert_ok(plv_device_close(dev));
	return 0;
}

static void
check_parent(const char *device)
{
	char folder[] = "/tmp/plv-telemetry-XXXXXX", path[64];

	assert_non_null(mkdtemp(folder));

	const pid_t parent = start_child();

	if (!parent) {
		setenv("RUNTIME_DIRECTORY", folder, 1);
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		_exit(execl("/proc/self/exe", "parent", device, NULL));
	}
	check_exit(parent);
	/* The parent's own exit leaves nothing behind. */
	snprintf(path, sizeof(path), "%s/dpdk/rte", folder);
	assert_int_equal(rmdir(path), 0);
	*strrchr(path, '/') = '\0';
	assert_int_equal(rmdir(path) ?: rmdir(folder), 0);
}

static void
test_socket_of_the_librarys_eal_outlives_children_that_exit(void **state __rte_unused)
{
	check_parent("eth,ip=192.0.2.1/24,port=net_null0");
}

static void
test_socket_of_the_hosts_eal_outlives_children_that_exit(void **state __rte_unused)
{
	check_parent("shm");
}

int
main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_socket_of_the_librarys_eal_outlives_children_that_exit),
		cmocka_unit_test(test_socket_of_the_hosts_eal_outlives_children_that_exit),
	};

	return argc > 1 ? be_parent(argv[1]) : cmocka_run_group_tests(tests, NULL, NULL);
}
