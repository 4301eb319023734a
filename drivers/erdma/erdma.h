/* SPDX-License-Identifier: BSD-3-Clause */
/* The poll-mode driver for the Alibaba ERDMA adapter. */
#ifndef PLV_ERDMA_H
#define PLV_ERDMA_H

#include "card/card.h"

/*
 * The keys that erdma_open() reads, for a list of known keys:
 *   max_page_shift  log2 of the largest page in a region's table, 12 to 30
 *   cmd_timeout_ms  how long the adapter may take over a command or a reset
 *   mtu             of the link, in bytes
 *   congestion      iWARP: the congestion control, in place of the adapter's default
 *   port_base       iWARP: the first of 16 TCP ports, the same at both ends
 *   read_sink       iWARP: how a READ's buffer gets the remote write right
 *   next_hop        RoCEv2: the MAC address for all packets, in place of the kernel's answer
 *   recv_doorbell   "burst" rings once for a list of receives
 */
#define ERDMA_KEYS                                                                                 \
	"max_page_shift", "cmd_timeout_ms", "mtu", "congestion", "port_base", "read_sink",         \
		"next_hop", "recv_doorbell"

/* Without an address it has the paired interface's. The gateway counts only if there is none. */
plv_card_open_fn erdma_open;

/* The function under a device, or NULL if it is another driver's. */
struct plv_pci *erdma_pci(struct plv_device *dev);

#endif
