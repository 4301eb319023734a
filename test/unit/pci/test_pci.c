/* SPDX-License-Identifier: BSD-3-Clause */
/* What needs no device. test/vm/test_vfio_setup.py has the rest. */
#include <pciaccess.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/util.h"
#include "pci/vfio.h"
#include "support/test.h"

#define NO_VENDOR 0xffff /* what an empty slot reads as, so no device has it */

static void
check_function(const struct plv_pci_info *info, void *context __rte_unused)
{
	assert_true(plv_pci_is_address(info->name));
	assert_int_not_equal(info->id.vendor, NO_VENDOR);
}

static void
test_short_and_upper_case_addresses_are_recognised(void **state __rte_unused)
{
	static const char *const good[] = { "0000:00:05.0", "00:05.0", "AF:1F.7", "0:5.0",
					    "10000:e1:00.0" };
	static const char *const bad[] = {
		"",	   "emu",      "00:05",	  "00:05.8", "00:20.0",
		"100:5.0", "00:05.0x", "-0:05.0", "::1",     "10.0.0.1"
	};

	for (size_t i = 0; i < RTE_DIM(good); i++)
		assert_true(plv_pci_is_address(good[i]));
	for (size_t i = 0; i < RTE_DIM(bad); i++)
		assert_false(plv_pci_is_address(bad[i]));
}

static void
test_absent_device_is_named(void **state __rte_unused)
{
	struct plv_pci *pci;

	plv_pci_scan(check_function, NULL);
	assert_int_equal(plv_vfio_open("5.0", 1, false, &pci), -EINVAL);
	assert_int_equal(plv_vfio_open("fffe:ff:1f.7", 1, false, &pci), -ENODEV);
	assert_non_null(strstr(plv_last_error(), "no PCI device at fffe:ff:1f.7"));
}

static bool
has_pci_list(void)
{
	struct pci_device_iterator *iterator = pci_slot_match_iterator_create(NULL);
	bool exists = iterator;

	pci_iterator_destroy(iterator);
	return exists;
}

static void
test_hosts_list_of_pci_devices_outlives_ours(void **state __rte_unused)
{
	struct plv_pci_info info;

	if (pci_system_init())
		skip_because("this system has no PCI bus");
	plv_pci_scan(check_function, NULL);
	assert_int_equal(plv_pci_find("fffe:ff:1f.7", &info), -ENODEV);
	assert_true(has_pci_list());
	pci_system_cleanup();
	plv_pci_scan(check_function, NULL);
	assert_false(has_pci_list());
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_short_and_upper_case_addresses_are_recognised),
		cmocka_unit_test(test_absent_device_is_named),
		cmocka_unit_test(test_hosts_list_of_pci_devices_outlives_ours),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
