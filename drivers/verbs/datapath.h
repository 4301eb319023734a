/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Posting and polling through libibverbs.
 *
 * Each request has a slot, which holds libibverbs' form of it, already linked to the next. The
 * card's wr_id is the slot's address. So queues hold exactly their depth, a completion finds its
 * context without a search, and requests that a card fails to flush are still known.
 */
#ifndef PLV_VERBS_DATAPATH_H
#define PLV_VERBS_DATAPATH_H

#include "card.h"

/* Loops over requests and completions take so many in a step. */
#define VERBS_UNROLL 16

struct verbs_cq;
struct verbs_qp;

struct verbs_slot {
	/* These two are as in struct plv_wc. */
	uint64_t wr_id;
	void *context;
	struct verbs_ring *ring;
};

struct verbs_send {
	struct verbs_slot slot;
	struct ibv_send_wr wr;
};

struct verbs_recv {
	struct verbs_slot slot;
	struct ibv_recv_wr wr;
};

/* A QP's send or receive queue. It has one slot more than its depth. */
struct verbs_ring {
	void *done; /* the newest slot whose completion has been polled; it is the spare one */
	void *head; /* the next to fill */
	void *first, *end;
	size_t stride;
	struct verbs_qp *qp;
	struct verbs_cq *cq;
	struct verbs_pool *pool; /* set, in place of all that, if the slots are an SRQ's */

	uint32_t backlogged; /* completions in the CQ's backlog */
	void *reached;	     /* with any, the newest slot that needs no other */
	bool is_cut_off;     /* the card was too late, and its completions are now dropped */

	/* These are under the poller's lock. */
	uint32_t kept; /* the newest so many requests have not been given to the card */
	uint8_t flush_status;
	bool is_flushing;
	LIST_ENTRY(verbs_ring) flush_link;
};

/* An SRQ's slots, which complete in any order. */
struct verbs_pool {
	struct verbs_ring ring;
	struct verbs_recv *free; /* linked as requests are */
	uint32_t used, size;
	SLIST_HEAD(, verbs_block) blocks;
};

/* Memory that lasts as long as the list that it is in. */
struct verbs_block {
	SLIST_ENTRY(verbs_block) link;
	uint64_t data[];
};

typedef uint32_t verbs_words __attribute__((vector_size(16)));

/* The rest of a send queue. */
struct verbs_sender {
	/* The last plain request. Those that are like it need only their lengths checked. */
	verbs_words form; /* num_sge, opcode, send_flags and imm_data of its struct ibv_send_wr */
	uint32_t shape;	  /* see shape_of() */
	uint32_t bound;	  /* above the longest allowed; 0 if there is no such request */
	bool with_immediate;

	uint32_t plain_opcodes; /* bit n: enum plv_wr_opcode n needs no more than copying */
	uint32_t added_flags;
	bool follows_read;
	struct ibv_sge *pieces; /* max_send_sge for each slot, for lists that must be changed */
	struct {
		uint32_t from, to;
		uint64_t departed;
	} last_sink;
	/* While an iWARP QP is connecting. Under the poller's lock. */
	uint64_t held_since;
	SLIST_HEAD(, verbs_block) copies;
};

struct verbs_completion {
	struct plv_wc wc;
	struct verbs_slot *slot;
	struct verbs_pool *pool; /* of the slot, which may otherwise have gone with its QP */
};

/* The completions that are older than those in the card, and the sources of others. */
struct verbs_backlog {
	_Atomic bool needs_care; /* a ring is flushing or cut off */
	uint32_t first, count, size;
	struct verbs_completion *entries;
	uint32_t cut_off_rings;
	LIST_HEAD(, verbs_ring) flushing; /* under the poller's lock */
};

static inline void *
verbs_slot_after(const struct verbs_ring *ring, void *slot)
{
	void *next = (char *)slot + ring->stride;

	return next == ring->end ? ring->first : next;
}

/* How many steps lead from one slot to another. */
static inline uint32_t
verbs_ring_distance(const struct verbs_ring *ring, const void *from, const void *to)
{
	const ptrdiff_t bytes = (const char *)to - (const char *)from;

	return (bytes < 0 ? bytes + ((char *)ring->end - (char *)ring->first) : bytes) /
	       ring->stride;
}

static inline void
verbs_pool_put(struct verbs_pool *pool, struct verbs_slot *slot)
{
	struct verbs_recv *recv = (struct verbs_recv *)slot;

	recv->wr.next = pool->free ? &pool->free->wr : NULL;
	pool->free = recv;
	pool->used--;
}

/* ring.c */
int verbs_rings_create(struct verbs_qp *qp);
/* Forget every request. The card has done so, and the CQs have been emptied into their backlogs. */
void verbs_rings_reset(struct verbs_qp *qp);
void verbs_rings_destroy(struct verbs_qp *qp);
int verbs_pool_grow(struct verbs_pool *pool, uint32_t size);
void verbs_free_blocks(struct verbs_block **first);

/* post.c */
void verbs_choose_posts(struct verbs_qp *qp);
int verbs_post_srq(struct plv_srq *base, const struct plv_recv_wr *wrs, unsigned int count);
uint32_t verbs_send_room(struct plv_qp *base);
/* The QP is connected: give the card the sends that have waited for that. From any thread. */
void verbs_open_sends(struct verbs_qp *qp);

/* poll.c */
int verbs_poll(struct plv_cq *base, struct plv_wc *wcs, unsigned int count);
/* Bring the backlog up to `wanted` completions, if there are so many. Returns its length. */
uint32_t verbs_fill_backlog(struct verbs_cq *cq, uint32_t wanted);
/* False if it is sure that no completion has come since the arming. */
bool verbs_may_have_news(struct verbs_cq *cq);
void verbs_cq_sweep(struct plv_cq *base);
/* Fire an armed CQ for completions that the card knows nothing of. */
void verbs_fire_if_flushed(struct verbs_cq *cq);

#endif
