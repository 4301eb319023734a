/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Work queue entries (WQEs).
 *
 * A send WQE is a run of 16-byte segments in whole blocks, and may wrap around its ring:
 *   control
 *   address vector   on UD, QP1 and a DCI
 *   remote address   for WRITE, READ and atomics
 *   operands         for atomics
 *   data             pointers, or one inline segment
 * A UMR, which changes a memory key, is control, UMR control, a key context, and then the
 * translation entries or a pointer to them.
 *
 * A receive WQE is data pointers, up to its stride or to one with CX_END_OF_LIST_KEY. In an SRQ a
 * link comes first.
 */
#ifndef PLV_MLX5_HW_DESCRIPTORS_H
#define PLV_MLX5_HW_DESCRIPTORS_H

#include "field.h"

#define CX_SEGMENT_SIZE 16u
#define CX_BLOCK_SIZE 64u
#define CX_MAX_SEGMENTS 63u

enum cx_opcode {
	CX_OP_NOP = 0x00,
	CX_OP_SEND_INV = 0x01,
	CX_OP_WRITE = 0x08,
	CX_OP_WRITE_IMM = 0x09,
	CX_OP_SEND = 0x0a,
	CX_OP_SEND_IMM = 0x0b,
	CX_OP_LSO = 0x0e, /* Ethernet only */
	CX_OP_READ = 0x10,
	CX_OP_COMPARE_SWAP = 0x11,
	CX_OP_FETCH_ADD = 0x12,
	CX_OP_UMR = 0x25,
};

struct cx_control {
	rte_be32_t index_opcode; /* 23:8 its first block's index, 7:0 enum cx_opcode */
	rte_be32_t qpn_size;	 /* 31:8 the QP's number, 5:0 segments */
	rte_be32_t flags;	 /* 23:8 a DCI's stream, 7:0 CX_WQE_* */
	rte_be32_t imm;		 /* or the key that a SEND invalidates, or that a UMR changes */
};
CX_SIZE(cx_control, 16);

/* Where the index, the QP's number and the stream start in their words. */
#define CX_CONTROL_SHIFT 8

#define CX_WQE_SOLICITED (1u << 1)
#define CX_WQE_SIGNALED (2u << 2)
#define CX_WQE_FENCE_MASK (7u << 5)
#define CX_WQE_SMALL_FENCE (1u << 5)  /* wait for earlier UMRs */
#define CX_WQE_FENCE (4u << 5)	      /* and for READs and atomics; Linux also uses 2 */
#define CX_WQE_STRONG_FENCE (3u << 5) /* for every earlier request */

struct cx_av {
	union {
		rte_be32_t qkey;
		rte_be64_t dc_key;
	};
	rte_be32_t remote_qpn; /* with CX_AV_EXTENDED */
	uint8_t rate_priority; /* 3:1 the Ethernet priority */
	uint8_t reserved0;
	rte_be16_t udp_source_port;
	uint8_t reserved1[4];
	uint8_t mac[6];
	uint8_t traffic_class;
	uint8_t hop_limit;
	rte_be32_t gid_flow; /* 27:20 the source GID's index, 19:0 the flow label */
	uint8_t gid[16];
};
CX_SIZE(cx_av, 48);
CX_AT(cx_av, gid_flow, 28);

#define CX_AV_EXTENDED (1u << 31) /* it has all 48 bytes, as RoCE needs */
#define CX_AV_PRIORITY_SHIFT 1
#define CX_AV_PRIORITY_MASK 7u
#define CX_AV_GID_SHIFT 20
#define CX_AV_FLOW_MASK 0xfffffu

struct cx_remote {
	rte_be64_t addr;
	rte_be32_t key;
	rte_be32_t reserved;
};

struct cx_operands {
	rte_be64_t swap_add;
	rte_be64_t compare;
};

/* Also a translation entry of an indirect key (a KLM). */
struct cx_pointer {
	rte_be32_t length; /* 0 means CX_LONGEST_POINTER, so drivers leave empty pieces out */
	rte_be32_t key;
	rte_be64_t addr;
};
CX_SIZE(cx_pointer, 16);

#define CX_LONGEST_POINTER (1u << 31)
#define CX_END_OF_LIST_KEY 0x100u
#define CX_REPEAT_KEY 0x400u /* it starts the table of an interleaved key */
/* In place of a pointer's length: that many bytes follow at once, padded to a whole segment. */
#define CX_INLINE (1u << 31)

struct cx_srq_link {
	uint8_t reserved0[2];
	rte_be16_t next; /* the slot of the WQE that follows; the first is slot 0 */
	uint8_t reserved1[12];
};
CX_SIZE(cx_srq_link, 16);

struct cx_umr {
	uint8_t flags; /* CX_UMR_* */
	uint8_t reserved0[3];
	rte_be16_t length;  /* of the translation entries, in segments; a multiple of 4 */
	rte_be16_t offset;  /* in the key's table, likewise */
	rte_be64_t changes; /* CX_CHANGE_*: which fields of the key context count */
	uint8_t reserved1[32];
};
CX_SIZE(cx_umr, 48);

#define CX_TABLE_ALIGNMENT 2048u /* of entries that a UMR points to */

#define CX_UMR_CHECK_QPN (1u << 3)
#define CX_UMR_HAS_OFFSET (1u << 4)
#define CX_UMR_MUST_BE_FREE (1u << 5)
#define CX_UMR_MUST_BE_VALID (1u << 6)
#define CX_UMR_INLINE (1u << 7)

#define CX_CHANGE_LENGTH (1u << 0)
#define CX_CHANGE_PAGE_SIZE (1u << 1)
#define CX_CHANGE_START (1u << 6)
#define CX_CHANGE_PD (1u << 7)
#define CX_CHANGE_REMOTE_INVALIDATE (1u << 8)
#define CX_CHANGE_KEY_BYTE (1u << 13)
#define CX_CHANGE_QPN (1u << 14)
#define CX_CHANGE_LOCAL_READ (1u << 17)
#define CX_CHANGE_LOCAL_WRITE (1u << 18)
#define CX_CHANGE_REMOTE_READ (1u << 19)
#define CX_CHANGE_REMOTE_WRITE (1u << 20)
#define CX_CHANGE_ATOMIC (1u << 21)
#define CX_CHANGE_SMALL_FENCE (1u << 23)
#define CX_CHANGE_FREE (1u << 29)

/* A memory key's context, in a UMR or in CREATE_MKEY. A key is its index << 8 | its byte. */
#define CX_MKC_SIZE 64
enum {
	CX_MKC_FREE = CX_FIELD(0x01, 1),
	CX_MKC_SMALL_FENCE = CX_FIELD(0x0f, 1),
	CX_MKC_UMR_ENABLED = CX_FIELD(0x10, 1),
	CX_MKC_ATOMIC = CX_FIELD(0x11, 1),
	CX_MKC_REMOTE_WRITE = CX_FIELD(0x12, 1),
	CX_MKC_REMOTE_READ = CX_FIELD(0x13, 1),
	CX_MKC_LOCAL_WRITE = CX_FIELD(0x14, 1),
	CX_MKC_LOCAL_READ = CX_FIELD(0x15, 1),
	CX_MKC_MODE = CX_FIELD(0x16, 2), /* enum cx_key_mode */
	CX_MKC_QPN = CX_FIELD(0x20, 24), /* CX_ANY_QP */
	CX_MKC_KEY_BYTE = CX_FIELD(0x38, 8),
	CX_MKC_WHOLE_SPACE = CX_FIELD(0x60, 1), /* the length is 2^64 */
	CX_MKC_REMOTE_INVALIDATE = CX_FIELD(0x67, 1),
	CX_MKC_PD = CX_FIELD(0x68, 24),
	CX_MKC_START = CX_FIELD(0x80, 64),
	CX_MKC_LENGTH = CX_FIELD(0xc0, 64),
	CX_MKC_TABLE_SIZE = CX_FIELD(0x1a0, 32), /* in segments */
	CX_MKC_PAGE_SHIFT = CX_FIELD(0x1db, 5),
};

#define CX_ANY_QP 0xffffffu

enum cx_key_mode {
	CX_KEY_PHYSICAL = 0, /* addresses are bus addresses */
	CX_KEY_PAGES = 1,    /* a flat table of 64-bit page addresses (MTTs) */
	CX_KEY_INDIRECT = 2, /* a table of struct cx_pointer, joined end to end */
};

/* Low bits of a page address. They count only with on-demand paging. */
#define CX_PAGE_RIGHTS 3u

#endif
