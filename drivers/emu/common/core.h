/* SPDX-License-Identifier: BSD-3-Clause */
/* What the models share: their common state, faults, and rings in the driver's memory. */
#ifndef PLV_EMU_COMMON_CORE_H
#define PLV_EMU_COMMON_CORE_H

#include <inttypes.h>

#include <rte_byteorder.h>

#include "emu/common/model.h"

#define EMU_INLINE_PAGES 4

/* The first member of each model's state. */
struct emu {
	struct emu_host *host;
	uint8_t *bar;
	uint64_t epoch;
	bool stalled;
	bool watches_memory; /* see emu_watches_memory() */
	uint32_t rounds;
	struct plv_device *soft;
	struct plv_poller *poller;
	struct plv_gid address;
	uint32_t soft_path_mtu;
	struct emu_config config;
	struct emu_stats stats;
};

/* A translation that is remembered: `length` bytes from `start` are at `host`. */
struct emu_tlb_entry {
	uint64_t start;
	uint64_t length;
	uint8_t *host;
	uint64_t epoch; /* it holds while this is the model's */
};

/* A ring or a doorbell record in the driver's memory. */
struct emu_ring {
	struct emu_tlb_entry tlb; /* by offset in the ring */
	const char *name;
	uint32_t number;     /* of its QP, CQ or EQ */
	uint32_t entry_size; /* a power of two */
	uint32_t depth;	     /* likewise */
	bool written;	     /* by the device */
	bool broken;	     /* it has faulted, and is left alone */
	bool has_table;	     /* pages[0] is the address of the page list */
	uint8_t page_shift;
	uint64_t first_offset;
	uint64_t pages[EMU_INLINE_PAGES];
	uint64_t *list; /* if set, the model's own copy of all the pages */
};

/* fault.c */

void emu_report_fault(struct emu *emu, enum emu_fault kind, const char *format, ...)
	__attribute__((cold, format(printf, 3, 4)));
/* Count and log a fault, and yield -EINVAL. */
#define emu_fault(...) (emu_report_fault(__VA_ARGS__), -EINVAL)
#define emu_bad_command(emu, ...) emu_fault(emu, EMU_FAULT_COMMAND, __VA_ARGS__)

/* memory.c */

/* The host's map(), where failure is a fault; so is a run shorter than `least`. */
void *emu_map(struct emu *emu, uint64_t iova, bool write, uint64_t least, uint64_t *run,
	      const char *what, uint32_t number);
/* Describe a contiguous ring. Its other fields are zero. */
struct emu_ring emu_ring_at(uint64_t iova, uint32_t depth, uint32_t entry_size, bool written,
			    const char *name, uint32_t number);
/* Check that `page_count` pages hold the ring, and that all of it is mapped. */
int emu_ring_check(struct emu *emu, struct emu_ring *ring, uint32_t page_count);
void *emu_ring_find(struct emu *emu, struct emu_ring *ring, uint64_t offset);

/* The entry with a free-running index, or NULL after a fault. */
static inline void *
emu_ring_entry(struct emu *emu, struct emu_ring *ring, uint32_t index)
{
	uint64_t offset = (uint64_t)(index & (ring->depth - 1)) * ring->entry_size;
	const struct emu_tlb_entry *tlb = &ring->tlb;

	if (likely(offset - tlb->start < tlb->length && tlb->epoch == emu->epoch))
		return tlb->host + (offset - tlb->start);
	return emu_ring_find(emu, ring, offset);
}

#endif
