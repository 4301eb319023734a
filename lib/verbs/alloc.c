/* SPDX-License-Identifier: BSD-3-Clause */
/* plv_mem_alloc(), and which regions cover its memory. */
#include "mem/interval.h"
#include "mem/region.h"
#include "verbs/internal.h"

struct plv_allocation {
	struct plv_interval range;
	size_t regions;
};

/* The last allocation that overlaps the range. */
static struct plv_allocation *
find(struct plv_device *dev, uintptr_t start, uintptr_t end)
{
	struct plv_interval *range =
		start < end ? plv_interval_find(dev->allocations, start, end) : NULL;

	return range ? container_of(range, struct plv_allocation, range) : NULL;
}

bool
plv_allocation_around(struct plv_device *dev, uintptr_t *start, uintptr_t *end)
{
	const struct plv_allocation *allocation = find(dev, *start, *end);

	if (!allocation || allocation->range.start > *start || allocation->range.end < *end)
		return false;
	*start = allocation->range.start;
	*end = allocation->range.end;
	return true;
}

static int
forget(struct plv_device *dev, void *addr)
{
	GUARD_DEVICE(dev);
	struct plv_allocation *allocation = find(dev, (uintptr_t)addr, (uintptr_t)addr + 1);

	if (!allocation || allocation->range.start != (uintptr_t)addr)
		return plv_fail(EINVAL, "%p is not from plv_mem_alloc on %s", addr, dev->info.name);
	if (allocation->regions)
		return plv_fail(
			EBUSY, "a region still covers the memory at %p: deregister it first", addr);
	plv_interval_remove(&dev->allocations, &allocation->range);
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

	struct plv_allocation *allocation = plv_object_alloc(0, sizeof(*allocation));
	const int err = allocation ? plv_region_alloc_from(device->heap, length,
							   device->info.numa_node, &memory)
				   : -ENOMEM;

	if (err) {
		free(allocation);
		return err;
	}
	allocation->range = (struct plv_interval){ .start = (uintptr_t)memory,
						   .end = (uintptr_t)memory + length };
	GUARD_MUTEX(&device->lock);
	plv_interval_insert(&device->allocations, &allocation->range);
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
	for (struct plv_allocation *last; (last = find(mr->pd->dev, start, end));
	     end = last->range.start) {
		if (mr->held_count && mr->held[mr->held_count - 1] == last)
			continue;
		/* The array doubles each time its count reaches a power of two. */
		if (!(mr->held_count & (mr->held_count - 1))) {
			void *grown =
				reallocarray(mr->held, 2 * mr->held_count + 1, sizeof(void *));

			if (!grown)
				return plv_fail(ENOMEM, "out of memory");
			mr->held = grown;
		}
		mr->held[mr->held_count++] = last;
		last->regions++;
	}
	return 0;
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
