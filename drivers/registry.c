/* SPDX-License-Identifier: BSD-3-Clause */
/* From a device string to a driver, and the devices that this process has open. */
#include "registry.h"

#include <stdio.h>
#include <unistd.h>

#include <pollverbs/dpdk.h>

#include "base/args.h"
#include "pci/scan.h"
#include "verbs/driver_list.h"
#include "verbs/gid.h"

#define PARENT_WAIT_NS (500 * PLV_MS)
#define PARENT_NAP_US 2000

struct adapters {
	struct plv_adapter *list;
	unsigned int capacity, count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, plv_device) devices = LIST_HEAD_INITIALIZER(devices);

/* In a child of a process that has devices: daemon() returns before the parent has ended. */
static uint64_t parent_leaves_by;

/* With NULL, any driver of PCI functions. */
static const struct plv_driver *
driver_of(const struct plv_pci_id *wanted)
{
	const struct plv_driver *driver;

	SLIST_FOREACH(driver, &plv_drivers, link)
		for (const struct plv_pci_id *id = driver->pci_ids; id && id->vendor; id++)
			if (!wanted || !memcmp(id, wanted, sizeof(*id)))
				return driver;
	return NULL;
}

/* Fills `function` if the string starts with a PCI address. */
static int
find_driver(const char *kind, struct plv_pci_info *function, const struct plv_driver **driver)
{
	if (!PLV_WITH_PCI || !plv_pci_is_address(kind))
		return plv_driver_find(kind, driver);
	/* A driver reports an absent function, after any mistake in the string. */
	*driver = driver_of(plv_pci_find(kind, function) == 0 ? &function->id : NULL);
	if (!*driver)
		return plv_fail(ENODEV,
				"%s is a %04x:%04x device, which no driver takes; open an Ethernet "
				"adapter as eth,ip=ADDR/LEN,port=%s",
				kind, function->id.vendor, function->id.device, kind);
	return 0;
}

/* A wildcard device is known only by that, and not by the addresses at which it answers. */
static bool
has_gid(const struct plv_device *dev, const struct plv_gid *gid)
{
	const struct plv_gid *first = &dev->port.gids[0];
	const struct plv_gid own = dev->host_gids ? plv_gid_any(plv_gid_is_ipv4(first)) : *first;

	return plv_gid_equal(gid, &own);
}

/* `ip` may end in a prefix length. */
static bool
has_address(const struct plv_device *dev, const char *ip)
{
	char text[PLV_GID_TEXT_SIZE];
	struct plv_gid gid;

	snprintf(text, sizeof(text), "%.*s", (int)strcspn(ip, "/"), ip);
	return plv_gid_parse(text, &gid) == 0 && has_gid(dev, &gid);
}

static bool
is_named(const struct plv_device *dev, const char *kind)
{
	size_t length = strcspn(dev->info.name, ",");

	return strlen(kind) == length && strncmp(dev->info.name, kind, length) == 0;
}

static bool
is_on_interface(const struct plv_device *dev, const char *interface)
{
	const char *own = strstr(dev->info.name, ",iface=");

	own = own ? own + strlen(",iface=") : "";
	return *own && strcspn(own, ",") == strlen(interface) &&
	       strncmp(own, interface, strlen(interface)) == 0;
}

static bool
is_at(const struct plv_device *dev, const struct plv_devargs *args)
{
	const char *ip = plv_devargs_get(args, "ip"), *interface = plv_devargs_get(args, "iface");

	if (args->address.is_known)
		return has_gid(dev, &args->address.gid);
	return (ip || interface) && (!ip || has_address(dev, ip)) &&
	       (!interface || is_on_interface(dev, interface));
}

/* An adapter is known by its PCI address, and any other device by its kind, and its IP address or
 * interface. */
static struct plv_device *
find_open(const struct plv_driver *driver, const char *pci_name, const struct plv_devargs *args)
{
	struct plv_device *dev;

	/* Two cards may have one address. The driver of those that have names knows its own. */
	if (plv_devargs_get(args, "dev"))
		return NULL;
	LIST_FOREACH(dev, &devices, link)
		if (driver->pci_ids ? is_named(dev, pci_name)
				    : is_named(dev, driver->name) && is_at(dev, args))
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

void
plv_each_device(void (*visit)(struct plv_device *dev, void *context), void *context)
{
	struct plv_device *dev;

	GUARD_MUTEX(&lock);
	LIST_FOREACH(dev, &devices, link)
		visit(dev, context);
}

static __attribute__((constructor)) void
watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_devices);
}

/* Under the lock. */
static struct plv_device *
count_opening(struct plv_device *dev)
{
	static uint32_t next_id;

	if (dev->openings++ == 0) {
		dev->id = next_id++;
		LIST_INSERT_HEAD(&devices, dev, link);
		plv_device_publish(dev);
	}
	return dev;
}

int
plv_device_open(const char *name, struct plv_device **device)
{
	NO_CANCEL;
	PLV_DEVARGS(args);
	struct plv_pci_info function = { 0 };
	const struct plv_driver *driver;
	struct plv_device *dev;
	int err;

	if (!name || !device)
		return plv_fail(EINVAL, "plv_device_open needs a device string and a result");
	err = plv_devargs_parse(name, &args) ?: find_driver(args.kind, &function, &driver);
	err = err ?: plv_devargs_check(&args, driver->keys);
	if (!err && driver->find_address)
		err = driver->find_address(&args, &args.address);
	if (err)
		return err;
	GUARD_MUTEX(&lock);
	dev = find_open(driver, function.name, &args);
	err = dev ? 0 : driver->open(&args, &dev);
	while ((err == -EADDRINUSE || err == -EBUSY) && plv_now_ns() < parent_leaves_by) {
		usleep(PARENT_NAP_US);
		err = driver->open(&args, &dev);
	}
	if (err)
		return err;
	if (!dev->openings)
		dev->is_bare = !plv_devargs_get(&args, "ip") && !plv_devargs_get(&args, "iface") &&
			       !dev->connector && plv_gid_is_loopback(&dev->port.gids[0]);
	*device = count_opening(dev);
	return 0;
}

int
plv_dpdk_attach(const char *name, const struct plv_dpdk_port *port, struct plv_device **device)
{
	NO_CANCEL;
	const struct plv_driver *driver;
	PLV_DEVARGS(args);
	struct plv_device *dev;

	PLV_REQUIRE(name);
	PLV_REQUIRE(port);
	PLV_REQUIRE(device);
	SLIST_FOREACH(driver, &plv_drivers, link)
		if (driver->attach)
			break;
	if (!driver)
		return plv_fail(ENOTSUP, "this build of pollverbs has no driver for DPDK ports: "
					 "add eth to its `drivers` option");

	int err = plv_devargs_parse(name, &args);

	if (err)
		return err;
	GUARD_MUTEX(&lock);
	err = driver->attach(&args, port, &dev);
	if (!err)
		*device = count_opening(dev);
	return err;
}

static void
list_if_driven(const struct plv_pci_info *function, void *context)
{
	const struct plv_pci_id id = function->id;
	const struct plv_driver *driver = driver_of(&id);
	struct adapters *found = context;

	if (!driver || found->count++ >= found->capacity)
		return;

	struct plv_adapter *adapter = &found->list[found->count - 1];

	*adapter = (struct plv_adapter){ .bound = strcmp(function->driver, "vfio-pci") == 0,
					 .numa_node = function->node };
	snprintf(adapter->address, sizeof(adapter->address), "%s", function->name);
	snprintf(adapter->driver, sizeof(adapter->driver), "%s", driver->name);
}

int
plv_adapter_list(struct plv_adapter *adapters, unsigned int capacity)
{
	NO_CANCEL;
	struct adapters found = { adapters, capacity, 0 };

	if (capacity && !adapters)
		return plv_fail(EINVAL, "plv_adapter_list: adapters is NULL");
	if (PLV_WITH_PCI)
		plv_pci_scan(list_if_driven, &found);
	return (int)found.count;
}

/* A device that was made by other means than a string has no openings, and is in no list. */
int
plv_device_close(struct plv_device *device)
{
	NO_CANCEL;

	if (!device)
		return 0;
	PLV_REQUIRE_OWNER(device);
	GUARD_MUTEX(&lock);
	if (device->openings > 1) {
		device->openings--;
		return 0;
	}
	if (plv_device_check_unused(device))
		return -EBUSY;
	if (device->openings)
		LIST_REMOVE(device, link);
	device->ops->close(device);
	return 0;
}
