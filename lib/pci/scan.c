/* SPDX-License-Identifier: BSD-3-Clause */
#include "pci/scan.h"

#include <dirent.h>
#include <limits.h>
#include <pciaccess.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include <rte_pci.h>
#include <rte_string_fns.h>

#include "base/error.h"
#include "base/util.h"
#include "mem/region.h"

#define DEVICES "/sys/bus/pci/devices"
#define MAX_SLOT 31
#define MAX_FUNCTION 7

/* libpciaccess keeps one list for the process. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The host may have made that list: another would replace it. Returns whether it is ours. */
static bool
open_list(void)
{
	pthread_mutex_lock(&lock);

	/* Without a list there are no iterators. */
	struct pci_device_iterator *existing = pci_slot_match_iterator_create(NULL);
	bool ours = !existing && !pci_system_init();

	pci_iterator_destroy(existing);
	return ours;
}

static void
close_list(bool ours)
{
	if (ours)
		pci_system_cleanup();
	pthread_mutex_unlock(&lock);
}

static bool
parse_address(const char *text, struct rte_pci_addr *address)
{
	return !text[strspn(text, "0123456789abcdefABCDEF:.")] &&
	       !rte_pci_addr_parse(text, address) && address->devid <= MAX_SLOT &&
	       address->function <= MAX_FUNCTION;
}

bool
plv_pci_is_address(const char *text)
{
	struct rte_pci_addr address;

	return parse_address(text, &address);
}

/* The name that one of a function's links points to; empty if there is no such link. */
static void
read_link(const char *function, const char *link, char *name, size_t size)
{
	char path[PATH_MAX];
	char target[PATH_MAX];
	ssize_t length;

	snprintf(path, sizeof(path), DEVICES "/%s/%s", function, link);
	length = readlink(path, target, sizeof(target) - 1);
	target[length < 0 ? 0 : length] = '\0';
	rte_strscpy(name, basename(target), size);
}

static void
read_line(const char *function, const char *attribute, char *line, int size)
{
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), DEVICES "/%s/%s", function, attribute);
	file = fopen(path, "re");
	if (!file || !fgets(line, size, file))
		line[0] = '\0';
	if (file)
		fclose(file);
}

static void
describe(const struct pci_device *device, struct plv_pci_info *info)
{
	char text[PLV_PCI_DRIVER_SIZE];

	snprintf(info->name, sizeof(info->name), "%04x:%02x:%02x.%x", device->domain, device->bus,
		 device->dev, device->func);
	info->id = (struct plv_pci_id){ device->vendor_id, device->device_id };
	read_link(info->name, "driver", info->driver, sizeof(info->driver));
	read_link(info->name, "iommu_group", text, sizeof(text));
	info->group = text[0] ? (int)strtol(text, NULL, 10) : -1;
	read_line(info->name, "numa_node", text, sizeof(text));
	info->node = text[0] ? (int)strtol(text, NULL, 10) : PLV_ANY_NODE;
	read_line(info->name, "iommu_group/name", text, sizeof(text));
	info->noiommu = !strcmp(text, "vfio-noiommu\n");
}

void
plv_pci_scan(void (*visit)(const struct plv_pci_info *info, void *context), void *context)
{
	const bool ours = open_list();
	struct pci_device_iterator *iterator = pci_slot_match_iterator_create(NULL);
	struct plv_pci_info info;

	for (struct pci_device *next; iterator && (next = pci_device_next(iterator));) {
		describe(next, &info);
		visit(&info, context);
	}
	pci_iterator_destroy(iterator);
	close_list(ours);
}

int
plv_pci_find(const char *address, struct plv_pci_info *info)
{
	const struct pci_device *found;
	struct rte_pci_addr slot;
	bool ours;
	int rc = 0;

	if (!parse_address(address, &slot))
		return plv_fail(EINVAL, "'%s' is not a PCI address such as 0000:00:05.0", address);
	ours = open_list();
	found = pci_device_find_by_slot(slot.domain, slot.bus, slot.devid, slot.function);
	if (!found)
		rc = plv_fail(ENODEV, "there is no PCI device at %s; `plv-setup status` lists them",
			      address);
	else
		describe(found, info);
	close_list(ours);
	return rc;
}

void
plv_pci_list_conflicts(const struct plv_pci_info *info, char *text, size_t size)
{
	char path[PATH_MAX];
	size_t used = 0;
	DIR *members;

	text[0] = '\0';
	snprintf(path, sizeof(path), DEVICES "/%s/iommu_group/devices", info->name);
	members = opendir(path);
	if (!members)
		return;
	for (struct dirent *member; used < size && (member = readdir(members));) {
		char driver[PLV_PCI_DRIVER_SIZE];

		read_link(member->d_name, "driver", driver, sizeof(driver));
		/* These three do no DMA of their own, so VFIO tolerates them. */
		if (driver[0] && strcmp(driver, "vfio-pci") != 0 &&
		    strcmp(driver, "pci-stub") != 0 && strcmp(driver, "pcieport") != 0)
			used += (size_t)snprintf(text + used, size - used, "%s%s (%s)",
						 used ? ", " : "", member->d_name, driver);
	}
	closedir(members);
}
