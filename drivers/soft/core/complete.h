/* SPDX-License-Identifier: BSD-3-Clause */
/* Producing completions. For the core's own files. */
#ifndef PLV_SOFT_COMPLETE_H
#define PLV_SOFT_COMPLETE_H

#include "soft/core/core.h"

bool soft_cq_make_room(struct soft_cq *cq);

/* Add a completion. If the CQ overflows instead, its QPs fail in the next progress. */
static inline void
soft_cq_push(struct plv_cq *base, const struct soft_cqe *cqe)
{
	struct soft_cq *cq = (struct soft_cq *)base;
	uint32_t produced = plv_load(&cq->produced);

	if (unlikely(produced - cq->known_consumed > cq->mask) && !soft_cq_make_room(cq))
		return;
	cq->ring[produced & cq->mask] = *cqe;
	plv_store_release(&cq->produced, produced + 1);
	if (unlikely(cq->arming) &&
	    (cq->arming == SOFT_ARMED || cqe->status || cqe->flags & PLV_WC_SOLICITED)) {
		cq->arming = SOFT_UNARMED;
		plv_cq_fire(base);
	}
}

#endif
