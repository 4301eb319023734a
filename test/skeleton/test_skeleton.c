/* SPDX-License-Identifier: BSD-3-Clause */
/* A driver that the library has never heard of, seen through the public API. */
#include <errno.h>
#include <string.h>

#include <pollverbs.h>
#include <rte_common.h>

#include "support/test.h"

static int
open_skeleton(void **state)
{
	return plv_device_open("Skeleton, ip=192.0.2.7", (struct plv_device **)state);
}

static int
close_skeleton(void **state)
{
	return plv_device_close(*state);
}

static void
test_it_opens_and_is_shared_by_its_name(void **state)
{
	struct plv_device_info info = { .size = sizeof(info) };
	struct plv_device *again;

	assert_int_equal(plv_device_query(*state, &info), 0);
	assert_string_equal(info.name, "skeleton,ip=192.0.2.7");
	assert_string_equal(info.driver, "skeleton");
	assert_int_equal(plv_device_open(info.name, &again), 0);
	assert_ptr_equal(again, *state);
	assert_int_equal(plv_device_close(again), 0);
}

static void
test_errors_name_it_and_its_keys(void **state __rte_unused)
{
	struct plv_device *dev;

	assert_int_equal(plv_device_open("nonesuch", &dev), -ENODEV);
	assert_non_null(strstr(plv_last_error(), " skeleton"));
	assert_int_equal(plv_device_open("skeleton,colour=red", &dev), -EINVAL);
	assert_non_null(strstr(plv_last_error(), "its keys are: ip"));
}

static void
test_a_region_has_a_local_and_a_remote_key(void **state)
{
	static char buffer[64];
	struct plv_counter counter;
	struct plv_pd *pd;
	struct plv_mr *mr;

	assert_int_equal(plv_pd_create(*state, &pd), 0);
	assert_int_equal(plv_mr_reg(pd, buffer, sizeof(buffer), PLV_ACCESS_REMOTE_READ, &mr), 0);
	assert_int_equal(plv_mr_lkey(mr), 1);
	assert_int_equal(plv_mr_rkey(mr), 2);
	assert_int_equal(plv_mr_dereg(mr), 0);
	assert_int_equal(plv_device_counters(*state, &counter, 1), 1);
	assert_int_equal(counter.value, 1);
	assert_int_equal(plv_pd_destroy(pd), 0);
}

static void
test_what_it_lacks_is_refused_before_it_is_asked(void **state)
{
	struct plv_poller *poller;

	assert_int_equal(plv_poller_create(*state, NULL, &poller), -ENOSPC);
	assert_int_equal(plv_port_set_mtu(*state, 1500), -ENOTSUP);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_it_opens_and_is_shared_by_its_name),
		cmocka_unit_test(test_errors_name_it_and_its_keys),
		cmocka_unit_test(test_a_region_has_a_local_and_a_remote_key),
		cmocka_unit_test(test_what_it_lacks_is_refused_before_it_is_asked),
	};

	return cmocka_run_group_tests(tests, open_skeleton, close_skeleton);
}
