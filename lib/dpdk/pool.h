/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef PLV_DPDK_POOL_H
#define PLV_DPDK_POOL_H

#include <rte_mbuf.h>

/* The pool of that name, or a new one for one thread at a time: on `node`, if that has room. */
int plv_pool_get(const char *name, unsigned int count, uint32_t room, int node,
		 struct rte_mempool **pool);

#endif
