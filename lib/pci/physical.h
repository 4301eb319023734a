/* SPDX-License-Identifier: BSD-3-Clause */
/* Physical addresses, for a device with no IOMMU. */
#ifndef PLV_PCI_PHYSICAL_H
#define PLV_PCI_PHYSICAL_H

#include "mem/dma.h"
#include "mem/pin.h"

struct plv_physical {
	int pagemap;
	int page_flags;
	struct plv_pins pins;
};

/* Fill in the callbacks and context of `backend`. `physical` must outlive its space. */
int plv_physical_open(struct plv_physical *physical, struct plv_dma_backend *backend);
void plv_physical_close(struct plv_physical *physical);

#endif
