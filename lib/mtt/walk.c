/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads tables as a device does, trusting nothing in them. Shares no code with the builder. */
#include <endian.h>
#include <inttypes.h>

#include "base/error.h"
#include "base/util.h"
#include "mtt/mtt.h"

#define ENTRY_BYTES sizeof(uint64_t)

static uint64_t
capacity(uint32_t level)
{
	if (level == 0)
		return PLV_MTT_INLINE_PAGES;
	return level == 1 ? UINT32_MAX : UINT64_C(1) << (level * PLV_MTT_TABLE_SHIFT);
}

int
plv_mtt_check(const struct plv_mtt_shape *shape)
{
	uint64_t needed = 0;

	if (shape->level > PLV_MTT_MAX_LEVEL)
		return plv_fail(EINVAL, "table level %u is above %u", shape->level,
				PLV_MTT_MAX_LEVEL);
	if (shape->page_shift < PLV_MTT_MIN_PAGE_SHIFT ||
	    shape->page_shift > PLV_MTT_MAX_PAGE_SHIFT)
		return plv_fail(EINVAL, "page size 2^%u is not from 4 KiB to 1 GiB",
				shape->page_shift);
	if (shape->length && shape->start + (shape->length - 1) < shape->start)
		return plv_fail(EINVAL, "the region's addresses wrap around");
	if (shape->level < 2 && shape->length > UINT32_MAX)
		return plv_fail(EINVAL, "a level %u table cannot describe 4 GiB or more",
				shape->level);
	if (shape->length)
		needed = plv_mtt_page_count(shape->start, shape->length, shape->page_shift);
	if (shape->page_count < needed)
		return plv_fail(EINVAL,
				"the region touches %" PRIu64 " pages but its table has %" PRIu64,
				needed, shape->page_count);
	if (shape->page_count > capacity(shape->level))
		return plv_fail(EINVAL, "a level %u table cannot hold %" PRIu64 " pages",
				shape->level, shape->page_count);
	if (shape->level && shape->root % (shape->level == 1 ? ENTRY_BYTES : PLV_MTT_TABLE_BYTES))
		return plv_fail(EINVAL, "the level %u table at 0x%" PRIx64 " is misaligned",
				shape->level, shape->root);
	return 0;
}

static int
read_entries(const struct plv_mtt_reader *reader, uint64_t iova, uint64_t count, uint64_t *entries)
{
	if (!reader->read(reader->context, iova, entries, count * ENTRY_BYTES))
		return plv_fail(EFAULT, "the table entry at IOVA 0x%" PRIx64 " is not mapped",
				iova);
	for (uint64_t i = 0; i < count; i++)
		entries[i] = le64toh(entries[i]);
	return 0;
}

/* The IOVA of a page's entry. */
static int
locate(const struct plv_mtt_shape *shape, const struct plv_mtt_reader *reader, uint64_t page,
       uint64_t *iova)
{
	uint64_t table = shape->root;

	for (uint32_t level = shape->level; level > 1; level--) {
		uint32_t shift = (level - 1) * PLV_MTT_TABLE_SHIFT;
		int rc = read_entries(reader, table + (page >> shift) * ENTRY_BYTES, 1, &table);

		if (rc)
			return rc;
		if (table % PLV_MTT_TABLE_BYTES)
			return plv_fail(EINVAL,
					"a level %u table points to 0x%" PRIx64
					", which is misaligned",
					level, table);
		page &= (UINT64_C(1) << shift) - 1;
	}
	*iova = table + page * ENTRY_BYTES;
	return 0;
}

static int
read_leaves(const struct plv_mtt_shape *shape, const struct plv_mtt_reader *reader, uint64_t first,
	    uint64_t count, uint64_t *pages)
{
	uint64_t batch;

	for (uint64_t done = 0; done < count; done += batch) {
		uint64_t iova;
		int rc = locate(shape, reader, first + done, &iova);

		if (rc)
			return rc;
		batch = (PLV_MTT_TABLE_BYTES - iova % PLV_MTT_TABLE_BYTES) / ENTRY_BYTES;
		batch = RTE_MIN(batch, count - done);
		rc = read_entries(reader, iova, batch, pages + done);
		if (rc)
			return rc;
	}
	return 0;
}

int
plv_mtt_read_pages(const struct plv_mtt_shape *shape, const struct plv_mtt_reader *reader,
		   uint64_t first, uint64_t count, uint64_t *pages)
{
	uint64_t size = UINT64_C(1) << shape->page_shift;
	int rc = 0;

	if (first > shape->page_count || count > shape->page_count - first)
		return plv_fail(ERANGE, "the table ends after %" PRIu64 " pages",
				shape->page_count);
	if (shape->level)
		rc = read_leaves(shape, reader, first, count, pages);
	else
		memcpy(pages, shape->pages + first, count * ENTRY_BYTES);
	for (uint64_t i = 0; i < count && !rc; i++)
		if (pages[i] & (size - 1))
			rc = plv_fail(EINVAL,
				      "page %" PRIu64 " at 0x%" PRIx64
				      " is misaligned for its size, %" PRIu64,
				      first + i, pages[i], size);
	return rc;
}
