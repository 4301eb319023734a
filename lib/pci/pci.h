/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A PCI function as its driver sees it: reset, mastering the bus, with MSI-X enabled.
 * A back end embeds this structure in its own, and fills in all of it.
 */
#ifndef PLV_PCI_PCI_H
#define PLV_PCI_PCI_H

#include "mem/dma.h"

#define PLV_PCI_MAX_BARS 6
#define PLV_PCI_MAX_VECTORS 32
#define PLV_PCI_NAME_SIZE 32

struct plv_pci_id {
	uint16_t vendor, device;
};

struct plv_pci_bar {
	void *addr;
	size_t size; /* 0 unless it is mapped */
};

struct plv_pci {
	char name[PLV_PCI_NAME_SIZE]; /* for messages: "0000:00:05.0" */
	struct plv_pci_bar bars[PLV_PCI_MAX_BARS];
	int node; /* NUMA node, or PLV_ANY_NODE */
	uint32_t vector_count;
	int vector_fds[PLV_PCI_MAX_VECTORS]; /* non-blocking eventfds, which the back end closes */
	struct plv_dma_space *dma;
	/* Turn bus mastering off, for a device that ignores a reset. May be NULL. */
	void (*stop)(struct plv_pci *pci);
	void (*close)(struct plv_pci *pci);
};

/* Stop the function's DMA and free it. The driver has released its ranges and buffers. */
static inline void
plv_pci_close(struct plv_pci *pci)
{
	pci->close(pci);
}

#endif
