/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A device's view of memory. Thread-safe.
 *
 * Ranges that overlap in a region (region.h) share the back end's mappings, which are
 * counted and only ever removed whole. Other memory is mapped anew for each range, at
 * another IOVA if need be: the process may have replaced the pages that an older range
 * pinned there, and nothing tells us. Hence IOVA = VA is usual but never promised.
 */
#ifndef PLV_MEM_DMA_H
#define PLV_MEM_DMA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PLV_DMA_MAX_IOVA_RANGES 16

struct plv_dma_space;
struct plv_dma_range;
struct plv_heap;
struct plv_mr_layout;

struct plv_iova_range {
	uint64_t first;
	uint64_t last;
};

/*
 * Callbacks get whole host pages, run one at a time, and fail through plv_fail().
 * A back end has either `map` and `unmap`, or without an IOMMU the next three.
 */
struct plv_dma_backend {
	/* -EFAULT if the memory is absent, or `writable` and it is not. IOVAs never overlap. */
	int (*map)(void *context, void *addr, uint64_t iova, size_t length, bool writable);
	/* Always exactly one earlier map. */
	void (*unmap)(void *context, uint64_t iova, size_t length);
	/* Keep pages where they are, and cut *length to the leading ones that *pin holds. */
	int (*pin)(void *context, void *addr, size_t *length, bool writable, void **pin);
	/* The physical address of a pin's page. Cuts *length to what is contiguous there. */
	uint64_t (*resolve)(const void *pin, const void *addr, size_t *length);
	void (*unpin)(void *pin);
	void *context;
	int node;		   /* for plv_dma_alloc(); may be PLV_ANY_NODE */
	uint32_t max_mappings;	   /* 0: no limit */
	uint32_t iova_range_count; /* 0: every IOVA below 2^57 is valid, but for the first page */
	struct plv_iova_range iova_ranges[PLV_DMA_MAX_IOVA_RANGES]; /* valid IOVAs, ascending */
};

/* Copies `backend`. */
int plv_dma_space_create(const struct plv_dma_backend *backend, struct plv_dma_space **result);
/* Before any plv_dma_alloc(): take buffers from this heap (region.h), if it is not NULL. */
void plv_dma_use_heap(struct plv_dma_space *space, const struct plv_heap *heap);
/* Every range and buffer must have been released. NULL is allowed. */
void plv_dma_space_destroy(struct plv_dma_space *space);

/*
 * Make bytes reachable, at any alignment. Where other ranges cover them in a region this
 * makes no system call. The memory must stay mapped in the process until plv_dma_unmap().
 */
int plv_dma_map(struct plv_dma_space *space, void *addr, size_t length, bool writable,
		struct plv_dma_range **range);

/* The same for `length` bytes that start `offset` bytes into the first of a list of pages. */
int plv_dma_map_pages(struct plv_dma_space *space, void *const *pages, size_t page_size,
		      size_t offset, size_t length, bool writable, struct plv_dma_range **result);

/* One of those two, for a region's layout that has been checked. */
int plv_dma_map_layout(struct plv_dma_space *space, const struct plv_mr_layout *layout,
		       bool writable, struct plv_dma_range **range);

/* NULL is allowed. */
void plv_dma_unmap(struct plv_dma_range *range);

struct plv_dma_run {
	uint64_t iova;
	uint64_t length; /* bytes that are contiguous from `iova` */
};

size_t plv_dma_length(const struct plv_dma_range *range);

/* Where a range's byte is; valid as long as the range. Takes no lock. offset < its length. */
struct plv_dma_run plv_dma_run(const struct plv_dma_range *range, size_t offset);

/* Memory that a driver shares with its device: rings, records, table pages. */
struct plv_dma_buffer {
	void *addr;
	uint64_t iova; /* of the first byte */
	size_t length;
	struct plv_dma_range *range; /* NULL below 4 KiB, where buffers share pages */
	struct plv_dma_slab *slab;
};

/*
 * Zeroed and writable. From 4 KiB up it is page-aligned; below, it is aligned to its
 * size rounded up to a power of two, at least 64. Without an IOMMU, `contiguous` can
 * fail beyond 2 MiB.
 */
int plv_dma_alloc(struct plv_dma_space *space, size_t length, bool contiguous,
		  struct plv_dma_buffer *buffer);
/* Zeroes *buffer; one that is all zero already is allowed. */
void plv_dma_free(struct plv_dma_space *space, struct plv_dma_buffer *buffer);

#endif
