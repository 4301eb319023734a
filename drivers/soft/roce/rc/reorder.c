/* SPDX-License-Identifier: BSD-3-Clause */
/* Requests that arrived before their turn, in a pool that a poller's QPs share. */
#include "soft/roce/rc/rc.h"

/* When the pool is empty, a QP that has added nothing for this long loses what it has. */
#define STALE_NS (10 * PLV_MS)
#define STRIDE RTE_ALIGN_CEIL(ROCE_MAX_PACKET, PLV_CACHE_LINE)

int
roce_reorder_pool_init(struct roce_reorder_pool *pool)
{
	/* Not zeroed: without loss these pages are never touched. */
	TAILQ_INIT(&pool->free);
	TAILQ_INIT(&pool->holders);
	pool->entries = malloc(ROCE_REORDER_PACKETS * sizeof(*pool->entries));
	pool->bytes = aligned_alloc(PLV_CACHE_LINE, (size_t)ROCE_REORDER_PACKETS * STRIDE);
	if (pool->entries && pool->bytes)
		return 0;
	roce_reorder_pool_fini(pool);
	return plv_fail(ENOMEM, "no memory for the poller's packet pool");
}

void
roce_reorder_pool_fini(struct roce_reorder_pool *pool)
{
	free(pool->entries);
	free(pool->bytes);
}

static void
unlist(struct roce_qp *qp)
{
	if (qp->resp.reordered_at)
		TAILQ_REMOVE(&roce_poller_of(qp)->pool.holders, qp, resp.holder_link);
	qp->resp.reordered_at = 0;
}

static struct roce_reorder_entry *
take(struct roce_qp *qp)
{
	struct roce_reorder_pool *pool = &roce_poller_of(qp)->pool;
	const uint64_t now = roce_now(qp) ?: 1;
	struct roce_qp *oldest;

	unlist(qp);
	while (TAILQ_EMPTY(&pool->free) && pool->used == ROCE_REORDER_PACKETS &&
	       (oldest = TAILQ_FIRST(&pool->holders)) && now - oldest->resp.reordered_at > STALE_NS)
		roce_reorder_clear(oldest);
	TAILQ_INSERT_TAIL(&pool->holders, qp, resp.holder_link);
	qp->resp.reordered_at = now;

	struct roce_reorder_entry *entry = TAILQ_FIRST(&pool->free);

	if (entry) {
		TAILQ_REMOVE(&pool->free, entry, link);
	} else if (pool->used < ROCE_REORDER_PACKETS) {
		entry = &pool->entries[pool->used];
		entry->bth = (struct roce_bth *)(pool->bytes + (size_t)pool->used++ * STRIDE);
	}
	return entry;
}

void
roce_reorder_add(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_reorder_queue *queue = &qp->resp.reorder;
	struct roce_reorder_entry *before = TAILQ_LAST(queue, roce_reorder_queue), *entry = NULL;

	while (before && roce_psn_before(frame->psn, before->psn))
		before = TAILQ_PREV(before, roce_reorder_queue, link);
	if (before && before->psn == frame->psn) {
		roce_count(qp, ROCE_DUPLICATES);
		return;
	}
	/* One QP cannot take the whole pool. */
	if (frame->psn - qp->resp.expected + ROCE_MAX_CWND < 2 * ROCE_MAX_CWND)
		entry = take(qp);
	if (!entry) {
		roce_qp_drop(qp, ROCE_OUT_OF_ORDER_DROPS);
		return;
	}
	entry->psn = frame->psn;
	entry->size = frame->size;
	memcpy(entry->bth, frame->bth, frame->size);
	if (before)
		TAILQ_INSERT_AFTER(queue, before, entry, link);
	else
		TAILQ_INSERT_HEAD(queue, entry, link);
}

void
roce_reorder_release(struct roce_qp *qp, struct roce_reorder_entry *entry)
{
	TAILQ_INSERT_HEAD(&roce_poller_of(qp)->pool.free, entry, link);
}

void
roce_reorder_clear(struct roce_qp *qp)
{
	struct roce_reorder_entry *entry;

	unlist(qp);
	while ((entry = TAILQ_FIRST(&qp->resp.reorder))) {
		TAILQ_REMOVE(&qp->resp.reorder, entry, link);
		roce_reorder_release(qp, entry);
	}
}
