/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory windows, and the invalidation of keys. Not for transports to call. */
#ifndef PLV_SOFT_WINDOW_H
#define PLV_SOFT_WINDOW_H

#include "soft/core/keys.h"

/* Make a new region a window; and undo that, once no engine can find it. */
int soft_window_init(struct soft_mr *mr);
void soft_window_fini(struct soft_mr *mr);

/* Before deregistering: -EBUSY if windows are bound to the region; otherwise none ever will be. */
int soft_region_close_to_windows(struct soft_mr *mr);

enum soft_fault soft_window_bind(const struct soft_qp *qp, const struct soft_wqe *wqe,
				 const struct soft_wqe_extra *extra);

enum soft_invalidator {
	SOFT_BY_QP,
	SOFT_BY_PEER,
	SOFT_PEER_ASKS, /* only whether SOFT_BY_PEER would succeed */
};

/* The key of a fast-registration region or of a type 2 window. It may be invalid already. */
enum soft_fault soft_invalidate(const struct soft_qp *qp, uint32_t key, enum soft_invalidator who);

#endif
