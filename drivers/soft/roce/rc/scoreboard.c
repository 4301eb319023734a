/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The PSNs that a requester takes to be lost. A hole is due until it is sent again, and becomes due
 * once more if something that was sent after that arrives first, as in RACK (RFC 8985).
 *
 * Once a packet has proved to be only late, a hole is not due until a share of the window has
 * overtaken it. That is RACK's reordering window, counted in PSNs so that it needs no timer.
 */
#include "soft/roce/rc/rc.h"

#define POOL_HOLES (2 * ROCE_REORDER_PACKETS)
#define MOST_QUARTERS 4
#define PSNS_PER_QUARTER 3 /* at least */
#define LOSSES_TO_FORGET 64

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
	for (int state = 0; state < ROCE_HOLE_STATES; state++)
		TAILQ_INIT(&board->in_state[state]);
}

static struct roce_hole *
first_in(const struct roce_scoreboard *board, enum roce_hole_state state)
{
	return TAILQ_FIRST(&board->in_state[state]);
}

static void
unqueue(struct roce_scoreboard *board, struct roce_hole *hole)
{
	TAILQ_REMOVE(&board->in_state[hole->state], hole, turn);
	board->due_count -= hole->state == ROCE_HOLE_DUE;
}

static void
queue(struct roce_scoreboard *board, struct roce_hole *hole, enum roce_hole_state state)
{
	hole->state = state;
	if (state == ROCE_HOLE_DUE && hole == TAILQ_FIRST(&board->holes))
		TAILQ_INSERT_HEAD(&board->in_state[state], hole, turn);
	else
		TAILQ_INSERT_TAIL(&board->in_state[state], hole, turn);
	board->due_count += state == ROCE_HOLE_DUE;
}

static void
make_due(struct roce_scoreboard *board, struct roce_hole *hole)
{
	unqueue(board, hole);
	queue(board, hole, ROCE_HOLE_DUE);
}

void
roce_scoreboard_on_silence(struct roce_scoreboard *board)
{
	while (first_in(board, ROCE_HOLE_RECENT))
		make_due(board, first_in(board, ROCE_HOLE_RECENT));
	make_due(board, TAILQ_FIRST(&board->holes));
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
	hole->resent_at = 0;
	if (next)
		TAILQ_INSERT_BEFORE(next, hole, link);
	else
		TAILQ_INSERT_TAIL(&board->holes, hole, link);
	board->count++;
	queue(board, hole, ROCE_HOLE_RECENT);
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

/* Whether the first copy of its packet has come: no second could have been there and back. */
static bool
was_late(struct roce_qp *qp, const struct roce_hole *hole)
{
	return !hole->resent_at ||
	       roce_arrival_time(qp) < hole->resent_at + qp->req.cc.base_rtt / 4 * 3;
}

static void
learn_from(struct roce_qp *qp, const struct roce_hole *hole)
{
	struct roce_reordering *reordering = &qp->req.reordering;

	if (!was_late(qp, hole)) {
		if (reordering->losses_left && !--reordering->losses_left)
			reordering->quarters = 0;
		return;
	}
	reordering->losses_left = LOSSES_TO_FORGET;
	if (hole->resent_at)
		roce_cwnd_on_late_packet(qp);
	if (hole->resent_at > reordering->raised_at) {
		reordering->quarters += reordering->quarters < MOST_QUARTERS;
		reordering->raised_at = roce_arrival_time(qp);
	}
}

struct roce_hole *
roce_hole_fill(struct roce_qp *qp, struct roce_scoreboard *board, struct roce_hole *hole)
{
	learn_from(qp, hole);
	while (hole->state == ROCE_HOLE_RESENT && !qp->req.reordering.quarters &&
	       first_in(board, ROCE_HOLE_RESENT) != hole)
		make_due(board, first_in(board, ROCE_HOLE_RESENT));
	return roce_hole_forget(qp, board, hole);
}

void
roce_scoreboard_raise(const struct roce_qp *qp, struct roce_scoreboard *board, uint32_t high)
{
	const uint32_t overtaken =
		high - qp->req.reordering.quarters *
			       RTE_MAX(roce_in_flight(qp) / 4, (uint32_t)PSNS_PER_QUARTER);
	struct roce_hole *hole;

	board->high = high;
	while ((hole = first_in(board, ROCE_HOLE_RECENT)) && roce_psn_before(hole->psn, overtaken))
		make_due(board, hole);
	while ((hole = first_in(board, ROCE_HOLE_RESENT)) &&
	       roce_psn_before(hole->next_when_sent, overtaken))
		make_due(board, hole);
}

uint32_t
roce_scoreboard_due_run(const struct roce_scoreboard *board)
{
	const struct roce_hole *first = first_in(board, ROCE_HOLE_DUE), *hole = first;
	uint32_t count = 0;

	for (; hole && hole->state == ROCE_HOLE_DUE && hole->psn == first->psn + count &&
	       count < ROCE_QUANTUM;
	     hole = TAILQ_NEXT(hole, link))
		count++;
	return count;
}

void
roce_scoreboard_on_resend(struct roce_scoreboard *board, uint32_t psns, uint32_t next, uint64_t now)
{
	struct roce_hole *hole = first_in(board, ROCE_HOLE_DUE);

	for (const uint32_t first = hole->psn; hole && hole->psn - first < psns;
	     hole = TAILQ_NEXT(hole, link)) {
		unqueue(board, hole);
		queue(board, hole, ROCE_HOLE_RESENT);
		hole->resent_at = hole->resent_at ?: now;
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
