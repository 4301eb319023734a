/* SPDX-License-Identifier: BSD-3-Clause */
/* Putting a request into a slot, for connected QPs and for datagrams. */
#ifndef PLV_SHM_FILL_H
#define PLV_SHM_FILL_H

#include "soft/shm/shm.h"

enum filled {
	FILLED,
	NO_ROOM,
	ABORTED,
};

static inline void
shm_fill_header(struct shm_body *body, const struct shm_link *link, const struct shm_qp *qp,
		const struct soft_wqe *wqe, uint8_t flags)
{
	body->ack = link->requests_taken;
	body->src_qpn = qp->soft.base.num;
	body->imm = wqe->imm;
	body->opcode = wqe->opcode;
	body->flags = flags | (wqe->flags & PLV_SEND_SOLICITED ? SHM_SOLICITED : 0);
}

/* Copy `length` bytes of the request into the slot, or into the bulk area. */
static inline enum filled
fill_data(struct shm_link *link, struct shm_qp *qp, struct soft_wqe *wqe, struct shm_body *body,
	  uint8_t *flags, uint32_t length, bool addressed)
{
	uint8_t *to = addressed ? body->addressed : body->plain;

	if (length > (addressed ? SHM_INLINE_ADDRESSED : SHM_INLINE_PLAIN)) {
		to = shm_reserve_bulk(&link->requests, body, length);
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

static inline void
shm_count_sent(struct shm_link *link, uint32_t packets, uint64_t bytes)
{
	soft_count(&link->poller->soft, SOFT_TX_PACKETS, packets);
	soft_count(&link->poller->soft, SOFT_TX_BYTES, bytes);
}

#endif
