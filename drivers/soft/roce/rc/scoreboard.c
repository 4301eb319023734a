/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The PSNs that a requester knows to be lost. A hole is due until it is sent again, and becomes due
 * once more if something that was sent after that arrives first, as in RACK (RFC 8985).
 */
#include "soft/roce/rc/rc.h"

#define POOL_HOLES (2 * ROCE_REORDER_PACKETS)

struct roce_hole *
roce_holes_new(void)
{
	/* Not zeroed: without loss these pages are never touched. */
	return malloc(POOL_HOLES * sizeof(struct roce_hole));
}

void
roce_scoreboard_init(struct roce_scoreboard *board)
{
	TAILQ_INIT(&board->holes);
	TAILQ_INIT(&board->due);
	TAILQ_INIT(&board->resent);
}

static void
unqueue(struct roce_scoreboard *board, struct roce_hole *hole)
{
	TAILQ_REMOVE(hole->is_due ? &board->due : &board->resent, hole, turn);
	board->due_count -= hole->is_due;
}

static void
queue(struct roce_scoreboard *board, struct roce_hole *hole, bool is_due)
{
	hole->is_due = is_due;
	if (is_due && hole == TAILQ_FIRST(&board->holes))
		TAILQ_INSERT_HEAD(&board->due, hole, turn);
	else
		TAILQ_INSERT_TAIL(is_due ? &board->due : &board->resent, hole, turn);
	board->due_count += is_due;
}

void
roce_hole_make_due(struct roce_scoreboard *board, struct roce_hole *hole)
{
	unqueue(board, hole);
	queue(board, hole, true);
}

bool
roce_hole_add(struct roce_qp *qp, struct roce_scoreboard *board, uint32_t psn,
	      struct roce_hole *next)
{
	struct roce_hole_pool *pool = &roce_poller_of(qp)->hole_pool;
	struct roce_hole *hole = TAILQ_FIRST(&pool->free);

	if (hole)
		TAILQ_REMOVE(&pool->free, hole, link);
	else if (pool->used < POOL_HOLES)
		hole = &pool->holes[pool->used++];
	else
		return false;
	hole->psn = psn;
	if (next)
		TAILQ_INSERT_BEFORE(next, hole, link);
	else
		TAILQ_INSERT_TAIL(&board->holes, hole, link);
	board->count++;
	queue(board, hole, true);
	return true;
}

struct roce_hole *
roce_hole_forget(struct roce_qp *qp, struct roce_scoreboard *board, struct roce_hole *hole)
{
	struct roce_hole *next = TAILQ_NEXT(hole, link);

	unqueue(board, hole);
	TAILQ_REMOVE(&board->holes, hole, link);
	board->count--;
	TAILQ_INSERT_HEAD(&roce_poller_of(qp)->hole_pool.free, hole, link);
	return next;
}

struct roce_hole *
roce_hole_fill(struct roce_qp *qp, struct roce_scoreboard *board, struct roce_hole *hole)
{
	while (!hole->is_due && TAILQ_FIRST(&board->resent) != hole)
		roce_hole_make_due(board, TAILQ_FIRST(&board->resent));
	return roce_hole_forget(qp, board, hole);
}

void
roce_scoreboard_raise(struct roce_scoreboard *board, uint32_t high)
{
	struct roce_hole *hole;

	board->high = high;
	while ((hole = TAILQ_FIRST(&board->resent)) && roce_psn_before(hole->next_when_sent, high))
		roce_hole_make_due(board, hole);
}

uint32_t
roce_scoreboard_due_run(const struct roce_scoreboard *board)
{
	const struct roce_hole *first = TAILQ_FIRST(&board->due), *hole = first;
	uint32_t count = 0;

	for (; hole && hole->is_due && hole->psn == first->psn + count && count < ROCE_QUANTUM;
	     hole = TAILQ_NEXT(hole, link))
		count++;
	return count;
}

void
roce_scoreboard_on_resend(struct roce_scoreboard *board, uint32_t psns, uint32_t next)
{
	struct roce_hole *hole = TAILQ_FIRST(&board->due);

	for (const uint32_t first = hole->psn; hole && hole->psn - first < psns;
	     hole = TAILQ_NEXT(hole, link)) {
		unqueue(board, hole);
		queue(board, hole, false);
		hole->next_when_sent = next;
	}
}

void
roce_scoreboard_clear(struct roce_qp *qp, struct roce_scoreboard *board)
{
	while (board->count)
		roce_hole_forget(qp, board, TAILQ_FIRST(&board->holes));
	board->low = board->high;
}
