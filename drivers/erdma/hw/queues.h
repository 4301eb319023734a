/* SPDX-License-Identifier: BSD-3-Clause */
/* Entries of the send, receive, completion and event rings. */
#ifndef PLV_ERDMA_HW_QUEUES_H
#define PLV_ERDMA_HW_QUEUES_H

#include "field.h"

#define ERDMA_BLOCK_SHIFT 5
#define ERDMA_BLOCK_SIZE (1u << ERDMA_BLOCK_SHIFT)
#define ERDMA_WQE_MAX_BLOCKS 4

#define ERDMA_MAX_SEND_WR 8192
#define ERDMA_MAX_SEND_SGE 6 /* a READ and a receive have one */
#define ERDMA_MAX_INLINE 96
#define ERDMA_MAX_RD_ATOMIC 128
#define ERDMA_MAX_PD 131072
#define ERDMA_MAX_FAST_REG_PAGES                                                                   \
	512 /* as drivers report; they allocate larger tables, but use none */
#define ERDMA_MIN_CQ_DEPTH 64
#define ERDMA_EQ_DEPTH 4096

enum erdma_opcode {
	ERDMA_OP_WRITE = 0,
	ERDMA_OP_READ = 1,
	ERDMA_OP_SEND = 2,
	ERDMA_OP_SEND_IMM = 3,
	ERDMA_OP_RECV = 4,
	ERDMA_OP_RECV_WRITE_IMM = 5,
	ERDMA_OP_RECV_INV = 6,
	ERDMA_OP_REQUEST_ERROR = 7, /* 7, 8, 10 and 11 are internal to the device */
	ERDMA_OP_READ_RESPONSE = 8,
	ERDMA_OP_WRITE_IMM = 9,
	ERDMA_OP_RECV_ERROR = 10,
	ERDMA_OP_INVALIDATE = 11,
	ERDMA_OP_RECV_SEND_IMM = 12,
	ERDMA_OP_SEND_INV = 13,
	ERDMA_OP_FAST_REG = 14,
	ERDMA_OP_LOCAL_INV = 15,
	ERDMA_OP_READ_INV = 16,
	ERDMA_OP_COMPARE_SWAP = 17,
	ERDMA_OP_FETCH_ADD = 18,
	ERDMA_OP_COUNT /* drivers index a table with the opcode of any CQE, failed or not */
};

/* Rights of a memory region, as a field of their own. */
#define ERDMA_RIGHT_REMOTE_ATOMIC 0x01u
#define ERDMA_RIGHT_LOCAL_READ 0x02u /* always set */
#define ERDMA_RIGHT_LOCAL_WRITE 0x04u
#define ERDMA_RIGHT_REMOTE_READ 0x08u
#define ERDMA_RIGHT_REMOTE_WRITE 0x10u

/* The header of a WQE, which takes 1 to 4 blocks and may wrap around the ring between them. */
#define ERDMA_SQE_COUNT ERDMA_BITS(63, 56)  /* SGEs or inline bytes of a send or write, else 0 */
#define ERDMA_SQE_BLOCKS ERDMA_BITS(54, 52) /* minus 1 */
#define ERDMA_SQE_QPN ERDMA_BITS(51, 32)
#define ERDMA_SQE_OPCODE ERDMA_BITS(31, 27)
#define ERDMA_SQE_DIRECT ERDMA_BIT(26)
#define ERDMA_SQE_INLINE ERDMA_BIT(25)
#define ERDMA_SQE_FENCE ERDMA_BIT(24)
#define ERDMA_SQE_SOLICITED ERDMA_BIT(23)
#define ERDMA_SQE_SIGNALED ERDMA_BIT(22)
#define ERDMA_SQE_PI ERDMA_BITS(15, 0) /* after this WQE */

struct erdma_sge {
	rte_le64_t addr; /* virtual */
	rte_le32_t length;
	rte_le32_t key;
};
ERDMA_SIZE(erdma_sge, 16);

/* SGEs, or inline data, follow each of the next three. */
struct erdma_sqe_send {
	rte_le64_t header;
	union {
		rte_be32_t imm;
		rte_le32_t invalidate_key;
	};
	rte_le32_t length;
};
ERDMA_SIZE(erdma_sqe_send, 16);

struct erdma_sqe_datagram {
	rte_le64_t header;
	rte_be32_t imm;
	rte_le32_t length;
	rte_le32_t qkey;
	rte_le32_t remote_qpn;
	rte_le32_t ah;
	rte_le32_t reserved;
};
ERDMA_SIZE(erdma_sqe_datagram, 32);

struct erdma_sqe_write {
	rte_le64_t header;
	rte_be32_t imm;
	rte_le32_t length;
	rte_le32_t rkey;
	rte_le32_t remote_low;
	rte_le32_t remote_high;
	rte_le32_t reserved;
};
ERDMA_SIZE(erdma_sqe_write, 32);

/* As in a write, the first block names where the data goes. */
struct erdma_sqe_read {
	rte_le64_t header;
	rte_le32_t invalidate_key; /* local; ERDMA_OP_READ_INV only */
	rte_le32_t length;
	rte_le32_t lkey;
	rte_le32_t local_low;
	rte_le32_t local_high;
	rte_le32_t reserved;
	struct erdma_sge remote;
};
ERDMA_SIZE(erdma_sqe_read, 48);

struct erdma_sqe_atomic {
	rte_le64_t header;
	rte_le64_t reserved;
	rte_le64_t operand; /* to swap in, or to add */
	rte_le64_t compare;
	struct erdma_sge remote; /* its length may hold anything */
	struct erdma_sge local;
};
ERDMA_SIZE(erdma_sqe_atomic, 64);

/* Fast registration. A local invalidation has the same block, with only `key` set. */
struct erdma_sqe_reg {
	rte_le64_t header;
	rte_le64_t start; /* virtual */
	rte_le32_t length;
	rte_le32_t key;
	rte_le32_t attributes; /* ERDMA_FAST_REG_* */
	rte_le32_t page_shift; /* in 4:0, and only with ERDMA_FAST_REG_HAS_SHIFT */
	rte_le64_t pages[4];   /* a second block, with ERDMA_FAST_REG_INLINE only */
};
ERDMA_SIZE(erdma_sqe_reg, 64);

#define ERDMA_FAST_REG_PAGES ERDMA_BITS(31, 12)
#define ERDMA_FAST_REG_MODE ERDMA_BITS(7, 6)
#define ERDMA_FAST_REG_RIGHTS ERDMA_BITS(5, 1)
#define ERDMA_FAST_REG_HAS_SHIFT ERDMA_BIT(0) /* set by the vendor's driver, not by Linux's */

enum erdma_fast_reg_mode {
	ERDMA_FAST_REG_INLINE = 0,
	ERDMA_FAST_REG_TABLE = 1, /* the table given to REG_MR, as it is now filled */
};

union erdma_sqe {
	rte_le64_t header;
	struct erdma_sqe_send send;
	struct erdma_sqe_datagram datagram;
	struct erdma_sqe_write write;
	struct erdma_sqe_read read;
	struct erdma_sqe_atomic atomic;
	struct erdma_sqe_reg reg;
	uint8_t bytes[ERDMA_WQE_MAX_BLOCKS * ERDMA_BLOCK_SIZE];
};

struct erdma_rqe {
	rte_le64_t header; /* the RQ doorbell's value, with the PI after this entry */
	rte_le64_t reserved;
	struct erdma_sge sge; /* with length 0 the rest may hold anything */
};
ERDMA_SIZE(erdma_rqe, 32);

/*
 * Completion and event rings start zeroed. The device writes the owner bit as 1
 * on its first lap, 0 on the second, and so on, and that word last.
 */
struct erdma_cqe {
	rte_be32_t header; /* ERDMA_CQE_* */
	rte_be32_t index;  /* of the WQE's first block, or of the RQE: 16 bits, free-running */
	rte_be32_t qpn;
	union {
		rte_le32_t imm; /* the SQE's four bytes reversed */
		rte_be32_t invalidated_key;
	};
	rte_be32_t length;
	rte_be32_t reserved[2];
	rte_be32_t datagram; /* ERDMA_CQE_UD_* */
};
ERDMA_SIZE(erdma_cqe, 32);

#define ERDMA_CQE_OWNER ERDMA_BIT(31)
#define ERDMA_CQE_OPCODE ERDMA_BITS(23, 16)
#define ERDMA_CQE_QUEUE ERDMA_BITS(15, 8)
#define ERDMA_CQE_STATUS ERDMA_BITS(7, 0)

#define ERDMA_CQE_UD_IPV6 ERDMA_BIT(31)
#define ERDMA_CQE_UD_SERVICE_LEVEL ERDMA_BITS(27, 20)
#define ERDMA_CQE_UD_SOURCE_QPN ERDMA_BITS(19, 0)

enum erdma_queue_type {
	ERDMA_QUEUE_SQ = 0,
	ERDMA_QUEUE_RQ = 1,
	ERDMA_QUEUE_COMMAND = 2,
};

enum erdma_status {
	ERDMA_WC_SUCCESS = 0,
	ERDMA_WC_GENERAL = 1,
	ERDMA_WC_RECV_MALFORMED = 2,
	ERDMA_WC_RECV_BAD_KEY = 3,
	ERDMA_WC_RECV_BOUNDS = 4,
	ERDMA_WC_RECV_NO_RIGHT = 5,
	ERDMA_WC_RECV_WRONG_PD = 6,
	ERDMA_WC_RECV_WRAP = 7,
	ERDMA_WC_SEND_MALFORMED = 8,
	ERDMA_WC_SEND_READ_DEPTH = 9,
	ERDMA_WC_SEND_BAD_KEY = 10,
	ERDMA_WC_SEND_BOUNDS = 11,
	ERDMA_WC_SEND_NO_RIGHT = 12,
	ERDMA_WC_SEND_WRONG_PD = 13,
	ERDMA_WC_SEND_WRAP = 14,
	ERDMA_WC_FLUSHED = 15,
	ERDMA_WC_RETRY_EXCEEDED = 16,
	ERDMA_WC_COUNT
};

/* An entry of any event queue. */
struct erdma_eqe {
	rte_le32_t header; /* ERDMA_EQE_OWNER, and ERDMA_CEQE_CQN or ERDMA_AEQE_* */
	rte_le32_t data;   /* AEQ: the CQN of a CQ error, else the QPN. CEQ: ERDMA_CEQE_DATA_* */
	rte_le32_t more_data;
	rte_le32_t reserved;
};
ERDMA_SIZE(erdma_eqe, 16);

#define ERDMA_EQE_OWNER ERDMA_BIT(31)
#define ERDMA_CEQE_CQN ERDMA_BITS(19, 0)
#define ERDMA_CEQE_DATA_DOORBELL ERDMA_BIT(31)
#define ERDMA_CEQE_DATA_PI ERDMA_BITS(23, 0)
#define ERDMA_AEQE_TYPE ERDMA_BITS(23, 16)
#define ERDMA_AEQE_SUBTYPE ERDMA_BITS(7, 0)

enum erdma_event_type {
	ERDMA_EVENT_QP_FATAL = 0,
	ERDMA_EVENT_QP_ERQ = 1,
	ERDMA_EVENT_ACCESS = 2,
	ERDMA_EVENT_CQ_ERROR = 3,
	ERDMA_EVENT_OTHER = 4,
};

#endif
