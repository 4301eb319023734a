/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * DC on the RoCE transport: RC's packets, under vendor opcodes, with a trailer that
 * names their connection. docs/internals/protocols.md has the format and its reasons.
 */
#ifndef PLV_ROCE_DC_H
#define PLV_ROCE_DC_H

#include "soft/roce/wire.h"

#define ROCE_DC_VERSION 1
#define ROCE_DC_CROWDED 0x80u	/* a flag, beside the MTU's logarithm */
#define ROCE_DC_CAN_LEAVE 0x40u /* a DCI heeds the next */
#define ROCE_DC_DISMISSED 0x20u /* this session will execute nothing more */
#define ROCE_DC_MTU_MASK 0x0fu
#define ROCE_DC_MAX_STAMP (UINT64_C(1) << 63)

/* A full DCT may forget a session that has been silent this long. */
#define ROCE_DC_LEASE (250 * PLV_MS)

enum roce_dc_reason {
	ROCE_DC_WRONG_KEY = 1,
	ROCE_DC_NO_SESSION = 2, /* and there never will be one for this stamp */
};

struct roce_poller;
struct roce_qp;
struct roce_dc_bucket;

/* What tells one connection from all others of its address. */
struct roce_dc_id {
	uint64_t stamp;
	uint32_t incarnation;
	uint32_t first_psn;
};

struct roce_dc_trailer {
	struct roce_dc_id id;
	uint64_t key;
	uint32_t source_qpn;
	uint8_t flags;
};

struct roce_dc_poller {
	uint64_t now; /* read after the packets in hand arrived, or 0 */
	uint64_t clock_offset, last_stamp;
	uint32_t incarnation;
	uint32_t requests; /* packets that its DCTs have served */
};

struct roce_dc {
	struct roce_dc_id id;
	bool open; /* the initiator has not given the connection up */
	/* A DCI's. */
	bool unroutable;
	uint64_t busy_since; /* no unacknowledged packet of this connection left earlier */
	/* A DCT's. */
	struct roce_dc_bucket *buckets;
	uint64_t searched_at; /* for abandoned sessions */
	/* A session's. */
	struct roce_dc_bucket *bucket;
	LIST_ENTRY(roce_qp) bucket_link;
	uint32_t *held_by_host;
	bool can_leave;
	uint64_t heard_at;
};

/* dc.c */
int roce_dc_poller_init(struct roce_poller *poller);
/* The path MTU, lowered if the trailer would not fit the link. */
uint32_t roce_dc_mtu(const struct roce_qp *qp, uint32_t path_mtu);
/* Make a finished RC packet a DC one. False if it must not leave. */
bool roce_dc_seal(struct roce_qp *qp, const struct roce_packet *packet);
/* A packet with a DC opcode and the right ICRC. */
void roce_dc_accept(struct roce_poller *poller, struct roce_packet *packet);
void roce_dc_retarget(struct soft_qp *qp);

/* dc_target.c */
int roce_dct_prepare(struct roce_qp *dct);
void roce_dct_accept(struct roce_qp *dct, const struct roce_packet *packet,
		     struct roce_frame *frame, const struct roce_dc_trailer *trailer);
void roce_dct_release(struct roce_qp *dct_or_session);

#endif
