/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The contexts of queues, as commands carry them. A ring lies in the pages that follow the
 * command. LOG_PAGE is the log of their size in units of 4 KiB, and PAGE_OFFSET is where the ring
 * starts in the first, in 64ths of a page.
 */
#ifndef PLV_MLX5_HW_CONTEXTS_H
#define PLV_MLX5_HW_CONTEXTS_H

#include "field.h"

#define CX_PAGE_OFFSET_SHIFT 6

/* EQs and CQs. */
enum {
	CX_RING_PAGE_OFFSET = CX_FIELD(0x54, 6),
	CX_RING_LOG_DEPTH = CX_FIELD(0x63, 5),
	CX_RING_UAR = CX_FIELD(0x68, 24),
	CX_RING_LOG_PAGE = CX_FIELD(0xc3, 5),
	CX_EQC_VECTOR = CX_FIELD(0xb4, 12),
	CX_CQC_WIDE = CX_FIELD(0x0a, 1), /* entries of 128 bytes */
	CX_CQC_IGNORE_OVERRUN = CX_FIELD(0x0e, 1),
	CX_CQC_PERIOD = CX_FIELD(0x84, 12), /* an event may wait so many microseconds, */
	CX_CQC_COUNT = CX_FIELD(0x90, 16),  /* or for so many completions */
	CX_CQC_EQ = CX_FIELD(0xa0, 32),
	CX_CQC_RECORD = CX_FIELD(0x1c0, 64),
};

/* A QP's buffer is its RQ and then its SQ. */
#define CX_QPC_SIZE 0xe8
enum {
	CX_QPC_STATE = CX_FIELD(0x00, 4), /* enum cx_qp_state */
	CX_QPC_TYPE = CX_FIELD(0x08, 8),  /* enum cx_qp_type */
	CX_QPC_MIGRATION = CX_FIELD(0x13, 2),
	CX_QPC_LATENCY_SENSITIVE = CX_FIELD(0x23, 1),
	CX_QPC_PD = CX_FIELD(0x28, 24),
	CX_QPC_MTU = CX_FIELD(0x40, 3), /* 128 << this */
	CX_QPC_LOG_MAX_MESSAGE = CX_FIELD(0x43, 5),
	CX_QPC_LOG_RQ_DEPTH = CX_FIELD(0x49, 4),
	CX_QPC_LOG_RQ_SEGMENTS = CX_FIELD(0x4d, 3),
	CX_QPC_NO_SQ = CX_FIELD(0x50, 1),
	CX_QPC_LOG_SQ_DEPTH = CX_FIELD(0x51, 4), /* blocks */
	CX_QPC_CLOCK = CX_FIELD(0x58, 2), /* 0 the free-running one, 1 the adapter's choice */
	CX_QPC_RESERVED_LKEY = CX_FIELD(0x5b, 1),
	CX_QPC_UAR = CX_FIELD(0x68, 24),
	CX_QPC_USER_INDEX = CX_FIELD(0x88, 24),
	CX_QPC_LOG_PAGE = CX_FIELD(0xa3, 5),
	CX_QPC_REMOTE_QPN = CX_FIELD(0xa8, 24),
	CX_QPC_PKEY_INDEX = CX_FIELD(0xd0, 16),
	CX_QPC_ACK_TIMEOUT = CX_FIELD(0x100, 5),
	CX_QPC_GID_INDEX = CX_FIELD(0x108, 8),
	CX_QPC_HOP_LIMIT = CX_FIELD(0x118, 8),
	CX_QPC_TRAFFIC_CLASS = CX_FIELD(0x124, 8),
	CX_QPC_FLOW_LABEL = CX_FIELD(0x12c, 20),
	CX_QPC_REMOTE_GID = CX_FIELD(0x140, 128),
	CX_QPC_DSCP = CX_FIELD(0x1ca, 6),
	CX_QPC_UDP_SOURCE_PORT = CX_FIELD(0x1d0, 16),
	CX_QPC_PRIORITY = CX_FIELD(0x1e1, 3),
	CX_QPC_PORT = CX_FIELD(0x1e8, 8),
	CX_QPC_REMOTE_MAC = CX_FIELD(0x1f0, 48),
	CX_QPC_LOG_ACK_INTERVAL = CX_FIELD(0x380, 4),
	CX_QPC_LOG_READS_OUT = CX_FIELD(0x388, 3),
	CX_QPC_RETRY_COUNT = CX_FIELD(0x38d, 3),
	CX_QPC_RNR_RETRY = CX_FIELD(0x390, 3),
	CX_QPC_FAST_REGISTRATION = CX_FIELD(0x394, 1), /* its UMRs may give page addresses */
	CX_QPC_SEND_PSN = CX_FIELD(0x3c8, 24),
	CX_QPC_LOG_STREAMS = CX_FIELD(0x3e3, 5),
	CX_QPC_SEND_CQ = CX_FIELD(0x3e8, 24),
	CX_QPC_LOG_FAILED_STREAMS = CX_FIELD(0x403, 5), /* so many fail the DCI */
	CX_QPC_LOG_READS_IN = CX_FIELD(0x488, 3),
	CX_QPC_ATOMIC_MODE = CX_FIELD(0x48c, 4),
	CX_QPC_REMOTE_READ = CX_FIELD(0x490, 1),
	CX_QPC_REMOTE_WRITE = CX_FIELD(0x491, 1),
	CX_QPC_ATOMIC = CX_FIELD(0x492, 1),
	CX_QPC_PAGE_OFFSET = CX_FIELD(0x494, 6),
	CX_QPC_RNR_TIMER = CX_FIELD(0x4a3, 5),
	CX_QPC_RECEIVE_PSN = CX_FIELD(0x4a8, 24),
	CX_QPC_RECEIVE_CQ = CX_FIELD(0x4e8, 24),
	CX_QPC_RECORD = CX_FIELD(0x500, 64),
	CX_QPC_QKEY = CX_FIELD(0x540, 32),
	CX_QPC_RQ_TYPE = CX_FIELD(0x565, 3), /* enum cx_rq_type */
	CX_QPC_SRQ = CX_FIELD(0x568, 24),
};

static inline uint32_t
cx_mtu_code(uint32_t bytes)
{
	return (uint32_t)__builtin_ctz(bytes / 128);
}

#define CX_MIGRATED 3
#define CX_STANDARD_ATOMICS 1

enum cx_qp_state {
	CX_QP_RESET = 0,
	CX_QP_INIT = 1,
	CX_QP_RTR = 2,
	CX_QP_RTS = 3,
	CX_QP_SEND_ERROR = 4,
	CX_QP_ERROR = 6,
};

enum cx_qp_type {
	CX_QP_RC = 0x0,
	CX_QP_UC = 0x1,
	CX_QP_UD = 0x2,
	CX_QP_DCI = 0x5,
	CX_QP_DCT = 0x6,
	CX_QP_GSI = 0x8,
	CX_QP_ETHERNET = 0x9,
	CX_QP_UMR = 0xc, /* it only changes keys */
};

enum cx_rq_type {
	CX_RQ_OWN = 0,
	CX_RQ_SHARED = 1,
	CX_RQ_NONE = 3,
};

/* A DCT is created ready, and must be drained before it is destroyed. */
#define CX_DCTC_SIZE 0x40
enum {
	CX_DCTC_STATE = CX_FIELD(0x04, 4), /* 0, or CX_DCT_DRAINED */
	CX_DCTC_USER_INDEX = CX_FIELD(0x28, 24),
	CX_DCTC_CQ = CX_FIELD(0x48, 24),
	CX_DCTC_ATOMIC_MODE = CX_FIELD(0x68, 4),
	CX_DCTC_REMOTE_READ = CX_FIELD(0x6c, 1),
	CX_DCTC_REMOTE_WRITE = CX_FIELD(0x6d, 1),
	CX_DCTC_ATOMIC = CX_FIELD(0x6e, 1),
	CX_DCTC_RNR_TIMER = CX_FIELD(0x93, 5),
	CX_DCTC_SRQ = CX_FIELD(0xa8, 24),
	CX_DCTC_PD = CX_FIELD(0xc8, 24),
	CX_DCTC_TRAFFIC_CLASS = CX_FIELD(0xe0, 8),
	CX_DCTC_FLOW_LABEL = CX_FIELD(0xec, 20),
	CX_DCTC_KEY = CX_FIELD(0x100, 64),
	CX_DCTC_MTU = CX_FIELD(0x145, 3),
	CX_DCTC_PORT = CX_FIELD(0x148, 8),
	CX_DCTC_PKEY_INDEX = CX_FIELD(0x150, 16),
	CX_DCTC_GID_INDEX = CX_FIELD(0x168, 8),
	CX_DCTC_HOP_LIMIT = CX_FIELD(0x178, 8),
	CX_DCTC_PRIORITY = CX_FIELD(0x1b5, 3),
};

#define CX_DCT_DRAINED 2

/* What the contexts of an SRQ, an Ethernet SQ and an Ethernet RQ have in common. */
#define CX_WQC_SIZE 0xf0
enum {
	CX_WQC_STATE = CX_FIELD(0x08, 4),   /* enum cx_wq_state */
	CX_WQC_CYCLIC = CX_FIELD(0x183, 1), /* otherwise a linked list */
	CX_WQC_PAGE_OFFSET = CX_FIELD(0x1ab, 5),
	CX_WQC_LIMIT = CX_FIELD(0x1b0, 16),
	CX_WQC_PD = CX_FIELD(0x1c8, 24),
	CX_WQC_UAR = CX_FIELD(0x1e8, 24),
	CX_WQC_RECORD = CX_FIELD(0x200, 64),
	CX_WQC_LOG_STRIDE = CX_FIELD(0x28c, 4), /* bytes */
	CX_WQC_LOG_PAGE = CX_FIELD(0x293, 5),
	CX_WQC_LOG_DEPTH = CX_FIELD(0x29b, 5),
};

enum cx_wq_state {
	CX_WQ_RESET = 0,
	CX_WQ_READY = 1,
	CX_WQ_ERROR = 3,
};

#endif
