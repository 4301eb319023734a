/* SPDX-License-Identifier: BSD-3-Clause */
/* Regions and their keys. */
#include "mem/region.h"
#include "mem/rights.h"
#include "soft/core/internal.h"
#include "soft/core/window.h"

static struct soft_device *
device_of(const struct soft_mr *mr)
{
	return (struct soft_device *)mr->base.pd->dev;
}

/* A key that no peer can guess or has met before, and whose slot is free. */
static uint32_t
choose_key(const struct soft_mr *mr)
{
	struct soft_device *dev = device_of(mr);

	for (;;) {
		uint32_t key = soft_speck_next(&dev->keys);

		if (key > PLV_KEY_BYTE && !plv_load(&dev->mrs[soft_key_slot(key)]))
			return key;
	}
}

static void
set_key(struct soft_mr *mr, uint32_t key)
{
	mr->base.lkey = mr->base.rkey = key;
	plv_store_release(&mr->mapped_key, key);
}

static void
enter(struct soft_mr *mr, uint32_t key, bool valid)
{
	set_key(mr, key);
	plv_store(&mr->live_key, valid ? key | SOFT_KEY_LIVE : 0);
	plv_store_release(&device_of(mr)->mrs[soft_key_slot(key)], mr);
}

static void *
translate_list(void *context, uint64_t addr, bool write __rte_unused, uint64_t *run)
{
	const struct soft_mr *mr = context;
	uint64_t offset = addr - RTE_ALIGN_FLOOR(mr->iova, (uint64_t)mr->page_size);
	uint64_t in_page = offset & (mr->page_size - 1);

	*run = mr->page_size - in_page;
	return plv_notifier_run(
		&mr->notifier,
		(uint8_t *)mr->pages[offset >> __builtin_ctz(mr->page_size)] + in_page, run);
}

/* For contiguous memory of which some has been unmapped. */
static void *
translate_range(void *context, uint64_t addr, bool write __rte_unused, uint64_t *run)
{
	const struct soft_mr *mr = context;

	*run = mr->length - (addr - mr->iova);
	return plv_notifier_run(&mr->notifier,
				(void *)(uintptr_t)(mr->notifier.range.start + (addr - mr->iova)),
				run);
}

static bool
list_covers(const struct plv_notifier *notifier, uintptr_t start, uintptr_t end)
{
	const struct soft_mr *mr = container_of(notifier, const struct soft_mr, notifier);

	for (uint64_t i = 0; i < mr->page_count; i++)
		if ((uintptr_t)mr->pages[i] < end &&
		    (uintptr_t)mr->pages[i] + mr->page_size > start)
			return true;
	return false;
}

static void
leave_fast_paths(struct plv_notifier *notifier)
{
	struct soft_mr *mr = container_of(notifier, struct soft_mr, notifier);

	plv_store_release(&mr->memory, NULL);
	if (mr->published)
		device_of(mr)->transport->mr_hide(device_of(mr), mr);
}

static int
allocate_list(struct soft_mr *mr, uint64_t count, uint32_t page_size)
{
	mr->pages = calloc(count, sizeof(*mr->pages));
	if (!mr->pages)
		return plv_fail(ENOMEM, "no memory for the region's list of pages");
	mr->page_size = page_size;
	mr->base.info.page_size = page_size;
	mr->base.info.table_bytes = count * sizeof(*mr->pages);
	mr->base.info.table_level = 1;
	return 0;
}

/* A fast registration of memory from plv_mem_alloc() goes unwatched, to stay fast. */
static void
watch(struct soft_mr *mr, const struct plv_mr_layout *layout)
{
	static const struct plv_notifier_ops for_list = { list_covers, leave_fast_paths };
	static const struct plv_notifier_ops for_range = { NULL, leave_fast_paths };
	uintptr_t start = (uintptr_t)layout->addr, end = start + layout->length;
	struct plv_backing backing;

	if (layout->pages) {
		start = UINTPTR_MAX;
		end = 0;
		for (uint64_t i = 0; i < layout->page_count; i++) {
			start = RTE_MIN(start, (uintptr_t)layout->pages[i]);
			end = RTE_MAX(end, (uintptr_t)layout->pages[i] + layout->page_size);
		}
	}
	if (!mr->base.max_pages || !plv_region_find((void *)start, end - start, &backing))
		plv_notifier_add(&mr->notifier, layout->pages ? &for_list : &for_range, start, end);
}

static void
set_layout(struct soft_mr *mr, const struct plv_mr_layout *layout)
{
	plv_notifier_remove(&mr->notifier);
	plv_store(&mr->notifier.hole_count, 0);
	mr->iova = layout->iova;
	mr->length = layout->length;
	mr->translate = layout->pages ? translate_list : translate_range;
	mr->context = mr;
	plv_store(&mr->memory, layout->addr);
	if (layout->pages) {
		mr->page_count = layout->page_count;
		memcpy(mr->pages, layout->pages, layout->page_count * sizeof(*mr->pages));
	}
	watch(mr, layout);
}

static int
take_memory(struct soft_mr *mr, const struct plv_mr_layout *layout)
{
	const bool writable = mr->base.info.access & PLV_ACCESS_LOCAL_WRITE;
	int err = layout->pages
			  ? plv_check_pages(layout->pages, layout->page_count, layout->page_size,
					    writable)
				    ?: allocate_list(mr, layout->page_count, layout->page_size)
			  : plv_check_rights(layout->addr, layout->length, writable);

	if (!err)
		set_layout(mr, layout);
	return err;
}

static bool
is_on_demand(const struct soft_mr *mr)
{
	return mr->base.info.access & PLV_ACCESS_ON_DEMAND;
}

int
soft_mr_reg(struct plv_mr *base, const struct plv_mr_layout *layout)
{
	struct soft_mr *mr = (struct soft_mr *)base;
	struct soft_device *dev = device_of(mr);
	const int err = is_on_demand(mr) ? soft_on_demand_init(mr) : take_memory(mr, layout);

	if (err)
		return err;
	mr->pd = base->pd;
	mr->access = base->info.access;
	dev->on_demand_regions += is_on_demand(mr);
	enter(mr, choose_key(mr), true);
	if (layout->addr && !mr->indirect && dev->transport->mr_publish)
		dev->transport->mr_publish(dev, mr);
	return 0;
}

int
soft_mw_create(struct plv_mr *base)
{
	struct soft_mr *mr = (struct soft_mr *)base;
	const int err = soft_window_init(mr);

	if (!err)
		enter(mr, choose_key(mr), false);
	return err;
}

struct plv_mr *
soft_mr_find(struct plv_device *dev, uint32_t key)
{
	return (struct plv_mr *)soft_key_owner((struct soft_device *)dev, key);
}

int
soft_mr_alloc(struct plv_mr *base)
{
	struct soft_mr *mr = (struct soft_mr *)base;
	int err = allocate_list(mr, base->max_pages, PLV_PAGE_SIZE);

	if (err)
		return err;
	mr->tracks_pollers = true;
	enter(mr, choose_key(mr), false);
	return 0;
}

static int
check_invalid(const struct soft_mr *mr)
{
	if (plv_load_acquire(&mr->live_key))
		return plv_fail(EBUSY, "key %#x is still valid: invalidate it first",
				mr->base.lkey);
	return 0;
}

/* A poller may have passed the key check just before the invalidation. The others go on. */
static void
await_users(struct soft_mr *mr)
{
	const uint64_t users = atomic_exchange(&mr->used_by, 0);
	struct plv_poller *poller;

	static_assert(SOFT_MAX_POLLERS <= 64, "a bit for each");
	LIST_FOREACH(poller, &device_of(mr)->base.pollers, link)
		if (users >> poller->index & 1)
			plv_gate_synchronize(&poller->gate);
}

int
soft_mr_map(struct plv_mr *base, const struct plv_mr_layout *layout)
{
	struct soft_mr *mr = (struct soft_mr *)base;
	struct plv_backing backing;
	const bool foreign =
		layout->addr && !plv_region_find(layout->addr, layout->length, &backing);
	int err = check_invalid(mr);

	if (!err && foreign)
		err = plv_check_rights_for_io(layout->addr, layout->length, false);
	for (uint64_t i = 0, run; !err && layout->pages && i < layout->page_count; i += run) {
		for (run = 1;
		     i + run < layout->page_count &&
		     layout->pages[i + run] == (char *)layout->pages[i] + run * PLV_PAGE_SIZE;)
			run++;
		err = plv_check_rights_for_io(layout->pages[i], run * PLV_PAGE_SIZE, false);
	}
	if (err)
		return err;
	/* Asking about writing dirties the pages, so it waits for a request that grants that. */
	base->maybe_read_only = foreign ? layout->addr : NULL;
	await_users(mr);
	set_layout(mr, layout);
	/* The slot changes too: a peer that had the last key must learn nothing of this one. */
	plv_store(&device_of(mr)->mrs[soft_key_slot(base->lkey)], NULL);
	enter(mr, choose_key(mr), false);
	return 0;
}

/* As plv_device_quiesce(), with a word to the transport while each engine stands still. */
static void
withdraw(struct soft_device *dev, const struct soft_mr *mr)
{
	struct plv_poller *poller;

	LIST_FOREACH(poller, &dev->base.pollers, link) {
		plv_gate_lock(&poller->gate);

		bool has_work = dev->transport->mr_forget &&
				dev->transport->mr_forget((struct soft_poller *)poller, mr);

		plv_gate_unlock(&poller->gate);
		if (has_work)
			plv_poller_wake(poller);
	}
}

int
soft_mr_dereg(struct plv_mr *base)
{
	struct soft_mr *mr = (struct soft_mr *)base;
	struct soft_device *dev = device_of(mr);

	if (soft_region_close_to_windows(mr))
		return -EBUSY;
	/* The slot stays taken until the peers have let go, so that no new region shares it. */
	plv_store(&mr->live_key, 0);

	int err = mr->published ? dev->transport->mr_revoke(dev, mr) : 0;

	if (!err)
		plv_store(&dev->mrs[soft_key_slot(base->lkey)], NULL);
	withdraw(dev, mr);
	if (err)
		return err;
	if (base->window_type)
		soft_window_fini(mr);
	dev->on_demand_regions -= is_on_demand(mr);
	plv_notifier_remove(&mr->notifier);
	free(mr->pages);
	return 0;
}

static int
fill_adopted(struct plv_mr *base, const void *arg)
{
	const struct soft_region *region = arg;
	struct soft_mr *mr = (struct soft_mr *)base;

	if (plv_load(&device_of(mr)->mrs[soft_key_slot(region->key)]))
		return plv_fail(EEXIST, "key %#x clashes with that of another region", region->key);
	base->max_pages = region->fast || region->can_be_invalidated ? SOFT_MAX_FAST_REG_PAGES : 0;
	base->info.access = mr->access = region->access;
	base->info.iova = mr->iova = region->iova;
	base->info.length = mr->length = region->length;
	mr->pd = region->any_pd ? NULL : base->pd;
	mr->translate = region->translate;
	mr->context = region->context;
	enter(mr, region->key, !region->fast);
	return 0;
}

int
soft_mr_adopt(struct plv_pd *pd, const struct soft_region *region, struct plv_mr **mr)
{
	return plv_mr_make(pd, fill_adopted, region, mr);
}

int
soft_mr_remap(struct plv_mr *base, uint32_t key, uint64_t iova, uint64_t length)
{
	struct soft_mr *mr = (struct soft_mr *)base;

	if (!base->max_pages || (key ^ base->lkey) > PLV_KEY_BYTE)
		return plv_fail(EINVAL, "key %#x does not belong to a fast-registration region",
				key);

	int err = check_invalid(mr);

	if (err)
		return err;
	base->info.iova = mr->iova = iova;
	base->info.length = mr->length = length;
	set_key(mr, key);
	return 0;
}
