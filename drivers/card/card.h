/* SPDX-License-Identifier: BSD-3-Clause */
/* How the driver of a PCI function opens a device, on a card or on its model. */
#ifndef PLV_CARD_CARD_H
#define PLV_CARD_CARD_H

#include "pci/pci.h"
#include "verbs/devargs.h"

/*
 * Start the adapter whose BAR0 `pci` has mapped. It takes `pci` over, which is closed with the
 * device, or at once on failure. `ip` and `gateway`, a next hop to everywhere, may be NULL.
 */
typedef int plv_card_open_fn(struct plv_pci *pci, const struct plv_gid *ip,
			     const uint8_t gateway[6], const char *name,
			     const struct plv_devargs *args, struct plv_device **dev);

/* Take the function that a device string names from vfio-pci, for `open`. Reads `ip` and `noiommu`.
 */
int plv_card_open(const struct plv_devargs *args, plv_card_open_fn *open, struct plv_device **dev);

/* A zeroed device of `size` bytes, whose public part is set up. On failure `pci` is closed. */
int plv_card_alloc(struct plv_pci *pci, size_t size, const struct plv_ops *ops, const char *name,
		   const char *driver, struct plv_device **dev);

/* Hand the device out, or after an error close it. Returns `err`. */
int plv_card_finish_opening(struct plv_device *dev, int err, struct plv_device **opened);

#endif
