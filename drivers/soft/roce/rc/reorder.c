/* SPDX-License-Identifier: BSD-3-Clause */
/* Requests and replies that arrived before their turn, in a pool that a poller's QPs share. */
#include <sys/mman.h>

#include "soft/roce/rc/rc.h"

/* When the pool is empty, a QP that has added nothing for this long loses what it has. */
#define STALE_NS (10 * PLV_MS)
#define STRIDE RTE_ALIGN_CEIL(ROCE_MAX_PACKET, PLV_CACHE_LINE)
#define POOL_BYTES ((size_t)ROCE_REORDER_PACKETS * (STRIDE + sizeof(struct roce_reorder_entry)))

int
roce_reorder_pool_init(struct roce_reorder_pool *pool)
{
	/* Without loss these pages are never touched, as they might be by a malloc that checks. */
	pool->bytes =
		mmap(NULL, POOL_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (pool->bytes == MAP_FAILED)
		return plv_fail_errno("no memory for the poller's packet pool");
	pool->entries = (void *)(pool->bytes + (size_t)ROCE_REORDER_PACKETS * STRIDE);
	TAILQ_INIT(&pool->free);
	TAILQ_INIT(&pool->holders);
	return 0;
}

void
roce_reorder_pool_fini(struct roce_reorder_pool *pool)
{
	munmap(pool->bytes, POOL_BYTES);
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
	const uint64_t now = roce_arrival_time(qp) ?: 1;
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

static uint32_t
end_of(const struct roce_reorder_entry *entry)
{
	return entry->psn + entry->psns;
}

/* The last entry of the last run that starts no later than this PSN, or NULL. */
static struct roce_reorder_entry *
find_place(const struct roce_reorder_queue *queue, uint32_t psn)
{
	struct roce_reorder_entry *last = TAILQ_LAST(queue, roce_reorder_queue);

	while (last && roce_psn_before(psn, last->other_end->psn))
		last = TAILQ_PREV(last->other_end, roce_reorder_queue, link);
	return last;
}

static void
insert(struct roce_reorder_queue *queue, struct roce_reorder_entry *before,
       struct roce_reorder_entry *entry)
{
	if (before)
		TAILQ_INSERT_AFTER(queue, before, entry, link);
	else
		TAILQ_INSERT_HEAD(queue, entry, link);

	struct roce_reorder_entry *after = TAILQ_NEXT(entry, link);
	struct roce_reorder_entry *first =
		before && end_of(before) == entry->psn ? before->other_end : entry;
	struct roce_reorder_entry *last =
		after && end_of(entry) == after->psn ? after->other_end : entry;

	first->other_end = last;
	last->other_end = first;
}

static bool
covers(const struct roce_reorder_entry *last, uint32_t psn)
{
	return last && roce_psn_before(psn, end_of(last));
}

/* NULL if there is no room. */
static struct roce_reorder_entry *
add(struct roce_qp *qp, struct roce_reorder_queue *queue, struct roce_reorder_entry *before,
    uint32_t psn, uint32_t psns)
{
	const uint32_t turn = queue == &qp->resp.reorder ? qp->resp.expected : qp->req.unacked;
	struct roce_reorder_entry *entry =
		psn - turn + ROCE_MAX_CWND < ROCE_MAX_CWND + ROCE_REORDER_SHARE ? take(qp) : NULL;

	if (!entry) {
		roce_qp_drop(qp, ROCE_OUT_OF_ORDER_DROPS);
		return NULL;
	}
	entry->psn = psn;
	entry->psns = psns;
	entry->size = 0;
	insert(queue, before, entry);
	return entry;
}

bool
roce_reorder_add(struct roce_qp *qp, struct roce_reorder_queue *queue,
		 const struct roce_frame *frame, uint32_t psns)
{
	struct roce_reorder_entry *before = find_place(queue, frame->psn);

	if (covers(before, frame->psn)) {
		roce_count(qp, ROCE_DUPLICATES);
		return false;
	}

	struct roce_reorder_entry *entry = add(qp, queue, before, frame->psn, psns);

	if (!entry)
		return false;
	entry->size = frame->size;
	memcpy(entry->bth, frame->bth, frame->size);
	return true;
}

bool
roce_reorder_has(const struct roce_qp *qp, uint32_t psn)
{
	return covers(find_place(&qp->resp.reorder, psn), psn);
}

void
roce_reorder_note(struct roce_qp *qp, uint32_t psn)
{
	struct roce_reorder_queue *queue = &qp->resp.reorder;
	struct roce_reorder_entry *before = find_place(queue, psn);

	if (before && !before->size && end_of(before) == psn && !TAILQ_NEXT(before, link) &&
	    psn - qp->resp.expected < ROCE_REORDER_SHARE)
		before->psns++;
	else
		add(qp, queue, before, psn, 1);
}

void
roce_reorder_take(struct roce_reorder_queue *queue, struct roce_reorder_entry *entry,
		  struct roce_frame *frame)
{
	struct roce_reorder_entry *next = TAILQ_NEXT(entry, link);

	if (entry->other_end != entry) {
		next->other_end = entry->other_end;
		entry->other_end->other_end = next;
		plv_prefetch(next->bth);
	}
	TAILQ_REMOVE(queue, entry, link);
	if (entry->size)
		roce_frame_parse(entry->bth, entry->size, roce_formats[entry->bth->opcode], frame);
	frame->psn = entry->psn;
}

uint32_t
roce_reorder_describe(const struct roce_qp *qp, struct roce_sack_run runs[ROCE_MAX_SACK_RUNS])
{
	uint32_t count = 0, told = qp->resp.expected;

	for (const struct roce_reorder_entry *first = TAILQ_FIRST(&qp->resp.reorder);
	     first && count < ROCE_MAX_SACK_RUNS; first = TAILQ_NEXT(first->other_end, link)) {
		/* Duplicates may wait too, and a READ may cover a probe for its last packet. */
		const uint32_t start = roce_psn_before(first->psn, told) ? told : first->psn;
		const uint32_t end = end_of(first->other_end);

		if (!roce_psn_before(start, end))
			continue;
		runs[count++] =
			(struct roce_sack_run){ htobe16(start - told), htobe16(end - start) };
		told = end;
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
