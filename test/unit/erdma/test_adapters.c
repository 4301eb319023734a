/* SPDX-License-Identifier: BSD-3-Clause */
/* How plv-info finds an adapter's address, on the model. */
#include "app.h"
#include "base/util.h"
#include "info.h"
#include "support/test.h"

static void
test_address_is_that_of_the_interface_with_the_adapters_mac(void **state __rte_unused)
{
	static const uint8_t loopback[ETH_ALEN];
	char ip[INET_ADDRSTRLEN];

	assert_true(adapter_interface_ip(loopback, ip));
	assert_string_equal(ip, "127.0.0.1");
}

static void
test_adapter_without_an_interface_names_the_remedy(void **state __rte_unused)
{
	char name[128];

	assert_int_equal(adapter_complete_name("emu,mac=02:00:5e:00:53:01", name, sizeof(name)),
			 -1);
	assert_non_null(strstr(app_error(), "MAC address, 02:00:5e:00:53:01; use -d emu,"));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_address_is_that_of_the_interface_with_the_adapters_mac),
		cmocka_unit_test(test_adapter_without_an_interface_names_the_remedy),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
