/* SPDX-License-Identifier: BSD-3-Clause */
/* A PCI function that is bound to vfio-pci. */
#ifndef PLV_PCI_VFIO_H
#define PLV_PCI_VFIO_H

#include "pci/scan.h"

/*
 * Take the function at an address, and map BAR n for each bit n of `bars`. A function with no
 * IOMMU is refused unless `allow_noiommu`; one with an IOMMU always uses it.
 */
int plv_vfio_open(const char *address, unsigned int bars, bool allow_noiommu, struct plv_pci **pci);

#endif
