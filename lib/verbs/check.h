/* SPDX-License-Identifier: BSD-3-Clause */
/* The rules for posting, which every driver applies on its data path. */
#ifndef PLV_VERBS_CHECK_H
#define PLV_VERBS_CHECK_H

#include "config/limits.h"
#include "verbs/driver.h"

/* Sets of opcodes. */
#define PLV_OPS_WRITE (1u << PLV_WR_WRITE | 1u << PLV_WR_WRITE_IMM)
#define PLV_OPS_SEND (1u << PLV_WR_SEND | 1u << PLV_WR_SEND_IMM | 1u << PLV_WR_SEND_INV)
#define PLV_OPS_IMMEDIATE (1u << PLV_WR_WRITE_IMM | 1u << PLV_WR_SEND_IMM)
#define PLV_OPS_ATOMIC (1u << PLV_WR_COMPARE_SWAP | 1u << PLV_WR_FETCH_ADD)
#define PLV_OPS_FETCH (1u << PLV_WR_READ | PLV_OPS_ATOMIC)
#define PLV_OPS_LOCAL (1u << PLV_WR_LOCAL_INV | 1u << PLV_WR_REG_MR | 1u << PLV_WR_BIND_MW)

#define PLV_SEND_FLAGS (PLV_SEND_FENCE | PLV_SEND_SIGNALED | PLV_SEND_SOLICITED | PLV_SEND_INLINE)

static inline bool
plv_op_in(unsigned int opcode, uint32_t set)
{
	return opcode < 32 && (set >> opcode & 1);
}

static inline bool
plv_can_send(uint32_t state)
{
	return state >= PLV_QPS_RTS;
}

/*
 * Check any send request. Returns its length in bytes, or a negative errno with
 * the last-error text set.
 */
int64_t plv_check_send(const struct plv_qp *qp, const struct plv_send_wr *wr);

/* The opcode, the number of pieces and the flags. */
static inline uint32_t
plv_shape_of(const struct plv_send_wr *wr)
{
	uint32_t shape;

	static_assert(offsetof(struct plv_send_wr, flags) - offsetof(struct plv_send_wr, opcode) ==
			      2,
		      "they make one word");
	memcpy(&shape, (const char *)wr + offsetof(struct plv_send_wr, opcode), sizeof(shape));
	return shape;
}

/* A SEND or WRITE of one piece, within the QP's limits. */
static inline bool
plv_send_has_plain_shape(const struct plv_qp *qp, const struct plv_send_wr *wr)
{
	return wr->opcode <= PLV_WR_SEND_IMM && wr->num_sge == 1 && wr->flags <= PLV_SEND_FLAGS &&
	       wr->sg_list->length <=
		       (wr->flags & PLV_SEND_INLINE ? qp->init.max_inline : qp->max_message);
}

/* For a UD QP or a DCI. False means that plv_check_send() will say what is wrong. */
static inline bool
plv_names_a_target(const struct plv_qp *qp, const struct plv_send_wr *wr)
{
	return wr->ah && wr->ah->pd == qp->pd && wr->remote_qpn <= PLV_PSN_MASK;
}

/* The common case of plv_check_send(), inline. False means only that the full check must decide. */
static inline bool
plv_send_is_plain(const struct plv_qp *qp, const struct plv_send_wr *wr)
{
	return PLV_FAST_PATHS && plv_qp_is_connected(qp) && plv_send_has_plain_shape(qp, wr);
}

/* These set the last-error text and return the errno. */
int plv_refuse_state(const struct plv_qp *qp, const char *what) __attribute__((cold));
int plv_refuse_recv_sges(const struct plv_recv_wr *wr, uint32_t max_sge) __attribute__((cold));

/* What a post returns when it stops at a bad request, having queued `posted`. */
static inline int
plv_post_result(unsigned int posted, int64_t error)
{
	return posted ? (int)posted : (int)error;
}

/* The completion opcode of a send request. */
static inline uint8_t
plv_wc_opcode_of(unsigned int wr_opcode)
{
	static const uint8_t opcodes[] = {
		[PLV_WR_WRITE] = PLV_WC_WRITE,	       [PLV_WR_WRITE_IMM] = PLV_WC_WRITE,
		[PLV_WR_SEND] = PLV_WC_SEND,	       [PLV_WR_SEND_IMM] = PLV_WC_SEND,
		[PLV_WR_READ] = PLV_WC_READ,	       [PLV_WR_COMPARE_SWAP] = PLV_WC_COMPARE_SWAP,
		[PLV_WR_FETCH_ADD] = PLV_WC_FETCH_ADD, [PLV_WR_LOCAL_INV] = PLV_WC_LOCAL_INV,
		[PLV_WR_REG_MR] = PLV_WC_REG_MR,       [PLV_WR_SEND_INV] = PLV_WC_SEND,
		[PLV_WR_BIND_MW] = PLV_WC_BIND_MW,
	};

	return opcodes[wr_opcode];
}

/* Count any send request that has been queued. */
static inline void
plv_count_request(const struct plv_qp *qp, unsigned int opcode, uint32_t length)
{
	plv_qp_count(qp, PLV_STAT_TX_MESSAGES, 1);
	plv_qp_count(qp, plv_op_in(opcode, PLV_OPS_FETCH) ? PLV_STAT_READ_BYTES : PLV_STAT_TX_BYTES,
		     length);
}

/* The Q_Key that a datagram carries. */
static inline uint32_t
plv_qkey_of(const struct plv_qp *qp, const struct plv_send_wr *wr)
{
	return wr->remote_qkey >> 31 ? qp->attr.qkey : wr->remote_qkey;
}

#endif
