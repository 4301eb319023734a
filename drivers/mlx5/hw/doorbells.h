/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Doorbells, and their records in host memory. All are big-endian.
 *
 * A UAR (user access region) is the page of BAR0 with that number. Each queue names one when it is
 * created, and is rung only there.
 */
#ifndef PLV_MLX5_HW_DOORBELLS_H
#define PLV_MLX5_HW_DOORBELLS_H

#include "field.h"

#define CX_PAGE_SHIFT 12
#define CX_PAGE_SIZE (1u << CX_PAGE_SHIFT)

/* Offsets in a UAR. */
#define CX_UAR_CQ_ARM 0x20    /* struct cx_cq_doorbell, in one store */
#define CX_UAR_EQ_ARM 0x40    /* 32 bits: the EQ's number and its consumer index */
#define CX_UAR_EQ_UPDATE 0x48 /* the same, without arming */
#define CX_UAR_SEND 0x800

#define CX_EQ_DOORBELL_EQN_SHIFT 24
#define CX_INDEX_MASK 0xffffffu /* of CQs and EQs; work queues count in 16 bits */

/*
 * From CX_UAR_SEND come four registers of 2^CX_CAP_LOG_BF_SIZE bytes, whose two halves a driver
 * uses in turn. It first updates the record. It then stores there either the first 8 bytes of the
 * last WQE, or with BlueFlame all of the blocks of a single WQE, which saves the adapter a read.
 */
#define CX_SEND_REGISTERS 4

/* A receive queue has only this record and no doorbell. An SRQ uses `receives` alone. */
struct cx_queue_record {
	rte_be32_t receives; /* WQEs posted */
	rte_be32_t sends;    /* blocks posted */
};

struct cx_cq_record {
	rte_be32_t consumed;
	rte_be32_t arm; /* as in the last doorbell */
};

struct cx_cq_doorbell {
	rte_be32_t arm; /* the consumer index, with the fields below */
	rte_be32_t cqn;
};

#define CX_ARM_SOLICITED (1u << 24)
/* How many of this CQ's events the driver has taken. With an older count the arming is ignored. */
#define CX_ARM_SEQUENCE_SHIFT 28
#define CX_ARM_SEQUENCE_MASK 3u
#define CX_ARM_NEVER (2u << CX_ARM_SEQUENCE_SHIFT) /* what the record of a new CQ holds */

#endif
