/* SPDX-License-Identifier: BSD-3-Clause */
/* Bringing in the pages of on-demand regions ahead of their use. */
#include <inttypes.h>

#include "mem/rights.h"
#include "verbs/internal.h"

static int
locate(struct plv_pd *pd, const struct plv_sge *sge, bool writable, void **addr)
{
	GUARD_DEVICE(pd->dev);
	const struct plv_mr *mr = pd->dev->ops->mr_find(pd->dev, sge->lkey);

	if (!mr || (!mr->window_type && mr->lkey != sge->lkey))
		return plv_fail(EFAULT, "no region has the key %#x", sge->lkey);
	if (!(mr->info.access & PLV_ACCESS_ON_DEMAND))
		return plv_fail(EINVAL, "%#x is not the key of an on-demand region", sge->lkey);
	if (mr->pd != pd)
		return plv_fail(EPERM, "the region of key %#x is in another PD", sge->lkey);
	if (writable && !(mr->info.access & PLV_ACCESS_LOCAL_WRITE))
		return plv_fail(EPERM, "the region of key %#x is not writable", sge->lkey);
	if (!plv_in_range(sge->addr, sge->length, mr->info.iova, mr->info.length))
		return plv_fail(EFAULT,
				"the %u bytes at %#" PRIx64 " are outside the region of key %#x",
				sge->length, sge->addr, sge->lkey);
	*addr = (void *)(uintptr_t)(mr->on_demand_start + (sge->addr - mr->info.iova));
	return 0;
}

int
plv_mr_prefetch(struct plv_pd *pd, const struct plv_sge *sges, unsigned int count, uint32_t flags)
{
	NO_CANCEL;
	const bool writable = flags & PLV_PREFETCH_WRITE;

	PLV_REQUIRE(pd);
	PLV_REQUIRE_OWNER(pd->dev);
	if (count)
		PLV_REQUIRE(sges);
	if (flags & ~(PLV_PREFETCH_WRITE | PLV_PREFETCH_NO_FAULT))
		return plv_fail(EINVAL, "prefetch flags %#x have unknown bits", flags);

	int err = plv_check_capability(pd->dev, PLV_CAP_ON_DEMAND, "on-demand paging");

	for (unsigned int i = 0; i < count && !err; i++) {
		void *addr = NULL;

		err = locate(pd, &sges[i], writable, &addr);
		if (err || !sges[i].length || flags & PLV_PREFETCH_NO_FAULT)
			continue;
		err = plv_populate(addr, sges[i].length, writable);
		if (!err && pd->dev->ops->mr_prefetch)
			err = pd->dev->ops->mr_prefetch(pd, &sges[i], flags);
	}
	return err;
}
