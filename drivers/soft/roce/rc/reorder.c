/* SPDX-License-Identifier: BSD-3-Clause */
/* Requests and replies that arrived before their turn, in a pool that a poller's QPs share. */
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

/* The entry after which this PSN belongs, or NULL. A repair is mostly near the start. */
static struct roce_reorder_entry *
find_place(const struct roce_reorder_queue *queue, uint32_t psn)
{
	struct roce_reorder_entry *last = TAILQ_LAST(queue, roce_reorder_queue), *before = NULL;

	if (!last || !roce_psn_before(psn, last->psn))
		return last;
	for (struct roce_reorder_entry *entry = TAILQ_FIRST(queue);
	     !roce_psn_before(psn, entry->psn); entry = TAILQ_NEXT(entry, link))
		before = entry;
	return before;
}

bool
roce_reorder_add(struct roce_qp *qp, struct roce_reorder_queue *queue,
		 const struct roce_frame *frame, uint32_t psns)
{
	const uint32_t turn = queue == &qp->resp.reorder ? qp->resp.expected : qp->req.unacked;
	struct roce_reorder_entry *entry = NULL;

	if (frame->psn - turn + ROCE_MAX_CWND < ROCE_MAX_CWND + ROCE_REORDER_SHARE) {
		struct roce_reorder_entry *before = find_place(queue, frame->psn);

		if (before && before->psn == frame->psn) {
			roce_count(qp, ROCE_DUPLICATES);
			return false;
		}
		entry = take(qp);
		if (entry && before)
			TAILQ_INSERT_AFTER(queue, before, entry, link);
		else if (entry)
			TAILQ_INSERT_HEAD(queue, entry, link);
	}
	if (!entry) {
		roce_qp_drop(qp, ROCE_OUT_OF_ORDER_DROPS);
		return false;
	}
	entry->psn = frame->psn;
	entry->psns = psns;
	entry->size = frame->size;
	memcpy(entry->bth, frame->bth, frame->size);
	return true;
}

void
roce_reorder_take(struct roce_reorder_queue *queue, struct roce_reorder_entry *entry,
		  struct roce_frame *frame)
{
	TAILQ_REMOVE(queue, entry, link);
	roce_frame_parse(entry->bth, entry->size, roce_formats[entry->bth->opcode], frame);
	frame->psn = entry->psn;
}

uint32_t
roce_reorder_describe(const struct roce_qp *qp, struct roce_sack_run runs[ROCE_MAX_SACK_RUNS])
{
	const struct roce_reorder_entry *entry = TAILQ_FIRST(&qp->resp.reorder);
	uint32_t count = 0, end = qp->resp.expected;

	while (entry && count < ROCE_MAX_SACK_RUNS) {
		const uint32_t start = entry->psn, missing = start - end;

		if (roce_psn_before(start, end)) {
			entry = TAILQ_NEXT(entry, link);
			continue;
		}
		for (end = start; entry && entry->psn == end; entry = TAILQ_NEXT(entry, link))
			end += entry->psns;
		runs[count++] = (struct roce_sack_run){ htobe16(missing), htobe16(end - start) };
	}
	return count;
}

void
roce_reorder_release(struct roce_qp *qp, struct roce_reorder_entry *entry)
{
	TAILQ_INSERT_HEAD(&roce_poller_of(qp)->pool.free, entry, link);
}

void
roce_reorder_drop(struct roce_qp *qp, struct roce_reorder_queue *queue)
{
	struct roce_reorder_entry *entry;

	while ((entry = TAILQ_FIRST(queue))) {
		TAILQ_REMOVE(queue, entry, link);
		roce_reorder_release(qp, entry);
	}
}

void
roce_reorder_clear(struct roce_qp *qp)
{
	unlist(qp);
	roce_reorder_drop(qp, &qp->resp.reorder);
	roce_reorder_drop(qp, &qp->req.early_replies);
	/* The next to come shows again which replies are missing. */
	roce_scoreboard_clear(qp, &qp->req.replies);
}
