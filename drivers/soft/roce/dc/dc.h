/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * DC on the RoCE transport: RC's packets, under vendor opcodes, with a trailer that
 * names their connection. docs/internals/protocols.md has the format and its reasons.
 */
#ifndef PLV_ROCE_DC_H
#define PLV_ROCE_DC_H

#include "soft/core/dc.h"
#include "soft/roce/rc/rc.h"

enum dc_opcode {
	ROCE_DC = 0xc0, /* plus RC's */
	ROCE_DC_REFUSE = 0xd8,
	ROCE_DC_DISCONNECT,
	ROCE_DC_CNP,
	ROCE_DC_BUNDLE,
};

struct ROCE_LAYOUT dc_trailer {
	rte_be32_t version_qpn; /* the sender's */
	rte_be32_t flags_psn;	/* the connection's first */
	rte_be32_t incarnation;
	rte_be64_t stamp, key;
};

#define ROCE_DC_TRAILER ((uint32_t)sizeof(struct dc_trailer))
static_assert(ROCE_DC_TRAILER == ROCE_MAX_TRAILER, "version 1 has 28 bytes");

#define ROCE_DC_VERSION 1
#define ROCE_DC_SHARED_VERSION 2 /* of a DCI's packets on a shared connection */
#define ROCE_DC_FULL 0x80u	 /* the DCT has no session to spare */
#define ROCE_DC_EVICTABLE 0x40u	 /* a DCI heeds the next */
#define ROCE_DC_SHARES 0x40u	 /* from a DCT: its poller takes shared connections */
#define ROCE_DC_EVICTED 0x20u	 /* this session will execute nothing more */
#define ROCE_DC_BUNDLES 0x10u	 /* the DCT takes them */
#define ROCE_DC_MTU_MASK 0x0fu	 /* its logarithm */
#define ROCE_DC_MAX_STAMP (UINT64_C(1) << 63)

/* A full DCT may forget a session that has been silent this long. */
#define ROCE_DC_LEASE (250 * PLV_MS)

enum dc_reason {
	ROCE_DC_WRONG_KEY = 1,
	ROCE_DC_NO_SESSION = 2, /* and there never will be one for this stamp */
};

struct ROCE_LAYOUT dc_refusal {
	uint8_t reason, reserved[3];
	rte_be64_t floor, age;
};

/*
 * In a bundle of a shared connection, this follows a request whose key differs from that of the
 * one before. A bit beside the request's QP number says so.
 */
#define ROCE_DC_HAS_KEY 0x80000000u
struct ROCE_LAYOUT dc_bundled_key {
	rte_be64_t key;
};

enum dc_counter {
	DC_REFUSALS,
	DC_STALE,
	DC_FALLBACKS,
};

/* What tells one connection from all others of its address. */
struct dc_id {
	uint64_t stamp;
	uint32_t incarnation;
	uint32_t first_psn;
};

/* A received trailer, in host order. */
struct dc_sender {
	struct dc_id id;
	uint64_t key;
	uint32_t qpn;
	uint8_t flags;
	bool is_shared;
};

struct dc_poller {
	struct roce_extension_poller base;
	uint64_t clock_offset, last_stamp;
	uint32_t incarnation;
	uint32_t requests;	/* packets that its DCTs have served */
	struct roce_qp *holder; /* of the shared sessions, from its first DCT on */
};

struct dc_qp {
	struct roce_qp roce;
	struct dc_id id;
	bool open; /* the initiator has not given the connection up */
	/* A DCI's. */
	bool unroutable;
	uint64_t busy_since; /* no unacknowledged packet of this connection left earlier */
	bool is_shared;	     /* its connection; see shared_initiator.c */
	bool peer_shares;
	uint8_t skips, penalty; /* chances to share that are still to pass, and how many were */
	uint32_t shared_retargets;
	/* A DCT's, or the holder's. */
	struct dc_bucket *buckets;
	uint64_t searched_at; /* for abandoned sessions */
	/* A session's. */
	struct dc_bucket *bucket;
	LIST_ENTRY(dc_qp) bucket_link;
	uint32_t *held_by_host;
	bool is_evictable;
	bool visits; /* it is shared */
	uint64_t heard_at;
};

static inline struct dc_qp *
dc_of(const struct roce_qp *qp)
{
	return (struct dc_qp *)qp;
}

static inline struct dc_poller *
dc_poller_of(const struct roce_qp *qp)
{
	return (struct dc_poller *)qp->extension_poller;
}

/* By the opcode that it has in RC. */
static inline bool
dc_is_request(uint8_t opcode)
{
	return opcode < ROCE_CNP ? !(roce_formats[opcode].traits & ROCE_IS_RESPONSE)
				 : opcode == ROCE_BUNDLE;
}

static inline bool
dci_is_idle(const struct roce_qp *qp)
{
	return qp->req.unacked == qp->req.next && !qp->req.mid_message;
}

extern const struct roce_extension dc_extension;

/* Nothing more is to be executed in the session, and its NAK is to say so. */
static inline void
dc_evict(struct roce_qp *session)
{
	soft_session_close(&session->soft);
	session->resp.never_ready = true;
}

/* Whether the DCTs of those numbers, if they have one address, have one poller. */
static inline bool
dc_have_one_poller(uint32_t qpn, uint32_t other)
{
	return !((qpn ^ other) >> ROCE_QPN_POLLER_SHIFT);
}

/* shared_initiator.c */
bool dci_takes_turn(struct roce_qp *qp);
uint32_t dci_send_shared(struct roce_qp *qp, uint32_t most);
/* Give a packet its own request's target. Returns that one's key. */
uint64_t dci_address_shared(const struct roce_qp *qp, struct roce_bth *bth);
/* The session has executed all before this outstanding PSN, and will execute no more. */
void dci_fall_back(struct roce_qp *qp, uint32_t psn);

/* shared_target.c */
/* For a request or a bundle. `key` is the trailer's. */
void dct_serve_shared(struct roce_qp *session, struct roce_frame *frame, uint64_t key);
void dct_on_kept_request(struct roce_qp *session, const struct roce_frame *frame);

/* initiator.c */
/* A request is about to leave a DCI that is idle, or has no connection. */
void dci_begin_work(struct roce_qp *qp);
void dci_retarget(struct soft_qp *qp);
uint32_t dci_peer_msn(const struct roce_qp *qp);
void dci_accept(struct roce_qp *qp, const struct roce_packet *packet,
		const struct roce_frame *frame, const struct dc_sender *sender);

/* target.c */
int dct_prepare(struct roce_qp *dct);
void dct_stop(struct roce_qp *qp);
void dct_release(struct roce_qp *dct_or_session);
void dct_free_holder(struct roce_extension_poller *state);
void dct_on_not_ready(struct roce_qp *session);
void dct_on_ready(struct roce_qp *session);
void dct_accept(struct roce_qp *dct, const struct roce_packet *packet, struct roce_frame *frame,
		const struct dc_sender *sender);

#endif
