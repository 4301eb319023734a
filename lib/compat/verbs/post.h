/* SPDX-License-Identifier: BSD-3-Clause */
/* What the two ways of posting share. */
#ifndef PLV_COMPAT_VERBS_POST_H
#define PLV_COMPAT_VERBS_POST_H

#include "compat/verbs/objects.h"

#define SEND_FLAGS (PLV_SEND_FENCE | PLV_SEND_SIGNALED | PLV_SEND_SOLICITED)

/* A count that does not fit becomes one that the library refuses. */
static inline uint8_t
piece_count(size_t count)
{
	return RTE_MIN(count, (size_t)UINT8_MAX);
}

/* Opcodes and flags have the standard's numbers. Cards ignore INLINE where it means nothing. */
static inline void
send_start(struct plv_send_wr *wr, uint64_t id, unsigned int opcode, unsigned int flags)
{
	const bool has_data = opcode <= PLV_WR_SEND_IMM || opcode == PLV_WR_SEND_INV;

	/* Piece by piece: compilers clear a whole struct of this size with a slow string store. */
	memset(wr, 0, offsetof(struct plv_send_wr, swap));
	memset(&wr->swap, 0, sizeof(*wr) - offsetof(struct plv_send_wr, swap));
	wr->wr_id = id;
	wr->opcode = opcode;
	wr->flags = flags & (SEND_FLAGS | (has_data ? PLV_SEND_INLINE : 0));
}

static inline void
send_to(struct plv_send_wr *wr, struct ibv_ah *ah, uint32_t qp_num, uint32_t qkey)
{
	wr->ah = ah ? ((struct ah *)ah)->plv : NULL;
	wr->remote_qpn = qp_num;
	wr->remote_qkey = qkey;
}

#endif
