/* SPDX-License-Identifier: BSD-3-Clause */
/* Buffers for a driver: regions that are mapped, with the small ones cut from shared pages. */
#include "base/error.h"
#include "base/util.h"
#include "mem/dma_space.h"
#include "mem/region.h"

#define SLAB_BYTES 4096u
#define MIN_SLOT_SHIFT 6 /* a cache line, so that two pollers' records never share one */

struct plv_dma_slab {
	LIST_ENTRY(plv_dma_slab) link;
	struct plv_dma_buffer page;
	uint64_t free_slots; /* a bit each */
	unsigned int slot_shift;
};

static void
free_pages(const struct plv_dma_buffer *buffer)
{
	plv_dma_unmap(buffer->range);
	plv_region_free(buffer->addr);
}

static int
alloc_pages(struct plv_dma_space *space, size_t length, bool contiguous,
	    struct plv_dma_buffer *result)
{
	struct plv_dma_buffer buffer = { .length = length };
	int rc = plv_region_alloc(length, space->backend.node, &buffer.addr);

	if (rc)
		return rc;
	rc = plv_dma_map(space, buffer.addr, length, true, &buffer.range);
	if (!rc && contiguous && plv_dma_run(buffer.range, 0).length < length)
		rc = plv_fail(ENOMEM,
			      "cannot find %zu physically contiguous bytes; ask for a smaller "
			      "queue or region, or use an IOMMU",
			      length);
	if (rc) {
		free_pages(&buffer);
		return rc;
	}
	buffer.iova = plv_dma_run(buffer.range, 0).iova;
	*result = buffer;
	return 0;
}

static uint64_t
all_slots(unsigned int slot_shift)
{
	return UINT64_MAX >> (64 - (SLAB_BYTES >> slot_shift));
}

static int
open_slab(struct plv_dma_space *space, unsigned int slot_shift, struct plv_dma_slab **result)
{
	struct plv_dma_slab *slab = LIST_FIRST(&space->open_slabs[slot_shift - MIN_SLOT_SHIFT]);
	int rc;

	if (!slab) {
		slab = calloc(1, sizeof(*slab));
		if (!slab)
			return plv_fail(ENOMEM, "out of memory");
		rc = alloc_pages(space, SLAB_BYTES, true, &slab->page);
		if (rc) {
			free(slab);
			return rc;
		}
		slab->slot_shift = slot_shift;
		slab->free_slots = all_slots(slot_shift);
		LIST_INSERT_HEAD(&space->open_slabs[slot_shift - MIN_SLOT_SHIFT], slab, link);
	}
	*result = slab;
	return 0;
}

static void
take_slot(struct plv_dma_slab *slab, size_t length, struct plv_dma_buffer *buffer)
{
	size_t offset = (size_t)rte_bsf64(slab->free_slots) << slab->slot_shift;

	slab->free_slots &= slab->free_slots - 1;
	if (!slab->free_slots)
		LIST_REMOVE(slab, link);
	*buffer = (struct plv_dma_buffer){ .addr = (char *)slab->page.addr + offset,
					   .iova = slab->page.iova + offset,
					   .length = length,
					   .slab = slab };
	memset(buffer->addr, 0, (size_t)1 << slab->slot_shift);
}

static void
return_slot(struct plv_dma_space *space, const struct plv_dma_buffer *buffer)
{
	struct plv_dma_slab *slab = buffer->slab;

	if (!slab->free_slots)
		LIST_INSERT_HEAD(&space->open_slabs[slab->slot_shift - MIN_SLOT_SHIFT], slab, link);
	slab->free_slots |= UINT64_C(1) << ((buffer->iova - slab->page.iova) >> slab->slot_shift);
	if (slab->free_slots == all_slots(slab->slot_shift)) {
		LIST_REMOVE(slab, link);
		free_pages(&slab->page);
		free(slab);
	}
}

int
plv_dma_alloc(struct plv_dma_space *space, size_t length, bool contiguous,
	      struct plv_dma_buffer *buffer)
{
	unsigned int slot_shift = MIN_SLOT_SHIFT;
	struct plv_dma_slab *slab;
	int rc;

	if (!length || length >= SLAB_BYTES)
		return alloc_pages(space, length, contiguous, buffer);
	while ((size_t)1 << slot_shift < length)
		slot_shift++;
	GUARD_MUTEX(&space->slab_lock);
	rc = open_slab(space, slot_shift, &slab);
	if (!rc)
		take_slot(slab, length, buffer);
	return rc;
}

void
plv_dma_free(struct plv_dma_space *space, struct plv_dma_buffer *buffer)
{
	if (buffer->slab) {
		pthread_mutex_lock(&space->slab_lock);
		return_slot(space, buffer);
		pthread_mutex_unlock(&space->slab_lock);
	} else if (buffer->addr) {
		free_pages(buffer);
	}
	memset(buffer, 0, sizeof(*buffer));
}
