/* SPDX-License-Identifier: BSD-3-Clause */
/* What dma.c and dma_alloc.c share. */
#ifndef PLV_MEM_DMA_SPACE_H
#define PLV_MEM_DMA_SPACE_H

#include <pthread.h>
#include <sys/queue.h>

#include "mem/dma.h"
#include "mem/interval.h"

#define PLV_DMA_SLAB_CLASSES 7 /* 64 to 4096 bytes */

struct plv_dma_space {
	struct plv_dma_backend backend;

	pthread_mutex_t lock;
	struct plv_interval *pieces;   /* of ranges in regions, by virtual address */
	struct plv_interval *mappings; /* by IOVA; empty without an IOMMU */
	uint32_t mapping_count;
	uint64_t next_alias; /* where the search for a free IOVA resumes */

	pthread_mutex_t slab_lock;				    /* taken before `lock` */
	LIST_HEAD(, plv_dma_slab) open_slabs[PLV_DMA_SLAB_CLASSES]; /* those with a free slot */
};

#endif
