/* SPDX-License-Identifier: BSD-3-Clause */
/* Requests that arrived before their turn, in a pool that a poller's QPs share. */
#include "soft/roce/transport.h"

/* When the pool is empty, a QP that has added nothing for this long loses what it has. */
#define STALE_NS (10 * PLV_MS)
#define STRIDE RTE_ALIGN_CEIL(ROCE_MAX_PACKET, PLV_CACHE_LINE)

int
roce_stash_pool_init(struct roce_stash_pool *pool)
{
	/* Not zeroed: without loss these pages are never touched. */
	TAILQ_INIT(&pool->free);
	TAILQ_INIT(&pool->holders);
	pool->entries = malloc(ROCE_STASH_PACKETS * sizeof(*pool->entries));
	pool->bytes = aligned_alloc(PLV_CACHE_LINE, (size_t)ROCE_STASH_PACKETS * STRIDE);
	if (pool->entries && pool->bytes)
		return 0;
	roce_stash_pool_fini(pool);
	return plv_fail(ENOMEM, "no memory for the poller's packet pool");
}

void
roce_stash_pool_fini(struct roce_stash_pool *pool)
{
	free(pool->entries);
	free(pool->bytes);
}

static void
unlist(struct roce_qp *qp)
{
	if (qp->resp.stashed_at)
		TAILQ_REMOVE(&roce_poller_of(qp)->pool.holders, qp, resp.holder_link);
	qp->resp.stashed_at = 0;
}

static struct roce_stashed *
take(struct roce_qp *qp)
{
	struct roce_stash_pool *pool = &roce_poller_of(qp)->pool;
	const uint64_t now = soft_now(soft_poller_of(&qp->soft)) ?: 1;
	struct roce_qp *oldest;

	unlist(qp);
	while (TAILQ_EMPTY(&pool->free) && pool->used == ROCE_STASH_PACKETS &&
	       (oldest = TAILQ_FIRST(&pool->holders)) && now - oldest->resp.stashed_at > STALE_NS)
		roce_stash_clear(oldest);
	TAILQ_INSERT_TAIL(&pool->holders, qp, resp.holder_link);
	qp->resp.stashed_at = now;

	struct roce_stashed *entry = TAILQ_FIRST(&pool->free);

	if (entry) {
		TAILQ_REMOVE(&pool->free, entry, link);
	} else if (pool->used < ROCE_STASH_PACKETS) {
		entry = &pool->entries[pool->used];
		entry->bytes = pool->bytes + (size_t)pool->used++ * STRIDE;
	}
	return entry;
}

void
roce_stash_add(struct roce_qp *qp, const struct roce_frame *frame)
{
	struct roce_stash *stash = &qp->resp.stash;
	struct roce_stashed *before = TAILQ_LAST(stash, roce_stash), *entry = NULL;

	while (before && roce_psn_before(frame->psn, before->psn))
		before = TAILQ_PREV(before, roce_stash, link);
	if (before && before->psn == frame->psn) {
		roce_count(qp, ROCE_DUPLICATES);
		return;
	}
	/* One QP cannot take the whole pool. */
	if (frame->psn - qp->resp.expected + ROCE_MAX_WINDOW < 2 * ROCE_MAX_WINDOW)
		entry = take(qp);
	if (!entry) {
		roce_drop(soft_poller_of(&qp->soft), ROCE_STASH_OVERFLOWS);
		return;
	}
	entry->psn = frame->psn;
	entry->size = frame->size;
	memcpy(entry->bytes, frame->bth, frame->size);
	if (before)
		TAILQ_INSERT_AFTER(stash, before, entry, link);
	else
		TAILQ_INSERT_HEAD(stash, entry, link);
}

void
roce_stash_release(struct roce_qp *qp, struct roce_stashed *entry)
{
	TAILQ_INSERT_HEAD(&roce_poller_of(qp)->pool.free, entry, link);
}

void
roce_stash_clear(struct roce_qp *qp)
{
	struct roce_stashed *entry;

	unlist(qp);
	while ((entry = TAILQ_FIRST(&qp->resp.stash))) {
		TAILQ_REMOVE(&qp->resp.stash, entry, link);
		roce_stash_release(qp, entry);
	}
}
