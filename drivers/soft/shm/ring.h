/* SPDX-License-Identifier: BSD-3-Clause */
/* The two ends of a shared ring. Each keeps its position in private memory. */
#ifndef PLV_SHM_RING_H
#define PLV_SHM_RING_H

#include "soft/shm/layout.h"

/* The start of a bulk area, which is in memory from the first, and which round trips stay in. */
#define SHM_BULK_RESIDENT (32u << 10)
/* The most slots that are fetched ahead, or taken in one round. */
#define SHM_BURST 64u

static inline bool
shm_is_plain_send(unsigned int opcode)
{
	return opcode == PLV_WR_SEND || opcode == PLV_WR_SEND_IMM;
}

/* Which kind of store has been the faster; see stream.c. */
struct shm_stream {
	uint64_t usual_ns;
	uint32_t pieces;
	uint8_t wins; /* of the other kind, in a row */
	bool non_temporal;
};

/* Copy SHM_FRAGMENT bytes into the bulk area. */
void shm_stream_fragment(struct shm_stream *stream, uint8_t *to, const uint8_t *from);

struct shm_producer {
	struct shm_ring *ring;
	uint32_t head; /* the next position to fill */
	uint32_t tail; /* all before it are known to be consumed */
	uint32_t bulk_head;
	uint32_t bulk_marks[SHM_SLOTS]; /* bulk_head before each slot's data */
};

static inline void
shm_ring_format(struct shm_ring *ring)
{
	for (uint32_t i = 0; i < SHM_SLOTS; i++)
		plv_store(&ring->slots[i].stamp, i + 1 - SHM_SLOTS);
}

static inline bool
shm_is_outstanding(const struct shm_producer *p, uint32_t position)
{
	return position - p->tail < p->head - p->tail;
}

/* The slot at `head`, or NULL if the ring is full. Nothing is used up before shm_publish(). */
static inline struct shm_body *
shm_reserve_slot(struct shm_producer *p)
{
	if (unlikely(p->head - p->tail == SHM_SLOTS))
		return NULL;
	p->bulk_marks[p->head % SHM_SLOTS] = p->bulk_head;
	return &p->ring->slots[p->head % SHM_SLOTS].body;
}

/* If the consumer has taken everything, go back to the start of the bulk area. */
void shm_restart_bulk(struct shm_producer *p);

/* Room in the bulk area for the reserved slot's data, or NULL. */
static inline uint8_t *
shm_reserve_bulk(struct shm_producer *p, struct shm_body *body, uint32_t length)
{
	length = RTE_ALIGN_CEIL(length, PLV_CACHE_LINE);
	if (unlikely(p->bulk_head % SHM_BULK_RESIDENT + length >= SHM_BULK_RESIDENT) &&
	    length <= SHM_BULK_RESIDENT / 2)
		shm_restart_bulk(p);

	uint32_t start = p->bulk_head;

	if (start % SHM_BULK_SIZE + length > SHM_BULK_SIZE)
		start = RTE_ALIGN_CEIL(start, SHM_BULK_SIZE);

	uint32_t end = start + length;

	if (end - p->bulk_marks[p->tail % SHM_SLOTS] > SHM_BULK_SIZE)
		return NULL;
	p->bulk_head = end;
	body->bulk = start % SHM_BULK_SIZE;
	return p->ring->bulk + start % SHM_BULK_SIZE;
}

/* shm_publish() for a caller that still has the reserved slot and its position. */
static inline void
shm_publish_body(struct shm_producer *p, struct shm_body *body, uint32_t position)
{
	plv_store_release(&container_of(body, struct shm_slot, body)->stamp, position + 1);
	p->head = position + 1;
}

static inline void
shm_publish(struct shm_producer *p)
{
	shm_publish_body(p, &p->ring->slots[p->head % SHM_SLOTS].body, p->head);
}

/* Start fetching `count` slots, so that their cache misses overlap. */
static inline void
shm_prefetch(const struct shm_ring *ring, uint32_t position, uint32_t count, bool write)
{
	for (; count; count--, position++) {
		if (write)
			plv_prefetch_to_write(&ring->slots[position % SHM_SLOTS]);
		else
			plv_prefetch(&ring->slots[position % SHM_SLOTS]);
	}
}

/*
 * In a stream of single requests, take a later slot's line from the consumer in good time. Its
 * CPU's prefetcher often takes it back, so each is claimed twice.
 */
static inline void
shm_claim_slot_ahead(const struct shm_producer *p)
{
	if (p->head - p->tail > 1) {
		shm_prefetch(p->ring, p->head + 8, 1, true);
		shm_prefetch(p->ring, p->head + 3, 1, true);
	}
}

/* Take the lines of `length` bytes of the bulk area, `lead` bytes after its next data. */
static inline void
shm_claim_bulk(const struct shm_producer *p, uint32_t lead, uint32_t length)
{
	for (uint32_t at = 0; at < length; at += PLV_CACHE_LINE)
		plv_prefetch_to_write(p->ring->bulk + (p->bulk_head + lead + at) % SHM_BULK_SIZE);
}

/* Whether the slot at `position` is still as the last lap left it. */
static inline bool
shm_is_empty(const struct shm_ring *ring, uint32_t position)
{
	return plv_load_acquire(&ring->slots[position % SHM_SLOTS].stamp) ==
	       position + 1 - SHM_SLOTS;
}

enum shm_peek {
	SHM_EMPTY,
	SHM_READY,
	SHM_GARBAGE,
};

/* Copy out the slot at `position`, if it has been published. */
static inline enum shm_peek
shm_peek(const struct shm_ring *ring, uint32_t position, struct shm_body *body)
{
	const struct shm_slot *slot = &ring->slots[position % SHM_SLOTS];
	uint32_t stamp = plv_load_acquire(&slot->stamp);

	if (stamp != position + 1)
		return likely(stamp == position + 1 - SHM_SLOTS) ? SHM_EMPTY : SHM_GARBAGE;
	*body = slot->body;
	/* The compiler must not go back to the shared copy after the checks. */
	atomic_signal_fence(memory_order_seq_cst);
	return SHM_READY;
}

/* A copied slot's data, or NULL if it is out of bounds. */
static inline const uint8_t *
shm_payload(const struct shm_ring *ring, const struct shm_body *body, bool addressed)
{
	if (body->flags & SHM_BULK)
		return body->bulk <= SHM_BULK_SIZE - body->length ? ring->bulk + body->bulk : NULL;
	if (addressed)
		return body->length <= SHM_INLINE_ADDRESSED ? body->addressed : NULL;
	return body->length <= SHM_INLINE_PLAIN ? body->plain : NULL;
}

#endif
