/* SPDX-License-Identifier: BSD-3-Clause */
#include "card/card.h"

#include <stdio.h>

#include "dpdk/host.h"
#include "pci/vfio.h"
#include "verbs/gid.h"

int
plv_card_open(const struct plv_devargs *args, plv_card_open_fn *open, struct plv_device **dev)
{
	char name[sizeof((*dev)->info.name)], text[PLV_GID_TEXT_SIZE];
	const struct plv_heap *heap = plv_eal_heap();
	bool noiommu = false;
	struct plv_pci *pci;
	struct plv_gid ip;
	const int has_ip = plv_devargs_gid(args, "ip", &ip);
	int err;

	if (has_ip < 0 || plv_devargs_switch(args, "noiommu", &noiommu) < 0)
		return -EINVAL;
	if (has_ip && plv_gid_is_any(&ip))
		return plv_fail(EINVAL, "ip=%s is not the address of one host",
				plv_gid_format(&ip, text));
	err = plv_vfio_open(args->kind, 1u << 0, noiommu, &pci);
	if (err)
		return err;
	snprintf(name, sizeof(name), "%s%s%s%s", pci->name, has_ip ? ",ip=" : "",
		 has_ip ? plv_gid_format(&ip, text) : "", noiommu ? ",noiommu=1" : "");
	plv_dma_use_heap(pci->dma, heap);
	err = open(pci, has_ip ? &ip : NULL, NULL, name, args, dev);
	if (!err)
		(*dev)->heap = heap;
	return err;
}

int
plv_card_alloc(struct plv_pci *pci, size_t size, const struct plv_ops *ops, const char *name,
	       const char *driver, struct plv_device **dev)
{
	struct plv_device *made = plv_zalloc(size);
	const int err = made ? plv_device_init(made, ops) : plv_fail(ENOMEM, "out of memory");

	if (err) {
		free(made);
		plv_pci_close(pci);
		return err;
	}
	snprintf(made->info.name, sizeof(made->info.name), "%s", name);
	snprintf(made->info.driver, sizeof(made->info.driver), "%s", driver);
	*dev = made;
	return 0;
}

int
plv_card_finish_opening(struct plv_device *dev, int err, struct plv_device **opened)
{
	char cause[512];

	if (!err) {
		*opened = dev;
		return 0;
	}
	/* Closing may fail too, and would hide the first cause. */
	snprintf(cause, sizeof(cause), "%s", plv_last_error());
	dev->ops->close(dev);
	return plv_fail(-err, "%s", cause);
}
