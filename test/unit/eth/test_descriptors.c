/* SPDX-License-Identifier: BSD-3-Clause */
/* Telling the descriptors that DPDK has opened from those that were there. */
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "dpdk/descriptors.h"
#include "support/test.h"

static void
check_number_is_reused(int number)
{
	const int old = eventfd(0, 0), new = eventfd(0, EFD_CLOEXEC);
	struct plv_fd_snapshot snapshot;

	plv_fd_snapshot_take(&snapshot, plv_dpdk_fd_kinds);
	assert_int_equal(dup2(new, number), number);
	plv_cloexec_new(&snapshot);
	assert_int_equal(fcntl(number, F_GETFD), FD_CLOEXEC);
	assert_int_equal(fcntl(old, F_GETFD), 0);
	assert_int_equal(close(number) | close(old) | close(new), 0);
}

static void
test_descriptor_with_the_number_of_a_former_epoll_set_is_new(void **state)
{
	(void)state;
	check_number_is_reused(epoll_create1(0));
}

/* pthread_setname_np() opens such a file. */
static void
test_descriptor_with_the_number_of_a_former_file_is_new(void **state)
{
	(void)state;
	check_number_is_reused(open("/proc/self/comm", O_RDONLY));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_descriptor_with_the_number_of_a_former_epoll_set_is_new),
		cmocka_unit_test(test_descriptor_with_the_number_of_a_former_file_is_new),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
