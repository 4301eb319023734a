/* SPDX-License-Identifier: BSD-3-Clause */
/* The PCI function: registers and doorbells in BAR0, all little-endian. */
#ifndef PLV_ERDMA_HW_REGISTERS_H
#define PLV_ERDMA_HW_REGISTERS_H

#include "field.h"

#define ERDMA_PCI_VENDOR 0x1ded
#define ERDMA_PCI_DEVICE 0x107f
#define ERDMA_BAR 0 /* the one with the registers and the doorbells */
#define ERDMA_MSIX_BAR 2
/* Vector 0 serves the command EQ and the AEQ; vector n serves completion EQ n. */
#define ERDMA_MAX_VECTORS 32

/* The adapter's page, whatever the host's is. */
#define ERDMA_PAGE_SHIFT 12
#define ERDMA_PAGE_SIZE (1u << ERDMA_PAGE_SHIFT)

/* 32 bits wide unless noted. */
enum erdma_register {
	ERDMA_REG_VERSION = 0x00, /* big-endian; 0: the function is dead */
	ERDMA_REG_PROTO = 0x0c,	  /* enum erdma_proto */
	ERDMA_REG_CTRL = 0x10,
	ERDMA_REG_STATUS = 0x14,
	ERDMA_REG_MAC_LOW = 0x18,  /* bytes 2 to 5, byte 2 highest */
	ERDMA_REG_MAC_HIGH = 0x1c, /* byte 0 in 15:8, byte 1 in 7:0 */
	ERDMA_REG_CMD_SQ_LOW = 0x20,
	ERDMA_REG_CMD_SQ_HIGH = 0x24,
	ERDMA_REG_CMD_CQ_LOW = 0x28,
	ERDMA_REG_CMD_CQ_HIGH = 0x2c,
	ERDMA_REG_CMD_DEPTH = 0x30, /* blocks of the SQ, and entries of the CQ */
	ERDMA_REG_CMD_EQ_DEPTH = 0x34,
	ERDMA_REG_CMD_EQ_LOW = 0x38,
	ERDMA_REG_CMD_EQ_HIGH = 0x3c,
	ERDMA_REG_AEQ_LOW = 0x40,
	ERDMA_REG_AEQ_HIGH = 0x44,
	ERDMA_REG_AEQ_DEPTH = 0x48,
	ERDMA_REG_DIRECT_GROUPS = 0x4c, /* direct WQEs are off below 4 */
	/* 64 bits wide from here on. */
	ERDMA_REG_AEQ_DOORBELL = 0x50,
	ERDMA_REG_CMD_SQ_RECORD = 0x60,
	ERDMA_REG_CMD_CQ_RECORD = 0x68,
	ERDMA_REG_CMD_EQ_RECORD = 0x70,
	ERDMA_REG_AEQ_RECORD = 0x78,
	ERDMA_REG_EQ_DOORBELL = 0x100, /* plus 8 times the EQN; 0 is the command EQ */
	ERDMA_REG_CMD_SQ_DOORBELL = 0x200,
	ERDMA_REG_CMD_CQ_DOORBELL = 0x300,
};

enum erdma_proto {
	ERDMA_PROTO_IWARP = 0,
	ERDMA_PROTO_ROCE = 1,
};

/* The one version whose RESET_DONE any driver waits for. */
#define ERDMA_VERSION_RESET_HANDSHAKE 2

#define ERDMA_CTRL_RESET ERDMA_BIT(0)
#define ERDMA_CTRL_INIT ERDMA_BIT(1)
#define ERDMA_STATUS_RESET_DONE ERDMA_BIT(0)
#define ERDMA_STATUS_INIT_DONE ERDMA_BIT(1)

/* Doorbell spaces. The first page of each needs no allocation. */
#define ERDMA_SQ_SPACE 0x1000u
#define ERDMA_RQ_SPACE 0x61000u
#define ERDMA_CQ_SPACE 0x79000u
#define ERDMA_KERNEL_SQ_PAGE 0x5f000u /* where Linux rings for its own QPs */
#define ERDMA_BAR_MIN_SIZE (ERDMA_CQ_SPACE + ERDMA_PAGE_SIZE)

/* A queue's doorbell within its page. Queues share them, so the value names the queue. */
#define ERDMA_SQ_DOORBELL_OFFSET(qpn) ((size_t)(qpn) % 32 * 128)
#define ERDMA_RQ_DOORBELL_OFFSET(qpn) ((size_t)(qpn) % 128 * 32)
#define ERDMA_CQ_DOORBELL_OFFSET(cqn) ((size_t)(cqn) % 512 * 8)

/*
 * Doorbell values. Each is stored in the queue's record, 8 bytes of host memory,
 * and then written to BAR0 in one access.
 */
#define ERDMA_CMD_DB_PI ERDMA_BITS(15, 0) /* blocks */

#define ERDMA_SQ_DB_QPN ERDMA_BITS(51, 32)
#define ERDMA_SQ_DB_PI ERDMA_BITS(15, 0) /* blocks */

/* The first 8 bytes of the newest RQE. Bits 31:16 may hold anything. */
#define ERDMA_RQ_DB_QPN ERDMA_BITS(63, 32)
#define ERDMA_RQ_DB_PI ERDMA_BITS(15, 0)

#define ERDMA_CQ_DB_COUNTER ERDMA_BITS(63, 56) /* rises with each doorbell */
#define ERDMA_CQ_DB_CQN ERDMA_BITS(55, 32)     /* 0: the command CQ */
#define ERDMA_CQ_DB_ARM ERDMA_BIT(31)
#define ERDMA_CQ_DB_SOLICITED ERDMA_BIT(30)
#define ERDMA_CQ_DB_SEQUENCE ERDMA_BITS(29, 28) /* rises with each event delivered */
#define ERDMA_CQ_DB_CI ERDMA_BITS(23, 0)
/* A new CQ's record, with its CQN: one step before the first doorbell. Older drivers leave 0. */
#define ERDMA_CQ_DB_INITIAL (ERDMA_CQ_DB_COUNTER | ERDMA_CQ_DB_SEQUENCE)

#define ERDMA_EQ_DB_ARM ERDMA_BIT(31)
#define ERDMA_EQ_DB_CI ERDMA_BITS(23, 0) /* drivers keep 16 bits of it */

#endif
