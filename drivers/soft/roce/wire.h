/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The transport headers (InfiniBand Architecture, volume 1, chapter 9 and annex
 * A17). Fields are big-endian and may be unaligned.
 *
 *   BTH        opcode 1, flags 1, P_Key 2, congestion bits 1, QP 3, AckReq 1, PSN 3
 *   DETH       Q_Key 4, reserved 1, source QP 3
 *   RETH       address 8, key 4, length 4
 *   AtomicETH  address 8, key 4, swap or add 8, compare 8
 *   AETH       syndrome 1, MSN 3; an atomic's old value, 8, may follow
 *   ImmDt      4, after any other; IETH, a key to invalidate, takes the same place
 */
#ifndef PLV_ROCE_WIRE_H
#define PLV_ROCE_WIRE_H

#include "soft/roce/link.h"

enum roce_size {
	ROCE_BTH = 12,
	ROCE_DETH = 8,
	ROCE_RETH = 16,
	ROCE_ATOMIC_ETH = 28,
	ROCE_AETH = 4,
	ROCE_IMM = 4,
	ROCE_ICRC = 4,
	ROCE_CNP_BODY = 16,
	ROCE_DC_TRAILER = 28,
	ROCE_DC_REFUSAL = 20,
};

/* An opcode is a service and an operation. */
enum roce_service {
	ROCE_RC = 0x00,
	ROCE_UC = 0x20,
	ROCE_UD = 0x60,
	ROCE_DC = 0xc0,
	ROCE_SERVICE_MASK = 0xe0,
};

enum roce_opcode {
	ROCE_SEND_FIRST = 0x00,
	ROCE_SEND_MIDDLE,
	ROCE_SEND_LAST,
	ROCE_SEND_LAST_IMM,
	ROCE_SEND_ONLY,
	ROCE_SEND_ONLY_IMM,
	ROCE_WRITE_FIRST = 0x06,
	ROCE_WRITE_MIDDLE,
	ROCE_WRITE_LAST,
	ROCE_WRITE_LAST_IMM,
	ROCE_WRITE_ONLY,
	ROCE_WRITE_ONLY_IMM,
	ROCE_READ_REQUEST = 0x0c,
	ROCE_READ_FIRST,
	ROCE_READ_MIDDLE,
	ROCE_READ_LAST,
	ROCE_READ_ONLY,
	ROCE_ACK = 0x11,
	ROCE_ATOMIC_ACK,
	ROCE_COMPARE_SWAP,
	ROCE_FETCH_ADD,
	ROCE_SEND_LAST_INV = 0x16,
	ROCE_SEND_ONLY_INV,
	ROCE_CNP = 0x81,
	/* Ours, for a peer that has sent ROCE_BTH_TID: see docs/internals/protocols.md. */
	ROCE_TID_WRITE_REQUEST = 0xe0,
	ROCE_TID_GRANT,
	ROCE_TID_WRITE_DATA,
	ROCE_TID_PARAMS,
	ROCE_TID_READ_REQUEST,
	ROCE_TID_READ_DATA,
	ROCE_TID_RESYNC,
	ROCE_TID_ACK,
	ROCE_DC_REFUSE = 0xd8,
	ROCE_DC_DISCONNECT,
	ROCE_DC_CNP,
};

#define ROCE_BTH_SOLICITED 0x80u /* byte 1 */
#define ROCE_BTH_PAD_SHIFT 4
#define ROCE_BTH_VERSION 0x0fu
#define ROCE_BTH_BECN 0x40u	     /* byte 4 */
#define ROCE_BTH_ACK_REQ 0x80000000u /* of the PSN's word */
#define ROCE_BTH_TID 0x01000000u     /* of the same; reserved, so others ignore it */
#define ROCE_QPN_MASK 0xffffffu
#define ROCE_PKEY_FULL 0x8000u

enum roce_syndrome {
	ROCE_SYNDROME_ACK = 0x1f, /* and no credits; lower values carry some */
	ROCE_SYNDROME_RNR = 0x20, /* plus the timer's code */
	ROCE_SYNDROME_SEQUENCE = 0x60,
	ROCE_SYNDROME_INVALID = 0x61,
	ROCE_SYNDROME_ACCESS = 0x62,
	ROCE_SYNDROME_OPERATION = 0x63,
	ROCE_SYNDROME_KIND = 0xe0,
};

enum roce_trait {
	ROCE_FIRST = 1 << 0,
	ROCE_LAST = 1 << 1,
	ROCE_HAS_DATA = 1 << 2,
	ROCE_HAS_RETH = 1 << 3,
	ROCE_HAS_IMM = 1 << 4,
	ROCE_IS_RESPONSE = 1 << 5,
	ROCE_IS_FETCH = 1 << 6,
};

/* By opcode. One that the standard does not define, or we do not serve, has no `size`. */
extern const struct roce_format {
	uint8_t size; /* of all its transport headers */
	uint8_t traits;
	uint8_t wr_opcode;
} roce_formats[256];

/* A received packet whose lengths have been checked. */
struct roce_frame {
	const uint8_t *bth;
	const uint8_t *payload;
	uint32_t length; /* of the payload, without the pad */
	uint32_t psn;	 /* 24 bits, until roce_psn_near() widens it */
	uint16_t size;	 /* BTH to ICRC */
	struct roce_format format;
	bool ack_req;
};

static inline uint16_t
roce_get16(const uint8_t *at)
{
	return at[0] << 8 | at[1];
}

static inline uint32_t
roce_get32(const uint8_t *at)
{
	rte_be32_t value;

	memcpy(&value, at, sizeof(value));
	return rte_be_to_cpu_32(value);
}

static inline uint64_t
roce_get64(const uint8_t *at)
{
	return (uint64_t)roce_get32(at) << 32 | roce_get32(at + 4);
}

static inline void
roce_put32(uint8_t *at, uint32_t value)
{
	rte_be32_t big = rte_cpu_to_be_32(value);

	memcpy(at, &big, sizeof(big));
}

static inline void
roce_put64(uint8_t *at, uint64_t value)
{
	rte_be64_t big = rte_cpu_to_be_64(value);

	memcpy(at, &big, sizeof(big));
}

/* Make `frame` describe the packet at `bth`, which has the same size, opcode and flags. */
static inline void
roce_frame_move(struct roce_frame *frame, const uint8_t *bth)
{
	uint32_t word = roce_get32(bth + 8);

	frame->bth = bth;
	frame->payload = bth + frame->format.size;
	frame->psn = word & PLV_PSN_MASK;
	frame->ack_req = word & ROCE_BTH_ACK_REQ;
}

/* `size` is at least a BTH and an ICRC. False if the opcode does not allow it. */
static inline bool
roce_frame_parse(const uint8_t *bth, uint32_t size, struct roce_frame *frame)
{
	struct roce_format format = roce_formats[bth[0]];
	uint32_t overhead = format.size + (bth[1] >> ROCE_BTH_PAD_SHIFT & 3) + ROCE_ICRC;

	frame->length = size - overhead;
	frame->size = size;
	frame->format = format;
	roce_frame_move(frame, bth);
	if (unlikely(bth[1] & ROCE_BTH_VERSION))
		return false;
	return format.traits & ROCE_HAS_DATA ? size >= overhead : size == overhead || !format.size;
}

/* The transport counts PSNs in 32 bits. This is the one with those low 24 that is nearest. */
static inline uint32_t
roce_psn_near(uint32_t psn, uint32_t near)
{
	return near + (uint32_t)((int32_t)((psn - near) << 8) >> 8);
}

static inline bool
roce_psn_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

/* Two limited members of a partition may not talk. */
static inline bool
roce_pkeys_match(uint16_t a, uint16_t b)
{
	return !((a ^ b) & ~ROCE_PKEY_FULL) && (a | b) & ROCE_PKEY_FULL;
}

#endif
