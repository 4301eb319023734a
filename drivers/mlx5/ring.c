/* SPDX-License-Identifier: BSD-3-Clause */
/* What a queue needs: its memory, and a page of doorbells. */
#include "mlx5/hca.h"

int
hca_ring_alloc(struct hca *hca, size_t bytes, struct hca_ring *ring)
{
	struct plv_dma_space *space = hca->pci->dma;
	/* Named as address 0, it gets only pages at whose start it lies. */
	const int err = plv_dma_alloc(space, RTE_ALIGN_CEIL(bytes, CX_PAGE_SIZE), false, &ring->entries)
		?: plv_dma_alloc(space, sizeof(uint64_t), true, &ring->record)
		?: plv_mtt_plan(ring->entries.range, 0, PLV_MTT_PAGE_SIZES, &ring->pages);

	if (err)
		hca_ring_free(hca, ring);
	return err;
}

void
hca_ring_free(struct hca *hca, struct hca_ring *ring)
{
	plv_dma_free(hca->pci->dma, &ring->record);
	plv_dma_free(hca->pci->dma, &ring->entries);
}

int
hca_ring_create(struct hca *hca, struct hca_ring *ring, uint8_t *in, uint32_t log_page,
		uint32_t *number)
{
	cx_set(in, log_page, ring->pages.page_shift - CX_PAGE_SHIFT);

	const int err = hca_command_with_pages(hca, in, ring->entries.range, &ring->pages, number);

	if (err)
		hca_ring_free(hca, ring);
	return err;
}

int
hca_ring_destroy(struct hca *hca, struct hca_ring *ring, enum cx_command command, uint32_t number)
{
	const int err = hca_released(hca_command_on(hca, command, number, NULL));

	if (!err)
		hca_ring_free(hca, ring);
	return err;
}

int
hca_uar_alloc(struct hca *hca, uint32_t *uar)
{
	uint32_t number;
	const int err = hca_command_on(hca, CX_CMD_ALLOC_UAR, 0, &number);

	if (err)
		return err;
	if (!number || number >= hca->pci->bars[0].size / CX_PAGE_SIZE)
		return plv_fail(EIO, "%s gave page %u for doorbells, which is outside their space",
				hca->base.info.name, number);
	*uar = number;
	return 0;
}
