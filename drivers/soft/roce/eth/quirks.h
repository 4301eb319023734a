/* SPDX-License-Identifier: BSD-3-Clause */
/* What DPDK's drivers do that struct rte_eth_dev_info does not tell. */
#ifndef PLV_ETH_QUIRKS_H
#define PLV_ETH_QUIRKS_H

#include <stdbool.h>
#include <stdint.h>

struct eth_quirks {
	const char *driver;
	uint32_t longest_frame; /* that it receives whole, whatever its MTU; 0 if there is none */
	uint32_t extra_mbufs;	/* that a pair of queues holds beyond one for each descriptor */
	bool needs_page_pool;
	bool masking_delays_frames;
};

/* Never NULL. */
const struct eth_quirks *eth_quirks_of(const char *driver);

#endif
