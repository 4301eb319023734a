/* SPDX-License-Identifier: BSD-3-Clause */
/* Putting a request's data into a slot. */
#ifndef PLV_SHM_FILL_H
#define PLV_SHM_FILL_H

#include "soft/shm/shm.h"

enum filled {
	FILLED,
	NO_ROOM,
	ABORTED,
};

/* Copy `length` bytes of the request into the slot, or into the bulk area. */
static inline enum filled
fill_data(struct shm_link *link, struct shm_qp *qp, struct soft_wqe *wqe, struct shm_body *body,
	  uint8_t *flags, uint32_t length, bool addressed)
{
	uint8_t *to = addressed ? body->addressed : body->plain;

	if (length > (addressed ? SHM_INLINE_ADDRESSED : SHM_INLINE_PLAIN)) {
		to = shm_claim_bulk(&link->requests, body, length);
		if (!to)
			return NO_ROOM;
		*flags |= SHM_BULK;
	}
	if (length == SHM_FRAGMENT) {
		uint32_t run = length;
		const uint8_t *from = soft_wqe_run(&qp->soft, wqe, qp->offset, &run);

		if (unlikely(!from))
			return ABORTED;
		if (run == length) {
			shm_stream_fragment(&link->stream, to, from);
			return FILLED;
		}
	}
	return soft_wqe_gather(&qp->soft, wqe, qp->offset, to, length) ? FILLED : ABORTED;
}

#endif
