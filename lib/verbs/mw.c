/* SPDX-License-Identifier: BSD-3-Clause */
/* The lifetime of memory windows. */
#include "verbs/internal.h"

static int
fill_window(struct plv_mr *mr, const void *type)
{
	mr->window_type = *(const uint32_t *)type;
	return mr->pd->dev->ops->mw_create(mr);
}

int
plv_mw_create(struct plv_pd *pd, uint32_t type, struct plv_mw **mw)
{
	struct plv_mr *mr;

	PLV_REQUIRE(pd);
	PLV_REQUIRE(mw);
	PLV_REQUIRE_OWNER(pd->dev);
	if (type != PLV_MW_TYPE_1 && type != PLV_MW_TYPE_2)
		return plv_fail(EINVAL, "a window's type is 1 or 2, not %u", type);

	const int err = plv_check_capability(pd->dev, PLV_CAP_MW, "memory windows")
				?: plv_mr_make(pd, fill_window, &type, &mr);

	if (!err)
		*mw = (struct plv_mw *)mr;
	return err;
}

int
plv_mw_destroy(struct plv_mw *mw)
{
	return plv_mr_dereg((struct plv_mr *)mw);
}

uint32_t
plv_mw_next_key(struct plv_mw *mw)
{
	return (mw->mr.rkey & ~PLV_KEY_BYTE) |
	       ((mw->mr.rkey + ++mw->mr.last_key_byte) & PLV_KEY_BYTE);
}
