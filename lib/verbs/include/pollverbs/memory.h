/* SPDX-License-Identifier: BSD-3-Clause */
/**
 * @file
 * Protection domains, fast memory, memory regions and windows.
 */
#ifndef POLLVERBS_MEMORY_H
#define POLLVERBS_MEMORY_H

#include <pollverbs/base.h>

#ifdef __cplusplus
extern "C" {
#endif

PLV_API int plv_pd_create(struct plv_device *device, struct plv_pd **pd);
PLV_API int plv_pd_destroy(struct plv_pd *pd);

/**
 * Allocate the fastest kind of memory: zeroed, page-aligned, on the device's
 * NUMA node, in hugepages where the system has them and ordinary pages where
 * not. It still needs registering. A child of fork() shares it. An adapter in a
 * DPDK application takes it from EAL's heap: free it before rte_eal_cleanup().
 */
PLV_API int plv_mem_alloc(struct plv_device *device, size_t length, void **addr);

/** @retval -EBUSY A region of this device still covers some of it. */
PLV_API int plv_mem_free(struct plv_device *device, void *addr);

/** The size of the pages under memory from plv_mem_alloc(); 0 outside the mappings that it uses. */
PLV_API size_t plv_mem_page_size(const void *addr);

/** Rights of a region, and the remote rights of a QP. Local reading is always allowed. */
enum plv_access {
	PLV_ACCESS_LOCAL_WRITE = 1 << 0,
	PLV_ACCESS_REMOTE_WRITE = 1 << 1, /**< A region needs PLV_ACCESS_LOCAL_WRITE with it. */
	PLV_ACCESS_REMOTE_READ = 1 << 2,
	PLV_ACCESS_REMOTE_ATOMIC = 1 << 3, /**< A region needs PLV_ACCESS_LOCAL_WRITE with it. */
	PLV_ACCESS_MW_BIND = 1 << 4,	   /**< Windows may be bound to the region. */
	/** For binding a window of type 2: peers name its first byte 0. */
	PLV_ACCESS_ZERO_BASED = 1 << 5,
	/**
	 * The region is a range of addresses, whatever is mapped there at each access. A request
	 * fails if that is nothing, or if it would write to a read-only page. Not for a page list.
	 */
	PLV_ACCESS_ON_DEMAND = 1 << 6,
};

/** Where a region's bytes are, and the address by which requests name them. */
struct plv_mr_layout {
	uint32_t size;
	uint32_t page_size; /**< Of `pages`: one of the device's page_sizes; 0 means 4096. */
	/** The first byte's address in requests, even if 0. It has that byte's offset in 4 KiB. */
	uint64_t iova;
	uint64_t length;
	void *addr; /**< The first byte of contiguous memory, or NULL with `pages`. */
	/**
	 * Aligned pages in any order; the list is copied. The region starts
	 * (iova % page_size) bytes into the first, and ends in the last.
	 */
	void *const *pages;
	uint64_t page_count;
};

/**
 * Register any memory. Requests use its own addresses. If some of it is unmapped, or freed and
 * so unmapped, requests for that part fail.
 *
 * With PLV_ACCESS_ON_DEMAND, NULL and SIZE_MAX register the whole address space.
 */
PLV_API int plv_mr_reg(struct plv_pd *pd, void *addr, size_t length, uint32_t access,
		       struct plv_mr **mr);

/** Register memory at an address of your choice, or a list of pages under one key. */
PLV_API int plv_mr_reg_layout(struct plv_pd *pd, const struct plv_mr_layout *layout,
			      uint32_t access, struct plv_mr **mr);

/** Make an empty region of up to @p max_pages 4 KiB pages, for PLV_WR_REG_MR. */
PLV_API int plv_mr_alloc(struct plv_pd *pd, uint32_t max_pages, struct plv_mr **mr);

/**
 * Choose the memory that the next PLV_WR_REG_MR of a plv_mr_alloc() region
 * exposes, and give the region a new key. The last registration must have
 * completed and been invalidated. Pages are 4 KiB. It is fastest on memory from
 * plv_mem_alloc() that another region covers. On software devices other memory
 * costs a system call, and one more in a request that grants writing.
 *
 * @retval -EBUSY  The last key is still valid. Software devices only.
 * @retval -EFAULT The memory is not all mapped.
 */
PLV_API int plv_mr_map(struct plv_mr *mr, const struct plv_mr_layout *layout);

/**
 * Deregister. After success no peer touches the memory again.
 *
 * @retval -EBUSY A stopped peer is in the middle of an access. The key is dead,
 *                but the region remains: keep the memory, and call again later.
 *                Or a window is bound to it, and nothing has changed.
 */
PLV_API int plv_mr_dereg(struct plv_mr *mr);

PLV_API uint32_t plv_mr_lkey(const struct plv_mr *mr);
PLV_API uint32_t plv_mr_rkey(const struct plv_mr *mr);

struct plv_mr_info {
	uint32_t size;
	uint32_t access; /**< 0 for a plv_mr_alloc() region, whose rights each request sets. */
	uint64_t iova;
	uint64_t length;
	uint64_t page_size;   /**< Of its translation table; 0 if it needs none. */
	uint64_t table_bytes; /**< The memory that this table takes. */
	uint32_t table_level; /**< 0 (inline, or none) to 3. */
	uint32_t reserved;
};

PLV_API int plv_mr_query(struct plv_mr *mr, struct plv_mr_info *info);

enum plv_prefetch_flag {
	PLV_PREFETCH_WRITE = 1 << 0,	/**< The pages will be written to. */
	PLV_PREFETCH_NO_FAULT = 1 << 1, /**< Check the keys and ranges, but bring in no page. */
};

struct plv_sge;

/**
 * Bring in pages of on-demand regions now, so that no request waits for them.
 *
 * @retval -EFAULT A key is unknown, or a piece is outside its region or not all mapped.
 * @retval -EINVAL A key is not that of an on-demand region.
 * @retval -EPERM  A region is in another PD, or lacks PLV_ACCESS_LOCAL_WRITE for writing.
 */
PLV_API int plv_mr_prefetch(struct plv_pd *pd, const struct plv_sge *sges, unsigned int count,
			    uint32_t flags);

enum plv_mw_type {
	/** Serves every QP of its PD. A bind replaces the last, and one of no bytes ends it. */
	PLV_MW_TYPE_1 = 1,
	/**
	 * The standard's 2B. It serves only the QP that bound it, and stays bound, even after that
	 * QP, until PLV_WR_LOCAL_INV on any QP of its PD or PLV_WR_SEND_INV from that QP's peer.
	 */
	PLV_MW_TYPE_2 = 2,
};

/** Make an unbound window, for PLV_WR_BIND_MW. It counts against max_mr. */
PLV_API int plv_mw_create(struct plv_pd *pd, uint32_t type, struct plv_mw **mw);

/** Destroy a window, bound or not. Afterwards no peer touches memory through it. */
PLV_API int plv_mw_destroy(struct plv_mw *mw);

/** A key for the window's next bind. Only its low byte varies, so it comes again after 256. */
PLV_API uint32_t plv_mw_next_key(struct plv_mw *mw);

#ifdef __cplusplus
}
#endif

#endif
