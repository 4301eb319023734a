/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * TID RDMA. docs/internals/protocols.md has the protocol and the packets.
 *
 * A segment's data flows from a source to a sink, which paces it and recovers
 * from loss. A QP has one of each for READs and for WRITEs.
 *
 *   qp.c       negotiation, the choice of requests, and dispatch
 *   source.c   announces WRITEs, and sends what has been granted
 *   sink.c     places packets, and notices loss and silence
 *   grant.c    shares a poller's flows and budget among its sinks
 *   map.c      flows and TID entries
 */
#ifndef PLV_ROCE_TID_H
#define PLV_ROCE_TID_H

#include "soft/roce/tid/hooks.h"

#define TID_VERSION 1
#define TID_PAGE 4096u
#define TID_MIN_REQUEST (256u * 1024)
#define TID_SEGMENT_PACKETS 64u /* so that a set of them is a word */
#define TID_SEGMENT_PAGES 64u
#define TID_READ_SEGMENTS 6
#define TID_WRITE_SEGMENTS 4
#define TID_WINDOW 8u /* slots for those; a power of two */
#define TID_FLOWS 32u /* of a poller, as are the entries */
#define TID_ENTRIES 1024u

/* Timeouts in a row from which a sink asks for one packet at a time, outside the budget. */
#define TID_SILENT 2

/* Offsets from the start of the BTH. */
enum tid_field {
	TID_JOB_KEY = ROCE_BTH,

	TID_PARAMS_OWN_KEY = 16,
	TID_PARAMS_VERSION = 20,
	TID_PARAMS_AGREED,
	TID_PARAMS_MTU_SHIFT,
	TID_PARAMS_PAGES,
	TID_PARAMS_READS,
	TID_PARAMS_WRITES,
	TID_PARAMS_TIMEOUT,

	TID_SEGMENT = 16, /* in all that follow, but data */
	TID_RETH = 20,	  /* in a WRITE request or a grant */

	TID_GRANT_DONE = 36,
	TID_GRANT_GENERATION = 40,
	TID_GRANT_FLOW = 44,
	TID_GRANT_PACKETS = 48,

	TID_ACK_SYNDROME = 20,
	TID_ACK_STALLED,
	TID_ACK_LANE,

	TID_DATA_GENERATION = 16,
	TID_DATA_PLACE = 20, /* flow and entry */
	TID_DATA_OFFSET = 24,
};

enum tid_lane {
	TID_WRITES,
	TID_READS,
	TID_LANES,
};

/* A segment and all that follows it in its request, as the responder's memory has them. */
struct tid_range {
	uint64_t addr;
	uint32_t key, rest;
};

/* A page set: contiguous pages, whose key has been checked. */
struct tid_entry {
	uint8_t *memory;
	const struct soft_mr *mr; /* may dangle: see tid_entry_is_live() */
	struct tid_flow *flow;	  /* NULL while free */
	uint64_t addr;
	uint32_t key;
	uint32_t start, length; /* within the segment */
};

struct tid_flow {
	struct tid_sink *sink; /* NULL while free */
	uint32_t segment, generation;
	uint32_t entry_count;
	uint16_t entries[TID_SEGMENT_PAGES];
};

struct tid_inbound {
	struct tid_range range;
	uint32_t wqe; /* a READ's index */
	struct tid_flow *flow;
	/* Sets of packets. */
	uint64_t missing;
	uint64_t asked;	  /* granted, and thought to be on the way */
	uint64_t retried; /* given up on at least once */
};

/* A place in one of a pool's queues. */
struct tid_ticket {
	TAILQ_ENTRY(tid_ticket) link;
	bool queued;
};
TAILQ_HEAD(tid_queue, tid_ticket);

/* Segment numbers run freely: done <= mapped <= opened. */
struct tid_sink {
	struct roce_qp *qp;
	uint8_t lane;
	uint8_t backoff;
	bool heard;	/* a packet has been placed since the timer was set */
	bool repairing; /* the oldest request has lost a packet */
	uint32_t done, mapped, opened;
	uint32_t serial;	 /* of the last grant */
	uint32_t asked, load;	 /* in packets, and as its part of the pool's */
	uint32_t entries_needed; /* by the next segment, once that has been tried */
	struct tid_ticket for_flow, for_budget;
	struct soft_timer timer;
	uint64_t interval, round_trip;
	uint64_t waited, held; /* in silence: all of it, and with the present flows */
	uint64_t timed_at, timed_packet;
	uint32_t timed_segment;
	struct tid_inbound window[TID_WINDOW];
};

struct tid_outbound {
	struct tid_range range;
	uint32_t number;
	uint32_t wqe; /* a WRITE's index */
	uint32_t flow, generation;
	uint64_t granted, sent;		     /* sets of packets */
	uint32_t entries[TID_SEGMENT_PAGES]; /* as on the wire */
};

struct tid_source {
	uint32_t done;
	uint32_t serial;
	struct tid_outbound window[TID_WINDOW];
};

struct tid_params {
	uint32_t job_key;
	uint32_t segment_size;
	uint8_t segments[TID_LANES];
	uint8_t timeout;
};

struct tid_qp {
	struct roce_qp *qp;
	uint32_t job_key;
	bool agreed;
	struct tid_params terms; /* the peer's key and timeout, and the lower of each limit */
	uint64_t next_proposal;	 /* a time */
	uint32_t packet_cost;	 /* of the budget; above the MTU where the link is short of slots */
	uint8_t last_word, failed_lane;
	bool owes_ack;

	uint32_t taken; /* bytes of the request at sq.next */

	/* The WRITE requester: source's done <= announced <= opened. */
	uint32_t announced, opened;
	struct soft_timer timer;
	uint64_t interval, waited;
	uint8_t backoff;
	/* Since the timer was set: the peer has shown that it is well, and has moved on. */
	bool heard, moved;

	struct tid_sink sinks[TID_LANES];
	struct tid_source sources[TID_LANES];
};

struct tid_pool {
	struct tid_queue flow_queue, budget_queue;
	/* In bytes: what all sinks together have asked for, and may. */
	uint32_t load, budget, max_budget;
	uint32_t arrived; /* since the budget last changed */
	bool was_cut, just_cut;
	uint32_t free_flow_count, free_entry_count;
	uint16_t free_flows[TID_FLOWS], free_entries[TID_ENTRIES];
	struct tid_flow flows[TID_FLOWS];
	struct tid_entry entries[TID_ENTRIES];
};

static inline struct tid_pool *
tid_pool_of(const struct roce_qp *qp)
{
	return roce_poller_of(qp)->tid;
}

static inline struct tid_inbound *
tid_inbound_at(struct tid_sink *sink, uint32_t segment)
{
	return &sink->window[segment % TID_WINDOW];
}

static inline bool
tid_ends_request(const struct roce_qp *qp, const struct tid_range *range)
{
	return range->rest <= qp->tid->terms.segment_size;
}

static inline uint32_t
tid_length_of(const struct roce_qp *qp, const struct tid_range *range)
{
	return RTE_MIN(range->rest, qp->tid->terms.segment_size);
}

static inline uint64_t
tid_packets_of(const struct roce_qp *qp, const struct tid_range *range)
{
	return UINT64_MAX >> (TID_SEGMENT_PACKETS - (tid_length_of(qp, range) >> qp->mtu_shift));
}

/* The packet that must land after all others of its request, if this segment has it. */
static inline uint64_t
tid_final_packet(const struct roce_qp *qp, const struct tid_range *range)
{
	return tid_ends_request(qp, range) ? (tid_packets_of(qp, range) >> 1) + 1 : 0;
}

static inline void
tid_range_put(uint8_t *bth, const struct tid_range *range)
{
	roce_put64(bth + TID_RETH, range->addr);
	roce_put32(bth + TID_RETH + 8, range->key);
	roce_put32(bth + TID_RETH + 12, range->rest);
}

/* False if no requester would have sent it. */
static inline bool
tid_range_get(const uint8_t *bth, struct tid_range *range)
{
	*range = (struct tid_range){ .addr = roce_get64(bth + TID_RETH),
				     .key = roce_get32(bth + TID_RETH + 8),
				     .rest = roce_get32(bth + TID_RETH + 12) };
	return range->rest && range->rest <= SOFT_MAX_MESSAGE && range->rest % TID_PAGE == 0;
}

/* As roce_begin(), with the peer's job key. */
static inline bool
tid_begin(struct roce_qp *qp, struct roce_packet *packet, uint8_t opcode, uint32_t psn,
	  uint32_t length)
{
	if (!roce_begin(qp, packet, opcode, psn & PLV_PSN_MASK, length))
		return false;
	roce_put32(packet->data + TID_JOB_KEY, qp->tid->terms.job_key);
	return true;
}

static inline void
tid_drop(const struct roce_qp *qp, unsigned int reason)
{
	roce_drop(soft_poller_of(&qp->soft), reason);
}

static inline uint64_t
tid_now(const struct roce_qp *qp)
{
	return soft_now(soft_poller_of(&qp->soft));
}

/* Whether the key is still valid. The region is touched only once it is known to exist. */
static inline bool
tid_entry_is_live(const struct roce_qp *qp, const struct tid_entry *entry)
{
	struct soft_mr *mr = plv_load_acquire(&qp->soft.dev->mrs[soft_key_slot(entry->key)]);

	return mr == entry->mr && plv_load_acquire(&mr->live_key) == (entry->key | SOFT_KEY_LIVE) &&
	       (!mr->enlists || !soft_key_enlist(&qp->soft, qp->soft.base.pd, mr, entry->key));
}

/* qp.c */
/* How long to wait for the peer, after `backoff` timeouts in a row, and `silence`. */
uint64_t tid_interval(const struct roce_qp *qp, uint64_t first, uint8_t backoff, uint64_t silence);
/* Tell the peer how far its requests of this lane have got, and with what result. */
bool tid_send_ack(struct roce_qp *qp, enum tid_lane lane, uint8_t syndrome);
/* Whether the QP and the key allow a peer's request. */
enum soft_fault tid_check(const struct roce_qp *qp, enum tid_lane lane,
			  const struct tid_range *range, const struct soft_mr **mr);
/* Let the core see that a request of the peer begins. False if the QP failed. */
bool tid_admit(struct roce_qp *qp, enum tid_lane lane);
/* Answer the peer's oldest request with a NAK for this fault, and perhaps fail the QP. */
void tid_refuse(struct roce_qp *qp, enum tid_lane lane, enum soft_fault fault, bool fatal);

/* source.c */
void tid_source_init(struct tid_qp *tid);
void tid_source_open_write(struct roce_qp *qp, const struct tid_range *range);
void tid_source_announce(struct roce_qp *qp);
void tid_source_send(struct roce_qp *qp, enum tid_lane lane);
void tid_on_grant(struct roce_qp *qp, enum tid_lane lane, const struct roce_frame *frame);
void tid_on_ack(struct roce_qp *qp, const struct roce_frame *frame);

/* sink.c */
void tid_sink_init(struct roce_qp *qp, enum tid_lane lane);
void tid_sink_open(struct tid_sink *sink, const struct tid_range *range);
void tid_sink_set_timer(struct tid_sink *sink);
/* The memory of its oldest request cannot be used: fail the QP. */
void tid_sink_fail(struct tid_sink *sink, enum soft_fault fault);
/* Give back all that it holds, and leave the queues. It remembers what has arrived. */
void tid_sink_release(struct tid_sink *sink);
void tid_on_write_request(struct roce_qp *qp, const struct roce_frame *frame);
void tid_on_data(struct tid_sink *sink, const struct roce_frame *frame);

/* grant.c */
/* Take, or queue for, whatever the sink can use now. May fail the QP. */
void tid_advance(struct tid_sink *sink);
void tid_leave_queues(struct tid_sink *sink);
/* Make this the set of a segment's packets that count against the budget. */
void tid_set_asked(struct tid_sink *sink, struct tid_inbound *segment, uint64_t asked);
void tid_budget_earn(const struct roce_qp *qp);
void tid_budget_cut(const struct roce_qp *qp);

/* map.c */
struct tid_pool *tid_pool_new(const struct roce_link *link);
/* Give the next segment a flow and entries, unless they are short or there is a fault. */
bool tid_map(struct tid_sink *sink, enum soft_fault *fault);
void tid_unmap(struct tid_sink *sink, struct tid_inbound *segment);

#endif
