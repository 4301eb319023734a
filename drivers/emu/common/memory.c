/* SPDX-License-Identifier: BSD-3-Clause */
/* Reaching rings and doorbell records through bus addresses. */
#include "emu/common/core.h"

/* A contiguous ring is described as one page that is larger than any ring. */
#define CONTIGUOUS_SHIFT 40

void *
emu_map(struct emu *emu, uint64_t iova, bool write, uint64_t least, uint64_t *run, const char *what,
	uint32_t number)
{
	void *memory = emu->host->map(emu->host, iova, write, run);

	if (memory && *run >= least)
		return memory;
	emu_report_fault(emu, EMU_FAULT_DMA, "%s %u: address %#" PRIx64 " is not mapped for %s",
			 what, number, iova, write ? "writing" : "reading");
	return NULL;
}

void
emu_forget_mappings(struct emu *emu)
{
	emu->epoch++;
}

struct emu_ring
emu_ring_at(uint64_t iova, uint32_t depth, uint32_t entry_size, bool written, const char *name,
	    uint32_t number)
{
	return (struct emu_ring){
		.name = name,
		.number = number,
		.entry_size = entry_size,
		.depth = depth,
		.written = written,
		.page_shift = CONTIGUOUS_SHIFT,
		.pages = { iova },
	};
}

static bool
find_page(struct emu *emu, const struct emu_ring *ring, uint64_t n, uint64_t *page)
{
	const void *entry;
	uint64_t run;

	if (!ring->has_table) {
		*page = (ring->list ?: ring->pages)[n];
		return true;
	}
	entry = emu_map(emu, ring->pages[0] + n * sizeof(*page), false, sizeof(*page), &run,
			ring->name, ring->number);
	if (!entry)
		return false;
	memcpy(page, entry, sizeof(*page));
	*page = rte_le_to_cpu_64(*page);
	return true;
}

/* The base is never masked: a kernel's ring is not aligned to the page size that it declares. */
static void *
fill_tlb(struct emu *emu, struct emu_ring *ring, uint64_t offset)
{
	uint64_t page_size = UINT64_C(1) << ring->page_shift;
	uint64_t position = ring->first_offset + offset;
	uint64_t within = position & (page_size - 1);
	uint64_t page, run;
	uint8_t *host;

	if (!find_page(emu, ring, position >> ring->page_shift, &page))
		return NULL;
	if ((page | within) % ring->entry_size) {
		emu_report_fault(emu, EMU_FAULT_TABLE,
				 "%s %u: address %#" PRIx64 " is not aligned to %u bytes",
				 ring->name, ring->number, page + within, ring->entry_size);
		return NULL;
	}
	host = emu_map(emu, page + within, ring->written, ring->entry_size, &run, ring->name,
		       ring->number);
	if (!host)
		return NULL;
	run = RTE_MIN(run, page_size - within);
	ring->tlb =
		(struct emu_tlb_entry){ offset, run - run % ring->entry_size, host, emu->epoch };
	return host;
}

void *
emu_ring_find(struct emu *emu, struct emu_ring *ring, uint64_t offset)
{
	void *entry = ring->broken ? NULL : fill_tlb(emu, ring, offset);

	if (!entry) {
		ring->broken = true;
		ring->tlb.length = 0;
	}
	return entry;
}

int
emu_ring_check(struct emu *emu, struct emu_ring *ring, uint32_t page_count)
{
	uint64_t size = (uint64_t)ring->depth * ring->entry_size;

	if (!rte_is_power_of_2(ring->depth))
		return emu_fault(emu, EMU_FAULT_REGISTER, "%s %u: depth %u is not a power of two",
				 ring->name, ring->number, ring->depth);
	if ((ring->first_offset + size - 1) >> ring->page_shift >= page_count ||
	    (!ring->has_table && !ring->list && page_count > EMU_INLINE_PAGES))
		return emu_fault(emu, EMU_FAULT_TABLE,
				 "%s %u: %" PRIu64 " bytes from offset %" PRIu64
				 " cannot lie in %u pages of 2^%u bytes at level %d",
				 ring->name, ring->number, size, ring->first_offset, page_count,
				 ring->page_shift, ring->has_table);
	for (uint64_t offset = 0; offset < size; offset += ring->tlb.length)
		if (!emu_ring_find(emu, ring, offset))
			return -EFAULT;
	return 0;
}
