/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef PLV_DPDK_POOL_H
#define PLV_DPDK_POOL_H

#include <rte_mbuf.h>

/* The pool of that name, or a new one for one thread at a time: on `node`, if that has room. */
int plv_pool_get(const char *name, unsigned int count, uint32_t room, int node,
		 struct rte_mempool **pool);

#define PLV_POOL_PAGE 4096u
#define PLV_PAGE_POOL_ROOM                                                                         \
	(PLV_POOL_PAGE - RTE_CACHE_LINE_SIZE - sizeof(struct rte_mbuf) - RTE_PKTMBUF_HEADROOM)

/* The same, where each mbuf with its headers is one page, and the pages follow each other. */
int plv_page_pool_get(const char *name, unsigned int count, int node, struct rte_mempool **pool);

#endif
