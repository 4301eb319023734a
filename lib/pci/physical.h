/* SPDX-License-Identifier: BSD-3-Clause */
/* Physical addresses, for a device with no IOMMU. Only hugetlb pages stay put unpinned. */
#ifndef PLV_PCI_PHYSICAL_H
#define PLV_PCI_PHYSICAL_H

#include "mem/dma.h"

struct plv_physical {
	int pagemap;
	int page_flags;
};

int plv_physical_open(struct plv_physical *physical);
void plv_physical_close(const struct plv_physical *physical);

/* A DMA back end's `resolve`; the context is the structure above. */
int plv_physical_resolve(void *context, void *addr, bool writable, uint64_t *iova, size_t *length);

#endif
