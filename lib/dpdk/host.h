/* SPDX-License-Identifier: BSD-3-Clause */
/* In an application that has started EAL, the library uses its hugepages and its log. */
#ifndef PLV_DPDK_HOST_H
#define PLV_DPDK_HOST_H

#include "mem/region.h"

/* NULL unless the application has started EAL, with hugepages. */
const struct plv_heap *plv_eal_heap(void);

#endif
