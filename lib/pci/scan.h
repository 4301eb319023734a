/* SPDX-License-Identifier: BSD-3-Clause */
/* What the kernel says about PCI functions. Nothing here changes one. */
#ifndef PLV_PCI_SCAN_H
#define PLV_PCI_SCAN_H

#include "pci/pci.h"

#define PLV_PCI_DRIVER_SIZE 64

struct plv_pci_info {
	char name[PLV_PCI_NAME_SIZE];	  /* the address, in full */
	char driver[PLV_PCI_DRIVER_SIZE]; /* empty if none is bound */
	struct plv_pci_id id;
	int node;     /* or PLV_ANY_NODE */
	int group;    /* its IOMMU group, or -1 */
	bool noiommu; /* the group is one that VFIO made up */
};

/* Whether the text has the form [DOMAIN:]BUS:DEVICE.FUNCTION, in either case. */
bool plv_pci_is_address(const char *text);

/* Call `visit`, which may not call these functions, for each function of the machine. */
void plv_pci_scan(void (*visit)(const struct plv_pci_info *info, void *context), void *context);

/* Describe the function at an address. -ENODEV if there is none. */
int plv_pci_find(const char *address, struct plv_pci_info *info);

/* List the group's members that other drivers hold, as "ADDRESS (DRIVER), ...". */
void plv_pci_list_conflicts(const struct plv_pci_info *info, char *text, size_t size);

#endif
