/* SPDX-License-Identifier: BSD-3-Clause */
#include <endian.h>
#include <inttypes.h>

#include "base/error.h"
#include "base/util.h"
#include "mtt/mtt.h"

#define ENTRY_BYTES sizeof(uint64_t)

/*
 * The page sizes that can describe a range: every byte must have the same offset in
 * its page by address and by IOVA, and IOVAs may jump only between pages.
 */
static uint64_t
fitting_sizes(const struct plv_dma_range *range, uint64_t start)
{
	uint64_t misaligned = (uint64_t)2 << PLV_MTT_MAX_PAGE_SHIFT;
	struct plv_dma_run run;

	for (size_t offset = 0; offset < plv_dma_length(range); offset += run.length) {
		run = plv_dma_run(range, offset);
		misaligned |= run.iova ^ (start + offset);
		if (offset)
			misaligned |= start + offset;
	}
	return (misaligned ^ (misaligned - 1)) & PLV_MTT_PAGE_SIZES;
}

/*
 * Linux never gives the adapter a larger page than the smallest that holds the whole range, so
 * nothing is known of how it treats one.
 */
static uint64_t
without_oversized(uint64_t sizes, uint64_t start, uint64_t length)
{
	const uint64_t enough = sizes & ~rte_combine64ms1b(start ^ (start + (length - 1)));

	return sizes & (enough ^ (enough - 1));
}

static uint32_t
level_for(uint64_t page_count, const struct plv_mtt_rules *rules)
{
	uint32_t level = 1;

	if (page_count <= rules->inline_pages && page_count <= PLV_MTT_INLINE_PAGES)
		return 0;
	while (rules->scattered && (page_count - 1) >> (level * PLV_MTT_TABLE_SHIFT))
		level++;
	return level;
}

int
plv_mtt_plan(const struct plv_dma_range *range, uint64_t start, uint64_t page_sizes,
	     struct plv_mtt_shape *shape)
{
	uint64_t length = plv_dma_length(range);
	uint64_t sizes = fitting_sizes(range, start) & without_oversized(page_sizes, start, length);

	if (start + (length - 1) < start)
		return plv_fail(EINVAL, "%" PRIu64 " bytes at address 0x%" PRIx64 " wrap around",
				length, start);
	if (!sizes)
		return plv_fail(EINVAL,
				"no page size in 0x%" PRIx64 " fits memory named 0x%" PRIx64
				": it must be contiguous within a page, at that address's offset",
				page_sizes, start);
	*shape = (struct plv_mtt_shape){
		.start = start, .length = length, .page_shift = rte_fls_u64(sizes) - 1, .level = 1
	};
	shape->page_count = plv_mtt_page_count(start, length, shape->page_shift);
	return 0;
}

static int
choose_shape(const struct plv_dma_range *range, uint64_t start, const struct plv_mtt_rules *rules,
	     struct plv_mtt_shape *shape)
{
	const uint64_t length = plv_dma_length(range);

	for (uint64_t sizes = rules->page_sizes; sizes;
	     sizes &= (UINT64_C(1) << shape->page_shift) - 1) {
		const int err = plv_mtt_plan(range, start, sizes, shape);

		if (err)
			return err;
		shape->level = level_for(shape->page_count, rules);
		if (shape->level > PLV_MTT_MAX_LEVEL)
			return plv_fail(E2BIG,
					"%" PRIu64 " pages are more than three table levels hold; "
					"use hugepages, or split the region",
					shape->page_count);
		if (length <= UINT32_MAX || shape->level >= 2)
			return 0;
	}
	return plv_fail(ENOTSUP,
			"a region of %" PRIu64 " bytes needs a two-level table, which this adapter "
			"or page size does not allow; register less than 4 GiB at a time",
			length);
}

/* The addresses of `count` pages of a range, from the byte at `offset`, which is named `start`. */
static void
list_pages(const struct plv_dma_range *range, size_t offset, uint64_t start, uint32_t page_shift,
	   uint64_t count, uint64_t *entries)
{
	uint64_t size = UINT64_C(1) << page_shift;
	uint64_t lead = start & (size - 1);

	for (uint64_t done = 0; done < count; lead = 0) {
		struct plv_dma_run run = plv_dma_run(range, offset);

		for (uint64_t at = 0; at < lead + run.length && done < count; at += size)
			entries[done++] = htole64(run.iova - lead + at);
		offset += run.length;
	}
}

void
plv_mtt_list(const struct plv_dma_range *range, const struct plv_mtt_shape *shape,
	     uint64_t *entries)
{
	list_pages(range, 0, shape->start, shape->page_shift, shape->page_count, entries);
}

static uint64_t
tables_for(uint64_t entries)
{
	return (entries + PLV_MTT_TABLE_ENTRIES - 1) >> PLV_MTT_TABLE_SHIFT;
}

/* Layers lie one after the other, leaves first, each in whole table pages. */
static size_t
table_bytes(const struct plv_mtt_shape *shape)
{
	uint64_t entries = shape->page_count;
	size_t bytes = 0;

	if (shape->level == 1)
		return entries * ENTRY_BYTES;
	for (uint32_t layer = 0; layer < shape->level; layer++) {
		entries = tables_for(entries);
		bytes += entries * PLV_MTT_TABLE_BYTES;
	}
	return bytes;
}

static void
fill(struct plv_mtt *mtt, const struct plv_dma_range *range)
{
	struct plv_mtt_shape *shape = &mtt->shape;
	uint64_t *table = mtt->table.addr;
	uint64_t entries = shape->page_count;
	size_t layer = 0; /* the offset of the last layer written */

	list_pages(range, 0, shape->start, shape->page_shift,
		   entries < PLV_MTT_INLINE_PAGES ? entries : PLV_MTT_INLINE_PAGES, shape->pages);
	for (unsigned int i = 0; i < PLV_MTT_INLINE_PAGES; i++)
		shape->pages[i] = le64toh(shape->pages[i]);
	if (!shape->level)
		return;

	plv_mtt_list(range, shape, table);
	shape->root = mtt->table.iova;
	for (uint32_t level = 2; level <= shape->level; level++) {
		size_t below = layer;

		entries = tables_for(entries);
		layer += entries * PLV_MTT_TABLE_BYTES;
		list_pages(mtt->table.range, below, 0, PLV_MTT_MIN_PAGE_SHIFT, entries,
			   table + layer / ENTRY_BYTES);
		shape->root = plv_dma_run(mtt->table.range, layer).iova;
	}
}

int
plv_mtt_build(struct plv_dma_space *space, const struct plv_dma_range *range, uint64_t start,
	      const struct plv_mtt_rules *rules, struct plv_mtt *result)
{
	struct plv_mtt mtt = { 0 };
	int rc = choose_shape(range, start, rules, &mtt.shape);

	if (!rc && mtt.shape.level)
		rc = plv_dma_alloc(space, table_bytes(&mtt.shape), mtt.shape.level == 1,
				   &mtt.table);
	if (rc)
		return rc;
	fill(&mtt, range);
	*result = mtt;
	return 0;
}

int
plv_mtt_alloc_flat(struct plv_dma_space *space, uint32_t max_pages, struct plv_mtt *mtt)
{
	int rc;

	*mtt = (struct plv_mtt){ .shape = { .page_shift = PLV_MTT_MIN_PAGE_SHIFT, .level = 1 } };
	if (!max_pages)
		return plv_fail(EINVAL, "a table needs room for at least one page");
	rc = plv_dma_alloc(space, max_pages * ENTRY_BYTES, true, &mtt->table);
	mtt->shape.root = mtt->table.iova;
	return rc;
}

int
plv_mtt_refill(struct plv_mtt *mtt, const struct plv_dma_range *range, uint64_t start)
{
	static const struct plv_mtt_rules flat = { .page_sizes = 1u << PLV_MTT_MIN_PAGE_SHIFT };
	struct plv_mtt_shape shape;
	int rc = choose_shape(range, start, &flat, &shape);

	if (rc)
		return rc;
	if (table_bytes(&shape) > mtt->table.length)
		return plv_fail(EINVAL,
				"the memory touches %" PRIu64 " pages; the region has room for %zu",
				shape.page_count, mtt->table.length / ENTRY_BYTES);
	mtt->shape = shape;
	fill(mtt, range);
	return 0;
}

void
plv_mtt_free(struct plv_dma_space *space, struct plv_mtt *mtt)
{
	plv_dma_free(space, &mtt->table);
	memset(mtt, 0, sizeof(*mtt));
}
