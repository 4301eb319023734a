/* SPDX-License-Identifier: BSD-3-Clause */
/* Turning SENDs and WRITEs into packets, for every service. */
#ifndef PLV_ROCE_SEGMENT_H
#define PLV_ROCE_SEGMENT_H

#include "soft/roce/common/pieces.h"

#define MAX_OVERHEAD (ROCE_MAX_PACKET - ROCE_MAX_PAYLOAD)

static inline uint8_t
data_opcode(const struct soft_wqe *wqe, bool first, bool last)
{
	/* By the request's opcode: middle, first, last, only. */
	static const uint8_t opcodes[][4] = {
		[PLV_WR_WRITE] = { ROCE_WRITE_MIDDLE, ROCE_WRITE_FIRST, ROCE_WRITE_LAST,
				   ROCE_WRITE_ONLY },
		[PLV_WR_WRITE_IMM] = { ROCE_WRITE_MIDDLE, ROCE_WRITE_FIRST, ROCE_WRITE_LAST_IMM,
				       ROCE_WRITE_ONLY_IMM },
		[PLV_WR_SEND] = { ROCE_SEND_MIDDLE, ROCE_SEND_FIRST, ROCE_SEND_LAST,
				  ROCE_SEND_ONLY },
		[PLV_WR_SEND_IMM] = { ROCE_SEND_MIDDLE, ROCE_SEND_FIRST, ROCE_SEND_LAST_IMM,
				      ROCE_SEND_ONLY_IMM },
		[PLV_WR_SEND_INV] = { ROCE_SEND_MIDDLE, ROCE_SEND_FIRST, ROCE_SEND_LAST_INV,
				      ROCE_SEND_ONLY_INV },
	};

	return opcodes[wqe->opcode][first | last << 1];
}

/* Add what a SEND or WRITE has in its headers. Returns where the data goes. */
static __rte_always_inline uint8_t *
put_request(const struct soft_wqe *wqe, uint8_t opcode, struct roce_bth *bth)
{
	struct roce_format format = roce_formats[opcode];
	uint8_t *payload = (uint8_t *)bth + format.size;

	if (format.traits & ROCE_HAS_RETH)
		roce_reth_set(roce_next_header(bth), wqe->remote_addr, wqe->rkey, wqe->length);
	if (format.traits & ROCE_HAS_IMM)
		roce_imm_before(payload)->value = htobe32(wqe->imm);
	if (unlikely(wqe->flags & PLV_SEND_SOLICITED) && format.traits & ROCE_LAST &&
	    wqe->opcode != PLV_WR_WRITE)
		bth->flags |= ROCE_BTH_SOLICITED;
	return payload;
}

/* Fill a packet that has been begun, and send it. */
static inline bool
finish_data(struct roce_qp *qp, struct soft_wqe *wqe, struct roce_packet *packet, uint32_t offset,
	    uint32_t length)
{
	uint8_t *payload = put_request(wqe, packet->bth->opcode, packet->bth);

	if (unlikely(!soft_wqe_gather(&qp->soft, wqe, offset, payload, length)))
		return false;
	roce_commit(qp, packet, length);
	return true;
}

static __attribute__((cold, noinline, unused)) bool
send_in_pieces(struct roce_qp *qp, struct soft_wqe *wqe, uint8_t opcode, uint32_t psn,
	       uint32_t offset, uint32_t length)
{
	struct roce_whole whole;

	roce_begin_whole(qp, &whole, opcode, psn, length);
	return soft_wqe_gather(&qp->soft, wqe, offset, put_request(wqe, opcode, whole.packet.bth),
			       length) &&
	       roce_commit_pieces(qp, &whole, length, qp->pmtu.limit);
}

/* The senders return how many PSNs they covered: 0 if the link is busy or the request failed. */
static inline uint32_t
send_data(struct roce_qp *qp, struct soft_wqe *wqe, uint32_t psn, bool ack_req)
{
	uint32_t offset = roce_offset_of(wqe, psn - wqe->first_psn);
	uint32_t length = roce_length_of(wqe, psn - wqe->first_psn, 1);
	uint8_t opcode = qp->service | data_opcode(wqe, !offset, psn == wqe->last_psn);
	struct roce_packet packet;

	psn = (psn & PLV_PSN_MASK) | (ack_req ? ROCE_BTH_ACK_REQ : 0) |
	      wqe->sizes.is_fitted * ROCE_BTH_FITTED;
	if (unlikely(roce_packet_size(opcode, length) > qp->pmtu.limit))
		return send_in_pieces(qp, wqe, opcode, psn, offset, length);
	if (unlikely(!roce_begin(qp, &packet, opcode, psn, length)))
		return 0;
	return finish_data(qp, wqe, &packet, offset, length);
}

/* The longest packet that a request sends, or gets in reply. */
static inline uint32_t
longest_packet(const struct roce_qp *qp, const struct soft_wqe *wqe)
{
	uint32_t data = RTE_ALIGN_CEIL(RTE_MIN(wqe->length, qp->mtu), 4);
	uint32_t size = ROCE_BTH + ROCE_ATOMIC_ETH;

	if (wqe->opcode == PLV_WR_READ) {
		size = ROCE_BTH + ROCE_AETH + data;
	} else if (!plv_op_in(wqe->opcode, PLV_OPS_ATOMIC)) {
		bool only = wqe->length <= qp->mtu;
		uint32_t tail = RTE_ALIGN_CEIL(((wqe->length - 1) & (qp->mtu - 1)) + 1, 4);

		size = roce_formats[qp->service | data_opcode(wqe, true, only)].size + data;
		if (!only)
			size = RTE_MAX(size,
				       roce_formats[data_opcode(wqe, false, true)].size + tail);
	}
	return size + qp->trailer + ROCE_ICRC;
}

/* A QP keeps its path MTU when the link's is lowered. What no longer fits fails alone. */
static inline bool
fits_link(struct roce_qp *qp, struct soft_wqe *wqe)
{
	uint32_t room = roce_link_room(qp);

	if (likely(RTE_MIN(wqe->length, qp->mtu) + MAX_OVERHEAD <= room) ||
	    longest_packet(qp, wqe) <= room)
		return true;
	soft_sq_abort(&qp->soft, wqe, PLV_WC_GENERAL_ERR, PLV_VENDOR_FRAME_REFUSED);
	return false;
}

static inline void
number(struct roce_qp *qp, struct soft_wqe *wqe)
{
	wqe->sizes = (struct soft_sizes){ .payload = qp->mtu };
	wqe->first_psn = qp->req.next;
	wqe->last_psn = qp->req.next + roce_packets_of(wqe->length, qp->mtu) - 1;
}

/* The data of a SEND or WRITE that is one packet on any path, and needs no other check; or NULL. */
static __rte_always_inline const void *
short_data(const struct roce_qp *qp, const struct soft_wqe *wqe)
{
	return plv_op_in(wqe->opcode, PLV_OPS_SEND | PLV_OPS_WRITE) &&
			       wqe->length <= ROCE_SHORT_REQUEST
		       ? soft_wqe_plain_data(&qp->soft, wqe)
		       : NULL;
}

static inline void
number_short(struct soft_wqe *wqe, uint32_t psn)
{
	wqe->sizes = (struct soft_sizes){ .payload = ROCE_SHORT_REQUEST };
	wqe->first_psn = wqe->last_psn = psn;
}

static inline void
advance(struct roce_qp *qp, const struct soft_wqe *wqe, uint32_t psns)
{
	qp->req.next += psns;
	qp->req.mid_message = qp->req.next != wqe->last_psn + 1;
	qp->soft.sq.next += !qp->req.mid_message;
}

#endif
