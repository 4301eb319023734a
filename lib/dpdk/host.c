/* SPDX-License-Identifier: BSD-3-Clause */
#include "dpdk/host.h"

#include <stdatomic.h>

#include <rte_eal.h>
#include <rte_log.h>
#include <rte_malloc.h>
#include <rte_memory.h>

#include "base/error.h"
#include "dpdk/eal.h"

static int log_type;

static bool
log_to_host(enum plv_log_level level, bool is_shown_by_default, const char *text)
{
	static const uint32_t levels[] = { [PLV_LOG_ERROR] = RTE_LOG_ERR,
					   [PLV_LOG_WARNING] = RTE_LOG_WARNING,
					   [PLV_LOG_INFO] = RTE_LOG_INFO,
					   [PLV_LOG_DEBUG] = RTE_LOG_DEBUG };

	if (!plv_eal_is_hosts())
		return false;
	rte_log(RTE_MIN(levels[level], is_shown_by_default ? RTE_LOG_NOTICE : RTE_LOG_DEBUG),
		log_type, "pollverbs: %s\n", text);
	return true;
}

/* At once, so that the application can set the type's level whenever it likes. */
static __attribute__((constructor)) void
register_log_type(void)
{
	log_type = rte_log_register_type_and_pick_level("pmd.rdma.pollverbs", RTE_LOG_NOTICE);
	if (log_type >= 0)
		plv_log_offer_to(log_to_host);
}

/* Remote memory beats none. */
static void *
alloc_block(size_t length, int node, size_t *page_size)
{
	static atomic_flag has_warned;
	void *block =
		node < 0 ? NULL : rte_zmalloc_socket("pollverbs", length, PLV_HUGEPAGE_2M, node);

	block = block ?: rte_zmalloc_socket("pollverbs", length, PLV_HUGEPAGE_2M, SOCKET_ID_ANY);
	if (block)
		*page_size = rte_mem_virt2memseg_list(block)->page_sz;
	else if (!atomic_flag_test_and_set(&has_warned))
		plv_log(PLV_LOG_WARNING,
			"EAL's heap has no room for %zu MiB, so the adapter takes memory beside "
			"it; "
			"give EAL more hugepages, or raise its -m, --socket-mem or --socket-limit",
			length >> 20);
	return block;
}

/* With --no-huge the heap is small, and no better than the library's own memory. */
const struct plv_heap *
plv_eal_heap(void)
{
	static const struct plv_heap heap = { alloc_block, rte_free };

	return plv_eal_is_hosts() && rte_eal_has_hugepages() ? &heap : NULL;
}
