/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * DMA into a guest. QEMU hands over guest-physical memory, so the tables of the
 * guest's Intel IOMMU (VT-d, legacy mode) are walked here.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "app.h"
#include "erdma/hw.h"

#define VTD_REGISTERS UINT64_C(0xfed90000) /* on QEMU's q35 */
#define VTD_COMMAND_AND_STATUS 0x18
#define VTD_TRANSLATING ERDMA_BIT(63)
#define VTD_ROOT_TABLE 0x20
#define VTD_ROOT_MODE ERDMA_BITS(11, 10) /* 0: legacy */

#define VTD_ADDRESS ERDMA_BITS(51, 12)
#define VTD_PRESENT ERDMA_BIT(0)
#define VTD_CONTEXT_SIZE 16
#define VTD_CONTEXT_TYPE ERDMA_BITS(3, 2)
#define VTD_PASS_THROUGH 2
#define VTD_CONTEXT_LEVELS ERDMA_BITS(2, 0) /* of the high word; minus 2 */
#define VTD_MAX_LEVELS 5
#define VTD_READABLE ERDMA_BIT(0)
#define VTD_WRITABLE ERDMA_BIT(1)
#define VTD_LARGE_PAGE ERDMA_BIT(7)
#define VTD_PAGE_SHIFT 12
#define VTD_LEVEL_SHIFT 9

#define FUNCTIONS_PER_SLOT 8

int
guest_add_region(struct guest *guest, int fd, uint64_t address, uint64_t size, uint64_t offset)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
	int err = memory == MAP_FAILED ? plv_fail_errno("cannot map the guest's memory") : 0;

	close(fd);
	if (!err)
		guest->regions[guest->region_count++] =
			(struct memory_region){ address, size, memory };
	return err;
}

void
guest_drop_regions(struct guest *guest)
{
	for (unsigned int i = 0; i < guest->region_count; i++)
		munmap(guest->regions[i].memory, guest->regions[i].size);
	guest->region_count = 0;
}

int
guest_find_iommu(struct guest *guest, struct qtest *qtest)
{
	uint64_t status, root;
	int err = qtest_read64(qtest, VTD_REGISTERS + VTD_COMMAND_AND_STATUS, &status)
			  ?: qtest_read64(qtest, VTD_REGISTERS + VTD_ROOT_TABLE, &root);

	if (err)
		return err;
	if (!guest->region_count)
		return plv_fail(EINVAL, "QEMU shares no memory: give the machine a "
					"memory-backend-memfd with share=on");
	/* Without an IOMMU the registers read as all zeros or all ones. */
	guest->translated = status != UINT64_MAX && (status & VTD_TRANSLATING);
	guest->root = root & VTD_ADDRESS;
	if (guest->translated && (root & VTD_ROOT_MODE))
		return plv_fail(ENOTSUP, "the guest's IOMMU is in scalable mode: boot it with "
					 "intel_iommu=on,sm_off");
	return 0;
}

static void *
physical(const struct guest *guest, uint64_t address, uint64_t *run)
{
	for (unsigned int i = 0; i < guest->region_count; i++) {
		const struct memory_region *region = &guest->regions[i];
		uint64_t offset = address - region->address;

		if (offset < region->size) {
			*run = region->size - offset;
			return region->memory + offset;
		}
	}
	return NULL;
}

/* Outside the guest's memory a table reads as empty. */
static uint64_t
table_word(const struct guest *guest, uint64_t table, uint64_t offset)
{
	uint64_t run;
	_Atomic uint64_t *word = physical(guest, (table & VTD_ADDRESS) + offset, &run);

	return word ? rte_le_to_cpu_64(plv_load_acquire(word)) : 0;
}

static void *
walk(const struct guest *guest, uint64_t entry, unsigned int levels, uint64_t iova, bool write,
     uint64_t *run)
{
	unsigned int shift = VTD_PAGE_SHIFT + levels * VTD_LEVEL_SHIFT;
	uint64_t offset;
	void *memory;

	if (levels > VTD_MAX_LEVELS || iova >> shift)
		return NULL;
	do {
		shift -= VTD_LEVEL_SHIFT;
		entry = table_word(guest, entry,
				   (iova >> shift) % (1u << VTD_LEVEL_SHIFT) * sizeof(entry));
		if (!(entry & (write ? VTD_WRITABLE : VTD_READABLE)))
			return NULL;
	} while (shift > VTD_PAGE_SHIFT && !(entry & VTD_LARGE_PAGE));
	offset = iova & ((UINT64_C(1) << shift) - 1);
	memory = physical(guest, (entry & VTD_ADDRESS) + offset, run);
	if (memory)
		*run = RTE_MIN(*run, (UINT64_C(1) << shift) - offset);
	return memory;
}

void *
guest_map(struct guest *guest, unsigned int slot, uint64_t iova, bool write, uint64_t *run)
{
	uint64_t offset = (uint64_t)slot * FUNCTIONS_PER_SLOT * VTD_CONTEXT_SIZE;
	uint64_t bus, context, high;

	if (!guest->translated)
		return physical(guest, iova, run);
	bus = table_word(guest, guest->root, 0);
	context = bus & VTD_PRESENT ? table_word(guest, bus, offset) : 0;
	if (!(context & VTD_PRESENT))
		return NULL;
	if (ERDMA_GET(VTD_CONTEXT_TYPE, context) == VTD_PASS_THROUGH)
		return physical(guest, iova, run);
	guest->walks++;
	high = table_word(guest, bus, offset + sizeof(context));
	return walk(guest, context, ERDMA_GET(VTD_CONTEXT_LEVELS, high) + 2, iova, write, run);
}
