/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A mempool that is a plain stack. DPDK's own pools avoid atomic operations only
 * on registered lcores, and registering the host's threads would bar secondary
 * processes. A stack also hands out the mbuf that is warmest in the cache.
 */
#include "dpdk/pool.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rte_errno.h>
#include <rte_malloc.h>

#define OPS_NAME "pollverbs_stack"

struct stack {
	unsigned int depth;
	void *objects[];
};

static int
stack_alloc(struct rte_mempool *pool)
{
	pool->pool_data =
		rte_zmalloc_socket(OPS_NAME, sizeof(struct stack) + pool->size * sizeof(void *),
				   RTE_CACHE_LINE_SIZE, pool->socket_id);
	return pool->pool_data ? 0 : -ENOMEM;
}

static void
stack_free(struct rte_mempool *pool)
{
	rte_free(pool->pool_data);
}

static int
stack_put(struct rte_mempool *pool, void *const *objects, unsigned int count)
{
	struct stack *stack = pool->pool_data;

	while (count--)
		stack->objects[stack->depth++] = *objects++;
	return 0;
}

static int
stack_get(struct rte_mempool *pool, void **objects, unsigned int count)
{
	struct stack *stack = pool->pool_data;

	if (unlikely(count > stack->depth))
		return -ENOBUFS;
	while (count--)
		*objects++ = stack->objects[--stack->depth];
	return 0;
}

static unsigned int
stack_count(const struct rte_mempool *pool)
{
	return ((const struct stack *)pool->pool_data)->depth;
}

static const char *ops_name = OPS_NAME;

/* DPDK's table of pool drivers is small. If the host has filled it, a ring does the job. */
static void
register_ops(void)
{
	static const struct rte_mempool_ops ops = {
		.name = OPS_NAME,
		.alloc = stack_alloc,
		.free = stack_free,
		.enqueue = stack_put,
		.dequeue = stack_get,
		.get_count = stack_count,
	};

	if (rte_mempool_register_ops(&ops) < 0)
		ops_name = "ring_sp_sc";
}

static struct rte_mempool *
create(const char *name, unsigned int count, uint32_t room, int node)
{
	return rte_pktmbuf_pool_create_by_ops(name, count, 0, 0, room + RTE_PKTMBUF_HEADROOM, node,
					      ops_name);
}

static void
free_pages(struct rte_mempool_memhdr *chunk __rte_unused, void *pages)
{
	rte_free(pages);
}

/* DPDK would pad the objects and start anywhere in a page, while af_xdp takes them for an array. */
static struct rte_mempool *
create_of_pages(const char *name, unsigned int count, uint32_t room, int node)
{
	const size_t size = (size_t)count * PLV_POOL_PAGE;
	void *pages = rte_malloc_socket(name, size, getpagesize(), node);
	struct rte_mempool *pool = rte_mempool_create_empty(
		name, count, sizeof(struct rte_mbuf) + RTE_PKTMBUF_HEADROOM + room, 0,
		sizeof(struct rte_pktmbuf_pool_private), node,
		RTE_MEMPOOL_F_NO_SPREAD | RTE_MEMPOOL_F_NO_IOVA_CONTIG);

	if (pages && pool && rte_mempool_set_ops_byname(pool, ops_name, NULL) == 0 &&
	    rte_mempool_populate_iova(pool, pages, RTE_BAD_IOVA, size, free_pages, pages) > 0) {
		rte_pktmbuf_pool_init(pool, NULL);
		rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
		return pool;
	}
	rte_mempool_free(pool);
	rte_free(pages);
	rte_errno = ENOMEM;
	return NULL;
}

/* Without hugepages, the first packet in each mbuf might otherwise take a page fault. */
static void
populate(struct rte_mempool *pool __rte_unused, void *context __rte_unused,
	 struct rte_mempool_memhdr *chunk, unsigned int index __rte_unused)
{
	const size_t before = (uintptr_t)chunk->addr % getpagesize();

	madvise((char *)chunk->addr - before, before + chunk->len, MADV_POPULATE_WRITE);
}

static int
get(typeof(create) *make, const char *name, unsigned int count, uint32_t room, int node,
    struct rte_mempool **pool)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, register_ops);
	*pool = rte_mempool_lookup(name) ?: make(name, count, room, node);
	if (!*pool && node != SOCKET_ID_ANY)
		*pool = make(name, count, room, SOCKET_ID_ANY);
	if (!*pool)
		return -rte_errno;
	rte_mempool_mem_iter(*pool, populate, NULL);
	return 0;
}

int
plv_pool_get(const char *name, unsigned int count, uint32_t room, int node,
	     struct rte_mempool **pool)
{
	return get(create, name, count, room, node, pool);
}

int
plv_page_pool_get(const char *name, unsigned int count, int node, struct rte_mempool **pool)
{
	return get(create_of_pages, name, count, PLV_PAGE_POOL_ROOM, node, pool);
}
