/* SPDX-License-Identifier: BSD-3-Clause */
/* The poll-mode driver for a virtual function of an NVIDIA ConnectX, with a RoCEv2 port. */
#ifndef PLV_MLX5_H
#define PLV_MLX5_H

#include "card/card.h"

/*
 * The keys that hca_open() reads, for a list of known keys:
 *   cmd_timeout_ms  how long the firmware may take over a command, or to start
 *   mtu             of the link, in bytes
 *   next_hop        the MAC address for all packets
 * It also reads `iface`, an interface of the kernel's on the same network that knows the
 * neighbours.
 */
#define HCA_KEYS "cmd_timeout_ms", "mtu", "next_hop"

/* Without an address it has its link-local one. */
plv_card_open_fn hca_open;

/* The function under a device, or NULL if it is another driver's. */
struct plv_pci *hca_pci(struct plv_device *dev);

#endif
