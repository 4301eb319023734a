/* SPDX-License-Identifier: BSD-3-Clause */
/* Protection domains and memory regions. */
#include "erdma/sink.h"

int
erdma_pd_create(struct plv_pd *base)
{
	return erdma_table_add(&erdma_device_of(base->dev)->pds, base, &erdma_pd_of(base)->number);
}

void
erdma_pd_destroy(struct plv_pd *base)
{
	erdma_table_set(&erdma_device_of(base->dev)->pds, erdma_pd_of(base)->number, NULL);
}

static struct erdma_device *
device_of(const struct plv_mr *base)
{
	return erdma_device_of(base->pd->dev);
}

static uint32_t
rights_of(const struct erdma_device *dev, uint32_t access)
{
	if (access & PLV_ACCESS_LOCAL_WRITE && !dev->roce &&
	    dev->options.read_sink == ERDMA_READ_SINK_WRITABLE)
		access |= PLV_ACCESS_REMOTE_WRITE;
	return ERDMA_RIGHT_LOCAL_READ |
	       (access & PLV_ACCESS_LOCAL_WRITE ? ERDMA_RIGHT_LOCAL_WRITE : 0) |
	       (access & PLV_ACCESS_REMOTE_WRITE ? ERDMA_RIGHT_REMOTE_WRITE : 0) |
	       (access & PLV_ACCESS_REMOTE_READ ? ERDMA_RIGHT_REMOTE_READ : 0) |
	       (access & PLV_ACCESS_REMOTE_ATOMIC ? ERDMA_RIGHT_REMOTE_ATOMIC : 0);
}

/* A key as commands carry it. */
static uint32_t
key_fields(uint32_t key)
{
	return ERDMA_PUT(ERDMA_MR_KEY_BYTE, key) |
	       ERDMA_PUT(ERDMA_MR_INDEX, ERDMA_GET(ERDMA_KEY_INDEX, key));
}

static uint8_t
random_byte(struct erdma_keys *keys)
{
	if (!keys->random_count) {
		arc4random_buf(keys->random, sizeof(keys->random));
		keys->random_count = sizeof(keys->random);
	}
	return keys->random[--keys->random_count];
}

static bool
is_recent(const struct erdma_keys *keys, const struct erdma_mr *mr, uint32_t key)
{
	bool found = false;

	/* A table that is nearly full gives an index back at once. */
	for (size_t i = 0; i < ERDMA_RECENT_KEYS; i++)
		found |= keys->dead[i] == key;
	return found || memchr(mr->key_bytes, (uint8_t)key,
			       RTE_MIN(mr->key_count, (uint64_t)ERDMA_RECENT_KEYS));
}

static uint32_t
draw_key(const struct erdma_mr *mr, uint32_t index)
{
	struct erdma_keys *keys = &device_of(&mr->base)->keys;
	uint32_t key;

	static_assert(2 * ERDMA_RECENT_KEYS <= 128, "at least every other draw succeeds");
	do
		key = ERDMA_PUT(ERDMA_KEY_INDEX, index) |
		      ERDMA_PUT(ERDMA_KEY_BYTE, random_byte(keys));
	while (is_recent(keys, mr, key));
	return key;
}

static void
set_key(struct erdma_mr *mr, uint32_t key)
{
	mr->key_bytes[mr->key_count++ % ERDMA_RECENT_KEYS] = (uint8_t)key;
	mr->base.lkey = mr->base.rkey = key;
}

static void
describe_table(struct erdma_cmd_reg_mr *cmd, const struct plv_mtt_shape *shape)
{
	const bool wide = shape->level >= 2;

	cmd->key |= rte_cpu_to_le_32(ERDMA_PUT(ERDMA_MR_VERSION, wide));
	cmd->start = rte_cpu_to_le_64(shape->start);
	cmd->length_low = rte_cpu_to_le_32((uint32_t)shape->length);
	/* Table pages are 4 KiB, whatever the host's are, so ERDMA_MR_TABLE_SHIFT is 0. */
	cmd->layout = rte_cpu_to_le_32(ERDMA_PUT(ERDMA_MR_PAGE_SHIFT, shape->page_shift) |
				       ERDMA_PUT(ERDMA_MR_LEVEL, shape->level) |
				       ERDMA_PUT(ERDMA_MR_PAGES, shape->page_count));
	for (size_t page = 0; !shape->level && page < shape->page_count; page++)
		cmd->pages[page] = rte_cpu_to_le_64(shape->pages[page]);
	if (shape->level)
		cmd->table = rte_cpu_to_le_64(shape->root);
	if (wide) {
		cmd->length_high = rte_cpu_to_le_32((uint32_t)(shape->length >> 32));
		cmd->pages_high = rte_cpu_to_le_32(shape->page_count / (ERDMA_MR_PAGES + 1));
	}
}

/* Under the keys' lock, as is the next. Returns a new key for the region, or a negative errno. */
static int64_t
add_key(struct erdma_mr *mr, enum erdma_mr_type type, uint32_t access,
	const struct plv_mtt_shape *shape)
{
	struct erdma_device *dev = device_of(&mr->base);
	union erdma_cmd cmd = ERDMA_BLANK_CMD;
	uint32_t index;
	int err = erdma_table_add(&dev->mrs, NULL, &index);

	if (err)
		return err;

	const uint32_t key = draw_key(mr, index);

	cmd.reg_mr.key = rte_cpu_to_le_32(key_fields(key) |
					  ERDMA_PUT(ERDMA_MR_VALID, type == ERDMA_MR_NORMAL));
	cmd.reg_mr.access =
		rte_cpu_to_le_32(ERDMA_PUT(ERDMA_MR_PD, erdma_pd_of(mr->base.pd)->number) |
				 ERDMA_PUT(ERDMA_MR_TYPE, type) |
				 ERDMA_PUT(ERDMA_MR_RIGHTS, rights_of(dev, access)));
	describe_table(&cmd.reg_mr, shape);
	err = erdma_command(dev, ERDMA_CMD_REG_MR, &cmd, NULL);
	if (err)
		return err;
	erdma_table_set(&dev->mrs, index, mr);
	return key;
}

static int
remove_key(struct erdma_device *dev, uint32_t key)
{
	int err =
		erdma_released(erdma_command_word(dev, ERDMA_CMD_DEREG_MR, key_fields(key), NULL));

	if (err)
		return err;
	erdma_sink_set(dev, key, 0);
	erdma_table_set(&dev->mrs, ERDMA_GET(ERDMA_KEY_INDEX, key), NULL);
	dev->keys.dead[dev->keys.deaths++ % ERDMA_RECENT_KEYS] = key;
	return 0;
}

int64_t
erdma_mr_alias(const struct plv_pd *pd, uint32_t key)
{
	struct erdma_device *dev = erdma_device_of(pd->dev);
	GUARD_MUTEX(&dev->keys.lock);
	struct erdma_mr *mr = erdma_table_get(&dev->mrs, ERDMA_GET(ERDMA_KEY_INDEX, key));
	uint64_t word = erdma_sink_of(dev, key);

	if (!word || !mr || mr->base.pd != pd || !mr->range)
		return key;
	if (!mr->alias) {
		struct plv_mtt_shape shape = mr->mtt.shape;

		/* A fast region has a table even for a few pages, where no driver uses one. */
		if (shape.page_count <= ERDMA_INLINE_PAGES)
			shape.level = 0;

		const int64_t alias =
			add_key(mr, ERDMA_MR_NORMAL,
				PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE, &shape);

		if (alias < 0)
			return alias;
		mr->alias = (uint32_t)alias;
	}
	/* Unless another QP has just invalidated the key. */
	atomic_compare_exchange_strong(&dev->sinks[ERDMA_GET(ERDMA_KEY_INDEX, key)], &word,
				       word | mr->alias);
	return mr->alias;
}

static int
remove_alias(struct erdma_mr *mr)
{
	struct erdma_device *dev = device_of(&mr->base);
	const int err = mr->alias ? remove_key(dev, mr->alias) : 0;

	if (err || !mr->alias)
		return err;
	mr->alias = 0;
	erdma_sink_set(dev, mr->base.lkey, erdma_sink_of(dev, mr->base.lkey) & ~ERDMA_SINK_ALIAS);
	return 0;
}

static int
register_in_adapter(struct erdma_mr *mr, enum erdma_mr_type type, uint32_t access,
		    const struct plv_mtt_shape *shape)
{
	struct plv_mr *base = &mr->base;
	GUARD_MUTEX(&device_of(base)->keys.lock);
	const int64_t key = add_key(mr, type, access, shape);

	if (key < 0)
		return (int)key;
	set_key(mr, (uint32_t)key);
	erdma_sink_grant(base, access);
	base->info.page_size = ERDMA_BIT(shape->page_shift);
	base->info.table_bytes = mr->mtt.table.length;
	base->info.table_level = shape->level;
	return 0;
}

static void
release(struct erdma_mr *mr)
{
	plv_mtt_free(device_of(&mr->base)->pci->dma, &mr->mtt);
	plv_dma_unmap(mr->range);
}

int
erdma_mr_reg(struct plv_mr *base, const struct plv_mr_layout *layout)
{
	struct erdma_device *dev = device_of(base);
	struct erdma_mr *mr = erdma_mr_of(base);
	const struct plv_mtt_rules rules = {
		.page_sizes = ERDMA_BITS(dev->options.max_page_shift, ERDMA_PAGE_SHIFT),
		.inline_pages = ERDMA_INLINE_PAGES,
		.scattered = dev->flags & ERDMA_CAP_MTT_VA,
	};
	int err = plv_dma_map_layout(dev->pci->dma, layout,
				     base->info.access & PLV_ACCESS_LOCAL_WRITE, &mr->range);

	if (err)
		return err;
	err = plv_mtt_build(dev->pci->dma, mr->range, layout->iova, &rules, &mr->mtt);
	if (!err)
		err = register_in_adapter(mr, ERDMA_MR_NORMAL, base->info.access, &mr->mtt.shape);
	if (err)
		release(mr);
	return err;
}

int
erdma_mr_alloc(struct plv_mr *base)
{
	struct erdma_device *dev = device_of(base);
	struct erdma_mr *mr = erdma_mr_of(base);
	int err = plv_mtt_alloc_flat(dev->pci->dma, base->max_pages, &mr->mtt);

	if (err)
		return err;

	struct plv_mtt_shape empty = mr->mtt.shape;

	/* Each PLV_WR_REG_MR replaces these rights with its own. */
	empty.page_count = base->max_pages;
	err = register_in_adapter(
		mr, ERDMA_MR_FAST,
		PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE | PLV_ACCESS_REMOTE_READ, &empty);
	if (err)
		release(mr);
	return err;
}

/* On success *range becomes the old one. */
static int
exchange_range(struct erdma_mr *mr, struct plv_dma_range **range, uint64_t iova)
{
	struct erdma_device *dev = device_of(&mr->base);
	GUARD_MUTEX(&dev->keys.lock);
	const int err = remove_alias(mr) ?: plv_mtt_refill(&mr->mtt, *range, iova);
	struct plv_dma_range *old = mr->range;

	if (err)
		return err;
	mr->range = *range;
	*range = old;
	erdma_sink_set(dev, mr->base.lkey, 0);
	set_key(mr, draw_key(mr, ERDMA_GET(ERDMA_KEY_INDEX, mr->base.lkey)));
	return 0;
}

int
erdma_mr_map(struct plv_mr *base, const struct plv_mr_layout *layout)
{
	struct plv_dma_range *range;
	/* The rights come later. Memory that can be written is mapped writable regardless. */
	int err = plv_dma_map_layout(device_of(base)->pci->dma, layout, false, &range);

	if (err)
		return err;
	err = exchange_range(erdma_mr_of(base), &range, layout->iova);
	plv_dma_unmap(range);
	return err;
}

size_t
erdma_mr_describe(const struct plv_mr *base, uint32_t access, struct erdma_sqe_reg *wqe)
{
	const struct plv_mtt_shape *shape = &erdma_mr_of(base)->mtt.shape;
	const bool is_inline = shape->page_count <= ERDMA_INLINE_PAGES;

	wqe->start = rte_cpu_to_le_64(shape->start);
	wqe->length = rte_cpu_to_le_32((uint32_t)shape->length);
	wqe->key = rte_cpu_to_le_32(base->lkey);
	wqe->attributes = rte_cpu_to_le_32(
		ERDMA_PUT(ERDMA_FAST_REG_PAGES, shape->page_count) |
		ERDMA_PUT(ERDMA_FAST_REG_MODE,
			  is_inline ? ERDMA_FAST_REG_INLINE : ERDMA_FAST_REG_TABLE) |
		ERDMA_PUT(ERDMA_FAST_REG_RIGHTS, rights_of(device_of(base), access)));
	wqe->page_shift = 0;
	if (!is_inline)
		return offsetof(struct erdma_sqe_reg, pages);
	for (size_t page = 0; page < ERDMA_INLINE_PAGES; page++)
		wqe->pages[page] = rte_cpu_to_le_64(shape->pages[page]);
	return sizeof(*wqe);
}

int
erdma_mr_dereg(struct plv_mr *base)
{
	struct erdma_device *dev = device_of(base);
	struct erdma_mr *mr = erdma_mr_of(base);

	pthread_mutex_lock(&dev->keys.lock);

	const int err = remove_alias(mr) ?: remove_key(dev, base->lkey);

	pthread_mutex_unlock(&dev->keys.lock);
	if (!err)
		release(mr);
	return err;
}
