/* SPDX-License-Identifier: BSD-3-Clause */
/* Protection domains, regions, windows and address handles. */
#include <inttypes.h>
#include <search.h>

#include "card.h"

int
verbs_pd_create(struct plv_pd *base)
{
	struct verbs_pd *pd = VERBS_OF(pd, base);

	pd->ibv = CALL(ibv_alloc_pd, VERBS_OF(device, base->dev)->context);
	return verbs_check_made(base->dev, pd->ibv, "make a PD");
}

void
verbs_pd_destroy(struct plv_pd *base)
{
	if (verbs_check(base->dev, CALL(ibv_dealloc_pd, VERBS_OF(pd, base)->ibv), "destroy a PD"))
		plv_log(PLV_LOG_WARNING, "%s", plv_last_error());
}

static int
compare_keys(const void *a, const void *b)
{
	const uint32_t left = ((const struct plv_mr *)a)->lkey;
	const uint32_t right = ((const struct plv_mr *)b)->lkey;

	return (left > right) - (left < right);
}

int
verbs_register(struct plv_pd *pd, void *addr, uint64_t length, uint64_t iova, uint32_t access,
	       struct ibv_mr **made)
{
	*made = CALL(ibv_reg_mr_iova2, VERBS_OF(pd, pd)->ibv, addr, length, iova, access);
	if (*made)
		return 0;
	if (errno == ENOMEM || errno == EPERM)
		return plv_fail(ENOMEM,
				"%s cannot register %" PRIu64
				" bytes: raise the limit of locked memory, with ulimit -l",
				pd->dev->info.name, length);
	return verbs_check_made(pd->dev, NULL, "register that memory with those rights");
}

static int
register_as(struct plv_mr *base, void *addr, uint32_t access, struct ibv_mr **made)
{
	return verbs_register(base->pd, addr, base->info.length, base->info.iova, access, made);
}

int
verbs_mr_reg(struct plv_mr *base, const struct plv_mr_layout *layout)
{
	struct verbs_device *dev = VERBS_OF(device, base->pd->dev);
	struct verbs_mr *mr = VERBS_OF(mr, base);

	if (dev->traits & VERBS_IGNORES_IOVA && layout->iova != (uintptr_t)layout->addr)
		return plv_fail(ENOTSUP, "%s cannot give a region another address",
				dev->base.info.name);

	const int err = register_as(base, layout->addr, base->info.access, &mr->ibv);

	if (err)
		return err;
	base->lkey = mr->ibv->lkey;
	base->rkey = mr->ibv->rkey;
	GUARD_MUTEX(&dev->regions_lock);
	if (tsearch(base, &dev->regions, compare_keys))
		return 0;
	CALL(ibv_dereg_mr, mr->ibv);
	return plv_fail(ENOMEM, "out of memory");
}

static struct verbs_mr *
find(struct verbs_device *dev, uint32_t key)
{
	struct verbs_mr **found =
		tfind(&(struct plv_mr){ .lkey = key }, &dev->regions, compare_keys);

	return found ? *found : NULL;
}

struct plv_mr *
verbs_mr_find(struct plv_device *base, uint32_t key)
{
	GUARD_MUTEX(&VERBS_OF(device, base)->regions_lock);
	return (struct plv_mr *)find(VERBS_OF(device, base), key);
}

/*
 * iWARP places a READ's data as it does a WRITE's. A region that peers may not write to is
 * registered again for that, at its first READ. Only the peers that it reads from learn that key.
 */
int
verbs_sink_key(struct plv_pd *pd, uint32_t *key)
{
	NO_CANCEL;
	struct verbs_device *dev = VERBS_OF(device, pd->dev);
	GUARD_MUTEX(&dev->regions_lock);
	struct verbs_mr *mr = find(dev, *key);
	const uint32_t rights = PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE;

	if (!mr || mr->base.pd != pd || (mr->base.info.access & rights) != PLV_ACCESS_LOCAL_WRITE)
		return 0;

	const int err = mr->sink ? 0 : register_as(&mr->base, mr->ibv->addr, rights, &mr->sink);

	if (!err)
		*key = mr->sink->lkey;
	return err;
}

int
verbs_mw_create(struct plv_mr *base)
{
	struct verbs_mr *mr = VERBS_OF(mr, base);

	mr->window = ibv_alloc_mw(VERBS_OF(pd, base->pd)->ibv, base->window_type);
	if (mr->window)
		base->rkey = mr->window->rkey;
	return verbs_check_made(base->pd->dev, mr->window, "make a window");
}

int
verbs_mr_dereg(struct plv_mr *base)
{
	struct verbs_device *dev = VERBS_OF(device, base->pd->dev);
	struct verbs_mr *mr = VERBS_OF(mr, base);

	if (mr->window)
		return verbs_check(&dev->base, ibv_dealloc_mw(mr->window), "destroy a window");
	GUARD_MUTEX(&dev->regions_lock);
	dev->departed++;

	int result = mr->sink ? CALL(ibv_dereg_mr, mr->sink) : 0;

	if (!result) {
		mr->sink = NULL;
		result = CALL(ibv_dereg_mr, mr->ibv);
	}
	if (!result)
		tdelete(base, &dev->regions, compare_keys);
	/* Cards differ in the code for this. */
	if (result && base->info.access & PLV_ACCESS_MW_BIND)
		return plv_fail(EBUSY, "a window is still bound to the region");
	return verbs_check(&dev->base, result, "deregister a region");
}

int
verbs_mr_prefetch(struct plv_pd *pd, const struct plv_sge *sge, uint32_t flags)
{
	struct ibv_sge piece = { sge->addr, sge->length, sge->lkey };
	const int result =
		ibv_advise_mr(VERBS_OF(pd, pd)->ibv,
			      flags & PLV_PREFETCH_WRITE ? IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE
							 : IBV_ADVISE_MR_ADVICE_PREFETCH,
			      IBV_ADVISE_MR_FLAG_FLUSH, &piece, 1);

	return verbs_check(pd->dev, result, "prefetch pages");
}

int
verbs_ah_create(struct plv_ah *base)
{
	struct verbs_ah *ah = VERBS_OF(ah, base);
	struct ibv_ah_attr path;
	const int err = verbs_path_to(VERBS_OF(device, base->pd->dev), &base->av, true, &path);

	if (err)
		return err;
	ah->ibv = CALL(ibv_create_ah, VERBS_OF(pd, base->pd)->ibv, &path);
	return verbs_check_made(base->pd->dev, ah->ibv, "reach that address");
}

int
verbs_ah_destroy(struct plv_ah *base)
{
	return verbs_check(base->pd->dev, CALL(ibv_destroy_ah, VERBS_OF(ah, base)->ibv),
			   "destroy an address handle");
}
