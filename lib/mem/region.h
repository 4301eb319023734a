/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory for queues, tables and data: hugepages where the system has them. Thread-safe. */
#ifndef PLV_MEM_REGION_H
#define PLV_MEM_REGION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PLV_ANY_NODE (-1)
#define PLV_HUGEPAGE_2M ((size_t)1 << 21)
#define PLV_HUGEPAGE_1G ((size_t)1 << 30)

/* The shared-memory file under an allocation, or a heap's block. Small allocations share one. */
struct plv_backing {
	void *base; /* where the whole file is mapped */
	size_t length;
	size_t page_size;
	int fd; /* a memfd, sealed against shrinking, which another process may map; -1 in a heap */
	uint64_t inode; /* tells this file from a later one with the same descriptor */
};

/*
 * Allocate zeroed, page-aligned memory on a NUMA node: in 1 GiB or 2 MiB pages
 * where there are enough, else in ordinary pages. Touching it never raises SIGBUS.
 */
int plv_region_alloc(size_t length, int node, void **addr);

/* Somebody else's hugepages. Blocks are zeroed, and aligned to 2 MiB and a multiple of that. */
struct plv_heap {
	/* NULL if it has no room. */
	void *(*alloc)(size_t length, int node, size_t *page_size);
	void (*free)(void *block);
};

/* The same from a heap, as long as that has room. With NULL it is plv_region_alloc(). */
int plv_region_alloc_from(const struct plv_heap *heap, size_t length, int node, void **addr);

/*
 * Ignores what plv_region_alloc() did not return. With a file's last allocation its
 * pages go too, even if another process maps them. A child of fork() only lets go.
 */
void plv_region_free(void *addr);

/* Whether all of [addr, addr + length) lies in one backing file, and which. */
bool plv_region_find(const void *addr, size_t length, struct plv_backing *backing);

/* ftruncate() that fails with EFBIG beyond the limit on file sizes, and raises no SIGXFSZ. */
int plv_size_file(int fd, size_t length);

/* What to append to the text of an errno from making or mapping shared memory; may be empty. */
const char *plv_limit_remedy(int error);

#endif
