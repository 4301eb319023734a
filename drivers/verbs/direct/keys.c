/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Fast registration. Only the kernel's own QPs may give the adapter page addresses, so a fast
 * region is an indirect key, over ordinary regions that no peer can use.
 *
 * Memory of plv_mem_alloc() is registered whole, and that backing is shared for as long as a fast
 * region lies in it. Other memory may be replaced unseen, so each plv_mr_map() registers it anew.
 */
#include "../direct.h"

struct direct_backing {
	struct ibv_mr *ibv;
	uint32_t users;
	bool is_shared;
	LIST_ENTRY(direct_backing) link;
};

struct mlx5dv_mkey *
direct_create_key(struct ibv_pd *pd, uint32_t entries)
{
	struct mlx5dv_mkey_init_attr attr = {
		.pd = pd,
		.create_flags = MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT |
				MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG |
				MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE,
		.max_entries = (uint16_t)entries,
	};

	return CALL(mlx5dv_create_mkey, &attr);
}

static void
release_backings(struct direct_backing **backings, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		if (--backings[i]->users)
			continue;
		if (backings[i]->is_shared)
			LIST_REMOVE(backings[i], link);
		CALL(ibv_dereg_mr, backings[i]->ibv);
		free(backings[i]);
	}
	free((void *)backings);
}

static int
make_backing(struct plv_pd *pd, uintptr_t start, uintptr_t end, struct direct_backing **made)
{
	struct ibv_mr *ibv;
	int err =
		verbs_register(pd, (void *)start, end - start, start, PLV_ACCESS_LOCAL_WRITE, &ibv);

	/* The rights come later, with the request. The adapter then refuses to write. */
	if (err == -EFAULT)
		err = verbs_register(pd, (void *)start, end - start, start, 0, &ibv);
	if (err)
		return err;
	*made = calloc(1, sizeof(**made));
	if (!*made) {
		CALL(ibv_dereg_mr, ibv);
		return plv_fail(ENOMEM, "out of memory");
	}
	(*made)->ibv = ibv;
	return 0;
}

static int
back(struct verbs_pd *pd, struct plv_sge *piece, struct direct_backing **held)
{
	uintptr_t start = piece->addr, end = start + piece->length;
	const bool is_shared = plv_allocation_around(pd->base.dev, &start, &end);
	struct direct_backing *backing = is_shared ? LIST_FIRST(&pd->backings) : NULL;

	while (backing && (uintptr_t)backing->ibv->addr != start)
		backing = LIST_NEXT(backing, link);
	if (!backing) {
		const int err = make_backing(&pd->base, start, end, &backing);

		if (err)
			return err;
		backing->is_shared = is_shared;
		if (is_shared)
			LIST_INSERT_HEAD(&pd->backings, backing, link);
	}
	backing->users++;
	piece->lkey = backing->ibv->lkey;
	*held = backing;
	return 0;
}

/* Returns how many pieces the memory has. Pages that adjoin are one. */
static uint32_t
list_pieces(const struct plv_mr_layout *layout, struct plv_sge *pieces)
{
	uint64_t left = layout->length, offset = layout->iova % PLV_PAGE_SIZE;
	uint32_t count = 0;

	if (!layout->pages) {
		*pieces = (struct plv_sge){ .addr = (uintptr_t)layout->addr,
					    .length = (uint32_t)left };
		return 1;
	}
	for (uint64_t page = 0; left; page++, offset = 0) {
		const uint64_t addr = (uintptr_t)layout->pages[page] + offset;
		const uint32_t length = (uint32_t)RTE_MIN(left, PLV_PAGE_SIZE - offset);

		if (!count || pieces[count - 1].addr + pieces[count - 1].length != addr)
			pieces[count++] = (struct plv_sge){ .addr = addr };
		pieces[count - 1].length += length;
		left -= length;
	}
	return count;
}

int
direct_mr_map(struct plv_mr *base, const struct plv_mr_layout *layout)
{
	struct direct_fast_mr *mr = DIRECT_OF(fast_mr, base);
	const size_t most = layout->pages ? layout->page_count : 1;
	struct plv_sge *pieces = malloc(most * sizeof(*pieces));
	struct direct_backing **backings =
		(struct direct_backing **)calloc(most, sizeof(struct direct_backing *));
	int err = pieces && backings ? 0 : plv_fail(ENOMEM, "out of memory");
	const uint32_t count = err ? 0 : list_pieces(layout, pieces);
	uint32_t held = 0;

	while (held < count &&
	       !(err = back(VERBS_OF(pd, base->pd), &pieces[held], &backings[held])))
		held++;
	if (err) {
		release_backings(backings, held);
	} else {
		release_backings(mr->backings, mr->backing_count);
		mr->backings = backings;
		mr->backing_count = count;
		for (uint32_t i = 0; i < count; i++)
			cx_put_pointer((struct cx_pointer *)mr->base.table + i, &pieces[i]);
		cx_fast_mr_mapped(&mr->base, count * sizeof(struct cx_pointer));
	}
	free(pieces);
	return err;
}

static void
release(struct direct_fast_mr *mr)
{
	release_backings(mr->backings, mr->backing_count);
	if (mr->table)
		CALL(ibv_dereg_mr, mr->table);
	free(mr->base.table);
}

int
direct_mr_alloc(struct plv_mr *base)
{
	struct direct_fast_mr *mr = DIRECT_OF(fast_mr, base);
	const size_t bytes =
		RTE_ALIGN_CEIL(base->max_pages * sizeof(struct cx_pointer), CX_BLOCK_SIZE);
	const bool is_inline = bytes <= CX_INLINE_TABLE_SIZE;
	const size_t alignment = is_inline ? CX_BLOCK_SIZE : CX_TABLE_ALIGNMENT;
	void *table = aligned_alloc(alignment, RTE_ALIGN_CEIL(bytes, alignment));

	if (!table)
		return plv_fail(ENOMEM, "out of memory");
	mr->base.table = table;

	int err = is_inline
			  ? 0
			  : verbs_register(base->pd, table, bytes, (uintptr_t)table, 0, &mr->table);

	if (!err) {
		mr->key = direct_create_key(VERBS_OF(pd, base->pd)->ibv, base->max_pages);
		err = verbs_check_made(base->pd->dev, mr->key, "make a key for so many pages");
	}
	if (err) {
		release(mr);
		return err;
	}
	mr->base.entries = (struct plv_sge){ .addr = (uintptr_t)table,
					     .lkey = is_inline ? 0 : mr->table->lkey };
	base->lkey = base->rkey =
		(mr->key->lkey & ~PLV_KEY_BYTE) | arc4random_uniform(PLV_KEY_BYTE + 1);
	base->info.page_size = PLV_PAGE_SIZE;
	base->info.table_bytes = bytes;
	base->info.table_level = 1;
	return 0;
}

int
direct_mr_dereg(struct plv_mr *base)
{
	struct direct_fast_mr *mr = DIRECT_OF(fast_mr, base);

	if (!base->max_pages)
		return verbs_mr_dereg(base);

	const int err = verbs_check(base->pd->dev, CALL(mlx5dv_destroy_mkey, mr->key),
				    "deregister a region");

	if (!err)
		release(mr);
	return err;
}
