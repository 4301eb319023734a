/* SPDX-License-Identifier: BSD-3-Clause */
/* Protection domains and memory regions. The firmware keeps a region's table, and chooses its
 * index. */
#include <inttypes.h>

#include "mlx5/hca.h"

#define MOST_PAGES (1u << 24) /* 64 GiB in small pages; the command then takes 384 MiB */

int
hca_pd_create(struct plv_pd *base)
{
	return hca_command_on(hca_of(base->dev), CX_CMD_ALLOC_PD, 0, &HCA_OF(pd, base)->number);
}

void
hca_pd_destroy(struct plv_pd *base)
{
	if (hca_released(hca_command_on(hca_of(base->dev), CX_CMD_DEALLOC_PD,
					HCA_OF(pd, base)->number, NULL)))
		plv_log(PLV_LOG_WARNING, "%s", plv_last_error());
}

/*
 * `in` is a CREATE_MKEY that lacks only what all keys have, and `range` may be NULL. The firmware
 * soon gives an index out again, so the byte differs from those of the last 255 keys.
 */
static int
create_key(const struct plv_pd *pd, uint8_t *in, const struct plv_dma_range *range,
	   const struct plv_mtt_shape *pages, uint32_t *key)
{
	struct hca *hca = hca_of(pd->dev);
	uint32_t index;

	cx_set(in, CX_DATA + CX_MKC_LOCAL_READ, 1);
	cx_set(in, CX_DATA + CX_MKC_QPN, CX_ANY_QP);
	cx_set(in, CX_DATA + CX_MKC_KEY_BYTE, ++hca->key_byte);
	cx_set(in, CX_DATA + CX_MKC_PD, HCA_OF(pd, pd)->number);

	const int err = range ? hca_command_with_pages(hca, in, range, pages, &index)
			      : hca_command(hca, in, CX_LONG_SIZE, &index);

	if (!err)
		*key = index << 8 | hca->key_byte;
	return err;
}

/* 0 stands for none. */
static int
destroy_key(struct hca *hca, uint32_t *key)
{
	const int err =
		*key ? hca_released(hca_command_on(hca, CX_CMD_DESTROY_MKEY, *key >> 8, NULL)) : 0;

	if (!err)
		*key = 0;
	return err;
}

static void
describe_table(struct plv_mr *mr, uint8_t *context, uint32_t page_shift, uint64_t segments)
{
	cx_set(context, CX_MKC_MODE, CX_KEY_PAGES);
	cx_set(context, CX_MKC_PAGE_SHIFT, page_shift);
	cx_set(context, CX_MKC_TABLE_SIZE, (uint32_t)segments);
	mr->info.page_size = UINT64_C(1) << page_shift;
	mr->info.table_bytes = segments * CX_SEGMENT_SIZE;
	mr->info.table_level = 1;
}

static int
register_range(struct plv_mr *base, const struct plv_dma_range *range, uint64_t iova)
{
	HCA_INPUT(in, CX_LONG_SIZE, CREATE_MKEY);
	uint8_t *context = cx_at(in, CX_DATA);
	struct plv_mtt_shape pages;
	const int err = plv_mtt_plan(range, iova, PLV_MTT_PAGE_SIZES, &pages);

	if (err)
		return err;
	if (pages.page_count > MOST_PAGES)
		return plv_fail(E2BIG,
				"the region has %" PRIu64
				" pages, and a key at most %u: use hugepages, or split it",
				pages.page_count, MOST_PAGES);
	describe_table(base, context, pages.page_shift, (pages.page_count + 1) / 2);
	cx_set(in, CX_MKEY_ENTRIES, cx_get(context, CX_MKC_TABLE_SIZE));
	cx_set64(context, CX_MKC_START, pages.start);
	cx_set64(context, CX_MKC_LENGTH, pages.length);
	cx_set_rights(context, base->info.access);
	return create_key(base->pd, in, range, &pages, &base->lkey);
}

int
hca_mr_reg(struct plv_mr *base, const struct plv_mr_layout *layout)
{
	struct hca_mr *mr = HCA_OF(mr, base);
	int err = plv_dma_map_layout(hca_of(base->pd->dev)->pci->dma, layout,
				     base->info.access & PLV_ACCESS_LOCAL_WRITE, &mr->range);

	if (err)
		return err;
	err = register_range(base, mr->range, layout->iova);
	if (err)
		plv_dma_unmap(mr->range);
	base->rkey = base->lkey;
	return err;
}

/* A UMR finds the entries through a key, which reaches them and nothing else. */
static int
make_table(struct hca_mr *mr, size_t bytes)
{
	const struct plv_pd *pd = mr->base.base.pd;
	const bool is_inline = bytes <= CX_INLINE_TABLE_SIZE;
	HCA_INPUT(in, CX_LONG_SIZE, CREATE_MKEY);
	const int err = plv_dma_alloc(hca_of(pd->dev)->pci->dma,
				      is_inline ? bytes : RTE_MAX(bytes, CX_TABLE_ALIGNMENT), true,
				      &mr->table);

	mr->base.table = mr->table.addr;
	mr->base.entries.addr = mr->table.iova;
	if (err || is_inline)
		return err;
	cx_set(in, CX_DATA + CX_MKC_MODE, CX_KEY_PHYSICAL);
	cx_set64(in, CX_DATA + CX_MKC_START, mr->table.iova);
	cx_set64(in, CX_DATA + CX_MKC_LENGTH, bytes);
	return create_key(pd, in, NULL, NULL, &mr->base.entries.lkey);
}

int
hca_mr_alloc(struct plv_mr *base)
{
	const size_t bytes = RTE_ALIGN_CEIL(base->max_pages * sizeof(uint64_t), CX_BLOCK_SIZE);
	HCA_INPUT(in, CX_LONG_SIZE, CREATE_MKEY);
	uint8_t *context = cx_at(in, CX_DATA);

	describe_table(base, context, CX_PAGE_SHIFT, bytes / CX_SEGMENT_SIZE);
	cx_set(context, CX_MKC_FREE, 1);
	cx_set(context, CX_MKC_UMR_ENABLED, 1);
	cx_set(context, CX_MKC_REMOTE_INVALIDATE, 1);

	const int err = make_table(HCA_OF(mr, base), bytes)
				?: create_key(base->pd, in, NULL, NULL, &base->lkey);

	if (err)
		hca_mr_dereg(base);
	base->rkey = base->lkey;
	return err;
}

int
hca_mr_map(struct plv_mr *base, const struct plv_mr_layout *layout)
{
	struct hca_mr *mr = HCA_OF(mr, base);
	uint64_t *entries = mr->table.addr;
	struct plv_dma_range *range;
	struct plv_mtt_shape pages;
	/* The rights come later. Memory that can be written is mapped writable regardless. */
	int err = plv_dma_map_layout(hca_of(base->pd->dev)->pci->dma, layout, false, &range);

	if (err)
		return err;
	err = plv_mtt_plan(range, layout->iova, CX_PAGE_SIZE, &pages);
	plv_dma_unmap(err ? range : mr->range);
	if (err)
		return err;
	mr->range = range;
	plv_mtt_list(range, &pages, entries);
	for (size_t i = 0; i < pages.page_count; i++)
		entries[i] = rte_cpu_to_be_64(rte_le_to_cpu_64(entries[i]) | CX_PAGE_RIGHTS);
	cx_fast_mr_mapped(&mr->base, (uint32_t)(pages.page_count * sizeof(*entries)));
	return 0;
}

int
hca_mr_dereg(struct plv_mr *base)
{
	struct hca *hca = hca_of(base->pd->dev);
	struct hca_mr *mr = HCA_OF(mr, base);
	const int err = destroy_key(hca, &base->lkey) ?: destroy_key(hca, &mr->base.entries.lkey);

	if (err)
		return err;
	plv_dma_free(hca->pci->dma, &mr->table);
	plv_dma_unmap(mr->range);
	return 0;
}
