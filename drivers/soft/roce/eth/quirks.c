/* SPDX-License-Identifier: BSD-3-Clause */
/* These facts are from the sources of DPDK 22.11. */
#include "soft/roce/eth/quirks.h"

#include <linux/bpf.h>

#include "dpdk/pool.h"

static const struct eth_quirks known[] = {
	/*
	 * The pool is the socket's UMEM, whose chunks cannot exceed a page. The fill ring takes
	 * 2048 mbufs, and sent ones come back only once there are 1024.
	 */
	{ .driver = "net_af_xdp",
	  .longest_frame = PLV_PAGE_POOL_ROOM - XDP_PACKET_HEADROOM,
	  .extra_mbufs = 2048 + 1024,
	  .needs_page_pool = true },
	/* A buffer has at most 4096 bytes, two of them padding, and buffers are not chained. */
	{ .driver = "net_gve", .longest_frame = 4096 - 2 },
	/*
	 * A queue whose interrupt is masked writes descriptors back only by the cache line. ice
	 * and iavf set WB_ON_ITR against that, but here a lone frame would wait for three more.
	 */
	{ .driver = "net_i40e", .masking_delays_frames = true },
	/* A receive queue has two rings. */
	{ .driver = "net_vmxnet3", .extra_mbufs = 512 },
};

const struct eth_quirks *
eth_quirks_of(const char *driver)
{
	static const struct eth_quirks none;

	for (size_t i = 0; i < RTE_DIM(known); i++)
		if (strcmp(known[i].driver, driver) == 0)
			return &known[i];
	return &none;
}
