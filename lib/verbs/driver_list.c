/* SPDX-License-Identifier: BSD-3-Clause */
#include "verbs/driver_list.h"

#include <stdio.h>

struct plv_drivers plv_drivers;

void
plv_driver_register(struct plv_driver *driver)
{
	struct plv_driver **place = &SLIST_FIRST(&plv_drivers);

	while (*place && strcmp((*place)->name, driver->name) < 0)
		place = &SLIST_NEXT(*place, link);
	SLIST_NEXT(driver, link) = *place;
	*place = driver;
}

int
plv_driver_find(const char *kind, const struct plv_driver **driver)
{
	const char *pci = "";
	char known[128] = "";

	SLIST_FOREACH(*driver, &plv_drivers, link) {
		if ((*driver)->pci_ids)
			pci = "a PCI address such as 0000:00:05.0";
		else if (strcmp((*driver)->name, kind) == 0)
			return 0;
		else
			snprintf(known + strlen(known), sizeof(known) - strlen(known), "%s%s",
				 *known ? ", " : "", (*driver)->name);
	}
	return plv_fail(ENODEV, "there is no device \"%s\"; the kinds are: %s%s%s", kind, known,
			*known && *pci ? ", or " : "", pci);
}

int
plv_driver_open(const char *name, struct plv_device **dev)
{
	const struct plv_driver *driver;
	PLV_DEVARGS(args);
	int err = plv_devargs_parse(name, &args) ?: plv_driver_find(args.kind, &driver);

	err = err ?: plv_devargs_check(&args, driver->keys);
	return err ?: driver->open(&args, dev);
}
