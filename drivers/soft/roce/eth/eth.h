/* SPDX-License-Identifier: BSD-3-Clause */
/* RoCEv2 on a DPDK port, as the registry sees it. */
#ifndef PLV_ETH_H
#define PLV_ETH_H

#include <pollverbs/dpdk.h>

#include "verbs/devargs.h"

extern const char *const soft_eth_keys[];
plv_open_fn soft_eth_open;
int soft_eth_attach(const struct plv_devargs *args, const struct plv_dpdk_port *port,
		    struct plv_device **dev);

#endif
