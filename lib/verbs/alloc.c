/* SPDX-License-Identifier: BSD-3-Clause */
/* plv_mem_alloc(), and which regions cover its memory. */
#include <search.h>

#include "mem/region.h"
#include "verbs/internal.h"

struct plv_allocation {
	uintptr_t start, end;
	size_t regions;
};

/* Ranges that overlap compare equal; those in the tree never do. */
static int
compare(const void *left, const void *right)
{
	const struct plv_allocation *a = left, *b = right;

	return a->end <= b->start ? -1 : b->end <= a->start;
}

static struct plv_allocation *
find(struct plv_device *dev, uintptr_t start, uintptr_t end)
{
	struct plv_allocation range = { .start = start, .end = end };
	struct plv_allocation **node = tfind(&range, &dev->allocations, compare);

	return node ? *node : NULL;
}

static int
record(struct plv_device *dev, uintptr_t start, size_t length)
{
	GUARD_DEVICE(dev);
	struct plv_allocation *allocation = malloc(sizeof(*allocation));

	if (allocation)
		*allocation = (struct plv_allocation){ .start = start, .end = start + length };
	if (allocation && tsearch(allocation, &dev->allocations, compare))
		return 0;
	free(allocation);
	return plv_fail(ENOMEM, "out of memory");
}

static int
forget(struct plv_device *dev, void *addr)
{
	GUARD_DEVICE(dev);
	struct plv_allocation *allocation = find(dev, (uintptr_t)addr, (uintptr_t)addr + 1);

	if (!allocation || allocation->start != (uintptr_t)addr)
		return plv_fail(EINVAL, "%p is not from plv_mem_alloc on %s", addr, dev->info.name);
	if (allocation->regions)
		return plv_fail(
			EBUSY, "a region still covers the memory at %p: deregister it first", addr);
	tdelete(allocation, &dev->allocations, compare);
	free(allocation);
	return 0;
}

int
plv_mem_alloc(struct plv_device *device, size_t length, void **addr)
{
	NO_CANCEL;
	void *memory;

	PLV_REQUIRE(device);
	PLV_REQUIRE(addr);
	PLV_REQUIRE_OWNER(device);
	if (!length)
		return plv_fail(EINVAL, "cannot allocate 0 bytes");

	int err = plv_region_alloc(length, device->info.numa_node, &memory);

	if (err)
		return err;

	err = record(device, (uintptr_t)memory, length);
	if (err) {
		plv_region_free(memory);
		return err;
	}
	*addr = memory;
	return 0;
}

int
plv_mem_free(struct plv_device *device, void *addr)
{
	NO_CANCEL;

	PLV_REQUIRE(device);
	if (!addr)
		return 0;
	PLV_REQUIRE_OWNER(device);

	const int err = forget(device, addr);

	if (!err)
		plv_region_free(addr);
	return err;
}

size_t
plv_mem_page_size(const void *addr)
{
	struct plv_backing backing;

	return plv_region_find(addr, 1, &backing) ? backing.page_size : 0;
}

static int
hold_range(struct plv_mr *mr, uintptr_t start, uintptr_t end)
{
	struct plv_allocation *allocation = start < end ? find(mr->pd->dev, start, end) : NULL;

	if (!allocation)
		return 0;
	if (!mr->held_count || mr->held[mr->held_count - 1] != allocation) {
		/* The array doubles each time its count reaches a power of two. */
		if (!(mr->held_count & (mr->held_count - 1))) {
			void *grown =
				reallocarray(mr->held, 2 * mr->held_count + 1, sizeof(void *));

			if (!grown)
				return plv_fail(ENOMEM, "out of memory");
			mr->held = grown;
		}
		mr->held[mr->held_count++] = allocation;
		allocation->regions++;
	}
	return hold_range(mr, start, allocation->start) ?: hold_range(mr, allocation->end, end);
}

int
plv_allocations_hold(struct plv_mr *mr, const struct plv_mr_layout *layout)
{
	int err = 0;

	if (layout->addr)
		return hold_range(mr, (uintptr_t)layout->addr,
				  (uintptr_t)layout->addr + layout->length);
	for (uint64_t i = 0; i < layout->page_count && !err; i++)
		err = hold_range(mr, (uintptr_t)layout->pages[i],
				 (uintptr_t)layout->pages[i] + layout->page_size);
	return err;
}

void
plv_allocations_release(struct plv_mr *mr)
{
	for (size_t i = 0; i < mr->held_count; i++)
		mr->held[i]->regions--;
	free(mr->held);
	mr->held = NULL;
	mr->held_count = 0;
}
