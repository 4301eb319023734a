/* SPDX-License-Identifier: BSD-3-Clause */
/* Regions and their keys. */
#include "mem/region.h"
#include "mem/rights.h"
#include "soft/core/internal.h"
#include "soft/core/keys.h"

#define KEY_BYTE 0xffu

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
		uint32_t key = soft_shuffle_next(&dev->keys);

		if (key > KEY_BYTE && !plv_load(&dev->mrs[soft_key_slot(key)]))
			return key;
	}
}

static void
set_key(struct soft_mr *mr, uint32_t key)
{
	mr->base.key = key;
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
	return (uint8_t *)mr->pages[offset >> __builtin_ctz(mr->page_size)] + in_page;
}

static int
allocate_list(struct soft_mr *mr, uint64_t count, uint32_t page_size)
{
	mr->pages = calloc(count, sizeof(*mr->pages));
	if (!mr->pages)
		return plv_fail(ENOMEM, "no memory for the region's list of pages");
	mr->translate = translate_list;
	mr->context = mr;
	mr->page_size = page_size;
	mr->base.info.page_size = page_size;
	mr->base.info.table_bytes = count * sizeof(*mr->pages);
	mr->base.info.table_level = 1;
	return 0;
}

static void
set_layout(struct soft_mr *mr, const struct plv_mr_layout *layout)
{
	mr->iova = layout->iova;
	mr->length = layout->length;
	mr->memory = layout->addr;
	if (layout->pages)
		memcpy(mr->pages, layout->pages, layout->page_count * sizeof(*mr->pages));
}

int
soft_mr_reg(struct plv_mr *base, const struct plv_mr_layout *layout)
{
	struct soft_mr *mr = (struct soft_mr *)base;
	struct soft_device *dev = device_of(mr);
	int err = layout->pages ? allocate_list(mr, layout->page_count, layout->page_size)
				: plv_check_rights(layout->addr, layout->length,
						   base->info.access & PLV_ACCESS_LOCAL_WRITE);

	if (err)
		return err;
	set_layout(mr, layout);
	mr->pd = base->pd;
	mr->access = base->info.access;
	enter(mr, choose_key(mr), true);
	if (mr->memory && dev->transport->mr_publish)
		dev->transport->mr_publish(dev, mr);
	return 0;
}

int
soft_mr_alloc(struct plv_mr *base)
{
	struct soft_mr *mr = (struct soft_mr *)base;
	int err = allocate_list(mr, base->max_pages, PLV_PAGE_SIZE);

	if (err)
		return err;
	mr->pd = base->pd;
	enter(mr, choose_key(mr), false);
	return 0;
}

static int
check_invalid(const struct soft_mr *mr)
{
	if (plv_load_acquire(&mr->live_key))
		return plv_fail(EBUSY, "key %#x is still valid: invalidate it first", mr->base.key);
	return 0;
}

int
soft_mr_map(struct plv_mr *base, const struct plv_mr_layout *layout)
{
	struct soft_mr *mr = (struct soft_mr *)base;
	struct plv_device *dev = base->pd->dev;
	struct plv_backing backing;
	const bool foreign =
		layout->addr && !plv_region_find(layout->addr, layout->length, &backing);
	int err = check_invalid(mr);

	if (!err && foreign)
		err = plv_check_rights_for_io(layout->addr, layout->length, false);
	if (err)
		return err;
	/* Asking about writing dirties the pages, so it waits for a request that grants that. */
	base->maybe_read_only = foreign ? layout->addr : NULL;
	/* Another poller may have passed the key check just before the invalidation. */
	if (dev->count.pollers > 1)
		plv_device_quiesce(dev);
	set_layout(mr, layout);
	/* The slot changes too: a peer that had the last key must learn nothing of this one. */
	plv_store(&device_of(mr)->mrs[soft_key_slot(base->key)], NULL);
	enter(mr, choose_key(mr), false);
	return 0;
}

/* As plv_device_quiesce(), with a word to the transport while each engine stands still. */
static void
withdraw(struct soft_device *dev, const struct soft_mr *mr)
{
	struct plv_poller *poller;

	LIST_FOREACH(poller, &dev->base.pollers, link) {
		plv_gate_close(&poller->gate);

		bool has_work = dev->transport->mr_forget &&
				dev->transport->mr_forget((struct soft_poller *)poller, mr);

		plv_gate_open(&poller->gate);
		if (has_work)
			plv_poller_wake(poller);
	}
}

int
soft_mr_dereg(struct plv_mr *base)
{
	struct soft_mr *mr = (struct soft_mr *)base;
	struct soft_device *dev = device_of(mr);

	/* The slot stays taken until the peers have let go, so that no new region shares it. */
	plv_store(&mr->live_key, 0);

	int err = mr->published ? dev->transport->mr_revoke(dev, mr) : 0;

	if (!err)
		plv_store(&dev->mrs[soft_key_slot(base->key)], NULL);
	withdraw(dev, mr);
	if (!err)
		free(mr->pages);
	return err;
}

static int
fill_adopted(struct plv_mr *base, const void *arg)
{
	const struct soft_region *region = arg;
	struct soft_mr *mr = (struct soft_mr *)base;

	if (plv_load(&device_of(mr)->mrs[soft_key_slot(region->key)]))
		return plv_fail(EEXIST, "key %#x clashes with that of another region", region->key);
	base->max_pages = region->fast ? SOFT_MAX_FAST_REG_PAGES : 0;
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

	if (!base->max_pages || (key ^ base->key) > KEY_BYTE)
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
