/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * TID RDMA. docs/internals/protocols.md has the protocol and the packets.
 *
 * A segment's data flows from a source to a sink, which paces it and recovers
 * from loss. A QP has one of each for READs and for WRITEs.
 *
 *   extension.c  negotiation, the choice of requests, and dispatch
 *   source.c     announces WRITEs, and sends what has been granted
 *   sink.c       places packets, and notices loss and silence
 *   grant.c      shares a poller's flows and budget among its sinks
 *   map.c        flows and TID entries
 *   answer.c     checks of the peer's requests, ACKs, and how long to wait for the peer
 */
#ifndef PLV_ROCE_TID_H
#define PLV_ROCE_TID_H

#include "soft/roce/rc/rc.h"

#define TID_VERSION 1
#define TID_PAGE 4096u
#define TID_MIN_REQUEST (256u * 1024)
#define TID_SEGMENT_PACKETS 64u /* so that a set of them is a word */
#define TID_SEGMENT_PAGES 64u
#define TID_READ_SEGMENTS 6
#define TID_WRITE_SEGMENTS 4
#define TID_SLOTS 8u  /* slots for those; a power of two */
#define TID_FLOWS 32u /* of a poller, as are the entries */
#define TID_ENTRIES 1024u

/* Timeouts in a row from which a sink asks for one packet at a time, outside the budget. */
#define TID_SILENT 2

#define ROCE_BTH_TID 0x01000000u /* beside the PSN; reserved, so others ignore it */

/* For a peer that has sent that bit. */
enum tid_opcode {
	ROCE_TID = 0xe0,
	ROCE_TID_WRITE_REQUEST = ROCE_TID,
	ROCE_TID_GRANT,
	ROCE_TID_WRITE_DATA,
	ROCE_TID_PARAMS,
	ROCE_TID_READ_REQUEST,
	ROCE_TID_READ_DATA,
	ROCE_TID_RESYNC,
	ROCE_TID_ACK,
};

/* The headers that follow the BTH. Each starts with the receiving QP's job key. */
struct ROCE_LAYOUT tid_params_header {
	rte_be32_t job_key, own_key;
	uint8_t version, agreed, mtu_shift, pages, reads, writes, timeout, reserved;
};

struct ROCE_LAYOUT tid_request_header {
	rte_be32_t job_key, segment;
	struct roce_reth reth;
};

struct ROCE_LAYOUT tid_wire_entry {
	rte_be16_t index, pages;
};

/* Also a RESYNC and a READ REQUEST. */
struct ROCE_LAYOUT tid_grant_header {
	struct tid_request_header request;
	rte_be32_t done, generation, flow;
	rte_be64_t packets;
	struct tid_wire_entry entries[];
};

struct ROCE_LAYOUT tid_data_header {
	rte_be32_t job_key, generation;
	rte_be16_t flow, entry;
	rte_be32_t offset;
	uint8_t payload[];
};

struct ROCE_LAYOUT tid_ack_header {
	rte_be32_t job_key, done;
	uint8_t syndrome, stalled, dir, reserved;
};

enum tid_counter {
	TID_COUNT_NEGOTIATIONS,
	TID_COUNT_REQUESTS,
	TID_COUNT_SEGMENTS,
	TID_COUNT_WAIT,
	TID_COUNT_GAPS,
	TID_COUNT_RESYNCS,
	TID_COUNT_STALE,
};

enum tid_direction {
	TID_WRITES,
	TID_READS,
	TID_DIRECTIONS,
};

/* A segment and all that follows it in its request, as the responder's memory has them. */
struct tid_range {
	uint64_t addr;
	uint32_t key, rest;
};

/* A page set: contiguous pages, whose key has been checked. */
struct tid_entry {
	uint8_t *memory; /* NULL for an indirect region, whose key each packet checks again */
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
struct tid_waiter {
	TAILQ_ENTRY(tid_waiter) link;
	bool queued;
};
TAILQ_HEAD(tid_queue, tid_waiter);

/* Segment numbers run freely: done <= mapped <= opened. */
struct tid_sink {
	struct roce_qp *qp;
	uint8_t dir;
	uint8_t backoff;
	bool heard;	 /* a packet has been placed since the timer was set */
	bool recovering; /* the oldest request has lost a packet */
	uint32_t done, mapped, opened;
	uint32_t serial;	 /* of the last grant */
	uint32_t asked, load;	 /* in packets, and as its part of the pool's */
	uint32_t entries_needed; /* by the next segment, once that has been tried */
	struct tid_waiter flow_waiter, budget_waiter;
	struct soft_timer timer;
	uint64_t interval, srtt;
	uint64_t waited, held; /* in silence: all of it, and with the present flows */
	uint64_t timed_at, timed_packet;
	uint32_t timed_segment;
	struct tid_inbound slots[TID_SLOTS];
};

struct tid_outbound {
	struct tid_range range;
	uint32_t number;
	uint32_t wqe; /* a WRITE's index */
	uint32_t flow, generation;
	uint64_t granted, sent; /* sets of packets */
	struct tid_wire_entry entries[TID_SEGMENT_PAGES];
};

struct tid_source {
	uint32_t done;
	uint32_t serial;
	struct tid_outbound slots[TID_SLOTS];
};

struct tid_params {
	uint32_t job_key;
	uint32_t segment_size;
	uint8_t segments[TID_DIRECTIONS];
	uint8_t timeout;
};

struct tid_qp {
	struct roce_qp *qp;
	uint32_t job_key;
	bool agreed;
	struct tid_params params; /* the peer's key and timeout, and the lower of each limit */
	uint64_t next_proposal;	  /* a time */
	uint32_t packet_cost; /* of the budget; above the MTU where the link is short of slots */
	uint8_t fatal_syndrome, failed_direction;
	bool ack_pending;

	uint32_t taken; /* bytes of the request at sq.next */

	/* The WRITE requester: source's done <= announced <= opened. */
	uint32_t announced, opened;
	struct soft_timer timer;
	uint64_t interval, waited;
	uint8_t backoff;
	/* Since the timer was set: the peer has shown that it is well, and has moved on. */
	bool heard, moved;

	struct tid_sink sinks[TID_DIRECTIONS];
	struct tid_source sources[TID_DIRECTIONS];
};

struct tid_pool {
	struct roce_extension_poller base;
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

struct tid_owner {
	struct roce_qp roce;
	struct tid_qp *tid;
};

static inline struct tid_qp *
tid_of(const struct roce_qp *qp)
{
	return ((const struct tid_owner *)qp)->tid;
}

static inline struct tid_pool *
tid_pool_of(const struct roce_qp *qp)
{
	return (struct tid_pool *)qp->extension_poller;
}

static inline void
tid_count(const struct roce_qp *qp, enum tid_counter counter)
{
	roce_count(qp, roce_extension_counter(qp, counter));
}

static inline void
tid_drop_stale(const struct roce_qp *qp)
{
	roce_qp_drop(qp, roce_extension_counter(qp, TID_COUNT_STALE));
}

static inline struct tid_inbound *
tid_inbound_at(struct tid_sink *sink, uint32_t segment)
{
	return &sink->slots[segment % TID_SLOTS];
}

static inline bool
tid_ends_request(const struct roce_qp *qp, const struct tid_range *range)
{
	return range->rest <= tid_of(qp)->params.segment_size;
}

static inline uint32_t
tid_length_of(const struct roce_qp *qp, const struct tid_range *range)
{
	return RTE_MIN(range->rest, tid_of(qp)->params.segment_size);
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
tid_request_put(struct tid_request_header *request, uint32_t segment, const struct tid_range *range)
{
	request->segment = htobe32(segment);
	roce_reth_set(&request->reth, range->addr, range->key, range->rest);
}

/* False if no requester would have sent it. */
static inline bool
tid_range_get(const struct roce_reth *reth, struct tid_range *range)
{
	*range = (struct tid_range){ be64toh(reth->addr), be32toh(reth->rkey),
				     be32toh(reth->length) };
	return range->rest && range->rest <= SOFT_MAX_MESSAGE && range->rest % TID_PAGE == 0;
}

/* As roce_begin(). Returns the header, of `size` bytes and with the peer's job key, or NULL. */
static inline void *
tid_begin(struct roce_qp *qp, struct roce_packet *packet, uint8_t opcode, uint32_t psn,
	  uint32_t size, uint32_t length)
{
	if (!roce_begin_sized(qp, packet, opcode, psn & PLV_PSN_MASK, ROCE_BTH + size, length))
		return NULL;

	struct tid_request_header *any = roce_next_header(packet->bth);

	any->job_key = htobe32(tid_of(qp)->params.job_key);
	return any;
}

/* Whether the key is still valid. The region is touched only once it is known to exist. */
static inline bool
tid_entry_is_live(const struct roce_qp *qp, const struct tid_entry *entry)
{
	struct soft_mr *mr = plv_load_acquire(&qp->soft.dev->mrs[soft_key_slot(entry->key)]);

	return mr && (mr == entry->mr || !entry->memory) &&
	       plv_load_acquire(&mr->live_key) == (entry->key | SOFT_KEY_LIVE) &&
	       (!mr->tracks_pollers ||
		!soft_key_resolve(&qp->soft, qp->soft.base.pd, mr, entry->key, 0).fault);
}

extern const struct roce_extension tid_extension;

/* answer.c */
/* How long to wait for the peer, after `backoff` timeouts in a row, and `silence`. */
uint64_t tid_interval(const struct roce_qp *qp, uint64_t first, uint8_t backoff, uint64_t silence);
/* Tell the peer how far its requests in this direction have got, and with what result. */
bool tid_send_ack(struct roce_qp *qp, enum tid_direction dir, uint8_t syndrome);
/* Whether the QP and the key allow a peer's request. */
enum soft_fault tid_check(const struct roce_qp *qp, enum tid_direction dir,
			  const struct tid_range *range, const struct soft_mr **mr);
/* Let the core see that a request of the peer begins. False if the QP failed. */
bool tid_admit(struct roce_qp *qp, enum tid_direction dir);
/* Answer the peer's oldest request with a NAK for this fault, and perhaps fail the QP. */
void tid_refuse(struct roce_qp *qp, enum tid_direction dir, enum soft_fault fault, bool fatal);
void tid_sink_set_timer(struct tid_sink *sink);
/* The memory of its oldest request cannot be used: fail the QP. */
void tid_sink_fail(struct tid_sink *sink, enum soft_fault fault);

/* source.c */
void tid_source_init(struct tid_qp *tid);
void tid_source_open_write(struct roce_qp *qp, const struct tid_range *range);
void tid_source_announce(struct roce_qp *qp);
void tid_source_send(struct roce_qp *qp, enum tid_direction dir);
void tid_on_grant(struct roce_qp *qp, enum tid_direction dir, const struct roce_frame *frame);
void tid_on_ack(struct roce_qp *qp, const struct roce_frame *frame);

/* sink.c */
void tid_sink_init(struct roce_qp *qp, enum tid_direction dir);
void tid_sink_open(struct tid_sink *sink, const struct tid_range *range);
/* Give back all that it holds, and leave the queues. It remembers what has arrived. */
void tid_sink_release(struct tid_sink *sink);
bool tid_forget_region(struct roce_extension_poller *state, const struct soft_mr *mr);
void tid_on_write_request(struct roce_qp *qp, const struct roce_frame *frame);
void tid_on_data(struct tid_sink *sink, const struct roce_frame *frame);

/* grant.c */
/* Take, or queue for, whatever the sink can use now. May fail the QP. */
void tid_advance(struct tid_sink *sink);
/* Hand out what has become free. */
void tid_serve(struct roce_extension_poller *state);
void tid_leave_queues(struct tid_sink *sink);
/* Make this the set of a segment's packets that count against the budget. */
void tid_set_asked(struct tid_sink *sink, struct tid_inbound *segment, uint64_t asked);
void tid_budget_grow(const struct roce_qp *qp);
void tid_budget_cut(const struct roce_qp *qp);

/* map.c */
int tid_pool_init(struct roce_extension_poller *state, struct roce_poller *poller);
/* Give the next segment a flow and entries, unless they are short or there is a fault. */
bool tid_map(struct tid_sink *sink, enum soft_fault *fault);
void tid_unmap(struct tid_sink *sink, struct tid_inbound *segment);

#endif
