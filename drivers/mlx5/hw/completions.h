/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Entries of completion queues and event queues. The owner bit of a new entry equals the parity of
 * the lap that the adapter is on: 0 on the first. So a driver fills a new CQ with CX_CQE_INVALID,
 * and a new EQ with owner bits of 1.
 */
#ifndef PLV_MLX5_HW_COMPLETIONS_H
#define PLV_MLX5_HW_COMPLETIONS_H

#include "field.h"

#define CX_OWNER 1u

/* In a CQ with entries of 128 bytes, this is the second half. */
struct cx_cqe {
	uint8_t reserved0[22];
	rte_be16_t source_lid;
	/* On UD, QP1 and a DCT: CX_CQE_GRH, 27:24 its network or InfiniBand's SL, 23:0 the sender's
	 * QPN. */
	rte_be32_t source;
	uint8_t reserved1[4];
	rte_be32_t user_index; /* 23:0, from the QP's context */
	rte_be32_t imm;	       /* or the invalidated key; on QP1, 15:0 is the packet's P_Key */
	uint8_t reserved2[4];
	rte_be32_t length;
	union {
		rte_be64_t timestamp;
		struct {
			uint8_t reserved3[6];
			uint8_t vendor_syndrome;
			uint8_t syndrome; /* enum cx_syndrome */
		};
	};
	rte_be32_t opcode_qpn; /* 31:24 a send's enum cx_opcode */
	rte_be16_t index;      /* of a send's first block, or of a receive; an SRQ's slot */
	uint8_t signature;
	uint8_t kind_owner; /* 7:4 enum cx_cqe_kind, CX_CQE_SOLICITED, CX_OWNER */
};
CX_SIZE(cx_cqe, 64);
CX_AT(cx_cqe, user_index, 32);
CX_AT(cx_cqe, syndrome, 55);

#define CX_CQE_GRH (1u << 28)
#define CX_CQE_GRH_MASK (3u << 28)
#define CX_CQE_SL_SHIFT 24
#define CX_CQE_SL_MASK 0xfu
#define CX_CQE_IPV6 (1u << 24)
#define CX_CQE_IPV4 (2u << 24)
#define CX_CQE_OPCODE_SHIFT 24
#define CX_CQE_KIND_SHIFT 4
#define CX_CQE_SOLICITED (1u << 1)

enum cx_cqe_kind {
	CX_CQE_SENT = 0,
	CX_CQE_GOT_WRITE_IMM = 1,
	CX_CQE_GOT_SEND = 2,
	CX_CQE_GOT_SEND_IMM = 3,
	CX_CQE_GOT_SEND_INV = 4,
	CX_CQE_SEND_ERROR = 13,
	CX_CQE_RECEIVE_ERROR = 14,
	CX_CQE_INVALID = 15,
};

enum cx_syndrome {
	CX_ERR_LOCAL_LENGTH = 0x01,
	CX_ERR_LOCAL_QP_OP = 0x02,
	CX_ERR_LOCAL_PROTECTION = 0x04,
	CX_ERR_FLUSHED = 0x05,
	CX_ERR_BIND = 0x06, /* of any UMR */
	CX_ERR_BAD_RESPONSE = 0x10,
	CX_ERR_LOCAL_ACCESS = 0x11,
	CX_ERR_REMOTE_INVALID = 0x12,
	CX_ERR_REMOTE_ACCESS = 0x13,
	CX_ERR_REMOTE_OP = 0x14,
	CX_ERR_RETRIES = 0x15,
	CX_ERR_RNR_RETRIES = 0x16,
	CX_ERR_ABORTED = 0x22,
};

#define CX_VENDOR_PAGE_FAULT 0x93 /* with CX_ERR_ABORTED */

struct cx_eqe {
	uint8_t reserved0;
	uint8_t type; /* enum cx_event */
	uint8_t reserved1[30];
	rte_be32_t subject; /* a bit for each finished command, or the CQ that has failed */
	rte_be32_t pages;   /* that the firmware asks for; or, if negative, that it can spare */
	uint8_t reserved2[3];
	uint8_t cq_syndrome;
	uint8_t reserved3[12];
	rte_be32_t number; /* of the CQ, QP, SRQ or DCT in any other event */
	uint8_t reserved4[3];
	uint8_t owner;
};
CX_SIZE(cx_eqe, 64);
CX_AT(cx_eqe, number, 56);

#define CX_CQ_OVERRUN 1
#define CX_CQ_ACCESS_ERROR 2

enum cx_event {
	CX_EVENT_COMPLETION = 0x00,
	CX_EVENT_ESTABLISHED = 0x02,
	CX_EVENT_CQ_ERROR = 0x04,
	CX_EVENT_QP_FATAL = 0x05,
	CX_EVENT_PORT_CHANGE = 0x09,
	CX_EVENT_COMMAND = 0x0a,
	CX_EVENT_PAGE_REQUEST = 0x0b,
	CX_EVENT_QP_INVALID_REQUEST = 0x10,
	CX_EVENT_QP_ACCESS_ERROR = 0x11,
	CX_EVENT_SRQ_FATAL = 0x12,
	CX_EVENT_LAST_WQE = 0x13,
	CX_EVENT_SRQ_LIMIT = 0x14,
	CX_EVENT_DCT_DRAINED = 0x1c,
};

#endif
