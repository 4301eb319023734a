/* SPDX-License-Identifier: BSD-3-Clause */
/* What the API says where the drivers for DPDK ports and PCI functions are not built. */
#include <errno.h>
#include <string.h>

#include <pollverbs.h>
#include <pollverbs/dpdk.h>

#include "support/test.h"

static void
test_attaching_names_the_missing_driver(void **state __attribute__((unused)))
{
	const struct plv_dpdk_port port = { .size = sizeof(port) };
	struct plv_device *dev;

	assert_int_equal(plv_dpdk_attach("eth,ip=192.0.2.1/24", &port, &dev), -ENOTSUP);
	assert_non_null(strstr(plv_last_error(), "add eth to its `drivers` option"));
}

static void
test_there_are_no_adapters(void **state __attribute__((unused)))
{
	struct plv_adapter adapter;

	assert_int_equal(plv_adapter_list(&adapter, 1), 0);
}

static void
test_opening_names_the_kinds_that_are_built(void **state __attribute__((unused)))
{
	static const char *const names[] = { "eth,ip=192.0.2.1/24", "emu", "0:5.0,ip=192.0.2.1" };
	struct plv_device *dev;

	for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++) {
		assert_int_equal(plv_device_open(names[i], &dev), -ENODEV);

		const char *kinds = strstr(plv_last_error(), "the kinds are: ");

		assert_non_null(kinds);
		assert_string_equal(kinds, "the kinds are: shm, udp");
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_attaching_names_the_missing_driver),
		cmocka_unit_test(test_there_are_no_adapters),
		cmocka_unit_test(test_opening_names_the_kinds_that_are_built),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
