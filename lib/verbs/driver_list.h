/* SPDX-License-Identifier: BSD-3-Clause */
/* How a driver describes itself, and the list of those that are linked. */
#ifndef PLV_VERBS_DRIVER_LIST_H
#define PLV_VERBS_DRIVER_LIST_H

#include "verbs/devargs.h"

struct plv_dpdk_port;
struct plv_pci_id;

struct plv_driver {
	const char *name; /* what its device strings start with, unless it has PCI IDs */
	/* Ends with a zero entry. The strings of such a driver start with a PCI address. */
	const struct plv_pci_id *pci_ids;
	const char *const *keys; /* ends with NULL; open() sees no others */
	/* May be NULL. It runs first, and under no lock, as a name server may be slow. */
	int (*find_address)(const struct plv_devargs *args, struct plv_named_address *address);
	int (*open)(const struct plv_devargs *args, struct plv_device **dev);
	/* For plv_dpdk_attach(); may be NULL. It checks the string itself. */
	int (*attach)(const struct plv_devargs *args, const struct plv_dpdk_port *port,
		      struct plv_device **dev);
	SLIST_ENTRY(plv_driver) link;
};

/* In order of name. It does not change once the program's own constructors run. */
extern SLIST_HEAD(plv_drivers, plv_driver) plv_drivers;

void plv_driver_register(struct plv_driver *driver);

/* Define and register a driver: PLV_DRIVER(udp, .keys = keys, .open = open_udp). */
#define PLV_DRIVER(NAME, ...)                                                                      \
	struct plv_driver plv_driver_##NAME = { .name = #NAME, __VA_ARGS__ };                      \
	static __attribute__((constructor(101))) void register_##NAME(void)                        \
	{                                                                                          \
		plv_driver_register(&plv_driver_##NAME);                                           \
	}                                                                                          \
	extern struct plv_driver plv_driver_##NAME

/* The driver whose strings start with `kind`. -ENODEV, naming the kinds that there are. */
int plv_driver_find(const char *kind, const struct plv_driver **driver);

/* Open a device for the library's own use, past the registry's list. ops->close() ends it. */
int plv_driver_open(const char *name, struct plv_device **dev);

#endif
