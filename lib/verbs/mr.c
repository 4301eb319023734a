/* SPDX-License-Identifier: BSD-3-Clause */
/* The lifetime of memory regions, and the rules for their layouts. */
#include <inttypes.h>

#include "verbs/internal.h"

static uint64_t
pages_touched(const struct plv_mr_layout *layout, uint64_t page_size)
{
	return (layout->iova + layout->length - 1) / page_size - layout->iova / page_size + 1;
}

static int
check_pages(const struct plv_device *dev, const struct plv_mr_layout *layout, uint64_t sizes)
{
	if (!sizes)
		return plv_fail(ENOTSUP, "%s cannot register a list of pages", dev->info.name);
	if (!rte_is_power_of_2(layout->page_size) || !(layout->page_size & sizes))
		return plv_fail(EINVAL, "page_size %u is not one of %s's page_sizes",
				layout->page_size, dev->info.name);

	uint64_t needed = pages_touched(layout, layout->page_size);

	if (layout->page_count != needed)
		return plv_fail(EINVAL,
				"the list has %" PRIu64 " pages, but iova and length span %" PRIu64,
				layout->page_count, needed);
	for (uint64_t i = 0; i < needed; i++)
		if (!layout->pages[i] || (uintptr_t)layout->pages[i] % layout->page_size)
			return plv_fail(EINVAL,
					"page %" PRIu64
					" of the list (%p) is not an aligned page of %u bytes",
					i, layout->pages[i], layout->page_size);
	return 0;
}

/* `sizes` are those that the pages of a list may have. */
static int
check_layout(const struct plv_device *dev, struct plv_mr_layout *layout, uint64_t sizes)
{
	int err = plv_check_limit(dev, "the region's length (max_mr_size)", layout->length,
				  dev->info.max_mr_size);

	if (err)
		return err;
	if (!layout->length)
		return plv_fail(EINVAL, "a region cannot be empty");
	if (!layout->addr == !layout->pages)
		return plv_fail(EINVAL, "a region needs either an address or a list of pages");
	if (layout->iova + layout->length < layout->iova ||
	    (uintptr_t)layout->addr + layout->length < layout->length)
		return plv_fail(EINVAL, "the region wraps around the end of the address space");
	layout->page_size = layout->page_size ?: PLV_PAGE_SIZE;
	if (layout->pages)
		return check_pages(dev, layout, sizes);
	if (((uintptr_t)layout->addr ^ layout->iova) % PLV_PAGE_SIZE)
		return plv_fail(EINVAL,
				"iova %#" PRIx64
				" and address %p differ in their offset in a 4 KiB page",
				layout->iova, layout->addr);
	return 0;
}

int
plv_mr_make(struct plv_pd *pd, int (*fill)(struct plv_mr *mr, const void *arg), const void *arg,
	    struct plv_mr **mr)
{
	struct plv_device *dev = pd->dev;
	struct plv_mr *m = plv_object_alloc(dev->ops->mr_size, sizeof(*m));

	if (!m)
		return -ENOMEM;
	m->pd = pd;
	GUARD_DEVICE(dev);

	int err = plv_check_room(dev, "max_mr", dev->count.mrs, dev->info.max_mr) ?: fill(m, arg);

	if (err) {
		plv_allocations_release(m);
		free(m);
	} else {
		dev->count.mrs++;
		pd->users++;
		*mr = m;
	}
	return err;
}

struct registration {
	struct plv_mr_layout layout;
	uint32_t access;
};

static int
fill_registered(struct plv_mr *mr, const void *arg)
{
	const struct registration *reg = arg;

	mr->info.access = reg->access;
	mr->info.iova = reg->layout.iova;
	mr->info.length = reg->layout.length;
	if (reg->access & PLV_ACCESS_ON_DEMAND)
		mr->on_demand_start = (uintptr_t)reg->layout.addr;
	else if (plv_allocations_hold(mr, &reg->layout))
		return -ENOMEM;
	return mr->pd->dev->ops->mr_reg(mr, &reg->layout);
}

static int
read_registration(const struct plv_device *dev, const struct plv_mr_layout *theirs,
		  struct registration *reg)
{
	struct plv_mr_layout *layout = &reg->layout;
	const int err = plv_check_access(dev, reg->access)
				?: plv_sized_in(layout, sizeof(*layout), theirs, "plv_mr_layout");

	if (err || !(reg->access & PLV_ACCESS_ON_DEMAND))
		return err ?: check_layout(dev, layout, dev->info.page_sizes);
	if (layout->pages)
		return plv_fail(EINVAL, "a list of pages cannot be paged on demand");

	const bool is_implicit = !layout->addr && !layout->iova && layout->length == SIZE_MAX;

	return is_implicit ? 0 : check_layout(dev, layout, dev->info.page_sizes);
}

int
plv_mr_reg_layout(struct plv_pd *pd, const struct plv_mr_layout *layout, uint32_t access,
		  struct plv_mr **mr)
{
	struct registration reg = { .access = access };

	PLV_REQUIRE(pd);
	PLV_REQUIRE(layout);
	PLV_REQUIRE(mr);
	PLV_REQUIRE_OWNER(pd->dev);
	return read_registration(pd->dev, layout, &reg)
		       ?: plv_mr_make(pd, fill_registered, &reg, mr);
}

int
plv_mr_reg(struct plv_pd *pd, void *addr, size_t length, uint32_t access, struct plv_mr **mr)
{
	struct plv_mr_layout layout = {
		.size = sizeof(layout), .iova = (uintptr_t)addr, .length = length, .addr = addr
	};

	return plv_mr_reg_layout(pd, &layout, access, mr);
}

static int
fill_empty(struct plv_mr *mr, const void *max_pages)
{
	mr->max_pages = *(const uint32_t *)max_pages;
	return mr->pd->dev->ops->mr_alloc(mr);
}

int
plv_mr_alloc(struct plv_pd *pd, uint32_t max_pages, struct plv_mr **mr)
{
	PLV_REQUIRE(pd);
	PLV_REQUIRE(mr);
	PLV_REQUIRE_OWNER(pd->dev);
	if (!max_pages)
		return plv_fail(EINVAL, "max_pages is 0");
	return plv_check_capability(pd->dev, PLV_CAP_FAST_REG, "fast registration")
		?: plv_check_limit(pd->dev, "max_pages (max_fast_reg_pages)", max_pages, pd->dev->info.max_fast_reg_pages)
		?: plv_mr_make(pd, fill_empty, &max_pages, mr);
}

/* On failure the region keeps its old memory. */
static int
remap(struct plv_mr *mr, const struct plv_mr_layout *layout)
{
	GUARD_DEVICE(mr->pd->dev);
	struct plv_mr other = { .pd = mr->pd };
	int err = plv_allocations_hold(&other, layout) ?: mr->pd->dev->ops->mr_map(mr, layout);

	if (err) {
		plv_allocations_release(&other);
		return err;
	}
	plv_allocations_release(mr);
	mr->held = other.held;
	mr->held_count = other.held_count;
	mr->info.iova = layout->iova;
	mr->info.length = layout->length;
	return 0;
}

int
plv_mr_map(struct plv_mr *mr, const struct plv_mr_layout *layout)
{
	struct plv_mr_layout l;

	PLV_REQUIRE(mr);
	PLV_REQUIRE(layout);
	PLV_REQUIRE_OWNER(mr->pd->dev);
	if (!mr->max_pages)
		return plv_fail(EINVAL, "plv_mr_map needs a region from plv_mr_alloc");

	struct plv_device *dev = mr->pd->dev;
	int err = plv_sized_in(&l, sizeof(l), layout, "plv_mr_layout")
			  ?: check_layout(dev, &l, dev->info.page_sizes | PLV_PAGE_SIZE);

	if (err)
		return err;
	if (l.page_size != PLV_PAGE_SIZE)
		return plv_fail(EINVAL, "fast registration takes 4 KiB pages, not %u bytes",
				l.page_size);
	if (pages_touched(&l, PLV_PAGE_SIZE) > mr->max_pages)
		return plv_fail(EINVAL,
				"the memory spans %" PRIu64
				" pages, but the region was made for %u (max_pages)",
				pages_touched(&l, PLV_PAGE_SIZE), mr->max_pages);
	return remap(mr, &l);
}

int
plv_mr_dereg(struct plv_mr *mr)
{
	if (!mr)
		return 0;
	PLV_REQUIRE_OWNER(mr->pd->dev);

	struct plv_device *dev = mr->pd->dev;
	GUARD_DEVICE(dev);
	int err = dev->ops->mr_dereg(mr);

	if (!err) {
		plv_allocations_release(mr);
		dev->count.mrs--;
		mr->pd->users--;
		free(mr);
	}
	return err;
}

uint32_t
plv_mr_lkey(const struct plv_mr *mr)
{
	return mr->lkey;
}

uint32_t
plv_mr_rkey(const struct plv_mr *mr)
{
	return mr->rkey;
}

int
plv_mr_query(struct plv_mr *mr, struct plv_mr_info *info)
{
	PLV_REQUIRE(mr);
	PLV_REQUIRE(info);
	return plv_sized_out(info, &mr->info, sizeof(*info), "plv_mr_info");
}
