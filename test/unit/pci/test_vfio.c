/* SPDX-License-Identifier: BSD-3-Clause */
/* A second card, with several BARs, on a VFIO that is made of memory files. */
#include <linux/vfio.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "pci/vfio.h"
#include "support/test.h"
#include "verbs/driver_list.h"

#define ADDRESS "fffe:ff:1f.7"
#define REGION_STRIDE (1u << 20)
#define OPENED (-EXDEV) /* what the test's driver returns, to show that it was chosen */

static const size_t bar_sizes[PLV_PCI_MAX_BARS] = { 0x10000, 0, 0x20000, 0, 0, 0x30000 };
static struct plv_pci_info function = { .name = ADDRESS, .driver = "vfio-pci", .node = -1 };
static int device_fd;

static int
open_card(const struct plv_devargs *args, struct plv_device **dev __rte_unused)
{
	assert_string_equal(args->kind, ADDRESS);
	return OPENED;
}

static const struct plv_pci_id ids[] = { { 0xfffe, 1 }, { 0xfffe, 2 }, { 0 } };
static const char *const keys[] = { "speed", NULL };
PLV_DRIVER(second, .pci_ids = ids, .keys = keys, .open = open_card);

int
__wrap_plv_pci_find(const char *address __rte_unused, struct plv_pci_info *info)
{
	*info = function;
	return 0;
}

void
__wrap_plv_pci_scan(void (*visit)(const struct plv_pci_info *info, void *context), void *context)
{
	visit(&(struct plv_pci_info){ .name = "fffe:ff:1f.6", .id = { 0xfffe, 9 } }, context);
	visit(&function, context);
}

int
__wrap_open64(const char *path, int flags __rte_unused, ...)
{
	assert_memory_equal(path, "/dev/vfio/", strlen("/dev/vfio/"));
	return memfd_create("vfio", MFD_CLOEXEC);
}

int
__wrap_ioctl(int fd __rte_unused, unsigned long request, void *argument)
{
	struct vfio_region_info *region = argument;

	switch (request) {
	case VFIO_GROUP_GET_STATUS:
		((struct vfio_group_status *)argument)->flags = VFIO_GROUP_FLAGS_VIABLE;
		break;
	case VFIO_SET_IOMMU:
		device_fd = -1;
		break;
	case VFIO_IOMMU_GET_INFO:
		/* Under iommufd an earlier answer would know nothing of reserved addresses. */
		assert_int_not_equal(device_fd, -1);
		break;
	case VFIO_GROUP_GET_DEVICE_FD:
		device_fd = memfd_create("card", MFD_CLOEXEC);
		assert_int_equal(ftruncate(device_fd, (off_t)VFIO_PCI_NUM_REGIONS * REGION_STRIDE),
				 0);
		return device_fd;
	case VFIO_DEVICE_GET_REGION_INFO:
		region->offset = (uint64_t)region->index * REGION_STRIDE;
		region->size = region->index < PLV_PCI_MAX_BARS ? bar_sizes[region->index] : 256;
		break;
	case VFIO_DEVICE_GET_IRQ_INFO:
		((struct vfio_irq_info *)argument)->count = 2;
		break;
	}
	return 0;
}

static unsigned int
mapped_bars(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	unsigned int count = 0;

	assert_non_null(maps);
	for (char line[512]; fgets(line, sizeof(line), maps);)
		count += strstr(line, "/memfd:card") != NULL;
	fclose(maps);
	return count;
}

static void
test_each_chosen_bar_is_mapped_until_the_close(void **state __rte_unused)
{
	const unsigned int chosen = 1u << 2 | 1u << 5;
	struct plv_pci *pci;

	assert_int_equal(plv_vfio_open(ADDRESS, chosen, false, &pci), 0);
	for (unsigned int n = 0; n < PLV_PCI_MAX_BARS; n++) {
		const struct plv_pci_bar *bar = &pci->bars[n];
		uint8_t byte = 0;

		assert_int_equal(bar->size, chosen >> n & 1 ? bar_sizes[n] : 0);
		if (!bar->size)
			continue;
		((uint8_t *)bar->addr)[bar->size - 1] = n;
		assert_int_equal(pread(device_fd, &byte, 1,
				       (off_t)((size_t)n * REGION_STRIDE + bar->size - 1)),
				 1);
		assert_int_equal(byte, n);
	}
	assert_int_equal(mapped_bars(), 2);
	plv_pci_close(pci);
	assert_int_equal(mapped_bars(), 0);
}

static void
test_absent_bar_is_named_and_leaves_none_mapped(void **state __rte_unused)
{
	struct plv_pci *pci;

	assert_int_equal(plv_vfio_open(ADDRESS, 1u << 0 | 1u << 3, false, &pci), -EINVAL);
	assert_non_null(strstr(plv_last_error(), "cannot map BAR3"));
	assert_int_equal(mapped_bars(), 0);
}

static void
test_function_goes_to_the_driver_with_its_ids(void **state __rte_unused)
{
	struct plv_adapter adapters[2];
	struct plv_device *dev;

	function.id = ids[1];
	assert_int_equal(plv_device_open(ADDRESS ",speed=1", &dev), OPENED);
	assert_int_equal(plv_device_open(ADDRESS ",ip=192.0.2.1", &dev), -EINVAL);
	assert_non_null(strstr(plv_last_error(), "its keys are: speed"));
	assert_int_equal(plv_adapter_list(NULL, 0), 1);
	assert_int_equal(plv_adapter_list(adapters, RTE_DIM(adapters)), 1);
	assert_string_equal(adapters[0].address, ADDRESS);
	assert_true(adapters[0].bound);
}

static void
test_function_with_other_ids_has_no_driver(void **state __rte_unused)
{
	struct plv_device *dev;

	function.id = (struct plv_pci_id){ 0xfffe, 3 };
	assert_int_equal(plv_device_open(ADDRESS ",ip=192.0.2.1", &dev), -ENODEV);
	assert_non_null(strstr(plv_last_error(), "is a fffe:0003 device"));
	assert_int_equal(plv_adapter_list(NULL, 0), 0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_each_chosen_bar_is_mapped_until_the_close),
		cmocka_unit_test(test_absent_bar_is_named_and_leaves_none_mapped),
		cmocka_unit_test(test_function_goes_to_the_driver_with_its_ids),
		cmocka_unit_test(test_function_with_other_ids_has_no_driver),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
