/* SPDX-License-Identifier: BSD-3-Clause */
/* The transport headers: InfiniBand Architecture, volume 1, chapter 9 and annex A17. */
#ifndef PLV_ROCE_HEADERS_H
#define PLV_ROCE_HEADERS_H

#include <endian.h>

#include <rte_byteorder.h>

#include "verbs/driver.h"

/* A header lies in a buffer of bytes, at any address. */
#define ROCE_LAYOUT __attribute__((packed, may_alias))

struct ROCE_LAYOUT roce_bth {
	uint8_t opcode;
	uint8_t flags; /* solicited event, pad count, version */
	rte_be16_t pkey;
	rte_be32_t qpn; /* the destination's, below FECN and BECN */
	rte_be32_t psn; /* below AckReq and seven reserved bits */
};

#define ROCE_BTH_SOLICITED 0x80u /* in `flags` */
#define ROCE_BTH_PAD_SHIFT 4
#define ROCE_BTH_VERSION 0x0fu
#define ROCE_BTH_BECN 0x40000000u	/* in `qpn` */
#define ROCE_BTH_ACK_REQ 0x80000000u	/* in `psn` */
#define ROCE_BTH_CREDIT_REQ 0x02000000u /* there too: our use of a reserved bit */
#define ROCE_BTH_FITTED 0x04000000u	/* another: sized for the path, not by the path MTU */
#define ROCE_BTH_PASS_SHIFT 28		/* three more, in a READ and its reply: see rc/passes.c */
#define ROCE_PASSES 7u			/* from 1; 0 is the standard's way */
#define ROCE_QPN_MASK 0xffffffu
#define ROCE_PKEY_FULL 0x8000u

struct ROCE_LAYOUT roce_deth {
	rte_be32_t qkey, src_qpn;
};

struct ROCE_LAYOUT roce_reth {
	rte_be64_t addr;
	rte_be32_t rkey, length;
};

struct ROCE_LAYOUT roce_atomic_eth {
	rte_be64_t addr;
	rte_be32_t rkey;
	rte_be64_t swap_add, compare;
};

/* An AtomicAckETH, `old_value`, follows only in an atomic's reply. */
struct ROCE_LAYOUT roce_aeth {
	union ROCE_LAYOUT {
		uint8_t syndrome;
		rte_be32_t syndrome_msn;
	};
	rte_be64_t old_value;
};

/* ImmDt, or an IETH's key to invalidate: the last header before the payload. */
struct ROCE_LAYOUT roce_imm {
	rte_be32_t value;
};

/* All of a credit but its BTH, which names the QP and the PSN that asked for it. */
struct ROCE_LAYOUT roce_credit {
	rte_be32_t src_qpn, window;
};

/* What an RC QP of ours can do. It has the layout of the RETH of an empty WRITE. */
struct ROCE_LAYOUT roce_announcement {
	uint8_t version, reserved;
	rte_be16_t max_packet; /* BTH to ICRC */
	rte_be32_t features, magic, length;
};

/* A SACK has these after its BTH, whose PSN is the first that is missing. */
struct ROCE_LAYOUT roce_sack_run {
	rte_be16_t missing, held; /* counts of PSNs */
};
#define ROCE_MAX_SACK_RUNS 64u

enum roce_feature {
	ROCE_FEATURE_SACK = 1 << 0,
	ROCE_FEATURE_FIT = 1 << 1, /* ROCE_BTH_FITTED, MTU probes and pieces */
	ROCE_FEATURE_BUNDLE = 1 << 2,
};
/* Those that we have. */
#define ROCE_FEATURES (ROCE_FEATURE_SACK | ROCE_FEATURE_FIT | ROCE_FEATURE_BUNDLE)

/* After the RETH of a READ request that has ROCE_BTH_FITTED. */
struct ROCE_LAYOUT roce_read_sizes {
	rte_be16_t payload; /* of each response but the last */
	rte_be16_t limit;   /* a longer one, BTH to ICRC, is cut into pieces */
};

#define ROCE_FIT_VERSION 1
#define ROCE_MAX_PIECES 32u

/* After the BTH of an MTU probe or its echo, whose PSN is a serial number. Zeros follow. */
struct ROCE_LAYOUT roce_mtu_probe {
	uint8_t version, reserved[3];
};

/* The pieces of a packet are equally long; zeros pad the last. */
struct ROCE_LAYOUT roce_piece {
	uint8_t version, index;
	rte_be16_t total; /* bytes of the packet, from its BTH and without an ICRC */
};

enum roce_size {
	ROCE_BTH = sizeof(struct roce_bth),
	ROCE_DETH = sizeof(struct roce_deth),
	ROCE_RETH = sizeof(struct roce_reth),
	ROCE_ATOMIC_ETH = sizeof(struct roce_atomic_eth),
	ROCE_AETH = offsetof(struct roce_aeth, old_value),
	ROCE_IMM = sizeof(struct roce_imm),
	ROCE_ICRC = 4,
	ROCE_CNP_BODY = 16,
	ROCE_MAX_TRAILER = 28, /* that an extension puts before the ICRC */
	ROCE_MIN_PAYLOAD = 256,
	ROCE_MAX_PAYLOAD = 4096,
	ROCE_MAX_PACKET =
		ROCE_BTH + ROCE_RETH + ROCE_IMM + ROCE_MAX_PAYLOAD + ROCE_MAX_TRAILER + ROCE_ICRC,
	/* Every link takes this, and every path is taken to. */
	ROCE_MIN_LIMIT = ROCE_BTH + ROCE_RETH + ROCE_MIN_PAYLOAD + ROCE_ICRC,
};
static_assert(ROCE_BTH == 12 && ROCE_DETH == 8 && ROCE_RETH == 16 && ROCE_ATOMIC_ETH == 28 &&
		      ROCE_AETH == 4,
	      "section 5.2");

/* An opcode is a service and an operation. */
enum roce_service {
	ROCE_RC = 0x00,
	ROCE_UC = 0x20,
	ROCE_UD = 0x60,
	ROCE_VENDOR = 0xc0, /* this service and the next are for extensions */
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
	ROCE_MTU_PROBE = 0xf8, /* our own, as are the next three */
	ROCE_MTU_ECHO,
	ROCE_PIECE,
	ROCE_BUNDLE,	      /* short requests, each with its size in place of its P_Key */
	ROCE_SACK = 0xfc,     /* our own: in place of a sequence NAK */
	ROCE_ANNOUNCE = 0xfd, /* our own: it answers an offer of features */
	ROCE_CREDIT = 0xfe,   /* our own: it answers ROCE_BTH_CREDIT_REQ */
};

enum roce_syndrome {
	ROCE_SYNDROME_ACK = 0x1f, /* and no credits; lower values carry some */
	ROCE_SYNDROME_RNR = 0x20, /* plus the timer's code */
	ROCE_SYNDROME_SEQUENCE = 0x60,
	ROCE_SYNDROME_INVALID = 0x61,
	ROCE_SYNDROME_ACCESS = 0x62,
	ROCE_SYNDROME_OPERATION = 0x63,
	ROCE_SYNDROME_CHANGED = 0x7f, /* our own: see rc/passes.c */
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

/* An opcode that is not defined, or that we do not serve, has no `size`. */
struct roce_format {
	uint8_t size; /* of all its transport headers */
	uint8_t traits;
	uint8_t wr_opcode;
};

extern const struct roce_format roce_formats[256]; /* by opcode; none of an extension's */

/* A received packet whose lengths have been checked. */
struct roce_frame {
	const struct roce_bth *bth;
	const uint8_t *payload;
	uint32_t length; /* of the payload, without the pad */
	uint32_t psn;	 /* 24 bits, until roce_psn_near() widens it */
	uint16_t size;	 /* BTH to ICRC */
	struct roce_format format;
	bool ack_req;
};

/* The header that follows the BTH. */
static inline void *
roce_next_header(const struct roce_bth *bth)
{
	return (void *)(bth + 1);
}

static inline uint32_t
roce_bth_qpn(const struct roce_bth *bth)
{
	return be32toh(bth->qpn) & ROCE_QPN_MASK;
}

static inline uint8_t
roce_bth_pass(const struct roce_bth *bth)
{
	return be32toh(bth->psn) >> ROCE_BTH_PASS_SHIFT & ROCE_PASSES;
}

/* The BTH's word for a PSN in that pass. */
static inline uint32_t
roce_psn_in_pass(uint32_t psn, uint8_t pass)
{
	return (psn & PLV_PSN_MASK) | (uint32_t)pass << ROCE_BTH_PASS_SHIFT;
}

static inline struct roce_imm *
roce_imm_before(const uint8_t *payload)
{
	return (struct roce_imm *)payload - 1;
}

static inline void
roce_reth_set(struct roce_reth *reth, uint64_t addr, uint32_t rkey, uint32_t length)
{
	reth->addr = htobe64(addr);
	reth->rkey = htobe32(rkey);
	reth->length = htobe32(length);
}

/* BTH to ICRC, for a standard opcode with so much data. */
static inline uint32_t
roce_packet_size(uint8_t opcode, uint32_t length)
{
	return roce_formats[opcode].size + RTE_ALIGN_CEIL(length, 4) + ROCE_ICRC;
}

static inline bool
roce_is_fitted(const struct roce_bth *bth)
{
	return bth->psn & htobe32(ROCE_BTH_FITTED);
}

static inline struct roce_read_sizes *
roce_read_sizes_of(const struct roce_bth *bth)
{
	return (struct roce_read_sizes *)((struct roce_reth *)roce_next_header(bth) + 1);
}

/* Whether a packet without data is longer than its format for a good reason. */
bool roce_is_fitted_read(const struct roce_bth *bth, uint32_t size);

/* Make `frame` describe the packet at `bth`, which has the same size, opcode and flags. */
static inline void
roce_frame_move(struct roce_frame *frame, const struct roce_bth *bth)
{
	const uint32_t word = be32toh(bth->psn);

	frame->bth = bth;
	frame->payload = (const uint8_t *)bth + frame->format.size;
	frame->psn = word & PLV_PSN_MASK;
	frame->ack_req = word & ROCE_BTH_ACK_REQ;
}

/* `size` is at least a BTH and an ICRC. False if the opcode's format does not allow it. */
static inline bool
roce_frame_parse(const struct roce_bth *bth, uint32_t size, struct roce_format format,
		 struct roce_frame *frame)
{
	uint32_t overhead = format.size + (bth->flags >> ROCE_BTH_PAD_SHIFT & 3) + ROCE_ICRC;

	frame->length = size - overhead;
	frame->size = size;
	frame->format = format;
	roce_frame_move(frame, bth);
	if (unlikely(bth->flags & ROCE_BTH_VERSION))
		return false;
	return format.traits & ROCE_HAS_DATA
		       ? size >= overhead
		       : size == overhead || !format.size || roce_is_fitted_read(bth, size);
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
