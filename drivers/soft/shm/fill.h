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

/* From this size on, letting the receiver copy from our memory beats copying twice. */
#define SHM_PULL_MIN 1024u

/* What a slot's header takes from a WQE, or from the caller's request. */
struct shm_kind {
	uint32_t imm;
	uint16_t flags;
	uint8_t opcode;
};

#define shm_kind_of(request)                                                                       \
	((struct shm_kind){ (request)->imm, (request)->flags, (request)->opcode })

static inline void
shm_fill_header(struct shm_body *body, const struct shm_link *link, const struct shm_qp *qp,
		struct shm_kind kind, uint8_t flags)
{
	body->ack = link->requests_taken;
	body->src_qpn = qp->soft.base.num;
	body->imm = kind.imm;
	body->opcode = kind.opcode;
	body->flags = flags | (kind.flags & PLV_SEND_SOLICITED ? SHM_SOLICITED : 0);
}

/* The slot holds all of a SEND or WRITE. Written so, it takes two stores and not four. */
static inline void
shm_note_whole(struct shm_sent *sent, struct shm_qp *qp)
{
	static const struct shm_sent whole = { .last = true };
	const size_t at = offsetof(struct shm_sent, offset);

	sent->qp = qp;
	memcpy((char *)sent + at, (const char *)&whole + at, sizeof(whole) - at);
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
