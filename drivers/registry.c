/* SPDX-License-Identifier: BSD-3-Clause */
/* From a device string to a driver, and the devices that this process has open. */
#include <stdio.h>
#include <unistd.h>

#include "base/args.h"
#include "emu/embedded.h"
#include "erdma/erdma.h"
#include "erdma/hw.h"
#include "pci/scan.h"
#include "pci/vfio.h"
#include "soft/roce/eth/eth.h"
#include "soft/roce/udp/udp.h"
#include "soft/soft.h"
#include "telemetry/telemetry.h"
#include "verbs/gid.h"

#define NAME_SIZE sizeof(((struct plv_device_info *)NULL)->name)
#define PARENT_WAIT_NS (500 * PLV_MS)
#define PARENT_NAP_US 2000

struct kind {
	const char *name;
	const char *const *keys;
	plv_open_fn *open;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, plv_device) devices = LIST_HEAD_INITIALIZER(devices);

/* In a child of a process that has devices: daemon() returns before the parent has ended. */
static uint64_t parent_leaves_by;

static int open_unlisted(const char *name, struct plv_device **dev);

static int
open_pci(const struct plv_devargs *args, struct plv_device **dev)
{
	char name[NAME_SIZE], text[PLV_GID_TEXT_SIZE];
	bool noiommu = false;
	struct plv_pci *pci;
	struct plv_gid ip;
	int err = plv_devargs_gid(args, "ip", &ip);

	if (err == 0)
		return plv_fail(
			EINVAL,
			"an adapter needs the address of its network interface: \"%s,ip=ADDR\"",
			args->kind);
	if (err < 0 || plv_devargs_switch(args, "noiommu", &noiommu) < 0)
		return -EINVAL;
	err = plv_vfio_open(args->kind, ERDMA_PCI_VENDOR, ERDMA_PCI_DEVICE, noiommu, &pci);
	if (err)
		return err;
	snprintf(name, sizeof(name), "%s,ip=%s%s", pci->name, plv_gid_format(&ip, text),
		 noiommu ? ",noiommu=1" : "");
	return erdma_open(pci, &ip, name, args, dev);
}

/* The ERDMA driver, on the model, on a software device that only the model uses. */
static int
open_emu(const struct plv_devargs *args, struct plv_device **dev)
{
	const char *personality = plv_devargs_get(args, "personality");
	const char *via = plv_devargs_get(args, "via");
	char name[NAME_SIZE], text[PLV_GID_TEXT_SIZE];
	struct plv_device *soft;
	struct plv_pci *pci;
	struct plv_gid ip;
	char *soft_name;
	int err = emu_soft_name(args, &soft_name);

	if (err)
		return err;
	err = open_unlisted(soft_name, &soft);
	free(soft_name);
	if (err)
		return err;
	ip = soft->port.gids[0];
	snprintf(name, sizeof(name), "emu,ip=%s,personality=%s%s%s", plv_gid_format(&ip, text),
		 personality ?: "iwarp", via ? ",via=" : "", via ?: "");
	return emu_embedded_open(args, soft, &pci) ?: erdma_open(pci, &ip, name, args, dev);
}

static const char *const pci_keys[] = { "ip", "noiommu", ERDMA_KEYS, NULL };
static const char *const emu_keys[] = { EMU_EMBEDDED_KEYS, ERDMA_KEYS, NULL };

static const struct kind pci_kind = { "a PCI address such as 0000:00:05.0", pci_keys, open_pci };
static const struct kind kinds[] = {
	{ "emu", emu_keys, open_emu },
	{ "eth", soft_eth_keys, soft_eth_open },
	{ "shm", soft_shm_keys, soft_shm_open },
	{ "udp", roce_udp_keys, roce_udp_open },
};

static int
find_kind(const struct plv_devargs *args, const struct kind **kind)
{
	char known[64] = "";

	*kind = plv_pci_is_address(args->kind) ? &pci_kind : NULL;
	for (size_t i = 0; i < RTE_DIM(kinds); i++) {
		if (strcmp(kinds[i].name, args->kind) == 0)
			*kind = &kinds[i];
		snprintf(known + strlen(known), sizeof(known) - strlen(known), "%s, ",
			 kinds[i].name);
	}
	if (!*kind)
		return plv_fail(ENODEV, "there is no device \"%s\"; the kinds are: %sor %s",
				args->kind, known, pci_kind.name);
	return plv_devargs_check(args, (*kind)->keys);
}

static int
open_unlisted(const char *name, struct plv_device **dev)
{
	const struct kind *kind;
	struct plv_devargs args;
	int err = plv_devargs_parse(name, &args);

	if (err)
		return err;
	err = find_kind(&args, &kind) ?: kind->open(&args, dev);
	plv_devargs_free(&args);
	return err;
}

/* `ip` may end in a prefix length. */
static bool
has_address(const struct plv_device *dev, const char *ip)
{
	char text[PLV_GID_TEXT_SIZE];
	struct plv_gid gid;

	snprintf(text, sizeof(text), "%.*s", (int)strcspn(ip, "/"), ip);
	return plv_gid_parse(text, &gid) == 0 && plv_gid_equal(&gid, &dev->port.gids[0]);
}

static bool
is_named(const struct plv_device *dev, const char *kind)
{
	size_t length = strcspn(dev->info.name, ",");

	return strlen(kind) == length && strncmp(dev->info.name, kind, length) == 0;
}

/* An adapter is known by its PCI address, and any other device by its kind and IP address. */
static struct plv_device *
find_open(const struct kind *kind, const struct plv_devargs *args)
{
	const char *ip = plv_devargs_get(args, "ip");
	struct plv_pci_info function;
	struct plv_device *dev;

	if (kind == &pci_kind &&
	    plv_pci_find(args->kind, ERDMA_PCI_VENDOR, ERDMA_PCI_DEVICE, &function) < 0)
		return NULL;
	LIST_FOREACH(dev, &devices, link)
		if (kind == &pci_kind ? is_named(dev, function.name)
				      : ip && is_named(dev, kind->name) && has_address(dev, ip))
			return dev;
	return NULL;
}

/* A child of fork() has none of its parent's addresses, and may find the lock held. */
static void
forget_devices(void)
{
	if (!LIST_EMPTY(&devices))
		parent_leaves_by = plv_now_ns() + PARENT_WAIT_NS;
	LIST_INIT(&devices);
	pthread_mutex_init(&lock, NULL);
}

static void
walk_devices(void (*visit)(struct plv_device *dev, void *context), void *context)
{
	struct plv_device *dev;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(dev, &devices, link)
		visit(dev, context);
	pthread_mutex_unlock(&lock);
}

/* At load time, as with DPDK's own libraries: the commands answer before any device is open. */
static __attribute__((constructor)) void
start_registry(void)
{
	pthread_atfork(NULL, NULL, forget_devices);
	plv_telemetry_register(walk_devices);
}

/* Under the lock. */
static struct plv_device *
count_opening(struct plv_device *dev)
{
	static uint32_t next_id;

	if (dev->openings++ == 0) {
		dev->id = next_id++;
		LIST_INSERT_HEAD(&devices, dev, link);
	}
	return dev;
}

static int
open_listed(const struct kind *kind, const struct plv_devargs *args, struct plv_device **device)
{
	pthread_mutex_lock(&lock);

	struct plv_device *dev = find_open(kind, args);
	int err = dev ? 0 : kind->open(args, &dev);

	while ((err == -EADDRINUSE || err == -EBUSY) && plv_now_ns() < parent_leaves_by) {
		usleep(PARENT_NAP_US);
		err = kind->open(args, &dev);
	}
	if (!err)
		*device = count_opening(dev);
	pthread_mutex_unlock(&lock);
	return err;
}

int
plv_dpdk_attach(const char *name, const struct plv_dpdk_port *port, struct plv_device **device)
{
	NO_CANCEL;
	struct plv_devargs args;
	struct plv_device *dev;

	PLV_REQUIRE(name);
	PLV_REQUIRE(port);
	PLV_REQUIRE(device);

	int err = plv_devargs_parse(name, &args);

	if (err)
		return err;
	pthread_mutex_lock(&lock);
	err = soft_eth_attach(&args, port, &dev);
	if (!err)
		*device = count_opening(dev);
	pthread_mutex_unlock(&lock);
	plv_devargs_free(&args);
	return err;
}

int
plv_adapter_list(struct plv_adapter *adapters, unsigned int capacity)
{
	NO_CANCEL;

	if (capacity && !adapters)
		return plv_fail(EINVAL, "plv_adapter_list: adapters is NULL");

	struct plv_pci_info *found = calloc(capacity ?: 1, sizeof(*found));

	if (!found)
		return plv_fail(ENOMEM, "out of memory");

	unsigned int count = plv_pci_scan(ERDMA_PCI_VENDOR, ERDMA_PCI_DEVICE, found, capacity);

	for (unsigned int i = 0; i < RTE_MIN(count, capacity); i++) {
		adapters[i] =
			(struct plv_adapter){ .bound = strcmp(found[i].driver, "vfio-pci") == 0,
					      .numa_node = found[i].node };
		snprintf(adapters[i].address, sizeof(adapters->address), "%s", found[i].name);
	}
	free(found);
	return (int)count;
}

int
plv_device_open(const char *name, struct plv_device **device)
{
	NO_CANCEL;
	const struct kind *kind;
	struct plv_devargs args;
	int err;

	if (!name || !device)
		return plv_fail(EINVAL, "plv_device_open needs a device string and a result");
	err = plv_devargs_parse(name, &args);
	if (err)
		return err;
	err = find_kind(&args, &kind) ?: open_listed(kind, &args, device);
	plv_devargs_free(&args);
	return err;
}

/* A device that was made by other means than a string has no openings, and is in no list. */
int
plv_device_close(struct plv_device *device)
{
	NO_CANCEL;
	int err = 0;

	if (!device)
		return 0;
	PLV_REQUIRE_OWNER(device);
	pthread_mutex_lock(&lock);
	if (device->openings > 1) {
		device->openings--;
	} else {
		err = plv_device_check_unused(device);
		if (!err && device->openings)
			LIST_REMOVE(device, link);
		if (!err)
			device->ops->close(device);
	}
	pthread_mutex_unlock(&lock);
	return err;
}
