/* SPDX-License-Identifier: BSD-3-Clause */
/* The memory of rings. */
#include "erdma/device.h"

int
erdma_ring_alloc(struct erdma_device *dev, size_t bytes, const struct plv_mtt_rules *rules,
		 struct erdma_ring *ring)
{
	struct plv_dma_space *space = dev->pci->dma;
	int err;

	/* A command gives a ring's offset in whole pages. */
	err = plv_dma_alloc(space, RTE_MAX(bytes, (size_t)ERDMA_PAGE_SIZE), !rules, &ring->entries);
	if (!err)
		err = plv_dma_alloc(space, sizeof(uint64_t), true, &ring->record);
	if (!err && rules)
		err = plv_mtt_build(space, ring->entries.range, ring->entries.iova, rules,
				    &ring->mtt);
	if (err)
		erdma_ring_free(dev, ring);
	return err;
}

void
erdma_ring_free(struct erdma_device *dev, struct erdma_ring *ring)
{
	plv_mtt_free(dev->pci->dma, &ring->mtt);
	plv_dma_free(dev->pci->dma, &ring->record);
	plv_dma_free(dev->pci->dma, &ring->entries);
}

struct erdma_doorbell
erdma_doorbell_of(const struct erdma_device *dev, const struct erdma_ring *ring, size_t offset)
{
	return (struct erdma_doorbell){ .record = ring->record.addr,
					.reg = RTE_PTR_ADD(dev->pci->bars[ERDMA_BAR].addr,
							   offset) };
}
