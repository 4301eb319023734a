/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Memory translation tables, in ERDMA's format. An entry is a little-endian 8-byte
 * page address. With pages of S bytes, address v is in page v / S - start / S.
 *
 *   level 0     up to 4 entries, carried in the command
 *   level 1     one contiguous array, of any length and not always page-aligned
 *   level 2, 3  a tree of 4 KiB table pages, 512 entries each (needs MTT_VA)
 */
#ifndef PLV_MTT_MTT_H
#define PLV_MTT_MTT_H

#include "mem/dma.h"

#define PLV_MTT_INLINE_PAGES 4
#define PLV_MTT_MAX_LEVEL 3
#define PLV_MTT_TABLE_SHIFT 9
#define PLV_MTT_TABLE_ENTRIES (1u << PLV_MTT_TABLE_SHIFT)
#define PLV_MTT_TABLE_BYTES 4096u
#define PLV_MTT_MIN_PAGE_SHIFT 12
#define PLV_MTT_MAX_PAGE_SHIFT 30
#define PLV_MTT_PAGE_SIZES UINT64_C(0x7ffff000) /* 4 KiB to 1 GiB, a bit each */

/* What a command tells the device about a table. In host order. */
struct plv_mtt_shape {
	uint64_t start; /* the address by which requests name the first byte */
	uint64_t length;
	uint64_t page_count;
	uint32_t page_shift;
	uint32_t level;
	uint64_t root; /* levels 1 to 3: the IOVA of the top table */
	/* Level 0: the entries. The builder copies the first ones here at every level. */
	uint64_t pages[PLV_MTT_INLINE_PAGES];
};

struct plv_mtt_rules {
	uint64_t page_sizes;   /* those allowed, a bit each */
	uint32_t inline_pages; /* the most that level 0 may hold: 4, or 1 for a CQ, or 0 */
	bool scattered;	       /* levels 2 and 3 are allowed */
};

struct plv_mtt {
	struct plv_mtt_shape shape;
	struct plv_dma_buffer table; /* every layer; table.length is what it costs */
};

/*
 * Describe a range, which must outlive the table, as starting at address `start`.
 * Of the allowed page sizes that the range's IOVAs and `start` permit, it picks the
 * smallest that holds the range in one page, or else the largest.
 * Below level 2 a command's length has 32 bits, so from 4 GiB up it picks a size
 * that reaches level 2, and fails with -ENOTSUP where the rules forbid that.
 */
int plv_mtt_build(struct plv_dma_space *space, const struct plv_dma_range *range, uint64_t start,
		  const struct plv_mtt_rules *rules, struct plv_mtt *result);

/*
 * For a flat table that the caller keeps: choose its page size in the same way, and count its
 * pages. plv_mtt_list() then writes that many entries.
 */
int plv_mtt_plan(const struct plv_dma_range *range, uint64_t start, uint64_t page_sizes,
		 struct plv_mtt_shape *shape);
void plv_mtt_list(const struct plv_dma_range *range, const struct plv_mtt_shape *shape,
		  uint64_t *entries);

/* For fast registration: an empty level 1 table with room for `max_pages`. */
int plv_mtt_alloc_flat(struct plv_dma_space *space, uint32_t max_pages, struct plv_mtt *mtt);

/* Rewrite such a table, in 4 KiB pages. Allocates nothing; on failure changes nothing. */
int plv_mtt_refill(struct plv_mtt *mtt, const struct plv_dma_range *range, uint64_t start);

/* Zeroes *mtt; one that is all zero already is allowed. */
void plv_mtt_free(struct plv_dma_space *space, struct plv_mtt *mtt);

/* The pages of 2^page_shift bytes that [start, start + length) touches. length > 0. */
static inline uint64_t
plv_mtt_page_count(uint64_t start, uint64_t length, uint32_t page_shift)
{
	return ((start + (length - 1)) >> page_shift) - (start >> page_shift) + 1;
}

/* Walking, as a device does. Every failure names what is wrong in the last-error text. */

struct plv_mtt_reader {
	/* Copy table bytes, never across a 4 KiB boundary. False if they are not mapped. */
	bool (*read)(void *context, uint64_t iova, void *to, size_t length);
	void *context;
};

/* -EINVAL unless the shape is consistent. Walk only shapes that have passed. Reads nothing. */
int plv_mtt_check(const struct plv_mtt_shape *shape);

/*
 * Fetch the addresses of pages [first, first + count).
 * -ERANGE: beyond the table. -EFAULT: a table is not mapped. -EINVAL: a misaligned entry.
 */
int plv_mtt_read_pages(const struct plv_mtt_shape *shape, const struct plv_mtt_reader *reader,
		       uint64_t first, uint64_t count, uint64_t *pages);

#endif
