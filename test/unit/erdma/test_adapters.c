/* SPDX-License-Identifier: BSD-3-Clause */
/* How plv-info finds adapters, in a made-up sysfs, and their addresses, on the model. */
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "adapters.h"
#include "app.h"
#include "base/util.h"
#include "support/test.h"

static void
add_function(int root, const char *address, const char *modalias, const char *driver)
{
	assert_int_equal(mkdirat(root, address, 0700), 0);

	const int function = openat(root, address, O_DIRECTORY | O_CLOEXEC);
	const int file = openat(function, "modalias", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	assert_true(dprintf(file, "%ssv00001DED\n", modalias) > 0);
	if (driver)
		assert_int_equal(symlinkat(driver, function, "driver"), 0);
	close(file);
	close(function);
}

static int
remove_entry(const char *path, const struct stat *status __rte_unused, int kind __rte_unused,
	     struct FTW *place __rte_unused)
{
	return remove(path);
}

static void
test_only_adapters_are_found_and_only_vfio_counts_as_bound(void **state __rte_unused)
{
	static const char erdma[] = "pci:v00001DEDd0000107F";
	struct adapter found[MAX_ADAPTERS];
	char path[] = "/tmp/plv-sysfs-XXXXXX";

	assert_non_null(mkdtemp(path));

	const int root = open(path, O_DIRECTORY | O_CLOEXEC);

	add_function(root, "0000:00:04.0", "pci:v00001AF4d00001041", "../drivers/vfio-pci");
	add_function(root, "0000:00:05.0", erdma, "../drivers/erdma");
	add_function(root, "0000:00:06.0", erdma, "../drivers/vfio-pci");
	add_function(root, "0000:00:07.0", erdma, NULL);
	close(root);

	const size_t count = adapters_find(path, found);

	assert_int_equal(nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
	assert_int_equal(count, 3);
	assert_string_equal(found[1].address, "0000:00:06.0");
	assert_true(!found[0].bound && found[1].bound && !found[2].bound);
}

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
		cmocka_unit_test(test_only_adapters_are_found_and_only_vfio_counts_as_bound),
		cmocka_unit_test(test_address_is_that_of_the_interface_with_the_adapters_mac),
		cmocka_unit_test(test_adapter_without_an_interface_names_the_remedy),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
