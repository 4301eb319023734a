/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The software adapter, as the adapter model sees it.
 *
 * The model is a client of the public API on a soft device. Its driver chooses
 * keys and builds translation tables, so it has these calls for regions, and
 * plv_qp_create_numbered() for QPs.
 */
#ifndef PLV_SOFT_H
#define PLV_SOFT_H

#include "verbs/devargs.h"

/*
 * Find the byte that requests name `addr`, which is within the region. Returns
 * NULL if it cannot be reached, which fails the request. Otherwise sets *run to
 * how many bytes, at least 1, are contiguous from there. Called on the data path.
 */
typedef void *soft_translate_fn(void *context, uint64_t addr, bool write, uint64_t *run);

struct soft_region {
	uint32_t key; /* key >> 8 is unique in the device modulo SOFT_MAX_MR */
	uint32_t access;
	uint64_t iova;
	uint64_t length;
	soft_translate_fn *translate;
	void *context;
	bool any_pd;		 /* every QP may use it */
	bool fast;		 /* not valid before soft_mr_remap() and PLV_WR_REG_MR */
	bool can_be_invalidated; /* as a fast one can */
};

/* Register a region; plv_mr_dereg() ends it. */
int soft_mr_adopt(struct plv_pd *pd, const struct soft_region *region, struct plv_mr **mr);

/*
 * plv_mr_map() for an adopted fast region: set the range and the key (of which
 * only the low byte may change) for its next PLV_WR_REG_MR. -EBUSY while it is valid.
 */
int soft_mr_remap(struct plv_mr *mr, uint32_t key, uint64_t iova, uint64_t length);

/* Why a key check failed: the vendor code of the completion or event where it was made. */
enum soft_fault {
	SOFT_FAULT_NONE,
	SOFT_FAULT_KEY,
	SOFT_FAULT_BOUNDS,
	SOFT_FAULT_RIGHTS,
	SOFT_FAULT_PD,
	SOFT_FAULT_TRANSLATION,
};

/*
 * Have `refill` called, with the QP's context, before a message is turned away
 * for want of a receive. It may call plv_post_recv() on that QP, and nothing else.
 */
void soft_qp_on_rq_empty(struct plv_qp *qp, void (*refill)(void *qp_context));

#endif
